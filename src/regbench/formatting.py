"""Text fragments that messages in every package share. Runs on Python 3.9."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def join_names(names: Iterable[str], limit: int = 8) -> str:
    """Join `names` as "a, b and c". Past `limit` items, the last item counts the rest."""
    items = list(names)
    if len(items) > limit:
        items = [*items[: limit - 1], f"{len(items) - limit + 1:,} more"]
    separator = "; " if any(", " in item for item in items) else ", "
    return " and ".join(filter(None, [separator.join(items[:-1]), *items[-1:]]))


def join_quoted_names(names: Iterable[str], limit: int = 6) -> str:
    """Join `names` as "'a', 'b' and 'c'"."""
    return join_names(map(repr, names), limit)


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean X?" for the closest candidate, or "" if none is close."""
    matches = difflib.get_close_matches(name.lower(), list(candidates), 1)
    return f" Did you mean {matches[0]}?" if matches else ""


def escape_control_characters(text: str) -> str:
    """Replace unprintable characters, except newlines, with their escape sequences."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
