"""regbench's own solver on NumPy, and `numpy.linalg.lstsq` at its defaults."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from regbench.backends import scripts, settings
from regbench.protocol import MODEL_PRESETS, Backend, Fit, Task
from regbench.solvers.families import LOSSES
from regbench.solvers.kernels import NumpyKernels
from regbench.solvers.linear_model import solve_task


class ClosedForm(Backend):
    """regbench's own solver: Cholesky on a shifted Gram matrix, refined where necessary."""

    libraries: tuple[str, ...] = ("numpy",)
    models: tuple[str, ...] = settings.list_models(LOSSES)
    weighted = True
    supports_offset = True
    own_solver = True
    copies = 0.1
    engine = "numpy"  # the argument of `fit_linear_model` that selects the same kernels
    kernels = NumpyKernels()

    def start(self, device: str, threads: int) -> None:
        self.kernels = type(self.kernels)(threads)

    def fit(self, data: Task) -> Fit:
        intercept, coef, converged, method, theta = solve_task(data, self.kernels)
        return Fit(intercept, coef, converged, method=method, theta=theta)

    def describe(self, data: Task, fit: Fit) -> Fit:
        translation = ""
        if data.model.family.is_least_squares and data.model.penalty:
            translation = "(XᵀWX + alpha I) b = XᵀWy, with alpha as given"
        method = f"{fit.method}, on {self.kernels.name}"
        return replace(fit, translation=translation, method=method, code=self.format_code(data))

    def format_code(self, task: Task, setup_lines: tuple[str, ...] = ()) -> str:
        """Return a script that calls `fit_linear_model`, after `setup_lines`."""
        family = task.model.family
        optional_arguments = {
            "sample_weight=w": task.weights is not None,
            f"alpha={float(task.model.alpha)!r}": task.model.alpha,
            "fit_intercept=False": not task.intercept,
            f'loss="{task.model.kind}"': not family.is_least_squares,
            f'link="{family.link}"': family.link != MODEL_PRESETS[task.model.kind].family.link,
            f"{family.parameter_name}={family.parameter}": family.parameter,
            "offset=offset": task.offset is not None,
            f'engine="{self.engine}"': self.engine != "numpy",
        }
        arguments = ["X", "y", *(text for text, is_set in optional_arguments.items() if is_set)]
        call = scripts.format_call("fit_linear_model", *arguments)
        return scripts.join_script(
            ["\n".join(["from regbench import fit_linear_model", *setup_lines])],
            [f"model = {call}", "intercept, coef = model.intercept, model.coef"],
        )


class Lstsq(Backend):
    """`numpy.linalg.lstsq` at its defaults."""

    libraries = ("numpy",)
    copies = 3.0

    def fit(self, data: Task) -> Fit:
        if not data.intercept:
            return Fit(0.0, np.linalg.lstsq(data.X, data.y, rcond=None)[0])
        design = np.column_stack([np.ones_like(data.y), data.X])
        solution = np.linalg.lstsq(design, data.y, rcond=None)[0]
        return Fit(float(solution[0]), solution[1:])

    def describe(self, data: Task, fit: Fit) -> Fit:
        code = "intercept, coef = 0.0, np.linalg.lstsq(X, y, rcond=None)[0]\n"
        if data.intercept:
            code = (
                "design = np.column_stack([np.ones_like(y), X])\n"
                "solution = np.linalg.lstsq(design, y, rcond=None)[0]\n"
                "intercept, coef = solution[0], solution[1:]\n"
            )
        method = "numpy.linalg.lstsq, SVD with the default cut-off"
        code = f"import numpy as np\n\n{code}"
        return replace(fit, estimator="numpy.linalg.lstsq", method=method, code=code)
