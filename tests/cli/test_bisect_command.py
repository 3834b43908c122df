"""`regbench bisect`, and checks of requirements, on wheels that are served from a directory."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

from regbench import InputError
from regbench.checks.environments import get_cache_directory
from regbench.checks.package_index import PackageIndex, ProcessKilledError
from regbench.checks.releases import ReleaseRunner
from regbench.cli.app import app
from tests.support.wheels import (
    SOLVER_SOURCE,
    build_numpy_wheel,
    build_solver_wheel,
    build_wheel,
    configure_local_index,
    serve_index,
)

pytestmark = pytest.mark.slow

WRONG_ANSWER = "solution *= 1.01"
RUN_ARGUMENTS = ["line", "--backend", "adapter.py:fit", "--out", "out"]


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    directory = configure_local_index(tmp_path, monkeypatch)
    build_numpy_wheel(directory)
    Path("adapter.py").write_text("from solver import fit\n")
    return directory


def invoke_cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run_bisect(good, bad, *options):
    process = invoke_cli("bisect", "solver", "--good", good, "--bad", bad, *RUN_ARGUMENTS, *options)
    return process, json.loads(Path("out/bisect.json").read_text())


def test_a_wrong_answer_is_located_past_a_release_that_cannot_be_imported(index):
    for minor in range(7):
        build_solver_wheel(index, "solver", f"1.{minor}", WRONG_ANSWER if minor >= 5 else "pass")
    build_wheel(index, "solver", "1.3", {"solver.py": "raise ImportError('broken')"})
    process, saved = run_bisect("1.0", "1.6")
    assert process.exit_code == 0
    assert saved["last_good"] == "1.4"
    assert saved["first_bad"] == "1.5"
    assert saved["attribution"] == "package"
    assert "solver==1.4" in process.output
    releases = {release["version"]: release for release in saved["releases"]}
    assert releases["1.3"]["status"] == "skipped"
    assert releases["1.5"]["measurements"][0]["digits"] == pytest.approx(2, abs=0.5)
    assert "1.5" in Path("out/bisect.html").read_text()
    assert "1.5" in Path("out/bisect.md").read_text()


def test_a_20_percent_slowdown_is_located(index):
    for version, statement in {"1": "pass", "2": "pass", "3": "seconds *= 1.2"}.items():
        build_solver_wheel(index, "solver", version, statement)
    process, saved = run_bisect("1", "3")
    assert process.exit_code == 0
    assert saved["last_good"] == "2"
    assert saved["aspect"] == "time"
    assert "+20.0%" in saved["cause"]


def test_memory_growth_is_located(index):
    for version, statement in {"1": "pass", "2": "pass", "3": "np.ones(10**7)"}.items():
        source = SOLVER_SOURCE.format(statement).replace(", seconds=seconds", "")
        build_wheel(index, "solver", version, {"solver.py": source})
    process, saved = run_bisect("1", "3", "--rounds", "0")
    assert process.exit_code == 0
    assert saved["last_good"] == "2"
    assert saved["aspect"] == "memory"


def test_an_unrelated_error_that_was_fixed_is_not_the_first_bad_release(index):
    for version, statement in enumerate(["pass", "pass", "undefined", "pass", "1 / 0"], 1):
        build_solver_wheel(index, "solver", str(version), statement)
    process, saved = run_bisect("1", "5")
    assert process.exit_code == 0
    assert saved["first_bad"] == "5"
    assert "ZeroDivisionError" in saved["cause"]


def test_a_later_and_larger_regression_is_pointed_out(index):
    for version, statement in enumerate(["pass", "solution *= 1 + 1e-10", WRONG_ANSWER], 1):
        build_solver_wheel(index, "solver", str(version), statement)
    _, saved = run_bisect("1", "3")
    assert saved["first_bad"] == "2"
    assert "The answers of 3 are worse again" in saved["cause"]


@pytest.mark.parametrize("variable", ["PIP_INDEX_URL", "UV_DEFAULT_INDEX"])
def test_an_http_index_with_a_password(index, monkeypatch, variable):
    build_solver_wheel(index, "solver", "1")
    build_solver_wheel(index, "solver", "2", WRONG_ANSWER)
    (index / "solver-nightly.tar.gz").touch()
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_FIND_LINKS")
    with serve_index(index, "user:secret") as url:
        monkeypatch.setenv("PIP_INDEX_URL", f"{url}/overridden")
        monkeypatch.setenv(variable, url)
        process, saved = run_bisect("1", "2")
    assert saved["first_bad"] == "2"
    assert "secret" not in process.output + json.dumps(saved)


def test_uninstallable_releases_leave_a_range(index):
    build_solver_wheel(index, "solver", "1")
    build_solver_wheel(index, "solver", "2", requires=["absent"])
    build_solver_wheel(index, "solver", "3", tag="cp27-cp27m-win32")
    (index / "solver-4.tar.gz").touch()
    build_solver_wheel(index, "solver", "5", WRONG_ANSWER)
    process, saved = run_bisect("1", "5")
    assert process.exit_code == 3
    assert saved["unresolved"] == ["2", "3", "4"]
    with pytest.raises(InputError, match=r"--bad 2 cannot be run.*absent"):
        run_bisect("1", "2")


@pytest.mark.parametrize(
    ("fault", "requirement", "expected"),
    [(WRONG_ANSWER, "kernel<2", "3"), ("1 / 0", "kernel", "2")],
)
def test_a_fault_in_a_dependency_is_attributed_to_it(index, fault, requirement, expected):
    build_solver_wheel(index, "kernel", "1")
    build_solver_wheel(index, "kernel", "2", fault)
    for version, kernel in {"1": "kernel<2", "2": requirement, "3": "kernel"}.items():
        build_wheel(index, "solver", version, {"solver.py": "from kernel import fit"}, [kernel])
    _, saved = run_bisect("1", "3")
    assert saved["first_bad"] == expected
    assert saved["attribution"] == "dependency"
    assert "kernel 2" in saved["attribution_detail"]
    assert "kernel==1" in saved["pin"]


def test_an_old_release_gets_dependencies_that_it_can_run_with(index):
    build_solver_wheel(index, "kernel", "1")
    build_wheel(index, "kernel", "2", {"kernel.py": ""})
    build_wheel(index, "solver", "1", {"solver.py": "from kernel import fit"}, ["kernel"])
    build_solver_wheel(index, "solver", "2")
    process, saved = run_bisect("1", "2")
    assert saved["releases"][0]["packages"]["kernel"] == "1"
    assert saved["first_bad"] is None
    assert process.exit_code == 3


def test_check_installs_requirements_and_rebuilds_an_interrupted_environment(index):
    build_solver_wheel(index, "solver", "1")
    build_solver_wheel(index, "solver", "2", WRONG_ANSWER)
    arguments = ["check", "--old", "solver==1", "--new", "solver>=2", *RUN_ARGUMENTS]
    assert "to disagree" in invoke_cli(*arguments).output
    interrupted, cached = get_cache_directory().glob("*/requirements.txt")
    interrupted.unlink()
    next(interrupted.parent.glob("lib/*/site-packages/solver.py")).unlink()
    build_time = cached.stat().st_mtime_ns
    assert "to disagree" in invoke_cli(*arguments).output
    assert cached.stat().st_mtime_ns == build_time


def test_ctrl_c_during_a_build_leaves_the_cache_usable(index, monkeypatch):
    build_solver_wheel(index, "solver", "1")
    build_solver_wheel(index, "solver", "2", WRONG_ANSWER)
    monkeypatch.setenv("UV_FIND_LINKS", str(index))
    monkeypatch.delenv("PIP_FIND_LINKS")
    command = [Path(sys.executable).with_name("regbench"), "bisect", "solver", *RUN_ARGUMENTS]
    command += ["--good", "1", "--bad", "2"]
    with subprocess.Popen(command, process_group=0, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(get_cache_directory().glob("*/pyvenv.cfg")):
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert run_bisect("1", "2")[1]["first_bad"] == "2"


@pytest.mark.parametrize(
    ("error", "exit_status"), [(KeyboardInterrupt(), 130), (ProcessKilledError("uv", 9), 2)]
)
def test_a_stopped_search_keeps_its_results_and_advises_no_pin(
    index, monkeypatch, error, exit_status
):
    for version in range(1, 6):
        build_solver_wheel(index, "solver", str(version), WRONG_ANSWER if version == 5 else "pass")
    run_release = ReleaseRunner.run_release

    def fail_at_release_4(runner, version):
        if str(version) == "4":
            raise error
        return run_release(runner, version)

    monkeypatch.setattr(ReleaseRunner, "run_release", fail_at_release_4)
    process, saved = run_bisect("1", "5", "--rounds", "0")
    assert process.exit_code == exit_status
    assert [release["status"] for release in saved["releases"]] == ["good", "good", "bad"]
    assert (saved["last_good"], saved["unresolved"], saved["pin"]) == ("3", ["4"], None)
    assert "stopped early" in Path("out/bisect.html").read_text()


def test_a_change_between_two_wrong_answers_is_located_despite_an_override(index):
    for version, factor in {"1": 1.01, "2": 1.01, "3": 0.992}.items():
        build_solver_wheel(index, "solver", version, f"solution *= {factor}")
    Path("pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["solver==2"]\n')
    _, saved = run_bisect("1", "3", "--rounds", "0")
    assert saved["pin"] == "solver==2"
    assert "another wrong answer" in saved["cause"]
    arguments = ["check", "--old", "solver==1", "--new", "solver==3", *RUN_ARGUMENTS]
    assert invoke_cli(*arguments).exit_code == 1


def test_an_unreachable_index_is_named_without_its_credentials(monkeypatch):
    monkeypatch.delenv("PIP_FIND_LINKS")
    with socket.socket() as unserved:  # bound and not listening, so connections are refused
        unserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unserved.getsockname()[1]}"
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://user:secret@{address}/simple")
        with pytest.raises(InputError, match=f"Cannot reach the package index.*{address}") as error:
            run_bisect("1", "2")
    assert "secret" not in str(error.value)


def test_the_documented_git_bisect_script_finds_the_commit(tmp_path, index, monkeypatch):
    Path("uv.toml").write_text(f"no-index = true\nfind-links = [{str(index)!r}]\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    page = (Path(__file__).parents[2] / "docs" / "bisect.md").read_text()
    Path("judge.sh").write_text(page.partition("```bash\n")[2].partition("```")[0])
    (repository := tmp_path / "library").mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"

    def run_command(*command):
        options = {"cwd": repository, "env": {**os.environ, "PATH": path}, "text": True}
        return subprocess.check_output(command, **options).strip()

    run_command("git", "init", "-q")
    for number, statement in enumerate(["pass", "pass", "(", "pass", *[WRONG_ANSWER] * 2]):
        (repository / "solver.py").write_text(f"{SOLVER_SOURCE.format(statement)}# {number}\n")
        run_command("git", "add", "solver.py")
        run_command("git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", str(number))
    run_command("git", "worktree", "add", "-q", "../good", "HEAD~5")
    run_command("git", "bisect", "start", "HEAD", "HEAD~5")
    run_command("git", "bisect", "run", "bash", "../judge.sh")
    assert run_command("git", "log", "-1", "--format=%s", "refs/bisect/bad") == "4"


def test_pips_extra_indexes_are_merged(tmp_path, monkeypatch):
    for name, version in (("main", "1"), ("extra", "2")):
        (directory := tmp_path / name / "solver").mkdir(parents=True)
        build_solver_wheel(directory, "solver", version)
        (wheel,) = directory.iterdir()
        (directory / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "main").as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{(tmp_path / 'extra').as_uri()} file:///absent")
    package_index = PackageIndex()
    assert sorted(map(str, package_index.list_releases("solver"))) == ["1", "2"]
    assert "solver==1" in package_index.run_uv(["pip", "compile", "-"], ["solver==1"])
