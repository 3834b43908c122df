"""Stopping rules are above rounding error at any scale, and `converged` is truthful."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.backends import statsmodels as statsmodels_adapter
from regbench.protocol import Model, Unsupported
from tests.support import adapters
from tests.support.judging import build_problem, judge_fit


def fit_and_judge(name, problem, dtype="float64", **options):
    fit = adapters.fit_and_describe(name, adapters.make_task(problem, dtype), **options)
    return fit, judge_fit(problem, fit, dtype, diagnose=True)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1e4, 3e5), (1e12, 0)])
@pytest.mark.parametrize("name", ["sklearn", "statsmodels"])
def test_lasso_converges_at_any_target_scale(name, scale, shift, dtype):
    problem = adapters.make_model_problem("lasso", weighted=True)
    problem = replace(problem, y=scale * problem.y + shift, model=Model("lasso", 0.01 * scale, 1.0))
    fit, result = fit_and_judge(name, problem, dtype)
    assert fit.converged
    assert result.verdict == "agree", result.cause


def make_low_noise_problem(model, row_count):
    """The standard errors are about 1e-6 of the first effect, and the columns are correlated."""
    generator = np.random.default_rng(0)
    X = 0.22 * generator.normal(size=(row_count, 3)) + generator.normal(size=(row_count, 1))
    y = 3 + X @ [100, 1, 0.5] + 0.004 * generator.normal(size=row_count)
    return build_problem(X, y, model=model)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sklearn", "statsmodels", "torch", "torch-cg", "tensorflow"])
def test_float32_lasso_converges_beside_a_dominant_effect(call_with_backend, name):
    problem = make_low_noise_problem(Model("lasso", 1e-3, 1.0), 1000)
    problem = replace(problem, X=problem.X + 5)
    fit = call_with_backend(
        name, adapters.fit_and_describe, name, adapters.make_task(problem, "float32")
    )
    assert judge_fit(problem, fit, "float32").verdict in ("agree", "limited")


def test_float32_cholesky_is_refined_to_within_the_standard_errors():
    problem = make_low_noise_problem(Model(), 100_000)
    fit, result = fit_and_judge("numpy", problem, "float32")
    assert "refinement" in fit.method
    assert result.verdict == "agree"
    noise = np.random.default_rng(1).normal(size=len(problem.y))
    fit, _ = fit_and_judge("numpy", replace(problem, y=problem.y + 30 * noise), "float32")
    assert fit.method.startswith("Cholesky in float32,")


def test_sklearn_stops_soon_if_the_duality_gap_is_below_rounding():
    problem = adapters.make_model_problem("lasso")
    problem = replace(
        problem, X=problem.X * [1e4, 1, 1], y=problem.y * 1e5, model=Model("lasso", 1.0, 1.0)
    )
    fit, result = fit_and_judge("sklearn", problem, "float32")
    assert "max_iter=1000)" in fit.translation
    assert result.verdict == "agree", result.cause


@pytest.mark.parametrize("weighted", [False, True])
def test_statsmodels_reports_an_unconverged_fit(weighted):
    problem = adapters.make_model_problem("elastic-net", weighted)
    fit, result = fit_and_judge("statsmodels", replace(problem, X=problem.X + 30), maxiter=50)
    assert not fit.converged
    assert result.verdict == "disagree"


def test_statsmodels_tolerance_ignores_a_column_that_stays_at_zero():
    problem = adapters.make_model_problem("lasso")
    tolerances = [
        statsmodels_adapter._compute_parameter_tolerance(
            adapters.make_task(replace(problem, X=problem.X * [1, 1, scale]))
        )
        for scale in (1e-3, 1e-9)
    ]
    assert tolerances[0] == tolerances[1] < 1e-11


@pytest.mark.parametrize("model_name", ["logistic", "logistic-l2", "poisson", "poisson-l2"])
@pytest.mark.parametrize("name", ["sklearn", "statsmodels"])
def test_glm_converges_on_unscaled_columns(name, model_name):
    problem = adapters.make_model_problem(model_name)
    problem = replace(problem, X=problem.X * [1.5e4, 1, 0.1] + [6e4, 40, 0])
    fit, result = fit_and_judge(name, problem)
    assert fit.converged
    assert result.verdict == "agree", result.cause


@pytest.mark.parametrize("scale", [1e-6, 1e9])
@pytest.mark.parametrize(
    ("name", "model_name"),
    [(name, kind) for name in ("sklearn", "statsmodels") for kind in ("gamma", "tweedie")]
    + [("statsmodels", "gamma-inverse")],
)
def test_glm_converges_at_any_target_scale(name, model_name, scale):
    problem = adapters.make_model_problem(model_name, weighted=True)
    fit, result = fit_and_judge(name, replace(problem, y=scale * problem.y))
    assert fit.converged
    assert result.verdict == "agree", result.cause


def test_statsmodels_estimates_theta_on_unscaled_columns():
    problem = adapters.make_model_problem("negative-binomial-estimated")
    problem = replace(problem, X=problem.X * [1.5e4, 1, 0.1] + [6e4, 40, 0])
    fit, result = fit_and_judge("statsmodels", problem)
    assert (fit.converged, result.verdict) == (True, "agree"), result.cause


def test_sklearn_defaults_are_wrong_on_unscaled_columns():
    problem = adapters.make_model_problem("logistic")
    problem = replace(problem, X=problem.X * [1.5e4, 1, 0.1] + [6e4, 40, 0])
    fit, result = fit_and_judge("sklearn", problem, defaults="solver")
    assert fit.translation == "LogisticRegression(alpha=0.0).fit(X, y)"
    assert result.verdict == "disagree"


def test_sklearn_defaults_keep_the_default_penalty():
    problem = adapters.make_model_problem("logistic")
    fit, result = fit_and_judge("sklearn", problem, defaults=True)
    assert fit.translation == "LogisticRegression().fit(X, y)"
    assert result.digits < 2
    assert judge_fit(replace(problem, model=Model("logistic", 1.0)), fit).digits > 3


@pytest.mark.parametrize(
    ("name", "model_name", "fields", "message"),
    [
        ("sklearn", "logistic", {"offset": True}, "takes no offset"),
        ("sklearn", "gamma-inverse", {}, "no gamma regression with the inverse link"),
        ("statsmodels", "negative-binomial-estimated", {"weighted": True}, "the theta option"),
        ("glum", "negative-binomial-estimated", {}, "the theta option"),
        ("glum", "gamma-inverse", {"intercept": False}, "starts at η = 0"),
        ("skglm", "poisson", {"weighted": True}, "weights only for least squares"),
        ("torch", "negative-binomial-estimated", {}, "does not estimate θ"),
        ("torch", "gamma-inverse", {"intercept": False}, "intercept"),
        ("r-glmnet", "negative-binomial-estimated", {}, "the theta option"),
    ],
)
def test_unsupported_combination_is_skipped(call_with_backend, name, model_name, fields, message):
    task = adapters.make_task(adapters.make_model_problem(model_name, **fields))
    with pytest.raises(Unsupported, match=message):
        call_with_backend(name, adapters.fit_and_describe, name, task)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sklearn", {"defaults": "maybe"}, "defaults is 'maybe'"),
        ("statsmodels", {"maxiter": 0}, "maxiter is 0"),
        ("statsmodels", {"zero_tol": -1}, "zero_tol is -1"),
    ],
)
def test_invalid_option_is_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        adapters.start_backend(name, **options)
