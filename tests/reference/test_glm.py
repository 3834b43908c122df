from dataclasses import replace
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.errors import InputError
from regbench.reference import certification, double_double
from regbench.reference.glm import solve_glm_reference
from tests.support.glm_factories import make_glm_problem

both_families = pytest.mark.parametrize("kind", ["logistic", "poisson"])
to_mpf = np.vectorize(mpmath.mpf, otypes=[object])


def get_parameters(reference):
    return reference.parameters.tolist()


def compute_stderr(reference):
    return reference.factorization.covariance.compute_stderr("nonrobust")


@mpmath.workdps(100)
def solve_with_mpmath(problem, start):
    """Newton's method at 100 digits. By strict convexity, `start` cannot bias the result."""
    row_count, ones = len(problem.y), int(problem.intercept)
    design, y = to_mpf(np.c_[np.ones((row_count, ones)), problem.X]), to_mpf(problem.y)
    weights = to_mpf(np.ones(row_count) if problem.weights is None else problem.weights)
    offset = to_mpf(np.zeros(row_count) if problem.offset is None else problem.offset)
    penalty = to_mpf(problem.model.alpha * (np.arange(design.shape[1]) >= ones))
    parameters = to_mpf(start)
    for _ in range(20):
        mean = variance = np.vectorize(mpmath.exp)(design @ parameters + offset)
        if problem.model.kind == "logistic":
            mean, variance = mean / (1 + mean), mean / (1 + mean) ** 2
        gradient = design.T @ (weights * (y - mean)) - penalty * parameters
        hessian = (design.T * weights * variance) @ design + np.diag(penalty)
        step = np.array(list(mpmath.lu_solve(hessian.tolist(), gradient.tolist())))
        parameters = parameters + step
        if (abs(step) <= 1e-30 * abs(parameters)).all():
            return [float(value) for value in parameters]
    raise AssertionError("mpmath did not converge")


def assert_matches_mpmath(problem):
    reference = solve_glm_reference(problem)
    actual = get_parameters(reference)
    assert actual == pytest.approx(solve_with_mpmath(problem, actual), rel=1e-15, abs=0)
    assert reference.error_bound < 1e-14


@st.composite
def generate_problems(draw):
    seed = draw(st.integers(0, 2**32))
    generator, term_count = np.random.default_rng(seed), draw(st.integers(1, 3))
    problem = make_glm_problem(
        draw(st.sampled_from(["logistic", "poisson"])),
        row_count=50,
        term_count=term_count,
        seed=seed,
        alpha=draw(st.sampled_from([0.0, 0.0, 1e-3, 5.0])),
        intercept=draw(st.booleans()),
        weights=generator.lognormal(0, 2, 50) if draw(st.booleans()) else None,
        offset=generator.normal(0, 1, 50) if draw(st.booleans()) else None,
    )
    X = problem.X.copy()
    X[:, 1:] = X[:, :1] + X[:, 1:] * 10.0 ** -draw(st.integers(0, 7))
    X = (X + draw(st.sampled_from([0, 1e4]))) * 10.0 ** generator.integers(-6, 7, term_count)
    return replace(problem, X=X)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60)
@given(generate_problems())
def test_solution_matches_mpmath(problem):
    assert_matches_mpmath(problem)


@both_families
@pytest.mark.parametrize("design", ["timestamps", "collinear", "outlier", "tiny", "huge"])
def test_hard_designs_match_mpmath(kind, design):
    problem = make_glm_problem(kind, 40, 2)
    X, y = problem.X.copy(), problem.y.copy()
    if design == "timestamps":
        X[:, 0] = np.round(1.7e15 + 100 * X[:, 0])
    elif design == "collinear":
        X[:, 1] = X[:, 0] + 1e-13 * X[:, 1]
    elif design == "outlier":
        X[0, 0], y[0] = -1e12, 0
    else:
        X *= 1e-20 if design == "tiny" else 1e20
    assert_matches_mpmath(replace(problem, X=X, y=y))


@pytest.mark.parametrize("scale", [1e-9, 1e12])
@pytest.mark.parametrize("intercept", [True, False])
def test_poisson_targets_of_any_size_match_mpmath(scale, intercept):
    problem = make_glm_problem("poisson", 30, 2, intercept=intercept)
    assert_matches_mpmath(replace(problem, y=problem.y * scale))


