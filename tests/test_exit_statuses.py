"""Conformance and the figures script fail when they have verified or measured nothing."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ADAPTER = """
import numpy as np
from regbench import Backend, Fit, Unsupported

class Adapter(Backend):
    weighted = True

    def start(self, device, threads):
        if {refuses_start}:
            raise Unsupported("not implemented")

    def fit(self, task):
        if {refusal}:
            raise Unsupported("not implemented")
        scales = np.ones(len(task.y)) if task.weights is None else np.sqrt(task.weights)
        design = np.insert(task.X, 0, task.intercept, axis=1) * scales[:, None]
        solution = np.linalg.lstsq(design, task.y * scales)[0]
        return Fit(solution[0] * task.intercept, solution[1:])
"""


@pytest.mark.parametrize(
    ("refuses_start", "refusal", "expected_message"),
    [
        (True, "False", "`start` raised Unsupported"),
        (False, "True", "it declares float64"),
        (False, "task.weights is not None", "it declares weighted"),
        (False, "task.X.dtype == 'float32'", "it declares float32"),
        (False, "not task.intercept", None),
    ],
)
def test_conformance_fails_a_refused_declaration(
    tmp_path, refuses_start, refusal, expected_message
):
    adapter = ADAPTER.format(refuses_start=refuses_start, refusal=refusal)
    (tmp_path / "plugin_adapter.py").write_text(adapter)
    (metadata := tmp_path / "plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    entry_points = "[regbench.backends]\nplugged = plugin_adapter:Adapter\n"
    (metadata / "entry_points.txt").write_text(entry_points)
    command = [sys.executable, "-m", "pytest", "-q", "--pyargs", "regbench.conformance"]
    command += ["--tb=line", "-k", "plugged-cpu and (ols or ridge)"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == bool(expected_message), process.stdout
    assert (expected_message or "3 passed") in process.stdout


def test_figures_runs_every_script_and_fails_if_one_crashed(tmp_path):
    benchmarks_directory = Path(__file__).parents[1] / "benchmarks"
    for path in benchmarks_directory.glob("*.py"):
        (tmp_path / path.name).write_text(f"assert {path.name != 'peers.py'}; print('finished')")
    command = [sys.executable, shutil.copy(benchmarks_directory / "figures.py", tmp_path)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 1
    assert process.stderr.endswith("These commands failed: peers.py\n")
    assert process.stdout.endswith("finished\n")
