"""The runner behind pytest-benchmark.

The selected benchmarks are timed together, in the runner's interleaved rounds. Each test then
passes its worker's samples to pytest-benchmark through a timer that replays them.
"""

import fcntl
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import pytest
import typer

from regbench.api import format_failure_message
from regbench.checks import baseline
from regbench.cli.app import app
from regbench.cli.common import find_results_file, list_input_paths
from regbench.cli.options import build_request
from regbench.cli.run_command import RunWriter
from regbench.errors import InputError
from regbench.execution.backend_spec import resolve_backends
from regbench.execution.environment import describe_machine
from regbench.results import output
from regbench.results.comparison import ResultKey
from regbench.results.schema import FAILING_VERDICTS, ProblemResult, Result, RunResults, Verdict
from regbench.results.storage import load_results, save_results
from regbench.runner.pipelines import format_problem_name
from regbench.runner.run import RunPlan, execute_run

_COMMAND_ONLY_OPTIONS = ("out", "predictions", "resume", "scheduler", "coefficients")
_pending_sample: list[float] = []


def read_worker_clock() -> float:
    """Return 0 before a replayed fit, and the worker's sample after it."""
    return _pending_sample.pop() if _pending_sample else 0.0


@dataclass(frozen=True)
class BenchmarkResult:
    """The value of the `regbench_fit` fixture."""

    problem: ProblemResult
    result: Result
    regressions: Sequence[str]  # from --regbench-baseline
    failures: Sequence[str]
    known_failures: Sequence[str]  # those that the baseline has too

    def assert_agrees(self) -> None:
        """Fail on a wrong answer or a regression. A failure that the baseline has is expected."""
        __tracebackhide__ = True
        if self.regressions or self.failures:
            raise AssertionError("\n".join([*self.regressions, *self.failures]))
        if self.known_failures:
            pytest.xfail(f"as in the baseline: {self.known_failures[0]}")


