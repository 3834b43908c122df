"""A real Dask scheduler and two worker processes, on loopback."""

import subprocess
import sys

import pytest

import regbench

distributed = pytest.importorskip("distributed")

# Each fit proves that it is the only one on the host, and the first one kills its Dask worker.
BACKEND = """
import fcntl, os, pathlib, time
import numpy as np

DIRECTORY = pathlib.Path(__file__).parent

def fit(X, y):
    if not (DIRECTORY / "killed").exists():
        (DIRECTORY / "killed").touch()
        os.kill(os.getppid(), 9)
        os._exit(1)
    with open(DIRECTORY / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    solution = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y, rcond=None)[0]
    return solution[0], solution[1:]
"""


@pytest.mark.slow
def test_a_run_survives_the_loss_of_a_worker(tmp_path):
    (tmp_path / "mine.py").write_text(BACKEND)
    (tmp_path / "own.csv").write_text("x,y\n1,2\n2,4\n3,7\n")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        arguments = ["run", "line", "own.csv", "300x3", "--backend", "mine.py:fit", "--out", "out"]
        arguments += [
            "--backend",
            "numpy",
            "--rounds",
            "2",
            "--scheduler",
            cluster.scheduler_address,
        ]
        command = [sys.executable, "-m", "regbench", *arguments]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stdout + process.stderr
    assert (tmp_path / "killed").exists()
    results = regbench.load(tmp_path / "out/results.json")
    assert [problem.name for problem in results.problems] == ["line", "own.csv", "300x3"]
    assert {problem.host for problem in results.problems} == set(results.hosts)
    assert [result.verdict for _, result in results] == ["agree"] * 6
