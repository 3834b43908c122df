"""False-positive and false-negative rates of regression gates: see --help.

Two virtual environments contain the same small solver, and a third has one that does a tenth more
work. Every trial starts real worker processes. The other tools' rules are applied to fits of the
same solvers, timed as those tools time them: one process after another.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy
from scipy.stats import mannwhitneyu

from regbench.checks.live import ROUNDS_PER_PAIR, EnvironmentComparison
from regbench.execution.backend_spec import resolve_backends
from regbench.execution.pool import WorkerPool
from regbench.inputs.request import Request
from regbench.resources import count_usable_cores
from regbench.results.comparison import ChangeStatus
from regbench.runner.run import RunPlan
from regbench.worker.messages import SampleRequest

SOLVER = """
import numpy as np

def fit(X, y):
    "Householder QR, ten blocks of rows in turn. The slow version does the last block twice."
    size, upper = len(y) // 10, np.zeros((0, X.shape[1] + 2))
    for block in range(10):
        rows, above = slice(block * size, (block + 1) * size), upper
        for _ in range({passes} if block == 9 else 1):
            part = np.column_stack([np.ones(size), X[rows], y[rows]])
            upper = np.linalg.qr(np.vstack([above, part]), mode="r")
    solution = np.linalg.solve(upper[:-1, :-1], upper[:-1, -1])
    return solution[0], solution[1:]
"""
BACKGROUND_LOAD = """
import os, random, time, numpy as np
matrix, vector, parent_pid = np.ones((300, 300)), np.ones(4_000_000), os.getppid()
while os.getppid() == parent_pid:
    deadline = time.perf_counter() + random.uniform(0.02, 0.5)
    while time.perf_counter() < deadline:
        matrix @ matrix, vector.copy()
    time.sleep(random.uniform(0.02, 0.5))
"""
SCENARIOS = {"identical": 1, "slower": 2}  # passes over the last block


def create_environment(directory: Path, pass_count: int) -> str:
    venv.create(directory, symlinks=True)
    packages = next(directory.glob("lib/*/site-packages"))
    (packages / "numpy.pth").write_text(str(Path(numpy.__file__).parents[1]))
    (packages / "solver.py").write_text(SOLVER.format(passes=pass_count))
    return str(directory / "bin/python")


@contextmanager
def run_background_load(is_enabled: bool) -> Iterator[None]:
    """Run a process that uses every core and the memory bus, in bursts, half of the time."""
    variables = {"OPENBLAS_NUM_THREADS": str(count_usable_cores())}
    command = [sys.executable, "-c", BACKGROUND_LOAD if is_enabled else ""]
    with subprocess.Popen(command, env=variables) as process:
        try:
            yield
        finally:
            process.kill()


@dataclass
class ProcessTimings:
    """The timings that the other tools would take in one process."""

    samples: list[float]  # asv: 0.1 s of warm-up, then five samples of 10 ms
    mean: float  # pytest-benchmark: every fit in half a second


def time_one_process(plan: RunPlan, python: str) -> ProcessTimings:
    with (
        WorkerPool(plan.specs, plan.request, 1, python) as pool,
        pool.load_problem(plan.cases[0].load_problem(), "float64") as (trial,),
    ):
        durations = [0.1, *[0.01] * 5, 0.12, 0.12, 0.11]  # a sample has at most 500 fits
        times = [trial.worker.call(SampleRequest(0, seconds), 60).seconds for seconds in durations]
    return ProcessTimings(times[1:6], statistics.harmonic_mean(times, durations))


def is_asv_regression(old: list[ProcessTimings], new: list[ProcessTimings], factor: float) -> bool:
    """asv 0.6's `compare`: a U-test at p < 0.002, and a factor between the medians."""
    before, after = ([s for process in side for s in process.samples] for side in (old, new))
    is_different = mannwhitneyu(before, after, method="exact").pvalue < 0.002
    return bool(is_different and statistics.median(after) > factor * statistics.median(before))


