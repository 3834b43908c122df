"""`--solvers all`, and the options that select one solver."""

import re

import pytest

import regbench
from regbench.checks.repeat import rebuild_request
from regbench.reports.content import solvers, speed, text, timing_tables
from regbench.results.schema import SolverStatus
from tests.support import iterative_backend

BACKEND = f"{iterative_backend.__file__}:Iterative"


def compare(options="", **keywords):
    return regbench.compare("nist-norris", backends=[BACKEND + options], device="cpu", **keywords)


@pytest.fixture(scope="module")
def results():
    return compare(solvers="all", rounds=4, solver_budget=1)


@pytest.fixture(scope="module")
def series(results):
    return {series.solver: series for series in results.problems[0].solvers}


def test_each_series_ends_for_its_own_reason_and_none_fails_the_run(results, series):
    assert {name: each.status for name, each in series.items()} == {
        "precise": SolverStatus.FINISHED,
        "floored": SolverStatus.STALLED,
        "slow": SolverStatus.OUT_OF_BUDGET,
        "truncated": SolverStatus.FINISHED,
        "crashing": SolverStatus.ERROR,
        "direct": SolverStatus.FINISHED,  # in the crashed worker's replacement
    }
    assert [int(call.digits) for call in series["precise"].calls] == [0, 2, 3, 4, 5, 6, 7, 8]
    assert series["slow"].default_call is None
    assert results.exit_status == 0


def test_finalists_get_every_round(series):
    sample_counts = [len(call.seconds.samples) for call in series["precise"].calls]
    assert sample_counts == [3, 3, 4, 4, 4, 4, 4, 4]


def test_summary_names_the_fastest_calls_and_the_wrong_defaults(results):
    sentences = speed.describe_fastest_backends(results)
    assert sentences[1:4] == [
        "Fastest to 6 digits: Iterative[solver=precise,tol=1e-06,max_iter=100] (6.3 ms).",
        "Fastest to 8 digits: Iterative[solver=precise,tol=1e-08,max_iter=100] (8.3 ms).",
        "Materially wrong at the defaults: Iterative precise (0.5 digits), "
        "Iterative floored (0.5 digits).",
    ]
    assert "tied with" in sentences[0]
    assert sentences[4].startswith("Iterative crashing raised an error")


def test_table_distinguishes_the_budget_from_a_stall(results):
    problem = results.problems[0]
    table = timing_tables.build_time_to_digits_table(problem, text.ResultLabeler(results))
    cells = {row[0].text: row[2].text for row in table.rows}
    assert cells["Iterative floored"] == "not reached"
    assert cells["Iterative slow"] == "over budget"
    assert cells["Iterative precise"] == "6.3 ms"


def test_saved_results_keep_the_calls_and_a_check_does_not_repeat_them(results, tmp_path):
    regbench.save(results, tmp_path / "results.json")
    loaded = regbench.load(tmp_path / "results.json")
    assert loaded.problems[0].solvers == results.problems[0].solvers
    assert loaded.format == 1
    assert rebuild_request(loaded, {"backend": (BACKEND,)}).solvers == "auto"
    html = loaded.render("html")
    assert all(call.backend in html for call in solvers.list_calls(loaded.problems[0]))


@pytest.mark.parametrize("index", [0, 3])
def test_the_name_of_a_call_repeats_it(series, index):
    call = series["precise"].calls[index]
    ((_, result),) = compare(call.backend.removeprefix("Iterative"), rounds=0)
    assert (result.digits, result.code) == (call.digits, call.code)


def test_a_named_solver_is_strict_and_has_the_only_series():
    results = compare("[solver=precise]", rounds=0, solvers="all")
    (series,) = results.problems[0].solvers
    assert results.problems[0].results[0].verdict == "agree"
    assert series.calls[0].backend == "Iterative[solver=precise,defaults=true]"


def test_a_solver_that_does_not_apply_is_skipped():
    ((_, result),) = compare("[solver=unusable]", rounds=0)
    assert result.verdict == "skipped"
    assert "valid solvers: precise, floored" in result.cause


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("[solver=exact]", "unknown solver 'exact'; valid solvers: precise, floored"),
        ("[tol=1e-3]", "tol and max_iter need a solver"),
        ("[solver=precise,tol=0]", "tol is 0"),
        ("[solver=precise,max_iter=1.5]", "max_iter is 1.5"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(regbench.InputError, match=re.escape(message)):
        compare(options)
