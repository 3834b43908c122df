"""Measure the fixed-effects reference: its digits, its time against pyfixest, and its scaling.

Run `python benchmarks/fixed_effects.py`. It takes under a minute, and exits 1 on a missed target.
"""

import sys
import time
import tracemalloc
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pyfixest

from regbench.evaluation.accuracy import count_digits
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.problem import Problem, encode_clusters
from regbench.inputs.request import Request
from regbench.protocol import Model

MIN_DIGITS, MAX_TIME_RATIO, MAX_GROWTH = 13, 3, 15
COV_TYPES = ("nonrobust", "HC1", "cluster")


def generate_panel(worker_count, firm_count, kind="ols", is_chain=False, seed=0):
    """Return ten rows for each worker, who changes firm with probability 0.1 in each."""
    rng, shape = np.random.default_rng(seed), (worker_count, 10)
    spells = np.cumsum(rng.random(shape) < 0.1, axis=1) % 10
    firms = np.take_along_axis(rng.integers(firm_count, size=shape), spells, axis=1)
    if is_chain:  # a worker moves only to the next firm
        firms = firms[:, :1] + spells % 2
    codes = encode_clusters([np.repeat(np.arange(worker_count), 10), firms.ravel()])
    effects = sum(rng.normal(size=column.max() + 1)[column] for column in codes.T) / 2
    X = rng.normal(size=(len(codes), 3)) + effects[:, None]
    eta = X @ [0.3, -0.2, 0.1] + effects
    y = eta + rng.normal(size=len(eta)) if kind == "ols" else rng.poisson(np.exp(eta + 3))
    return Problem(
        "panel",
        X,
        y.astype(float),
        ("a", "b", "c"),
        intercept=False,
        model=Model(kind),
        clusters=codes[:, :1],
        absorbed=codes,
        absorbed_names=("worker", "firm"),
    )


def solve_reference(problem):
    evaluator = ProblemEvaluator(problem, Request())
    evaluator.describe_reference()  # with the standard errors and the error bound
    return evaluator.reference


def measure_digits(problem):
    """Return the fewest digits that a slope or standard error shares with the dense reference."""
    X = np.hstack([problem.X, *(np.eye(codes.max() + 1)[codes] for codes in problem.absorbed.T)])
    dense = replace(problem, X=X, terms=tuple(map(str, range(X.shape[1]))), absorbed=None)
    actual, expected = (
        [reference.coef[:3]]
        + [reference.factorization.covariance.compute_stderr(name)[:3] for name in COV_TYPES]
        for reference in map(solve_reference, (problem, dense))
    )
    return count_digits(np.abs(np.divide(actual, expected) - 1).max())


def measure_seconds(function, *arguments):
    """Return the least wall-clock time of three calls."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        function(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def measure_peak_bytes(problem):
    tracemalloc.start()
    solve_reference(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main():
    digits = min(
        measure_digits(generate_panel(60, 20, *options))
        for options in product(["ols", "poisson"], [False, True], range(2))
    )
    print(f"Digits shared with the dense reference: {digits:.1f} (target: {MIN_DIGITS})")

    small, large = generate_panel(10_000, 200), generate_panel(100_000, 2_000)
    frame = pd.DataFrame(large.X, columns=list(large.terms)).assign(y=large.y)
    frame[list(large.absorbed_names)] = large.absorbed
    peer_seconds = measure_seconds(pyfixest.feols, "y ~ a + b + c | worker + firm", frame)
    small_seconds, seconds = (measure_seconds(solve_reference, p) for p in (small, large))
    print(
        f"1,000,000 rows, 100,000 workers, 2,000 firms: {seconds:.2f} s against pyfixest's "
        f"{peer_seconds:.2f} s, or {seconds / peer_seconds:.1f} times (target: {MAX_TIME_RATIO})"
    )

    small_bytes, large_bytes = map(measure_peak_bytes, (small, large))
    growth = seconds / small_seconds, large_bytes / small_bytes
    print(
        f"Ten times the rows and levels: {growth[0]:.1f} times the time and {growth[1]:.1f} times "
        f"the memory, to {large_bytes / 1e6:.0f} MB (target: {MAX_GROWTH})"
    )
    is_fast = seconds <= MAX_TIME_RATIO * peer_seconds and max(growth) <= MAX_GROWTH
    return int(not (digits >= MIN_DIGITS and is_fast))


if __name__ == "__main__":
    sys.exit(main())
