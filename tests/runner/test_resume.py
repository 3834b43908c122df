from dataclasses import replace

import numpy as np
import pytest

from regbench import InputError
from regbench.execution.backend_spec import resolve_backends
from regbench.inputs.request import Request
from regbench.runner.run import RunPlan, execute_run
from tests.support.factories import make_problem

pytestmark = pytest.mark.slow

PROBLEM = make_problem()
REQUEST = Request(test_size=0.25, rounds=0, device="cpu")


def run_problem(problem, resumed=None):
    return execute_run(RunPlan(REQUEST, resolve_backends(["numpy"]), problem), resumed=resumed)


@pytest.fixture(scope="module")
def first_run():
    return run_problem(PROBLEM)


def test_an_unchanged_problem_is_reused(first_run):
    assert run_problem(PROBLEM, first_run).problems[0] is first_run.problems[0]


def test_a_changed_held_out_row_is_scored_again(first_run):
    held_out_index = np.random.RandomState(REQUEST.seed).permutation(len(PROBLEM.y))[0]
    y = PROBLEM.y.copy()
    y[held_out_index] += 1000
    (old,), (new,) = first_run.problems, run_problem(replace(PROBLEM, y=y), first_run).problems
    assert new.fingerprint == old.fingerprint
    assert new.results[0].test.rmse > 100 * old.results[0].test.rmse


def test_a_renamed_column_is_run_again(first_run):
    renamed = replace(PROBLEM, terms=("a", "b", "c"))
    assert run_problem(renamed, first_run).problems[0].terms == ("a", "b", "c")


def test_a_changed_library_is_named(first_run):
    versions = {**first_run.environment.versions, "numpy": "1.0"}
    resumed = replace(first_run, environment=replace(first_run.environment, versions=versions))
    with pytest.raises(InputError, match=r"\(version of numpy\)"):
        run_problem(PROBLEM, resumed)
