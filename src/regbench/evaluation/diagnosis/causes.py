"""The entry points: why a fit disagrees with the reference, or is limited by rounding."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from regbench.evaluation.accuracy import (
    ErrorMetrics,
    compute_predictor_unit,
    compute_solution_scale,
    count_digits,
)
from regbench.evaluation.diagnosis import conditioning, experiments
from regbench.evaluation.diagnosis.cause import Cause, Experiment
from regbench.evaluation.diagnosis.context import (
    BudgetExhaustedError,
    SearchContext,
    get_raw_parameters,
)
from regbench.evaluation.diagnosis.evidence import EXACT_RESIDUAL, TIE_FACTOR
from regbench.evaluation.diagnosis.explanation import FaultAnalysis
from regbench.evaluation.diagnosis.precision import ROUNDING_MARGIN, compute_backward_error
from regbench.evaluation.diagnosis.probe import MAX_UNCONFIRMED_RESIDUAL
from regbench.evaluation.diagnosis.remedies import (
    FROZEN_ZERO_REMEDY,
    find_iterative_solver,
    get_convergence_remedy,
    get_library_remedy,
)
from regbench.evaluation.diagnosis.stopping import SLOW_CONDITION, diagnose_stopping_rule
from regbench.evaluation.diagnosis.truncation import describe_truncation, detect_svd_truncation
from regbench.evaluation.stability import StabilityBound
from regbench.formatting import join_quoted_names
from regbench.inputs.problem import Problem
from regbench.protocol import Array, Fit
from regbench.reference.least_squares import LeastSquaresReference
from regbench.results.cause_kinds import CauseKind

CLOSE_FITTED_ERROR = 0.05  # in standard deviations of the target
MAX_ERROR_SPREAD = 10  # between repeated fits; reordered sums alone cause less
DIVERGED_ERROR = 1e3  # a solver that descends from zero has a relative error near 1 at most
SINGULAR_ERROR = 0.1  # at this eps κ(XᵀX), the normal equations have no correct digit
FROZEN_VIOLATION_RATIO = 100  # of a frozen zero's KKT violation to any other coefficient's
MAX_INEXACT_ZERO = 0.01  # a larger standardised coefficient is not nearly zero
MAX_LIBRARY_CUTOFF = 1e-5  # of σ_max: ten times the largest default among the libraries
MAX_UNCONFIRMED_CUTOFF = 1e-3  # of σ_max, for an inexact match without an experiment
REPORTED_FAILURE = "The solver reported that it did not converge."
NOT_FINITE = "The answer contains NaN or infinity."


def diagnose_variation(errors: Sequence[ErrorMetrics]) -> Cause | None:
    """Return a cause if the errors of repeated fits differ by more than `MAX_ERROR_SPREAD`."""
    low, high = min(metrics.error for metrics in errors), max(metrics.error for metrics in errors)
    if high <= MAX_ERROR_SPREAD * low:
        return None
    text = (
        f"The answer varies between calls on the same data, from {count_digits(low):.1f} to "
        f"{count_digits(high):.1f} digits. Look for state kept between calls, a missing seed, or "
        "a solver that assumes independent columns."
    )
    return Cause(CauseKind.VARIES, text)


def explain_precision_limit(bound: StabilityBound) -> Cause:
    """Name the property of the data that limits every stable solver."""
    issue, dtype = conditioning.find_worst_issue(bound.reference), bound.dtype
    remedy = issue.remedy
    if dtype == "float32":
        remedy = f"{remedy[:-1]}, or use float64." if remedy else "Use float64."
    digits = count_digits(bound.stable_error)
    text = f"A stable solver gets only {digits:.1f} digits here in {dtype}: {issue.finding}."
    return Cause(issue.kind, f"{text} {remedy}".strip())


def diagnose_fit(
    fit: Fit,
    errors: ErrorMetrics,
    bound: StabilityBound,
    rtol: float,
    experiment: Experiment | None,
    half_units: Array | None = None,
) -> Cause:
    """Return the cause of a least-squares fit's disagreement, or `unknown`."""
    reference = bound.reference
    with np.errstate(all="ignore"):
        solver = find_iterative_solver(fit)
        if solver and solver.is_stochastic and errors.error > DIVERGED_ERROR:
            text = "Stochastic gradient descent diverged. Standardise the columns, or lower eta0."
            return Cause(CauseKind.DIVERGED, text)
        if not fit.converged:
            return _explain_reported_failure(fit, errors, bound)
        if not np.isfinite(get_raw_parameters(fit)).all():
            return _explain_non_finite(fit, bound, experiment)
        if cause := _diagnose_missed_dependency(fit, errors, bound):
            return cause
        exact = np.append(reference.intercept, reference.coef)
        analysis = FaultAnalysis(
            SearchContext(reference.problem, fit, exact, bound.dtype, experiment, half_units)
        )
        dependency = conditioning.describe_dependency(reference)
        return (
            _diagnose_truncation(analysis, errors, bound)
            or analysis.describe_matches()
            or diagnose_stopping_rule(analysis.context)
            or _diagnose_inexact_zeros(fit, errors, reference, rtol)
            or _diagnose_rounding(analysis, errors, bound)
            or analysis.diagnose_without_match(errors.fitted_error < CLOSE_FITTED_ERROR)
            or analysis.describe_unexplained([f"{dependency[0]}."] if dependency else [])
        )


