"""`regbench check` with real workers, and real virtual environments that hold only NumPy."""

import json
import re
import sys
import venv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import regbench
from regbench import InputError
from regbench.checks import baseline, repeat
from regbench.cli.app import app
from regbench.inputs.request import DEFAULT_BACKENDS
from regbench.runner import fitting

ACCURACY_BASELINE = Path(__file__).parents[2] / "benchmarks" / "baseline.json"
pytestmark = pytest.mark.slow

SOLVER = """
import importlib.util, os, time
import numpy as np
assert not any(map(importlib.util.find_spec, ("msgspec", "scipy", "server", "leak")))
def fit(X, y):
    solution = np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y, rcond=None)[0]
    {}
    return solution[0], solution[1:]
"""


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("from solver import fit\n")


def create_environment(name, line=None):
    venv.create(name, symlinks=True)
    packages = next(Path(name).glob("lib/*/site-packages"))
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / path.name).symlink_to(path)
    if line is not None:
        (packages / "solver.py").write_text(f"{SOLVER.format(line)}__version__ = {name!r}")
    return f"{name}/bin/python"


def run_live_check(old, new, *options):
    pythons = "--old", create_environment("old", old), "--new", create_environment("new", new)
    return invoke_cli("check", *pythons, "line", "--backend", "mine.py:fit", "--out", "o", *options)


