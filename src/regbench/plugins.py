"""Entry points, through which packages register backends and dataset suites."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Literal


@cache
def get_entry_points(group: Literal["backends", "suites"]) -> dict[str, EntryPoint]:
    """Return the entry points of the group `regbench.<group>`, by name."""
    return {entry.name: entry for entry in entry_points(group=f"regbench.{group}")}
