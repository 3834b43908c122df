"""PyTorch: `nn.Linear` trained by `torch.optim.SGD`, and `torch.linalg.lstsq`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from regbench.backends import scripts, settings, sgd
from regbench.backends.torch_device import TorchBackend
from regbench.families import GAUSSIAN, LOGISTIC, POISSON
from regbench.protocol import Array, Fit, SolverControl, SolverSettings, Task
from regbench.solvers.gradient.objective import StandardizedObjective
from regbench.solvers.gradient.training import ConvergenceMonitor, Status, TrainingResult

_BUILT_IN_LOSSES = {
    GAUSSIAN: "mse_loss",
    LOGISTIC: "binary_cross_entropy_with_logits",
    POISSON: "poisson_nll_loss",
}
_SPARSE_CONVERSION = """\
inputs, inputs_transposed = (
    torch.sparse_csr_tensor(M.indptr, M.indices, M.data, M.shape, dtype=dtype, device=device)
    for M in (A, A.T.tocsr())
)"""
# Autograd would transpose a CSR tensor in every step, which takes ten times as long as the step.
_SPARSE_LINEAR = """\
class SparseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx, inputs, inputs_transposed, weight, bias):
        ctx.inputs_transposed = inputs_transposed
        return F.linear(inputs, weight, bias)
    @staticmethod
    def backward(ctx, gradient):
        bias_gradient = gradient.sum(0) if ctx.needs_input_grad[3] else None
        return None, None, (ctx.inputs_transposed @ gradient).T, bias_gradient"""
_NAMESPACE: dict[str, Any] = {"torch": torch, "F": functional}
exec(_SPARSE_LINEAR, _NAMESPACE)


class TorchSGD(TorchBackend, sgd.SGDBackend):
    models = settings.list_models(_BUILT_IN_LOSSES | sgd.LOSS_EXPRESSIONS, l1_families=[GAUSSIAN])
    supports_sparse = True
    solvers: Mapping[str, SolverControl] = {"adam": "max_iter", "lbfgs": "tol"}
    training_api = "nn.Linear and torch.optim"

    def start(self, device: str, threads: int) -> None:
        super().start(device, threads)
        torch.optim.SGD([torch.zeros(1)], lr=1.0)  # the first optimiser imports torch._dynamo

    def run_stage(self, monitor: ConvergenceMonitor) -> None:
        objective, stage = monitor.objective, monitor.stage
        layer = build_layer(objective, monitor.parameters)
        solver = objective.task.solver
        if solver:
            name, keywords = _get_optimizer_call(solver, stage.learning_rate)
            optimizer = getattr(torch.optim, name)(layer.parameters(), **keywords)
        else:
            optimizer = torch.optim.SGD(
                layer.parameters(), stage.learning_rate, stage.momentum, nesterov=stage.nesterov
            )
        l2 = convert_penalty(objective, objective.l2)
        # At terminal velocity, a step is the gradient times learning_rate / (1 - momentum).
        effective_rate = stage.learning_rate / (1 - stage.momentum)
        threshold = convert_penalty(objective, effective_rate * objective.l1)
        compute_loss = build_loss_function(objective.task)
        X, forward = objective.X, layer
        if objective.task.is_sparse and stage.batch_size:
            X = X.to_sparse_coo()  # a CSR tensor has no `index_select`
        elif objective.task.is_sparse:
            arguments = objective.X_transposed, layer.weight, layer.bias
            forward = lambda inputs: _NAMESPACE["SparseLinear"].apply(inputs, *arguments)  # noqa: E731
        tensors = X, objective.y, objective.weights, objective.offset
        batches: Any = [tensors]
        generator = torch.Generator().manual_seed(0)

        def compute_gradient(inputs: Any, targets: Any, weights: Any, offsets: Any) -> Any:
            optimizer.zero_grad()
            outputs = forward(inputs) if offsets is None else forward(inputs) + offsets
            loss = compute_loss(outputs, targets, weights)
            if l2 is not None:
                loss = loss + (l2 * layer.weight**2).sum()
            loss.backward()
            return loss

        for epoch in range(1, stage.epochs + 1):
            if stage.batch_size:
                order = torch.randperm(objective.row_count, generator=generator).to(self.device)
                batches = (
                    [None if tensor is None else tensor.index_select(0, rows) for tensor in tensors]
                    for rows in torch.split(order, stage.batch_size)
                )
            for batch in batches:
                optimizer.step(partial(compute_gradient, *batch))
                if threshold is not None:
                    with torch.no_grad():
                        layer.weight -= layer.weight.clamp(-threshold, threshold)
            if monitor.needs_parameters(epoch) and monitor.should_stop(
                epoch, flatten_tensors(layer.parameters())
            ):
                return
        if isinstance(optimizer, torch.optim.LBFGS):
            state, limits = optimizer.state[layer.weight], optimizer.defaults
            if state["n_iter"] < limits["max_iter"] and state["func_evals"] < limits["max_eval"]:
                monitor.status = Status.CONVERGED

    def format_script(self, objective: StandardizedObjective, result: TrainingResult) -> str:
        task, stage = objective.task, result.stages[0]
        rows = "[rows]" if stage.batch_size else ""
        outputs, conversion = f"layer(inputs{rows})", _SPARSE_CONVERSION
        if task.is_sparse and stage.batch_size:
            outputs = "layer(inputs.index_select(0, rows))"
            conversion += "\ninputs = inputs.to_sparse_coo()"
        elif task.is_sparse:
            outputs = "SparseLinear.apply(inputs, inputs_transposed, layer.weight, layer.bias)"
            conversion += f"\n{_SPARSE_LINEAR}"
        outputs += f" + offsets{rows}" * (task.offset is not None)
        batch_weights = f", weights{rows}" * (task.weights is not None)
        step = [
            "optimizer.zero_grad()",
            f"loss = compute_loss({outputs}, targets{rows}{batch_weights})"
            + " + (l2.T * layer.weight**2).sum()" * bool(objective.l2.any()),
            "loss.backward()",
            "optimizer.step()",
        ]
        if task.solver and task.solver.name == "lbfgs":
            body = (f"    {line}" for line in (*step[:-1], "return loss"))
            step = ["def closure():", *body, "optimizer.step(closure)"]
        if objective.l1.any():
            step.append("with torch.no_grad():")
            step.append("    layer.weight -= layer.weight.clamp(-threshold, threshold)")
        if stage.batch_size:
            order = "torch.randperm(len(y), generator=generator).to(device)"
            step = [f"for rows in {order}.split({stage.batch_size}):", *(f"    {s}" for s in step)]
        optimizer = "torch.optim.SGD(layer.parameters(), lr={rate}, momentum={momentum}"
        optimizer += ", nesterov=True)" if stage.nesterov else ")"
        if task.solver:
            name, keywords = _get_optimizer_call(task.solver, stage.learning_rate)
            optimizer = scripts.format_call(f"torch.optim.{name}", "layer.parameters()", **keywords)
        training = sgd.format_stages(
            [
                {"rate": stage.learning_rate, "momentum": stage.momentum, "epochs": stage.epochs}
                for stage in result.stages
            ],
            [
                f"optimizer = {optimizer}",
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
                *sgd.format_standardization(
                    objective, "torch.from_numpy({}).to(device, dtype)", conversion
                ),
            ],
            [
                f"def compute_loss(eta, y{', weights' * (task.weights is not None)}):",
                f"    return {_format_mean_loss(task)}",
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


def _get_optimizer_call(solver: SolverSettings, learning_rate: float) -> tuple[str, dict[str, Any]]:
    """Return the class in `torch.optim` and its keywords."""
    if solver.name == "adam":
        return "Adam", {"lr": learning_rate}
    keywords = solver.to_keywords("tolerance_grad")
    if solver.tol:  # near the optimum, the change in the loss is about the squared gradient
        change = settings.round_tolerance(solver.tol**2)
        keywords.update(tolerance_change=change, line_search_fn="strong_wolfe")
    return "LBFGS", keywords


def build_layer(objective: StandardizedObjective, parameters: Array) -> Any:
    inputs, has_bias = objective.X, objective.task.intercept
    layer = torch.nn.Linear(objective.term_count, 1, has_bias, inputs.device, inputs.dtype)
    torch.nn.utils.vector_to_parameters(objective.to_tensor(parameters), layer.parameters())
    return layer


def convert_penalty(objective: StandardizedObjective, penalty: Array) -> Any:
    """Return the coefficients' entries of `penalty` as a tensor, or None if all are zero."""
    return objective.to_tensor(penalty[: objective.term_count]) if penalty.any() else None


def build_loss_function(task: Task) -> Any:
    """Return (eta, y, weights) -> the mean loss, from the text that the script prints."""
    source = f"lambda eta, y, weights: {_format_mean_loss(task)}"
    return eval(source, _NAMESPACE)


def _format_mean_loss(task: Task) -> str:
    """Return the source text of the mean loss in `eta`, `y` and `weights`."""
    function = _BUILT_IN_LOSSES.get(task.model.family)
    if function and task.weights is None:
        return f"F.{function}(eta, y)"
    if function:
        return f'(weights * F.{function}(eta, y, reduction="none")).mean()'
    losses = sgd.format_row_loss(task, "torch")
    return f"({losses}).mean()" if task.weights is None else f"(weights * ({losses})).mean()"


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