def diagnose_glm_fit(
    fit: Fit,
    problem: Problem,
    exact: Fit,
    dtype: str,
    experiment: Experiment | None = None,
    half_units: Array | None = None,
) -> Cause:
    """Return the cause of a GLM fit's disagreement with `exact`, or `unknown`."""
    if not np.isfinite(get_raw_parameters(fit)).all():
        if fit.converged:
            return Cause(CauseKind.NOT_FINITE, NOT_FINITE)
        return Cause(CauseKind.DIVERGED, f"The solver diverged. {NOT_FINITE}")
    with np.errstate(all="ignore"):
        if not fit.converged:
            cause = _find_other_fault(problem, fit, get_raw_parameters(exact), dtype)
            text = f"{REPORTED_FAILURE} {get_convergence_remedy(fit, dtype)}"
            return cause or Cause(CauseKind.NOT_CONVERGED, text)
        context = SearchContext(
            problem, fit, get_raw_parameters(exact), dtype, experiment, half_units
        )
        analysis = FaultAnalysis(context)
        max_error = np.abs(context.answer - context.exact).max()
        is_close = max_error < CLOSE_FITTED_ERROR * compute_predictor_unit(problem)
        return (
            analysis.describe_matches()
            or diagnose_stopping_rule(context)
            or analysis.diagnose_without_match(bool(is_close))
            or analysis.describe_unexplained()
        )


def _explain_reported_failure(fit: Fit, errors: ErrorMetrics, bound: StabilityBound) -> Cause:
    has_rising_loss = len(fit.steps) > 1 and fit.steps[-1].loss > 2 * fit.steps[0].loss
    is_diverged = errors.error > DIVERGED_ERROR or has_rising_loss
    if is_diverged and not find_iterative_solver(fit):  # the other known solvers only descend
        return Cause(CauseKind.DIVERGED, "Training diverged. Lower the learning rate.")
    reference = bound.reference
    exact = np.append(reference.intercept, reference.coef)
    cause = _diagnose_frozen_zeros(fit, reference)
    if cause := cause or _find_other_fault(reference.problem, fit, exact, bound.dtype):
        return cause
    issue = conditioning.find_worst_issue(bound.reference, offsets=False)
    if _is_gradient_rounding_noise(fit, bound):
        remedy = "Use a direct solver" + (", or float64." if bound.dtype == "float32" else ".")
        text = (
            f"{REPORTED_FAILURE} Its gradient is below {bound.dtype} "
            f"rounding, so more steps will not help: {issue.finding}. {remedy}"
        )
        return Cause(CauseKind.NOT_CONVERGED, text)
    remedy = "Run more steps"
    if issue.amplification > SLOW_CONDITION:
        remedy += f", or use a direct solver: {issue.finding}"
    remedy = get_convergence_remedy(fit, bound.dtype, f"{remedy}.")
    return Cause(CauseKind.NOT_CONVERGED, f"{REPORTED_FAILURE} {remedy}")


def _find_other_fault(problem: Problem, fit: Fit, exact: Array, dtype: str) -> Cause | None:
    """Return a fault that reproduces an unconverged fit. Stopping early resembles many loosely."""
    if not np.isfinite(get_raw_parameters(fit)).all():
        return None
    analysis = FaultAnalysis(SearchContext(problem, fit, exact, dtype))
    is_reproduced = all(
        match.residual <= MAX_UNCONFIRMED_RESIDUAL and match.hypothesis.free_parameter_count < 2
        for match in analysis.matches
    )
    cause = analysis.describe_matches()
    is_stopping = cause and {CauseKind.NOT_CONVERGED, CauseKind.WRONG_ZEROS} & set(cause.kinds)
    return cause if is_reproduced and not is_stopping else None


