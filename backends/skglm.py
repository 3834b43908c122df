"""skglm's `GeneralizedLinearEstimator`."""

from __future__ import annotations

from dataclasses import replace
from types import CodeType

from regbench.backends import scripts, settings
from regbench.families import GAMMA, GAUSSIAN, LOGISTIC, POISSON
from regbench.protocol import Fit, SolverControl, Task, Unsupported

_DATAFITS = {GAUSSIAN: "Quadratic", LOGISTIC: "Logistic", POISSON: "Poisson", GAMMA: "Gamma"}
_IMPORT = "from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers"
_SOLVERS: dict[str, SolverControl] = dict.fromkeys(("AndersonCD", "ProxNewton", "FISTA"), "tol")


class Skglm(settings.TunedBackend):
    """`defaults=True` keeps the solver's own stopping rule."""

    libraries = ("skglm", "numba")
    models = settings.list_models(_DATAFITS, l1_families=_DATAFITS)
    dtypes = ("float64",)
    weighted = True
    supports_glm_l1 = True
    supports_sparse = True
    solvers = _SOLVERS
    copies = 2.2

    def start(self, device: str, threads: int) -> None:
        self.namespace: dict[str, object] = {}
        exec(_IMPORT, self.namespace)

    def list_solvers(self, task: Task) -> list[str]:
        """AndersonCD and FISTA need a Lipschitz gradient, and FISTA has no intercept."""
        is_lipschitz = task.model.family in (GAUSSIAN, LOGISTIC)
        has_fista = is_lipschitz and not task.intercept and task.weights is None
        return [*["AndersonCD"] * is_lipschitz, "ProxNewton", *["FISTA"] * has_fista]

    def load(self, task: Task) -> tuple[Task, str, CodeType]:
        family = task.model.family
        if family not in _DATAFITS:
            raise Unsupported(f"skglm has no {family.label}")
        datafit = f"{_DATAFITS[family]}()"
        if task.weights is not None:
            if not family.is_least_squares:
                raise Unsupported("skglm takes weights only for least squares")
            datafit = "WeightedQuadratic(w)"
        if settings.has_proportions(task):
            raise Unsupported("skglm's Logistic takes class labels, and no proportions")
        keywords: dict[str, object] = {} if task.intercept else {"fit_intercept": False}
        solver = "AndersonCD" if family.is_least_squares else "ProxNewton"
        if task.solver:
            solver = task.solver.name
            keywords = {**(keywords if solver != "FISTA" else {}), **task.solver.to_keywords()}
        elif not self.uses_defaults:
            keywords.update(tol=settings.compute_gradient_tolerance(task), max_iter=100)
        penalty = task.model.penalty.to_mean(task.total_weight)
        call = scripts.format_call(
            "GeneralizedLinearEstimator",
            f"datafits.{datafit}",
            f"penalties.L1_plus_L2({float(penalty.alpha)!r}, {float(penalty.l1_ratio)!r})",
            scripts.format_call(f"solvers.{solver}", **keywords),
        )
        task = settings.convert_to_csc(task)
        return task, f"{call}.fit(X, y)", compile(f"{call}.fit(X, y)", "skglm call", "eval")

    def fit(self, data: tuple[Task, str, CodeType]) -> Fit:
        task, _, code = data
        model = eval(code, self.namespace, {"X": task.X, "y": task.y, "w": task.weights})
        converged = model.stop_crit_ <= model.solver.tol
        return Fit(model.intercept_, model.coef_.ravel(), converged, native=model)

    def describe(self, data: tuple[Task, str, CodeType], fit: Fit) -> Fit:
        call, model = data[1], fit.native
        solution = "intercept, coef = model.intercept_, model.coef_.ravel()"
        return replace(
            fit,
            translation=call,
            method=f"{type(model.solver).__name__}, {model.n_iter_} working sets",
            code=scripts.join_script([_IMPORT], [f"model = {call}", solution]),
            estimator="skglm.GeneralizedLinearEstimator",
            parameters={**vars(model.penalty), "tol": model.solver.tol},
        )
