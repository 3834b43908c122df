"""PyTorch: `nn.Linear` trained by `torch.optim.SGD`, and `torch.linalg.lstsq`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from regbench.backends import scripts, settings, sgd
from regbench.backends.torch_device import TorchBackend
from regbench.families import GAUSSIAN, LOGISTIC, POISSON
from regbench.protocol import Array, Fit, Task
from regbench.solvers.gradient.objective import StandardizedObjective
from regbench.solvers.gradient.training import ConvergenceMonitor, TrainingResult

_LOSS_FUNCTIONS = {
    GAUSSIAN: "mse_loss",
    LOGISTIC: "binary_cross_entropy_with_logits",
    POISSON: "poisson_nll_loss",
}


class TorchSGD(TorchBackend, sgd.SGDBackend):
    models = settings.list_models(_LOSS_FUNCTIONS, l1_families=[GAUSSIAN])
    training_api = "nn.Linear and torch.optim"

    def start(self, device: str, threads: int) -> None:
        super().start(device, threads)
        torch.optim.SGD([torch.zeros(1)], lr=1.0)  # the first optimiser imports torch._dynamo

    def run_stage(self, monitor: ConvergenceMonitor) -> None:
        objective, stage = monitor.objective, monitor.stage
        layer = build_layer(objective, monitor.parameters)
        optimizer = torch.optim.SGD(
            layer.parameters(), stage.learning_rate, stage.momentum, nesterov=stage.nesterov
        )
        l2 = convert_penalty(objective, objective.l2)
        # At terminal velocity, a step is the gradient times learning_rate / (1 - momentum).
        effective_rate = stage.learning_rate / (1 - stage.momentum)
        threshold = convert_penalty(objective, effective_rate * objective.l1)
        loss_function = getattr(functional, objective.family.select(_LOSS_FUNCTIONS, "PyTorch"))
        tensors = objective.X, objective.y, objective.weights, objective.offset
        batches: Any = [tensors]
        generator = torch.Generator().manual_seed(0)
        for epoch in range(1, stage.epochs + 1):
            if stage.batch_size:
                order = torch.randperm(objective.row_count, generator=generator).to(self.device)
                batches = (
                    [None if tensor is None else tensor[rows] for tensor in tensors]
                    for rows in torch.split(order, stage.batch_size)
                )
            for inputs, targets, weights, offsets in batches:
                optimizer.zero_grad()
                outputs = layer(inputs) if offsets is None else layer(inputs) + offsets
                loss = compute_mean_loss(loss_function, outputs, targets, weights)
                if l2 is not None:
                    loss = loss + (l2 * layer.weight**2).sum()
                loss.backward()
                optimizer.step()
                if threshold is not None:
                    with torch.no_grad():
                        layer.weight -= layer.weight.clamp(-threshold, threshold)
            if monitor.needs_parameters(epoch) and monitor.should_stop(
                epoch, flatten_tensors(layer.parameters())
            ):
                return

    def format_script(self, objective: StandardizedObjective, result: TrainingResult) -> str:
        task, stage = objective.task, result.stages[0]
        rows = "[rows]" if stage.batch_size else ""
        outputs = f"layer(inputs{rows})" + f" + offsets{rows}" * (task.offset is not None)
        loss = f"F.{_LOSS_FUNCTIONS[objective.family]}({outputs}, targets{rows}"
        is_weighted = task.weights is not None
        loss = f'(weights{rows} * {loss}, reduction="none")).mean()' if is_weighted else f"{loss})"
        step = [
            "optimizer.zero_grad()",
            f"loss = {loss}" + " + (l2.T * layer.weight**2).sum()" * bool(objective.l2.any()),
            "loss.backward()",
            "optimizer.step()",
        ]
        if objective.l1.any():
            step.append("with torch.no_grad():")
            step.append("    layer.weight -= layer.weight.clamp(-threshold, threshold)")
        if stage.batch_size:
            order = "torch.randperm(len(y), generator=generator).to(device)"
            step = [f"for rows in {order}.split({stage.batch_size}):", *(f"    {s}" for s in step)]
        optimizer = "torch.optim.SGD(layer.parameters(), lr={rate}, momentum={momentum}"
        training = sgd.format_stages(
            [
                {"rate": stage.learning_rate, "momentum": stage.momentum, "epochs": stage.epochs}
                for stage in result.stages
            ],
            [
                f"optimizer = {optimizer}{', nesterov=True' * stage.nesterov})",
                "threshold = {rate} / (1 - {momentum}) * l1.T" * bool(objective.l1.any()),
                "for epoch in range({epochs}):",
                *(f"    {line}" for line in step),
            ],
        )
        initial_bias = float(result.initial_parameters[-1])
        layer = f"{objective.term_count}, 1, bias={task.intercept}, device=device, dtype=dtype"
        return scripts.join_script(
            ["import numpy as np", "import torch", "import torch.nn.functional as F"],
            [
                f'device, dtype = "{self.device}", torch.{task.X.dtype}',
                *sgd.format_standardization(objective, "torch.from_numpy({}).to(device, dtype)"),
            ],
            [
                f"layer = torch.nn.Linear({layer})",
                "torch.nn.init.zeros_(layer.weight)",
                f"torch.nn.init.constant_(layer.bias, {initial_bias!r})" * task.intercept,
                "generator = torch.Generator().manual_seed(0)" * bool(stage.batch_size),
                *training,
            ],
            sgd.format_unstandardization(
                objective, "layer.weight.detach().cpu().numpy()[0]", "layer.bias.item()"
            ),
        )


def build_layer(objective: StandardizedObjective, parameters: Array) -> Any:
    inputs, has_bias = objective.X, objective.task.intercept
    layer = torch.nn.Linear(objective.term_count, 1, has_bias, inputs.device, inputs.dtype)
    torch.nn.utils.vector_to_parameters(objective.to_tensor(parameters), layer.parameters())
    return layer


def convert_penalty(objective: StandardizedObjective, penalty: Array) -> Any:
    """Return the coefficients' entries of `penalty` as a tensor, or None if all are zero."""
    return objective.to_tensor(penalty[: objective.term_count]) if penalty.any() else None


