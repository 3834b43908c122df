"""The libraries that an adapter imports: their oldest usable releases, and optional ones."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from regbench.protocol import Unsupported


@contextmanager
def hide_modules(*names: str) -> Iterator[None]:
    """Make `import name` raise `ModuleNotFoundError` in the block, unless `name` is loaded."""
    hidden: dict[str, Any] = {name: None for name in names if name not in sys.modules}
    sys.modules.update(hidden)
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def require_version(library: str, installed: str, minimum: str, feature: str) -> None:
    """Raise `Unsupported` if the release `installed` precedes `minimum`, such as "1.2"."""
    if _parse_release(installed) < _parse_release(minimum):
        raise Unsupported(
            f"{feature} requires {library} {minimum} or later; {installed} is installed"
        )


def _parse_release(version: str) -> list[int]:
    """Return the major and minor numbers. A worker's environment need not have `packaging`."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
