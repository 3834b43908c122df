"""Fit one problem with every worker, then judge the answers."""

from collections.abc import Callable, Container, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, compress

from regbench.evaluation import cross_validation
from regbench.evaluation.evaluator import (
    Experiment,
    ProblemEvaluator,
    validate_cov_type,
    validate_problem,
)
from regbench.evaluation.predictions import judge_predictions
from regbench.execution import timing
from regbench.execution.pool import WorkerPool
from regbench.execution.process import WorkerError
from regbench.execution.timing import Trial
from regbench.inputs.problem import Problem
from regbench.reference.row_blocks import is_tall, use_row_threads
from regbench.reference.separation import SeparationError
from regbench.results.schema import (
    FAILING_VERDICTS,
    ProblemResult,
    Result,
    Scores,
    SolverSeries,
    Verdict,
)
from regbench.results.statistics import MIN_GROUP_SIZE
from regbench.runner.cases import Case
from regbench.runner.pipelines import compute_sketch, transform_problem
from regbench.runner.scripts import add_data_preamble
from regbench.runner.solvers import compare_solvers

_MAX_COMPARED_FITS = 4  # measuring each one's error costs a pass over the data
_MAX_REFIT_SECONDS = 2.0  # a slower fit is not repeated only to test its determinism
_VARIATION_FACTOR = 1.001  # rounding alone changes a failing fit's error by less


def fit_problem(
    pool: WorkerPool, problem: Problem, timed: bool = True, scaling: bool = False
) -> tuple[ProblemEvaluator, list[Result]]:
    """Return the evaluator and every backend's result. The reference is solved after timing."""
    return _judge_trials(pool, problem, _run_trials(pool, problem, timed, scaling))


def _run_trials(
    pool: WorkerPool, problem: Problem, timed: bool, scaling: bool
) -> dict[str, list[Trial]]:
    """Return the finished trials, by dtype."""
    request, trials = pool.request, {}
    for dtype in request.dtypes:
        with pool.load_problem(problem, dtype, timed, scaling, is_last_fit=not timed) as loaded:
            timing.run_interleaved_rounds(loaded, request.rounds if timed else 0)
        trials[dtype] = loaded
    return trials


def _judge_trials(
    pool: WorkerPool,
    problem: Problem,
    trials: dict[str, list[Trial]],
    diagnosed_keys: Container[tuple[str, str, str]] = (),
    evaluator: ProblemEvaluator | None = None,
) -> tuple[ProblemEvaluator, list[Result]]:
    """The results in `diagnosed_keys` already have a cause, so they are not diagnosed again."""
    with use_row_threads(is_tall(problem.design.shape)):
        evaluator, results = evaluator or ProblemEvaluator(problem, pool.request), []
        for dtype in trials:
            for trial in trials[dtype]:
                experiment = partial(pool.fit_once, trial.key, dtype)
                diagnose = (*trial.key, dtype) not in diagnosed_keys
                result = judge_trial(trial, dtype, evaluator, experiment, diagnose)
                if result.verdict == Verdict.DISAGREE and diagnose:
                    result = replace(result, varies=_detect_variation(trial, evaluator, experiment))
                results.append(result)
    return evaluator, results


def _detect_variation(
    trial: Trial, evaluator: ProblemEvaluator, experiment: Experiment
) -> bool | None:
    """Whether the error differs between fits by more than rounding; None without a second fit."""
    fits = trial.fits[:_MAX_COMPARED_FITS]
    if len(fits) == 1 and not trial.samples:
        is_fast = trial.first_seconds <= _MAX_REFIT_SECONDS
        if not (refit := experiment(evaluator.problem) if is_fast else None):
            return None
        fits.append(refit)
    errors = [evaluator.objective.measure_errors(fit.intercept, fit.coef).error for fit in fits]
    return bool(max(errors) > _VARIATION_FACTOR * min(errors))


def judge_trial(
    trial: Trial,
    dtype: str,
    evaluator: ProblemEvaluator,
    experiment: Experiment | None = None,
    diagnose: bool = True,
) -> Result:
    """Convert a trial's answers and measurements, or its failure, to a result."""
    key = (*trial.key, dtype)
    if trial.failure:
        verdict = Verdict.SKIPPED if trial.failure.is_skip else Verdict.ERROR
        return Result(
            *key,
            verdict,
            str(trial.failure),
            own_solver=trial.own_solver,
            warnings=trial.failure.warnings,
        )
    result = evaluator.judge_fits(key, trial.fits, experiment, diagnose=diagnose)
    if (first := trial.fits[0]).predictions:
        reference = evaluator.describe_reference()
        result = judge_predictions(
            result, first, first.predictions, evaluator.problem, reference, evaluator.request
        )
    return replace(result, seconds=trial.seconds, memory=trial.memory, own_solver=trial.own_solver)


def run_cases(
    pool: WorkerPool,
    cases: Sequence[Case],
    problem: Problem,
    find_saved: Callable[[Case, Problem], ProblemResult | None] = lambda *_: None,
) -> list[ProblemResult]:
    """Run `cases`, which differ only in alpha, and then each fold at every alpha.

    `problem` is that of the first case. A result from `find_saved` is used as it is.
    """
    count, inputs = pool.request.fold_count, problem.inputs
    problems = [problem, *(problem.replace_alpha(case.alpha) for case in cases[1:])]
    saved = list(map(find_saved, cases, problems))
    pending = compress(zip(cases, problems, strict=True), (not result for result in saved))
    with pool.keep_arrays() if count else nullcontext():
        records = [_FoldRecord(run_case(pool, *pair)) for pair in pending]
        for fold in (inputs or problem).iter_folds(count) if count and records else ():
            for record in records:
                record.judge_fold(pool, fold.replace_alpha(record.whole.model.alpha), bool(inputs))
    problem.shared_values.clear()  # the plan may keep `problem` until the run ends
    # The score of a very small fold would disclose a private row's residual.
    is_public = pool.request.points or not problem.private
    is_itemized = is_public or len(problem.y) >= MIN_GROUP_SIZE * count
    results = (record.merge_folds(is_itemized) if count else record.whole for record in records)
    return [result or next(results) for result in saved]


