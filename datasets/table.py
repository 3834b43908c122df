"""Tables as readers return them, and columns as inference returns them."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from enum import Enum, auto
from typing import Any, Self

import numpy as np
import pyarrow as pa

from regbench.datasets.sparse_columns import SparseColumns
from regbench.errors import format_option
from regbench.protocol import Array


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns as they were stored. Text is not yet parsed."""

    names: list[str]
    arrays: list[Any]  # Arrow arrays, or float64 NumPy arrays
    row_numbers: Array  # each row's position below the header, from 1
    visible_row_numbers: Array  # as an editor or a spreadsheet shows them
    visible_rows: range  # the numbers of all rows below the header, including dropped ones
    notes: tuple[str, ...] = ()
    has_layout: bool = False  # True for text files and workbooks
    is_file: bool = False  # a caller's own rows are never taken for summaries
    delimiter: str = ""
    encoding: str = "utf-8"
    decimal_separators: frozenset[str] = frozenset()  # seen in numbers that the reader converted
    na_marks_missing_numbers: bool = False  # "NA" occurs in a numeric column
    pandas_columns: Mapping[str, Any] = field(default_factory=dict)  # the caller's own series
    label_codes: Mapping[str, Array] = field(default_factory=dict)  # numbers behind value labels
    sparse_columns: SparseColumns | None = None  # features beside those in `names`

    @classmethod
    def create(
        cls, names: Sequence[str], arrays: Sequence[Any], first_row: int = 1, **fields: Any
    ) -> Self:
        """Build a table whose rows have consecutive visible numbers from `first_row`."""
        row_count = len(arrays[0]) if arrays else 0
        indexes, visible_rows = np.arange(row_count), range(first_row, first_row + row_count)
        names = make_unique_names(names)
        return cls(names, list(arrays), indexes + 1, indexes + first_row, visible_rows, **fields)

    def describe_encoding(self) -> list[str]:
        """Return a note that names the encoding, or no note for UTF-8."""
        if self.encoding == "utf-8":
            return []
        return [
            f"Decoded the file as {self.encoding}. If its names are garbled, "
            f"choose another encoding with {format_option('encoding')}."
        ]

    def drop_rows(self, numbers: Array | Sequence[int], reason: str | None = None) -> Self:
        """Remove the rows with these visible `numbers`. `reason` is recorded in the notes."""
        mask = np.isin(self.visible_row_numbers, numbers)
        if not mask.any():
            return self
        indexes, notes = np.flatnonzero(~mask), self.notes
        if reason:
            notes += (f"Left out {format_row_numbers(self.visible_row_numbers[mask])}: {reason}.",)
        return replace(
            self,
            arrays=[array.take(indexes) for array in self.arrays],
            row_numbers=self.row_numbers[indexes],
            visible_row_numbers=self.visible_row_numbers[indexes],
            label_codes={name: codes[indexes] for name, codes in self.label_codes.items()},
            notes=notes,
        )

    def stack_float_columns(self, executor: Executor) -> list[Any]:
        """Return `arrays` with Arrow's float64 columns copied into one block, which X can view."""
        indexes = [
            index
            for index, array in enumerate(self.arrays)
            if isinstance(array, pa.ChunkedArray) and array.type == "float64"
        ]
        block = dict(zip(indexes, np.empty((len(indexes), len(self.row_numbers))), strict=True))

        def copy_column(index: int) -> None:
            chunks = [chunk.to_numpy(zero_copy_only=False) for chunk in self.arrays[index].chunks]
            np.concatenate(chunks, out=block[index])

        list(executor.map(copy_column, indexes))
        return [block.get(index, array) for index, array in enumerate(self.arrays)]


class ColumnKind(Enum):
    NUMBER = auto()
    DATE = auto()
    CATEGORY = auto()
    EMPTY = auto()
    OTHER = auto()


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    kind: ColumnKind
    values: Array  # float64, NaN where missing; for a category, indexes into `levels`
    levels: Any = ()  # an Arrow array of trimmed text
    text: Any = None  # the cells as written, if they were stored as text
    error: str | None = None  # raised only if the model uses the column; may quote a cell
    note: str | None = None
    decimal_separators: frozenset[str] = frozenset()  # those that its cells determine
    is_declared: bool = False  # categorical by the user's choice, not by inference
    is_ordered: bool = False  # `levels` is in the user's own order
    label_codes: Array | None = None  # the numbers behind a category's value labels

    def select_rows(self, mask: Array) -> Self:
        codes = None if self.label_codes is None else self.label_codes[mask]
        return replace(self, values=self.values[mask], label_codes=codes)

    def get_level_codes(self) -> dict[str, float]:
        """Map each level to its numeric code. The result is empty if the levels are only text."""
        if self.label_codes is None:
            return {}
        rows = np.flatnonzero(~np.isnan(self.values))
        indexes, first_rows = np.unique(self.values[rows].astype(int), return_index=True)
        levels = map(normalize_whitespace, self.levels.take(indexes).to_pylist())
        return dict(zip(levels, self.label_codes[rows[first_rows]].tolist(), strict=True))

    def get_numbers(self) -> Array | None:
        """Return the values for arithmetic, or None for a category that has only text."""
        return self.label_codes if self.kind is ColumnKind.CATEGORY else self.values


def format_row_numbers(numbers: Array | Sequence[int]) -> str:
    """Format as "row 3" or "rows 3, 7", or as a count if there are more than eight."""
    if len(numbers) > 8:
        return f"{len(numbers):,} rows from row {numbers[0]}"
    return f"row{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def normalize_whitespace(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def normalize_column_name(name: str) -> str:
    """Return a key that ignores case, padding and Unicode normal form."""
    return normalize_whitespace(unicodedata.normalize("NFKC", name).casefold())


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Trim the names. Blank and duplicate names get the names that pandas gives them."""
    unique_names: dict[str, None] = {}
    duplicate_counts: Counter[str] = Counter()
    for index, raw_name in enumerate(names):
        name = base_name = normalize_whitespace(raw_name) or f"Unnamed: {index}"
        while name in unique_names:
            duplicate_counts[base_name] += 1
            name = f"{base_name}.{duplicate_counts[base_name]}"
        unique_names[name] = None
    return list(unique_names)


def convert_cells(cells: Sequence[object]) -> pa.Array:
    """Convert Python values to a float64 array if all are numbers, and otherwise to text."""
    if all(cell is None or type(cell) in (int, float) for cell in cells):
        return pa.array(np.array(cells, dtype=float), from_pandas=True)
    return pa.array([format_cell(cell) for cell in cells], pa.large_string())


def format_cell(cell: object) -> str:
    """Format a value as text. 1.5 becomes 15e-1, which is valid with either decimal separator."""
    if isinstance(cell, float):
        if cell.is_integer():
            return str(int(cell))
        if not np.isfinite(cell):
            return "" if np.isnan(cell) else str(cell)
        sign, digits, exponent = Decimal(repr(float(cell))).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    if isinstance(cell, date):
        return cell.isoformat()
    return "" if cell is None else str(cell)


def convert_to_numpy(array: pa.Array, dtype: str = "float64") -> Array:
    """Cast with Arrow, which rounds text to float64 correctly. Null numbers become NaN."""
    return np.asarray(array.cast(dtype, safe=False).to_numpy(zero_copy_only=False))
