from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.datasets.suites import hard
from regbench.errors import InputError
from regbench.inputs.problem import Problem
from regbench.inputs.selection import Selection
from regbench.protocol import Model
from regbench.reference.glm import solve_glm_reference
from regbench.reference.least_squares import solve_least_squares_reference
from tests.support.factories import make_problem
from tests.support.glm_factories import make_glm_problem


def round_to_digits(values, digit_count):
    return np.vectorize(lambda value: float(f"{value:.{digit_count}g}"))(values)


def solve_design(X):
    return solve_least_squares_reference(make_problem(*X.shape, X=X))


def make_dependent_columns(kind, row_count, generator):
    parts = generator.lognormal(size=(row_count, generator.integers(2, 6)))
    if kind == "shares":
        return parts / parts.sum(axis=1, keepdims=True)
    if kind == "total":
        parts *= 10.0 ** generator.integers(-8, 18)
        return np.c_[parts, parts.sum(axis=1)]
    if kind == "conversion":
        return np.c_[parts[:, 0], parts[:, 0] * 1.8 + 32]
    if kind == "standardized":
        return np.c_[parts[:, 0] + 1000, (parts[:, 0] - parts[:, 0].mean()) / parts[:, 0].std()]
    return np.log(np.c_[parts[:, :2], parts[:, 0] / parts[:, 1]] * [10, 10, 1])


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    kind=st.sampled_from(["shares", "total", "conversion", "standardized", "log-ratio"]),
    row_count=st.integers(10, 100),
    digit_count=st.sampled_from([15, 15, 16, 17]),
    seed=st.integers(0, 2**32),
)
def test_columns_dependent_to_15_digits_are_dependent(kind, row_count, digit_count, seed):
    generator = np.random.default_rng(seed)
    columns = make_dependent_columns(kind, row_count, generator)
    X = round_to_digits(np.c_[columns, generator.normal(size=row_count)], digit_count)
    reference = solve_design(X)
    assert reference.factorization.rank == X.shape[1]
    assert reference.dependent.tolist() == list(range(columns.shape[1]))


def test_columns_that_differ_in_the_13th_digit_are_independent():
    shares = make_dependent_columns("shares", 50, np.random.default_rng(0))
    assert solve_design(round_to_digits(shares, 13)).rank == shares.shape[1] + 1


@pytest.mark.parametrize("start", [1.7e9, 1.7e12, 9e14, 1.7e15])
def test_consecutive_timestamps_are_not_constant(start):
    assert solve_design(start + np.arange(10.0)[:, None]).rank == 2


@pytest.mark.parametrize("name", ["near-collinear", "epoch-seconds", "mixed-units"])
def test_ill_conditioned_suite_problems_keep_full_rank(name):
    assert (
        solve_least_squares_reference(hard.SUITE[name].load(Selection())).dependent.tolist() == []
    )


@pytest.mark.parametrize("model", [Model(), Model("ridge", 1.0), Model("poisson")])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_level_missing_from_the_training_rows_makes_scores_not_unique(model, is_sorted):
    levels = np.arange(60) // 20 if is_sorted else np.arange(60) % 3
    problem = make_glm_problem("poisson", 60, 1)
    X = np.c_[np.eye(3)[levels][:, 1:], problem.X + 1.7e9]
    solve = solve_glm_reference if model.kind == "poisson" else solve_least_squares_reference
    folds = replace(problem, X=X, terms=("b", "c", "x"), model=model).iter_folds(3)
    expected = not is_sorted or model.kind == "ridge"
    assert [solve(fold).test.unique for fold in folds] == [expected] * 3


def test_a_dependency_that_held_out_rows_share_leaves_scores_unique():
    shares = round_to_digits(make_dependent_columns("shares", 40, np.random.default_rng(0)), 15)
    problem = make_problem(*shares.shape, X=shares).split_test_rows(0.5, 0)
    assert solve_least_squares_reference(problem).test.unique
    problem.test.X[3, 0] += 1e-9
    assert not solve_least_squares_reference(problem).test.unique


@pytest.mark.parametrize("term_count", [12, 140])
def test_scores_of_a_wide_fit_are_not_unique(term_count):
    assert not solve_least_squares_reference(
        make_problem(10, term_count).split_test_rows(0.2, 0)
    ).test.unique


def test_dependent_columns_whose_spread_is_near_their_rounding_are_dependent():
    base, noise = np.random.default_rng(0).normal(size=(2, 200))
    X = 1 + 1e-13 * np.c_[base, base + 0.03 * noise]
    assert solve_design(X).dependent.tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["ols", "poisson"])
def test_weights_that_hide_the_rank_are_refused(kind):
    X = np.random.default_rng(0).normal(size=(40, 3))
    problem = Problem("test", X, np.exp(X[:, 0]), ("a", "b", "c"), model=Model(kind))
    solve = solve_least_squares_reference if kind == "ols" else solve_glm_reference
    with pytest.raises(InputError, match=r"weights run from 1 to 1e\+36"):
        solve(replace(problem, weights=np.append(1e36, np.ones(39))))
    dependent = replace(problem, X=X[:, [0, 1, 1]], weights=np.append(1e-20, np.ones(39)))
    assert solve(dependent).factorization.rank == 3
