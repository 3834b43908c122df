"""The verdict `close`: which inexact answers pass, and which statistics may accompany them."""

import json
from dataclasses import replace
from xml.etree import ElementTree as ET

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import regbench
from regbench.checks import baseline
from regbench.evaluation.diagnosis import Cause
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Fit
from regbench.reports.content.findings import fails_only_in_statistics
from regbench.results.cause_kinds import CauseKind
from regbench.runner.verification import judge_answer

NEWTON = {"solver": "newton-cholesky", "tol": 1e-12}


def make_data(seed=0, row_count=300, model="ols"):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(row_count, 5)) + generator.normal(size=(row_count, 1))
    eta = 0.3 + X @ [0.8, -0.6, 0.3, 0.0, -0.4]
    if model == "logistic":
        return X, 1.0 * (generator.random(row_count) < expit(eta))
    if model == "poisson":
        return X, 1.0 * generator.poisson(np.exp(eta))
    return X, eta + generator.normal(size=row_count)


def fit_exactly(X, y, model="ols"):
    families = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}
    return sm.GLM(y, sm.add_constant(X), families.get(model)).fit(tol=1e-13)


def perturb_parameters(exact, distance, seed=0):
    """Return parameters at the joint distance `distance`, in a random direction."""
    direction = np.random.default_rng(seed).normal(size=len(exact.params))
    factor = np.linalg.cholesky(exact.cov_params())
    return exact.params + factor @ direction * distance / np.linalg.norm(direction)


def verify_parameters(parameters, X, y, **options):
    return regbench.verify_model((parameters[0], parameters[1:]), X, y, **options)


def get_result(results):
    ((_, result),) = results
    return result


@pytest.fixture(scope="module")
def close_results():
    X, y = make_data()
    return verify_parameters(perturb_parameters(fit_exactly(X, y), 0.1), X, y)


@pytest.mark.parametrize("model", ["ols", "logistic", "poisson"])
@pytest.mark.parametrize(("distance", "verdict"), [(0.24, "close"), (0.26, "disagree")])
def test_the_joint_distance_decides(model, distance, verdict):
    X, y = make_data(model=model)
    parameters = perturb_parameters(fit_exactly(X, y, model), distance)
    results = verify_parameters(parameters, X, y, model=model)
    result = get_result(results)
    assert result.joint_distance == pytest.approx(distance, rel=1e-4)
    assert (result.verdict, results.exit_status) == (verdict, int(verdict == "disagree"))


@pytest.mark.parametrize("options", [{"rtol": 1e-8}, {"stderr_tol": 1e-3}])
def test_a_given_tolerance_applies(options):
    X, y = make_data()
    results = verify_parameters(perturb_parameters(fit_exactly(X, y), 0.1), X, y, **options)
    assert get_result(results).verdict == "disagree"


def test_a_small_fault_fails():
    X, y = make_data()
    ridge = Ridge(0.1).fit(X, y)
    result = get_result(regbench.verify_model((ridge.intercept_, ridge.coef_), X, y))
    assert result.joint_distance < 0.05
    assert (result.verdict, result.cause_kind) == ("disagree", "shrunk")


@pytest.mark.slow
def test_a_backend_is_never_close():
    X, y = make_data()
    intercept, *coef = perturb_parameters(fit_exactly(X, y), 0.01).tolist()
    results = regbench.compare(X, y, backends=lambda X, y: (intercept, coef), rounds=0)
    assert get_result(results).verdict == "disagree"


def judge_nearby_fit(X, y, intercept, coef, **options):
    """Judge an answer that has D ≤ 0.25, so that only another condition can fail it."""
    result = get_result(regbench.verify_model((intercept, coef), X, y, **options))
    assert result.joint_distance <= 0.25
    return result


@pytest.mark.parametrize("seed", range(3))
def test_a_strong_penalty_does_not_excuse_unrelated_coefficients(seed):
    X, y = make_data(seed)
    ridge = Ridge(1e6).fit(X, y)
    coef = ridge.coef_ * np.random.default_rng(seed).uniform(-1, 0.5, 5)
    result = judge_nearby_fit(X, y, ridge.intercept_, coef, model="ridge", alpha=1e6)
    assert result.verdict == "disagree"


