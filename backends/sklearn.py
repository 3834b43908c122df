"""scikit-learn's linear models."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn import linear_model

from regbench.backends import scripts, settings
from regbench.backends.versions import require_version
from regbench.families import GAMMA, GAUSSIAN, LOGISTIC, POISSON, TWEEDIE
from regbench.penalties import convert_to_parameters
from regbench.protocol import Backend, Fit, SolverControl, Task, Unsupported

_MIN_SWEEPS, _MAX_SWEEPS = 1000, 100_000  # the minimum is scikit-learn's default
_MAX_CHOLESKY_TERMS = 1000  # for a sparse X: beyond it, solvers without a Hessian matrix are faster
_LEAST_SQUARES_ESTIMATORS = {
    "ols": "LinearRegression",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "elastic-net": "ElasticNet",
}
_GLM_ESTIMATORS = {
    LOGISTIC: "LogisticRegression",
    POISSON: "PoissonRegressor",
    GAMMA: "GammaRegressor",
    TWEEDIE: "TweedieRegressor",
}
_DIRECT_METHODS = {
    "LinearRegression": "SVD of the centred columns",
    "Ridge": "Cholesky factorisation",
}
_SOLVERS: dict[str, SolverControl] = {
    **dict.fromkeys(("cholesky", "svd"), "none"),
    **dict.fromkeys(("lsqr", "sparse_cg", "cyclic", "random", "lbfgs", "newton-cg"), "tol"),
    **dict.fromkeys(("newton-cholesky", "newton-cd", "newton-cd-gram", "sag", "saga"), "tol"),
}


class Sklearn(Backend):
    """`defaults=True` is the estimator as it comes, with only a requested penalty set.

    `defaults=solver` also removes the L2 penalty that the GLM estimators have by default.
    """

    libraries: tuple[str, ...] = ("scikit-learn", "scipy")
    models: tuple[str, ...] = settings.list_models([GAUSSIAN, *_GLM_ESTIMATORS], [GAUSSIAN])
    weighted = True
    supports_offset = True
    supports_glm_l1 = True
    supports_sparse = True
    copies = 2.2
    solvers = _SOLVERS
    module: Any = linear_model

    def __init__(self, defaults: bool | str = False) -> None:
        self.uses_default_penalty = defaults != "solver" and settings.parse_boolean_option(
            "defaults", defaults
        )
        self.uses_default_solver = self.uses_default_penalty or defaults == "solver"

    def list_solvers(self, task: Task) -> list[str]:
        """`liblinear` penalises the intercept, and Ridge's `lbfgs` needs `positive=True`."""
        name, has_l1 = _get_estimator_name(task), bool(task.model.penalty.l1)
        if name == "Ridge" and task.is_sparse:  # the others cannot fit an intercept
            return ["lsqr", "sparse_cg", *["sag", "saga"] * (not task.intercept)]
        if name == "Ridge":
            return ["cholesky", "svd", "lsqr", "sparse_cg", "sag", "saga"]
        if task.model.family.is_least_squares:
            return ["cyclic", "random"] * (name != "LinearRegression")
        # The Hessian is a matrix of terms × terms in newton-cholesky and newton-cd-gram.
        has_hessian = task.X.shape[1] <= settings.MAX_GRAM_TERMS
        names = ["lbfgs", "newton-cg", *["newton-cholesky"] * has_hessian] * (not has_l1)
        if "l1_ratio" in linear_model.PoissonRegressor().get_params():  # from version 1.10
            names += ["newton-cd", *["newton-cd-gram"] * has_hessian]
        elif not task.model.family.is_binary:
            names = [name for name in names if name != "newton-cg"]
        return names + [*["sag"] * (not has_l1), "saga"] * task.model.family.is_binary

    def _choose_arguments(self, task: Task, name: str) -> dict[str, Any]:
        """Return the keywords for the constructor of the estimator class `name`."""
        penalty, is_least_squares = task.model.penalty, task.model.family.is_least_squares
        keywords = {}
        if penalty or is_least_squares or not self.uses_default_penalty:
            defaults = getattr(self.module, name)().get_params()
            keywords = convert_to_parameters(
                penalty, task.total_weight, f"sklearn.{name}", defaults
            )
        if keywords.get("C") == np.inf:  # before version 1.10; a script cannot spell it as inf
            keywords["C"] = 1e300
        if task.model.family.parameter_name == "power":
            keywords["power"] = task.model.family.parameter
        if not task.intercept:
            keywords["fit_intercept"] = False
        if solver := task.solver:
            keywords["selection" if solver.name in ("cyclic", "random") else "solver"] = solver.name
            keywords.update({"random_state": 0} if solver.name in ("sag", "saga", "random") else {})
            return {**keywords, **(solver.to_keywords() if _SOLVERS[solver.name] == "tol" else {})}
        if self.uses_default_solver or _get_direct_method(task):
            return keywords
        if name in _DIRECT_METHODS:  # a sparse X is solved by LSQR
            require_version("scikit-learn", sklearn.__version__, "1.7", "a sparse X")
            lsqr = {"solver": "lsqr", "max_iter": _MAX_SWEEPS} if name == "Ridge" else {}
            return {
                **keywords,
                **lsqr,
                "tol": settings.round_tolerance(np.finfo(task.X.dtype).eps),
            }
        if is_least_squares:  # the default tol, 1e-4, leaves errors near 2e-3
            return {**keywords, **_choose_stopping_rule(task)}
        # L-BFGS, the default, also stops on the loss's change, which limits its accuracy.
        require_version("scikit-learn", sklearn.__version__, "1.2", "solver='newton-cholesky'")
        tolerance = settings.compute_gradient_tolerance(task)
        if task.is_sparse and task.X.shape[1] > _MAX_CHOLESKY_TERMS:
            require_version("scikit-learn", sklearn.__version__, "1.10", "a GLM on a wide sparse X")
            if penalty.l1:  # the default may be newton-cd-gram
                return {**keywords, "solver": "newton-cd", "tol": tolerance}
            # Its steps are inexact, so the last one does not overshoot `tol` by many digits.
            return {
                **keywords,
                "solver": "newton-cg",
                "tol": settings.round_tolerance(tolerance / 10),
            }
        if penalty.l1:  # the default solver is then Newton's method with coordinate descent
            return {**keywords, "tol": tolerance}
        return {**keywords, "solver": "newton-cholesky", "tol": tolerance}

    def load(self, task: Task) -> tuple[Task, Any, dict[str, Any]]:
        name, family = _get_estimator_name(task), task.model.family
        if task.offset is not None and not settings.get_variance_power(family):
            raise Unsupported(f"{name} takes no offset")
        if task.model.penalty.l1 and not family.is_least_squares:
            require_version("scikit-learn", sklearn.__version__, "1.10", "an L1 penalty in a GLM")
            if self.uses_default_solver and len(task.y) >= task.X.shape[1]:
                settings.require_small_gram(task, "its default solver, newton-cd-gram,")
        if task.model.penalty.l1:
            task = settings.convert_to_csc(task)
        keywords = self._choose_arguments(_convert_offset_to_weights(task), name)
        return task, getattr(self.module, name)(**keywords), keywords

    def fit(self, data: tuple[Task, Any, dict[str, Any]]) -> Fit:
        task, estimator = _convert_proportions(_convert_offset_to_weights(data[0])), data[1]
        estimator.fit(task.X, task.y, sample_weight=task.weights)
        iteration_count = getattr(estimator, "n_iter_", None)  # None if it is not reported
        converged = iteration_count is None or np.max(iteration_count) < (
            estimator.max_iter or np.inf
        )
        if task.model.family.is_binary:  # a classifier has a row of coefficients for each class
            return Fit(estimator.intercept_[0], estimator.coef_[0], converged)
        return Fit(estimator.intercept_, estimator.coef_, converged)

    def describe(self, data: tuple[Task, Any, dict[str, Any]], fit: Fit) -> Fit:
        task, estimator, keywords = data
        name, family = _get_estimator_name(task), task.model.family
        arguments = _format_fit_arguments(task)
        call = f"{scripts.format_call(name, **keywords)}.fit({arguments})"
        index = "[0]" if family.is_binary else ""
        code = scripts.join_script(
            [
                "import numpy as np" * ("np." in arguments),
                "from scipy import sparse" * ("sparse." in arguments),
                f"from {self.module.__name__} import {name}",
            ],
            [
                scripts.format_dtype_conversion(task),
                f"model = {call}",
                f"intercept, coef = model.intercept_{index}, model.coef_{index}",
            ],
        )
        r2 = estimator.score(task.X, task.y, task.weights) if family.is_least_squares else None
        method = f"{name}, {self.describe_algorithm(task, estimator)}"
        parameters = settings.omit_default_arguments(type(estimator), keywords)
        fit = replace(fit, estimator=f"sklearn.{name}", parameters=parameters)
        return replace(fit, r2=r2, translation=call, method=method, code=code)

    def describe_algorithm(self, task: Task, estimator: Any) -> str:
        if task.solver:  # Ridge falls back to the SVD for a singular matrix
            count = getattr(estimator, "n_iter_", None)
            name = getattr(estimator, "solver_", task.solver.name)
            return str(name) if count is None else f"{name}, {np.max(count)} iterations"
        if direct_method := _get_direct_method(task):
            # Ridge falls back to the SVD for a singular matrix.
            return "SVD" if getattr(estimator, "solver_", "") == "svd" else direct_method
        if _get_estimator_name(task) in _DIRECT_METHODS:
            return str(getattr(estimator, "solver_", "lsqr"))
        glm_solver = (
            "the default solver" if self.uses_default_solver else getattr(estimator, "solver", "")
        )
        if task.model.penalty.l1:
            glm_solver = "Newton's method with coordinate descent"
        algorithm = "coordinate descent" if task.model.family.is_least_squares else glm_solver
        return f"{algorithm}, {np.max(estimator.n_iter_)} iterations"


