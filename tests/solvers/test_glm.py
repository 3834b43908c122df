"""GLM fits against Newton's method with high-precision derivatives."""

from dataclasses import replace
from functools import partial

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench import InputError, fit_linear_model
from regbench.links import get_link
from regbench.protocol import Model, Task
from regbench.solvers import glm
from tests.support.solver_problems import GLM_MODELS, compute_exact_loss, make_table, start_backend

for_each_glm = pytest.mark.parametrize("kind", GLM_MODELS)
for_canonical_glms = pytest.mark.parametrize("kind", ["logistic", "poisson"])
SEPARABLE_KINDS = [kind for kind, m in GLM_MODELS.items() if m.family.target_range.includes_lower]


def fit_task(task):
    return start_backend("numpy").fit(task)


def sample_target(family, eta, rng):
    if family.link == "inverse":
        eta = eta - eta.min() + 0.3
    mean = get_link(family).apply_inverse(eta)
    if family.is_binary:
        return 1.0 * (rng.random(len(eta)) < mean)
    if family.name != "poisson":
        mean = mean * rng.gamma(2, 0.5, len(eta))
    return 1.0 * rng.poisson(mean) if family.target_range.includes_lower else mean


def make_task(kind, row_count=150, term_count=3, log_condition=0, seed=0, alpha=0.0, **fields):
    rng, model = np.random.default_rng([seed, 1]), replace(GLM_MODELS[kind], alpha=alpha)
    X, _ = make_table(row_count, term_count, log_condition, seed)
    eta = 0.3 + X @ rng.normal(size=term_count) / term_count**0.5
    return Task(X, sample_target(model.family, eta, rng), model=model, **fields)


def measure_newton_step(task, fit):
    """Return the largest effect of an exact-gradient Newton step, relative to that of `fit`."""
    assert fit.converged
    X, row_count = task.X.astype(float), len(task.y)
    weights = np.ones(row_count) if task.weights is None else task.weights.astype(float)
    to_mpf = np.frompyfunc(mpmath.mpf, 1, 1)
    family = replace(task.model, estimated_theta=fit.theta).family
    compute_losses = np.frompyfunc(partial(compute_exact_loss, family), 2, 1)
    center, std = X.mean(axis=0) * task.intercept, X.std(axis=0)
    with mpmath.workdps(70):
        eta, y = to_mpf(X) @ to_mpf(fit.coef) + fit.intercept, to_mpf(task.y.astype(float))
        eta += 0 if task.offset is None else task.offset.astype(float)
        spacing = 1e-20 * abs(eta).max()  # of central differences
        below, losses, above = (compute_losses(eta + k * spacing, y) for k in (-1, 0, 1))
        design = np.column_stack([np.full(row_count, int(task.intercept)), to_mpf(X) - center])
        penalty = np.append(0, np.full(len(std), task.model.alpha))
        gradient = (weights * (below - above) / (2 * spacing)) @ design
        gradient -= penalty * np.append(0, to_mpf(fit.coef))
        curvatures = (below - 2 * losses + above) / spacing**2
        hessian = design.T * (weights * curvatures) @ design + np.diag(penalty)
        hessian[0, 0] += not task.intercept
        step = mpmath.lu_solve(mpmath.matrix(hessian.tolist()), gradient.tolist())
    effects = np.array(step, float).ravel() * np.append(1, std)
    return np.abs(effects).max() / np.abs(fit.coef * std).max()


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=70, database=None)
@given(
    kind=st.sampled_from(list(GLM_MODELS)),
    seed=st.integers(0, 2**32 - 1),
    log_condition=st.sampled_from([0, 2, 5]),
    alpha=st.sampled_from([0, 0.5]),
    intercept=st.booleans(),
    weighted=st.booleans(),
    has_offset=st.booleans(),
)
def test_agrees_across_scales_weights_and_offsets(
    kind, seed, log_condition, alpha, intercept, weighted, has_offset
):
    rng = np.random.default_rng(seed)
    intercept |= kind == "gamma-inverse"  # otherwise, no coefficients may make every η positive
    task = make_task(kind, 120, 3, log_condition, seed, alpha, intercept=intercept)
    task = replace(
        task,
        X=(task.X + rng.uniform(-9, 9, 3)) * 10 ** rng.uniform(-2, 4, 3),
        weights=10 ** rng.uniform(-1, 1, 120) if weighted else None,
        offset=rng.normal(size=120) if has_offset else None,
    )
    assert measure_newton_step(task, fit_task(task)) < 1e-9


@for_each_glm
def test_well_conditioned_fit_has_thirteen_digits(kind):
    task = make_task(kind)
    fit = fit_task(task)
    assert fit.method.startswith("Newton")
    assert measure_newton_step(task, fit) < 1e-13


