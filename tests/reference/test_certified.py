"""The certified sparse reference, against the exact dense one."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from regbench.errors import InputError
from regbench.inputs.problem import Problem
from regbench.protocol import Model
from regbench.reference import certified_newton
from regbench.reference.certified import compute_eta_unit, solve_certified_reference
from regbench.reference.certified_products import multiply_extended
from regbench.reference.double_double import add_floats
from regbench.reference.glm import solve_glm_reference
from regbench.reference.least_squares import solve_least_squares_reference

MODELS = {
    "gaussian": Model("ridge"),
    "logistic": Model("logistic"),
    "probit": Model("probit"),
    "cloglog": Model("cloglog"),
    "poisson": Model("poisson"),
    "gamma": Model("gamma"),
    "inverse-gamma": Model("gamma", link="inverse"),
    "tweedie": Model("tweedie", power=1.3),
    "negative-binomial": Model("negative-binomial", theta=2.0),
}
PENALTIES = {"l2": (0.3, 0.0), "elastic-net": (0.8, 0.5), "l1": (0.8, 1.0), "none": (0.0, 0.0)}
ROUNDING = 1e-15  # of the two references' coefficients, and of the penalty


def make_problem(X, y, model, **fields):
    terms = tuple(f"x{index}" for index in range(X.shape[1]))
    return Problem("sparse", sparse.csr_array(X), y, terms, model=model, **fields)


def generate_problem(family, penalty, seed):
    """The seed's bits select weights, an offset, no intercept, `standardize` and a wide design."""
    generator = np.random.default_rng(seed)
    alpha, l1_ratio = PENALTIES[penalty]
    model = replace(MODELS[family], alpha=alpha, l1_ratio=l1_ratio, standardize=bool(seed & 8))
    row_count, term_count = (24, 36) if seed & 16 and alpha else (150, 10)
    X = generator.random((row_count, term_count)) * (
        generator.random((row_count, term_count)) < 0.3
    )
    X[:, 0], X[:, 1], X[:, 2] = 1 + generator.random(row_count), X[:, 3], 0
    eta = X @ generator.normal(size=term_count)
    eta = (eta - eta.mean()) / eta.std() / 2
    if model.family.is_least_squares:
        y = eta + generator.normal(size=row_count)
    elif model.family.is_binary:
        y = (generator.logistic(size=row_count) < eta).astype(float)
    elif model.family.target_range.includes_lower:
        y = generator.poisson(2 * np.exp(eta)).astype(float)
    else:
        y = generator.gamma(2, np.exp(eta))
    return make_problem(
        X,
        y,
        model,
        weights=generator.uniform(0.2, 3, row_count) if seed & 1 else None,
        offset=generator.random(row_count) / 4 if seed & 2 else None,
        intercept=not seed & 4,
    )


def solve_exactly(problem):
    is_least_squares = problem.model.family.is_least_squares
    solve = solve_least_squares_reference if is_least_squares else solve_glm_reference
    return solve(replace(problem, X=problem.X.toarray()))


def measure_error(reference, exact):
    """Return the quantity that `reference.error_bound` bounds, with uniform curvature."""
    difference = exact.measure_difference(reference.intercept, reference.coef)
    if reference.guarantee == "fitted-values":
        return np.hypot(difference.fitted, difference.center) / compute_eta_unit(exact.problem)
    scale = np.abs(exact.coef * exact.std[:-1]).max() or 1.0
    center_scale = max(scale, abs(exact.intercept) + np.abs(exact.coef) @ np.abs(exact.mean[:-1]))
    return max(np.abs(difference.terms).max() / scale, abs(difference.center) / center_scale)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("family", MODELS)
def test_matches_the_exact_reference_to_13_digits(family, penalty):
    seed = 7 * list(MODELS).index(family) + 3 * list(PENALTIES).index(penalty)
    for problem in (generate_problem(family, penalty, bits) for bits in (seed, seed ^ 31)):
        reference, exact = solve_certified_reference(problem), solve_exactly(problem)
        is_unique = penalty in ("l2", "elastic-net")
        assert reference.guarantee == ("coefficients" if is_unique else "fitted-values")
        assert len(reference.dependent) == (0 if is_unique else len(problem.terms))
        assert measure_error(reference, exact) <= min(1e-13, reference.error_bound + 2 * ROUNDING)
        assert reference.r2 == pytest.approx(exact.r2, abs=1e-12)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("family", ["gaussian", "logistic", "inverse-gamma"])
