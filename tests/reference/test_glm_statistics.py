"""GLM estimates and statistics against the R and Stata results in statsmodels, and its own fits."""

from dataclasses import replace
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from statsmodels import datasets
from statsmodels.discrete.tests.results import results_count_robust_cluster, results_discrete
from statsmodels.genmod.tests.results import results_glm

from regbench.families import GAMMA, TWEEDIE
from regbench.inputs.problem import Problem
from regbench.protocol import Model
from regbench.reference.families import get_likelihood
from regbench.reference.glm import solve_glm_reference
from tests.support.glm_factories import make_family_problem

EXPECTED, OBSERVED = "expected information", "observed information"
JOINT = "observed information, jointly with θ"


def solve_arrays(model, X, y, **fields):
    X, y = np.asarray(X, float), np.asarray(y, float)
    terms = tuple(map(str, range(X.shape[1])))
    return solve_glm_reference(Problem("p", X, y, terms, model=model, **fields))


def get_conventions(reference, label):
    estimator = dict(reference.iter_covariances())[label]
    return {entry.description: entry.stderr for entry in estimator.iter_conventions()}


def assert_matches_result(reference, result, rtol, label="", description="nonrobust"):
    """`result` has the intercept last, followed by any dispersion parameter."""
    shift, count = -reference.problem.intercept, len(reference.parameters)
    stderr = get_conventions(reference, label)[description]
    assert np.roll(reference.parameters, shift) == pytest.approx(result.params[:count], rel=rtol)
    assert np.roll(stderr, shift) == pytest.approx(result.bse[:count], rel=rtol)


def assert_matches_unconverged_result(
    reference, result, family, rtol=5e-5, description="nonrobust"
):
    """R stops when the deviance changes by 1e-8, so continue from its answer to check the rest."""
    assert_matches_result(reference, result, rtol, EXPECTED, description)
    assert reference.deviance == pytest.approx(result.deviance, rel=3e-7)  # 7 printed digits
    problem = reference.problem
    design = np.c_[problem.X, np.ones((len(problem.y), int(problem.intercept)))]
    fit = sm.GLM(problem.y, design, family).fit(result.params, tol=1e-13, tol_criterion="params")
    assert_matches_result(reference, fit, 1e-10, EXPECTED)


def test_probit_matches_stata():
    table, result = datasets.spector.load_pandas(), results_discrete.Spector.probit
    reference = solve_arrays(Model("probit"), table.exog, table.endog)
    assert_matches_result(reference, result, 1e-6, OBSERVED)
    assert reference.log_likelihood == pytest.approx(result.llf, rel=1e-7)


def test_l1_logistic_matches_the_shipped_result():
    table = datasets.spector.load_pandas()
    reference = solve_arrays(Model("logistic", 3.0, 1.0), table.exog, table.endog)
    shipped = np.array(results_discrete.DiscreteL1.logit.params)  # from SLSQP, so not converged
    assert reference.parameters == pytest.approx(shipped, rel=1e-5, abs=0)
    assert reference.measure_difference(shipped[0], shipped[1:]).objective > 0


def test_proportions_match_r():
    table, result = datasets.star98.load_pandas(), results_glm.Star98()
    successes, trials = table.endog.to_numpy()[:, 0], table.endog.to_numpy().sum(axis=1)
    reference = solve_arrays(Model("logistic"), table.exog, successes / trials, weights=trials)
    assert_matches_result(reference, result, 1e-5)
    assert reference.log_likelihood == pytest.approx(result.llf, rel=1e-9)
    doubled = solve_glm_reference(replace(reference.problem, trials=trials, weights=2 * trials))
    assert doubled.log_likelihood == pytest.approx(2 * result.llf, rel=1e-9)


def test_gamma_with_the_inverse_link_matches_r():
    table, result = datasets.scotland.load_pandas(), results_glm.Scotvote()
    reference = solve_arrays(Model("gamma", link="inverse"), table.exog, table.endog)
    assert_matches_result(reference, result, 1e-6)
    assert reference.dispersion == pytest.approx(result.scale, rel=1e-6)
    assert reference.null_deviance == pytest.approx(result.null_deviance, rel=1e-6)
    log_likelihood = reference.log_likelihoods["with the mean deviance as the dispersion"]
    assert 2 * 9 - 2 * log_likelihood == pytest.approx(result.aic_R, rel=1e-10)


def test_gamma_with_the_log_link_matches_the_shipped_result():
    result = results_glm.CancerLog()
    reference = solve_arrays(Model("gamma"), result.exog[:, :-1], result.endog)
    assert_matches_unconverged_result(reference, result, STATSMODELS_FAMILIES["gamma"])


def test_tweedie_matches_r():
    table, result = datasets.fair.load_pandas(), results_glm.FairTweedieLog15()
    X = table.exog[["rate_marriage", "age", "yrs_married"]]
    reference = solve_arrays(Model("tweedie", power=1.5), X, table.endog, intercept=False)
    assert_matches_unconverged_result(reference, result, sm.families.Tweedie(var_power=1.5))


