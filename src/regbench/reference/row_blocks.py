"""Passes over blocks of rows, on threads, because BLAS parallelises a tall, thin product badly.

The blocks do not depend on the number of threads, so neither does a result.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from regbench.resources import count_usable_cores

# Smaller blocks lose more to the handover of the GIL than they gain from the cache.
BLOCK_CELLS = 2**17
_MIN_TALL_ROWS, _MAX_TALL_COLUMNS = 5000, 128
_executor: ContextVar[ThreadPoolExecutor | None] = ContextVar("executor", default=None)


@cache
def _find_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def is_tall(shape: tuple[int, ...]) -> bool:
    return shape[0] >= _MIN_TALL_ROWS and shape[1] < _MAX_TALL_COLUMNS


@contextmanager
def use_row_threads(is_enabled: bool) -> Iterator[None]:
    """Give the threads that BLAS may use to `map_row_blocks`, and limit BLAS to one.

    On a tall table, BLAS's own threads gain nothing, and on a busy core each call stalls for them.
    """
    counts = [info["num_threads"] for info in _find_blas_libraries().info()] if is_enabled else []
    if (thread_count := min(counts, default=1)) == 1:  # as in a nested call
        yield
        return
    executor = ThreadPoolExecutor(min(thread_count, count_usable_cores()))
    token = _executor.set(executor)
    try:
        with _find_blas_libraries().limit(limits=1):
            yield
    finally:
        _executor.reset(token)
        executor.shutdown(cancel_futures=True)


def map_row_blocks[T](function: Callable[[slice], T], row_count: int, size: int) -> Iterator[T]:
    """Yield `function(rows)` for each block of `size` rows, in order."""
    blocks = [slice(start, min(start + size, row_count)) for start in range(0, row_count, size)]
    if len(blocks) < 2 or not (executor := _executor.get()):
        return map(function, blocks)
    return executor.map(np.errstate(**np.geterr())(function), blocks)