@for_each_glm
def test_float32_fit_agrees(kind):
    task = make_task(kind)
    X, y, weights = (a.astype("float32") for a in (task.X, task.y, np.linspace(1, 2, 150)))
    task = replace(task, X=X, y=y, weights=weights, offset=weights - 1, rtol=1e-3)
    assert measure_newton_step(task, fit_task(task)) < 1e-6


@pytest.mark.parametrize("scale", [1e-140, 1e140])
@for_canonical_glms
def test_columns_near_overflow_and_underflow(kind, scale):
    task = make_task(kind)
    fit = fit_task(replace(task, X=task.X * scale))
    assert fit.converged
    np.testing.assert_allclose(fit.coef * scale, fit_task(task).coef, rtol=1e-11)


@pytest.mark.parametrize("extra_column", ["total", "constant"])
@for_each_glm
def test_dependent_columns_give_the_same_linear_predictor(kind, extra_column):
    task = make_task(kind)
    extra = task.X.sum(axis=1) if extra_column == "total" else np.full(150, 0.1)
    X = np.column_stack([task.X, extra])
    actual, expected = fit_task(replace(task, X=X)), fit_task(task)
    assert actual.converged
    np.testing.assert_allclose(
        actual.intercept + X @ actual.coef, expected.intercept + task.X @ expected.coef, atol=1e-11
    )


@for_each_glm
def test_penalized_fit_with_more_columns_than_rows(kind):
    task = make_task(kind, 10, 14, alpha=1e-3)
    assert measure_newton_step(task, fit_task(task)) < 1e-10


@for_canonical_glms
def test_backtracking_recovers_from_a_step_that_overshoots(kind):
    task = make_task(kind, intercept=False)
    if kind == "poisson":
        task = replace(task, X=task.X + 5, y=task.y * 1e9)
    else:
        task = replace(task, offset=np.full(150, 25.0), X=task.X + 5)
    assert measure_newton_step(task, fit_task(task)) < 1e-10


