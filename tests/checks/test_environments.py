"""Built environments: the user's settings, a damaged cache, and failures of uv."""

import shutil
import subprocess
from pathlib import Path

import pytest
import uv
from packaging.requirements import Requirement

from regbench import InputError
from regbench.checks.environments import EnvironmentBuilder
from regbench.checks.package_index import InstallError, PackageIndex, ToolError
from tests.support.wheels import build_wheel, configure_local_index, create_certificate, serve_index

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    directory = configure_local_index(tmp_path, monkeypatch)
    for version in "12":
        build_wheel(directory, "kernel", version, {"kernel.py": f"VERSION = {version}"})
        source = f"import kernel\nVERSION = {version}, kernel.VERSION"
        build_wheel(directory, "solver", version, {"solver.py": source}, ["kernel"])
    return directory


def build_environment(requirement="solver==1"):
    builder, requirements = EnvironmentBuilder(PackageIndex(), []), [Requirement(requirement)]
    return next(builder.iter_environments(requirements, builder.rank_python_versions(requirements)))


def read_versions(environment):
    """Return the versions of solver and kernel that the environment imports."""
    command = [environment.python, "-I", "-B", "-c", "import solver; print(*solver.VERSION)"]
    return subprocess.check_output(command, text=True).split()


def list_releases():
    return list(map(str, PackageIndex().list_releases("solver")))


def read_user_files(directory):
    paths = (p for p in directory.rglob("*") if p.relative_to(directory).parts[0] != "cache")
    return {path: path.is_file() and path.read_bytes() for path in paths}


UV_SETTINGS = """
override-dependencies = ["solver==2"]
constraint-dependencies = ["kernel<2"]
exclude-dependencies = ["kernel"]
dependency-metadata = [{name = "solver", requires-dist = []}]
resolution = "lowest"
pip = {output-file = "requirements.txt", target = "target", system = true, no-deps = true}
"""


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("pyproject.toml", f"[tool.uv]{UV_SETTINGS}"),
        ("uv.toml", UV_SETTINGS),
        ("config/uv/uv.toml", UV_SETTINGS),
        ("uv.toml", '[pip]\nprefix = "prefix"\nrequire-hashes = true\npython = "absent"'),
        ("pip.conf", "[global]\nlog = pip.log\nquiet = 1\npython = absent\ntarget = target"),
    ],
    ids=["pyproject", "project", "user", "prefix", "pip"],
)
def test_settings_change_neither_the_versions_nor_the_users_files(
    tmp_path, monkeypatch, path, text
):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path("requirements.txt").write_text("solver==2\nkernel==1\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    for name in ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_EXCLUDE"):
        monkeypatch.setenv(name, "requirements.txt")
    expected_files = read_user_files(tmp_path)
    assert list_releases() == ["1", "2"]
    assert read_versions(build_environment()) == ["1", "2"]
    assert read_user_files(tmp_path) == expected_files


def test_locations_are_relative_to_their_file_and_merged(tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_FIND_LINKS")
    (user_directory := tmp_path / "config" / "uv").mkdir(parents=True)
    build_wheel(user_directory, "solver", "3", {})
    (user_directory / "uv.toml").write_text('find-links = ["."]')
    Path("pyproject.toml").write_text('[tool.uv]\nfind-links = ["wheels"]')
    Path("subdirectory").mkdir()
    monkeypatch.chdir("subdirectory")
    assert list_releases() == ["1", "2", "3"]
    monkeypatch.setenv("UV_CONFIG_FILE", str(user_directory / "uv.toml"))
    assert list_releases() == ["3"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_named_credentials_and_pips_certificate_list_and_install(tmp_path, index, monkeypatch):
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    certificate_path, context = create_certificate(tmp_path)
    with serve_index(index, "user:secret", context) as url:
        Path("uv.toml").write_text(
            f'[[index]]\nname = "own"\ndefault = true\nurl = "{url.replace("user:secret@", "")}"'
        )
        with pytest.raises(InputError, match=r"Cannot reach.*certificate"):
            list_releases()
        monkeypatch.setenv("PIP_CERT", str(certificate_path))
        with pytest.raises(InputError, match=r"Cannot reach.*401"):
            list_releases()
        with pytest.raises(ToolError, match="401"):
            build_environment()
        monkeypatch.setenv("UV_INDEX_OWN_USERNAME", "user")
        monkeypatch.setenv("UV_INDEX_OWN_PASSWORD", "secret")
        assert list_releases() == ["1", "2"]
        assert read_versions(build_environment()) == ["1", "2"]


def test_an_absent_package_has_no_release():
    with pytest.raises(InputError, match="No release of absent"):
        PackageIndex().list_releases("absent")


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_text("VERSION = 7"),  # through the hard link, in uv's cache too
        lambda path: path.with_name("sitecustomize.py").write_text("print(7)"),
        lambda path: shutil.rmtree(path.with_name("solver-1.dist-info")),
        lambda path: (path.parents[3] / "bin" / "python").unlink(),
        lambda path: (path.parents[3] / "manifest.json").write_text("{"),
    ],
    ids=["deleted", "modified", "added", "metadata", "interpreter", "manifest"],
)
def test_a_damaged_environment_is_rebuilt(damage):
    directory = Path(build_environment().python).parents[1]
    damage(next(directory.glob("lib/*/site-packages/kernel.py")))
    assert read_versions(build_environment("solver==2")) == ["2", "2"]
    assert read_versions(build_environment()) == ["1", "2"]


def replace_uv(monkeypatch, statement):
    """Run the shell `statement` before each `uv pip install`."""
    script = Path("uv.sh").absolute()
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *"pip install"*) {statement};; esac\n'
        f'exec "{uv.find_uv_bin()}" "$@"\n'
    )
    script.chmod(0o700)
    monkeypatch.setattr(uv, "find_uv_bin", lambda: str(script))


def test_a_killed_uv_is_run_again(monkeypatch):
    replace_uv(monkeypatch, "[ -e killed ] || { touch killed; kill -9 $$; }")
    assert read_versions(build_environment()) == ["1", "2"]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("kill -9 $$", "killed by signal 9"),
        ("echo 'error: No space left on device' >&2; exit 2", "No space left"),
        ("exit 0", "was asked for kernel==2 solver==1"),
    ],
)
def test_a_failure_of_uv_is_not_attributed_to_the_release(monkeypatch, statement, message):
    replace_uv(monkeypatch, statement)
    with pytest.raises(ToolError, match=message):
        build_environment()


def test_a_corrupt_wheel_is_attributed_to_the_release(index):
    (index / "solver-3-py3-none-any.whl").write_text("not a zip file")
    with pytest.raises(InstallError, match="Invalid zip"):
        build_environment("solver==3")


def test_a_resolution_that_ignores_a_requirement_is_refused(monkeypatch):
    run_uv = PackageIndex.run_uv
    monkeypatch.setattr(
        PackageIndex, "run_uv", lambda self, arguments, _=(): run_uv(self, arguments, ["solver==2"])
    )
    with pytest.raises(ToolError, match="resolved solver==1 to 2"):
        build_environment()
