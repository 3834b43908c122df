"""Process pools inside a backend, other interpreters, and the conformance suite's failures."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import regbench
from regbench.execution.backend_spec import parse_backend_spec
from regbench.execution.pool import WorkerPool
from regbench.inputs.request import Request
from tests.support import faulty_backends
from tests.support.factories import make_problem

pytestmark = pytest.mark.slow
PROBLEM = make_problem()
POOL_BACKENDS = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from regbench import Fit

open_pools = []

def solve(X, y):
    solution = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y, rcond=None)[0]
    return Fit(solution[0], solution[1:])

def fit_in_executor(X, y):
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(solve, X, y).result()

def fit_in_open_pool(X, y):
    open_pools.append(multiprocessing.get_context("spawn").Pool(1))
    return open_pools[-1].apply(solve, (X, y))

def fit_in_joblib(X, y):
    import joblib
    return joblib.Parallel(2, max_nbytes=1)([joblib.delayed(solve)(X, y)])[0]
"""


@pytest.mark.parametrize("name", ["fit_in_executor", "fit_in_open_pool", "fit_in_joblib"])
def test_process_pool_works_and_leaves_no_files(name, tmp_path, tmp_path_factory, monkeypatch):
    (tmp_path / "pools.py").write_text(POOL_BACKENDS)
    temporary_directory = tmp_path_factory.mktemp("t")
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    spec = parse_backend_spec(f"{tmp_path}/pools.py:{name}")
    with WorkerPool([spec], Request(device="cpu"), 1) as pool:
        pool.start_workers()
        initial_entries = set(Path("/dev/shm").glob("*"))
        fit = pool.fit_once((name, "cpu"), "float64", PROBLEM)
        created_entries = set(Path("/dev/shm").glob("*")) - initial_entries
    assert fit.coef == pytest.approx(faulty_backends.fit_least_squares(PROBLEM.X, PROBLEM.y)[1])
    assert not [entry for entry in created_entries if entry.exists()]
    assert not list(temporary_directory.iterdir())


def test_version_covers_modules_beside_a_backend_file(tmp_path):
    (tmp_path / "backend.py").write_text("from helper import fit\n")
    digests = []
    for intercept in (1, 22):
        (tmp_path / "helper.py").write_text(f"def fit(X, y): return {intercept}, [0]\n")
        spec = parse_backend_spec(f"{tmp_path}/backend.py:fit")
        with WorkerPool([spec], Request(device="cpu"), 1) as pool:
            digests.append(pool.start_workers().versions["helper.py"])
    assert digests[0] != digests[1]


def test_worker_side_code_runs_on_python_39(tmp_path):
    if not (python := os.environ.get("REGBENCH_PYTHON39")):
        pytest.skip("set REGBENCH_PYTHON39 to a Python 3.9 interpreter that has NumPy")
    (tmp_path / "named.py").write_text(
        "import numpy as np\n"
        "def fit(X, y, terms):\n"
        "    solution = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y, rcond=None)[0]\n"
        "    return dict(zip(['(Intercept)', *map(str.upper, terms)], solution))\n"
        "def fit_predictor(X, y, terms):\n"
        "    intercept, *coef = fit(X, y, terms).values()\n"
        "    return lambda rows: intercept + rows @ coef\n"
    )
    targets = [
        "numpy",
        "numpy-lstsq",
        f"{faulty_backends.__file__}:PlainEstimator",
        *(f"{tmp_path}/named.py:{name}" for name in ("fit", "fit_predictor")),
    ]
    backends = [f"{target}[python={python}]" for target in targets]
    results = regbench.compare(PROBLEM.X, PROBLEM.y, backends=backends, rounds=1, device="cpu")
    assert results.environment.python.startswith("3.9.")
    assert [result.verdict for _, result in results] == ["agree"] * len(targets)


@pytest.mark.parametrize(
    ("entry_point", "expected_summary"),
    [
        ("absent_module:Adapter", "1 failed"),
        ("json:AbsentClass", "1 failed"),
        ("plugin_adapter:Adapter", "1 failed"),
        ("plugin_adapter:Adapter [absent_library]", "1 skipped"),
    ],
)
def test_conformance_skips_only_an_absent_optional_library(tmp_path, entry_point, expected_summary):
    (tmp_path / "plugin_adapter.py").write_text("import absent_library\n")
    (metadata := tmp_path / "plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[regbench.backends]\nplugged = {entry_point}\n")
    command = [sys.executable, "-m", "pytest", "-q", "--pyargs", "regbench.conformance"]
    command += ["-k", "plugged-cpu and one-term"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert expected_summary in process.stdout.splitlines()[-1]
