"""Express a problem's objective as the parameters of an unfitted estimator."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from typing import Any

from regbench import families
from regbench.families import Family
from regbench.fitted.identification import identify_estimator
from regbench.fitted.objectives import read_objective
from regbench.penalties import convert_to_parameters
from regbench.protocol import MODEL_PRESETS, Model

_VARIANCE_POWERS = {families.GAUSSIAN: 0, families.POISSON: 1, families.GAMMA: 2}
_GLUM_FAMILIES: dict[Family, Callable[[Any], dict[str, str]]] = {  # from the power or θ
    families.GAUSSIAN: lambda _: {"family": "normal"},
    families.LOGISTIC: lambda _: {"family": "binomial"},
    families.CLOGLOG: lambda _: {"family": "binomial", "link": "cloglog"},
    families.POISSON: lambda _: {"family": "poisson"},
    families.GAMMA: lambda _: {"family": "gamma"},
    families.TWEEDIE: lambda power: {"family": f"tweedie({power})"},
    families.NEGATIVE_BINOMIAL: lambda theta: {"family": f"negative.binomial({1 / (theta or 1)})"},
}
_L2_SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky", "sag")  # of scikit-learn's GLMs


def takes_alpha(model: Model) -> bool:
    """False for ordinary least squares, where a solver's `alpha` may be a learning rate."""
    return bool(MODEL_PRESETS[model.kind].default_penalty) or not model.family.is_least_squares


def get_parameters(estimator: Any) -> dict[str, Any]:
    return dict(estimator.get_params() if hasattr(estimator, "get_params") else vars(estimator))


def list_family_options(model: Model) -> dict[str, Any]:
    """Return the `link`, `power`, `theta` and `standardize` that apply, by regbench's names."""
    values: dict[str, Any] = {"standardize": model.standardize} if model.penalty else {}
    if not (family := model.family).is_least_squares:
        values.update({"link": family.link, family.parameter_name: family.parameter})
    return {name: value for name, value in values.items() if value is not None}


def translate_model(model: Model, total_weight: float, estimator: Any) -> dict[str, Any]:
    """Return `model` as values for those parameters of `estimator` that express it."""
    name, current = identify_estimator(estimator)[0], get_parameters(estimator)
    family, arguments = model.family, inspect.signature(type(estimator)).parameters
    # An attribute `theta` that is no argument of the constructor may hold the coefficients.
    values = {key: value for key, value in list_family_options(model).items() if key in arguments}
    if name.startswith("glum."):
        convert = _GLUM_FAMILIES.get(family.with_parameter(None))
        values = {"scale_predictors": True} if model.standardize else {}
        values.update(convert(family.parameter) if convert else {})
    elif name == "sklearn.TweedieRegressor":
        values = {"power": _VARIANCE_POWERS.get(family, values.get("power", estimator.power))}
    if takes_alpha(model):
        if not family.is_binary:  # only a classifier's C is 1 / alpha
            current.pop("C", None)
        values.update(convert_to_parameters(model.penalty, total_weight, name, current))
    return {key: value for key, value in values.items() if key in current}


def find_skip_reason(
    model: Model, estimator: Any, is_kept: Callable[[str], bool], is_last_step: bool = False
) -> str | None:
    """Return why a library's `estimator` cannot fit `model`, with every parameter translated.

    is_kept: whether the user set a parameter, which then keeps its value.
    is_last_step: True in a pipeline, whose other steps may standardise the columns.
    """
    estimator, name = copy.copy(estimator), identify_estimator(estimator)[0]
    if not name.startswith(estimator.fit.__module__.partition(".")[0] + "."):
        return None  # an unknown class, or a subclass with its own `fit`, may fit anything
    values = translate_model(model, 1.0, estimator)
    vars(estimator).update({key: value for key, value in values.items() if not is_kept(key)})
    attributes = {**vars(estimator), "alpha": 1.0, "C": 1.0}  # only the norm matters
    (family_name, link, _), penalty = read_objective(name, estimator, attributes)
    if family_name is None:
        return None
    if (family := families.find_family(family_name, link)) != model.family.with_parameter(None):
        return f"it fits {family.label if family else family_name}, not {model.family.label}"
    if model.estimates_theta:
        return "it does not estimate theta; give the theta option"
    if model.standardize and not (is_last_step or "scale_predictors" in values):
        return "it does not standardise the columns; put it in a pipeline after a StandardScaler"
    if model.penalty.l1 and (solver := attributes.get("solver")) in _L2_SOLVERS:
        return f"its solver {solver} takes no L1 penalty"
    if not model.penalty or penalty is None:
        return None
    own, requested = ((bool(p.l1), bool(p.l2)) for p in (penalty, model.penalty))
    return None if own == requested else f"it has no penalty with l1_ratio {model.l1_ratio:g}"