def test_negative_binomial_with_a_given_theta_matches_the_shipped_result():
    table, result = datasets.committee.load_pandas(), results_glm.Committee()
    X = table.exog.to_numpy(float, copy=True)
    X[:, 2] = np.log(X[:, 2])
    model = Model("negative-binomial", theta=1.0)
    reference = solve_arrays(model, np.c_[X, X[:, 1] * X[:, 2]], table.endog)
    description = "nonrobust, scaled by the Pearson dispersion"
    family = sm.families.NegativeBinomial(alpha=1.0)
    assert_matches_unconverged_result(reference, result, family, 3e-4, description)


def test_negative_binomial_with_an_estimated_theta_matches_r():
    table = datasets.randhie.load_pandas()
    result = results_discrete.RandHIE.negativebinomial_nb2_bfgs
    reference = solve_arrays(Model("negative-binomial"), table.exog, table.endog)
    assert_matches_result(reference, result, 1e-6, EXPECTED)
    assert 1 / reference.problem.model.estimated_theta == pytest.approx(result.params[-1], rel=1e-6)
    assert 2 * 11 - 2 * reference.log_likelihood == pytest.approx(result.aic, rel=1e-11)


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("exposure_nonrobust", "nonrobust"),
        ("exposure_clu", "cluster, without (n − 1)/(n − k)"),
        ("hc1", "HC0, times n/(n − 1)"),
    ],
)
def test_joint_covariance_matches_statas_nbreg(name, description):
    table = pd.read_csv(Path(results_count_robust_cluster.__file__).with_name("ships.csv")).dropna()
    result = getattr(results_count_robust_cluster, f"results_negbin_{name}")
    reference = solve_arrays(
        Model("negative-binomial"),
        table[["yr_con", "op_75_79"]],
        table["accident"],
        offset=np.log(table["service"].to_numpy()) if "exposure" in name else None,
        clusters=table[["ship"]].to_numpy(int),
    )
    assert_matches_result(reference, result, 1e-5, JOINT, description)
    if description == "nonrobust":
        theta_stderr = dict(reference.iter_covariances())[JOINT].theta_stderr
        theta = reference.problem.model.estimated_theta
        assert theta_stderr / theta == pytest.approx(result.bse[3], rel=1e-5)


STATSMODELS_FAMILIES = {
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "cloglog": sm.families.Binomial(sm.families.links.CLogLog()),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.3),
    "given-theta": sm.families.NegativeBinomial(alpha=1 / 1.7),
}


@pytest.mark.parametrize("name", STATSMODELS_FAMILIES)
def test_weighted_statistics_match_statsmodels(name):
    problem = make_family_problem(
        name, weights=np.linspace(0.5, 2, 30), offset=np.linspace(0, 1, 30)
    )
    reference, design = solve_glm_reference(problem), np.c_[np.ones(30), problem.X]
    model = sm.GLM(
        problem.y, design, STATSMODELS_FAMILIES[name], problem.offset, var_weights=problem.weights
    )
    fit = model.fit(tol=1e-14, tol_criterion="params")
    assert reference.parameters == pytest.approx(fit.params, rel=1e-9)
    assert [reference.deviance, reference.dispersion] == pytest.approx([fit.deviance, fit.scale])
    assert reference.compute_residuals(problem) == pytest.approx(problem.y - fit.mu)
    if not problem.model.family.is_binary:
        assert reference.log_likelihood == pytest.approx(fit.llf, rel=1e-9)
    for answer in ((), (reference.intercept + 0.1, reference.coef * 0.9)):
        parameters = np.append(*answer) if answer else fit.params
        scores = model.score_obs(parameters, scale=1.0)
        scale = model.estimate_scale(model.predict(parameters))
        for label, estimator in reference.iter_covariances(*answer):
            weights = model.hessian_factor(parameters, scale=1.0, observed=label == OBSERVED)
            bread = np.linalg.inv(design.T * weights @ design)
            leverage = weights * np.sum(design @ bread * design, axis=1)
            expected = np.sqrt(scale * bread.diagonal())
            assert estimator.compute_stderr("nonrobust") == pytest.approx(expected)
            expected = np.linalg.norm(scores / (1 - leverage[:, None]) @ bread, axis=0)
            assert estimator.compute_stderr("HC3") == pytest.approx(expected)


def test_gamma_has_conventions_for_other_dispersions():
    problem = make_family_problem("gamma", weights=np.linspace(0.1, 2, 30))
    reference = solve_glm_reference(problem)
    stderr, mean = get_conventions(reference, EXPECTED), reference.predict(problem)

    def get_dispersion(suffix):
        ratios = stderr[f"nonrobust, {suffix}"] / stderr["nonrobust, with a dispersion of 1"]
        return ratios[0] ** 2

    def compute_loss(dispersion):
        shape = problem.weights / dispersion
        return -stats.gamma.logpdf(problem.y, shape, scale=mean / shape).sum()

    expected = optimize.minimize_scalar(compute_loss, (0.1, 0.3)).x
    assert get_dispersion("with the maximum-likelihood dispersion") == pytest.approx(expected)
    actual = get_dispersion("with the deviance in place of Pearson's χ²")
    assert actual == pytest.approx(reference.deviance / 26)


