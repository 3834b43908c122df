"""Newton's method for logistic and Poisson regression, with a verified error bound.

Damped float64 steps come close to the optimum, and steps with an extended-precision gradient
finish. Both work in whitened coordinates, taken from an exact least-squares solution, so offsets,
scales and collinearity do not reach the Hessian.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from regbench.errors import InputError
from regbench.inputs.problem import Problem
from regbench.protocol import Array, Model
from regbench.reference.double_double import RELATIVE_ERROR
from regbench.reference.families import FAMILIES
from regbench.reference.glm_gradient import compute_extended_gradient
from regbench.reference.moments import Moments
from regbench.reference.rational import to_fractions
from regbench.reference.separation import SOLVER_TOLERANCE, check_separation
from regbench.reference.solution import Reference

MAX_ERROR_BOUND = 1e-15
_ORDINARY_STEP_COUNT = 12  # more steps than this suggest separation
_MAX_DAMPED_STEPS = 300
_MAX_REFINEMENT_STEPS = 40
_MAX_CONDITION = 1e8  # of the whitened Hessian, before the coordinates are recomputed
_MAX_WEIGHT_DRIFT = 1e-11  # relative, before the exact Hessian is recomputed
_MIN_RELATIVE_WEIGHT = 1e-45  # `Problem` limits the range of weights
_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Optimum:
    parameters: Array  # (1 + term_count,) Fractions, the intercept first
    eta: Array  # (row_count,)
    error_bound: float  # on the relative error of any parameter, before rounding to float64
    working_reference: Reference


def get_weights(problem: Problem) -> Array:
    return np.ones(len(problem.y)) if problem.weights is None else problem.weights


def to_least_squares(problem: Problem, alpha: float) -> Problem:
    """Return the least-squares or ridge problem with the rows of the GLM `problem`."""
    return replace(
        problem, model=Model("ridge", alpha) if alpha else Model(), offset=None, test=None
    )


def solve_working_problem(problem: Problem, eta: Array, has_full_rank: bool = True) -> Reference:
    """Solve the IRLS problem at `eta`: weights w V(μ) and target η - offset + (y - μ) / V(μ)."""
    family, weights = FAMILIES[problem.model.kind], get_weights(problem)
    working_weights = weights * family.compute_variance(eta)
    floor = max(_MIN_RELATIVE_WEIGHT * working_weights.max(), 1e-300)
    working_weights = np.maximum(working_weights, floor)
    target = eta + weights * family.compute_residuals(problem.y, eta) / working_weights
    if problem.offset is not None:
        target -= problem.offset
    working = replace(
        to_least_squares(problem, problem.model.alpha), y=target, weights=working_weights
    )
    return Reference(Moments(working, has_full_rank))


def search_step_length(
    problem: Problem, eta: Array, change: Array, coef: Array, step: Array
) -> float:
    """Halve a Newton step until it lowers the objective. `change` is its effect on `eta`."""
    family, weights = FAMILIES[problem.model.kind], get_weights(problem)

    def compute_objective(length: float) -> float:
        deviance = weights @ family.compute_deviance(problem.y, eta + length * change)
        alpha = problem.model.alpha
        return float(deviance + (alpha * np.sum((coef + length * step) ** 2) if alpha else 0))

    # A step that changes no η by more than 1 always descends, because |V'| ≤ V.
    length, largest = 1.0, np.abs(change).max()
    current = compute_objective(0.0) if largest > 1 else math.inf
    while length * largest > 1 and not compute_objective(length) <= current * (1 + 1e-14):
        length /= 2
    return length


@np.errstate(all="ignore")
def find_optimum(problem: Problem, design: Reference) -> Optimum:
    """Minimise the GLM's objective. `design` is a least-squares solution with the same columns."""
    parameters = _take_damped_steps(problem, design)
    optimum = None if parameters is None else _refine_parameters(problem, design, parameters)
    if optimum is None:
        check_separation(problem, SOLVER_TOLERANCE)
        raise InputError(
            f"{problem.name}: the {problem.model.kind} optimum cannot be located to 14 digits, "
            "because the Hessian there is singular in float64. Raise --alpha, or leave out nearly "
            "collinear columns and rows with extreme values or offsets."
        )
    return optimum


