"""Verdicts, reported values, predictions and summaries for each family."""

from dataclasses import replace

import false_verdicts
import numpy as np
import pytest
import statsmodels.api as sm
import verdict_problems

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.evaluation.predictions import judge_predictions
from regbench.fitted.predictions import Prediction
from regbench.inputs.request import Request
from regbench.links import get_link
from regbench.protocol import Fit, Model
from tests.support.family_problems import GLM_MODELS, make_family_problem
from tests.support.judging import build_problem, get_exact_fit, judge_fit

KEY = ("a", "cpu", "float64")
LINKS = sm.families.links
STATSMODELS_FAMILIES = {
    "probit": sm.families.Binomial(LINKS.Probit()),
    "cloglog": sm.families.Binomial(LINKS.CLogLog()),
    "gamma": sm.families.Gamma(LINKS.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.4),
    "negative-binomial": sm.families.NegativeBinomial(alpha=0.5),
}


def fit_statsmodels(problem, name, **options):
    start = get_exact_fit(problem)
    model = sm.GLM(problem.y, sm.add_constant(problem.X), STATSMODELS_FAMILIES[name])
    return model.fit(np.append(start.intercept, start.coef), **options)


def convert_results(results):
    return Fit(results.params[0], results.params[1:], stderr=results.bse, p_values=results.pvalues)


@pytest.mark.parametrize("name", STATSMODELS_FAMILIES)
@pytest.mark.parametrize(("method", "information"), [("IRLS", "expected"), ("newton", "observed")])
def test_information_matrix_is_named(name, method, information):
    problem = make_family_problem(GLM_MODELS[name])
    result = judge_fit(problem, convert_results(fit_statsmodels(problem, name, method=method)))
    assert result.verdict == "agree"
    assert f"The standard errors use the {information} information." in result.notes
    assert result.stderr_digits > 5


@pytest.mark.parametrize("method", ["IRLS", "newton"])
@pytest.mark.parametrize(
    ("scale", "expected_text"),
    [(1.0, "a dispersion of 1"), ("dev", "deviance"), (0.7, "times the right dispersion")],
)
def test_wrong_dispersion_is_named(method, scale, expected_text):
    problem = make_family_problem(Model("gamma"))
    fit = convert_results(fit_statsmodels(problem, "gamma", method=method, scale=scale))
    result = judge_fit(problem, fit, diagnose=True)
    assert (result.verdict, result.cause_kind) == ("disagree", "standard-errors")
    assert expected_text in result.cause


def test_standard_errors_in_another_order_are_named():
    problem = make_family_problem(Model("probit"))
    fit = convert_results(fit_statsmodels(problem, "probit", method="newton"))
    result = judge_fit(problem, replace(fit, stderr=np.roll(fit.stderr, -1)), diagnose=True)
    assert "in another order" in result.cause


@pytest.mark.parametrize("cov_type", ["HC0", "cluster"])
def test_stata_factor_passes_for_a_glm_and_is_named(cov_type):
    clusters = np.arange(150) % 12
    problem = make_family_problem(Model("probit"), clusters=clusters[:, None])
    keywords = {"groups": clusters, "use_correction": False} if cov_type == "cluster" else None
    options = {"method": "newton", "cov_type": cov_type, "cov_kwds": keywords}
    fit = convert_results(fit_statsmodels(problem, "probit", **options))
    count = 12 if cov_type == "cluster" else 150
    fit = replace(fit, stderr=fit.stderr * np.sqrt(count / (count - 1)), p_values=None)
    result = judge_fit(problem, fit, cov_type=cov_type)
    assert result.verdict == "agree"
    assert "observed information, and Stata's small-sample factor" in result.notes[0]
    wrong = replace(fit, stderr=1.002 * fit.stderr)
    assert judge_fit(problem, wrong, cov_type=cov_type).verdict == "disagree"


def test_joint_information_and_pseudo_r2_of_the_discrete_model_pass():
    problem = make_family_problem(Model("negative-binomial"))
    model = sm.NegativeBinomial(problem.y, sm.add_constant(problem.X))
    results = model.fit(model.fit(disp=False).params, method="newton", disp=False)
    intercept, *coef, alpha = results.params
    reported = {"stderr": results.bse[:-1], "theta": 1 / alpha, "r2": results.prsquared}
    result = judge_fit(problem, Fit(intercept, np.array(coef), **reported), rtol=1e-6)
    assert result.verdict == "agree"
    assert "McFadden" in result.notes[0]
    assert "observed information" in result.notes[1]
    summary = ProblemEvaluator(problem, Request()).compute_summary()
    assert (summary.aic, summary.bic) == pytest.approx((results.aic, results.bic))
    assert summary.lr_chi2 == pytest.approx(results.llr, rel=1e-5)


def test_theta_is_judged():
    problem = make_family_problem(Model("negative-binomial"))
    theta = ProblemEvaluator(problem, Request()).problem.model.estimated_theta
    exact, near, far, inverted, undefined = (
        judge_fit(problem, get_exact_fit(problem, theta=value), diagnose=True)
        for value in (theta, 1.01 * theta, 1.5 * theta, 1 / theta, np.nan)
    )
    assert (exact.verdict, exact.notes, exact.theta) == ("agree", (), theta)
    assert near.verdict == "agree"
    assert "The estimate of theta" in near.notes[0]
    assert far.cause_kind == undefined.cause_kind == "reported-statistic"
    assert "1 / theta" in inverted.cause


