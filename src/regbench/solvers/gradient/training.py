"""The stopping rule and the sequence of stages for SGD with momentum, in any library.

Least squares normally takes one stage. A GLM or an L1 penalty takes more if the curvature at the
optimum differs much from its estimate at the initial parameters.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from regbench.protocol import Array
from regbench.solvers.gradient.curvature import Curvature, estimate_curvature
from regbench.solvers.gradient.objective import StandardizedObjective
from regbench.solvers.gradient.schedule import (
    SGDOptions,
    Stage,
    compute_convergence_rate,
    configure_stage,
    tune_stage,
)
from regbench.solvers.gradient.trace import TraceRecorder

_EARLY_STOP_EPOCHS = 500  # for a fit that is predicted to exceed the default epoch limit
_SPARSE_ENTRY_COST = 4  # of a non-zero, a row or a parameter in a step, relative to a dense cell
_STALL_WINDOW = 4  # convergence checks
# Along a separating direction the gradient vanishes exponentially, so the velocity must persist.
_SEPARATION_MOMENTUM = 0.99999


class Status(Enum):
    RUNNING = auto()
    CONVERGED = auto()
    ROUNDING_LIMITED = auto()
    STALLED = auto()
    SEPARATED = auto()
    DIVERGED = auto()


class ConvergenceMonitor:
    """Decides when a stage ends, from the parameters at every `check_interval` epochs.

    If the error contracts by c between checks, it is c / (1 - c) times the parameters' change.
    """

    def __init__(
        self,
        objective: StandardizedObjective,
        stage: Stage,
        curvature: Curvature,
        parameters: Array,
        *,
        first_epoch: int,
        recorder: TraceRecorder,
        stops_on_stall: bool,
    ) -> None:
        self.objective, self.stage, self.curvature = objective, stage, curvature
        self.parameters = parameters  # at the last check
        self.epoch, self.status = 0, Status.RUNNING
        self._first_epoch, self._recorder = first_epoch, recorder
        self._stops_on_stall = stops_on_stall
        self._changes: list[float] = []

    def needs_parameters(self, epoch: int) -> bool:
        """Return whether the trainer must call `should_stop` after `epoch`."""
        if epoch % self.stage.check_interval == 0:
            return True
        return self._recorder.needs_parameters(self._first_epoch + epoch)

    def should_stop(self, epoch: int, parameters: Array) -> bool:
        self._recorder.record_parameters(self._first_epoch + epoch, parameters)
        if epoch % self.stage.check_interval == 0:
            self.status = self._determine_status(parameters)
            self.epoch, self.parameters = epoch, parameters
        return self.status is not Status.RUNNING

    def _determine_status(self, parameters: Array) -> Status:
        objective, contraction = self.objective, self.stage.contraction
        magnitudes = np.abs(parameters)
        if not magnitudes.max() < 1e15:
            return Status.DIVERGED
        change = float(np.abs(parameters - self.parameters).max())
        self._changes.append(change)
        tolerance = objective.task.rtol * max(magnitudes[: objective.term_count].max(), 1e-3)
        error = change * max(1.0, contraction / max(1 - contraction, 1e-12))
        is_accurate = error <= 0.01 * tolerance
        is_stalled = (
            len(self._changes) > _STALL_WINDOW
            and change >= contraction * self._changes[-1 - _STALL_WINDOW]
        )
        is_undamped = self.stage.momentum == _SEPARATION_MOMENTUM
        if not (is_accurate or is_stalled or is_undamped):
            return Status.RUNNING
        # A small change is not sufficient: the L1 threshold can hold a coefficient at zero.
        gradient = objective.compute_gradient(parameters)
        residual = objective.compute_subgradient_norm(parameters, gradient) / self.curvature.largest
        rounding_error = 16 * objective.eps * (1 + magnitudes.sum())
        if is_accurate and residual <= max(0.1 * tolerance, rounding_error):
            return Status.CONVERGED
        if objective.is_separating(parameters - self.parameters):
            if residual <= max(1e-3 * tolerance, rounding_error):
                return Status.CONVERGED
            return Status.SEPARATED if self._stops_on_stall and not is_undamped else Status.RUNNING
        if is_stalled and residual <= rounding_error:
            return Status.CONVERGED if error <= tolerance else Status.ROUNDING_LIMITED
        return Status.STALLED if is_stalled and self._stops_on_stall else Status.RUNNING


@dataclass(frozen=True)
class TrainingResult:
    parameters: Array
    stages: tuple[Stage, ...]  # reproduce `parameters` from `initial_parameters`
    initial_parameters: Array
    epoch_count: int  # includes stages that diverged and were discarded
    failure: str | None  # the reason, if the fit did not converge


def train_with_momentum(
    objective: StandardizedObjective,
    options: SGDOptions,
    run_stage: Callable[[ConvergenceMonitor], None],
    recorder: TraceRecorder,
) -> TrainingResult:
    """Minimise `objective`. `run_stage` trains `monitor.stage` from `monitor.parameters`."""
    parameters = initial_parameters = objective.compute_initial_parameters()
    curvature = _estimate_local_curvature(objective, parameters)
    (row_count, row_cost), X = objective.task.X.shape, objective.task.X
    if objective.task.is_sparse:
        row_cost = math.ceil(_SPARSE_ENTRY_COST * (X.size + sum(X.shape)) / row_count)
    epoch_limit, epoch_count = options.get_epoch_limit(row_count, row_cost), 0
    stages: list[Stage] = []
    recorder.record_parameters(0, parameters)
    is_separated = False
    while True:
        stage, failure = _plan_stage(objective, options, curvature, epoch_limit - epoch_count)
        if is_separated:  # the smallest eigenvalue tends to 0; this one sets the check interval
            nominal = Curvature(curvature.largest / 400, curvature.largest)
            stage = tune_stage(nominal, True, epoch_limit - epoch_count)
            stage, failure = replace(stage, momentum=_SEPARATION_MOMENTUM), None
        monitor = ConvergenceMonitor(
            objective,
            stage,
            curvature,
            parameters,
            first_epoch=epoch_count,
            recorder=recorder,
            stops_on_stall=options.is_automatic or not (options.epochs or stage.batch_size),
        )
        run_stage(monitor)
        epoch_count += monitor.epoch
        is_separated = monitor.status is Status.SEPARATED
        is_final = (
            monitor.status not in (Status.STALLED, Status.SEPARATED, Status.DIVERGED)
            or not options.is_automatic
            or failure is not None
            or epoch_count >= epoch_limit
        )
        compute_loss = objective.compute_loss
        if not is_final and not compute_loss(monitor.parameters) <= compute_loss(parameters):
            # The momentum is kept: a higher one would overshoot a pole of the loss again.
            curvature = Curvature(4 * curvature.smallest, 4 * curvature.largest)
            continue
        parameters = monitor.parameters
        stages.append(replace(stage, epochs=monitor.epoch))
        if is_final:
            break
        local = _estimate_local_curvature(objective, parameters)
        curvature = Curvature(min(local.smallest, curvature.smallest / 4), local.largest)
    failure = {
        Status.CONVERGED: None,
        Status.ROUNDING_LIMITED: f"rounding errors in {objective.task.X.dtype} exceed rtol",
        Status.DIVERGED: f"it diverged at a learning rate of {stage.learning_rate:g}",
        Status.STALLED: failure or "the error stopped decreasing",
        Status.SEPARATED: "the data are separated, so some coefficients grow without bound",
        Status.RUNNING: failure or "it reached the epoch limit",
    }[monitor.status]
    return TrainingResult(parameters, tuple(stages), initial_parameters, epoch_count, failure)


def _estimate_local_curvature(objective: StandardizedObjective, parameters: Array) -> Curvature:
    multiply = objective.make_hessian_operator(parameters)
    smallest, largest = estimate_curvature(multiply, len(parameters), objective.eps)
    if objective.family.is_least_squares:
        return Curvature(smallest, largest)
    return Curvature(smallest / 3, largest * 1.5)  # a GLM's Hessian changes during training


def _plan_stage(
    objective: StandardizedObjective, options: SGDOptions, curvature: Curvature, epoch_limit: int
) -> tuple[Stage, str | None]:
    """Return the next stage and, if it cannot reach rtol within `epoch_limit`, the reason."""
    if not options.is_automatic:
        return configure_stage(options, curvature, objective.row_count, epoch_limit), None
    # The heavy ball method is twice as fast, but can cycle unless the objective is quadratic.
    nesterov = not objective.family.is_least_squares or objective.penalty.l1 > 0
    stage = tune_stage(curvature, nesterov, epoch_limit)
    radius = compute_convergence_rate(stage.learning_rate, stage.momentum, nesterov, curvature)
    if options.epochs or radius**epoch_limit <= objective.task.rtol:
        return stage, None
    condition_number = curvature.largest / curvature.smallest
    required_epochs = -math.log(objective.task.rtol) * math.sqrt(condition_number) / (2 - nesterov)
    reason = (
        f"the Hessian's condition number, {condition_number:.1e}, requires about "
        f"{required_epochs:.1e} steps. The option epochs raises the limit"
    )
    return tune_stage(curvature, nesterov, min(epoch_limit, _EARLY_STOP_EPOCHS)), reason
