"""No line of a plot against time reaches an accuracy earlier than the table says."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from regbench.reports.content import speed, timing_tables
from regbench.results.schema import DIGIT_TARGETS, SolverSeries, Trace
from tests.reports.factories import make_single_problem_run, make_timed_result


def make_solver_run():
    calls = [make_timed_result(f"lib[tol={d}]", d / 100, digits=d) for d in (4.0, 7.0, 9.0)]
    series = SolverSeries("lib", "cpu", "float64", "cg", "tol", 2.0, tuple(calls))
    own = make_timed_result("numpy", 1e-3, own_solver=True)
    return make_single_problem_run(own, make_timed_result("lib", 0.5), solvers=(series,))


@pytest.mark.parametrize("seed", range(20))
def test_error_bounds_agree_with_the_table(seed):
    errors = tuple(10 ** -np.random.default_rng(seed).uniform(0, 4, 6).cumsum() * ([1, 1e4, 1] * 2))
    trace = Trace(tuple(range(6)), errors, errors, seconds=(1, 2, 3, 4, 5, 6))
    result = make_timed_result("sgd", 7.0, digits=-np.log10(errors[-1]), trace=trace)
    for count in DIGIT_TARGETS:
        times = [t for t, error in timing_tables.list_error_bounds(result) if error <= 10**-count]
        assert min(times, default=None) == timing_tables.compute_time_to_digits(result, count)
        assert all(max(errors[time - 1 :]) <= 10**-count for time in times)


@pytest.mark.parametrize("title", ["Error against elapsed time", "lib"])
def test_lines_have_no_slanted_segment(title):
    results = make_solver_run()
    if title != "lib":
        trace = Trace((0, 50), (1.0, 0.5), (1.0, 1e-12), seconds=(0.001, 0.2))
        results = make_single_problem_run(replace(results.problems[0].results[1], trace=trace))
    figure = results.render("html").split(f"<h5>{title}</h5>")[1].split("<figcaption>")[0]
    paths = re.findall(r'class="line (?:c\d+|frontier)" d="M([^"]*L[^"]*)"', figure)
    assert paths
    for path in paths:
        for (x0, y0), (x1, y1) in pairwise(point.split() for point in path.split("L")):
            assert x0 == x1 or y0 == y1


def test_summary_names_the_fastest_library_call_after_the_own_solver():
    assert speed.describe_fastest_backends(make_solver_run())[1] == (
        "Fastest to 6 digits: numpy (regbench’s own solver, 1 ms); "
        "among the libraries, lib[tol=7.0] (70 ms)."
    )
