"""More columns than rows: the dual problem, whose Gram matrix is that of the rows."""

from __future__ import annotations

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.cholesky import factorize_gram
from regbench.solvers.normal import EPS
from regbench.solvers.rounding import estimate_column_errors

TOLERANCE = 1e-11
MAX_ITERATIONS = 5


def solve_dual(task: Task, shift: Array) -> Array | None:
    """Return the residual's combination of [1, X, y] - shift, or None if it may be inaccurate."""
    row_count, alpha = len(task.y), task.model.alpha
    Z, y = np.empty((row_count, len(shift) - 1)), task.y - shift[-1:]
    Z[:, 0] = task.intercept
    np.subtract(task.X, shift[1:-1], out=Z[:, 1:])
    weights = np.ones(row_count) if task.weights is None else task.weights.astype("float64")
    norms = np.sqrt(np.einsum("ij,ij->j", Z, Z))
    max_norm = norms[1:].max()
    if not (1e-100 < max_norm < 1e100 and np.abs(y).max() < 1e100) or Z[:, norms < 1e-100].any():
        return None
    if np.count_nonzero(norms) <= row_count:
        return None  # not wide without its constant columns
    # Without a penalty, any scaling gives the same fitted values, and unit norms condition best.
    # Columns that are mostly offset are scaled down, since they would inflate the intercept.
    stored_norms = norms + np.abs(shift[:-1]) * row_count**0.5
    scale = 1 / np.where(norms > 0, max_norm if alpha else norms + 1e-4 * stored_norms, np.inf)
    scale[0] = row_count**-0.5
    Z *= scale
    if alpha:
        coef = _solve_dual_ridge(Z, y, alpha / max_norm**2 / weights, norms * scale)
    else:
        rms, std = stored_norms[1:] / row_count**0.5, norms[1:] / row_count**0.5
        rms_errors = estimate_column_errors(task, rms, std)
        column_errors = np.append(2 * EPS, rms_errors) * row_count**0.5 * scale
        coef = _solve_minimum_norm(Z, y, np.sqrt(weights), column_errors)
    return None if coef is None else np.append(-coef * scale, 1.0)


def _solve_dual_ridge(Z: Array, y: Array, damping: Array, norms: Array) -> Array | None:
    """Return Zᵀa for (ZZᵀ + diag(damping)) a = y. Σa = 0 leaves the intercept unpenalised."""
    gram = Z @ Z.T
    np.fill_diagonal(gram, gram.diagonal() + damping)
    factor = factorize_gram(gram, np.ones(len(y), bool))
    if not factor.resolved_mask.all():
        return None
    intercept_dual = factor.apply_inverse(Z[:, 0])
    dual, coef, min_scale = np.zeros(len(y)), np.zeros(len(norms)), 1e-3 * np.abs(y).max()
    for _ in range(MAX_ITERATIONS):
        dual_step = factor.apply_inverse(y - Z @ coef - damping * dual)
        intercept_step = dual_step.sum() / intercept_dual.sum() if intercept_dual.any() else 0.0
        dual_step -= intercept_step * intercept_dual
        step = dual_step @ Z
        step[0] += intercept_step
        dual, coef = dual + dual_step, coef + step
        max_error = TOLERANCE * max(np.abs(coef * norms).max(), min_scale)
        if np.abs(step * norms).max() <= max_error:
            # Refinement cannot correct the rounding of Zᵀa outside the row space.
            return coef if EPS * np.abs(dual).max() <= 10 * max_error else None
    return None


def _solve_minimum_norm(
    Z: Array, y: Array, root_weights: Array, column_errors: Array
) -> Array | None:
    """Return the minimum-norm least-squares solution, allowing for dependent rows."""
    transform, rows, active_mask = np.eye(len(y)), Z, np.ones(len(y), bool)
    for _ in range(MAX_ITERATIONS):
        factor = factorize_gram(rows @ rows.T, active_mask)
        resolved, pending = factor.resolved_mask, active_mask & ~factor.resolved_mask
        if not pending.any():
            break
        # Replace each unresolved row by its residual on the resolved rows.
        for _ in range(3):
            slopes = factor.apply_inverse(rows @ (transform[pending] @ Z).T).T
            transform[pending] -= slopes @ transform
        transform[resolved] = (factor.inverse / factor.norms)[resolved] @ transform
        rows = transform @ Z
        active_mask[pending] = (np.abs(rows[pending]) > column_errors).any(axis=1)
    else:
        return None
    inverse_norm = np.linalg.norm(factor.inverse / factor.norms @ transform)
    if np.linalg.norm(column_errors) * inverse_norm > 0.1:
        return None  # the rank may depend on the rounding of the inputs
    if not active_mask.all():
        left_null_space = np.linalg.qr((transform[~active_mask] / root_weights).T)[0]
        y = y - left_null_space @ (y * root_weights @ left_null_space) / root_weights
    coef = np.zeros(len(column_errors))
    for _ in range(MAX_ITERATIONS):
        coef += factor.apply_inverse(transform @ (y - Z @ coef)) @ rows
    return coef
