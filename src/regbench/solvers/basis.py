"""The rank-revealing method, for Gram matrices that are singular in float64.

A column that pivoted Cholesky cannot resolve is replaced by its residual on the resolved columns,
computed from the data in extended precision. After that change of basis, the column is either well
separated or within the rounding error of the inputs. Treating the target in the same way is
iterative refinement.
"""

from __future__ import annotations

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.cholesky import PartialCholesky, compute_pivot_order, factorize_gram
from regbench.solvers.extended import ExtendedColumns
from regbench.solvers.kernels import NumpyKernels
from regbench.solvers.normal import EPS
from regbench.solvers.rounding import estimate_column_errors

MAX_PASSES = 12  # each pass gains at least four digits, so this is only a safeguard
COLLINEAR_BASIS_ERROR = 1e-12  # a tighter tolerance may need orthonormal derived columns


def solve_by_change_of_basis(
    task: Task, kernels: NumpyKernels, shift: Array, gram: Array, penalty: Array, tolerance: float
) -> tuple[Array, Array, bool]:
    """Return (origin, combination, converged) for the residual on [1, X, y] - origin."""
    columns = ExtendedColumns(task, shift, kernels)
    basis = _ColumnBasis(columns, shift, gram, penalty)
    intercept_mask = (np.arange(len(shift)) == 0) & task.intercept
    factor = basis.update_factor(factorize_gram(basis.gram, intercept_mask))
    previous_error, split_count, may_orthonormalize = np.inf, 1, tolerance < COLLINEAR_BASIS_ERROR
    for _ in range(MAX_PASSES):
        basis.orthogonalize_pending(factor, split_count)
        factor = basis.update_factor(factor)
        if (basis.active_mask & ~factor.resolved_mask).any():
            split_count = max(split_count, 2)  # these columns have cancelled by eight digits
            continue
        step = factor.apply_inverse(basis.gram[-1])
        combination = basis.transform[-1] - step @ basis.transform
        effects = np.abs(combination) * basis.centered_norms
        scale = float(max(effects[:-1].max(), 1e-3 * effects[-1]))
        required_splits = basis.count_required_splits(scale, tolerance * scale)
        if required_splits > split_count:
            split_count = required_splits
            continue
        # The step's own error is about EPS times the condition number.
        condition = np.vdot(factor.inverse, factor.inverse)
        sensitivities = (factor.resolved_mask / factor.norms) @ np.abs(basis.transform)
        amplification = EPS * condition * (sensitivities * basis.norms).max()
        # Products with derived columns are rounded, which matters while those are collinear.
        is_noisy = amplification * basis.get_residual_rms() > 100 * tolerance * scale
        if may_orthonormalize and is_noisy and basis.derived_mask[:-1].any():
            factor, may_orthonormalize = basis.orthonormalize_derived(factor, split_count), False
            continue
        error = amplification * np.linalg.norm(step * factor.norms)
        if error <= tolerance * scale or error > previous_error / 4:
            return columns.origin, combination, True
        previous_error = error
    return columns.origin, basis.transform[-1], False


