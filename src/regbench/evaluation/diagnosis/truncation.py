"""Truncated SVD: the exact solution without the design's smallest singular directions."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regbench.evaluation.diagnosis import conditioning
from regbench.evaluation.diagnosis.cause import Cause
from regbench.evaluation.diagnosis.evidence import MAX_RESIDUAL, MIN_RESIDUAL
from regbench.protocol import Fit
from regbench.reference.least_squares import LeastSquaresReference
from regbench.reference.norms import compute_spectral_norm
from regbench.results.cause_kinds import CauseKind

MAX_SINGULAR_RATIO = 0.02  # no solver discards a direction that is larger than this
MAX_SVD_WORK = 1e9  # term_count² rank
SKLEARN_CUTOFF = 1e-6  # the largest default threshold among the libraries
MIN_SCALING_GAIN = 100  # in the condition number, for standardising to be advised too


class Spectrum:
    """The singular values of A / √n, where A is [1, X], or X centred and perhaps standardised."""

    def __init__(
        self, reference: LeastSquaresReference, *, has_ones: bool = False, is_scaled: bool = False
    ) -> None:
        self.reference, self.has_ones, self.is_scaled = reference, has_ones, is_scaled
        self.std = np.where(reference.std[:-1] > 0, reference.std[:-1], 1.0)
        self.scales = self.std if is_scaled else np.ones(len(self.std))
        factor = reference.inverse_hessian_factor * self.scales[:, None]
        # F Fᵀ = (AᵀA / n)⁻¹
        self.inverse_factor = reference.with_intercept(factor) if self.has_ones else factor

    @cached_property
    def largest(self) -> float:
        std = self.reference.std[:-1] / self.scales
        mean = np.append(1.0, self.reference.mean[:-1]) * self.has_ones
        unit = max(std.max(), np.abs(mean).max())  # prevents overflow in the squares
        correlation = np.nan_to_num(self.reference.compute_correlations(slice(-1))[:, :-1])
        gram = np.pad(correlation * np.outer(std / unit, std / unit), (1, 0))
        gram += np.outer(mean / unit, mean / unit)
        return float(unit * math.sqrt(compute_spectral_norm(gram)))

    @cached_property
    def least_ratio(self) -> float:
        """σ_min / σ_max, over the non-zero singular values."""
        return 1 / (self.largest * compute_spectral_norm(self.inverse_factor))


@dataclass(frozen=True)
class Truncation:
    spectrum: Spectrum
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
        spectra = [Spectrum(reference, is_scaled=True)]
        if not fit.standardized:
            spectra.append(Spectrum(reference))
            if reference.problem.intercept:
                spectra.append(Spectrum(reference, has_ones=True))
        candidates = filter(None, [_fit_truncation(spectrum, fit) for spectrum in spectra])
    plausible = [found for found in candidates if found.dropped_ratio < MAX_SINGULAR_RATIO]
    return min(plausible, key=lambda found: found.residual, default=None)


def _fit_truncation(spectrum: Spectrum, fit: Fit) -> Truncation | None:
    reference, scales, factor = spectrum.reference, spectrum.scales, spectrum.inverse_factor
    null_space = reference.null_space * scales[:, None]
    exact, answer = reference.coef * scales, fit.coef * scales
    units = spectrum.std / scales
    if spectrum.has_ones:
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
    ratios = 1 / (inverse_values * spectrum.largest)
    return Truncation(
        spectrum,
        dropped_count=index + 1,
        dropped_ratio=float(ratios[index]),
        kept_ratio=float(np.append(ratios, 1.0)[index + 1]),
        residual=residual,
        reproduces_kept_part=residual < MIN_RESIDUAL
        or bool(distances[index] <= 0.2 * np.abs(answer * units).max()),
    )


def describe_truncation(
    reference: LeastSquaresReference, fit: Fit, found: Truncation, eps: float
) -> Cause:
    """Name the cause, and the least preprocessing that lifts σ_min above the solver's threshold."""
    default_cutoff = max(SKLEARN_CUTOFF, eps * max(reference.problem.design.shape))
    threshold = min(found.kept_ratio, max(2 * found.dropped_ratio, default_cutoff))
    is_unscaled, has_ones = not found.spectrum.is_scaled, found.spectrum.has_ones
    issue = conditioning.find_worst_issue(
        reference, scales=is_unscaled, offsets=has_ones, target=False
    )
    centered = Spectrum(reference)
    # [1, X - mean] has the singular values of the centred columns, and 1.
    ratio_with_ones = min(centered.largest * centered.least_ratio, 1) / max(centered.largest, 1)
    if issue.kind == CauseKind.OFFSET and ratio_with_ones > threshold:
        remedy = issue.remedy
    elif Spectrum(reference, is_scaled=True).least_ratio > threshold:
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
        least_ratio = found.spectrum.least_ratio
        if is_unscaled and least_ratio * collinearity.amplification < 1 / MIN_SCALING_GAIN:
            remedy += " Standardise the rest."
    if fit.estimator == "sklearn.LinearRegression" and centered.least_ratio > 1e3 * eps:
        tolerance = 10.0 ** math.floor(math.log10(centered.least_ratio / 2))
        remedy += f" Alternatively, pass tol={tolerance:.0e} to LinearRegression."
    count = found.dropped_count
    subject = "One singular direction was" if count == 1 else f"{count} singular directions were"
    ratio = f"singular value {found.dropped_ratio:.0e} of the largest"
    reason = "" if issue.kind == CauseKind.PRECISION else f": {issue.finding}"
    return Cause(
        CauseKind.CUT_OFF, f"{subject} cut off or never reached ({ratio}){reason}. {remedy}"
    )
