"""Causes in the solver's numerics: cut-offs, rounding, dependencies and reported failures."""

import re
from dataclasses import replace

import numpy as np
import pytest

from regbench.evaluation.diagnosis.precision import round_significand
from regbench.protocol import Fit
from tests.support.diagnosis import convert_estimator, judge_fit, solve_by_lstsq, solve_problem
from tests.support.factories import make_problem

PROBLEM = make_problem(row_count=200, terms=("a", "b", "c"))
Z = PROBLEM.X - 1


def test_rounding_matches_numpy_formats():
    values = np.append(np.random.default_rng(0).normal(size=1000) * 100, np.arange(2040, 2060))
    assert (round_significand(values, 23) == values.astype("float32")).all()
    assert (round_significand(values, 10) == values.astype("float16")).all()
    assert round_significand(np.array([2049.0, -2049.0]), 10, "away").tolist() == [2050, -2050]
    assert round_significand(np.array([2051.9]), 10, "truncate").tolist() == [2050]


def test_cut_off_names_the_scales_beside_a_dependent_column():
    X = np.column_stack([Z[:, 0] * 1e6, Z[:, 1] * 1e-3, Z[:, 2], 2 * Z[:, 2]])
    problem = replace(PROBLEM, X=X, terms=("large", "small", "c", "twice"))
    result = judge_fit(problem, solve_by_lstsq(problem, rcond=1e-7))
    assert result.cause_kinds == ("cut-off",)
    assert all(text in result.cause for text in ("'large'", "'small'", "Standardise"))


def test_cut_off_names_every_offset_column_and_its_remedy_works():
    problem = replace(PROBLEM, X=Z + np.array([2e5, 3e5, 0]), y=PROBLEM.y + 1e7)
    result = judge_fit(problem, solve_by_lstsq(problem, rcond=1e-8))
    assert result.cause_kinds == ("cut-off",)
    assert re.findall("'(.)'", result.cause) == ["b", "a"]
    assert "Subtract the means" in result.cause
    centered = replace(problem, X=problem.X - problem.X.mean(axis=0))
    assert judge_fit(centered, solve_by_lstsq(centered, rcond=1e-8)).verdict == "agree"


def test_cut_off_advises_standardizing_if_that_is_enough():
    X = np.column_stack([Z[:, 0] * 1e4, Z[:, 1], Z[:, 1] + 1e-7 * Z[:, 2]])
    problem, scaled = replace(PROBLEM, X=X), replace(PROBLEM, X=X / X.std(axis=0))
    assert "Standardise" in judge_fit(problem, solve_by_lstsq(problem, rcond=1e-9)).cause
    assert judge_fit(scaled, solve_by_lstsq(scaled, rcond=1e-9)).verdict != "disagree"


@pytest.mark.slow
def test_suggested_tol_fixes_linear_regression():
    from sklearn.linear_model import LinearRegression

    problem = replace(PROBLEM, X=Z * [1e6, 1e-2, 1])

    def judge_estimator(estimator):
        estimator.fit(problem.X, problem.y)
        return judge_fit(problem, convert_estimator(estimator))

    tolerance = re.search(r"tol=(\S+) to", judge_estimator(LinearRegression()).cause)[1]
    assert judge_estimator(LinearRegression(tol=float(tolerance))).verdict == "agree"


@pytest.mark.parametrize("scale", [1e-19, 1e-150])
def test_columns_lost_beside_the_ones_are_not_a_broadcast(scale):
    problem = replace(PROBLEM, X=PROBLEM.X * scale)
    result = judge_fit(problem, solve_by_lstsq(problem))
    assert result.cause_kinds == ("cut-off",)
    assert "column of ones" in result.cause


@pytest.mark.parametrize(
    ("X", "kind", "name"),
    [
        (Z + np.array([1e6, 0, 0]), "offset", "'a'"),
        (np.column_stack([Z[:, :2], Z[:, 1] + 1e-6 * Z[:, 2]]), "collinearity", "'b'"),
    ],
)
def test_rounding_is_blamed_only_if_the_normal_equations_hold(X, kind, name):
    problem, design = replace(PROBLEM, X=X), np.insert(X, 0, 1, axis=1)
    solution = np.linalg.solve(design.T @ design, design.T @ problem.y)
    result = judge_fit(problem, Fit(solution[0], solution[1:]))
    assert result.cause_kinds == (kind,), result.cause
    assert name in result.cause
    changed = solution * [1, 1.001, 1.001, 0.999]
    assert judge_fit(problem, Fit(changed[0], changed[1:])).cause_kinds == ("unknown",)


def test_limited_result_names_the_offset():
    problem = replace(PROBLEM, X=Z + np.array([3e5, 0, 0]))
    fit = solve_problem(replace(problem, X=problem.X.astype("float32").astype(float)))
    result = judge_fit(
        problem, replace(fit, coef=fit.coef.astype("float32").astype(float)), "float32"
    )
    assert result.verdict == "limited"
    assert result.cause_kinds == ("offset",)


def test_missed_dependency():
    problem = replace(PROBLEM, X=PROBLEM.X[:, [0, 1, 0]])
    fit = solve_by_lstsq(problem)
    result = judge_fit(problem, replace(fit, coef=fit.coef + np.array([1e13, 0, -1e13])))
    assert result.cause_kinds == ("missed-dependency",)
    assert "'a' and 'c' depend" in result.cause


def test_missed_constant_column():
    problem = replace(PROBLEM, X=np.column_stack([Z[:, :2], np.full(200, 7.0)]))
    fit = solve_by_lstsq(problem)
    fit = Fit(fit.intercept - 7e14, fit.coef + np.array([0, 0, 1e14]))
    assert "'c' is constant, and the solver missed it" in judge_fit(problem, fit).cause


@pytest.mark.parametrize(("factor", "kind"), [(0.9, "not-converged"), (1e30, "diverged")])
def test_reported_failure(factor, kind):
    fit = Fit(1.0, solve_problem(PROBLEM).coef * factor, converged=False)
    assert judge_fit(PROBLEM, fit).cause_kinds == (kind,)


@pytest.mark.parametrize(("error", "advises_steps"), [(0.01, False), (100, True)])
def test_more_steps_are_advised_only_while_there_is_a_gradient(error, advises_steps):
    X = np.column_stack([Z[:, :2], Z[:, 1] + 2e-3 * Z[:, 2]])
    fit = Fit(0.0, 1 + error * np.array([0, 1, -1]), converged=False)
    result = judge_fit(replace(PROBLEM, X=X, y=X.sum(axis=1)), fit, "float32")
    assert result.cause_kinds == ("not-converged",)
    assert ("Run more steps" in result.cause) == advises_steps
