"""glum's `GeneralizedLinearRegressor`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from glum import GeneralizedLinearRegressor

from regbench.backends import scripts, settings
from regbench.families import GAUSSIAN, LOGISTIC, POISSON
from regbench.protocol import Backend, Fit, Task

_FAMILIES = {GAUSSIAN: "normal", LOGISTIC: "binomial", POISSON: "poisson"}


class Glum(Backend):
    """`defaults=True` keeps glum's own stopping rule."""

    libraries = ("glum", "tabmat")
    models = settings.list_models(_FAMILIES, l1_families=_FAMILIES)
    weighted = True
    supports_offset = True
    copies = 2.2

    def __init__(self, defaults: bool = False) -> None:
        self.uses_defaults = settings.parse_boolean_option("defaults", defaults)

    def load(self, task: Task) -> tuple[Task, dict[str, Any]]:
        family = task.model.family.select(_FAMILIES, "glum")
        penalty = task.model.penalty.to_mean(task.total_weight)
        keywords: dict[str, Any] = {"family": family, "alpha": penalty.alpha}
        if penalty.l1:
            keywords["l1_ratio"] = penalty.l1_ratio
        if not task.intercept:
            keywords["fit_intercept"] = False
        if not self.uses_defaults:
            keywords["gradient_tol"] = settings.compute_gradient_tolerance(task)
        return task, keywords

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
        method = f"GeneralizedLinearRegressor, {algorithm}, {fit.native.n_iter_} iterations"
        parameters = settings.omit_default_arguments(GeneralizedLinearRegressor, keywords)
        fit = replace(fit, estimator="glum.GeneralizedLinearRegressor", parameters=parameters)
        return replace(fit, translation=call, method=method, code=code)
