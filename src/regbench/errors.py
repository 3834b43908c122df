"""The exception for errors that the user can correct, and the spelling of options in them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_USES_KEYWORDS = ContextVar("uses_keywords", default=False)


class InputError(ValueError):
    """Invalid data or usage. The message names the file, column or option, and the remedy."""


@contextmanager
def spell_options_as_keywords() -> Iterator[None]:
    """Make `format_option` return Python keywords, for a call from Python."""
    token = _USES_KEYWORDS.set(True)
    try:
        yield
    finally:
        _USES_KEYWORDS.reset(token)


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def format_option(name: str, value: object = None) -> str:
    """Return an option as the user would type it: `--cv 5` in a shell, and `cv=5` in Python.

    Without a `value`, it is only named. In a shell, a list is a repeated flag, a tuple is one
    comma-separated value, and False is `--no-NAME`. Call it during the user's call, not at import.
    """
    if _USES_KEYWORDS.get():
        keyword = "backends" if name == "backend" else name
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    if value is None or isinstance(value, bool):
        return format_flag(f"no_{name}" if value is False else name)
    if isinstance(value, tuple):
        value = ",".join(map(str, value))
    items = map(str, value if isinstance(value, list) else [value])
    return " ".join(
        f"{format_flag(name)}{'=' if item.startswith('-') else ' '}{shlex.quote(item)}"
        for item in items
    )
