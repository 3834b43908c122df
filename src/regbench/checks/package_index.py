"""The user's package index, as uv and pip configure it."""

import ast
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from logging.handlers import BufferingHandler
from pathlib import Path
from urllib.parse import urlsplit

import uv
from packaging.version import Version

from regbench.errors import InputError
from regbench.formatting import join_names

_UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
}


class InstallError(InputError):
    """Requirements could not be resolved, installed or imported."""


def _read_pip_settings() -> dict[str, str]:
    command = [sys.executable, "-P", "-m", "pip", "config", "list"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    values = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # in increasing precedence
        for key, value in values.items()
        if key.startswith(section)
    }


def _is_available(location: str) -> bool:
    """pip ignores a local directory that does not exist, and uv fails on one."""
    parts = urlsplit(location)
    return parts.scheme not in ("", "file") or Path(parts.path).exists()


class PackageIndex:
    """Runs uv. pip's index settings apply wherever no `UV_*` variable overrides them."""

    def __init__(self) -> None:
        settings = _read_pip_settings()
        self._variables = {}
        for key, variable in _UV_VARIABLES.items():
            locations = settings.get(key, "").split()
            if key != "index-url":
                locations = list(filter(_is_available, locations))
            if locations:
                self._variables[variable] = ("," if key == "find-links" else " ").join(locations)
        if "UV_EXTRA_INDEX_URL" in self._variables.keys() - os.environ.keys():
            self._variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # pip merges its indexes
        has_uv_index = {"UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX"} & os.environ.keys()
        no_index = settings.get("no-index", "").lower() in ("1", "true", "yes", "on")
        self._index_flags = ["--no-index"] if no_index and not has_uv_index else []

    def run_uv(self, arguments: Sequence[str], requirements: Sequence[str] = ()) -> str:
        """Run uv and return its output. `requirements` go to its standard input, not to argv."""
        flags = self._index_flags if arguments[0] == "pip" else []
        process = subprocess.run(
            [uv.find_uv_bin(), "--color", "never", *arguments, *flags],
            input="".join(f"{requirement}\n" for requirement in requirements),
            env={**self._variables, **os.environ},
            capture_output=True,
            text=True,
            check=False,
        )
        if process.returncode:
            start = max(process.stderr.find("error:"), 0)
            message = " ".join(process.stderr[start:].partition("hint:")[0].split())
            raise InstallError(message.removeprefix("error: ")[:400])
        return process.stdout

    @cached_property
    def locations(self) -> dict[str, list[str]]:
        """The index URLs and find-links locations that uv uses, by flag."""
        flags = ["--emit-index-url", "--emit-find-links", "--no-header", "--python", sys.executable]
        locations: dict[str, list[str]] = {"--index-url": [], "--find-links": []}
        for line in self.run_uv(["pip", "compile", "-", *flags]).splitlines():
            flag, _, location = line.partition(" ")
            locations.get(flag.replace("extra-", ""), []).append(location)
        return locations

    def list_releases(self, package: str) -> dict[Version, datetime | None]:
        """Return each release of `package`, installable or not, with its upload time if known."""
        from unearth import PackageFinder

        indexes, find_links = self.locations["--index-url"], self.locations["--find-links"]
        if not (indexes or find_links):
            raise InputError("No package index is configured: no-index is set without find-links.")
        plain_hosts = [
            u.hostname or "" for u in map(urlsplit, indexes + find_links) if u.scheme == "http"
        ]
        finder = PackageFinder(
            index_urls=indexes,
            find_links=find_links,
            trusted_hosts=plain_hosts,
            ignore_compatibility=True,
        )
        logger, warnings = logging.getLogger("unearth"), BufferingHandler(capacity=1000)
        logger.addHandler(warnings)
        try:
            files = list(finder.find_all_packages(package, allow_yanked=True))
        except Exception as error:  # the HTTP client's exception classes are private to unearth
            raise InputError(
                f"Cannot reach the package index ({self._format_locations()}): {error}. "
                "Check the network, and the index settings of uv or pip."
            ) from None
        finally:
            logger.removeHandler(warnings)
        if not files:
            details = "".join(f" {record.getMessage()}." for record in warnings.buffer[:1])
            raise InputError(f"No release of {package} is on {self._format_locations()}.{details}")
        return {Version(file.version): file.link.upload_time for file in files if file.version}

    def _format_locations(self) -> str:
        """List the locations without their credentials."""
        urls = (urlsplit(location) for group in self.locations.values() for location in group)
        return join_names(u._replace(netloc=u.netloc.rpartition("@")[2]).geturl() for u in urls)
