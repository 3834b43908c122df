"""The checks of the standard errors and p-values that a library or a printed table reports."""

import math

import numpy as np

from regbench.evaluation.accuracy import stack_parameters
from regbench.evaluation.diagnosis import Cause
from regbench.evaluation.objectives import Objective
from regbench.evaluation.reported_r2 import Finding, format_rounding_remedy
from regbench.evaluation.rounding import PrintedRounding
from regbench.formatting import join_names
from regbench.protocol import Array, Fit
from regbench.reference.covariance import StderrConvention
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import Verdict
from regbench.results.statistics import MIN_GROUP_SIZE


@np.errstate(all="ignore")
def compute_stderr_errors(actual: Array, expected: Array, half_units: Array | None) -> Array:
    """Return each relative error beyond `half_units`; 0 where `expected` is undefined.

    A printed table (`half_units` is given) may omit values, which are NaN in `actual`.
    """
    is_compared, differences = expected > 0, np.abs(actual - expected)
    if half_units is not None:
        is_compared &= ~np.isnan(actual)
        differences -= np.nan_to_num(half_units)
    errors = np.where(is_compared, differences / expected, 0.0)
    return np.where(np.isnan(errors), np.inf, errors)


def measure_stderr_error(actual: Array, expected: Array, half_units: Array | None = None) -> float:
    """Return the largest of `compute_stderr_errors`, or infinity if the shapes differ."""
    if actual.shape != expected.shape:
        return math.inf
    return float(compute_stderr_errors(actual, expected, half_units).max(initial=0))


def format_parameter_name(objective: Objective, index: int) -> str:
    index -= objective.problem.intercept
    return repr(objective.problem.terms[index]) if index >= 0 else "the intercept"


def format_exact_value(objective: Objective, value: float) -> str:
    """Return a clause that gives `value`, unless that would reveal a tiny private table."""
    if objective.problem.private and len(objective.problem.y) <= MIN_GROUP_SIZE:
        return ", which is not the exact value"
    return f"; the exact value is {value:.7g}"


