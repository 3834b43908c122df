"""Distribution of a run's cases over a Dask cluster.

All backends of a case run on one host, and a host runs one case at a time, so ratios stay fair.
"""

import fcntl
import os
import socket
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from regbench.errors import InputError
from regbench.execution.backend_spec import BackendSpec
from regbench.execution.pool import WorkerPool
from regbench.inputs.request import Request
from regbench.resources import count_usable_cores
from regbench.results.schema import Environment, ProblemResult
from regbench.runner.cases import Case
from regbench.runner.fitting import run_cases
from regbench.runner.pipelines import split_case


def run_cases_on_cluster(
    request: Request, specs: Sequence[BackendSpec], cases: Sequence[Case], address: str
) -> Generator[tuple[Case, list[ProblemResult], Environment], None, None]:
    """Yield each case's result, with its host's environment, in order of completion."""
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install distributed") from None
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=10)
        client.wait_for_workers(1, timeout=request.timeout)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address}: {error}") from None
    with client:
        pending = list(cases)
        running: dict[Any, tuple[Case, str]] = {}  # by future
        while pending or running:
            busy_hosts = {host for _, host in running.values()}
            for worker, info in client.scheduler_info(n_workers=-1)["workers"].items():
                if pending and info["host"] not in busy_hosts:
                    busy_hosts.add(info["host"])
                    case = pending.pop(0)
                    # If this worker is lost, Dask runs the case again on another.
                    placement = {"workers": [worker], "allow_other_workers": True, "pure": False}
                    future = client.submit(_run_case_on_host, case, specs, request, **placement)
                    running[future] = case, info["host"]
            if not running:
                client.wait_for_workers(1)
                continue
            for future in dask.wait(list(running), return_when="FIRST_COMPLETED").done:
                case, _ = running.pop(future)
                try:
                    problems, environment = future.result()
                    yield case, problems, environment
                except dask.KilledWorker:
                    raise InputError(
                        f"{case.name}: its Dask worker died repeatedly. Check the workers' memory."
                    ) from None


def _run_case_on_host(
    case: Case, specs: Sequence[BackendSpec], request: Request
) -> tuple[list[ProblemResult], Environment]:
    if not request.threads:
        case = replace(case, threads=count_usable_cores())
    # A retry or another client can send a second case here. The lock ends with its process.
    with (Path(tempfile.gettempdir()) / f"regbench-{os.getuid()}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with WorkerPool(specs, request, case.threads) as pool:
            environment = pool.start_workers()
            problems = [run_cases(view, [c], p)[0] for view, c, p in split_case(pool, case)]
    return [replace(problem, host=socket.gethostname()) for problem in problems], environment