def compute_mean_loss(loss_function: Any, outputs: Any, targets: Any, weights: Any) -> Any:
    if weights is None:
        return loss_function(outputs, targets)
    return (weights * loss_function(outputs, targets, reduction="none")).mean()


def flatten_tensors(tensors: Any) -> Array:
    """Concatenate `tensors` into one float64 array on the host."""
    return torch.cat([tensor.detach().ravel() for tensor in tensors]).cpu().numpy().astype(float)


class Lstsq(TorchBackend):
    """`torch.linalg.lstsq` with its default driver."""

    copies = 2.2

    def load(self, task: Task) -> tuple[Task, Any, Any]:
        design = np.insert(task.X, 0, 1, axis=1) if task.intercept else task.X
        return task, self.to_tensor(design), self.to_tensor(task.y[:, None])

    def fit(self, data: tuple[Task, Any, Any]) -> Fit:
        task, design, y = data
        solution = torch.linalg.lstsq(design, y).solution
        values = self.to_numpy(solution)[:, 0]
        intercept = values[0] if task.intercept else 0.0
        return Fit(intercept, values[task.intercept :], device=self.get_device(solution))

    def describe(self, data: tuple[Task, Any, Any], fit: Fit) -> Fit:
        task = data[0]
        tensors = (f'torch.from_numpy({name}).to("{self.device}")' for name in ("A", "y[:, None]"))
        code = scripts.join_script(
            ["import numpy as np", "import torch"],
            [
                scripts.format_dtype_conversion(task),
                scripts.format_design_matrix(task),
                f"result = torch.linalg.lstsq({', '.join(tensors)})",
                "solution = result.solution.cpu().numpy()[:, 0]",
                scripts.format_solution_split(task, "solution"),
            ],
        )
        driver = "gels" if self.device == "cuda" else "gelsy"
        estimator = "torch.linalg.lstsq"
        return replace(fit, estimator=estimator, method=f"{estimator}, {driver}", code=code)
