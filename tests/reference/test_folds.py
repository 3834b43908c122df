"""A fold's Gram matrix by subtraction must give the reference that its own rows give."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from regbench.protocol import Model
from regbench.reference import elimination, gram
from regbench.reference.least_squares import solve_least_squares_reference
from regbench.reference.moments import Moments
from regbench.reference.rational import to_fractions
from tests.reference.test_large_tables import assert_same_solution
from tests.support.factories import make_problem

MODELS = [
    Model(),
    Model("ridge", 0.7),
    Model("ridge", 0.7, standardize=True),
    Model("lasso", 0.02, 1.0),
]


def convert_to_fractions(matrix):
    scales = np.array([Fraction(2) ** exponent for exponent in matrix.exponents.tolist()])
    entries = matrix.get_rows(slice(None)) * np.outer(scales, scales)
    return (entries * Fraction(2) ** matrix.shift).tolist()


def generate_problem(seed):
    """Two columns are constant in the first fold, and the last row has an outlier."""
    generator = np.random.default_rng(seed)
    row_count = int(generator.integers(20, 40))
    X = generator.normal(size=(row_count, 5)) * 10.0 ** generator.integers(-8, 8, 5)
    X[3:, 0], X[3:, 1] = 0, 0.1
    X[:, 2] += generator.choice([0, 1e9])
    X[-1, 3] *= generator.choice([1, 1e12, 1e40, 1e100])
    weights = generator.lognormal(0, 3, row_count) if generator.random() < 0.5 else None
    offset = generator.normal(size=row_count) if generator.random() < 0.5 else None
    problem = make_problem(row_count, 5, model=MODELS[seed % len(MODELS)], intercept=seed % 3 > 0)
    return replace(problem, X=X, weights=weights, offset=offset)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("seed", range(16))
def test_subtraction_gives_the_reference_of_the_fold(seed, is_sparse, monkeypatch):
    monkeypatch.setattr(gram, "is_sparse", lambda _: is_sparse)
    for fold in generate_problem(seed).iter_folds(3):
        problems = fold, replace(fold)  # the copy has no parent
        actual, expected = (convert_to_fractions(Moments(each).gram) for each in problems)
        assert actual == expected
        actual, expected = map(solve_least_squares_reference, problems)
        assert_same_solution(actual, expected)
        assert actual.test == expected.test


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("scale", [1e-100, 1e-250])
def test_a_held_out_outlier_does_not_erase_a_column(scale, is_sparse, monkeypatch):
    monkeypatch.setattr(gram, "is_sparse", lambda _: is_sparse)
    problem = make_problem(12, 2)
    X = problem.X * [1, scale]
    X[0, 1] = 1e150
    fold = next(replace(problem, X=X).iter_folds(3))
    actual, expected = (convert_to_fractions(Moments(each).gram) for each in (fold, replace(fold)))
    assert actual == expected
    assert actual[1][1] > 0


def test_a_changed_fold_does_not_reuse_the_matrix():
    fold = next(make_problem(20, 2).iter_folds(2))
    solution = solve_least_squares_reference(fold)
    doubled = solve_least_squares_reference(replace(fold, y=2 * fold.y))
    assert doubled.coef.tolist() == (2 * solution.coef).tolist()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("panel_size", [3, 4])
def test_panels_give_the_exact_matrix(weighted, panel_size, monkeypatch):
    for name, size in (("_PANEL_SIZE", panel_size), ("_PANEL_BLOCK_ROWS", 7), ("_CHUNK_ROWS", 90)):
        monkeypatch.setattr(gram, name, size)
    generator = np.random.default_rng(panel_size)
    X, y = generator.lognormal(0, [1, 9, 1, 4, 1, 1, 1, 1], (200, 8)), generator.normal(size=200)
    weights = generator.lognormal(0, 3, 200) if weighted else None
    columns = np.array([to_fractions(column) for column in (*X.T, y, np.ones(200))])
    expected = (columns * (to_fractions(weights) if weighted else 1)) @ columns.T
    assert convert_to_fractions(gram.compute_exact_gram(X, y, weights)) == expected.tolist()


def test_block_inversion_gives_the_inverse_hessian(monkeypatch):
    monkeypatch.setattr(elimination, "_INVERSE_BLOCK_ROWS", 3)
    problem = make_problem(40, 11)
    factor = solve_least_squares_reference(problem).inverse_hessian_factor
    whitened = factor.T @ np.cov(problem.X.T, ddof=0) @ factor
    np.testing.assert_allclose(whitened, np.eye(11), atol=1e-13)
