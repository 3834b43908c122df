"""Call every prediction method of a fitted model, on all rows and on other batches of them."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from regbench.fitted import fixed_effects, frameworks
from regbench.fitted.linearization import Predictor, are_class_probabilities
from regbench.fitted.prediction_methods import (
    ExtractionContext,
    bind_method,
    list_method_names,
    list_predictors,
    unwrap_predict_method,
)
from regbench.protocol import Array

_SCALE_BY_METHOD = {
    "decision_function": "linear",
    "linear_predictor": "linear",
    "predict_proba": "mean",
    "predict_log_proba": "mean",
}
# These expose a prediction that depends on a row's index, or on the other rows of its batch.
BATCHES = {
    "the rows in reverse order": slice(None, None, -1),
    "the first three rows": slice(3),
    "the last row alone": slice(-1, None),
}


@dataclass(frozen=True, eq=False)
class Prediction:
    """The output of one method. For a classifier, it refers to the model's positive class."""

    method: str
    values: Array | None  # (row_count,), in the output's dtype; None if it cannot be read
    scale: str | None = None  # "linear" for η, "mean", or None if it may be either, or labels
    batch: str | None = None  # a key of `BATCHES`, or None for all rows in their order
    rounds_inputs: bool = True  # False if the method is shown to read X in double precision
    is_internal: bool = False  # True for a `forward` that another method calls, and may rescale
    exception: str = ""  # the type of exception that the method raises for all rows, if it does

    @property
    def rows(self) -> slice:
        return BATCHES[self.batch] if self.batch else slice(None)


def compute_predictions(model: Any, context: ExtractionContext) -> tuple[Prediction, ...]:
    """Return the output of each prediction method of `model` on the rows in `context`.

    The output for one of `BATCHES` is included only if it differs from that for all rows. The
    model need not be linear, and is not modified. A module is called in evaluation mode.
    """
    owner = unwrap_predict_method(model)
    predictions: list[Prediction] = []
    if fixed_effects.is_effects_result(owner):  # its `predict` needs the frame of the fit
        return ()
    with frameworks.preserve_torch_state(owner), frameworks.record_forward_calls(owner) as calls:
        for name in list_method_names(model, context.family):
            is_internal = name == "forward" and bool(predictions and calls)
            if name == "predict" and context.family.is_binary and _has_threshold(owner):
                predictions.append(Prediction(name, None))
                continue
            try:
                outputs = list(_iter_method_outputs(name, bind_method(model, name, context)))
            except Exception:  # the message may contain rows of X
                outputs = [Prediction(name, None, exception=_find_exception(owner, name, context))]
            predictions += [replace(output, is_internal=is_internal) for output in outputs]
    return tuple(predictions)


def _find_exception(model: Any, name: str, context: ExtractionContext) -> str:
    """Return the names of the exceptions that the method raises, if it does for every input form.

    Return "" if it is not implemented, needs more arguments, or only has an unreadable output.
    """
    if not isinstance(getattr(model, "coef_", []), (np.ndarray, list)):
        return ""  # it may take only the arrays of the library that `coef_` comes from
    try:
        inspect.signature(getattr(model, name)).bind(None)
        predictors = list_predictors(model, name, context)
    except Exception:
        return ""
    names = []
    for predictor in predictors.values():
        try:
            with warnings.catch_warnings(), suppress(NotImplementedError):
                warnings.simplefilter("ignore")
                predictor.predict(predictor.select_rows().copy())
            return ""
        except Exception as error:
            names.append(type(error).__name__)
    return " or ".join(dict.fromkeys(names))


def _has_threshold(classifier: Any) -> bool:
    """Whether `classifier` declares a decision threshold, so that labels need not follow η > 0."""
    step = frameworks.get_final_step(classifier)[1]
    if hasattr(step, "best_estimator_"):  # a parameter search
        return _has_threshold(step.best_estimator_)
    threshold = getattr(step, "best_threshold_", getattr(step, "threshold", None))
    default = 0 if getattr(step, "response_method", None) == "decision_function" else 0.5
    return isinstance(threshold, Real) and threshold != default


def _iter_method_outputs(name: str, predictor: Predictor) -> Iterator[Prediction]:
    columns = predictor.compute_columns(predictor.select_rows())
    scale = _SCALE_BY_METHOD.get(name)
    if scale is None and columns.shape[1] == 2:
        scale = "mean" if are_class_probabilities(columns) else "linear"
    template = Prediction(name, None, scale, None, _may_round_inputs(predictor, columns))
    yield from _iter_column_predictions(template, columns)
    for batch, rows in BATCHES.items():
        try:
            batch_columns = predictor.compute_columns(predictor.select_rows(rows))
        except Exception:  # a model may have a fixed batch size
            yield replace(template, batch=batch)
            continue
        if not np.array_equal(batch_columns, columns[rows]):
            yield from _iter_column_predictions(replace(template, batch=batch), batch_columns)


def _iter_column_predictions(template: Prediction, columns: Array) -> Iterator[Prediction]:
    """Yield what `columns` predict for the positive class: twice, if the two columns conflict."""
    if columns.shape[1] == 2 and template.scale != "mean":
        yield replace(template, values=columns[:, 1] - columns[:, 0])
        return
    yield replace(template, values=columns[:, -1])
    tolerance = 2 * np.finfo(columns.dtype).eps
    if columns.shape[1] == 2 and not (np.abs(np.add(*columns.T) - 1) <= tolerance).all():
        yield replace(template, values=1 - columns[:, 0])


@np.errstate(over="ignore")
def _may_round_inputs(predictor: Predictor, columns: Array) -> bool:
    """Return False if single-precision `columns` change when X is rounded to float32."""
    X = predictor.X
    if predictor.frame is not None or X.dtype != np.float64:
        return True
    if not np.array_equal(columns.astype("float32"), columns):
        return False
    return np.array_equal(predictor.compute_columns(X.astype("float32").astype(float)), columns)
