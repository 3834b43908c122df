"""The source columns of a problem, converted to a data frame on request."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from regbench.datasets.table import Column, ColumnKind, Table
from regbench.protocol import Array

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class SourceColumns:
    """Implements `SourceTable` with references to the parsed columns; nothing is copied."""

    columns: Mapping[str, Column]
    row_numbers: Array  # ascending
    visible_row_numbers: Array
    pandas_columns: Mapping[str, Any]  # the caller's own series, by column name

    @classmethod
    def from_table(cls, table: Table, columns: Mapping[str, Column]) -> Self:
        """Keep a column's text only if it could not be parsed."""
        columns = {
            name: column if column.error else replace(column, text=None)
            for name, column in columns.items()
        }
        return cls(columns, table.row_numbers, table.visible_row_numbers, table.pandas_columns)

    def get_visible_row_number(self, row_number: int) -> int:
        return int(self.visible_row_numbers[np.searchsorted(self.row_numbers, row_number)])

    def get_level_codes(self, name: str) -> dict[str, float]:
        return self.columns[name].get_level_codes() if name in self.columns else {}

    def to_frame(self, row_numbers: Array, names: list[str] | None) -> "DataFrame":
        import pandas as pd

        indexes = np.searchsorted(self.row_numbers, row_numbers)
        selected = set(self.columns if names is None else names)
        series = []
        for name in filter(selected.__contains__, self.columns):
            if (original := self.pandas_columns.get(name)) is not None:
                series.append(original.iloc[row_numbers - 1].reset_index(drop=True))
            else:
                series.append(pd.Series(_decode_column(self.columns[name], indexes), name=name))
        frame: DataFrame = pd.concat(series, axis=1)
        return frame


def _decode_column(column: Column, indexes: Array) -> Any:
    import pandas as pd

    values = column.values[indexes]
    if column.text is not None:
        return column.text.take(indexes).to_pylist()
    if column.kind is ColumnKind.CATEGORY:
        codes, levels = np.nan_to_num(values, nan=-1).astype(int), column.levels.to_pylist()
        if column.is_ordered:
            return pd.Categorical.from_codes(codes, levels)
        if column.label_codes is not None and not np.isnan(column.label_codes[indexes]).any():
            return column.label_codes[indexes]  # numbers that C() or --categorical made levels
        return np.array([*levels, None], dtype=object)[codes]
    return pd.to_datetime(values, unit="D") if column.kind is ColumnKind.DATE else values
