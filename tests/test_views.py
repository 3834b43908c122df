import pytest

from regbench import InputError
from tests.support.factories import make_result, make_results


def test_python_views_name_keywords_and_reports_name_flags():
    result = make_result("disagree", 7, negligible=True, accepting_option="--rtol 1e-6")
    results = make_results(result)
    assert "rtol=1e-6" in str(results)
    assert "rtol=1e-6" in results._repr_html_()
    assert "--rtol 1e-6" in results.render("html")


def test_an_unknown_format_lists_the_valid_ones():
    with pytest.raises(InputError, match="txt, html"):
        make_results(make_result()).render("pdf")
