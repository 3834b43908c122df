"""The libraries that a backend uses are pickled correctly, and their versions are recorded."""

import subprocess
import sys
from importlib import metadata

import pytest

import regbench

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
