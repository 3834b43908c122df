from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.problem import encode_clusters
from regbench.inputs.request import Request
from regbench.protocol import Fit
from regbench.reports.content import findings, text
from regbench.results.schema import select_format_version
from regbench.runner.verification import judge_answer
from tests.support.panels import expand_indicators, make_panel


def judge_fit(problem, fit, dtype="float64", **options):
    evaluator = ProblemEvaluator(problem, Request(**options))
    return evaluator.judge_fits(("library", "cpu", dtype), [fit])


def fit_exactly(problem, cov_type="nonrobust"):
    reference = ProblemEvaluator(problem, Request()).reference
    stderr = reference.factorization.covariance.compute_stderr(cov_type)
    return Fit(0.0, reference.coef[:2], stderr=stderr[problem.intercept :][:2])


def subtract_means(data, codes):
    return data - np.array([(np.bincount(codes, x) / np.bincount(codes))[codes] for x in data.T]).T


def fit_demeaned(problem, sweep_count):
    data = np.column_stack([problem.X, problem.y])
    for codes in list(problem.absorbed.T) * sweep_count:
        data = subtract_means(data, codes)
    return Fit(0.0, np.linalg.lstsq(data[:, :2], data[:, 2])[0])


@pytest.mark.parametrize("kind", ["ols", "poisson"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
def test_indicator_regression_agrees_and_wrong_stderr_does_not(kind, cov_type):
    problem = make_panel("disconnected", kind, weighted=True, offset=True)
    fit = replace(fit_exactly(expand_indicators(problem), cov_type), intercept=3.0)
    assert judge_fit(problem, fit, cov_type=cov_type).verdict == "agree"
    result = judge_fit(problem, replace(fit, stderr=fit.stderr * [1, 1.01]), cov_type=cov_type)
    assert (result.verdict, result.cause_kind) == ("disagree", "standard-errors")


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
def test_ignoring_the_absorbed_degrees_of_freedom_is_wrong(cov_type):
    problem = replace(make_panel("one-way"), clusters=np.arange(240)[:, None] % 23)
    data = subtract_means(np.column_stack([problem.X, problem.y]), problem.absorbed[:, 0])
    demeaned = replace(problem, X=data[:, :2], y=data[:, 2], absorbed=None)
    result = judge_fit(problem, fit_exactly(demeaned, cov_type), cov_type=cov_type)
    assert result.verdict == "disagree"
    assert "without the 30 absorbed parameters" in result.cause


@pytest.mark.parametrize("kind", ["ols", "poisson"])
@pytest.mark.parametrize(
    ("changes", "cause_kind", "phrase"),
    [
        ({"absorbed": None, "intercept": True}, "effects-ignored", "pooled"),
        ({"absorbed": [0, 2]}, "effects-ignored", "only 'f' and 'h'"),
        ({"weights": None}, "weights-ignored", "without the weights"),
        ({"offset": None}, "offset-ignored", "without the offset"),
    ],
)
def test_names_the_omitted_part(kind, changes, cause_kind, phrase):
    problem = make_panel("three-way", kind, weighted=True, offset=True)
    if changes.get("absorbed"):
        changes = {"absorbed": problem.absorbed[:, changes["absorbed"]]}
    result = judge_fit(problem, fit_exactly(replace(problem, **changes)))
    assert (result.verdict, result.cause_kind) == ("disagree", cause_kind)
    assert phrase in result.cause


@pytest.mark.parametrize(("sweep_count", "phrase"), [(1, "in one pass"), (12, "after 12 passes")])
def test_names_incomplete_demeaning(sweep_count, phrase):
    problem = make_panel("chain")
    assert phrase in judge_fit(problem, fit_demeaned(problem, sweep_count)).cause


@pytest.mark.parametrize("seed", range(4))
def test_states_no_cause_for_a_random_error(seed):
    problem = make_panel(seed=seed, weighted=True)
    errors = np.random.default_rng(seed).normal(size=2) * 10.0 ** -(seed + 1)
    result = judge_fit(problem, Fit(0.0, fit_exactly(problem).coef + errors))
    assert (result.verdict, result.cause_kind) == ("disagree", "unknown")


@pytest.mark.parametrize("value", [np.nan, 0.0, 1e13])
@pytest.mark.parametrize("kind", ["ols", "poisson"])
def test_an_absorbed_term_is_not_judged_but_the_others_are(kind, value):
    problem = make_panel(kind=kind)
    exact = fit_exactly(problem)
    X = np.column_stack([problem.X, np.sin(problem.absorbed[:, 0])])
    problem = replace(problem, X=X, terms=("a", "b", "c"))
    fit = Fit(0.0, np.append(exact.coef, value), stderr=np.append(exact.stderr, np.nan))
    result = judge_fit(problem, fit)
    assert (result.verdict, result.stderr_digits > 12) == ("agree", True)
    assert judge_fit(problem, replace(fit, coef=fit.coef * [1, np.nan, 1])).verdict == "disagree"
    assert judge_fit(problem, replace(fit, coef=fit.coef * 1.000001)).verdict == "disagree"
    assert judge_fit(problem, replace(fit, stderr=fit.stderr * 1.2)).verdict == "disagree"


def test_accepts_the_within_and_the_overall_r2_only():
    problem = make_panel()
    fit = fit_exactly(problem)
    for fitted_problem in (problem, expand_indicators(problem)):
        r2 = ProblemEvaluator(fitted_problem, Request()).reference.r2
        assert judge_fit(problem, replace(fit, r2=r2)).verdict == "agree"
        assert judge_fit(problem, replace(fit, r2=r2 + 1e-3)).cause_kind == "reported-r2"


def test_rounding_of_large_group_means_is_limited():
    problem = make_panel("one-way")
    problem = replace(problem, X=problem.X + 1e6 * np.sin(problem.absorbed))
    fit = Fit(0.0, fit_exactly(replace(problem, X=problem.X.astype("float32").astype(float))).coef)
    assert judge_fit(problem, fit, "float32").verdict == "limited"
    assert judge_fit(problem, fit).verdict == "disagree"
    assert judge_fit(problem, replace(fit, coef=2 * fit.coef), "float32").verdict == "disagree"


@pytest.mark.parametrize("kind", ["ols", "poisson"])
def test_sparse_terms_are_judged_like_dense_ones(kind):
    problem = make_panel(kind=kind)
    fit, problem = fit_exactly(problem), replace(problem, X=csr_array(problem.X))
    assert judge_fit(problem, fit).verdict == "agree"
    assert judge_fit(problem, replace(fit, coef=2 * fit.coef)).cause_kind == "unknown"


def test_a_saturated_panel_has_slopes_and_no_standard_errors():
    problem = make_panel(row_count=8)
    problem = replace(problem, absorbed=encode_clusters([[0, 0, 0, 1, 2, 3, 4, 5]]))
    fit = replace(fit_demeaned(problem, 1), stderr=np.ones(2))
    result = judge_fit(replace(problem, absorbed_names=("f",)), fit)
    assert (result.verdict, result.unjudged) == ("agree", ("standard errors",))


def test_results_record_and_describe_the_factors():
    problem = make_panel("disconnected")
    results = judge_answer(Request(), problem, "library", "float64", fit_exactly(problem))
    (saved,) = results.problems
    assert select_format_version([saved]) == 2
    assert saved.reference.fixed_effects.level_counts == (30, 27)
    assert (saved.summary.df_model, saved.summary.df_resid) == (2, 240 - 2 - 54)
    assert text.format_formula(saved) == "y ~ a + b | f + g"
    assert "g (27 levels), with 54 free parameters" in findings.collect_problem_notes(saved)[0]


@pytest.mark.parametrize(
    ("layout", "kind", "cov_type", "error", "verdict"),
    [
        ("two-way", "ols", "cluster", 1e-7, "agree"),
        ("two-way", "ols", "cluster", 1e-5, "disagree"),
        ("two-way", "ols", "nonrobust", 1e-7, "disagree"),
        ("one-way", "ols", "cluster", 1e-7, "disagree"),
        ("two-way", "poisson", "cluster", 3e-4, "agree"),
        ("two-way", "poisson", "cluster", 3e-3, "disagree"),
    ],
)
def test_stderr_may_have_the_error_of_iterative_demeaning(layout, kind, cov_type, error, verdict):
    problem = make_panel(layout, kind)
    fit = fit_exactly(expand_indicators(problem), cov_type)
    fit = replace(fit, stderr=fit.stderr * [1 + error, 1 - error])
    assert judge_fit(problem, fit, cov_type=cov_type).verdict == verdict


def test_the_nearest_convention_is_named_if_several_are_within_the_tolerance():
    problem = make_panel("one-way", "poisson", row_count=2000)
    fit = fit_exactly(problem, "HC0")
    fit = replace(fit, stderr=fit.stderr * (np.sqrt(2000 / 1999) + 1e-6))
    assert "n/(n − 1)" in " ".join(judge_fit(problem, fit, cov_type="HC0").notes)
