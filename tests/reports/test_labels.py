"""Every format labels a first fit's time, and says what was not judged."""

import pytest

from tests.reports.factories import make_single_problem_run, make_timed_result

FORMATS = ("txt", "html", "md", "xml", "notebook")


def render_run(suffix, *results):
    run = make_single_problem_run(*results)
    text = run._repr_html_() if suffix == "notebook" else run.render(suffix)
    return " ".join(text.replace("\\", "").split())


def make_mixed_results():
    return make_timed_result("warm", 0.002), make_timed_result("cold", 6.0, sample_count=0)


def test_terminal_labels_only_the_result_without_samples():
    text = render_run("txt", *make_mixed_results())
    assert " time vs fastest" in text
    assert text.count("first fit") == text.count("6 s (first fit)") == 1


def test_terminal_heads_the_column_first_fit_if_no_result_has_samples():
    assert "R² first fit cold" in render_run("txt", make_mixed_results()[1])


@pytest.mark.parametrize("suffix", ["html", "xml"])
def test_first_fit_is_labeled(suffix):
    text = render_run(suffix, *make_mixed_results())
    assert "6 s (first fit)" in text
    assert "2 ms (first fit)" not in text


def test_frame_has_the_sample_count_and_the_judgement():
    result = make_timed_result("a", joint_distance=0.25, unjudged=("F", "AIC"))
    frame = make_single_problem_run(result, make_mixed_results()[1]).to_frame()
    assert frame["sample_count"].tolist() == [10, 0]
    assert (frame["joint_distance"][0], frame["unjudged"][0]) == (0.25, "F; AIC")


@pytest.mark.parametrize("suffix", FORMATS)
def test_unjudged_values_are_listed(suffix):
    assert "Not judged: F; AIC." in render_run(
        suffix, make_timed_result("a", unjudged=("F", "AIC"))
    )
    assert "Not judged" not in render_run(suffix, make_timed_result("a"))


@pytest.mark.parametrize("suffix", ["html", "md"])
def test_joint_distance_has_a_column_if_it_is_known(suffix):
    text = render_run(suffix, make_timed_result("a", joint_distance=4.7))
    assert "joint distance" in text
    assert "4.7" in text
    assert "joint distance" not in render_run(suffix, make_timed_result("a"))


@pytest.mark.parametrize("suffix", FORMATS)
def test_answer_that_cannot_be_judged_shows_its_cause(suffix):
    text = render_run(suffix, make_timed_result("a", verdict="skipped", cause="Print more digits."))
    assert "Print more digits." in text
    assert "was skipped" not in text
    assert "Reason" not in text
