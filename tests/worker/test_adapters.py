from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import (
    ElasticNet,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import regbench
from regbench.datasets.loading import load_frame
from regbench.execution.backend_spec import resolve_backends
from regbench.inputs.selection import Selection
from regbench.protocol import Fit, Model
from regbench.worker.adapters import build_backend
from regbench.worker.server import format_exception
from tests.support.factories import make_problem
from tests.support.faulty_backends import DuckTypedBackend, WrongR2Backend, fit_least_squares

PROBLEM = make_problem()
RIDGE_PROBLEM = replace(PROBLEM, model=Model("ridge", 3.0))


@pytest.fixture
def fit_backend(open_session):
    def fit_problem(target, problem, **options):
        session = open_session(build_backend(target, options), problem)
        session.run_first_fit(True)
        return session.describe_first_fit()

    return fit_problem


def compute_gradient(problem, fit):
    """The gradient of the problem's L2-penalised objective, which is 0 at the solution."""
    predictor = fit.intercept + problem.X @ fit.coef
    means = {"logistic": 1 / (1 + np.exp(-predictor)), "poisson": np.exp(predictor)}
    residuals = means.get(problem.model.kind, predictor) - problem.y
    return [residuals.sum(), *(problem.X.T @ residuals + problem.model.alpha * fit.coef)]


@pytest.mark.parametrize(
    ("target", "options", "expected_alpha"),
    [
        (Ridge(), {}, 3),
        (Ridge, {}, 3),
        (clone(Ridge(tol=1e-9)), {}, 3),
        (Ridge(alpha=1.0), {}, 1),
        (make_pipeline(Ridge(alpha=1)), {}, 1),
        (Ridge(alpha=10), {}, 10),
        (Ridge, {"alpha": 1.0}, 1),
        (make_pipeline(Ridge(alpha=10)), {}, 10),
    ],
)
def test_only_parameters_that_the_user_left_are_set(fit_backend, target, options, expected_alpha):
    options = {**resolve_backends([target])[0].options, **options}
    fit = fit_backend(target, RIDGE_PROBLEM, **options)
    assert fit.coef == pytest.approx(Ridge(expected_alpha).fit(PROBLEM.X, PROBLEM.y).coef_)
    assert ("kept as you set it" in fit.translation) == (expected_alpha != 3)


@pytest.mark.parametrize(
    ("estimator", "model"),
    [
        (ElasticNet(tol=1e-13), Model("ridge", 3.0)),
        (LogisticRegression(solver="newton-cholesky", tol=1e-12), Model("logistic")),
        (LogisticRegression(solver="newton-cholesky", tol=1e-12), Model("logistic", 4.0)),
        (PoissonRegressor(solver="newton-cholesky", tol=1e-12), Model("poisson")),
        (PoissonRegressor(solver="newton-cholesky", tol=1e-12), Model("poisson", 4.0)),
    ],
)
def test_penalty_is_translated_to_the_estimators_convention(fit_backend, estimator, model):
    labels = np.random.default_rng(1).binomial(1, 0.4, len(PROBLEM.y)).astype(float)
    problem = replace(PROBLEM, y=labels, model=model)
    assert compute_gradient(problem, fit_backend(estimator, problem)) == pytest.approx(
        np.zeros(4), abs=1e-7
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_inverse_penalty_is_translated_unless_the_user_set_it(fit_backend):
    class OlderLogisticRegression:
        def __init__(self, C=1.0):
            self.C = C

        def fit(self, X, y):
            self.intercept_, self.coef_ = [self.C], np.zeros((1, 3))

    problem = replace(PROBLEM, y=np.arange(60.0) % 2, model=Model("logistic", 4.0))
    assert fit_backend(OlderLogisticRegression(), problem).intercept == 0.25
    assert (
        "C=10 (the problem's is 0.25)" in fit_backend(LogisticRegression(C=10), problem).translation
    )


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (make_pipeline(Ridge(tol=0.5)), ("sklearn.Ridge", {"alpha": 3.0, "tol": 0.5})),
        (lambda X, y: sm.OLS(y, X).fit_regularized(), ("statsmodels.OLS.fit_regularized", {})),
        (fit_least_squares, ("", {})),
        (
            lambda X, y: Fit(0, X[0], estimator="a.B", parameters={"c": X}),
            ("a.B", {"c": "ndarray"}),
        ),
    ],
)
def test_fit_identifies_the_estimator(fit_backend, target, expected):
    fit = fit_backend(target, RIDGE_PROBLEM)
    assert (fit.estimator, fit.parameters) == expected


