"""Damped Newton steps in float64, which bring a GLM's parameters close to the optimum."""

import math

import numpy as np

from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import Array
from regbench.reference.families import get_likelihood
from regbench.reference.glm_gradient import compute_extended_gradient
from regbench.reference.rational import to_fractions
from regbench.reference.separation import check_separation
from regbench.reference.solution import LeastSquaresSolution
from regbench.reference.working_problem import WhitenedCoordinates, solve_working_problem

_ORDINARY_STEP_COUNT = 12  # more steps than this suggest separation
_MAX_STEP_COUNT = 300
_MAX_CONDITION = 1e8  # of the whitened Hessian, before the coordinates are recomputed


def _search_step_length(
    problem: Problem, eta: Array, change: Array, coef: Array, step: Array
) -> float:
    """Halve a Newton step until it lowers the objective. `change` is its effect on `eta`."""
    likelihood, weights = get_likelihood(problem.model.family), problem.row_weights

    def compute_objective(length: float) -> float:
        deviance = weights @ likelihood.compute_deviance(problem.y, eta + length * change)
        alpha = problem.model.alpha
        return float(deviance + (alpha * np.sum((coef + length * step) ** 2) if alpha else 0))

    # A step that changes no η by more than 1 always descends, because |V'| ≤ V.
    length, largest = 1.0, np.abs(change).max()
    current = compute_objective(0.0) if largest > 1 else math.inf
    while length * largest > 1 and not compute_objective(length) <= current * (1 + 1e-14):
        length /= 2
    return length


def _choose_start(problem: Problem, rows: Array) -> Array:
    """Return whitened coordinates: a fit to the link of the smoothed target, or a constant."""
    likelihood, weights = get_likelihood(problem.model.family), problem.row_weights
    link, offset = get_link(problem.model.family), problem.row_offsets
    mean = np.average(problem.y, weights=weights)
    mean = mean if problem.model.family.target_range.contains_strictly(mean) else 0.5
    target = link.apply((problem.y + mean) / 2) - offset
    constant = np.zeros(rows.shape[1])
    constant[0] = problem.intercept * (link.apply(np.asarray(mean)) - np.max(offset))

    def compute_deviance(start: Array) -> float:
        deviance = weights @ likelihood.compute_deviance(problem.y, rows @ start + offset)
        return float(np.nan_to_num(deviance, nan=math.inf))

    return min(constant, (weights / weights.sum() * target) @ rows, key=compute_deviance)


@np.errstate(all="ignore")
def take_damped_steps(problem: Problem, columns: LeastSquaresSolution) -> Array | None:
    """Return parameters near the optimum as Fractions, or None if the iteration breaks down.

    `columns` is a least-squares solution with the same rows, which gives the first coordinates.
    """
    likelihood, weights = get_likelihood(problem.model.family), problem.row_weights
    alpha = problem.model.alpha
    coordinates, is_checked = WhitenedCoordinates(columns, restrict_to_row_space=True), False
    rows, factor = coordinates.rows, coordinates.factor
    if not factor.size:
        return to_fractions(np.zeros(1 + len(factor)))

    step = _choose_start(problem, rows)
    parameters, eta = coordinates.convert_step(step), rows @ step + problem.row_offsets
    for step_count in range(_MAX_STEP_COUNT):
        score, curvature = likelihood.compute_derivatives(problem.y, eta)
        hessian = coordinates.compute_hessian(weights * curvature, alpha)
        if not np.isfinite(hessian).all():
            return None
        eigenvalues = np.linalg.eigvalsh(hessian)
        is_ill_conditioned = eigenvalues[0] * _MAX_CONDITION <= eigenvalues[-1]
        if not is_checked and (is_ill_conditioned or step_count == _ORDINARY_STEP_COUNT):
            check_separation(problem)
            is_checked = True
        coef = parameters[1:].astype(float)
        if is_ill_conditioned:
            working = solve_working_problem(problem, eta)
            if len(working.basis) < len(columns.basis):
                return None
            coordinates = WhitenedCoordinates(working, restrict_to_row_space=True)
            rows, factor = coordinates.rows, coordinates.factor
            eta = compute_extended_gradient(problem, parameters)[1]
            score = likelihood.compute_score(problem.y, eta)
            hessian = np.eye(len(hessian)) * working.problem.total_weight
        gradient = rows.T @ (weights * score)
        step = np.linalg.solve(hessian, gradient - alpha * coef @ factor)
        change = rows @ step
        if not np.isfinite(change).all():
            return None
        length = _search_step_length(problem, eta, change, coef, factor @ step)
        parameters = parameters + coordinates.convert_step(length * step)
        eta = eta + length * change
        if (np.abs(change) <= 1e-8 * (1 + np.abs(eta))).all():
            break
    return parameters
