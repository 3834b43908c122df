"""Verdicts, causes and saved results for designs that are too wide for the exact reference."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge

import regbench
from regbench.checks.baseline import compare_answers
from regbench.errors import InputError
from regbench.evaluation.accuracy import has_row_outlier
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.evaluation.predictions import judge_predictions
from regbench.evaluation.rounding import PrintedRounding
from regbench.fitted.predictions import Prediction
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Fit, Model
from regbench.reference.certified import solve_certified_reference
from regbench.reports.formats.csv import write_predictions
from regbench.results.comparison import ChangeStatus
from regbench.runner.verification import judge_answer
from regbench.views import Results
from tests.support.sparse_problems import make_text_problem

RIDGE, LOGISTIC, LASSO = Model("ridge", 0.5), Model("logistic", 0.1), Model("lasso", 0.005, 1.0)
MODELS = [RIDGE, LOGISTIC, LASSO, Model("poisson", 2.0), Model("elastic-net", 0.005, 0.5)]


def solve_problem(problem, **changes):
    reference = solve_certified_reference(replace(problem, **changes))
    return Fit(reference.intercept, reference.coef)


def judge_fit(problem, fit, dtype="float64", **keywords):
    return ProblemEvaluator(problem, Request()).judge_fits(
        ("mine", "cpu", dtype), [fit], **keywords
    )


def fit_estimator(problem, estimator):
    estimator.fit(problem.X, problem.y)
    name, intercept = type(estimator).__name__, float(np.ravel(estimator.intercept_)[0])
    parameters = estimator.get_params()
    return Fit(
        intercept, estimator.coef_.ravel(), estimator=f"sklearn.{name}", parameters=parameters
    )


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.kind)
def test_verdicts_follow_the_error_and_digits_respect_the_bound(model):
    problem = make_text_problem(model, weighted=True)
    evaluator, exact = ProblemEvaluator(problem, Request()), solve_problem(problem)
    results = [
        evaluator.judge_fits(("mine", "cpu", "float64"), [replace(exact, coef=exact.coef * factor)])
        for factor in (1, 1 + 1e-6, 0, np.nan)
    ]
    assert [result.verdict for result in results] == ["agree", *["disagree"] * 3]
    assert results[0].digits <= 0.005 - np.log10(evaluator.reference.error_bound)
    assert results[3].cause_kind == "not-finite"


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.kind)
def test_main_causes_are_named(model):
    problem = make_text_problem(model, seed=1, weighted=True)
    faults = {
        ("weights-ignored",): {"weights": None},
        ("intercept-missing",): {"intercept": False},
        ("alpha-scaled",): {"model": replace(model, alpha=model.alpha * 1.37)},
    }
    for kinds, changes in faults.items():
        assert judge_fit(problem, solve_problem(problem, **changes)).cause_kinds == kinds


@pytest.mark.filterwarnings("ignore:.*liblinear:FutureWarning")
def test_causes_of_logistic_regression():
    problem = make_text_problem(LOGISTIC, seed=2)
    fits = {
        "labels-flipped": solve_problem(problem, y=1 - problem.y),
        "default-penalty": fit_estimator(problem, LogisticRegression()),
        "unknown": solve_problem(problem.select_rows(np.arange(200))),
    }
    assert [judge_fit(problem, fit).cause_kind for fit in fits.values()] == list(fits)
    problem = replace(problem, model=Model("logistic", 1.0))
    liblinear = fit_estimator(problem, LogisticRegression(solver="liblinear"))
    assert judge_fit(problem, liblinear).cause_kind == "intercept-penalised"


@pytest.mark.parametrize("seed", range(3))
def test_stopping_early_is_not_reported_as_another_fault(seed):
    problem = make_text_problem(RIDGE, seed)
    X, y = problem.X, problem.y
    intercept, coef, evaluator = 0.0, np.zeros(X.shape[1]), ProblemEvaluator(problem, Request())
    for step in range(1, 601):
        residuals = y - intercept - X @ coef
        intercept += residuals.sum() / 300
        coef = coef + (X.T @ residuals - RIDGE.alpha * coef) / 100
        if step in (10, 100, 600):
            result = evaluator.judge_fits(("mine", "cpu", "float64"), [Fit(intercept, coef)])
            assert (result.verdict, result.cause_kind) == ("disagree", "unknown")


@pytest.mark.parametrize(
    ("model", "estimator"),
    [
        (RIDGE, Ridge(0.5)),
        (Model("logistic", 1.0), LogisticRegression()),
        (Model(), LinearRegression()),
    ],
)
def test_default_estimators_are_close(model, estimator):
    problem = make_text_problem(model)
    result = judge_fit(problem, fit_estimator(problem, estimator), allow_close=True)
    assert (result.verdict, result.cause_kind) == ("close", "not-converged")
    assert "cholesky" not in result.cause


@pytest.mark.parametrize(("count", "factor"), [(1, -1), (30, -1), (3, 4), (2000, 0)])
def test_wrong_coefficients_of_rare_columns_are_not_close(count, factor):
    problem = make_text_problem(LOGISTIC, row_count=2000)
    fit = fit_estimator(problem, LogisticRegression(alpha=LOGISTIC.alpha))
    assert judge_fit(problem, fit, allow_close=True).verdict == "close"
    rare = np.flatnonzero((problem.X != 0).sum(axis=0) <= 2)
    fit.coef[rare[np.argsort(-np.abs(fit.coef[rare]))[:count]]] *= factor
    result = judge_fit(problem, fit, allow_close=True)
    assert (result.verdict, result.cause_kind) == ("disagree", "unknown")


def make_indicator_problem(model, row_count=4000):
    """Three categories, of which the last has many levels with one row."""
    rng, blocks = np.random.default_rng(0), []
    for level_count in (20, 400, 3000):
        frequencies = np.arange(2, level_count + 2) ** -0.8
        levels = rng.choice(level_count, row_count, p=frequencies / frequencies.sum())
        blocks.append(sparse.eye_array(level_count, format="csr")[levels])
    X = sparse.hstack(blocks, format="csr")
    y = 0.3 + X @ rng.normal(0, 0.8, X.shape[1])
    y += rng.logistic(size=row_count) if model.family.is_binary else rng.normal(0, 0.5, row_count)
    y = (y > 0) * 1.0 if model.family.is_binary else y
    return Problem("levels", X, y, tuple(map(str, range(X.shape[1]))), model=model)


@pytest.mark.parametrize(
    ("make_problem", "model", "estimator", "coefficient"),
    [
        (make_text_problem, Model("ridge", 1.0), Ridge(), 0.6),
        (make_text_problem, Model("logistic", 1.0), LogisticRegression(), 0.2),
        (make_indicator_problem, Model("logistic", 1.0), LogisticRegression(), 0.25),
        (make_indicator_problem, Model("lasso", 3e-4, 1.0), Lasso(3e-4), 0.3),
    ],
)
def test_a_wrong_prediction_in_one_row_is_not_close(make_problem, model, estimator, coefficient):
    """The corrupted column has one non-zero, so the joint distance stays within its limit."""
    problem = make_problem(model)
    fit = fit_estimator(problem, estimator)
    assert judge_fit(problem, fit, allow_close=True).verdict == "close"
    singletons = np.flatnonzero((problem.X != 0).sum(axis=0) == 1)
    fit.coef[singletons[np.abs(fit.coef[singletons] - coefficient).argmin()]] = 0
    result = judge_fit(problem, fit, allow_close=True)
    assert (result.verdict, result.cause_kind) == ("disagree", "unknown")


def test_row_errors_of_a_default_logistic_fit_are_close():
    problem = make_text_problem(Model("logistic", 1.0), row_count=30_000, term_count=30_000)
    fit = fit_estimator(problem, LogisticRegression())
    assert has_row_outlier(solve_certified_reference(problem), fit.coef)
    assert judge_fit(problem, fit, allow_close=True).verdict == "close"


def test_distance_limit_grows_only_for_a_solver_that_met_its_stopping_rule():
    problem = make_text_problem(RIDGE, row_count=2000)
    fit = fit_estimator(problem, Ridge(0.5, tol=2e-2))
    result = judge_fit(problem, fit, allow_close=True)
    assert result.verdict == "close" and result.joint_distance > 0.25
    for other in replace(fit, converged=False), replace(fit, estimator=""):
        assert judge_fit(problem, other, allow_close=True).verdict == "disagree"


@pytest.mark.parametrize(("error", "verdict"), [(0.01, "limited"), (1.0, "disagree")])
def test_rounding_excuses_only_a_useful_answer(error, verdict):
    """With a tiny alpha, the split between duplicate columns barely changes the gradient."""
    problem = make_text_problem(Model("ridge", 1e-6), row_count=100)
    problem = replace(problem, X=sparse.hstack([problem.X[:, :1], problem.X[:, :-1]]))
    fit = solve_problem(problem)
    fit.coef[:2] += error * np.abs(fit.coef[:10]).max() * np.array([1, -1])
    result = judge_fit(problem, fit, "float32")
    assert (result.verdict, result.cause_kind) == (verdict, "precision")
    assert judge_fit(problem, fit).verdict == "disagree"
    assert judge_fit(problem, replace(fit, coef=fit.coef * 1.01), "float32").verdict == "disagree"


def test_reported_values_are_judged_or_listed():
    problem = make_text_problem(RIDGE)
    fit = solve_problem(problem)
    assert judge_fit(problem, replace(fit, r2=0.1)).cause_kind == "reported-r2"
    result = judge_fit(problem, replace(fit, stderr=np.ones(len(fit.coef) + 1)))
    assert (result.verdict, result.unjudged) == ("agree", ("standard errors",))
    printed = Fit(round(fit.intercept, 5), fit.coef.round(5))
    rounding = PrintedRounding(np.full(len(fit.coef) + 1, 5e-6))
    assert judge_fit(problem, printed, rounding=rounding).verdict == "agree"
    with pytest.raises(InputError, match="standard errors cannot be judged"):
        ProblemEvaluator(problem, Request(cov_type="HC1"))
    with pytest.raises(InputError, match="error bound"):
        ProblemEvaluator(problem, Request(rtol=1e-30))


@pytest.mark.parametrize(("shift", "verdict"), [(0, "agree"), (0.01, "disagree")])
def test_predictions_are_judged(shift, verdict):
    problem = make_text_problem(RIDGE)
    fit, reference = (
        solve_problem(problem),
        ProblemEvaluator(problem, Request()).describe_reference(),
    )
    outputs = [Prediction("predict", problem.X @ fit.coef + fit.intercept + shift)]
    result = judge_predictions(judge_fit(problem, fit), fit, outputs, problem, reference, Request())
    assert result.verdict == verdict


def build_results(problem, fit):
    return Results.from_run(judge_answer(Request(), problem, "mine", "float64", fit))


@pytest.mark.parametrize("model", [RIDGE, LASSO], ids=lambda model: model.kind)
def test_saved_results_are_abridged_and_give_the_same_reports(model, tmp_path):
    problem = make_text_problem(model)
    fit = solve_problem(problem)
    fit.coef[2] += 1
    results, path = build_results(problem, fit), tmp_path / "results.json"
    regbench.save(results, path)
    saved = regbench.load(path)
    (full,), (abridged,) = results.problems, saved.problems
    assert path.stat().st_size < 15_000 and saved.format == 2
    assert abridged.term_count == len(full.results[0].coef) == len(problem.terms)
    assert model.l1_ratio or abridged.terms[abridged.results[0].worst_term] == "word2"
    for suffix in ("txt", "html", "md", "xml", "csv"):
        assert saved.render(suffix) == results.render(suffix)
        assert suffix == "csv" or "certified" in saved.render(suffix)
    (row,) = csv.DictReader(io.StringIO(saved.render("csv")))
    assert row["guarantee"] == ("fitted-values" if model.l1_ratio else "coefficients")
    write_predictions(file := io.StringIO(), [(problem, full)])
    assert file.getvalue().count("\n") == len(problem.y) + 1


def test_check_notices_another_wrong_answer_of_the_same_accuracy(tmp_path):
    problem = make_text_problem(RIDGE)
    fit = solve_problem(problem)
    noise = np.random.default_rng(0).normal(0, 0.1, len(fit.coef))
    old, new = (build_results(problem, replace(fit, coef=fit.coef + s * noise)) for s in (1, -1))
    regbench.save(old, tmp_path / "results.json")
    baseline = regbench.load(tmp_path / "results.json")
    same, changed = (compare_answers(baseline, run).rows[0].changes["answer"] for run in (old, new))
    assert "another wrong answer" in changed.sentence and changed.status != same.status
    assert same.status != ChangeStatus.WORSE


def test_default_ridge_beside_a_large_column_is_not_converged():
    rng = np.random.default_rng(0)
    levels, x = rng.integers(4000, size=12_000), 1000 + 50 * rng.normal(size=12_000)
    X = sparse.hstack([sparse.eye_array(4000, format="csr")[levels], x[:, None]], format="csr")
    y = np.sin(levels) + x / 100 + rng.normal(size=12_000)
    (_, result), *_ = regbench.verify_model(Ridge().fit(X, y), X, y)
    assert (result.verdict, result.cause_kind) == ("disagree", "not-converged")
    model = Ridge(tol=1e-14).fit(X, y)
    model.coef_[:1000] *= -1
    (_, result), *_ = regbench.verify_model(model.set_params(tol=1e-4), X, y)
    assert (result.verdict, result.cause_kind) == ("disagree", "unknown")
