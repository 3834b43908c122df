"""The CPU time that other processes use while backends are timed."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

_MIN_INTERVAL_SECONDS = 0.1  # the kernel's counters advance in ticks of 10 ms
_COUNTER_ERROR_SECONDS = 0.05
_BUSY_FIELDS = ("user", "nice", "system", "irq", "softirq", "steal")


@dataclass
class OtherLoad:
    """Filled in when the `measure_other_load` block ends."""

    cores: float | None = None  # the mean; None if the block was too short or a worker died
    is_busy: bool = False


@contextmanager
def measure_other_load(worker_pids: Sequence[int], thread_count: int) -> Iterator[OtherLoad]:
    """Measure the cores used by all but this process, the workers and their descendants.

    Only CPUs in this process's affinity mask count. Time stolen by a hypervisor counts as load.
    """
    load, cpu_indices = OtherLoad(), _list_allowed_cpus()
    start_time, start_seconds = time.monotonic(), _read_other_cpu_seconds(worker_pids, cpu_indices)
    yield load
    end_seconds = _read_other_cpu_seconds(worker_pids, cpu_indices)
    interval = time.monotonic() - start_time
    if start_seconds is None or end_seconds is None or interval < _MIN_INTERVAL_SECONDS:
        return
    load.cores = min(max(end_seconds - start_seconds, 0.0) / interval, float(len(cpu_indices)))
    core_count = min(len(cpu_indices), psutil.cpu_count(logical=False) or len(cpu_indices))
    threshold = compute_busy_threshold(core_count, thread_count)
    load.is_busy = load.cores - _COUNTER_ERROR_SECONDS / interval > threshold


def compute_busy_threshold(core_count: int, thread_count: int) -> float:
    """Return the load, in cores, above which other processes compete with the timed threads."""
    spare_core_count = max(core_count - thread_count, 0)
    return min(spare_core_count + max(0.5, 0.1 * core_count), 0.75 * core_count)


def _list_allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def _read_other_cpu_seconds(worker_pids: Sequence[int], cpu_indices: list[int]) -> float | None:
    """Return the machine's cumulative CPU seconds minus ours, or None if a worker has exited."""
    own_seconds = time.process_time()
    try:
        workers = [psutil.Process(pid) for pid in worker_pids]
        processes = [p for worker in workers for p in (worker, *worker.children(recursive=True))]
    except psutil.Error:
        return None
    for process in processes:
        with suppress(psutil.Error):
            times = process.cpu_times()
            own_seconds += times.user + times.system + times.children_user + times.children_system
    per_cpu = psutil.cpu_times(percpu=True)
    if cpu_indices[-1] < len(per_cpu):  # otherwise a container has renumbered the CPUs
        per_cpu = [per_cpu[index] for index in cpu_indices]
    busy_seconds: float = sum(getattr(cpu, name, 0.0) for cpu in per_cpu for name in _BUSY_FIELDS)
    return busy_seconds - own_seconds
