from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.reference import newton
from regbench.reference.glm import solve_glm_reference
from regbench.reference.separation import SeparationError, check_separation
from tests.support.glm_factories import make_glm_problem


def get_separation_error(problem):
    with pytest.raises(SeparationError) as caught:
        solve_glm_reference(problem)
    return caught.value


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 0), (100, 1.7e9)])
def test_complete_separation_names_the_one_column(scale, shift):
    X = make_glm_problem("logistic", 300, 8).X
    error = get_separation_error(
        make_glm_problem("logistic", X=X * scale + shift, y=1.0 * (X[:, 5] > 0.5))
    )
    assert error.columns == ("x5",)
    assert error.is_complete
    assert "complete separation: 'x5' predicts 'y' perfectly in 300 of 300 rows" in str(error)


def test_separation_by_a_combination_names_its_columns():
    problem = make_glm_problem("logistic", 300, 6)
    error = get_separation_error(replace(problem, y=1.0 * (problem.X[:, 1] > problem.X[:, 4])))
    assert error.columns == ("x1", "x4")


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_levels_with_only_zeros_are_quasi_complete(kind):
    problem = make_glm_problem(kind, 200)
    levels = np.arange(200) % 10
    X, y = np.c_[problem.X, np.eye(10)[levels][:, 1:]], problem.y * ~np.isin(levels, [2, 7])
    error = get_separation_error(make_glm_problem(kind, X=X, y=y))
    assert error.columns == ("x4", "x9")
    assert not error.is_complete
    assert "quasi-complete separation" in str(error)
    assert "in 40 of 200 rows" in str(error)
    assert error.rows.tolist() == np.flatnonzero(np.isin(levels, [2, 7])).tolist()


def test_ties_on_a_decimal_boundary_are_quasi_complete():
    a, b = np.random.default_rng(0).integers(0, 8, (2, 200))
    y = np.where(a + b == 7, np.arange(200) % 2, a + b > 7).astype(float)
    error = get_separation_error(make_glm_problem("logistic", X=np.c_[a, b] / 10 + 1000, y=y))
    assert error.columns == ("x0", "x1")
    assert not error.is_complete


def test_more_columns_than_rows_are_separated():
    assert get_separation_error(make_glm_problem("logistic", 15, 40)).is_complete


def test_a_threshold_away_from_zero_does_not_separate_without_an_intercept():
    X, y = np.arange(1.0, 9)[:, None], np.repeat([0.0, 1.0], 4)
    assert solve_glm_reference(make_glm_problem("logistic", X=X, y=y, intercept=False)).coef[0] > 0


@pytest.mark.parametrize(("kind", "value"), [("logistic", 0), ("logistic", 1), ("poisson", 0)])
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_constant_target_has_no_optimum_even_with_a_penalty(kind, value, alpha):
    error = get_separation_error(make_glm_problem(kind, y=np.full(80, float(value)), alpha=alpha))
    assert f"'y' is {value} in every fitted row" in str(error)


def test_ordinary_data_need_no_linear_programme(monkeypatch):
    monkeypatch.setattr(newton, "check_separation", lambda *_: pytest.fail("the check ran"))
    assert solve_glm_reference(make_glm_problem("logistic", 5_000)).error_bound < 1e-14


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 2**32), st.sampled_from(["logistic", "poisson"]), st.booleans())
def test_small_tables_are_either_separated_or_have_a_verified_optimum(seed, kind, intercept):
    generator = np.random.default_rng(seed)
    row_count = generator.integers(3, 12)
    X = generator.integers(-1, 3, (row_count, generator.integers(1, 5))).astype(float)
    y = generator.integers(0, 2, row_count).astype(float)
    problem = make_glm_problem(kind, X=X, y=y, intercept=intercept)
    try:
        check_separation(problem)
    except SeparationError:
        get_separation_error(problem)
    else:
        assert solve_glm_reference(problem).error_bound < 1e-14
