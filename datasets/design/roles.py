"""Resolve column names, and choose the default target and features."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import product

import numpy as np
import pyarrow.compute as pc

from regbench.datasets import limits
from regbench.datasets.table import Column, ColumnKind, normalize_column_name
from regbench.errors import InputError, format_option
from regbench.formatting import join_quoted_names

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1")
_BLANK_NAME = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.\d+")  # as pandas and readr rename it
_IDENTIFIER = re.compile(r"(?i:id|idx|index|level_0|row[ _.]?names|.*[ _.]id)|.*[a-z]I[dD]")
_COUNTER = re.compile(r"(?i)#|(s|sl|sr|serial|row)?[ _.]*(no|nr|num|number)\.?|row|obs|instant")
_MAX_MEAN_LEVEL_LENGTH = 50  # characters; names of stores and products are shorter
_EXCLUSION_REASONS = {
    ColumnKind.EMPTY: "empty",
    ColumnKind.DATE: "dates or times; to count dates in days, name them in {features}",
    ColumnKind.OTHER: "neither numbers nor categories throughout",
}


class NameResolver:
    """Maps the names in options to column names, ignoring case and padding."""

    def __init__(self, source: str, names: Collection[str], notes: Sequence[str] = ()) -> None:
        """`notes` are appended to the error for a name that matches no column."""
        self.source, self.names, self.notes = source, dict.fromkeys(names), notes
        self.names_by_key: dict[str, list[str]] = {}
        for name in names:
            self.names_by_key.setdefault(normalize_column_name(name), []).append(name)

    def resolve_name(self, name: str, option: str) -> str:
        key = normalize_column_name(name)
        matches = [name] if name in self.names else self.names_by_key.get(key, [])
        if len(matches) == 1:
            return matches[0]
        close_keys = difflib.get_close_matches(key, self.names_by_key, n=3, cutoff=0.5)
        similar = [each for close_key in close_keys for each in self.names_by_key[close_key]]
        hint = f"It has {join_quoted_names(self.names, limit=12)}."
        if similar:
            hint = f"Did you mean {' or '.join(map(repr, similar))}?"
        hint = " ".join([hint, *self.notes])
        raise InputError(f"{self.source}: no column {name!r} for {format_option(option)}. {hint}")

    def resolve_names(self, parts: Sequence[str], option: str) -> list[str]:
        """Resolve a list that was split at every comma, including those inside a name."""
        names = list(parts)
        for name in sorted((n for n in self.names if "," in n), key=lambda n: -n.count(",")):
            keys = [*filter(None, map(normalize_column_name, name.split(",")))]
            if all(key in self.names_by_key for key in keys):
                continue
            for start in range(len(names)):
                if [*map(normalize_column_name, names[start : start + len(keys)])] == keys:
                    names[start : start + len(keys)] = [name]
        return list(dict.fromkeys(self.resolve_name(name, option) for name in names))


def _is_row_index(column: Column) -> bool:
    """Test both the name and the values, because a feature can also be 1, 2, 3."""
    is_saved, is_counter = _SAVED_INDEX.fullmatch(column.name), _COUNTER.fullmatch(column.name)
    is_identifier = _IDENTIFIER.fullmatch(column.name) or _BLANK_NAME.fullmatch(column.name)
    if not (is_saved or is_counter or is_identifier):
        return False
    values = column.values[~np.isnan(column.values)]
    if (values != values.round()).any():
        return False
    if is_counter:
        return bool((np.diff(values) == 1).all())
    return bool(is_saved) or len(np.unique(values)) == len(values)


def _get_exclusion_reason(column: Column) -> str | None:
    """Return the reason that `column` is not a default feature, or None if it is one."""
    if column.kind is ColumnKind.NUMBER:
        return "a row index or identifier" if _is_row_index(column) else None
    if column.kind is not ColumnKind.CATEGORY:
        return _EXCLUSION_REASONS[column.kind].format(features=format_option("features"))
    indexes = column.values[~np.isnan(column.values)].astype(int)
    level_count = np.count_nonzero(np.bincount(indexes))
    if level_count <= 1 and not column.error:  # with an error, NA can be a second level
        return "only one level" if level_count else "empty"
    if level_count == len(indexes) or level_count > max(10, len(indexes) / 2):
        return "free text or labels, with few repeats"
    has_long_levels = pc.mean(pc.utf8_length(column.levels)).as_py() > _MAX_MEAN_LEVEL_LENGTH
    return "free text" if has_long_levels and level_count > limits.MAX_LEVELS else None


def select_default_features(
    columns: Mapping[str, Column], excluded: Collection[str], required: Collection[str]
) -> tuple[list[str], list[str]]:
    """Return the default features, and notes on the other columns that are not `excluded`."""
    names_by_reason: dict[str | None, list[str]] = {}
    for name, column in columns.items():
        if name not in excluded:
            reason = None if name in required else _get_exclusion_reason(column)
            names_by_reason.setdefault(reason, []).append(name)
    features = names_by_reason.pop(None, [])
    return features, [
        f"Left out {join_quoted_names(names, limit=10)}: {reason}."
        for reason, names in names_by_reason.items()
    ]


def _is_binary(column: Column, codes: list[int]) -> bool:
    values = np.unique(column.values[~np.isnan(column.values)])
    return len(values) == 2 if column.kind is ColumnKind.CATEGORY else values.tolist() == codes


def select_default_target(
    source: str, columns: Mapping[str, Column], excluded: Collection[str], binary: bool
) -> tuple[str, str]:
    """Return the last numeric column, or the last one with two classes, and a note."""
    description = "two-class" if binary else "numeric"
    advice = f"Choose with {format_option('target')}."
    for codes, (name, column) in product(([0, 1], [-1, 1]), reversed([*columns.items()])):
        is_numeric = column.kind is ColumnKind.NUMBER and not _is_row_index(column)
        is_candidate = name not in excluded and not _BLANK_NAME.fullmatch(name)
        if is_candidate and (_is_binary(column, codes) if binary else is_numeric):
            return name, f"The target is {name!r}, the last {description} column. {advice}"
    raise InputError(f"{source}: no {description} column to be the target. {advice}")
