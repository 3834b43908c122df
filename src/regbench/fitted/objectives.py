"""Read the objective that a model declares, with one table for each estimator library."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.arrays import convert_to_plain
from regbench.fitted import frameworks, onnx_sessions
from regbench.fitted.declarations import DeclaredFamily, ModelDeclaration, convert_variance_power
from regbench.fitted.identification import identify_estimator, iter_estimators
from regbench.fitted.statsmodels_results import read_statsmodels_declaration
from regbench.penalties import DEFAULT_PENALTIES, Penalty, convert_from_parameters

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
_GLUM_LINKS = {0: "identity", 1: "log", 2: "inverse"}  # by the power of a TweedieLink
_SKGLM_FAMILIES = {
    **dict.fromkeys(("Quadratic", "WeightedQuadratic"), _GAUSSIAN),
    "Logistic": _BINOMIAL,
    "Poisson": ("poisson", None),
    "Gamma": ("gamma", "log"),
}
_SKGLM_L1_RATIOS = {"L1": 1.0, "L2": 0.0, "L1_plus_L2": None}  # None: the penalty has its own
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
_PENALTY_SETTINGS = dict.fromkeys(("P1", "P2"), ("identity", None))
# Their names do not suggest the penalty that they apply by default.
_IMPLICITLY_PENALIZED = ("LogisticRegression", "PoissonRegressor", "GammaRegressor", "Tweedie")


def read_declaration(model: Any) -> ModelDeclaration:
    """Read a statsmodels result, an estimator, a pipeline, a search or a bound method of one."""
    if frameworks.is_statsmodels_result(model):
        return read_statsmodels_declaration(model)
    if frameworks.is_own_model(model):
        own, family = model.model, model.model.family
        return ModelDeclaration(
            family.name,
            family.link,
            penalty=own.penalty,
            intercept=model.fit_intercept,
            family_parameter=None if own.estimates_theta else family.parameter,
            standardize=own.standardize,
            estimator=model,
        )
    if onnx_sessions.is_session(model):  # only a classifier has labels beside its scores
        is_classifier = len(onnx_sessions.list_output_names(model)) == 2
        return ModelDeclaration("binomial", "") if is_classifier else ModelDeclaration()
    *wrappers, estimator = iter_estimators(model.__self__ if inspect.ismethod(model) else model)
    name = identify_estimator(estimator)[0]
    attributes = dict(getattr(estimator, "__dict__", {}))
    (family, link, parameter), penalty = read_objective(name, estimator, attributes)
    classes = getattr(estimator, "classes_", None)
    if classes is not None and len(classes) != 2:
        return ModelDeclaration("multinomial")
    declaration = ModelDeclaration(
        family or (None if classes is None else "binomial"),
        link if family or classes is None else "",  # another classifier may have any link
        family_parameter=parameter,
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
    scaling = s if isinstance(s := attributes.get("intercept_scaling"), (int, float)) and s else 1
    # With more dimensions, `n_iter_` describes the folds of a cross-validation.
    iteration_counts = np.atleast_1d(attributes.get("n_iter_", 0))
    # With tol=None, SGD always runs `max_iter` epochs.
    limit = None if attributes.get("tol", 0) is None else attributes.get("max_iter")
    return replace(
        declaration,
        penalty=penalty,
        has_default_penalty=is_default and name.split(".")[1].startswith(_IMPLICITLY_PENALIZED),
        averages_over_rows=name.startswith("sklearn.SGD"),
        intercept=intercept,
        intercept_penalty=(intercept and attributes.get("solver") == "liblinear") / scaling,
        class_weights=class_weights,
        standardize=bool(attributes.get("scale_predictors")),
        converged=not (limit and iteration_counts.tolist() == [limit]),
        # LinearRegression has `rank_` only after a dense fit, and RidgeCV iterates only with `cv`.
        is_direct="rank_" in attributes
        or attributes.get("solver_") in ("cholesky", "svd")
        or (name == "sklearn.RidgeCV" and attributes["cv"] is None),
        formula=attributes["formula"] if isinstance(attributes.get("formula"), str) else None,
    )


def read_objective(
    name: str, estimator: Any, attributes: dict[str, Any]
) -> tuple[DeclaredFamily, Penalty | None]:
    """Return the family and the penalty of the class `name`, and normalise its `attributes`."""
    name = re.sub("(CV|IC)$", "", name)
    family: DeclaredFamily = (None, None, None)
    if name in _ESTIMATOR_FAMILIES:
        family = (*_ESTIMATOR_FAMILIES[name], None)
    if name == "sklearn.TweedieRegressor":
        link = {"auto": "log" if estimator.power > 0 else "identity"}.get(estimator.link)
        family = convert_variance_power(estimator.power, link or estimator.link)
    elif name.startswith("glum."):
        family = _read_glum_family(estimator.family_instance, estimator.link_instance)
        # After a search along a path, `coef_` is that of the last alpha.
        attributes["alpha"] = (
            np.ravel(attributes.get("_alphas", attributes.get("alpha", 0)))[-1] or 0
        )
    elif name == "skglm.GeneralizedLinearEstimator":
        loss, norm = type(estimator.datafit).__name__, type(estimator.penalty).__name__
        if loss not in _SKGLM_FAMILIES or norm not in _SKGLM_L1_RATIOS:
            return family, None
        family = (*_SKGLM_FAMILIES[loss], None)
        attributes.update(
            l1_ratio=_SKGLM_L1_RATIOS[norm], **getattr(estimator.solver, "__dict__", {})
        )
        attributes.update(vars(estimator.penalty))
    elif name == "sklearn.BayesianRidge" and "lambda_" in attributes:  # two precisions
        return family, Penalty(float(estimator.lambda_ / estimator.alpha_))
    elif name == "sklearn.LinearRegression":
        return family, Penalty()
    # Cross-validation stores its choices in these attributes. `C_` is that of scikit-learn 1.9.
    names = [key for key in ("C", "alpha", "l1_ratio") if f"{key}_" in attributes]
    chosen = {key: np.ravel(attributes[f"{key}_"])[0] for key in names}
    parameters = {"alpha": None, **attributes, **chosen}
    return family, convert_from_parameters(name, parameters) if family[0] else None


def _read_glum_family(distribution: Any, link: Any) -> DeclaredFamily:
    name = type(distribution).__name__.removesuffix("Distribution").lower()
    link_name = type(link).__name__.removesuffix("Link").lower()
    link_name = _GLUM_LINKS.get(getattr(link, "power", -1), link_name)
    if name == "tweedie":
        return convert_variance_power(distribution.power, link_name)
    if name == "negativebinomial":  # glum's theta is 1 / θ
        return "negative-binomial", link_name, 1 / float(str(distribution.theta))
    return "gaussian" if name == "normal" else name, link_name, None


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
