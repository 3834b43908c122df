"""Call a model on the rows, and read its coefficients."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from regbench.arrays import convert_to_array, convert_to_vector
from regbench.diff.estimates import INTERCEPT, Estimates, multiply_design, multiply_nonzero
from regbench.diff.outputs import Output, Tolerance, convert_logits, find_differences
from regbench.diff.rows import Rows
from regbench.errors import InputError
from regbench.families import LOGISTIC, POISSON
from regbench.fitted import frameworks, prediction_methods
from regbench.fitted.extraction import extract_fit
from regbench.fitted.linearization import Predictor
from regbench.fitted.objectives import read_declaration
from regbench.fitted.term_mapping import UnmatchedTermsError
from regbench.links import LINKS
from regbench.protocol import Array

type Function = Callable[[Array], Array]
type Call = Callable[[Rows, Array], Any]  # on those rows, with the values of a design matrix

PROBABILITIES, SCORES, PREDICTIONS = "probabilities", "decision scores", "predictions"
LABELS, LINEAR = "class labels", "linear predictors"
_QUANTITY_BY_METHOD = {
    "predict_proba": PROBABILITIES,
    "decision_function": SCORES,
    "predict": PREDICTIONS,
}
_SHORT_DENOMINATOR = 16  # exact outputs, such as ratings or vote shares, may be multiples of 1/16
INVERSE_LINKS = {name: link.apply_inverse for name, link in LINKS.items()}
INVERSE_LINKS["logit"] = convert_logits  # also for several classes


@dataclass(frozen=True, eq=False)
class Side:
    """One of the two models."""

    name: str
    outputs: dict[str, Output]  # by quantity; the first is the main one
    estimates: Estimates | None = None
    dtype: str = "float64"
    inverse_link: Function | None = None  # from the linear predictor to the main output
    classes: list[str] = field(default_factory=list)
    is_module: bool = False
    recover_estimates: Callable[[], Estimates | None] = lambda: None  # from its predictions

    @property
    def main_output(self) -> Output:
        return next(iter(self.outputs.values()))


def convert_to_labels(values: Array) -> Array:
    """Return text in which 1, 1.0 and True are equal."""
    with suppress(ValueError, TypeError):
        values = values.astype(float) + 0.0  # removes -0.0
    return values.astype(str)


def _detect_dtype(values: Array, rows: Rows) -> str:
    """Return "float32" for a narrow dtype, or for float64 `values` that were converted from it.

    Short binary fractions also result from exact arithmetic, if the rows are short too.
    """
    if values.itemsize < 8:
        return "float32"
    values, X = values[np.isfinite(values)], rows.context.X
    single, X = values.astype("float32"), np.asarray(X.data) if rows.is_sparse else X
    has_long_inputs = not np.array_equal(X.astype("float32"), X)
    is_short = _are_whole(values * _SHORT_DENOMINATOR)
    is_rounded = (has_long_inputs and not is_short) or (single.view("uint32") & 1).any()
    return "float32" if is_rounded and np.array_equal(single, values) else "float64"


def read_side(model: Any, name: str, rows: Rows) -> Side:
    if inspect.isclass(model):
        raise InputError("it is a class, not a fitted model")
    methods = prediction_methods.list_method_names(model, LOGISTIC)
    if not methods or (frameworks.inherits_from(model, "statsmodels") and hasattr(model, "fit")):
        estimates, dtype = _extract_estimates(model, rows)
        dtype = min(dtype, _detect_dtype(estimates.values, rows))
        return Side(name, {LINEAR: estimates.compute_output(rows)}, estimates, dtype)
    argument, methods = model, [m for m in _QUANTITY_BY_METHOD if m in methods] or methods[:1]
    if inspect.ismethod(model) and model.__name__ in (*_QUANTITY_BY_METHOD, "forward"):
        model = model.__self__  # Keras's own `predict` only adds batches and a progress bar
        methods = methods if frameworks.is_keras_model(model) else [argument.__name__]
    classes = np.array([label for label in getattr(model, "classes_", ()) if not np.ndim(label)])
    outputs, dtype = {}, frameworks.get_estimator_dtype(model)
    for method in methods:
        output = _bind_method(model, method, rows)
        values, is_classifier = output.values, len(classes) or methods[1:]
        if values.dtype.kind == "U" or (
            method == "predict" and is_classifier and _are_whole(values)
        ):
            outputs[LABELS] = output.map_values(convert_to_labels)
        else:
            quantity = _QUANTITY_BY_METHOD.get(method, PREDICTIONS)
            outputs[quantity] = output.map_values(lambda values: values.astype(float))
            dtype = min(dtype, _detect_dtype(values, rows))
    links = {PROBABILITIES: convert_logits, PREDICTIONS: _find_inverse_link(model)}
    side = Side(
        name,
        outputs,
        dtype=dtype,
        inverse_link=links.get(next(iter(outputs))),
        classes=convert_to_labels(classes).tolist(),
        is_module=_is_module(model),
        recover_estimates=cache(lambda: _recover_estimates(argument, outputs, rows)),
    )
    with suppress(Exception):  # it has no coefficients, or they belong to other features
        return _add_estimates(side, model, rows)
    return side


def _is_module(model: Any) -> bool:
    return frameworks.is_torch_module(model) or frameworks.is_keras_model(model)


def _are_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())


def _bind_method(model: Any, method: str, rows: Rows) -> Output:
    def predict(call: Call, design: Array, rows: Rows = rows) -> Array:
        with frameworks.preserve_torch_state(model):
            return _convert_output(call(rows, design), design.shape[0])

    def predict_batch(call: Call, batch: slice) -> Array:
        selected = rows.select_batch(batch)
        return predict(call, selected.design, selected)

    errors: list[Exception] = []
    try:
        for call in _iter_calls(model, method, rows):
            try:
                values = predict(call, rows.design)
                return Output(
                    partial(predict, call), rows.design, values, partial(predict_batch, call)
                )
            except Exception as error:
                errors.append(error)
    except InputError as error:
        errors.insert(0, error)
    raise InputError(f"{method} raised {type(errors[0]).__name__}: {errors[0]}") from errors[0]


def _iter_calls(model: Any, method: str, rows: Rows) -> Iterator[Call]:
    """Yield a call of `method` for each input form that it may take, the most faithful first."""
    context = rows.naming_context
    function: Any = model if method == "__call__" else getattr(model, method, None)
    if frameworks.is_statsmodels_result(model):
        function = partial(frameworks.call_statsmodels_predict, model)
        if hasattr(model.model, "formula") and context.frame is not None:
            yield lambda rows, design: function(rows.replace_values(design).reset_index(drop=True))
        with suppress(InputError):
            matrix = prediction_methods.map_statsmodels_parameters(model, context).matrix
            yield lambda _, design: function(multiply_design(design, matrix), transform=False)
        if getattr(model.model, "k_extra", 0):  # a parameter that is no term, such as a dispersion
            yield lambda _, design: function(
                np.insert(design, model.model.data.const_idx, 1, axis=1)
            )
            yield lambda _, design: function(design)
        prediction_methods.map_statsmodels_parameters(model, context)  # raises the reason
        return
    takes_names = method == "__call__" or hasattr(model, "feature_names_in_")
    if (
        function is not None
        and not _is_module(model)
        and (takes_names or not rows.has_selected_terms)
    ):
        yield lambda rows, design: function(rows.replace_values(design))
    for predictor in prediction_methods.list_predictors(model, method, context).values():
        yield partial(_call_predictor, model, predictor)


def _call_predictor(model: Any, predictor: Predictor, rows: Rows, design: Array) -> Any:
    if predictor.frame is not None:
        output = predictor.predict(rows.replace_values(design)[predictor.frame.columns])
    else:
        shape = rows.data.shape if rows.data.ndim > 2 else design.shape
        output = predictor.predict(design.astype(predictor.X.dtype).reshape(shape))
    is_index = hasattr(model, "classes_") and getattr(output, "dtype", None) == np.bool_
    return np.asarray(model.classes_)[output.astype(int)] if is_index else output


def _convert_output(output: Any, row_count: int) -> Array:
    """Return floats or text, of shape (row_count, column_count)."""
    if isinstance(output, list) and all(np.ndim(item) == 2 for item in output):
        output = np.hstack([convert_to_array(item) for item in output])  # one for each target
    try:
        values = convert_to_array(output)
    except (TypeError, ValueError):
        values = np.asarray(output).astype(str)
    if values.shape[:1] != (row_count,) and (row_count > 1 or output is None):
        raise InputError(f"its output has shape {values.shape}; expected {row_count} rows")
    return values.reshape(row_count, -1)


def _find_inverse_link(model: Any) -> Function | None:
    declaration = read_declaration(model)
    if frameworks.is_statsmodels_result(model) and hasattr(model.model, "family"):
        return lambda eta: np.asarray(model.model.family.link.inverse(eta))
    link = declaration.family.link if declaration.family else declaration.link
    return INVERSE_LINKS.get(link or "")


def _build_estimates(intercept: Any, coef: Any, rows: Rows, names: Sequence[str] = ()) -> Estimates:
    """`coef` has a row for each output, and a column for each of `names` or of the terms."""
    terms = [INTERCEPT, *rows.structure.terms]
    matrix = None
    if len(names) and list(names) != terms[1:]:
        mapping = prediction_methods.map_fitted_names(names, None, rows.naming_context)
        matrix = np.column_stack([np.eye(len(terms), 1), mapping.matrix])
    slopes, column_count = convert_to_array(coef).astype(float), len(names) or len(terms) - 1
    if slopes.ndim == 2 and slopes.shape[1] != column_count:
        slopes = slopes.T
    if (slopes := np.atleast_2d(slopes)).shape[1] != column_count:
        raise InputError(f"it has {slopes.shape[1]} coefficient(s), but X has {column_count} terms")
    intercepts = np.broadcast_to(convert_to_vector(intercept), len(slopes))
    values = np.vstack([intercepts, slopes.T])
    values = values if matrix is None else multiply_nonzero(matrix, values)
    return Estimates(terms, values, None if rows.is_sparse else np.eye(len(terms)))


def _extract_estimates(model: Any, rows: Rows) -> tuple[Estimates, str]:
    try:
        fit, dtype = extract_fit(
            model, rows.context if rows.context.X.shape[0] else rows.naming_context
        )
    except UnmatchedTermsError:
        fit, dtype = extract_fit(model, rows.naming_context)
    return _build_estimates(fit.intercept, fit.coef, rows), dtype


def _recover_estimates(model: Any, outputs: dict[str, Output], rows: Rows) -> Estimates | None:
    """Return the coefficients of a pipeline or function that is linear in the terms of `rows`."""
    with suppress(Exception):
        is_binary = np.nanmax(next(iter(outputs.values())).values) <= 1
        context = replace(rows.context, family=LOGISTIC if is_binary else POISSON)
        row_count, term_count = context.X.shape  # on few rows, any function is linear
        if rows.is_sparse or (  # it is probed along each axis, so the rank is irrelevant
            np.linalg.matrix_rank(np.corrcoef(context.X.T)) == term_count
            and row_count > 2 * (term_count + 1)
        ):
            fit = extract_fit(model, context)[0]
            return _build_estimates(fit.intercept, fit.coef, rows)
    return None


def _read_statsmodels_estimates(result: Any, rows: Rows) -> Estimates | None:
    count = frameworks.count_statsmodels_coefficients(result)
    (values,) = np.atleast_2d(np.asarray(result.params, float)[:count].T)
    names, matrix, stderr = frameworks.get_statsmodels_names(result), None, None
    with suppress(AttributeError, TypeError, NotImplementedError):  # as after a penalised fit
        stderr = np.asarray(result.bse, float)[:count, None]
    with suppress(InputError):
        matrix = prediction_methods.map_statsmodels_parameters(result, rows.naming_context).matrix
        names = names or [[INTERCEPT, *rows.structure.terms][i] for i in matrix.argmax(axis=0)]
    family = read_declaration(result).family
    is_glm = not (family and family.is_least_squares)
    return Estimates(names, values[:, None], matrix, stderr, is_glm=is_glm) if names else None


def _add_estimates(side: Side, model: Any, rows: Rows) -> Side:
    """Add the model's own coefficients, and the link with which they give its main output."""
    if frameworks.is_statsmodels_result(model):
        return replace(side, estimates=_read_statsmodels_estimates(model, rows))
    if frameworks.is_keras_model(model):
        coef, *bias = (weight.T for weight in model.get_weights())
    elif side.is_module:
        coef, *bias = model.parameters()
    elif hasattr(model, "coef"):
        coef, bias = model.coef, [model.intercept]
    else:
        coef, bias = model.coef_, [getattr(model, "intercept_", 0.0)]
    (intercept,) = bias or [0.0]
    estimates = _build_estimates(intercept, coef, rows, getattr(model, "feature_names_in_", ()))
    for inverse_link in INVERSE_LINKS.values():
        expected = estimates.compute_output(rows).map_values(inverse_link)
        values = side.main_output.values[:, -expected.values.shape[1] :]
        limit = Tolerance(side.dtype).select_limit(expected, values)
        if not find_differences(expected.values, values, limit).any():
            return replace(side, estimates=estimates, inverse_link=inverse_link)
    return side
