"""The rules of a check, on constructed results."""

from dataclasses import replace
from xml.etree import ElementTree as ET

import pytest

import regbench
from regbench import pytest_suite
from regbench.checks import baseline, rules
from regbench.checks.rules import MinimumEffectSizes
from regbench.protocol import Model
from regbench.reports.registry import CHECK_RENDERERS
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import MemoryUsage, Verdict
from tests.support.factories import FORMAT_1_PATH, make_result, make_results

KEY = ("p", "a", "cpu", "float64")


def get_statuses(old, new, *effects):
    row = baseline.compare_runs(old, new, *effects).rows[0]
    return {aspect: change.status for aspect, change in row.changes.items()}


@pytest.mark.parametrize(
    ("old", "new", "expected", "exit_status"),
    [
        (("agree", 15), ("agree", 15), "same", 0),
        (("agree", 16), ("agree", 11.5), "same", 0),
        (("agree", 10), ("agree", 8.5), "same", 0),
        (("agree", 15), ("agree", 10), "worse", 1),
        (("limited", 6), ("limited", 3), "worse", 1),
        (("agree", 9), ("agree", 14), "better", 0),
        (("agree", 8.1), ("limited", 7.9), "worse", 1),
        (("limited", 5), ("disagree", 5), "worse", 1),
        (("disagree", 1), ("error", None), "worse", 1),
        (("agree", 15), ("skipped", None), "missing", 1),
        (("disagree", 6), ("disagree", 1.3), "worse", 1),
        (("disagree", 3), ("disagree", 1.8), "worse", 1),
        (("disagree", 5), ("disagree", 4.5), "known failure", 0),
        (("disagree", 1), ("agree", 15), "mended", 0),
        (("error", None), ("error", None), "known error", 3),
        (("skipped", None), ("skipped", None), "skipped", 3),
        (("skipped", None), ("disagree", 1), "new", 3),
    ],
)
def test_answers(old, new, expected, exit_status):
    before, after = make_results(make_result(*old)), make_results(make_result(*new))
    assert get_statuses(before, after)["answer"] == expected
    assert baseline.compare_runs(before, after).exit_status == exit_status
    assert bool(baseline.find_regressions(before, after, KEY)) == (exit_status == 1)
    assert baseline.is_known_failure(before, after, KEY) == (old[0] in ("disagree", "error"))


def test_float32_has_its_own_ceiling():
    old, rounded, lost = (
        make_results(make_result(digits=d, dtype="float32")) for d in (16, 5.5, 3.5)
    )
    assert get_statuses(old, rounded)["answer"] == "same"
    assert get_statuses(old, lost)["answer"] == "worse"


def test_a_missing_problem_fails_and_a_new_one_does_not():
    old, new = make_results(make_result()), make_results(make_result("disagree"), name="q")
    missing, added = baseline.compare_runs(old, new).rows
    assert missing.regressions and not added.regressions
    assert baseline.find_regressions(old, new, added.key) == []
    assert not baseline.is_known_failure(old, new, added.key)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"fingerprint": "0"}, "changed data"), ({"model": Model("lasso", 7, 1)}, "changed model")],
)
def test_a_changed_problem_is_not_blamed_on_the_backend(fields, expected):
    old, new = make_results(make_result()), make_results(make_result("disagree", time=9), **fields)
    assert get_statuses(old, new) == {"answer": expected}
    assert baseline.compare_runs(old, new).exit_status == 3


@pytest.mark.parametrize(
    ("model", "changes", "expected"),
    [
        (Model("gamma"), {"link": "inverse"}, "changed model"),
        (Model("gamma"), {"link": "log"}, "same"),
        (Model("tweedie"), {"power": 1.2}, "changed model"),
        (Model("tweedie"), {"power": 1.5}, "same"),
        (Model("ridge", 1.0), {"standardize": True}, "changed model"),
        (Model("negative-binomial", theta=2.0), {"theta": 3.0}, "changed model"),
        (Model("negative-binomial", estimated_theta=2.0), {"theta": 2.0}, "changed model"),
        (Model("negative-binomial", estimated_theta=2.0), {"estimated_theta": 2.1}, "same"),
    ],
)
def test_only_a_changed_objective_is_a_changed_model(model, changes, expected):
    old, new = (make_results(make_result(), model=m) for m in (model, replace(model, **changes)))
    assert get_statuses(old, new)["answer"] == expected


def test_a_looser_tolerance_is_not_reported_as_a_fix():
    old, new = make_results(make_result("disagree", 5)), make_results(make_result("agree", 5))
    new = replace(new, request=replace(new.request, rtol=0.01))
    assert get_statuses(old, new) == {"answer": "changed model"}


