import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import regbench
from tests.support.factories import FORMAT_1_PATH

SUITE = Path(__file__).parents[1] / "benchmarks/test_backends.py"
BACKEND_SOURCE = """
import os
import numpy as np
def fit(X, y):
    open("pids", "a").write(f"{{os.getpid()}} ")
    slope, intercept = np.polyfit(X[:, 0], y, 1)
    return intercept, [slope * {}]
"""


pytestmark = pytest.mark.slow


@pytest.fixture
def run_pytest(tmp_path):
    def run_pytest(*arguments, factor=1, mode="--benchmark-only"):
        (tmp_path / "mine.py").write_text(BACKEND_SOURCE.format(factor))
        options = "line noisy-line --backend numpy --backend mine.py:fit --rounds 3 --device cpu"
        command = [sys.executable, "-B", "-m", "pytest", SUITE, mode, "-rA"]
        command += ["-p", "no:cacheprovider", f"--regbench={options}", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run_pytest


def test_it_saves_the_workers_own_times_and_compares_them(run_pytest, tmp_path):
    process = run_pytest(
        "--benchmark-json=saved.json", "--benchmark-autosave", "--regbench-report=out"
    )
    assert process.returncode == 0, process.stdout
    saved = json.loads((tmp_path / "saved.json").read_text())
    results = list(regbench.load(tmp_path / "out/results.json"))
    assert "numpy" in saved["machine_info"]["regbench"]["versions"]
    assert len(saved["benchmarks"]) == len(results) == 4
    for benchmark, (problem, result) in zip(saved["benchmarks"], results, strict=True):
        assert benchmark["name"] == f"test_fit[{problem.name}-{result.backend}-cpu-float64]"
        assert benchmark["group"] == problem.name
        assert benchmark["stats"]["data"] == list(result.seconds.samples)
        assert benchmark["extra_info"]["verdict"] == "agree"
    assert (tmp_path / "out/report.html").exists()
    compared = run_pytest("--benchmark-compare", factor=1.0)
    assert "(0001_" in compared.stdout
    assert "Changed since the saved run: mine.py" in compared.stdout + compared.stderr


def test_a_disagreement_fails_unless_the_baseline_had_it(run_pytest):
    assert run_pytest("--regbench-report=good").returncode == 0
    wrong = run_pytest("--regbench-report=bad", "--regbench-baseline=good/results.json", factor=2)
    assert wrong.returncode == 1
    assert "2 failed, 2 passed" in wrong.stdout
    again = run_pytest("--regbench-baseline=bad/results.json", "-k", "not numpy", factor=2)
    assert again.returncode == 0
    assert "2 xfailed" in again.stdout
    worse = run_pytest("--regbench-baseline=bad/results.json", "-k", "not numpy", factor=20)
    assert "2 failed" in worse.stdout
    assert "A known failure got worse" in worse.stdout
    assert run_pytest("-k", "noisy", factor=2).returncode == 1


def test_a_bad_option_is_a_usage_error(run_pytest):
    process = run_pytest("--regbench=--dtype half")
    assert process.returncode == 4
    assert "--dtype is 'half'" in process.stdout + process.stderr


def test_xdist_workers_share_one_run_and_one_report(run_pytest, tmp_path):
    process = run_pytest("--regbench-report=out", mode="-n2")
    assert process.returncode == 0, process.stdout
    assert "4 passed" in process.stdout
    assert len(set((tmp_path / "pids").read_text().split())) == 1
    assert len(list(regbench.load(tmp_path / "out/results.json"))) == 4
    assert not (tmp_path / "out/earlier").exists()


def test_a_report_does_not_replace_the_baseline(run_pytest, tmp_path):
    (tmp_path / "out").mkdir()
    shutil.copy(FORMAT_1_PATH, tmp_path / "out/results.json")
    process = run_pytest("--regbench-report=out", "--regbench-baseline=out")
    assert process.returncode == 4
    assert "would overwrite an input" in process.stdout + process.stderr


def test_a_baseline_that_matches_no_result_fails(run_pytest):
    options = "--regbench=line --backend numpy --rounds 1 --device cpu"
    assert run_pytest(options, "--regbench-report=old").returncode == 0
    changed = run_pytest(f"{options} --rtol 1e-6", "--regbench-baseline=old")
    assert changed.returncode == 1
    assert "Nothing could be compared with the baseline. The tolerance" in changed.stdout
    extended = run_pytest(f"{options} --backend mine.py:fit", "--regbench-baseline=old")
    assert extended.returncode == 0
    assert "Not compared with the baseline. There is no old result" in extended.stdout
