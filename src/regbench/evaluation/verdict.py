"""The rules that classify an answer's coefficients as `agree`, `limited` or `disagree`."""

import math
from dataclasses import dataclass

import numpy as np

from regbench.evaluation.accuracy import MAX_R2_LOSS, ErrorMetrics, compute_min_r2
from regbench.evaluation.objectives import Objective
from regbench.results.schema import Verdict

NEGLIGIBLE_STDERR_DISTANCE = 0.1
NEGLIGIBLE_EXACT_FIT_ERROR = 1e-4  # replaces that rule where the standard errors are only rounding


@dataclass(frozen=True)
class Tolerance:
    """An answer agrees if it is within either of these."""

    rtol: float
    stderr_tol: float | None = None


def classify_errors(
    objective: Objective, errors: ErrorMetrics, dtype: str, tolerance: Tolerance
) -> Verdict:
    """Return the verdict on the coefficients of one answer that was computed in `dtype`."""
    is_within_rtol = errors.max_error <= tolerance.rtol
    material_index = find_material_error(objective, errors)
    if is_within_rtol and material_index is None:
        return Verdict.AGREE
    if tolerance.stderr_tol and is_within_stderr(objective, errors, tolerance.stderr_tol):
        return Verdict.AGREE
    bound = objective.get_stability_bound(dtype)
    if not bound.is_within_bound(errors, tolerance.rtol, objective.material_errors):
        return Verdict.DISAGREE
    # An intercept near zero is a difference of large means, so it always carries their rounding.
    if is_within_rtol and objective.problem.intercept and material_index == 0:
        return Verdict.AGREE
    return Verdict.LIMITED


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


def is_within_stderr(objective: Objective, errors: ErrorMetrics, stderr_tol: float) -> bool:
    """Return whether each parameter is within `stderr_tol` standard errors, and the fit is kept.

    Collinear terms have standard errors so large that a constant prediction can be within them. So
    R² may not fall by more than `MAX_R2_LOSS`, nor by more than that fraction of itself unless the
    fitted values are within `stderr_tol` of their own standard errors.
    """
    if not compute_stderr_distance(objective, errors) <= stderr_tol:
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
