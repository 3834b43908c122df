"""The workers of one machine: one for each backend and device."""

import copy
from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

from regbench.errors import InputError, format_option
from regbench.execution import system_load, timing
from regbench.execution.backend_spec import BackendSpec, format_install_advice
from regbench.execution.environment import describe_machine
from regbench.execution.problem_description import build_source_columns, build_term_structure
from regbench.execution.process import Worker, WorkerError
from regbench.execution.shared_arrays import SharedArrayFile
from regbench.execution.skip_rules import (
    build_skip_error,
    check_free_memory,
    estimate_fit_bytes,
    get_skip_reason,
)
from regbench.execution.timing import Trial
from regbench.formatting import join_names
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Fit
from regbench.results.schema import Environment
from regbench.worker.messages import (
    FailureKind,
    LoadRequest,
    SourceColumns,
    TransformReply,
    TransformRequest,
)


class DeviceUnavailableError(InputError):
    """No backend can use the requested device."""


@dataclass
class WorkerSlot:
    """One backend on one device. Its worker is replaced if it dies."""

    spec: BackendSpec
    device: str
    worker: Worker
    startup_error: WorkerError | None = None
    timed_out_shapes: list[tuple[str, int, int]] = field(default_factory=list)  # dtype, n, p

    @property
    def is_skipped(self) -> bool:
        return self.startup_error is not None and self.startup_error.is_skip

    @property
    def is_pipeline(self) -> bool:
        capabilities = self.worker.capabilities
        return not self.startup_error and capabilities is not None and capabilities.is_pipeline

    @property
    def needs_source_columns(self) -> bool:
        return bool(self.worker.capabilities and self.worker.capabilities.needs_source_columns)

    @property
    def is_unsupported_device(self) -> bool:
        capabilities = self.worker.capabilities
        return capabilities is not None and self.device not in capabilities.devices


