"""Unit-free errors of an answer, measured against the reference solution."""

import math
from dataclasses import dataclass

import numpy as np

from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import Array
from regbench.reference.interface import Reference

# An answer whose R² is further than this below a stable solver's is never accepted.
MAX_R2_LOSS = 0.05
# Limits on `measure_penalized_errors`. scikit-learn's default tolerances leave up to about 0.15 and
# 0.9 on text and indicators, and a coefficient of typical size with the wrong sign gives 2.
MAX_PENALIZED_NORM_ERROR, MAX_PENALIZED_TERM_ERROR = 0.25, 1.5
MAX_ROW_ERROR = 0.1  # scikit-learn's default coordinate descent leaves about 0.001


@dataclass(frozen=True, eq=False)
class ErrorMetrics:
    """The errors of one answer. The defaults describe an answer that is not finite.

    With Δ = coef - exact, s the columns' standard deviations and S the solution scale:
    """

    parameter_errors: Array  # Δ, signed and in the coefficients' units; the intercept's first
    coef_error: float = math.inf  # max |Δ s| / S; for dependent terms, their fitted values' error
    mean_error: float = math.inf  # of the prediction at the mean, over max(S, |mean of y|)
    signed_mean_error: float = math.inf  # of the prediction at the mean, in its own units
    fitted_error: float = math.inf  # RMS of the centred X Δ, over the target's standard deviation
    prediction_rmse: float = math.inf  # RMS error of the linear predictor, in its own units
    r2_error: float = math.inf  # |R² - exact R²| / max(1, |exact R²|)
    r2: float | None = None  # the answer's own
    r2_uncentered: float | None = None
    worst_term: int | None = None  # None for the intercept

    @property
    def error(self) -> float:
        """The error that `digits` reports."""
        return max(self.coef_error, self.mean_error)

    @property
    def max_error(self) -> float:
        """The error that is compared with `rtol`."""
        return max(self.error, self.r2_error)


def count_digits(error: float) -> float:
    """Return -log10(`error`), clipped to [0, 16] and rounded to two decimals."""
    return round(-math.log10(min(max(error, 1e-16), 1.0)), 2) + 0.0


def compute_min_r2(attainable_r2: float) -> float:
    """Return the least acceptable R². Without an intercept, |R²| can be far above 1."""
    return attainable_r2 - MAX_R2_LOSS * max(1.0, abs(attainable_r2))


def stack_parameters(reference: Reference, intercept: float, coef: Array) -> Array:
    """Return the parameter vector: `intercept`, if the problem has one, followed by `coef`."""
    return np.append([intercept] if reference.problem.intercept else [], coef)


def compute_predictor_unit(problem: Problem) -> float:
    """Return a GLM's unit of η: 1 for a probability, and otherwise |μ dη/dμ| at the mean of y.

    It is 1 with a log link. With the inverse link, η has the units of 1 / y.
    """
    family = problem.model.family
    if family.is_binary or family.has_log_link:
        return 1.0
    link, mean = get_link(family), np.average(problem.y, weights=problem.weights)
    return abs(float(mean / link.differentiate_inverse(link.apply(mean))))


def compute_solution_scale(reference: Reference, min_target_std: float = 0.0) -> float:
    """Return S = max(max_j |b_j| s_j, s_y / 1000); with dependent terms, max(..., s_y).

    The target's mean is excluded, because a large one would hide any error in a slope.
    """
    effects = np.abs(reference.coef) * reference.std[:-1]
    effects[reference.dependent] = 0
    target_std = max(reference.std[-1], min_target_std)
    min_scale = target_std if len(reference.dependent) else 1e-3 * target_std
    return float(max(effects.max(), min_scale) or reference.norm[-1] or 1.0)


