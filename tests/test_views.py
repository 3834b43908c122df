import pytest

from regbench import InputError
from tests.support.factories import make_result, make_results


def test_python_views_name_keywords_and_reports_name_flags():
    result = make_result("disagree", 7).replace_tolerances({"rtol": 1e-6, "stderr_tol": 0.1})
    results = make_results(result)
    assert "stderr_tol=0.1" in str(results)
    assert "rtol=1e-6, stderr_tol=0.1" in results._repr_html_()
    assert "--rtol 1e-6 --stderr-tol 0.1" in results.render("html")


def test_option_saved_only_as_text_is_shown_as_saved():
    result = make_result("disagree", 7, negligible=True, accepting_option="--rtol 1e-6")
    assert "--rtol 1e-6" in make_results(result)._repr_html_()


def test_an_unknown_format_lists_the_valid_ones():
    with pytest.raises(InputError, match="txt, html"):
        make_results(make_result()).render("pdf")
