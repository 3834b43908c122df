"""Extended-precision Newton steps near a GLM's optimum, each with a bound on the error it leaves.

Each row's loss f has |f‴| ≤ K f″ within 1 / K of its η (`Likelihood.bound_curvature_rate`). Let λ
be the Newton decrement and R the largest of K times a row's norm, both under the inverse Hessian.
Then λ R ≤ 1/2 implies that the optimum exists, within λ / (1 - λ R) in the Hessian's norm
(generalised self-concordance; Bach 2010). A step whose Hessian has the relative error ρ leaves at
most 2 λ (ρ + λ R) of that, for ρ + λ R up to 1/4.

With an L1 penalty the steps are proximal. The bound then applies to the columns that are or could
be active, and every other column's gradient must stay below its threshold within that bound.
"""

import math
from copy import copy
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.active_set import solve_l1_problem
from regbench.reference.families import get_likelihood
from regbench.reference.fixed_point import BITS, ONE, flush_to_zero
from regbench.reference.glm_gradient import compute_extended_gradient
from regbench.reference.rational import power_of_two, to_fractions
from regbench.reference.solution import LeastSquaresSolution
from regbench.reference.working_problem import WhitenedCoordinates, compute_working_moments

MAX_ERROR_BOUND = 1e-15  # accepted only if the gradient's rounding prevents _TARGET_ERROR_BOUND
_TARGET_ERROR_BOUND = 1e-18
_MAX_STEP_COUNT = 40
_MAX_CONTRACTION = 0.25  # ρ + λ R
_MAX_WEIGHT_DRIFT = 1e-11  # relative, before the Hessian is recomputed
_MIN_EFFECT = 1e-6  # a parameter that moves η by less, in 1 / K, is bounded relative to this size
_FLOAT_SUM_ERROR = 1e-12  # relative, of the float64 weights and sums in a Hessian
_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Optimum:
    parameters: Array  # (1 + term_count,) Fractions, the intercept first
    eta: Array  # (row_count,)
    error_bound: float  # on the relative error of any parameter, before rounding to float64
    working_solution: LeastSquaresSolution  # with the observed information
    theta: float | None = None  # if it was estimated


