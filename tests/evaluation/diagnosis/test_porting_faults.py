"""Faults in preprocessing and in the conversion back, identified from the answer alone."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.protocol import Fit, Model
from tests.support.diagnosis import judge_fit, solve_problem
from tests.support.factories import make_problem

GENERATOR = np.random.default_rng(5)
FACTORS = GENERATOR.normal(size=(300, 4)) + 0.6 * GENERATOR.normal(size=(300, 1))
X = np.exp(0.3 * FACTORS) * [4, 30, 2, 900]
ETA = FACTORS @ [0.6, -0.4, 0.3, 0.2]
Y = 20 + 4 * ETA + GENERATOR.standard_t(5, 300)
WEIGHTS = GENERATOR.uniform(1, 6, 300)
INDICATORS = np.eye(3)[GENERATOR.integers(3, size=300)]
OLS = replace(make_problem(row_count=300, term_count=4), X=X, y=Y)
RIDGE = replace(OLS, model=Model("ridge", 25.0))
WEIGHTED = replace(OLS, weights=WEIGHTS)
LOGISTIC = replace(OLS, y=(GENERATOR.logistic(size=300) < ETA - 1) * 1.0, model=Model("logistic"))
POISSON = replace(OLS, y=GENERATOR.poisson(np.exp(ETA)) * 1.0, model=Model("poisson"))
FACTOR = replace(OLS, X=np.column_stack([X[:, :2], INDICATORS[:, 1:]]))
LABELS = LOGISTIC.y
BALANCED = np.where(LABELS, 0.5 / LABELS.mean(), 0.5 / (1 - LABELS.mean()))


def assert_cause(problem, fit, kinds, text):
    result = judge_fit(problem, fit)
    assert list(result.cause_kinds) == kinds.split(), result.cause
    assert text in result.cause


def get_case_id(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("problem", "changes", "kinds", "text"),
    [
        (LOGISTIC, {"weights": BALANCED}, "weights-added", '"balanced"'),
        (LOGISTIC, {"weights": 1 + 2.5 * LABELS}, "weights-added", "non-zero y had 3.5 times"),
        (
            OLS,
            {"weights": 1 + 1.0 * (np.arange(300) >= 280)},
            "weights-added",
            "20 rows at the end",
        ),
        (OLS, {"weights": 1 / Y}, "weights-added", "y^-1"),
        (
            LOGISTIC,
            {"weights": BALANCED, "model": Model("logistic", 1.0)},
            "weights-added default-penalty",
            "balanced",
        ),
        (WEIGHTED, {"weights": np.floor(WEIGHTS)}, "weights-ignored", "truncated to integers"),
        (LOGISTIC, {"y": 0.9 * LABELS + 0.05}, "target-transformed", "moved 0.1 of the way"),
        (RIDGE, {"y": Y / 1000}, "target-transformed", "0.001 * y."),
        (OLS, {"y": 1.8 * Y + 32}, "target-transformed", "1.8 * y +32"),
        (OLS, {"y": np.log10(Y)}, "target-transformed", "log10(y)"),
        (replace(OLS, y=np.log(Y)), {"y": Y}, "target-transformed", "target: exp(y)."),
        (replace(OLS, y=np.log10(Y)), {"y": Y}, "target-transformed", "target: 10 ** y."),
        (OLS, {"y": np.trunc(Y)}, "target-transformed", "truncated to a multiple of 1."),
        (RIDGE, {"y": Y.clip(*np.quantile(Y, [0.02, 0.95]))}, "target-transformed", "6 smallest"),
        (POISSON, {"y": POISSON.y.clip(0, 4)}, "target-transformed", "largest values clipped"),
        (POISSON, {"y": POISSON.y + 1}, "target-transformed", "1 * y +1"),
        (OLS, {"X": np.round(X)}, "features-transformed", "rounded to integers"),
        (
            LOGISTIC,
            {"X": np.where([0, 0, 0, 1], np.log(X), X)},
            "features-transformed",
            "'x3' were",
        ),
        (
            FACTOR,
            {"X": np.column_stack([X[:, :2], INDICATORS[:, :2]])},
            "features-transformed",
            "another baseline",
        ),
        (OLS, {"X": X * [1, 2.54, 1, 1]}, "units", "'x1' is wrong, by a factor of 0.3937"),
        (RIDGE, {"model": Model("ridge", 625.0)}, "alpha-scaled", "alpha² in place of alpha"),
    ],
    ids=get_case_id,
)
def test_changed_input_is_identified(problem, changes, kinds, text):
    assert_cause(problem, solve_problem(replace(problem, **changes)), kinds, text)


@pytest.mark.parametrize(
    ("problem", "is_kept", "text"),
    [
        (POISSON, POISSON.y > 0, "with y = 0"),
        (RIDGE, np.quantile(Y, 0.9) > Y, "30 of 300 rows with the largest y"),
        (OLS, np.abs(Y - Y.mean()) < 2 * Y.std(), "farthest from its mean"),
        (LOGISTIC, X[:, 1] > 25, "smallest 'x1'"),
    ],
    ids=get_case_id,
)
def test_row_filter_is_identified(problem, is_kept, text):
    assert_cause(problem, solve_problem(problem.select_rows(is_kept)), "rows-missing", text)


@pytest.mark.parametrize(
    ("problem", "transform", "kinds", "text"),
    [
        (LOGISTIC, np.exp, "coefficients-transformed", "odds ratios"),
        (POISSON, np.exp, "coefficients-transformed", "rate ratios"),
        (LOGISTIC, lambda values: values / 2, "coefficients-transformed", "two-class softmax"),
        (POISSON, lambda values: values / np.log(10), "coefficients-transformed", "0.4343"),
        (OLS, lambda values: values.round(2), "lower-precision", "rounded to 2 decimals"),
    ],
    ids=get_case_id,
)
def test_transformed_coefficients_are_identified(problem, transform, kinds, text):
    fit = solve_problem(problem)
    values = transform(np.append(fit.intercept, fit.coef))
    assert_cause(problem, Fit(values[0], values[1:]), kinds, text)


@pytest.mark.parametrize(
    ("problem", "scale", "divisor", "text"),
    [
        (RIDGE, np.ptp(X, axis=0), np.ptp(X, axis=0), "columns divided by their range"),
        (RIDGE, X.std(axis=0, ddof=1), X.std(axis=0, ddof=1), "ddof=1"),
        (OLS, X.std(axis=0), X.std(axis=0, ddof=1), "ddof=1"),
        (LOGISTIC, np.ptp(X, axis=0), X.std(axis=0), "their range, but"),
    ],
    ids=get_case_id,
)
def test_scale_from_another_statistic_is_identified(problem, scale, divisor, text):
    fit = solve_problem(replace(problem, X=(X - X.mean(axis=0)) / scale))
    coef = fit.coef / divisor
    assert_cause(problem, Fit(fit.intercept - X.mean(axis=0) @ coef, coef), "units", text)


def test_offset_fitted_as_a_feature_is_identified():
    offset = np.log(WEIGHTS)
    fit = solve_problem(replace(POISSON, X=np.column_stack([X, offset]), terms=tuple("abcde")))
    fit = replace(fit, coef=fit.coef[:-1])
    assert_cause(replace(POISSON, offset=offset), fit, "offset-ignored", "as a feature")


def test_marginal_slopes_are_not_divergence():
    centered = X - X.mean(axis=0)
    coef = centered.T @ Y / (centered**2).sum(axis=0)
    fit = Fit(Y.mean() - X.mean(axis=0) @ coef, coef)
    assert_cause(OLS, fit, "wrong-equations", "its own simple regression")


def test_intercept_in_a_constant_column_is_not_missing():
    problem = replace(LOGISTIC, X=np.insert(X[:, :3], 0, 1, axis=1))
    fit = solve_problem(problem, fit_intercept=False, extra_ridge=1)
    assert_cause(problem, fit, "default-penalty intercept-penalised", "")


def test_unlisted_transform_is_unknown_and_lists_what_was_ruled_out():
    result = judge_fit(OLS, solve_problem(replace(OLS, y=Y**0.37)))
    assert result.cause_kinds == ("unknown",)
    assert "Ruled out" in result.cause
    assert "the target" in result.cause
    assert "the offset" not in result.cause
