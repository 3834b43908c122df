"""Inverse Cholesky factors, for full-rank and for rank-deficient Gram matrices.

NumPy has no triangular solve, and SciPy's brings a slow import and a second BLAS thread pool. An
inverse factor needs only matrix products, and its norm is the condition estimate.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from regbench.protocol import Array

PANEL_WIDTH = 48
MAX_GROWTH = 1e8  # squared norm of a row of the factor; a solve then retains half of its digits


def invert_cholesky(gram: Array) -> Array:
    """Return L⁻¹ for gram = L Lᵀ, by block recursion. It has NaN if `gram` is not definite."""
    size = len(gram)
    if size <= PANEL_WIDTH:
        try:
            # LU of an upper triangular matrix exchanges no rows, so the zeros stay exact.
            return np.linalg.inv(np.linalg.cholesky(gram).T).T
        except np.linalg.LinAlgError:
            return np.full_like(gram, np.nan)
    half = size // 2
    inverse = np.zeros_like(gram)
    inverse[:half, :half] = leading = invert_cholesky(gram[:half, :half])
    lower = gram[half:, :half] @ leading.T
    inverse[half:, half:] = trailing = invert_cholesky(gram[half:, half:] - lower @ lower.T)
    inverse[half:, :half] = -trailing @ (lower @ leading)
    return inverse


@dataclass(frozen=True)
class PartialCholesky:
    """An inverse Cholesky factor of the well-conditioned columns of a Gram matrix G.

    Row i of `inverse` combines unit-norm columns into the i-th vector of an orthonormal basis. A
    column that is zero, or nearly a combination of earlier ones, is not in `resolved_mask`. Its row
    and its column of `inverse` are zero.
    """

    inverse: Array
    norms: Array
    resolved_mask: Array

    def apply_inverse(self, right_side: Array) -> Array:
        """Return G⁻¹ right_side on the resolved columns, and zero on the others."""
        scaled = (right_side.T / self.norms).T
        return ((self.inverse.T @ (self.inverse @ scaled)).T / self.norms).T


def factorize_gram(gram: Array, active_mask: Array) -> PartialCholesky:
    """Factorise the columns in `active_mask` from left to right, skipping unresolvable ones."""
    size = len(gram)
    active_mask = active_mask & (gram.diagonal() > 0)
    norms = np.sqrt(np.where(active_mask, gram.diagonal(), 1.0))
    scale = active_mask / norms
    inverse = np.zeros((size, size))
    for start in range(0, size, PANEL_WIDTH):
        stop = min(start + PANEL_WIDTH, size)
        panel = gram[start:stop, :stop] * scale[:stop] * scale[start:stop, None]
        rows, schur = inverse[start:stop, :stop], panel[:, start:]
        np.fill_diagonal(schur, 1)
        np.fill_diagonal(rows[:, start:], active_mask[start:stop])
        if start:
            leading = inverse[:start, :start]
            lower = panel[:, :start] @ leading.T
            rows[:, :start] = -lower @ leading
            schur = schur - lower @ lower.T
        _orthonormalize_rows(rows, schur)
    return PartialCholesky(inverse, norms, inverse.diagonal() != 0)


def _orthonormalize_rows(rows: Array, gram: Array) -> None:
    """Apply Gram-Schmidt in place, given the inner products. Rows past MAX_GROWTH become zero."""
    orthonormal = invert_cholesky(gram) @ rows
    if (orthonormal * orthonormal).sum(axis=1).max() <= MAX_GROWTH:
        rows[:] = orthonormal
        return
    row_count = len(rows)
    augmented = np.concatenate([gram, rows], axis=1)
    candidate_mask = gram.diagonal() * MAX_GROWTH > 1
    augmented[~candidate_mask] = 0
    for index in np.flatnonzero(candidate_mask).tolist():
        row = augmented[index]
        pivot, combination = row[index], row[row_count:]
        if pivot * MAX_GROWTH > combination @ combination:
            row /= pivot**0.5
            augmented[index + 1 :] -= row[index + 1 : row_count, None] * row
        else:
            row[:] = 0
    rows[:] = augmented[:, row_count:]


def compute_pivot_order(gram: Array, column_errors: Array) -> Array:
    """Order columns by diagonal pivoting, largest remaining norm over `column_errors` first.

    Near ties go to the earlier column. Columns that cancel beyond MAX_GROWTH come last.
    """
    remaining = gram.diagonal().copy()
    threshold, priority = remaining / MAX_GROWTH, (column_errors.min() / column_errors) ** 2
    upper, positions = np.zeros_like(gram), np.full(len(gram), len(gram))
    for position in range(len(gram)):
        scores = np.where(remaining > np.abs(threshold), remaining * priority, 0.0)
        pivot = int(np.argmax(scores > 0.99 * scores.max()))
        if not scores[pivot] > 0:
            break
        row = gram[pivot] - upper[:position, pivot] @ upper[:position]
        upper[position] = row = row / remaining[pivot] ** 0.5
        remaining -= row * row
        remaining[pivot], positions[pivot] = 0, position
    return np.argsort(positions, kind="stable")
