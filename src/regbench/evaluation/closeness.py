"""The rule under which a fitted model or a table that is outside the tolerance is `close`."""

import math

from regbench.errors import format_option
from regbench.evaluation.accuracy import (
    MAX_PENALIZED_NORM_ERROR,
    MAX_PENALIZED_TERM_ERROR,
    ErrorMetrics,
    compute_min_r2,
    has_row_outlier,
    measure_penalized_errors,
)
from regbench.evaluation.diagnosis import Cause
from regbench.evaluation.objectives import Objective
from regbench.evaluation.verdict import (
    DEFAULT_STDERR_LIMIT,
    NEGLIGIBLE_STDERR_DISTANCE,
    find_stderr_excess,
    is_negligible,
)
from regbench.protocol import Fit
from regbench.results.cause_kinds import CauseKind

MAX_JOINT_DISTANCE = 0.25
MAX_SECANT_DISTANCE = 0.5  # the secant distance is about D, except near saturation
# With a strong penalty or a weak signal, even a constant prediction has a small D.
MAX_RELATIVE_ERROR = 0.1
_ACCEPTED_CAUSES = {
    CauseKind.NOT_CONVERGED,
    CauseKind.UNKNOWN,
    # Rounding, and the properties of the data that amplify it
    CauseKind.PRECISION,
    CauseKind.LOWER_PRECISION,
    CauseKind.OFFSET,
    CauseKind.COLLINEARITY,
    CauseKind.SCALE,
}


def compute_distance_limit(objective: Objective, cause: Cause) -> float:
    """Return the largest D that is `close`.

    D grows as √k with k parameters. So on a large sparse design, a solver that met its own stopping
    rule may leave the fitted values an RMS error of a tenth of their standard error.
    """
    if objective.reference.guarantee == "exact" or not cause.meets_tolerance:
        return MAX_JOINT_DISTANCE
    return max(NEGLIGIBLE_STDERR_DISTANCE * math.sqrt(objective.rank), MAX_JOINT_DISTANCE)


def is_close(objective: Objective, fit: Fit, errors: ErrorMetrics, cause: Cause) -> bool:
    """Return whether `fit` has a small D, no fault, and no large error that D does not measure."""
    factor = compute_distance_limit(objective, cause) / MAX_JOINT_DISTANCE
    if factor > 1 and objective.is_exact_fit:  # an interpolating fit has no standard errors
        return is_negligible(objective, errors)
    # A rare column barely affects D. Only a stopping rule on the gradient excuses its error.
    reference = objective.reference
    checks_rows = reference.guarantee != "exact" and (reference.l1 or not cause.meets_tolerance)
    return (
        _ACCEPTED_CAUSES.issuperset(cause.kinds)
        and objective.compute_joint_distance(errors) <= factor * MAX_JOINT_DISTANCE
        and objective.compute_secant_distance(fit, errors) <= factor * MAX_SECANT_DISTANCE
        and _has_accurate_coefficients(objective, fit, errors)
        and _has_small_relative_error(objective, fit, errors)
        and not (checks_rows and has_row_outlier(reference, fit.coef))
    )


def _has_accurate_coefficients(objective: Objective, fit: Fit, errors: ErrorMetrics) -> bool:
    reference = objective.reference
    norm_error, term_error = measure_penalized_errors(reference, fit.coef)
    if norm_error > MAX_PENALIZED_NORM_ERROR or term_error > MAX_PENALIZED_TERM_ERROR:
        return False
    if reference.l1:  # its standard errors assume the active set, so they are too small
        excess_objective = reference.measure_difference(fit.intercept, fit.coef).objective
        return excess_objective <= MAX_RELATIVE_ERROR**2 * abs(reference.r2 or 0.0)
    return not find_stderr_excess(objective, errors, DEFAULT_STDERR_LIMIT)


def _has_small_relative_error(objective: Objective, fit: Fit, errors: ErrorMetrics) -> bool:
    reference = objective.reference
    if len(fit.coef) >= len(objective.problem.y) and errors.coef_error > MAX_RELATIVE_ERROR:
        return False  # the fitted rows do not span the new ones
    if reference.r2 is None or errors.r2 is None or errors.r2 < compute_min_r2(reference.r2):
        return False
    fitted_std = reference.compute_fitted_distance(reference.coef, 0 * reference.coef)
    fitted_error = reference.compute_fitted_distance(reference.coef, fit.coef)
    return fitted_error <= MAX_RELATIVE_ERROR * fitted_std


def describe_closeness(objective: Objective, errors: ErrorMetrics, cause: Cause) -> str:
    limit = compute_distance_limit(objective, cause)
    if limit > MAX_JOINT_DISTANCE and objective.is_exact_fit:
        return f"The fit interpolates the rows, with a relative error of {errors.error:.2g}."
    return (
        f"The coefficients are jointly {objective.compute_joint_distance(errors):.2g} standard "
        f"errors from the optimum. Up to {limit:.3g} is accepted, unless "
        f"{format_option('rtol')} is given."
    )
