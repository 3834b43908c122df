"""Find a fitted model's prediction methods, and bind each to the input form that it takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from regbench.errors import InputError
from regbench.fitted import frameworks
from regbench.fitted.arrays import convert_to_array
from regbench.fitted.linearization import Predictor
from regbench.fitted.term_mapping import (
    TermMapping,
    TermStructure,
    UnmatchedTermsError,
    map_by_name,
    map_by_position,
)
from regbench.protocol import Array

_CLASSIFIER_METHODS = ("decision_function", "predict_proba", "predict_log_proba")


@dataclass(frozen=True)
class ExtractionContext:
    """The problem that a model is read against."""

    X: Array
    structure: TermStructure
    loss: str
    cov_type: str
    frame: Any = None  # the source table's rows, as a pandas DataFrame
    # True if the model's own fit saw only the array X, so that its names may be arbitrary.
    was_fitted_on_array: bool = False
    checks_predictions: bool = False  # True to judge `predict` where it contradicts `coef_`

    @property
    def allows_positions(self) -> bool:
        return self.was_fitted_on_array or self.structure.has_generated_names


def unwrap_predict_method(model: Any) -> Any:
    """Return the owner of a bound `predict` or `forward` method, to read its names and dtype."""
    is_predict = inspect.ismethod(model) and model.__name__ in ("predict", "forward")
    return model.__self__ if is_predict else model


def list_method_names(model: Any, loss: str) -> list[str]:
    """Return the names of `model`'s prediction methods. The first determines its coefficients."""
    owner = unwrap_predict_method(model)
    if owner is not model and model.__name__ == "forward":
        return ["forward"]
    names = [*(_CLASSIFIER_METHODS if loss == "logistic" else ()), "predict", "linear_predictor"]
    if frameworks.is_keras_model(owner):
        names.insert(0, "__call__")
        if frameworks.has_default_keras_predict(owner):
            names.remove("predict")
    elif owner is model:
        names.append("forward" if frameworks.is_torch_module(owner) else "__call__")
    return [name for name in names if callable(getattr(owner, name, None))]


def bind_method(model: Any, name: str, context: ExtractionContext) -> Predictor:
    """Return the method `name` of `model`, as a function of the rows in `context`."""
    model = unwrap_predict_method(model)
    if frameworks.is_statsmodels_result(model):
        return _bind_statsmodels_predict(model, context)
    predict = _convert_outputs(model, name)
    if frameworks.is_keras_model(model):
        predict = partial(model, training=False) if name == "__call__" else predict
        return frameworks.build_keras_predictor(model, predict, context.X, context.loss)
    if frameworks.is_torch_module(model):
        predictor = frameworks.build_torch_predictor(model, predict, context.X, context.loss)
        if name == "forward":
            return predictor
        array_predictor = Predictor(predict, context.X, context.loss)
        return _select_predictor({"an array": array_predictor, "a tensor": predictor})
    if name == "__call__" and not hasattr(model, "feature_names_in_"):
        candidates = {"an array": Predictor(predict, context.X, context.loss)}
        if context.frame is not None:
            predictor = _bind_columns(predict, list(context.frame.columns), context)
            candidates = {"a data frame": predictor, **candidates}
        return _select_predictor(candidates)
    names, frame = list(getattr(model, "feature_names_in_", ())), context.frame
    candidates = {"the numeric terms": _bind_columns(predict, names, context)}
    if frame is not None and set(names) <= set(frame.columns):  # it may need text or Booleans
        frame = frame[names] if names else frame
        candidates["the source columns"] = Predictor(predict, context.X, context.loss, frame)
    return replace(_select_predictor(candidates), dtype=frameworks.get_estimator_dtype(model))


def _convert_outputs(model: Any, name: str) -> Callable[[Any], Any]:
    """Return the method `name`, with class labels as 0 and 1, and probabilities for their logs."""
    method = model if name in ("__call__", "forward") else getattr(model, name)
    classes = list(getattr(model, "classes_", ()))

    def predict_class_indexes(rows: Any) -> Any:
        output = method(rows)
        labels = np.asarray(output.tolist() if hasattr(output, "tolist") else output, object)
        is_positive, is_negative = labels == classes[1], labels == classes[0]
        return is_positive if np.all(is_positive | is_negative) else output

    if name == "predict_log_proba":
        return lambda rows: np.exp(convert_to_array(method(rows)))
    return predict_class_indexes if name == "predict" and len(classes) == 2 else method


def _select_predictor(candidates: dict[str, Predictor]) -> Predictor:
    """Return the first of `candidates` whose input form the model accepts."""
    if len(candidates) == 1:
        return next(iter(candidates.values()))
    failures = []
    for input_form, predictor in candidates.items():
        try:
            predictor.compute_output(predictor.select_rows())
        except Exception as error:
            failures.append(f"{error!r} for {input_form}")
        else:
            return predictor
    raise InputError(f"it raised {', and '.join(failures)}")


def _bind_columns(
    predict: Callable[[Any], Any], names: list[Any], context: ExtractionContext
) -> Predictor:
    """Return a predictor that gives `predict` the columns `names`, or the array if it has none."""
    X, terms = context.X, list(context.structure.terms)
    if not names:
        return Predictor(predict, X, context.loss)
    import pandas as pd  # a model that has column names was fitted on a data frame

    labels = [str(name) for name in names]
    columns = [] if context.frame is None else list(context.frame.columns)
    if not set(labels) <= set(terms) and set(names) <= set(columns):
        return Predictor(predict, X, context.loss, context.frame[names])
    if set(labels) <= set(terms):
        indexes = [terms.index(label) for label in labels]
        return Predictor(
            lambda rows: predict(pd.DataFrame(rows[:, indexes], columns=names)), X, context.loss
        )
    mapping = map_fitted_names(names, None, context)  # such as indicators that the user coded
    return Predictor(
        lambda rows: predict(pd.DataFrame(mapping.convert_rows(rows), columns=names)),
        X,
        context.loss,
    )


def map_fitted_names(
    names: Sequence[Any], intercept_index: int | None, context: ExtractionContext
) -> TermMapping:
    """Map by name or, if one side's names are arbitrary, by position."""
    try:
        return map_by_name(context.X, context.structure, [str(name) for name in names])
    except UnmatchedTermsError:
        if not context.allows_positions:
            raise
    return map_by_position(context.X, len(names), intercept_index)


def map_statsmodels_parameters(result: Any, context: ExtractionContext) -> TermMapping:
    constant_index = result.model.data.const_idx
    intercept_index = None if constant_index is None else int(constant_index)
    if names := frameworks.get_statsmodels_names(result):
        return map_fitted_names(names, intercept_index, context)
    return map_by_position(context.X, len(result.params), intercept_index)


def _bind_statsmodels_predict(result: Any, context: ExtractionContext) -> Predictor:
    try:
        mapping = map_statsmodels_parameters(result, context)
    except UnmatchedTermsError:  # only its formula can build its design matrix
        return Predictor(result.predict, context.X, context.loss, context.frame)

    def predict(rows: Array) -> Any:
        return result.predict(mapping.convert_rows(rows), transform=False)

    return Predictor(predict, context.X, context.loss)
