"""Each fault in the catalogue is identified from the answer alone."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.protocol import Fit, Model
from tests.support.diagnosis import judge_fit, judge_model, solve_by_lstsq, solve_problem
from tests.support.factories import make_problem

OLS = make_problem(row_count=200, term_count=4)
OLS = replace(OLS, X=OLS.X * [1, 3, 0.5, 1.5])
WEIGHTS = np.random.default_rng(1).uniform(0.1, 4, 200)
WEIGHTED = replace(OLS, weights=WEIGHTS)
RIDGE = replace(OLS, model=Model("ridge", 2.0))
LASSO = replace(OLS, model=Model("lasso", 0.002, 1.0))
ELASTIC_NET = replace(OLS, model=Model("elastic-net", 0.05, 0.5))
DESCENT = {"optimizer": "descent", "learning_rate": 0.5, "step_count": 40}


def make_glm_problem(kind, **fields):
    generator = np.random.default_rng(2)
    eta = 0.4 * (OLS.X - OLS.X.mean(axis=0)) @ [1, -0.4, 1, 0.3] + 0.5
    y = generator.logistic(size=200) < eta if kind == "logistic" else generator.poisson(np.exp(eta))
    return replace(OLS, y=y.astype(float), model=Model(kind), **fields)


LOGISTIC = make_glm_problem("logistic")
POISSON = make_glm_problem("poisson", offset=np.log(WEIGHTS))


@pytest.mark.parametrize(
    ("problem", "settings", "kinds", "text"),
    [
        (WEIGHTED, {"weight_power": 0}, "weights-ignored", "were ignored"),
        (WEIGHTED, {"weight_power": 2}, "weights-ignored", "were squared"),
        (WEIGHTED, {"weight_power": -1}, "weights-ignored", "were inverted"),
        (replace(LASSO, weights=WEIGHTS), {"weight_power": 0.5}, "weights-ignored", "square-root"),
        (OLS, {"fit_intercept": False}, "intercept-missing", "through the origin"),
        (OLS, {"output": "no intercept"}, "intercept-missing", "0 is returned"),
        (OLS, {"output": "reversed"}, "swapped", "'x0', 'x1', 'x2' and 'x3'"),
        (OLS, {"output": "intercept last"}, "swapped", "the intercept"),
        (OLS, {"output": "standardized"}, "units", "of the standardised columns"),
        (OLS, {"output": "centered"}, "units", "of the centred columns"),
        (OLS, {"extra_ridge": 0.37}, "shrunk", "ridge with alpha = 0.37."),
        (OLS, {"extra_ridge": 1e-4, "penalize_intercept": True}, "shrunk", "0.0001 added to the"),
        (OLS, {"dropout": 0.2}, "shrunk", "dropout on the inputs at rate 0.2"),
        (OLS, {"nonnegative": True}, "constrained", "'x1' should be negative"),
        (OLS, {"loss": "absolute"}, "other-loss", "absolute error"),
        (OLS, {"loss": "huber"}, "other-loss", "Huber loss with delta = 1."),
        (OLS, {"rows": "full batches"}, "rows-missing", "last 8 of 200 rows"),
        (OLS, {"rows": "without header"}, "rows-missing", "first 1 of 200 rows"),
        (OLS, {"rows": "shifted"}, "rows-misaligned", "rotated down by one row"),
        (OLS, {"rows": "sorted"}, "rows-misaligned", "y was sorted"),
        (OLS, {"rows": "broadcast"}, "broadcast", "(n, 1)"),
        (OLS, {"rows": "broadcast", **DESCENT}, "broadcast", "(n, 1)"),
        (replace(OLS, X=OLS.X + 100), {"input_bits": 23}, "lower-precision", "rounded to float32"),
        (OLS, {"input_bits": 7}, "lower-precision", "rounded to bfloat16"),
        (OLS, {"output": "float32"}, "lower-precision", "computed in float32"),
        (OLS, DESCENT, "not-converged", "times as many steps"),
        (OLS, {**DESCENT, "standardize": True, "step_count": 6}, "not-converged", "path from zero"),
        (OLS, {**DESCENT, "learning_rate": 2.1}, "diverged", "Lower the learning rate"),
        (make_problem(term_count=1), {"rows": "transposed"}, "transposed", "'x0' on 'y'"),
        (RIDGE, {"alpha_row_power": 1}, "alpha-scaled", "too strong by a factor of n (200)"),
        (LASSO, {"alpha_row_power": -1}, "alpha-scaled", "too weak by a factor of n (200)"),
        (ELASTIC_NET, {"alpha_factor": 2}, "alpha-scaled", "too strong by a factor of 2."),
        (RIDGE, {"alpha_factor": 0.3}, "alpha-scaled", "too weak by a factor of 3.333."),
        (RIDGE, {"alpha_factor": 0}, "alpha-scaled", "penalty was not applied"),
        (RIDGE, {"penalize_intercept": True}, "intercept-penalised", "intercept was penalised"),
        (LASSO, {"penalize_intercept": True}, "intercept-penalised", "intercept was penalised"),
        (RIDGE, {"standardize": True}, "units", "coefficients of standardised columns"),
        (LOGISTIC, {"extra_ridge": 1}, "default-penalty", "Pass alpha=0, or C=np.inf before"),
        (POISSON, {"extra_ridge": WEIGHTS.sum()}, "default-penalty", "Pass alpha=0"),
        (LOGISTIC, {"flip_labels": True}, "labels-flipped", "negative class"),
        (LOGISTIC, {"family": "probit"}, "other-model", "probit"),
        (LOGISTIC, {"family": "squared"}, "other-model", "is least squares"),
        (replace(LOGISTIC, model=Model()), {"family": "logistic"}, "other-model", "is logistic"),
        (POISSON, {"offset": "omitted"}, "offset-ignored", "omitted"),
        (POISSON, {"offset": "weight"}, "offset-ignored", "used as a weight"),
        (POISSON, {"fit_intercept": False}, "intercept-missing", "through the origin"),
        (replace(LOGISTIC, weights=WEIGHTS), {"weight_power": 0}, "weights-ignored", "ignored"),
        (
            LOGISTIC,
            {**DESCENT, "optimizer": "fixed rate", "learning_rate": 0.1},
            "not-converged",
            "",
        ),
        (
            RIDGE,
            {"alpha_factor": 0.5, "alpha_row_power": 1, "penalize_intercept": True},
            "alpha-scaled intercept-penalised",
            "n/2 (100)",
        ),
        (RIDGE, {"alpha_row_power": 1, "standardize": True}, "alpha-scaled units", "of n (200)"),
        (WEIGHTED, {"weight_power": 0, "extra_ridge": 3}, "weights-ignored shrunk", "alpha = 3."),
        (OLS, {"rows": "first 80%", "extra_ridge": 3.3}, "rows-missing shrunk", "last 40 of"),
        (LOGISTIC, {"flip_labels": True, "extra_ridge": 1}, "labels-flipped default-penalty", ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fault_is_identified(problem, settings, kinds, text):
    result = judge_model(problem, **settings)
    assert list(result.cause_kinds) == kinds.split(), result.cause
    assert text in result.cause


@pytest.mark.parametrize(
    ("requested", "used", "text"),
    [
        (Model(), Model("lasso", 0.1, 1.0), "as by lasso with alpha = 0.1."),
        (Model("lasso", 0.1, 1.0), Model("ridge", 0.1), "ridge with alpha = 0.1."),
        (Model("ridge", 0.2), Model("elastic-net", 0.2, 0.5), "alpha = 0.2 and l1_ratio = 0.5."),
    ],
)
def test_other_penalty_is_estimated(requested, used, text):
    fit = solve_problem(replace(OLS, model=used))
    assert text in judge_fit(replace(OLS, model=requested), fit).cause


def test_glm_solver_that_fails_at_its_starting_point():
    problem = replace(POISSON, offset=None)
    fit = Fit(np.log(problem.y.mean()), np.zeros(4))
    assert set(judge_fit(problem, fit).cause_kinds) == {"broadcast", "not-converged", "shrunk"}
    assert judge_fit(problem, fit, experiment=solve_problem).cause_kinds == ("not-converged",)


def test_separable_subset_of_the_rows_explains_nothing():
    x = np.linspace(-40, 40, 80)
    y = (x > 0).astype(float)
    y[[39, 40]] = y[[40, 39]]
    problem = make_problem(X=x[:, None], y=y, terms=("x",), model=Model("logistic"))
    assert judge_fit(problem, Fit(0.3, np.array([0.9]))).cause_kinds == ("unknown",)


def test_unwanted_intercept():
    result = judge_fit(replace(OLS, intercept=False), solve_problem(OLS))
    assert "An intercept was fitted" in result.cause


def test_tf32_inputs_in_a_float32_run():
    problem = replace(OLS, X=OLS.X + 200)
    assert "rounded to TF32" in judge_model(problem, "float32", input_bits=10).cause


def test_edits_of_the_exact_solution():
    exact, mean = solve_problem(OLS), OLS.X.mean(axis=0)

    def fit_through_means(coef):
        return Fit(OLS.y.mean() - mean @ coef, coef)

    for fit, kind, text in [
        (replace(exact, coef=exact.coef[[2, 1, 0, 3]]), "swapped", "'x0' and 'x2'"),
        (replace(exact, intercept=exact.intercept / 2), "units", "coefficients are correct"),
        (
            fit_through_means(exact.coef * 200 / 199),
            "coefficients-transformed",
            "multiplied by 1.005",
        ),
        (fit_through_means(exact.coef * 0.7), "shrunk", "all by 0.3"),
        (fit_through_means(np.maximum(exact.coef, 0)), "constrained", "set to zero after the fit"),
    ]:
        result = judge_fit(OLS, fit)
        assert result.cause_kinds == (kind,), result.cause
        assert text in result.cause


def test_training_split_is_identified():
    fit = solve_problem(OLS.split_test_rows(0.2, 42))
    assert "test_size=0.2, random_state=42" in judge_fit(OLS, fit).cause


def test_one_omitted_row_is_identified():
    fit = solve_problem(OLS.select_rows(np.delete(np.arange(200), 76)))
    assert "Row 77 was not used" in judge_fit(OLS, fit).cause


def test_frozen_zero_names_the_statsmodels_argument():
    others = solve_problem(replace(LASSO, X=OLS.X[:, 1:], terms=OLS.terms[1:]))
    fit = Fit(others.intercept, np.append(0.0, others.coef))
    assert "zero_tol" not in judge_fit(LASSO, fit).cause
    result = judge_fit(LASSO, replace(fit, estimator="statsmodels.OLS.fit_regularized"))
    assert result.cause_kinds == ("wrong-zeros",)
    assert "'x0' should not be zero" in result.cause
    assert "zero_tol=0" in result.cause
    unconverged = judge_fit(LASSO, replace(fit, converged=False))
    assert unconverged.cause_kinds == ("wrong-zeros", "not-converged")
    assert "allow more sweeps too" in unconverged.cause


def test_frozen_zero_on_standardized_columns_has_one_cause():
    problem = replace(LASSO, X=(OLS.X - OLS.X.mean(axis=0)) / OLS.X.std(axis=0))
    others = solve_problem(replace(problem, X=problem.X[:, 1:], terms=OLS.terms[1:]))
    result = judge_fit(problem, Fit(others.intercept, np.append(0.0, others.coef)))
    assert result.cause_kinds == ("wrong-zeros",)


def test_frozen_zero_whose_correlate_is_correctly_zero():
    correlate = 0.7 * OLS.X[:, 0] + 0.1 * np.random.default_rng(3).normal(size=200)
    X, terms = np.column_stack([OLS.X, correlate]), (*OLS.terms, "correlate")
    problem = replace(OLS, X=X, terms=terms, model=Model("lasso", 0.05, 1.0))
    assert solve_problem(problem).coef[-1] == 0
    others = solve_problem(replace(problem, X=X[:, 1:-1], terms=terms[1:-1]))
    result = judge_fit(problem, Fit(others.intercept, np.pad(others.coef, 1)))
    assert result.cause_kinds == ("wrong-zeros",)


def test_inexact_zero_in_a_lasso():
    problem = replace(OLS, model=Model("lasso", 0.8, 1.0))
    fit = solve_problem(problem)
    assert fit.coef[2] == 0
    result = judge_fit(problem, replace(fit, coef=fit.coef + np.array([0, 0, 1e-4, 0])))
    assert "'x2' should be zero" in result.cause


def test_fault_is_found_beside_dependent_columns():
    problem = replace(WEIGHTED, X=OLS.X[:, [0, 1, 2, 0]])
    assert judge_fit(problem, solve_by_lstsq(problem)).cause_kinds == ("weights-ignored",)


@pytest.mark.slow
def test_scikit_learn_estimators_at_their_defaults():
    from sklearn import linear_model

    small_column = replace(LOGISTIC, X=OLS.X * [1e-4, 1, 1, 1])
    correlated = replace(LASSO, X=OLS.X + 3 * OLS.X[:, :1])
    for problem, estimator, kind in [
        (correlated, linear_model.Lasso(alpha=0.002), "not-converged"),
        (OLS, linear_model.HuberRegressor(), "other-loss"),
        (OLS, linear_model.QuantileRegressor(quantile=0.75, alpha=0), "other-loss"),
        (LOGISTIC, linear_model.LogisticRegression(), "default-penalty"),
        (small_column, linear_model.LogisticRegression(), "default-penalty"),
    ]:
        estimator.fit(problem.X, problem.y)
        fit = Fit(float(np.ravel(estimator.intercept_)[0]), np.ravel(estimator.coef_))
        assert judge_fit(problem, fit).cause_kinds == (kind,), estimator
