from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.inputs.problem import Problem
from regbench.protocol import Model
from regbench.reference.gram import compute_exact_gram
from regbench.reference.least_squares import solve_least_squares_reference

seeded_settings = settings(derandomize=True, deadline=None, max_examples=60)
to_fractions = np.vectorize(Fraction, otypes=[object])


def solve_arrays(X, y, **fields):
    return solve_least_squares_reference(build_problem(X, y, **fields))


def build_problem(X, y, **fields):
    X = np.asarray(X, float)
    terms = tuple(f"x{j}" for j in range(X.shape[1]))
    return Problem("test", X, np.asarray(y, float), terms, **fields)


@st.composite
def generate_problems(draw, models):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    term_count = draw(st.integers(1, 5))
    row_count = term_count + draw(st.integers(2, 25))
    X = rng.normal(size=(row_count, term_count))
    X[:, 1:] = X[:, :1] + X[:, 1:] * 10.0 ** -draw(st.integers(0, 6))
    y = (
        X @ rng.normal(size=term_count)
        + rng.normal(size=row_count)
        + draw(st.sampled_from([0, 1e7]))
    )
    X = (X + draw(st.sampled_from([0, 1e4]))) * 10.0 ** rng.integers(-6, 7, term_count)
    weights = rng.lognormal(0, 3, row_count) if draw(st.booleans()) else None
    model = draw(st.sampled_from(models))
    return build_problem(X, y, weights=weights, intercept=draw(st.booleans()), model=model)


def build_normal_equations(problem):
    ones = np.ones((len(problem.y), int(problem.intercept)))
    A, y = to_fractions(np.hstack([ones, problem.X])), to_fractions(problem.y)
    w = to_fractions(np.ones(len(y)) if problem.weights is None else problem.weights)
    return (A.T * w) @ A, (A.T * w) @ y, A, y, w


def solve_by_elimination(matrix, right_side):
    rows = np.column_stack([matrix, right_side])
    for i in range(len(rows)):
        rows[i] /= rows[i, i]
        for j in set(range(len(rows))) - {i}:
            rows[j] -= rows[j, i] * rows[i]
    return rows[:, -1]


def get_parameters(reference):
    return [reference.intercept] * reference.problem.intercept + reference.coef.tolist()


@seeded_settings
@given(generate_problems([Model(), Model("ridge", 0.3)]))
def test_solution_is_the_rational_solution_rounded_once(problem):
    G, c, A, y, w = build_normal_equations(problem)
    for j in range(problem.intercept, len(G)):
        G[j, j] += Fraction(problem.model.alpha)
    exact = solve_by_elimination(G, c)
    r2 = 1 - (w @ (y - A @ exact) ** 2) / (w @ (y - w @ y / w.sum()) ** 2)
    reference = solve_least_squares_reference(problem)
    assert get_parameters(reference) == [float(value) for value in exact]
    assert reference.r2 == float(r2)


@seeded_settings
@given(generate_problems([Model("lasso", 0.05, 1.0), Model("elastic-net", 0.5, 0.25)]))
def test_l1_solutions_meet_the_optimality_conditions_in_rationals(problem):
    G, c, _, _, w = build_normal_equations(problem)
    alpha, ratio = Fraction(problem.model.alpha), Fraction(problem.model.l1_ratio)
    l1, l2 = alpha * ratio * w.sum(), alpha * (1 - ratio) * w.sum()
    actual = np.array(get_parameters(solve_least_squares_reference(problem)))
    penalized = np.arange(len(G)) >= problem.intercept
    G = G + np.diag(penalized * l2)
    active, signs = (actual != 0) | ~penalized, np.sign(actual).astype(int) * penalized
    exact = to_fractions(np.zeros(len(G)))
    exact[active] = solve_by_elimination(G[np.ix_(active, active)], (c - l1 * signs)[active])
    assert actual.tolist() == [float(value) for value in exact]
    assert all(abs(gradient) <= l1 for gradient in (c - G @ exact)[~active])


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_the_gram_matrix_is_exact_across_blocks_and_magnitudes(weighted, order, monkeypatch):
    monkeypatch.setattr("regbench.reference.gram._CHUNK_ROWS", 14_000)
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(0, 8, 16_000), np.full(16_000, 2 - 2**-52)]).copy(order)
    weights = rng.lognormal(0, 4, 16_000) if weighted else None
    problem = build_problem(X, rng.normal(size=16_000), weights=weights)
    columns = to_fractions(np.column_stack([X, problem.y, np.ones(16_000)]))
    expected = (columns.T * (to_fractions(weights) if weighted else 1)) @ columns
    gram = compute_exact_gram(problem.X, problem.y, weights)
    scale = np.array([Fraction(2) ** exponent for exponent in gram.exponents.tolist()])
    assert (
        gram.get_rows(slice(None)) * np.outer(scale, scale) * Fraction(2) ** gram.shift == expected
    ).all()


def test_a_total_computed_in_floating_point_is_dependent_and_names_only_its_parts():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(100, 1, (3, 200))
    y = a + c + rng.normal(size=200)
    reference = solve_arrays(np.column_stack([a, b, c, 0.1 * a + b]), y)
    assert reference.rank == 4
    assert reference.dependent.tolist() == [0, 1, 3]
    assert reference.r2 == pytest.approx(solve_arrays(np.column_stack([a, b, c]), y).r2)


def test_nearly_equal_columns_are_independent():
    a, noise = np.random.default_rng(0).normal(size=(2, 50))
    reference = solve_arrays(np.column_stack([a, a + 1e-13 * noise]), a)
    assert reference.rank == 3
    assert reference.coef.tolist() == [1, 0]
    assert reference.sse == 0


def test_a_lasso_on_equal_columns_is_not_unique():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 50))
    problem = build_problem(np.column_stack([a, b, a]), a + b + noise, model=Model("lasso", 0.1, 1))
    assert solve_least_squares_reference(problem).dependent.tolist() == [0, 2]


@pytest.mark.parametrize("scale", [1e150, 1e-150])
def test_extreme_magnitudes_are_solved_exactly(scale):
    x = np.arange(1.0, 9) * 2.0 ** round(np.log2(scale))
    reference = solve_arrays(x[:, None], 3 * x)
    assert get_parameters(reference) == [0, 3]
    assert reference.r2 == 1


def test_one_row_gives_only_an_intercept():
    reference = solve_arrays([[2.0, 3.0]], [5.0])
    assert reference.intercept == 5
    assert reference.rank == 1
    assert reference.r2 is None


def test_standard_errors_and_condition_match_the_textbook_formulas():
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, 2, (40, 3)), rng.normal(size=40)
    A, reference = (
        np.column_stack([np.ones(40), X]),
        solve_least_squares_reference(build_problem(X, y)),
    )
    expected = np.sqrt(np.linalg.inv(A.T @ A).diagonal() * reference.sse / 36)
    np.testing.assert_allclose(
        reference.factorization.covariance.compute_stderr("nonrobust"), expected, rtol=1e-12
    )
    np.testing.assert_allclose(reference.vif, np.linalg.inv(np.corrcoef(X.T)).diagonal())
    assert reference.condition == pytest.approx(np.linalg.cond(A))
