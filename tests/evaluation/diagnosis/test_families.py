"""The diagnosis takes each family's loss from the reference, and its target range from `Family`."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.evaluation.diagnosis import diagnose_glm_fit, losses
from regbench.evaluation.diagnosis.probe import build_probe_problem
from regbench.families import LOGISTIC, POISSON, Interval, UnknownFamilyError
from regbench.protocol import MODEL_PRESETS, ModelPreset
from tests.support.diagnosis import solve_problem
from tests.support.factories import make_problem

LABELS = np.array([0.0, 1.0])


def test_unknown_family_raises(unknown_model):
    fit = solve_problem(make_problem())
    problem = replace(make_problem(), model=unknown_model)
    with pytest.raises(UnknownFamilyError, match="wald"):
        diagnose_glm_fit(replace(fit, intercept=0.5), problem, fit, "float64")
    with pytest.raises(UnknownFamilyError, match="wald"):
        solve_problem(problem)


def test_probe_target_is_in_the_range_of_a_new_family(unknown_model, monkeypatch):
    family = replace(unknown_model.family, target_range=Interval(1e-300, np.inf, "positive"))
    monkeypatch.setitem(MODEL_PRESETS, "wald", ModelPreset(family, unknown_model.penalty))
    build_probe_problem(replace(make_problem(), model=unknown_model), 8).check_target_range()


@pytest.mark.parametrize(("y", "expected_count"), [(LABELS, 9), (3 * LABELS, 5), (-LABELS, 1)])
def test_alternative_models_accept_the_target(y, expected_count):
    labels = [label for label, _ in losses.iter_alternative_models(POISSON, y)]
    assert len(labels) == expected_count
    assert POISSON.label not in labels


def test_new_family_replaces_the_alternative_with_its_name_and_link(unknown_model, monkeypatch):
    probit = replace(LOGISTIC, link="probit", label="the new model")
    monkeypatch.setitem(MODEL_PRESETS, "wald", ModelPreset(probit, unknown_model.penalty))
    monkeypatch.setattr(losses, "get_family_loss", lambda _: losses.differentiate_probit)
    labels = dict(losses.iter_alternative_models(LOGISTIC, LABELS))
    assert "the new model" in labels
    assert "probit regression" not in labels
    assert "the new model" not in dict(losses.iter_alternative_models(probit, LABELS))


@pytest.mark.parametrize("family", [LOGISTIC, POISSON])
def test_family_loss_has_the_curvature_of_its_derivative(family):
    generator, step = np.random.default_rng(0), 1e-5
    eta, y = generator.normal(size=50), generator.uniform(size=50)
    loss = losses.get_family_loss(family)
    difference = (loss(eta + step, y)[0] - loss(eta - step, y)[0]) / (2 * step)
    np.testing.assert_allclose(loss(eta, y)[1], difference, rtol=1e-7)