def _compute_slope_gradient(fit: Fit, reference: LeastSquaresReference) -> Array:
    """Return the mean objective's gradient in the coefficients, taking sign(0) as 0."""
    scales = reference.problem.penalty_scales
    gradient = scales * (reference.l2 * scales * fit.coef + reference.l1 * np.sign(fit.coef))
    return np.asarray(gradient - reference.compute_residual_covariance(fit.coef))


def _diagnose_frozen_zeros(fit: Fit, reference: LeastSquaresReference) -> Cause | None:
    """Detect zeros that violate the KKT conditions far more than the other coefficients do."""
    if not (reference.l1 and fit.coef.any() and np.isfinite(fit.coef).all()):
        return None
    is_zero, l1 = fit.coef == 0, reference.l1 * reference.problem.penalty_scales
    violations = np.abs(_compute_slope_gradient(fit, reference)) - l1 * is_zero
    violations = np.nan_to_num(violations / reference.std[:-1])
    is_violated = violations > FROZEN_VIOLATION_RATIO * violations[~is_zero].max()
    is_frozen = is_zero & (reference.coef != 0) & is_violated
    if not is_frozen.any():
        return None
    names = join_quoted_names(reference.problem.terms[index] for index in np.flatnonzero(is_frozen))
    text = f"{names} should not be zero; the other coefficients are nearly optimal given that."
    remedy = get_library_remedy(fit, CauseKind.WRONG_ZEROS, FROZEN_ZERO_REMEDY)
    remedy += " The solver also reported that it did not converge, so allow more sweeps too."
    return Cause(CauseKind.WRONG_ZEROS, f"{text} {remedy}", (CauseKind.NOT_CONVERGED,))


def _is_gradient_rounding_noise(fit: Fit, bound: StabilityBound) -> bool:
    """Return True if the gradient, on standardised columns, is zero to within rounding."""
    reference, std = bound.reference, bound.reference.std[:-1]
    gradient = _compute_slope_gradient(fit, reference)
    noise = ROUNDING_MARGIN * bound.eps * (reference.std[-1] + np.abs(reference.coef) @ std)
    mean_error = abs(reference.measure_difference(fit.intercept, fit.coef).center)
    is_small = np.abs(gradient) <= noise * std
    return mean_error <= ROUNDING_MARGIN * bound.residual_noise and bool(is_small[std > 0].all())


def _explain_non_finite(fit: Fit, bound: StabilityBound, experiment: Experiment | None) -> Cause:
    reference = bound.reference
    if dependency := conditioning.describe_dependency(reference):
        finding, remedy = dependency
        return Cause(CauseKind.NOT_FINITE, f"{NOT_FINITE} X'X is singular: {finding}. {remedy}")
    if bound.eps * bound.inverse_norm**2 > SINGULAR_ERROR:
        issue = conditioning.find_worst_issue(reference, offsets=not fit.standardized, target=False)
        text = f"X'X is singular in {bound.dtype}: {issue.finding}. {issue.remedy}"
        return Cause(CauseKind.NOT_FINITE, f"{NOT_FINITE} {text}")
    if experiments.detect_overflow(reference.problem, experiment):
        text = "It is finite when X is scaled down, so training diverged. Lower the learning rate."
        return Cause(CauseKind.NOT_FINITE, f"{NOT_FINITE} {text}", (CauseKind.DIVERGED,))
    return Cause(CauseKind.NOT_FINITE, NOT_FINITE)


def _diagnose_missed_dependency(
    fit: Fit, errors: ErrorMetrics, bound: StabilityBound
) -> Cause | None:
    """Detect coefficients of dependent columns so large that their rounding causes the error."""
    reference = bound.reference
    largest = (np.abs(fit.coef) * reference.norm[:-1])[reference.dependent].max(initial=0)
    scale = compute_solution_scale(reference)
    is_inflated = largest > 10 * scale
    can_round_to_error = largest * bound.eps > 1e-3 * errors.error * scale
    dependency = conditioning.describe_dependency(reference)
    if not (dependency and is_inflated and can_round_to_error):
        return None
    finding, remedy = dependency
    size = f"coefficients reach {np.abs(fit.coef).max():.1e}"
    text = f"{finding}, and the solver missed it: {size}. {remedy}"
    return Cause(CauseKind.MISSED_DEPENDENCY, text)