@np.errstate(all="ignore")
def measure_errors(
    reference: Reference, intercept: float, coef: Array, min_target_std: float = 0.0
) -> ErrorMetrics:
    """Measure an answer, taking the target's standard deviation as at least `min_target_std`."""
    parameter_errors = stack_parameters(
        reference, intercept - reference.intercept, coef - reference.coef
    )
    if not (math.isfinite(intercept) and np.isfinite(coef).all()):
        non_finite = np.flatnonzero(~np.isfinite(coef))
        worst_term = int(non_finite[0]) if len(non_finite) else None
        return ErrorMetrics(parameter_errors, worst_term=worst_term)
    difference = reference.measure_difference(intercept, coef)
    scale = compute_solution_scale(reference, min_target_std)
    term_errors = np.nan_to_num(np.abs(difference.terms) / scale, nan=math.inf, posinf=math.inf)
    term_errors[reference.dependent] = 0
    coef_error = float(term_errors.max())
    if len(reference.dependent):
        excess_objective = difference.objective if reference.l1 else 0.0
        coef_error = max(coef_error, difference.fitted / scale, excess_objective)
    mean_error = abs(difference.center) / max(scale, abs(float(reference.mean[-1])))
    r2_error = 0.0
    if difference.r2 is not None and reference.r2 is not None:
        r2_error = abs(difference.r2 - reference.r2) / max(1.0, abs(reference.r2))
    return ErrorMetrics(
        parameter_errors,
        coef_error=coef_error,
        mean_error=mean_error,
        signed_mean_error=difference.center,
        fitted_error=difference.fitted / float(max(reference.std[-1], min_target_std) or scale),
        prediction_rmse=math.hypot(difference.fitted, difference.center),
        r2_error=math.inf if math.isnan(r2_error) else r2_error,
        r2=difference.r2,
        r2_uncentered=difference.r2_uncentered,
        worst_term=int(term_errors.argmax()) if term_errors.max() > mean_error else None,
    )


@np.errstate(all="ignore")
def measure_penalized_errors(reference: Reference, coef: Array) -> tuple[float, float]:
    """Return ‖Δ‖ / ‖b‖ and max_j |Δ_j| / max(|b_j|, rms(b)), in the units of the penalty.

    Unlike errors in the fitted values, these do not shrink with a column's count of non-zeros.
    Both are 0 unless the reference is certified for its coefficients.
    """
    if reference.guarantee != "coefficients" or not reference.coef.any():
        return 0.0, 0.0
    scales = reference.problem.penalty_scales
    sizes, errors = np.abs(reference.coef * scales), np.abs((coef - reference.coef) * scales)
    norm = np.linalg.norm(sizes)
    units = np.maximum(sizes, norm / math.sqrt(np.count_nonzero(sizes)))
    return float(np.linalg.norm(errors) / norm), float((errors / units).max())


def has_row_outlier(reference: Reference, coef: Array) -> bool:
    """Return whether |xᵢ·Δ| > `MAX_ROW_ERROR` max(|xᵢ·b|, rms(X b)) in a row of the centred X."""
    design, means = reference.problem.design, reference.mean[:-1]
    sizes, errors = (
        np.abs(design.multiply(b) - means @ b) for b in (reference.coef, coef - reference.coef)
    )
    return bool((errors > MAX_ROW_ERROR * np.maximum(sizes, np.sqrt(np.mean(sizes**2)))).any())


def compute_sensitivities(reference: Reference) -> Array:
    """Return sqrt(diag(H⁻¹)), the intercept's first, for the Hessian H of the mean objective.

    This is the most that a parameter can change per unit of RMS change in the fitted values. A term
    outside the basis, such as a zero of the lasso, gets 1 / s_j, as if it were uncorrelated.
    """
    factor = reference.factorization.inverse_hessian_factor
    row_norms = np.hypot.reduce(factor, axis=1, initial=0)
    column_std = stack_parameters(reference, 1.0, reference.std[:-1])
    return np.where(row_norms > 0, row_norms, 1 / np.where(column_std > 0, column_std, np.inf))


def compute_offset_norm(problem: Problem) -> float:
    return math.sqrt(np.mean(np.square(problem.row_offsets)))


def compute_residual_noise(reference: Reference, dtype: str, min_target_norm: float = 0.0) -> float:
    """Return eps (|b_0| + Σ |b_j| rms(x_j) + rms(offset) + rms(y)): the rounding of a residual."""
    magnitude = np.abs(reference.coef) @ reference.norm[:-1] + abs(reference.intercept)
    magnitude += compute_offset_norm(reference.problem) + max(reference.norm[-1], min_target_norm)
    return float(np.finfo(dtype).eps) * float(magnitude)
