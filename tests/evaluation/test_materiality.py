"""Whether an error matters: its size in the target's units and in standard errors."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.request import Request
from regbench.protocol import Fit, Model, Step
from tests.support.factories import make_problem
from tests.support.judging import build_problem, get_exact_fit, judge_fit, replace_coef

PROBLEM = make_problem(200, private=False)
EXACT = get_exact_fit(PROBLEM)
DESIGN = np.insert(PROBLEM.X, 0, 1, axis=1)
VARIANCE = np.linalg.lstsq(DESIGN, PROBLEM.y)[1][0] / (200 - 4)
STDERR = np.sqrt(VARIANCE * np.linalg.inv(DESIGN.T @ DESIGN).diagonal())


def shift_first_coef(stderr_count, fit=EXACT):
    return replace(fit, coef=fit.coef + np.array([stderr_count * STDERR[1], 0, 0]))


def parse_option(option):
    flag, value = option.split()
    return {flag.removeprefix("--").replace("-", "_"): float(value)}


def test_errors_are_given_in_target_units_and_standard_errors():
    result = judge_fit(PROBLEM, shift_first_coef(2))
    assert result.max_stderr_distance == pytest.approx(2)
    assert result.max_prediction_error == pytest.approx(
        2 * STDERR[1] * np.abs(PROBLEM.X[:, 0]).max()
    )
    assert not result.negligible
    assert result.accepting_option is None


def test_reference_has_its_standard_errors():
    assert ProblemEvaluator(PROBLEM, Request()).describe_reference().stderr == pytest.approx(STDERR)


def test_standard_errors_of_a_tiny_private_table_are_withheld():
    problem = make_problem(4, 1)
    assert ProblemEvaluator(problem, Request()).describe_reference().stderr == ()
    assert len(ProblemEvaluator(problem, Request(points=True)).describe_reference().stderr) == 2


def test_prediction_error_does_not_disclose_a_private_row():
    private, fit = replace(PROBLEM, private=True), shift_first_coef(2)
    full_value = judge_fit(private, fit, points=True).max_prediction_error
    stored_value = judge_fit(private, fit).max_prediction_error
    assert stored_value != full_value
    assert stored_value == float(f"{full_value:.2g}")


@pytest.mark.parametrize(
    ("distance", "option"), [(1e-5, "--rtol 1e-6"), (0.08, "--stderr-tol 0.1")]
)
def test_negligible_error_names_an_option_that_accepts_it(distance, option):
    result = judge_fit(PROBLEM, shift_first_coef(distance))
    assert result.verdict == "disagree"
    assert result.negligible
    assert result.accepting_option == option
    assert judge_fit(PROBLEM, shift_first_coef(distance), **parse_option(option)).verdict == "agree"


def test_no_option_is_named_if_the_reported_r2_is_also_wrong():
    result = judge_fit(PROBLEM, replace(shift_first_coef(1e-5), r2=0.1))
    assert not result.negligible


def test_seven_digits_on_noiseless_data_are_negligible():
    problem = replace(PROBLEM, y=2 + PROBLEM.X @ [1.0, -2.0, 0.0])
    result = judge_fit(problem, Fit(2 + 1e-7, np.array([1.0, -2.0, 1e-7])))
    assert result.accepting_option == "--rtol 1e-7"


@pytest.mark.parametrize("model", [Model(), Model("ridge", 3.0), Model("lasso", 0.6, 1.0)], ids=str)
@pytest.mark.parametrize(("distance", "expected"), [(0.5, "agree"), (3, "disagree")])
def test_stderr_tol_accepts_only_answers_within_it(model, distance, expected):
    problem = replace(PROBLEM, model=model)
    fit = shift_first_coef(distance, get_exact_fit(problem))
    assert judge_fit(problem, fit, stderr_tol=1.0).verdict == expected


@pytest.mark.parametrize("effect", [1.0, 0.08])
@pytest.mark.parametrize("gap", [1e-4, 0.0], ids=["collinear", "dependent"])
def test_constant_prediction_never_passes_stderr_tol(gap, effect):
    x, difference, noise = np.random.default_rng(0).normal(size=(3, 2000))
    problem = build_problem(np.column_stack([x, x + gap * difference]), effect * x + noise)
    result = judge_fit(problem, Fit(problem.y.mean(), np.zeros(2)), stderr_tol=100.0)
    assert result.max_stderr_distance < 100
    assert result.verdict == "disagree"


def test_non_finite_answer_has_no_distances():
    result = judge_fit(PROBLEM, replace_coef(PROBLEM, EXACT, EXACT.coef * np.nan), stderr_tol=1.0)
    assert result.verdict == "disagree"
    assert result.max_prediction_error is None
    assert result.max_stderr_distance is None


def test_trace_keeps_each_step_time():
    steps = (Step(0, 9.0, 0.0, np.zeros(3), 0.0), Step(5, 1.0, EXACT.intercept, EXACT.coef, 0.25))
    trace = judge_fit(PROBLEM, replace(EXACT, steps=steps)).trace
    assert trace.seconds == (0.0, 0.25)
    assert trace.distance == pytest.approx((1, 0), abs=1e-12)