def _get_estimator_name(task: Task) -> str:
    family = task.model.family
    if family.is_least_squares:
        return _LEAST_SQUARES_ESTIMATORS[task.model.kind]
    if family.with_parameter(None) not in _GLM_ESTIMATORS:
        raise Unsupported(f"scikit-learn has no {family.label}")
    return family.select(_GLM_ESTIMATORS, "scikit-learn")


def _get_direct_method(task: Task) -> str | None:
    return None if task.is_sparse else _DIRECT_METHODS.get(_get_estimator_name(task))


def _convert_offset_to_weights(task: Task) -> Task:
    """Fit the rate y / exposure with the weights w exposure^(2 - p), for the variance μ^p."""
    power = settings.get_variance_power(task.model.family)
    if task.offset is None or power is None:
        return task
    factors = np.exp((2 - power) * task.offset)
    weights = factors if task.weights is None else task.weights * factors
    return replace(task, y=task.y / np.exp(task.offset), weights=weights, offset=None)


def _convert_proportions(task: Task) -> Task:
    """Give a classifier each row twice: as class 0 with weight w (1 - y), as class 1 with w y."""
    if not settings.has_proportions(task):
        return task
    weights = (
        np.array([1 - task.y, task.y]) * (1 if task.weights is None else task.weights)
    ).ravel()
    labels = np.repeat([0, 1], len(task.y))
    X = (sparse if task.is_sparse else np).vstack([task.X, task.X])
    return replace(task, X=X, y=labels, weights=weights)


