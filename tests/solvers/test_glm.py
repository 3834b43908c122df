"""Logistic and Poisson fits against Newton's method with a 40-digit gradient."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from regbench.protocol import Model, Task
from regbench.solvers import glm
from tests.support.solver_problems import make_table, start_backend

pytestmark = pytest.mark.parametrize("kind", ["logistic", "poisson"])


def fit_task(task):
    return start_backend("numpy").fit(task)


def make_task(kind, row_count=150, term_count=3, log_condition=0, seed=0, alpha=0.0, **fields):
    rng = np.random.default_rng([seed, 1])
    X, _ = make_table(row_count, term_count, log_condition, seed)
    eta = 0.3 + X @ rng.normal(size=term_count) / term_count**0.5
    y = rng.random(row_count) < expit(eta) if kind == "logistic" else rng.poisson(np.exp(eta))
    return Task(X, y.astype(float), model=Model(kind, alpha), **fields)


def measure_newton_step(task, fit):
    """Return the largest effect of an exact-gradient Newton step, relative to that of `fit`."""
    assert fit.converged
    X, row_count = task.X.astype(float), len(task.y)
    weights = np.ones(row_count) if task.weights is None else task.weights.astype(float)
    to_mpf, exp = np.frompyfunc(mpmath.mpf, 1, 1), np.frompyfunc(mpmath.exp, 1, 1)
    center, std = X.mean(axis=0) * task.intercept, X.std(axis=0)
    with mpmath.workdps(40):
        eta = to_mpf(X) @ to_mpf(fit.coef) + fit.intercept
        eta += 0 if task.offset is None else task.offset.astype(float)
        mean = exp(eta) if task.model.kind == "poisson" else 1 / (1 + exp(-eta))
        variance = mean if task.model.kind == "poisson" else mean * (1 - mean)
        design = np.column_stack([np.full(row_count, int(task.intercept)), to_mpf(X) - center])
        penalty = np.append(0, np.full(len(std), task.model.alpha))
        gradient = (weights * (task.y.astype(float) - mean)) @ design
        gradient -= penalty * np.append(0, to_mpf(fit.coef))
        hessian = design.T * (weights * variance) @ design + np.diag(penalty)
        hessian[0, 0] += not task.intercept
        step = mpmath.lu_solve(mpmath.matrix(hessian.tolist()), gradient.tolist())
    effects = np.array(step, float).ravel() * np.append(1, std)
    return np.abs(effects).max() / np.abs(fit.coef * std).max()


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    seed=st.integers(0, 2**32 - 1),
    log_condition=st.sampled_from([0, 2, 5]),
    alpha=st.sampled_from([0, 0.5]),
    intercept=st.booleans(),
    weighted=st.booleans(),
    has_offset=st.booleans(),
)
def test_agrees_across_scales_weights_and_offsets(
    kind, seed, log_condition, alpha, intercept, weighted, has_offset
):
    rng = np.random.default_rng(seed)
    task = make_task(kind, 120, 3, log_condition, seed, alpha, intercept=intercept)
    task = replace(
        task,
        X=(task.X + rng.uniform(-9, 9, 3)) * 10 ** rng.uniform(-2, 4, 3),
        weights=10 ** rng.uniform(-1, 1, 120) if weighted else None,
        offset=rng.normal(size=120) if has_offset else None,
    )
    assert measure_newton_step(task, fit_task(task)) < 1e-9


def test_well_conditioned_fit_has_thirteen_digits(kind):
    task = make_task(kind)
    fit = fit_task(task)
    assert fit.method.startswith("Newton")
    assert measure_newton_step(task, fit) < 1e-13


def test_float32_fit_agrees(kind):
    task = make_task(kind)
    X, y, weights = (a.astype("float32") for a in (task.X, task.y, np.linspace(1, 2, 150)))
    task = replace(task, X=X, y=y, weights=weights, offset=weights - 1, rtol=1e-3)
    assert measure_newton_step(task, fit_task(task)) < 1e-6


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_columns_near_overflow_and_underflow(kind, scale):
    task = make_task(kind)
    fit = fit_task(replace(task, X=task.X * scale))
    assert fit.converged
    np.testing.assert_allclose(fit.coef * scale, fit_task(task).coef, rtol=1e-11)


@pytest.mark.parametrize("extra_column", ["total", "constant"])
def test_dependent_columns_give_the_same_linear_predictor(kind, extra_column):
    task = make_task(kind)
    extra = task.X.sum(axis=1) if extra_column == "total" else np.full(150, 0.1)
    X = np.column_stack([task.X, extra])
    actual, expected = fit_task(replace(task, X=X)), fit_task(task)
    assert actual.converged
    np.testing.assert_allclose(
        actual.intercept + X @ actual.coef, expected.intercept + task.X @ expected.coef, atol=1e-11
    )


def test_penalized_fit_with_more_columns_than_rows(kind):
    task = make_task(kind, 10, 14, alpha=1e-3)
    assert measure_newton_step(task, fit_task(task)) < 1e-10


def test_backtracking_recovers_from_a_step_that_overshoots(kind):
    task = make_task(kind, intercept=False)
    if kind == "poisson":
        task = replace(task, X=task.X + 5, y=task.y * 1e9)
    else:
        task = replace(task, offset=np.full(150, 25.0), X=task.X + 5)
    assert measure_newton_step(task, fit_task(task)) < 1e-10


@pytest.mark.parametrize("variant", ["plain", "rare level", "outlier", "collinear"])
@pytest.mark.parametrize("shape", [(40_000, 8), pytest.param((15_000, 50), marks=pytest.mark.slow)])
def test_warm_start_and_threads_do_not_change_the_optimum(kind, variant, shape, monkeypatch):
    task = make_task(kind, *shape, 2.2 * (variant == "collinear"))
    if variant == "rare level":  # separated within the subsample only
        task.X[:, 0], task.X[:3, 0], task.y[:3] = 0, 1, [0, 1, 1]
    elif variant == "outlier":  # outside the subsample
        task.X[1] *= 1e3
    actual = fit_task(task)
    monkeypatch.setattr(glm, "MIN_WARM_START_CELLS", 10**9)
    expected = glm.solve_glm(task, glm.NumpyKernels())
    assert actual.converged
    np.testing.assert_allclose(actual.coef, expected.coef, atol=1e-11)


@pytest.mark.parametrize("variant", ["complete", "quasi-complete", "constant target"])
def test_no_finite_optimum_is_reported_as_not_converged(kind, variant):
    task = make_task(kind)
    if variant == "constant target":
        task.y[:] = 0
    elif variant == "complete":
        task.X[:, 0] = task.y == 0
    else:
        task.X[:, 0] = (task.y == 0) & (np.arange(150) < 20)
    assert not fit_task(task).converged
