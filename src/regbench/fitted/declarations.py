"""What a fitted model declares about itself, with one table for each library."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from regbench.families import Family, find_family
from regbench.fitted import frameworks, onnx_sessions
from regbench.penalties import DEFAULT_PENALTIES, Penalty, convert_from_parameters
from regbench.protocol import MODEL_PRESETS, Array, Model

_ESTIMATOR_LIBRARIES = ("sklearn", "glum", "skglm")
_UNDECLARED: tuple[str | None, str | None] = (None, None)
_GAUSSIAN, _BINOMIAL = ("gaussian", None), ("binomial", None)
# The family and link of each class. A class whose name ends in "CV" or "IC" shares its entry.
_ESTIMATOR_FAMILIES = {
    "sklearn.LinearRegression": _GAUSSIAN,
    "sklearn.Ridge": _GAUSSIAN,
    "sklearn.BayesianRidge": _GAUSSIAN,
    "sklearn.Lars": _GAUSSIAN,  # it declares no penalty, and has none at the end of its path
    "sklearn.Lasso": _GAUSSIAN,
    "sklearn.LassoLars": _GAUSSIAN,
    "sklearn.ElasticNet": _GAUSSIAN,
    "sklearn.SGDRegressor": _GAUSSIAN,
    "sklearn.SGDClassifier": _BINOMIAL,
    "sklearn.LogisticRegression": _BINOMIAL,
    "sklearn.PoissonRegressor": ("poisson", None),
    "sklearn.GammaRegressor": ("gamma", "log"),
    "skglm.Lasso": _GAUSSIAN,
    "skglm.ElasticNet": _GAUSSIAN,
    "skglm.SparseLogisticRegression": _BINOMIAL,
}
_TWEEDIE_FAMILIES = {0: "gaussian", 1: "poisson", 2: "gamma"}  # by power
_SKGLM_FAMILIES = {"Quadratic": _GAUSSIAN, "Logistic": _BINOMIAL, "Poisson": ("poisson", None)}
_SKGLM_L1_RATIOS = {"L1": 1.0, "L2": 0.0, "L1_plus_L2": None}  # None: the penalty has its own
STATSMODELS_FAMILIES = {  # a GLM names its own
    "OLS": _GAUSSIAN,
    "WLS": _GAUSSIAN,
    "Logit": _BINOMIAL,
    "Probit": ("binomial", "probit"),
    "Poisson": ("poisson", None),
    "NegativeBinomial": ("negativebinomial", None),
    "MNLogit": ("multinomial", None),
}
# Any other class from these modules has an objective of its own, which has no reference.
_REGRESSION_MODULES = (
    *("sklearn.linear_model", "sklearn.svm", "sklearn.discriminant_analysis", "skglm"),
    *("pyspark", "linearmodels", "lifelines", "pyfixest"),
)
# Settings that change the objective, each with the values for which it has a reference.
_SUPPORTED_SETTINGS: dict[str, tuple[Any, ...]] = {
    "loss": ("squared_error", "log_loss"),
    "refit": (True,),
    **dict.fromkeys(("positive", "early_stopping"), (False,)),
    **dict.fromkeys(("lower_bounds", "upper_bounds", "A_ineq", "monotonic_constraints"), (None,)),
}
_PENALTY_SETTINGS: dict[str, tuple[Any, ...]] = {
    "scale_predictors": (False,),
    **dict.fromkeys(("P1", "P2"), ("identity", None)),
}
# Their names do not suggest the penalty that they apply by default.
_IMPLICITLY_PENALIZED = ("LogisticRegression", "PoissonRegressor", "GammaRegressor", "Tweedie")


@dataclass(frozen=True)
class ModelDeclaration:
    """What a fitted model or its printed summary declares. None means that it does not say."""

    family_name: str | None = None  # as in `Family.name`, or one that regbench does not have
    link: str | None = None  # None for the family's usual link; "" if a table omits it
    cov_type: str | None = None
    positive_class: str | None = None  # the label whose probability a binary model predicts
    penalty: Penalty | None = None
    has_default_penalty: bool = False  # True if the user may be unaware of `penalty`
    averages_over_rows: bool = False  # True if its mean loss is divided by n, and not by Σ w
    intercept: bool | None = None
    penalizes_intercept: bool = False
    class_weights: tuple[float, float] | str | None = None  # (negative, positive), or "balanced"
    row_values: Mapping[str, Array] = field(default_factory=dict)  # "weights" and "offset"
    formula: str | None = None
    converged: bool = True
    is_direct: bool = (
        False  # True if its solver has no stopping rule, so that only rounding remains
    )
    row_count: int | None = None  # of the fitted rows with a positive weight
    unsupported: str | None = None  # the class or setting whose objective has no reference
    estimator: Any = None  # the innermost estimator, or the statsmodels result
    has_transforms: bool = False  # True if `estimator` is the final step of a pipeline
    family_parameter: float | None = None  # the power, or a θ that was fixed and not estimated

    @property
    def family(self) -> Family | None:
        return find_family(self.family_name, self.link)

    def find_model_kind(self) -> str | None:
        """Return the preset for the declared family and penalty, or None if there is none."""
        if (penalty := self.penalty) is None:
            return None
        presets = {k: p for k, (family, p) in MODEL_PRESETS.items() if family == self.family}
        if not penalty:
            return next(iter(presets), None)
        # A preset that mixes the norms takes any ratio. For L2 alone, ridge follows ols.
        kinds = [kind for kind, default in presets.items() if 0 < default.l1_ratio < 1]
        kinds += [kind for kind, default in presets.items() if default.l1_ratio == penalty.l1_ratio]
        return kinds[-1] if kinds else None

    def convert_penalty(self, row_count: int, total_weight: float) -> Model | None:
        """Return the family and penalty in regbench's convention."""
        kind, penalty = self.find_model_kind(), self.penalty
        if kind is None or penalty is None:
            return None
        if self.averages_over_rows:
            penalty = penalty.to_sum(row_count)
        convert = Penalty.to_sum if Model(kind).penalty.is_summed else Penalty.to_mean
        alpha = convert(penalty, total_weight).alpha
        return Model(kind, alpha, penalty.l1_ratio if alpha else 0.0)


