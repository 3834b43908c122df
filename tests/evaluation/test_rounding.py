"""A printed table agrees exactly when each value is within its printed precision."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.evaluation.rounding import PrintedRounding
from regbench.protocol import Fit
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


def test_note_says_when_the_printed_digits_are_too_few_to_predict_with():
    problem = replace(PROBLEM, X=PROBLEM.X + 1e5)
    result = judge_printed(problem, get_parameters(problem))
    assert result.verdict == "agree"
    assert "Print more digits" in result.notes[0]
