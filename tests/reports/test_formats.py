"""The rules of each output format, for runs, checks and bisections."""

import csv
import io
import math
import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree as ET

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

import regbench
from regbench.inputs.problem import Problem
from regbench.protocol import Model
from regbench.reports.formats import markdown
from regbench.reports.formats.bisection import print_bisection
from regbench.reports.formats.check import print_check
from regbench.reports.formats.csv import write_predictions
from regbench.reports.formats.terminal import print_results
from regbench.reports.registry import BISECTION_RENDERERS, CHECK_RENDERERS, REPORT_RENDERERS
from regbench.results.bisection import Attribution
from regbench.results.schema import Verdict
from tests.reports.factories import (
    MARKUP,
    make_bisection,
    make_check,
    make_problem_result,
    make_run,
    make_run_with_markup,
    make_search_run,
    make_single_problem_run,
    make_skipped_result,
    make_ten_result_run,
    make_timed_result,
)
from tests.support.factories import FORMAT_1_PATH


def capture_output(print_report, value, width=80):
    file = io.StringIO()
    print_report(value, Console(file=file, width=width, color_system=None))
    return file.getvalue()


def read_csv_rows(content):
    return list(csv.DictReader(io.StringIO(content)))


def make_run_with_every_verdict():
    return make_single_problem_run(*(make_timed_result(v, 1.234567, v) for v in Verdict))


@pytest.mark.parametrize("suffix", REPORT_RENDERERS)
def test_control_characters_are_escaped(suffix):
    assert not {"\x1b", "\u202e"} & set(make_run_with_markup().render(suffix))


@pytest.mark.parametrize("suffix", REPORT_RENDERERS)
def test_empty_run_and_first_format_render(suffix):
    assert make_run().render(suffix)
    saved = regbench.load(FORMAT_1_PATH)
    assert saved.problems[0].name in saved.render(suffix)


@pytest.mark.parametrize("width", [40, 60, 80, 200])
@pytest.mark.parametrize("make_results", [make_search_run, make_ten_result_run])
def test_terminal_lines_fit_the_width_without_truncation(make_results, width):
    results = make_results()
    report = capture_output(print_results, results, width)
    lines = report.splitlines()
    assert lines == [line.rstrip() for line in lines]
    assert max(map(len, lines)) <= width
    assert report.count("0.900000") >= len(list(results))
    assert "…" not in report


def test_terminal_table_has_one_line_for_each_result_at_80_columns():
    report = make_ten_result_run().render("txt")
    row_pattern = r"statsmodels +agree +15.0 +0.900000 +\de-09 +0.0012 +6.05 ms +49×\n"
    assert len(re.findall(row_pattern, report)) == 2


def test_terminal_does_not_split_a_long_backend_name():
    name = "ports/linear_models.py:fit_with_weight_decay"
    report = make_single_problem_run(make_timed_result(name), make_timed_result("a")).render("txt")
    assert f"\n  {name}\n" in report


def test_terminal_does_not_parse_names_as_markup():
    assert "=[red]<img" in make_run_with_markup().render("txt")


def test_registry_imports_no_heavy_library():
    code = "import regbench.reports.registry, sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jinja2", "pandas", "scipy"} & set(modules)


def test_markdown_does_not_parse_names_as_markup():
    page = MarkdownIt().enable("table").render(make_run_with_markup().render("md"))
    assert "=[red]&lt;img src=x&gt;$a$ *b* |c| `d` @\u2060e" in page
    assert not re.search("<img|<em|<a |<code>d", page)
    assert page.count("<pre>") == 2  # the command and the script


def test_markdown_is_truncated_to_fit_a_comment():
    problems = (make_problem_result(make_timed_result("a"), name=f"p{i}") for i in range(200))
    report = make_run(*problems).render("md")
    assert markdown.MAX_LENGTH - 1000 < len(report) < 65_536
    assert report.count("<details>") == report.count("</details>")
    assert "Truncated to fit" in report