@pytest.mark.parametrize(
    ("time", "other", "fields", "expected"),
    [
        (1.02, 1, {}, "same"),
        (1.1, 1.1, {"pace": 1.1}, "same"),
        (1.3, 1, {}, "inconclusive"),
        (2, 1, {}, "slower"),
        (0.5, 1, {}, "faster"),
        (2, 2, {}, "inconclusive"),
        (4, 2, {}, "slower"),
        (9, 1, {"busy": True}, "inconclusive"),
        (9, 1, {"pace": 2}, "inconclusive"),
        (9, 1, {"pace": None}, "inconclusive"),
        (9, 1, {"threads": 64}, "inconclusive"),
        (1, 1, {"threads": 64}, "inconclusive"),
    ],
)
def test_saved_times_allow_for_drift(time, other, fields, expected):
    old = make_results(make_result(), make_result(backend="b"))
    new = make_results(make_result(time=time), make_result(time=other, backend="b"), **fields)
    assert get_statuses(old, new)["time"] == expected
    assert baseline.compare_runs(old, new).exit_status == (expected == "slower")


def test_a_machine_that_slows_one_library_most_is_no_regression():
    slowed = {"a": 3, "b": 2.1, "c": 1.5, "d": 1.4}
    old = make_results(*(make_result(backend=name) for name in slowed))
    new = make_results(*(make_result(time=t, backend=name) for name, t in slowed.items()))
    assert baseline.compare_runs(old, new).exit_status == 0


def test_other_hardware_points_to_the_live_check():
    old, new = make_results(make_result()), make_results(make_result(time=9, host=10**9))
    new = replace(new, environment=replace(new.environment, cpu="another"))
    check = baseline.compare_runs(old, new)
    assert get_statuses(old, new) == {
        "answer": "same",
        "time": "inconclusive",
        "memory": "inconclusive",
    }
    assert "--old" in check.rows[0].changes["time"].sentence
    assert check.exit_status == 0


def test_each_backend_can_have_its_own_minimum_effect():
    old, new = make_results(make_result()), make_results(make_result(time=2))
    assert get_statuses(old, new, MinimumEffectSizes(backends={"b": 1.5}))["time"] == "slower"
    assert get_statuses(old, new, MinimumEffectSizes(backends={"a": 1.5}))["time"] == "same"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [(1e6, 9e6, "same"), (1e9, 1.1e9, "same"), (5e7, 1e8, "more"), (1e8, 5e7, "less")],
)
def test_memory(old, new, expected):
    before, after = (
        make_results(make_result(host=int(old))),
        make_results(make_result(host=int(new))),
    )
    assert get_statuses(before, after)["memory"] == expected
    assert baseline.compare_runs(before, after).exit_status == (expected == "more")
    assert (
        rules.compare_memory([(MemoryUsage(0, int(old)), MemoryUsage(0, int(new)))]).status
        == expected
    )


def test_a_pool_may_vary_but_a_new_leak_fails():
    pooled, grown = (
        MemoryUsage(66 * 10**6, kept=40 * 10**6),
        MemoryUsage(90 * 10**6, kept=64 * 10**6),
    )
    assert rules.compare_memory([(pooled, grown)]).status == "same"
    assert rules.compare_memory([(replace(pooled, kept=0), grown)]).status == "more"


def test_memory_that_a_process_first_needs_is_not_blamed_on_a_subset():
    first, new = (
        make_results(make_result(host=10**8), name="first"),
        make_results(make_result(host=10**8)),
    )
    old = replace(first, problems=first.problems + make_results(make_result()).problems)
    assert baseline.find_regressions(old, new, KEY) == []
    grown, level = (MemoryUsage(0), MemoryUsage(10**8)), (MemoryUsage(0), MemoryUsage(0))
    assert rules.compare_memory([grown, grown, level]).status == "inconclusive"


def load_grid_search(agrees, **result_fields):
    run = regbench.load(FORMAT_1_PATH)
    choices = tuple(replace(choice, agrees=agrees) for choice in run.searches[0].choices)
    problems = tuple(
        replace(problem, results=tuple(replace(r, **result_fields) for r in problem.results))
        for problem in run.problems
    )
    return replace(run, problems=problems, searches=(replace(run.searches[0], choices=choices),))


@pytest.mark.parametrize(("old_agrees", "new_count"), [(True, 1), (False, 0)])
@pytest.mark.parametrize("verdict", [Verdict.AGREE, Verdict.DISAGREE])
def test_pytest_fails_a_wrong_choice_only_if_it_is_new(old_agrees, new_count, verdict):
    old, new = (load_grid_search(agrees, verdict=verdict) for agrees in (old_agrees, False))
    search = new.searches[0]
    problem = next(problem for problem in new.problems if problem.name == search.problems[-1])
    result = next(r for r in problem.results if r.backend == search.choices[0].backend)
    failures, known_failures = pytest_suite.list_failures(old, new, problem, result)
    assert len(failures) == new_count
    assert len(known_failures) == 1 - new_count + (verdict == Verdict.DISAGREE)


