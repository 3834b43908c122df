from dataclasses import replace

import numpy as np
import pytest

from regbench.errors import InputError
from regbench.evaluation.evaluator import ProblemEvaluator, validate_problem
from regbench.inputs.problem import encode_clusters
from regbench.inputs.request import Request
from regbench.protocol import Model
from regbench.reference import absorbed_projection
from regbench.reference.absorbed_projection import EffectProjector, compute_effect_rank
from tests.support.panels import LAYOUTS, expand_indicators, make_panel


def solve_reference(problem):
    return ProblemEvaluator(problem, Request())


def assert_matches_indicators(problem, equivalent=None):
    evaluator = solve_reference(problem)
    dense = solve_reference(expand_indicators(equivalent or problem))
    actual, expected = evaluator.reference, dense.reference
    error = np.abs(actual.coef - expected.coef[:2]).max() / np.abs(expected.coef[:2]).max()
    assert error <= evaluator.describe_reference().fixed_effects.error_bound
    assert error <= 1e-13
    assert actual.problem.absorbed_rank + 2 == expected.factorization.rank
    for cov_type in ("nonrobust", "HC0", "HC1", "cluster"):
        np.testing.assert_allclose(
            actual.factorization.covariance.compute_stderr(cov_type),
            expected.factorization.covariance.compute_stderr(cov_type)[:2],
            rtol=1e-13,
        )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["ols", "poisson"])
@pytest.mark.parametrize("seed", range(2))
def test_matches_the_dense_reference_with_indicators(layout, kind, seed):
    problem = make_panel(layout, kind, seed, 160, weighted=seed == 1, offset=seed == 1)
    if seed:
        clusters = np.column_stack([problem.clusters, np.arange(160) % 20])
        problem = replace(problem, clusters=clusters)
    assert_matches_indicators(problem)


@pytest.mark.parametrize("layout", ["two-way", "chain", "three-way"])
def test_large_group_means_lose_no_digits(layout):
    problem = make_panel(layout, weighted=True, offset=True)
    X, y, offset = (np.round(v * 1024) / 1024 for v in (problem.X, problem.y, problem.offset))
    problem = replace(problem, X=X, y=y, offset=offset)
    means = np.random.default_rng(1).integers(10**11, size=(2, 240))  # so that each sum is exact
    shift = means[0, problem.absorbed[:, 0]] + means[1, problem.absorbed[:, 1]]
    assert_matches_indicators(replace(problem, X=X + shift[:, None], y=y - shift), problem)


def make_chain(firm_count):
    """Each worker has two rows at one firm, and one at the next."""
    workers = np.repeat(np.arange(firm_count - 1), 3)
    return np.column_stack([workers, workers + np.tile([0, 0, 1], firm_count - 1)])


def test_long_chain_has_its_closed_form_residual():
    codes = make_chain(20_000)  # a tree, so only the repeated rows have a residual
    values = np.random.default_rng(0).normal(size=(len(codes) // 3, 3))
    expected = (values[:, :1] - values[:, 1:2]) / 2 * [1, -1, 0]
    projection = EffectProjector(codes, np.ones(len(codes))).project_column(values.ravel())
    np.testing.assert_allclose(projection.residual, expected.ravel(), atol=1e-14, rtol=0)


def test_stops_if_the_projection_does_not_converge(monkeypatch):
    monkeypatch.setattr(absorbed_projection, "_MAX_FACTOR_CELLS", 0)
    monkeypatch.setattr(absorbed_projection, "_MAX_ITERATIONS", 70)
    problem = replace(make_panel(row_count=600), absorbed=make_chain(201))
    with pytest.raises(InputError, match="too weakly connected"):
        solve_reference(problem)


def test_rank_of_three_large_factors_is_an_upper_bound(monkeypatch):
    codes = make_panel("cohorts").absorbed
    rank, is_exact = compute_effect_rank(codes)
    monkeypatch.setattr(absorbed_projection, "_MAX_FACTOR_CELLS", 0)
    assert is_exact
    assert compute_effect_rank(codes) == (rank + 1, False)


@pytest.mark.parametrize("kind", ["ols", "poisson"])
def test_finds_absorbed_terms_and_dependencies_despite_rounding(kind):
    problem = make_panel(kind=kind)
    level = 1e6 * np.sin(problem.absorbed[:, 0]) + np.cos(problem.absorbed[:, 1])
    X = np.column_stack([problem.X, level, level - problem.X[:, 1]])
    reference = solve_reference(replace(problem, X=X, terms=tuple("abcd"))).describe_reference()
    assert reference.fixed_effects.absorbed_terms == ("c",)
    assert reference.dependent == ("b", "c", "d")
    assert reference.coef[0] == pytest.approx(solve_reference(problem).reference.coef[0], rel=1e-9)


@pytest.mark.parametrize("separator", ["group", "term", "bridge"])
def test_poisson_drops_separated_rows(separator):
    problem = make_panel(kind="poisson")
    workers, firms = problem.absorbed.T
    is_separated = workers < 2 if separator == "group" else np.arange(240) < 10
    if separator == "term":
        X = np.column_stack([problem.X, is_separated * np.linspace(1, 30, 240)])
        problem = replace(problem, X=X, terms=tuple("abc"))
    if separator == "bridge":  # only zeros join two groups of workers and firms, in one direction
        sides = np.where(is_separated, 0, np.arange(240) % 2)
        codes = encode_clusters([workers % 5 * 2 + sides, firms * 2 + sides + is_separated])
        problem = replace(problem, absorbed=codes)
    problem = replace(problem, y=problem.y * ~is_separated)
    evaluator = solve_reference(problem)
    expected = solve_reference(problem.select_rows(~is_separated))
    np.testing.assert_allclose(evaluator.reference.coef, expected.reference.coef, rtol=1e-13)
    assert f"leaves out {is_separated.sum()} row(s)" in evaluator.problem.notes[0]


def test_poisson_resolves_a_count_whose_mean_vanishes():
    rng = np.random.default_rng(51)
    y, X = np.floor(np.exp(rng.normal(size=120) * 5)), rng.standard_cauchy((120, 2))
    problem = replace(make_panel("three-way", "poisson", 51, 120, True, True), X=X, y=y)
    expected = solve_reference(expand_indicators(problem)).reference.coef[:2]
    np.testing.assert_allclose(solve_reference(problem).reference.coef, expected, rtol=1e-12)


def test_poisson_null_deviance_is_that_of_the_effects():
    problem = make_panel(kind="poisson", weighted=True, offset=True)
    dense = expand_indicators(problem)
    effects_only = solve_reference(replace(dense, X=dense.X[:, 2:], terms=dense.terms[2:]))
    actual = solve_reference(problem).reference
    assert actual.null_deviance == pytest.approx(effects_only.reference.deviance, rel=1e-12)


def test_refuses_what_it_cannot_judge():
    problem = make_panel()
    with pytest.raises(InputError, match="absorb every term"):
        solve_reference(replace(problem, X=problem.absorbed.astype(float)))
    with pytest.raises(InputError, match="no penalty"):
        validate_problem(replace(problem, model=Model("ridge", 1.0)))
    with pytest.raises(InputError, match="0 in every fitted row"):
        validate_problem(replace(problem, y=0 * problem.y, model=Model("poisson")))
    with pytest.raises(InputError, match="HC3"):
        ProblemEvaluator(problem, Request(cov_type="HC3"))
