"""The solver's losses against high-precision derivatives, and families that it lacks."""

from functools import partial

import mpmath
import numpy as np
import pytest

from regbench.backends import settings
from regbench.families import GAUSSIAN, LOGISTIC, POISSON, UnknownFamilyError
from regbench.penalties import Penalty
from regbench.protocol import MODEL_PRESETS, MODELS, ModelPreset, Task
from regbench.solvers.families import LOSSES
from regbench.solvers.gradient.objective import StandardizedObjective, TaskTensors
from tests.support import adapters

EXACT_LOSSES = {
    GAUSSIAN: lambda eta, y: (y - eta) ** 2 / 2,
    LOGISTIC: lambda eta, y: mpmath.log1p(mpmath.exp(eta)) - y * eta,
    POISSON: lambda eta, y: mpmath.exp(eta) - y * eta,
}
for_each_family = pytest.mark.parametrize("family", LOSSES, ids=lambda family: family.name)


@for_each_family
@pytest.mark.parametrize("y", [0.0, 0.3, 1.0])
def test_row_terms_match_exact_derivatives(family, y):
    eta = np.append(np.random.default_rng(0).normal(0, 5, 10), [0.0, -0.0, 40.0, -40.0])
    compute_loss = partial(EXACT_LOSSES[family], y=mpmath.mpf(y))
    with mpmath.workdps(60):
        derivatives = [list(mpmath.diffs(compute_loss, mpmath.mpf(value), 2)) for value in eta]
    expected_loss, expected_slope, expected_curvature = np.array(derivatives, float).T
    score, curvature, loss = LOSSES[family].evaluate_rows(np, eta, y, False)
    np.testing.assert_allclose(-score, expected_slope, rtol=1e-13, atol=1e-40)
    np.testing.assert_allclose(curvature, expected_curvature, rtol=1e-13)
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-13, atol=1e-15)
    np.testing.assert_array_equal(LOSSES[family].evaluate_rows(np, eta, y, True)[0], score)


@for_each_family
def test_initial_intercept_is_optimal_for_a_constant_offset(family):
    loss, offset = LOSSES[family], np.full(3, 0.7)
    eta = loss.estimate_intercept(np, 0.2, offset, np.mean) + offset
    assert loss.evaluate_rows(np, eta, 0.2, True)[0] == pytest.approx(0, abs=1e-15)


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
