import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.datasets.suites import nist
from regbench.evaluation.summary import compute_summary
from regbench.inputs.problem import Problem
from regbench.inputs.selection import Selection
from regbench.protocol import Model
from regbench.reference.glm import solve_glm_reference
from regbench.reference.least_squares import solve_least_squares_reference
from tests.support.factories import make_problem
from tests.support.glm_factories import make_glm_problem


def summarize_problem(problem, **options):
    solve = (
        solve_least_squares_reference
        if problem.model.family.is_least_squares
        else solve_glm_reference
    )
    return compute_summary(problem, solve(problem), **options)


def assert_estimates_match(summary, fit):
    actual = [[e.stderr, e.t, e.p, e.low, e.high] for e in summary.estimates]
    expected = np.c_[fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()]
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.slow
@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(20, 200), st.integers(1, 5), st.booleans(), st.booleans(), st.integers(0, 99))
def test_matches_statsmodels(row_count, term_count, intercept, weighted, seed):
    import statsmodels.api as sm
    from scipy import stats

    weights = np.random.default_rng(seed).uniform(0.1, 5, row_count) if weighted else None
    problem = make_problem(row_count, term_count, seed, intercept=intercept, weights=weights)
    design = sm.add_constant(problem.X) if intercept else problem.X
    fit = sm.WLS(problem.y, design, weights=weights if weighted else 1.0).fit()
    summary = summarize_problem(problem)
    assert_estimates_match(summary, fit)
    jarque_bera, jarque_bera_p, skew, kurtosis = sm.stats.jarque_bera(fit.wresid)
    omnibus = stats.normaltest(fit.wresid)
    expected = {
        "df_model": fit.df_model,
        "df_resid": fit.df_resid,
        "sigma": fit.scale**0.5,
        "adjusted_r2": fit.rsquared_adj,
        "f": fit.fvalue,
        "f_p": fit.f_pvalue,
        "log_likelihood": fit.llf,
        "aic": fit.aic,
        "bic": fit.bic,
        "condition": fit.condition_number,
        "durbin_watson": sm.stats.durbin_watson(fit.wresid),
        "omnibus": omnibus.statistic,
        "omnibus_p": omnibus.pvalue,
        "jarque_bera": jarque_bera,
        "jarque_bera_p": jarque_bera_p,
        "skew": skew,
        "kurtosis": kurtosis,
    }
    assert {name: getattr(summary, name) for name in expected} == pytest.approx(expected, rel=1e-8)


def test_advertising_matches_the_published_figures(data_dir):
    table = np.genfromtxt(data_dir / "Advertising.csv", delimiter=",", skip_header=1)[:, -4:]
    summary = summarize_problem(
        Problem("advertising", table[:, :3], table[:, 3], ("TV", "Radio", "Paper"))
    )
    assert [round(e.stderr, 3) for e in summary.estimates] == [0.312, 0.001, 0.009, 0.006]
    assert [round(e.t, 3) for e in summary.estimates] == [9.422, 32.809, 21.893, -0.177]
    assert [round(value, 1) for value in (summary.f, summary.aic, summary.bic)] == [
        570.3,
        780.4,
        793.6,
    ]
    assert f"{summary.f_p:.2e}" == "1.58e-96"
    assert round(summary.log_likelihood, 2) == -386.18
    values = (
        summary.adjusted_r2,
        summary.omnibus,
        summary.durbin_watson,
        summary.jarque_bera,
        summary.skew,
    )
    assert [round(value, 3) for value in values] == [0.896, 60.414, 2.084, 151.241, -1.327]
    assert round(summary.kurtosis, 3) == 6.332
    assert round(summary.condition) == 454


NIST_NAMES = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]


@pytest.mark.parametrize("name", NIST_NAMES + [f"Wampler{number}" for number in range(1, 6)])
def test_matches_nists_certified_values(data_dir, name):
    header = (data_dir / "nist" / f"{name}.dat").read_text()
    suite = nist.SUITE
    (dataset,) = (suite[key] for key in suite if key.endswith(name.lower()))
    summary = summarize_problem(dataset.load(Selection()))
    certified = [float(value) for value in re.findall(r"^ +B\d+ +\S+ +(\S+)", header, re.M)]
    # Rounding Filip's inputs to float64 leaves under 8 digits; Wampler 1 and 2 are perfect fits.
    tolerance = {"rel": 1e-7 if name == "Filip" else 1e-11, "abs": 1e-13 * (not any(certified))}
    assert [e.stderr for e in summary.estimates] == pytest.approx(certified, **tolerance)
    if any(certified):
        f = re.search(r"^Regression +\d+ +\S+ +\S+ +(\S+)", header, re.M)[1]
        assert summary.f == pytest.approx(float(f), **tolerance)