def run_case(pool: WorkerPool, case: Case, problem: Problem) -> ProblemResult:
    """Fit, time and judge `problem`, without its folds."""
    request = pool.request
    validate_cov_type(problem, request)
    validate_problem(problem)
    evaluator = None
    if problem.model.estimates_theta:  # if θ has no estimate, a library may run until the timeout
        with use_row_threads(is_tall(problem.design.shape)):
            evaluator = ProblemEvaluator(problem, request)
    calibration_time = timing.measure_calibration_time(case.threads) if request.rounds else None
    with pool.measure_other_load() as load:
        trials = _run_trials(pool, problem, timed=True, scaling=case.scaling)
    evaluator, results = _judge_trials(pool, problem, trials, evaluator=evaluator)
    solvers: list[SolverSeries] = []
    if request.solvers == "all":
        with pool.measure_other_load() as solver_load:
            for dtype, own_trials in trials.items():
                solvers += compare_solvers(pool, problem, evaluator, dtype, own_trials)
        all_trials = chain(*trials.values())
        results = [
            result if trial.failure else replace(result, seconds=trial.seconds)
            for result, trial in zip(results, all_trials, strict=True)
        ]
        load = solver_load if solver_load.is_busy else load
    return replace(
        build_problem_result(case, evaluator, results, solvers),
        pace=calibration_time,
        other_load=load.cores,
        busy=load.is_busy,
    )


@dataclass
class _FoldRecord:
    """The result for the `whole` problem at one alpha, and those of the folds so far."""

    whole: ProblemResult
    reference_scores: list[Scores | None] = field(default_factory=list)
    fold_results: list[list[Result]] = field(default_factory=list)

    def judge_fold(self, pool: WorkerPool, fold: Problem, is_pipeline: bool) -> None:
        """Fit and judge the next fold, untimed."""
        results, scores = self.whole.results, None
        try:
            fold = transform_problem(pool, fold) if is_pipeline else fold
            validate_problem(fold)
        except WorkerError as error:
            own_results = [Result(*result.key, Verdict.ERROR, str(error)) for result in results]
        except SeparationError as error:
            number = len(self.fold_results) + 1
            note = f"Fold {number} is not fitted, so there is no cross-validation score. {error}"
            self.whole = replace(self.whole, notes=(*self.whole.notes, note))
            own_results = [Result(*result.key, Verdict.SKIPPED) for result in results]
        else:
            diagnosed_keys = {
                result.key
                for result in chain(results, *self.fold_results)
                if result.verdict in FAILING_VERDICTS and not result.negligible
            }
            trials = _run_trials(pool, fold, timed=False, scaling=self.whole.scaling)
            evaluator, own_results = _judge_trials(pool, fold, trials, diagnosed_keys)
            scores = evaluator.describe_reference().test
            evaluator.break_reference_cycle()
        self.reference_scores.append(scores)
        self.fold_results.append([replace(result, coef=()) for result in own_results])

    def merge_folds(self, is_itemized: bool) -> ProblemResult:
        """Return `whole` with the folds' scores and failures."""
        reference_cv = cross_validation.aggregate_fold_scores(self.reference_scores, is_itemized)
        return replace(
            self.whole,
            reference=replace(self.whole.reference, cv=reference_cv),
            results=tuple(
                cross_validation.merge_fold_results(result, own_folds, is_itemized)
                for result, *own_folds in zip(self.whole.results, *self.fold_results, strict=True)
            ),
        )


def build_problem_result(
    case: Case,
    evaluator: ProblemEvaluator,
    results: Sequence[Result],
    solvers: Sequence[SolverSeries] = (),
) -> ProblemResult:
    problem = evaluator.problem

    def add_preambles(calls: Sequence[Result]) -> tuple[Result, ...]:
        arguments = case.data_argument, evaluator.request, problem
        return tuple(add_data_preamble(call, *arguments) for call in calls)

    with use_row_threads(is_tall(problem.design.shape)):
        summary, profile = evaluator.compute_summary(), evaluator.compute_profile()
    return ProblemResult(
        name=case.name,
        dataset=case.dataset,
        rows=len(problem.y),
        terms=problem.terms,
        target=problem.target,
        fit_intercept=problem.intercept,
        weighted=problem.weights is not None,
        has_offset=problem.offset is not None,
        model=problem.model,
        fingerprint=problem.fingerprint,
        input_fingerprint=problem.compute_input_fingerprint(),
        threads=case.threads,
        reference=evaluator.describe_reference(),
        results=add_preambles(results),
        solvers=tuple(replace(series, calls=add_preambles(series.calls)) for series in solvers),
        notes=problem.notes,
        private=problem.private,
        scaling=case.scaling,
        sketch=compute_sketch(problem),
        nonzeros=problem.design.stored_count if problem.design.is_sparse else None,
        summary=summary,
        profile=profile,
    )
