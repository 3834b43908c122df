import gc
import weakref

import numpy as np
import pytest

import regbench
from regbench.inputs.problem import Problem
from regbench.reference import gram
from regbench.runner import run
from tests.evaluation.test_separated_rows import make_rare_level_problem

pytestmark = pytest.mark.slow


def test_a_separated_fold_judges_no_backend():
    x = np.arange(20.0)
    y = (x >= 10).astype(float)
    y[0] = 1  # the only overlap, which the first fold holds out
    results = regbench.compare(x, y, backends="numpy", model="logistic", cv=4, rounds=0)
    ((problem, result),) = results
    assert result.verdict == "agree"
    assert result.cv is None
    assert any(note.startswith("Fold 1 is not fitted") for note in problem.notes)


def test_a_separated_problem_is_refused_before_any_fit(tmp_path):
    def fit_and_record(X, y):
        (tmp_path / "fitted").touch()

    x = np.arange(20.0)
    with pytest.raises(regbench.InputError, match="separat"):
        regbench.compare(x, x >= 10, backends=fit_and_record, model="logistic")
    assert not (tmp_path / "fitted").exists()


def test_a_rare_level_is_judged_in_each_fold():
    problem = make_rare_level_problem().select_rows(np.arange(150).reshape(50, 3).T.ravel())
    options = {"backends": "statsmodels", "model": "logistic", "cv": 3, "rounds": 0}
    ((saved, result),) = regbench.compare(problem.X, problem.y, **options)
    assert (saved.reference.separated_rows, result.verdict) == (4, "agree")
    assert result.cv.log_loss_mean == pytest.approx(saved.reference.cv.log_loss_mean)


@pytest.mark.parametrize("model", ["ridge", "logistic"])
def test_a_search_gives_the_results_of_separate_runs(model, monkeypatch):
    monkeypatch.setattr(run, "_MAX_BATCH_ALPHAS", 2)
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(60, 3)), generator.integers(2, size=60)
    options = {"backends": "numpy", "model": model, "cv": 3, "test_size": 0.2, "rounds": 0}
    for problem, result in regbench.compare(X, y, alpha=[0.5, 20, 300], **options):
        ((expected, own_result),) = regbench.compare(X, y, alpha=problem.model.alpha, **options)
        assert (problem.reference, problem.profile) == (expected.reference, expected.profile)
        assert (result.verdict, result.cv) == ("agree", own_result.cv)


def test_a_search_sums_each_row_twice_and_judges_each_fold(monkeypatch):
    def fit_ridge(X, y, alpha):
        is_wrong = alpha == 3 and X[0, 0] != 0  # the first fold has no row 0
        centered = X - X.mean(axis=0)
        coef = np.linalg.solve(centered.T @ centered + alpha * np.eye(2), centered.T @ y)
        intercept = y.mean() - X.mean(axis=0) @ coef
        X[:] = 0  # the next alpha must get the original values
        return intercept + is_wrong, coef

    def count_rows(inputs, *arguments):
        row_counts.append(len(inputs[0]))
        return sum_rows(inputs, *arguments)

    generator, row_counts, sum_rows = np.random.default_rng(0), [], gram._sum_rows
    monkeypatch.setattr(gram, "_sum_rows", count_rows)
    X, y = np.c_[np.arange(50.0), generator.normal(size=50)], generator.normal(size=50)
    options = {"backends": fit_ridge, "model": "ridge", "cv": 5, "rounds": 0}
    assert not regbench.compare(X, y, alpha=[1, 2, 4], **options).exit_status
    assert sum(row_counts) == 2 * len(y)
    results = [result for _, result in regbench.compare(X, y, alpha=[1, 3, 4], **options)]
    assert [result.verdict for result in results] == ["agree", "disagree", "agree"]
    assert results[1].cause.startswith("On fold 1 of 5")
    assert results[1].max_prediction_error == pytest.approx(1)


def test_a_judged_fold_is_freed_without_a_garbage_collection(monkeypatch):
    def iter_tracked_folds(problem, count):
        for fold in iter_folds(problem, count):
            references.append(weakref.ref(fold.X))
            yield fold

    references, iter_folds = [], Problem.iter_folds
    monkeypatch.setattr(Problem, "iter_folds", iter_tracked_folds)
    X = np.random.default_rng(0).normal(size=(40, 3))
    gc.disable()
    try:
        regbench.compare(X[:, 1:], X[:, 0], backends="numpy", cv=3, rounds=0)
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()
