"""The time of a judged grid search, and the peak memory of a verdict on a table with many columns.

Usage: python benchmarks/search_cost.py [search] [memory]
"""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from markdown_tables import print_header, print_row
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV

import regbench
from regbench.worker import memory

ALPHAS, FOLD_COUNT = [0.1, 1.0, 10.0, 100.0], 5
SEARCH_SHAPES = [(500_000, 16), (60_000, 70)]
SEARCH_OPTIONS = [("numpy", 0), ("numpy", 10), ("sklearn", 0)]  # backend, rounds
MEMORY_CASES = [("lasso", 2_000, 2_000), ("predict", 4_000, 2_000), ("lasso", 2_500, 1_200)]


def generate_data(row_count, term_count):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(row_count, term_count))
    return X, X[:, :10] @ generator.normal(size=10) + generator.normal(size=row_count)


def measure_seconds(function):
    """Return the wall time, and the CPU time with that of the workers."""
    start_time, start_cpu_time = time.perf_counter(), sum(os.times()[:4])
    function()
    return np.array([time.perf_counter() - start_time, sum(os.times()[:4]) - start_cpu_time])


def run_judged_search(X, y, backend, rounds):
    options = {"model": "ridge", "alpha": ALPHAS, "cv": FOLD_COUNT, "rounds": rounds}
    assert regbench.compare(X, y, backends=[backend], **options).exit_status == 0


def print_search_table():
    """Each time is the best of two. The judged search includes the start of its worker."""
    print_header("Shape", "Backend", "Rounds", "Seconds", "`GridSearchCV`", "Ratio", "CPU ratio")
    run_judged_search(*generate_data(100, 10), "numpy", 0)  # imports
    for row_count, term_count in SEARCH_SHAPES:
        X, y = generate_data(row_count, term_count)
        search = GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=FOLD_COUNT)
        functions = [partial(search.fit, X, y)]
        functions += [partial(run_judged_search, X, y, *options) for options in SEARCH_OPTIONS]
        peer, *times = np.min([list(map(measure_seconds, functions)) for _ in range(2)], axis=0)
        for options, seconds in zip(SEARCH_OPTIONS, times, strict=True):
            cells = (f"{value:.2f}" for value in (seconds[0], peer[0], *(seconds / peer)))
            print_row(f"{row_count:,} × {term_count}", *options, *cells)


def fit_model(kind, X, y):
    if kind == "lasso":
        return Lasso(alpha=0.05, tol=1e-12).fit(X, y)
    model = LinearRegression().fit(X, y)
    return partial(compute_predictions, model.intercept_, model.coef_)


def compute_predictions(intercept, coef, X):
    return intercept + X @ coef


def measure_verdict(kind, model, row_count, term_count):
    """Return the growth of the peak resident size over the size of X, and the wall time."""
    X, y = generate_data(60, 20)
    regbench.verify_model(fit_model(kind, X, y), X, y)  # imports
    X, y = generate_data(row_count, term_count)
    baseline_bytes, start_time = memory.reset_peak_memory(), time.perf_counter()
    assert regbench.verify_model(model, X, y).exit_status == 0
    return (memory.get_peak_memory() - baseline_bytes) / X.nbytes, time.perf_counter() - start_time


def print_memory_table():
    """Each verdict runs in a new process."""
    print_header("`verify_model` of", "Shape", "Peak memory over X", "Seconds")
    for kind, *shape in MEMORY_CASES:
        model = fit_model(kind, *generate_data(*shape))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            ratio, seconds = executor.submit(measure_verdict, kind, model, *shape).result()
        print_row(kind, f"{shape[0]:,} × {shape[1]:,}", f"{ratio:.1f}", f"{seconds:.1f}")


if __name__ == "__main__":
    tables = {"search": print_search_table, "memory": print_memory_table}
    for name in sys.argv[1:] or tables:
        tables[name]()
        print()
