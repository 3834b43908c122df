"""The part of the SGD adapters that does not depend on the library."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from regbench import families
from regbench.protocol import Array, Backend, Fit, SolverControl, SolverSettings, Task, Unsupported
from regbench.solvers.families import get_loss
from regbench.solvers.gradient.objective import (
    CONSTANT_COLUMN_SCALE,
    StandardizedObjective,
    TaskTensors,
    TensorLibrary,
    convert_task,
)
from regbench.solvers.gradient.schedule import SGDOptions, Stage
from regbench.solvers.gradient.trace import TraceRecorder
from regbench.solvers.gradient.training import (
    ConvergenceMonitor,
    Status,
    TrainingResult,
    train_with_momentum,
)

# Each row's loss, where neither library has it built in. {ops} is torch or keras.ops, and {tiny}
# prevents 0 × log 0 in a row whose class is predicted with certainty.
LOSS_EXPRESSIONS = {
    families.PROBIT: "-y * {ops}.log({ops}.erfc(-eta / 2**0.5) / 2 + {tiny})"
    " - (1 - y) * {ops}.log({ops}.erfc(eta / 2**0.5) / 2 + {tiny})",
    families.CLOGLOG: "(1 - y) * {ops}.exp(eta)"
    " - y * {ops}.log({tiny} - {ops}.expm1(-{ops}.exp(eta)))",
    # Keras' "poisson" adds 1e-7 to the prediction, which moves the optimum.
    families.POISSON: "{ops}.exp(eta) - y * eta",
    families.GAMMA: "y * {ops}.exp(-eta) + eta",
    families.GAMMA_INVERSE: "y * eta - {ops}.log(eta)",
    families.TWEEDIE: "{ops}.exp((2 - {power}) * eta) / (2 - {power})"
    " - y * {ops}.exp((1 - {power}) * eta) / (1 - {power})",
    families.NEGATIVE_BINOMIAL: "(y + {theta}) * {ops}.log1p({ops}.exp(eta) / {theta}) - y * eta",
}
_ADAM_LEARNING_RATE = 0.001  # the default of PyTorch and Keras
_ADAM_DEFAULT_EPOCHS = 1000  # neither library has a stopping rule for it


class _FixedStage(ConvergenceMonitor):
    """Runs a named solver to the end of its stage, with no stopping rule of regbench's."""

    def __init__(self, objective: StandardizedObjective, stage: Stage) -> None:
        self.objective, self.stage, self.status = objective, stage, Status.RUNNING
        self.parameters = objective.compute_initial_parameters()

    def needs_parameters(self, epoch: int) -> bool:
        return epoch == self.stage.epochs

    def should_stop(self, epoch: int, parameters: Array) -> bool:
        self.parameters = parameters
        return False