def read_declaration(model: Any) -> ModelDeclaration:
    """Read a statsmodels result, an estimator, a pipeline, a search or a bound method of one."""
    if frameworks.is_statsmodels_result(model):
        return _read_statsmodels_declaration(model)
    if frameworks.is_own_model(model):
        objective = {"penalty": model.model.penalty, "intercept": model.fit_intercept}
        return ModelDeclaration(model.model.family.name, model.model.family.link, **objective)
    if onnx_sessions.is_session(model):  # only a classifier has labels beside its scores
        is_classifier = len(onnx_sessions.list_output_names(model)) == 2
        return ModelDeclaration("binomial" if is_classifier else None)
    *wrappers, estimator = _iter_estimators(model.__self__ if inspect.ismethod(model) else model)
    name = identify_estimator(estimator)[0]
    attributes = dict(getattr(estimator, "__dict__", {}))
    family, link, penalty = _read_objective(name, estimator, attributes)
    classes = getattr(estimator, "classes_", None)
    if classes is not None and len(classes) != 2:
        return ModelDeclaration("multinomial")
    declaration = ModelDeclaration(
        family or (None if classes is None else "binomial"),
        link,
        positive_class=None if classes is None else str(classes[1]),
        unsupported=_find_unsupported(estimator, attributes, family, penalty),
        estimator=estimator,
        has_transforms=any(hasattr(wrapper, "named_steps") for wrapper in wrappers),
    )
    if family is None:
        return declaration
    searched = {k.split("__")[-1] for w in wrappers for k in getattr(w, "best_params_", ())}
    is_selected = "alpha_" in attributes or bool(searched & {"alpha", "C"})
    is_default = penalty == DEFAULT_PENALTIES.get(name) and not is_selected
    class_weights = attributes.get("class_weight") or None
    if isinstance(class_weights, Mapping) and classes is not None:
        class_weights = tuple(float(class_weights.get(label, 1)) for label in classes)
    intercept = bool(attributes.get("fit_intercept", True))
    # With more dimensions, `n_iter_` describes the folds of a cross-validation.
    iteration_counts = np.atleast_1d(attributes.get("n_iter_", 0))
    limit = attributes.get("max_iter")
    return replace(
        declaration,
        penalty=penalty,
        has_default_penalty=is_default and name.split(".")[1].startswith(_IMPLICITLY_PENALIZED),
        averages_over_rows=name.startswith("sklearn.SGD"),
        intercept=intercept,
        penalizes_intercept=intercept and attributes.get("solver") == "liblinear",
        class_weights=class_weights,
        converged=not (limit and iteration_counts.tolist() == [limit]),
        # LinearRegression has `rank_` only after a dense fit, and RidgeCV iterates only with `cv`.
        is_direct="rank_" in attributes
        or attributes.get("solver_") in ("cholesky", "svd")
        or (name == "sklearn.RidgeCV" and attributes["cv"] is None),
        formula=attributes["formula"] if isinstance(attributes.get("formula"), str) else None,
    )


def _iter_estimators(model: Any) -> Iterator[Any]:
    """Yield `model`, then what each pipeline, search or threshold classifier in it delegates to."""
    yield model
    if hasattr(model, "named_steps"):
        yield from _iter_estimators(model.steps[-1][1])
    elif hasattr(model, "best_estimator_"):
        yield from _iter_estimators(model.best_estimator_)
    elif hasattr(model, "response_method") and hasattr(model, "estimator_"):
        yield from _iter_estimators(model.estimator_)


