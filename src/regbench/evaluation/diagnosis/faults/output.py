"""Faults between the optimum and the returned values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.faults.constraints import ZERO_DIGITS
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.prediction import minimize_objective
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

type RawTransform = Callable[[Array], Array]  # acts on (intercept, *coef)

NEGLIGIBLE_FRACTION = 1e-4  # of the error: what an edit of the exact solution may leave
MIN_UNIFORM_RATIO = 0.02  # smaller coefficients are nearly zero, which other faults predict
_ORDER_REMEDY = "Return the intercept, then the coefficients in the order of the columns of X."
_INTERCEPT_REMEDY = (
    "Set intercept = mean(y) - mean(X) @ coef, with weighted means if there are weights."
)
_UNSCALE_REMEDY = "Convert the coefficients and the intercept back to the original units."


def vary_output(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Return the optimum in other units or another order, or without its intercept.

    Unless the model or the labels differ too, undoing the fault must give a plausible optimum.
    """
    max_distance = min(
        1.2 * context.compute_fitted_norm(context.exact),
        2.0 * context.compute_fitted_norm(context.error),
    )
    has_other_loss = hypothesis.loss is not context.correct_hypothesis.loss
    if has_other_loss or hypothesis.data.y is not context.data.y:
        max_distance = math.inf
    for candidate in _iter_output_faults(context, hypothesis):
        if context.compute_fitted_norm(candidate.observed - context.exact) <= max_distance:
            yield candidate


