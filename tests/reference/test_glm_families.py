"""Every GLM family and penalty against mpmath, which differentiates each loss numerically."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpmath import exp, log, loggamma, mpf, ncdf

from regbench.errors import InputError
from regbench.protocol import Model
from regbench.reference import certification, double_double
from regbench.reference.families import get_likelihood
from regbench.reference.glm import solve_glm_reference
from regbench.reference.rational import to_fractions
from tests.support.glm_factories import GLM_MODELS, make_family_problem

each_family = pytest.mark.parametrize("name", GLM_MODELS)
each_fixed_family = pytest.mark.parametrize("name", list(GLM_MODELS)[:-1])
to_mpf = np.vectorize(mpf, otypes=[object])


def compute_loss(family, y, eta, parameter):
    """Minus one row's log-likelihood, without the terms that depend only on y."""
    match family.name, family.link:
        case "binomial", "logit":
            return y * mpmath.log1p(exp(-eta)) + (1 - y) * mpmath.log1p(exp(eta))
        case "binomial", "probit":
            tail = ncdf(-abs(eta))
            share = y if eta > 0 else 1 - y
            return -share * mpmath.log1p(-tail) - (1 - share) * log(tail)
        case "binomial", "cloglog":
            log_mean = mpmath.log1p(-exp(-exp(eta))) if eta > 0 else log(-mpmath.expm1(-exp(eta)))
            return (1 - y) * exp(eta) - y * log_mean
        case "poisson", _:
            return exp(eta) - y * eta
        case "gamma", link:
            mean = exp(eta) if link == "log" else 1 / eta
            return y / mean + log(mean)
        case "tweedie", _:
            p = parameter
            return exp(eta) ** (2 - p) / (2 - p) - y * exp(eta) ** (1 - p) / (1 - p)
    theta = parameter
    constant = loggamma(theta) - loggamma(y + theta) - theta * log(theta)
    return constant + (y + theta) * log(theta + exp(eta)) - y * eta