@pytest.mark.parametrize("variant", ["plain", "rare level", "outlier", "collinear"])
@pytest.mark.parametrize("shape", [(40_000, 8), pytest.param((15_000, 50), marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["logistic", "poisson", "tweedie"])
def test_warm_start_and_threads_do_not_change_the_optimum(kind, variant, shape, monkeypatch):
    task = make_task(kind, *shape, 2.2 * (variant == "collinear"))
    if variant == "rare level":  # separated within the subsample only
        task.X[:, 0], task.X[:3, 0], task.y[:3] = 0, 1, [0, 1, 1]
    elif variant == "outlier":  # outside the subsample
        task.X[1] *= 1e3
    actual = fit_task(task)
    monkeypatch.setattr(glm, "MIN_WARM_START_CELLS", 10**9)
    expected = glm.solve_glm(task, glm.NumpyKernels())
    assert actual.converged
    np.testing.assert_allclose(actual.coef, expected.coef, atol=1e-11)


@pytest.mark.parametrize("variant", ["complete", "quasi-complete", "constant target"])
@pytest.mark.parametrize("kind", SEPARABLE_KINDS)
def test_no_finite_optimum_is_reported_as_not_converged(kind, variant):
    task = make_task(kind)
    if variant == "constant target":
        task.y[:] = 0
    elif variant == "complete":
        task.X[:, 0] = task.y == 0
    else:
        task.X[:, 0] = (task.y == 0) & (np.arange(150) < 20)
    assert not fit_task(task).converged


@pytest.mark.parametrize("is_base_level", [False, True])
@pytest.mark.parametrize("kind", SEPARABLE_KINDS)
def test_separated_level_leaves_the_other_coefficients_optimal(kind, is_base_level, monkeypatch):
    task = make_task(kind)
    is_kept = ~np.isin(np.arange(150), np.flatnonzero(task.y == 0)[:3])
    X = np.column_stack([task.X, is_kept if is_base_level else ~is_kept])
    expected = fit_task(replace(task, X=task.X[is_kept], y=task.y[is_kept]))
    calls, evaluate_at = [], glm.GlmObjective.evaluate_at
    monkeypatch.setattr(
        glm.GlmObjective, "evaluate_at", lambda *a: calls.append(a) or evaluate_at(*a)
    )
    actual = fit_task(replace(task, X=X))
    assert not actual.converged
    assert len(calls) < 40
    assert (
        get_link(task.model.family)
        .apply_inverse(actual.intercept + X[~is_kept] @ actual.coef)
        .max()
        < 1e-9
    )
    np.testing.assert_allclose(actual.coef[:3], expected.coef, atol=1e-11)


@pytest.mark.parametrize("kind", ["logistic", "probit", "cloglog"])
def test_weighted_proportions_match_their_binary_rows(kind):
    rng = np.random.default_rng(0)
    task = make_task(kind, 30)
    trials = rng.integers(1, 6, 30)
    successes = rng.binomial(trials, 0.2 + 0.5 * task.y)
    y = 1.0 * np.concatenate([np.arange(n) < k for n, k in zip(trials, successes, strict=True)])
    actual = fit_task(replace(task, y=successes / trials, weights=1.0 * trials))
    expected = fit_task(replace(task, X=task.X.repeat(trials, axis=0), y=y))
    np.testing.assert_allclose(actual.coef, expected.coef, rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
@pytest.mark.parametrize("kind", ["gamma", "gamma-inverse", "tweedie"])
def test_units_of_y_do_not_change_the_fitted_means(kind, scale):
    task = make_task(kind)
    actual, expected = fit_task(replace(task, y=task.y * scale)), fit_task(task)
    assert actual.converged
    coef = actual.coef * scale if kind == "gamma-inverse" else actual.coef
    np.testing.assert_allclose(coef, expected.coef, rtol=1e-11)


@pytest.mark.parametrize("kind", ["gamma", "gamma-inverse", "tweedie", "negative-binomial"])
def test_target_that_spans_many_magnitudes(kind):
    task = make_task(kind)
    task = replace(task, y=task.y * np.exp(4 * task.X[:, 0]))
    assert measure_newton_step(task, fit_task(task)) < 1e-10


def test_inverse_link_without_an_intercept_needs_a_positive_eta():
    task = make_task("gamma-inverse", intercept=False)
    assert not fit_task(task).converged  # the columns are centred, so some η is negative
    task.X[:, 0] += 5
    assert measure_newton_step(task, fit_task(task)) < 1e-12


@pytest.mark.parametrize(("theta", "mean", "alpha"), [(0.05, 3, 0), (2, 1e6, 5), (300, 900, 0)])
def test_estimated_theta_maximizes_the_likelihood(theta, mean, alpha):
    rng = np.random.default_rng(0)
    X, weights, offset = rng.normal(size=(100, 2)), rng.uniform(1, 3, 100), rng.random(100)
    y = 1.0 * rng.poisson(rng.gamma(theta, mean * np.exp(X[:, 0] / 2 + offset) / theta))
    task = Task(X, y, weights=weights, model=Model("negative-binomial", alpha), offset=offset)
    fit = fit_task(task)
    assert measure_newton_step(task, fit) < 1e-11
    means = np.exp(fit.intercept + X @ fit.coef + offset)

    def compute_score(t):
        return sum(
            w
            * (
                mpmath.digamma(k + t)
                - mpmath.digamma(t)
                - mpmath.log1p(m / t)
                + 1
                - (t + k) / (t + m)
            )
            for w, k, m in zip(weights.tolist(), y.tolist(), means.tolist(), strict=True)
        )

    with mpmath.workdps(30):
        below, above = (compute_score(mpmath.mpf(fit.theta * (1 + e))) for e in (-1e-10, 1e-10))
    assert below > 0 > above


@pytest.mark.parametrize("model", [*GLM_MODELS.values(), Model("negative-binomial")])
def test_printed_call_reproduces_the_fit(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 2))
    task = Task(X, sample_target(model.family, X[:, 0], rng), model=model)
    fit, variables = fit_task(task), {"X": X, "y": task.y}
    exec(start_backend("numpy").describe(task, fit).code, variables)
    assert variables["coef"].tolist() == fit.coef.tolist()
    assert variables["model"].model == replace(model, estimated_theta=fit.theta)


def test_large_table_whose_optimum_is_the_null_model():
    X = np.tile([-1.0, 1.0], 20_000)[:, None]
    fit = fit_task(Task(X, np.ones(len(X)), model=Model("poisson")))
    assert fit.converged
    assert fit.coef == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize("row_count", [100, 12_000])
@pytest.mark.parametrize("loss", ["poisson", "negative-binomial"])
def test_nan_is_reported_with_its_row(loss, row_count):
    task = make_task(loss, row_count)
    task.X[5, 1] = np.nan
    with pytest.raises(InputError, match="X is nan at row 5"):
        fit_linear_model(task.X, task.y, loss=loss)


@pytest.mark.parametrize("shift", [3, 1e7])
def test_shifted_columns_do_not_change_the_slopes(shift):
    task = make_task("tweedie", 12_000)
    X = task.X + shift
    actual, expected = fit_task(replace(task, X=X)), fit_task(replace(task, X=X - shift))
    np.testing.assert_allclose(actual.coef, expected.coef, atol=1e-13)