def _iter_output_faults(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    def add_transform(
        fault: Fault, transform: RawTransform, optimum: Array, digits: float = 0.0
    ) -> Hypothesis:
        return hypothesis.add_fault(
            fault,
            digits=digits,
            observed=context.from_raw(optimum),
            output_transform=lambda values: context.from_raw(transform(context.to_raw(values))),
        )

    answer = context.raw_answer
    for order in _list_common_orders(context):
        fault = _make_order_fault(context, order)
        yield add_transform(fault, itemgetter(order), answer[np.argsort(order)])
    for fault, rescaling in _iter_rescalings(context):
        restored = rescaling.restore_parameters(answer)
        yield add_transform(fault, rescaling.transform_parameters, restored)
    if context.problem.intercept and not answer[0] and not hypothesis.fixed_mask[0]:
        fault = Fault(
            CauseKind.INTERCEPT_MISSING,
            "intercept discarded",
            "The intercept is missing: it was fitted, but 0 is returned.",
            "Return it.",
        )
        fixed_slopes = replace(hypothesis, fixed_mask=np.arange(len(answer)) > 0)
        start = np.append(context.exact[0], context.answer[1:])
        optimum = minimize_objective(context, fixed_slopes, start, 1e-6)
        if optimum is not None:
            digits = ZERO_DIGITS + _count_correct_slope_digits(context)
            raw = context.to_raw(optimum)
            yield add_transform(fault, lambda values: np.append(0.0, values[1:]), raw, digits)


@dataclass(frozen=True)
class _Rescaling:
    """The parameters of the same model for (X - shift) / scale and (y - y_shift) / y_scale."""

    shift: Array
    scale: Array | float
    y_shift: float = 0.0
    y_scale: float = 1.0

    def transform_parameters(self, raw: Array) -> Array:
        intercept = raw[0] + self.shift @ raw[1:] - self.y_shift
        return np.append(intercept, raw[1:] * self.scale) / self.y_scale

    def restore_parameters(self, raw: Array) -> Array:
        coef = raw[1:] * self.y_scale / self.scale
        return np.append(raw[0] * self.y_scale + self.y_shift - self.shift @ coef, coef)


def _iter_rescalings(context: SearchContext) -> Iterator[tuple[Fault, _Rescaling]]:
    y, (mean, std) = context.problem.y, context.column_moments
    mean = mean * context.problem.intercept
    correction = math.sqrt(context.row_count / max(context.row_count - 1, 1))
    make_fault = partial(Fault, CauseKind.UNITS, remedy=_UNSCALE_REMEDY)
    columns = make_fault("standardised", "These are the coefficients of the standardised columns.")
    both = make_fault("standardised", "These are the coefficients for standardised X and y.")
    for factor in (1.0, correction):
        yield columns, _Rescaling(mean, std * factor)
        if context.family.is_least_squares and y.std():
            yield both, _Rescaling(mean, std * factor, y.mean(), y.std() * factor)
    yield columns, _Rescaling(0 * mean, std)
    if context.problem.weights is not None:
        yield columns, _Rescaling(context.mean, context.scale)
    if not context.problem.intercept:
        return
    fault = make_fault("min-max", "These are the coefficients of the columns scaled to [0, 1].")
    yield fault, _Rescaling(*context.column_ranges)
    finding = "The intercept is that of the centred columns: the prediction at their means."
    fault = Fault(CauseKind.UNITS, "centred", finding, "Subtract mean(X) @ coef from it.")
    yield fault, _Rescaling(mean, 1.0)
    if context.problem.weights is not None:
        yield fault, _Rescaling(context.mean, 1.0)


def _list_common_orders(context: SearchContext) -> list[Array]:
    """Return the slopes reversed or sorted by name, and the intercept at the other end."""
    indices = np.arange(context.parameter_count)
    orders = [np.append(0, indices[:0:-1]), np.append(0, 1 + np.argsort(context.problem.terms))]
    if context.problem.intercept:
        orders += [np.roll(indices, 1), np.roll(indices, -1), indices[::-1]]
    distinct = {tuple(order) for order in orders} - {tuple(indices)}
    return [np.array(order) for order in sorted(distinct)]


def _make_order_fault(context: SearchContext, order: Array) -> Fault:
    names = context.format_terms(order != np.arange(len(order)))
    finding = f"The values of {names} are in the wrong order."
    return Fault(CauseKind.SWAPPED, "order", finding, _ORDER_REMEDY)


def _count_correct_slope_digits(context: SearchContext) -> float:
    """Return the total number of correct digits in the slopes, up to 6."""
    relative_error = compute_norm(context.error[1:]) / (compute_norm(context.exact[1:]) or 1.0)
    digits = -(context.parameter_count - 1) * math.log10(max(relative_error, 1e-16))
    return min(max(digits, 0.0), 6.0)


def edit_exact_solution(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Permute, scale or clip the exact solution, or change only its intercept."""
    answer, exact, raw_exact = context.answer, context.exact, context.raw_exact
    order = np.empty(context.parameter_count, int)
    order[np.argsort(context.raw_answer, kind="stable")] = np.argsort(raw_exact, kind="stable")
    order = np.where(raw_exact[order] == raw_exact, np.arange(len(order)), order)
    if moved_count := int((order != np.arange(len(order))).sum()):
        log_choices = math.lgamma(len(order) + 1) - math.lgamma(len(order) - moved_count + 1)
        yield hypothesis.add_fault(
            _make_order_fault(context, order),
            digits=-log_choices / math.log(10),
            prediction=context.from_raw(raw_exact[order]),
        )

    yield from _scale_exact_solution(context, hypothesis)

    is_negative = np.append(False, exact[1:] < 0)
    if is_negative.any() and not answer[is_negative].any():
        names = context.format_terms(is_negative)
        finding = f"Negative coefficients were set to zero after the fit: {names}."
        fault = Fault(CauseKind.CONSTRAINED, "clipped", finding, "Remove the clipping.")
        digits = ZERO_DIGITS + 3.0 * bool(answer[1:].any())
        for prediction in (exact * ~is_negative, context.from_raw(raw_exact * ~is_negative)):
            if compute_norm(answer - prediction) <= NEGLIGIBLE_FRACTION * compute_norm(
                context.error
            ):
                yield hypothesis.add_fault(fault, digits=digits, prediction=prediction)

    max_slope_error = NEGLIGIBLE_FRACTION * min(abs(context.error[0]), compute_norm(exact[1:]))
    if context.problem.intercept and compute_norm(context.error[1:]) <= max_slope_error:
        finding = (
            f"The coefficients are correct, but the intercept is {context.raw_answer[0]:.6g}; "
            f"expected {raw_exact[0]:.6g}."
        )
        remedy = _INTERCEPT_REMEDY if context.family.is_least_squares else "Refit it."
        yield hypothesis.add_fault(
            Fault(CauseKind.UNITS, "intercept", finding, remedy),
            free_parameters=1,
            digits=1 + _count_correct_slope_digits(context),
            prediction=np.append(answer[0], exact[1:]),
        )


def _scale_exact_solution(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    answer, exact = map(context.project_identifiable, (context.answer, context.exact))
    ratio = float(answer[1:] @ exact[1:] / (exact[1:] @ exact[1:]))
    if MIN_UNIFORM_RATIO < ratio < 1:
        finding = f"The coefficients are shrunk, all by {1 - ratio:.3g} of their size."
        fault = Fault(CauseKind.SHRUNK, "uniform", finding, "Remove that factor.")
        raw_scaled = context.from_raw(context.raw_exact * np.append(1, [ratio] * (len(exact) - 1)))
        for prediction in (np.append(exact[0], ratio * exact[1:]), ratio * exact, raw_scaled):
            yield hypothesis.add_fault(fault, free_parameters=1, prediction=prediction)
    correction = context.row_count / max(context.row_count - 1, 1)
    for kind, factor, text in (
        (CauseKind.UNITS, correction, "too large by n / (n - 1)"),
        (CauseKind.SHRUNK, 1 / correction, "too small by (n - 1) / n"),
    ):
        remedy = "Use the same divisor in every variance and covariance."
        fault = Fault(kind, "divisor", f"The coefficients are {text}.", remedy)
        yield hypothesis.add_fault(fault, prediction=np.append(exact[0], factor * exact[1:]))
