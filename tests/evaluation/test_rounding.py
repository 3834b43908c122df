"""A printed table agrees exactly when each value is within its printed precision."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.evaluation.rounding import PrintedRounding
from regbench.protocol import Fit, Model
from tests.support.factories import make_problem
from tests.support.judging import build_problem, get_exact_fit, judge_fit

PROBLEM = make_problem(100)


def judge_printed(problem, parameters, decimals=3, **fields):
    printed = np.round(parameters, decimals)
    fit = Fit(printed[0], printed[1:]) if problem.intercept else Fit(0.0, printed)
    rounding = PrintedRounding(np.full(len(printed), 0.5 * 10.0**-decimals))
    return judge_fit(problem, replace(fit, **fields), rounding=rounding, diagnose=True)


def get_parameters(problem):
    fit = get_exact_fit(problem)
    return np.append([fit.intercept] * problem.intercept, fit.coef)


@pytest.mark.parametrize("intercept", [True, False])
def test_each_value_must_be_right_to_its_last_digit(intercept):
    problem = replace(PROBLEM, intercept=intercept)
    parameters = get_parameters(problem)
    result = judge_printed(problem, parameters)
    assert result.verdict == "agree"
    assert result.digits < 5
    for step in 1e-3 * np.eye(len(parameters)):
        assert judge_printed(problem, parameters + step).verdict == "disagree"


@pytest.mark.parametrize("step", np.linspace(-3, 3, 12))
def test_any_rounded_optimum_of_a_dependent_problem_agrees(step):
    levels = np.arange(100) % 4
    problem = build_problem(np.eye(4)[levels], PROBLEM.y)
    parameters = get_parameters(problem) + step * np.array([-1, 1, 1, 1, 1])
    assert judge_printed(problem, parameters).verdict == "agree"
    assert judge_printed(problem, parameters + np.array([0, 3e-3, 0, 0, 0])).verdict == "disagree"


def test_aliased_term_may_be_an_exact_zero():
    problem = replace(PROBLEM, X=PROBLEM.X[:, [0, 1, 0]])
    reduced = np.round(get_parameters(build_problem(PROBLEM.X[:, :2], PROBLEM.y)), 4)
    fit, rounding = (
        Fit(reduced[0], np.append(reduced[1:], 0)),
        PrintedRounding(np.array([5e-5] * 3 + [0])),
    )
    assert judge_fit(problem, fit, rounding=rounding).verdict == "agree"


def test_printed_r2_vouches_for_digits_that_are_too_few_to_predict_with():
    problem = replace(PROBLEM, X=PROBLEM.X + 1e5)
    parameters = get_parameters(problem)
    assert judge_printed(problem, parameters).verdict == "skipped"
    result = judge_printed(problem, parameters, r2=judge_fit(problem, get_exact_fit(problem)).r2)
    assert result.verdict == "agree"
    assert "Print more digits" in result.notes[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["ols", "logistic", "poisson"])
def test_digits_that_a_useless_fit_shares_are_skipped(kind, seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(400, 2)) * 1e3
    predictor = X @ generator.uniform(5e-4, 1e-3, 2)
    targets = {
        "ols": generator.normal(predictor),
        "logistic": 1.0 * (generator.logistic(predictor) > 0),
        "poisson": 1.0 * generator.poisson(np.exp(predictor)),
    }
    problem = build_problem(X, targets[kind], model=Model(kind))
    parameters = get_parameters(problem)
    result = judge_printed(problem, parameters, decimals=2)
    assert (result.verdict, result.cause_kind) == ("skipped", "precision")
    assert "more digits" in result.cause
    assert judge_printed(problem, parameters, decimals=5).verdict == "agree"
    assert judge_printed(problem, parameters + 0.1, decimals=2).verdict == "disagree"
    r2 = judge_fit(problem, get_exact_fit(problem)).r2
    assert judge_printed(problem, parameters, decimals=2, r2=r2).verdict == "skipped"


def test_coarse_digits_are_skipped_even_if_the_printed_values_predict_well():
    x = np.linspace(50, 60, 100)
    problem = build_problem(x[:, None], 2 + 3 * x + 0.01 * np.cos(np.arange(100)))
    assert judge_printed(problem, get_parameters(problem), decimals=0).verdict == "skipped"


def test_exact_values_need_no_more_digits():
    x = np.arange(50.0, 100.0)
    problem = build_problem(x[:, None], 2 + 3 * x)
    assert judge_printed(problem, get_parameters(problem), decimals=0).verdict == "agree"
