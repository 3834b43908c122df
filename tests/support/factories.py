"""Factories for problems and results, shared by all tests."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import regbench
from regbench.inputs.problem import Problem
from regbench.results.schema import MemoryUsage, Result, Timings, Verdict

FORMAT_1_PATH = Path(__file__).parents[1] / "fixtures" / "format-1.json"


def make_problem(row_count=60, term_count=3, seed=0, **fields):
    """A well-conditioned least-squares problem. `fields` replace those of the `Problem`."""
    generator = np.random.default_rng(seed)
    X = generator.normal(1, 1, (row_count, term_count))
    y = 2 + X @ np.resize([1.0, -2.0, 0.5], term_count) + generator.normal(size=row_count)
    terms = tuple(f"x{index}" for index in range(term_count))
    return Problem(**{"name": "p", "X": X, "y": y, "terms": terms, **fields})


def make_result(
    verdict="agree", digits=15.0, time=1.0, host=10**6, backend="a", dtype="float64", **fields
):
    """A result with five samples of `time` seconds and a peak of `host` bytes."""
    seconds = Timings(time, time, (time,) * 5, time * 0.99, time * 1.01, 0.0, 0.0)
    fields = {"digits": digits, "seconds": seconds, "memory": MemoryUsage(host), **fields}
    return Result(backend, "cpu", dtype, Verdict(verdict), **fields)


def make_results(*results, **fields):
    """A run of one problem, "p", with `results`. `fields` replace those of the `ProblemResult`."""
    saved = regbench.load(FORMAT_1_PATH)
    problem = replace(saved.problems[0], **{"name": "p", "results": results, "pace": 1, **fields})
    return replace(saved, problems=(problem,), searches=())
