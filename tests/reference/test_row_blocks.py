import threading
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import regbench
from regbench.execution import timing
from regbench.protocol import Fit
from regbench.reference import glm, row_blocks, working_problem
from regbench.reference.glm import solve_glm_reference
from regbench.reference.separation import SeparationError
from tests.support.glm_factories import GLM_MODELS, make_family_problem, make_glm_problem

ROW_COUNT = 5200


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(row_blocks, "count_usable_cores", lambda: 2)
    row_blocks._find_blas_libraries.cache_clear()
    with threadpool_limits(2):
        if list_blas_thread_counts() != {2}:
            pytest.skip("BLAS cannot use two threads")
        yield


def list_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def list_block_threads():
    return set(row_blocks.map_row_blocks(lambda _: threading.get_ident(), 10, 1))


def test_blocks_cover_the_rows_in_order_with_the_callers_error_state(two_threads):
    def describe_block(rows):
        return rows.start, rows.stop, np.geterr()["over"]

    with row_blocks.use_row_threads(True), np.errstate(over="raise"):
        blocks = list(row_blocks.map_row_blocks(describe_block, 7, 3))
    assert blocks == [(0, 3, "raise"), (3, 6, "raise"), (6, 7, "raise")]


def test_blas_threads_are_restored_after_an_exception_in_a_block(two_threads):
    with pytest.raises(ZeroDivisionError), row_blocks.use_row_threads(True):
        assert list_blas_thread_counts() == {1}
        assert threading.get_ident() not in list_block_threads()
        list(row_blocks.map_row_blocks(lambda rows: 1 / rows.start, 4, 1))
    assert list_blas_thread_counts() == {2}
    assert list_block_threads() == {threading.get_ident()}


def test_a_limit_of_one_blas_thread_starts_no_thread():
    with threadpool_limits(1), row_blocks.use_row_threads(True):
        assert list_block_threads() == {threading.get_ident()}


def test_the_reference_does_not_depend_on_the_thread_count(two_threads):
    problem = make_glm_problem("logistic", 70_000)
    threaded = solve_glm_reference(problem)
    with threadpool_limits(1):
        serial = solve_glm_reference(problem)
    assert (threaded.parameters == serial.parameters).all()
    assert (threaded.deviance, threaded.error_bound) == (serial.deviance, serial.error_bound)


@pytest.mark.parametrize("penalty", [None, {"alpha": 60.0, "l1_ratio": 0.7}])
@pytest.mark.parametrize("name", GLM_MODELS)
def test_the_reference_does_not_depend_on_the_start(name, penalty):
    problem = make_family_problem(name, ROW_COUNT, penalty=penalty)
    if problem.model.estimates_theta:
        problem = replace(problem, model=replace(problem.model, theta=2.0))
    expected = solve_glm_reference(problem)
    for factor in (1 + 1e-9, 1.2, -1, 1e200, np.nan):
        start = Fit(expected.intercept, expected.coef * factor)
        reference = solve_glm_reference(replace(problem, start=start))
        assert reference.parameters == pytest.approx(expected.parameters, rel=1e-15, abs=0)


def test_a_converged_start_needs_one_damped_step(monkeypatch):
    problem, calls = make_glm_problem("logistic", ROW_COUNT), []
    reference = solve_glm_reference(problem)
    convert_step = working_problem.WhitenedCoordinates.convert_step
    monkeypatch.setattr(
        working_problem.WhitenedCoordinates,
        "convert_step",
        lambda *arguments: calls.append(arguments) or convert_step(*arguments),
    )
    solve_glm_reference(replace(problem, start=Fit(reference.intercept, reference.coef)))
    assert len(calls) == 2  # the other is the extended-precision step


def test_the_default_start_follows_a_start_that_breaks_down(monkeypatch):
    problem, take_steps = make_glm_problem("logistic", ROW_COUNT), glm.take_damped_steps
    expected = solve_glm_reference(problem)
    monkeypatch.setattr(
        glm, "take_damped_steps", lambda *inputs: take_steps(*inputs) if inputs[2] is None else None
    )
    reference = solve_glm_reference(replace(problem, start=Fit(expected.intercept, expected.coef)))
    assert (reference.parameters == expected.parameters).all()


@pytest.mark.parametrize("slope", [5.0, 40.0, 1e4])
@pytest.mark.parametrize("is_complete", [False, True])
def test_a_start_does_not_hide_separation(slope, is_complete):
    generator = np.random.default_rng(0)
    level = generator.choice([-1.0, 1.0] if is_complete else [-1.0, 0.0, 1.0], ROW_COUNT)
    y = np.where(level, level > 0, generator.random(ROW_COUNT) < 0.5).astype(float)
    problem = make_glm_problem("logistic", X=np.c_[level, generator.normal(size=ROW_COUNT)], y=y)
    with pytest.raises(SeparationError):
        solve_glm_reference(replace(problem, start=Fit(0.0, np.array([slope, 0.0]))))


def test_the_callers_blas_threads_are_not_limited_while_a_worker_fits(two_threads, monkeypatch):
    thread_counts, run_rounds = [], timing.run_interleaved_rounds
    monkeypatch.setattr(
        timing,
        "run_interleaved_rounds",
        lambda *inputs: thread_counts.append(list_blas_thread_counts()) or run_rounds(*inputs),
    )
    assert regbench.compare(f"{ROW_COUNT}x3", backends="numpy", rounds=1).exit_status == 0
    assert thread_counts == [{2}]
