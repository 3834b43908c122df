"""Solve normal equations in fixed point, by block elimination and iterative refinement.

Float64 only proposes pivots and corrections. Every residual is formed in integers, so the solution
does not depend on LAPACK's accuracy.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regbench.protocol import Array
from regbench.reference.fixed_point import (
    BITS,
    ONE,
    ZERO_THRESHOLD_BITS,
    IntegerMatrix,
    SymmetricOperator,
    scatter_rows,
    to_floats,
    to_integers,
)

_MAX_REFINEMENT_STEPS = 100
_INVERSE_BLOCK_ROWS = 256  # `np.linalg.inv` would hold three more copies of the whole matrix


@dataclass(frozen=True)
class Solution:
    """A solution of H b = c, in the units of `Moments`."""

    coef: Array  # (term_count,) fixed point; zero outside the basis
    basis: Array  # indices of the independent columns
    inverse_factor: Array  # (term_count, rank) F, with F Fᵀ = H⁻¹ over the basis
    null_space: Array  # (term_count, nullity)
    dependent: Array  # indices of every column that takes part in a dependency

    def expand_columns(self, indices: Array, term_count: int) -> "Solution":
        """Convert a solution for the columns `indices` to one for all `term_count` columns."""
        return Solution(
            scatter_rows(self.coef, indices, term_count),
            indices[self.basis],
            scatter_rows(self.inverse_factor, indices, term_count),
            scatter_rows(self.null_space, indices, term_count),
            indices[self.dependent],
        )


def solve_normal_equations(
    matrix: SymmetricOperator, right_side: Array, input_errors: Array | None = None
) -> Solution:
    """Solve `matrix` b = `right_side` for a positive semidefinite Gram matrix.

    Each pass projects a well-conditioned set of columns out of the others. A column is dependent
    once its residual is within the `input_errors` of the columns that were combined to form it.
    """
    term_count = matrix.size
    input_errors = np.zeros(term_count) if input_errors is None else input_errors
    remaining, coef = np.arange(term_count), np.zeros(term_count, object)
    transform = None  # each remaining column in terms of the original ones; None is the identity
    basis, factors = [remaining[:0]], [np.zeros((term_count, 0))]
    null_vectors, null_norms = [np.zeros((term_count, 0))], [np.zeros(0)]
    while len(remaining):
        combinations = None if transform is None else to_floats(transform)
        norms = np.sqrt(np.maximum(matrix.approximation.diagonal(), 0))
        noise = input_errors if combinations is None else input_errors @ np.abs(combinations)
        is_independent = norms > noise
        selection = (np.arange(len(norms))[:, None] == np.flatnonzero(~is_independent)) * 1.0
        null_vectors.append(selection if combinations is None else combinations[:, ~is_independent])
        null_norms.append(norms[~is_independent])
        if not is_independent.any():
            break
        pivots, upper = select_pivots(matrix.approximation.__getitem__, norms, noise)
        factor = scatter_rows(_invert_upper(upper), pivots, len(remaining))
        del upper  # it is as large as `factor`
        basis.append(remaining[pivots])
        factors.append(factor if combinations is None else combinations @ factor)

        is_independent[pivots] = False
        others = np.flatnonzero(is_independent)
        # Regress the other columns and the target on the pivots, all at once.
        identity = np.zeros((len(remaining), len(others) + 1), object)
        identity[others, range(len(others))] = ONE
        sides = matrix.multiply(identity) if len(others) else identity.copy()
        sides[:, -1] = right_side << BITS
        steps, residuals = _refine_solution(matrix, factor, sides)
        update = identity - steps
        if transform is not None:
            update = (IntegerMatrix(transform) @ update) >> BITS
        transform, coef = update[:, :-1], coef - update[:, -1]
        complement = residuals[others] >> BITS  # the Schur complement, with its right side
        matrix, right_side = SymmetricOperator.from_entries(complement[:, :-1]), complement[:, -1]
        remaining = remaining[others]
    indices, factor = np.sort(np.concatenate(basis)), np.hstack(factors)
    del factors
    null_space = np.hstack(null_vectors)
    dependent = find_dependent_columns(indices, factor, null_space, np.concatenate(null_norms))
    return Solution(coef, indices, factor, null_space, dependent)


def find_dependent_columns(
    basis: Array, inverse_factor: Array, null_space: Array, residual_norms: Array
) -> Array:
    """Return the columns outside `basis`, and those inside it that a null vector involves."""
    # A dependency that holds only up to rounding gives every other column a coefficient this big.
    row_norms = np.sqrt(np.einsum("ij,ij->i", inverse_factor, inverse_factor))
    spurious = np.outer(row_norms[basis], 2 * residual_norms)
    is_dependent = np.ones(len(null_space), bool)
    is_dependent[basis] = (np.abs(null_space[basis]) > spurious + 2.0**-ZERO_THRESHOLD_BITS).any(1)
    return np.flatnonzero(is_dependent)


def select_pivots(
    get_gram_row: Callable[[int], Array], norms: Array, noise: Array
) -> tuple[Array, Array]:
    """Run pivoted Cholesky while the pivots stay well conditioned. Return them and their factor R.

    Columns are compared at unit norm, except that those near their own `noise` come last.
    """
    scales = np.where(norms > noise, np.maximum(norms, 1e3 * noise), np.inf)
    variances = (norms / scales) ** 2
    threshold, noise_variances = 1e-4 * variances.max(), (noise / scales) ** 2
    upper = np.zeros((len(norms), len(norms)))
    pivots: list[int] = []
    while variances.max() > threshold:
        pivot = int(np.argmax(variances > 0.99 * variances.max()))  # the first, among near ties
        count = len(pivots)
        row = get_gram_row(pivot) / scales / scales[pivot] - upper[:count, pivot] @ upper[:count]
        upper[count] = row / np.sqrt(variances[pivot])
        variances -= upper[count] ** 2
        pivots.append(pivot)
        # Defer a column that nears its accumulated noise; the next pass applies the rank rule.
        noise_variances += (upper[count] / upper[count, pivot]) ** 2 * noise_variances[pivot]
        variances[variances < 30**2 * noise_variances] = 0
    indices = np.array(pivots)
    for count, row in enumerate(upper[: len(pivots)]):  # permute the columns in place
        row[count : len(pivots)] = row[indices[count:]] * scales[indices[count:]]
        row[:count] = 0
    return indices, upper[: len(pivots), : len(pivots)]


def _invert_upper(upper: Array) -> Array:
    """Invert an upper triangular matrix in place, by back substitution on blocks of rows."""
    for start in reversed(range(0, len(upper), _INVERSE_BLOCK_ROWS)):
        rows, below = slice(start, stop := start + _INVERSE_BLOCK_ROWS), slice(stop, None)
        diagonal = upper[rows, rows]
        sides = np.hstack([np.eye(len(diagonal)), -upper[rows, below] @ upper[below, below]])
        upper[rows, start:] = np.linalg.solve(diagonal, sides)
    return upper


def _refine_solution(matrix: SymmetricOperator, factor: Array, sides: Array) -> tuple[Array, Array]:
    """Return x, and `sides` - `matrix` x, which vanishes in the rows that `factor` covers."""
    solution, residuals = np.zeros_like(sides), sides
    for _ in range(_MAX_REFINEMENT_STEPS):
        correction = factor @ (factor.T @ to_floats(residuals))
        step = to_integers(correction)
        solution, residuals = solution + step, residuals - matrix.multiply(step)
        if np.abs(correction).max() < 2.0**64:
            return solution, residuals
    raise ArithmeticError("iterative refinement of the reference solution did not converge")
