"""Comparison of two environments: one run in each for answers, then process pairs for times."""

import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial

from regbench.checks import baseline, paired, rules
from regbench.checks.rules import MinimumEffectSizes
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.execution.pool import WorkerPool
from regbench.execution.timing import Trial, wait_until_idle
from regbench.inputs.problem import Problem
from regbench.results.comparison import (
    Aspect,
    Change,
    ChangeStatus,
    CheckResult,
    ResultComparison,
    ResultKey,
)
from regbench.results.schema import Result, RunResults, Verdict
from regbench.runner.cases import Case
from regbench.runner.fitting import judge_trial
from regbench.runner.pipelines import split_case
from regbench.runner.run import RunPlan, execute_run

ROUNDS_PER_PAIR = 5  # variance between processes dominates, so more rounds add little
_OLD, _NEW = 0, 1

type _TrialPair = dict[int, Trial]  # by side


class _PairedSamples:
    """The answers and measurements of one result on both sides."""

    def __init__(self, old: Result, new: Result) -> None:
        self.worst_results = [old, new]
        self._judged_answers = [{(result.intercept, *result.coef)} for result in (old, new)]
        self.log_ratios: list[float] = []
        self.memory_pairs = [(old.memory, new.memory)] if old.memory and new.memory else []
        self.time_change: Change | None = None

    @property
    def is_passing(self) -> bool:
        return all(map(rules.is_passing, self.worst_results))

    @property
    def is_decided(self) -> bool:
        change = self.time_change
        return not self.is_passing or bool(change and change.status != ChangeStatus.INCONCLUSIVE)

    def measure_pair(self, old: Trial, new: Trial, round_count: int) -> None:
        """Time both sides in each round, in a balanced random order."""
        first_side = random.randrange(2)
        first_sides = [(first_side + index) % 2 for index in range(round_count)]
        for side in random.sample(first_sides, round_count):
            for trial in (new, old) if side == _NEW else (old, new):
                if not (old.failure or new.failure):
                    trial.measure_sample()
        if not (old.failure or new.failure):
            self.log_ratios.append(paired.compute_log_ratio(old.samples, new.samples))
            if old.memory and new.memory:
                self.memory_pairs.append((old.memory, new.memory))

    def judge_new_answers(
        self, side: int, trial: Trial, get_evaluator: Callable[[], ProblemEvaluator]
    ) -> None:
        """Judge a trial that failed or gave a new answer, and keep the worst result."""
        answers = {(fit.intercept, *fit.coef.tolist()) for fit in trial.fits}
        if not trial.failure and answers <= self._judged_answers[side]:
            return
        self._judged_answers[side].update(answers)
        worst = self.worst_results[side]
        result = judge_trial(trial, worst.dtype, get_evaluator())
        if result.stderr_digits is None:  # only the first run asks for standard errors
            result = replace(result, stderr_digits=worst.stderr_digits, unjudged=worst.unjudged)
        if result.verdict != Verdict.SKIPPED:  # a temporary lack of memory is no evidence
            self.worst_results[side] = max(worst, result, key=rules.get_severity_key)

    def build_comparison(self, key: ResultKey) -> ResultComparison:
        old, new = self.worst_results
        changes: dict[Aspect, Change] = {"answer": rules.compare_answers(old, new)}
        if self.is_passing and self.time_change:
            changes["time"] = self.time_change
        if self.is_passing and self.memory_pairs:
            changes["memory"] = rules.compare_memory(self.memory_pairs)
        return ResultComparison(key, old, new, changes)


