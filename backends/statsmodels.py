"""statsmodels' `OLS`, `WLS`, `GLM` and discrete models.

The calls differ much between models, so each is written once, as source text. `fit` executes the
compiled text, and `describe` reports it.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

import numpy as np
import statsmodels

from regbench import families
from regbench.backends import scripts, settings
from regbench.backends.versions import require_version
from regbench.families import GAUSSIAN
from regbench.protocol import MODEL_PRESETS, Fit, SolverControl, SolverSettings, Task

_EPS = float(np.finfo(float).eps)  # statsmodels iterates in float64, whatever the input's dtype
_MAX_COORDINATE_UPDATES = 200_000  # each constructs a model object, in about 0.15 ms
_GLM_UPDATE_COST = 10  # of a coordinate update, relative to least squares
# The `family` argument of `GLM`, and the discrete model if there is one.
_GLM_CLASSES = {
    families.LOGISTIC: ("Binomial()", "Logit"),
    families.PROBIT: ("Binomial(links.Probit())", "Probit"),
    families.CLOGLOG: ("Binomial(links.CLogLog())", ""),
    families.POISSON: ("Poisson()", "Poisson"),
    families.GAMMA: ("Gamma(links.Log())", ""),
    families.GAMMA_INVERSE: ("Gamma()", ""),
    families.TWEEDIE: ("Tweedie(var_power={!r})", ""),
    families.NEGATIVE_BINOMIAL: ("NegativeBinomial(alpha=1 / {!r})", ""),
}
# The `method` arguments of a likelihood's `fit`, with the name of each one's tolerance.
_OPTIMIZERS = {
    "newton": "",  # `GLM.fit` does not pass `tol` on to it
    "bfgs": "gtol",
    "lbfgs": "pgtol",
    "cg": "gtol",
    "ncg": "avextol",
    "nm": "xtol",
    "powell": "ftol",
}
_MAX_DERIVATIVE_FREE_TERMS = 20  # for nm and powell
_SOLVERS: dict[str, SolverControl] = {
    **dict.fromkeys(("pinv", "qr"), "none"),
    **dict.fromkeys(("elastic_net", "IRLS"), "tol"),
    **{name: "tol" if tolerance else "none" for name, tolerance in _OPTIMIZERS.items()},
}


@dataclass(frozen=True)
class _Call:
    """Statements that set `result` from y, the design matrix A, w and offset."""

    estimator: str  # the class, and the method if it is not `fit`
    method: str
    imports: list[str]  # statsmodels.api takes a second longer to import than these modules
    statements: list[str]
    inference: str = ""  # an expression for results with standard errors; "" for a penalised fit
    parameters: dict[str, Any] = field(default_factory=dict)


class Statsmodels(settings.TunedBackend):
    """`defaults=True` keeps the default stopping rules, and uses a discrete model if possible.

    `zero_tol` and `maxiter` are passed to the coordinate descent.
    """

    libraries = ("statsmodels", "scipy")
    models = settings.list_models([GAUSSIAN, *_GLM_CLASSES], l1_families=[GAUSSIAN])
    weighted = True
    supports_offset = True
    supports_glm_l1 = True
    solvers = _SOLVERS
    copies = 4.2

    def __init__(
        self, defaults: bool = False, zero_tol: float | None = None, maxiter: int | None = None
    ) -> None:
        super().__init__(defaults)
        if zero_tol is not None and not (isinstance(zero_tol, (int, float)) and zero_tol >= 0):
            raise ValueError(f"zero_tol is {zero_tol!r}; expected a non-negative number")
        if maxiter is not None and not (type(maxiter) is int and maxiter > 0):
            raise ValueError(f"maxiter is {maxiter!r}; expected a positive integer")
        overrides = {"zero_tol": zero_tol, "maxiter": maxiter}
        self.overrides = {name: value for name, value in overrides.items() if value is not None}

    def start(self, device: str, threads: int) -> None:
        import statsmodels.regression.linear_model  # noqa: F401

    def list_solvers(self, task: Task) -> list[str]:
        model = task.model
        if model.penalty.l1:
            return ["elastic_net"]
        if model.family.is_least_squares:
            return [] if MODEL_PRESETS[model.kind].default_penalty else ["pinv", "qr"]
        excluded = ("nm", "powell") if task.X.shape[1] > _MAX_DERIVATIVE_FREE_TERMS else ()
        irls = ["IRLS"] * (not (model.alpha or model.estimates_theta))
        return irls + [name for name in _OPTIMIZERS if name not in excluded]

    def load(self, task: Task) -> tuple[Task, _Call, CodeType, dict[str, Any]]:
        if task.model.estimates_theta:
            call = self._build_negative_binomial_call(task)
        elif not task.model.family.is_least_squares:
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
        coef = result.params[task.intercept :][: task.X.shape[1]]
        theta = 1 / result.params[-1] if task.model.estimates_theta else None
        return Fit(intercept, coef, converged, native=result, theta=theta)

    def describe(self, data: tuple[Task, _Call, CodeType, dict[str, Any]], fit: Fit) -> Fit:
        task, call, _, variables = data
        result = fit.native
        index = "[:-1]" * task.model.estimates_theta  # the last parameter is 1 / θ
        code = scripts.join_script(
            ["import numpy as np", *call.imports],
            [
                scripts.format_dtype_conversion(task),
                scripts.format_design_matrix(task),
                *call.statements,
                scripts.format_solution_split(task, f"result.params{index}"),
                index and "theta = 1 / result.params[-1]",
                call.inference and f"stderr = {call.inference}.bse{index}",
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
            count = task.intercept + task.X.shape[1]
            return replace(fit, stderr=inference.bse[:count], p_values=inference.pvalues[:count])
        except (np.linalg.LinAlgError, ZeroDivisionError):  # a singular Hessian, or n = k
            return fit

    def _choose_descent_arguments(self, task: Task) -> dict[str, Any]:
        """Return the keywords of `fit_regularized`, other than `alpha`."""
        keywords: dict[str, Any] = {"L1_wt": task.model.l1_ratio}
        if not task.model.l1_ratio:
            return keywords
        if task.solver:
            keywords.update(task.solver.to_keywords("cnvrg_tol", "maxiter"))
        elif not self.uses_defaults:
            is_glm = not task.model.family.is_least_squares
            sweep_cost = (task.X.shape[1] + 1) * (_GLM_UPDATE_COST if is_glm else 1)
            keywords["maxiter"] = max(1000, _MAX_COORDINATE_UPDATES // sweep_cost)
            compute_tolerance = _compute_glm_tolerance if is_glm else _compute_parameter_tolerance
            keywords["cnvrg_tol"] = compute_tolerance(task)
        return {**keywords, **self.overrides}

    def _build_regularized_call(self, task: Task) -> _Call:
        # The objective divides the squared error by 2 Σ w for every model, including ridge.
        alpha = task.model.penalty.to_mean(task.total_weight).alpha
        model, statements = "OLS(y, A)", []
        if task.weights is not None:
            # WLS.fit_regularized makes this call, but drops `converged` from the result.
            model, statements = "OLS(root * y, root[:, None] * A)", ["root = np.sqrt(w / w.mean())"]
        keywords = self._choose_descent_arguments(task)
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

    def _build_negative_binomial_call(self, task: Task) -> _Call:
        if task.model.penalty or task.weights is not None:
            settings.require_given_theta(task, "with weights or a penalty, statsmodels")
        call = _build_discrete_call(task, "NegativeBinomial", "BFGS")
        if self.uses_defaults or task.solver:
            return call
        # The default start overflows on large columns, Newton's method alone can make 1 / θ
        # negative, and BFGS stops at a gradient of 1e-5.
        offset = ", offset=offset" * (task.offset is not None)
        statements = [
            f"poisson = GLM(y, A, Poisson(){offset}).fit()",
            "dispersion = np.sum((y - poisson.mu) ** 2 - y) / np.sum(poisson.mu**2)",
            "start = np.append(poisson.params, max(dispersion, 1e-3))",
            f"model = NegativeBinomial(y, A{offset})",
            "start = model.fit(start, maxiter=1000, disp=False, warn_convergence=False).params",
            "result = model.fit(start, method='newton', disp=False)",
        ]
        imports = [*_format_glm_imports("Poisson()"), *call.imports]
        method = f"{call.method}, then Newton's method"
        inference = _format_refit(task, method="newton")
        return _Call(call.estimator, method, imports, statements, inference)

    def _build_glm_call(self, task: Task) -> _Call:
        family, name = task.model.family.select(_GLM_CLASSES, "statsmodels")
        alpha = task.model.alpha
        # `Probit` assumes that y is 0 or 1.
        is_plain = not (alpha or task.weights is not None or settings.has_proportions(task))
        if self.uses_defaults and name and is_plain:
            return _build_discrete_call(task, name, "Newton's method")
        if "Probit" in family:
            require_version("statsmodels", statsmodels.__version__, "0.14", "links.Probit")
        imports = _format_glm_imports(family)
        arguments = f"y, A, {family.format(task.model.family.parameter)}"
        arguments += ", offset=offset" * (task.offset is not None)
        arguments += ", var_weights=w" * (task.weights is not None)
        if not alpha:
            keywords = _convert_solver(task.solver)
            if not (self.uses_defaults or task.solver):
                keywords = _choose_irls_stopping_rule(task)
            method = f"GLM, {keywords.get('method', 'IRLS')}"
            statement = scripts.format_call(f"result = GLM({arguments}).fit", **keywords)
            return _Call("GLM", method, imports, [statement], _format_refit(task), keywords)
        start = f"start = GLM({arguments}).fit(maxiter=3).params"
        if self.uses_defaults or task.model.l1_ratio:
            name, keywords = "GLM.fit_regularized", self._choose_descent_arguments(task)
            keywords["L1_wt"] = keywords["L1_wt"] or 0
            values = [f"alpha={_format_penalty_weights(task, alpha / len(task.y))}"]
            has_start = not (self.uses_defaults or task.solver)
            values += ["start_params=start"] * has_start
            call = scripts.format_call(f"GLM({arguments}).fit_regularized", *values, **keywords)
            statements = [start] * has_start + [f"result = {call}"]
            method = f"{name}, {'coordinate descent' if task.model.l1_ratio else 'BFGS'}"
            parameters = {"alpha": alpha / len(task.y), **keywords}
            return _Call(name, method, imports, statements, parameters=parameters)
        # fit_regularized(L1_wt=0) runs BFGS to a gradient of 1e-5, and has no tolerance parameter.
        imports += [
            "from statsmodels.base._penalized import PenalizedMixin",
            "from statsmodels.base._penalties import L2",
            "class PenalizedGLM(PenalizedMixin, GLM): pass",
        ]
        keywords = _convert_solver(task.solver) or {"method": "newton"}
        call = "model.fit(method='newton', start_params=start)"
        statements = [
            *[start] * (not task.solver),
            f"penalty = L2(weights={_format_penalty_weights(task, alpha / 2)})",
            f"model = PenalizedGLM({arguments}, penal=penalty, pen_weight=1)",
            f"result = {scripts.format_call('model.fit', **keywords) if task.solver else call}",
        ]
        method = "GLM with PenalizedMixin, " + (
            keywords["method"] if task.solver else "Newton's method"
        )
        return _Call("GLM", method, imports, statements, parameters=keywords)


def _convert_solver(solver: SolverSettings | None) -> dict[str, Any]:
    """Return the keywords of a likelihood's `fit`."""
    if not solver:
        return {}
    keywords = solver.to_keywords(_OPTIMIZERS.get(solver.name, "tol"), "maxiter")
    if solver.name == "lbfgs" and solver.tol:
        keywords["factr"] = 10.0  # otherwise a small change in the loss stops it before `pgtol`
    return {"method": solver.name, **keywords}


