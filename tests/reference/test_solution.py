from dataclasses import replace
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
    model = replace(model, standardize=bool(model.alpha) and draw(st.booleans()))
    offset_size = draw(st.sampled_from([0, 0, 1e-200, 1e-9, 1, 1e9]))
    offset = offset_size * rng.normal(size=row_count) if offset_size else None
    fields = {"weights": weights, "intercept": draw(st.booleans()), "offset": offset}
    return build_problem(X, y, model=model, **fields)


def get_exact_scales(problem):
    """Return each parameter's penalty scale; 0 for the intercept."""
    return to_fractions(np.append([0.0] * problem.intercept, problem.penalty_scales))


def build_normal_equations(problem):
    ones = np.ones((len(problem.y), int(problem.intercept)))
    A, y = to_fractions(np.hstack([ones, problem.X])), to_fractions(problem.y)
    y -= to_fractions(problem.row_offsets)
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
    G += np.diag(Fraction(problem.model.alpha) * get_exact_scales(problem) ** 2)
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
    scales = get_exact_scales(problem)
    G, l1 = G + np.diag(l2 * scales**2), l1 * scales
    active, signs = (actual != 0) | ~penalized, np.sign(actual).astype(int) * penalized
    exact = to_fractions(np.zeros(len(G)))
    exact[active] = solve_by_elimination(G[np.ix_(active, active)], (c - l1 * signs)[active])
    assert actual.tolist() == [float(value) for value in exact]
    assert (np.abs(c - G @ exact) <= l1)[~active].all()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(12, 140), (150, 135)])
@pytest.mark.parametrize(
    "model", [Model("ridge", 0.3, standardize=True), Model("lasso", 0.3, 1.0, standardize=True)]
)
def test_large_standardized_problems_with_an_offset_are_stationary(model, shape, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, shape) * 10.0 ** rng.integers(-30, 30, shape[1])
    X[:, 1] = 3.0
    y, offset = X[:, 0] / X[:, 0].std() + rng.normal(size=len(X)), rng.normal(size=len(X))
    weights = rng.lognormal(size=len(X))
    problem = build_problem(X, y, weights=weights, offset=offset, model=model, intercept=intercept)
    reference = solve_least_squares_reference(problem)
    residuals = y - offset - reference.intercept - X @ reference.coef
    scales, penalty = problem.penalty_scales, model.penalty.to_sum(weights.sum())
    effects = reference.coef * scales
    descent = (weights * residuals) @ X / scales - penalty.l2 * effects
    assert np.abs(descent).max() <= penalty.l1 + 1e-11
    assert np.abs(descent - penalty.l1 * np.sign(effects))[effects != 0].max() < 1e-11
    assert reference.compute_residuals(problem) == pytest.approx(residuals, abs=1e-12)
    assert reference.predict(problem) == pytest.approx(y - residuals, abs=1e-12)


def test_the_dual_ridge_solution_rounds_as_the_primal_one_does(monkeypatch):
    rng = np.random.default_rng(1)
    X = rng.normal(3, 1, (9, 130)) * rng.lognormal(0, 5, 130)
    fields = {"offset": rng.normal(size=9), "model": Model("ridge", 0.3, standardize=True)}
    problem = build_problem(X, rng.normal(size=9), **fields)
    dual = solve_least_squares_reference(problem)
    monkeypatch.setattr("regbench.reference.solution.MIN_DUAL_PENALTY", np.inf)
    assert get_parameters(dual) == get_parameters(solve_least_squares_reference(problem))


def test_held_out_scores_add_the_offset_to_the_predictions():
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(40, 2)), rng.normal(0, 5, 40)
    problem = build_problem(X, X[:, 0] + offset + rng.normal(size=40), offset=offset)
    reference = solve_least_squares_reference(problem.split_test_rows(0.25, seed=0))
    test = reference.problem.test
    residuals = test.y - test.offset - reference.intercept - test.X @ reference.coef
    assert reference.test.r2 == pytest.approx(1 - np.mean(residuals**2) / test.y.var())


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_the_gram_matrix_is_exact_across_blocks_and_magnitudes(weighted, order, monkeypatch):
    monkeypatch.setattr("regbench.reference.gram._TALL_CHUNK_ROWS", 14_000)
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
