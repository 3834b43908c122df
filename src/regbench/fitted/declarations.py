"""What a fitted model declares about itself, with one table for each library."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from regbench.fitted import frameworks

_ESTIMATOR_LIBRARIES = ("sklearn", "glum", "skglm")


def identify_estimator(model: Any) -> tuple[str, dict[str, Any]]:
    """Return `Fit.estimator` and `Fit.parameters`, which are empty if the library is unknown.

    A pipeline is identified by its final step, and a subclass by the library's class.
    """
    if frameworks.is_statsmodels_result(model):
        return _identify_statsmodels_result(model)
    estimator = frameworks.get_final_step(model)[1]
    for cls in type(estimator).__mro__:
        library = cls.__module__.partition(".")[0]
        if library in _ESTIMATOR_LIBRARIES and "__init__" in vars(cls):  # not a mixin
            return f"{library}.{cls.__name__}", _select_nondefault_arguments(cls, vars(estimator))
    return "", {}


def _identify_statsmodels_result(result: Any) -> tuple[str, dict[str, Any]]:
    """Only a maximum-likelihood result records the arguments of its fit."""
    is_regularized = type(result).__name__.startswith(("Regularized", "L1"))
    is_refitted = getattr(result, "method", None) == "elastic_net"
    method = "fit_regularized" if is_regularized or is_refitted else "fit"
    settings = getattr(result, "mle_settings", {})
    # The other settings, such as `start_params`, are filled in by statsmodels.
    arguments = {"method": settings.get("optimizer"), "maxiter": settings.get("maxiter")}
    arguments = {name: value for name, value in arguments.items() if value is not None}
    name = f"statsmodels.{type(result.model).__name__}.{method}".removesuffix(".fit")
    return name, _select_nondefault_arguments(getattr(result.model, method), arguments)


def _select_nondefault_arguments(
    function: Callable[..., Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `arguments` that differ from the defaults of `function`, as plain values."""
    defaults = {p.name: p.default for p in inspect.signature(function).parameters.values()}
    values = {name: _convert_to_plain(arguments[name]) for name in defaults if name in arguments}
    return {k: value for k, value in values.items() if value != _convert_to_plain(defaults[k])}


def _convert_to_plain(value: Any) -> bool | int | float | str | None:
    """Replace any other value by its type's name, because it may hold data or fail to unpickle."""
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain else type(value).__name__
