"""Least squares and ridge against the exact solution, with every set of kernels."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.datasets.suites import hard, nist
from regbench.inputs.selection import Selection
from regbench.protocol import Model, Task
from regbench.reference.least_squares import solve_least_squares_reference
from regbench.solvers import basis
from tests.support.solver_problems import (
    BACKEND_NAMES,
    fit_problem,
    make_table,
    measure_fit_error,
    round_to_digits,
    start_backend,
    wrap_as_problem,
)

SEEDS = st.integers(0, 2**32 - 1)
seeded_examples = settings(derandomize=True, deadline=None, max_examples=40, database=None)


@pytest.fixture(scope="module", params=BACKEND_NAMES)
def backend(request):
    return start_backend(request.param)


def make_model(alpha):
    return Model("ridge", alpha) if alpha else Model()


@pytest.mark.slow
@seeded_examples
@given(
    seed=SEEDS,
    row_count=st.sampled_from([1, 2, 7, 40, 700]),
    term_count=st.sampled_from([1, 2, 5, 12, 55]),
    log_condition=st.integers(0, 5),
    alpha=st.sampled_from([0, 0, 1e-9, 1, 1e4]),
    intercept=st.booleans(),
    weighted=st.booleans(),
    order=st.sampled_from("CF"),
)
def test_agrees_across_shapes_scales_and_models(
    backend, seed, row_count, term_count, log_condition, alpha, intercept, weighted, order
):
    rng = np.random.default_rng(seed)
    X, y = make_table(row_count, term_count, log_condition, seed)
    X = (X + rng.uniform(-9, 9, term_count)) * 10 ** rng.uniform(-3, 3, term_count)
    problem = wrap_as_problem(
        np.asarray(X, order=order),
        y + 100,
        intercept=intercept,
        weights=10 ** rng.uniform(-2, 2, row_count) if weighted else None,
        model=make_model(alpha),
    )
    assert measure_fit_error(backend, problem) < 1e-8


@pytest.mark.parametrize("log_condition", [3, 6, 9, 12])
@pytest.mark.parametrize("shape", [(40, 6), pytest.param((6000, 60), marks=pytest.mark.slow)])
def test_coefficients_have_ten_digits_at_any_condition_number(backend, shape, log_condition):
    problem = wrap_as_problem(*make_table(*shape, log_condition))
    expected, actual = (
        solve_least_squares_reference(problem).coef,
        fit_problem(backend, problem).coef,
    )
    assert np.abs(actual - expected).max() < 1e-10 * np.abs(expected).max()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("alpha", [0, 1e-7])
@pytest.mark.slow
def test_moderate_collinearity_needs_only_iterative_refinement(backend, alpha, weighted):
    X, y = make_table(20_000, 8, 5)
    weights = np.linspace(1, 3, len(y)) if weighted else None
    problem = wrap_as_problem(X + 40, y, weights=weights, model=make_model(alpha))
    assert measure_fit_error(backend, problem, method="Cholesky in float64 with iterative") < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log_condition", "method"), [(0.5, "Cholesky in float32 with"), (3, "Cholesky in float64")]
)
def test_mixed_precision_is_as_accurate_as_float64(log_condition, method):
    X, y = make_table(1500, 210, log_condition)
    problem = wrap_as_problem(X + 3, y, weights=np.linspace(1, 3, len(y)))
    max_error = 1e-13 * 10**log_condition
    assert measure_fit_error(start_backend("numpy"), problem, method=method) < max_error


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("variant", ["plain", "constant", "duplicate", "ridge", "collinear"])
def test_tables_wider_than_the_compiled_and_fused_kernels(backend, variant, intercept):
    X, y = make_table(400, 170, 4 * (variant == "collinear"))
    X[:, 3] = {"constant": 7.0 * intercept, "duplicate": X[:, 0]}.get(variant, X[:, 3])
    problem = wrap_as_problem(X, y, intercept=intercept, model=make_model(variant == "ridge"))
    assert measure_fit_error(backend, problem) < 1e-10


@pytest.mark.slow
@seeded_examples
@given(
    seed=SEEDS,
    intercept=st.booleans(),
    offset=st.sampled_from([0, 1e3, 1e6]),
    digit_count=st.sampled_from([15, 17]),
)
def test_a_rounded_total_is_dependent(backend, seed, intercept, offset, digit_count):
    rng = np.random.default_rng(seed)
    X, y = make_table(60, 8, seed=seed)
    X += offset * rng.random(8)
    X = rng.permutation(np.column_stack([X, X[:, 0] + X[:, 1]]), axis=1)
    problem = wrap_as_problem(round_to_digits(X, digit_count), y, intercept=intercept)
    assert np.count_nonzero(fit_problem(backend, problem).coef) == 8
    assert measure_fit_error(backend, problem) < (1e-8 if digit_count == 17 else 1e-7)


@pytest.mark.parametrize("digit_count", [6, 8, 10, 12])
def test_shares_saved_with_few_digits_are_independent(backend, digit_count):
    rng = np.random.default_rng(digit_count)
    X = round_to_digits(rng.dirichlet([2, 3, 4], 200), digit_count)
    problem = wrap_as_problem(X, X @ [3, -2, 1] + 0.1 * rng.normal(size=200))
    expected = solve_least_squares_reference(problem).coef
    np.testing.assert_allclose(fit_problem(backend, problem).coef, expected, rtol=1e-10)


@pytest.mark.parametrize("start", [3e14, 1.7e15])
def test_exact_integer_timestamps_are_not_rounding_error(backend, start):
    ticks = np.arange(40.0) % 11
    problem = wrap_as_problem(start + ticks[:, None], 2 * ticks + np.cos(np.arange(40)))
    np.testing.assert_allclose(
        fit_problem(backend, problem).coef, solve_least_squares_reference(problem).coef
    )


def test_pivoting_retains_a_small_direction_behind_collinear_columns(backend):
    """Left to right, the slopes on the first two columns would amplify their rounding error."""
    first, second, third, noise = np.random.default_rng(0).normal(size=(4, 50))
    X = np.column_stack([first, first + 3e-4 * second, second + 1e-11 * third, third + noise])
    X[:, 1] += 1e-12 * noise[::-1]
    problem = wrap_as_problem(X, noise[::-1] + 0.1 * first)
    assert measure_fit_error(backend, problem) < 1e-6


@pytest.mark.parametrize("alpha", [1e-14, 1e-8, 1e-2])
@pytest.mark.parametrize("row_count", [6, 300])
def test_ridge_with_a_small_alpha_on_dependent_columns(backend, row_count, alpha):
    X, y = make_table(row_count, 8)
    X = np.column_stack([X, X[:, 0], X[:, 1] + X[:, 2], np.eye(3)[np.arange(row_count) % 3]])
    assert measure_fit_error(backend, wrap_as_problem(X, y, model=make_model(alpha))) < 1e-10


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("variant", ["plain", "ridge", "repeated rows", "nearly repeated rows"])
def test_more_columns_than_rows_use_the_dual_problem(backend, variant, intercept):
    X, y = make_table(20, 90)
    if "repeated" in variant:
        X[-2:] = X[:2] + (1e-5 * X[-2:] if "nearly" in variant else 0)
    model, weights = make_model(1e-9 * (variant == "ridge")), np.linspace(1, 5, 20)
    problem = wrap_as_problem(X + 3, y, intercept=intercept, weights=weights, model=model)
    assert measure_fit_error(backend, problem, method="Cholesky on the dual") < 1e-9


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("x_scale", [1e-150, 1e150])
@pytest.mark.parametrize("y_scale", [1e-150, 1, 1e150])
@pytest.mark.parametrize("row_count", [1, 3, 5000])
def test_values_near_overflow_and_underflow(backend, row_count, x_scale, y_scale, alpha):
    X, y = make_table(row_count, 3)
    problem = wrap_as_problem(X * [x_scale, 1, x_scale], y * y_scale, model=make_model(alpha))
    assert measure_fit_error(backend, problem) < 1e-10


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_weights_near_overflow_and_underflow(backend, scale):
    weights = np.linspace(1, 9, 50) * scale
    problem = wrap_as_problem(*make_table(50, 3), weights=weights, model=make_model(scale))
    assert measure_fit_error(backend, problem) < 1e-12


@pytest.mark.parametrize("variant", ["outlier first", "sorted", "constant column"])
@pytest.mark.slow
def test_the_shift_avoids_refinement_on_offset_data(backend, variant):
    X, y = make_table(50_000, 2)
    if variant == "outlier first":
        X[0, 0] = 1e6
    else:
        X[:, 0] = np.sort(X[:, 0]) if variant == "sorted" else 0.1
    problem = wrap_as_problem(X + 1e4, y + 1e9)
    assert fit_problem(backend, problem).method == "Cholesky in float64"
    assert measure_fit_error(backend, problem) < 1e-10


@pytest.mark.parametrize(
    ("row_count", "log_condition"), [(50, 0), (40_000, 0), (40_000, 1.5), (40_000, 3)]
)
@pytest.mark.slow
def test_float32_agrees(backend, row_count, log_condition):
    X, y = make_table(row_count, 10, log_condition)
    assert measure_fit_error(backend, wrap_as_problem(X + 1, y), "float32") < 1e-3


def test_a_float32_timestamp_near_its_spacing_is_not_a_constant(backend):
    seconds = np.linspace(0, 400, 300)  # float32's spacing at 1.7e9 is 128
    fit = fit_problem(backend, wrap_as_problem(1.7e9 + seconds[:, None], 2 * seconds), "float32")
    assert fit.coef[0] == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("offset", [0, 40, 100])
def test_float32_rounding_of_a_total_is_not_fitted(backend, offset):
    X, y = make_table(200, 3)
    X = X + offset * X.std(axis=0)
    problem = wrap_as_problem(np.column_stack([X, X.sum(axis=1)]), y)
    assert measure_fit_error(backend, problem, "float32") < 1e-5


@pytest.mark.parametrize("name", nist.SUITE)
def test_every_nist_coefficient_has_eleven_digits(backend, name, data_dir):
    problem = nist.SUITE[name].load(Selection())
    fit, exact = fit_problem(backend, problem), solve_least_squares_reference(problem)
    np.testing.assert_allclose([fit.intercept, *fit.coef], [exact.intercept, *exact.coef], 1e-11)


def test_a_tenth_degree_polynomial_has_fourteen_digits(backend):
    x = np.linspace(-8.8, -3.1, 82)
    problem = wrap_as_problem(x[:, None] ** np.arange(1, 11), np.tanh(x + 6) + np.sin(99 * x) / 50)
    expected = solve_least_squares_reference(problem).coef
    np.testing.assert_allclose(fit_problem(backend, problem).coef, expected, rtol=1e-14)


@pytest.mark.parametrize("name", hard.SUITE)
def test_agrees_on_the_hard_suite(backend, name):
    problem = hard.SUITE[name].load(Selection())
    if problem.model.kind not in ("ols", "ridge"):
        problem = wrap_as_problem(problem.X, problem.y)
    assert measure_fit_error(backend, problem) < 1e-8


def test_agrees_on_the_saved_cases(backend, cases_dir):
    paths = sorted(cases_dir.glob("*.csv"))
    assert paths
    for path in paths:
        values = pd.read_csv(path).to_numpy(float)
        problem = wrap_as_problem(values[:, :-1], values[:, -1])
        assert measure_fit_error(backend, problem) < 1e-8, path.name


def test_exceeding_the_pass_limit_is_reported(monkeypatch):
    monkeypatch.setattr(basis, "MAX_PASSES", 1)
    assert not start_backend("numpy").fit(Task(*make_table(40, 6, 12))).converged


@pytest.mark.slow
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(300_000, 10), (40_000, 100)])
def test_extra_memory_is_under_a_tenth_of_the_data(shape, order):
    X, y = make_table(*shape)
    backend, task = start_backend("numpy"), Task(np.asarray(X, order=order), y)
    tracemalloc.start()
    try:
        backend.fit(task)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 0.1 * X.nbytes
