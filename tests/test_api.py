import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import regbench
from tests.support import faulty_backends

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
TABLE = {"a": rng.normal(size=50), "b": rng.normal(size=50), "y": rng.normal(size=50)}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_data_frames_and_the_views_of_results(frame, tmp_path):
    results = regbench.compare(
        frame(TABLE), "y", backends={"mine": faulty_backends.fit_least_squares}, rounds=1
    )
    assert results.problems[0].terms == ("a", "b")
    assert results.to_frame()[["backend", "verdict"]].to_numpy().tolist() == [["mine", "agree"]]
    assert "mine" in str(results)
    assert "<table" in results._repr_html_()
    regbench.save(results, tmp_path / "results.json")
    assert regbench.load(tmp_path / "results.json") == results


def test_a_script_needs_no_main_guard_and_may_define_its_own_function(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import numpy as np, regbench\n"
        "print('once')\n"
        "def mine(X, y):\n"
        "    slope, intercept = np.polyfit(X[:, 0], y, 1)\n"
        "    return intercept, [slope]\n"
        "regbench.assert_agrees(mine, [1, 2, 3, 4], [2, 4, 5, 9])\n"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert process.stdout == "once\n"


def test_assert_agrees_defaults_to_the_standard_suite():
    assert len(regbench.assert_agrees(LinearRegression()).problems) == 6


def test_its_failure_shows_the_term_both_values_and_the_cause():
    with pytest.raises(AssertionError, match=r"'\w+' is \S+, and the exact value is \S+\n.*shrunk"):
        regbench.assert_agrees(faulty_backends.fit_with_weight_decay, "diabetes")


def test_it_does_not_pass_when_nothing_was_judged():
    with pytest.raises(AssertionError, match="no fit_intercept"):
        regbench.assert_agrees(faulty_backends.fit_least_squares, "line", intercept=False)


def test_held_out_rows_and_scores_are_scikit_learns():
    X, y = np.column_stack([TABLE["a"], TABLE["b"]]), TABLE["y"]
    ((problem, result),) = regbench.compare(
        X, y, backends="numpy", test_size=0.33, seed=7, rounds=0
    )
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.33, random_state=7)
    predicted = LinearRegression().fit(X, y).predict(X_test)
    expected = [
        f(y_test, predicted) for f in (r2_score, root_mean_squared_error, mean_absolute_error)
    ]
    for scores in (result.test, problem.reference.test):
        assert [scores.r2, scores.rmse, scores.mae] == pytest.approx(expected, rel=1e-12)


def test_a_mistyped_option_is_named():
    with pytest.raises(TypeError, match="Did you mean backends"):
        regbench.compare("line", backend="numpy")


@pytest.mark.parametrize("scale", [1e150, 1e-150])
def test_extreme_magnitudes_are_judged_and_reported(scale):
    X, y = np.column_stack([TABLE["a"], TABLE["b"]]) * scale, TABLE["y"] * scale
    results = regbench.compare(X, y, backends="numpy", dtype="all", rounds=0, test_size=0.2)
    assert [result.verdict for _, result in results] == ["agree", "skipped"]
    assert "agree" in results.render("html")


def test_values_past_the_limit_are_refused():
    with pytest.raises(regbench.InputError, match="rescale"):
        regbench.compare([1e200, 1.0, 2.0], [1.0, 2.0, 3.0], backends="numpy")


def test_one_row():
    results = regbench.compare([[1.0, 2.0]], [3.0], backends="numpy", rounds=0)
    assert results.exit_status == 0
    assert results.problems[0].reference.r2 is None
    assert "agree" in results.render("html")


def test_the_pipeline_that_the_remedy_asks_for_agrees():
    with pytest.raises(AssertionError, match="Standardise"):
        regbench.assert_agrees(LinearRegression(), "mixed-units", rounds=0)
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    data = ["mixed-units", "epoch-seconds", "r2-offset", "constant-column", "longley"]

    def fit_standardized(X, y):
        scaler, model = pipeline.fit(X, y)
        coef = model.coef_ / scaler.scale_
        return model.intercept_ - scaler.mean_ @ coef, coef

    assert regbench.compare(data, backends=[pipeline], rounds=0).exit_status == 0
    backends = [lambda X, y: pipeline.fit(X, y), fit_standardized]
    results = regbench.compare(data, backends=backends, rounds=0)
    assert results.exit_status == 0
    for read, written in (problem.results for problem in results.problems):
        assert read.coef == pytest.approx(written.coef, rel=1e-14, abs=1e-20)
        assert read.intercept == pytest.approx(written.intercept, rel=1e-12)


def test_an_estimator_is_read_through_predict_and_off_the_clock():
    worker_clock_offset = [0.0]

    class FromScratch:
        def fit(self, X, y):
            session = sys.modules["regbench.worker.session"]
            session.perf_counter = lambda: worker_clock_offset[0]
            self.bias, self.coef_ = faulty_backends.fit_least_squares(X, y)

        def predict(self, X):
            worker_clock_offset[0] += 1000
            return X @ self.coef_ + self.bias

    ((_, result),) = regbench.assert_agrees(FromScratch(), "line", rounds=1)
    assert result.seconds.samples == (0.0,)


def test_a_function_may_return_its_estimator_but_the_model_must_be_linear():
    quadratic = make_pipeline(PolynomialFeatures(), LinearRegression())
    backends = [lambda X, y: LinearRegression().fit(X, y), lambda X, y: quadratic.fit(X, y)]
    linear, nonlinear = (r for _, r in regbench.compare("line", backends=backends, rounds=0))
    assert linear.verdict == "agree"
    assert nonlinear.verdict == "error"
    assert nonlinear.cause.endswith("not linear in X, so it has no coefficients to judge")


def test_a_partial_has_its_functions_name_and_a_dtype_may_be_numpys():
    ((_, result),) = regbench.compare(
        "line", backends=partial(faulty_backends.fit_least_squares), dtype=np.float32, rounds=0
    )
    assert result.backend == "fit_least_squares"
    assert result.dtype == "float32"


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (lambda: regbench.compare(faulty_backends.fit_least_squares), "data come first"),
        (lambda: regbench.assert_agrees(TABLE["a"], TABLE["y"]), "backend comes first"),
        (lambda: regbench.compare("line", cv=2.5), "cv is 2.5"),
        (lambda: regbench.compare("line", l1_ratio=2), "`l1_ratio` must be"),
        (lambda: regbench.compare("line", backends="numpy", cv=500), "cv=500 is more"),
    ],
)
def test_an_invalid_call_names_the_remedy(call, arguments):
    with pytest.raises(regbench.InputError, match=arguments):
        call()