def differentiate_loss(family, y, eta, parameter):
    """Return the first and second derivatives in η, by central differences."""
    step = mpf(10) ** -(mpmath.mp.dps // 3) * (abs(eta) if family.link == "inverse" else 1)
    lower, center, upper = (compute_loss(family, y, eta + k * step, parameter) for k in (-1, 0, 1))
    return (upper - lower) / (2 * step), (upper - 2 * center + lower) / step**2


@mpmath.workdps(90)
def assert_matches_mpmath(problem):
    """Take Newton steps from the reference's answer, and check the conditions on its zeros.

    The objective is convex, so a step below 1e-15 shows that the answer is the optimum.
    """
    reference, model, ones = solve_glm_reference(problem), problem.model, int(problem.intercept)
    design = to_mpf(np.c_[np.ones((len(problem.y), ones)), problem.X])
    y, weights, offset = to_mpf(problem.y), to_mpf(problem.row_weights), problem.row_offsets
    scales = to_mpf(np.append([0] * ones, problem.penalty_scales))
    l1, l2 = (
        scales * model.alpha * model.l1_ratio,
        scales**2 * model.alpha * (1 - mpf(model.l1_ratio)),
    )
    parameters, signs = to_mpf(reference.parameters), np.sign(reference.parameters)
    active = np.flatnonzero((signs != 0) | (l1 == 0))
    family = reference.problem.model.family

    def solve_coefficients(parameters, theta):
        parameters = parameters.copy()
        for _ in range(8):
            rows = zip(y, design @ parameters + offset, strict=True)
            first, second = np.array([differentiate_loss(family, *row, theta) for row in rows]).T
            gradient = design.T @ (weights * first) + l2 * parameters
            if not len(active):
                return parameters, gradient
            hessian = (design.T[active] * weights * second) @ design[:, active] + np.diag(
                l2[active]
            )
            units = np.array([mpmath.sqrt(entry) for entry in hessian.diagonal()])
            right_side = (gradient + l1 * signs)[active] / units
            step = mpmath.lu_solve((hessian / np.outer(units, units)).tolist(), list(right_side))
            step = np.array(list(step)) / units
            parameters[active] -= step
            if (abs(step) <= 1e-14 * abs(parameters[active])).all():
                return parameters, gradient
        raise AssertionError("mpmath did not converge")

    def compute_profile_slope(theta):
        eta = design @ solve_coefficients(parameters, theta)[0] + offset
        lower, upper = (
            weights @ [compute_loss(family, *row, theta + step) for row in zip(y, eta, strict=True)]
            for step in (mpf(-1e-30), mpf(1e-30))
        )
        return upper - lower

    theta = mpf(family.parameter or 0)
    if model.estimates_theta:
        slope, nearby = compute_profile_slope(theta), compute_profile_slope(theta * (1 + 2**-50))
        assert nearby > slope
        theta -= slope * theta * 2**-50 / (nearby - slope)
        assert family.parameter == pytest.approx(float(theta), rel=1e-15)
    parameters, gradient = solve_coefficients(parameters, theta)
    assert reference.parameters == pytest.approx(parameters.astype(float), rel=1e-15, abs=0)
    assert (np.delete(abs(gradient) - l1 * (1 + 1e-12), active) <= 0).all()
    assert reference.error_bound < 1e-14
    return reference


VARIANTS = {
    "plain": {},
    "weighted": {"weights": np.linspace(0.2, 5, 30)},
    "offset": {"offset": np.linspace(-0.5, 1, 30)},
    "l2": {"penalty": {"alpha": 2.3}},
    "l1": {"penalty": {"alpha": 2.3, "l1_ratio": 1.0}},
    "standardized": {
        "penalty": {"alpha": 2.3, "l1_ratio": 0.3, "standardize": True},
        "weights": np.linspace(0.2, 5, 30),
    },
}


@each_family
@pytest.mark.parametrize("variant", VARIANTS)
def test_solution_matches_mpmath(name, variant):
    assert_matches_mpmath(make_family_problem(name, **VARIANTS[variant]))


@st.composite
def generate_problems(draw):
    seed, name = draw(st.integers(0, 2**32)), draw(st.sampled_from(list(GLM_MODELS)))
    generator = np.random.default_rng(seed)
    penalty = {
        "alpha": draw(st.sampled_from([0.0, 1e-3, 3.0])),
        "l1_ratio": draw(st.sampled_from([0.0, 0.4, 1.0])),
        "standardize": draw(st.booleans()),
    }
    problem = make_family_problem(
        name,
        seed=seed,
        penalty=penalty,
        intercept=name == "gamma-inverse" or draw(st.booleans()),
        weights=generator.lognormal(0, 1, 30) if draw(st.booleans()) else None,
        offset=generator.normal(0, 1, 30) if draw(st.booleans()) else None,
    )
    X = problem.X.copy()
    X[:, 2] = X[:, 0] + X[:, 2] * 10.0 ** -draw(st.integers(0, 7))
    X = (X + draw(st.sampled_from([0, 1e4]))) * 10.0 ** generator.integers(-6, 7, 3)
    return replace(problem, X=X)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=40)
@given(generate_problems())
def test_ill_conditioned_problem_matches_mpmath(problem):
    assert_matches_mpmath(problem)


@each_fixed_family
@mpmath.workdps(120)
def test_derivatives_are_accurate_in_both_tails(name):
    family = GLM_MODELS[name].family
    likelihood, sizes = get_likelihood(family), np.array([0.01, 0.4, 1.38, 3, 5.9, 15.99, 16.1, 35])
    eta = sizes if name == "gamma-inverse" else np.append(sizes, [*-sizes, -60])
    eta = eta[eta < 6] if name == "cloglog" else eta
    for target in (0.3, 1.0, *[0.0] * family.target_range.includes_lower):
        y, parameter = np.full(len(eta), target), mpf(family.parameter or 0)
        exact_eta = to_mpf(eta) + to_mpf(eta * 2.0**-55)
        first, second = np.array(
            [differentiate_loss(family, mpf(target), value, parameter) for value in exact_eta]
        ).T
        score = sum(map(to_mpf, likelihood.compute_extended_score(y, (eta, eta * 2.0**-55))))
        assert (abs(score + first) <= likelihood.bound_score_error(y, eta) + 5e-324).all()
        actual = likelihood.compute_derivatives(y, eta)
        np.testing.assert_allclose(actual, np.array([-first, second], float), rtol=5e-13)


@each_fixed_family
def test_curvature_rate_bounds_the_third_derivative(name):
    family = GLM_MODELS[name].family
    likelihood = get_likelihood(family)
    eta = np.geomspace(1e-6, 1e6) if name == "gamma-inverse" else np.linspace(-35, 35, 701)
    rate = np.broadcast_to(likelihood.bound_curvature_rate(eta), eta.shape)
    nearby = eta[:, None] + np.linspace(-1, 1, 21) / rate[:, None]
    for y in (0.3, 1.0, *[0.0] * family.target_range.includes_lower):
        curvature = likelihood.compute_derivatives(y, nearby)[1]
        curvature = curvature[curvature.min(axis=1) > 1e-300]
        assert np.abs(np.diff(np.log(curvature))).max() <= 0.1 + 1e-9


