"""The oldest library releases that the adapters can call."""

from __future__ import annotations

import re

from regbench.protocol import Unsupported


def require_version(library: str, installed: str, minimum: str, feature: str) -> None:
    """Raise `Unsupported` if the release `installed` precedes `minimum`, such as "1.2"."""
    if _parse_release(installed) < _parse_release(minimum):
        raise Unsupported(
            f"{feature} requires {library} {minimum} or later; {installed} is installed"
        )


def _parse_release(version: str) -> list[int]:
    """Return the major and minor numbers. A worker's environment need not have `packaging`."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
