"""The part of a verdict that concerns the rows that a GLM predicts perfectly.

Every other rule applies to the remaining rows, on which the infinite terms are dependent columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from regbench.errors import format_option
from regbench.evaluation import diagnosis
from regbench.evaluation.accuracy import count_digits
from regbench.evaluation.diagnosis import Cause
from regbench.evaluation.objectives import Objective
from regbench.evaluation.rounding import PrintedRounding, StatisticKind
from regbench.inputs.problem import Problem
from regbench.protocol import Fit
from regbench.reference.limit import Limit
from regbench.reference.solution import finite_or_none
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import ReferenceSolution, Result, Verdict

# No solver reaches the limit. R's glm stops near a `LimitError.total` of 1e-8, and scikit-learn's
# default tolerance, which gives `close` elsewhere, near 1e-4.
MIN_LIMIT_RTOL = 1e-6
CLOSE_LIMIT_RTOL = 1e-3
_MAX_ROW_ERROR = 0.1  # in a large table, a useless prediction for one row has a small total
_BIAS_PER_TOTAL = 10  # the relative error that the separated rows' scores cause in finite terms
_ROW_COUNTING_KINDS = {CauseKind.ROWS_MISSING, CauseKind.WEIGHTS_ADDED}
_TEST_KINDS = (StatisticKind.T, StatisticKind.P)


@dataclass(frozen=True)
class LimitError:
    """An answer's |μ - y| on the separated rows, where the limit of μ is y. NaN is not accepted."""

    total: float = 0.0  # Σ w |μ - y|, over Σ w |y - ȳ| of all rows
    relative: float = 0.0  # max |μ - y| / |ȳ - y|
    absolute: float = 0.0  # max |μ - y|

    @property
    def bias(self) -> float:
        """The relative error of the finite terms that this distance from the limit explains."""
        return min(MIN_LIMIT_RTOL, _BIAS_PER_TOTAL * self.total)

    def is_within(self, rtol: float) -> bool:
        return self.total <= rtol and self.relative <= _MAX_ROW_ERROR


class SeparatedRows:
    def __init__(self, problem: Problem, rows: Problem, objective: Objective, limit: Limit) -> None:
        """`rows` are the separated rows of `problem`, and `objective` has the others."""
        self._problem = replace(problem, model=objective.reference.problem.model)
        self._rows, self._objective, self._limit = rows, objective, limit
        self._target_mean = np.average(problem.y, weights=problem.weights)
        self._total_deviation = problem.row_weights @ np.abs(problem.y - self._target_mean)

    @np.errstate(all="ignore")
    def measure_error(self, fit: Fit) -> LimitError:
        if not np.isfinite([fit.intercept, *fit.coef]).all():
            return LimitError()  # the other rules reject it
        rows = self._rows
        errors = np.abs(self._objective.reference.predict(rows, fit.intercept, fit.coef) - rows.y)
        return LimitError(
            float(rows.row_weights @ errors / self._total_deviation),
            float((errors / np.abs(rows.y - self._target_mean)).max()),
            float(errors.max()),
        )

    def are_omitted(self, fit: Fit) -> bool:
        """Whether `fit` drops these rows and a term, as Stata does: 0, with no standard error."""
        if fit.stderr is None or fit.stderr.shape != self._objective.parameters.shape:
            return False
        has_stderr = fit.stderr[-len(fit.coef) :] > 0
        is_omitted = (fit.coef == 0) & ~has_stderr & (self._limit.signs[1:] != 0)
        return bool(is_omitted.any() and (fit.stderr > 0).any())

    def select_reported_values(
        self, fit: Fit, rounding: PrintedRounding | None
    ) -> tuple[Fit, PrintedRounding]:
        """List as unjudged the values that depend on whether the separated rows are counted."""
        objective = self._objective
        rounding = rounding or PrintedRounding(np.zeros(len(objective.parameters)))
        kinds = {StatisticKind.DEVIANCE, *_TEST_KINDS}
        unjudged = ["R²"] * (fit.r2 is not None)
        is_model_based = objective.cov_type == "nonrobust"
        has_dispersion = objective.problem.model.family.has_dispersion
        if has_dispersion if is_model_based else objective.cov_type != "HC0":
            unjudged += ["standard errors"] * (fit.stderr is not None)
            fit, kinds = replace(fit, stderr=None, p_values=None), {StatisticKind.DEVIANCE}
        unjudged += [s.kind.label for s in rounding.statistics if s.kind not in kinds]
        statistics = tuple(s for s in rounding.statistics if s.kind in kinds)
        rounding = replace(
            rounding, statistics=statistics, unjudged=(*rounding.unjudged, *unjudged)
        )
        return replace(fit, r2=None), rounding

    def describe_error(self, error: LimitError) -> Cause:
        return Cause(
            CauseKind.UNKNOWN,
            f"Its predictions for the {len(self._rows.y):,} separated row(s) differ from their "
            f"limits by up to {error.absolute:.2g}. If the solver stopped early, iterate further. "
            f"If the model has a penalty, name it with {format_option('alpha')}.",
        )

    @np.errstate(all="ignore")
    def diagnose_fit(self, fit: Fit, dtype: str) -> Cause | None:
        """Explain why `fit` is far from the limit. Only all rows can reproduce such an answer.

        A fault must explain its distance from the nearest optimum of the remaining rows, because
        its distance from the limit is arbitrary.
        """
        reference = self._objective.reference
        null_space = reference.factorization.columns.null_space
        scales = self._problem.design.compute_column_scales(self._problem.row_weights)
        errors = (fit.coef - reference.coef) * scales
        step = null_space @ np.linalg.lstsq(null_space * scales[:, None], errors)[0]
        nearest = Fit(reference.intercept - reference.mean[:-1] @ step, reference.coef + step)
        cause = diagnosis.diagnose_glm_fit(fit, self._problem, nearest, dtype)
        return None if cause.kind == CauseKind.UNKNOWN else cause

    def qualify_row_counts(self, result: Result) -> Result:
        """Say that a cause which counts rows was found without the separated ones."""
        if not _ROW_COUNTING_KINDS & {*result.cause_kinds}:
            return result
        note = f"Row counts exclude the {len(self._rows.y):,} separated row(s)."
        return replace(result, cause=f"{result.cause} {note}")

    def apply_error(
        self, result: Result, error: LimitError, verdict: Verdict, cause: Cause
    ) -> Result:
        """Return `result`, which describes the remaining rows, with the verdict for `error`."""
        # With the coefficients, more digits would be an equation in one private row.
        max_error = max(float(f"{error.absolute:.2g}"), result.max_prediction_error or 0.0)
        return replace(
            result,
            verdict=verdict,
            cause=cause.text,
            cause_kind=cause.kind,
            cause_kinds=cause.kinds,
            digits=min(result.digits or 0.0, count_digits(error.relative)),
            worst_term=int(np.abs(self._limit.parameters[1:] * self._limit.signs[1:]).argmax()),
            max_prediction_error=finite_or_none(max_error),
            max_stderr_distance=None,
            joint_distance=None,
        ).replace_tolerances({})

    def extend_reference(self, solution: ReferenceSolution) -> ReferenceSolution:
        """Move `solution`, an optimum of the remaining rows, to the limit."""
        intercept, coef = float(self._limit.parameters[0]), self._limit.parameters[1:]
        return replace(
            solution,
            intercept=intercept,
            coef=tuple(coef.tolist()),
            test=self._objective.compute_scores(intercept, coef),
            separated_rows=len(self._rows.y),
            infinite_signs=tuple(self._limit.signs.tolist()),
        )
