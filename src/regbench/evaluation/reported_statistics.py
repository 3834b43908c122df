"""The check of the t, p, F and fit statistics in a printed table."""

import math
from collections.abc import Iterator

import numpy as np

from regbench.evaluation.reported_values import Finding, ReportedValues, describe_distribution
from regbench.evaluation.rounding import PrintedRounding, PrintedStatistic, StatisticKind
from regbench.results.cause_kinds import CauseKind

# IRLS reports standard errors from the weights before its last step, which is about 1e-4 long.
GLM_STDERR_RTOL = 1e-3
_MIN_RTOL = 1e-6  # t and F magnify the rounding of the residuals when the fit is close
_MAX_RTOL = 0.25  # beyond it, the range of a Wald F extends below zero
_CDF_ERROR = 4 * float(np.finfo(float).eps)  # of a p-value that is computed as 1 - cdf
_MIN_CDF_P_VALUE = 1e-16  # 1 - cdf gives no positive value below this

type Interval = tuple[float, float]


class StatisticsCheck:
    """Judges each printed statistic against the range that an accepted answer can give it."""

    def __init__(self, reported: ReportedValues, rounding: PrintedRounding) -> None:
        self._reported, self._rounding = reported, rounding
        self._objective = objective = reported.objective
        self._is_least_squares = objective.problem.model.family.is_least_squares
        self._df_resid = len(objective.problem.y) - objective.reference.factorization.rank

    def list_unjudged(self) -> list[str]:
        """Name the statistics that have no exact value to compare with."""
        unjudged = [s for s in self._rounding.statistics if not self._list_ranges(s, 0.0)]
        judged_kinds = {s.kind for s in self._rounding.statistics if s not in unjudged}
        return [f"{'some ' * (s.kind in judged_kinds)}{s.kind.label}" for s in unjudged]

    def check_statistics(self) -> Finding:
        rtol = max(self._reported.rtol, _MIN_RTOL)
        failures = [s for s in self._rounding.statistics if not self._is_in_range(s, rtol)]
        if not failures:
            return Finding()
        rounding_rtol = min(max(rtol, self._reported.rounding_error), _MAX_RTOL)
        wrong = [s for s in failures if not self._is_in_range(s, rounding_rtol)]
        statistic = (wrong or failures)[0]
        subject = statistic.kind.value
        if statistic.index is not None:
            subject += f" of {self._objective.format_parameter_name(statistic.index)}"
        exact_value = sum(self._list_ranges(statistic, 0.0)[0]) / 2
        text = (
            f"The coefficients are right, but the {subject} is printed as {statistic.text}"
            f"{self._reported.format_exact_value(exact_value)}."
        )
        if statistic.index is not None:
            text += (
                f" That is for a two-sided test with {self._objective.cov_type} standard errors "
                f"and {describe_distribution(self._list_dfs()[0])}."
            )
        if len(failures) > 1:
            text += f" {len(failures) - 1} more printed statistic(s) differ."
        is_r2 = statistic.kind == StatisticKind.ADJUSTED_R2
        kind = CauseKind.REPORTED_R2 if is_r2 else CauseKind.REPORTED_STATISTIC
        return self._reported.report_mismatch(kind, text, is_rounding=not wrong)

    def _is_in_range(self, statistic: PrintedStatistic, rtol: float) -> bool:
        """Return whether `statistic` overlaps one of its ranges, or has none."""
        is_p_value = statistic.kind in (StatisticKind.P, StatisticKind.F_P)
        may_use_cdf = statistic.low <= 0 or statistic.low >= _MIN_CDF_P_VALUE / 2
        slack = _CDF_ERROR if is_p_value and may_use_cdf else 0.0
        ranges = self._list_ranges(statistic, rtol)
        return not ranges or any(
            low - slack <= statistic.high and statistic.low <= high + slack for low, high in ranges
        )

    @np.errstate(all="ignore")
    def _list_ranges(self, statistic: PrintedStatistic, rtol: float) -> list[Interval]:
        """Return a range for each accepted convention, regbench's first. Empty if undefined."""
        if statistic.index is None:
            ranges = self._iter_model_ranges(statistic.kind, rtol)
        else:
            ranges = self._iter_term_ranges(statistic.kind, statistic.index, rtol)
        return [(min(ends), max(ends)) for ends in ranges if np.isfinite(ends).all()]

    def _iter_term_ranges(self, kind: StatisticKind, index: int, rtol: float) -> Iterator[Interval]:
        """Yield the range of t = b / stderr, or of p = 2 P(T > |t|)."""
        from scipy.special import stdtr

        stderr = self._reported.expected_stderr
        if stderr is None or not stderr[index] > 0:
            return
        error = self._reported.errors.parameter_errors[index]
        t = (self._objective.parameters[index] + error) / stderr[index]
        if rtol and not self._is_least_squares:
            rtol += GLM_STDERR_RTOL
        margin = 2 * rtol * max(abs(t), 1.0)
        if rtol and error:  # the estimate is inexact, and may be anywhere within its last digit
            margin += 2 * self._rounding.coef[index] / stderr[index]
        if kind == StatisticKind.T:
            yield t - margin, t + margin
            return
        for df in self._list_dfs():
            yield 2 * stdtr(df, -abs(t) - margin), 2 * stdtr(df, -max(abs(t) - margin, 0.0))

    def _list_dfs(self) -> list[float]:
        """Return the accepted degrees of freedom of a test: regbench's, then any other."""
        dfs = self._reported.test_dfs
        if self._reported.is_asymptotic:
            return dfs
        declared_dfs = {"t": dfs[0] if self._is_least_squares else self._df_resid, "z": math.inf}
        return [dfs[0], declared_dfs.get(self._rounding.distribution, dfs[0])]

    def _iter_model_ranges(self, kind: StatisticKind, rtol: float) -> Iterator[Interval]:
        """Yield a statistic at the exact deviance and at the answer's, widened by `rtol`."""
        from scipy.special import fdtrc

        objective, reference = self._objective, self._objective.reference
        problem, own_r2 = objective.problem, self._reported.errors.r2
        if own_r2 is None or reference.r2 is None:
            return
        exact, columns = objective.describe_reference(), reference.factorization.columns
        total = np.float64(exact.null_deviance or columns.sst)
        deviance = columns.sse if exact.deviance is None else exact.deviance
        excess = abs(reference.r2 - own_r2) * total * bool(rtol)
        deviances = np.array([deviance * (1 - 2 * rtol), deviance * (1 + 2 * rtol) + excess])
        is_resolved = objective.is_stderr_resolved(self._reported.dtype, self._reported.rtol)
        if kind == StatisticKind.DEVIANCE and is_resolved and not problem.model.penalty:
            yield deviances[0], deviances[1]
        if kind == StatisticKind.DEVIANCE or not self._is_least_squares or problem.model.penalty:
            return
        if problem.concentration:  # libraries differ in whether these cover the fixed effects
            return
        # Without a term for the intercept, R does not centre the total sum of squares, and
        # statsmodels centres it if the terms span a constant.
        totals = {True: total, False: problem.row_weights @ (problem.y - problem.row_offsets) ** 2}
        for is_centered in (True,) if self._rounding.has_intercept else (False, True):
            ratios = deviances / self._df_resid / totals[is_centered]  # σ² / total
            df_model = reference.factorization.rank - is_centered
            if kind == StatisticKind.ADJUSTED_R2:
                values = 1 - ratios * (len(problem.y) - is_centered)
                yield values[0] + rtol, values[1] - rtol
            elif is_resolved and df_model:
                f = np.maximum(1 / ratios - self._df_resid, 0) / df_model
                if objective.cov_type != "nonrobust":
                    f = self._compute_wald_f(is_centered) * np.array([1 + 4 * rtol, 1 - 4 * rtol])
                if kind == StatisticKind.F:
                    yield f[0], f[1]
                    continue
                for df in filter(math.isfinite, self._list_dfs()):
                    yield fdtrc(df_model, df, f[0]), fdtrc(df_model, df, f[1])

    def _compute_wald_f(self, is_centered: bool) -> float:
        """Return the robust F, or NaN if the table may test another hypothesis."""
        objective, reference = self._objective, self._objective.reference
        has_same_terms = is_centered == objective.problem.intercept == self._rounding.has_intercept
        if len(reference.dependent) or not has_same_terms:
            return math.nan
        covariance, rank = self._reported.covariance, reference.factorization.rank
        return covariance.compute_wald_statistic(objective.cov_type) / (rank - is_centered)