def _diagnose_truncation(
    analysis: FaultAnalysis, errors: ErrorMetrics, bound: StabilityBound
) -> Cause | None:
    """Return a cut-off, unless another hypothesis is closer or an experiment contradicts it."""
    reference, fit = bound.reference, analysis.context.fit
    if analysis.is_confirmed or reference.l1:
        return None
    truncation = detect_svd_truncation(reference, fit)
    if truncation is None:
        return None
    # A truncation leaves small values where a constraint or a missing intercept leaves zeros.
    lacks_intercept = reference.problem.intercept and not fit.intercept
    has_zero = lacks_intercept or (fit.coef.any() and not fit.coef.all())
    for match in analysis.matches:
        if truncation.residual > max(TIE_FACTOR * match.residual, EXACT_RESIDUAL):
            return None
        is_predicted = match.is_exact and not match.hypothesis.free_parameter_count
        if is_predicted and (has_zero or truncation.dropped_ratio > MAX_LIBRARY_CUTOFF):
            return None
    if truncation.residual > EXACT_RESIDUAL:
        # Without an experiment, only a tiny singular value makes an inexact match credible.
        is_accurate = analysis.is_accurate_on_probe(errors.error)
        if is_accurate is None:
            is_tiny = truncation.dropped_ratio < MAX_UNCONFIRMED_CUTOFF
            is_accurate = is_tiny and truncation.reproduces_kept_part
        if not is_accurate:
            return None
    return describe_truncation(reference, fit, truncation, bound.eps)


def _diagnose_inexact_zeros(
    fit: Fit, errors: ErrorMetrics, reference: LeastSquaresReference, rtol: float
) -> Cause | None:
    """Detect a nearly correct L1 fit whose error is in coefficients that should be zero."""
    effects = np.abs(fit.coef - reference.coef) * reference.std[:-1]
    effects /= compute_solution_scale(reference)
    is_wrong = (reference.coef == 0) & (effects > rtol)
    is_wrong[reference.dependent] = False
    threshold = max(0.3 * errors.error, 3 * effects[reference.coef != 0].max(initial=0))
    is_main_error = threshold < effects[is_wrong].max(initial=0) < MAX_INEXACT_ZERO
    if not (reference.l1 and reference.coef.any() and is_main_error):
        return None
    names = join_quoted_names(reference.problem.terms[index] for index in np.flatnonzero(is_wrong))
    text = f"The fit is near the optimum, but {names} should be zero."
    return Cause(CauseKind.WRONG_ZEROS, f"{text} Apply a soft-thresholding (proximal) step.")


def _diagnose_rounding(
    analysis: FaultAnalysis, errors: ErrorMetrics, bound: StabilityBound
) -> Cause | None:
    """Detect rounding errors that ill-conditioning amplified, which cannot be reproduced."""
    context, reference = analysis.context, bound.reference
    is_accurate = partial(analysis.is_accurate_on_probe, errors.error)
    is_raw = not context.fit.standardized  # otherwise, offsets and scales do not reach the solver
    issue = conditioning.find_worst_issue(reference, offsets=is_raw)
    has_small_backward_error = False
    with suppress(BudgetExhaustedError):
        tolerance = (ROUNDING_MARGIN + math.sqrt(context.row_count)) * bound.eps
        has_small_backward_error = compute_backward_error(context) <= tolerance
    if has_small_backward_error and errors.error <= ROUNDING_MARGIN * bound.unstable_error_bound:
        evidence = f"The answer solves the normal equations to {bound.dtype} rounding"
        is_supported = is_accurate()
        if is_supported is None:
            is_supported = errors.fitted_error < CLOSE_FITTED_ERROR
    else:  # an explicit inverse, or an SVD of unscaled columns, leaves a larger gradient
        evidence = "The solver is accurate on well-conditioned data"
        condition = 100 * bound.inverse_norm
        if is_raw and errors.error > bound.eps * condition:
            issue = conditioning.find_worst_issue(reference, scales=True)
            condition = reference.condition
        is_supported = errors.error <= bound.eps * condition < math.inf and is_accurate()
    if issue.kind == CauseKind.PRECISION or not is_supported:
        return None
    text = f"{evidence}, but it loses digits that a stable solver keeps: {issue.finding}."
    return Cause(issue.kind, f"{text} {issue.remedy}")
