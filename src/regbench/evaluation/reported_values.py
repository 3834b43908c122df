"""The checks of the R², standard errors and p-values that come with an answer."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from regbench.errors import format_option
from regbench.evaluation.accuracy import ErrorMetrics, stack_parameters
from regbench.evaluation.conventions import AcceptedCovariance
from regbench.evaluation.diagnosis import Cause
from regbench.evaluation.objectives import Objective
from regbench.evaluation.rounding import PrintedRounding
from regbench.evaluation.stability import BaseStabilityBound
from regbench.formatting import join_names
from regbench.protocol import Array, Fit
from regbench.reference.covariance import CovarianceEstimator, StderrConvention
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import Verdict
from regbench.results.statistics import MIN_GROUP_SIZE

# A wrong θ exceeds both. Where the likelihood is flat in θ, solvers stop far from its maximum.
THETA_RTOL = 1e-3
MAX_THETA_DISTANCE = 0.25  # in standard errors


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. `cause` is set unless `verdict` is `agree`."""

    verdict: Verdict = Verdict.AGREE
    cause: Cause | None = None
    note: str | None = None
    mismatch: float = 0.0  # the relative error of the standard errors that `cause` does not explain


def describe_distribution(df: float) -> str:
    if math.isinf(df):
        return "the normal distribution"
    return f"the t distribution with {df:.0f} degrees of freedom"