def _read_objective(
    name: str, estimator: Any, attributes: dict[str, Any]
) -> tuple[str | None, str | None, Penalty | None]:
    """Return the family, link and penalty of the class `name`, and normalise its `attributes`."""
    name = re.sub("(CV|IC)$", "", name)
    family, link = _ESTIMATOR_FAMILIES.get(name, _UNDECLARED)
    if name == "sklearn.TweedieRegressor":
        family = _TWEEDIE_FAMILIES.get(estimator.power, "tweedie")
        link = {"auto": "log" if estimator.power > 0 else "identity"}.get(estimator.link)
        link = link or estimator.link
    elif name.startswith("glum."):
        family = type(estimator.family_instance).__name__.removesuffix("Distribution").lower()
        family = _TWEEDIE_FAMILIES.get(getattr(estimator.family_instance, "power", -1), family)
        family = "gaussian" if family == "normal" else family
        link = type(estimator.link_instance).__name__.removesuffix("Link").lower()
        # After a search along a path, `coef_` is that of the last alpha.
        attributes["alpha"] = (
            np.ravel(attributes.get("_alphas", attributes.get("alpha", 0)))[-1] or 0
        )
    elif name == "skglm.GeneralizedLinearEstimator":
        loss, norm = type(estimator.datafit).__name__, type(estimator.penalty).__name__
        if loss not in _SKGLM_FAMILIES or norm not in _SKGLM_L1_RATIOS:
            return None, None, None
        family, link = _SKGLM_FAMILIES[loss]
        attributes.update(l1_ratio=_SKGLM_L1_RATIOS[norm], **vars(estimator.solver))
        attributes.update(vars(estimator.penalty))
    elif name == "sklearn.BayesianRidge" and "lambda_" in attributes:  # two precisions
        return family, link, Penalty(float(estimator.lambda_ / estimator.alpha_))
    elif name == "sklearn.LinearRegression":
        return family, link, Penalty()
    # Cross-validation stores its choices in these attributes. `C_` is that of scikit-learn 1.9.
    names = [key for key in ("C", "alpha", "l1_ratio") if f"{key}_" in attributes]
    chosen = {key: np.ravel(attributes[f"{key}_"])[0] for key in names}
    parameters = {"alpha": None, **attributes, **chosen}
    return family, link, convert_from_parameters(name, parameters) if family else None


def _find_unsupported(
    estimator: Any, attributes: Mapping[str, Any], family: str | None, penalty: Penalty | None
) -> str | None:
    name = type(estimator).__name__
    if family is None:  # a class that inherits only a mixin has no constructor from the library
        modules = [cls.__module__ for cls in type(estimator).__mro__ if "__init__" in vars(cls)]
        return name if any(module.startswith(_REGRESSION_MODULES) for module in modules) else None
    if len(np.atleast_2d(attributes.get("coef_", 0))) > 1:
        return f"{name} with several targets"
    for key, values in (_SUPPORTED_SETTINGS | (_PENALTY_SETTINGS if penalty else {})).items():
        if (value := convert_to_plain(attributes.get(key, values[0]))) not in values:
            return f"{name} with {key}={value}"
    return None


def _read_statsmodels_declaration(result: Any) -> ModelDeclaration:
    model, name = result.model, _get_statsmodels_class_name(result.model)
    unsupported = f"{name}.fit_constrained" if hasattr(result, "constraints") else None
    if np.ndim(result.params) > 1:
        unsupported = f"{name} with several targets"
    if name not in (*STATSMODELS_FAMILIES, "GLM"):
        return ModelDeclaration(*_get_statsmodels_family(model), unsupported=name)
    penalty: Penalty | None = Penalty()
    if _is_regularized(result):  # only a discrete model records its alpha, which is for the L1 norm
        alpha = getattr(result, "mle_settings", {}).get("alpha")
        penalty = None if alpha is None else Penalty(float(np.max(alpha)), 1.0)
    # patsy codes a categorical target as two columns; the first holds the successes.
    target = model.endog_names if hasattr(model, "family") else None
    level = re.search(r"\[(.*)\]$", str(target[0])) if isinstance(target, list) else None
    vectors = {k: v for k, v in vars(model).items() if isinstance(v, np.ndarray) and v.ndim == 1}
    # A GLM has `weights` too, but they are its working weights. `exposure` holds its logarithm.
    weight_names = ("var_weights", "freq_weights") if name == "GLM" else ("weights",)
    default = np.nan if name == "WLS" else 1  # NaN if `remove_data` deleted them
    weights = math.prod(vectors.get(key, default) for key in weight_names)
    offset = sum(vectors.get(key, 0) for key in ("offset", "exposure"))
    row_values = {"weights": (weights, 1), "offset": (offset, 0)}
    formula = getattr(model, "formula", None)
    status = getattr(result, "mle_retvals", None) or {}
    return ModelDeclaration(
        *_get_statsmodels_family(model),
        cov_type=get_statsmodels_cov_type(result),
        positive_class=level[1] if level else None,
        penalty=penalty,
        intercept=bool(model.k_constant),
        row_values={k: np.asarray(v) for k, (v, unit) in row_values.items() if np.any(v != unit)},
        formula=formula and re.sub(r"""\bQ\((['"])(.*?)\1\)""", r"`\2`", str(formula)),
        converged=bool(status.get("converged", getattr(result, "converged", True))),
        is_direct=name in ("OLS", "WLS") and not _is_regularized(result),
        row_count=None if model.endog is None else len(model.endog) - int(np.sum(weights == 0)),
        unsupported=unsupported,
        estimator=result,
    )


