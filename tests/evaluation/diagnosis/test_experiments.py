"""Experiments identify faults that the answer alone cannot."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.protocol import Fit
from tests.support.diagnosis import judge_fit, judge_function, judge_model, solve_problem
from tests.support.factories import make_problem

pytestmark = pytest.mark.slow

PROBLEM = make_problem(row_count=90)
ONE_TERM = make_problem(term_count=1)
DESCENT = {"optimizer": "descent", "learning_rate": 0.3, "step_count": 5}
SHORT_ADAM = {"optimizer": "adam", "learning_rate": 0.01, "step_count": 60, "random_start": True}


@pytest.mark.parametrize(
    ("problem", "settings", "kind", "text"),
    [
        (ONE_TERM, {"extra_ridge": 7.3}, "shrunk", "alpha = 7.3"),
        (ONE_TERM, {**DESCENT, "step_count": 6, "standardize": True}, "not-converged", "path"),
        (PROBLEM, {"rows": "shuffled"}, "rows-misaligned", "row 2 of X was fitted to row"),
        (PROBLEM, {"rows": "sample"}, "rows-missing", "omitted 16 of 61"),
        (PROBLEM, {**DESCENT, "random_start": True}, "not-converged", "from its initial point"),
        (
            PROBLEM,
            {**DESCENT, "optimizer": "minibatch", "step_count": 300},
            "not-converged",
            "order",
        ),
        (PROBLEM, SHORT_ADAM, "not-converged", "at most 0.6"),
    ],
)
def test_experiment_identifies_fault(problem, settings, kind, text):
    result = judge_function(problem, **settings)
    assert result.cause_kinds == (kind,), result.cause
    assert text in result.cause


@pytest.mark.parametrize(
    ("problem", "settings"),
    [(ONE_TERM, {"extra_ridge": 7.3}), (PROBLEM, {"rows": "shuffled"}), (PROBLEM, SHORT_ADAM)],
)
def test_same_answer_is_unknown_without_experiments(problem, settings):
    assert judge_model(problem, **settings).cause_kinds == ("unknown",)


@pytest.mark.parametrize(
    ("step_count", "kinds"), [(12, ("diverged",)), (900, ("not-finite", "diverged"))]
)
def test_divergence_from_a_random_start(step_count, kinds):
    settings = {"optimizer": "fixed rate", "learning_rate": 1.0, "random_start": True}
    assert judge_function(PROBLEM, step_count=step_count, **settings).cause_kinds == kinds


def test_absolute_loss_with_a_flat_optimum():
    X = np.repeat([[0.0, 0], [1, 0], [0, 1]], [21, 21, 20], axis=0)
    problem = make_problem(X=X, y=np.random.default_rng(0).exponential(size=62), terms=("a", "b"))

    def fit_problem(other):
        return solve_problem(other, loss="absolute")  # an end of the optimal interval for 'b'

    assert (
        judge_fit(problem, fit_problem(problem), experiment=fit_problem).cause_kind == "other-loss"
    )


def test_float32_arithmetic_with_float64_output():
    def fit_problem(problem):
        X, y = problem.X.astype("float32"), problem.y.astype("float32")
        centered = X - X.mean(axis=0)
        coef = (
            np.linalg.solve(centered.T @ centered, centered.T @ y) * np.float64(3.0) / 3.0000000001
        )
        return Fit(y.mean() - X.mean(axis=0) @ coef, coef)

    result = judge_fit(PROBLEM, fit_problem(PROBLEM), experiment=fit_problem)
    assert result.cause_kinds == ("lower-precision",)
    assert "did not change any coefficient" in result.cause


def test_backend_with_a_fixed_shape_gets_a_problem_of_that_shape():
    problem = make_problem(term_count=2)

    def fit_problem(other):
        return solve_problem(other, extra_ridge=7.3) if other.terms == problem.terms else None

    assert judge_fit(problem, fit_problem(problem), experiment=fit_problem).cause_kind == "shrunk"


def test_failing_experiments_are_few():
    calls = []
    fit = Fit(30.0, np.array([5.0, 9.0, -7.0]))
    assert judge_fit(PROBLEM, fit, experiment=calls.append).cause_kinds == ("unknown",)
    assert 1 <= len(calls) <= 3


def test_experiment_contradicts_an_approximate_match():
    fit = solve_problem(PROBLEM, extra_ridge=200, penalize_intercept=True)
    fit = replace(fit, coef=fit.coef * [1.004, 0.996, 1.004])
    assert judge_fit(PROBLEM, fit).cause_kinds == ("shrunk",)
    assert judge_fit(PROBLEM, fit, experiment=solve_problem).cause_kinds == ("unknown",)
