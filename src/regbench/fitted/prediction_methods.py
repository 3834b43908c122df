"""Find a fitted model's prediction methods, and bind each to the input form that it takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from regbench.arrays import convert_to_array, densify_if_small, is_sparse
from regbench.errors import InputError
from regbench.families import Family
from regbench.fitted import frameworks, onnx_sessions
from regbench.fitted.linearization import Predictor
from regbench.fitted.term_mapping import (
    TermMapping,
    UnmatchedTermsError,
    map_by_name,
    map_by_position,
)
from regbench.protocol import Array
from regbench.terms import TermStructure

_CLASSIFIER_METHODS = ("decision_function", "predict_proba", "predict_log_proba")


@dataclass(frozen=True)
class ExtractionContext:
    """The problem that a model is read against."""

    X: Array
    structure: TermStructure
    family: Family
    cov_type: str
    frame: Any = None  # the source table's rows, as a pandas DataFrame
    # True if the model's own fit saw only the array X, so that its names may be arbitrary.
    was_fitted_on_array: bool = False
    checks_predictions: bool = False  # True to judge `predict` where it contradicts `coef_`
    received_cov_type: bool = False  # True if the code that fitted it was given `cov_type`

    @property
    def allows_positions(self) -> bool:
        return self.was_fitted_on_array or self.structure.has_generated_names

    def judges_stderr(self, cov_type: str | None) -> bool:
        """Whether standard errors of `cov_type` are judged: another type may be an error."""
        is_ignored = self.received_cov_type and self.cov_type != "nonrobust"
        is_other = not (cov_type or self.cov_type).startswith(self.cov_type)
        return cov_type == self.cov_type or (is_ignored and is_other)

    def build_predictor(self, predict: Callable[[Any], Any], frame: Any = None) -> Predictor:
        return Predictor(predict, self.X, self.family, frame)


def unwrap_predict_method(model: Any) -> Any:
    """Return the owner of a bound `predict` or `forward` method, to read its names and dtype."""
    is_predict = inspect.ismethod(model) and model.__name__ in ("predict", "forward")
    return model.__self__ if is_predict else model


def list_method_names(model: Any, family: Family) -> list[str]:
    """Return the names of `model`'s prediction methods. The first determines its coefficients."""
    owner = unwrap_predict_method(model)
    if owner is not model and model.__name__ == "forward":
        return ["forward"]
    if onnx_sessions.is_session(model):
        return onnx_sessions.list_output_names(model)[: 2 if family.is_binary else 1]
    names = [*(_CLASSIFIER_METHODS if family.is_binary else ()), "predict", "linear_predictor"]
    if frameworks.is_keras_model(owner):
        names.insert(0, "__call__")
        if frameworks.has_default_keras_predict(owner):
            names.remove("predict")
    elif owner is model:
        names.append("forward" if frameworks.is_torch_module(owner) else "__call__")
    return [name for name in names if callable(getattr(owner, name, None))]


def bind_method(model: Any, name: str, context: ExtractionContext) -> Predictor:
    """Return the method `name` of `model`, for the first input form that it accepts."""
    candidates = list_predictors(model, name, context)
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


def list_predictors(model: Any, name: str, context: ExtractionContext) -> dict[str, Predictor]:
    """Return the method `name` of `model` for each input form that it may take, in order."""
    model = unwrap_predict_method(model)
    if not is_sparse(context.X):
        return _list_dense_predictors(model, name, context)
    # A function written for arrays can exhaust the memory on a sparse matrix, as np.dot does.
    forms, X = {}, densify_if_small(context.X)
    if not is_sparse(X):
        forms = _list_dense_predictors(model, name, replace(context, X=X))
    names = tuple(getattr(model, "feature_names_in_", context.structure.terms))
    if names == context.structure.terms and not frameworks.is_statsmodels_result(model):
        predict, dtype = _convert_outputs(model, name), frameworks.get_estimator_dtype(model)
        if frameworks.is_torch_module(model):
            predict = partial(frameworks.call_with_tensor, model, predict)
        forms["a sparse matrix"] = replace(context.build_predictor(predict), dtype=dtype)
    return forms or _list_dense_predictors(model, name, context)