def test_fractional_logistic_target_matches_mpmath():
    assert_matches_mpmath(make_glm_problem("logistic", 30, 2, y=np.linspace(0, 1, 30)))


@pytest.mark.parametrize("alpha", [1.0, 1e-12])
def test_penalty_gives_separated_classes_an_optimum(alpha):
    problem = make_glm_problem("logistic", 30, 2, alpha=alpha)
    assert_matches_mpmath(replace(problem, y=1.0 * (problem.X[:, 0] > 0.3)))


@pytest.mark.parametrize("overlap", [1e-3, 1e-11])
def test_slightly_overlapping_classes_have_an_optimum(overlap):
    x = np.array([-3, -2, -1, overlap, 0, 1, 2, 3])
    assert_matches_mpmath(make_glm_problem("logistic", X=x[:, None], y=np.repeat([0.0, 1.0], 4)))


@mpmath.workdps(60)
def test_double_double_exp_is_within_its_stated_error():
    high = np.random.default_rng(0).normal(size=600) * np.logspace(-8, 2.2, 600)
    x = to_mpf(high) + to_mpf(high * 2.0**-55)
    actual = sum(map(to_mpf, double_double.compute_exp((high, high * 2.0**-55))))
    errors = abs(actual / np.vectorize(mpmath.exp)(x) - 1)
    assert (errors <= double_double.RELATIVE_ERROR * (1 + abs(high))).all()


@both_families
def test_refinement_corrects_an_inexact_start(kind, monkeypatch):
    problem = make_glm_problem(kind)
    expected = get_parameters(solve_glm_reference(problem))
    start = np.array([Fraction(value + 0.01) for value in expected])
    monkeypatch.setattr("regbench.reference.glm.take_damped_steps", lambda *_: start)
    assert get_parameters(solve_glm_reference(problem)) == expected
    monkeypatch.setattr(certification, "_MAX_STEP_COUNT", 2)
    with pytest.raises(InputError, match="cannot be located to 14 digits"):
        solve_glm_reference(problem)


@pytest.mark.slow
def test_spector_matches_the_published_logit_fit():
    from statsmodels.datasets import spector

    table = spector.load_pandas()
    X, y = table.exog.to_numpy(float), table.endog.to_numpy(float)
    reference = solve_glm_reference(make_glm_problem("logistic", X=X, y=y))
    assert np.round(get_parameters(reference), 4).tolist() == [-13.0213, 2.8261, 0.0952, 2.3787]
    assert compute_stderr(reference).round(3).tolist() == [4.931, 1.263, 0.142, 1.065]
    assert round(reference.log_likelihood, 3) == -12.890
    assert round(reference.r2, 4) == 0.3740


@pytest.mark.slow
def test_randhie_matches_the_stata_fit_that_statsmodels_ships():
    from statsmodels.datasets import randhie
    from statsmodels.discrete.tests.results.results_discrete import RandHIE

    table, expected = randhie.load_pandas(), RandHIE.poisson
    X, y = table.exog.to_numpy(float), table.endog.to_numpy(float)
    reference = solve_glm_reference(make_glm_problem("poisson", X=X, y=y))
    assert [*reference.coef, reference.intercept] == pytest.approx(expected.params, rel=1e-6)
    assert np.roll(compute_stderr(reference), -1) == pytest.approx(expected.bse, rel=1e-6)
    assert reference.log_likelihood == pytest.approx(expected.llf, rel=1e-9)


@both_families
def test_dependent_columns_give_the_fit_of_the_independent_ones(kind):
    problem = make_glm_problem(kind)
    X = np.c_[problem.X, 2 * problem.X[:, 0], np.zeros(80)]
    expected = solve_glm_reference(problem)
    reference = solve_glm_reference(make_glm_problem(kind, X=X))
    assert reference.factorization.rank == 4
    assert reference.dependent.tolist() == [0, 3, 4]
    assert reference.coef.tolist() == [*expected.coef, 0, 0]
    assert np.isnan(compute_stderr(reference)).tolist() == [False, True, False, False, True, True]
    assert compute_stderr(reference)[2:4] == pytest.approx(compute_stderr(expected)[2:], rel=1e-12)


@pytest.mark.parametrize("intercept", [True, False])
def test_design_of_zeros_gives_the_null_model(intercept):
    problem = make_glm_problem("poisson", X=np.zeros((80, 1)), intercept=intercept)
    reference = solve_glm_reference(problem)
    assert reference.intercept == pytest.approx(np.log(problem.y.mean()) * intercept, rel=1e-14)
    assert reference.coef.tolist() == [0]


