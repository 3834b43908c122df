"""A missing or unwanted intercept, and constraints on the coefficients."""

from collections.abc import Iterator

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.remedies import FROZEN_ZERO_REMEDY, get_library_remedy
from regbench.results.cause_kinds import CauseKind

ZERO_DIGITS = 2.0  # the evidence in a parameter that is exactly zero, where that is predicted
COLLINEAR_EIGENVALUE_RATIO = 1e-7  # λ_min / λ_max below which a rank test may drop a column
BOUND_RTOL = 1e-7  # a bound that was stored in float32 is still recognised


def vary_intercept(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Fit through the origin, or fit an intercept that the problem does not have."""
    has_intercept = context.problem.intercept
    if has_intercept == bool(context.raw_answer[0]):
        return
    if has_intercept:
        finding = "The intercept is missing: this is the fit through the origin."
        remedy = "Add a column of ones, or enable the bias."
    else:
        finding = "An intercept was fitted, but the problem has none."
        remedy = "Fit through the origin."
    fixed_mask = hypothesis.fixed_mask.copy()
    fixed_mask[0] = has_intercept
    fault = Fault(CauseKind.INTERCEPT_MISSING, "origin", finding, remedy)
    yield hypothesis.add_fault(fault, digits=ZERO_DIGITS, fixed_mask=fixed_mask)


def vary_constraints(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Bound the coefficients, or hold at zero those that are zero in the answer."""
    observed, exact = context.to_raw(hypothesis.observed), context.raw_exact
    is_slope = np.arange(context.parameter_count) > 0
    is_wrong_zero = is_slope & (observed == 0) & (exact != 0)
    is_negative = is_slope & (exact < 0)
    digits = ZERO_DIGITS * min(is_wrong_zero.sum(), 2)
    is_nonnegative = hypothesis.observed[1:].min() >= -1e-3 * compute_norm(context.error)

    if is_negative.any() and is_nonnegative:
        names = context.format_terms(is_negative)
        finding = (
            f"The coefficients were constrained to be non-negative; {names} should be negative."
        )
        is_declared = context.fit.parameters.get("positive")
        remedy = "Pass positive=False." if is_declared else "Remove the constraint."
        fault = Fault(CauseKind.CONSTRAINED, "nonnegative", finding, remedy)
        yield hypothesis.add_fault(fault, digits=digits, nonnegative_mask=is_slope)
    if context.problem.intercept and context.raw_answer.min() >= 0 and not context.raw_answer[0]:
        finding = "The intercept and the coefficients were constrained to be non-negative."
        fault = Fault(CauseKind.CONSTRAINED, "nonnegative", finding, "Remove the constraint.")
        if is_wrong_zero.any():  # otherwise it cannot be told from a missing intercept
            yield hypothesis.add_fault(fault, digits=digits, nonnegative_mask=is_slope | True)

    # Arbitrary zeros would hardly cover several negative coefficients and leave none.
    is_arbitrary = not (is_nonnegative and is_negative.sum() > 1)
    if is_wrong_zero.any() and is_arbitrary and observed[1:].any() and not hypothesis.faults:
        names = context.format_terms(is_wrong_zero)
        finding = f"{names} should not be zero; the other coefficients are optimal given that."
        fixed_mask = hypothesis.fixed_mask | is_wrong_zero
        if context.problem.model.l1_ratio:
            # A correct zero can also be frozen, and would otherwise replace the wrong one.
            fixed_mask |= is_slope & (observed == 0)
            finding = f"{names} should not be zero; the fit is optimal given its zeros."
            remedy = get_library_remedy(context.fit, CauseKind.WRONG_ZEROS, FROZEN_ZERO_REMEDY)
            fault = Fault(CauseKind.WRONG_ZEROS, "zeros", finding, remedy)
        elif context.eigensystem[0][0] < COLLINEAR_EIGENVALUE_RATIO * context.eigensystem[0][-1]:
            finding += " Pivoted QR drops nearly collinear columns in this way."
            fault = Fault(CauseKind.CUT_OFF, "zeros", finding, "Lower its rank tolerance.")
        else:
            fault = Fault(CauseKind.CONSTRAINED, "zeros", finding, "Fit every column.")
        yield hypothesis.add_fault(fault, digits=digits - 0.5, fixed_mask=fixed_mask)

    bound = float(np.abs(observed[1:]).max())
    is_at_bound = is_slope & np.isclose(np.abs(observed), bound, rtol=BOUND_RTOL, atol=0)
    is_round = abs(float(f"{bound:.2g}") - bound) < BOUND_RTOL * bound
    if (is_round or is_at_bound.sum() > 1) and (np.abs(exact[is_at_bound]) > bound).any():
        names = context.format_terms(is_at_bound)
        finding = f"The coefficients were bounded by ±{bound:.3g}, which limits {names}."
        fault = Fault(CauseKind.CONSTRAINED, "bound", finding, "Remove the bound.")
        if not is_at_bound[1:].all():
            yield hypothesis.add_fault(
                fault,
                free_parameters=int(is_at_bound.sum()),
                digits=ZERO_DIGITS,
                fixed_mask=hypothesis.fixed_mask | is_at_bound,
            )
