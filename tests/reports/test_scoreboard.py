"""The scoreboard, the grouping by cause, titles and display names."""

from dataclasses import replace

import pytest

from regbench.execution.backend_spec import parse_backend_spec
from regbench.reports.content.findings import collect_cause_findings
from regbench.reports.content.scoreboard import build_scoreboard
from regbench.results.schema import Verdict
from tests.reports.test_ranking import make_run, make_single_problem_run, make_timed_result


def make_result(name, seconds):
    result = make_timed_result(name)
    if seconds is None:
        return replace(result, verdict=Verdict.DISAGREE, digits=2.0, cause_kind="offset")
    return replace(result, seconds=replace(result.seconds, median=seconds))


def make_timed_run(**seconds_by_backend):
    (problem,) = make_single_problem_run(make_timed_result("a")).problems
    rows = zip(*seconds_by_backend.values(), strict=True)
    results = [tuple(map(make_result, seconds_by_backend, row)) for row in rows]
    return make_run(*(replace(problem, name=f"p{i}", results=r) for i, r in enumerate(results)))


RUN = make_timed_run(a=[1, 1, 1, 9], b=[2, 8, None, None], c=[None, 4, 9, None])


def test_times_are_geometric_means_over_own_and_common_problems():
    rows = [[cell.text for cell in row] for row in build_scoreboard(RUN).rows]
    assert [row[1] for row in rows] == ["4 of 4", "2 of 4", "2 of 4"]
    assert rows[0][-2:] == ["1.0× on 3", "1.0× on 1"]
    assert rows[1][-3:] == ["2.0", "4.0× on 2", "8.0× on 1"]
    assert rows[2][-2:] == ["6.0× on 2", "4.0× on 1"]


@pytest.mark.parametrize("suffix", ["html", "md"])
def test_scoreboard_and_grid_precede_the_causes(suffix):
    (finding,) = collect_cause_findings(RUN)
    assert finding.title.startswith("4 fits are wrong [offset]")
    report = RUN.render(suffix)
    assert report.index("fewest digits") < report.index("2.0 digits") < report.index(finding.title)


@pytest.mark.parametrize("suffix", ["html", "md", "xml", "txt"])
def test_title_stays_text(suffix):
    report = replace(RUN, request=replace(RUN.request, title="Nightly <x>\x1b")).render(suffix)
    assert "Nightly" in report
    assert "\x1b" not in report
    assert ("Nightly <x>" in report) == (suffix == "txt")


def test_name_option_is_not_passed_to_the_backend():
    spec = parse_backend_spec("sklearn[name=1.10, solver=svd]")
    assert (spec.name, spec.options) == ("1.10", {"solver": "svd"})


def test_busy_warning_mentions_rankings_only_if_there_are_any():
    first, second = make_timed_result("a"), make_timed_result("b")
    assert "rankings" in make_single_problem_run(first, second, busy=True).render("md")
    assert "rankings" not in make_single_problem_run(first, busy=True).render("md")
    untimed = replace(first, seconds=replace(first.seconds, samples=()))
    assert "busy" not in make_single_problem_run(untimed, busy=True).render("md")
