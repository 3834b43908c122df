"""The check of the R² that a library reports beside its coefficients."""

import math
from dataclasses import dataclass

from regbench.evaluation.accuracy import ErrorMetrics
from regbench.evaluation.diagnosis import Cause
from regbench.evaluation.objectives import Objective
from regbench.protocol import Fit
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import Verdict


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. `cause` is set unless `verdict` is `agree`."""

    verdict: Verdict = Verdict.AGREE
    cause: Cause | None = None
    note: str | None = None


def check_reported_r2(
    objective: Objective,
    fit: Fit,
    errors: ErrorMetrics,
    dtype: str,
    rtol: float,
    half_unit: float = 0.0,
) -> Finding:
    """Compare `fit.r2` with the R² of the fit's own coefficients."""
    reported, expected = fit.r2, errors.r2
    if reported is None or not math.isfinite(errors.error):
        return Finding()
    if expected is None:
        text = f"The library reports R² = {reported:.4g}. R² is undefined for a constant target."
        return Finding(note=text)
    if not math.isfinite(expected):
        return Finding()
    bound = objective.get_stability_bound(dtype)
    noise = 4 * bound.residual_noise / bound.target_std

    def classify_against(value: float) -> Verdict:
        error = (abs(reported - value) - half_unit) / max(1.0, abs(value))
        if error <= rtol or reported == value:  # a pseudo-R² can overflow
            return Verdict.AGREE
        # 1 - R² is the square of a residual norm whose relative rounding error is `noise`.
        is_rounding = error <= noise * (2 * math.sqrt(max(1 - value, 0)) + noise)
        return Verdict.LIMITED if is_rounding else Verdict.DISAGREE

    verdict, note, convention_text = classify_against(expected), None, ""
    for convention in objective.iter_r2_conventions(fit, errors):
        convention_verdict = classify_against(convention.value)
        if convention_verdict.severity >= verdict.severity:
            continue
        convention_text = f" The reported value is {convention.description}."
        if convention.is_accepted:
            verdict = convention_verdict
            note = (
                f"The library reports R² = {reported:.4g}, which is {convention.description}. "
                f"By regbench's definition the same fit has R² = {expected:.4g}."
            )
    if verdict == Verdict.AGREE:
        return Finding(note=note)
    text = f"The library reports R² = {reported:.10g}, but its coefficients give {expected:.10g}."
    remedy = "Compute it as 1 - deviance / null deviance; for least squares, 1 - SSE / SST."
    if verdict == Verdict.LIMITED:
        remedy = format_rounding_remedy("the residuals", dtype)
    return Finding(verdict, Cause(CauseKind.REPORTED_R2, f"{text}{convention_text} {remedy}"), note)


def format_rounding_remedy(subject: str, dtype: str) -> str:
    alternative = ", or use float64" if dtype == "float32" else ""
    return f"That is the rounding error of {subject} in {dtype}. Centre the data{alternative}."