@pytest.mark.parametrize(("model", "estimator"), [("ridge", Ridge(1)), ("lasso", Lasso(0.01))])
def test_an_error_that_only_the_penalty_determines_fails(model, estimator):
    X, y = make_data()
    X = np.column_stack([X, X[:, 0]])
    coef = estimator.fit(X, y).coef_ + np.array([3, 0, 0, 0, 0, -3])
    result = judge_nearby_fit(X, y, estimator.intercept_, coef, model=model, alpha=estimator.alpha)
    assert result.verdict == "disagree"


def test_a_lasso_that_stops_among_collinear_terms_is_close():
    dataset = sm.datasets.longley.load()
    X, y = (dataset.exog - dataset.exog.mean()) / dataset.exog.std(ddof=0), dataset.endog
    with pytest.warns(ConvergenceWarning):
        result = get_result(regbench.verify_model(Lasso().fit(X, y), X, y))
    assert result.max_stderr_distance > 1
    assert result.verdict == "close"


def test_an_error_outside_the_span_of_a_wide_table_fails():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(12, 30)), np.arange(12) % 2
    model = LogisticRegression(alpha=1e-3 / 12, **NEWTON).fit(X, y)
    coef = model.coef_[0] + 5 * np.linalg.svd(X)[2][-1]
    result = judge_nearby_fit(X, y, model.intercept_[0], coef, model="logistic", alpha=1e-3)
    assert result.verdict == "disagree"


def test_a_wrong_prediction_for_saturated_rows_fails():
    X, y = make_data(model="logistic", row_count=40_000)
    X = np.column_stack([X, np.zeros(len(X))])
    X[:2], y[:2] = [[12, 0, 0, 0, 0, 1], [-12, 0, 0, 0, 0, 1]], [1, 0]
    exact = fit_exactly(X, y, "logistic").params
    coef = exact[1:] + np.array([0, 0, 0, 0, 0, 14])
    result = judge_nearby_fit(X, y, exact[0], coef, model="logistic")
    assert result.max_prediction_error > 0.9
    assert result.verdict == "disagree"


def test_tiny_weights_do_not_widen_the_limit():
    X, y = make_data(model="logistic", row_count=5000)
    parameters = perturb_parameters(fit_exactly(X, y, "logistic"), 2)
    options = {"model": "logistic", "weights": np.full(len(y), 1 / len(y))}
    assert judge_nearby_fit(X, y, parameters[0], parameters[1:], **options).verdict == "disagree"


@pytest.mark.parametrize("row_count", [6, 50])
def test_data_without_noise_are_never_close(row_count):
    X, _ = make_data(row_count=row_count)
    parameters = np.arange(1.0, 7)
    y = parameters[0] + X @ parameters[1:]
    parameters += 1e-5 * np.random.default_rng(0).normal(size=6)
    assert verify_parameters(parameters, X, y).exit_status == 1


def test_a_constant_prediction_for_a_tiny_table_fails():
    X, y = np.arange(4.0)[:, None], np.array([1.0, -1, -1, 1.2])
    assert judge_nearby_fit(X, y, 0.06, [0.001]).verdict == "disagree"


def test_wrong_predictions_fail_close_coefficients():
    X, y = make_data()
    parameters = perturb_parameters(fit_exactly(X, y), 0.1)

    class ClippedModel:
        intercept_, coef_ = parameters[0], parameters[1:]

        def predict(self, rows):
            return np.minimum(self.intercept_ + rows @ self.coef_, 1.5)

    result = get_result(regbench.verify_model(ClippedModel(), X, y))
    assert (result.verdict, result.cause_kind) == ("disagree", "predictions")


def fit_stopped_logit(cov_type="nonrobust"):
    X, y = make_data(model="logistic")
    start = perturb_parameters(fit_exactly(X, y, "logistic"), 0.2)
    model = sm.Logit(y, sm.add_constant(X))
    return X, y, model.fit(start, method="bfgs", gtol=1.0, disp=0, cov_type=cov_type)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_statistics_that_follow_from_close_coefficients_pass(cov_type, verify_text):
    X, y, model = fit_stopped_logit(cov_type)
    result = get_result(regbench.verify_model(model, X, y))
    assert result.verdict == "close"
    assert result.stderr_digits < 3 and "standard errors" not in result.unjudged
    frame = pd.DataFrame(X, columns=model.model.exog_names[1:]).assign(y=y)
    assert get_result(verify_text(str(model.summary()), frame)).verdict == "close"


