"""Helpers that judge an answer in process, for the diagnosis tests."""

import numpy as np
from faulty_solver import Settings, fit_with_settings

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.fitted.identification import identify_estimator
from regbench.inputs.request import Request
from regbench.protocol import Fit


def judge_fit(problem, fit, dtype="float64", experiment=None):
    evaluator = ProblemEvaluator(problem, Request())
    return evaluator.judge_fits(("backend", "cpu", dtype), [fit], experiment)


def convert_estimator(estimator):
    """Return the `Fit` of a fitted scikit-learn estimator."""
    name, parameters = identify_estimator(estimator)
    intercept = float(np.squeeze(estimator.intercept_))
    return Fit(intercept, estimator.coef_.ravel(), estimator=name, parameters=parameters)


def solve_problem(problem, **settings):
    """Return the fit of the benchmark's solver, with the faults in `settings`."""
    return fit_with_settings(problem, Settings(**settings))


def judge_model(problem, dtype="float64", **settings):
    """Judge a faulty fit as a fitted model, without experiments."""
    return judge_fit(problem, solve_problem(problem, **settings), dtype)


def judge_function(problem, dtype="float64", **settings):
    """Judge a faulty fit as a function, which experiments can call again."""

    def fit_problem(other):
        with np.errstate(all="ignore"):
            return solve_problem(other, **settings)

    return judge_fit(problem, fit_problem(problem), dtype, fit_problem)


def solve_by_lstsq(problem, rcond=None):
    solution = np.linalg.lstsq(np.insert(problem.X, 0, 1, axis=1), problem.y, rcond=rcond)[0]
    return Fit(solution[0], solution[1:])