def test_loose_error_bounds_hold(family, penalty):
    problem = generate_problem(family, penalty, seed=17)
    exact = solve_exactly(problem)
    for error_bound in (1e-1, 1e-4, 1e-8):
        reference = solve_certified_reference(problem, error_bound=error_bound)
        assert measure_error(reference, exact) - ROUNDING <= reference.error_bound <= error_bound


@pytest.mark.parametrize("seed", [3, 12])
@pytest.mark.parametrize(
    "model", [Model("ridge", 2.0), Model("elastic-net", 0.01, 0.5), Model("poisson", 2.0, 0.5)]
)
def test_measurements_match_the_exact_reference(model, seed):
    problem = replace(generate_problem("poisson", "l2", seed), model=model).split_test_rows(0.2, 0)
    reference, exact = solve_certified_reference(problem), solve_exactly(problem)
    answer = exact.intercept + 0.01, exact.coef * 1.1 + 0.01
    for measure in (lambda r: r.measure_difference(*answer), lambda r: r.test):
        for name, expected in vars(measure(exact)).items():
            actual = getattr(measure(reference), name)
            assert actual is expected or actual == pytest.approx(expected, rel=1e-9), name
    for name in ("parameters", "mean", "std", "norm", "l1", "l2"):
        assert getattr(reference, name) == pytest.approx(getattr(exact, name), rel=1e-12), name
    for method in ("predict", "compute_residuals"):
        expected = getattr(exact, method)(problem.test, *answer)
        assert getattr(reference, method)(problem.test, *answer) == pytest.approx(expected)
    expected = exact.compute_fitted_distance(answer[1], exact.coef)
    assert reference.compute_fitted_distance(answer[1], exact.coef) == pytest.approx(expected)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_large_means_and_unscaled_columns(family, penalty):
    problem, generator = generate_problem(family, penalty, 1), np.random.default_rng(0)
    X = problem.X.toarray()
    X[:, 0] = 1.7e9 + 1e7 * X[:, 0]
    X[:, 4], X[:, 5], X[:, 6] = generator.lognormal(12, size=len(X)), 1e-6 * X[:, 5], -3.0
    problem = replace(problem, X=sparse.csr_array(X))
    reference, exact = solve_certified_reference(problem), solve_exactly(problem)
    assert measure_error(reference, exact) <= 1e-13
    expected = exact.measure_difference(exact.intercept, exact.coef).center
    actual = reference.measure_difference(exact.intercept, exact.coef).center
    assert actual == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("alpha", [0.0, 1.0])
@pytest.mark.parametrize("target", ["constant", "zero", "large-mean", "tiny"])
def test_degenerate_targets(target, alpha):
    problem = generate_problem("gaussian", "l2", 1)
    y = {"constant": 0 * problem.y + 0.1, "zero": 0 * problem.y, "large-mean": problem.y + 1e9}
    problem = replace(problem, y=y.get(target, problem.y * 1e-40), model=Model("ridge", alpha))
    reference, exact = solve_certified_reference(problem), solve_exactly(problem)
    assert reference.compute_fitted_distance(reference.coef, exact.coef) <= max(
        1e-13 * exact.std[-1], 1e-18 * exact.norm[-1]
    )
    assert reference.r2 == pytest.approx(exact.r2, abs=1e-12)


def generate_indicators(level_counts, row_count):
    generator = np.random.default_rng(0)
    codes = [generator.permutation(row_count) % count for count in level_counts]
    return sparse.hstack([sparse.eye_array(c.max() + 1).tocsr()[c] for c in codes]).tocsr()