def test_the_choice_of_an_unseeded_failure_may_vary():
    fields = {"verdict": Verdict.DISAGREE, "varies": True}
    old, new = load_grid_search(True, **fields), load_grid_search(False, **fields)
    assert baseline.compare_runs(old, new).exit_status == 0


def test_a_grid_search_that_starts_to_choose_wrongly_fails():
    old, new = load_grid_search(True), load_grid_search(False)
    assert [baseline.compare_runs(*pair).exit_status for pair in ((old, new), (new, old))] == [1, 0]


def test_reports_keep_text_as_text_and_do_not_pass_what_is_undecided():
    name = "<script>|*x*\x1b[2J"
    old = make_results(make_result(), make_result(backend="b"), name=name)
    new = make_results(make_result("disagree", 0), make_result(backend="b", time=1.3), name=name)
    new = replace(new, environment=replace(new.environment, versions={"numpy": "<b>9"}))
    check = baseline.compare_runs(old, new)
    html, md, xml = (CHECK_RENDERERS[kind](check) for kind in ("html", "md", "xml"))
    assert "\x1b" not in html + md + xml
    assert "<script>" not in html + md and "<b>9" not in html + md
    assert "1 regression in 2 results" in html and "inconclusive" in md
    cases = {c.get("name"): [e.tag for e in c] for c in ET.fromstring(xml).iter("testcase")}
    assert cases["a-cpu-float64: answer"] == ["failure"]
    assert cases["b-cpu-float64: time"] == ["skipped"]
    nothing = baseline.compare_runs(
        old, make_results(make_result(), make_result(backend="b"), name=name, fingerprint="0")
    )
    assert ET.fromstring(CHECK_RENDERERS["xml"](nothing)).get("errors") == "1"


@pytest.mark.parametrize(
    ("old_r2", "new_r2", "cause_kind", "expected"),
    [
        (0.75, -6.4, CauseKind.NOT_CONVERGED, "worse"),
        (0.75, 0.6, CauseKind.UNKNOWN, "worse"),
        (0.75, None, CauseKind.UNKNOWN, "worse"),
        (0.75, 0.74, CauseKind.UNKNOWN, "known failure"),
        (-5, -600, CauseKind.UNKNOWN, "worse"),
        (-5, -7, CauseKind.UNKNOWN, "known failure"),
        (0.75, 0.1, CauseKind.VARIES, "known failure"),
        (0.75, -6.4, CauseKind.VARIES, "worse"),
        (0.75, None, CauseKind.VARIES, "worse"),
        (-1e20, -1e25, CauseKind.VARIES, "known failure"),
    ],
)
def test_a_known_failure_with_no_digits_is_guarded_by_r2(old_r2, new_r2, cause_kind, expected):
    old, new = (
        make_result("disagree", 0.0, r2=r2, intercept=1.0, coef=(1.0,), cause_kind=cause_kind)
        for r2 in (old_r2, new_r2)
    )
    assert rules.compare_answers(old, new).status == expected


@pytest.mark.parametrize(("new_digits", "expected"), [(4.5, "known failure"), (3.5, "worse")])
def test_a_failure_from_rounding_may_vary_by_a_factor_of_100(new_digits, expected):
    old = make_result("disagree", 6.0, cause_kind=CauseKind.COLLINEARITY)
    assert rules.compare_answers(old, make_result("disagree", new_digits)).status == expected


@pytest.mark.parametrize(
    ("old_varies", "new_varies", "new_digits", "expected"),
    [
        (True, True, 2.5, "known failure"),
        (None, True, 2.5, "known failure"),
        (False, True, 2.5, "worse"),
        (True, True, 1.3, "worse"),
    ],
)
def test_an_unseeded_failure_may_vary_by_a_factor_of_100(
    old_varies, new_varies, new_digits, expected
):
    old = make_result("disagree", 4.0, varies=old_varies)
    new = make_result("disagree", new_digits, varies=new_varies)
    assert rules.compare_answers(old, new).status == expected


@pytest.mark.parametrize(("new_distance", "expected"), [(9.0, "known failure"), (90.0, "worse")])
def test_coefficients_are_guarded_where_digits_and_r2_are_not(new_distance, expected):
    old = make_result("disagree", 0.0, r2=0.99, intercept=1.0, coef=(1.0,), max_stderr_distance=3.0)
    new = replace(old, max_stderr_distance=new_distance)
    assert rules.compare_answers(old, new).status == expected