def test_exception_is_located_in_the_users_model(fit_backend):
    with pytest.raises(ZeroDivisionError) as raised:
        fit_backend(lambda X, y: lambda rows: 1 / 0, PROBLEM)
    traceback = raised.tb.tb_next.tb_next  # from the session's frame, as in a worker
    assert "(test_adapters.py" in format_exception(raised.value.with_traceback(traceback))


def test_function_gets_the_offset(fit_backend):
    problem = replace(PROBLEM, y=np.ones(60), model=Model("poisson"), offset=np.full(60, 0.5))
    assert fit_backend(lambda X, y, offset: (offset.sum(), np.zeros(3)), problem).intercept == 30


@pytest.mark.parametrize(
    "function",
    [
        lambda X, y: sm.OLS(y, sm.add_constant(X)).fit(),
        lambda X, y: make_pipeline(StandardScaler(), LinearRegression()).fit(X, y),
        lambda X, y: LinearRegression().fit(pd.DataFrame(X, columns=["p", "q", "r"]), y),
        lambda X, y, terms: sm.OLS(y, sm.add_constant(pd.DataFrame(X, columns=terms))).fit().params,
    ],
)
def test_function_may_return_a_model(fit_backend, function):
    problem = replace(PROBLEM, terms=("a", "b", "c"))
    assert compute_gradient(problem, fit_backend(function, problem)) == pytest.approx(
        np.zeros(4), abs=1e-10
    )


def test_pipeline_that_selects_by_name_gets_the_features_as_a_frame(fit_backend):
    frame = pd.DataFrame({"a": PROBLEM.X[:, 0], "group": ["u", "v", "w"] * 20, "y": PROBLEM.y})
    problem = load_frame(frame, None, Selection(target="y"))
    encoder = make_column_transformer((OneHotEncoder(), ["group"]), remainder="passthrough")
    fit = fit_backend(make_pipeline(encoder, LinearRegression()), problem)
    assert compute_gradient(problem, fit) == pytest.approx(np.zeros(4), abs=1e-10)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (LinearRegression().fit(PROBLEM.X, PROBLEM.y), "sklearn.base.clone"),
        (make_pipeline(StandardScaler(), Ridge()).fit(PROBLEM.X, PROBLEM.y), "sklearn.base.clone"),
        (sm.OLS(PROBLEM.y, PROBLEM.X).fit(), "a function"),
    ],
)
def test_fitted_instance_is_refused_with_both_remedies(model, advice):
    with pytest.raises(regbench.InputError, match=rf"(?s)already fitted.*verify_model.*{advice}"):
        regbench.compare(PROBLEM.X, PROBLEM.y, backends=[model])


@pytest.mark.parametrize(
    ("target", "valid_options"),
    [
        (Ridge, "alpha, fit_intercept"),
        (WrongR2Backend, "python"),
        (DuckTypedBackend, "python"),
        (fit_least_squares, "python"),
        (lambda X, y, rate=1: None, "rate and python"),
    ],
)
def test_unknown_option_lists_the_valid_ones(target, valid_options):
    with pytest.raises(ValueError, match=f"unknown option 'rat'; valid options: {valid_options}"):
        build_backend(target, {"rat": 1})
