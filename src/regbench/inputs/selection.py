"""The options that turn a table into a problem."""

from dataclasses import dataclass
from typing import Literal

from regbench.errors import InputError, format_option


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
    drop_rows: tuple[int, ...] = ()
    keep_rows: tuple[int, ...] = ()
    categorical: tuple[str, ...] = ()
    offset: str | None = None
    cluster: tuple[str, ...] = ()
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
        for name, numbers in (("drop_rows", self.drop_rows), ("keep_rows", self.keep_rows)):
            if not all(map(_is_row_number, numbers)):
                raise InputError(f"{format_option(name)} is {list(numbers)}; rows start at 1.")
        if conflicts := set(self.drop_rows) & set(self.keep_rows):
            raise InputError(
                f"Row {min(conflicts)} is in both {format_option('drop_rows')} and "
                f"{format_option('keep_rows')}."
            )
        if self.formula and self.features:
            raise InputError(
                f"Give {format_option('formula')} or {format_option('features')}, not both."
            )


def _is_row_number(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and 1 <= value < 2**62
