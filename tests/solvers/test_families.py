"""The solver's losses against high-precision derivatives, and families that it lacks."""

from functools import partial

import mpmath
import numpy as np
import pytest

from regbench.backends import settings
from regbench.families import GAUSSIAN, LOGISTIC, UnknownFamilyError
from regbench.penalties import Penalty
from regbench.protocol import MODEL_PRESETS, MODELS, ModelPreset, Task
from regbench.solvers.families import LOSSES, get_loss
from regbench.solvers.gradient.objective import StandardizedObjective, TaskTensors
from regbench.solvers.special import compute_digamma_remainder, compute_mills_ratio
from tests.support import adapters
from tests.support.solver_problems import GLM_MODELS, compute_exact_loss

for_each_glm = pytest.mark.parametrize("name", GLM_MODELS)


def test_every_glm_has_a_test_model():
    tested = {model.family.with_parameter(None) for model in GLM_MODELS.values()}
    assert tested | {GAUSSIAN} == set(LOSSES)


@for_each_glm
@pytest.mark.parametrize("y", [0.0, 0.3, 1.0])
def test_row_terms_match_exact_derivatives(name, y):
    family = GLM_MODELS[name].family
    loss = get_loss(family)
    eta = np.append(np.random.default_rng(0).normal(0, 5, 10), [0.0, -0.0, 40.0, -40.0])
    eta = eta[eta > 0] if loss.is_reciprocal else eta
    compute_loss = partial(compute_exact_loss, family, y=mpmath.mpf(y))
    with mpmath.workdps(60):
        derivatives = [list(mpmath.diffs(compute_loss, mpmath.mpf(value), 2)) for value in eta]
    expected_loss, expected_slope, expected_curvature = np.array(derivatives, float).T
    with np.errstate(over="ignore"):
        score, curvature, losses = loss.evaluate_rows(np, eta, y, False)
        np.testing.assert_array_equal(loss.evaluate_rows(np, eta, y, True)[0], score)
    np.testing.assert_allclose(-score, expected_slope, rtol=1e-13, atol=1e-40)
    np.testing.assert_allclose(losses, expected_loss, rtol=1e-13, atol=1e-15)
    # Only the convergence rate depends on the curvature, which cancels in the tails of two links.
    rtol, atol = (1e-12, 1e-15) if name in ("probit", "cloglog") else (1e-13, 1e-40)
    np.testing.assert_allclose(curvature, expected_curvature, rtol=rtol, atol=atol)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["logistic", "probit", "cloglog", "negative-binomial"])
def test_row_terms_are_finite_at_extreme_eta(name, dtype):
    eta, y = np.array([[-1e6, -1e6, 1e6, 1e6], [0, 1, 0, 1]], dtype)
    with np.errstate(over="ignore"):
        terms = get_loss(GLM_MODELS[name].family).evaluate_rows(np, eta, y, False)
    assert np.isfinite(terms).all()
    assert terms[1].min() >= 0


@for_each_glm
def test_initial_intercept_is_optimal_for_a_constant_offset(name):
    loss, offset = get_loss(GLM_MODELS[name].family), np.full(3, 0.7)
    eta = loss.estimate_intercept(0.2, offset, np.arange(3.0)) + offset
    assert loss.evaluate_rows(np, eta, 0.2, True)[0] == pytest.approx(0, abs=1e-15)


def test_special_functions_match_mpmath():
    x = np.geomspace(1e-6, 1e6, 100)
    with mpmath.workdps(50):
        points = list(map(mpmath.mpf, x))
        ratios = [float(mpmath.ncdf(-point) / mpmath.npdf(point)) for point in points]
        remainders = [float(mpmath.digamma(point) - mpmath.log(point)) for point in points]
    np.testing.assert_allclose(compute_mills_ratio(x), ratios, rtol=2e-15)
    np.testing.assert_allclose(compute_digamma_remainder(x), remainders, rtol=2e-14)


@pytest.mark.parametrize("name", ["numpy", "statsmodels"])
def test_unknown_family_is_undeclared_and_raises(name, unknown_model):
    task = Task(np.arange(5.0)[:, None], np.arange(5.0), model=unknown_model)
    assert unknown_model.kind not in adapters.start_backend(name).models
    with pytest.raises(UnknownFamilyError):
        adapters.fit_and_describe(name, task)


def test_sgd_objective_raises_for_an_unknown_family(unknown_model):
    task = Task(np.ones((2, 1)), np.ones(2), model=unknown_model)
    with pytest.raises(UnknownFamilyError):
        StandardizedObjective(TaskTensors(task, None, None, None, None), None)


def test_new_presets_are_not_declared(unknown_model, monkeypatch):
    monkeypatch.setitem(MODEL_PRESETS, "logistic-lasso", ModelPreset(LOGISTIC, Penalty(1.0, 1.0)))
    assert settings.list_models(LOSSES, l1_families=[GAUSSIAN]) == MODELS