class _Coordinates:
    """Coordinates z in which the Hessian of the least-squares `reference` is the identity.

    The linear predictor is `rows` z, and the coefficients are `factor` z.
    """

    def __init__(self, reference: Reference, restrict_to_row_space: bool = False) -> None:
        self._reference, self._ones = reference, int(reference.problem.intercept)
        self.rows, factor = (
            reference.whiten_rows(reference.problem.X),
            reference.inverse_hessian_factor,
        )
        if restrict_to_row_space and factor.shape[1] > len(self.rows):
            # The optimum under an L2 penalty is a combination of the rows.
            basis, upper = np.linalg.qr(self.rows[:, self._ones :].T)
            self.rows, factor = np.hstack([self.rows[:, : self._ones], upper.T]), factor @ basis
        self.factor = np.pad(factor, ((0, 0), (self._ones, 0)))

    @cached_property
    def _penalty_hessian(self) -> Array:
        return np.asarray(self.factor.T @ self.factor)

    def compute_hessian(self, weights: Array, alpha: float) -> Array:
        hessian = alpha * self._penalty_hessian if alpha else np.zeros((self.rows.shape[1],) * 2)
        for start in range(0, len(weights), 4096):
            block = self.rows[start : start + 4096] * np.sqrt(weights[start : start + 4096, None])
            hessian += block.T @ block
        return hessian

    def convert_step(self, step: Array) -> Array:
        """Convert a step in z to Fractions for [1, X]."""
        coef = self.factor @ step
        intercept = Fraction(step[0] if self._ones else 0) - self._reference.predict_at_mean(
            0, coef
        )
        return np.array([intercept, *to_fractions(coef)], object)


def _choose_start(problem: Problem, rows: Array) -> Array:
    """Return whitened coordinates: a fit to the link of the smoothed target, or a constant."""
    family, weights = FAMILIES[problem.model.kind], get_weights(problem)
    offset = np.zeros(len(rows)) if problem.offset is None else problem.offset
    mean = np.average(problem.y, weights=weights)
    mean = mean if 0 < mean < family.upper_limit else 0.5
    target = family.apply_link((problem.y + mean) / 2) - offset
    constant = np.zeros(rows.shape[1])
    constant[0] = problem.intercept * (family.apply_link(np.asarray(mean)) - offset.max())

    def compute_deviance(start: Array) -> float:
        deviance = weights @ family.compute_deviance(problem.y, rows @ start + offset)
        return float(np.nan_to_num(deviance, nan=math.inf))

    return min(constant, (weights / weights.sum() * target) @ rows, key=compute_deviance)


def _take_damped_steps(problem: Problem, design: Reference) -> Array | None:
    """Return parameters near the optimum as Fractions, or None if the iteration breaks down."""
    family, weights, alpha = FAMILIES[problem.model.kind], get_weights(problem), problem.model.alpha
    coordinates, is_checked = _Coordinates(design, restrict_to_row_space=True), False
    rows, factor = coordinates.rows, coordinates.factor
    offset = 0.0 if problem.offset is None else problem.offset
    if not factor.size:
        return to_fractions(np.zeros(1 + len(factor)))

    step = _choose_start(problem, rows)
    parameters, eta = coordinates.convert_step(step), rows @ step + offset
    for step_count in range(_MAX_DAMPED_STEPS):
        hessian = coordinates.compute_hessian(weights * family.compute_variance(eta), alpha)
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
            if len(working.basis) < len(design.basis):
                return None
            coordinates = _Coordinates(working, restrict_to_row_space=True)
            rows, factor = coordinates.rows, coordinates.factor
            eta = compute_extended_gradient(problem, parameters)[1]
            hessian = np.eye(len(hessian)) * get_weights(working.problem).sum()
        gradient = rows.T @ (weights * family.compute_residuals(problem.y, eta))
        step = np.linalg.solve(hessian, gradient - alpha * coef @ factor)
        change = rows @ step
        if not np.isfinite(change).all():
            return None
        length = search_step_length(problem, eta, change, coef, factor @ step)
        parameters = parameters + coordinates.convert_step(length * step)
        eta = eta + length * change
        if (np.abs(change) <= 1e-8 * (1 + np.abs(eta))).all():
            break
    return parameters


