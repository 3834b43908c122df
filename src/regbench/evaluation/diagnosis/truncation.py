"""Truncated SVD: the exact solution without the design's smallest singular directions."""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from regbench.evaluation.diagnosis import conditioning
from regbench.evaluation.diagnosis.cause import Cause
from regbench.evaluation.diagnosis.remedies import mentions_call
from regbench.protocol import Array, Fit
from regbench.reference.least_squares import LeastSquaresReference
from regbench.reference.norms import compute_spectral_norm
from regbench.results.cause_kinds import CauseKind

MAX_RESIDUAL = 0.05
MAX_SINGULAR_RATIO = 0.02  # no solver discards a direction that is larger than this
MAX_SVD_WORK = 1e9  # term_count² rank
SKLEARN_CUTOFF = 1e-6  # the largest default threshold among the libraries


class Preprocessing(Enum):
    """What a solver does to the columns before it takes singular values."""

    NONE = auto()
    CENTER = auto()
    STANDARDIZE = auto()


@dataclass(frozen=True)
class Truncation:
    preprocessing: Preprocessing
    dropped_count: int
    dropped_ratio: float  # the largest dropped singular value, over the largest of all
    kept_ratio: float  # the smallest kept singular value, over the largest of all
    residual: float  # the fraction of the error that it leaves
    reproduces_kept_part: bool  # False if it matches only because the answer is near zero


def detect_svd_truncation(reference: LeastSquaresReference, fit: Fit) -> Truncation | None:
    """Return the truncation that best reproduces `fit`, or None if none does."""
    term_count = len(reference.coef)
    if term_count**2 * len(reference.basis) > MAX_SVD_WORK or not len(reference.basis):
        return None
    with np.errstate(all="ignore"):
        candidates = [
            _fit_truncation(reference, fit, preprocessing)
            for preprocessing in reversed(Preprocessing)
            if reference.problem.intercept or preprocessing != Preprocessing.NONE
            if preprocessing == Preprocessing.STANDARDIZE or not fit.standardized
        ]
    plausible = [
        found for found in candidates if found and found.dropped_ratio < MAX_SINGULAR_RATIO
    ]
    return min(plausible, key=lambda found: found.residual, default=None)


def _get_column_scales(reference: LeastSquaresReference, preprocessing: Preprocessing) -> Array:
    std = np.where(reference.std[:-1] > 0, reference.std[:-1], 1.0)
    return std if preprocessing == Preprocessing.STANDARDIZE else np.ones(len(std))


def _get_inverse_factor(reference: LeastSquaresReference, preprocessing: Preprocessing) -> Array:
    """Return F with F Fᵀ = (AᵀA / n)⁻¹, for the preprocessed design A."""
    factor = (
        reference.inverse_hessian_factor * _get_column_scales(reference, preprocessing)[:, None]
    )
    return reference.with_intercept(factor) if preprocessing == Preprocessing.NONE else factor


def _compute_largest_singular_value(
    reference: LeastSquaresReference, preprocessing: Preprocessing
) -> float:
    std = reference.std[:-1] / _get_column_scales(reference, preprocessing)
    mean = np.zeros(len(std) + 1)
    if preprocessing == Preprocessing.NONE:
        mean = np.append(1.0, reference.mean[:-1])
    unit = max(std.max(), np.abs(mean).max())
    gram = np.pad(
        np.nan_to_num(reference.correlation[:-1, :-1]) * np.outer(std, std / unit), (1, 0)
    )
    return float(
        unit * math.sqrt(compute_spectral_norm(gram / unit + np.outer(mean / unit, mean / unit)))
    )


def _compute_least_ratio(reference: LeastSquaresReference, preprocessing: Preprocessing) -> float:
    """Return σ_min / σ_max of the preprocessed design, over its non-zero singular values."""
    largest = _compute_largest_singular_value(reference, preprocessing)
    return 1 / (largest * compute_spectral_norm(_get_inverse_factor(reference, preprocessing)))


