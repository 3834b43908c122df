"""Package requirements from the command line, and those that backends imply."""

import shlex
from collections.abc import Collection, Iterable
from importlib.metadata import packages_distributions

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from regbench import plugins
from regbench.errors import InputError
from regbench.execution.backend_spec import _DISTRIBUTION_BY_MODULE
from regbench.inputs.request import DEFAULT_BACKENDS


def parse_package_name(text: str) -> str:
    try:
        return canonicalize_name(text, validate=True)
    except InvalidName:
        raise InputError(f"{text!r} is not a package name, such as scikit-learn.") from None


def parse_version(flag: str, text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise InputError(f"{flag} {text!r} is not a version, such as 1.8.0.") from None


def parse_requirements(text: str) -> list[Requirement] | None:
    """Parse one requirement, or several separated by spaces. None if `text` is neither."""
    for split in (lambda whole: [whole], shlex.split):
        try:
            requirements = [Requirement(item) for item in split(text)]
        except (InvalidRequirement, ValueError):
            continue
        if not any(requirement.url or requirement.marker for requirement in requirements):
            return requirements
    return None


def parse_extra_requirements(texts: Iterable[str]) -> list[Requirement]:
    requirements = []
    for text in texts:
        if not (parsed := parse_requirements(text)):
            raise InputError(f"--with {text!r} is not a requirement, such as scipy or 'numpy<2'.")
        requirements += parsed
    return requirements


def list_backend_packages(backend: str) -> list[str]:
    """Return the packages that a `--backend` argument needs. A file's imports are not guessed."""
    name = backend.partition("[")[0].strip()
    entry = plugins.get_entry_points("backends").get(name)
    if entry and entry.module.startswith("regbench.backends."):
        modules = entry.extras or [entry.module.rpartition(".")[2]]
        known = [module for module in modules if entry.extras or module in DEFAULT_BACKENDS]
        return [_DISTRIBUTION_BY_MODULE.get(module, module) for module in known]
    module = entry.module if entry else name.rpartition(":")[0]
    if module.endswith(".py"):
        return []
    return packages_distributions().get(module.partition(".")[0], [])[:1]


def choose_backends(packages: Collection[str]) -> tuple[str, ...]:
    """Return the default backends that use one of `packages`."""
    backends = tuple(
        name for name in DEFAULT_BACKENDS if set(list_backend_packages(name)) & set(packages)
    )
    if not backends:
        raise InputError(
            f"No default backend uses {' or '.join(sorted(packages))}. "
            "Name one with --backend, such as --backend adapter.py:fit."
        )
    return backends


def list_supporting_requirements(
    backends: Iterable[str], extras: Iterable[str]
) -> list[Requirement]:
    """Return what every built environment gets: NumPy, the backends' packages and `--with`."""
    names = dict.fromkeys(["numpy", *(p for b in backends for p in list_backend_packages(b))])
    return [*map(Requirement, names), *parse_extra_requirements(extras)]
