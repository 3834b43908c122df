"""The lasso and the elastic net: minimise bᵀHb / 2 - cᵀb + Σ l1[j] |b[j]| exactly."""

import contextlib
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from regbench.protocol import Array
from regbench.reference.elimination import Solution, solve_normal_equations
from regbench.reference.fixed_point import BITS, ONE, scatter_rows, to_floats, to_integers
from regbench.reference.moments import Moments
from regbench.reference.norms import compute_spectral_norm

# This much ridge makes every active set solvable, and is far too little to reach a float64 digit.
_TIE_BREAKING_RIDGE = ONE >> 200
_FLOAT_RIDGE = 1e-13


@dataclass(frozen=True)
class _Quadratic:
    """The objective in one arithmetic: float64 or fixed point."""

    right_side: Array  # c
    l1: Array
    multiply_hessian: Callable[[Array], Array]
    solve_submatrix: Callable[[Array, Array], Array]  # (indices, right side) -> solution
    divide: Callable[[Array, Array], Array]
    tolerance: float  # of the optimality conditions


def solve_l1_problem(moments: Moments) -> Solution:
    """Return the solution. Its basis and null space cover the columns that could be active."""
    term_count, units = moments.term_count, moments.units
    thresholds = replace(moments.exact_scales, scale=moments.exact_scales.scale * moments.l1)
    # No gradient exceeds 4 in these units, so the cap changes nothing and keeps floats finite.
    shifted = thresholds.shift_entries(BITS - units[:-1] - units[-1])
    l1_vector, l2_diagonal = (
        np.minimum(shifted.to_integers(), 64 * ONE),
        moments.penalty_diagonal,
    )
    diagonal = l2_diagonal + _TIE_BREAKING_RIDGE

    def multiply_hessian(coef: Array) -> Array:
        product = moments.covariance.multiply(np.append(coef, 0))[:-1]
        return np.asarray((product + diagonal * coef) >> BITS)

    def solve_submatrix(indices: Array, right_side: Array) -> Array:
        matrix = moments.select_covariance(indices).add_diagonal(diagonal[indices])
        return solve_normal_equations(matrix, right_side).coef

    right_side = moments.target_covariance
    exact = _Quadratic(
        right_side, l1_vector, multiply_hessian, solve_submatrix, operator.floordiv, ONE >> 300
    )
    estimate = _estimate_solution(moments, to_floats(l1_vector), to_floats(l2_diagonal))
    coef, is_optimal = _run_active_set(
        exact, to_integers(np.ldexp(estimate, BITS)), 100 * term_count + 100
    )
    if not is_optimal:
        raise ArithmeticError("the reference's active-set method did not converge")

    excess = np.abs(right_side - multiply_hessian(coef)) - l1_vector
    tied = np.flatnonzero((coef != 0) | (excess >= -(l1_vector >> 40)))
    matrix = moments.select_covariance(tied).add_diagonal(l2_diagonal[tied])
    solution = solve_normal_equations(matrix, 0 * coef[tied], moments.input_errors[tied])
    return replace(solution.expand_columns(tied, term_count), coef=coef)


def _run_active_set(quadratic: _Quadratic, coef: Array, max_steps: int) -> tuple[Array, bool]:
    """Run a primal active-set method. Return the last iterate, and whether it is optimal."""
    signs = np.sign(coef)
    for _ in range(max_steps):
        active = np.flatnonzero(signs)
        right_side = (quadratic.right_side - quadratic.l1 * signs)[active]
        optimum = scatter_rows(quadratic.solve_submatrix(active, right_side), active, len(coef))
        if len(crossing := np.flatnonzero(optimum * signs < 0)):
            # Move towards the optimum of this orthant until a coefficient reaches zero.
            distances = coef[crossing] - optimum[crossing]
            first = int(quadratic.divide(coef[crossing] * ONE, distances).argmin())
            coef = coef + quadratic.divide(
                (optimum - coef) * coef[crossing[first]], distances[first]
            )
            coef[crossing[first]] = signs[crossing[first]] = 0
            continue
        coef = optimum
        descent = quadratic.right_side - quadratic.multiply_hessian(coef)
        violations = np.where(signs == 0, np.abs(descent) - quadratic.l1, 0)
        worst = violations.argmax()
        if violations[worst] <= quadratic.tolerance:
            return coef, True
        signs[worst] = 1 if descent[worst] > 0 else -1
    return coef, False


def _estimate_solution(moments: Moments, l1: Array, l2: Array) -> Array:
    """Solve in float64, which usually leaves one exact step to take."""
    diagonal = l2 + _FLOAT_RIDGE
    # For a wide table this holds the rows A, and otherwise their Gram matrix AᵀA.
    if moments.is_wide:
        matrix = moments.standardized_rows[:, :-1]
    else:
        matrix = moments.covariance.approximation[:-1, :-1]

    def multiply_hessian(coef: Array) -> Array:
        product = matrix @ coef
        return np.asarray((product @ matrix if moments.is_wide else product) + diagonal * coef)

    def solve_submatrix(indices: Array, right_side: Array) -> Array:
        columns = matrix[:, indices]
        gram = columns.T @ columns if moments.is_wide else columns[indices]
        return np.asarray(np.linalg.solve(gram + np.diag(diagonal[indices]), right_side))

    right_side = to_floats(moments.target_covariance)
    quadratic = _Quadratic(right_side, l1, multiply_hessian, solve_submatrix, np.divide, 1e-13)
    curvature = compute_spectral_norm(matrix) ** (2 if moments.is_wide else 1) + diagonal.max()
    coef = _run_fista(quadratic, 1 / max(curvature, 1e-3))
    if not l2.any():  # a lasso has a solution with no more active columns than rows
        coef[np.argsort(-np.abs(coef))[len(moments.problem.y) - 1 :]] = 0
    with contextlib.suppress(np.linalg.LinAlgError):
        coef = _run_active_set(quadratic, coef, 4 * len(coef) + 20)[0]
    return coef


def _run_fista(quadratic: _Quadratic, step_size: float) -> Array:
    """Take accelerated proximal gradient steps, with adaptive restart."""
    coef = extrapolated = np.zeros(len(quadratic.l1))
    momentum_age, threshold = 0, step_size * quadratic.l1
    for _ in range(min(20 * len(coef), 1000)):
        gradient = quadratic.multiply_hessian(extrapolated) - quadratic.right_side
        updated = extrapolated - step_size * gradient
        updated -= np.clip(updated, -threshold, threshold)
        if np.abs(updated - extrapolated).max() <= 1e-9 * np.abs(updated).max():
            return np.asarray(updated)
        momentum_age = 0 if (extrapolated - updated) @ (updated - coef) > 0 else momentum_age + 1
        coef, extrapolated = updated, updated + momentum_age / (momentum_age + 3) * (updated - coef)
    return coef
