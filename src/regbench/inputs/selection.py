"""The options that turn a table into a problem."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

from regbench.errors import InputError, format_option
from regbench.protocol import Array


@dataclass(frozen=True)
class Selection:
    """Each field is the command-line option of the same name."""

    target: str | None = None
    features: tuple[str, ...] = ()
    formula: str | None = None
    na: tuple[str, ...] = ()
    intercept: bool = True
    weights: str | None = None
    decimal: str | None = None  # "." or ",", for a file whose numbers have two readings
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | Literal["none"] | None = None  # visible row numbers, from 1
    drop_rows: tuple[int | str, ...] = ()  # row numbers, and inclusive ranges such as "8-12"
    keep_rows: tuple[int | str, ...] = ()
    categorical: tuple[str, ...] = ()
    offset: str | None = None
    cluster: tuple[str, ...] = ()
    absorb: tuple[str, ...] = ()
    # Not an option: (expression, contrasts, leading levels) of each factor to recode.
    codings: tuple[tuple[str, str, tuple[str, ...]], ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{format_option('decimal')} is {self.decimal!r}; it must be . or ,")
        if self.header_row not in (None, "none") and not _is_row_number(self.header_row):
            raise InputError(
                f"{format_option('header_row')} is {self.header_row!r}; "
                "it must be a row number from 1, or none."
            )
        starts = []
        for name in ("drop_rows", "keep_rows"):
            for item in getattr(self, name):
                if not (rows := parse_row_range(item)) or rows.start < 1:
                    raise InputError(
                        f"{format_option(name)} has {item!r}; expected a row number or an "
                        "ascending range such as 8-12. Rows start at 1."
                    )
                starts.append(rows.start)
        if self.drop_rows and self.keep_rows:
            is_conflict = match_rows(self.drop_rows, starts) & match_rows(self.keep_rows, starts)
            if is_conflict.any():
                raise InputError(
                    f"Row {min(compress(starts, is_conflict))} is in both "
                    f"{format_option('drop_rows')} and {format_option('keep_rows')}."
                )
        if self.formula and self.features:
            raise InputError(
                f"Give {format_option('formula')} or {format_option('features')}, not both."
            )

    @property
    def has_effects(self) -> bool:
        """Whether `absorb` or the formula names fixed effects. In brackets, | is a logical or."""
        return bool(self.absorb or re.search(r"\|(?![^(]*\))", self.formula or ""))

    @property
    def role_columns(self) -> set[str]:
        """The columns that an option other than `features` and `formula` names."""
        names = (self.target, self.weights, self.offset, *self.cluster, *self.absorb)
        return {*filter(None, names), *self.categorical}


def _is_row_number(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and 1 <= value < 2**62


def parse_row_range(item: int | str) -> range:
    """Convert 8 or "8-12" to a range, which is empty if `item` is invalid."""
    match = re.fullmatch("([0-9]{1,18})(?: *- *([0-9]{1,18}))?", str(item))
    return range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)


def match_rows(items: Sequence[int | str], numbers: Array | Sequence[int]) -> Array:
    """Return the mask of the `numbers` that lie in any of `items`. No range is expanded."""
    import numpy as np  # `regbench --help` imports this module

    ranges = [*map(parse_row_range, items)]
    starts, stops = np.sort([[r.start for r in ranges], [r.stop for r in ranges]])
    return np.searchsorted(starts, numbers, "right") > np.searchsorted(stops, numbers, "right")


def merge_row_ranges(numbers: Array) -> tuple[int | str, ...]:
    """Write ascending row `numbers` as option items: three or more consecutive ones as a range."""
    import numpy as np

    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    groups = ([f"{run[0]}-{run[-1]}"] if len(run) > 2 else run.tolist() for run in runs)
    return tuple(item for group in groups for item in group)
