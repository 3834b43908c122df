from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.reference import certification, rounded_gram
from regbench.reference.glm import solve_glm_reference
from regbench.reference.gram import compute_exact_gram
from regbench.reference.rounded_gram import compute_rounded_gram
from tests.support.glm_factories import GLM_MODELS, make_family_problem, make_glm_problem

ROW_COUNT = 5200


def compute_moments(gram):
    """Return the total weight, the means and the covariances, as Fractions."""
    scales = np.array([Fraction(2) ** exponent for exponent in gram.exponents.tolist()])
    products = gram.get_rows(slice(None)) * np.outer(scales, scales) * Fraction(2) ** gram.shift
    means = products[-1, :-1] / products[-1, -1]
    return products[-1, -1], means, products[:-1, :-1] / products[-1, -1] - np.outer(means, means)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(0, 11), st.integers(0, 40), st.integers(-30, 30))
def test_moments_match_the_exact_ones_at_any_offset_and_scale(
    seed, log_offset, log_scale, log_weight
):
    generator = np.random.default_rng(seed)
    columns = generator.normal(size=(ROW_COUNT, 4)) + generator.normal(size=4) * 10.0**log_offset
    columns[:, 0] = generator.binomial(1, 0.1, ROW_COUNT)
    columns *= 10.0 ** generator.uniform(-log_scale, log_scale, 4)
    weights = generator.lognormal(0, 2, ROW_COUNT) * 10.0**log_weight
    inputs = columns[:, :-1], columns[:, -1], weights
    total, means, covariance = compute_moments(compute_rounded_gram(*inputs))
    exact_total, exact_means, exact_covariance = compute_moments(compute_exact_gram(*inputs))
    std = np.sqrt(exact_covariance.diagonal().astype(float))
    assert abs(total / exact_total - 1) < 2e-15
    assert np.abs((means - exact_means) / std).max() < 2e-15
    assert np.abs((covariance - exact_covariance) / np.outer(std, std)).max() < 2e-15


@pytest.mark.parametrize(
    "compute_column",
    [
        lambda X: X[:, 0] + 1e-3 * X[:, 2],
        lambda X: np.full(len(X), 0.1),
        lambda X: np.zeros(len(X)),
        lambda X: X[:, 2] * 1e-160,
        lambda X: X[:, 2] * 1e153,
    ],
    ids=["collinear", "constant", "zero", "underflow", "overflow"],
)
def test_a_design_that_float64_cannot_resolve_is_declined(compute_column):
    X, weights = np.random.default_rng(0).uniform(-1, 1, (ROW_COUNT, 4)), np.ones(ROW_COUNT)
    assert compute_rounded_gram(X[:, :-1], X[:, -1], weights)
    X[:, 2] = compute_column(X)
    assert compute_rounded_gram(X[:, :-1], X[:, -1], weights) is None


@pytest.mark.parametrize("penalty", [None, {"alpha": 60.0, "l1_ratio": 0.7}])
@pytest.mark.parametrize("name", GLM_MODELS)
def test_the_reference_equals_that_from_exact_matrices(name, penalty, monkeypatch):
    problem = make_family_problem(name, 300, penalty=penalty)
    problem = replace(problem, X=problem.X + np.array([0, 1e6, 0]))
    exact = solve_glm_reference(problem)
    exact_factor = exact.factorization.inverse_hessian_factor
    monkeypatch.setattr(rounded_gram, "_MIN_ROW_COUNT", 0)
    rounded = solve_glm_reference(problem)
    assert rounded.parameters == pytest.approx(exact.parameters, rel=1e-15, abs=0)
    assert rounded.error_bound <= max(exact.error_bound, 1e-15)
    assert np.linalg.norm(rounded.factorization.inverse_hessian_factor, axis=1) == pytest.approx(
        np.linalg.norm(exact_factor, axis=1), rel=1e-14, abs=0
    )


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_a_large_table_needs_one_extended_gradient_and_no_exact_matrix(kind, monkeypatch):
    calls, compute_gradient = [], certification.compute_extended_gradient

    def record_call(*arguments):
        calls.append(arguments)
        return compute_gradient(*arguments)

    monkeypatch.setattr(certification, "compute_extended_gradient", record_call)
    monkeypatch.setattr("regbench.reference.moments.compute_exact_gram", None)
    assert solve_glm_reference(make_glm_problem(kind, ROW_COUNT)).error_bound <= 2e-18
    assert len(calls) == 1