def _refine_parameters(problem: Problem, design: Reference, parameters: Array) -> Optimum | None:
    """Take extended-precision steps until the error bound holds; None if it never does.

    Let λ be the Newton decrement and R the largest norm of a row, both under the inverse Hessian.
    Since |V'| ≤ V, λ R < 1 implies that the optimum exists, within λ / (1 - λ R) in the Hessian's
    norm (generalised self-concordance; Bach 2010). A step whose Hessian has the relative error ρ
    leaves at most 2 λ (ρ + λ R) of that, for λ R and ρ up to 1/4.
    """
    family, weights = FAMILIES[problem.model.kind], get_weights(problem)
    ones, drift = int(problem.intercept), math.inf
    for _ in range(_MAX_REFINEMENT_STEPS):
        gradient, eta = compute_extended_gradient(problem, parameters)
        gradient[1:] -= Fraction(problem.model.alpha) * parameters[1:]
        if drift > _MAX_WEIGHT_DRIFT:
            working, drift = solve_working_problem(problem, eta), 0.0
            if len(working.basis) < len(design.basis):
                return None
            coordinates = _Coordinates(working)
            row_norms = np.sqrt(np.einsum("ij,ij->i", coordinates.rows, coordinates.rows))
            hessian = coordinates.compute_hessian(
                weights * family.compute_variance(eta), problem.model.alpha
            )
            hessian_error = _measure_hessian_error(hessian, working)
        total_weight = get_weights(working.problem).sum()
        centred = (gradient[1:] - gradient[0] * working.exact_mean).astype(float)
        step = np.append([float(gradient[0])] * ones, centred @ working.inverse_hessian_factor)
        step /= total_weight
        if not np.isfinite(step).all():
            return None
        parameters = parameters + coordinates.convert_step(step)

        magnitudes = np.abs(family.compute_residuals(problem.y, eta))
        magnitudes += family.compute_variance(eta) * (1 + np.abs(eta))
        rounding = 4 * RELATIVE_ERROR * (weights * magnitudes) @ row_norms / total_weight
        decrement = float(np.linalg.norm(step)) + rounding
        curvature = decrement * row_norms.max()
        contraction, drift = hessian_error + drift + curvature, drift + curvature
        if not contraction <= 0.25:
            continue
        radius = 2 * (decrement * contraction + rounding)
        factor = working.with_intercept(working.inverse_hessian_factor)
        sensitivity = np.pad(np.hypot.reduce(factor, axis=1, initial=0), (1 - ones, 0))
        # A parameter that moves η by less than 1e-6 is bounded relative to that size.
        sizes = np.maximum(np.abs(parameters.astype(float)), 1e-6 * sensitivity)
        bound = float(np.max(radius * sensitivity / sizes, where=sizes > 0, initial=0))
        is_converged = bound <= 1e-18 or (decrement < 4 * rounding and bound <= MAX_ERROR_BOUND)
        if is_converged and drift <= _MAX_WEIGHT_DRIFT:
            parameters[np.abs(parameters.astype(float)) <= radius * sensitivity] = Fraction(0)
            return Optimum(parameters, eta, 2 * bound, working)
    return None


def _measure_hessian_error(hessian: Array, working: Reference) -> float:
    """Bound how far the true whitened Hessian is from the identity, given its float64 value."""
    deviation = hessian / get_weights(working.problem).sum() - np.eye(len(hessian))
    factor_norms = np.hypot.reduce(working.inverse_hessian_factor, axis=1, initial=0)
    whitening_error = _EPSILON * working.std[:-1] @ factor_norms
    # The last term covers the float64 weights and sums.
    return float(np.linalg.norm(deviation) + whitening_error + 1e-12)