def _fit_truncation(
    reference: LeastSquaresReference, fit: Fit, preprocessing: Preprocessing
) -> Truncation | None:
    scales = _get_column_scales(reference, preprocessing)
    factor = _get_inverse_factor(reference, preprocessing)
    null_space = reference.null_space * scales[:, None]
    exact, answer = reference.coef * scales, fit.coef * scales
    units = _get_column_scales(reference, Preprocessing.STANDARDIZE) / scales
    if preprocessing == Preprocessing.NONE:
        null_space = np.vstack([-reference.mean[:-1] @ null_space, null_space])
        exact, answer = np.append(reference.intercept, exact), np.append(fit.intercept, answer)
        units = np.append(0.0, units)
    if not (np.isfinite(factor).all() and np.isfinite(null_space).all()):
        return None
    null_basis = np.linalg.qr(null_space)[0]
    factor, exact, answer = (
        values - null_basis @ (null_basis.T @ values) for values in (factor, exact, answer)
    )
    directions, inverse_values, _ = np.linalg.svd(factor, full_matrices=False)
    predictions = exact[:, None] - np.cumsum(directions * (exact @ directions), axis=1)
    distances = np.abs((predictions - answer[:, None]) * units[:, None]).max(axis=0)
    index = int(distances.argmin())
    residual = float(distances[index] / np.abs((exact - answer) * units).max())
    if not residual < MAX_RESIDUAL:
        return None
    ratios = 1 / (inverse_values * _compute_largest_singular_value(reference, preprocessing))
    return Truncation(
        preprocessing,
        dropped_count=index + 1,
        dropped_ratio=float(ratios[index]),
        kept_ratio=float(np.append(ratios, 1.0)[index + 1]),
        residual=residual,
        reproduces_kept_part=residual < 1e-9
        or bool(distances[index] <= 0.2 * np.abs(answer * units).max()),
    )


def describe_truncation(
    reference: LeastSquaresReference, fit: Fit, found: Truncation, eps: float
) -> Cause:
    """Name the cause, and the least preprocessing that lifts σ_min above the solver's threshold."""
    default_cutoff = max(SKLEARN_CUTOFF, eps * max(reference.problem.X.shape))
    threshold = min(found.kept_ratio, max(2 * found.dropped_ratio, default_cutoff))
    centered_ratio = _compute_least_ratio(reference, Preprocessing.CENTER)
    is_uncentered = found.preprocessing == Preprocessing.NONE
    issue = conditioning.find_worst_issue(
        reference,
        scales=found.preprocessing != Preprocessing.STANDARDIZE,
        offsets=is_uncentered,
        target=False,
    )
    if (
        issue.kind == CauseKind.OFFSET
        and centered_ratio > threshold
        and (_centering_keeps_ones(reference, threshold))
    ):
        remedy = issue.remedy
    elif _compute_least_ratio(reference, Preprocessing.STANDARDIZE) > threshold:
        remedy = (
            "Standardise the columns: subtract the means, and divide by the standard deviations."
        )
        if not reference.problem.intercept:
            remedy = "Divide each column by its norm."
    else:
        collinearity = conditioning.describe_collinearity(reference)
        remedy = "Drop or combine some of them."
        if issue.kind != CauseKind.COLLINEARITY:
            remedy = f"Also, {collinearity.finding}. Drop or combine some of them."
        if found.preprocessing != Preprocessing.STANDARDIZE and (
            _compute_least_ratio(reference, found.preprocessing) * collinearity.amplification < 1e-2
        ):
            remedy += " Standardise the rest."
    if mentions_call(fit, "LinearRegression") and centered_ratio > 1e3 * eps:
        tolerance = 10.0 ** math.floor(math.log10(centered_ratio / 2))
        remedy += f" Alternatively, pass tol={tolerance:.0e} to LinearRegression."
    count = found.dropped_count
    subject = "One singular direction was" if count == 1 else f"{count} singular directions were"
    ratio = f"singular value {found.dropped_ratio:.0e} of the largest"
    reason = "" if issue.kind == CauseKind.PRECISION else f": {issue.finding}"
    return Cause(
        CauseKind.CUT_OFF, f"{subject} cut off or never reached ({ratio}){reason}. {remedy}"
    )


def _centering_keeps_ones(reference: LeastSquaresReference, threshold: float) -> bool:
    """Return True if [1, X - mean] has no singular value below `threshold` of its largest."""
    largest = _compute_largest_singular_value(reference, Preprocessing.CENTER)
    least = largest * _compute_least_ratio(reference, Preprocessing.CENTER)
    return min(least, 1.0) / max(largest, 1.0) > threshold
