"""Read the intercept and coefficients of a fitted model, whichever library it comes from."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regbench.errors import InputError
from regbench.protocol import Array, Fit
from regbench.worker import frameworks
from regbench.worker.answers import convert_to_array, convert_to_vector
from regbench.worker.linearization import NonlinearModelError, Predictor, recover_coefficients
from regbench.worker.term_mapping import (
    TermMapping,
    TermStructure,
    UnmatchedTermsError,
    map_by_name,
    map_by_position,
)

_SUPPORTED_MODELS = (
    "a pair (intercept, coef), as in `b[0], b[1:]`; a fitted estimator or pipeline; a statsmodels "
    "result; an nn.Module; a Keras model; a predict function; or coefficients by name"
)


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


def extract_fit(model: Any, context: ExtractionContext) -> tuple[Fit, str]:
    """Return the model's parameters for the problem's terms, and the dtype that it computes in.

    The model is not modified. Raises `InputError` if it has no such parameters.
    """
    model = unwrap_predict_method(model)
    with frameworks.preserve_torch_state(model):
        return _extract_by_type(model, context)


def _extract_by_type(model: Any, context: ExtractionContext) -> tuple[Fit, str]:
    has_intercept = context.structure.has_intercept
    if isinstance(model, Fit):
        return model, _get_dtype(model.coef)
    if isinstance(model, (tuple, list)) and len(model) == 2:
        return _extract_pair(model[0], model[1], context)
    if _is_linear_state_dict(model):
        values = {name.rpartition(".")[2]: value for name, value in model.items()}
        return _extract_pair(values.get("bias", 0.0), values["weight"], context)
    if _is_named(model):
        return _extract_named(list(model.items()), context)
    if frameworks.is_statsmodels_result(model):
        return _extract_statsmodels_result(model, context)
    if frameworks.is_keras_model(model):
        predictor = frameworks.build_keras_predictor(model, context.X, context.loss)
        return recover_coefficients(predictor, has_intercept)
    if frameworks.is_torch_module(model):
        if hasattr(model, "predict"):
            with suppress(TypeError, AttributeError, RuntimeError):  # it may take only tensors
                return _extract_estimator(model, context)
        predictor = frameworks.build_torch_predictor(model, context.X, context.loss)
        return recover_coefficients(predictor, has_intercept)
    if frameworks.inherits_from(model, "statsmodels") and hasattr(model, "fit"):
        raise InputError("it is a statsmodels model; pass the result of its fit() method")
    if not inspect.isclass(model):
        if hasattr(model, "coef_") or hasattr(model, "predict"):
            return _extract_estimator(model, context)
        if callable(model):
            return _extract_function(model, context)
    raise InputError(f"the model is of type {type(model).__name__}; expected {_SUPPORTED_MODELS}")


def unwrap_predict_method(model: Any) -> Any:
    """Return the owner of a bound `predict` or `forward` method, to read its names and dtype."""
    is_predict = inspect.ismethod(model) and model.__name__ in ("predict", "forward")
    return model.__self__ if is_predict else model


def _get_dtype(values: Any) -> str:
    return "float32" if convert_to_array(values).dtype.itemsize < 8 else "float64"


def _is_named(value: Any) -> bool:
    """Whether `value` is a mapping, or a pandas Series with text labels."""
    is_series = hasattr(value, "items") and getattr(value, "ndim", None) == 1
    return isinstance(value, Mapping) or (is_series and value.index.dtype.kind not in "iu")


def _is_linear_state_dict(value: Any) -> bool:
    """Whether `value` is the `state_dict()` of one linear layer."""
    if not isinstance(value, Mapping):
        return False
    names = sorted(str(name).rpartition(".")[2] for name in value)
    has_matrix = any(getattr(item, "ndim", None) == 2 for item in value.values())
    return has_matrix and names in (["weight"], ["bias", "weight"])


def is_read_by_position(model: Any) -> bool:
    """Whether `model` has no term names and cannot receive a data frame."""
    if isinstance(model, (tuple, list)):
        return not _is_named(model[-1])
    if frameworks.is_statsmodels_result(model):
        return not frameworks.get_statsmodels_names(model)
    if hasattr(model, "predict") or hasattr(model, "coef_") or frameworks.is_torch_module(model):
        return not hasattr(model, "feature_names_in_")
    return _is_linear_state_dict(model)


def _build_fit(mapping: TermMapping, estimates: Any, extra_intercept: Any = 0.0) -> Fit:
    parameters = mapping.convert_estimates(convert_to_vector(estimates))
    return Fit(parameters[0] + extra_intercept, parameters[1:])


def _extract_pair(intercept: Any, coef: Any, context: ExtractionContext) -> tuple[Fit, str]:
    if not _is_named(coef):
        return Fit(intercept, coef), _get_dtype(coef)
    fit, dtype = _extract_named(list(coef.items()), context)
    return replace(fit, intercept=fit.intercept + convert_to_vector(intercept).item()), dtype


def _extract_named(items: list[tuple[Any, Any]], context: ExtractionContext) -> tuple[Fit, str]:
    values = [convert_to_array(np.nan if value is None else value).ravel() for _, value in items]
    if not items or any(len(value) != 1 for value in values):
        raise InputError("coefficients by name must map each term to one number")
    mapping = map_by_name(context.X, context.structure, [str(name) for name, _ in items])
    estimates = np.concatenate(values)
    return _build_fit(mapping, estimates), _get_dtype(estimates)


def _map_fitted_names(
    names: Sequence[Any], intercept_index: int | None, context: ExtractionContext
) -> TermMapping:
    """Map by name or, if one side's names are arbitrary, by position."""
    try:
        return map_by_name(context.X, context.structure, [str(name) for name in names])
    except UnmatchedTermsError:
        if not context.allows_positions:
            raise
    return map_by_position(context.X, len(names), intercept_index)


