"""Convert arrays and data frames to tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from regbench.arrays import fits_dense_limits
from regbench.datasets.readers.columnar import convert_arrow_table
from regbench.datasets.sparse_columns import SparseColumns, separate_sparse_columns
from regbench.datasets.table import Table, convert_cells, make_unique_names
from regbench.errors import InputError
from regbench.inputs.selection import Selection

# Each argument beside X, and the field of `Selection` that names its columns.
_SELECTION_FIELDS = {
    "y": "target",
    "weights": "weights",
    "offset": "offset",
    "clusters": "cluster",
    "absorbed": "absorb",
}
_COLUMN_COUNTS = {"clusters": (2, "one or two columns"), "absorbed": (3, "one to three columns")}


def _is_pandas(data: object) -> bool:
    return hasattr(data, "iloc")


def convert_series(values: Any) -> Any:
    """Convert one NumPy or pandas column to an Arrow array. float64 NumPy arrays are kept."""
    if isinstance(values, np.ndarray) and values.dtype == np.float64:
        return values
    if values.dtype.name.startswith("Sparse"):
        values = np.asarray(values)
    elif values.dtype.name.startswith("period"):  # Arrow would give its ordinal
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
            if _is_pandas(values) or hasattr(getattr(values, "dtype", None), "categories")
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


def _separate_sparse_features(
    source: str, X: Any, selection: Selection, argument_names: set[str]
) -> tuple[Any, SparseColumns | None]:
    """Return the dense columns of `X`, and its sparse features.

    A small frame that also has dense features is an ordinary table.
    """
    if hasattr(X, "tocsr"):
        names = [f"x{index}" for index in range(X.shape[1])]
        if selection.features and (unknown := {*selection.features}.difference(names)):
            raise InputError(
                f"{source}: no column {min(unknown)!r}. X has x0 to x{len(names) - 1}."
            )
        return separate_sparse_columns(source, names, X, selection, order=names)
    if not (_is_pandas(X) and X.ndim == 2):
        return X, None
    is_sparse = np.array([_is_sparse_number(dtype) for dtype in X.dtypes], bool)
    if not is_sparse.any() or selection.formula or selection.na:
        return X, None
    names = make_unique_names([*map(str, X.columns)])
    has_role = np.isin(names, [*argument_names, *selection.role_columns])
    is_sparse &= ~has_role
    if not is_sparse.any() or (fits_dense_limits(*X.shape) and not (is_sparse | has_role).all()):
        return X, None
    X = X.set_axis(names, axis=1)
    frame = X.loc[:, is_sparse]
    matrix = frame.sparse.to_coo()
    sparse = separate_sparse_columns(source, [*frame.columns], matrix, selection, order=names)[1]
    return X.loc[:, ~is_sparse], sparse


def _is_sparse_number(dtype: Any) -> bool:
    """Whether a pandas column stores only its non-zeros. Another fill value is not a zero."""
    return dtype.kind in "biuf" and str(dtype).endswith((" 0]", " 0.0]", " False]"))


def convert_frame(
    source: str, X: Any, arguments: Mapping[str, Any], selection: Selection
) -> tuple[Table, Selection]:
    """Join X and `arguments` (y, weights, offset, clusters, absorbed) in one table.

    The returned selection names the columns that the arguments became.
    """
    groups = (
        data.values() if isinstance(data, dict) else [data] for data in (X, *arguments.values())
    )
    _check_indexes(source, [part for group in groups for part in group])
    split_arguments = {argument: _split_columns(data) for argument, data in arguments.items()}
    argument_names = {n or key for key, (labels, _) in split_arguments.items() for n in labels}
    X, sparse = _separate_sparse_features(source, X, selection, argument_names)
    names, arrays = _split_columns(X)
    names = make_unique_names([name or f"x{index}" for index, name in enumerate(names)])
    if not (arrays or sparse):
        raise InputError(f"{source}: no usable feature: X has no columns.")
    if len({len(array) for array in arrays}) > 1:
        raise InputError(f"{source}: the columns of X differ in length.")
    series = [each for _, each in X.items()] if _is_pandas(X) and X.ndim == 2 else []
    pandas_columns = dict(zip(names, series, strict=False))
    row_count = sparse.matrix.shape[0] if sparse else len(arrays[0])
    for argument, (labels, columns) in split_arguments.items():
        field = _SELECTION_FIELDS[argument]
        if getattr(selection, field):
            raise InputError(f"{source}: the {field} is given twice, as values and by name.")
        max_count, expected = _COLUMN_COUNTS.get(argument, (1, "one column"))
        if not 1 <= len(columns) <= max_count or {*map(len, columns)} != {row_count}:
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
        value: Any = tuple(chosen) if max_count > 1 else chosen[0]
        selection = replace(selection, **{field: value})
    if not arrays:
        raise InputError(f"{source}: X is sparse, so give y, as values or as a column's name.")
    table = Table.create(names, arrays, pandas_columns=pandas_columns, sparse_columns=sparse)
    return table, selection
