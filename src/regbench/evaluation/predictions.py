"""The check of a model's real predictions, which may contradict the coefficients read from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from regbench.arrays import multiply_magnitudes
from regbench.evaluation.accuracy import MAX_R2_LOSS, compute_predictor_unit, count_digits
from regbench.formatting import join_names
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.links import get_link
from regbench.protocol import Array, Fit
from regbench.reference.families import get_likelihood
from regbench.reference.solution import finite_or_none
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import ReferenceSolution, Result, Verdict

if TYPE_CHECKING:
    from regbench.fitted.predictions import Prediction

# The rounding error of η, in units of eps × (|intercept| + |x| @ |coef|). The factor for float32
# is small because, beside a column with a large mean, that unit is close to the noise in y.
_DOUBLE_ROUNDING = 64 * float(np.finfo("float64").eps)
_SINGLE_ROUNDING = 4 * float(np.finfo("float32").eps)


@dataclass(frozen=True)
class _Comparison:
    """One method's output, interpreted on one scale."""

    prediction: Prediction
    scale: str  # "linear", "mean" or "label"
    deviation: float  # the largest difference from the output that the coefficients imply
    relative_deviation: float  # the same in η, over the standard deviation of the exact η
    wrong_row_count: int  # rows on which that difference is above the tolerance
    is_rounding: bool  # True if evaluating the coefficients in float32 explains those rows
    error: float  # the largest difference from the exact prediction, in the target's units


def judge_predictions(
    result: Result,
    fit: Fit,
    predictions: Sequence[Prediction],
    problem: Problem,
    reference: ReferenceSolution,
    request: Request,
    is_negated: bool = False,
) -> Result:
    """Return `result`, which judges the coefficients, extended to the model's `predictions`.

    `fit` has the coefficients of the model that made them, which need not be the worst answer.
    `is_negated` is True if the model's positive class is the problem's negative class.
    """
    if not predictions or result.intercept is None or None in result.coef:
        return result
    outputs = [p for p in predictions if p.values is not None]

    def compare_outputs(parameters: Fit) -> list[_Comparison]:
        with np.errstate(all="ignore"):
            comparator = _PredictionComparator(
                parameters, result.dtype, problem, reference, request, is_negated
            )
            return [comparator.compare_output(output) for output in outputs]

    all_comparisons = compare_outputs(fit)
    comparisons = [c for c in all_comparisons if not c.prediction.is_internal]
    unread = [p for p in predictions if p.values is None and not p.is_internal]
    unjudged = [_describe_call(p) for p in unread if not p.exception]
    notes = dict.fromkeys(
        f"{_describe_method(c.prediction)} returns the linear predictor η, not the mean. Apply "
        "the inverse link to get predictions in the target's units."
        for c in comparisons
        if not problem.model.family.is_least_squares
        and c.scale == "linear"
        and c.prediction.method in ("predict", "forward", "__call__")
    )
    result = replace(result, notes=(*result.notes, *notes), unjudged=(*result.unjudged, *unjudged))
    are_coefficients_wrong = result.verdict == Verdict.DISAGREE
    if failures := [c for c in comparisons if c.wrong_row_count]:
        worst = max(failures, key=lambda c: (not c.is_rounding, c.error))
        result = _apply_failure(result, worst, len(problem.y))
    if are_coefficients_wrong and any(map(_contradicts_coefficients, all_comparisons)):
        exact_comparisons = compare_outputs(Fit(reference.intercept, np.array(reference.coef)))
        result = _blame_wrong_method(result, all_comparisons, exact_comparisons, len(problem.y))
    if raising := [p for p in unread if p.exception]:
        result = _apply_exceptions(result, raising)
    errors = [c.error for c in comparisons if c.scale != "label" or c.wrong_row_count]
    if errors and problem.absorbed is None:  # the reference's slopes omit the effects
        if result.coef != tuple(fit.coef):
            errors.append(result.max_prediction_error or 0.0)
        # With the coefficients, the full value is an equation in one private row.
        is_private = problem.private and not request.points
        max_error = float(f"{max(errors):.2g}") if is_private else max(errors)
        result = replace(result, max_prediction_error=finite_or_none(max_error))
    return result


