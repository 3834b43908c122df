"""The causes of failures at library defaults, and that each printed remedy gives `agree`."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, PoissonRegressor

from regbench.backends.statsmodels import Statsmodels
from regbench.protocol import Fit, Model, Task
from tests.support.diagnosis import convert_estimator, judge_fit
from tests.support.factories import make_problem

pytestmark = pytest.mark.slow

ESTIMATORS = {"logistic": LogisticRegression, "poisson": PoissonRegressor}
NEWTON_REMEDY = 'Pass solver="newton-cholesky" and tol=1e-12.'
NEWTON_OPTIONS = {"solver": "newton-cholesky", "tol": 1e-12}


def make_glm_problem(kind, last_column_scale=1.0):
    generator = np.random.default_rng(3)
    X = generator.normal(size=(200, 3))
    eta = 0.5 * X @ [1, -0.6, 0.4]
    y = generator.logistic(size=200) < eta if kind == "logistic" else generator.poisson(np.exp(eta))
    X = (X + 2) * [1, 3, last_column_scale]
    return replace(make_problem(row_count=200), X=X, y=y.astype(float), model=Model(kind))


def judge_estimator(problem, **options):
    def fit_estimator(other):
        estimator = ESTIMATORS[other.model.kind](**options)
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(other.X, other.y)
        return convert_estimator(estimator)

    return judge_fit(problem, fit_estimator(problem), experiment=fit_estimator)


def judge_statsmodels(problem, **options):
    backend = Statsmodels(**options)
    data = backend.load(Task(problem.X, problem.y, True, None, problem.model, 1e-8))
    with warnings.catch_warnings(action="ignore"):
        return judge_fit(problem, backend.describe(data, backend.fit(data)))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_sklearn_default_penalty_then_default_tolerance_are_named(kind):
    problem = make_glm_problem(kind)
    penalized = judge_estimator(problem)
    assert penalized.cause_kinds == ("default-penalty",)
    assert "Pass alpha=0" in penalized.cause
    stopped = judge_estimator(problem, alpha=0)
    assert stopped.cause_kinds == ("not-converged",)
    assert NEWTON_REMEDY in stopped.cause
    assert judge_estimator(problem, alpha=0, **NEWTON_OPTIONS).verdict == "agree"


def test_large_gradient_is_not_attributed_to_the_default_tolerance():
    fit = Fit(0.3, np.array([0.9, 0.2, -0.7]), estimator="sklearn.LogisticRegression")
    assert judge_fit(make_glm_problem("logistic"), fit).cause_kinds == ("unknown",)


def test_solver_stuck_at_its_starting_point_is_not_called_a_broadcast_loss():
    problem = make_glm_problem("poisson", last_column_scale=3e4)
    result = judge_estimator(problem, alpha=0)
    assert result.cause_kinds == ("not-converged",)
    assert "starting point" in result.cause
    assert NEWTON_REMEDY in result.cause
    assert judge_estimator(problem, alpha=0, **NEWTON_OPTIONS).verdict == "agree"


def test_solver_that_stalls_on_column_scales_is_not_converged():
    problem = make_glm_problem("logistic", last_column_scale=1e8)
    result = judge_estimator(problem, alpha=0)
    assert result.cause_kinds == ("not-converged",)
    assert "standardised columns" in result.cause


def test_statsmodels_poisson_failure_recommends_glm():
    problem = make_glm_problem("poisson", last_column_scale=2e4)
    assert "Use GLM" in judge_statsmodels(problem, defaults=True).cause
    assert judge_statsmodels(problem).verdict == "agree"


@pytest.mark.parametrize(
    ("estimator", "model", "expected_remedy"),
    [
        (LinearRegression(positive=True), Model(), "Pass positive=False."),
        (Lasso(alpha=0.01, tol=0.1), Model("lasso", 0.01, 1.0), "tol=1e-12 and max_iter"),
    ],
)
def test_remedy_depends_on_the_estimator_and_not_on_display_text(estimator, model, expected_remedy):
    problem = replace(make_problem(), model=model)
    fit = convert_estimator(estimator.fit(problem.X, problem.y))
    assert expected_remedy in judge_fit(problem, fit).cause
    text_only = Fit(fit.intercept, fit.coef, method=repr(estimator), translation=repr(estimator))
    assert expected_remedy not in judge_fit(problem, text_only).cause


def test_explicit_tolerance_is_not_called_the_default():
    problem = make_glm_problem("logistic")
    fit = convert_estimator(LogisticRegression(alpha=0).fit(problem.X, problem.y))
    assert "default tolerance" in judge_fit(problem, fit).cause
    assert (
        "default tolerance" not in judge_fit(problem, replace(fit, parameters={"tol": 1e-9})).cause
    )