class SGDBackend(Backend, TensorLibrary):
    """A linear layer trained by a library's SGD optimiser on standardised columns."""

    devices: tuple[str, ...] = ("cpu", "cuda")
    weighted = True
    supports_offset = True
    supports_glm_l1 = True
    copies = 2.2
    solvers: Mapping[str, SolverControl] = {"adam": "max_iter"}
    training_api: str  # the start of `Fit.method`

    def __init__(
        self,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        momentum: float | None = None,
        epochs: int | None = None,
    ) -> None:
        self.options = SGDOptions(batch_size, learning_rate, momentum, epochs)
        self._is_initialized = False

    def run_stage(self, monitor: ConvergenceMonitor) -> None:
        """Train `monitor.stage` from `monitor.parameters`, until `monitor.should_stop`."""
        raise NotImplementedError

    def get_device(self, tensor: Any) -> str:
        raise NotImplementedError

    def format_script(self, objective: StandardizedObjective, result: TrainingResult) -> str:
        raise NotImplementedError

    def list_solvers(self, task: Task) -> list[str]:
        """Only SGD takes an L1 penalty, `momentum` and `epochs`, and L-BFGS no other option."""
        options = self.options
        if task.model.penalty.l1 or options.momentum is not None or options.epochs:
            return []
        return ["adam"] if options.batch_size or options.learning_rate else list(self.solvers)

    def _fit_solver(
        self, objective: StandardizedObjective, solver: SolverSettings
    ) -> TrainingResult:
        """L-BFGS iterates within one step of the optimiser, so it has one epoch."""
        is_adam, batch_size = solver.name == "adam", self.options.batch_size
        epochs = (solver.max_iter or _ADAM_DEFAULT_EPOCHS) if is_adam else 1
        rate = self.options.learning_rate or _ADAM_LEARNING_RATE
        stage = Stage(rate, 0.0, False, epochs, 1 if batch_size else epochs, 1.0, batch_size)
        monitor = _FixedStage(objective, stage)
        initial_parameters = monitor.parameters.copy()
        self.run_stage(monitor)
        failure = None if monitor.status is Status.CONVERGED else "it reached max_iter"
        return TrainingResult(monitor.parameters, (stage,), initial_parameters, epochs, failure)

    def load(self, task: Task) -> TaskTensors:
        if task.model.estimates_theta:
            raise Unsupported("SGD does not estimate θ. Set the option theta")
        if get_loss(task.model.family).is_reciprocal and not task.intercept:
            raise Unsupported("with the inverse link, SGD needs an intercept to start at η > 0")
        return convert_task(task, self)

    def fit(self, data: TaskTensors) -> Fit:
        recorder = TraceRecorder()
        objective = StandardizedObjective(data, self)
        if solver := data.task.solver:
            result = self._fit_solver(objective, solver)
        else:
            result = train_with_momentum(objective, self.options, self.run_stage, recorder)
        if result.failure and not (solver or result.stages[-1].batch_size):
            message = f"SGD stopped after {result.epoch_count:,} steps: {result.failure}."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        intercept, coef = objective.unstandardize_parameters(result.parameters)
        device = self.get_device(objective.y)
        return Fit(intercept, coef, result.failure is None, device, native=(result, recorder))

    def describe(self, data: TaskTensors, fit: Fit) -> Fit:
        result, recorder = fit.native
        # A quick fit is repeated for a detailed trace, and a process' first fit to exclude the
        # library's lazy initialisation from its times.
        solver, max_seconds = data.task.solver, 0.15 if self._is_initialized else 5.0
        should_refit = not solver and recorder.elapsed_seconds < max_seconds
        self._is_initialized = True
        if should_refit:
            recorder = TraceRecorder(is_detailed=True)
        objective = StandardizedObjective(data, self)
        if should_refit:
            result = train_with_momentum(objective, self.options, self.run_stage, recorder)
        stage = result.stages[-1]
        optimizer = "SGD with Nesterov momentum" if stage.nesterov else "SGD with momentum"
        batches = f"full batch, {result.epoch_count} steps"
        if stage.batch_size:
            batches = f"batches of {stage.batch_size}, {result.epoch_count} epochs"
        if not (stage.momentum or self.options.is_automatic):
            optimizer = "SGD"
        if solver:
            optimizer = "Adam" if solver.name == "adam" else "L-BFGS"
            batches = batches if solver.name == "adam" else "full batch"
        return replace(
            fit,
            steps=recorder.build_steps(objective),
            translation=describe_loss(objective),
            method=f"{self.training_api}, {optimizer}, {batches}",
            code=self.format_script(objective, result),
            standardized=True,
            estimator="regbench.SGDBackend",
        )


def format_row_loss(task: Task, module_name: str) -> str:
    """Return the source text of each row's loss in `eta` and `y`, with functions of this module."""
    family, tiny = task.model.family, 1e-35 if task.X.dtype.itemsize == 4 else 1e-300
    expression = family.select(LOSS_EXPRESSIONS, "SGD")
    return expression.format(
        ops=module_name, tiny=tiny, **{family.parameter_name: family.parameter}
    )


def describe_loss(objective: StandardizedObjective) -> str:
    l1, l2, factor = objective.penalty.l1, objective.penalty.l2, objective.loss_factor
    term = objective.family.loss_formula
    text = f"mean({term})" if objective.weights is None else f"Σ w ({term}) / Σ w"
    if l2:
        text += f" + {factor * l2 / 2!r} ‖b‖²"
    if l1:
        text += f" + {factor * l1!r} ‖b‖₁, by soft thresholding after each step"
    return f"loss = {text}"


