"""scikit-learn's linear models."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from sklearn import linear_model

from regbench.backends import scripts, settings
from regbench.backends.versions import require_version
from regbench.protocol import MODELS, Backend, Fit, Task, Unsupported

_MIN_SWEEPS, _MAX_SWEEPS = 1000, 100_000  # the minimum is scikit-learn's default
_ALGORITHMS = {
    "ols": "SVD of the centred columns",
    "ridge": "Cholesky factorisation",
    "lasso": "coordinate descent",
    "elastic-net": "coordinate descent",
}


class Sklearn(Backend):
    """`defaults=True` is the estimator as it comes, with only a requested penalty set.

    `defaults=solver` also removes the L2 penalty that the GLM estimators have by default.
    """

    libraries: tuple[str, ...] = ("scikit-learn", "scipy")
    models: tuple[str, ...] = MODELS
    weighted = True
    supports_offset = True
    copies = 2.2
    module: Any = linear_model

    def __init__(self, defaults: bool | str = False) -> None:
        self.uses_default_penalty = defaults != "solver" and settings.parse_boolean_option(
            "defaults", defaults
        )
        self.uses_default_solver = self.uses_default_penalty or defaults == "solver"

    def _get_estimator_arguments(self, task: Task) -> tuple[str, dict[str, Any]]:
        """Return the estimator's class name and its constructor's keywords."""
        model = task.model
        name = {
            "ols": "LinearRegression",
            "ridge": "Ridge",
            "lasso": "Lasso",
            "elastic-net": "ElasticNet",
            "logistic": "LogisticRegression",
            "poisson": "PoissonRegressor",
        }[model.kind]
        keywords: dict[str, Any] = {} if model.kind == "ols" else {"alpha": model.alpha}
        if model.kind == "elastic-net":
            keywords["l1_ratio"] = model.l1_ratio
        elif model.kind == "poisson":  # its loss is a weighted mean
            weights = _get_target_and_weights(task)[1]
            keywords["alpha"] /= len(task.y) if weights is None else float(weights.sum(dtype=float))
        elif model.kind == "logistic" and not hasattr(self.module.LogisticRegression(), "alpha"):
            keywords = {"C": 1 / model.alpha if model.alpha else 1e300}  # before version 1.10
        if self.uses_default_penalty and model.loss != "squared" and not model.alpha:
            keywords = {}
        if not task.intercept:
            keywords["fit_intercept"] = False
        if self.uses_default_solver or model.kind in ("ols", "ridge"):
            return name, keywords
        if model.loss == "squared":  # the default tol, 1e-4, leaves errors near 2e-3
            keywords.update(_choose_stopping_rule(task))
        else:  # L-BFGS, the default, also stops on the loss's change, which limits its accuracy
            require_version("scikit-learn", sklearn.__version__, "1.2", "solver='newton-cholesky'")
            y, weights = _get_target_and_weights(task)
            tolerance = settings.compute_gradient_tolerance(replace(task, y=y, weights=weights))
            keywords.update(solver="newton-cholesky", tol=tolerance)
        return name, keywords

    def load(self, task: Task) -> tuple[Task, Any]:
        if task.model.kind == "logistic" and task.offset is not None:
            raise Unsupported("LogisticRegression takes no offset")
        name, keywords = self._get_estimator_arguments(task)
        return task, getattr(self.module, name)(**keywords)

    def fit(self, data: tuple[Task, Any]) -> Fit:
        task, estimator = data
        y, weights = _get_target_and_weights(task)
        estimator.fit(task.X, y, sample_weight=weights)
        is_direct = task.model.kind in ("ols", "ridge")
        converged = is_direct or np.max(estimator.n_iter_) < estimator.max_iter
        if task.model.kind == "logistic":
            return Fit(estimator.intercept_[0], estimator.coef_[0], converged)
        return Fit(estimator.intercept_, estimator.coef_, converged)

    def describe(self, data: tuple[Task, Any], fit: Fit) -> Fit:
        task, estimator = data
        name, keywords = self._get_estimator_arguments(task)
        arguments = "X, y" if task.weights is None else "X, y, sample_weight=w"
        if task.offset is not None:
            weights = "np.exp(offset)" if task.weights is None else "w * np.exp(offset)"
            arguments = f"X, y / np.exp(offset), sample_weight={weights}"
        call = f"{scripts.format_call(name, **keywords)}.fit({arguments})"
        index = "[0]" if task.model.kind == "logistic" else ""
        code = scripts.join_script(
            [
                "import numpy as np" * (task.offset is not None),
                f"from {self.module.__name__} import {name}",
            ],
            [
                scripts.format_dtype_conversion(task),
                f"model = {call}",
                f"intercept, coef = model.intercept_{index}, model.coef_{index}",
            ],
        )
        is_least_squares = task.model.loss == "squared"
        r2 = estimator.score(task.X, task.y, task.weights) if is_least_squares else None
        method = f"{name}, {self.describe_algorithm(task, estimator)}"
        parameters = settings.omit_default_arguments(type(estimator), keywords)
        fit = replace(fit, estimator=f"sklearn.{name}", parameters=parameters)
        return replace(fit, r2=r2, translation=call, method=method, code=code)

    def describe_algorithm(self, task: Task, estimator: Any) -> str:
        glm_solver = "the default solver" if self.uses_default_solver else "newton-cholesky"
        algorithm = _ALGORITHMS.get(task.model.kind, glm_solver)
        if task.model.kind == "ridge" and getattr(estimator, "solver_", "") == "svd":
            return "SVD"  # its fallback for a singular matrix
        if task.model.kind in ("ols", "ridge"):
            return algorithm
        return f"{algorithm}, {np.max(estimator.n_iter_)} iterations"


def _get_target_and_weights(task: Task) -> tuple[Any, Any]:
    """Express a Poisson offset as scikit-learn's guide does: a rate, weighted by the exposure."""
    if task.offset is None:
        return task.y, task.weights
    exposure = np.exp(task.offset)
    return task.y / exposure, exposure if task.weights is None else task.weights * exposure


