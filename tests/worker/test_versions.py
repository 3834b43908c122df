"""The libraries that a backend uses are pickled correctly, and their versions are recorded."""

import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

import regbench
from regbench.worker.messages import PickleSource
from regbench.worker.versions import collect_versions

pytestmark = pytest.mark.slow
ADAPTER = """
def fit(X, y):
    import importlib, json
    from sklearn.linear_model import LinearRegression
    from deferred_helper import count_cores
    importlib.import_module("msgspec")
    return LinearRegression().fit(X, y)
"""
SCRIPT = """
import multiprocessing
import numpy as np, regbench
from scipy.special import expit

def fit(X, y):
    import psutil
    solution = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y)[0] * 2 * expit(0)
    return solution[0], solution[1:]

versions = regbench.assert_agrees(fit, "line", rounds=0).environment.versions
assert {"scipy", "psutil"} <= versions.keys(), versions
"""


def test_imports_inside_a_function_are_recorded(tmp_path):
    (tmp_path / "adapter.py").write_text(ADAPTER)
    (tmp_path / "deferred_helper.py").write_text("def count_cores():\n    import psutil\n")
    results = regbench.assert_agrees(f"{tmp_path}/adapter.py:fit", "line", rounds=0)
    versions = results.environment.versions
    assert versions["sklearn"] == metadata.version("scikit-learn")
    expected = {"regbench", "numpy", "sklearn", "msgspec", "psutil"}
    assert versions.keys() == {*expected, "adapter.py", "deferred_helper.py"}


def test_scripts_function_may_use_a_ufunc_after_importing_multiprocessing(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)


@pytest.mark.parametrize(
    ("file_name", "text", "expected"),
    [
        ("top_level.txt", "first\nown_solver", "1.5"),
        ("RECORD", "own_solver/__init__.py,,", "1.5"),
        ("RECORD", "first.py,,\nown_solver.py,,", "1.5"),
        ("RECORD", "own_solver.cpython-314-x86_64-linux-gnu.so,,", "1.5"),
        ("RECORD", "own_solver_tools/a.py,,\nvendor/own_solver.py,,", None),
    ],
)
def test_module_has_its_distributions_version(tmp_path, monkeypatch, file_name, text, expected):
    (directory := tmp_path / "another_name-1.5.dist-info").mkdir()
    (directory / "METADATA").write_text("Name: another-name\nVersion: 1.5\n")
    (directory / file_name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    backend = SimpleNamespace(libraries=("own_solver",))
    assert collect_versions(PickleSource(b"", ()), backend).get("own_solver") == expected
