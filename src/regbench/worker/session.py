"""One backend's state for one task: its data, its timed fits and its distinct answers."""

from __future__ import annotations

import hashlib
import math
import mmap
import sys
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, cast

import numpy as np

from regbench.protocol import Array, Backend, Fit, Task, Unsupported
from regbench.worker import answers, lazy_arrays, memory
from regbench.worker.indicators import IndicatorCoder
from regbench.worker.messages import (
    FirstFitReply,
    LoadReply,
    LoadRequest,
    MemoryReply,
    SampleReply,
    SparseLayout,
    TransformReply,
    TransformRequest,
)
from regbench.worker.preprocessing import Preprocessor
from regbench.worker.redaction import list_literals, redact_message

NO_WARM_UP_SECONDS = 0.25  # cold caches and threads do not measurably affect a longer fit
_MAX_FITS_PER_SAMPLE = 500
_STALL_RATIO = 3  # a fit this many times slower than the fastest extends the warm-up
_STALL_TIMEOUT_SECONDS = 0.2


class FitSession:
    def __init__(self, backend: Backend, device: str, shared_fd: int, request: LoadRequest) -> None:
        self.backend, self.device = backend, device
        self.shared_fd, self.request = shared_fd, request
        self._returns_models = getattr(backend, "adapts_models", False)
        self._adapter = cast(Any, backend)  # a `ModelAdapter`, if `_returns_models`
        if self._returns_models:
            self._adapter.source_columns = request.source_columns
        is_densified = isinstance(request.arrays["X"], SparseLayout) and not backend.supports_sparse
        self._preprocessor = Preprocessor(
            request.model, request.structure.has_intercept, backend.uses_preprocessing, is_densified
        )
        self._indicators = None
        if "absorbed" in request.arrays and not backend.supports_absorbed:
            is_count = not request.model.family.is_least_squares
            # A user's function or estimator does not declare sparse support, so X keeps its type.
            expects_dense = self._returns_models and not isinstance(
                request.arrays["X"], SparseLayout
            )
            is_sparse = backend.supports_sparse and not expects_dense
            self._indicators = IndicatorCoder(request.structure, is_count, is_sparse)
        self.warnings: list[str] = []
        self._data: Any = None
        self._seen_answers: set[bytes] = set()
        self._new_fits: list[Fit] = []
        self._modifies_data, self._fastest_seconds = request.modifies_data, request.fastest_seconds

    def _map_arrays(self, access: int) -> dict[str, Array]:
        buffer = mmap.mmap(self.shared_fd, 0, access=access)
        arrays = {
            name: layout.build_dense_array(buffer)
            if name == "X" and isinstance(layout, SparseLayout) and not self.backend.supports_sparse
            else layout.map_array(buffer)
            for name, layout in self.request.arrays.items()
        }
        arrays = self._preprocessor.transform_arrays(arrays)
        if self._indicators and hasattr(self.backend, "transform_inputs"):
            raise Unsupported("a pipeline would transform the indicators of the fixed effects too")
        return self._indicators.transform_arrays(arrays) if self._indicators else arrays

    def load_task(self, reset_peak: bool = True) -> LoadReply:
        """Map the arrays copy-on-write, and time `Backend.load`."""
        self._data, request = None, self.request
        self._arrays: dict[str, Any] = self._map_arrays(mmap.ACCESS_COPY)
        for values in _list_buffers(self._arrays):
            values[:: mmap.PAGESIZE // 8].max(initial=0)  # take the page faults before timing
        if reset_peak:
            self.backend.device_memory()
            self._baseline_bytes = memory.reset_peak_memory()
        self._structure = (self._indicators or request).structure
        task = Task(
            intercept=self._structure.has_intercept,
            model=self._preprocessor.model,
            rtol=request.rtol,
            cov_type=request.cov_type,
            terms=self._structure.terms,
            solver=request.solver,
            **{name: values for name, values in self._arrays.items() if name != "inputs"},
        )
        solvers = {name: self.backend.solvers[name] for name in self.backend.list_solvers(task)}
        if task.solver and task.solver.name not in solvers:
            raise Unsupported(
                f"the solver {task.solver.name} does not apply to this problem; "
                f"valid solvers: {', '.join(solvers) or 'none'}"
            )
        if self._returns_models:
            self._adapter.structure = self._structure
            self._adapter.inputs = self._arrays.get("inputs")
        self.backend.synchronize()
        start_time = perf_counter()
        self._data = self.backend.load(task)
        self.backend.synchronize()
        return LoadReply(perf_counter() - start_time, self._get_added_bytes(), solvers)

    def transform_inputs(self, request: TransformRequest) -> TransformReply:
        reply: TransformReply = self._adapter.transform_inputs(self._data, request.test_rows)
        return reply

    def _get_added_bytes(self) -> int:
        return max(memory.get_peak_memory() - self._baseline_bytes, 0)

    def _time_fit(self) -> tuple[float, Fit]:
        if self._modifies_data:
            self.load_task(reset_peak=False)
        self.backend.synchronize()
        start_time = perf_counter()
        fit = self.backend.fit(self._data)
        self.backend.synchronize()
        if not isinstance(fit, Fit):
            raise TypeError(f"fit returned a {type(fit).__name__}; expected a regbench.Fit")
        answer = fit.native if self._returns_models else fit
        is_on_host = lazy_arrays.fetch_parameters(answer)
        seconds = perf_counter() - start_time
        # The search counts as fit time only if a device may be computing during it.
        if not is_on_host and (arrays := lazy_arrays.find_lazy_arrays(answer)):
            lazy_arrays.wait_for_arrays(arrays, self.request.arrays["X"].shape)
            seconds = perf_counter() - start_time
        if fit.seconds is not None:
            seconds = float(fit.seconds)
            if not 0 < seconds < math.inf:
                raise ValueError(f"Fit.seconds is {seconds}; expected a positive number")
        if str(fit.device or "cpu").partition(":")[0] != self.device:  # as in "cuda:0"
            raise RuntimeError(f"it was asked for {self.device}, but ran on {fit.device or 'cpu'}")
        self._fastest_seconds = min(self._fastest_seconds, seconds)
        return seconds, fit

    def _record_answer(self, fit: Fit) -> Fit:
        """Queue the answer for the next reply if it is new. Return `fit` with its coefficients."""
        if self._returns_models:
            if self._modifies_data:  # the extraction may read X
                self.load_task(reset_peak=False)
            fit = self._adapter.extract_fit(self._data, fit)
        answer = answers.normalize_answer(fit, len(self._structure.terms))
        answer = self._indicators.select_slopes(answer) if self._indicators else answer
        answer = self._preprocessor.restore_coefficients(answer)
        key = hashlib.sha256(np.append(answer.coef, answer.intercept).data).digest()
        if key not in self._seen_answers:
            self._seen_answers.add(key)
            self._new_fits.append(self._add_warnings(answer, self.warnings, fit))
        return fit

    def _add_warnings(self, answer: Fit, recorded: Sequence[str], fit: Fit) -> Fit:
        """Return `answer` with the `recorded` warnings, and those that the backend put in `fit`."""
        messages = list(map(str, fit.warnings))
        if self.request.is_private:
            literals = list_literals(getattr(self.backend, "function", self.backend.fit))
            messages = [redact_message(message, constants=literals) for message in messages]
        return replace(answer, warnings=answers.limit_warnings([*recorded, *messages]))

    def _pop_new_fits(self) -> tuple[Fit, ...]:
        fits, self._new_fits = tuple(self._new_fits), []
        return fits

    def run_first_fit(self, is_first_in_process: bool, is_last: bool = False) -> FirstFitReply:
        module_count = len(sys.modules)
        with answers.record_warnings(self.warnings, self.request.is_private):
            seconds, fit = self._time_fit()
        self._imported_modules = len(sys.modules) > module_count
        self._first_peak_bytes = self._get_added_bytes()
        device_bytes = self.backend.device_memory()
        # A data frame is rebuilt for each fit, because a step may assign to its columns.
        is_assumed_modified = is_last or self.request.source_columns is not None
        self._modifies_data = is_assumed_modified or not all(
            map(
                _are_arrays_equal,
                _list_buffers(self._arrays),
                _list_buffers(self._map_arrays(mmap.ACCESS_READ)),
            )
        )
        self._undescribed_fit: Any = self._record_answer(fit)
        (self._first_answer,) = self._pop_new_fits()
        return FirstFitReply(
            seconds,
            self._first_answer,
            self._first_peak_bytes if fit.seconds is None else None,
            None if device_bytes is None else int(device_bytes),
            is_first_in_process or self._imported_modules,
            self._modifies_data,
        )

    def describe_first_fit(self) -> Fit:
        if self._modifies_data:
            self.load_task(reset_peak=False)
        fit, self._undescribed_fit = self._undescribed_fit, None
        described = self.backend.describe(self._data, fit)
        answer = answers.add_description(self._first_answer, described)
        if "absorbed" in self.request.arrays:  # they include the effects, which are not judged
            answer = replace(answer, predictions=())
        answer = self._indicators.restore_description(answer) if self._indicators else answer
        answer = self._preprocessor.restore_description(answer)
        return self._add_warnings(answer, answer.warnings, described)

    def measure_peak_memory(self, refit: bool) -> MemoryReply:
        """Measure the memory that the library retains and, with `refit`, a reproducible peak."""
        self._data, modifies_data, self._modifies_data = None, self._modifies_data, False
        # Retained memory, such as TensorFlow's pool, counts. Imported modules do not.
        retained_bytes = max(memory.reset_peak_memory() - self._baseline_bytes, 0)
        retained_bytes = 0 if self._imported_modules else retained_bytes
        fit = None
        if refit:
            with memory.mmap_large_allocations():
                self.load_task()
                fit = self._time_fit()[1]
                peak_bytes = retained_bytes + self._get_added_bytes()
        else:
            self.load_task()
            peak_bytes = self._first_peak_bytes
        self._modifies_data = modifies_data
        if fit:
            self._record_answer(fit)
        return MemoryReply(peak_bytes, min(retained_bytes, peak_bytes), self._pop_new_fits())

    def measure_sample(self, warm_up_seconds: float, sample_seconds: float) -> SampleReply:
        """Fit for `warm_up_seconds`, then return the mean time of fits over `sample_seconds`."""
        if warm_up_seconds:
            last_seconds = self._repeat_fit(warm_up_seconds)[-1]
            if self._fastest_seconds > NO_WARM_UP_SECONDS:
                return SampleReply(last_seconds, self._pop_new_fits())
            # After SIGCONT, spinning threads can share a core until the scheduler migrates them.
            deadline = perf_counter() + _STALL_TIMEOUT_SECONDS
            while (
                last_seconds > _STALL_RATIO * self._fastest_seconds
                and perf_counter() + last_seconds < deadline
            ):
                last_seconds = self._run_fit()
        times = self._repeat_fit(sample_seconds)
        return SampleReply(sum(times) / len(times), self._pop_new_fits())

    def _run_fit(self) -> float:
        seconds, fit = self._time_fit()
        self._record_answer(fit)
        return seconds

    def _repeat_fit(self, duration_seconds: float) -> list[float]:
        deadline = perf_counter() + duration_seconds
        times = [self._run_fit()]
        while perf_counter() <= deadline and len(times) < _MAX_FITS_PER_SAMPLE:
            times.append(self._run_fit())
        return times


def _list_buffers(arrays: dict[str, Any]) -> list[Array]:
    """Return flat views of the memory of each dense or sparse array."""
    groups = (
        [each] if isinstance(each, np.ndarray) else [each.data, each.indices, each.indptr]
        for each in arrays.values()
    )
    return [values.ravel("K") for group in groups for values in group]


def _are_arrays_equal(left: Array, right: Array) -> bool:
    """Compare in blocks, to avoid a temporary array of the size of X."""
    block_size = 2**16
    blocks = (slice(start, start + block_size) for start in range(0, len(left), block_size))
    return len(left) == len(right) and all((left[block] == right[block]).all() for block in blocks)
