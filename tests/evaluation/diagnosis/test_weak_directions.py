"""An error in the directions of least curvature is an early stop, and no evidence of a penalty."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge

import regbench
from regbench.evaluation.diagnosis.losses import get_family_loss
from regbench.protocol import Fit, Model
from regbench.reference.certified import solve_certified_reference
from tests.support.diagnosis import convert_estimator, judge_fit, judge_model, solve_problem
from tests.support.judging import build_problem
from tests.support.sparse_problems import make_text_problem


def make_weak_problem(kind, design, seed=0):
    """Return a problem with two nearly equal columns, or with one small column."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(200, 3)) + generator.normal(size=(200, 1))
    eta = 0.3 + X @ [0.3, 0.2, -0.3]
    if design == "collinear":
        X = np.column_stack([X[:, 0], X[:, 0] + 1e-3 * X[:, 1]])
    else:
        X[:, 0] *= 1e-4
    model = Model(kind, theta=2.0) if kind == "negative-binomial" else Model(kind)
    y = generator.gamma(3, np.exp(eta) / 3)
    if model.family.is_binary:
        y = (generator.logistic(size=200) < eta) * 1.0
    elif kind in ("poisson", "negative-binomial"):
        y = np.round(y)
    return build_problem(X, y, model=model)


def fit_with_slow_modes(problem, progress=0.5):
    """Run Newton's method, with one partial step in modes of under 1e-4 of the most curvature."""
    design, loss = np.insert(problem.X, 0, 1, axis=1), get_family_loss(problem.model.family)
    parameters = np.zeros(design.shape[1])
    for step in range(40):
        derivative, curvature = loss(design @ parameters, problem.y)
        values, vectors = np.linalg.eigh(design.T * curvature @ design)
        lengths = np.where(values < 1e-4 * values[-1], progress * (step == 10), 1.0)
        parameters -= vectors @ (lengths * (derivative @ design @ vectors) / values)
    return Fit(parameters[0], parameters[1:])


@pytest.mark.parametrize(
    ("kind", "design"),
    [
        ("ols", "small column"),
        ("logistic", "collinear"),
        ("probit", "small column"),
        ("cloglog", "collinear"),
        ("poisson", "small column"),
        ("gamma", "collinear"),
        ("tweedie", "small column"),
        ("negative-binomial", "collinear"),
    ],
)
def test_reported_failure_is_not_displaced_by_a_fitted_penalty(kind, design):
    problem = make_weak_problem(kind, design)
    fit = replace(fit_with_slow_modes(problem), converged=False)
    assert judge_fit(problem, fit).cause_kinds == ("not-converged",)


def test_unreached_small_column_is_not_a_rounded_one():
    generator = np.random.default_rng(3)
    X = generator.normal(size=(150, 8)) + generator.normal(size=(150, 1))
    y = generator.poisson(np.exp(0.1 * X.sum(axis=1) + 0.3 * X[:, 0])) * 1.0
    problem = build_problem(X * np.append(2e-5, np.full(7, 10)), y, model=Model("poisson"))
    result = judge_fit(problem, fit_with_slow_modes(problem, 0.0))
    assert result.cause_kinds == ("unknown",)
    assert "least curvature" in result.cause


def test_fitted_model_gets_the_direction_and_no_cause():
    problem = make_weak_problem("logistic", "collinear")
    result = judge_fit(problem, fit_with_slow_modes(problem))
    assert result.cause_kinds == ("unknown",)
    assert "least curvature" in result.cause
    assert "'x0' and 'x1'" in result.cause


@pytest.mark.parametrize(
    ("progress", "kinds"), [(0.5, ("not-converged",)), (0.0, ("not-converged", "cut-off"))]
)
def test_probe_excludes_a_penalty(progress, kinds):
    def fit_problem(problem):
        return fit_with_slow_modes(problem, progress)

    problem = make_weak_problem("poisson", "collinear")
    assert judge_fit(problem, fit_problem(problem), experiment=fit_problem).cause_kinds == kinds


def test_true_penalty_that_changes_the_other_modes_is_still_identified():
    problem = make_weak_problem("ols", "small column")
    assert judge_model(problem, extra_ridge=3).cause_kinds == ("shrunk",)


