"""When a cause is withheld, when two are stated, and the limits on the search."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from false_causes import classify_result, diagnose_case, generate_faulty_case, iter_diagnoses

from regbench.evaluation.diagnosis import context
from regbench.protocol import Fit
from tests.support.diagnosis import judge_fit, judge_model, solve_problem
from tests.support.factories import make_problem

PROBLEM = make_problem()


def test_random_float32_values_are_unknown_without_advice():
    coef = np.random.default_rng(0).normal(size=3).astype("float32").astype(float)
    result = judge_fit(PROBLEM, Fit(3.5, coef))
    assert result.cause_kinds == ("unknown",)
    assert "The largest error is in the intercept: 3.5; expected 1.252" in result.cause
    assert "float32 values" in result.cause
    assert "steps" not in result.cause


def test_two_causes_that_predict_the_same_answer_are_both_stated():
    result = judge_fit(PROBLEM, Fit(PROBLEM.y.mean(), np.zeros(3)))
    assert set(result.cause_kinds) == {"broadcast", "shrunk"}
    assert "2 causes fit this answer equally well" in result.cause


def test_fitted_penalty_cannot_explain_a_single_slope():
    problem = make_problem(term_count=1, weights=np.linspace(1, 5, 60))
    coef = np.array([0.123456])
    fit = Fit(problem.y.mean() - problem.X.mean(axis=0) @ coef, coef)
    assert judge_fit(problem, fit).cause_kinds == ("unknown",)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [7_000_313, 7_000_822, 7_000_831])
def test_two_faults_with_one_slope_get_no_wrong_cause(seed):
    case = generate_faulty_case(seed, 2)
    assert "wrong" not in [classify_result(result, case[1]) for result in diagnose_case(case)]


@pytest.mark.slow
def test_small_random_values_are_not_a_log_link_fit_of_a_large_target():
    problem = replace(PROBLEM, y=1e6 * (PROBLEM.y + 20))
    for seed in range(4):
        values = np.random.default_rng(seed).normal(size=4)
        assert judge_fit(problem, Fit(values[0], values[1:])).cause_kinds == ("unknown",)


def test_unknown_names_no_term_if_the_coefficients_are_not_unique():
    problem = replace(PROBLEM, X=PROBLEM.X[:, [0, 1, 0]])
    result = judge_fit(problem, Fit(0.3, np.array([4.0, 1.7, -9.0])))
    assert "error of the fitted values" in result.cause


def test_convergence_warning_is_used_only_if_no_fault_matches():
    warnings = ("ConvergenceWarning: lbfgs failed to converge",)
    unexplained = Fit(1.0, np.array([3.0, 2.0, -4.0]), warnings=warnings)
    assert judge_fit(PROBLEM, unexplained).cause_kinds == ("not-converged",)
    penalized = replace(solve_problem(PROBLEM, extra_ridge=3), warnings=warnings)
    assert judge_fit(PROBLEM, penalized).cause_kinds == ("shrunk",)


def test_exhausted_budget_is_reported(monkeypatch):
    monkeypatch.setattr(context, "BASE_WORK_BUDGET", 1000)
    result = judge_model(PROBLEM, extra_ridge=3)
    assert result.cause_kinds == ("unknown",)
    assert "work limit" in result.cause


@pytest.mark.parametrize("scale", [1e-140, 1e-9, 1e9, 1e140])
def test_diagnosis_does_not_depend_on_the_target_scale(scale):
    problem = replace(PROBLEM, y=PROBLEM.y * scale)
    assert judge_model(problem, rows="first 80%").cause_kinds == ("rows-missing",)


@pytest.mark.slow
@pytest.mark.parametrize("value", [1e300, -1e-300, 0.0])
@pytest.mark.parametrize("row_count", [1, 2, 60])
def test_extreme_answers_are_diagnosed_without_an_exception(value, row_count):
    fit = Fit(value, np.array([value, -value, value]))
    result = judge_fit(make_problem(row_count), fit, experiment=solve_problem)
    assert result.verdict == "disagree"
    assert result.cause


@pytest.mark.slow
def test_benchmark_sample_has_no_wrong_cause():
    outcomes = {"faulty": Counter(), "noise": Counter()}
    for group, _, case, results in iter_diagnoses(0, 45, 10):
        assert classify_result(results[1], case[1]) != "wrong", case[0]
        outcomes["noise" if group == "noise" else "faulty"][
            classify_result(results[0], case[1])
        ] += 1
    assert outcomes["noise"] == {"unknown": 10}
    assert outcomes["faulty"]["wrong"] == 0
    assert outcomes["faulty"]["true"] >= 40


def test_unknown_cause_names_a_wrong_slope_and_not_the_intercept():
    problem = replace(PROBLEM, X=PROBLEM.X + 50)
    exact = solve_problem(problem)
    result = judge_fit(problem, Fit(exact.intercept, exact.coef + np.array([0.37, 0.05, 0.11])))
    assert "The largest error is in 'x0'" in result.cause
