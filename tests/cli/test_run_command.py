import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import regbench
from regbench.cli import app as cli_app
from regbench.results import output

FAULTY_BACKENDS = Path(__file__).parents[1] / "support" / "faulty_backends.py"
pytestmark = pytest.mark.slow

FAST_OPTIONS = ["--rounds", "1", "--device", "cpu"]


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_cli(*arguments):
    command = [sys.executable, "-m", "regbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_run_prints_a_narrow_table_and_writes_strict_json_and_a_report():
    process = run_cli(
        "run", "line", "constant-y", "--backend", "numpy", *FAST_OPTIONS, "--out", "out"
    )
    assert process.returncode == 0, process.stderr
    assert "agree" in process.stdout
    assert process.stderr.splitlines() == ["[1/2] line: 1 agree", "[2/2] constant-y: 1 agree"]
    assert max(map(len, process.stdout.splitlines())) <= 80
    saved = json.loads(Path("out/results.json").read_text(), parse_constant=pytest.fail)
    line, constant = saved["problems"]
    assert line["reference"]["intercept"] == pytest.approx(2.0031670124623426, rel=1e-14)
    assert line["results"][0]["coef"] == pytest.approx([0.3229396867092763], rel=1e-14)
    assert constant["reference"]["r2"] is None
    assert run_cli("report", "out/results.json", "--out", "again.html").returncode == 0
    assert Path("again.html").read_text() == Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["line", "--backend", f"{FAULTY_BACKENDS}:drop_intercept"], 1, "intercept is missing"),
        (["line", "--backend", "numpy", "--model", "lasso"], 3, "does not fit lasso"),
        (["lyne"], 2, "Did you mean line?"),
        (["line", "--backend", "sklern"], 2, "Did you mean sklearn?"),
        (["line", "--backend", f"{FAULTY_BACKENDS}:absent"], 2, "no object named 'absent'"),
        (["line", "--backend", "numpy[speed=11]"], 2, "--backend 'numpy[speed=11]'"),
        (["line", "--alpha", "1"], 2, "--alpha needs a --model"),
        (["line", "--target", "a", "--target", "b"], 2, "--target is given 2 times"),
        (["line", "--out", "o", "--predictions", "o/../o/results.json"], 2, "Two outputs"),
        (
            ["line", "--backend", f"{FAULTY_BACKENDS}:f", "--predictions", FAULTY_BACKENDS],
            2,
            "input",
        ),
        (["line", "--dtype", "half"], 2, "float64, float32"),
        (["line", "--out", "/dev/null/x"], 2, "Cannot write"),
        (["10x5000", "--backend", "numpy"], 2, "the limit is 3,000"),
    ],
)
def test_exit_status_and_message(arguments, status, message):
    process = run_cli("run", *arguments, *FAST_OPTIONS, "--no-report")
    assert process.returncode == status
    assert message in " ".join((process.stdout + process.stderr).split())
    assert "Traceback" not in process.stderr


def test_list_names_backends_and_datasets():
    assert {"tensorflow", "longley", "nist-filip"} <= set(run_cli("list").stdout.split())


def test_the_parent_imports_no_library_under_test():
    code = (
        "import sys, regbench; regbench.compare('line', backends=['torch'], rounds=0);"
        "assert not {'torch', 'tensorflow', 'keras'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_earlier_run_is_kept_and_a_second_at_once_is_refused():
    for data in ("line", "noisy-line"):
        run_cli("run", data, "--backend", "numpy", *FAST_OPTIONS, "--out", "out", "--no-report")
    names = {regbench.load(p).problems[0].name for p in Path("out").rglob("results.json")}
    assert names == {"line", "noisy-line"}
    with output.lock_output_directory(Path("out")):
        assert "Another run" in run_cli("run", "line", "--out", "out").stderr


def test_predictions_never_overwrite_the_data():
    Path("a.csv").write_text("x,y\n1,2\n2,4\n3,7\n")
    arguments = [
        "run",
        "a.csv",
        "--target",
        "y",
        "--backend",
        "numpy",
        *FAST_OPTIONS,
        "--predictions",
    ]
    assert run_cli(*arguments, "a.csv").returncode == 2
    assert run_cli(*arguments, "b.csv").returncode == 0
    assert len(Path("b.csv").read_text().splitlines()) == 4


def test_predictions_go_to_a_pipe_and_the_table_to_standard_error():
    process = run_cli(
        "run", "line", "--backend", "numpy", *FAST_OPTIONS, "--predictions", "/dev/stdout"
    )
    assert process.returncode == 0
    assert len(process.stdout.splitlines()) == 101
    assert "verdict" in process.stderr


def test_running_out_of_memory_is_a_message(monkeypatch, capsys):
    def raise_memory_error():
        raise MemoryError("Unable to allocate 9 TiB")

    monkeypatch.setattr(cli_app, "app", raise_memory_error)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match="2"):
        cli_app.main()
    assert "out of memory (Unable to allocate 9 TiB)" in capsys.readouterr().err


