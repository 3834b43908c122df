"""Damped Newton steps in float64, which bring a GLM's parameters close to the optimum."""

import math
from fractions import Fraction

import numpy as np

from regbench.errors import InputError, format_option
from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import Array
from regbench.reference.families import get_likelihood
from regbench.reference.glm_gradient import compute_extended_gradient
from regbench.reference.rational import to_fractions
from regbench.reference.separation import check_separation
from regbench.reference.solution import LeastSquaresSolution
from regbench.reference.working_problem import (
    WhitenedCoordinates,
    compute_penalty,
    compute_predictor,
    solve_working_problem,
)

_ORDINARY_STEP_COUNT = 12  # more steps than this suggest separation
_MAX_STEP_COUNT = 300
_MAX_REUSE_DRIFT = 1e-4  # a step then leaves at most this share of the error
_MAX_ROUNDED_TERM_SIZE = 500  # in units of 1 / K
_MAX_CONDITION = 1e8  # of the whitened Hessian, before the coordinates are recomputed


def _search_step_length(
    problem: Problem, eta: Array, change: Array, coef: Array, step: Array
) -> float:
    """Halve a Newton step until it lowers the objective. `change` is its effect on `eta`."""
    likelihood, weights = get_likelihood(problem.model.family), problem.row_weights

    def compute_objective(length: float) -> float:
        deviance = weights @ likelihood.compute_deviance(problem.y, eta + length * change)
        return float(deviance / 2 + compute_penalty(problem, coef + length * step))

    # A step that changes no η by more than 1 / K always descends, because |f‴| ≤ K f″.
    length, largest = 1.0, np.abs(change * likelihood.bound_curvature_rate(eta)).max()
    current = compute_objective(0.0) if largest > 1 else math.inf
    while length * largest > 1 and not compute_objective(length) <= current * (1 + 1e-14):
        length /= 2
    return length


def _has_converged(problem: Problem, eta: Array, change: Array) -> bool:
    unit = 1 / get_likelihood(problem.model.family).bound_curvature_rate(eta)
    return bool((np.abs(change) <= 1e-8 * (unit + np.abs(eta))).all())


def _choose_start(problem: Problem, rows: Array) -> Array:
    """Return whitened coordinates: a fit to the link of the smoothed target, or a constant."""
    likelihood, weights = get_likelihood(problem.model.family), problem.row_weights
    link, offset = get_link(problem.model.family), problem.row_offsets
    mean = np.average(problem.y, weights=weights)
    mean = mean if problem.model.family.target_range.contains_strictly(mean) else 0.5
    target, null_eta = link.apply((problem.y + mean) / 2) - offset, link.apply(np.asarray(mean))
    constant = np.zeros(rows.shape[1])
    extreme_offset = np.min(offset) if likelihood.needs_positive_eta else np.max(offset)
    constant[:1] = problem.intercept * (null_eta - extreme_offset)

    def compute_deviance(start: Array) -> float:
        deviance = weights @ likelihood.compute_deviance(problem.y, rows @ start + offset)
        return float(np.nan_to_num(deviance, nan=math.inf))

    start = min(constant, (weights / weights.sum() * target) @ rows, key=compute_deviance)
    if likelihood.needs_positive_eta and (rows @ start + offset).min() <= 0:
        return np.asarray(null_eta * _find_positive_start(problem, rows, offset / null_eta))
    return np.asarray(start)


def _find_positive_start(problem: Problem, rows: Array, offset: Array) -> Array:
    """Return the z that maximises min(`rows` z + `offset`, 1), or raise if that is not positive."""
    from scipy.optimize import linprog

    solution = linprog(
        np.append(np.zeros(rows.shape[1]), -1),
        A_ub=np.column_stack([-rows, np.ones(len(rows))]),
        b_ub=offset + np.zeros(len(rows)),
        bounds=[(None, None)] * rows.shape[1] + [(None, 1)],
    )
    if not (solution.success and (rows @ solution.x[:-1] + offset).min() > 0):
        raise InputError(
            f"{problem.name}: the {problem.model.family.link} link needs a positive linear "
            "predictor in every row, and no coefficients give one. Fit an intercept, or use "
            f"{format_option('link', 'log')}."
        )
    return np.asarray(solution.x[:-1])


