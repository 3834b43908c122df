"""Verdicts for logistic and Poisson regression."""

from dataclasses import replace

import numpy as np
import pytest
from good_solvers import create_task, fit_standardized
from scipy import special

from regbench.errors import InputError
from regbench.evaluation.evaluator import ProblemEvaluator, validate_problem
from regbench.inputs.request import Request
from regbench.protocol import Fit, Model
from tests.support.glm_factories import make_glm_problem
from tests.support.judging import (
    build_problem,
    get_exact_fit,
    judge_fit,
    replace_coef,
)

OFFSET = np.random.default_rng(1).normal(0, 0.5, 300)
VARIANTS = {
    "plain": {},
    "penalised": {"alpha": 5.0},
    "weights-and-offset": {"weights": np.exp(OFFSET[::-1]), "offset": OFFSET},
    "no-intercept": {"intercept": False},
}


def predict_mean(problem, fit):
    predictor = fit.intercept + problem.X @ fit.coef
    return special.expit(predictor) if problem.model.kind == "logistic" else np.exp(predictor)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_newton_agrees_and_wrong_answers_do_not(kind, variant):
    problem = make_glm_problem(kind, 300, **VARIANTS[variant])
    evaluator = ProblemEvaluator(problem, Request())

    def get_verdict(fit, dtype):
        return evaluator.judge_fits(("a", "cpu", dtype), [fit], diagnose=False).verdict

    for dtype, factor in (("float64", 1 + 1e-6), ("float32", 1.01)):
        fit = fit_standardized(create_task(problem, dtype), "gelsy")
        assert get_verdict(fit, dtype) == "agree"
        for coef in (factor * fit.coef, 0 * fit.coef, -fit.coef, 1e4 * fit.coef, np.nan * fit.coef):
            assert get_verdict(replace(fit, coef=coef), dtype) == "disagree"


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_float32_rounding_of_an_offset_column_is_limited(kind):
    problem = make_glm_problem(kind, 300)
    problem = replace(problem, X=problem.X + np.array([3e6, 0, 0]))
    fit = fit_standardized(create_task(problem, "float32"), "gelsy")
    result = judge_fit(problem, fit, "float32", diagnose=True)
    assert result.verdict == "limited"
    assert "use float64" in result.cause
    assert (
        judge_fit(problem, replace_coef(problem, fit, fit.coef / 2), "float32").verdict
        == "disagree"
    )


def test_null_effects_do_not_make_the_tolerance_unreachable():
    X = np.tile([[-1.0], [1.0]], (20, 1))
    problem = build_problem(X, np.tile([0.0, 0, 1, 1], 10), model=Model("logistic"))
    assert judge_fit(problem, Fit(1e-16, np.array([1e-16]))).verdict == "agree"


def test_logistic_result_has_deviance_pseudo_r2_and_log_loss():
    problem = make_glm_problem("logistic", 300, private=False).split_test_rows(0.25, seed=0)
    exact = get_exact_fit(problem)
    fit = replace(exact, coef=0.9 * exact.coef)

    def compute_log_loss(y, mean):
        return -np.mean(np.log(np.where(y, mean, 1 - mean)))

    result, mean = judge_fit(problem, fit), predict_mean(problem, fit)
    log_loss = compute_log_loss(problem.y, mean)
    assert result.deviance == pytest.approx(2 * len(mean) * log_loss)
    assert result.r2 == pytest.approx(1 - log_loss / compute_log_loss(problem.y, problem.y.mean()))
    assert result.test.log_loss == pytest.approx(
        compute_log_loss(problem.test.y, predict_mean(problem.test, fit))
    )
    assert result.max_prediction_error == pytest.approx(
        np.abs(mean - predict_mean(problem, exact)).max()
    )
    reference = ProblemEvaluator(problem, Request()).describe_reference()
    assert reference.r2 == pytest.approx(1 - reference.deviance / reference.null_deviance)


def test_mcfadden_pseudo_r2_is_accepted_with_a_note():
    problem = make_glm_problem("poisson")
    fit, y = get_exact_fit(problem), problem.y
    likelihood, null_likelihood = (
        np.sum(y * np.log(mean) - mean - special.gammaln(y + 1))
        for mean in (predict_mean(problem, fit), y.mean())
    )
    result = judge_fit(problem, replace(fit, r2=1 - likelihood / null_likelihood))
    assert result.verdict == "agree"
    assert "McFadden" in result.notes[0]
    assert judge_fit(problem, replace(fit, r2=0.99)).verdict == "disagree"


@pytest.mark.parametrize(("factor", "expected"), [(1 + 1e-6, "agree"), (1.01, "disagree")])
def test_standard_errors_may_lag_by_one_iteration(factor, expected):
    problem = make_glm_problem("poisson")
    fit, design = get_exact_fit(problem), np.insert(problem.X, 0, 1, axis=1)
    stderr = np.sqrt(np.linalg.inv(design.T * predict_mean(problem, fit) @ design).diagonal())
    assert judge_fit(problem, replace(fit, stderr=factor * stderr)).verdict == expected


@pytest.mark.parametrize(("kind", "value"), [("logistic", 2), ("logistic", -1), ("poisson", -3)])
def test_invalid_target_is_refused_with_its_row(kind, value):
    problem = make_glm_problem(kind, 300)
    invalid = replace(problem, y=np.where(np.arange(300) == 6, value, problem.y))
    with pytest.raises(InputError, match=f"'y' is {value} in row 7, but --model {kind} needs"):
        validate_problem(invalid)
    with pytest.raises(InputError, match="in row 7"):
        ProblemEvaluator(replace(problem, test=invalid), Request())


def test_separated_data_are_refused_unless_penalized():
    problem = make_glm_problem("logistic", 300)
    separated = replace(problem, y=(problem.X[:, 1] > 1).astype(float))
    with pytest.raises(InputError, match="x1"):
        validate_problem(separated)
    penalized = replace(separated, model=Model("logistic", 1.0))
    validate_problem(penalized)
    assert (
        judge_fit(penalized, fit_standardized(create_task(penalized, "float64"), "gelsy")).verdict
        == "agree"
    )
