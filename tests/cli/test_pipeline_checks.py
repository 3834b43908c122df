"""`regbench check` on a pipeline whose transform or last step changes."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from regbench.cli.app import app
from regbench.protocol import DEFAULT_TOLERANCES
from regbench.runner.pipelines import compute_sketch
from tests.support.factories import make_problem
from tests.support.pipelines import make_table

SOURCE = """
import os
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

imputer = SimpleImputer(strategy=os.environ.get("STRATEGY", "mean"))
numeric = make_pipeline(imputer, StandardScaler())
columns = make_column_transformer((numeric, ["area", "age"]), (OneHotEncoder(), ["region"]))
pipeline = make_pipeline(columns, Ridge(alpha=10))
"""
ARGUMENTS = ("houses.csv", "--backend", "mine.py:pipeline", "--model", "ridge", "--alpha", "10")


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(SOURCE)
    make_table().to_csv("houses.csv", index=False)


@pytest.mark.slow
def test_saved_check_fails_for_an_edit_but_not_for_other_data():
    options = "--backend", "numpy", "--rounds", "0", "--predictions", "rows.csv", "--out", "saved"
    assert invoke_cli("run", *ARGUMENTS, *options).exit_code == 0
    rows = pd.read_csv("rows.csv").query("problem != 'houses.csv'")
    assert rows.filter(like="pipeline").squeeze().to_numpy() == pytest.approx(rows.predicted)
    for old, new, exit_code, expected in [
        ("numeric", "renamed", 0, "No regression"),
        ('"mean"', '"median"', 1, "transformed columns have changed"),
        ("OneHotEncoder()", "OneHotEncoder(drop='first')", 1, "transformed columns have changed"),
        ("alpha=10", "alpha=11", 1, "to disagree"),
        ('"age"', '"absent"', 1, "to error"),
    ]:
        Path("mine.py").write_text(SOURCE.replace(old, new))
        process = invoke_cli("check", "saved", *ARGUMENTS)
        assert process.exit_code == exit_code
        assert expected in " ".join(process.output.split())
    Path("mine.py").write_text(SOURCE)
    make_table().replace({"west": "south"}).to_csv("houses.csv", index=False)
    assert "changed data" in invoke_cli("check", "saved", *ARGUMENTS).output


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["mean", "median"])
def test_live_check_compares_the_transforms_and_the_times(strategy):
    launcher = Path("python").absolute()
    launcher.write_text(f'#!/bin/sh\nSTRATEGY={strategy} exec "{sys.executable}" "$@"\n')
    launcher.chmod(0o755)
    options = "--pairs", "3", "--rounds", "1", "--min-effect", "900%"
    process = invoke_cli(
        "check", "--old", sys.executable, "--new", str(launcher), *ARGUMENTS, *options
    )
    assert process.exit_code == (strategy == "median")
    assert ("%" if strategy == "mean" else "transformed columns") in process.output


@pytest.mark.parametrize("seed", range(5))
def test_sketch_separates_rounding_from_a_change(seed):
    rng, problem = np.random.default_rng(seed), make_problem()
    X = rng.normal(size=problem.X.shape) * [1e-6, 1, 1e4] + [0, 0, 1e9]

    def compute_difference(other):
        sketches = [compute_sketch(replace(problem, X=each, inputs=problem)) for each in (X, other)]
        return np.abs(np.subtract(*sketches)).max() / DEFAULT_TOLERANCES["float64"]

    assert compute_difference(X * (1 + 1e-15 * rng.normal(size=X.shape))) < 1
    one_cell = X.copy()
    one_cell[rng.integers(len(X)), 0] += 1e-9
    for changed in (one_cell, X * 1.00001, X + np.array([0, 1e-4, 0]), X[:, ::-1], X[::-1]):
        assert compute_difference(changed) > 1


@pytest.mark.slow
def test_saved_check_fails_if_the_declared_penalty_changes():
    arguments = ARGUMENTS[:3]
    assert invoke_cli("run", *arguments, "--rounds", "0", "--out", "saved").exit_code == 0
    for new, exit_code in [("alpha=10.0", 0), ("alpha=11", 1), ("alpha='invalid'", 1)]:
        Path("mine.py").write_text(SOURCE.replace("alpha=10", new))
        assert invoke_cli("check", "saved", *arguments).exit_code == exit_code