def _format_fit_arguments(task: Task) -> str:
    """Format the arguments of `fit`, with the two conversions above."""
    factor = "w * " * (task.weights is not None)
    if settings.has_proportions(task):
        weights = f"np.append({factor}(1 - y), {factor}y)"
        module = "sparse" if task.is_sparse else "np"
        return f"{module}.vstack([X, X]), np.repeat([0, 1], len(y)), sample_weight={weights}"
    if task.offset is not None:
        power = settings.get_variance_power(task.model.family)
        exponent = "offset" if power == 1 else f"(2 - {power!r}) * offset"
        return f"X, y / np.exp(offset), sample_weight={factor}np.exp({exponent})"
    return "X, y, sample_weight=w" if factor else "X, y"


def _choose_stopping_rule(task: Task) -> dict[str, Any]:
    """Return `tol` and `max_iter` for the coordinate descent.

    `tol` bounds the last step and the duality gap. The gap's rounding error is about eps times the
    ratio of the columns' scales, so `tol` rises with that ratio, but at most tenfold, because a
    larger step leaves too large an error. The gap may then be unattainable, so `max_iter` is
    2 κ log(1 / tol), which suffices for a correlation matrix with the condition number κ.
    """
    tolerance = settings.get_relative_tolerance(task)
    row_count, term_count = task.X.shape
    if term_count > 500 or task.is_sparse:
        return {"tol": tolerance, "max_iter": _MAX_SWEEPS}
    rows = slice(None, None, 1 + row_count // 10_000)
    sample = settings.center_and_weight_rows(task, task.X[rows], rows)
    scales = settings.compute_column_rms(sample)
    if not (np.isfinite(scales).all() and scales.all()):
        return {"tol": tolerance, "max_iter": _MAX_SWEEPS}
    rounding_error = 4 * float(np.finfo(task.X.dtype).eps) * scales.max() / scales.min()
    tolerance = settings.round_tolerance(np.clip(rounding_error, tolerance, 10 * tolerance))
    sample /= scales
    sweeps = -2 * np.linalg.cond(sample.T @ sample) * np.log(tolerance)
    return {"tol": tolerance, "max_iter": int(np.clip(sweeps, _MIN_SWEEPS, _MAX_SWEEPS))}
