"""Newton's method on a sparse objective, until its error bound holds."""

import math

import numpy as np

from regbench.errors import InputError, format_option
from regbench.protocol import Array
from regbench.reference.certified_model import MIN_SINGULAR_VALUE, QuadraticModel
from regbench.reference.certified_objective import SparseObjective
from regbench.reference.double_double import DoubleDouble, add_pairs

TARGET_ERROR_BOUND = 1e-13  # with an L2 penalty, unless the gradient's rounding prevents it
MAX_ERROR_BOUND = 1e-10
_MAX_CONTRACTION = 0.25
_MIN_EFFECT = 1e-6  # in units of η; smaller solutions are bounded relative to this size
_MIN_RESOLVED_SHARE = 1e-3  # of the decrement; the rest is rounding, which no step reduces
_MAX_STEP_COUNT = 200
_MAX_FLOAT_STEP_COUNT = 40
_MAX_TOLERANCE = 0.1  # of the solve in one step
# The work limit, in Hessian products: about two minutes of them, within these bounds.
_MAX_READ_COUNT, _MIN_PRODUCT_COUNT, _MAX_PRODUCT_COUNT = 3e10, 2000, 100_000


class NewtonSolver:
    """Inexact (proximal) Newton steps in float64; the last ones use double-double gradients."""

    def __init__(self, objective: SparseObjective, eta_unit: float) -> None:
        self._objective, self._eta_unit, self._work = objective, eta_unit, 0.0

    def _build_convergence_error(self) -> InputError:
        problem, alpha = self._objective.problem, format_option("alpha")
        advice = f"Raise {alpha}" if problem.model.alpha else f"Add a penalty with {alpha}"
        return InputError(
            f"{problem.name}: the {problem.model.kind} optimum for {len(problem.terms):,} terms "
            f"did not reach an error bound of {MAX_ERROR_BOUND:g} within the work limit, because "
            f"it is too ill-conditioned. {advice}, or leave out nearly collinear columns."
        )

    def _count_product(self, read_count: int) -> None:
        allowed_count = max(_MAX_READ_COUNT / read_count, _MIN_PRODUCT_COUNT)
        self._work += 1 / min(allowed_count, _MAX_PRODUCT_COUNT)
        if self._work > 1:
            raise self._build_convergence_error()

    def _bound_relative_error(self, model: QuadraticModel, parameters: Array) -> float:
        objective, scale = self._objective, self._eta_unit
        max_effect = np.max(np.abs(parameters[1:]) * objective.std, initial=_MIN_EFFECT * scale)
        if objective.penalty.l2:
            scale = max_effect
        elif max_effect * MIN_SINGULAR_VALUE > scale:  # such cancellation refutes the assumption
            return math.inf
        center_error, error = model.bound_errors()
        center = parameters[0] + objective.mean @ parameters[1:]
        return float(max(error / scale, center_error / max(scale, abs(center))))

    def _search_line(self, parameters: Array, step: Array, eta: Array, size: float) -> float:
        """Halve `step` until the objective falls. `size` is the most that it moves any K η."""
        objective, length = self._objective, 1.0
        if size <= 0.5:  # the curvature changes so little that the objective must fall
            return length
        value, change = objective.compute_value(parameters, eta), objective.multiply(step)
        while length * size > 0.5 and not (
            objective.compute_value(parameters + length * step, eta + length * change) < value
        ):
            length /= 2
        return length

    def minimize_objective(self, start: Array, target: float) -> tuple[DoubleDouble, float]:
        """Return the parameters and their error bound, or raise `InputError`."""
        objective, parameters = self._objective, (start, np.zeros(len(start)))
        is_extended, nonlinearity, max_decrement = False, _MAX_TOLERANCE, 0.0
        target = target if objective.penalty.l2 else max(target, MAX_ERROR_BOUND)
        for step_index in range(_MAX_STEP_COUNT):
            high = parameters[0]
            if is_extended:
                gradient = objective.compute_extended_gradient(parameters)
            else:
                gradient = objective.compute_gradient(high)
            model = QuadraticModel(objective, high, gradient)
            if not math.isfinite(bound := self._bound_relative_error(model, high)):
                break
            is_rounding_limited = model.decrement >= 4 * model.resolved_decrement
            excess = bound / (max(target, MAX_ERROR_BOUND) if is_rounding_limited else target)
            excess = max(excess, model.bound_contraction() / _MAX_CONTRACTION)
            if excess <= 1 and is_extended:
                return parameters, bound
            if excess <= 1 or model.resolved_decrement <= _MIN_RESOLVED_SHARE * model.decrement:
                if is_extended:
                    break
                is_extended = True
                continue

            # Solve as tightly as the model is valid, but no more than the bound needs. Below the
            # gradient's rounding, the system of a singular Hessian is inconsistent.
            entering = model.entering_decrement / model.decrement * bool(objective.penalty.l1)
            max_decrement = max(model.decrement, 0 if is_extended else max_decrement)
            noise = (1e-15 if objective.penalty.l2 else 1e-12) * max_decrement / model.decrement
            forcing, floor = max(nonlinearity, _MAX_TOLERANCE * entering), max(0.2 / excess, noise)
            step = model.solve_step(min(max(forcing, floor), _MAX_TOLERANCE), self._count_product)
            if not math.isfinite(size := np.max(model.rate * np.abs(objective.multiply(step)))):
                break
            step *= self._search_line(high, step, gradient.eta, size)
            is_nonzero = (step != -high) | (objective.l1 == 0)
            parameters = tuple(part * is_nonzero for part in add_pairs(parameters, (step, 0.0)))
            is_extended |= forcing <= floor or step_index >= _MAX_FLOAT_STEP_COUNT
            nonlinearity = min(size, 1.0) ** 2 * _MAX_TOLERANCE
        raise self._build_convergence_error()
