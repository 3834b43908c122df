"""scikit-learn on PyTorch tensors, through the array API."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn refuses to dispatch without it

import sklearn
import torch
from sklearn import linear_model

from regbench.backends import scripts, settings
from regbench.backends.torch_device import TorchBackend
from regbench.backends.versions import require_version
from regbench.penalties import convert_to_parameters
from regbench.protocol import Fit, SolverControl, Task, Unsupported

# The linear models that have a solver for tensors. It takes no L1 penalty.
_ESTIMATORS = {"ridge": "Ridge", "logistic": "LogisticRegression", "poisson": "PoissonRegressor"}
_SOLVERS: dict[str, SolverControl] = {
    "cholesky": "none",
    "svd": "none",
    "lbfgs": "tol",
    "newton-cg": "tol",
}
_LoadedData = tuple[Task, list[Any], Any, dict[str, Any]]


class SklearnOnTorch(TorchBackend):
    libraries = ("scikit-learn", "torch")
    models = tuple(_ESTIMATORS)
    weighted = True
    copies = 2.2
    solvers = _SOLVERS

    def list_solvers(self, task: Task) -> list[str]:
        return ["cholesky", "svd"] if task.model.kind == "ridge" else ["lbfgs", "newton-cg"]

    def start(self, device: str, threads: int) -> None:
        require_version("scikit-learn", sklearn.__version__, "1.10", "this backend")
        super().start(device, threads)
        sklearn.set_config(array_api_dispatch=True)

    def load(self, task: Task) -> _LoadedData:
        if settings.has_proportions(task):
            raise Unsupported("LogisticRegression takes classes, not proportions")
        name = _ESTIMATORS[task.model.kind]
        estimator_class = getattr(linear_model, name)
        keywords = convert_to_parameters(
            task.model.penalty, task.total_weight, f"sklearn.{name}", estimator_class().get_params()
        )
        if not task.intercept:
            keywords["fit_intercept"] = False
        if task.solver:
            keywords.update(task.solver.to_keywords(), solver=task.solver.name)
        elif name != "Ridge":  # L-BFGS also stops on the loss's change, which limits its accuracy
            tolerance = settings.round_tolerance(settings.compute_gradient_tolerance(task) / 10)
            keywords.update(solver="newton-cg", tol=tolerance)
        tensors = [self.to_tensor(a) for a in (task.X, task.y, task.weights) if a is not None]
        return task, tensors, estimator_class(**keywords), keywords

    def fit(self, data: _LoadedData) -> Fit:
        _, tensors, estimator, _ = data
        estimator.fit(*tensors)
        intercept = torch.as_tensor(estimator.intercept_, dtype=torch.float64).item()
        count = estimator.n_iter_  # None for a direct solver
        converged = count is None or int(torch.as_tensor(count).max()) < estimator.max_iter
        coef = self.to_numpy(estimator.coef_).ravel()
        return Fit(intercept, coef, converged, self.get_device(estimator.coef_))

    def describe(self, data: _LoadedData, fit: Fit) -> Fit:
        task, tensors, estimator, keywords = data
        name, arrays = type(estimator).__name__, ", ".join(["X", "y", "w"][: len(tensors)])
        call = f"{scripts.format_call(name, **keywords)}.fit(*tensors)"
        conversion = f'torch.tensor(a, dtype=torch.{task.X.dtype}, device="{self.device}")'
        code = scripts.join_script(
            ["import os"],
            ['os.environ["SCIPY_ARRAY_API"] = "1"'],
            ["import sklearn", "import torch", f"from sklearn.linear_model import {name}"],
            [
                "sklearn.set_config(array_api_dispatch=True)",
                f"tensors = [{conversion} for a in ({arrays})]",
                f"model = {call}",
                "intercept = " + ("model.intercept_.item()" if task.intercept else "0.0"),
                "coef = model.coef_.cpu().numpy().ravel()",
            ],
        )
        method = f"{name} on tensors, {getattr(estimator, 'solver_', estimator.solver)}"
        parameters = settings.omit_default_arguments(type(estimator), keywords)
        fit = replace(fit, estimator=f"sklearn.{name}", parameters=parameters)
        return replace(fit, translation=call, method=method, code=code)