def test_a_known_failure_that_becomes_non_finite_is_worse():
    old = make_result("disagree", 0.0, intercept=1.0, coef=(1.0,))
    assert rules.compare_answers(old, replace(old, coef=(None,))).status == "worse"


def test_a_failure_on_other_data_is_not_known():
    old, new = (make_results(make_result("disagree"), fingerprint=value) for value in "ab")
    assert not baseline.is_known_failure(old, new, KEY)


@pytest.mark.parametrize(
    ("new_method", "expected"),
    [("SGD, 1,200 steps", "slower"), ("", "slower"), ("Model.fit, 1 step", "changed method")],
)
def test_a_changed_method_is_not_a_slowdown(new_method, expected):
    old = make_results(make_result(method="SGD, 1 step"))
    new = make_results(make_result(time=9, method=new_method))
    assert get_statuses(old, new)["time"] == expected
    assert baseline.compare_runs(old, new).exit_status == (expected == "slower")


def test_an_objects_address_is_not_part_of_the_method():
    old = make_results(make_result(method="Pipeline(<function scale at 0x7fab12>).fit"))
    new = make_results(make_result(time=9, method="Pipeline(<function scale at 0x7ecd34>).fit"))
    assert get_statuses(old, new)["time"] == "slower"


@pytest.mark.parametrize(
    ("verdict", "expected"), [("agree", "same"), ("disagree", "known failure")]
)
def test_only_regbenchs_own_change_of_method_excuses_lost_digits(verdict, expected):
    old = make_results(make_result(verdict, 12, method="a"))
    new = make_results(make_result(verdict, 9, method="b"))
    assert get_statuses(old, new) == {"answer": "worse", "time": "changed method"}
    new = replace(new, environment=replace(new.environment, versions={"regbench": "9"}))
    assert get_statuses(old, new) == {"answer": expected, "time": "changed method"}


def test_a_changed_method_still_has_its_verdict_checked():
    old = make_results(make_result(method="a"))
    assert get_statuses(old, make_results(make_result("disagree", 1, method="b"))) == {
        "answer": "worse",
        "time": "changed method",
    }


@pytest.mark.parametrize(
    ("old_fingerprint", "expected"), [(None, "same"), ("b", "same"), ("a", "changed data")]
)
def test_held_out_rows_are_compared_only_if_the_baseline_recorded_them(old_fingerprint, expected):
    old = make_results(make_result(), input_fingerprint=old_fingerprint)
    new = make_results(make_result(), input_fingerprint="b")
    assert get_statuses(old, new)["answer"] == expected


@pytest.mark.parametrize(("new_coef", "expected"), [(1.0, "inconclusive"), (2.0, "worse")])
def test_stricter_verdict_rules_are_not_blamed_on_the_library(new_coef, expected):
    old = make_results(make_result("limited", 2, coef=(1.0,)))
    new = make_results(make_result("disagree", 2, coef=(new_coef,)))
    new = replace(new, environment=replace(new.environment, versions={"regbench": "9"}))
    assert get_statuses(old, new)["answer"] == expected


@pytest.mark.parametrize(("seconds", "expected"), [(1.0, "slower"), (0.1, "inconclusive")])
def test_only_a_long_fit_is_compared_on_one_sample(seconds, expected):
    new = make_result(time=seconds)
    new = replace(new, seconds=replace(new.seconds, samples=(seconds,)))
    assert get_statuses(make_results(make_result(time=0.01)), make_results(new))["time"] == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (("disagree", 1.9), ("disagree", 1.8), "known failure"),
        (("disagree", 1.9), ("disagree", 0.5), "worse"),
        (("disagree", 0.6), ("disagree", 0.0), "worse"),
        (("disagree", 0.0), ("disagree", 0.0), "known failure"),
        (("disagree", 5.0), ("disagree", 3.5), "known failure"),
        (("disagree", 1.9), ("agree", 14), "mended"),
        (("disagree", 1.9), ("agree", None), "worse"),
        (("agree", 14), ("agree", None), "worse"),
        (("agree", None), ("agree", 14), "same"),
    ],
)
def test_standard_errors(old, new, expected):
    def build_result(verdict, stderr_digits):
        kind = CauseKind.STANDARD_ERRORS if verdict == "disagree" else None
        return replace(make_result(verdict, 15), stderr_digits=stderr_digits, cause_kind=kind)

    assert rules.compare_answers(build_result(*old), build_result(*new)).status == expected


def test_reported_standard_errors_without_a_reference_are_not_a_regression():
    old = replace(make_result("agree", 15), stderr_digits=9)
    new = replace(old, stderr_digits=None, unjudged=("standard errors",))
    assert rules.compare_answers(old, new).status == "same"
