"""Quasi-complete separation: the limit, and verdicts against it."""

import math
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression

import regbench
from regbench.evaluation.evaluator import ProblemEvaluator, validate_problem
from regbench.evaluation.rounding import PrintedRounding
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Fit, Model
from regbench.reference.separation import SeparationError
from regbench.reports.content.coefficients import build_coefficient_rows
from regbench.reports.content.findings import collect_problem_notes
from regbench.results.storage import save_results
from tests.support.judging import judge_fit

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")
FAMILIES = {
    "logistic": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "cloglog": sm.families.Binomial(sm.families.links.CLogLog()),
    "poisson": sm.families.Poisson(),
    "tweedie": sm.families.Tweedie(var_power=1.5),
    "negative-binomial": sm.families.NegativeBinomial(alpha=0.5),
}


def make_rare_level_problem(kind="logistic", is_baseline=False, value=0.0, seed=0):
    """Three levels. The rare one is in the first four rows, where y is `value`."""
    rng = np.random.default_rng(seed)
    model = Model(kind, theta=2.0 if kind == "negative-binomial" else None)
    x, levels = rng.normal(size=150), np.append([0] * 4, rng.integers(1, 3, 146))
    y = 1.0 * rng.poisson(np.exp(0.5 * x - 0.3 * levels))
    y = np.minimum(y, 1) if model.family.is_binary else y
    y[:4] = value
    indicators = np.eye(3)[levels][:, [1, 2] if is_baseline else [0, 2]]
    terms = ("x", "b" if is_baseline else "rare", "c")
    return Problem("p", np.column_stack([x, indicators]), y, terms, model=model)


def fit_with_statsmodels(problem):
    model = sm.GLM(problem.y, sm.add_constant(problem.X), family=FAMILIES[problem.model.kind])
    result = model.fit()
    return Fit(result.params[0], result.params[1:], stderr=result.bse, p_values=result.pvalues)


def get_reference(problem):
    return ProblemEvaluator(problem, Request()).describe_reference()


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize(("is_baseline", "signs"), [(False, (0, 0, -1, 0)), (True, (-1, 0, 1, 1))])
def test_irls_at_its_default_tolerance_agrees(kind, is_baseline, signs):
    problem = make_rare_level_problem(kind, is_baseline)
    validate_problem(problem)
    reference = get_reference(problem)
    assert (reference.separated_rows, reference.infinite_signs) == (4, signs)
    result = judge_fit(problem, fit_with_statsmodels(problem))
    assert result.verdict == "agree"
    assert (result.stderr_digits is None) == (kind == "tweedie")


@pytest.mark.parametrize(("error", "expected"), [(0.0, "agree"), (1e-5, "disagree")])
def test_the_bias_from_the_separated_rows_is_allowed(error, expected):
    problem = make_rare_level_problem()
    offset, other_columns = -13.5 * problem.X[:, 1], problem.X[:, [0, 2]]
    held = get_reference(replace(problem, X=other_columns, terms=("x", "c"), offset=offset))
    fit = Fit(held.intercept, np.array([held.coef[0] + error, -13.5, held.coef[1]]))
    result = judge_fit(problem, fit)
    assert result.digits < 8
    assert result.verdict == expected


def test_the_finite_coefficients_are_those_of_the_remaining_rows():
    problem = make_rare_level_problem(value=1.0)
    remaining = replace(problem, X=problem.X[4:, [0, 2]], y=problem.y[4:], terms=("x", "c"))
    expected = get_reference(remaining)
    limits = [expected.intercept, expected.coef[0], math.inf, expected.coef[1]]
    assert get_reference(problem).limits == limits


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("coefficient", [0.0, -2.0, 17.0, math.nan])
def test_a_wrong_prediction_for_the_separated_rows_disagrees(dtype, coefficient):
    problem = make_rare_level_problem()
    fit = fit_with_statsmodels(problem)
    fit.coef[1] = coefficient
    result = judge_fit(problem, fit, dtype, stderr_tol=1.0)
    assert (result.verdict, result.negligible) == ("disagree", False)