@each_fixed_family
def test_deviance_and_information_agree_with_the_score(name):
    problem = make_family_problem(name)
    likelihood, y = get_likelihood(problem.model.family), problem.y
    eta = np.linspace(0.1, 2, 30)
    lower, upper = (likelihood.compute_deviance(y, eta + step) for step in (-1e-6, 1e-6))
    np.testing.assert_allclose((lower - upper) / 4e-6, likelihood.compute_score(y, eta), atol=1e-7)
    mean = y - likelihood.compute_residuals(y, eta)
    np.testing.assert_allclose(likelihood.compute_deviance(mean, eta), 0, atol=1e-14)
    expected = likelihood.compute_derivatives(mean, eta)[1]
    np.testing.assert_allclose(likelihood.compute_curvature(eta), expected, rtol=1e-12)


@mpmath.workdps(60)
def test_mills_ratio_is_within_its_stated_error():
    x = np.append(np.random.default_rng(0).uniform(0, 20, 60), [0, 1 / 32, 16, 1e3])
    actual = sum(map(to_mpf, double_double.compute_mills_ratio((x, 0 * x))))
    expected = [ncdf(-value) / mpmath.npdf(value) for value in to_mpf(x)]
    assert abs(actual / expected - 1).max() <= double_double.RELATIVE_ERROR


@pytest.mark.parametrize("name", ["probit", "cloglog"])
@pytest.mark.parametrize("case", ["misclassified", "outlier", "separated"])
def test_rows_in_the_tails_match_mpmath(name, case):
    problem = make_family_problem(name, penalty={"alpha": 1e-9 * (case == "separated")})
    X, y, offset = problem.X.copy(), problem.y.copy(), np.zeros(30)
    if case == "misclassified":
        offset[:3], y[:3] = (-35, -12, -200), 1
    elif case == "outlier":
        X[0, 0], y[0] = -1e9, 0
    else:
        y = 1.0 * (X[:, 0] > 0.3)
        X = X[:, :1] if name == "probit" else np.sign(X[:, :1] - 0.3)
    reference = assert_matches_mpmath(
        make_family_problem(name, X=X, y=y, offset=offset, model=problem.model)
    )
    assert (
        case == "separated"
        or np.isfinite(reference.factorization.covariance.compute_stderr("HC0")).all()
    )


@pytest.mark.parametrize("name", ["gamma", "gamma-inverse", "tweedie", "given-theta"])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_targets_of_any_size_match_mpmath(name, scale):
    problem = make_family_problem(name)
    assert_matches_mpmath(replace(problem, y=problem.y * scale))


def test_inverse_link_finds_a_positive_predictor_or_says_there_is_none():
    X = np.array([[1, -3], [1, 0], [1, 0.1], [1, 0.2], [1, 5.0], [0.001, -0.004]])
    problem = make_family_problem(
        "gamma-inverse", X=X, y=np.array([9, 5, 4, 3, 0.1, 8]), intercept=False
    )
    assert_matches_mpmath(replace(problem, offset=np.array([-5.0, 0, 0, 0, 0, -1])))
    with pytest.raises(InputError, match="needs a positive linear predictor"):
        solve_glm_reference(replace(problem, X=X[:, 1:], terms=("x",)))
    assert solve_glm_reference(problem).compute_deviance(0.0, -np.ones(2)) == np.inf


@each_fixed_family
def test_null_deviance_is_that_of_the_intercept_and_the_offset(name):
    problem = make_family_problem(name, offset=np.linspace(-4, 3, 30), X=np.zeros((30, 1)))
    reference = solve_glm_reference(problem)
    assert reference.null_deviance == pytest.approx(reference.deviance, rel=1e-12)


def test_theta_without_overdispersion_names_the_poisson_model():
    problem = make_family_problem("estimated-theta", y=np.resize([2.0, 3, 4], 30))
    with pytest.raises(InputError, match=r"not overdispersed.*--model poisson.*--theta"):
        solve_glm_reference(problem)