def format_table(estimates, stderr, t):
    names = ["const", *"abcde"]
    rows = zip(names, estimates, stderr, t, strict=True)
    lines = [f"{name},{b:.12g},{s:.12g},{value:.12g}" for name, b, s, value in rows]
    return "\n".join(["term,estimate,std.error,t", *lines])


@pytest.mark.parametrize("source", ["own", "exact"])
@pytest.mark.parametrize(
    ("wrong_value", "cause_kind"),
    [
        (None, None),
        ("stderr", "standard-errors"),
        ("t", "reported-statistic"),
    ],
)
def test_a_close_table_fails_only_for_a_wrong_statistic(
    source, wrong_value, cause_kind, verify_text
):
    X, y = make_data()
    exact, design = fit_exactly(X, y), sm.add_constant(X)
    estimates = perturb_parameters(exact, 0.2)
    parameters = estimates if source == "own" else exact.params
    sse = np.sum((y - design @ parameters) ** 2)
    stderr = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * sse / exact.df_resid)
    values = {"stderr": stderr, "t": parameters / stderr}
    if wrong_value:
        values[wrong_value] = values[wrong_value] * 1.001
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=y)
    result = get_result(verify_text(format_table(estimates, **values), frame))
    assert result.verdict == ("disagree" if wrong_value else "close")
    assert not wrong_value or result.cause_kinds == (cause_kind, "unknown")
    assert not fails_only_in_statistics(result)


@pytest.mark.parametrize(("distance", "verdict"), [(0, "close"), (0.2, "close"), (1, "disagree")])
def test_the_reported_r2_must_be_the_exact_one_or_the_answers_own(distance, verdict):
    X, y = make_data()
    problem, exact = Problem("data", X, y, tuple("abcde")), fit_exactly(X, y)
    residuals = y - sm.add_constant(X) @ perturb_parameters(exact, distance)
    parameters = perturb_parameters(exact, 0.2)
    fit = Fit(parameters[0], parameters[1:], r2=1 - np.mean(residuals**2) / y.var())
    assert get_result(judge_answer(Request(), problem, "model", "float64", fit)).verdict == verdict


def test_a_declared_cause_replaces_the_search_and_is_never_close():
    X, y = make_data()
    problem, exact = Problem("data", X, y, tuple("abcde")), fit_exactly(X, y)
    cause = Cause(CauseKind.DEFAULT_PENALTY, "It declares a penalty.")
    for distance, expected in (0.01, ("disagree", cause.text)), (0, ("agree", None)):
        parameters = perturb_parameters(exact, distance)
        fit = Fit(parameters[0], parameters[1:])
        run = judge_answer(Request(), problem, "model", "float64", fit, declared_cause=cause)
        assert (get_result(run).verdict, get_result(run).cause) == expected


@pytest.mark.parametrize("suffix", ["txt", "html", "md", "csv", "xml"])
def test_each_format_shows_the_verdict_and_the_objective(close_results, suffix):
    problem = replace(close_results.problems[0], objective="squared loss <b>")
    report = " ".join(replace(close_results, problems=(problem,)).render(suffix).split())
    assert "close" in report and "jointly 0.1 standard errors" in report
    assert "squared loss" in report
    assert suffix in ("txt", "csv") or "loss <b>" not in report
    assert suffix != "xml" or ET.fromstring(report).get("failures") == "0"


def test_only_a_file_with_close_has_format_2(close_results, tmp_path):
    regbench.save(close_results, path := tmp_path / "results.json")
    assert json.loads(path.read_text())["format"] == 2
    assert get_result(regbench.load(path)) == get_result(close_results)
    X, y = make_data()
    assert verify_parameters(fit_exactly(X, y).params, X, y).format == 1


def test_a_check_orders_close_between_agree_and_disagree(close_results):
    X, y = make_data()
    exact = fit_exactly(X, y)
    agreeing, wrong = (verify_parameters(perturb_parameters(exact, d), X, y) for d in (0, 3))
    runs = [agreeing, close_results, wrong]
    for index, old in enumerate(runs):
        statuses = [baseline.compare_runs(old, new).exit_status for new in runs]
        assert statuses == [int(other > index) for other in range(3)]