def _extract_statsmodels_result(result: Any, context: ExtractionContext) -> tuple[Fit, str]:
    parameters, data = result.params, result.model.data
    intercept_index = None if data.const_idx is None else int(data.const_idx)
    try:
        if names := frameworks.get_statsmodels_names(result):
            mapping = _map_fitted_names(names, intercept_index, context)
        else:
            mapping = map_by_position(context.X, len(parameters), intercept_index)
    except UnmatchedTermsError as error:
        # A formula may reparametrise the same terms, with other contrasts or with centring.
        if error.has_unknown_terms and hasattr(result.model, "formula"):
            with suppress(Exception):
                predictor = Predictor(result.predict, context.X, context.loss, context.frame)
                return recover_coefficients(predictor, context.structure.has_intercept)
            error.args = (f"it is not linear in the terms of X, and {error}",)
        raise
    fit = _build_fit(mapping, parameters)
    cov_type = frameworks.get_statsmodels_cov_type(result)
    # HC0 under the label of the requested type is an error to report.
    if context.cov_type in (cov_type, cov_type == "HC0" and result.cov_type):
        covariance = np.asarray(result.cov_params(), float)
        variances = ((mapping.matrix @ covariance) * mapping.matrix).sum(axis=1)
        fit = replace(fit, stderr=np.sqrt(variances[0 if context.structure.has_intercept else 1 :]))
    has_data = result.model.endog is not None  # False after `remove_data`
    if context.loss == "squared" and has_data and hasattr(result, "rsquared"):
        fit = replace(fit, r2=float(result.rsquared), r2_centred=bool(result.model.k_constant))
    return fit, _get_dtype(parameters)


def _extract_estimator(estimator: Any, context: ExtractionContext) -> tuple[Fit, str]:
    names = list(getattr(estimator, "feature_names_in_", ()))
    final_coef = getattr(frameworks.get_final_step(estimator)[1], "coef_", None)
    dtype = "float64" if final_coef is None else _get_dtype(final_coef)
    declared, can_predict = None, hasattr(estimator, "predict")
    if hasattr(estimator, "coef_") and (hasattr(estimator, "intercept_") or not can_predict):
        intercept: Any = convert_to_vector(getattr(estimator, "intercept_", 0.0))
        declared = Fit(intercept, convert_to_vector(estimator.coef_))
        if len(intercept) == 1 and len(declared.coef) == (len(names) or context.X.shape[1]):
            declared = Fit(intercept[0], declared.coef)
            if names:
                mapping = _map_fitted_names(names, None, context)
                declared = _build_fit(mapping, declared.coef, intercept[0])
        elif context.checks_predictions and can_predict and len(intercept) == 1:
            declared = None  # it may have coefficients for features of its own
        else:
            return declared, dtype  # the caller reports the shapes
        if declared and not (context.checks_predictions and can_predict):
            return declared, dtype
    methods = ("decision_function", "predict_proba") if context.loss == "logistic" else ()
    predict = next(getattr(estimator, m) for m in (*methods, "predict") if hasattr(estimator, m))
    try:
        predictor = replace(_bind_columns(predict, names, context), dtype=dtype)
    except UnmatchedTermsError:
        if declared:  # its columns are indicators that the user coded
            return declared, dtype
        raise
    has_intercept, frame = context.structure.has_intercept, context.frame
    try:
        return recover_coefficients(predictor, has_intercept, declared)
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError) or frame is None or not set(names) <= set(frame.columns):
            raise
    # It rejects the numeric design, and may need the source's text or Boolean columns.
    predictor = replace(predictor, predict=predict, frame=frame[names] if names else frame)
    return recover_coefficients(predictor, has_intercept, declared)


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
    if set(labels) <= set(terms):
        indexes = [terms.index(label) for label in labels]
    elif set(names) <= set(columns):
        return Predictor(predict, X, context.loss, context.frame[names])
    elif context.allows_positions and len(names) == len(terms):
        indexes = list(range(len(terms)))
    else:
        unknown = [str(name) for name in names if name not in columns]
        raise UnmatchedTermsError(unknown, [term for term in terms if term not in labels])
    return Predictor(
        lambda rows: predict(pd.DataFrame(rows[:, indexes], columns=names)), X, context.loss
    )


def _extract_function(predict: Callable[[Any], Any], context: ExtractionContext) -> tuple[Fit, str]:
    """Call `predict` with the source's feature columns if it accepts them, else with the array."""
    has_intercept = context.structure.has_intercept
    if context.frame is not None:
        predictor = _bind_columns(predict, list(context.frame.columns), context)
        try:
            return recover_coefficients(predictor, has_intercept)
        except NonlinearModelError:
            raise
        except Exception as frame_error:
            predictor = Predictor(predict, context.X, context.loss)
            try:
                return recover_coefficients(predictor, has_intercept)
            except InputError:
                raise
            except Exception as array_error:
                raise InputError(
                    f"it raised {frame_error!r} for a data frame, and {array_error!r} for an array"
                ) from array_error
    return recover_coefficients(Predictor(predict, context.X, context.loss), has_intercept)
