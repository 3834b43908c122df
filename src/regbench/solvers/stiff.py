"""Stiff weighted least squares, where rows of negligible weight determine part of the solution.

A Gram matrix loses those rows to rounding. Gaussian elimination with complete pivoting (the method
of Peters and Wilkinson) first changes the basis, so that each column is exactly zero in the rows
that outweigh its pivot row. The normal equations in that basis are well conditioned.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.cholesky import invert_cholesky
from regbench.solvers.closed_form import Solution, convert_arrays, solve_least_squares
from regbench.solvers.extended import compute_next_power_of_two
from regbench.solvers.glm_objective import GlmObjective
from regbench.solvers.kernels import NumpyKernels
from regbench.solvers.normal import EPS
from regbench.solvers.rounding import estimate_column_errors
from regbench.solvers.threads import configure_numpy

MAX_WEIGHT_RATIO = 1e10  # Gram methods have under 11 digits from about 1e12, and none from 1e16
MAX_HEAVY_CONDITION = 1e8  # of the heavy rows' Gram matrix; above it, they may lack full rank
METHOD = "Gaussian elimination with complete pivoting, for stiff weights"


class _Elimination(NamedTuple):
    """basis = design @ transform, with each column's largest weighted entry scaled to 1."""

    basis: Array  # (row_count, rank)
    magnitudes: Array  # (row_count, rank); EPS times these estimates the errors of `basis`
    transform: Array  # (column_count, rank)
    pivot_rows: Array  # (rank,)


def has_extreme_weights(task: Task) -> bool:
    weights = task.weights
    return weights is not None and float(weights.max()) > MAX_WEIGHT_RATIO * float(weights.min())


def may_be_stiff(task: Task, kernels: NumpyKernels) -> bool:
    """Return False if the rows within MAX_WEIGHT_RATIO of the largest weight have full rank.

    The penalty counts as rows. The cost is one Gram pass, and only if there are lighter rows.
    """
    if not has_extreme_weights(task):
        return False
    weights = kernels.to_host(task.weights).astype(float)
    with configure_numpy():
        heavy_mask = kernels.to_device(1.0 * (weights >= weights.max() / MAX_WEIGHT_RATIO))
        shift, gram = kernels.compute_gram(replace(task, weights=heavy_mask), "float64")
        gram = kernels.to_host(gram) + np.diag(np.arange(len(shift)) > 0) * (
            task.model.alpha / weights.max()
        )
        # A column's range includes the light rows, so a negligible penalty stays negligible.
        ranges = np.abs(kernels.compute_column_extremes(task) - shift).max(axis=0)
        norms = np.maximum(np.sqrt(gram.diagonal()), ranges)
        columns = slice(0 if task.intercept else 1, -1)
        inverse = invert_cholesky((gram / norms / norms[:, None])[columns, columns])
        return not np.vdot(inverse, inverse) < MAX_HEAVY_CONDITION


def solve_stiff_least_squares(task: Task, kernels: NumpyKernels) -> Solution:
    """Minimise Σ w r² + alpha ‖b‖². It has not converged if its error may exceed `task.rtol`."""
    with configure_numpy():
        solution = _solve_by_elimination(convert_arrays(task, kernels.to_host))
    return solution or solve_least_squares(task, kernels)


def is_glm_optimum(task: Task, kernels: NumpyKernels, solution: Solution) -> bool:
    """Return whether a Newton step from `solution`, by elimination, is within `task.rtol`."""
    parameters = np.concatenate([[solution.intercept], solution.coef, [0.0]])
    zeros = np.zeros_like(parameters)
    objective = GlmObjective(task, kernels, zeros, zeros, solution.theta)
    with configure_numpy():
        updated = solve_stiff_least_squares(objective.build_working_problem(parameters), kernels)
        step = np.concatenate([[updated.intercept], updated.coef, [0.0]]) - parameters
        change, eta = (np.abs(objective.compute_linear_term(v)).max() for v in (step, parameters))
    return updated.converged and bool(change <= task.rtol * max(eta, 1.0))