def test_a_system_error_is_a_message_and_not_a_regressions_exit_status(monkeypatch, capsys):
    monkeypatch.setattr(cli_app, "app", lambda: Path("absent/cache").mkdir())
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit, match="2"):
        cli_app.main()
    assert "absent/cache: No such file or directory." in capsys.readouterr().err


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("the condition did not hold within 60 s")


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_nothing_behind_and_can_be_resumed(stop, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    arguments = ["run", "line", "noisy-line", "--backend", "numpy", *FAST_OPTIONS, "--out", "out"]
    arguments += ["--backend", f"{FAULTY_BACKENDS}:spawn_child_and_hang_on_large_data"]
    environment = {**os.environ, "HANG_MARKER_PATH": "marker", "TMPDIR": str(scratch)}
    parent = subprocess.Popen([sys.executable, "-m", "regbench", *arguments], env=environment)
    wait_until(Path("marker").exists)
    descendants = psutil.Process(parent.pid).children(recursive=True)
    assert psutil.STATUS_STOPPED in [process.status() for process in descendants]
    parent.send_signal(stop)
    assert parent.wait(60) == (-stop if stop == signal.SIGKILL else 130)
    wait_until(lambda: all(map(has_exited, descendants)))
    assert not list(scratch.iterdir())

    part = regbench.load("out/results.json")
    assert [problem.name for problem in part.problems] == ["line"]
    assert not part.complete
    if stop == signal.SIGINT:
        assert "the earlier run was" in run_cli(*arguments, "--resume", "--rtol", "0.1").stderr
        assert run_cli(*arguments, "--resume").returncode == 0
        whole = regbench.load("out/results.json")
        assert whole.problems[0] == part.problems[0]
        assert whole.complete


def test_a_backend_subclass_imports_no_reader_of_fitted_models(tmp_path):
    check = (
        "assert not {'regbench.fitted', 'regbench.evaluation.diagnosis.causes'} & {*sys.modules}"
    )
    (tmp_path / "probe.py").write_text(
        "import sys\nfrom regbench.backends.numpy import ClosedForm\n"
        "class Probe(ClosedForm):\n"
        f"    def describe(self, data, fit):\n        {check}\n        return fit\n"
    )
    code = (
        "import sys, regbench;"
        "results = regbench.compare('line', backends=['probe.py:Probe'], rounds=0);"
        f"assert results.exit_status == 0, results; {check}"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 0


def test_predictions_are_refused_with_fixed_effects():
    Path("a.csv").write_text("x,y,firm\n1,2,a\n2,4,a\n3,7,b\n5,8,b\n")
    process = run_cli("run", "a.csv", "--formula", "y ~ x | firm", "--predictions", "b.csv")
    assert process.returncode == 2
    assert "only the slopes" in " ".join(process.stderr.split())


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "regbench", "--help"]
    assert "numpy" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_progress_counts_a_pipelines_problem_with_its_dataset():
    Path("mine.py").write_text(
        "from sklearn import linear_model, pipeline, preprocessing\n"
        "steps = preprocessing.StandardScaler(), linear_model.LinearRegression()\n"
        "scaled = pipeline.make_pipeline(*steps)\n"
    )
    backends = ["--backend", "numpy", "--backend", "mine.py:scaled"]
    process = run_cli("run", "line", "noisy-line", *backends, *FAST_OPTIONS, "--no-report")
    positions = [line.split()[0] for line in process.stderr.splitlines()]
    assert positions == ["[1/2]", "[1/2]", "[2/2]", "[2/2]"]
