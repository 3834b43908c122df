import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.evaluation.profile import compute_profile
from regbench.reference.glm import solve_glm_reference
from regbench.reference.least_squares import solve_least_squares_reference
from regbench.results.statistics import MIN_GROUP_SIZE, ColumnProfile
from tests.support.factories import make_problem
from tests.support.glm_factories import make_glm_problem


def make_ordered_problem(row_count=201, term_count=3, **fields):
    """The last term has the largest effect."""
    generator = np.random.default_rng(0)
    X = generator.normal(5, 2, (row_count, term_count))
    y = X @ np.arange(1, term_count + 1) + generator.normal(size=row_count)
    return make_problem(row_count, term_count, X=X, y=y, **fields)


def profile_problem(problem, points=False):
    return compute_profile(problem, solve_least_squares_reference(problem), points)


def list_floats(profile):
    floats = []
    json.loads(
        json.dumps(asdict(profile), allow_nan=False), parse_float=lambda f: floats.append(float(f))
    )
    return floats


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_statistics_match_numpy(intercept, weighted):
    weights = np.linspace(1, 3, 201) if weighted else None
    problem = make_ordered_problem(intercept=intercept, weights=weights)
    profile = profile_problem(problem, points=True)
    assert [term.name for term in profile.terms] == ["x2", "x1", "x0"]
    table = np.c_[problem.y, problem.X[:, ::-1]]
    covariance = np.cov(table.T, aweights=weights, ddof=0) * 201 / 200
    sd = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(profile.correlations, covariance / sd / sd[:, None], atol=1e-4)
    for column, values, std in zip((profile.target, *profile.terms), table.T, sd, strict=True):
        assert column.mean == pytest.approx(np.average(values, 0, weights))
        assert column.sd == pytest.approx(std)
        five_number_summary = (column.minimum, *column.quartiles, column.maximum)
        assert five_number_summary == pytest.approx(np.percentile(values, [0, 25, 50, 75, 100]))
        histogram = column.histogram
        edges = histogram.start + histogram.step * np.arange(len(histogram.counts) + 1)
        assert list(histogram.counts) == np.histogram(values, edges)[0].tolist()
        assert histogram.hidden == 0
    assert 1 - profile.sse / profile.sst == pytest.approx(solve_least_squares_reference(problem).r2)
    actual = np.array(profile.actual.x) + profile.residuals.y
    np.testing.assert_allclose(np.sort(actual), np.sort(problem.y), atol=0.02)


@pytest.mark.parametrize("row_count", [10, 11, 25, 201, 3001])
def test_a_private_table_shows_no_cell(row_count):
    problem = make_ordered_problem(row_count)
    cells = np.append(problem.X, problem.y)
    profile = profile_problem(problem)
    assert not np.isin(cells, list_floats(profile)).any()
    assert np.isin(cells, list_floats(profile_problem(problem, points=True))).any()
    assert 0 < len(profile.actual.x) == len(profile.actual.spread) <= row_count // MIN_GROUP_SIZE


@pytest.mark.parametrize("row_count", [25, 201, 3001])
def test_private_histograms_hide_exactly_the_small_bins(row_count):
    problem = make_ordered_problem(row_count)
    profile = profile_problem(problem)
    columns = dict(zip((*problem.terms, "y"), (*problem.X.T, problem.y), strict=True))
    for column in (profile.target, *profile.terms):
        histogram = column.histogram
        edges = histogram.start + histogram.step * np.arange(len(histogram.counts) + 1)
        counts = np.histogram(columns[column.name], edges)[0]
        assert list(histogram.counts) == np.where(counts < MIN_GROUP_SIZE, 0, counts).tolist()
        assert sum(histogram.counts) + histogram.hidden == row_count
        assert histogram.hidden < row_count / 2


def test_a_sparse_bin_between_two_modes_is_hidden():
    x = np.repeat([0.0, 1.0, 2.0], [100, MIN_GROUP_SIZE - 1, 97])
    histogram = (
        profile_problem(replace(make_ordered_problem(term_count=1), X=x[:, None]))
        .terms[0]
        .histogram
    )
    assert histogram.counts == (100, 0, 97)
    assert histogram.hidden == MIN_GROUP_SIZE - 1


