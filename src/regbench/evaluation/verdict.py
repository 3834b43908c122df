"""The rules that classify an answer's coefficients as `agree`, `limited` or `disagree`."""

import math
from dataclasses import dataclass

import numpy as np

from regbench.evaluation.accuracy import MAX_R2_LOSS, ErrorMetrics, compute_min_r2
from regbench.evaluation.objectives import Objective
from regbench.results.schema import Verdict

DEFAULT_STDERR_LIMIT = 1.0
NEGLIGIBLE_STDERR_DISTANCE = 0.1
NEGLIGIBLE_EXACT_FIT_ERROR = 1e-4  # replaces that rule where the standard errors are only rounding


@dataclass(frozen=True)
class Tolerance:
    """An answer agrees if it is within both `rtol` and `stderr_limit`, or within `stderr_tol`."""

    rtol: float
    stderr_tol: float | None = None
    stderr_limit: float | None = DEFAULT_STDERR_LIMIT  # None if the user chose `rtol`


def classify_errors(
    objective: Objective, errors: ErrorMetrics, dtype: str, tolerance: Tolerance
) -> Verdict:
    """Return the verdict on the coefficients of one answer that was computed in `dtype`."""
    is_accurate = errors.max_error <= tolerance.rtol
    material_errors, material_rmse = objective.material_errors, math.inf
    if limit := get_stderr_limit(objective, tolerance):
        material_errors = np.minimum(material_errors, limit * objective.stderr_limit_units)
        is_accurate = is_accurate and not find_stderr_excess(objective, errors, limit)
        if not is_within_joint_distance(objective, errors, limit):
            material_rmse = 0.0
    material_index = find_material_error(objective, errors)
    if is_accurate and material_index is None:
        return Verdict.AGREE
    if tolerance.stderr_tol and is_within_stderr(objective, errors, tolerance.stderr_tol):
        return Verdict.AGREE
    bound = objective.stability_bounds[dtype]
    if not bound.is_within_bound(errors, tolerance.rtol, material_errors, material_rmse):
        return Verdict.DISAGREE
    # An intercept near zero is a difference of large means, so it always carries their rounding.
    if is_accurate and objective.problem.intercept and material_index == 0:
        return Verdict.AGREE
    return Verdict.LIMITED


def get_stderr_limit(objective: Objective, tolerance: Tolerance) -> float | None:
    """Return the number of standard errors above which `rtol` accepts no error, if there is one."""
    return None if objective.is_exact_fit else tolerance.stderr_limit


@np.errstate(all="ignore")
def find_material_error(objective: Objective, errors: ErrorMetrics) -> int | None:
    """Return the index of the parameter that most exceeds its material error, if any does.

    The intercept is returned only if no coefficient qualifies.
    """
    ratios = np.nan_to_num(np.abs(errors.parameter_errors) / objective.material_errors)
    if objective.problem.intercept and ratios[1:].max() > 1:
        ratios[0] = 0
    return int(ratios.argmax()) if ratios.max() > 1 else None


@np.errstate(all="ignore")
def compute_stderr_distance(objective: Objective, errors: ErrorMetrics) -> float:
    """Return max |error| / standard error over the parameters. Infinite if that is undefined.

    Parameters that are not unique are represented by the fitted values.
    """
    distances = (np.abs(errors.parameter_errors) / objective.error_units)[objective.is_identified]
    if not objective.is_identified.all():
        distances = np.append(
            distances, np.divide(errors.prediction_rmse, objective.prediction_stderr)
        )
    distance = float(distances.max())
    return math.inf if math.isnan(distance) else distance


def is_within_joint_distance(objective: Objective, errors: ErrorMetrics, limit: float) -> bool:
    """Return whether D ≤ `limit` √k. Sampling noise in k parameters has a mean D² of k."""
    parameter_count = max(objective.rank, 1)
    return objective.compute_joint_distance(errors) <= limit * math.sqrt(parameter_count)


@np.errstate(all="ignore")
def find_stderr_excess(objective: Objective, errors: ErrorMetrics, limit: float) -> str | None:
    """Return a clause that names what is more than `limit` standard errors off, if anything is."""
    distances = np.nan_to_num(np.abs(errors.parameter_errors) / objective.stderr_limit_units)
    if (distance := float(distances.max())) > limit:
        subject = objective.format_parameter_name(int(distances.argmax()), "the coefficient of ")
    elif is_within_joint_distance(objective, errors, limit):
        return None
    else:
        subject, distance = "a combination of terms", objective.compute_joint_distance(errors)
    return f"{subject} is off by {float(f'{distance:.2g}'):,g} standard errors"


def describe_stderr_excess(objective: Objective, errors: ErrorMetrics, tolerance: Tolerance) -> str:
    """Return a sentence if `tolerance.stderr_limit` is the only reason not to agree."""
    limit = get_stderr_limit(objective, tolerance)
    if not limit or errors.max_error > tolerance.rtol:
        return ""
    excess = find_stderr_excess(objective, errors, limit)
    if not excess or find_material_error(objective, errors) is not None:
        return ""
    if tolerance.stderr_tol and is_within_stderr(objective, errors, tolerance.stderr_tol):
        return ""
    return f"The relative error is within tolerance, but {excess}."


def is_within_stderr(objective: Objective, errors: ErrorMetrics, stderr_tol: float) -> bool:
    """Return whether the parameters are within `stderr_tol` standard errors, and the fit is kept.

    Collinear terms have standard errors so large that a constant prediction can be within them. So
    R² may not fall by more than `MAX_R2_LOSS`, nor by more than that fraction of itself unless the
    fitted values are within `stderr_tol` of their own standard errors.
    """
    if not compute_stderr_distance(objective, errors) <= stderr_tol:
        return False
    if not is_within_joint_distance(objective, errors, stderr_tol):
        return False
    exact_r2 = objective.reference.r2
    if exact_r2 is None or errors.r2 is None:  # a constant target
        return errors.prediction_rmse <= stderr_tol * objective.prediction_stderr
    return errors.r2 >= compute_min_r2(exact_r2) and (
        exact_r2 - errors.r2 <= MAX_R2_LOSS * exact_r2
        or errors.prediction_rmse <= min(stderr_tol, 1.0) * objective.prediction_stderr
    )


def is_negligible(objective: Objective, errors: ErrorMetrics) -> bool:
    """Return whether an error is too small to change a conclusion drawn from the fit."""
    if objective.is_exact_fit and errors.max_error <= NEGLIGIBLE_EXACT_FIT_ERROR:
        return find_material_error(objective, errors) is None
    return is_within_stderr(objective, errors, NEGLIGIBLE_STDERR_DISTANCE)
