"""statsmodels' `OLS`, `WLS` and `GLM`.

The calls differ much between models, so each is written once, as source text. `fit` executes the
compiled text, and `describe` reports it.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

import numpy as np

from regbench.backends import scripts, settings
from regbench.families import GAUSSIAN, LOGISTIC, POISSON
from regbench.protocol import MODEL_PRESETS, Backend, Fit, Task

_EPS = float(np.finfo(float).eps)  # statsmodels iterates in float64, whatever the input's dtype
_MAX_COORDINATE_UPDATES = 200_000  # each constructs a model object, in about 0.15 ms
# The family class of `GLM`, and the discrete model.
_GLM_CLASSES = {LOGISTIC: ("Binomial", "Logit"), POISSON: ("Poisson", "Poisson")}


@dataclass(frozen=True)
class _Call:
    """Statements that set `result` from y, the design matrix A, w and offset."""

    estimator: str  # the class, and the method if it is not `fit`
    method: str
    imports: list[str]  # statsmodels.api takes a second longer to import than these modules
    statements: list[str]
    inference: str = ""  # an expression for results with standard errors; "" for a penalised fit
    parameters: dict[str, Any] = field(default_factory=dict)


class Statsmodels(Backend):
    """`defaults=True` keeps the default stopping rules, and uses `Logit` and `Poisson` if possible.

    `zero_tol` and `maxiter` are passed to the coordinate descent.
    """

    libraries = ("statsmodels", "scipy")
    models = settings.list_models([GAUSSIAN, *_GLM_CLASSES], l1_families=[GAUSSIAN])
    weighted = True
    supports_offset = True
    copies = 4.2

    def __init__(
        self, defaults: bool = False, zero_tol: float | None = None, maxiter: int | None = None
    ) -> None:
        self.uses_defaults = settings.parse_boolean_option("defaults", defaults)
        if zero_tol is not None and not (isinstance(zero_tol, (int, float)) and zero_tol >= 0):
            raise ValueError(f"zero_tol is {zero_tol!r}; expected a non-negative number")
        if maxiter is not None and not (type(maxiter) is int and maxiter > 0):
            raise ValueError(f"maxiter is {maxiter!r}; expected a positive integer")
        overrides = {"zero_tol": zero_tol, "maxiter": maxiter}
        self.overrides = {name: value for name, value in overrides.items() if value is not None}

    def start(self, device: str, threads: int) -> None:
        import statsmodels.regression.linear_model  # noqa: F401

    def load(self, task: Task) -> tuple[Task, _Call, CodeType, dict[str, Any]]:
        if not task.model.family.is_least_squares:
            call = self._build_glm_call(task)
        elif MODEL_PRESETS[task.model.kind].default_penalty:  # even if this task's alpha is 0
            call = self._build_regularized_call(task)
        else:
            call = _build_ols_call(task)
        # `add_constant` adds nothing if a column is constant, and converts float32 to float64.
        design = np.insert(task.X, 0, 1, axis=1) if task.intercept else task.X
        variables = {"np": np, "A": design, "y": task.y, "w": task.weights, "offset": task.offset}
        exec("\n".join(call.imports), variables)
        code = compile("\n".join(call.statements), "statsmodels call", "exec")
        return task, call, code, {**variables, "clusters": task.clusters}

    def fit(self, data: tuple[Task, _Call, CodeType, dict[str, Any]]) -> Fit:
        task, _, code, variables = data
        variables = dict(variables)
        exec(code, variables)
        result = variables["result"]
        intercept = result.params[0] if task.intercept else 0.0
        converged = getattr(result, "mle_retvals", {}).get("converged", True)
        converged = converged and getattr(result, "converged", True)
        return Fit(intercept, result.params[task.intercept :], converged, native=result)

    def describe(self, data: tuple[Task, _Call, CodeType, dict[str, Any]], fit: Fit) -> Fit:
        task, call, _, variables = data
        result = fit.native
        code = scripts.join_script(
            ["import numpy as np", *call.imports],
            [
                scripts.format_dtype_conversion(task),
                scripts.format_design_matrix(task),
                *call.statements,
                scripts.format_solution_split(task, "result.params"),
                call.inference and f"stderr = {call.inference}.bse",
            ],
        )
        translation = "; ".join(call.statements).replace("result = ", "")
        fit = replace(fit, translation=translation, method=call.method, code=code)
        fit = replace(fit, estimator=f"statsmodels.{call.estimator}", parameters=call.parameters)
        if call.estimator in ("OLS", "WLS"):
            fit = replace(fit, r2=result.rsquared, r2_centred=bool(result.model.k_constant))
        if not (call.inference and fit.converged):
            return fit
        try:
            inference = eval(call.inference, {**variables, "result": result})
            return replace(fit, stderr=inference.bse, p_values=inference.pvalues)
        except (np.linalg.LinAlgError, ZeroDivisionError):  # a singular Hessian, or n = k
            return fit

    def _build_regularized_call(self, task: Task) -> _Call:
        # The objective divides the squared error by 2 Σ w for every model, including ridge.
        alpha = task.model.penalty.to_mean(task.total_weight).alpha
        model, statements = "OLS(y, A)", []
        if task.weights is not None:
            # WLS.fit_regularized makes this call, but drops `converged` from the result.
            model, statements = "OLS(root * y, root[:, None] * A)", ["root = np.sqrt(w / w.mean())"]
        keywords: dict[str, Any] = {"L1_wt": task.model.l1_ratio}
        if task.model.l1_ratio and not self.uses_defaults:
            sweep_limit = max(1000, _MAX_COORDINATE_UPDATES // (task.X.shape[1] + 1))
            keywords.update(maxiter=sweep_limit, cnvrg_tol=_compute_parameter_tolerance(task))
        if task.model.l1_ratio:
            keywords.update(self.overrides)
        alphas = f"alpha={_format_penalty_weights(task, alpha)}"
        statements += [
            f"result = {scripts.format_call(f'{model}.fit_regularized', alphas, **keywords)}"
        ]
        algorithm = "coordinate descent" if task.model.l1_ratio else "SVD"
        imports = ["from statsmodels.regression.linear_model import OLS"]
        from statsmodels.base.elastic_net import fit_elasticnet  # it has the defaults

        parameters = settings.omit_default_arguments(fit_elasticnet, {"alpha": alpha, **keywords})
        method = f"fit_regularized, {algorithm}"
        return _Call("OLS.fit_regularized", method, imports, statements, parameters=parameters)

    def _build_glm_call(self, task: Task) -> _Call:
        family, name = task.model.family.select(_GLM_CLASSES, "statsmodels")
        alpha = task.model.alpha
        offset = ", offset=offset" * (task.offset is not None)
        if self.uses_defaults and not alpha and task.weights is None:
            imports = [f"from statsmodels.discrete.discrete_model import {name}"]
            statement = f"result = {name}(y, A{offset}).fit(disp=False)"
            return _Call(
                name, f"{name}, Newton's method", imports, [statement], _format_refit(task)
            )
        imports = [
            f"from statsmodels.genmod.families import {family}",
            "from statsmodels.genmod.generalized_linear_model import GLM",
        ]
        arguments = f"y, A, {family}(){offset}"
        arguments += ", var_weights=w" * (task.weights is not None)
        if not alpha:
            # IRLS stops on the absolute change in the deviance, whose scale is Σ w y.
            scale = task.total_weight * float(np.average(task.y, weights=task.weights)) or 1.0
            tolerance = settings.round_tolerance(max(1e-6 * task.rtol, 64 * _EPS) * scale)
            keywords = {} if self.uses_defaults else {"tol": tolerance}
            statement = scripts.format_call(f"result = GLM({arguments}).fit", **keywords)
            return _Call("GLM", "GLM, IRLS", imports, [statement], _format_refit(task), keywords)
        if self.uses_defaults:
            alphas = _format_penalty_weights(task, alpha / len(task.y))
            statement = f"result = GLM({arguments}).fit_regularized(alpha={alphas}, L1_wt=0)"
            name, keywords = "GLM.fit_regularized", {"alpha": alpha / len(task.y), "L1_wt": 0}
            return _Call(name, f"{name}, BFGS", imports, [statement], parameters=keywords)
        # fit_regularized(L1_wt=0) runs BFGS to a gradient of 1e-5, and has no tolerance parameter.
        imports += [
            "from statsmodels.base._penalized import PenalizedMixin",
            "from statsmodels.base._penalties import L2",
            "class PenalizedGLM(PenalizedMixin, GLM): pass",
        ]
        statements = [
            f"start = GLM({arguments}).fit(maxiter=3).params",
            f"penalty = L2(weights={_format_penalty_weights(task, alpha / 2)})",
            f"model = PenalizedGLM({arguments}, penal=penalty, pen_weight=1)",
            "result = model.fit(method='newton', start_params=start)",
        ]
        method = "GLM with PenalizedMixin, Newton's method"
        return _Call("GLM", method, imports, statements, parameters={"method": "newton"})


def _build_ols_call(task: Task) -> _Call:
    name, arguments = ("OLS", "y, A") if task.weights is None else ("WLS", "y, A, weights=w")
    inference = "result"
    if task.cov_type != "nonrobust":
        groups = f", groups={_format_groups(task)}" if task.cov_type == "cluster" else ""
        inference += f".get_robustcov_results({task.cov_type!r}, use_t=True{groups})"
    imports = [f"from statsmodels.regression.linear_model import {name}"]
    statement = f"result = {name}({arguments}).fit()"
    return _Call(name, f"{name}, pseudoinverse", imports, [statement], inference)


def _format_refit(task: Task) -> str:
    """Refit from the solution, because IRLS takes the covariance from the previous iterate."""
    arguments = f"result.params, cov_type={task.cov_type!r}, disp=False"
    if task.cov_type == "cluster":
        arguments += f", cov_kwds={{'groups': {_format_groups(task)}}}"
    return f"result.model.fit({arguments})"


def _format_groups(task: Task) -> str:
    is_one_way = task.clusters is not None and task.clusters.shape[1] == 1
    return "clusters[:, 0]" if is_one_way else "clusters"


def _format_penalty_weights(task: Task, weight: float) -> str:
    """Format one weight per column of A. A scalar would also penalise the intercept."""
    return f"np.array({'[0] + ' * task.intercept}[{weight!r}] * {task.X.shape[1]})"


def _compute_parameter_tolerance(task: Task) -> float:
    """Return `cnvrg_tol`, the absolute change in any parameter at which the descent stops.

    Parameter j has the scale std(y) / std(column j), and a rounding error of about
    eps rms(y) / rms(column j). The tolerance is rtol / 10⁴ of the smallest scale, or a fraction
    of its standard error if that is less. It stays above the rounding error of every parameter
    that the L1 penalty does not hold at zero.
    """
    y_rms = float(settings.compute_column_rms(task.y[:, None])[0])
    column_rms = settings.compute_column_rms(task.X)
    y_std = float(task.y.std(dtype=float)) if task.intercept else y_rms
    column_std = task.X.std(axis=0, dtype=float) if task.intercept else column_rms
    can_be_active = column_std * y_std > task.model.penalty.l1
    if not (y_rms and (task.intercept or can_be_active.any())):
        return 1e-10  # every parameter is zero
    intercept_scale = [1.0] * task.intercept
    largest = max([*column_std[can_be_active], *intercept_scale])
    smallest = min([*column_rms[can_be_active], *intercept_scale])
    stderr_tolerance = settings.STDERR_FRACTION * settings.estimate_relative_stderr(task)
    tolerance = max(
        min(1e-4 * task.rtol, stderr_tolerance) * y_std / largest, 16 * _EPS * y_rms / smallest
    )
    return settings.round_tolerance(tolerance)
