"""Helpers that judge answers in process, without a backend."""

from dataclasses import replace

from regbench import verify_model
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Fit


def build_problem(X, y, **fields):
    return Problem("p", X, y, tuple(f"x{index}" for index in range(X.shape[1])), **fields)


def get_exact_fit(problem, **fields):
    reference = ProblemEvaluator(problem, Request()).reference
    return Fit(reference.intercept, reference.coef, **fields)


def replace_coef(problem, fit, coef):
    """Return `fit` with `coef`, and the intercept that keeps its prediction at the mean."""
    intercept = fit.intercept - problem.X.mean(axis=0) @ (coef - fit.coef)
    return replace(fit, intercept=intercept, coef=coef)


def judge_fit(problem, fit, dtype="float64", rounding=None, diagnose=False, **options):
    """Judge one answer. `options` are fields of the `Request`."""
    evaluator = ProblemEvaluator(problem, Request(**options))
    return evaluator.judge_fits(("a", "cpu", dtype), [fit], rounding=rounding, diagnose=diagnose)


def judge_model(model, /, *data, **options):
    """Return the one result of `verify_model`."""
    ((_, result),) = verify_model(model, *data, **options)
    return result
