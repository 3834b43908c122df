import numpy as np
import pytest

import regbench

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
