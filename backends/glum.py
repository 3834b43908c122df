"""glum's `GeneralizedLinearRegressor`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from glum import GeneralizedLinearRegressor

from regbench import families
from regbench.backends import scripts, settings
from regbench.protocol import Fit, SolverControl, Task

# glum's `family` and `link`. Its negative binomial parameter is 1 / θ.
_FAMILIES = {
    families.GAUSSIAN: ("normal", "auto"),
    families.LOGISTIC: ("binomial", "auto"),
    families.CLOGLOG: ("binomial", "cloglog"),
    families.POISSON: ("poisson", "auto"),
    families.GAMMA: ("gamma", "auto"),
    families.GAMMA_INVERSE: ("gamma", "tweedie (2)"),
    families.TWEEDIE: ("tweedie ({parameter!r})", "auto"),
    families.NEGATIVE_BINOMIAL: ("negative.binomial ({reciprocal!r})", "auto"),
}
_SOLVERS: dict[str, SolverControl] = {
    "closed-form": "none",
    **dict.fromkeys(("irls-ls", "irls-cd", "lbfgs", "trust-constr"), "tol"),
}


class Glum(settings.TunedBackend):
    """`defaults=True` keeps glum's own stopping rule."""

    libraries = ("glum", "tabmat")
    models = settings.list_models(_FAMILIES, l1_families=_FAMILIES)
    weighted = True
    supports_offset = True
    supports_glm_l1 = True
    supports_sparse = True
    solvers = _SOLVERS
    copies = 2.2

    def list_solvers(self, task: Task) -> list[str]:
        if task.model.penalty.l1:
            return ["irls-cd"]
        return [n for n in _SOLVERS if n != "closed-form" or task.model.family.is_least_squares]

    def load(self, task: Task) -> tuple[Task, dict[str, Any]]:
        settings.require_given_theta(task, "glum")
        settings.require_valid_start(task, "glum")
        settings.require_small_gram(task, "glum")
        family, link = task.model.family.select(_FAMILIES, "glum")
        if parameter := task.model.family.parameter:
            family = family.format(parameter=parameter, reciprocal=1 / parameter)
        penalty = task.model.penalty.to_mean(task.total_weight)
        keywords: dict[str, Any] = {"family": family, "alpha": penalty.alpha}
        if link != "auto":
            keywords["link"] = link
        if penalty.l1:
            keywords["l1_ratio"] = penalty.l1_ratio
        if not task.intercept:
            keywords["fit_intercept"] = False
        if task.solver:
            keywords.update(solver=task.solver.name, **task.solver.to_keywords("gradient_tol"))
        elif not self.uses_defaults:
            keywords["gradient_tol"] = settings.compute_gradient_tolerance(task)
            if not task.model.family.is_canonical:
                keywords["max_iter"] = settings.MAX_SCORING_ITERATIONS
        return settings.convert_to_csc(task), keywords

    def fit(self, data: tuple[Task, dict[str, Any]]) -> Fit:
        task, keywords = data
        model = GeneralizedLinearRegressor(**keywords)
        model.fit(task.X, task.y, sample_weight=task.weights, offset=task.offset)
        return Fit(model.intercept_, model.coef_, model.n_iter_ < model.max_iter, native=model)

    def describe(self, data: tuple[Task, dict[str, Any]], fit: Fit) -> Fit:
        task, keywords = data
        arguments = "X, y" + ", sample_weight=w" * (task.weights is not None)
        arguments += ", offset=offset" * (task.offset is not None)
        call = f"{scripts.format_call('GeneralizedLinearRegressor', **keywords)}.fit({arguments})"
        code = scripts.join_script(
            ["from glum import GeneralizedLinearRegressor"],
            [
                scripts.format_dtype_conversion(task),
                f"model = {call}",
                "intercept, coef = model.intercept_, model.coef_",
            ],
        )
        algorithm = "IRLS with coordinate descent" if keywords.get("l1_ratio") else "IRLS"
        algorithm = keywords.get("solver", algorithm)
        method = f"GeneralizedLinearRegressor, {algorithm}, {fit.native.n_iter_} iterations"
        parameters = settings.omit_default_arguments(GeneralizedLinearRegressor, keywords)
        fit = replace(fit, estimator="glum.GeneralizedLinearRegressor", parameters=parameters)
        return replace(fit, translation=call, method=method, code=code)