def _solve_by_elimination(task: Task) -> Solution | None:
    """Return None if every pivot row is within MAX_WEIGHT_RATIO of the largest weight."""
    assert task.weights is not None
    row_count, term_count = task.X.shape
    X, y = task.X.astype(float), task.y.astype(float)
    root_weights = np.sqrt(task.weights, dtype=float)
    if not (np.isfinite(X).all() and np.isfinite(y).all()):
        return None  # the Gram pass reports it
    heaviest = root_weights.argmax()
    x_origin, y_origin = X[heaviest] * task.intercept, y[heaviest] * task.intercept
    X, y = X - x_origin, y - y_origin
    scales = compute_next_power_of_two(np.abs(X).max(axis=0))
    X /= scales
    std = np.sqrt((X * X).mean(axis=0))
    rms = np.hypot(std, x_origin / scales)
    input_errors = estimate_column_errors(task, rms * scales, std * scales) / scales
    design = np.column_stack([np.full(row_count, float(task.intercept)), X])
    if task.model.alpha:
        design = np.vstack([design, np.eye(term_count + 1)[1:]])
        y = np.append(y, np.zeros(term_count))
        root_weights = np.append(root_weights, task.model.alpha**0.5 / scales)
    elimination = _eliminate_columns(design, root_weights, np.append(0.0, input_errors))
    min_root_weight = root_weights[elimination.pivot_rows].min(initial=np.inf)
    if root_weights[heaviest] <= MAX_WEIGHT_RATIO**0.5 * min_root_weight:
        return None
    effects, errors = _solve_in_basis(elimination, root_weights * y)
    scale = max(np.abs(effects[1:]).max(), 1e-3 * np.abs(y).max())
    coef = effects[1:] / scales
    intercept = float(y_origin + effects[0] - x_origin @ coef)
    return Solution(intercept, coef, bool(errors.max() <= task.rtol * scale), METHOD)


def _eliminate_columns(design: Array, root_weights: Array, input_errors: Array) -> _Elimination:
    """Reduce the columns of `design` in place. `input_errors` are each column's absolute errors."""
    column_count = design.shape[1]
    magnitudes, transform = np.abs(design), np.eye(column_count)
    pending, pivot_rows, pivot_columns = np.arange(column_count), [], []
    while True:
        block = design[:, pending]
        column_errors = np.linalg.norm(input_errors[:, None] * transform[:, pending], axis=0)
        is_independent = np.sqrt((block * block).mean(axis=0)) > column_errors
        if not is_independent.any():
            break
        pending, block = pending[is_independent], block[:, is_independent]
        row, index = divmod(int((np.abs(block) * root_weights[:, None]).argmax()), len(pending))
        column, multipliers = pending[index], np.delete(block[row] / block[row, index], index)
        pending, block = np.delete(pending, index), np.delete(block, index, axis=1)
        pivot_rows.append(row)
        pivot_columns.append(column)
        transform[:, pending] -= transform[:, column, None] * multipliers
        block -= design[:, column, None] * multipliers
        bounds = np.maximum(magnitudes[:, pending], magnitudes[:, column, None] * abs(multipliers))
        row_ratios = np.abs(design[:, column, None] / design[row, column])
        np.maximum(bounds, row_ratios * bounds[row], out=bounds)
        # A rounding residue in a heavy row would outweigh the light rows.
        is_nonzero = np.abs(block) > 4 * column_count * EPS * bounds
        design[:, pending], magnitudes[:, pending] = block * is_nonzero, bounds * is_nonzero
    pivots = np.abs(design[pivot_rows, pivot_columns]) * root_weights[pivot_rows]
    return _Elimination(
        design[:, pivot_columns] * root_weights[:, None] / pivots,
        magnitudes[:, pivot_columns] * root_weights[:, None] / pivots,
        transform[:, pivot_columns] / pivots,
        np.array(pivot_rows, int),
    )


def _solve_in_basis(elimination: _Elimination, weighted_y: Array) -> tuple[Array, Array]:
    """Return the design's coefficients and their first-order componentwise error estimates."""
    basis, magnitudes, transform, _ = elimination
    factor = invert_cholesky(basis.T @ basis)
    inverse = factor.T @ factor
    solution = inverse @ (weighted_y @ basis)
    solution += inverse @ ((weighted_y - basis @ solution) @ basis)
    residuals = np.abs(weighted_y - basis @ solution)
    gradient_errors = residuals @ magnitudes + (magnitudes @ np.abs(solution)) @ np.abs(basis)
    return transform @ solution, EPS * np.abs(transform) @ (np.abs(inverse) @ gradient_errors)