def test_live_finds_a_wrong_answer_and_leaves_the_environments_alone(monkeypatch):
    Path("parent_path").mkdir()
    Path("parent_path/leak.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(Path("parent_path").resolve()))
    process = run_live_check("pass", "solution *= 1.001")
    assert process.exit_code == 1
    assert process.stdout.startswith("solver old → new")
    assert "from agree" in process.output
    assert "1 regression in 1 result" in process.output
    saved = {path.name for path in Path("o").iterdir()}
    assert saved == {"check.html", "check.md", "check.xml", "old.json", "new.json"}
    assert not list(Path("old").glob("lib/*/site-packages/__pycache__"))
    assert invoke_cli("check", "o/new.json", "o/old.json").exit_code == 0


def test_live_confirms_a_slowdown_and_memory_growth_in_fresh_processes():
    slow_statement = "time.sleep(0.05); np.ones(10**7); open('pids', 'a').write(f'{os.getpid()} ')"
    process = run_live_check("time.sleep(0.002)", slow_statement, "--rounds", "1")
    assert process.exit_code == 1
    assert "slower" in process.output
    assert "Peak host memory went" in process.output
    assert len(set(Path("pids").read_text().split())) >= 4


@pytest.mark.parametrize(
    ("new_seconds", "expected", "exit_status"), [(0.1, "same", 0), (0.11, "slower", 1)]
)
def test_live_decides_at_the_default_minimum_effect(new_seconds, expected, exit_status):
    """The backend reports its own time, so the outcome does not depend on the machine."""
    statement = "import regbench; return regbench.Fit(solution[0], solution[1:], seconds={})"
    process = run_live_check(statement.format(0.1), statement.format(new_seconds))
    assert process.exit_code == exit_status
    assert re.search(rf"fit +same +{expected}", process.output)
    assert "inconclusive" not in process.output


def test_live_judges_the_answers_of_later_processes():
    flaky = "open('pids', 'a').write(f'{os.getpid()} '); "
    flaky += "solution *= len(set(open('pids').read().split()))"
    process = run_live_check("pass", flaky, "--rounds", "1")
    assert regbench.load("o/new.json").exit_status == 0
    assert process.exit_code == 1
    assert "to disagree" in process.output


def test_live_finds_a_known_failure_that_gets_worse():
    process = run_live_check("solution *= 1 + 1e-6", "solution *= 1.05")
    assert process.exit_code == 1
    assert "A known failure got worse" in process.output


def test_ctrl_c_keeps_the_finished_problems(monkeypatch):
    invoke_cli("run", "line", "longley", "--backend", "numpy", "--rounds", "0", "--out", "before")
    run_case = fitting.run_case

    def interrupt_second_problem(pool, case, problem):
        if case.name == "longley":
            raise KeyboardInterrupt
        return run_case(pool, case, problem)

    monkeypatch.setattr(fitting, "run_case", interrupt_second_problem)
    assert invoke_cli("check", "before", "--out", "o").exit_code == 130
    saved = regbench.load("o/current.json")
    assert [problem.name for problem in saved.problems] == ["line"]
    assert not saved.complete


def test_live_without_rounds_does_not_mention_times():
    process = run_live_check("pass", "pass", "--rounds", "0")
    assert process.exit_code == 0
    assert "inconclusive" not in process.output


GRADIENT_DESCENT = """
import numpy as np
def fit(X, y):
    design = np.column_stack([np.ones(len(y)), X])
    solution = np.random.default_rng({seed}).normal(size=2)
    inverse = np.linalg.inv(design.T @ design)
    for _ in range({step_count}):
        solution -= 0.5 * inverse @ design.T @ (design @ solution - y)
    return solution[0], solution[1:]
"""


@pytest.mark.parametrize("seed", [0, None])
def test_an_iterative_failure_is_known_until_it_gets_worse(seed):
    arguments = ["noisy-line", "--backend", "mine.py:fit", "--rounds", "0", "--rtol", "1e-12"]
    Path("mine.py").write_text(GRADIENT_DESCENT.format(seed=seed, step_count=25))
    invoke_cli("run", *arguments, "--no-report", "--out", "o")
    assert regbench.load("o/results.json").problems[0].results[0].varies == (seed is None)
    process = invoke_cli("check", "o", *arguments)
    assert process.exit_code == 0
    assert "known failure" in process.output
    Path("mine.py").write_text(GRADIENT_DESCENT.format(seed=seed, step_count=4))
    process = invoke_cli("check", "o", *arguments)
    assert process.exit_code == 1
    assert "A known failure got worse" in process.output


def test_a_library_that_one_environment_lacks_is_a_finding():
    bare, options = create_environment("bare"), ("line", "--backend", "sklearn", "--rounds", "0")
    process = invoke_cli("check", "--old", sys.executable, "--new", bare, *options)
    assert process.exit_code == 1
    assert "has no result" in process.output
    assert process.stdout.startswith("No backend started in the new environment.")
    assert invoke_cli("check", "--old", bare, "--new", bare, *options).exit_code == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a baseline"),
        (["absent.json"], "No such file"),
        (["--old", sys.executable], "Add --new"),
        (["--new", "a", "--new", "b"], "--new is given 2 times"),
        (["--old", "python3.99", "--new", sys.executable], "no such program"),
        (["--old", "absent/python", "--new", sys.executable], "no such program"),
        (["--old", "empty/bin/python", "--new", sys.executable], "with NumPy"),
        (["--old", sys.executable, "--new", sys.executable, "--pairs", "2"], "at least 3"),
        (
            ["--old", sys.executable, "--new", sys.executable, "--backend", "numpy[python=empty]"],
            "one environment on both sides",
        ),
        ([ACCURACY_BASELINE, "--pairs", "5"], "needs --old"),
        ([ACCURACY_BASELINE, "--min-effect", "0.05"], "percentage"),
        ([ACCURACY_BASELINE, "--min-effect", "nunpy=5%"], "the backends here are"),
        ([ACCURACY_BASELINE, ACCURACY_BASELINE, "--rtol", "0.1"], "--rtol has no use"),
    ],
)
def test_bad_usage(arguments, message):
    venv.create("empty", symlinks=True)
    with pytest.raises(InputError, match=message):
        invoke_cli("check", *arguments)


def test_a_baseline_is_repeated_and_nothing_is_overwritten():
    invoke_cli("run", "line", "--backend", "numpy", "--rounds", "1", "--no-report", "--out", "o")
    assert regbench.load("o/results.json").problems[0].pace > 0
    before = Path("o/results.json").read_bytes()
    for _ in range(2):
        assert invoke_cli("check", "o/results.json", "--out", "o").exit_code == 0
    assert Path("o/results.json").read_bytes() == before
    assert len(list(Path("o/earlier").glob("*/current.json"))) == 1
    with pytest.raises(InputError, match="would overwrite an input"):
        invoke_cli("check", "o/current.json", "--out", "o")


