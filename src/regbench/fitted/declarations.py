"""What a fitted model declares about itself, with one table for each library."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from regbench.families import Family
from regbench.fitted import frameworks
from regbench.penalties import Penalty, convert_from_parameters
from regbench.protocol import MODEL_PRESETS

_ESTIMATOR_LIBRARIES = ("sklearn", "glum", "skglm")
_UNDECLARED: tuple[str | None, str | None] = (None, None)
# The family and link of each class. A class whose name ends in "CV" shares its entry.
_SKLEARN_FAMILIES = {
    "sklearn.Ridge": ("gaussian", None),
    "sklearn.Lasso": ("gaussian", None),
    "sklearn.ElasticNet": ("gaussian", None),
    "sklearn.LogisticRegression": ("binomial", None),
    "sklearn.PoissonRegressor": ("poisson", None),
    "sklearn.GammaRegressor": ("gamma", "log"),
}
_GLUM_FAMILIES = {"binomial": ("binomial", None), "poisson": ("poisson", None)}  # by `family`
STATSMODELS_FAMILIES = {  # a GLM names its own
    "OLS": ("gaussian", None),
    "WLS": ("gaussian", None),
    "Logit": ("binomial", None),
    "Probit": ("binomial", "probit"),
    "Poisson": ("poisson", None),
    "NegativeBinomial": ("negativebinomial", None),
    "MNLogit": ("multinomial", None),
}
# The attributes of a statsmodels model that have one value for each row, and the option for each.
_STATSMODELS_ROW_OPTIONS = {
    "weights": "weights",
    "var_weights": "weights",
    "freq_weights": "weights",
    "offset": "offset",
    "exposure": "offset",  # it stores log(exposure)
}


@dataclass(frozen=True)
class ModelDeclaration:
    """What a fitted model or its printed summary declares. None means that it does not say."""

    family_name: str | None = None  # as in `Family.name`, or one that regbench does not have
    link: str | None = None  # None for the family's usual link
    cov_type: str | None = None
    positive_class: str | None = None  # the label whose probability a binary model predicts
    penalty: Penalty | None = None
    row_options: Mapping[str, str] = field(default_factory=dict)  # by non-constant attribute

    @property
    def family(self) -> Family | None:
        return find_family(self.family_name, self.link)


def find_family(name: str | None, link: str | None) -> Family | None:
    """Return the first preset's family with this `name` and, if given, this `link`."""
    families = (preset.family for preset in MODEL_PRESETS.values())
    return next((f for f in families if f.name == name and link in (None, "", f.link)), None)


def read_declaration(model: Any) -> ModelDeclaration:
    """Read a statsmodels result, an estimator, a pipeline or a bound method of an estimator."""
    if frameworks.is_statsmodels_result(model):
        return _read_statsmodels_declaration(model)
    estimator = frameworks.get_final_step(model.__self__ if inspect.ismethod(model) else model)[1]
    name = identify_estimator(estimator)[0].removesuffix("CV")
    family, link = _GLUM_FAMILIES.get(str(getattr(estimator, "family", None)), _UNDECLARED)
    penalty = None
    if name in _SKLEARN_FAMILIES:
        family, link = _SKLEARN_FAMILIES[name]
        # Cross-validation has no `alpha`, and stores its choices in `alpha_` and `l1_ratio_`.
        attributes = vars(estimator)
        chosen = {k: attributes[f"{k}_"] for k in ("alpha", "l1_ratio") if f"{k}_" in attributes}
        penalty = convert_from_parameters(name, {"alpha": None, **attributes, **chosen})
    if not hasattr(estimator, "classes_"):
        return ModelDeclaration(family, link, penalty=penalty)
    if len(estimator.classes_) != 2:
        return ModelDeclaration("multinomial")
    return ModelDeclaration("binomial", positive_class=str(estimator.classes_[1]), penalty=penalty)


def _read_statsmodels_declaration(result: Any) -> ModelDeclaration:
    # patsy codes a categorical target as two columns; the first holds the successes.
    target = result.model.endog_names if hasattr(result.model, "family") else None
    level = re.search(r"\[(.*)\]$", str(target[0])) if isinstance(target, list) else None
    return ModelDeclaration(
        *_get_statsmodels_family(result.model),
        cov_type=get_statsmodels_cov_type(result),
        positive_class=level[1] if level else None,
        row_options={
            attribute: option
            for attribute, option in _STATSMODELS_ROW_OPTIONS.items()
            if len(np.unique(getattr(result.model, attribute, 0))) > 1
        },
    )


def _get_statsmodels_family(model: Any) -> tuple[str | None, str | None]:
    if family := getattr(model, "family", None):
        return type(family).__name__.lower(), type(family.link).__name__.lower()
    return STATSMODELS_FAMILIES.get(type(model).__name__, _UNDECLARED)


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

    A pipeline is identified by its final step, and a subclass by the library's class.
    """
    if frameworks.is_statsmodels_result(model):
        return _identify_statsmodels_result(model)
    estimator = frameworks.get_final_step(model)[1]
    for cls in type(estimator).__mro__:
        library = cls.__module__.partition(".")[0]
        is_mixin = not any("__init__" in vars(base) for base in cls.__mro__[:-1])
        if library in _ESTIMATOR_LIBRARIES and not is_mixin:
            return f"{library}.{cls.__name__}", _select_nondefault_arguments(cls, vars(estimator))
    return "", {}


def _identify_statsmodels_result(result: Any) -> tuple[str, dict[str, Any]]:
    """Only a maximum-likelihood result records the arguments of its fit."""
    is_regularized = type(result).__name__.startswith(("Regularized", "L1"))
    is_refitted = getattr(result, "method", None) == "elastic_net"
    method = "fit_regularized" if is_regularized or is_refitted else "fit"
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