def test_an_offset_as_large_as_unix_time_changes_no_inference_on_the_slope():
    problem = make_problem(term_count=1)
    problem = replace(problem, X=np.round(problem.X * 100))
    summary, shifted = (
        summarize_problem(problem),
        summarize_problem(replace(problem, X=problem.X + 1.7e9)),
    )
    assert shifted.estimates[1].t == pytest.approx(summary.estimates[1].t, rel=1e-12)
    assert shifted.durbin_watson == pytest.approx(summary.durbin_watson, rel=1e-12)


def test_dependent_terms_have_no_inference_and_use_no_degree_of_freedom():
    problem = make_problem()
    X = np.c_[problem.X, problem.X[:, 0] * 2]
    summary, full_rank = (
        summarize_problem(replace(problem, X=X, terms=tuple("abcd"))),
        summarize_problem(problem),
    )
    assert [e.t is None for e in summary.estimates] == [False, True, False, False, True]
    assert summary.df_model == 3
    assert summary.condition is None
    assert summary.f == pytest.approx(full_rank.f)
    assert summary.aic == pytest.approx(full_rank.aic)


@pytest.mark.parametrize("slope", [2.0, 0.1, 0.0])
def test_rounding_noise_of_a_perfect_fit_is_not_described(slope):
    x = np.arange(30.0)
    summary = summarize_problem(Problem("perfect", x[:, None], slope * x + 1, ("x",)))
    assert summary.skew is None
    assert summary.durbin_watson is None
    assert summary.omnibus is None


def test_statistics_are_undefined_without_residual_degrees_of_freedom():
    summary = summarize_problem(make_problem(row_count=6, term_count=9))
    assert summary.df_resid == 0
    assert summary.sigma is None
    assert summary.f is None
    assert summary.estimates[1].p is None


def test_penalized_models_and_tiny_private_tables_have_no_summary():
    assert summarize_problem(make_problem(model=Model("ridge", 1.0))) is None
    assert summarize_problem(make_problem(row_count=5, term_count=1)) is None
    assert summarize_problem(make_problem(row_count=5, term_count=1), points=True).df_resid == 3


@pytest.mark.slow
@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3", "cluster"])
@pytest.mark.parametrize("intercept", [True, False])
def test_robust_summary_matches_statsmodels(cov_type, intercept):
    import statsmodels.api as sm

    clusters, weights = np.arange(60)[:, None] % 12, np.linspace(1, 4, 60)
    problem = make_problem(intercept=intercept, weights=weights, clusters=clusters)
    options = {"groups": clusters[:, 0]} if cov_type == "cluster" else {}
    model = sm.WLS(problem.y, sm.add_constant(problem.X) if intercept else problem.X, weights)
    fit = model.fit(cov_type=cov_type, cov_kwds=options, use_t=True)
    summary = summarize_problem(problem, cov_type=cov_type)
    assert_estimates_match(summary, fit)
    assert summary.f == pytest.approx(fit.fvalue, rel=1e-10)
    assert summary.f_p == pytest.approx(fit.f_pvalue, rel=1e-8, abs=0)
    assert summary.cov_type == cov_type
    assert summary.cluster_counts == ((12,) if cov_type == "cluster" else ())
    assert summary.df_inference == (11 if cov_type == "cluster" else summary.df_resid)


def test_fewer_clusters_than_slopes_give_no_f_statistic():
    summary = summarize_problem(
        make_problem(clusters=np.arange(60)[:, None] % 3), cov_type="cluster"
    )
    assert summary.f is None
    assert summary.estimates[1].stderr > 0


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_glm_summary_matches_statsmodels(kind):
    import statsmodels.api as sm
    from scipy import stats

    problem = make_glm_problem(kind, offset=np.linspace(-1, 1, 80))
    family = sm.families.Poisson() if kind == "poisson" else sm.families.Binomial()
    model = sm.GLM(problem.y, sm.add_constant(problem.X), family, problem.offset)
    fit = model.fit(model.fit(tol=1e-13).params)
    summary = summarize_problem(problem)
    assert_estimates_match(summary, fit)
    expected = {
        "log_likelihood": fit.llf,
        "aic": fit.aic,
        "bic": fit.bic_llf,
        "deviance": fit.deviance,
        "null_deviance": fit.null_deviance,
        "pearson_chi2": fit.pearson_chi2,
        "lr_p": stats.chi2.sf(fit.null_deviance - fit.deviance, 3),
    }
    assert {name: getattr(summary, name) for name in expected} == pytest.approx(expected, 1e-8, 0)
    assert summary.distribution == "normal"
    assert summary.sigma is None
