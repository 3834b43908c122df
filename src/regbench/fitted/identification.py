"""Identify the library class that fitted a model, and its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from regbench.arrays import convert_to_plain
from regbench.fitted import frameworks

_ESTIMATOR_LIBRARIES = ("sklearn", "glum", "skglm")


def iter_estimators(model: Any) -> Iterator[Any]:
    """Yield `model`, then what each pipeline, search or threshold classifier in it delegates to."""
    yield model
    if hasattr(model, "named_steps"):
        yield from iter_estimators(model.steps[-1][1])
    elif (wrapped := frameworks.get_wrapped_estimator(model)) is not None:
        yield from iter_estimators(wrapped)


def is_regularized(result: Any) -> bool:
    is_refitted = getattr(result, "regularized", False)
    return is_refitted or type(result).__name__.startswith(("Regularized", "L1"))


def get_statsmodels_class_name(model: Any) -> str:
    """Return the name of the library's class, also for a subclass of it."""
    names = (
        cls.__name__ for cls in type(model).__mro__ if cls.__module__.startswith("statsmodels")
    )
    return next(names, type(model).__name__)


def identify_estimator(model: Any) -> tuple[str, dict[str, Any]]:
    """Return `Fit.estimator` and `Fit.parameters`, which are empty if the library is unknown.

    A wrapper is identified by its innermost estimator, and a subclass by the library's class.
    """
    if frameworks.is_statsmodels_result(model):
        return _identify_statsmodels_result(model)
    *_, estimator = iter_estimators(model)
    for cls in type(estimator).__mro__:
        library = cls.__module__.partition(".")[0]
        is_mixin = not any("__init__" in vars(base) for base in cls.__mro__[:-1])
        if library in _ESTIMATOR_LIBRARIES and not is_mixin:
            return f"{library}.{cls.__name__}", _select_nondefault_arguments(cls, vars(estimator))
    return "", {}


def _identify_statsmodels_result(result: Any) -> tuple[str, dict[str, Any]]:
    """Only a maximum-likelihood result records the arguments of its fit."""
    method = "fit_regularized" if is_regularized(result) else "fit"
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