def _list_dense_predictors(
    model: Any, name: str, context: ExtractionContext
) -> dict[str, Predictor]:
    frame = context.frame
    if frameworks.is_statsmodels_result(model):
        return {"its design matrix": _bind_statsmodels_predict(model, context)}
    if onnx_sessions.is_session(model):
        return {"its inputs": _bind_session_output(model, name, context)}
    predict = _convert_outputs(model, name)
    on_array = {"an array": context.build_predictor(predict)}
    if frameworks.is_keras_model(model):
        predict = partial(model, training=False) if name == "__call__" else predict
        return {"its inputs": _bind_keras_inputs(model, predict, context)}
    if frameworks.is_torch_module(model):
        predict = partial(frameworks.call_with_tensor, model, predict)
        predictor = _bind_precision(predict, frameworks.get_torch_dtype(model), context)
        return {**({} if name == "forward" else on_array), "a tensor": predictor}
    if name == "__call__" and not hasattr(model, "feature_names_in_"):
        if frame is None:
            return on_array
        return {"a data frame": _bind_columns(predict, list(frame.columns), context), **on_array}
    names = list(getattr(model, "feature_names_in_", ()))
    candidates = {"the numeric terms": _bind_columns(predict, names, context)}
    if frame is not None and set(names) <= set(frame.columns):  # it may need text or Booleans
        frame = frame[names] if names else frame
        candidates["the source columns"] = context.build_predictor(predict, frame)
    dtype = frameworks.get_estimator_dtype(model)
    return {form: replace(predictor, dtype=dtype) for form, predictor in candidates.items()}


def _bind_precision(
    predict: Callable[[Any], Any], dtype: str, context: ExtractionContext
) -> Predictor:
    return Predictor(predict, context.X.astype(dtype), context.family, dtype=dtype)


def _bind_keras_inputs(
    model: Any, predict: Callable[[Any], Any], context: ExtractionContext
) -> Predictor:
    """Named inputs each take the column of their name. A single input takes all of X."""
    dtype, names = frameworks.get_keras_dtype(model), frameworks.list_keras_input_names(model)
    if len(names) < 2:
        return _bind_precision(predict, dtype, context)

    def predict_columns(frame: Any) -> Any:
        return predict({name: frame[[name]].to_numpy() for name in names})

    return replace(_bind_columns(predict_columns, names, context), dtype=dtype)


def _bind_session_output(session: Any, name: str, context: ExtractionContext) -> Predictor:
    """Several inputs each take the column of their name. A single input takes all of X."""
    names = [node.name for node in session.get_inputs()]
    predict = partial(onnx_sessions.compute_output, session, name)
    predictor = _bind_columns(predict, names if len(names) > 1 else [], context)
    return replace(predictor, dtype=onnx_sessions.get_precision(session))


def _convert_outputs(model: Any, name: str) -> Callable[[Any], Any]:
    """Return the method `name`, with class labels as 0 and 1, and probabilities for their logs."""
    method = model if name in ("__call__", "forward") else getattr(model, name)
    classes = list(getattr(model, "classes_", ()))

    def predict_class_indexes(rows: Any) -> Any:
        output = method(rows)
        labels = output
        if not isinstance(output, np.ndarray):
            labels = np.asarray(output.tolist() if hasattr(output, "tolist") else output, object)
        is_positive, is_negative = labels == classes[1], labels == classes[0]
        return is_positive if np.all(is_positive | is_negative) else output

    if name == "predict_log_proba":
        return lambda rows: np.exp(convert_to_array(method(rows)))
    return predict_class_indexes if name == "predict" and len(classes) == 2 else method


def _bind_columns(
    predict: Callable[[Any], Any], names: list[Any], context: ExtractionContext
) -> Predictor:
    """Return a predictor that gives `predict` the columns `names`, or the array if it has none."""
    if not names:
        return context.build_predictor(predict)
    import pandas as pd  # a model that has column names was fitted on a data frame

    labels, terms = [str(name) for name in names], context.structure.terms
    if set(labels) <= set(terms):
        indexes = [terms.index(label) for label in labels]
        return context.build_predictor(
            lambda X: predict(pd.DataFrame(X[:, indexes], columns=names))
        )
    if context.frame is not None and set(names) <= set(context.frame.columns):
        return context.build_predictor(predict, context.frame[names])
    convert = map_fitted_names(names, None, context).convert_rows  # such as the user's indicators
    return context.build_predictor(lambda X: predict(pd.DataFrame(convert(X), columns=names)))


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
    return map_by_position(
        context.X, frameworks.count_statsmodels_coefficients(result), intercept_index
    )


def _bind_statsmodels_predict(result: Any, context: ExtractionContext) -> Predictor:
    predict = partial(frameworks.call_statsmodels_predict, result)
    if not context.structure.terms:  # X is the caller's own table
        return context.build_predictor(predict, context.frame)
    try:
        mapping = map_statsmodels_parameters(result, context)
    except UnmatchedTermsError:  # only its formula can build its design matrix
        return context.build_predictor(predict, context.frame)
    return context.build_predictor(lambda X: predict(mapping.convert_rows(X), transform=False))