def test_groups_keep_a_category_together_and_merge_a_rare_one():
    problem = make_ordered_problem(100, 1)
    x = np.repeat([0.0, 1.0, 2.0], [50, 47, 3])
    groups = profile_problem(replace(problem, X=x[:, None])).terms[0].scatter
    assert groups.x == pytest.approx([0, x[50:].mean()], abs=1e-3)
    assert groups.y == pytest.approx([problem.y[:50].mean(), problem.y[50:].mean()], abs=1e-3)


@pytest.mark.parametrize(
    "problem", [make_ordered_problem(9), make_ordered_problem(50, weights=np.r_[1e6, np.ones(49)])]
)
def test_a_table_with_too_few_effective_rows_is_not_described(problem):
    assert list_floats(profile_problem(problem)) == []
    assert profile_problem(problem, points=True).target.mean is not None
    assert profile_problem(replace(problem, private=False)).target.mean is not None


@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 201)])
@pytest.mark.parametrize("row_count", [1, 2, 4, 197])
def test_a_category_of_a_few_rows_is_withheld(weights, row_count):
    problem = make_ordered_problem(weights=weights)
    problem.X[:, 0] = np.arange(201) < row_count
    profile = profile_problem(problem)
    assert profile.terms[-1] == ColumnProfile("x0")
    assert set(profile.correlations[-1]) == {None}
    assert profile.terms[0].correlation > 0.5


def test_a_target_that_one_row_dominates_is_withheld():
    problem = make_ordered_problem()
    problem.y[3] = 1e9
    profile = profile_problem(problem)
    assert profile.target == ColumnProfile("y")
    assert profile.actual is None
    assert profile.residuals is None
    assert {term.correlation for term in profile.terms} == {None}
    assert {term.scatter for term in profile.terms} == {None}
    assert (profile.sst, profile.sse) == (None, None)


@pytest.mark.parametrize("points", [True, False])
def test_size_does_not_grow_with_rows(points):
    small, large = (
        len(list_floats(profile_problem(make_ordered_problem(row_count), points)))
        for row_count in (2_000, 100_000)
    )
    assert large < 1.1 * small


def test_a_wide_table_keeps_its_most_correlated_terms():
    problem = make_ordered_problem(300, 210)
    profile = profile_problem(replace(problem, y=problem.X[:, 205] + problem.y / 1e4))
    assert profile.terms[0].name == "x205"
    assert len(profile.terms) == 200
    assert len(profile.correlations) == 21
    assert sum(term.scatter is not None for term in profile.terms) == 20


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    row_count=st.integers(1, 40),
    scale=st.sampled_from([0, 1e-300, 1e-150, 1e-9, 1, 1e150]),
    offset=st.sampled_from([0, 1, 1e15]),
    intercept=st.booleans(),
    points=st.booleans(),
)
def test_extreme_columns_give_strict_json(row_count, scale, offset, intercept, points):
    problem = make_ordered_problem(row_count, intercept=intercept)
    problem = replace(problem, X=problem.X * scale + offset, y=problem.y * scale + offset)
    assert np.isfinite(list_floats(profile_problem(problem, points))).all()


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
@pytest.mark.parametrize("points", [True, False])
def test_glm_profile_plots_the_target_against_the_fitted_mean(kind, points):
    problem = make_glm_problem(kind, 240, offset=np.linspace(-1, 1, 240))
    reference = solve_glm_reference(problem)
    profile = compute_profile(problem, reference, points)
    assert profile.sse is None
    assert profile.target.mean == pytest.approx(problem.y.mean())
    assert len(profile.actual.x) == (240 if points and kind == "poisson" else 24)
    # The score equation of the intercept makes the mean prediction equal the mean target.
    assert np.mean(profile.actual.x) == pytest.approx(problem.y.mean(), abs=1e-2)
    np.testing.assert_allclose(
        np.add(profile.actual.x, profile.residuals.y), profile.actual.y, atol=0.02
    )
