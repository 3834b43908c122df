"""Wrap a user's function, estimator or duck-typed object as a `Backend`.

The functions import `regbench.fitted` on demand, because a `Backend` subclass needs none of it.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection
from typing import Any, cast

import numpy as np

from regbench.errors import InputError
from regbench.formatting import join_names
from regbench.protocol import Backend

_BACKEND_FORMS = (
    "a function fit(X, y), an estimator with fit(X, y) and coef_ or predict, or a Backend"
)
_UNTRAINED_NETWORK_MESSAGE = """\
{kind} does not say how it is trained. Pass a function that trains one and returns it:
    def fit(X, y):
        model = {training}
        return model
To judge a model that is already trained, call regbench.verify_model(model, X, y)."""
_FITTED_MODEL_MESSAGE = """\
it is already fitted, and a backend is fitted afresh for each problem.
To judge it as it is, call regbench.verify_model(model, X, y).
To refit it with the same parameters, pass {unfitted}."""


def check_backend_object(target: Any) -> None:
    """Raise `InputError` if `target` is a model, where a way to fit one is expected."""
    from regbench.fitted import frameworks

    if frameworks.is_keras_model(target):
        training = "build_and_compile(X.shape[1]); model.fit(X, y, epochs=100, verbose=0)"
        raise InputError(_UNTRAINED_NETWORK_MESSAGE.format(kind="a Keras model", training=training))
    if frameworks.is_torch_module(target) and not hasattr(target, "fit"):
        training = "train(torch.nn.Linear(X.shape[1], 1), X, y)  # your training loop"
        raise InputError(_UNTRAINED_NETWORK_MESSAGE.format(kind="an nn.Module", training=training))
    if inspect.isclass(target):
        return
    if frameworks.is_statsmodels_result(target):
        unfitted = "a function such as `lambda X, y: sm.OLS(y, sm.add_constant(X)).fit()`"
        raise InputError(_FITTED_MODEL_MESSAGE.format(unfitted=unfitted))
    if hasattr(target, "fit") and _is_fitted(frameworks.get_final_step(target)[1]):
        has_clone = hasattr(target, "get_params")
        unfitted = "sklearn.base.clone(model)" if has_clone else "its class or a new instance"
        raise InputError(_FITTED_MODEL_MESSAGE.format(unfitted=unfitted))


def _is_fitted(estimator: Any) -> bool:
    attributes = (getattr(estimator, name, None) for name in ("coef_", "n_features_in_"))
    return any(value is not None and np.shape(value) != (0,) for value in attributes)


def find_explicit_penalty(target: Any) -> dict[str, Any]:
    """Return the penalty parameters that an estimator's constructor was given, as options.

    `Ridge(alpha=1.0)` differs from `Ridge()` only in that its value is not the default object.
    Pickling loses that identity, so call this in the process that constructed `target`.
    """
    if inspect.isclass(target) or not hasattr(target, "set_params"):
        return {}
    from regbench.fitted import frameworks

    prefix, final_step = frameworks.get_final_step(target)
    return {
        prefix + parameter.name: value
        for parameter in _list_constructor_parameters(type(final_step))
        if parameter.name in ("alpha", "C", "l1_ratio")
        and isinstance(value := getattr(final_step, parameter.name, None), (int, float))
        and value is not parameter.default
    }


def build_backend(target: Any, options: dict[str, Any]) -> Backend:
    """Return `target` as a backend. Raises `TypeError` or `ValueError` if it cannot be one."""
    is_class = inspect.isclass(target)
    if not (is_class and Backend in target.__mro__):
        check_backend_object(target)
    if is_class:
        _check_option_names(options, _list_constructor_parameters(target))
        target = target(**options)
    if not hasattr(target, "fit"):
        if not callable(target):
            raise TypeError(f"it is of type {type(target).__name__}; expected {_BACKEND_FORMS}")
        from regbench.worker.model_adapters import FunctionAdapter

        options = {} if is_class else options
        _check_option_names(options, _list_parameters(target)[2:])
        inspect.signature(target).bind_partial(None, None, **options)
        return FunctionAdapter(target, options)
    if options and not is_class:
        if not hasattr(target, "set_params"):
            raise TypeError("it is an instance without set_params, so it takes no options")
        target = copy.deepcopy(target).set_params(**options)
    if Backend in type(target).__mro__:
        return cast(Backend, target)
    if len(inspect.signature(target.fit).parameters) == 1:
        return _wrap_duck_typed_backend(target)
    from regbench.fitted.pipelines import list_steps
    from regbench.worker.model_adapters import EstimatorAdapter
    from regbench.worker.pipeline_adapter import PipelineAdapter

    searched = target.estimator if hasattr(target, "error_score") else target  # in a search
    adapter = PipelineAdapter if len(list_steps(searched)) > 1 else EstimatorAdapter
    return adapter(target, tuple(options), is_configured=not is_class)


def _list_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _list_constructor_parameters(cls: type) -> list[inspect.Parameter]:
    """`typing.Protocol` gives its subclasses a placeholder constructor, which is skipped."""
    for base in cls.__mro__:
        constructor = vars(base).get("__init__")
        if (
            base is not object
            and constructor
            and getattr(constructor, "__module__", "") != "typing"
        ):
            return _list_parameters(constructor)[1:]
    return []


def _check_option_names(options: Collection[str], parameters: list[inspect.Parameter]) -> None:
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    valid_names = [p.name for p in parameters if p.kind is not p.VAR_POSITIONAL]
    for name in options:
        if name not in valid_names:
            valid_options = join_names([*valid_names, "python"], limit=40)
            raise ValueError(f"unknown option {name!r}; valid options: {valid_options}")


def _wrap_duck_typed_backend(target: Any) -> Backend:
    """Return a `Backend` with the members of `target`, and the protocol's defaults for the rest."""
    names = [name for name in vars(Backend) if not name.startswith("_") and hasattr(target, name)]
    members = {name: staticmethod(getattr(target, name)) for name in names}
    return cast(Backend, type("DuckTypedBackend", (Backend,), members)())
