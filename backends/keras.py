"""A Keras `Dense` layer trained by `Model.fit`, on TensorFlow, PyTorch or JAX.

Keras reads its environment variables on import, so it is imported only after `start` sets them.
"""

from __future__ import annotations

import gc
import importlib
import itertools
import os
import sys
from contextlib import suppress
from importlib import metadata
from typing import Any, Callable

import numpy as np

from regbench.backends import scripts, settings, sgd
from regbench.backends.versions import require_version
from regbench.families import GAUSSIAN, LOGISTIC
from regbench.protocol import Task
from regbench.solvers.gradient.objective import StandardizedObjective, TaskTensors
from regbench.solvers.gradient.schedule import Stage
from regbench.solvers.gradient.training import ConvergenceMonitor, TrainingResult

_LARGE_INPUT_SIZE = 2**23  # stored entries of X
_BUILT_IN_LOSSES = {
    GAUSSIAN: '"mse"',
    LOGISTIC: "keras.losses.BinaryCrossentropy(from_logits=True)",
}


class KerasSGD(sgd.SGDBackend):
    """Every fit builds and compiles a new model, so its time includes tracing."""

    models = settings.list_models(_BUILT_IN_LOSSES | sgd.LOSS_EXPRESSIONS, l1_families=[GAUSSIAN])
    training_api = "Model.fit"
    uses_steps_per_execution = True
    keras: Any
    environment: dict[str, str]  # the variables that select the library and the device
    library_import: str
    repeat_expression = "(batch for _ in count())"  # `repeat_batch`, as source text

    def import_keras(self) -> None:
        os.environ.update(self.environment)
        self.keras = importlib.import_module("keras")

    def import_keras_without_tensorflow(self, **environment: str) -> None:
        # Earlier releases lack KERAS_X64_MODE, and Keras 2 cannot be imported without TensorFlow.
        with suppress(metadata.PackageNotFoundError):  # `import_keras` reports a missing library
            require_version("Keras", metadata.version("keras"), "3.16", "this backend")
        # Without this mode, Keras converts float64 to float32.
        self.environment = {**environment, "KERAS_X64_MODE": "explicit_x64"}
        # Keras imports TensorFlow if it can, and the two CUDA runtimes conflict in one process.
        sys.modules.setdefault("tensorflow", None)  # type: ignore[arg-type]
        self.import_keras()

    def repeat_batch(self, batch: tuple[Any, ...]) -> Any:
        """Return an endless dataset of `batch`. Arrays would be sliced and copied at each step."""
        return (batch for _ in itertools.count())

    def load(self, task: Task) -> TaskTensors:
        if "erfc" in _format_loss(task):
            require_version("Keras", self.keras.__version__, "3.15", "keras.ops.erfc")
        # Without both settings, layers compute in float32.
        self.keras.config.set_floatx(task.X.dtype.name)
        self.keras.config.set_dtype_policy(task.X.dtype.name)
        return super().load(task)

    def run_stage(self, monitor: ConvergenceMonitor) -> None:
        self._fit_model(monitor)
        if monitor.objective.task.X.size > _LARGE_INPUT_SIZE:
            gc.collect()  # reference cycles in the model would retain the standardised copy of X

    def _fit_model(self, monitor: ConvergenceMonitor) -> None:
        keras, objective, stage = self.keras, monitor.objective, monitor.stage
        momentum = _get_momentum(objective, stage)
        model = self._build_model(monitor, stage.learning_rate / (1 - momentum))
        # With full batches, one Keras epoch is the steps between two convergence checks.
        interval = stage.check_interval
        loss = eval(_format_loss(objective.task), {"keras": keras})
        optimizer = keras.optimizers.SGD(stage.learning_rate, momentum, stage.nesterov)
        if objective.task.solver:
            optimizer = keras.optimizers.Adam(stage.learning_rate)
        jit_compile = False if objective.task.is_sparse else "auto"  # XLA has no SparseTensor
        step_count = interval if self.uses_steps_per_execution else 1
        model.compile(optimizer, loss, steps_per_execution=step_count, jit_compile=jit_compile)

        def check_convergence(epoch_index: int, logs: Any) -> None:
            parameters = np.concatenate([self.to_numpy(v.value).ravel() for v in model.weights])
            model.stop_training = monitor.should_stop((epoch_index + 1) * interval, parameters)

        keywords = {
            "epochs": stage.epochs // interval,
            "verbose": 0,
            "callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=check_convergence)],
        }
        inputs = objective.X if objective.offset is None else (objective.X, objective.offset)
        if stage.batch_size:
            keras.utils.set_random_seed(0)
            model.fit(
                inputs, objective.y, stage.batch_size, sample_weight=objective.weights, **keywords
            )
        else:
            weights = () if objective.weights is None else (objective.weights,)
            dataset = self.repeat_batch((inputs, objective.y, *weights))
            model.fit(dataset, steps_per_epoch=interval, shuffle=False, **keywords)

    def _build_model(self, monitor: ConvergenceMonitor, effective_rate: float) -> Any:
        keras, ops, objective = self.keras, self.keras.ops, monitor.objective
        term_count, has_bias = objective.term_count, objective.task.intercept
        keywords: dict[str, Any] = {"use_bias": has_bias, "kernel_initializer": "zeros"}
        if objective.l2.any():
            l2 = objective.to_tensor(objective.l2[:term_count, None])
            keywords["kernel_regularizer"] = _wrap_function(
                keras.regularizers.Regularizer, lambda kernel: ops.sum(l2 * kernel**2)
            )
        if objective.l1.any():
            limit = objective.to_tensor(effective_rate * objective.l1[:term_count, None])
            keywords["kernel_constraint"] = _wrap_function(
                keras.constraints.Constraint,
                lambda kernel: kernel - ops.clip(kernel, -limit, limit),
            )
        inputs = keras.Input((term_count,), sparse=objective.task.is_sparse)
        outputs = keras.layers.Dense(1, **keywords)(inputs)
        if objective.offset is not None:
            inputs = inputs, keras.Input((1,))
            outputs = outputs + inputs[1]
        model = keras.Model(inputs, outputs)
        kernel, bias = np.split(monitor.parameters, [term_count])
        model.set_weights([kernel[:, None], bias] if has_bias else [kernel[:, None]])
        return model

    def format_script(self, objective: StandardizedObjective, result: TrainingResult) -> str:
        task, stage = objective.task, result.stages[0]
        inputs = "inputs" if task.offset is None else "(inputs, offsets)"
        is_weighted = task.weights is not None
        optimizer = "keras.optimizers.SGD({rate}, momentum={momentum}"
        optimizer += ", nesterov=True)" if stage.nesterov else ")"
        optimizer = "keras.optimizers.Adam({rate})" if task.solver else optimizer
        compile_arguments = f"{optimizer}, {_format_loss(task)}"
        compile_arguments += ", jit_compile=False" * task.is_sparse
        if stage.batch_size:
            setup = ["keras.utils.set_random_seed(0)"]
            fit_arguments = f"{inputs}, targets, batch_size={stage.batch_size}"
            fit_arguments += ", sample_weight=weights" * is_weighted
        else:
            batch = f"batch = {inputs}, targets" + ", weights" * is_weighted
            setup = [batch, f"dataset = {self.repeat_expression}"]
            compile_arguments += ", steps_per_execution={steps}" * self.uses_steps_per_execution
            fit_arguments = "dataset, steps_per_epoch={steps}, shuffle=False"
        training = sgd.format_stages(
            [
                {
                    "rate": stage.learning_rate,
                    "momentum": _get_momentum(objective, stage),
                    "steps": stage.check_interval,
                    "epochs": stage.epochs // stage.check_interval,
                }
                for stage in result.stages
            ],
            [
                "threshold = {rate} / (1 - {momentum}) * l1" * bool(objective.l1.any()),
                f"model.compile({compile_arguments})",
                f"model.fit({fit_arguments}, epochs={{epochs}}, verbose=0)",
            ],
        )
        bias = float(result.initial_parameters[-1])
        set_bias = f"dense.bias.assign(np.array([{bias!r}]))" * bool(bias)
        dtype = task.X.dtype.name
        return scripts.join_script(
            ["import os"],
            [scripts.format_call("os.environ.update", **self.environment)],
            ["import keras", "import numpy as np", self.library_import],
            [
                f'keras.config.set_floatx("{dtype}")',
                f'keras.config.set_dtype_policy("{dtype}")',
                *sgd.format_standardization(
                    objective,
                    f'keras.ops.convert_to_tensor({{}}, "{dtype}")',
                    "A = A.tocoo()\ninputs = tf.SparseTensor("
                    f'np.column_stack([A.row, A.col]), A.data.astype("{dtype}"), A.shape)',
                ),
            ],
            [*_format_model(objective), set_bias, *setup, *training],
            sgd.format_unstandardization(
                objective, "dense.get_weights()[0][:, 0]", "dense.get_weights()[1][0]"
            ),
        )