def test_symmetric_data_give_exact_zeros():
    X, y = np.array([[-1.0], [-1], [1], [1]]), np.array([0.0, 1, 0, 1])
    assert get_parameters(solve_glm_reference(make_glm_problem("logistic", X=X, y=y))) == [0, 0]


def test_penalized_wide_problem_has_a_zero_gradient():
    reference = solve_glm_reference(make_glm_problem("logistic", 20, 140, alpha=0.5))
    scores = (
        reference.compute_residuals(reference.problem) @ np.c_[np.ones(20), reference.problem.X]
    )
    assert scores == pytest.approx(0.5 * np.append(0, reference.coef), rel=0, abs=1e-14)


@both_families
def test_inverse_hessian_factor_inverts_the_mean_hessian(kind):
    reference = solve_glm_reference(make_glm_problem(kind, alpha=2.0))
    design = np.c_[np.ones(80), reference.problem.X]
    hessian = ((design.T * reference.working_weights) @ design + np.diag([0, 2, 2, 2])) / 80
    factor = reference.factorization.inverse_hessian_factor
    np.testing.assert_allclose(factor @ factor.T @ hessian, np.eye(4), atol=1e-13)
    assert reference.factorization.solve_working_problem().coef == pytest.approx(
        reference.coef, rel=1e-13
    )


@both_families
def test_difference_of_another_answer_matches_direct_formulas(kind):
    problem = make_glm_problem(kind, alpha=1.5, offset=np.linspace(-1, 1, 80))
    reference = solve_glm_reference(problem)
    intercept, coef = reference.intercept + 0.1, reference.coef * 0.9
    change = 0.1 + problem.X @ (coef - reference.coef)
    deviance = reference.likelihood.compute_deviance(
        problem.y, intercept + problem.X @ coef + problem.offset
    ).sum()
    excess = deviance - reference.deviance + 1.5 * (coef @ coef - reference.coef @ reference.coef)
    difference = reference.measure_difference(intercept, coef)
    assert difference.center == pytest.approx(change.mean())
    assert difference.fitted == pytest.approx(change.std())
    assert difference.objective == pytest.approx(excess / reference.null_deviance)
    assert difference.r2 == pytest.approx(1 - deviance / reference.null_deviance)
    assert reference.compute_deviance(intercept, coef) == pytest.approx(deviance)


def test_overflowing_answer_has_infinite_deviance():
    reference = solve_glm_reference(make_glm_problem("poisson"))
    assert reference.measure_difference(1e300, reference.coef * 1e300).objective == np.inf


@pytest.mark.slow
@both_families
def test_held_out_scores_match_scikit_learn(kind):
    from scipy import stats
    from sklearn import metrics

    problem = make_glm_problem(kind, weights=np.linspace(1, 3, 80)).split_test_rows(0.3, 0)
    reference, test = solve_glm_reference(problem), problem.test
    arguments = test.y, reference.predict(test)
    if kind == "logistic":
        log_loss = metrics.log_loss(*arguments, sample_weight=test.weights)
        r2 = metrics.d2_log_loss_score(*arguments, sample_weight=test.weights)
    else:
        log_loss = -np.average(stats.poisson.logpmf(*arguments), weights=test.weights)
        r2 = metrics.d2_tweedie_score(*arguments, sample_weight=test.weights, power=1)
    assert reference.test.log_loss == pytest.approx(log_loss, rel=1e-12)
    assert reference.test.r2 == pytest.approx(r2, rel=1e-12)
    assert reference.test.unique


def test_null_deviance_allows_for_a_wide_offset():
    offset = np.linspace(-30, 30, 80)
    problem = make_glm_problem("poisson", offset=offset)
    reference = solve_glm_reference(problem)
    eta = offset + np.log(problem.y.sum() / np.exp(offset).sum())
    expected = reference.likelihood.compute_deviance(problem.y, eta).sum()
    assert reference.null_deviance == pytest.approx(expected, rel=1e-13)


def test_counts_that_span_many_orders_of_magnitude_match_mpmath():
    generator = np.random.default_rng(14)
    X = generator.standard_cauchy((12, 3))
    y = np.round(np.exp(np.minimum(10 * X[:, 0], 22)))
    assert_matches_mpmath(make_glm_problem("poisson", X=X, y=y, alpha=1.0, intercept=False))
