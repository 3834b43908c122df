"""Entry points, through which packages register backends and dataset suites."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Literal

_read_entry_points = cache(entry_points)  # one scan of the installed distributions for all groups


@cache
def get_entry_points(group: Literal["backends", "suites"]) -> dict[str, EntryPoint]:
    """Return the entry points of the group `regbench.<group>`, by name."""
    return {entry.name: entry for entry in _read_entry_points().select(group=f"regbench.{group}")}
