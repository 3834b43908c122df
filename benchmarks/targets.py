"""Measure the harness and the SGD backends: python benchmarks/targets.py [TABLE ...].

Tables: fairness, sgd, scripts, reference, interfaces, benchopt; only if named, largest.
`scripts:NAME` measures one backend.
"""

import multiprocessing
import pkgutil
import statistics
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from markdown_tables import print_header, print_row
from whole_commands import print_benchopt_table, print_interfaces_table

import regbench
from regbench import plugins
from regbench.datasets.suites.scale import make_sized_dataset
from regbench.datasets.suites.standard import SUITE as STANDARD_SUITE
from regbench.inputs.request import DEFAULT_BACKENDS
from regbench.inputs.selection import Selection
from regbench.protocol import Task
from regbench.reference.least_squares import solve_least_squares_reference


def measure_medians(**options: Any) -> dict[tuple[str, str], float]:
    results = regbench.compare(device="cpu", **options)
    return {(problem.name, result.backend): result.seconds.median for problem, result in results}


def print_fairness_table() -> None:
    """Print the median and the largest relative difference over the standard suite."""
    full_run = measure_medians()
    print_header("Backend", "In a full run against alone", "Two copies in a full run")
    for backend in DEFAULT_BACKENDS:
        alone = measure_medians(backends=backend)
        duplicated = measure_medians(backends=[*DEFAULT_BACKENDS, backend])
        cells = []
        for pairs in (
            [(full_run[key], alone[key]) for key in alone],
            [(duplicated[key], duplicated[key[0], f"{backend}#2"]) for key in alone],
        ):
            differences = [max(pair) / min(pair) - 1 for pair in pairs]
            cells.append(f"{statistics.median(differences):.1%}, {max(differences):.1%}")
        print_row(backend, *cells)


def print_sgd_table() -> None:
    """Compare the default full-batch training with five epochs of mini-batches."""
    options = "[batch_size=32,epochs=5,learning_rate=0.01]"
    backends = ["torch", f"torch{options}", "torch-cg", "tensorflow", f"tensorflow{options}"]
    print_header("Backend", "Seconds", "Digits")
    for _, result in regbench.compare("correlated", backends=backends, device="cpu", rounds=1):
        print_row(f"`{result.backend}`", f"{result.seconds.median:.2f}", f"{result.digits:.1f}")


def measure_script_times(backend_name: str) -> list[tuple[float, float]]:
    """Return the median seconds of the fit and of its script, on each standard dataset."""
    entry_point = plugins.get_entry_points("backends")[backend_name]
    backend = pkgutil.resolve_name(f"{entry_point.module}:{entry_point.attr}")()
    backend.start("cpu", multiprocessing.cpu_count())
    medians = []
    for dataset in STANDARD_SUITE.values():
        problem = dataset.load(Selection())
        data = backend.load(Task(problem.X, problem.y))
        script = compile(backend.describe(data, backend.fit(data)).code, "script", "exec")
        calls = partial(backend.fit, data), partial(exec, script, {"X": problem.X, "y": problem.y})
        samples, deadline = [], time.perf_counter() + 1
        while len(samples) < 3 or time.perf_counter() < deadline:
            samples.append([timeit.timeit(call, "gc.enable()", number=1) for call in calls])
        fit_seconds, script_seconds = map(statistics.median, zip(*samples, strict=True))
        medians.append((fit_seconds, script_seconds))
    return medians


def print_scripts_table(*backend_names: str) -> None:
    """Compare each SGD backend with its printed script, in a process of their own."""
    print_header("ms (fit / script)", *STANDARD_SUITE)
    for name in backend_names or ("torch", "tensorflow", "keras-torch"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            medians = executor.submit(measure_script_times, name).result()
        print_row(
            f"`{name}`", *(f"{1e3 * fit:.0f} ({fit / script:.2f})" for fit, script in medians)
        )


def print_reference_table() -> None:
    from sklearn.linear_model import LinearRegression

    print_header("Shape", "Reference", "scikit-learn", "Ratio")
    shapes = [(5_000_000, 2), (10**6, 10), (300_000, 35), (10**5, 100), (10**6, 100)]
    for row_count, term_count in [*shapes, (20_000, 1000)]:
        problem = make_sized_dataset(row_count, term_count).load(Selection())
        time_call = partial(timeit.repeat, number=1, repeat=3 if problem.X.size < 2e7 else 1)
        peer = statistics.median(time_call(partial(LinearRegression().fit, problem.X, problem.y)))
        time.sleep(0.3)  # scikit-learn's BLAS threads are still spinning
        # A problem caches its Gram matrix, so each call gets a new one.
        seconds = statistics.median(
            time_call(lambda problem=problem: solve_least_squares_reference(replace(problem)))
        )
        shape = f"{row_count:,} x {term_count:,}"
        print_row(shape, f"{seconds:.2f} s", f"{peer:.2f} s", f"{seconds / peer:.2f}")


def print_largest_table() -> None:
    print_header("10,000,000 x 50", "Verdict", "Seconds", "Peak GiB, besides X")
    for _, result in regbench.compare("1e7x50", device="cpu", rounds=0):
        cells = result.cause, ""
        if result.memory:
            cells = f"{result.seconds.median:.1f}", f"{result.memory.host / 2**30:.2f}"
        print_row(result.backend, result.verdict, *cells)


DEFAULT_TABLES = {
    "fairness": print_fairness_table,
    "sgd": print_sgd_table,
    "scripts": print_scripts_table,
    "reference": print_reference_table,
    "interfaces": print_interfaces_table,
    "benchopt": print_benchopt_table,
}
TABLES = {**DEFAULT_TABLES, "largest": print_largest_table}

if __name__ == "__main__":
    requests = [argument.split(":") for argument in sys.argv[1:] or DEFAULT_TABLES]
    if any(table_name not in TABLES for table_name, *_ in requests):
        sys.exit(__doc__)
    for table_name, *arguments in requests:
        TABLES[table_name](*arguments)
        print()