def test_theta_is_found_where_the_poisson_limit_is_a_local_maximum():
    y = np.append(np.resize([0.0, 0, 1, 9, 20], 20), [5000, 5000])
    reference = assert_matches_mpmath(
        make_family_problem("estimated-theta", X=1.0 * (y[:, None] > 99), y=y)
    )
    assert np.sum(reference.compute_residuals(reference.problem) ** 2 - y) < 0
    assert reference.problem.model.estimated_theta < 1


def test_large_theta_matches_mpmath():
    y = np.array([0.0, 2, 0, 2, 3, 1])
    problem = make_family_problem("estimated-theta", X=np.repeat([[0.0], [1]], [4, 2], 0), y=y)
    reference = assert_matches_mpmath(
        replace(
            problem,
            weights=np.array([1.001, 1, 1, 1.001, 1e-4, 1e-4]),
            y=y * 1.001,
        )
    )
    assert reference.problem.model.estimated_theta > 100


LASSO = {"alpha": 2.0, "l1_ratio": 1.0}


@pytest.mark.parametrize("name", ["logistic", "tweedie"])
@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
def test_wide_l1_problem_matches_mpmath(name, l1_ratio):
    problem = make_family_problem(name, 15, 140, penalty={"alpha": 2.5, "l1_ratio": l1_ratio})
    reference = assert_matches_mpmath(problem)
    assert 0 < np.count_nonzero(reference.coef) < 40
    assert not len(reference.dependent)


@pytest.mark.parametrize("name", ["probit", "gamma", "estimated-theta"])
def test_l1_marks_only_duplicates_that_could_be_active(name):
    problem = make_family_problem(name, penalty=LASSO)
    expected = solve_glm_reference(problem)
    X = np.c_[problem.X, problem.X[:, 0], problem.X[:, 1] / 2, np.ones(30)]
    duplicated = make_family_problem(name, penalty=LASSO, X=X)
    reference = solve_glm_reference(duplicated)
    assert reference.dependent.tolist() == [0, 3]
    assert reference.factorization.columns.null_space.shape == (6, 1)
    assert reference.coef[4:].tolist() == [0, 0]
    assert reference.coef[0] + reference.coef[3] == pytest.approx(expected.coef[0], rel=1e-15)
    assert reference.compute_scores(reference.intercept, reference.coef, duplicated).unique
    assert not reference.compute_scores(0, reference.coef, replace(duplicated, X=X[:, ::-1])).unique


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("excess", [-1e-9, -1e-14, 0, 1e-14, 1])
def test_l1_penalty_near_its_maximum_gives_exact_zeros(intercept, excess):
    problem = make_family_problem("poisson", intercept=intercept)
    alpha = np.abs((problem.y - (problem.y.mean() if intercept else 1)) @ problem.X).max()
    reference = solve_glm_reference(
        replace(problem, model=Model("poisson", alpha * (1 + excess), 1))
    )
    assert np.abs(reference.coef).max() < 1e-8
    assert excess == 0 or np.count_nonzero(reference.coef) == (excess < 0)


def test_l1_certification_rejects_a_wrong_active_set(monkeypatch):
    problem = make_family_problem("logistic", penalty=LASSO)
    expected = solve_glm_reference(problem).parameters
    start = to_fractions(np.array([expected[0], 0, 0, 0.1]))
    optimum = certification.certify_optimum(problem, 3, start)
    assert optimum.parameters.astype(float).tolist() == expected.tolist()
    monkeypatch.setattr(certification._Preconditioner, "are_zeros_optimal", lambda *_: False)
    with pytest.raises(InputError, match="cannot be located"):
        solve_glm_reference(problem)


def test_difference_includes_the_standardized_elastic_net():
    problem = make_family_problem("gamma", **VARIANTS["standardized"])
    reference = solve_glm_reference(problem)

    def compute_objective(coef):
        scaled = coef * np.sqrt(np.cov(problem.X.T, aweights=problem.weights, ddof=0).diagonal())
        penalty = 2.3 * (0.3 * np.abs(scaled).sum() + 0.7 * scaled @ scaled / 2)
        return reference.compute_deviance(reference.intercept, coef) + 2 * penalty

    excess = compute_objective(reference.coef + 0.1) - compute_objective(reference.coef)
    difference = reference.measure_difference(reference.intercept, reference.coef + 0.1)
    assert difference.objective == pytest.approx(excess / reference.null_deviance)
    assert [reference.l1, reference.l2] == pytest.approx(np.array([0.69, 1.61]) / 78)