class _PredictionComparator:
    """Compares outputs with η = intercept + X coef, on each row. No output includes the offset."""

    def __init__(
        self,
        fit: Fit,
        dtype: str,
        problem: Problem,
        reference: ReferenceSolution,
        request: Request,
        is_negated: bool,
    ) -> None:
        X, coef, sign = problem.X, fit.coef, -1 if is_negated else 1
        intercept, row_count = fit.intercept, len(problem.y)
        means = problem.design.multiply_transposed(np.full(row_count, 1 / row_count))
        family = problem.model.family
        self._link = get_link(family)
        self._family = None if family.is_least_squares else get_likelihood(family)
        self._has_labels = family.is_binary
        self._offset = np.broadcast_to(sign * problem.row_offsets, len(problem.y))
        self._eta = sign * (X @ coef + intercept)
        self._exact_eta = sign * (X @ np.array(reference.coef) + reference.intercept)
        self._magnitude = abs(intercept) + multiply_magnitudes(X, coef)
        self._centered_magnitude = abs(intercept + means @ coef)
        self._centered_magnitude += problem.design.multiply_deviations(means, np.abs(coef))
        self._is_single = dtype == "float32"

        weights = problem.row_weights
        if self._family:
            self._eta_unit = compute_predictor_unit(problem)
            self._eta_std = self._target_std = max(float(self._exact_eta.std()), self._eta_unit)
            eta, dispersion = self._exact_eta + self._offset, reference.dispersion
            information = weights @ self._family.compute_curvature(eta)
            self._means, self._exact_means = map(self._link.apply_inverse, (self._eta, eta))
            # The floor admits the rounding and clipping of a mean that is nearly saturated.
            slopes = np.abs(self._link.differentiate_inverse(self._eta))
            self._slopes = np.maximum(slopes, np.minimum(slopes.mean(), 1 / self._eta_unit))
            stderr, noise = float(np.sqrt(reference.rank / information)), math.inf
            if dispersion is not None:
                stderr *= math.sqrt(dispersion)
                noise = float(np.sqrt(dispersion * len(problem.y) / information))
        else:
            y = problem.y - self._offset
            self._target_std = float(y.std() or np.abs(y).max() or 1.0)
            self._eta_std = max(float(self._exact_eta.std()), 1e-3 * self._target_std)
            noise = math.sqrt(np.average((y - self._exact_eta) ** 2, weights=weights))
            stderr = noise * math.sqrt(reference.rank / len(problem.y))
        tolerance = request.get_tolerance(dtype) * self._eta_std
        if request.rtol is None and noise > _SINGLE_ROUNDING * self._centered_magnitude.max():
            tolerance = min(tolerance, stderr)  # the RMS standard error of the fitted η
        tolerance = max(tolerance, (request.stderr_tol or 0.0) * stderr)
        self._tolerances = tolerance + _DOUBLE_ROUNDING * self._magnitude

    def compare_output(self, prediction: Prediction) -> _Comparison:
        """Use the scale that the method declares, or else the one that fits most rows best."""
        values = np.asarray(prediction.values, float)
        scales = ["linear"]
        if self._family and prediction.scale:
            scales = [prediction.scale]
        elif self._has_labels and np.isin(values, (-1, 0, 1)).all():
            scales = ["label"]
        elif self._family:
            scales = ["mean", "linear"]
        comparisons = [self._compare_on_scale(prediction, values, scale) for scale in scales]
        return min(comparisons, key=lambda c: (c.wrong_row_count, c.deviation))

    def _compare_on_scale(self, prediction: Prediction, values: Array, scale: str) -> _Comparison:
        rows = prediction.rows
        eta, exact_eta, offset = self._eta[rows], self._exact_eta[rows], self._offset[rows]
        tolerances, family = self._tolerances[rows], self._family
        slopes: Array | float = 1.0  # of the output, with respect to η
        if scale == "label":
            threshold = self._link.apply(np.array(0.5))
            deviations = np.abs(eta - threshold) * ((values > 0) != (eta > threshold))
            errors = 1.0 * ((values > 0) != (exact_eta > threshold))
        elif family is None:
            deviations, errors = values - eta, values - exact_eta
        else:
            if scale == "linear":
                deviations, means = values - eta, self._link.apply_inverse(values + offset)
            else:
                expected = self._means[rows]
                deviations = np.where(values == expected, 0, values - expected)  # both may be inf
                means = values
                if offset.any():
                    means = self._link.apply_inverse(self._link.apply(values) + offset)
                slopes = self._slopes[rows]
                tolerances = tolerances + np.abs(expected) / slopes * (
                    _SINGLE_ROUNDING if self._is_single else _DOUBLE_ROUNDING
                )
            errors = means - self._exact_means[rows]
        eta_deviations = _replace_nan(np.abs(deviations) / slopes)
        magnitude = self._magnitude if prediction.rounds_inputs else self._centered_magnitude
        is_rounding = (
            (self._is_single or np.array_equal(values.astype("float32"), values))
            and (eta_deviations <= tolerances + _SINGLE_ROUNDING * magnitude[rows]).all()
            and np.mean((eta_deviations / self._target_std) ** 2) <= MAX_R2_LOSS
        )
        return _Comparison(
            prediction,
            scale,
            deviation=float(_replace_nan(np.abs(deviations).max())),
            relative_deviation=float(eta_deviations.max()) / self._eta_std,
            wrong_row_count=int((eta_deviations > tolerances).sum()),
            is_rounding=bool(is_rounding),
            error=float(_replace_nan(np.abs(errors).max())),
        )


