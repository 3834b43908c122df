"""`load_problem`, the scripts that start with it, and the term names of `fit_linear_model`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import regbench

COLUMN = "a'\") # b"
FEATURES = {"target": "y", "features": [COLUMN, "x"]}


@pytest.fixture
def frame():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.random((80, 4)) + 0.5, columns=[COLUMN, "x", "w", "o"])
    return frame.assign(g=np.arange(80) % 8, y=generator.poisson(4, 80))


def assert_scripts_reproduce(results):
    for _, result in results:
        variables = {}
        exec(result.code, variables)
        rtol = 1e-9 if result.dtype == "float64" else 1e-3
        np.testing.assert_allclose(variables["coef"], result.coef, rtol)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "ridge", "standardize": True, "weights": "w", "offset": "o", "dtype": "all"},
        {"model": "poisson", "offset": "o", "test_size": 0.3, "seed": 4, "drop_rows": ["3-9"]},
        {"absorb": "g", "cluster": "g"},
    ],
)
def test_script_starts_from_file(frame, tmp_path, options):
    frame.to_csv(path := tmp_path / "it's.csv", index=False)
    assert_scripts_reproduce(
        regbench.compare(path, backends=["numpy"], rounds=0, **FEATURES, **options)
    )


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
@pytest.mark.parametrize(
    ("file_name", "options"),
    [
        ("it's.csv", {"model": "poisson", "offset": "o", "weights": "w", **FEATURES}),
        ("it's.csv", {"absorb": "g", **FEATURES}),
        ("rows.svm", {}),
    ],
)
def test_r_script_starts_from_file(frame, tmp_path, monkeypatch, file_name, options):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    frame.to_csv(tmp_path / "it's.csv", index=False)
    X = sparse.random_array((80, 5), density=0.3, rng=0).toarray()
    dump_svmlight_file(X, frame.y, str(tmp_path / "rows.svm"))
    ((_, result),) = regbench.compare(tmp_path / file_name, backends=["r"], rounds=0, **options)
    (script_path := tmp_path / "fit.R").write_text(f'{result.code}cat(sprintf("%.17g", coef))')
    output = subprocess.check_output(["Rscript", script_path], text=True)
    np.testing.assert_allclose([float(value) for value in output.split()], result.coef, 1e-9)


def test_script_starts_from_sparse_file_and_builtin_data(frame, tmp_path):
    X = sparse.random_array((80, 5), density=0.3, rng=0).toarray()
    dump_svmlight_file(X, frame.y, path := str(tmp_path / "rows.svm"))
    assert sparse.issparse(regbench.load_problem(path).X)
    assert_scripts_reproduce(regbench.compare([path, "spector"], backends=["sklearn"], rounds=0))


def test_script_of_data_in_memory_names_its_source(frame):
    ((_, result),) = regbench.compare(frame, backends=["numpy"], rounds=0, **FEATURES)
    assert result.code.startswith("# The data were in memory")
    problem = regbench.load_problem(frame, **FEATURES)
    exec(result.code, variables := {"X": problem.X, "y": problem.y})
    np.testing.assert_allclose(variables["coef"], result.coef)


def test_load_problem_applies_dtype_and_split(frame):
    problem = regbench.load_problem(frame, weights="w", dtype="float32", test_size=0.25, **FEATURES)
    assert (problem.X.shape, problem.test.X.shape) == ((60, 2), (20, 2))
    assert problem.weights.dtype == problem.test.y.dtype == "float32"
    assert problem.terms == (COLUMN, "x")


def test_load_problem_rejects_suite():
    with pytest.raises(regbench.InputError, match="takes one"):
        regbench.load_problem("nist")


def test_predict_matches_columns_by_name(frame):
    model = regbench.fit_linear_model(frame[["w", "x"]], frame.y)
    assert model.terms == ("w", "x")
    expected = model.predict(frame[["w", "x"]].to_numpy())
    np.testing.assert_allclose(model.predict(frame), expected)
    with pytest.raises(regbench.InputError, match="no column 'w'"):
        model.predict(frame[["o", "x"]])
    with pytest.raises(regbench.InputError, match="terms has 1 names"):
        regbench.fit_linear_model(frame[["w", "x"]], frame.y, terms=["w"])


def test_predict_takes_no_offset_or_one_for_each_row(frame):
    problem = regbench.load_problem(frame, **FEATURES)
    model = regbench.fit_linear_model(problem.X, problem.y)
    expected = model.intercept + problem.X @ model.coef
    np.testing.assert_allclose(model.predict(problem.X, problem.offset), expected)
    np.testing.assert_allclose(model.predict(problem.X, frame[["o"]]), expected + frame.o)
    with pytest.raises(regbench.InputError, match="offset has 3 values; expected 80"):
        model.predict(problem.X, [1, 2, 3])
