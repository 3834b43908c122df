"""The user's package index. uv is the only client, for listing releases and for installing them."""

import re
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import uv
from packaging.version import Version

from regbench.checks.client_settings import read_client_settings
from regbench.errors import InputError
from regbench.formatting import join_names

# The failures that a release causes. Any other says nothing about the release.
_RELEASE_FAILURE = re.compile(r"No solution found|The wheel is invalid|Invalid zip file structure")
_AUTHENTICATION_HINT = re.compile(r"hint: An index URL .* could not be queried.*")


class InstallError(InputError):
    """The requirements have no solution among the index's wheels, or cannot be imported."""


class ToolError(InputError):
    """uv or a probe failed for a reason outside the release: a signal, the network or the disk."""


class ProcessKilledError(ToolError):
    def __init__(self, program: str, signal_number: int) -> None:
        super().__init__(f"{program} was killed by signal {signal_number}. Run the command again.")


class PackageIndex:
    """Runs uv with the user's client settings, and with none of their other settings."""

    def __init__(self) -> None:
        self._settings = read_client_settings()

    def _execute_uv(
        self, arguments: Sequence[str], requirements: Sequence[str], **variables: str
    ) -> subprocess.CompletedProcess[str]:
        """`requirements` go to standard input, not to argv. A killed uv is run once more."""
        with TemporaryDirectory(prefix="regbench-") as directory:  # private: URLs hold passwords
            config_path, bundle_path = Path(directory, "uv.toml"), Path(directory, "bundle.pem")
            config_path.write_text(self._settings.config, encoding="utf-8")
            if self._settings.certificates:
                bundle_path.write_bytes(self._settings.certificates)
                variables["SSL_CERT_FILE"] = str(bundle_path)
            options = ["--color", "never", "--config-file", str(config_path)]
            for _ in range(2):
                process = subprocess.run(
                    [uv.find_uv_bin(), *options, *arguments],
                    input="".join(f"{requirement}\n" for requirement in requirements),
                    env={**self._settings.variables, "UV_NO_WRAP": "1", **variables},
                    capture_output=True,
                    text=True,
                    check=False,
                )
                if process.returncode >= 0:
                    return process
        raise ProcessKilledError("uv", -process.returncode)

    def run_uv(self, arguments: Sequence[str], requirements: Sequence[str] = ()) -> str:
        """Run uv and return its output."""
        process = self._execute_uv(arguments, requirements)
        if process.returncode == 0:
            return process.stdout
        if _is_release_failure(process.stderr):
            raise InstallError(_format_uv_error(process.stderr))
        raise ToolError(f"uv failed: {_format_uv_error(process.stderr)}")

    @cached_property
    def locations(self) -> list[str]:
        """The index URLs and find-links locations that uv uses."""
        flags = ["--emit-index-url", "--emit-find-links", "--no-header", "--python", sys.executable]
        lines = self.run_uv(["pip", "compile", "-", *flags]).splitlines()
        return [line.partition(" ")[2] for line in lines if line.startswith("--")]

    def list_releases(self, package: str) -> list[Version]:
        """Return each release of `package`, installable or not.

        uv has no command for this. With both wheels and source distributions forbidden, its
        resolver rejects every release in turn, and logs each one.
        """
        arguments = ["pip", "compile", "-", "--no-binary", ":all:", "--only-binary", ":all:"]
        arguments += ["--no-deps", "--prerelease", "allow", "--python", sys.executable]
        log_filter = "uv_resolver::candidate_selector=trace"
        log = self._execute_uv(arguments, [package], RUST_LOG=log_filter).stderr
        locations = join_names(map(_remove_credentials, self.locations))
        if not locations:
            raise InputError("No package index is configured: no-index is set without find-links.")
        if not _is_release_failure(log):
            raise InputError(
                f"Cannot reach the package index ({locations}): {_format_uv_error(log)}. "
                "Check the network, and the index settings of uv or pip."
            )
        if not (versions := re.findall(r"Found candidate for package .* (\S+) version", log)):
            raise InputError(f"No release of {package} is on {locations}.")
        return sorted(set(map(Version, versions)))


def _is_release_failure(log: str) -> bool:
    return bool(_RELEASE_FAILURE.search(log)) and not _AUTHENTICATION_HINT.search(log)


def _format_uv_error(log: str) -> str:
    hint = _AUTHENTICATION_HINT.search(log)
    error = hint[0] if hint else log[max(log.find("error:"), 0) :].partition("hint:")[0]
    return re.sub(r"^(error|hint): ", "", " ".join(error.split()))[:400].rstrip(".")


def _remove_credentials(location: str) -> str:
    url = urlsplit(location)
    return url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