def _format_loss(task: Task) -> str:
    built_in = _BUILT_IN_LOSSES.get(task.model.family)
    return built_in or f"lambda y, eta: {sgd.format_row_loss(task, 'keras.ops')}"


def _wrap_function(base_class: type, function: Callable[[Any], Any]) -> Any:
    """Return an instance of `base_class` that calls `function`, which Keras 3.10 rejects bare."""
    return type(base_class.__name__, (base_class,), {"__call__": staticmethod(function)})()


def _get_momentum(objective: StandardizedObjective, stage: Stage) -> float:
    """Keras on TensorFlow rounds the momentum to float32, and the L1 threshold must match it."""
    return float(np.float32(stage.momentum)) if objective.l1.any() else stage.momentum


def _format_model(objective: StandardizedObjective) -> list[str]:
    arguments, lines = ["1", 'kernel_initializer="zeros"'], []
    if not objective.task.intercept:
        arguments.append("use_bias=False")
    if objective.l2.any():
        arguments.append("kernel_regularizer=L2Penalty()")
        lines += [
            "class L2Penalty(keras.regularizers.Regularizer):",
            "    def __call__(self, b):",
            "        return keras.ops.sum(l2 * b**2)",
        ]
    if objective.l1.any():
        arguments.append("kernel_constraint=SoftThreshold()")
        lines += [
            "class SoftThreshold(keras.constraints.Constraint):",
            "    def __call__(self, b):",
            "        return b - keras.ops.clip(b, -threshold, threshold)",
        ]
    features = f"keras.Input(({objective.term_count},){', sparse=True' * objective.task.is_sparse})"
    lines += ["dense = keras.layers.Dense(", *(f"    {argument}," for argument in arguments), ")"]
    if objective.offset is None:
        return [*lines, f"features = {features}", "model = keras.Model(features, dense(features))"]
    return [
        *lines,
        f"features, row_offset = {features}, keras.Input((1,))",
        "model = keras.Model((features, row_offset), dense(features) + row_offset)",
    ]
