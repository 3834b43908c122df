"""Timing: one fit at a time, in shuffled rounds, with every other worker suspended."""

import hashlib
import math
import random
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from regbench.errors import format_option
from regbench.execution.process import Worker, WorkerError
from regbench.protocol import Fit, SolverControl
from regbench.results.schema import MemoryUsage, Timings
from regbench.worker import messages
from regbench.worker.messages import Failure, FailureKind
from regbench.worker.session import NO_WARM_UP_SECONDS

WARM_UP_SECONDS = 0.005  # of fits that wake the threads and fill the caches before each sample
SAMPLE_SECONDS = 0.010  # of fits in one sample
_ROUND_BUDGET_SECONDS = 0.15  # per backend; a slower one is sampled in fewer rounds
_SLOW_FIT_SECONDS = 0.5
_VERY_SLOW_FIT_SECONDS = 5.0
_MAX_SETUP_SECONDS = 10.0  # a longer first fit is not attributed to imports and compilation
_MEMORY_REFIT_BYTES = 2**20, 2**30  # outside this range, a first fit's peak is accurate enough


@dataclass
class Trial:
    """One worker on one problem. A failure ends the trial, and is stored instead of raised."""

    worker: Worker
    timeout: float
    failure: WorkerError | None = None
    fits: list[Fit] = field(default_factory=list)  # each distinct answer
    samples: list[float] = field(default_factory=list)
    transfer_seconds: float = 0.0
    loaded_bytes: int = 0
    first_seconds: float = 0.0
    first_includes_setup: bool = False
    modifies_data: bool = False
    source_columns: messages.SourceColumns | None = None
    memory: MemoryUsage | None = None
    solvers: dict[str, SolverControl] = field(default_factory=dict)  # those that fit the problem

    @property
    def key(self) -> tuple[str, str]:
        return self.worker.spec.name, self.worker.device

    @property
    def own_solver(self) -> bool:
        return self.worker.capabilities is not None and self.worker.capabilities.own_solver

    @property
    def is_worth_repeating(self) -> bool:
        """False after a failure, and for a very slow fit that did not converge."""
        if self.failure:
            return False
        return self.fits[0].converged or self.first_seconds <= _VERY_SLOW_FIT_SECONDS

    @contextmanager
    def _store_failure(self) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            self.failure = (
                self._build_timeout_error() if error.kind is FailureKind.TIMEOUT else error
            )

    def _build_timeout_error(self) -> WorkerError:
        option = format_option("timeout")
        message = f"It timed out, past the limit of {self.timeout:g} s. Raise {option}."
        return WorkerError(Failure(FailureKind.TIMEOUT, message))

    def _check_fit_time(self, seconds: float) -> None:
        if seconds > self.timeout:
            raise self._build_timeout_error()

    def load_task(self, request: messages.LoadRequest) -> None:
        with self._store_failure():
            reply = self.worker.call(request, self.timeout + 1)
            self.transfer_seconds, self.loaded_bytes = reply.transfer_seconds, reply.loaded_bytes
            self.solvers, self.source_columns = reply.solvers, request.source_columns

    def run_first_fit(self, describe: bool = True, is_last: bool = False) -> None:
        with self._store_failure():
            reply = self.worker.call(messages.FirstFitRequest(is_last), self.timeout + 1)
            self._check_fit_time(reply.seconds)
            self.first_seconds, self.first_includes_setup = reply.seconds, reply.includes_setup
            self.modifies_data = reply.modifies_data
            if reply.host_bytes is not None:
                self.memory = MemoryUsage(reply.host_bytes, reply.device_bytes)
            fit = reply.fit
            if describe:
                fit = self.worker.call(messages.DescribeRequest(), 2 * self.timeout + 1)
            self.fits.append(fit)

    def measure_peak_memory(self) -> None:
        """Refine the first fit's peak, which includes lazy imports and heap fragmentation.

        That takes another fit, which a slow backend gets only if the first included set-up.
        """
        low_bytes, high_bytes = _MEMORY_REFIT_BYTES
        if not self.memory or not low_bytes < self.memory.host < high_bytes:
            return
        max_seconds = _MAX_SETUP_SECONDS if self.first_includes_setup else NO_WARM_UP_SECONDS
        refit = self.is_worth_repeating and self.first_seconds <= max_seconds
        with self._store_failure():
            reply = self.worker.call(messages.MemoryRequest(refit), 2 * self.timeout + 1)
            self.memory = replace(self.memory, host=reply.host_bytes, kept=reply.retained_bytes)
            self.fits += reply.new_fits

    def measure_sample(self) -> None:
        with self._store_failure():
            request = messages.SampleRequest(WARM_UP_SECONDS, SAMPLE_SECONDS)
            reply = self.worker.call(request, 2 * self.timeout + 1)
            self._check_fit_time(reply.seconds)
            self.samples.append(reply.seconds)
            self.fits += reply.new_fits

    def unload_task(self) -> None:
        if self.worker.is_alive:
            earlier_failure = self.failure
            with self._store_failure():
                self.worker.call(messages.UnloadRequest(), self.timeout + 10)
            self.failure = earlier_failure or self.failure

    @property
    def seconds(self) -> Timings:
        assert self.worker.capabilities
        times = self.samples or [self.first_seconds]
        low, high = compute_median_interval(times)
        return Timings(
            first=self.first_seconds,
            median=statistics.median(times),
            samples=tuple(self.samples),
            low=low,
            high=high,
            transfer=self.transfer_seconds,
            imports=self.worker.capabilities.import_seconds,
        )


