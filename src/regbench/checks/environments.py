"""Virtual environments, built with uv from wheels and cached by their exact contents."""

import fcntl
import hashlib
import json
import shutil
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

import platformdirs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from regbench.checks import integrity
from regbench.checks.interpreters import run_probe
from regbench.checks.package_index import InstallError, PackageIndex, ProcessKilledError, ToolError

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


@dataclass(frozen=True)
class _Resolution:
    versions: dict[str, str]  # of every package to install, by canonical name
    upload_time: datetime | None  # of the newest requested release, if the index gives it


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("regbench") / "environments"


class EnvironmentBuilder:
    def __init__(self, index: PackageIndex, supporting_requirements: Sequence[Requirement]) -> None:
        self._index, self._supporting = index, supporting_requirements
        self._resolutions: dict[tuple[str, ...], _Resolution | InstallError] = {}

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
                isinstance(self._resolve_versions(s, version), _Resolution) for s in sides
            ):
                return list(dict.fromkeys([version, *versions]))
        return versions

    def iter_environments(
        self, requirements: Sequence[Requirement], python_versions: Sequence[str]
    ) -> Iterator[BuiltEnvironment]:
        """Yield environments in which `requirements` import; raise `InstallError` if there is none.

        Dependencies are the newest, then contemporaries, then the oldest that are allowed.
        All environments have the first Python version that gives one.
        """
        resolution_errors, build_errors = [], []
        for python_version in python_versions:
            newest = self._resolve_versions(requirements, python_version)
            if isinstance(newest, InstallError):
                resolution_errors.append(newest)
                continue
            strategies: list[tuple[str, ...]] = [(), ("--resolution", "lowest")]
            if newest.upload_time:
                cutoff = newest.upload_time + _CONTEMPORARY_PERIOD
                strategies.insert(1, ("--exclude-newer", f"{cutoff:%Y-%m-%d}"))
            requested = {name: newest.versions[name] for name in _list_names(requirements)}
            attempted, has_yielded = [], False
            for strategy in strategies:
                resolution = self._resolve_versions(requirements, python_version, strategy)
                if isinstance(resolution, InstallError):
                    continue
                packages = resolution.versions | requested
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
    ) -> _Resolution | InstallError:
        """Return the packages to install, or the resolver's error."""
        all_requirements = (*requirements, *self._supporting)
        key = (python_version, *flags, *map(str, all_requirements))
        if key not in self._resolutions:
            arguments = ["pip", "compile", "-", "--only-binary", ":all:", "--format", "pylock.toml"]
            arguments += ["--python", sys.executable, "--python-version", python_version, *flags]
            try:
                lock_text = self._index.run_uv(arguments, list(map(str, all_requirements)))
            except InstallError as error:
                self._resolutions[key] = error
            else:
                self._resolutions[key] = resolution = _parse_lock(lock_text, requirements)
                _verify_requirements(resolution.versions, all_requirements)
        return self._resolutions[key]

    def build_environment(
        self, packages: Mapping[str, str], python_version: str, imported: Sequence[Requirement]
    ) -> BuiltEnvironment:
        """Install exactly `packages`, unless they are cached, and check that `imported` import."""
        interpreter = self._interpreters[python_version]
        identity = json.dumps([interpreter, sorted(packages.items()), self._index.locations])
        directory = get_cache_directory() / hashlib.sha256(identity.encode()).hexdigest()[:16]
        python = directory / "bin" / "python"
        names = _list_names([*imported, *self._supporting])
        probe = [str(python), "-I", "-c", _IMPORT_PROBE, *names]
        directory.parent.mkdir(parents=True, exist_ok=True)
        with directory.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            changed_files = integrity.find_changed_files(directory)
            # An import that fails in a cached environment is confirmed in a new one.
            if changed_files != [] or run_probe(probe):
                # uv hard-links files from its cache, so a modified file is damaged there too.
                is_cache_damaged = any(path.exists() for path in changed_files or ())
                self._install_packages(directory, packages, python_version, not is_cache_damaged)
                if not (is_cache_damaged or integrity.matches_wheel_records(directory)):
                    self._install_packages(directory, packages, python_version, use_cache=False)
                integrity.write_manifest(directory)
                if failure := run_probe(probe):
                    raise InstallError(f"The import fails: {failure}")
        return BuiltEnvironment(str(python), python_version, dict(packages))

    def _install_packages(
        self, directory: Path, packages: Mapping[str, str], python_version: str, use_cache: bool
    ) -> None:
        """Replace `directory` with an environment that has exactly `packages`."""
        interpreter = self._interpreters[python_version]
        shutil.rmtree(directory, ignore_errors=True)
        try:
            self._index.run_uv(["venv", "--no-project", "--python", interpreter, str(directory)])
        except ToolError as error:
            if interpreter != python_version or isinstance(error, ProcessKilledError):
                raise
            raise InstallError(f"It needs Python {python_version}. {error}") from None
        pins = sorted(f"{name}=={version}" for name, version in packages.items())
        arguments = ["pip", "install", "--only-binary", ":all:", "--no-deps"]
        arguments += ["-r", "-", "--python", str(directory / "bin" / "python")]
        self._index.run_uv(arguments if use_cache else [*arguments, "--no-cache"], pins)
        installed = {(name, Version(v)) for name, v in integrity.list_installed_pins(directory)}
        if differences := installed ^ {(name, Version(v)) for name, v in packages.items()}:
            found = " ".join(f"{name}=={version}" for name, version in differences & installed)
            raise ToolError(
                f"uv was asked for {' '.join(pins)}, but {directory} has "
                f"{found or 'only some of them'}. Run `uv cache clean`, and check the index."
            )
        (directory / "requirements.txt").write_text("\n".join(pins))


def _parse_lock(text: str, requested: Sequence[Requirement]) -> _Resolution:
    """Parse a pylock.toml."""
    packages = {package["name"]: package for package in tomllib.loads(text).get("packages", ())}
    upload_times = [
        wheel["upload-time"]
        for name in _list_names(requested)
        for wheel in packages.get(name, {}).get("wheels", ())[:1]
        if "upload-time" in wheel
    ]
    versions = {name: package["version"] for name, package in packages.items()}
    return _Resolution(versions, max(upload_times, default=None))


def _verify_requirements(versions: Mapping[str, str], requirements: Sequence[Requirement]) -> None:
    for requirement in requirements:
        version = versions.get(canonicalize_name(requirement.name))
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            raise ToolError(
                f"uv resolved {requirement} to {version or 'nothing'}. "
                "Build the environment yourself, and give its interpreter to `regbench check`."
            )


def _list_names(requirements: Sequence[Requirement]) -> list[str]:
    return list(dict.fromkeys(canonicalize_name(r.name) for r in requirements))