@pytest.mark.parametrize("name", ["gamma", "tweedie"])
def test_summary_and_joint_distance_use_the_dispersion(name):
    problem = make_family_problem(GLM_MODELS[name])
    expected = fit_statsmodels(problem, name, use_t=True)
    summary = ProblemEvaluator(problem, Request()).compute_summary()
    assert (summary.distribution, summary.df_inference) == ("t", expected.df_resid)
    assert summary.dispersion == pytest.approx(expected.scale)
    assert [e.p for e in summary.estimates] == pytest.approx(expected.pvalues)
    deviance_gain = expected.null_deviance - expected.deviance
    assert summary.lr_chi2 == pytest.approx(deviance_gain / expected.scale)
    error = 0.1 * expected.bse
    parameters = expected.params + error
    result = judge_fit(problem, Fit(parameters[0], parameters[1:]))
    distance = np.sqrt(error @ np.linalg.solve(expected.cov_params(), error))
    assert result.joint_distance == pytest.approx(distance)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize(("error", "expected"), [(1e-10, "agree"), (1e-6, "disagree")])
def test_inverse_link_verdict_does_not_depend_on_the_unit_of_y(unit, error, expected):
    problem = make_family_problem(GLM_MODELS["gamma-inverse"])
    problem = replace(problem, y=problem.y * unit)
    exact = get_exact_fit(problem)
    assert judge_fit(problem, replace(exact, coef=exact.coef * (1 + error))).verdict == expected


def test_gamma_target_without_noise_agrees():
    problem = make_family_problem(Model("gamma"))
    coef = np.array([0.5, 0.0, -0.25, 0.0])
    problem = replace(problem, y=np.exp(1 + problem.X @ coef))
    assert judge_fit(problem, Fit(1.0, coef + 1e-13, stderr=np.full(5, 1e-15))).verdict == "agree"


@pytest.mark.parametrize("model", [Model("gamma"), Model("probit", 2.0, 0.5, standardize=True)])
@pytest.mark.parametrize(("error", "expected"), [(0.002, "close"), (0.5, "disagree")])
def test_close_verdict(model, error, expected):
    problem = make_family_problem(model)
    exact = get_exact_fit(problem)
    fit = replace(exact, coef=exact.coef * (1 + error * np.array([1, -0.7, 0.3, -0.4])))
    evaluator = ProblemEvaluator(problem, Request())
    assert evaluator.judge_fits(KEY, [fit], allow_close=True).verdict == expected


@pytest.mark.parametrize("model", [*GLM_MODELS.values(), Model()], ids=[*GLM_MODELS, "ols"])
def test_predictions_are_judged_through_the_link(model):
    problem = make_family_problem(model, has_offset=True)
    evaluator, fit = ProblemEvaluator(problem, Request()), get_exact_fit(problem)
    result, reference = evaluator.judge_fits(KEY, [fit]), evaluator.describe_reference()
    means = get_link(model.family).apply_inverse(fit.intercept + problem.X @ fit.coef)

    def judge_output(values):
        predictions = [Prediction("predict", values)]
        return judge_predictions(result, fit, predictions, problem, reference, Request()).verdict

    assert judge_output(means) == "agree"
    assert judge_output(means * (1 - 1e-6)) == "disagree"
    if model.family.is_binary:
        assert judge_output(1.0 * (means > 0.5)) == "agree"
        assert judge_output(1.0 * (means > 0.6)) == "disagree"


def test_least_squares_offset_is_subtracted_in_the_profile_and_the_summary():
    problem = make_family_problem(Model(), has_offset=True)
    actual = ProblemEvaluator(problem, Request())
    subtracted = replace(problem, y=problem.y - problem.offset, offset=None)
    expected = ProblemEvaluator(subtracted, Request())
    assert actual.compute_profile().target.histogram == expected.compute_profile().target.histogram
    assert actual.compute_profile().residuals == expected.compute_profile().residuals
    assert actual.compute_summary().f == pytest.approx(expected.compute_summary().f)


@pytest.mark.parametrize("seed", range(2 * len(verdict_problems.FAMILY_MODELS)))
def test_no_false_verdict_in_any_family(seed):
    outcomes = false_verdicts.iter_outcomes(verdict_problems.generate_family_problem(seed), seed)
    assert [outcome for outcome in outcomes if outcome.is_false] == []


def test_outlier_does_not_excuse_an_error_in_float32():
    generator = np.random.default_rng(35)
    x = generator.normal(size=1000)
    y = 1.0 * (generator.normal(size=1000) < 3 * x)
    x[0], y[0] = 4, 0  # its expected information is about 1e-16
    problem = build_problem(x[:, None], y, model=Model("probit"))
    exact = get_exact_fit(problem)
    fit = replace(exact, coef=1.02 * exact.coef)
    assert judge_fit(problem, fit, "float32").verdict == "disagree"
