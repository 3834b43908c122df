"""Convert arrays and data frames to tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from regbench.datasets.readers.columnar import convert_arrow_table
from regbench.datasets.table import Table, convert_cells, make_unique_names
from regbench.errors import InputError
from regbench.inputs.selection import Selection

# Each argument beside X, and the field of `Selection` that names its columns.
_SELECTION_FIELDS = {"y": "target", "weights": "weights", "offset": "offset", "clusters": "cluster"}


def _is_pandas(data: object) -> bool:
    return hasattr(data, "iloc")


def convert_series(values: Any) -> Any:
    """Convert one NumPy or pandas column to an Arrow array. float64 NumPy arrays are kept."""
    if isinstance(values, np.ndarray) and values.dtype == np.float64:
        return values
    if values.dtype.name.startswith("period"):  # Arrow would give its ordinal
        values = values.dt.to_timestamp()
    elif values.dtype.name == "category":
        categorical = getattr(values, "array", values)
        levels = [
            str(level).removesuffix(".0" if isinstance(level, float) else "")
            for level in categorical.categories
        ]
        indexes = pa.array(categorical.codes, mask=categorical.codes < 0)
        return pa.DictionaryArray.from_arrays(indexes, pa.array(levels, pa.string()), ordered=True)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return convert_cells(values.tolist())


def _split_columns(data: Any) -> tuple[list[str], list[Any]]:
    """Return the column names, blank where there are none, and the columns."""
    if isinstance(data, np.ndarray):
        if data.dtype.names:
            return list(data.dtype.names), [convert_series(data[name]) for name in data.dtype.names]
        columns = [data] if data.ndim == 1 else list(data.T)
        return [""] * len(columns), [*map(convert_series, columns)]
    if isinstance(data, dict):
        columns = [
            values
            if hasattr(getattr(values, "dtype", None), "categories")
            else np.asarray(values, object)
            for values in data.values()
        ]
        return [*map(str, data)], [*map(convert_series, columns)]
    if _is_pandas(data):
        items = list(data.items()) if data.ndim == 2 else [(data.name, data)]
        names = ["" if name is None else str(name) for name, _ in items]
        return names, [convert_series(series) for _, series in items]
    if hasattr(data, "to_frame"):  # a Polars series
        data = data.to_frame()
    table = data.to_arrow() if hasattr(data, "to_arrow") else pa.table(data)
    return table.column_names, convert_arrow_table(table).arrays


def _check_indexes(source: str, parts: list[Any]) -> None:
    indexes = [part.index for part in parts if _is_pandas(part)]
    if any(len(index) == len(indexes[0]) and not index.equals(indexes[0]) for index in indexes):
        raise InputError(
            f"{source}: X and the other arguments have different pandas indexes, so their rows may "
            "not match. Align them with y.loc[X.index], or pass y.to_numpy() to pair by position."
        )


def _are_equal(first: Any, second: Any) -> bool:
    first, second = (
        pa.chunked_array([each]) if not isinstance(each, pa.ChunkedArray) else each
        for each in (first, second)
    )
    return bool(first.equals(second))


def convert_frame(
    source: str, X: Any, arguments: Mapping[str, Any], selection: Selection
) -> tuple[Table, Selection]:
    """Join X and `arguments` (y, weights, offset, clusters) in one table.

    The returned selection names the columns that the arguments became.
    """
    _check_indexes(source, [*(X.values() if isinstance(X, dict) else [X]), *arguments.values()])
    names, arrays = _split_columns(X)
    names = make_unique_names([name or f"x{index}" for index, name in enumerate(names)])
    if not arrays:
        raise InputError(f"{source}: no usable feature: X has no columns.")
    if len({len(array) for array in arrays}) > 1:
        raise InputError(f"{source}: the columns of X differ in length.")
    series = [each for _, each in X.items()] if _is_pandas(X) and X.ndim == 2 else []
    pandas_columns, row_count = dict(zip(names, series, strict=False)), len(arrays[0])
    for argument, data in arguments.items():
        field = _SELECTION_FIELDS[argument]
        if getattr(selection, field):
            raise InputError(f"{source}: the {field} is given twice, as values and by name.")
        labels, columns = _split_columns(data)
        max_count = 2 if argument == "clusters" else 1
        if not 1 <= len(columns) <= max_count or {*map(len, columns)} != {row_count}:
            expected = "one or two columns" if argument == "clusters" else "one column"
            raise InputError(
                f"{source}: {argument} must be {expected} of {row_count} rows, like X, but its "
                f"shape is {(len(columns[0]) if columns else 0, len(columns))}."
            )
        chosen = []
        for label, column in zip(labels, columns, strict=True):
            if not (label in names and _are_equal(arrays[names.index(label)], column)):
                names, arrays = make_unique_names([*names, label or argument]), [*arrays, column]
                label = names[-1]
            chosen.append(label)  # with X=frame and y=frame["y"], the frame's own column
        value: Any = tuple(chosen) if argument == "clusters" else chosen[0]
        selection = replace(selection, **{field: value})
    return Table.create(names, arrays, pandas_columns=pandas_columns), selection
