"""Least squares and ridge, by the cheapest method whose error estimate meets the tolerance."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, NamedTuple

import numpy as np

from regbench.protocol import EXACT_FIT_RESIDUAL, Array, Task
from regbench.solvers.basis import solve_by_change_of_basis
from regbench.solvers.extended import compute_next_power_of_two
from regbench.solvers.kernels import NumpyKernels
from regbench.solvers.normal import EPS_BY_DTYPE, DirectSolution
from regbench.solvers.refine import refine_iteratively
from regbench.solvers.rounding import get_input_rounding
from regbench.solvers.threads import configure_numpy
from regbench.solvers.wide import solve_dual

MAX_SMALL_CELLS = 10_000  # refinement is cheap below this size, so the tolerance is tighter
# A Gram matrix whose diagonal is within this factor of 1 is safe from overflow and underflow.
_SQUARE_LIMIT_BY_DTYPE = {"float64": 1e100, "float32": 1e25}


class Solution(NamedTuple):
    intercept: float
    coef: Array  # (term_count,), float64
    converged: bool
    method: str
    theta: float | None = None  # the estimate, if `Task.model.estimates_theta`


class NonFiniteError(ValueError):
    """X or y contains NaN or infinity. The Gram pass detects this at no extra cost."""


def solve_least_squares(task: Task, kernels: NumpyKernels) -> Solution:
    """Minimise Σ w r² + alpha ‖b‖². The arrays of `task` belong to `kernels.array_module`."""
    row_count, term_count = task.X.shape
    if term_count + task.intercept > row_count:
        shift = kernels.compute_shift(task)
        with configure_numpy():
            combination = solve_dual(convert_arrays(task, kernels.to_host), shift)
        if combination is not None:
            return _build_solution(
                task, kernels, shift, combination, "Cholesky on the dual problem"
            )
    penalty = np.zeros(term_count + 2)
    if task.model.alpha:
        penalty[1:-1] = task.model.alpha
    with kernels.limit_blas_threads(task):
        return _solve_primal(task, kernels, penalty)


def _solve_primal(
    task: Task, kernels: NumpyKernels, penalty: Array, is_rescaled: bool = False
) -> Solution:
    row_count, term_count = task.X.shape
    is_small, is_float32 = row_count * term_count < MAX_SMALL_CELLS, task.X.itemsize == 4
    attempts = [("float64", 1e-13 if is_small else 1e-10)]
    if kernels.has_fast_float32 and not is_small:
        if is_float32:
            attempts.insert(0, ("float32", 2e-4))
        elif kernels.min_mixed_precision_terms <= term_count <= row_count / 4:
            attempts.insert(0, ("float32", 1e-10))
    for dtype, tolerance in attempts:
        tolerance, eps = min(tolerance, task.rtol), EPS_BY_DTYPE[dtype]
        shift, gram = kernels.compute_gram(task, dtype)
        direct = kernels.solve_normal_equations(gram, shift, penalty, task.intercept, dtype)
        limit = _SQUARE_LIMIT_BY_DTYPE[dtype]
        if not (
            (direct.min_square > 1 / limit and direct.max_square < limit)
            or is_rescaled
            or is_gram_in_range(task, shift, kernels.to_host(gram.diagonal()), dtype)
        ):
            if dtype == "float32":
                continue
            return _solve_rescaled(task, kernels, penalty)
        if not direct.rank_sensitivity * get_input_rounding(task) < 1:
            continue
        if is_float32 and dtype == "float32":
            tolerance = min(tolerance, _bound_relative_stderr(gram, direct, row_count))
        if direct.estimate_error(eps) <= tolerance * direct.scale:
            combination = kernels.to_host(direct.combination)
            return _build_solution(task, kernels, shift, combination, f"Cholesky in {dtype}")
        squares = kernels.to_host(gram.diagonal())
        with configure_numpy():
            refined = refine_iteratively(
                task, kernels, shift, penalty, squares, direct, eps, tolerance
            )
        if refined is not None:
            method = f"Cholesky in {dtype} with iterative refinement"
            return _build_solution(task, kernels, *refined, method)
    with configure_numpy():
        origin, combination, converged = solve_by_change_of_basis(
            task, kernels, shift, kernels.to_host(gram), penalty, tolerance / 10
        )
    method = "Pivoted Cholesky with a change of basis in extended precision"
    return _build_solution(task, kernels, origin, combination, method, converged)


def _bound_relative_stderr(gram: Any, direct: DirectSolution, row_count: int) -> float:
    """Return a lower bound on σ, the least standard error of an effect, over `direct.scale`.

    The residual sum of squares is cᵀ G c, less its rounding error in a float32 Gram matrix G.
    """
    rounding_error = 4 * EPS_BY_DTYPE["float32"] * direct.effect_norm**2
    sse = float(direct.combination @ gram @ direct.combination) - rounding_error
    relative_norm = sse**0.5 / direct.scale if sse > 0 and direct.scale else 0.0
    return float(max(relative_norm, EXACT_FIT_RESIDUAL) / row_count**0.5)


def is_gram_in_range(task: Task, shift: Array, squares: Array, dtype: str) -> bool:
    """Return whether the diagonal `squares` is free of overflow and underflow in `dtype`."""
    limit = _SQUARE_LIMIT_BY_DTYPE[dtype]
    if not (squares.max() < limit and squares[0] > 1 / limit):
        return False
    return all(  # a zero is exact if its column is constant
        ((task.y if index == len(shift) - 1 else task.X[:, index - 1]) == shift[index]).all()
        for index in np.flatnonzero(squares < 1 / limit).tolist()
    )


def _solve_rescaled(task: Task, kernels: NumpyKernels, penalty: Array) -> Solution:
    """Solve a copy whose columns and weights are scaled by powers of two, which is exact."""
    task = convert_arrays(task, kernels.to_host)
    weights, root_penalty = task.weights, np.sqrt(penalty)
    with configure_numpy():
        max_x, max_y = np.maximum(task.X.max(axis=0), -task.X.min(axis=0)), np.abs(task.y).max()
        if not (np.isfinite(max_x).all() and np.isfinite(max_y)):
            raise NonFiniteError("X or y contains NaN or infinity")
        if weights is not None:
            weight_scale = compute_next_power_of_two(weights.max() ** 0.5)
            weights = weights / weight_scale / weight_scale
            root_penalty /= weight_scale
        # Half of the next power, which is finite for every finite value.
        x_scale = compute_next_power_of_two(np.maximum(max_x, 1e-100 * root_penalty[1:-1]) / 2)
        y_scale = compute_next_power_of_two(max_y / 2)
        root_penalty[1:-1] /= x_scale
        X, y = (task.X / x_scale).astype(task.X.dtype, copy=False), task.y / y_scale
        scaled = replace(task, X=X, y=y.astype(task.y.dtype), weights=weights)
        scaled = convert_arrays(scaled, kernels.to_device)
        solution = _solve_primal(scaled, kernels, root_penalty**2, is_rescaled=True)
        intercept, coef = float(solution.intercept * y_scale), solution.coef * y_scale / x_scale
    return solution._replace(intercept=intercept, coef=coef)


def convert_arrays(task: Task, convert: Callable[[Any], Any]) -> Task:
    """Return `task` with `convert` applied to X, y, the weights and the offset."""
    weights, offset = (a if a is None else convert(a) for a in (task.weights, task.offset))
    return replace(task, X=convert(task.X), y=convert(task.y), weights=weights, offset=offset)


def _build_solution(
    task: Task,
    kernels: NumpyKernels,
    origin: Array,
    combination: Array,
    method: str,
    converged: bool = True,
) -> Solution:
    """Convert the residual ([1, X, y] - origin) @ combination to an intercept and coefficients."""
    intercept = 0.0
    if task.intercept:
        origin = origin.copy()
        origin[0] = -1.0
        intercept = kernels.compute_accurate_dot(origin, combination)
    return Solution(intercept, 0.0 - combination[1:-1], converged, method)