class WorkerPool:
    def __init__(
        self,
        specs: Sequence[BackendSpec],
        request: Request,
        threads: int,
        python: str | None = None,
    ) -> None:
        """Start the workers without waiting, so that the caller can work during their imports."""
        self.request, self.thread_count, self.python = request, threads, python
        self._machine, self._shared_file = describe_machine(), SharedArrayFile()
        all_devices = ("cpu", "cuda") if self._machine.gpu else ("cpu",)
        self.slots: list[WorkerSlot] = []
        self._keeps_arrays = False
        with ExitStack() as stack:
            stack.callback(self.close)
            for device in all_devices if request.device == "all" else (request.device,):
                for spec in (spec for spec in specs if spec.only_device in (None, device)):
                    self.slots.append(WorkerSlot(spec, device, self._start_worker(spec, device)))
            stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for slot in self.slots:
            slot.worker.close()
        self._shared_file.file.close()

    def select_slots(self, slots: list[WorkerSlot], dtype: str | None = None) -> Self:
        """Return a view that runs only `slots`, and only in `dtype`. Do not close it."""
        view = copy.copy(self)
        view.slots, view.request = slots, replace(self.request, dtype=dtype or self.request.dtype)
        return view

    def _start_worker(self, spec: BackendSpec, device: str) -> Worker:
        return Worker(spec, device, self.thread_count, self._shared_file.file.fileno(), self.python)

    def start_workers(self) -> Environment:
        """Replace dead workers, and block until every import has finished."""
        startable_slots = [slot for slot in self.slots if not slot.startup_error]
        for slot in startable_slots:
            if not slot.worker.is_alive:
                slot.worker = self._start_worker(slot.spec, slot.device)
        for slot in startable_slots:
            slot.startup_error = self._validate_worker(slot)
            if slot.startup_error:
                slot.worker.close()
        if self.request.device == "all":
            # Drop unsupported devices. A backend with no other keeps its CPU row, as `skipped`.
            supported_names = {s.spec.name for s in self.slots if not s.is_unsupported_device}
            self.slots = [
                slot
                for slot in self.slots
                if not slot.is_unsupported_device
                or (slot.device == "cpu" and slot.spec.name not in supported_names)
            ]
        elif self.request.device == "cuda" and all(slot.is_skipped for slot in self.slots):
            reasons = "; ".join(f"{slot.spec.name}: {slot.startup_error}" for slot in self.slots)
            raise DeviceUnavailableError(
                f"{format_option('device', 'cuda')}: no backend can use a GPU here ({reasons})."
            )
        return self._describe_environment()

    def _validate_worker(self, slot: WorkerSlot) -> WorkerError | None:
        """Return the start-up error, if any. Raise `InputError` if the request is at fault."""
        try:
            devices = slot.worker.wait_until_started(self.request.timeout).devices
        except WorkerError as error:
            failure = error.failure
        else:
            if slot.device in devices:
                return None
            return build_skip_error(f"it runs on {join_names(devices)} only")
        if failure.kind is FailureKind.MISSING_LIBRARY:
            advice = format_install_advice(failure.library, failure.python_version)
            failure = replace(failure, message=advice)
        is_missing = failure.kind in (FailureKind.MISSING_LIBRARY, FailureKind.MISSING_MODULE)
        if failure.kind is FailureKind.INVALID_BACKEND or (is_missing and slot.spec.required):
            suffix = "" if "\n" in failure.message else "."
            raise InputError(
                f"{format_option('backend', slot.spec.name)}: {failure.message}{suffix}"
            )
        return WorkerError(failure)

    def _describe_environment(self) -> Environment:
        """Merge the workers' versions. One that differs by interpreter names its backend."""
        python_version, versions, blas_builds = None, dict[str, str](), set[str]()
        for slot in sorted(self.slots, key=lambda slot: slot.spec.python is not None):
            if not (capabilities := slot.worker.capabilities):
                continue
            python_version = python_version or capabilities.python_version
            if capabilities.python_version != python_version:
                versions[f"python ({slot.spec.name})"] = capabilities.python_version
            for name, version in capabilities.versions.items():
                if versions.setdefault(name, version) != version:
                    versions[f"{name} ({slot.spec.name})"] = version
            blas_builds.update(capabilities.blas_builds)
        return replace(
            self._machine,
            python=python_version or self._machine.python,
            blas=tuple(sorted(blas_builds)),
            versions=dict(sorted(versions.items())),
        )

    def measure_other_load(self) -> AbstractContextManager[system_load.OtherLoad]:
        """Return a context manager that measures the CPU load from outside this pool."""
        self.start_workers()
        worker_pids = [slot.worker.pid for slot in self.slots if slot.worker.is_alive]
        return system_load.measure_other_load(worker_pids, self.thread_count)

    def fit_once(self, key: tuple[str, str], dtype: str, problem: Problem) -> Fit | None:
        """Fit `problem`, untimed, with the (backend, device) in `key`.

        Returns None if the fit fails, and for a pipeline or a backend that reads the source table,
        which would not reflect a caller's changes to `problem.X`.
        """
        (slot,) = (slot for slot in self.slots if (slot.spec.name, slot.device) == key)
        if slot.is_pipeline or slot.needs_source_columns:
            return None
        with self.load_problem(problem, dtype, timed=False, only=[key]) as (trial,):
            return None if trial.failure else trial.fits[0]

    def transform_inputs(self, problem: Problem) -> TransformReply:
        """Fit the only slot's pipeline, untimed, and return its columns. Raises `WorkerError`."""
        self.start_workers()
        (slot,), (dtype,), timeout = self.slots, self.request.dtypes, self.request.timeout
        if reason := get_skip_reason(slot.worker.capabilities, problem, dtype):
            raise build_skip_error(reason)
        columns = _select_source_columns(slot.worker, problem)
        request = replace(self._write_problem(problem, dtype), source_columns=columns)
        slot.worker.call(request, timeout + 1)
        rows = None
        if test := problem.test:
            rows = _select_source_columns(slot.worker, test) or test.X.astype(dtype)
        return slot.worker.call(TransformRequest(rows), 2 * timeout + 1)

    @contextmanager
    def load_problem(
        self,
        problem: Problem,
        dtype: str,
        timed: bool = True,
        scaling: bool = False,
        only: Container[tuple[str, str]] | None = None,
        is_last_fit: bool = False,
    ) -> Iterator[list[Trial]]:
        """Yield one trial per slot, or per (backend, device) in `only`, after its first fit.

        With `scaling`, a backend skips shapes at least as large as one on which it timed out.
        `is_last_fit` says that the caller will take no sample.
        """
        self.start_workers()
        slots = [s for s in self.slots if only is None or (s.spec.name, s.device) in only]
        trials = [Trial(slot.worker, self.request.timeout, slot.startup_error) for slot in slots]
        for slot, trial in zip(slots, trials, strict=True):
            if trial.failure:
                continue
            timed_out_shapes = slot.timed_out_shapes if scaling else ()
            reason = get_skip_reason(slot.worker.capabilities, problem, dtype, timed_out_shapes)
            trial.failure = build_skip_error(reason) if reason else None
        active_trials = [trial for trial in trials if not trial.failure]
        if active_trials:
            self._run_first_fits(active_trials, problem, dtype, timed, is_last_fit)
        yield trials
        for trial in active_trials:
            trial.unload_task()
        for slot, trial in zip(slots, trials, strict=True):
            if (timed or scaling) and trial.failure and trial.failure.kind is FailureKind.TIMEOUT:
                slot.timed_out_shapes.append((dtype, len(problem.y), len(problem.terms)))
        if not self._keeps_arrays:
            self._shared_file.clear()

    @contextmanager
    def keep_arrays(self) -> Iterator[None]:
        """Keep the shared file between loads, so that all alphas of a problem use one copy."""
        self._keeps_arrays = True
        yield
        self._keeps_arrays = False
        self._shared_file.clear()

    @contextmanager
    def share_problem(self, problem: Problem, dtype: str) -> Iterator[LoadRequest]:
        """Yield a request that loads `problem` in any worker, and unload every worker after it."""
        yield self._write_problem(problem, dtype)
        for slot in self.slots:
            Trial(slot.worker, self.request.timeout).unload_task()
        self._shared_file.clear()

    def restart_worker(self, key: tuple[str, str]) -> Worker:
        """Return the worker of the (backend, device) in `key`, after replacing it if it died."""
        self.start_workers()
        return next(slot.worker for slot in self.slots if (slot.spec.name, slot.device) == key)

    def _write_problem(self, problem: Problem, dtype: str) -> LoadRequest:
        return LoadRequest(
            arrays=self._shared_file.write_problem(problem, dtype),
            model=replace(problem.model, estimated_theta=None),
            rtol=self.request.get_tolerance(dtype),
            cov_type=self.request.cov_type,
            structure=build_term_structure(problem),
            is_private=problem.private and not self.request.points,
        )

    def _run_first_fits(
        self, trials: Sequence[Trial], problem: Problem, dtype: str, timed: bool, is_last_fit: bool
    ) -> None:
        load_request = self._write_problem(problem, dtype)
        if timed:
            timing.wait_until_idle()

        def estimate_bytes(trial: Trial) -> float:
            assert trial.worker.capabilities
            return estimate_fit_bytes(trial.worker.capabilities, problem, dtype)

        # The largest memory users go first, while the others hold no data.
        for trial in sorted(trials, key=estimate_bytes, reverse=True):
            trial.failure = check_free_memory(estimate_bytes(trial))
            if not trial.failure:
                columns = _select_source_columns(trial.worker, problem.inputs or problem)
                trial.load_task(replace(load_request, source_columns=columns))
            if not trial.failure:
                trial.run_first_fit(describe=timed, is_last=is_last_fit)
            if timed and not trial.failure:
                trial.measure_peak_memory()
            if trial.failure:
                trial.unload_task()
        for trial in trials:  # later loads have reduced the free memory
            if not trial.failure and trial.memory:
                trial.failure = check_free_memory(trial.memory.host - trial.loaded_bytes)
                if trial.failure:
                    trial.unload_task()


def _select_source_columns(worker: Worker, problem: Problem) -> SourceColumns | None:
    assert worker.capabilities
    is_needed = worker.capabilities.needs_source_columns or problem.is_unencoded
    return build_source_columns(problem) if is_needed else None
