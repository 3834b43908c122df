"""The checks of the standard errors and p-values that a library or a printed table reports."""

import math

import numpy as np

from regbench.evaluation.accuracy import stack_parameters
from regbench.evaluation.diagnosis import Cause
from regbench.evaluation.objectives import Objective
from regbench.evaluation.reported_r2 import Finding, format_rounding_remedy
from regbench.evaluation.rounding import PrintedRounding
from regbench.protocol import Array, Fit
from regbench.reference.covariance import StderrConvention
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import Verdict


@np.errstate(all="ignore")
def measure_stderr_error(actual: Array, expected: Array, half_units: Array | None = None) -> float:
    """Return the largest relative error, beyond `half_units`, where `expected` is defined.

    A printed table (`half_units` is given) may omit values, which are NaN in `actual`.
    """
    if actual.shape != expected.shape:
        return math.inf
    is_compared, differences = expected > 0, np.abs(actual - expected)
    if half_units is not None:
        is_compared &= ~np.isnan(actual)
        differences -= np.nan_to_num(half_units)
    error = float((differences / expected)[is_compared].max(initial=0))
    return math.inf if math.isnan(error) else error


class InferenceCheck:
    """Judges standard errors and p-values against `objective.cov_type`."""

    def __init__(
        self,
        objective: Objective,
        fit: Fit,
        dtype: str,
        rtol: float,
        rounding: PrintedRounding | None,
    ) -> None:
        self._objective, self._fit, self._dtype = objective, fit, dtype
        self._rtol = max(rtol, objective.min_stderr_rtol)
        self._stderr_units = self._p_value_units = None
        if rounding:
            zeros = np.zeros(len(objective.parameters))
            self._stderr_units = zeros if rounding.stderr is None else rounding.stderr
            self._p_value_units = zeros if rounding.p_values is None else rounding.p_values
        self._expected = self._get_expected_stderr(rtol)

    def _get_expected_stderr(self, rtol: float) -> Array | None:
        objective = self._objective
        if self._fit.stderr is None and self._fit.p_values is None:
            return None
        if objective.stderr is None or not (objective.stderr > 0).any():
            return None
        # Where some are undefined, as with dependent terms or HC3 at a leverage of 1, libraries
        # differ in the rest too: in the rank that they count, or in how far the NaN spreads.
        if np.isnan(objective.stderr).any() and self._stderr_units is None:
            return None
        return objective.stderr if objective.is_stderr_resolved(self._dtype, rtol) else None

    def list_unjudged(self, are_judged: bool) -> list[str]:
        """Name what was reported or requested and is not compared with the reference.

        `are_judged` is False if the caller skips the checks, as it does for wrong coefficients.
        """
        fit, cov_type = self._fit, self._objective.cov_type
        are_judged = are_judged and self._expected is not None
        names = []
        if fit.stderr is None and cov_type != "nonrobust":
            names.append(f"{cov_type} standard errors (none reported)")
        if fit.stderr is not None and not are_judged:
            names.append("standard errors")
        if fit.p_values is not None and not are_judged:
            names.append("p-values")
        return names

    @property
    def stderr_error(self) -> float | None:
        """The largest relative error of the standard errors as reported. None if not judged."""
        return self._measure_stderr_error(None if self._stderr_units is None else np.zeros(1))

    def _measure_stderr_error(self, half_units: Array | None) -> float | None:
        if self._expected is None or self._fit.stderr is None:
            return None
        return measure_stderr_error(self._fit.stderr, self._expected, half_units)

    @property
    def _rounding_error(self) -> float:
        """The relative error of a standard error from a backward-stable factorisation."""
        bound = self._objective.get_stability_bound(self._dtype)
        return bound.backward_error * bound.inverse_norm

    def check_stderr(self) -> Finding:
        error, actual = self._measure_stderr_error(self._stderr_units), self._fit.stderr
        if error is None or actual is None or error <= self._rtol:
            return Finding()
        cov_type = self._objective.cov_type
        convention = self._find_stderr_convention(actual, error)
        if convention:
            text = (
                f"The coefficients are right, but the standard errors differ from {cov_type} by up "
                f"to {error:.2%}. They match {convention.description}. "
            )
            if convention.description == convention.cov_type:
                text += f"Pass --cov-type {convention.cov_type} if that type is intended."
            else:
                text += f"Use the library's option for {cov_type}, or rescale them."
            return Finding(Verdict.DISAGREE, Cause(CauseKind.STANDARD_ERRORS, text))
        text = (
            f"The coefficients are right, but a standard error differs from {cov_type} by "
            f"{error:.1e} of its size."
        )
        if not math.isfinite(error):
            text = f"Expected {len(self._objective.parameters)} finite standard errors."
        elif error <= self._rounding_error:
            text += " " + format_rounding_remedy("the covariance matrix", self._dtype)
            return Finding(Verdict.LIMITED, Cause(CauseKind.STANDARD_ERRORS, text))
        else:
            text += " No other covariance type or small-sample correction reproduces it."
        return Finding(Verdict.DISAGREE, Cause(CauseKind.STANDARD_ERRORS, text))

    def _find_stderr_convention(self, actual: Array, error: float) -> StderrConvention | None:
        """Return the closest convention, if it reproduces `actual` and removes most of `error`."""
        best, best_error = None, min(max(self._rtol, self._rounding_error), error / 10)
        for convention in self._objective.reference.covariance.iter_conventions():
            if not (convention.stderr > 0).any():
                continue
            remaining = measure_stderr_error(actual, convention.stderr, self._stderr_units)
            if remaining <= best_error and (best is None or remaining < best_error / 2):
                best, best_error = convention, remaining
        return best

    def check_p_values(self) -> Finding:
        """Compare the p-values with the two-sided tests on the reference's standard errors."""
        objective, stderr = self._objective, self._expected
        if stderr is None or self._fit.p_values is None:
            return Finding()
        covariance = objective.reference.covariance
        expected_df = covariance.get_degrees_of_freedom(objective.cov_type)
        if self._match_p_values(stderr, expected_df, self._rtol):
            return Finding()
        row_count = len(objective.problem.y)
        other_dfs = [math.inf, row_count - objective.reference.rank]
        if objective.problem.clusters is not None:
            other_dfs += [len(np.unique(codes)) - 1 for codes in objective.problem.clusters.T]
        for df in other_dfs:
            if df > 0 and self._match_p_values(stderr, df, self._rtol):
                text = (
                    f"The p-values use {_describe_distribution(df)}; regbench uses "
                    f"{_describe_distribution(expected_df)}."
                )
                # Robust standard errors are asymptotic, so each distribution is in common use.
                if objective.cov_type != "nonrobust":
                    return Finding(note=text)
                return Finding(Verdict.DISAGREE, Cause(CauseKind.STANDARD_ERRORS, text))
        text = (
            f"The p-values are not those of two-sided tests with {objective.cov_type} standard "
            f"errors and {_describe_distribution(expected_df)}."
        )
        if self._match_p_values(stderr, expected_df, max(self._rtol, self._rounding_error)):
            text += " " + format_rounding_remedy("the covariance matrix", self._dtype)
            return Finding(Verdict.LIMITED, Cause(CauseKind.STANDARD_ERRORS, text))
        return Finding(Verdict.DISAGREE, Cause(CauseKind.STANDARD_ERRORS, text))

    @np.errstate(all="ignore")
    def _match_p_values(self, stderr: Array, df: float, rtol: float) -> bool:
        """Return whether the p-values are those of the fit's own |t|, to a relative `rtol`."""
        from scipy.special import stdtr

        actual, fit = self._fit.p_values, self._fit
        if actual is None or actual.shape != stderr.shape:
            return False
        t = np.abs(stack_parameters(self._objective.reference, fit.intercept, fit.coef)) / stderr
        half_units = 0.0 if self._p_value_units is None else np.nan_to_num(self._p_value_units)
        # 1 - cdf, which many libraries use, has an absolute error of about eps.
        slack = half_units + 4 * float(np.finfo(self._dtype).eps)
        lowest = 2 * stdtr(df, -t * (1 + 2 * rtol)) * (1 - rtol) - slack
        highest = 2 * stdtr(df, -t * max(1 - 2 * rtol, 0)) * (1 + rtol) + slack
        is_compared = stderr > 0
        if self._p_value_units is not None:
            is_compared &= ~np.isnan(actual)
        return bool(((lowest <= actual) & (actual <= highest))[is_compared].all())


def _describe_distribution(df: float) -> str:
    if math.isinf(df):
        return "the normal distribution"
    return f"the t distribution with {df:.0f} degrees of freedom"
