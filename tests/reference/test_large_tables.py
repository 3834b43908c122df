"""The paths for many columns must give the same solution as the explicit covariance matrix."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.protocol import Model
from regbench.reference import digits, gram, moments
from regbench.reference.least_squares import solve_least_squares_reference
from regbench.reference.norms import compute_spectral_norm
from tests.support.factories import make_problem

MODELS = {
    "ols": Model(),
    "ridge": Model("ridge", 0.7),
    "weak-ridge": Model("ridge", 1e-20),
    "lasso": Model("lasso", 0.02, 1.0),
    "elastic-net": Model("elastic-net", 0.05, 0.5),
}


def make_design(name, row_count, term_count):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(row_count, term_count))
    if name == "mixed-units":
        return (X + 1e5 * (np.arange(term_count) % 2)) * 10.0 ** generator.integers(
            -3, 7, term_count
        )
    if name == "collinear":
        left, singular_values, right = np.linalg.svd(X, full_matrices=False)
        return left * np.logspace(1, -9, len(singular_values)) @ right
    if name == "low-rank":
        X = generator.integers(0, 3, (row_count, 3)) @ generator.integers(0, 3, (3, term_count))
        return np.c_[X[:, 2:], np.full(row_count, 7.0), generator.normal(size=row_count)]
    return X


def assert_same_solution(actual, expected):
    assert actual.coef.tolist() == expected.coef.tolist()
    assert actual.intercept == expected.intercept
    assert actual.r2 == expected.r2
    assert actual.rank == expected.rank
    assert actual.dependent.tolist() == expected.dependent.tolist()
    answer = expected.intercept + 1, expected.coef + 0.01 / (expected.norm[:-1] + 1)
    differences = [reference.measure_difference(*answer) for reference in (actual, expected)]
    assert differences[0].fitted == differences[1].fitted
    assert differences[0].objective == differences[1].objective
    np.testing.assert_allclose(
        *(r.compute_correlations(slice(None)) for r in (actual, expected)), atol=1e-14
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("design", ["normal", "mixed-units", "collinear", "low-rank"])
@pytest.mark.parametrize(
    ("shape", "weighted", "intercept"),
    [((7, 12), False, True), ((6, 11), True, False), ((7, 12), True, True), ((15, 6), True, True)],
)
def test_implicit_covariance_gives_the_same_solution(
    model, design, shape, weighted, intercept, monkeypatch
):
    weights = np.random.default_rng(1).lognormal(0, 2, shape[0]) if weighted else None
    problem = make_problem(*shape, weights=weights, intercept=intercept, model=MODELS[model])
    problem = replace(problem, X=make_design(design, *shape))
    expected = solve_least_squares_reference(problem)
    monkeypatch.setattr(moments, "MAX_EXPLICIT_TERMS", 2)
    assert_same_solution(solve_least_squares_reference(replace(problem)), expected)


@pytest.mark.parametrize("model", ["ols", "ridge"])
def test_wide_factor_and_null_space_are_those_of_the_hessian(model):
    reference = solve_least_squares_reference(make_problem(10, 140, model=MODELS[model]))
    hessian = np.cov(reference.problem.X.T, ddof=0) + reference.l2 * np.eye(140)
    factor, null_space = reference.inverse_hessian_factor, reference.null_space
    np.testing.assert_allclose(factor.T @ hessian @ factor, np.eye(factor.shape[1]), atol=1e-12)
    np.testing.assert_allclose(hessian @ null_space, 0, atol=1e-12)
    assert np.linalg.matrix_rank(np.c_[factor, null_space]) == 140


@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_products_give_the_same_gram_matrix(weighted, monkeypatch):
    generator = np.random.default_rng(0)
    X = np.c_[np.eye(5)[generator.integers(5, size=2500)], generator.lognormal(0, 5, 2500)]
    arguments = X, generator.normal(size=2500), generator.lognormal(size=2500) if weighted else None
    dense = gram.compute_exact_gram(*arguments)
    monkeypatch.setattr(gram, "is_sparse", lambda _: True)
    sparse = gram.compute_exact_gram(*arguments)
    lowest = min(dense.shift, sparse.shift)
    actual, expected = (g.get_rows(slice(None)) << (g.shift - lowest) for g in (sparse, dense))
    assert actual.tolist() == expected.tolist()


@pytest.mark.slow
def test_many_levels_give_the_group_means():
    generator = np.random.default_rng(0)
    levels, y = np.arange(4000) % 600, generator.integers(100, size=4000).astype(float)
    problem = make_problem(4000, 599, X=np.eye(600)[levels][:, 1:], y=y)
    means = np.bincount(levels, y) / np.bincount(levels)
    reference = solve_least_squares_reference(problem)
    assert reference.intercept == means[0]
    np.testing.assert_allclose(reference.coef, means[1:] - means[0], rtol=0, atol=2e-14)
    assert reference.condition == pytest.approx(np.linalg.cond(np.c_[np.ones(4000), problem.X]))


def test_digit_products_are_exact_at_the_largest_digits():
    planes = np.full((2, 3, 2500), -(2.0**21))
    planes[:, :, 0] += 1
    vector = np.full(2500, -(2**65) - 2**43 - 2**21, object)
    vector[0] += 1
    expected = digits.join_digits(planes.astype(np.int64)) @ vector
    assert (digits.DigitMatrix(planes) @ vector).tolist() == expected.tolist()


def test_spectral_norm_of_a_large_matrix():
    values = np.linspace(0, 1, 600) ** 8 * 1e200
    assert compute_spectral_norm(np.diag(values)) == pytest.approx(1e200, rel=1e-9)