def test_notebook_fragment_is_escaped_and_has_no_style_sheet():
    fragment = make_run_with_markup()._repr_html_()
    assert "&lt;img src=x&gt;" in fragment
    assert not re.search("<img|<style|<html", fragment)


def test_csv_escapes_formulas_but_not_negative_numbers():
    incorrect, correct = read_csv_rows(make_run_with_markup().render("csv"))
    for column in ("problem", "backend", "cause", "method", "warnings", "notes"):
        assert incorrect[column].startswith("'=")
    assert incorrect["ratio"] == ""
    assert correct["ratio"] == "1.0"
    assert correct["fastest"] == "True"
    (row,) = read_csv_rows(make_single_problem_run(make_timed_result("a", r2=-0.5)).render("csv"))
    assert row["r2"] == "-0.5"
    assert make_run_with_markup().to_frame()["backend"].tolist() == [MARKUP, "numpy"]


def test_frame_has_coefficients_by_term_whatever_the_terms_are_named():
    terms = ("digits", "intercept", "coef_digits")
    result = make_timed_result("a", coef=(2.0, 3.0, 4.0))
    first = make_problem_result(result, make_skipped_result("b"), terms=terms)
    second = make_problem_result(make_timed_result("a", coef=(5.0,)), name="other")
    frame = make_run(first, second).to_frame()
    assert frame.columns.is_unique
    expected = {"digits": 15.0, "intercept": 1.0, "coef_digits": 2.0, "coef_intercept": 3.0}
    assert frame.loc[0, list(expected)].to_dict() == expected
    np.testing.assert_array_equal(frame["coef_coef_digits"], [4.0, np.nan, np.nan])
    np.testing.assert_array_equal(frame["coef_x"], [np.nan, np.nan, 5.0])


@pytest.mark.parametrize(
    ("kind", "inverse_link"),
    [("ols", float), ("poisson", math.exp), ("logistic", lambda eta: 1 / (1 + math.exp(-eta)))],
)
def test_predictions_cover_fitted_and_held_out_rows_on_the_target_scale(kind, inverse_link):
    x = np.arange(10.0) / 4
    offset = np.zeros(10) if kind == "ols" else -x / 2
    y = np.arange(10.0) % 2
    problem = Problem(
        "=t",
        x[:, None],
        y,
        ("x",),
        model=Model(kind),
        offset=None if kind == "ols" else offset,
        row_numbers=np.arange(11, 21),
    ).split_test_rows(0.3, 0)
    results = make_timed_result("steep", coef=(3.0,)), make_skipped_result("absent")
    file = io.StringIO()
    write_predictions(
        file, [(problem, make_problem_result(*results, name="=t", model=Model(kind)))]
    )
    rows = read_csv_rows(file.getvalue())
    assert [row["set"] for row in rows] == ["fitted"] * 7 + ["held-out"] * 3
    assert sorted(int(row["row"]) for row in rows) == list(range(11, 21))
    for row in rows:
        index = int(row["row"]) - 11
        assert float(row["actual"]) == y[index]
        for column, slope in (("predicted", 2), ("steep cpu float64", 3)):
            expected = inverse_link(1 + slope * x[index] + offset[index])
            assert float(row[column]) == pytest.approx(expected, rel=1e-14)
        assert row["problem"] == "'=t"
        assert row["absent cpu float64"] == ""


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (make_run_with_every_verdict(), [6, 1, 1, 1]),
        (make_run_with_markup(), [2, 1, 0, 0]),
        (make_search_run(), [4, 1, 0, 0]),
        (make_single_problem_run(make_skipped_result("a")), [2, 0, 1, 1]),
        (make_run(make_problem_result(make_timed_result("a")), complete=False), [2, 0, 1, 0]),
    ],
    ids=["every verdict", "markup", "wrong alpha", "nothing judged", "interrupted"],
)
def test_junit_fails_whenever_the_run_does(results, expected):
    suites = ET.fromstring(results.render("xml"))
    names = ("tests", "failures", "errors", "skipped")
    assert [sum(int(suite.get(name)) for suite in suites) for name in names] == expected


