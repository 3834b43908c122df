"""The two sides of a live check: each an existing interpreter, or requirements to install."""

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from regbench.checks import interpreters, requirements
from regbench.checks.environments import EnvironmentBuilder
from regbench.checks.package_index import InstallError, PackageIndex
from regbench.errors import InputError


def _parse_side(flag: str, argument: str) -> str | list[Requirement]:
    """A bare name is never installed, because it may be a misspelt interpreter."""
    if not interpreters.find_interpreter(argument):
        parsed = requirements.parse_requirements(argument)
        if parsed and any(requirement.specifier for requirement in parsed):
            return parsed
    return interpreters.validate_interpreter(flag, argument)


class CheckSides:
    def __init__(self, arguments: Mapping[str, str], extra_requirements: Sequence[str]) -> None:
        """`arguments` has the values of --old and --new, by flag."""
        sides = {flag: _parse_side(flag, argument) for flag, argument in arguments.items()}
        self._sides, self._extra_requirements = sides, extra_requirements
        self._to_build = {flag: side for flag, side in sides.items() if isinstance(side, list)}
        if extra_requirements and not self._to_build:
            raise InputError("--with needs requirements as --old or --new, not interpreters.")

    def choose_backends(self) -> tuple[str, ...]:
        """Return the default backends that use a named package; () if both are interpreters."""
        names = {canonicalize_name(r.name) for side in self._to_build.values() for r in side}
        return requirements.choose_backends(names) if names else ()

    def prepare_interpreters(self, backends: Sequence[str]) -> tuple[str, str]:
        """Return the old and new interpreters. Built sides share a Python version if they can."""
        pythons = {flag: side for flag, side in self._sides.items() if isinstance(side, str)}
        if self._to_build:
            extras = self._extra_requirements
            supporting = requirements.list_supporting_requirements(backends, extras)
            builder = EnvironmentBuilder(PackageIndex(), supporting)
            python_versions = builder.rank_python_versions(*self._to_build.values())
            for flag, side in self._to_build.items():
                try:
                    pythons[flag] = next(builder.iter_environments(side, python_versions)).python
                except InstallError as error:
                    named = " ".join(map(str, side))
                    raise InputError(f"{flag} {named} cannot be installed. {error}") from None
        return pythons["--old"], pythons["--new"]
