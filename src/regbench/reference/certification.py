"""Extended-precision Newton steps near a GLM's optimum, each with a bound on the error it leaves.

Let λ be the Newton decrement and R the largest norm of a row, both under the inverse Hessian.
Since |V'| ≤ V, λ R < 1 implies that the optimum exists, within λ / (1 - λ R) in the Hessian's
norm (generalised self-concordance; Bach 2010). A step whose Hessian has the relative error ρ
leaves at most 2 λ (ρ + λ R) of that, for ρ + λ R up to 1/4.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.double_double import RELATIVE_ERROR
from regbench.reference.families import get_likelihood
from regbench.reference.glm_gradient import compute_extended_gradient
from regbench.reference.solution import LeastSquaresSolution
from regbench.reference.working_problem import WhitenedCoordinates, solve_working_problem

MAX_ERROR_BOUND = 1e-15  # accepted only if the gradient's rounding prevents _TARGET_ERROR_BOUND
_TARGET_ERROR_BOUND = 1e-18
_MAX_STEP_COUNT = 40
_MAX_CONTRACTION = 0.25  # ρ + λ R
_MAX_WEIGHT_DRIFT = 1e-11  # relative, before the exact Hessian is recomputed
_MIN_EFFECT = 1e-6  # a parameter that moves η by less is bounded relative to this size
_FLOAT_SUM_ERROR = 1e-12  # relative, of the float64 weights and sums in a Hessian
_EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Optimum:
    parameters: Array  # (1 + term_count,) Fractions, the intercept first
    eta: Array  # (row_count,)
    error_bound: float  # on the relative error of any parameter, before rounding to float64
    working_solution: LeastSquaresSolution


class _Preconditioner:
    """The exact Hessian at `eta`, with the quantities that the error bound needs."""

    def __init__(self, problem: Problem, eta: Array, working: LeastSquaresSolution) -> None:
        self.working, self.total_weight = working, working.problem.total_weight
        self.coordinates = coordinates = WhitenedCoordinates(working)
        self.row_norms = np.sqrt(np.einsum("ij,ij->i", coordinates.rows, coordinates.rows))
        factor, self._ones = working.inverse_hessian_factor, int(problem.intercept)
        sensitivities = np.hypot.reduce(working.with_intercept(factor), axis=1, initial=0)
        self.sensitivities = np.pad(sensitivities, (1 - self._ones, 0))

        weights = problem.row_weights * get_likelihood(problem.model.family).compute_curvature(eta)
        hessian = coordinates.compute_hessian(weights, problem.model.alpha) / self.total_weight
        whitening_error = _EPSILON * working.std[:-1] @ np.hypot.reduce(factor, axis=1, initial=0)
        deviation = np.linalg.norm(hessian - np.eye(len(hessian)))
        self.relative_error = float(deviation + whitening_error + _FLOAT_SUM_ERROR)

    def compute_step(self, gradient: Array) -> Array:
        """Return the whitened Newton step for a gradient of Fractions, the intercept's first."""
        centered = (gradient[1:] - gradient[0] * self.working.exact_mean).astype(float)
        slopes = centered @ self.working.inverse_hessian_factor
        return np.asarray(np.append([float(gradient[0])] * self._ones, slopes) / self.total_weight)


@np.errstate(all="ignore")
def certify_optimum(problem: Problem, basis_size: int, parameters: Array) -> Optimum | None:
    """Refine `parameters` until the error bound holds.

    Returns None if it never does, or if the Hessian has fewer than `basis_size` independent terms.
    """
    drift = math.inf  # of the weights since the preconditioner was computed, relative
    for _ in range(_MAX_STEP_COUNT):
        gradient, eta = compute_extended_gradient(problem, parameters)
        gradient[1:] -= Fraction(problem.model.alpha) * parameters[1:]
        if drift > _MAX_WEIGHT_DRIFT:
            working, drift = solve_working_problem(problem, eta), 0.0
            if len(working.basis) < basis_size:
                return None
            preconditioner = _Preconditioner(problem, eta, working)
        step = preconditioner.compute_step(gradient)
        if not np.isfinite(step).all():
            return None
        parameters = parameters + preconditioner.coordinates.convert_step(step)

        rounding = _bound_gradient_rounding(problem, eta, preconditioner)
        decrement = float(np.linalg.norm(step)) + rounding
        drift += decrement * preconditioner.row_norms.max()
        if not (contraction := preconditioner.relative_error + drift) <= _MAX_CONTRACTION:
            continue
        errors = 2 * (decrement * contraction + rounding) * preconditioner.sensitivities
        magnitudes = np.abs(parameters.astype(float))
        sizes = np.maximum(magnitudes, _MIN_EFFECT * preconditioner.sensitivities)
        bound = float(np.max(errors / sizes, where=sizes > 0, initial=0))
        max_bound = MAX_ERROR_BOUND if decrement < 4 * rounding else _TARGET_ERROR_BOUND
        if bound <= max_bound and drift <= _MAX_WEIGHT_DRIFT:
            parameters[magnitudes <= errors] = Fraction(0)
            return Optimum(parameters, eta, 2 * bound, working)
    return None


def _bound_gradient_rounding(
    problem: Problem, eta: Array, preconditioner: _Preconditioner
) -> float:
    """Bound the norm of the whitened step that rounding η and the score can cause."""
    score, curvature = get_likelihood(problem.model.family).compute_derivatives(problem.y, eta)
    magnitudes = np.abs(score) + curvature * (1 + np.abs(eta))
    total = (problem.row_weights * magnitudes) @ preconditioner.row_norms
    return float(4 * RELATIVE_ERROR * total / preconditioner.total_weight)