def _take_proximal_steps(problem: Problem, parameters: Array, eta: Array) -> Array:
    """Take damped steps towards the exact solution of each L1-penalised working problem."""
    for _ in range(_MAX_STEP_COUNT):
        working = solve_working_problem(problem, eta, is_observed=True)
        coef = to_fractions(working.coef)
        step = np.append(Fraction(working.mean[-1]) - working.exact_mean @ coef, coef) - parameters
        change = compute_predictor(problem, working, step) - problem.row_offsets
        length = _search_step_length(
            problem, eta, change, parameters[1:].astype(float), step[1:].astype(float)
        )
        parameters, eta = parameters + Fraction(length) * step, eta + length * change
        if _has_converged(problem, eta, change):
            break
    return parameters


@np.errstate(all="ignore")
def take_damped_steps(
    problem: Problem, columns: LeastSquaresSolution, parameters: Array | None = None
) -> Array | None:
    """Return parameters near the optimum as Fractions, or None if the iteration breaks down.

    `columns` is a least-squares solution with the same rows, which gives the first coordinates.
    `parameters` is the start, if a similar problem has been solved.
    """
    likelihood, weights = get_likelihood(problem.model.family), problem.row_weights
    l2 = problem.model.penalty.l2
    coordinates, is_checked = WhitenedCoordinates(columns, restrict_to_row_space=True), False
    rows, factor = coordinates.rows, coordinates.factor
    if parameters is None:
        step = _choose_start(problem, rows)
        parameters, eta = coordinates.convert_step(step), rows @ step + problem.row_offsets
    else:
        eta = compute_predictor(problem, columns, parameters)
    if not factor.size:
        return parameters
    if problem.model.penalty.l1:
        return _take_proximal_steps(problem, parameters, eta)

    drift = math.inf  # of the weights since the Hessian was computed, relative
    for step_count in range(_MAX_STEP_COUNT):
        score, curvature = likelihood.compute_derivatives(problem.y, eta)
        if not drift <= _MAX_REUSE_DRIFT:
            hessian, drift = coordinates.compute_hessian(weights * curvature, l2), 0.0
        if not np.isfinite(hessian).all():
            return None
        eigenvalues = np.linalg.eigvalsh(hessian)
        is_ill_conditioned = eigenvalues[0] * _MAX_CONDITION <= eigenvalues[-1]
        if not is_checked and (is_ill_conditioned or step_count == _ORDINARY_STEP_COUNT):
            check_separation(problem)
            is_checked = True
        coef = parameters[1:].astype(float)
        if is_ill_conditioned:
            working = solve_working_problem(problem, eta, is_observed=True)
            if len(working.basis) < len(columns.basis):
                return None
            coordinates = WhitenedCoordinates(working, restrict_to_row_space=True)
            rows, factor = coordinates.rows, coordinates.factor
            eta = compute_extended_gradient(problem, parameters)[1][0]
            score = likelihood.compute_score(problem.y, eta)
            hessian, drift = np.eye(len(hessian)) * working.problem.total_weight, math.inf
        gradient = rows.T @ (weights * score)
        step = np.linalg.solve(hessian, gradient - l2 * coef * problem.penalty_scales**2 @ factor)
        change = rows @ step
        if not np.isfinite(change).all():
            return None
        length = _search_step_length(problem, eta, change, coef, factor @ step)
        parameters = parameters + coordinates.convert_step(length * step)
        drift += np.abs(change * (rate := likelihood.bound_curvature_rate(eta))).max()
        eta = eta + length * change
        if _has_converged(problem, eta, change):
            break
    # Short parameters make the extended gradient cheaper. Rounding moves η by eps times its terms.
    rounded = parameters.astype(float)
    term_size = np.abs(rounded) @ np.append(1, columns.norm[:-1]) * np.max(rate)
    return to_fractions(rounded) if term_size < _MAX_ROUNDED_TERM_SIZE else parameters
