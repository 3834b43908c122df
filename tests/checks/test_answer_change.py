"""Two wrong answers to one problem, judged by the evaluator and compared with each other."""

from dataclasses import replace

import numpy as np
import pytest

from regbench import pytest_suite
from regbench.checks import baseline
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.request import Request
from regbench.protocol import Fit, Model
from regbench.results.cause_kinds import CauseKind
from tests.support.factories import make_problem, make_results

SEEDS = range(4)
# The fields that the first baselines lack.
EARLY_FORMAT = dict.fromkeys(
    ["max_prediction_error", "max_stderr_distance", "joint_distance", "varies"]
)


def judge_answer(problem, parameters, **fields):
    evaluator = ProblemEvaluator(problem, Request())
    result = evaluator.judge_fits(("a", "cpu", "float64"), [Fit(parameters[0], parameters[1:])])
    assert result.verdict == "disagree"
    return make_results(
        replace(result, **{"varies": False, **fields}),
        reference=evaluator.describe_reference(),
        terms=problem.terms,
        model=problem.model,
    )


def solve_ridge(problem, penalties):
    X, y = problem.X - problem.X.mean(axis=0), problem.y - problem.y.mean()
    coef = np.linalg.pinv(X.T @ X + np.eye(X.shape[1]) * penalties, 1e-12) @ X.T @ y
    return np.array([problem.y.mean() - problem.X.mean(axis=0) @ coef, *coef])


def get_status(old, new):
    return baseline.compare_runs(old, new).rows[0].changes["answer"].status


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("old_fields", [{}, EARLY_FORMAT], ids=["current", "early"])
@pytest.mark.parametrize(("old_alpha", "new_alpha"), [(10, 30), (40, 60), (2, 40)])
def test_a_changed_penalty_fails(seed, old_fields, old_alpha, new_alpha):
    problem = make_problem(seed=seed, model=Model("ridge", 20))
    old = judge_answer(problem, solve_ridge(problem, old_alpha), **old_fields)
    new = judge_answer(problem, solve_ridge(problem, new_alpha))
    assert get_status(old, new) == "worse"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("error_factor", "expected"),
    [
        (1 + 1e-6, "known failure"),
        (1.03, "known failure"),
        (0.3, "known failure"),
        (-0.05, "known failure"),
        (-0.7, "worse"),
        (-1, "worse"),
        (1.5, "worse"),
    ],
)
def test_only_noise_or_a_clear_improvement_passes(seed, error_factor, expected):
    problem = make_problem(seed=seed)
    exact = solve_ridge(problem, 0)
    error = np.random.default_rng(seed).normal(0, 0.2, 4)
    old, new = (judge_answer(problem, exact + error * factor) for factor in (1, error_factor))
    assert get_status(old, new) == expected
    key = ("p", "a", "cpu", "float64")
    assert bool(baseline.find_regressions(old, new, key)) == (expected == "worse")
    assert not pytest_suite.list_failures(old, new, *next(iter(new)))[0]


def test_a_large_known_error_does_not_hide_a_new_one():
    problem = make_problem(row_count=2000)
    exact = solve_ridge(problem, 0)
    old, new = (judge_answer(problem, exact + np.array([50, 0, e, 0])) for e in (0, 0.02))
    (sentence,) = baseline.compare_runs(old, new).rows[0].regressions
    assert "another wrong answer: the coefficient of 'x1' went from" in sentence


@pytest.mark.parametrize("old_fields", [{}, EARLY_FORMAT], ids=["current", "early"])
@pytest.mark.parametrize(
    ("change", "expected"), [([0, 0, 0, 5, -5], "known failure"), ([0, 0, 0, 0.1, 0], "worse")]
)
def test_coefficients_that_are_not_unique_count_through_predictions(old_fields, change, expected):
    problem = make_problem(term_count=4)
    problem = replace(problem, X=problem.X[:, [0, 1, 2, 2]])
    wrong = solve_ridge(problem, 0) + np.array([0, 0, 0, 0.1, 0])
    old, new = judge_answer(problem, wrong, **old_fields), judge_answer(problem, wrong + change)
    assert get_status(old, new) == expected


@pytest.mark.parametrize(
    ("fields", "error", "expected"),
    [
        ({"varies": True}, 0.05, "known failure"),
        ({"cause_kind": CauseKind.COLLINEARITY}, 0.05, "known failure"),
        ({"cause_kind": CauseKind.NOT_CONVERGED}, 0.05, "known failure"),
        ({"cause_kind": CauseKind.UNKNOWN}, 1e-4, "known failure"),
        ({"cause_kind": CauseKind.UNKNOWN}, 0.05, "worse"),
        ({"cause_kind": CauseKind.UNKNOWN, "varies": None}, 0.05, "inconclusive"),
    ],
)
def test_an_error_with_no_reproducible_direction_may_change_sign(fields, error, expected):
    problem = make_problem()
    exact = solve_ridge(problem, 0)
    old, new = (judge_answer(problem, exact + e, **fields) for e in (error, -error))
    assert get_status(old, new) == expected


@pytest.mark.parametrize(("factor", "expected"), [(2, "known failure"), (4, "worse")])
def test_an_unconverged_error_may_not_triple(factor, expected):
    problem = make_problem()
    exact, fields = solve_ridge(problem, 0), {"cause_kind": CauseKind.NOT_CONVERGED}
    old, new = (judge_answer(problem, exact + 0.02 * f, **fields) for f in (1, factor))
    assert get_status(old, new) == expected