class BenchmarkSuite:
    def __init__(self, config: pytest.Config) -> None:
        self._report_directory = config.getoption("regbench_report")
        baseline_path = config.getoption("regbench_baseline")
        command = typer.main.get_command(app).commands["run"]  # type: ignore[attr-defined]
        try:
            values = command.make_context("run", shlex.split(config.getoption("regbench"))).params
            if unused := [name for name in _COMMAND_ONLY_OPTIONS if values[name]]:
                raise InputError(f"--{unused[0]} works only with `regbench run`.")
            request = build_request(values)
            specs = resolve_backends(request.backend, request.selection.has_effects)
            self.plan = RunPlan(request, specs)
            self._case_names = [case.name for case in self.plan.cases]
            self._baseline_paths = [find_results_file(baseline_path)] if baseline_path else []
            self._baseline = load_results(self._baseline_paths[0]) if baseline_path else None
        except Exception as error:  # the option parser's exception classes are private
            raise pytest.UsageError(f"regbench: {error}") from None
        self.results: RunResults | None = None

    def list_parameters(self) -> list[Any]:
        request = self.plan.request
        devices = [request.device]
        if request.device == "all":
            devices = ["cpu", "cuda"] if describe_machine().gpu else ["cpu"]
        only_devices = {spec.name: spec.only_device for spec in self.plan.specs}
        return [
            pytest.param(
                key,
                id="-".join(key),
                marks=pytest.mark.benchmark(group=key[0], timer=read_worker_clock),
            )
            for key in product(self._case_names, only_devices, devices, request.dtypes)
            if only_devices[key[1]] in (None, key[2])
        ]

    def run_benchmarks(
        self, keys: Sequence[ResultKey], shared_directory: Path | None
    ) -> RunResults:
        """Run the selected benchmarks once, even across pytest-xdist workers.

        With `shared_directory`, the first worker to lock it runs them, and the rest wait.
        """
        if shared_directory is None:
            self.results = self._execute_selection(keys)
        else:
            results_path = shared_directory / "regbench-results.json"
            with results_path.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not results_path.exists():
                    save_results(self._execute_selection(keys), results_path)
            self.results = load_results(results_path)
        return self.results

    def _execute_selection(self, keys: Sequence[ResultKey]) -> RunResults:
        problems, backends, devices, dtypes = (set(names) for names in zip(*keys, strict=True))
        request = self.plan.request
        if devices == {"cpu"} and describe_machine().gpu:
            request = replace(request, device="cpu")
        if len(dtypes) == 1:
            request = replace(request, dtype=dtypes.pop())
        specs = [spec for spec in self.plan.specs if spec.name in backends]
        plan = replace(self.plan.select_cases(problems), request=request, specs=specs)
        if not self._report_directory:
            return execute_run(plan)
        with output.lock_output_directory(self._report_directory) as directory:
            writer = RunWriter(directory)
            paths = [writer.results_path, writer.report_path]
            inputs = [*self._baseline_paths, *list_input_paths(request, specs)]
            output.check_output_paths(paths, inputs)
            results = execute_run(plan)
            writer.write_results(results)
            writer.write_report(results)
        return results

    @cached_property
    def _uncompared(self) -> dict[ResultKey, str]:
        assert self.results
        return baseline.describe_uncompared(self._baseline, self.results) if self._baseline else {}

    def record_benchmark(self, key: ResultKey, benchmark: Any) -> BenchmarkResult:
        """Pass the samples of the result with `key` to pytest-benchmark's `benchmark` fixture."""
        assert self.results
        problems = {problem.name: problem for problem in self.results.problems}
        problem = problems.get(format_problem_name(key[0], key[1], key[3])) or problems[key[0]]
        key = (problem.name, *key[1:])
        result = next((result for result in problem.results if result.key == key[1:]), None)
        saved = self._baseline
        regressions = baseline.find_regressions(saved, self.results, key) if saved else []
        if not result:
            pytest.skip(f"{key[1]} does not run on {key[2]}")
        if result.verdict == Verdict.SKIPPED and not regressions:
            pytest.skip(result.cause or "")
        failures, known_failures = list_failures(saved, self.results, problem, result)
        if reason := self._uncompared.get(key):
            judged = ((p.name, *r.key) for p, r in self.results if r.verdict != Verdict.SKIPPED)
            if all(other in self._uncompared for other in judged):
                failures.append(f"Nothing could be compared with the baseline. {reason}")
            else:
                warnings.warn(f"Not compared with the baseline. {reason}", stacklevel=1)
        # pytest-benchmark saves a failed benchmark like any other, so the verdict is recorded.
        benchmark.extra_info.update(
            {name: getattr(result, name) for name in ("verdict", "cause", "digits", "r2", "method")}
        )
        if result.seconds:
            samples = result.seconds.samples or (result.seconds.first,)
            remaining = iter(samples)
            benchmark.pedantic(
                lambda: _pending_sample.append(next(remaining, 0.0)), rounds=len(samples)
            )
            _pending_sample.clear()
        return BenchmarkResult(problem, result, regressions, failures, known_failures)


def list_failures(
    saved: RunResults | None, results: RunResults, problem: ProblemResult, result: Result
) -> tuple[list[str], list[str]]:
    """Return the new failures of `result`, and those that the baseline `saved` has too.

    A wrong choice of alpha fails the last problem of its grid search.
    """
    failures, known_failures = list[str](), list[str]()
    if result.verdict in FAILING_VERDICTS:
        if saved and baseline.is_known_failure(saved, results, (problem.name, *result.key)):
            known_failures.append(result.cause or result.verdict)
        else:
            failures.append(format_failure_message(problem, result))
    for search in results.searches:
        for choice in search.choices if search.problems[-1] == problem.name else ():
            if (choice.backend, choice.device, choice.dtype) == result.key and not choice.agrees:
                is_known = saved and baseline.is_known_wrong_choice(saved, results, search, choice)
                (known_failures if is_known else failures).append(
                    f"{search.name}: it chose alpha = {choice.alpha}, "
                    f"and the best is {search.alpha}."
                )
    return failures, known_failures
