"""The runner's interface to evaluation: the reference solution, verdicts and summaries."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from regbench.errors import InputError, format_option
from regbench.evaluation.absorbed import AbsorbedObjective, solve_absorbed_objective
from regbench.evaluation.accuracy import count_digits
from regbench.evaluation.diagnosis import Cause, Experiment
from regbench.evaluation.judgement import Judgement
from regbench.evaluation.objectives import Objective, get_objective_class
from regbench.evaluation.profile import compute_profile
from regbench.evaluation.rounding import PrintedRounding
from regbench.evaluation.separated_rows import (
    CLOSE_LIMIT_RTOL,
    MIN_LIMIT_RTOL,
    LimitError,
    SeparatedRows,
)
from regbench.evaluation.summary import compute_summary
from regbench.evaluation.verdict import (
    DEFAULT_STDERR_LIMIT,
    Tolerance,
    compute_stderr_distance,
    describe_stderr_excess,
)
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Fit
from regbench.reference.absorbed import check_effects_model
from regbench.reference.limit import find_limit
from regbench.reference.separation import SeparationError
from regbench.reference.solution import finite_or_none
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import ReferenceSolution, Result, Trace, Verdict
from regbench.results.statistics import MIN_GROUP_SIZE, Profile, Summary

__all__ = ["Experiment", "ProblemEvaluator", "validate_cov_type", "validate_problem"]

_DISTANCE_RTOL = 0.01  # a distance is shown with two digits, so its unit must be known to those


def validate_problem(problem: Problem) -> None:
    """Raise `InputError` if `problem` has no optimum or limit to judge against. Solves nothing."""
    if problem.absorbed is not None:
        check_effects_model(problem)
        return
    try:
        get_objective_class(problem).validate_problem(problem)
    except SeparationError as error:
        if error.is_complete:
            raise


def validate_cov_type(problem: Problem, request: Request) -> None:
    """Raise `InputError` if standard errors are requested and the reference will have none."""
    if request.names_cov_type and not problem.design.fits_dense_reference:
        raise InputError(
            f"{problem.name}: standard errors cannot be judged for a sparse design of "
            f"{len(problem.y):,} rows x {len(problem.terms):,} terms. Omit "
            f"{format_option('cov_type')} and {format_option('cluster')}, or absorb the large "
            f"categories with {format_option('absorb')}."
        )


def _solve_problem(problem: Problem, cov_type: str) -> tuple[Objective, SeparatedRows | None]:
    """Under quasi-complete separation, the objective has only the rows that are not separated."""
    if problem.absorbed is not None:
        return solve_absorbed_objective(problem, cov_type), None
    objective_class = get_objective_class(problem)
    try:
        return objective_class(problem, cov_type), None
    except SeparationError as error:
        if error.rows is None:
            raise
        remaining = problem.select_rows(np.delete(np.arange(len(problem.y)), error.rows))
        objective, rows = objective_class(remaining, cov_type), problem.select_rows(error.rows)
        if not (limit := find_limit(objective.reference, rows)):
            raise
        return objective, SeparatedRows(problem, rows, objective, limit)


class ProblemEvaluator:
    """Solves one problem exactly, and judges answers against that solution."""

    def __init__(self, problem: Problem, request: Request) -> None:
        self.request = request
        validate_cov_type(problem, request)
        self.objective, self._separated = _solve_problem(problem, request.cov_type)
        self.reference = self.objective.reference
        self.problem = self.reference.problem  # its model has the estimate of θ, if any
        if self._separated:
            self.problem = replace(problem, model=self.problem.model)
        if isinstance(self.objective, AbsorbedObjective):
            self.problem = self.objective.source
        self._is_exact = self.reference.guarantee == "exact"
        if not self._is_exact and (request.rtol or 1) < 2 * self.reference.error_bound:
            raise InputError(
                f"{problem.name}: {format_option('rtol', request.rtol)} is below twice the "
                f"reference's error bound, {self.reference.error_bound:.2g}. Raise it."
            )
        self._is_private = problem.private and not request.points
        # With the coefficients and R², standard errors would determine the rows of a tiny table.
        self._withholds_stderr = (
            self._is_private and len(self.reference.problem.y) <= MIN_GROUP_SIZE
        )

    def judge_fits(
        self,
        key: tuple[str, str, str],
        fits: Sequence[Fit],
        experiment: Experiment | None = None,
        *,
        rounding: PrintedRounding | None = None,
        diagnose: bool = True,
        declared_cause: Cause | None = None,
        allow_close: bool = False,
    ) -> Result:
        """Judge the distinct answers of the (backend, device, dtype) in `key`, by the worst.

        `rounding` gives the precision of a printed table. `diagnose=False` leaves the cause unset.
        `declared_cause` replaces the diagnosis of wrong coefficients. `allow_close` is for a single
        answer, and has no effect with `declared_cause` or a tolerance from the user.
        """
        allow_close &= not (declared_cause or self.request.rtol or self.request.stderr_tol)
        judge = partial(self._judge_optimum, key, declared_cause, allow_close)
        if isinstance(self.objective, AbsorbedObjective):
            result = judge([*map(self.objective.select_slopes, fits)], None, rounding, diagnose)
            pairs = zip(result.coef, np.isfinite(fits[0].coef), strict=True)
            return replace(result, coef=tuple(b if is_given else None for b, is_given in pairs))
        if not (separated := self._separated):
            return judge(fits, experiment, rounding, diagnose)
        errors = [separated.measure_error(fit) for fit in fits]
        error, worst_fit = max(zip(errors, fits, strict=True), key=lambda pair: pair[0].total)
        if rounding and separated.are_omitted(fits[0]):
            errors = [error := LimitError()]
            rounding = replace(rounding, unjudged=(*rounding.unjudged, "the separated rows"))
        first, rounding = separated.select_reported_values(fits[0], rounding)
        rtol = max(self.request.get_tolerance(key[2]), MIN_LIMIT_RTOL)
        loose_rtol = max(rtol, CLOSE_LIMIT_RTOL) if allow_close or self.request.stderr_tol else rtol
        is_near = all(error.is_within(loose_rtol) for error in errors)
        # An experiment would refit without the separated rows, and so test another fit.
        result = judge([first, *fits[1:]], None, rounding, diagnose and is_near, error.bias)
        if not is_near:
            cause = declared_cause or separated.describe_error(error)
            if diagnose and not declared_cause:
                cause = separated.diagnose_fit(worst_fit, key[2]) or cause
            result = separated.apply_error(result, error, Verdict.DISAGREE, cause)
        elif allow_close and result.verdict == Verdict.AGREE and not error.is_within(rtol):
            result = separated.apply_error(
                result, error, Verdict.CLOSE, separated.describe_error(error)
            )
        elif not declared_cause:
            result = separated.qualify_row_counts(result)
        return result

    def _judge_optimum(
        self,
        key: tuple[str, str, str],
        declared_cause: Cause | None,
        allow_close: bool,
        fits: Sequence[Fit],
        experiment: Experiment | None,
        rounding: PrintedRounding | None,
        diagnose: bool,
        min_rtol: float = 0.0,
    ) -> Result:
        objective, dtype, first = self.objective, key[2], fits[0]
        fits = [replace(fit, standardized=first.standardized) for fit in fits]
        tolerance = Tolerance(
            max(self.request.get_tolerance(dtype), min_rtol),
            self.request.stderr_tol,
            stderr_limit=None if self.request.rtol else DEFAULT_STDERR_LIMIT,
        )
        judgement = Judgement(objective, fits, dtype, tolerance, rounding)
        cause = judgement.find_cause(experiment, declared_cause) if diagnose else None
        if cause and allow_close and judgement.accept_if_close(cause):
            cause = judgement.find_cause()
        fit, errors, stderr_error = judgement.fit, judgement.errors, judgement.stderr_error
        if cause:
            excess = describe_stderr_excess(objective, judgement.judged_errors, tolerance)
            cause = replace(cause, text=f"{excess} {cause.text}".lstrip())
        # Another family or θ can give nearly the same coefficients, but other standard errors.
        is_other_model = cause and CauseKind.OTHER_MODEL in cause.kinds
        accepting_tolerance = {} if is_other_model else judgement.find_accepting_tolerance()
        is_finite = math.isfinite(errors.error)
        # A fold's largest error costs a pass over its rows, and is reported only if the fold fails.
        is_passing_fold = objective.problem.fold_parent and judgement.verdict == Verdict.AGREE
        has_max_error = is_finite and not is_passing_fold
        with np.errstate(all="ignore"):
            deviance = objective.compute_deviance(fit.intercept, fit.coef) if is_finite else None
        return Result(
            *key,
            verdict=judgement.verdict,
            cause=cause.text if cause else None,
            cause_kind=cause.kinds[0] if cause else None,
            cause_kinds=cause.kinds if cause else (),
            intercept=finite_or_none(fit.intercept),
            coef=tuple(map(finite_or_none, fit.coef)),
            r2=finite_or_none(errors.r2),
            deviance=finite_or_none(deviance),
            digits=count_digits(errors.error),
            worst_term=judgement.worst_term,
            max_prediction_error=self._compute_max_prediction_error(fit) if has_max_error else None,
            max_stderr_distance=self._redact_distance(compute_stderr_distance(objective, errors)),
            joint_distance=self._redact_distance(objective.compute_joint_distance(errors)),
            test=objective.compute_scores(fit.intercept, fit.coef) if is_finite else None,
            trace=self._build_trace(first),
            theta=finite_or_none(fit.theta),
            reported_r2=finite_or_none(first.r2),
            stderr_digits=None if stderr_error is None else count_digits(stderr_error),
            translation=first.translation,
            method=first.method,
            code=first.code,
            warnings=first.warnings,
            notes=judgement.notes,
            unjudged=judgement.unjudged,
            sketch=() if self._withholds_stderr else objective.compute_error_sketch(errors),
        ).replace_tolerances(accepting_tolerance)

    def break_reference_cycle(self) -> None:
        """Let the rows and factors be freed with this evaluator, not at a garbage collection."""
        vars(self.reference).pop("factorization", None)

    def describe_reference(self) -> ReferenceSolution:
        solution = self.objective.describe_reference()
        if self._separated:
            solution = self._separated.extend_reference(solution)
        return replace(solution, stderr=()) if self._withholds_stderr else solution

    def compute_summary(self) -> Summary | None:
        if not self._is_exact:
            return None
        return compute_summary(
            self.reference.problem, self.reference, self.request.points, self.request.cov_type
        )

    def compute_profile(self) -> Profile | None:
        # With fixed effects, it would describe the residualised columns.
        if self.problem.absorbed is not None or not self._is_exact:
            return None
        return compute_profile(self.reference.problem, self.reference, self.request.points)

    @np.errstate(all="ignore")
    def _compute_max_prediction_error(self, fit: Fit) -> float | None:
        errors = self.objective.compute_prediction_errors(fit.intercept, fit.coef)
        max_error = float(np.abs(errors).max())
        if self._is_private:
            # With the stored coefficients, the full value is a linear equation in one row of X.
            max_error = float(f"{max_error:.2g}")
        return finite_or_none(max_error)

    def _redact_distance(self, distance: float) -> float | None:
        """Return a `distance` in standard errors as it may be saved, or None if it is undefined."""
        if not self.objective.is_stderr_resolved("float64", _DISTANCE_RTOL):
            return None
        return finite_or_none(float(f"{distance:.2g}") if self._withholds_stderr else distance)

    def _build_trace(self, fit: Fit) -> Trace | None:
        if not (steps := fit.steps):
            return None
        errors = (self.objective.measure_errors(step.intercept, step.coef).error for step in steps)
        lines = ((finite_or_none(step.intercept), finite_or_none(step.coef[0])) for step in steps)
        seconds = tuple(step.seconds for step in steps if step.seconds is not None)
        return Trace(
            steps=tuple(step.number for step in steps),
            loss=tuple(finite_or_none(step.loss) for step in steps),
            distance=tuple(map(finite_or_none, errors)),
            lines=tuple(lines) if len(fit.coef) == 1 else (),
            seconds=seconds if len(seconds) == len(steps) else (),
        )