# For each element: its required attributes, optional attributes and children under junit-10.xsd.
JUNIT_RULES = {
    "testsuites": ("", "name time tests failures errors", "testsuite"),
    "testsuite": ("name tests failures errors", "time skipped", "testcase"),
    "testcase": ("name", "time classname", "failure error skipped system-out"),
    **dict.fromkeys(("failure", "error", "skipped"), ("", "type message", "")),
    "system-out": ("", "", ""),
}


@pytest.mark.parametrize("report_kind", ["run", "check"])
def test_junit_follows_the_rules_of_the_schema(report_kind):
    is_run = report_kind == "run"
    xml = (
        make_run_with_every_verdict().render("xml")
        if is_run
        else CHECK_RENDERERS["xml"](make_check())
    )
    for element in ET.fromstring(xml).iter():
        required, optional, children = (set(names.split()) for names in JUNIT_RULES[element.tag])
        assert required <= set(element.attrib) <= required | optional
        assert {child.tag for child in element} <= children
        assert re.fullmatch(r"\d+(\.\d{1,3})?", element.get("time", "0"))


@pytest.mark.parametrize("suffix", ["txt", *CHECK_RENDERERS])
def test_check_reports_a_changed_method_without_counting_a_regression(suffix):
    check = make_check()
    report = (
        capture_output(print_check, check) if suffix == "txt" else CHECK_RENDERERS[suffix](check)
    )
    assert "1 regression in 3 results. Also" in report
    assert " changed method in 1." in report
    assert "numpy 2.0 → 2.1" in report
    assert "numpy is regbench’s own solver" in report
    assert "\x1b" not in report


def render_bisection(bisection, suffix):
    if suffix == "txt":
        return capture_output(print_bisection, bisection, width=200)
    return BISECTION_RENDERERS[suffix](bisection)


@pytest.mark.parametrize("suffix", ["txt", *BISECTION_RENDERERS])
def test_bisection_names_the_releases_cause_and_pin(suffix):
    report = render_bisection(make_bisection(), suffix)
    for expected in (
        "The last good release of scikit-learn is 1.8.0, and the first bad is 1.9.0.",
        "A singular value was truncated.",
        "Changing only scikit-learn reproduces it.",
        "pip install scikit-learn==1.8.0",
        "It has no wheel.",
        "13.9",
        "250 µs",
    ):
        assert expected in report


@pytest.mark.parametrize("suffix", ["txt", *BISECTION_RENDERERS])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"unresolved": ("1.8.1",)}, "the first bad is one of 1.8.1 and 1.9.0."),
        ({"attribution": Attribution.DEPENDENCY}, "The cause is a dependency"),
        ({"last_good": None, "first_bad": None, "pin": None}, "No regression was located"),
    ],
)
def test_bisection_headline_states_only_what_was_established(suffix, fields, expected):
    assert expected in render_bisection(make_bisection(**fields), suffix)


@pytest.mark.parametrize("suffix", BISECTION_RENDERERS)
def test_bisection_escapes_its_text(suffix):
    bisection = make_bisection(cause=MARKUP)
    skipped = replace(bisection.releases[1], reason=MARKUP + "!")
    report = render_bisection(replace(bisection, releases=(skipped,)), suffix)
    assert not re.search(r"(?<!\\)<img|\x1b", report)


@pytest.mark.parametrize("suffix", ["txt", *BISECTION_RENDERERS])
def test_bisection_labels_the_own_solver(suffix):
    release = make_bisection().releases[0]
    measurement = replace(release.measurements[0], backend="numba", own_solver=True)
    bisection = make_bisection(releases=(replace(release, measurements=(measurement,)),))
    assert "numba is regbench’s own solver." in render_bisection(bisection, suffix)