class _Preconditioner:
    """The Hessian at `eta`, with the quantities that the error bound needs."""

    def __init__(self, problem: Problem, eta: Array) -> None:
        self._ones = int(problem.intercept)
        self._moments = compute_working_moments(problem, eta, is_observed=True)
        self.working = working = LeastSquaresSolution(self._moments)
        self.total_weight = working.problem.total_weight
        self.coordinates = coordinates = WhitenedCoordinates(working)
        self.row_norms = np.sqrt(np.einsum("ij,ij->i", coordinates.rows, coordinates.rows))
        factor = working.inverse_hessian_factor
        sensitivities = np.hypot.reduce(working.with_intercept(factor), axis=1, initial=0)
        self.sensitivities = np.pad(sensitivities, (1 - self._ones, 0))

        curvature = get_likelihood(problem.model.family).compute_derivatives(problem.y, eta)[1]
        weights, l2 = problem.row_weights * curvature, problem.model.penalty.l2
        hessian = coordinates.compute_hessian(weights, l2) / self.total_weight
        whitening_error = _EPSILON * working.std[:-1] @ np.hypot.reduce(factor, axis=1, initial=0)
        deviation = np.linalg.norm(hessian - np.eye(len(hessian)))
        self.relative_error = float(deviation + whitening_error + _FLOAT_SUM_ERROR)

    def take_step(self, parameters: Array, gradient: Array) -> tuple[Array, float]:
        """Return the next parameters and the decrement. `gradient` is the log-likelihood's."""
        moments, total_weight = self._moments, self._moments.total_weight
        centered = gradient[1:] - gradient[0] * self.working.exact_mean
        if moments.l1:
            center_step = gradient[0] * self._ones / total_weight
            return self._take_proximal_step(parameters, center_step, centered / total_weight)
        if moments.l2:
            scales = to_fractions(moments.penalty_scales)
            centered -= moments.l2 * total_weight * scales**2 * parameters[1:]
        slopes = centered.astype(float) @ self.working.inverse_hessian_factor
        step = np.append([float(gradient[0])] * self._ones, slopes) / self.total_weight
        if not np.isfinite(step).all():
            return parameters, math.nan
        return parameters + self.coordinates.convert_step(step), float(np.linalg.norm(step))

    def _take_proximal_step(
        self, parameters: Array, center_step: Fraction, centered: Array
    ) -> tuple[Array, float]:
        """Solve the working problem exactly, with the right side H b + `centered`."""
        working, moments = self.working, copy(self._moments)
        *term_units, target_unit = [power_of_two(unit) for unit in moments.units.tolist()]
        to_fixed_point = np.array(term_units) * ONE / target_unit
        product = moments.covariance.multiply(np.append(parameters[1:] * to_fixed_point // 1, 0))
        gradient = centered * ONE / target_unit / np.array(term_units) // 1
        moments.target_covariance = (product[:-1] >> BITS) + gradient
        step = flush_to_zero(solve_l1_problem(moments).coef) / to_fixed_point - parameters[1:]
        rounded = step.astype(float)
        decrement = math.hypot(
            center_step,
            working.compute_fitted_distance(rounded, 0 * rounded),
            math.sqrt(working.l2) * np.linalg.norm(rounded * working.penalty_scales),
        )
        return parameters + np.append(center_step - working.exact_mean @ step, step), decrement

    def are_zeros_optimal(self, gradient: Array, is_nonzero: Array, distance: float) -> bool:
        """Check the columns outside the Hessian, for every point within `distance` in its norm."""
        working, moments = self.working, self._moments
        others = np.setdiff1d(np.arange(len(is_nonzero)), [*working.basis, *working.dependent])
        centered = (gradient[1:] - gradient[0] * working.exact_mean)[others] / moments.total_weight
        slack = moments.l1 * to_fractions(moments.penalty_scales[others]) - np.abs(centered)
        return not is_nonzero[others].any() and (slack >= distance * working.std[others]).all()


@np.errstate(all="ignore")
def certify_optimum(problem: Problem, basis_size: int, parameters: Array) -> Optimum | None:
    """Refine `parameters` until the error bound holds.

    Returns None if it never does, or if, without an L1 penalty, the Hessian has fewer than
    `basis_size` independent terms.
    """
    likelihood, has_l1 = get_likelihood(problem.model.family), bool(problem.model.penalty.l1)
    drift = math.inf  # of the weights since the preconditioner was computed, relative
    for _ in range(_MAX_STEP_COUNT):
        gradient, (eta, _) = compute_extended_gradient(problem, parameters)
        if drift > _MAX_WEIGHT_DRIFT:
            preconditioner, drift = _Preconditioner(problem, eta), 0.0
            if len(preconditioner.working.basis) < basis_size and not has_l1:
                return None
        previous = parameters
        parameters, decrement = preconditioner.take_step(previous, gradient)
        if not math.isfinite(decrement):
            return None

        rate = likelihood.bound_curvature_rate(eta)
        rounding = _bound_gradient_rounding(problem, eta, preconditioner)
        decrement += rounding
        drift += decrement * np.max(rate * preconditioner.row_norms)
        if has_l1:
            is_nonzero = (previous[1:] != 0) | (parameters[1:] != 0)
            if not preconditioner.are_zeros_optimal(gradient, is_nonzero, 4 * decrement):
                drift = math.inf
        if not (contraction := preconditioner.relative_error + drift) <= _MAX_CONTRACTION:
            continue
        errors = 2 * (decrement * contraction + rounding) * preconditioner.sensitivities
        magnitudes = np.abs(parameters.astype(float))
        sizes = np.maximum(magnitudes, _MIN_EFFECT / np.min(rate) * preconditioner.sensitivities)
        bound = float(np.max(errors / sizes, where=sizes > 0, initial=0))
        max_bound = MAX_ERROR_BOUND if decrement < 4 * rounding else _TARGET_ERROR_BOUND
        if bound <= max_bound and drift <= _MAX_WEIGHT_DRIFT:
            parameters[magnitudes <= errors] = Fraction(0)
            return Optimum(parameters, eta, 2 * bound, preconditioner.working)
    return None


def _bound_gradient_rounding(
    problem: Problem, eta: Array, preconditioner: _Preconditioner
) -> float:
    """Bound the norm of the whitened step that rounding η and the score can cause."""
    errors = get_likelihood(problem.model.family).bound_score_error(problem.y, eta)
    total = (problem.row_weights * errors) @ preconditioner.row_norms
    return float(total / preconditioner.total_weight)