@pytest.mark.parametrize(
    "model", [Model(), Model("lasso", 0.002, 1.0), Model("lasso", 0.02, 1.0, standardize=True)]
)
@pytest.mark.parametrize("level_counts", [(30, 7), (50, 40, 30)])
def test_dependent_indicators(level_counts, model):
    X, generator = generate_indicators(level_counts, 80), np.random.default_rng(1)
    X = sparse.hstack([X, X[:, :10] * 1.3])
    problem = make_problem(X, generator.normal(size=80), model)
    assert measure_error(solve_certified_reference(problem), solve_exactly(problem)) <= 1e-13


def test_a_design_of_constant_columns_has_only_an_intercept():
    for model in (Model(), Model("ridge", 1.0), Model("lasso", 1.0, 1.0)):
        reference = solve_certified_reference(make_problem(np.ones((4, 2)), np.arange(4.0), model))
        assert reference.parameters.tolist() == [1.5, 0, 0]


def test_a_start_at_the_optimum_needs_no_step(monkeypatch):
    problem = generate_problem("logistic", "l2", 3)
    reference = solve_certified_reference(problem)
    monkeypatch.setattr(certified_newton, "_MAX_PRODUCT_COUNT", 0.5)
    restarted = solve_certified_reference(problem, (reference.intercept, reference.coef), 1e-8)
    assert restarted.parameters == pytest.approx(reference.parameters)
    with pytest.raises(InputError, match=r"work limit.*Raise .*alpha"):
        solve_certified_reference(problem)


@pytest.mark.parametrize(("level", "evidence"), [(3, "such as 'x2'"), (0, "20 row")])
@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_separation_is_refused(kind, level, evidence):
    codes, y = np.arange(100) % 5, np.arange(100.0) % 2
    y[codes == level] = 0
    with pytest.raises(InputError, match=f"separation.*{evidence}.*alpha"):
        solve_certified_reference(make_problem(np.eye(5)[codes, 1:], y, Model(kind)))


def test_columns_that_are_dependent_up_to_rounding_are_not_fitted_as_independent():
    problem = generate_problem("gaussian", "none", 0)
    X = problem.X.toarray()
    X[:, 0] += 1e5
    X[:, 5] = X[:, 0] + X[:, 4]
    with pytest.raises(InputError, match="nearly collinear"):
        solve_certified_reference(replace(problem, X=sparse.csr_array(X)))


@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
def test_a_penalty_that_zeroes_every_coefficient_leaves_an_accurate_intercept(l1_ratio):
    problem = replace(generate_problem("cloglog", "l1", 19), model=Model("cloglog", 50, l1_ratio))
    reference = solve_certified_reference(problem)
    assert not reference.coef.any()
    assert reference.intercept == pytest.approx(solve_exactly(problem).intercept, abs=1e-14)


def test_a_wide_design_whose_columns_far_outweigh_the_penalty():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(10, 300)) * generator.lognormal(9, 1, 300)
    problem = make_problem(X, generator.normal(size=10), Model("ridge", 1.0))
    assert measure_error(solve_certified_reference(problem), solve_exactly(problem)) <= 1e-13


def test_estimated_theta_is_refused():
    problem = replace(generate_problem("poisson", "l2", 0), model=Model("negative-binomial", 1.0))
    with pytest.raises(InputError, match="theta"):
        solve_certified_reference(problem)


@pytest.mark.parametrize("length", [1, 40, 9000])
@pytest.mark.parametrize("is_positive", [False, True])
def test_extended_products_are_within_their_bound(length, is_positive):
    generator = np.random.default_rng(length)
    entries, high = np.split(generator.uniform(0.9 if is_positive else -1, 1, 2 * length), 2)
    vector = add_floats(high * 1024, generator.normal(size=length) * 1e-14)
    product, bound = multiply_extended(sparse.csr_array([entries]), np.array([length]), vector)
    terms = zip(entries, *vector, strict=True)
    expected = sum(Fraction(x) * (Fraction(a) + Fraction(b)) for x, a, b in terms)
    assert abs(Fraction(product[0][0]) + Fraction(product[1][0]) - expected) <= bound[0] < 1e-19
