"""The default limit of one standard error, and the joint distance D."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from regbench.evaluation.cross_validation import merge_fold_results
from regbench.evaluation.rounding import PrintedRounding
from regbench.protocol import Fit, Model
from tests.support.judging import build_problem, get_exact_fit, judge_fit


def make_dominant_problem(noise=0.05, row_count=5000, offset=0.0, **fields):
    generator = np.random.default_rng(1)
    X = generator.normal(size=(row_count, 3))
    y = 3 + X @ [100, 1, 0.5] + noise * generator.normal(size=row_count)
    return build_problem(X + offset, y, **fields)


def compute_stderr(problem):
    design = np.insert(problem.X, 0, 1, axis=1)
    variance = np.linalg.lstsq(design, problem.y)[1][0] / (len(design) - design.shape[1])
    return np.sqrt(variance * np.linalg.inv(design.T @ design).diagonal())


def shift_parameters(problem, shifts):
    exact = get_exact_fit(problem)
    return Fit(exact.intercept + shifts[0], exact.coef + shifts[1:])


@pytest.mark.parametrize("model", [Model(), Model("ridge", 0.01), Model("lasso", 1e-4, 1.0)])
@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize(
    ("distance", "expected"), [(0.9, {"agree"}), (1.1, {"limited", "disagree"}), (10, {"disagree"})]
)
def test_default_tolerance_accepts_at_most_one_standard_error(model, index, distance, expected):
    problem = make_dominant_problem(model=model)
    fit = shift_parameters(problem, distance * compute_stderr(problem) * np.eye(4)[index])
    assert judge_fit(problem, fit, "float32").verdict in expected


def test_cause_names_the_term_and_explicit_tolerances_accept_it():
    problem = make_dominant_problem()
    fit = shift_parameters(problem, 30 * compute_stderr(problem) * np.eye(4)[2])
    result = judge_fit(problem, fit, "float32", diagnose=True)
    assert "the coefficient of 'x1' is off by 30 standard errors" in result.cause
    assert not result.negligible
    assert judge_fit(problem, fit, "float32", rtol=1e-3).verdict == "agree"
    assert judge_fit(problem, fit, "float32", stderr_tol=31.0).verdict == "agree"


def test_large_target_mean_does_not_hide_a_wrong_intercept_in_float64():
    problem = make_dominant_problem()
    problem = replace(problem, y=problem.y + 1e8)
    assert judge_fit(problem, shift_parameters(problem, 0.1 * np.eye(4)[0])).verdict == "disagree"


def test_biased_predictions_do_not_agree_within_each_standard_error():
    problem = make_dominant_problem(offset=50.0)
    fit = shift_parameters(problem, 0.2 * compute_stderr(problem))
    result = judge_fit(problem, fit, "float32", diagnose=True)
    assert result.verdict == "disagree"
    assert "a combination of terms is off by" in result.cause


def test_error_that_float32_cannot_avoid_is_limited():
    problem = make_dominant_problem(noise=0.002, row_count=50_000)
    fit = shift_parameters(problem, 2 * compute_stderr(problem) * np.eye(4)[1])
    assert judge_fit(problem, fit, "float32").verdict == "limited"


@pytest.mark.parametrize("data_dtype", ["float64", "float32"])
def test_data_without_noise_need_only_the_tolerance(data_dtype):
    problem = make_dominant_problem(noise=0.0)
    problem = replace(problem, y=problem.y.astype(data_dtype).astype(float))
    fit = shift_parameters(problem, np.full(4, 0.01))
    assert judge_fit(problem, fit, "float32").verdict == "agree"


def test_degenerate_robust_standard_error_is_no_limit():
    groups = np.arange(200) % 2
    y = 5 + groups * (2 + np.random.default_rng(0).normal(size=200)) + 1e-12 * np.arange(200)
    problem = build_problem(groups[:, None].astype(float), y)
    fit = shift_parameters(problem, np.full(2, 1e-6))
    assert judge_fit(problem, fit, "float32", cov_type="HC1").verdict == "agree"


def test_printed_rounding_is_excused():
    problem = make_dominant_problem()
    exact = get_exact_fit(problem)
    printed = Fit(round(exact.intercept, 2), exact.coef.round(2))
    result = judge_fit(problem, printed, "float32", PrintedRounding(np.full(4, 0.005)))
    assert result.max_stderr_distance > 1
    assert result.verdict == "agree"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["ols", "logistic", "poisson"])
def test_joint_distance_matches_its_definition(kind, seed):
    generator = np.random.default_rng(seed)
    X, weights = generator.normal(size=(150, 3)), generator.uniform(0.5, 4, 150)
    eta, has_intercept = X @ [0.5, -0.3, 0.2], bool(seed % 2)
    y = {
        "ols": generator.normal(eta),
        "logistic": generator.binomial(1, expit(eta)),
        "poisson": generator.poisson(np.exp(eta)),
    }[kind].astype(float)
    problem = build_problem(X + 2, y, weights=weights, model=Model(kind), intercept=has_intercept)
    exact, shifts = get_exact_fit(problem), 0.01 * generator.normal(size=4)
    shifts[0] *= has_intercept
    eta = exact.intercept + problem.X @ exact.coef
    curvature = {
        "ols": (147 - has_intercept) / (weights @ (y - eta) ** 2),
        "logistic": expit(eta) * expit(-eta),
        "poisson": np.exp(eta),
    }[kind]
    expected = np.sqrt((weights * curvature) @ (shifts[0] + problem.X @ shifts[1:]) ** 2)
    result = judge_fit(problem, shift_parameters(problem, shifts))
    assert result.joint_distance == pytest.approx(expected, rel=1e-9)
    assert result.joint_distance >= result.max_stderr_distance


def test_stderr_tol_and_negligible_require_the_joint_distance():
    problem = make_dominant_problem(noise=1.0, row_count=300, offset=50.0)
    fit = shift_parameters(problem, 0.015 * compute_stderr(problem))
    result = judge_fit(problem, fit)
    assert result.max_stderr_distance == pytest.approx(0.015)
    assert not result.negligible
    threshold = result.joint_distance / 2  # √k, for four parameters
    assert judge_fit(problem, fit, stderr_tol=0.99 * threshold).verdict == "disagree"
    assert judge_fit(problem, fit, stderr_tol=1.01 * threshold).verdict == "agree"


def test_joint_distance_of_a_tiny_private_table_is_rounded():
    problem = make_dominant_problem(row_count=5, private=True)
    fit = shift_parameters(problem, np.full(4, 0.1))
    full_value = judge_fit(problem, fit, points=True).joint_distance
    assert judge_fit(problem, fit).joint_distance == float(f"{full_value:.2g}") != full_value


@pytest.mark.parametrize(("noise", "shift"), [(0.0, 0.1), (1.0, np.nan)])
def test_undefined_joint_distance_is_none(noise, shift):
    problem = make_dominant_problem(noise, row_count=50)
    assert judge_fit(problem, shift_parameters(problem, np.full(4, shift))).joint_distance is None


def test_failing_fold_gives_its_joint_distance():
    problem = make_dominant_problem(row_count=50)
    fold = judge_fit(problem, shift_parameters(problem, np.ones(4)))
    merged = merge_fold_results(judge_fit(problem, get_exact_fit(problem)), [fold], itemized=False)
    assert merged.joint_distance == fold.joint_distance
