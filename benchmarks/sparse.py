"""Measure the certified sparse reference: python benchmarks/sparse.py [TABLE ...].

Tables: accuracy, time, scaling, memory. Times are CPU seconds on one thread. Each row of `scaling`
and `memory` runs in a new process.
"""

import math
import multiprocessing
import resource
import statistics
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from markdown_tables import print_header, print_row
from scipy import sparse
from threadpoolctl import threadpool_limits

import regbench
from regbench.evaluation.accuracy import count_digits, measure_errors
from regbench.inputs.problem import Problem
from regbench.protocol import Model
from regbench.reference.certified import solve_certified_reference
from regbench.reference.glm import solve_glm_reference
from regbench.reference.least_squares import solve_least_squares_reference

PEER_ERROR = 1e-8  # scikit-learn's `tol` is lowered until its answer is this accurate
MIN_PEER_TOLERANCE = 1e-16
LARGEST_SHAPE = (100_000, 1_000_000, 100)  # rows, columns, non-zeros in a row


def generate_text(row_count: int, term_count: int, row_length: int) -> sparse.csr_array:
    """Return TF-IDF rows of `row_length` distinct words, whose frequencies follow Zipf's law."""
    generator, blocks = np.random.default_rng(row_count), []
    for _ in range(10):
        ranks = 20 * (term_count / 20 + 1) ** generator.random((row_count // 10, row_length)) - 20
        # The running maximum moves a repeated word to the next one.
        words = np.sort(ranks.astype(np.int32)) - np.arange(row_length, dtype=np.int32)
        words = np.maximum.accumulate(words, axis=1) + np.arange(row_length, dtype=np.int32)
        blocks.append(words % term_count)
    words = np.vstack(blocks, dtype=np.int32)
    values = np.log(1 + row_count / (1 + np.bincount(words.ravel())))[words]
    values *= generator.geometric(0.7, words.shape)
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    starts = np.arange(row_count + 1, dtype=np.int32) * row_length
    return sparse.csr_array((values.ravel(), words.ravel(), starts), (row_count, term_count))


def generate_indicators(row_count: int, *level_counts: int) -> sparse.csr_array:
    generator = np.random.default_rng(row_count)
    codes = [(count * generator.random(row_count) ** 1.5).astype(int) for count in level_counts]
    identities = [sparse.eye_array(count, format="csr") for count in level_counts]
    return sparse.hstack([eye[rows] for eye, rows in zip(identities, codes, strict=True)], "csr")


def generate_problem(X: sparse.csr_array, model: Model) -> Problem:
    generator = np.random.default_rng(0)
    eta = X @ generator.standard_t(3, X.shape[1])
    eta = (eta - eta.mean()) / eta.std()
    if model.family.is_binary:
        y = (generator.logistic(size=len(eta)) < 2 * eta).astype(float)
    elif model.family.has_log_link:
        y = generator.poisson(np.exp(np.minimum(eta / 2, 3))).astype(float)
    else:
        y = eta + generator.normal(size=len(eta))
    return Problem("sparse", X, y, tuple(f"x{index}" for index in range(X.shape[1])), model=model)


def measure_seconds(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def print_accuracy_table() -> None:
    print_header("2,000 x 200, against the exact reference", "Digits", "Error bound")
    X = generate_text(2_000, 200, 12)
    penalties = {"no penalty": (0, 0), "L2": (0.5, 0), "elastic net": (1, 0.5), "L1": (1, 1)}
    for kind in ("ridge", "logistic", "poisson"):
        solve = solve_least_squares_reference if kind == "ridge" else solve_glm_reference
        for label, (alpha, l1_ratio) in penalties.items():
            problem = generate_problem(X, Model(kind, alpha, l1_ratio))
            reference = solve_certified_reference(problem)
            exact = solve(replace(problem, X=X.toarray()))
            digits = count_digits(measure_errors(exact, reference.intercept, reference.coef).error)
            name = f"{problem.model.family.label}, {label}"
            print_row(name, f"{digits:.1f}", f"{reference.error_bound:.0e}")


def list_estimators(problem: Problem) -> dict[str, Any]:
    """Return scikit-learn's estimators for the problem's objective on sparse X, by solver."""
    from sklearn import linear_model

    alpha, limit = problem.model.alpha, {"max_iter": 100_000}
    if problem.model.kind == "lasso":
        return {"coordinate descent": linear_model.Lasso(alpha, **limit)}
    estimator_class, solvers, alpha = {
        "ridge": (linear_model.Ridge, ("sparse_cg", "lsqr"), alpha),
        "logistic": (linear_model.LogisticRegression, ("newton-cg", "lbfgs"), alpha),
        "poisson": (linear_model.PoissonRegressor, ("newton-cg", "lbfgs"), alpha / len(problem.y)),
    }[problem.model.kind]
    return {solver: estimator_class(alpha=alpha, solver=solver, **limit) for solver in solvers}


def measure_converged_fit(estimator: Any, reference: Any) -> tuple[float, float]:
    """Return the error (at least PEER_ERROR) and the seconds of the first fit that converges."""
    problem, tolerance, previous_error = reference.problem, 1e-6, math.inf
    while True:
        fit = partial(estimator.set_params(tol=tolerance).fit, problem.X, problem.y)
        seconds, _ = measure_seconds(fit)
        answer = float(np.ravel(estimator.intercept_)[0]), estimator.coef_.ravel()
        error = measure_errors(reference, *answer).error
        if error <= PEER_ERROR or error == previous_error or tolerance < MIN_PEER_TOLERANCE:
            return max(error, PEER_ERROR), min(seconds, measure_seconds(fit)[0])
        tolerance, previous_error = tolerance * min(PEER_ERROR / error, 0.2), error


def print_time_table() -> None:
    print_header("Problem", "Reference", "scikit-learn", "Its solver", "Its digits", "Ratio")
    cases = [
        ("text", generate_text(30_000, 80_000, 40), Model("ridge", 1.0)),
        ("text", generate_text(12_000, 200_000, 80), Model("logistic", 0.1)),
        ("text", generate_text(15_000, 40_000, 50), Model("lasso", 1e-4, 1.0)),
        ("one-hot", generate_indicators(200_000, 15_000, 900, 40), Model("ridge", 1.0)),
        ("one-hot", generate_indicators(80_000, 6_000, 2_000, 12), Model("poisson", 3.0)),
    ]
    ratios = []
    for label, X, model in cases:
        problem = generate_problem(X, model)
        solve = partial(solve_certified_reference, problem)
        seconds, reference = measure_seconds(solve)
        seconds = min(seconds, measure_seconds(solve)[0])
        (error, peer_seconds), solver = min(
            (measure_converged_fit(estimator, reference), solver)
            for solver, estimator in list_estimators(problem).items()
        )
        ratios.append(seconds / peer_seconds)
        name = f"{label}, {X.shape[0]:,} x {X.shape[1]:,}, {model.kind}"
        cells = f"{seconds:.2f} s", f"{peer_seconds:.2f} s", solver, f"{count_digits(error):.1f}"
        print_row(name, *cells, f"{ratios[-1]:.2f}")
    print_row("Geometric mean", "", "", "", "", f"{statistics.geometric_mean(ratios):.2f}")


def run_in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, threadpool_limits, (1,)) as executor:
        return executor.submit(function, *arguments).result()


def measure_reference(*shape: int) -> tuple[float, float]:
    """Return the seconds and the peak bytes that the reference allocates."""
    problem = generate_problem(generate_text(*shape), Model("logistic", 1.0))
    solve_certified_reference(generate_problem(generate_text(100, 100, 5), problem.model))
    tracemalloc.start()
    seconds, _ = measure_seconds(partial(solve_certified_reference, problem))
    return seconds, tracemalloc.get_traced_memory()[1]


def print_scaling_table() -> None:
    print_header("Logistic regression on text", "Non-zeros", "Seconds", "Peak MB allocated")
    row_count, term_count, row_length = LARGEST_SHAPE
    costs = []
    for shape in (row_count // 10, term_count // 10, row_length), LARGEST_SHAPE:
        costs.append(run_in_new_process(measure_reference, *shape))
        cells = f"{shape[0] * row_length:,}", f"{costs[-1][0]:.2f}", f"{costs[-1][1] / 1e6:.0f}"
        print_row(f"{shape[0]:,} x {shape[1]:,}", *cells)
    print_row("Ratio", 10, *(f"{large / small:.1f}" for small, large in zip(*costs, strict=True)))


def measure_comparison() -> tuple[str, float, float]:
    """Return the verdict, and the peak resident GB of the parent and of the worker."""
    X = generate_text(*LARGEST_SHAPE)
    y = generate_problem(X, Model()).y
    results = regbench.compare(X, y, model="ridge", backends="sklearn", device="cpu", rounds=0)
    unit = 1e-9 if sys.platform == "darwin" else 1024e-9
    groups = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    parent, worker = (resource.getrusage(group).ru_maxrss * unit for group in groups)
    return next(result.verdict for _, result in results), parent, worker


def print_memory_table() -> None:
    print_header("Ridge, by `compare`", "Verdict", "Parent's peak GB", "Worker's peak GB")
    verdict, parent, worker = run_in_new_process(measure_comparison)
    print_row("{:,} x {:,}".format(*LARGEST_SHAPE), verdict, f"{parent:.2f}", f"{worker:.2f}")


TABLES = {
    "accuracy": print_accuracy_table,
    "time": print_time_table,
    "scaling": print_scaling_table,
    "memory": print_memory_table,
}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(TABLES):
        sys.exit(__doc__)
    warnings.simplefilter("ignore")  # scikit-learn's, about tolerances that it cannot reach
    threadpool_limits(1)
    for table_name in sys.argv[1:] or TABLES:
        TABLES[table_name]()
        print()
