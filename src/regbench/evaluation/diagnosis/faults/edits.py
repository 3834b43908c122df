"""Changes to the exact solution that cannot be undone, or that have a free parameter."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.faults.constraints import ZERO_DIGITS
from regbench.evaluation.diagnosis.faults.output import count_correct_slope_digits, make_order_fault
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.results.cause_kinds import CauseKind

NEGLIGIBLE_FRACTION = 1e-4  # of the error: what an edit of the exact solution may leave
MIN_UNIFORM_RATIO = 0.02  # smaller coefficients are nearly zero, which other faults predict
MAX_ROUNDED_DIGITS = 8
MIN_UNIT_RATIO = 1.5  # a coefficient that is nearer its exact value does not suggest other units
# Of XᵀX. Beyond it, float32 gives multiples of powers of two, which can be exact by chance.
MAX_FLOAT32_CONDITION = 1e13
_INTERCEPT_REMEDY = (
    "Set intercept = mean(y) - mean(X) @ coef, with weighted means if there are weights."
)


def edit_exact_solution(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Permute, scale, round or clip the exact solution, or change only its intercept."""
    answer, exact, raw_exact = context.answer, context.exact, context.raw_exact
    order = np.empty(context.parameter_count, int)
    order[np.argsort(context.raw_answer, kind="stable")] = np.argsort(raw_exact, kind="stable")
    order = np.where(raw_exact[order] == raw_exact, np.arange(len(order)), order)
    if moved_count := int((order != np.arange(len(order))).sum()):
        log_choices = math.lgamma(len(order) + 1) - math.lgamma(len(order) - moved_count + 1)
        yield hypothesis.add_fault(
            make_order_fault(context, order),
            digits=-log_choices / math.log(10),
            prediction=context.from_raw(raw_exact[order]),
        )

    for generator in (_scale_exact_solution, _rescale_one_coefficient, _round_exact_solution):
        yield from generator(context, hypothesis)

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
    is_constant = np.equal(*context.problem.design.column_extremes)  # `error` omits these columns
    has_exact_slopes = compute_norm(context.error[1:]) <= max_slope_error and np.allclose(
        context.raw_answer[1:][is_constant], raw_exact[1:][is_constant]
    )
    if context.problem.intercept and has_exact_slopes:
        finding = (
            f"The coefficients are correct, but the intercept is {context.raw_answer[0]:.6g}; "
            f"expected {raw_exact[0]:.6g}."
        )
        shift = context.raw_answer[0] - raw_exact[0]
        if context.family.is_least_squares:
            finding += f" Adding {shift:.4g} to y has that effect."
        elif context.family.has_log_link:
            finding += (
                f" Multiplying y, or dividing the exposure, by {np.exp(shift):.4g} does that."
            )
        remedy = _INTERCEPT_REMEDY if context.family.is_least_squares else "Refit it."
        yield hypothesis.add_fault(
            Fault(CauseKind.UNITS, "intercept", finding, remedy),
            free_parameters=1,
            digits=1 + count_correct_slope_digits(context),
            prediction=np.append(answer[0], exact[1:]),
        )


def _scale_exact_solution(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    answer, exact = map(context.project_identifiable, (context.answer, context.exact))
    ratio = float(answer[1:] @ exact[1:] / (exact[1:] @ exact[1:]))
    raw_scaled = context.from_raw(context.raw_exact * np.append(1, [ratio] * (len(exact) - 1)))
    predictions = [np.append(exact[0], ratio * exact[1:]), raw_scaled]
    finding = f"The coefficients are all multiplied by {ratio:.4g}."
    fault = Fault(CauseKind.COEFFICIENTS_TRANSFORMED, "uniform", finding, "Remove that factor.")
    if not context.family.is_least_squares:  # for least squares, this is a scaled target
        yield hypothesis.add_fault(fault, free_parameters=1, prediction=ratio * exact)
    if MIN_UNIFORM_RATIO < ratio < 1:
        finding = f"The coefficients are shrunk, all by {1 - ratio:.3g} of their size."
        fault = replace(fault, kind=CauseKind.SHRUNK, finding=finding)
    for prediction in predictions if abs(ratio) > MIN_UNIFORM_RATIO else ():
        yield hypothesis.add_fault(fault, free_parameters=1, prediction=prediction)


def _rescale_one_coefficient(
    context: SearchContext, hypothesis: Hypothesis
) -> Iterator[Hypothesis]:
    """Change one column's units or sign, and perhaps its origin."""
    index = 1 + int(np.abs(context.answer - context.exact)[1:].argmax())
    raw, is_changed = context.raw_exact.copy(), np.arange(context.parameter_count) == index
    ratio, raw[index] = context.raw_answer[index] / raw[index], context.raw_answer[index]
    if not 0 < abs(ratio) < math.inf or 1 / MIN_UNIT_RATIO < ratio < MIN_UNIT_RATIO:
        return
    if context.dtype == "float32" and np.linalg.cond(context.hessian) > MAX_FLOAT32_CONDITION:
        return
    finding = (
        f"Only the coefficient of {context.format_terms(is_changed)} is wrong, by a factor of "
        f"{ratio:.4g}, as when that column has other units or another sign."
    )
    fault = Fault(CauseKind.UNITS, "one column", finding, "Convert it to the units of X.")
    for count, intercept in enumerate((raw[0], context.raw_answer[0]), 1):
        prediction = context.from_raw(np.append(intercept, raw[1:]))
        remainder = compute_norm(context.answer - prediction)
        # The other parameters are exact, which earns none of the usual evidence.
        if remainder <= 1e-7 * compute_norm(context.exact) and len(raw) > count + (count > 1):
            yield hypothesis.add_fault(
                fault, free_parameters=count, digits=5, prediction=prediction
            )


def _round_exact_solution(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    for style, name in (("f", "decimals"), ("g", "significant digits")):
        for count in range(int(style == "g"), MAX_ROUNDED_DIGITS):
            raw = np.array([float(f"{value:.{count}{style}}") for value in context.raw_exact])
            if np.allclose(raw[1:], context.raw_answer[1:], rtol=1e-14, atol=0) and raw[1:].any():
                finding = f"After a correct fit, the coefficients were rounded to {count} {name}."
                fault = Fault(CauseKind.LOWER_PRECISION, "rounded", finding, "Keep every digit.")
                for intercept in (raw[0], context.raw_exact[0]):
                    prediction = context.from_raw(np.append(intercept, raw[1:]))
                    yield hypothesis.add_fault(fault, prediction=prediction)
                return
