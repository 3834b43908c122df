"""Combines the verdict rules, the checks of reported values and the diagnosis into a result."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from regbench.evaluation import diagnosis
from regbench.evaluation.accuracy import ErrorMetrics, compute_solution_scale, stack_parameters
from regbench.evaluation.closeness import describe_closeness, is_close
from regbench.evaluation.conventions import iter_accepted_covariances
from regbench.evaluation.diagnosis import Cause, Experiment
from regbench.evaluation.objectives import Objective
from regbench.evaluation.reported_statistics import StatisticsCheck
from regbench.evaluation.reported_values import Finding, ReportedValues
from regbench.evaluation.rounding import PrintedRounding, find_useless_r2, remove_print_rounding
from regbench.evaluation.verdict import (
    NEGLIGIBLE_STDERR_DISTANCE,
    Tolerance,
    classify_errors,
    find_material_error,
    is_negligible,
)
from regbench.protocol import Fit
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import PASSING_VERDICTS, Verdict

_MAX_SUGGESTED_RTOL_EXPONENT = -3  # float32's default; no looser --rtol is suggested
_MAX_PRINT_R2_LOSS = 0.01  # a larger loss shows in two digits of R², and gets a note


def _rank_findings(findings: Sequence[Finding]) -> tuple[int, int, float]:
    """Order by most checks passed, then by most in agreement, then by the unexplained error."""
    return (
        -sum(finding.verdict != Verdict.DISAGREE for finding in findings),
        -sum(finding.verdict == Verdict.AGREE for finding in findings),
        sum(finding.mismatch for finding in findings),
    )


class Judgement:
    """The verdict on one backend's answers: the most severe, over all of them.

    The first answer carries the library's own R², standard errors and p-values.
    """

    def __init__(
        self,
        objective: Objective,
        fits: Sequence[Fit],
        dtype: str,
        tolerance: Tolerance,
        rounding: PrintedRounding | None = None,
    ) -> None:
        self._objective, self._fits, self._dtype = objective, fits, dtype
        self._tolerance, self._rounding = tolerance, rounding
        judged_fits = [
            remove_print_rounding(objective, fit, rounding.coef) if rounding else fit
            for fit in fits
        ]
        self._all_errors = [objective.measure_errors(f.intercept, f.coef) for f in judged_fits]
        verdicts = [classify_errors(objective, e, dtype, tolerance) for e in self._all_errors]
        worst = max(
            range(len(fits)), key=lambda i: (verdicts[i].severity, self._all_errors[i].max_error)
        )
        self.fit, self._coef_verdict = fits[worst], verdicts[worst]
        self.judged_errors = self.errors = self._all_errors[worst]
        if rounding:  # `errors` describes the values as printed
            self.errors = objective.measure_errors(self.fit.intercept, self.fit.coef)

        self._judged_fit = judged_fits[0]
        self._close_cause: Cause | None = None
        candidates = self._iter_reported_values(self._judged_fit, self._all_errors[0])
        self.stderr_error = self._check_reported_values(candidates).stderr_error

    def _iter_reported_values(
        self, fit: Fit, errors: ErrorMetrics, at_own_coefficients: bool = False
    ) -> Iterator[ReportedValues]:
        """Yield the checks under each accepted convention that can change the verdict."""
        objective, rtol = self._objective, self._tolerance.rtol
        for accepted in iter_accepted_covariances(objective, fit if at_own_coefficients else None):
            reported = ReportedValues(
                objective, fit, errors, self._dtype, rtol, self._rounding, accepted
            )
            yield reported
            if reported.expected_stderr is None or self._coef_verdict == Verdict.DISAGREE:
                return

    def accept_if_close(self, cause: Cause) -> bool:
        """Change a `disagree` of the coefficients, which has `cause`, to `close` if it qualifies.

        The reported values may then follow from these coefficients, or from the exact ones.
        """
        objective, fit, errors = self._objective, self._judged_fit, self.judged_errors
        if self._coef_verdict != Verdict.DISAGREE or not is_close(objective, fit, errors, cause):
            return False
        self._coef_verdict = Verdict.CLOSE
        self._close_cause = replace(
            cause, text=f"{describe_closeness(objective, errors, cause)} {cause.text}"
        )
        exact = replace(fit, intercept=objective.reference.intercept, coef=objective.reference.coef)
        exact_errors = objective.measure_errors(exact.intercept, exact.coef)
        has_stderr = objective.stderr is not None and (fit.stderr is not None or self._rounding)
        candidates = chain(
            self._iter_reported_values(fit, errors, at_own_coefficients=True) if has_stderr else (),
            self._iter_reported_values(fit, errors),
            self._iter_reported_values(exact, exact_errors),
        )
        self._check_reported_values(candidates)
        return True

    def _run_checks(self, reported: ReportedValues) -> tuple[list[Finding], list[str]]:
        """Return the findings, and the names of the values that no check covers."""
        findings, rounding = [reported.check_r2()], self._rounding
        # Wrong coefficients make the standard errors wrong, and those make the tests wrong.
        is_correct = self._coef_verdict != Verdict.DISAGREE
        unjudged = reported.list_unjudged(is_correct)
        if is_correct:
            findings.append(reported.check_theta())
            finding = reported.check_stderr()
            findings += [finding] if finding.cause else [finding, reported.check_p_values()]
            is_correct = finding.verdict != Verdict.DISAGREE
        if rounding and is_correct and self._objective.reference.guarantee == "exact":
            statistics = StatisticsCheck(reported, rounding)
            findings.append(statistics.check_statistics())
            unjudged += [*statistics.list_unjudged(), *rounding.unjudged]
        elif rounding:
            unjudged += [*(s.kind.label for s in rounding.statistics), *rounding.unjudged]
        return findings, unjudged

    def _check_reported_values(self, candidates: Iterable[ReportedValues]) -> ReportedValues:
        """Set the verdict from the first candidate that passes the most checks, and return it."""
        outcomes = []
        for candidate in candidates:
            outcomes.append((*self._run_checks(candidate), candidate))
            if not any(finding.cause or finding.mismatch for finding in outcomes[-1][0]):
                break
        self._findings, unjudged, best = min(
            outcomes, key=lambda outcome: _rank_findings(outcome[0])
        )
        # Noun phrases for the values that were reported or requested, and that no check covers.
        self.unjudged = tuple(dict.fromkeys(unjudged))
        self.verdict = max(
            self._coef_verdict, *(f.verdict for f in self._findings), key=lambda v: v.severity
        )
        if self.verdict in PASSING_VERDICTS and (cause := self._check_printed_digits()):
            self.verdict = Verdict.SKIPPED
            self._findings.append(Finding(Verdict.SKIPPED, cause))
        return best

    def _check_printed_digits(self) -> Cause | None:
        """Return a cause if the answer passes only on digits that a useless fit also has."""
        objective = self._objective
        if not self._rounding or self.errors.max_error <= self._tolerance.rtol:
            return None
        if (useless_r2 := find_useless_r2(objective, self.fit, self._rounding)) is None:
            return None
        text = "The estimates have too few digits to separate a good fit from a useless one"
        if objective.reference.r2 is not None:
            text += (
                f": the exact fit has R² = {objective.reference.r2:.4g}, and a fit with "
                f"R² = {useless_r2:.4g} prints the same"
            )
        return Cause(CauseKind.PRECISION, f"{text}. Export them with more digits, such as 15.")

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [finding.note for finding in self._findings if finding.note]
        if self._close_cause and self.verdict != Verdict.CLOSE:
            notes.append(self._close_cause.text)
        printed_r2, exact_r2 = self.errors.r2, self.judged_errors.r2
        if self.verdict not in PASSING_VERDICTS or printed_r2 is None or exact_r2 is None:
            return tuple(notes)
        if exact_r2 - printed_r2 > _MAX_PRINT_R2_LOSS:
            notes.append(
                f"Rounded as printed, the coefficients give R² = {printed_r2:.4g} in place of "
                f"{exact_r2:.4g}. Print more digits before predicting with them."
            )
        return tuple(notes)

    @property
    def worst_term(self) -> int | None:
        """The index of the term with the largest error. None for the intercept."""
        index = self._find_small_effect()
        if index is None:
            return self.judged_errors.worst_term
        index -= self._objective.problem.intercept
        return index if index >= 0 else None

    def find_cause(
        self, experiment: Experiment | None = None, declared_cause: Cause | None = None
    ) -> Cause | None:
        """Return why the verdict is not `agree`.

        For `disagree`, that is `declared_cause`, or else the result of the diagnosis.
        """
        if self.verdict != self._coef_verdict:
            cause = next(f.cause for f in self._findings if f.verdict == self.verdict)
            if cause and self._close_cause and self._close_cause.kind == CauseKind.UNKNOWN:
                text = cause.text.replace("are right, but", "are only close, and")
                text += " The coefficients are inexact, so the cause may instead be other data."
                return Cause(cause.kind, text, (CauseKind.UNKNOWN,))
            return cause
        if self.verdict in (Verdict.AGREE, Verdict.CLOSE):
            return self._close_cause
        objective, small_effect = self._objective, self._describe_small_effect()
        if self.verdict == Verdict.LIMITED:
            if not small_effect:
                return objective.explain_precision_limit(self._dtype)
            remedy = " Use float64." if self._dtype == "float32" else ""
            text = f"{small_effect} The effect is too small for {self._dtype} to resolve.{remedy}"
            return Cause(CauseKind.PRECISION, text)
        if declared_cause:
            return declared_cause
        # The largest error as printed can be within its term's last digit.
        errors = replace(self.errors, worst_term=self.judged_errors.worst_term)
        half_units = self._rounding.coef if self._rounding else None
        cause = diagnosis.diagnose_variation(self._all_errors) or objective.diagnose_fit(
            self.fit, errors, self._dtype, self._get_diagnosis_rtol(), experiment, half_units
        )
        return replace(cause, text=f"{small_effect} {cause.text}".lstrip())

    def find_accepting_tolerance(self) -> dict[str, float]:
        """Return a tested tolerance under which a negligible `disagree` is `agree`, or {}."""
        if self._coef_verdict != Verdict.DISAGREE:
            return {}
        if not all(is_negligible(self._objective, errors) for errors in self._all_errors):
            return {}
        candidates = [{"stderr_tol": NEGLIGIBLE_STDERR_DISTANCE}]
        max_error = max(self._tolerance.rtol, *(errors.max_error for errors in self._all_errors))
        exponent = math.ceil(math.log10(min(max_error, 1.0)))
        if exponent <= _MAX_SUGGESTED_RTOL_EXPONENT:
            candidates.insert(0, {"rtol": float(f"1e{exponent}")})
        for candidate in candidates:
            tolerance = replace(self._tolerance, **candidate)
            retry = Judgement(self._objective, self._fits, self._dtype, tolerance, self._rounding)
            if retry.verdict == Verdict.AGREE:
                return candidate
        return {}

    def _get_diagnosis_rtol(self) -> float:
        """A hypothesis cannot reproduce a printed answer more closely than it is printed."""
        if not self._rounding:
            return self._tolerance.rtol
        reference = self._objective.reference
        half_units = self._rounding.coef[-len(reference.coef) :]
        print_error = (half_units * reference.std[:-1]).max() / compute_solution_scale(reference)
        return max(self._tolerance.rtol, float(print_error))

    def _find_small_effect(self) -> int | None:
        """Return the parameter whose material error is the only reason not to agree."""
        exceeds_rtol = self.judged_errors.max_error > self._tolerance.rtol
        if self._coef_verdict == Verdict.AGREE or exceeds_rtol:
            return None
        return find_material_error(self._objective, self.judged_errors)

    def _describe_small_effect(self) -> str:
        index, objective = self._find_small_effect(), self._objective
        if index is None:
            return ""
        subject = objective.format_parameter_name(index, "the coefficient of ").removeprefix("the ")
        actual = stack_parameters(objective.reference, self.fit.intercept, self.fit.coef)[index]
        expected = objective.parameters[index]
        return f"The {subject} is {actual:.4g}; the exact value is {expected:.4g}."