def _build_ols_call(task: Task) -> _Call:
    name, arguments = ("OLS", "y, A") if task.weights is None else ("WLS", "y, A, weights=w")
    inference = "result"
    if task.cov_type != "nonrobust":
        groups = f", groups={_format_groups(task)}" if task.cov_type == "cluster" else ""
        inference += f".get_robustcov_results({task.cov_type!r}, use_t=True{groups})"
    imports = [f"from statsmodels.regression.linear_model import {name}"]
    keywords = {"method": task.solver.name} if task.solver else {}
    statement = scripts.format_call(f"result = {name}({arguments}).fit", **keywords)
    algorithm = "QR factorisation" if keywords.get("method") == "qr" else "pseudoinverse"
    return _Call(name, f"{name}, {algorithm}", imports, [statement], inference)


def _format_glm_imports(family: str) -> list[str]:
    names = family.partition("(")[0] + ", links" * ("links" in family)
    return [
        f"from statsmodels.genmod.families import {names}",
        "from statsmodels.genmod.generalized_linear_model import GLM",
    ]


def _build_discrete_call(task: Task, name: str, algorithm: str) -> _Call:
    imports = [f"from statsmodels.discrete.discrete_model import {name}"]
    offset = ", offset=offset" * (task.offset is not None)
    keywords = _convert_solver(task.solver)
    statement = scripts.format_call(f"result = {name}(y, A{offset}).fit", **keywords, disp=False)
    algorithm = keywords.get("method", algorithm)
    return _Call(name, f"{name}, {algorithm}", imports, [statement], _format_refit(task))


