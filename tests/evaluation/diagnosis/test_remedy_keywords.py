"""A failure whose remedy gives keywords passes once they are applied as printed."""

import ast
import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import (
    ElasticNet,
    Lasso,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    SGDRegressor,
)

from regbench.errors import spell_options_as_keywords
from regbench.protocol import Model
from tests.support.diagnosis import convert_estimator, judge_fit, solve_problem
from tests.support.factories import make_problem

GENERATOR = np.random.default_rng(8)
X = GENERATOR.normal(size=(200, 4)) + 2 * GENERATOR.normal(size=(200, 1))
ETA = X @ [0.5, -0.4, 0.3, -0.2]
OLS = replace(make_problem(200, 4), X=X, y=3 + 8 * ETA + GENERATOR.normal(size=200))
NET = Model("elastic-net", 0.3, 0.5)
TARGETS = {
    "logistic": (GENERATOR.logistic(size=200) < ETA) * 1.0,
    "poisson": GENERATOR.poisson(np.exp(ETA)) * 1.0,
}


def parse_keywords(text):
    pairs = re.findall(r"""(\w+)=('[^']*'|"[^"]*"|[\d.e+-]*\d)""", text)
    return {name: ast.literal_eval(value) for name, value in pairs}


def make_glmnet_model(y):
    l1, l2 = NET.penalty.l1, NET.penalty.l2 / y.std()
    return Model("elastic-net", l1 + l2, l1 / (l1 + l2))


@pytest.mark.parametrize(
    ("requested", "used", "target_std", "text"),
    [
        (Model(), Model("ridge", 3.21), 4, "shrunk"),
        (Model(), Model("lasso", 1.0, 1.0), 9, "shrunk"),
        (Model("ridge", 2.0), Model("ridge", 0.61), 4, "too weak"),
        (Model("ridge", 2.0), Model("ridge", 400.0), 4, "too strong"),
        (Model("lasso", 0.1, 1.0), NET, 4, "another penalty"),
        (NET, Model("elastic-net", 0.3, 0.49), 4, "another penalty"),
        (NET, None, 4, "glmnet"),
        (NET, None, 1.05, "glmnet"),
    ],
)
def test_penalty_keywords_accept_the_fit(requested, used, target_std, text):
    problem = replace(OLS, y=OLS.y * target_std / OLS.y.std())
    fit = solve_problem(replace(problem, model=used or make_glmnet_model(problem.y)))
    with spell_options_as_keywords():
        cause = judge_fit(replace(problem, model=requested), fit).cause
    assert text in cause
    keywords = parse_keywords(cause)
    kind = keywords.pop("model")
    model = Model(kind, **{"l1_ratio": float(kind == "lasso"), **keywords})
    assert judge_fit(replace(problem, model=model), fit).verdict == "agree"


@pytest.mark.parametrize(
    ("estimator", "model", "converged"),
    [
        (Lasso(0.01), Model("lasso", 0.01, 1.0), True),
        (Lasso(0.01, selection="random", random_state=0), Model("lasso", 0.01, 1.0), True),
        (ElasticNet(0.3, max_iter=3), NET, False),
        (Ridge(2, solver="saga", random_state=0), Model("ridge", 2.0), True),
        (LogisticRegression(max_iter=2), Model("logistic", 1.0), False),
        (LogisticRegression(solver="saga", random_state=0), Model("logistic", 1.0), True),
        (PoissonRegressor(alpha=0, tol=1e-3), Model("poisson"), True),
    ],
    ids=str,
)
def test_stopping_keywords_make_the_estimator_agree(estimator, model, converged):
    problem = replace(OLS, y=TARGETS.get(model.kind, OLS.y), model=model)
    with warnings.catch_warnings(action="ignore"):
        fit = convert_estimator(estimator.fit(problem.X, problem.y))
        result = judge_fit(problem, replace(fit, converged=converged))
        assert result.cause_kinds == ("not-converged",), result.cause
        assert "learning rate" not in result.cause
        estimator.set_params(**parse_keywords(result.cause)).fit(problem.X, problem.y)
    assert judge_fit(problem, convert_estimator(estimator)).verdict == "agree"


@pytest.mark.parametrize(("scale", "kind"), [(1, "not-converged"), (1000, "diverged")])
def test_sgd_regressor_failure_is_named(scale, kind):
    problem = replace(OLS, X=X * scale)
    estimator = SGDRegressor(penalty=None, random_state=0).fit(problem.X, problem.y)
    assert judge_fit(problem, convert_estimator(estimator)).cause_kinds == (kind,)


def test_fault_that_reproduces_an_unconverged_fit_is_stated():
    fit = replace(solve_problem(OLS, rows="first 80%"), converged=False)
    assert judge_fit(OLS, fit).cause_kinds == ("rows-missing",)


@pytest.mark.parametrize("seed", range(8))
def test_default_lasso_is_not_constrained(seed):
    generator = np.random.default_rng(seed)
    rows = generator.normal(size=(100, 4)) * [1, 1, 0.5, 300]
    y = rows @ [0.5, -0.6, 1, 0.02] + generator.normal(size=100)
    fit = convert_estimator(Lasso().fit(rows, y))
    assert judge_fit(replace(OLS, X=rows, y=y), fit).cause_kinds == ("shrunk",)
