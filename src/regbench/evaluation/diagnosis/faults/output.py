"""Faults between the optimum and the returned values."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from operator import itemgetter

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.faults.constraints import ZERO_DIGITS
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.prediction import minimize_objective
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

type RawTransform = Callable[[Array], Array]  # acts on (intercept, *coef)

CONVERSION_COUNT = 2  # only those that bring the answer nearest the exact solution are tested
_ORDER_REMEDY = "Return the intercept, then the coefficients in the order of the columns of X."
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
        fault = make_order_fault(context, order)
        yield add_transform(fault, itemgetter(order), answer[np.argsort(order)])
    for fault, rescaling in _iter_rescalings(context):
        restored = rescaling.restore_parameters(answer)
        yield add_transform(fault, rescaling.transform_parameters, restored)
    for name, transform, invert in _iter_coefficient_functions(context):
        finding, remedy = f"The values returned are {name}.", "Return the coefficients themselves."
        fault = Fault(CauseKind.COEFFICIENTS_TRANSFORMED, name, finding, remedy)
        yield add_transform(fault, transform, invert(answer))
        transform_slopes = partial(_apply_to_slopes, transform)
        yield add_transform(fault, transform_slopes, _apply_to_slopes(invert, answer))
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
            digits = ZERO_DIGITS + count_correct_slope_digits(context)
            raw = context.to_raw(optimum)
            yield add_transform(fault, lambda values: np.append(0.0, values[1:]), raw, digits)


def _apply_to_slopes(function: RawTransform, raw: Array) -> Array:
    return np.append(raw[0], function(raw[1:]))


def _iter_coefficient_functions(
    context: SearchContext,
) -> Iterator[tuple[str, RawTransform, RawTransform]]:
    """Yield (description, function, inverse) for the forms in which a GLM is reported."""
    family = context.family
    if family.is_least_squares:
        return
    ratios = "rate ratios" if family.has_log_link else "exponentials"
    ratios = "odds ratios" if family.has_log_odds else ratios
    yield f"{ratios}, exp(coef)", np.exp, np.log
    yield f"{ratios} less 1, exp(coef) - 1", np.expm1, np.log1p
    for row, factor in (("positive", 0.5), ("negative", -0.5)) if family.has_log_odds else ():
        name = (
            f"the {row} class's row of a two-class softmax. The logistic coefficients are the "
            f"difference of its two rows, which is {1 / factor:g} times these"
        )
        yield name, partial(np.multiply, factor), partial(np.multiply, 1 / factor)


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

    def measure_distance(candidate: tuple[Fault, _Rescaling]) -> float:
        restored = context.from_raw(candidate[1].restore_parameters(context.raw_answer))
        return np.nan_to_num(compute_norm(restored - context.exact), nan=math.inf)

    finding = "These are the coefficients of the standardised columns."
    columns = Fault(CauseKind.UNITS, "standardised", finding, _UNSCALE_REMEDY)
    both = replace(columns, finding="These are the coefficients for standardised X and y.")
    yield columns, _Rescaling(mean, std)
    if context.family.is_least_squares and y.std() and len(y) > 1:
        yield both, _Rescaling(mean, std, y.mean(), y.std())
        yield both, _Rescaling(mean, std * y.std(ddof=1) / y.std(), y.mean(), y.std(ddof=1))
    yield from heapq.nsmallest(CONVERSION_COUNT, _iter_conversions(context), key=measure_distance)
    if not context.problem.intercept:
        return
    finding = "The intercept is that of the centred columns: the prediction at their means."
    fault = Fault(CauseKind.UNITS, "centred", finding, "Subtract mean(X) @ coef from it.")
    yield fault, _Rescaling(mean, 1.0)
    if context.problem.weights is not None:
        yield fault, _Rescaling(context.mean, 1.0)


def _iter_conversions(context: SearchContext) -> Iterator[tuple[Fault, _Rescaling]]:
    """Scale the columns by one statistic or by none, and convert back with another or with none."""
    zero = np.zeros(context.parameter_count - 1)
    scalings = {"": (zero, zero + 1), **context.column_scalings}
    for (first, (center, scale)), (second, (other_center, other_scale)) in permutations(
        scalings.items(), 2
    ):
        context.spend_work(40_000)
        finding = f"The columns were divided by their {first}" if first else "X was not scaled"
        finding += ", but the coefficients were "
        finding += f"divided by the columns' {second}." if second else "not converted back."
        fault = Fault(CauseKind.UNITS, "standardised", finding, _UNSCALE_REMEDY)
        ratio, mean = scale / other_scale, context.column_moments[0]
        for shift in (zero, center - other_center * ratio, mean * (1 - ratio * bool(second))):
            yield fault, _Rescaling(shift * context.problem.intercept, ratio)


def _list_common_orders(context: SearchContext) -> list[Array]:
    """Return the slopes reversed or sorted by name, and the intercept at the other end."""
    indices = np.arange(context.parameter_count)
    orders = [np.append(0, indices[:0:-1]), np.append(0, 1 + np.argsort(context.problem.terms))]
    if context.problem.intercept:
        orders += [np.roll(indices, 1), np.roll(indices, -1), indices[::-1]]
    distinct = {tuple(order) for order in orders} - {tuple(indices)}
    return [np.array(order) for order in sorted(distinct)]


def make_order_fault(context: SearchContext, order: Array) -> Fault:
    names = context.format_terms(order != np.arange(len(order)))
    finding = f"The values of {names} are in the wrong order."
    return Fault(CauseKind.SWAPPED, "order", finding, _ORDER_REMEDY)


def count_correct_slope_digits(context: SearchContext) -> float:
    """Return the total number of correct digits in the slopes, up to 6."""
    relative_error = compute_norm(context.error[1:]) / (compute_norm(context.exact[1:]) or 1.0)
    digits = -(context.parameter_count - 1) * math.log10(max(relative_error, 1e-16))
    return min(max(digits, 0.0), 6.0)