def _is_regularized(result: Any) -> bool:
    is_refitted = getattr(result, "regularized", False)
    return is_refitted or type(result).__name__.startswith(("Regularized", "L1"))


def _get_statsmodels_family(model: Any) -> tuple[str | None, str | None]:
    if family := getattr(model, "family", None):
        return type(family).__name__.lower(), type(family.link).__name__.lower()
    return STATSMODELS_FAMILIES.get(_get_statsmodels_class_name(model), _UNDECLARED)


def _get_statsmodels_class_name(model: Any) -> str:
    """Return the name of the library's class, also for a subclass of it."""
    names = (
        cls.__name__ for cls in type(model).__mro__ if cls.__module__.startswith("statsmodels")
    )
    return next(names, type(model).__name__)


def get_statsmodels_cov_type(result: Any) -> str | None:
    """Return the type of `result.cov_params()`, which can differ from `result.cov_type`."""
    model, cov_type = result.model, getattr(result, "cov_type", None)
    if not cov_type:
        return None
    frequencies = getattr(model, "freq_weights", None)  # None after `remove_data`
    if frequencies is not None and np.any(frequencies > 1):
        return f"{cov_type} with frequency weights"
    if any(np.any(getattr(model, name, 1) == 0) for name in ("weights", "var_weights")):
        return f"{cov_type} counting the rows of weight zero"
    if cov_type.upper().startswith("HC"):  # only linear models implement HC1 to HC3
        return str(cov_type.upper()) if "cov_HC0" in dir(result) else "HC0"
    family = find_family(*_get_statsmodels_family(model))
    has_unit_scale = family is not None and not family.has_dispersion
    is_scaled = has_unit_scale and cov_type == "nonrobust" and result.scale != 1
    return "quasi-likelihood" if is_scaled else str(cov_type)


def identify_estimator(model: Any) -> tuple[str, dict[str, Any]]:
    """Return `Fit.estimator` and `Fit.parameters`, which are empty if the library is unknown.

    A wrapper is identified by its innermost estimator, and a subclass by the library's class.
    """
    if frameworks.is_statsmodels_result(model):
        return _identify_statsmodels_result(model)
    *_, estimator = _iter_estimators(model)
    for cls in type(estimator).__mro__:
        library = cls.__module__.partition(".")[0]
        is_mixin = not any("__init__" in vars(base) for base in cls.__mro__[:-1])
        if library in _ESTIMATOR_LIBRARIES and not is_mixin:
            return f"{library}.{cls.__name__}", _select_nondefault_arguments(cls, vars(estimator))
    return "", {}


def _identify_statsmodels_result(result: Any) -> tuple[str, dict[str, Any]]:
    """Only a maximum-likelihood result records the arguments of its fit."""
    method = "fit_regularized" if _is_regularized(result) else "fit"
    settings = getattr(result, "mle_settings", {})
    # The other settings, such as `start_params`, are filled in by statsmodels.
    arguments = {"method": settings.get("optimizer")}
    if method == "fit":  # the default of `fit_regularized` is a placeholder
        arguments["maxiter"] = settings.get("maxiter")
    arguments = {name: value for name, value in arguments.items() if value is not None}
    name = f"statsmodels.{type(result.model).__name__}.{method}".removesuffix(".fit")
    return name, _select_nondefault_arguments(getattr(result.model, method), arguments)


def _select_nondefault_arguments(
    function: Callable[..., Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `arguments` that differ from the defaults of `function`, as plain values."""
    defaults = {p.name: p.default for p in inspect.signature(function).parameters.values()}
    values = {name: convert_to_plain(arguments[name]) for name in defaults if name in arguments}
    return {k: value for k, value in values.items() if value != convert_to_plain(defaults[k])}


def convert_to_plain(value: Any) -> bool | int | float | str | None:
    """Replace any other value by its type's name, because it may hold data or fail to unpickle."""
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain else type(value).__name__
