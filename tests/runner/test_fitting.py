import numpy as np
import pytest

import regbench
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