def run_peer_gates(plan: RunPlan, pythons: dict[str, str], trial_count: int) -> Iterator[dict]:
    """The two solvers alternate, and successive trials share some of their processes."""
    runs = [[time_one_process(plan, pythons[s]) for s in SCENARIOS] for _ in range(trial_count + 3)]
    for index in range(trial_count):
        (a, slow_a), (b, slow_b), (c, _), (d, _) = runs[index : index + 4]
        sides = {"identical": ([a, d], [b, c]), "slower": ([a, b], [slow_a, slow_b])}
        for scenario, (old, new) in sides.items():
            outcomes = {
                "pytest-benchmark mean:5%": new[0].mean > 1.05 * old[0].mean,
                "asv, factor 1.1": is_asv_regression(old, new, 1.1),
                "asv, factor 1.05": is_asv_regression(old, new, 1.05),
            }
            for gate, is_regression in outcomes.items():
                status = ChangeStatus.SLOWER if is_regression else ChangeStatus.SAME
                yield {"gate": gate, "scenario": scenario, "status": status}


def run_live_checks(plan: RunPlan, pythons: dict[str, str], trial_count: int) -> Iterator[dict]:
    """The answers are computed once. Each trial is the whole timing stage of a check."""
    comparison = EnvironmentComparison(plan)
    for scenario in SCENARIOS:
        sides = pythons["old"], pythons[scenario]
        old, new = map(comparison.execute_run, sides)
        for _ in range(trial_count):
            start_time = time.perf_counter()
            check = comparison.compare_runs(old, new, sides)
            change = check.rows[0].changes["time"]
            assert change.ratio
            assert check.exit_status == (change.status == ChangeStatus.SLOWER), check
            record = {"gate": "regbench check", "scenario": scenario, "status": change.status}
            yield record | vars(change.ratio) | {"seconds": time.perf_counter() - start_time}


GATES = {"check": run_live_checks, "peers": run_peer_gates}


def measure_gates(gates: list[str], machine: str, trial_count: int) -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "backend.py").write_text("from solver import fit\n")
        backends = (f"{directory}/backend.py:fit",)
        request = Request(("10000x10",), backend=backends, threads=(1,), rounds=ROUNDS_PER_PAIR)
        plan = RunPlan(request, resolve_backends(backends))
        pythons = {
            side: create_environment(directory / side, pass_count)
            for side, pass_count in {"old": 1, **SCENARIOS}.items()
        }
        with run_background_load(machine == "noisy"):
            for gate in gates:
                for record in GATES[gate](plan, pythons, trial_count):
                    yield {"machine": machine, **record}


def print_summary(records: list[dict]) -> None:
    groups: dict[tuple[str, ...], list[dict]] = {}
    for record in records:
        key = record["machine"], record["scenario"], record["gate"]
        groups.setdefault(key, []).append(record)
    for key, group in sorted(groups.items()):
        counts = Counter(str(record["status"]) for record in group)
        failure_count = counts.pop(ChangeStatus.SLOWER, 0)
        line = f"{'{:6} {:10} {:25}'.format(*key)} failed {failure_count} of {len(group)}"
        if "pairs" in group[0]:
            pairs, seconds = ([record[name] for record in group] for name in ("pairs", "seconds"))
            change = statistics.geometric_mean(record["estimate"] for record in group) - 1
            line += f"; otherwise {dict(counts)}; change {change:+.1%}"
            line += f"; {statistics.mean(pairs):.1f} pairs, {statistics.mean(seconds):.1f} s"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    machines = ["quiet", "noisy"]
    parser.add_argument("--trials", type=int, default=100, help="for each scenario")
    parser.add_argument("--machine", nargs="*", default=machines, choices=machines)
    parser.add_argument("--gate", nargs="*", default=list(GATES), choices=GATES)
    parser.add_argument("--log", type=Path, help="append the trials to this file, and summarise it")
    options = parser.parse_args()
    records = [
        record
        for machine in options.machine
        for record in measure_gates(options.gate, machine, options.trials)
    ]
    if options.log:
        with options.log.open("a") as log:
            log.writelines(json.dumps(record) + "\n" for record in records)
        records = [json.loads(line) for line in options.log.read_text().splitlines()]
    print_summary(records)


if __name__ == "__main__":
    main()