def list_test_dfs(objective: Objective) -> list[float]:
    """Return the degrees of freedom that libraries use in t tests, regbench's first."""
    reference, clusters = objective.reference, objective.problem.clusters
    dfs = [reference.factorization.covariance.get_degrees_of_freedom(objective.cov_type), math.inf]
    dfs.append(len(objective.problem.y) - reference.factorization.rank)
    if clusters is not None:
        dfs += [len(np.unique(codes)) - 1 for codes in clusters.T]
    return dfs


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
        self.rtol = max(rtol, objective.min_stderr_rtol)
        self._stderr_units = None
        if rounding:
            zeros = np.zeros(len(objective.parameters))
            self._stderr_units = zeros if rounding.stderr is None else rounding.stderr
        is_reported = fit.stderr is not None or fit.p_values is not None
        is_reported |= bool(rounding and rounding.statistics)
        self.expected_stderr = self._get_expected_stderr(rtol) if is_reported else None

    def _get_expected_stderr(self, rtol: float) -> Array | None:
        objective = self._objective
        if objective.stderr is None or not (objective.stderr > 0).any():
            return None
        # Where some are undefined, as with dependent terms or HC3 at a leverage of 1, libraries
        # differ in the rest too: in the rank that they count, or in how far the NaN spreads.
        # A printed table is judged on the rest, except that statsmodels' clustered errors count
        # dependent terms in n - k.
        is_rest_judged = self._stderr_units is not None and objective.cov_type != "cluster"
        if np.isnan(objective.stderr).any() and not is_rest_judged:
            return None
        return objective.stderr if objective.is_stderr_resolved(self._dtype, rtol) else None

    def list_unjudged(self, are_judged: bool) -> list[str]:
        """Name what was reported or requested and is not compared with the reference.

        `are_judged` is False if the caller skips the checks, as it does for wrong coefficients.
        """
        fit, cov_type = self._fit, self._objective.cov_type
        expected = self.expected_stderr if are_judged else None
        names = []
        if fit.stderr is None:
            if cov_type != "nonrobust":
                names.append(f"{cov_type} standard errors (none reported)")
        elif expected is None:
            names.append("standard errors")
        elif fit.stderr.shape == expected.shape:
            indexes = np.flatnonzero((fit.stderr > 0) & ~(expected > 0)).tolist()
            if terms := [format_parameter_name(self._objective, index) for index in indexes]:
                names.append(f"standard errors of {join_names(terms)}")
        if fit.p_values is not None and expected is None:
            names.append("p-values")
        return names

    @property
    def stderr_error(self) -> float | None:
        """The largest relative error of the standard errors as reported. None if not judged."""
        return self._measure_stderr_error(None if self._stderr_units is None else np.zeros(1))

    def _measure_stderr_error(self, half_units: Array | None) -> float | None:
        if self.expected_stderr is None or self._fit.stderr is None:
            return None
        return measure_stderr_error(self._fit.stderr, self.expected_stderr, half_units)

    @property
    def rounding_error(self) -> float:
        """The relative error of a standard error from a backward-stable factorisation."""
        bound = self._objective.get_stability_bound(self._dtype)
        return bound.backward_error * bound.inverse_norm

    def check_stderr(self) -> Finding:
        error, actual = self._measure_stderr_error(self._stderr_units), self._fit.stderr
        expected, objective = self.expected_stderr, self._objective
        if error is None or actual is None or expected is None or error <= self.rtol:
            return Finding()
        if actual.shape != expected.shape:
            text = f"Expected {len(expected)} standard errors, and found {actual.size}."
            return Finding(Verdict.DISAGREE, Cause(CauseKind.STANDARD_ERRORS, text))
        index = int(compute_stderr_errors(actual, expected, self._stderr_units).argmax())
        cov_type, verdict = objective.cov_type, Verdict.DISAGREE
        text = (
            f"The coefficients are right, but the {cov_type} standard error of "
            f"{format_parameter_name(objective, index)} is given as {actual[index]:.7g}"
            f"{format_exact_value(objective, expected[index])}. "
        )
        if convention := self._find_stderr_convention(actual, error):
            text += f"The standard errors differ by up to {error:.2%}. "
            text += f"They match {convention.description}. "
            if convention.description == convention.cov_type:
                text += f"Pass --cov-type {convention.cov_type} if that type is intended."
            else:
                text += f"Use the library's option for {cov_type}, or rescale them."
        elif error <= self.rounding_error:
            verdict = Verdict.LIMITED
            text += format_rounding_remedy("the covariance matrix", self._dtype)
        elif self._is_permutation(actual, expected):
            text += (
                "The standard errors have the right values in another order. Check that they "
                "follow the order of the coefficients, including the intercept."
            )
        else:
            text += "No other covariance type or small-sample correction reproduces it."
        return Finding(verdict, Cause(CauseKind.STANDARD_ERRORS, text))

    def _is_permutation(self, actual: Array, expected: Array) -> bool:
        if not ((actual >= 0) & (expected > 0)).all():
            return False
        order = np.argsort(actual)
        half_units = None if self._stderr_units is None else self._stderr_units[order]
        return measure_stderr_error(actual[order], np.sort(expected), half_units) <= self.rtol

    def _find_stderr_convention(self, actual: Array, error: float) -> StderrConvention | None:
        """Return the closest convention, if it reproduces `actual` and removes most of `error`."""
        best, best_error = None, min(max(self.rtol, self.rounding_error), error / 10)
        for convention in self._objective.reference.factorization.covariance.iter_conventions():
            if not (convention.stderr > 0).any():
                continue
            remaining = measure_stderr_error(actual, convention.stderr, self._stderr_units)
            if remaining <= best_error and (best is None or remaining < best_error / 2):
                best, best_error = convention, remaining
        return best

    def check_p_values(self) -> Finding:
        """Compare the p-values with the two-sided tests on the reference's standard errors."""
        objective, stderr = self._objective, self.expected_stderr
        if stderr is None or self._fit.p_values is None:
            return Finding()
        expected_df, *other_dfs = list_test_dfs(objective)
        if self._match_p_values(stderr, expected_df, self.rtol):
            return Finding()
        for df in other_dfs:
            if df > 0 and self._match_p_values(stderr, df, self.rtol):
                text = (
                    f"The p-values use {describe_distribution(df)}; regbench uses "
                    f"{describe_distribution(expected_df)}."
                )
                # Robust standard errors are asymptotic, so each distribution is in common use.
                if objective.cov_type != "nonrobust":
                    return Finding(note=text)
                return Finding(Verdict.DISAGREE, Cause(CauseKind.STANDARD_ERRORS, text))
        text = (
            f"The p-values are not those of two-sided tests with {objective.cov_type} standard "
            f"errors and {describe_distribution(expected_df)}."
        )
        if self._match_p_values(stderr, expected_df, max(self.rtol, self.rounding_error)):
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
        # 1 - cdf, which many libraries use, has an absolute error of about eps.
        slack = 4 * float(np.finfo(self._dtype).eps)
        lowest = 2 * stdtr(df, -t * (1 + 2 * rtol)) * (1 - rtol) - slack
        highest = 2 * stdtr(df, -t * max(1 - 2 * rtol, 0)) * (1 + rtol) + slack
        return bool(((lowest <= actual) & (actual <= highest))[stderr > 0].all())


def describe_distribution(df: float) -> str:
    if math.isinf(df):
        return "the normal distribution"
    return f"the t distribution with {df:.0f} degrees of freedom"
