"""The properties of a design that amplify rounding errors: offsets, scales and collinearity."""

from dataclasses import dataclass

import numpy as np

from regbench.formatting import join_quoted_names
from regbench.reference.least_squares import LeastSquaresReference
from regbench.reference.norms import compute_spectral_norm
from regbench.results.cause_kinds import CauseKind

POWER_ITERATIONS = 30
MIN_AMPLIFICATION = 10.0  # an issue that costs less than one digit is not named
MIN_LOADING = 0.1  # of the largest, for a column to be named as collinear


@dataclass(frozen=True)
class ConditioningIssue:
    kind: CauseKind
    amplification: float  # the factor that it contributes to the condition number
    finding: str  # a clause
    remedy: str


def find_worst_issue(
    reference: LeastSquaresReference,
    *,
    scales: bool = False,
    offsets: bool = True,
    target: bool = True,
) -> ConditioningIssue:
    """Return the issue with the largest amplification, among those that affect the solver.

    Collinearity affects every solver. `scales`, `offsets` and `target` (the target's offset) say
    which of the others do.
    """
    finding = "the tolerance is close to the rounding error of the data"
    issues = [ConditioningIssue(CauseKind.PRECISION, MIN_AMPLIFICATION, finding, "")]
    columns = [int(index) for index in reference.basis if reference.std[index]]
    if columns:
        issues.append(describe_collinearity(reference))
    if scales and columns:
        issues.append(describe_scales(reference, offsets and reference.problem.intercept))
    if target and reference.std[-1]:
        columns.append(len(reference.coef))
    if offsets and columns:
        issues.append(describe_offsets(reference, columns))
    return max(issues, key=lambda issue: issue.amplification)


def describe_collinearity(reference: LeastSquaresReference) -> ConditioningIssue:
    factor = reference.inverse_hessian_factor * reference.std[:-1, None]
    condition = compute_spectral_norm(factor)  # 1 / σ_min of the standardised columns
    factor = np.nan_to_num(factor)
    factor /= np.abs(factor).max() or 1.0
    direction = factor[:, np.abs(factor).sum(axis=0).argmax()]
    for _ in range(POWER_ITERATIONS):  # converges to the least singular direction of X
        direction = factor @ (direction @ factor)
        direction /= np.abs(direction).max() or 1.0
    loadings = np.abs(direction)
    indices = [index for index in np.argsort(-loadings) if loadings[index] > MIN_LOADING]
    names = join_quoted_names(reference.problem.terms[index] for index in indices)
    finding = f"{names} are nearly collinear (condition number about {condition:.0e})"
    return ConditioningIssue(CauseKind.COLLINEARITY, condition, finding, "Drop or combine some.")


def describe_offsets(reference: LeastSquaresReference, columns: list[int]) -> ConditioningIssue:
    """Name every one of `columns` whose mean / std is near the largest. The target is last."""
    names = [*reference.problem.terms, reference.problem.target]
    ratios = {index: abs(reference.mean[index]) / reference.std[index] for index in columns}
    worst = max(columns, key=ratios.__getitem__)
    finding = (
        f"{names[worst]!r} has mean {reference.mean[worst]:.3g} and standard deviation "
        f"{reference.std[worst]:.2g}"
    )
    threshold = min(max(0.1 * ratios[worst], MIN_AMPLIFICATION), 1000)
    others = [names[index] for index in columns if index != worst and ratios[index] >= threshold]
    remedy = "Subtract its mean first."
    if others:
        verb = "has" if len(others) == 1 else "have"
        finding += f", and {join_quoted_names(others)} also {verb} a large offset"
        remedy = "Subtract the means first."
    return ConditioningIssue(CauseKind.OFFSET, ratios[worst], finding, remedy)


def describe_scales(reference: LeastSquaresReference, include_ones: bool) -> ConditioningIssue:
    pairs = zip(reference.problem.terms, reference.std, strict=False)
    scales = {repr(name): float(std) for name, std in pairs if std}
    if include_ones:
        scales["the column of ones"] = 1.0
    low, high = min(scales, key=scales.__getitem__), max(scales, key=scales.__getitem__)
    finding = f"the scales run from {scales[low]:.2g} ({low}) to {scales[high]:.2g} ({high})"
    ratio = scales[high] / scales[low]
    return ConditioningIssue(CauseKind.SCALE, ratio, finding, "Standardise the columns.")


def describe_dependency(reference: LeastSquaresReference) -> tuple[str, str] | None:
    """Return a clause that names the linearly dependent columns, if any, and the remedy."""
    if not len(reference.dependent):
        return None
    names = join_quoted_names(reference.problem.terms[index] for index in reference.dependent)
    if len(reference.dependent) == 1:
        return f"{names} is constant", "Drop it."
    return f"{names} depend on one another or on the intercept", "Drop one of these columns."
