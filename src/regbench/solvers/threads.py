"""A thread pool that splits a pass over the rows into one contiguous range for each thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any, Callable, TypeVar

import numpy as np

from regbench.protocol import Array

Result = TypeVar("Result")

MIN_CELLS_PER_THREAD = 150_000  # below this, waking a thread costs more than it saves
MIN_BLAS_THREADED_CELLS = 15_000  # below this, BLAS does not use its threads on a narrow table
_NO_LIMIT = nullcontext()


@contextmanager
def configure_numpy() -> Iterator[None]:
    """Set this thread's ufunc buffer size and ignore floating-point errors; results are checked."""
    previous_size = np.setbufsize(256)  # the default buffers broadcasts, at half the speed
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        np.setbufsize(previous_size)


@lru_cache(maxsize=1)
def _find_blas_libraries() -> Any:
    """Return threadpoolctl's controller for the loaded BLAS, or None if it is not installed."""
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:
        return None
    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """A process-wide limit of one BLAS thread, which one Python thread holds at a time."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._snapshots: list[Any] = []  # the limits before each nested call

    @contextmanager
    def use_one_thread(self) -> Iterator[None]:
        libraries, snapshots = _find_blas_libraries(), self._snapshots
        with self._lock:
            # Recorded before the change, because another thread can fork at any point.
            snapshots.append(libraries.limit(limits=None))
            try:
                with libraries.limit(limits=1):
                    yield
            finally:
                snapshots.pop()

    def reset_after_fork(self) -> None:
        """Release the limit and its lock, whose holder does not exist in the child."""
        snapshots = self._snapshots
        self._lock, self._snapshots = threading.RLock(), []
        if snapshots:
            with snapshots[0]:  # restores the limits on exit
                pass


_BLAS_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_BLAS_LIMIT.reset_after_fork)


def count_blas_threads(X: Array) -> int:
    """Return the number of threads that BLAS may use now, or 1 if `X` is too small for threads."""
    if X.size < MIN_BLAS_THREADED_CELLS or _find_blas_libraries() is None:
        return 1
    return min((library["num_threads"] for library in _find_blas_libraries().info()), default=1)


class RowThreadPool:
    """Parallelises over rows, because BLAS parallelises a tall, narrow product poorly."""

    def __init__(self, thread_count: int = 1) -> None:
        # Without threadpoolctl, these threads and those of BLAS would oversubscribe the cores.
        self.thread_count = thread_count if thread_count > 1 and _find_blas_libraries() else 1
        if self.thread_count > 1:
            from concurrent.futures import ThreadPoolExecutor

            self._executor = ThreadPoolExecutor(thread_count - 1)

    def count_ranges(self, X: Array) -> int:
        """Return the number of threads that a pass over `X` uses."""
        max_count = X.size // MIN_CELLS_PER_THREAD
        if max_count < 2:
            return 1
        return max(min(self.thread_count, max_count, len(X) // (4 * X.shape[1])), 1)

    def limit_blas_threads(self, X: Array, is_narrow: bool) -> AbstractContextManager[Any]:
        """Limit BLAS to one thread if `X` is split, since its idle threads spin after each call.

        With `is_narrow` too: its threads then gain nothing, and each call stalls on a busy core.
        """
        if X.size < MIN_BLAS_THREADED_CELLS or self.thread_count == 1:
            return _NO_LIMIT
        return _BLAS_LIMIT.use_one_thread() if is_narrow or self.count_ranges(X) > 1 else _NO_LIMIT

    def map_row_ranges(self, function: Callable[[int, int], Result], X: Array) -> list[Result]:
        """Return `function(start, stop)` for consecutive ranges that cover the rows of `X`."""
        row_count, range_count = len(X), self.count_ranges(X)
        if range_count == 1:
            return [function(0, row_count)]
        bounds = [row_count * index // range_count for index in range(range_count + 1)]

        def run_range(index: int) -> Result:
            with configure_numpy():
                return function(bounds[index], bounds[index + 1])

        futures = [self._executor.submit(run_range, index) for index in range(1, range_count)]
        return [run_range(0), *(future.result() for future in futures)]
