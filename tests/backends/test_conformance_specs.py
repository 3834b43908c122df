"""Conformance checks of backends that have no entry point."""

import subprocess
import sys

import pytest
from sklearn.linear_model import LogisticRegression

from regbench.conformance import CHECKS
from regbench.protocol import Task, Unsupported
from regbench.worker.adapters import build_backend

SOLVERS = """
import numpy as np

def fit(X, y):
    solution = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y)[0]
    return solution[0], solution[1:]

def fit_wrong(X, y):
    return y.mean(), fit(X, y)[1]
"""


def test_only_declared_cases_run_and_a_wrong_backend_fails(tmp_path):
    (tmp_path / "mine.py").write_text(SOLVERS)
    specs = ("sklearn.linear_model:Ridge", "mine.py:fit", "mine.py:fit_wrong")
    command = [sys.executable, "-m", "pytest", "-q", "-rA", "--pyargs", "regbench.conformance"]
    command.append(f"--regbench=--device cpu --backend {' --backend '.join(specs)}")
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    cases = [line for line in output.stdout.splitlines() if line.startswith(("PASSED", "FAILED"))]
    assert all(case.startswith("FAILED") == ("[fit_wrong-" in case) for case in cases), cases
    assert sum("[Ridge-cpu-" in case for case in cases) == 4
    assert "3 failed, 7 passed" in output.stdout


def test_classifier_is_skipped_on_proportions():
    problem = CHECKS["logistic-proportions"]
    with pytest.raises(Unsupported, match="proportions"):
        build_backend(LogisticRegression, {}).load(Task(problem.X, problem.y, model=problem.model))


def test_cuda_only_function_without_a_gpu_names_the_device(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "mine.py").write_text("def fit(X, y, device): ...")
    command = [sys.executable, "-m", "pytest", "-q", "--pyargs", "regbench.conformance"]
    command.append("--regbench=--backend mine.py:fit[device=cuda]")
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "did not start: it runs on cuda only" in output.stdout