@pytest.mark.parametrize("field", ["coef", "stderr"])
def test_a_wrong_finite_value_disagrees(field):
    problem = make_rare_level_problem()
    fit = fit_with_statsmodels(problem)
    assert judge_fit(problem, fit).verdict == "agree"
    getattr(fit, field)[-1] *= 1.01
    assert judge_fit(problem, fit).verdict == "disagree"


def test_a_table_may_omit_the_level_and_its_rows():
    problem = make_rare_level_problem()
    fit = fit_with_statsmodels(problem)
    fit.coef[1], fit.stderr[2] = 0.0, math.nan
    result = judge_fit(problem, fit, rounding=PrintedRounding(np.full(4, 1e-7)))
    assert result.verdict == "agree"
    assert "the separated rows" in result.unjudged
    assert judge_fit(problem, fit).verdict == "disagree"


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from(["logistic", "poisson"]), st.booleans())
def test_the_limit_matches_a_linear_programme_for_each_row_and_term(seed, kind, intercept):
    rng = np.random.default_rng(seed)
    X = 1.0 * rng.integers(-1, 3, (8, 4)) * (rng.random((8, 4)) < 0.5)
    y = 1.0 * rng.integers(0, 2, 8)
    problem = Problem("p", X, y, tuple("abcd"), intercept=intercept, model=Model(kind))
    try:
        reference = get_reference(problem)
    except SeparationError:
        assume(False)
    assume(reference.separated_rows)
    rows = np.column_stack([np.full(8, intercept), X]) * (2 * y - 1)[:, None]
    constraints = np.vstack([-rows, rows[(y > 0) & (kind == "poisson")]])

    def can_increase(objective):
        solution = linprog(-objective, constraints, np.zeros(len(constraints)), bounds=(-1, 1))
        return int(-solution.fun > 1e-9)

    is_separated = np.array([can_increase(row) for row in rows], bool)
    assert reference.separated_rows == is_separated.sum()
    signs = tuple(can_increase(unit) - can_increase(-unit) for unit in np.eye(5))
    assert reference.infinite_signs == signs
    assert (rows @ [reference.intercept, *reference.coef])[is_separated].min() > 39.9
    assert judge_fit(problem, Fit(reference.intercept, np.array(reference.coef))).verdict == "agree"


def test_verify_model_saves_and_shows_the_infinite_term(tmp_path):
    problem = make_rare_level_problem()
    model = sm.GLM(problem.y, sm.add_constant(problem.X), family=FAMILIES["logistic"]).fit()
    save_results(regbench.verify_model(model, problem.X, problem.y), tmp_path / "results.json")
    results = regbench.load(tmp_path / "results.json")
    ((saved, result),) = results
    assert (results.format, saved.rows, result.verdict) == (2, 150, "agree")
    assert result.max_prediction_error < 1e-6
    assert any("-∞ for x1" in note for note in collect_problem_notes(saved))
    assert build_coefficient_rows(saved)[2].reference.correct == "-∞"


def test_a_penalty_is_not_accepted_for_the_limit():
    problem = make_rare_level_problem()
    model = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(problem.X, problem.y)
    result = judge_fit(problem, Fit(model.intercept_[0], model.coef_[0]), diagnose=True)
    assert result.verdict == "disagree"
    assert result.cause_kind == "default-penalty"


def test_an_early_stop_is_close_and_is_not_blamed_on_units():
    problem = make_rare_level_problem()
    fit = replace(fit_with_statsmodels(problem), stderr=None, p_values=None)
    fit.coef[1] = -7.0
    evaluator, key = ProblemEvaluator(problem, Request()), ("a", "cpu", "float64")
    assert evaluator.judge_fits(key, [fit], allow_close=True).verdict == "close"
    result = evaluator.judge_fits(key, [fit])
    assert result.verdict == "disagree"
    assert "4 separated row(s)" in result.cause


def test_theta_is_estimated_from_the_remaining_rows():
    problem = replace(make_rare_level_problem("poisson"), model=Model("negative-binomial"))
    problem.y[::3] *= 4
    remaining = problem.select_rows(np.arange(4, 150))
    actual, expected = (ProblemEvaluator(p, Request()).problem for p in (problem, remaining))
    assert len(actual.y) == 150
    assert actual.model.estimated_theta == expected.model.estimated_theta > 0