@dataclass(frozen=True)
class EnvironmentComparison:
    """Runs one plan with several interpreters, and compares any two of those runs."""

    plan: RunPlan
    effects: MinimumEffectSizes = field(default_factory=MinimumEffectSizes)
    max_pairs: int = paired.MAX_PAIRS
    report_progress: Callable[[str], None] = lambda _: None

    def execute_run(self, python: str) -> RunResults:
        return execute_run(self.plan, python=python)

    def compare_runs(
        self,
        old: RunResults,
        new: RunResults,
        pythons: tuple[str, str],
        keys: Sequence[ResultKey] | None = None,
    ) -> CheckResult:
        """Compare the runs' answers, and time the results in `keys` (default: all) in pairs."""
        saved = baseline.compare_runs(old, new)
        rows = [row for row in saved.rows if keys is None or row.key in keys]
        if not self.plan.request.rounds:
            rows = [
                replace(row, changes={k: v for k, v in row.changes.items() if k != "time"})
                for row in rows
            ]
        samples = {
            row.key: _PairedSamples(row.old, row.new)
            for row in rows
            if row.old and row.new and "time" in row.changes
        }
        for pair_number in range(1, self.max_pairs + 1):
            undecided = {key: own for key, own in samples.items() if not own.is_decided}
            if not undecided:
                break
            self.report_progress(f"Pair {pair_number}: timing {len(undecided)} of {len(samples)}")
            self._run_pair(pythons, undecided)
            for (_, backend, *_), own in undecided.items():
                own.time_change = paired.compare_paired_times(
                    own.log_ratios, self.effects.get_effect(backend), len(samples), self.max_pairs
                )
        rows = [samples[r.key].build_comparison(r.key) if r.key in samples else r for r in rows]
        return replace(saved, rows=tuple(rows))

    def _run_pair(self, pythons: tuple[str, str], samples: dict[ResultKey, _PairedSamples]) -> None:
        """Start fresh workers on both sides, and add one pair to each of `samples`."""
        pending_cases = self.plan.select_cases(key[0] for key in samples).cases
        for threads in dict.fromkeys(case.threads for case in pending_cases):
            backend_names = {key[1] for key in samples}
            specs = [spec for spec in self.plan.specs if spec.name in backend_names]
            with ExitStack() as stack:
                # The start order is random, so that its effect does not favour one side.
                pools = {
                    side: stack.enter_context(WorkerPool(specs, self.plan.request, threads, python))
                    for side, python in random.sample(list(enumerate(pythons)), 2)
                }
                for case in (case for case in pending_cases if case.threads == threads):
                    self._measure_case(pools, case, samples)

    def _measure_case(
        self, pools: dict[int, WorkerPool], case: Case, samples: dict[ResultKey, _PairedSamples]
    ) -> None:
        """Each side has its own columns for a pipeline, and both share any other problem."""
        case = replace(case, load_problem=cache(case.load_problem))
        sides_by_name: dict[str, dict[int, tuple[WorkerPool, Problem]]] = {}
        for side, pool in pools.items():
            for view, part, problem in split_case(pool, case):
                sides_by_name.setdefault(part.name, {})[side] = view, problem
        for name, dtype in dict.fromkeys(key[::3] for key in samples if key[0] in sides_by_name):
            own = {k[1:3]: s for k, s in samples.items() if k[::3] == (name, dtype)}
            self._measure_problem(sides_by_name[name], dtype, own)

    def _measure_problem(
        self,
        sides: dict[int, tuple[WorkerPool, Problem]],
        dtype: str,
        samples: dict[tuple[str, str], _PairedSamples],
    ) -> None:
        """`samples` is keyed by (backend, device)."""
        pairs: dict[tuple[str, str], _TrialPair] = {key: {} for key in samples}
        with ExitStack() as stack:
            for pool, _ in sides.values():
                pool.start_workers()
            for side, (pool, problem) in sides.items():
                loaded = pool.load_problem(problem, dtype, timed=False, only=samples)
                for trial in stack.enter_context(loaded):
                    pairs[trial.key][side] = trial
            pairs = {key: pair for key, pair in pairs.items() if len(pair) == 2}
            wait_until_idle()
            for key, pair in pairs.items():
                samples[key].measure_pair(pair[_OLD], pair[_NEW], self.plan.request.rounds)
        get_evaluator = cache(partial(ProblemEvaluator, request=self.plan.request))
        for key, pair in pairs.items():
            for side, trial in pair.items():
                samples[key].judge_new_answers(side, trial, partial(get_evaluator, sides[side][1]))