def run_interleaved_rounds(trials: Sequence[Trial], round_count: int) -> None:
    """Take up to `round_count` samples of each trial, in a new random order in each round."""
    generator = random.Random()
    for round_index in range(round_count):
        for trial in generator.sample(trials, len(trials)):
            if trial.is_worth_repeating and _is_scheduled(trial, round_index, round_count):
                trial.measure_sample()


def _is_scheduled(trial: Trial, round_index: int, round_count: int) -> bool:
    """Spread a slow backend's samples evenly over the rounds."""
    if not trial.samples:
        return True
    sample_count = plan_sample_count(min(trial.samples), round_count)
    return round_index * sample_count // round_count >= len(trial.samples)


def plan_sample_count(fit_seconds: float, round_count: int) -> int:
    """Return how many samples fit the time budget: at least 3, or 2 or 1 for slow fits."""
    cost_seconds = fit_seconds * (1 if fit_seconds > NO_WARM_UP_SECONDS else 2)
    affordable_count = int(round_count * _ROUND_BUDGET_SECONDS / max(cost_seconds, 1e-9))
    min_count = 3 - (fit_seconds > _SLOW_FIT_SECONDS) - (fit_seconds > _VERY_SLOW_FIT_SECONDS)
    return min(round_count, max(min_count, affordable_count))


def wait_until_idle() -> None:
    """Wait up to 0.3 s for this process's BLAS threads to stop spinning."""
    for _ in range(60):
        start_cpu_time = time.process_time()
        time.sleep(0.005)
        if time.process_time() - start_cpu_time < 0.001:
            return


def measure_calibration_time(thread_count: int) -> float:
    """Time a fixed SHA-256 task on each thread. It uses no library under test."""
    wait_until_idle()
    blocks, times = [bytes(2**22)] * min(thread_count, 16), []
    with ThreadPoolExecutor(len(blocks)) as executor:
        for _ in range(5):
            start_time = time.perf_counter()
            list(executor.map(hashlib.sha256, blocks))
            times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def compute_median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """Return the distribution-free 95% interval for the median; under 6 samples, their range.

    It is (x[k], x[n-1-k]) of the sorted samples, for the largest k with P(B ≤ k) ≤ 0.025,
    where B ~ Binomial(n, 1/2). Integer arithmetic avoids importing scipy.stats at start-up.
    """
    ordered, count = sorted(samples), len(samples)
    trim_count, tail_count = 0, 1 + count
    while tail_count * 40 <= 2**count:
        trim_count += 1
        tail_count += math.comb(count, trim_count + 1)
    return ordered[trim_count], ordered[-1 - trim_count]