def test_what_a_baseline_names_is_used_only_when_named_again():
    Path("t.csv").write_text("x,y\n1,2\n2,4.5\n3,5\n4,9\n")
    fit = "import numpy as np\nopen('ran', 'w')\nfit = lambda X, y: np.polyfit(X[:, 0], y, 1)"
    Path("mine.py").write_text(f"{fit}[::-1].tolist()\n")
    named_inputs = [["t.csv"], ["--backend", "mine.py:fit"], ["--formula", "y ~ x"]]
    all_arguments = [argument for arguments in named_inputs for argument in arguments]
    invoke_cli("run", *all_arguments, "--rounds", "0", "--no-report", "--out", "o")
    Path("ran").unlink()
    for omitted in named_inputs:
        others = [
            argument for arguments in named_inputs if arguments != omitted for argument in arguments
        ]
        with pytest.raises(InputError, match=f"add: .*{omitted[-1]}"):
            invoke_cli("check", "o/results.json", *others)
    assert not Path("ran").exists()
    assert invoke_cli("check", "o/results.json", *all_arguments).exit_code == 0

    Path("mine.py").write_text(f"{fit}.tolist()\n")
    process = invoke_cli("check", "o/results.json", *all_arguments)
    assert process.exit_code == 1
    assert process.stdout.startswith("mine.py ")

    Path("moved").mkdir()
    Path("moved/t.csv").write_text("x,y\n1,2\n2,4.5\n3,5\n4,10\n")
    process = invoke_cli("check", "o/results.json", "moved/t.csv", *all_arguments[1:])
    assert process.exit_code == 3
    assert "changed data" in process.output


@pytest.mark.parametrize(
    "request_", [{"backend": ["torch[steps=1]"]}, {"data": ["10x2"]}, {"data": ["line", "mine.py"]}]
)
def test_options_and_files_that_look_built_in_must_be_named_too(request_):
    Path("10x2").touch()
    saved = json.loads(ACCURACY_BASELINE.read_text())
    Path("b.json").write_text(json.dumps(saved | {"request": saved["request"] | request_}))
    with pytest.raises(InputError, match="name them again"):
        invoke_cli("check", "b.json")


def test_options_change_a_repeat_but_never_narrow_it():
    saved = regbench.load(ACCURACY_BASELINE)
    options = {"data": ("wide",), "backend": ("numpy-lstsq", "numpy"), "rounds": 7}
    request = repeat.rebuild_request(saved, options)
    assert request.data == (*saved.request.data, "wide")
    assert request.backend == (*DEFAULT_BACKENDS, "numpy-lstsq")
    assert request.rounds == 7
    assert request.threads == (1,)


def test_results_from_arrays_can_be_compared_but_not_repeated():
    X = np.arange(9.0)[:, None]
    regbench.save(regbench.compare(X, X[:, 0] ** 2, backends="numpy", rounds=0), "b.json")
    assert invoke_cli("check", "b.json", "b.json").exit_code == 0
    with pytest.raises(InputError, match="cannot be repeated"):
        invoke_cli("check", "b.json")


def test_the_default_backends_are_as_accurate_as_their_baseline():
    invoke_cli("check", ACCURACY_BASELINE, "--out", "o")
    saved, current = regbench.load(ACCURACY_BASELINE), regbench.load("o/current.json")
    absent = {
        r.backend
        for _, r in current
        if r.verdict == "skipped" and r.backend in ("torch", "tensorflow")
    }
    rows = [row for row in baseline.compare_runs(saved, current).rows if row.key[1] not in absent]
    assert [(row.key, row.regressions) for row in rows if row.regressions] == []
    assert all(row.compared for row in rows if row.old and row.old.verdict != "skipped")
    assert baseline.compare_runs(saved, replace(current, problems=())).exit_status == 1


DESCRIBED_BACKEND = """
import os, sys
from dataclasses import replace
import numpy as np
from regbench import Backend, Fit

class Described(Backend):
    def fit(self, task):
        open("pids", "a").write(f"{os.getpid()} ")
        process_count = len(set(open("pids").read().split()))
        slope, intercept = np.polyfit(task.X[:, 0], task.y, 1)
        error = 1e-14 * process_count * sys.prefix.endswith("new")
        return Fit(intercept, np.array([slope * (1 + error)]))

    def describe(self, task, fit):
        covariance = np.polyfit(task.X[:, 0], task.y, 1, cov=True)[1]
        return replace(fit, stderr=np.sqrt(np.diag(covariance))[::-1])
"""


def test_live_rounding_in_later_processes_does_not_drop_the_standard_errors():
    Path("described.py").write_text(DESCRIBED_BACKEND)
    pythons = "--old", create_environment("old"), "--new", create_environment("new")
    options = "--backend", "described.py:Described", "--rounds", "1", "--pairs", "3", "--out", "o"
    process = invoke_cli("check", *pythons, "noisy-line", *options, "--min-effect", "500%")
    assert all(result.stderr_digits for _, result in regbench.load("o/new.json"))
    assert process.exit_code == 0, process.output
