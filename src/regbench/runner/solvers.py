"""`--solvers all`: call each solver with stricter and stricter settings, and time the calls."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.execution import timing
from regbench.execution.pool import WorkerPool
from regbench.execution.process import WorkerError
from regbench.execution.timing import Trial
from regbench.inputs.problem import Problem
from regbench.protocol import SolverControl, SolverSettings
from regbench.results.schema import DIGIT_TARGETS, Result, SolverSeries, SolverStatus
from regbench.worker.messages import FailureKind, LoadRequest
from regbench.worker.solver_options import SOLVER_OPTIONS

_MIN_BUDGET_SECONDS = 2.0
_BUDGET_FITS = 50  # a larger problem's budget, in fits of the fastest library
_TIMEOUT_BUDGETS = 15  # a call cannot be interrupted, so its worker is killed after this long
_INITIAL_TOL, _INITIAL_MAX_ITER = 1e-2, 100
_MAX_ITER_GROWTH = 3
_MIN_DIGIT_GAIN = 1.0  # over the previous point, for a call that reaches no new target
_SCREENING_ROUNDS = 3
_MAX_SCREENED_SECONDS = 0.1  # a slower call gets one sample, unless it is a finalist
_FINALIST_RATIO = 2.0  # of the fastest time to a target; well above the noise of one sample


@dataclass
class _Call(Trial):
    """Calls share their backend's worker, so each sample first loads the call's own settings."""

    pool: WorkerPool = field(kw_only=True)
    load_request: LoadRequest = field(kw_only=True)
    result: Result = field(init=False)

    def load_settings(self) -> None:
        if not self.worker.is_alive:
            self.worker = self.pool.restart_worker(self.key)
        fastest_seconds = min(self.samples, default=self.first_seconds or math.inf)
        request = replace(self.load_request, source_columns=self.source_columns)
        self.load_task(
            replace(request, modifies_data=self.modifies_data, fastest_seconds=fastest_seconds)
        )

    def measure_sample(self) -> None:
        self.load_settings()
        if not self.failure:
            super().measure_sample()


def compare_solvers(
    pool: WorkerPool,
    problem: Problem,
    evaluator: ProblemEvaluator,
    dtype: str,
    trials: Sequence[Trial],
) -> list[SolverSeries]:
    """Return a series for each solver that the finished `trials` declare.

    The trials' samples are replaced by new ones, from the same rounds as the fastest calls'.
    """
    fitted_trials = [trial for trial in trials if not trial.failure]
    times = [trial.seconds.median for trial in fitted_trials if not trial.own_solver]
    default_budget = max(_MIN_BUDGET_SECONDS, _BUDGET_FITS * min(times, default=0))
    budget = pool.request.solver_budget or default_budget
    timeout = min(pool.request.timeout, _TIMEOUT_BUDGETS * max(budget, default_budget))
    found: list[tuple[SolverSeries, list[_Call]]] = []
    with pool.share_problem(problem, dtype) as load_request:
        for trial in trials:
            template = _Call(trial.worker, timeout, pool=pool, load_request=load_request)
            for name, control in _select_solvers(trial).items():
                series = SolverSeries(*trial.key, dtype, name, control, budget)
                found.append(_run_series(series, template, evaluator))
        if all_calls := [call for _, calls in found for call in calls]:
            repeats = [
                _Call(**vars(replace(trial, samples=[])), pool=pool, load_request=load_request)
                for trial in fitted_trials
            ]
            _time_calls(all_calls, repeats, pool.request.rounds)
            for trial, repeat in zip(fitted_trials, repeats, strict=True):
                trial.samples = repeat.samples or trial.samples
    return [_add_timed_calls(series, calls) for series, calls in found]


def _select_solvers(trial: Trial) -> dict[str, SolverControl]:
    """`defaults` alone may change the objective, so such a backend gets no series."""
    options = trial.worker.spec.options
    if "solver" in options:
        return {name: c for name, c in trial.solvers.items() if name == options["solver"]}
    return {} if "defaults" in options else trial.solvers


def _run_series(
    series: SolverSeries, template: _Call, evaluator: ProblemEvaluator
) -> tuple[SolverSeries, list[_Call]]:
    """Return `series` with its status, and the calls that are worth timing.

    `tol` falls after a call that converged, and `max_iter` rises after one that did not. The
    default call is outside the budget, because it includes the solver's imports and compilation.
    """
    calls: list[_Call] = []
    target = max(DIGIT_TARGETS[-1], -math.log10(evaluator.request.get_tolerance(series.dtype)))
    tol = _INITIAL_TOL if series.control == "tol" else None
    max_iter, spent_seconds, best_digits = _INITIAL_MAX_ITER, 0.0, -math.inf
    previous: _Call | None = None
    try:
        if series.has_default:
            calls.append(_run_call(series, SolverSettings(series.solver), template, evaluator))
        while series.control != "none" and best_digits < target:
            if tol and tol < np.finfo(series.dtype).eps:
                return replace(series, status=SolverStatus.STALLED), calls
            call = _run_call(
                series, SolverSettings(series.solver, tol, max_iter), template, evaluator
            )
            digits, fit = call.result.digits or 0.0, call.fits[0]
            spent_seconds += call.first_seconds
            is_repeat = previous and _have_same_answer(call, previous)
            raises_limit = not tol or not (fit.converged or is_repeat)
            next_seconds = call.first_seconds * (_MAX_ITER_GROWTH / 2 if raises_limit else 0)
            is_exhausted = digits < target and spent_seconds + next_seconds > series.budget
            is_new_target = any(best_digits < goal <= digits for goal in (*DIGIT_TARGETS, target))
            min_gain = 0.1 if is_exhausted else _MIN_DIGIT_GAIN
            if is_new_target or digits >= best_digits + min_gain:
                calls += [call] * (not any(_have_same_answer(call, other) for other in calls))
                best_digits = digits
            if is_exhausted:
                return replace(series, status=SolverStatus.OUT_OF_BUDGET), calls
            if raises_limit or is_repeat:  # some solvers do not report reaching the limit
                max_iter *= _MAX_ITER_GROWTH
            if tol and not raises_limit:
                tol = float(f"{tol / (100 if is_repeat else 10):.0e}")
            previous = call
    except WorkerError as error:
        if error.kind is FailureKind.TIMEOUT:
            return replace(series, status=SolverStatus.OUT_OF_BUDGET), calls
        return replace(series, status=SolverStatus.ERROR, message=str(error)), calls
    return series, calls


def _have_same_answer(first: _Call, second: _Call) -> bool:
    return np.array_equal(first.fits[0].coef, second.fits[0].coef, equal_nan=True)


def _run_call(
    series: SolverSeries, settings: SolverSettings, template: _Call, evaluator: ProblemEvaluator
) -> _Call:
    """Fit once and judge the coefficients; a default as a fitted model is. Raises `WorkerError`."""
    load_request = replace(template.load_request, solver=settings)
    call = _Call(template.worker, template.timeout, pool=template.pool, load_request=load_request)
    call.load_settings()
    if not call.failure:
        call.run_first_fit()
    if call.failure:
        raise call.failure
    is_default = settings == SolverSettings(settings.name)
    key = _format_spec(series.backend, settings), series.device, series.dtype
    fit = replace(call.fits[0], r2=None, stderr=None, p_values=None, steps=())
    result = evaluator.judge_fits(key, [fit], diagnose=is_default, allow_close=is_default)
    call.result = replace(result, intercept=None, coef=(), sketch=(), own_solver=call.own_solver)
    return call


def _format_spec(backend: str, settings: SolverSettings) -> str:
    """Return the `--backend` argument that repeats one call."""
    match = re.fullmatch(r"(.*?)(?:\[([^\[\]]*)\])?", backend, re.DOTALL)
    assert match
    items = [
        i for i in (match[2] or "").split(",") if i.split("=")[0].strip() not in SOLVER_OPTIONS
    ]
    values = {"solver": settings.name, "tol": settings.tol, "max_iter": settings.max_iter}
    items += [f"{name}={value}" for name, value in values.items() if value]
    items += ["defaults=true"] * (not settings.max_iter)
    return f"{match[1]}[{','.join(filter(None, items))}]"


def _time_calls(calls: Sequence[_Call], rivals: Sequence[_Call], round_count: int) -> None:
    """Sample every call, then `rivals` and the finalists afresh, to avoid selection bias."""
    timing.wait_until_idle()
    timing.run_interleaved_rounds(calls, min(round_count, 1))
    fast_calls = [call for call in calls if call.seconds.median <= _MAX_SCREENED_SECONDS]
    timing.run_interleaved_rounds(fast_calls, min(round_count, _SCREENING_ROUNDS))
    finalists = [call for call in calls if call.samples and _is_finalist(call, calls)]
    for call in finalists:
        call.samples.clear()
    timing.run_interleaved_rounds([*finalists, *rivals], round_count)


def _is_finalist(call: _Call, calls: Sequence[_Call]) -> bool:
    """Whether no library call is much faster to the highest target that `call` reaches."""
    target = max((t for t in DIGIT_TARGETS if t <= (call.result.digits or 0)), default=None)
    return target is not None and not any(
        _FINALIST_RATIO * other.seconds.median < min(call.samples)
        for other in calls
        if (other.result.digits or 0) >= target and not other.own_solver
    )


def _add_timed_calls(series: SolverSeries, calls: Sequence[_Call]) -> SolverSeries:
    for call in calls:
        if call.failure and call.failure.kind is not FailureKind.TIMEOUT:
            series = replace(series, status=SolverStatus.ERROR, message=str(call.failure))
    return replace(series, calls=tuple(replace(c.result, seconds=c.seconds) for c in calls))
