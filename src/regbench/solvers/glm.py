"""Generalised linear models by Newton's method, safeguarded by backtracking.

On a large table, the first steps are taken in float32, and on a subsample before that. Near the
optimum, the Hessian is reused. A Hessian that is singular or ill-conditioned is left to the
least-squares solver, as a step of iteratively reweighted least squares.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.closed_form import (
    NonFiniteError,
    Solution,
    is_gram_in_range,
    solve_least_squares,
)
from regbench.solvers.families import ETA_THRESHOLDS
from regbench.solvers.glm_objective import GlmObjective
from regbench.solvers.kernels import NumpyKernels
from regbench.solvers.normal import EPS
from regbench.solvers.rounding import get_input_rounding
from regbench.solvers.theta import estimate_theta
from regbench.solvers.threads import configure_numpy

MAX_PASSES = 120
# Past these, a gradient may not determine ten digits in float64, or a useful step in float32.
MAX_INVERSE_NORM_BY_DTYPE = {"float64": 1e5, "float32": 1e4}
MAX_REUSE_DISTANCE = 5e-3  # from the Hessian's point, in units of η; about the convergence rate
# The separated rows' remaining loss, by the Newton decrement, relative to the total curvature.
MAX_SEPARATED_LOSS = 1e-12

MIN_WARM_START_CELLS = 30_000
MAX_WARM_START_PASSES = 8
SUBSAMPLE_STRIDE = 11  # a prime, so that it is unlikely to alias a period in the rows
MIN_SUBSAMPLE_ROWS = 800
MIN_SUBSAMPLE_ROWS_PER_TERM = 25


def solve_glm(task: Task, kernels: NumpyKernels) -> Solution:
    """Minimise the objective of `task.model`, on NumPy arrays.

    Without a finite optimum, `converged` is False. Under separation, the coefficients that have a
    finite limit are at that limit.
    """
    shift = kernels.compute_shift(task)
    penalty = np.zeros(len(shift))
    penalty[1:-1] = task.model.alpha
    objective, theta = GlmObjective(task, kernels, shift, penalty), None
    with configure_numpy(), kernels.limit_blas_threads(task):
        solver = _NewtonSolver(objective)
        if task.model.estimates_theta:
            theta, has_theta_converged = estimate_theta(task, solver.fit_eta)
            solver.converged &= has_theta_converged
        elif objective.loss.is_reciprocal:
            # Continuation, because steps that must keep every η positive are very short.
            is_exact = any(solver.fit_eta(bound).min() > bound for bound in ETA_THRESHOLDS)
            solver.converged &= is_exact
        else:
            solver.find_optimum()
        parameters = solver.parameters
        intercept = kernels.compute_accurate_dot(np.append(1.0, -shift[1:]), parameters)
    return Solution(intercept, parameters[1:-1], solver.converged, solver.method, theta)


class _Iterate(NamedTuple):
    parameters: Array
    factor: Array | None = None  # from `_invert_hessian`
    distance: float = np.inf  # from the point of that Hessian


def _find_warm_start(
    objective: GlmObjective, column_rms: Array, max_step_size: float
) -> _Iterate | None:
    """Take float32 Newton steps until one is under `max_step_size`. Return None if they fail."""
    parameters: Array
    parameters, previous_loss = objective.compute_null_model()
    min_rows = max(MIN_SUBSAMPLE_ROWS, MIN_SUBSAMPLE_ROWS_PER_TERM * len(parameters))
    subsample_start = None
    if len(objective.task.y) >= SUBSAMPLE_STRIDE * min_rows:
        subsample = objective.select_every_nth_row(SUBSAMPLE_STRIDE)
        subsample_start = _find_warm_start(subsample, column_rms, max_step_size=0.3)
    previous = parameters
    if subsample_start is not None:
        parameters = subsample_start.parameters
    for _ in range(MAX_WARM_START_PASSES):
        loss, negative_gradient, hessian = objective.evaluate_at(parameters, "float32")
        if not loss <= previous_loss + 1e-5 * abs(previous_loss):
            parameters = (parameters + previous) / 2
            continue
        factor = _invert_hessian(objective, hessian, "float32")
        if factor is None:
            return None
        step: Array = (factor @ negative_gradient) @ factor
        previous, previous_loss, parameters = parameters, loss, parameters + step
        if (size := float(np.linalg.norm(step * column_rms))) <= max_step_size:
            return _Iterate(parameters, factor, size)
    return _Iterate(previous)


def _invert_hessian(objective: GlmObjective, hessian: Array, dtype: str) -> Array | None:
    """Return T with TᵀT = (hessian + diag(penalty))⁻¹, or None if `dtype` cannot resolve it."""
    task, shift = objective.task, objective.shift
    direct = objective.kernels.solve_normal_equations(
        hessian, shift, objective.penalty, task.intercept, dtype
    )
    is_usable = (
        direct.inverse_norm < MAX_INVERSE_NORM_BY_DTYPE[dtype]
        and direct.rank_sensitivity * get_input_rounding(task) < 1
        and is_gram_in_range(task, shift, hessian.diagonal()[:-1], dtype)
    )
    return direct.factor if is_usable else None


class _NewtonSolver:
    """Newton's method in float64. `column_rms` converts a step to its effects on η."""

    def __init__(self, objective: GlmObjective) -> None:
        self.objective, self.column_rms = objective, objective.estimate_column_rms()
        self.parameters, self.converged = np.zeros(len(objective.shift)), False
        self.method = "Newton's method with Cholesky"

    def find_optimum(self) -> None:
        """Set `parameters` and `converged`, starting from the previous optimum if there is one."""
        task, start = self.objective.task, _Iterate(self.parameters) if self.converged else None
        if start is None and task.X.size >= MIN_WARM_START_CELLS:
            start = _find_warm_start(self.objective, self.column_rms, MAX_REUSE_DISTANCE)
        tolerance = min(1e-7 if task.X.itemsize == 4 else 1e-13, task.rtol)
        self.parameters, self.converged = self._minimize_loss(start, tolerance)

    def fit_eta(self, loss_parameter: float) -> Array:
        """Solve with this parameter of the loss, and return η."""
        self.objective = objective = replace(self.objective, loss_parameter=loss_parameter)
        self.find_optimum()
        offset = 0.0 if objective.task.offset is None else objective.task.offset
        return objective.compute_linear_term(self.parameters) + offset

    def _minimize_loss(self, start: _Iterate | None, tolerance: float) -> tuple[Array, bool]:
        """Return (parameters, converged). `tolerance` is relative to the largest effect."""
        objective, total_weight = self.objective, self.objective.task.total_weight
        accepted, accepted_loss = objective.compute_null_model()
        parameters, factor, distance = start or _Iterate(accepted)
        previous_size, total_curvature = distance or np.inf, np.inf
        for _ in range(MAX_PASSES):
            reuses_hessian = factor is not None and distance < MAX_REUSE_DISTANCE
            if factor is not None and reuses_hessian:
                negative_gradient = objective.compute_negative_gradient(parameters, factor)
            else:
                loss, negative_gradient, hessian = objective.evaluate_at(parameters, "float64")
                loss_scale = abs(accepted_loss) + min(total_weight, total_curvature)
                if not loss <= accepted_loss + 1e-9 * loss_scale:
                    is_null_model = np.array_equal(parameters, accepted, equal_nan=True)
                    if is_null_model:
                        raise NonFiniteError("X, y or offset contains NaN or infinity")
                    fraction = 0.5 if loss < accepted_loss + loss_scale else 0.1
                    parameters = accepted + fraction * (parameters - accepted)
                    previous_size, distance = np.inf, np.inf
                    continue
                accepted, accepted_loss, total_curvature = parameters, loss, hessian[0, 0]
                factor, distance = _invert_hessian(objective, hessian, "float64"), 0.0
            if factor is None:
                step = self._solve_working_problem(parameters) - parameters
            else:
                step = (factor @ negative_gradient) @ factor
            size = float(np.linalg.norm(step * self.column_rms))
            if reuses_hessian and not size < MAX_REUSE_DISTANCE:  # the loss must be checked
                distance = np.inf
                continue
            parameters = parameters + step
            scale = max(float(np.abs(parameters * self.column_rms)[1:].max()), 1e-3)
            rate = size / previous_size if previous_size < np.inf else 1.0
            if size * min(10 * rate, 1.0) <= tolerance * scale:
                return parameters, True
            has_stalled = rate > 0.5 and previous_size < np.inf and not reuses_hessian
            if has_stalled:
                changes = self._find_significant_changes(parameters, step)
                is_flat = step @ negative_gradient <= MAX_SEPARATED_LOSS * total_curvature
                if not changes.any() or (is_flat and self._is_separating(changes)):
                    return parameters, not changes.any()
            distance = np.inf if reuses_hessian and rate > 0.03 else distance + size
            previous_size = size
        return accepted, False

    def _solve_working_problem(self, parameters: Array) -> Array:
        kernels, shift = self.objective.kernels, self.objective.shift
        self.method = "Iteratively reweighted least squares"
        solution = solve_least_squares(self.objective.build_working_problem(parameters), kernels)
        updated = np.concatenate([[solution.intercept], solution.coef, [0.0]])
        updated[0] = kernels.compute_accurate_dot(np.append(1.0, shift[1:]), updated)
        return updated

    def _is_separating(self, changes: Array) -> bool:
        """Return whether η changes only where y is at a bound, and moves μ towards that bound."""
        task = self.objective.task
        bounds = task.model.family.target_range
        limits = np.where(changes > 0, bounds.upper, bounds.lower)
        return not task.model.alpha and bool(((changes == 0) | (task.y == limits)).all())

    def _find_significant_changes(self, parameters: Array, step: Array) -> Array:
        """Return each row's change of η by `step`, or 0 if it is within η's rounding error."""
        magnitude = np.abs(parameters) @ (np.abs(self.objective.shift) + self.column_rms) + 1
        changes = self.objective.compute_linear_term(step)
        return np.where(np.abs(changes) <= min(1e3 * EPS * magnitude, 1e-2), 0.0, changes)