def _replace_nan(errors: Array) -> Array:
    return np.where(np.isnan(errors), np.inf, errors)


def _apply_failure(result: Result, failure: _Comparison, row_count: int) -> Result:
    """Set the verdict for `failure`, and its cause unless the coefficients explain the error."""
    is_limited = failure.is_rounding and result.dtype == "float32"
    verdict = Verdict.LIMITED if is_limited else Verdict.DISAGREE
    if verdict == Verdict.DISAGREE:
        result = result.replace_tolerances({})
    is_explained = (
        failure.is_rounding
        or CauseKind.OTHER_MODEL in result.cause_kinds
        or failure.error <= 2 * (result.max_prediction_error or 0.0)
    )
    if is_limited and result.verdict != Verdict.AGREE:
        return result
    if is_explained and result.verdict == Verdict.DISAGREE:
        return result
    digits = min(result.digits or 0.0, count_digits(failure.relative_deviation))
    result = replace(result, digits=digits, joint_distance=None)
    kind = CauseKind.PRECISION if is_limited else CauseKind.PREDICTIONS
    return _set_cause(result, _describe_failure(failure, row_count), verdict, kind)


def _set_cause(
    result: Result,
    cause: str,
    verdict: Verdict = Verdict.DISAGREE,
    kind: CauseKind = CauseKind.PREDICTIONS,
) -> Result:
    return replace(result, verdict=verdict, cause=cause, cause_kind=kind, cause_kinds=(kind,))


def _contradicts_coefficients(comparison: _Comparison) -> bool:
    """Whether a numeric output for all rows differs from the coefficients by more than rounding."""
    is_numeric = comparison.scale != "label" and comparison.prediction.batch is None
    return is_numeric and comparison.wrong_row_count > 0 and not comparison.is_rounding


def _blame_wrong_method(
    result: Result, with_fit: list[_Comparison], with_exact: list[_Comparison], row_count: int
) -> Result:
    """If one method gives the exact predictions, the training is right and another method is not.

    The lists compare the same outputs with the model's coefficients and with the exact ones.
    """
    wrong = [c for c in with_exact if _contradicts_coefficients(c) and not c.prediction.is_internal]
    wrong_methods = {c.prediction.method for c in with_exact if c.wrong_row_count}
    for comparison in with_fit:
        output = comparison.prediction
        if wrong and _contradicts_coefficients(comparison) and output.method not in wrong_methods:
            expected = f"the correct output of {_describe_method(output)} implies"
            return _set_cause(result, _describe_failure(wrong[0], row_count, expected))
    return result


def _apply_exceptions(result: Result, predictions: Sequence[Prediction]) -> Result:
    """Make `result` `disagree`. A cause that it already has for that verdict is kept."""
    calls = join_names([f"{_describe_method(p)} raises {p.exception}" for p in predictions])
    message = f"For the rows that the model was fitted to, {calls}. Call it to see the traceback."
    result = result.replace_tolerances({})
    if result.verdict == Verdict.DISAGREE:
        return replace(result, notes=(*result.notes, message))
    return _set_cause(result, message)


def _describe_failure(
    failure: _Comparison, row_count: int, expected: str = "the model's coefficients give"
) -> str:
    prediction = failure.prediction
    row_count = len(range(row_count)[prediction.rows])
    size = f"differs by up to {failure.deviation:.2g} from what {expected}"
    if failure.scale == "label":
        size = "is not the class that the model's coefficients make more probable"
    elif math.isinf(failure.deviation):
        size = f"is NaN, infinite or otherwise not what {expected}"
    remedy = "Check it for clipping, rounding, half precision, and the order of the classes."
    if failure.is_rounding:
        remedy = "That is the rounding error of float32. Centre the data, or use float64."
    elif prediction.batch:
        remedy = "A prediction must not depend on the row's index, on other rows, or on chance."
    return (
        f"The output of {_describe_call(prediction)} {size}, on {failure.wrong_row_count:,} of "
        f"{row_count:,} row(s). {remedy}"
    )


def _describe_method(prediction: Prediction) -> str:
    return "model(X)" if prediction.method == "__call__" else f"{prediction.method}(X)"


def _describe_call(prediction: Prediction) -> str:
    return _describe_method(prediction) + (f" for {prediction.batch}" if prediction.batch else "")
