"""Weights, penalties and cross-validation, with the real libraries."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, Lasso, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import regbench
from regbench.execution import backend_spec
from regbench.execution.pool import WorkerPool
from regbench.inputs.request import DEFAULT_BACKENDS, Request
from regbench.inputs.selection import Selection
from regbench.runner.cases import load_suites
from regbench.runner.fitting import fit_problem
from tests.support import adapters

pytestmark = pytest.mark.slow
DIABETES = load_suites()["standard"]["diabetes"].load(Selection())


@pytest.fixture(scope="module")
def default_pool():
    request = Request(device="cpu", rounds=0)
    with WorkerPool(backend_spec.resolve_backends(DEFAULT_BACKENDS), request, 1) as pool:
        yield pool


def assert_default_backends_agree(pool, problem, skipped=()):
    _, results = fit_problem(pool, problem)
    expected = {name: "skipped" if name in skipped else "agree" for name in DEFAULT_BACKENDS}
    actual = {result.backend: result.verdict for result in results}
    assert actual == expected, [result.cause for result in results]


@pytest.mark.parametrize("weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("model_name", adapters.MODELS)
def test_default_backends_agree_on_every_model(default_pool, model_name, weighted):
    problem = adapters.make_model_problem(model_name, weighted)
    skipped = ["numpy"] if problem.model.l1_ratio else []
    assert_default_backends_agree(default_pool, problem, skipped)


@pytest.mark.parametrize("name", ["spector", "randhie-counts"])
def test_default_backends_agree_on_published_glms(default_pool, name):
    dataset = load_suites()["glm"][name]
    problem = replace(dataset.load(Selection()), model=dataset.model)
    assert_default_backends_agree(default_pool, problem)


def test_statsmodels_freezes_a_coefficient_at_zero_unless_zero_tol_is_zero():
    backends = ["statsmodels", "statsmodels[zero_tol=0]"]
    options = {"model": "lasso", "alpha": 1 / 16, "backends": backends, "rounds": 0}
    default, unfrozen = regbench.compare("lasso-active-set", **options).problems[0].results
    assert default.verdict == "disagree"
    assert default.cause_kind == "wrong-zeros"
    assert unfrozen.verdict == "agree"


@pytest.mark.parametrize(
    ("model", "estimator"), [("ridge", Ridge()), ("lasso", Lasso(tol=1e-13, max_iter=10**6))]
)
def test_folds_and_the_chosen_alpha_are_scikit_learns(model, estimator):
    alphas, X, y = [0.01, 0.3, 3.0, 100.0], DIABETES.X, DIABETES.y
    results = regbench.compare(
        "diabetes", backends=["sklearn", estimator], model=model, alpha=alphas, cv=4, rounds=0
    )
    grid = GridSearchCV(estimator, {"alpha": alphas}, cv=KFold(4)).fit(X, y)
    (search,) = results.searches
    assert {search.alpha, *(c.alpha for c in search.choices)} == {grid.best_params_["alpha"]}
    assert results.exit_status == 0
    for problem, result in results:
        estimator.set_params(alpha=problem.model.alpha)
        r2 = cross_val_score(estimator, X, y, cv=KFold(4))
        rmse = -cross_val_score(estimator, X, y, cv=KFold(4), scoring="neg_root_mean_squared_error")
        for cv in (result.cv, problem.reference.cv):
            actual = [cv.r2_mean, cv.r2_sd, cv.rmse_mean, cv.rmse_sd]
            assert actual == pytest.approx([r2.mean(), r2.std(), rmse.mean(), rmse.std()], rel=1e-8)


def fit_ridge(X, y, alpha):
    estimator = Ridge(alpha).fit(X, y)
    return estimator.intercept_, estimator.coef_


def test_a_backend_that_picks_another_alpha_or_fails_one_fold_fails_the_run():
    def fit_with_inverse_alpha(X, y, alpha):
        return fit_ridge(X, y, 1e5 / alpha)

    def fit_wrongly_on_folds(X, y, alpha):
        return fit_ridge(X, y, alpha * (1 if len(y) == 442 else 2))

    options = {"model": "ridge", "alpha": [1, 1e5], "rounds": 0}
    results = regbench.compare(
        "diabetes", backends=[fit_ridge, fit_with_inverse_alpha, fit_wrongly_on_folds], **options
    )
    assert [choice.agrees for choice in results.searches[0].choices] == [True, False, True]
    assert results.problems[0].results[2].cause.startswith("On fold 1 of 5: ")
    assert results.problems[0].results[2].cause_kind == "alpha-scaled"


def test_tiny_folds_of_a_private_table_are_not_itemized():
    X, y = DIABETES.X[:12, :2], DIABETES.y[:12]
    ((problem, result),) = regbench.compare(X, y, backends="numpy", cv=12, rounds=0)
    assert result.cv.folds == ()
    assert problem.reference.cv.folds == ()
    assert result.cv.rmse_mean > 0


def test_a_zero_weight_is_a_dropped_row_and_a_negative_one_is_refused():
    X, y, weights = DIABETES.X, DIABETES.y, np.arange(442.0) % 3
    options = {"backends": ElasticNet(tol=1e-13, max_iter=10**6), "model": "elastic-net"}
    all_rows = regbench.assert_agrees(options.pop("backends"), X, y, weights=weights, **options)
    is_positive = weights > 0
    positive_rows = regbench.compare(
        X[is_positive], y[is_positive], weights=weights[is_positive], backends="numpy", **options
    )
    assert all_rows.problems[0].reference == positive_rows.problems[0].reference
    assert all_rows.problems[0].rows == is_positive.sum()
    with pytest.raises(regbench.InputError, match="row 1 is negative"):
        regbench.compare(X, y, weights=weights - 1, backends="numpy")


def test_an_alpha_that_the_user_has_translated_is_kept(tmp_path):
    def fit_with_doubled_alpha(X, y, alpha):
        return fit_ridge(X, y, 2 * alpha)

    (file := tmp_path / "mine.py").write_text("from sklearn.linear_model import ElasticNet\n")
    options = f"alpha={5 / 442},l1_ratio=0,tol=0,max_iter=5000"
    backends = [partial(fit_with_doubled_alpha, alpha=2.5), f"{file}:ElasticNet[{options}]"]
    backends += [Ridge(), Ridge(alpha=99)]
    results = regbench.compare("diabetes", backends=backends, model="ridge", alpha=5, rounds=0)
    assert [result.verdict for _, result in results] == ["agree"] * 3 + ["disagree"]
    assert "alpha=5.0" in results.problems[0].results[2].translation


def test_a_pipelines_last_step_gets_the_weights_and_the_penalty():
    backends = [make_pipeline(StandardScaler(with_std=scale), Ridge()) for scale in (False, True)]
    options = {"model": "ridge", "alpha": 50, "weights": 1 + np.arange(442.0) % 3, "rounds": 0}
    results = regbench.compare(DIABETES.X, DIABETES.y, backends=backends, **options)
    assert [result.verdict for _, result in results] == ["agree", "agree"]


@pytest.mark.parametrize("weights", [None, np.arange(1.0, 11)], ids=["plain", "weighted"])
def test_statsmodels_ridge_is_suboptimal_with_more_columns_than_rows(weights):
    def fit_with_penalized_intercept(X, y, alpha, weights=None):
        coef = Ridge(alpha, fit_intercept=False).fit(np.insert(X, 0, 1, axis=1), y, weights).coef_
        return coef[0], coef[1:]

    X = np.random.default_rng(0).normal(size=(10, 20))
    options = {"model": "ridge", "alpha": 0.05, "weights": weights, "rounds": 0}
    backends = ["statsmodels", fit_with_penalized_intercept]
    results = regbench.compare(X, X[:, 0] + 3, backends=backends, **options)
    assert [result.cause_kind for _, result in results] == ["row-space", "intercept-penalised"]