def _format_dense_scaling(task: Task, l2: float) -> list[str]:
    weights = "" if task.weights is None else ", weights=w"
    mean = f"np.average(X, axis=0{weights})" if task.intercept else "np.zeros(X.shape[1])"
    variance = f"np.average((X - mean) ** 2, axis=0{weights})" + f" + {l2!r}" * bool(l2)
    lines = [f"mean = {mean}", f"scale = np.sqrt({variance})"]
    is_constant = np.ptp(task.X, axis=0) == 0 if task.intercept else ~task.X.any(axis=0)
    if is_constant.any() and not l2:
        lines.append(f"scale[{np.flatnonzero(is_constant).tolist()}] = 1  # constant columns")
    return lines


def _format_sparse_scaling(task: Task, l2: float) -> list[str]:
    fractions = "np.ones(len(y)) / len(y)" if task.weights is None else "w / w.sum()"
    mean = "np.where(np.bincount(A.indices, minlength=A.shape[1]) == len(y), fractions @ A, 0)"
    return [
        f"A, fractions = X.tocsr().astype(float), {fractions}",
        f"mean = {mean if task.intercept else 'np.zeros(A.shape[1])'}",
        "A.data -= mean[A.indices]" * task.intercept,
        f"scale = np.sqrt(fractions @ A.power(2){f' + {l2!r}' * bool(l2)})",
        f"scale[scale <= {CONSTANT_COLUMN_SCALE} * abs(mean)] = np.inf  # constant columns",
        "A.data /= scale[A.indices]",
    ]


def format_standardization(
    objective: StandardizedObjective, to_tensor: str, sparse_conversion: str
) -> list[str]:
    """Return statements that set the tensors inputs, targets, weights, offsets, l2 and l1.

    `to_tensor` is the library's conversion, with {} for its argument. `sparse_conversion` is the
    source text that sets inputs from A, the scaled sparse X.
    """
    task = objective.task
    l1, l2 = objective.scaled_l1, objective.scaled_l2
    weights = "" if task.weights is None else ", weights=w"
    arrays = {"targets": "y[:, None]"}
    if task.is_sparse:
        lines = [*_format_sparse_scaling(task, l2), sparse_conversion]
    else:
        lines, arrays["inputs"] = _format_dense_scaling(task, l2), "(X - mean) / scale"
    if objective.family.is_least_squares:
        lines.append(f"y_mean = {f'np.average(y{weights})' if task.intercept else '0.0'}")
        lines.append(f"y_scale = np.sqrt(np.average((y - y_mean) ** 2{weights})) or 1.0")
        arrays["targets"] = "(y[:, None] - y_mean) / y_scale"
    elif objective.loss.is_reciprocal:
        lines.append(f"y_scale = np.average(y{weights})")
        arrays["targets"] = "y[:, None] / y_scale"
    if task.weights is not None:
        arrays["weights"] = "w[:, None] / w.mean()"
    if task.offset is not None:
        arrays["offsets"] = "offset[:, None]" + " * y_scale" * objective.loss.is_reciprocal
    if l2:
        arrays["l2"] = f"{objective.loss_factor * l2 / 2!r} / scale[:, None] ** 2"
    if l1:
        arrays["l1"] = f"{objective.loss_factor * l1!r} / scale[:, None]"
    return lines + [f"{name} = {to_tensor.format(array)}" for name, array in arrays.items()]


def format_unstandardization(objective: StandardizedObjective, kernel: str, bias: str) -> list[str]:
    """Return statements that set coef and intercept from the expressions `kernel` and `bias`."""
    if objective.family.is_least_squares:
        kernel, bias = f"{kernel} * y_scale", f"y_mean + {bias} * y_scale"
    elif objective.loss.is_reciprocal:
        kernel, bias = f"{kernel} / y_scale", f"{bias} / y_scale"
    intercept = f"{bias} - mean @ coef" if objective.task.intercept else "0.0"
    return [f"coef = {kernel} / scale", f"intercept = {intercept}"]


def format_stages(stages: list[dict[str, Any]], body: list[str]) -> list[str]:
    """Fill each {name} in `body` with the only stage's value, or loop over several stages."""
    body = list(filter(None, body))
    if len(stages) == 1:
        return [line.format(**stages[0]) for line in body]
    names = {name: name for name in stages[0]}
    header = f"for {', '.join(names)} in {[tuple(stage.values()) for stage in stages]}:"
    return [header, *(f"    {line.format(**names)}" for line in body)]
