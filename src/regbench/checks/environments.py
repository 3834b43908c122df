"""Virtual environments, built with uv from wheels and cached by their exact contents."""

import fcntl
import hashlib
import json
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

import platformdirs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from regbench.checks.interpreters import run_probe
from regbench.checks.package_index import InstallError, PackageIndex

_OLDEST_MINOR_VERSION = 9  # of Python 3, for a worker
# Dependencies published up to this long after a release count as its contemporaries.
_CONTEMPORARY_PERIOD = timedelta(days=30)
# Imports the top-level modules of the distributions in argv, which also writes their bytecode.
_IMPORT_PROBE = """
import importlib, importlib.metadata, sys
for distribution in sys.argv[1:]:
    for file in importlib.metadata.files(distribution) or ():
        name = file.parts[0].partition(".")[0]
        is_module = file.parts in ((name + ".py",), (name, "__init__.py"))
        if is_module and name.isidentifier() and name[0] != "_" and name not in ("test", "tests"):
            importlib.import_module(name)
"""


@dataclass(frozen=True)
class BuiltEnvironment:
    python: str  # the interpreter's path
    python_version: str  # such as "3.14"
    packages: Mapping[str, str]  # each version, by canonical name


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("regbench") / "environments"


class EnvironmentBuilder:
    def __init__(self, index: PackageIndex, supporting_requirements: Sequence[Requirement]) -> None:
        self._index, self._supporting = index, supporting_requirements
        self._resolutions: dict[tuple[str, ...], dict[str, str] | InstallError] = {}

    @cached_property
    def _interpreters(self) -> dict[str, str]:
        """What to ask uv for, by Python version: installed ones first, then those it can fetch."""
        own_minor = sys.version_info.minor
        installed = {own_minor: sys.executable}
        arguments = ["python", "list", "--only-installed", "--output-format", "json"]
        for entry in json.loads(self._index.run_uv(arguments)):
            if (entry["implementation"], entry["variant"]) == ("cpython", "default"):
                installed.setdefault(entry["version_parts"]["minor"], entry["path"])
        minors = sorted(
            range(_OLDEST_MINOR_VERSION, max(installed) + 1),
            key=lambda minor: (minor not in installed, minor != own_minor, -minor),
        )
        return {f"3.{minor}": installed.get(minor, f"3.{minor}") for minor in minors}

    def rank_python_versions(self, *sides: Sequence[Requirement]) -> list[str]:
        """Order the Python versions, with the first installed one that suits all `sides` first."""
        versions = list(self._interpreters)
        for version in versions:
            is_installed = self._interpreters[version] != version
            if is_installed and all(
                isinstance(self._resolve_versions(s, version), dict) for s in sides
            ):
                return list(dict.fromkeys([version, *versions]))
        return versions

    def iter_environments(
        self,
        requirements: Sequence[Requirement],
        python_versions: Sequence[str],
        upload_time: datetime | None = None,
    ) -> Iterator[BuiltEnvironment]:
        """Yield environments in which `requirements` import; raise `InstallError` if there is none.

        Dependencies are the newest, then those of `upload_time`, then the oldest that are allowed.
        All environments have the first Python version that gives one.
        """
        strategies: list[tuple[str, ...]] = [(), ("--resolution", "lowest")]
        if upload_time:
            cutoff = upload_time + _CONTEMPORARY_PERIOD
            strategies.insert(1, ("--exclude-newer", f"{cutoff:%Y-%m-%d}"))
        resolution_errors, build_errors = [], []
        for python_version in python_versions:
            newest = self._resolve_versions(requirements, python_version)
            if isinstance(newest, InstallError):
                resolution_errors.append(newest)
                continue
            attempted, has_yielded = [], False
            for strategy in strategies:
                packages = self._resolve_versions(requirements, python_version, strategy)
                if isinstance(packages, InstallError):
                    continue
                packages |= {name: newest[name] for name in _list_names(requirements)}
                if packages in attempted:
                    continue
                attempted.append(packages)
                try:
                    environment = self.build_environment(packages, python_version, requirements)
                except InstallError as error:
                    build_errors.append(error)
                    continue
                has_yielded = True
                yield environment
            if has_yielded:
                return
        raise (build_errors or resolution_errors)[0]

    def _resolve_versions(
        self, requirements: Sequence[Requirement], python_version: str, flags: Sequence[str] = ()
    ) -> dict[str, str] | InstallError:
        """Return the version of every package to install, or the resolver's error."""
        lines = [str(requirement) for requirement in (*requirements, *self._supporting)]
        key = (python_version, *flags, *lines)
        if key not in self._resolutions:
            arguments = ["pip", "compile", "-", "--only-binary", ":all:", "--no-annotate"]
            arguments += ["--no-header", "--python", sys.executable]
            arguments += ["--python-version", python_version, *flags]
            try:
                pins = self._index.run_uv(arguments, lines).split()
                self._resolutions[key] = dict(pin.split("==") for pin in pins if "==" in pin)
            except InstallError as error:
                self._resolutions[key] = error
        return self._resolutions[key]

    def build_environment(
        self, packages: Mapping[str, str], python_version: str, imported: Sequence[Requirement]
    ) -> BuiltEnvironment:
        """Install exactly `packages`, unless they are cached, and check that `imported` import."""
        interpreter = self._interpreters[python_version]
        pins = sorted(f"{name}=={version}" for name, version in packages.items())
        identity = json.dumps([interpreter, pins, self._index.locations])
        directory = get_cache_directory() / hashlib.sha256(identity.encode()).hexdigest()[:16]
        python, completion_marker = directory / "bin" / "python", directory / "requirements.txt"
        directory.parent.mkdir(parents=True, exist_ok=True)
        with directory.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (completion_marker.exists() and python.exists()):
                shutil.rmtree(directory, ignore_errors=True)  # an interrupted build
                self._index.run_uv(
                    ["venv", "--no-project", "--python", interpreter, str(directory)]
                )
                arguments = ["pip", "install", "--only-binary", ":all:", "--no-deps", "-r", "-"]
                self._index.run_uv([*arguments, "--python", str(python)], pins)
                completion_marker.write_text("\n".join(pins))
        names = _list_names([*imported, *self._supporting])
        if failure := run_probe([str(python), "-I", "-c", _IMPORT_PROBE, *names]):
            raise InstallError(f"The import fails: {failure}")
        return BuiltEnvironment(str(python), python_version, dict(packages))


def _list_names(requirements: Sequence[Requirement]) -> list[str]:
    return list(dict.fromkeys(canonicalize_name(r.name) for r in requirements))