class _ColumnBasis:
    """Row j of `transform` combines the data into basis column j. `gram` is their Gram matrix."""

    def __init__(self, columns: ExtendedColumns, shift: Array, gram: Array, penalty: Array) -> None:
        self.columns, self.penalty, self.displacement = columns, penalty, columns.origin - shift
        squares, total_weight = gram.diagonal(), gram[0, 0]
        means = gram[0] / total_weight
        self.norms = np.sqrt(squares)
        self.centered_norms = np.sqrt(np.maximum(squares - means * gram[0], 0))
        # Rounding is relative to the values as stored, offset included.
        task, std = columns.task, self.centered_norms[1:-1] / total_weight**0.5
        rms = np.hypot(std, (means + shift)[1:-1])
        std = std if task.intercept else rms
        errors = estimate_column_errors(task, rms, std, columns.kernels.to_host)
        self.column_errors = np.concatenate([[0.0], errors * total_weight**0.5, [0.0]])
        self.gram = gram + np.diag(penalty)
        self.transform = np.eye(len(gram))
        self.transform[:, 0] += self.displacement
        self.active_mask = squares > 0
        self.active_mask[0], self.active_mask[-1] = task.intercept, False
        self.derived_mask = np.zeros_like(self.active_mask)
        self.order = np.arange(len(gram))

    def orthogonalize_pending(self, factor: PartialCholesky, split_count: int) -> None:
        """Project the resolved columns out of the others and the target, and update `gram`."""
        pending_mask = self.active_mask & ~factor.resolved_mask
        pending_mask[-1] = True
        slopes = factor.apply_inverse(self.gram[pending_mask].T).T
        self.transform[pending_mask] -= slopes @ self.transform
        self.derived_mask |= pending_mask
        self.derived_mask[:-1] &= self.active_mask[:-1]
        self._update_gram(split_count)

    def orthonormalize_derived(self, factor: PartialCholesky, split_count: int) -> PartialCholesky:
        """Replace the derived columns by the factor's basis vectors, and return the new factor."""
        derived_mask = self.derived_mask & factor.resolved_mask
        inverse_rows = (factor.inverse / factor.norms)[derived_mask]
        norms = factor.norms[derived_mask, None]  # retained, to stay clear of overflow
        self.transform[derived_mask] = norms * inverse_rows @ self.transform
        self._update_gram(split_count)
        return self._factorize_in_order()

    def get_residual_rms(self) -> float:
        return float(np.sqrt(abs(self.gram[-1, -1]) / len(self.columns.task.y)))

    def _update_gram(self, split_count: int) -> None:
        """Recompute the rows and columns of `gram` that are derived, from the data."""
        derived = np.flatnonzero(self.derived_mask)
        combinations = self.transform[derived]
        cross, square = self.columns.compute_products(combinations, split_count)
        cross += cross[:, :1] * self.displacement
        cross[:, derived] = square
        if self.penalty.any():
            penalty_products = combinations * self.penalty
            penalty_products[:, derived] = penalty_products @ combinations.T
            cross += penalty_products
        self.gram[derived] = cross
        self.gram[:, derived] = cross.T

    def update_factor(self, previous: PartialCholesky) -> PartialCholesky:
        """Extend `previous` to more columns, and deactivate those that are dependent."""
        pending = np.flatnonzero(self.active_mask & ~previous.resolved_mask)
        factor = previous
        if len(pending):
            products, squares = self.gram[pending], self.gram[pending, pending]
            slopes = previous.apply_inverse(products.T).T
            schur = products[:, pending] - slopes @ products.T
            errors = self._bound_input_errors(self.transform[pending] - slopes @ self.transform)
            is_dependent = np.sqrt(np.abs(schur.diagonal()) + 1e-7 * squares) <= errors
            self.active_mask[pending[is_dependent]] = False
            # Pending columns are derived from the resolved ones, so they come after those.
            positions = np.argsort(self.order)
            schur[is_dependent] = schur[:, is_dependent] = 0
            pivots = pending[compute_pivot_order(schur, errors)]
            positions[pivots] = len(positions) + np.arange(len(pivots))
            self.order = np.argsort(positions)
            if not is_dependent.all():
                factor = self._factorize_in_order()
        while True:
            errors = self._bound_input_errors(factor.inverse / factor.norms @ self.transform)
            is_dependent = errors[self.order] >= 1
            if not is_dependent.any():
                return factor
            # One at a time, because a dependent column distorts the test of later columns.
            self.active_mask[self.order[is_dependent.argmax()]] = False
            factor = self._factorize_in_order()

    def count_required_splits(self, scale: float, max_error: float) -> int:
        """Return the splits that the derived columns need, by the least-squares error bound."""
        derived_mask, squares = self.active_mask & self.derived_mask, self.gram.diagonal()
        operand_norms = np.abs(self.transform[derived_mask]) @ self.norms
        cancellation = (operand_norms / np.sqrt(squares[derived_mask])).max(initial=0)
        error = EPS * cancellation * (scale + cancellation * self.get_residual_rms())
        bits = self.columns.slice_bits
        return next((count for count in (1, 2) if error <= max_error * 2.0 ** (count * bits)), 3)

    def _factorize_in_order(self) -> PartialCholesky:
        order, positions = self.order, np.argsort(self.order)
        factor = factorize_gram(self.gram[order][:, order], self.active_mask[order])
        inverse = factor.inverse[positions][:, positions]
        return PartialCholesky(inverse, factor.norms[positions], factor.resolved_mask[positions])

    def _bound_input_errors(self, combinations: Array) -> Array:
        """Return the norm that each combination can reach through input rounding alone.

        The columns' errors are independent, so they add in quadrature.
        """
        errors: Array = np.linalg.norm(combinations * self.column_errors, axis=1)
        return errors
