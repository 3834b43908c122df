"""A sparse `Design` or `Problem` behaves as its dense form does."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from regbench.errors import InputError
from regbench.inputs.problem import Problem
from regbench.inputs.validation import check_size


def make_problem(X, **fields):
    terms = tuple(f"x{index}" for index in range(X.shape[1]))
    return Problem("p", X, np.arange(float(X.shape[0])), terms, **fields)


@pytest.mark.parametrize("seed", range(20))
def test_sparse_and_dense_operations_agree(seed):
    rng = np.random.default_rng(seed)
    row_count, term_count = rng.integers(4, 40, 2)
    X = rng.normal(size=(row_count, term_count)) * 10.0 ** rng.integers(-5, 5, term_count)
    X[rng.random(X.shape) < rng.random(term_count)] = 0
    X[:, :3] = np.column_stack([X[:, 0] + 1e6, np.full(row_count, 0.1), np.zeros(row_count)])
    weights, coef = rng.random(row_count) + 0.1, rng.normal(size=term_count)
    problems = [make_problem(each, weights=weights) for each in (sparse.coo_matrix(X), X)]
    assert [problem.design.is_sparse for problem in problems] == [True, False]
    rows = rng.permutation(row_count)[:3]
    for operation in (
        lambda design: design.multiply(coef),
        lambda design: design.multiply_transposed(weights),
        lambda design: design.select_rows(rows).to_dense(),
        lambda design: design.compute_column_scales(weights),
        lambda design: design.compute_column_moments(weights),
        lambda design: design.compute_column_moments(weights, centered=False),
    ):
        np.testing.assert_allclose(*(operation(p.design) for p in problems), rtol=1e-10)
    for actual, expected in zip(*(p.iter_folds(3) for p in problems), strict=True):
        assert actual.design.is_sparse
        assert actual.compute_input_fingerprint() == expected.compute_input_fingerprint()


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "float64"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_any_format_becomes_canonical_and_the_input_is_unchanged(layout, dtype):
    data = np.array([2, 1, 3, 0, 5], dtype)  # unsorted, with a duplicate and a stored zero
    X = sparse.csr_matrix((data, [2, 0, 2, 1, 0], [0, 3, 3, 5]), shape=(3, 4))
    X = X if layout == "csr" else X.asformat(layout)
    stored_count, expected = X.nnz, X.toarray()
    actual = make_problem(X).X
    assert (type(actual), actual.dtype, actual.nnz) == (sparse.csr_array, np.float64, 3)
    assert actual.has_canonical_format
    assert (actual.toarray() == expected).all()
    assert X.nnz == stored_count


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e200])
def test_an_invalid_value_is_named_by_term_and_row(value):
    with pytest.raises(InputError, match=r"'x7' is .* in row 3"):
        make_problem(sparse.coo_array(([1.0, value], ([0, 2], [1, 7])), shape=(4, 9)))


def test_a_large_design_is_never_densified():
    problem = make_problem(sparse.eye_array(6000))
    assert not problem.design.fits_dense_reference
    assert problem.fingerprint == replace(problem, X=problem.X.tocsc()).fingerprint
    assert problem.fingerprint != replace(problem, X=problem.X[::-1]).fingerprint
    with pytest.raises(InputError, match="dense copy"):
        problem.design.to_dense()


@pytest.mark.parametrize(
    ("shape", "message"), [((9, 10**9, 1), "2,000,000"), ((10**6, 10**6, 10**9), "non-zeros")]
)
def test_sparse_limits(shape, message):
    with pytest.raises(InputError, match=message):
        check_size("p", *shape)