def _choose_irls_stopping_rule(task: Task) -> dict[str, Any]:
    family = task.model.family
    if family.is_canonical and not family.has_dispersion:
        # IRLS stops on the absolute change in the deviance, whose scale is Σ w y.
        scale = task.total_weight * float(np.average(task.y, weights=task.weights)) or 1.0
        return {"tol": settings.round_tolerance(max(1e-6 * task.rtol, 64 * _EPS) * scale)}
    # With linear convergence, a deviance that is constant to rounding leaves errors near √eps.
    return {
        "tol_criterion": "params",
        "atol": _compute_glm_tolerance(task),
        "rtol": settings.round_tolerance(max(1e-3 * task.rtol, 64 * _EPS)),
        "maxiter": settings.MAX_SCORING_ITERATIONS,
    }


def _compute_glm_tolerance(task: Task) -> float:
    """Return the change in any parameter that moves η by at most rtol / 10⁴ of its scale."""
    eta_scale = 1 / float(task.y.mean(dtype=float)) if task.model.family.link == "inverse" else 1
    column_rms = [*settings.compute_column_rms(task.X), *[1.0] * task.intercept]
    rounding_error = 64 * _EPS / min(filter(None, column_rms), default=1)
    tolerance = max(
        1e-4 * task.rtol / (max(column_rms) or 1), min(rounding_error, 1e-4 * task.rtol)
    )
    return settings.round_tolerance(eta_scale * tolerance)


def _format_refit(task: Task, method: str = "") -> str:
    """Refit from the solution, because IRLS takes the covariance from the previous iterate."""
    arguments = f"result.params, cov_type={task.cov_type!r}, disp=False"
    arguments += f", method={method!r}" * bool(method)
    arguments += ", use_t=True" * task.model.family.has_dispersion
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