class ReportedValues:
    """What a library or a printed table reports beside its coefficients, and the checks of it.

    A value agrees within the tolerance, is `limited` within the rounding error of `dtype`, and
    otherwise disagrees. `fit` and its `errors` are those without any print rounding.
    """

    def __init__(
        self,
        objective: Objective,
        fit: Fit,
        errors: ErrorMetrics,
        dtype: str,
        rtol: float,
        rounding: PrintedRounding | None,
        accepted: AcceptedCovariance,
    ) -> None:
        self._accepted = accepted
        self.objective, self._fit, self.errors, self.dtype = objective, fit, errors, dtype
        self._rounding, self._base_rtol = rounding, rtol
        self._bound = objective.stability_bounds[dtype]
        self.rtol = max(rtol, objective.min_stderr_rtol)
        self._stderr_units = np.zeros(len(objective.parameters))
        if rounding and rounding.stderr is not None:
            self._stderr_units = np.nan_to_num(rounding.stderr)
        is_reported = fit.stderr is not None or fit.p_values is not None
        is_reported |= bool(rounding and rounding.statistics)
        self.expected_stderr = self._get_expected_stderr(rtol) if is_reported else None
        # Robust standard errors are asymptotic, as are a GLM's with an estimated dispersion, so
        # libraries test them with either the t or the normal distribution.
        family = objective.problem.model.family
        self.is_asymptotic = objective.cov_type != "nonrobust" or (
            family.has_dispersion and not family.is_least_squares
        )

    @property
    def covariance(self) -> CovarianceEstimator:
        return self._accepted.estimator or self.objective.reference.factorization.covariance

    def report_mismatch(
        self, kind: CauseKind, text: str, is_rounding: bool, source: str = "the covariance matrix"
    ) -> Finding:
        """Return `limited` if the rounding of `source` explains it, and otherwise `disagree`."""
        if not is_rounding:
            return Finding(Verdict.DISAGREE, Cause(kind, text))
        remedy = f"Centre the data{', or use float64' if self.dtype == 'float32' else ''}."
        text += f" That is the rounding error of {source} in {self.dtype}. {remedy}"
        return Finding(Verdict.LIMITED, Cause(kind, text))

    def format_exact_value(self, value: float) -> str:
        """Return a clause that gives `value`, unless that would reveal a tiny private table."""
        problem = self.objective.problem
        if problem.private and len(problem.y) <= MIN_GROUP_SIZE:
            return ", which is not the exact value"
        label = (
            "the exact value is" if self._accepted.is_at_optimum else "its own coefficients give"
        )
        return f"; {label} {value:.7g}"

    def check_r2(self) -> Finding:
        """Compare `fit.r2` with the R² of the fit's own coefficients."""
        reported, expected = self._fit.r2, self.errors.r2
        if reported is None or not math.isfinite(self.errors.error):
            return Finding()
        if expected is None:
            reason = "R² is undefined for a constant target."
            return Finding(note=f"The library reports R² = {reported:.4g}. {reason}")
        if not math.isfinite(expected):
            return Finding()
        verdict, note, convention_text = self._classify_r2(reported, expected), None, ""
        if verdict == Verdict.AGREE:
            return Finding()
        for convention in self.objective.iter_r2_conventions(self._fit, self.errors):
            convention_verdict = self._classify_r2(reported, convention.value)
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
        text = (
            f"The library reports R² = {reported:.10g}, but its coefficients give "
            f"{expected:.10g}.{convention_text}"
        )
        if not (is_rounding := verdict == Verdict.LIMITED):
            text += " Compute it as 1 - deviance / null deviance; for least squares, 1 - SSE / SST."
        finding = self.report_mismatch(CauseKind.REPORTED_R2, text, is_rounding, "the residuals")
        return replace(finding, note=note)

    def _classify_r2(self, reported: float, expected: float) -> Verdict:
        half_unit = self._rounding.r2 if self._rounding else 0.0
        error = (abs(reported - expected) - half_unit) / max(1.0, abs(expected))
        if error <= self._base_rtol or reported == expected:  # a pseudo-R² can overflow
            return Verdict.AGREE
        # 1 - R² is the square of a residual norm whose relative rounding error is `noise`.
        noise = 4 * self._bound.residual_noise / self._bound.target_std
        is_rounding = error <= noise * (2 * math.sqrt(max(1 - expected, 0)) + noise)
        return Verdict.LIMITED if is_rounding else Verdict.DISAGREE

    def check_theta(self) -> Finding:
        reported, exact = self._fit.theta, self.objective.problem.model.estimated_theta
        if reported is None or exact is None or abs(reported / exact - 1) <= THETA_RTOL:
            return Finding()
        text = f"theta is given as {reported:.7g}{self.format_exact_value(exact)}."
        distance = self.objective.compute_theta_distance(reported)
        if distance <= MAX_THETA_DISTANCE:
            return Finding(note=f"The estimate of {text} That is {distance:.2g} standard errors.")
        if abs(reported * exact - 1) <= THETA_RTOL:
            text += " That is 1 / theta, which libraries often name alpha."
        text = f"The coefficients are right, but {text}"
        return self.report_mismatch(CauseKind.REPORTED_STATISTIC, text, is_rounding=False)

    def _get_expected_stderr(self, rtol: float) -> Array | None:
        objective = self.objective
        stderr = self._accepted.compute_stderr(objective.cov_type)
        if stderr is None or not (stderr > 0).any():
            return None
        # Where some are undefined, as with dependent terms or HC3 at a leverage of 1, libraries
        # differ in the rest too: in the rank that they count, or in how far the NaN spreads.
        # A printed table is judged on the rest, except that statsmodels' clustered errors count
        # dependent terms in n - k.
        is_rest_judged = self._rounding is not None and objective.cov_type != "cluster"
        is_rest_judged |= objective.problem.concentration is not None  # each count is accepted
        if np.isnan(stderr).any() and not is_rest_judged:
            return None
        return stderr if objective.is_stderr_resolved(self.dtype, rtol) else None

    def list_unjudged(self, are_judged: bool) -> list[str]:
        """Name what was reported or requested and is not compared with the reference.

        `are_judged` is False if the caller skips the checks, as it does for wrong coefficients.
        """
        fit, cov_type = self._fit, self.objective.cov_type
        expected = self.expected_stderr if are_judged else None
        names = []
        if fit.stderr is None:
            if cov_type != "nonrobust":
                names.append(f"{cov_type} standard errors (none reported)")
        elif expected is None:
            names.append("standard errors")
        elif fit.stderr.shape == expected.shape:
            indexes = np.flatnonzero((fit.stderr > 0) & ~(expected > 0)).tolist()
            if terms := [self.objective.format_parameter_name(index) for index in indexes]:
                names.append(f"standard errors of {join_names(terms)}")
        if fit.p_values is not None and expected is None:
            names.append("p-values")
        return names

    @property
    def stderr_error(self) -> float | None:
        """The largest relative error of the standard errors as reported. None if not judged."""
        if self.expected_stderr is None or self._fit.stderr is None:
            return None
        return self._measure_stderr(self._fit.stderr, self.expected_stderr, np.zeros(1))[0]

    @np.errstate(all="ignore")
    def _measure_stderr(self, actual: Array, expected: Array, units: Array) -> tuple[float, int]:
        """Return the largest (|actual - expected| - `units`) / expected, and its index.

        An undefined `expected` is not compared, nor is a NaN that a printed table omits.
        """
        if actual.shape != expected.shape:
            return math.inf, 0
        is_compared = (expected > 0) & ~(np.isnan(actual) & bool(self._rounding))
        errors = np.where(is_compared, (np.abs(actual - expected) - units) / expected, 0.0)
        errors[np.isnan(errors)] = np.inf
        return float(errors.max(initial=0)), int(errors.argmax())

    @property
    def rounding_error(self) -> float:
        """The relative error of a standard error from a backward-stable factorisation."""
        bound = cast(BaseStabilityBound[Any], self._bound)  # standard errors imply a factorisation
        return bound.backward_error * bound.inverse_norm

    @cached_property
    def test_dfs(self) -> list[float]:
        """The degrees of freedom that libraries use in t tests, regbench's first."""
        problem, factorization = self.objective.problem, self.objective.reference.factorization
        dfs = [self.covariance.get_degrees_of_freedom(self.objective.cov_type), math.inf]
        dfs[:1] = self._accepted.test_dfs or dfs[:1]
        dfs.append(len(problem.y) - factorization.rank - problem.absorbed_rank)
        if problem.clusters is not None:
            dfs += [len(np.unique(codes)) - 1 for codes in problem.clusters.T]
        return dfs

    def check_stderr(self) -> Finding:
        actual, expected, cov_type = self._fit.stderr, self.expected_stderr, self.objective.cov_type
        if actual is None or expected is None:
            return Finding()
        error, index = self._measure_stderr(actual, expected, self._stderr_units)
        if error <= self.rtol:
            # Counts of absorbed parameters can differ by less than `rtol`; the nearest is named.
            is_ambiguous = self.objective.problem.concentration and error > self._base_rtol
            return Finding(note=self._accepted.note, mismatch=error if is_ambiguous else 0.0)
        if actual.shape != expected.shape:
            text = f"Expected {len(expected)} standard errors, and found {actual.size}."
            return self.report_mismatch(CauseKind.STANDARD_ERRORS, text, is_rounding=False)
        text = (
            f"The coefficients are right, but the {cov_type} standard error of "
            f"{self.objective.format_parameter_name(index)} is given as {actual[index]:.7g}"
            f"{self.format_exact_value(expected[index])}."
        )
        if information := self._accepted.information:
            text += f" That is with the {information}."
        explanation = self._describe_convention(actual, error)
        is_rounding = not explanation and error <= self.rounding_error
        if not is_rounding:
            explanation = explanation or self._describe_stderr_pattern(actual, expected)
            default = f"The relative error is {error:.2g}. " * (error < 1e-5)  # 7 digits hide it
            default += "No other covariance type or small-sample correction reproduces it."
            text += f" {explanation or default}"
        finding = self.report_mismatch(CauseKind.STANDARD_ERRORS, text, is_rounding)
        return replace(finding, mismatch=0.0 if explanation else error)

    def _describe_convention(self, actual: Array, error: float) -> str:
        """Name the other convention that reproduces `actual`, if there is one."""
        if not (convention := self._find_stderr_convention(actual, error)):
            return ""
        remedy = f"Use the library's option for {self.objective.cov_type}, or rescale them."
        if convention.description == convention.cov_type:
            remedy = (
                f"Pass {format_option('cov_type', convention.cov_type)} if that type is intended."
            )
        return (
            f"The standard errors differ by up to {error:.2%}. They match "
            f"{convention.description}. {remedy}"
        )

    @np.errstate(all="ignore")
    def _describe_stderr_pattern(self, actual: Array, expected: Array) -> str:
        """Detect another order of the right values, or a factor that is common to all of them."""
        if self._is_permutation(actual, expected):
            return (
                "The standard errors have the right values in another order. Check that they "
                "follow the order of the coefficients, including the intercept."
            )
        ratios = np.nan_to_num(actual / expected, posinf=0.0)
        ratio = ratios[np.where(ratios > 0, self._stderr_units / actual, np.inf).argmin()]
        error, _ = self._measure_stderr(actual, ratio * expected, 2 * self._stderr_units)
        if (ratios > 0).sum() < 2 or error > self.rtol or self.objective.cov_type != "nonrobust":
            return ""
        return f"All differ by one factor, as with {ratio**2:.4g} times the right dispersion."

    def _is_permutation(self, actual: Array, expected: Array) -> bool:
        if not ((actual >= 0) & (expected > 0)).all():
            return False
        order = np.argsort(actual)
        error, _ = self._measure_stderr(actual[order], np.sort(expected), self._stderr_units[order])
        return error <= self.rtol

    def _find_stderr_convention(self, actual: Array, error: float) -> StderrConvention | None:
        """Return the closest convention, if it reproduces `actual` and removes most of `error`."""
        best, best_error = None, min(max(self.rtol, self.rounding_error), error / 10)
        for convention in self.covariance.iter_conventions():
            if not (convention.stderr > 0).any():
                continue
            remaining, _ = self._measure_stderr(actual, convention.stderr, self._stderr_units)
            if remaining <= best_error and (best is None or remaining < best_error / 2):
                best, best_error = convention, remaining
        return best

    def check_p_values(self) -> Finding:
        """Compare the p-values with the two-sided tests on the reference's standard errors."""
        objective, stderr = self.objective, self.expected_stderr
        if stderr is None or self._fit.p_values is None:
            return Finding()
        expected_df, *other_dfs = self.test_dfs
        if self._match_p_values(stderr, expected_df, self.rtol):
            return Finding()
        for df in other_dfs:
            if df > 0 and self._match_p_values(stderr, df, self.rtol):
                text = (
                    f"The p-values use {describe_distribution(df)}; regbench uses "
                    f"{describe_distribution(expected_df)}."
                )
                if self.is_asymptotic:
                    return Finding(note=text)
                return self.report_mismatch(CauseKind.STANDARD_ERRORS, text, is_rounding=False)
        text = (
            f"The p-values are not those of two-sided tests with {objective.cov_type} standard "
            f"errors and {describe_distribution(expected_df)}."
        )
        is_rounding = self._match_p_values(stderr, expected_df, max(self.rtol, self.rounding_error))
        return self.report_mismatch(CauseKind.STANDARD_ERRORS, text, is_rounding)

    @np.errstate(all="ignore")
    def _match_p_values(self, stderr: Array, df: float, rtol: float) -> bool:
        """Return whether the p-values are those of the fit's own |t|, to a relative `rtol`."""
        from scipy.special import stdtr

        actual, fit = self._fit.p_values, self._fit
        if actual is None or actual.shape != stderr.shape:
            return False
        t = np.abs(stack_parameters(self.objective.reference, fit.intercept, fit.coef)) / stderr
        # 1 - cdf, which many libraries use, has an absolute error of about eps.
        slack = 4 * float(np.finfo(self.dtype).eps)
        lowest = 2 * stdtr(df, -t * (1 + 2 * rtol)) * (1 - rtol) - slack
        highest = 2 * stdtr(df, -t * max(1 - 2 * rtol, 0)) * (1 + rtol) + slack
        return bool(((lowest <= actual) & (actual <= highest))[stderr > 0].all())