@pytest.mark.parametrize("name", [*STATSMODELS_FAMILIES, "estimated-theta"])
def test_held_out_scores_use_the_response_residuals(name):
    problem = make_family_problem(name, 60).split_test_rows(0.3, 0)
    reference, y = solve_glm_reference(problem), problem.test.y
    mean, family = reference.predict(problem.test), reference.problem.test.model.family
    if family.has_dispersion:
        log_loss = STATSMODELS_FAMILIES[name].deviance(y, mean) / 2 / len(y)
    elif family.is_binary:
        log_loss = -np.mean(y * np.log(mean) + (1 - y) * np.log1p(-mean))
    else:
        theta = family.parameter
        log_loss = -stats.nbinom.logpmf(y, theta, theta / (theta + mean)).mean()
    assert reference.test.log_loss == pytest.approx(log_loss, rel=1e-12)
    assert reference.test.mae == pytest.approx(np.abs(y - mean).mean(), rel=1e-12)


@pytest.mark.parametrize("power", [1.02, 1.04, 1.3, 1.5, 1.9, 1.999])
@mpmath.workdps(30)
def test_the_tweedie_density_matches_its_series_in_mpmath(power):
    shape, log_sums = mpmath.mpf(2 - power) / (power - 1), np.array([0.01, 1, 20, 199, 400])
    rates = log_sums * (power - 1) * (2 - power)
    coefficients = [1 / mpmath.factorial(j) * mpmath.rgamma(j * shape) for j in range(650)]
    expected = []
    for rate, log_sum in zip(rates.tolist(), log_sums.tolist(), strict=True):
        z = (rate / (power - 1)) ** shape * rate / (2 - power)
        series = sum(coefficient * z**j for j, coefficient in enumerate(coefficients))
        expected.append(float(mpmath.log(series) - log_sum))
    likelihood = get_likelihood(TWEEDIE.with_parameter(power))
    actual = likelihood._compute_saturated(np.ones(len(rates)), 1 / rates)
    assert actual == pytest.approx(expected, rel=0, abs=5e-13)


@mpmath.workdps(40)
def compute_compound_poisson_log_density(y, mean, dispersion, power):
    """Sum Poisson probabilities times gamma densities, over every count that contributes."""
    y, mean, dispersion, p = map(mpmath.mpf, (y, mean, dispersion, power))
    rate, peak = (value ** (2 - p) / dispersion / (2 - p) for value in (mean, y))
    if not y:
        return float(-rate)
    shape, scale = (2 - p) / (p - 1), dispersion * (p - 1) * mean ** (p - 1)
    radius = int(12 * mpmath.sqrt(peak * (p - 1))) + 25
    total = mpmath.fsum(
        rate**j * (y / scale) ** (j * shape) / mpmath.factorial(j) / mpmath.gamma(j * shape)
        for j in range(max(int(peak) - radius, 1), int(peak) + radius)
    )
    return float(mpmath.log(total / y) - rate - y / scale)


@pytest.mark.parametrize("power", [1.001, 1.01, 1.032, 1.033, 1.05, 1.3, 1.9])
def test_the_tweedie_density_is_accurate_at_any_dispersion(power):
    rng = np.random.default_rng(0)
    y, dispersions = rng.uniform(0.5, 2, 20), 10 ** rng.uniform(-3.5, 1, 20)
    y[:3] = 0, 1e-12, 1e-40
    rows = zip(y, y, dispersions, strict=True)
    expected = [compute_compound_poisson_log_density(*row, power) for row in rows]
    actual = get_likelihood(TWEEDIE.with_parameter(power))._compute_saturated(y, dispersions)
    assert actual == pytest.approx(expected, rel=1e-13, abs=5e-13)


@pytest.mark.parametrize("family", [*map(TWEEDIE.with_parameter, (1.001, 1.5, 1.999)), GAMMA])
def test_the_density_is_normal_at_a_tiny_dispersion(family):
    dispersions = np.array([1e-14, 1e-22, 1e-32])
    actual = get_likelihood(family)._compute_saturated(np.ones(3), dispersions)
    assert actual == pytest.approx(-np.log(2 * np.pi * dispersions) / 2, rel=1e-13)


@pytest.mark.parametrize("power", [1.001, 1.01, 1.05])
def test_the_tweedie_log_likelihood_of_large_counts_matches_mpmath(power):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 1))
    y = rng.poisson(np.exp(5 + X[:, 0]))
    reference = solve_arrays(Model("tweedie", power=power), X, y)
    rows = zip(y.tolist(), reference.predict(reference.problem), strict=True)
    terms = [compute_compound_poisson_log_density(*r, reference.dispersion, power) for r in rows]
    assert reference.log_likelihood == pytest.approx(sum(terms), rel=1e-11)