def _choose_stopping_rule(task: Task) -> dict[str, Any]:
    """Return `tol` and `max_iter` for the coordinate descent.

    `tol` bounds the last step and the duality gap. The gap's rounding error is about eps times the
    ratio of the columns' scales, so `tol` rises with that ratio, but at most tenfold, because a
    larger step leaves too large an error. The gap may then be unattainable, so `max_iter` is
    2 κ log(1 / tol), which suffices for a correlation matrix with the condition number κ.
    """
    tolerance = settings.get_relative_tolerance(task)
    row_count, term_count = task.X.shape
    if term_count > 500:
        return {"tol": tolerance, "max_iter": _MAX_SWEEPS}
    rows = slice(None, None, 1 + row_count // 10_000)
    weights = None if task.weights is None else task.weights[rows]
    sample = task.X[rows].astype(float)
    sample -= np.average(sample, axis=0, weights=weights) * task.intercept
    sample *= 1.0 if weights is None else np.sqrt(weights / weights.max())[:, None]
    scales = settings.compute_column_rms(sample)
    if not (np.isfinite(scales).all() and scales.all()):
        return {"tol": tolerance, "max_iter": _MAX_SWEEPS}
    rounding_error = 4 * float(np.finfo(task.X.dtype).eps) * scales.max() / scales.min()
    tolerance = settings.round_tolerance(np.clip(rounding_error, tolerance, 10 * tolerance))
    sample /= scales
    sweeps = -2 * np.linalg.cond(sample.T @ sample) * np.log(tolerance)
    return {"tol": tolerance, "max_iter": int(np.clip(sweeps, _MIN_SWEEPS, _MAX_SWEEPS))}
