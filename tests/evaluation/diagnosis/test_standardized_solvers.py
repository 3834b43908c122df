"""A solver that standardises the columns itself is not told to standardise or centre them."""

from dataclasses import replace

import numpy as np
import pytest

import regbench
from regbench.protocol import Fit, Model
from tests.support.diagnosis import judge_fit, solve_by_lstsq
from tests.support.judging import build_problem


def fit_unconverged_glm():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(100, 2)), generator.poisson(2.0, 100).astype(float)
    return build_problem(X, y, model=Model("poisson")), Fit(0.1, np.ones(2), converged=False)


def fit_with_cutoff():
    X = np.random.default_rng(0).normal(size=(100, 3))
    problem = build_problem(X * [1, 1e8, 1], X.sum(axis=1))
    return problem, solve_by_lstsq(problem, rcond=1e-6)


def fit_normal_equations():
    *columns, noise = np.random.default_rng(0).normal(size=(3, 100))
    X = np.column_stack(columns)
    problem = build_problem(X + np.array([1e6, 0]), X.sum(axis=1) + noise)
    design = np.insert(problem.X, 0, 1, axis=1)
    solution = np.linalg.solve(design.T @ design, design.T @ problem.y)
    return problem, Fit(solution[0], solution[1:])


@pytest.mark.parametrize("make_case", [fit_unconverged_glm, fit_with_cutoff, fit_normal_equations])
@pytest.mark.parametrize("standardized", [False, True])
def test_only_a_solver_on_raw_columns_is_told_to_standardize(make_case, standardized):
    problem, fit = make_case()
    cause = judge_fit(problem, replace(fit, standardized=standardized)).cause
    assert ("Standardise" in cause or "Subtract" in cause) != standardized


@pytest.mark.slow
def test_sgd_backend_is_not_told_to_standardize():
    pytest.importorskip("torch")
    ((_, result),) = regbench.compare("mixed-units", backends="torch[epochs=2]", rounds=0)
    assert result.verdict == "disagree"
    assert "Standardise" not in result.cause