@pytest.mark.parametrize(
    ("estimator", "parameters", "kind"),
    [
        ("sklearn.Ridge", {"alpha": 3}, "shrunk"),
        ("sklearn.RidgeCV", {}, "shrunk"),
        ("sklearn.Ridge", {"alpha": 0}, "unknown"),
        ("statsmodels.OLS", {}, "unknown"),
        ("regbench.SGDBackend", {}, "unknown"),
    ],
)
def test_estimator_gets_no_penalty_that_its_parameters_exclude(estimator, parameters, kind):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(60, 6)) + generator.normal(size=(60, 1))
    problem = build_problem(X, X @ generator.normal(size=6) + generator.normal(size=60))
    fit = solve_problem(problem, extra_ridge=3)
    fit = replace(fit, estimator=estimator, parameters=parameters)
    assert judge_fit(problem, fit).cause_kinds == (kind,)


def test_one_weak_direction_in_a_wide_sparse_design_is_not_another_alpha():
    base = make_text_problem(Model("ridge", 1e-6), row_count=400)
    X = base.X.toarray() * (np.arange(base.X.shape[1]) < 20)
    X[:, 0] *= 1e-4
    problem = replace(base, X=sparse.csr_array(X))
    coef = solve_certified_reference(problem).coef[0] / 2
    others = np.insert(X[:, 1:20], 0, 1, axis=1)
    gram = others.T @ others + 1e-6 * np.diag(np.arange(20) > 0)
    intercept, *slopes = np.linalg.solve(gram, others.T @ (problem.y - X[:, 0] * coef))
    fit = Fit(intercept, np.pad([coef, *slopes], (0, X.shape[1] - 20)))
    assert judge_fit(problem, fit).cause_kinds == ("unknown",)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sparse_linear_regression_at_its_iteration_limit(dtype):
    generator = np.random.default_rng(1)
    X = sparse.random_array((300, 20), density=0.2, rng=generator, format="csr")
    y, weights = X @ generator.normal(size=20), generator.uniform(0.2, 3, 300)
    X = X @ sparse.diags_array(np.logspace(0, 3, 20))
    problem = build_problem(X, y + generator.normal(size=300), weights=weights)

    def judge_estimator(estimator, dtype):
        estimator.fit(X.astype(dtype), problem.y.astype(dtype), weights)
        return judge_fit(problem, convert_estimator(estimator), dtype)

    result = judge_estimator(LinearRegression(tol=1e-14), dtype)
    assert result.cause_kinds == ("not-converged",)
    assert "2 × columns iterations" in result.cause
    remedy = Ridge(alpha=0, solver="lsqr", tol=1e-14, max_iter=100000)
    assert judge_estimator(remedy, "float64").verdict == "agree"
    # An error far larger than the rerun's has another cause.
    wrong = LinearRegression().fit(X, generator.normal(0, 1000, 300))
    assert judge_fit(problem, convert_estimator(wrong)).cause_kinds == ("unknown",)


def test_ridge_at_the_tolerance_of_lsqr_is_close():
    generator, (row_count, term_count) = np.random.default_rng(0), (30_000, 4_000)
    frequencies = 1 / np.arange(1, term_count + 1)
    columns = generator.choice(term_count, 8 * row_count, p=frequencies / frequencies.sum())
    X = sparse.csr_array((np.ones(len(columns)), (np.repeat(np.arange(row_count), 8), columns)))
    y = X @ generator.normal(size=X.shape[1]) + generator.normal(0, 0.5, row_count)
    model = Ridge(solver="lsqr").fit(X, y)
    ((_, result),) = regbench.verify_model(model, X, y)
    assert (result.verdict, result.cause_kinds) == ("close", ("not-converged",))
    assert "a rerun with tol=0.0001" in result.cause
    model.coef_ = model.coef_ + generator.normal(0, 0.02, X.shape[1])
    ((_, result),) = regbench.verify_model(model, X, y)
    assert (result.verdict, result.cause_kinds) == ("disagree", ("unknown",))


def test_newton_solver_with_a_singular_hessian_is_told_to_standardize():
    ((_, result),) = regbench.compare(
        "poisson-large-column", backends="sklearn", dtype="float32", rounds=0
    )
    assert result.cause_kinds == ("not-converged",)
    assert "standardise the columns" in result.cause


@pytest.mark.slow
def test_sgd_backend_on_collinear_columns_did_not_converge():
    pytest.importorskip("torch")
    ((_, result),) = regbench.compare("logistic-collinear", backends="torch", rounds=0)
    assert result.cause_kinds == ("not-converged",)
