"""Read the intercept and coefficients of a fitted model, whichever library it comes from."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.arrays import convert_to_array, convert_to_vector, get_precision
from regbench.errors import InputError
from regbench.fitted import fixed_effects, frameworks
from regbench.fitted.linearization import recover_coefficients
from regbench.fitted.prediction_methods import (
    ExtractionContext,
    bind_method,
    list_method_names,
    map_fitted_names,
    map_statsmodels_parameters,
    unwrap_predict_method,
)
from regbench.fitted.statsmodels_results import get_statsmodels_cov_type
from regbench.fitted.term_mapping import TermMapping, UnmatchedTermsError, map_by_name
from regbench.protocol import Fit

_SUPPORTED_MODELS = (
    "a pair (intercept, coef), as in `b[0], b[1:]`; a fitted estimator or pipeline; a statsmodels "
    "result; an nn.Module; a Keras model; an ONNX session; a predict function; or coefficients by "
    "name"
)


def extract_fit(model: Any, context: ExtractionContext) -> tuple[Fit, str]:
    """Return the model's parameters for the problem's terms, and the dtype that it computes in.

    The model is not modified. Raises `InputError` if it has no such parameters.
    """
    method_names = list_method_names(model, context.family)
    model = unwrap_predict_method(model)
    with frameworks.preserve_torch_state(model):
        return _extract_by_type(model, next(iter(method_names), None), context)


def _extract_by_type(
    model: Any, method_name: str | None, context: ExtractionContext
) -> tuple[Fit, str]:
    if isinstance(model, Fit):
        return model, get_precision(model.coef)
    if isinstance(model, (tuple, list)) and len(model) == 2:
        return _extract_pair(model[0], model[1], context)
    if frameworks.is_own_model(model):
        fit = _map_feature_names(model, Fit(model.intercept, model.coef), context)
        return replace(fit, theta=model.model.estimated_theta), model.dtype
    if _is_linear_state_dict(model):
        values = {name.rpartition(".")[2]: value for name, value in model.items()}
        return _extract_pair(values.get("bias", 0.0), values["weight"], context)
    if _is_named(model):
        return _extract_named(list(model.items()), context)
    if frameworks.is_statsmodels_result(model):
        return _extract_statsmodels_result(model, context)
    if fixed_effects.is_effects_result(model):
        result = fixed_effects.read_effects_result(model)
        names = list(result.estimates.index)
        index = names.index(fixed_effects.INTERCEPT) if result.declaration.intercept else None
        mapping = map_fitted_names(names, index, context)
        fit = result.convert_fit(mapping, context.structure.has_intercept)
        is_judged = context.judges_stderr(result.declaration.cov_type)
        return fit if is_judged else replace(fit, stderr=None), "float64"
    if frameworks.inherits_from(model, "statsmodels") and hasattr(model, "fit"):
        raise InputError("it is a statsmodels model; pass the result of its fit() method")
    if not inspect.isclass(model) and (method_name or hasattr(model, "coef_")):
        return _extract_estimator(frameworks.upcast_half_module(model), method_name, context)
    raise InputError(f"the model is of type {type(model).__name__}; expected {_SUPPORTED_MODELS}")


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


def _map_feature_names(model: Any, fit: Fit, context: ExtractionContext) -> Fit:
    """Convert `fit` from the order of the model's column names, if it has any, to the terms."""
    names = tuple(getattr(model, "feature_names_in_", ()))
    if not names or names == context.structure.terms:
        return fit
    return _build_fit(map_fitted_names(names, None, context), fit.coef, fit.intercept)


def _extract_pair(intercept: Any, coef: Any, context: ExtractionContext) -> tuple[Fit, str]:
    if not _is_named(coef):
        return Fit(intercept, coef), get_precision(coef)
    fit, dtype = _extract_named(list(coef.items()), context)
    return replace(fit, intercept=fit.intercept + convert_to_vector(intercept).item()), dtype


def _extract_named(items: list[tuple[Any, Any]], context: ExtractionContext) -> tuple[Fit, str]:
    values = [convert_to_array(np.nan if value is None else value).ravel() for _, value in items]
    if not items or any(len(value) != 1 for value in values):
        raise InputError("coefficients by name must map each term to one number")
    mapping = map_by_name(context.X, context.structure, [str(name) for name, _ in items])
    estimates = np.concatenate(values)
    return _build_fit(mapping, estimates), get_precision(estimates)


def _extract_statsmodels_result(result: Any, context: ExtractionContext) -> tuple[Fit, str]:
    try:
        mapping = map_statsmodels_parameters(result, context)
    except UnmatchedTermsError as error:
        # A formula may reparametrise the same terms, with other contrasts or with centring.
        if error.has_unknown_terms and hasattr(result.model, "formula"):
            with suppress(Exception):
                predictor = bind_method(result, "predict", context)
                return recover_coefficients(predictor, context.structure.has_intercept)
            error.args = (f"it is not linear in the terms of X, and {error}",)
        raise
    count = mapping.matrix.shape[1]
    estimates, alpha = np.split(convert_to_vector(result.params), [count])
    with np.errstate(divide="ignore"):
        fit = replace(_build_fit(mapping, estimates), theta=1 / alpha[0] if len(alpha) else None)
    cov_type = get_statsmodels_cov_type(result)
    # HC0 under the label of the requested type is an error to report.
    if context.judges_stderr(cov_type) or (
        cov_type == "HC0" and result.cov_type == context.cov_type
    ):
        # There is no covariance if the Hessian is singular, or after some uses of `remove_data`.
        with suppress(TypeError, ValueError):
            covariance = np.asarray(result.cov_params(), float)[:count, :count]
            stderr = np.sqrt(((mapping.matrix @ covariance) * mapping.matrix).sum(axis=1))
            fit = replace(fit, stderr=stderr[0 if context.structure.has_intercept else 1 :])
    has_data = result.model.endog is not None  # False after `remove_data`
    if context.family.is_least_squares and has_data and hasattr(result, "rsquared"):
        fit = replace(fit, r2=float(result.rsquared), r2_centred=bool(result.model.k_constant))
    return fit, get_precision(result.params)


def _extract_estimator(
    estimator: Any, method_name: str | None, context: ExtractionContext
) -> tuple[Fit, str]:
    """Read `coef_` and `intercept_` if they exist, or else the output of `method_name`."""
    names = list(getattr(estimator, "feature_names_in_", ()))
    dtype = frameworks.get_estimator_dtype(estimator)
    declared, can_predict = None, method_name is not None
    if hasattr(estimator, "coef_") and (hasattr(estimator, "intercept_") or not can_predict):
        intercept: Any = convert_to_vector(getattr(estimator, "intercept_", 0.0))
        declared = Fit(intercept, convert_to_vector(estimator.coef_))
        if len(intercept) == 1 and len(declared.coef) == (len(names) or context.X.shape[1]):
            declared = _map_feature_names(estimator, Fit(intercept[0], declared.coef), context)
        elif context.checks_predictions and can_predict and len(intercept) == 1:
            declared = None  # it may have coefficients for features of its own
        else:
            return declared, dtype  # the caller reports the shapes
        if declared and not (context.checks_predictions and can_predict):
            return declared, dtype
    predictor = bind_method(estimator, str(method_name), context)
    return recover_coefficients(predictor, context.structure.has_intercept, declared)
