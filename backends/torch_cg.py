"""PyTorch's `nn.Linear` and SGD optimiser, driven by regbench's conjugate gradient schedule."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from regbench.backends import scripts, settings
from regbench.backends.sgd import describe_loss
from regbench.backends.torch import (
    build_layer,
    build_loss_function,
    convert_penalty,
    flatten_tensors,
)
from regbench.backends.torch_device import TorchBackend
from regbench.families import GAUSSIAN
from regbench.protocol import Array, Fit, Task
from regbench.solvers.gradient.conjugate import train_with_conjugate_gradient
from regbench.solvers.gradient.objective import StandardizedObjective, TaskTensors, convert_task
from regbench.solvers.gradient.schedule import SGDOptions
from regbench.solvers.gradient.trace import TraceRecorder


class TorchConjugateGradient(TorchBackend):
    models = settings.list_models([GAUSSIAN], l1_families=[GAUSSIAN])
    weighted = True
    copies = 2.2
    own_solver = True

    def __init__(self, epochs: int | None = None) -> None:
        self.epochs = SGDOptions(epochs=epochs).epochs

    def load(self, task: Task) -> TaskTensors:
        return convert_task(task, self)

    def fit(self, data: TaskTensors) -> Fit:
        objective = StandardizedObjective(data, self)
        model = _TorchLinearModel(objective)
        converged, _ = train_with_conjugate_gradient(model, objective, self.epochs)
        intercept, coef = objective.unstandardize_parameters(model.get_parameters())
        return Fit(intercept, coef, converged, self.get_device(model.layer.weight))

    def describe(self, data: TaskTensors, fit: Fit) -> Fit:
        task, recorder = data.task, TraceRecorder()
        objective = StandardizedObjective(data, self)
        model = _TorchLinearModel(objective)
        _, step_count = train_with_conjugate_gradient(model, objective, self.epochs, recorder)
        weights = "None" if task.weights is None else "w"
        code = scripts.join_script(
            [
                "import torch",
                "from regbench.backends.torch_cg import TorchConjugateGradient",
                "from regbench.protocol import Model, Task",
            ],
            [
                scripts.format_dtype_conversion(task),
                f"task = Task(X, y, {task.intercept}, {weights}, {task.model!r}, {task.rtol!r})",
                f"backend = TorchConjugateGradient(epochs={self.epochs})",
                f'backend.start("{self.device}", torch.get_num_threads())',
                "fit = backend.fit(backend.load(task))",
                "intercept, coef = fit.intercept, fit.coef",
            ],
        )
        schedule = "FISTA" if objective.l1.any() else "conjugate gradient"
        return replace(
            fit,
            steps=recorder.build_steps(objective),
            translation=describe_loss(objective),
            method=f"torch.optim.SGD on regbench's {schedule} schedule, {step_count} steps",
            code=code,
            standardized=True,
        )


class _TorchLinearModel:
    def __init__(self, objective: StandardizedObjective) -> None:
        self.objective, self.l2 = objective, convert_penalty(objective, objective.l2)
        self.layer = build_layer(objective, np.zeros_like(objective.l2))
        self.parameters = list(self.layer.parameters())
        self.compute_loss = build_loss_function(objective.task)
        self.optimizer = torch.optim.SGD(self.parameters, lr=1.0)

    def compute_gradient(self) -> Array:
        objective = self.objective
        self.optimizer.zero_grad()
        loss = self.compute_loss(self.layer(objective.X), objective.y, objective.weights)
        if self.l2 is not None:
            loss = loss + (self.l2 * self.layer.weight**2).sum()
        loss.backward()
        return flatten_tensors(parameter.grad for parameter in self.parameters)

    def compute_curvature(self, direction: Array) -> float:
        objective = self.objective
        squares = objective.multiply_design(direction).square()
        mean_square = (squares if objective.weights is None else squares * objective.weights).mean()
        return 2 * float(float(mean_square) + objective.l2 @ direction**2)

    def apply_gradient(self, learning_rate: float, momentum: float) -> None:
        # At a momentum of exactly zero, PyTorch does not update the velocity buffer.
        self.optimizer.param_groups[0].update(lr=learning_rate, momentum=max(momentum, 1e-30))
        self.optimizer.step()

    def get_parameters(self) -> Array:
        return flatten_tensors(self.parameters)

    def set_parameters(self, parameters: Array) -> None:
        torch.nn.utils.vector_to_parameters(self.objective.to_tensor(parameters), self.parameters)
