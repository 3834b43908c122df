"""The values that make a problem: its family, its penalty and its design."""

from fractions import Fraction

import numpy as np
import pytest

from regbench.errors import format_option, spell_options_as_keywords
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.families import FAMILIES, UnknownFamilyError
from regbench.inputs.design import Design
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.links import get_link
from regbench.penalties import Penalty
from regbench.reference.glm import compute_null_deviance, solve_glm_reference
from regbench.reference.least_squares import solve_least_squares_reference

X = np.random.default_rng(0).normal(size=(20, 2))


@pytest.mark.parametrize(
    "component",
    [
        solve_glm_reference,
        solve_least_squares_reference,
        compute_null_deviance,
        lambda problem: ProblemEvaluator(problem, Request()),
        lambda problem: get_link(problem.model.family),
    ],
)
def test_unknown_family_raises(unknown_model, component):
    with pytest.raises(UnknownFamilyError, match="sqrt link"):
        component(Problem("test", X, np.exp(X[:, 0]), ("a", "b"), model=unknown_model))


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.label)
def test_link_inverts_into_the_target_range(family):
    limits = {"probit": (-35, 5), "cloglog": (-35, 2.7), "inverse": (1e-3, 15)}
    eta = np.linspace(*limits.get(family.link, (-15, 15)), 31)
    mean = get_link(family).apply_inverse(eta)
    assert family.target_range.contains_strictly(mean).all()
    np.testing.assert_allclose(get_link(family).apply(mean), eta, atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.label)
def test_link_derivative_matches_a_central_difference(family):
    link, eta = get_link(family), np.linspace(0.1, 2, 9)
    difference = (link.apply_inverse(eta + 1e-6) - link.apply_inverse(eta - 1e-6)) / 2e-6
    np.testing.assert_allclose(link.differentiate_inverse(eta), difference, rtol=1e-7)


def test_penalty_converts_exactly_between_the_sum_and_the_mean():
    penalty = Penalty(Fraction(3), Fraction(1, 4))
    mean = penalty.to_mean(10)
    assert (mean.l1, mean.l2) == (Fraction(3, 40), Fraction(9, 40))
    assert mean.to_mean(10) == mean
    assert mean.to_sum(10) == penalty == penalty.to_sum(10)
    assert not Penalty()


def test_standardization_is_weighted_and_zeroes_a_constant_column():
    values, weights = np.column_stack([X + 1e6, np.full(20, 0.1)]), np.arange(1.0, 21)
    columns, mean, scale = Design(values).standardize(weights, centered=True)
    np.testing.assert_allclose(np.average(columns, 0, weights), 0, atol=1e-15)
    np.testing.assert_allclose(np.average(columns**2, 0, weights), [1, 1, 0])
    np.testing.assert_allclose(columns * scale + mean, values)
    assert not columns[:, 2].any()


@pytest.mark.parametrize(
    ("name", "value", "flag", "keyword"),
    [
        ("cov_type", None, "--cov-type", "`cov_type`"),
        ("cv", 5, "--cv 5", "cv=5"),
        ("intercept", False, "--no-intercept", "intercept=False"),
        ("na", ["n a", "-"], "--na 'n a' --na=-", "na=['n a', '-']"),
    ],
)
def test_option_is_spelled_for_its_interface(name, value, flag, keyword):
    with spell_options_as_keywords():
        assert format_option(name, value) == keyword
    assert format_option(name, value) == flag
