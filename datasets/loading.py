"""Load a user's table, from a file or from memory. Arrow is imported only when it is needed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from regbench.errors import InputError, format_option
from regbench.inputs.design import Design
from regbench.inputs.problem import Problem
from regbench.inputs.selection import Selection
from regbench.inputs.validation import check_size

_FRAME_NAME = "data"  # of a problem from memory


def load_file(path: Path, selection: Selection, *, binary_target: bool = False) -> Problem:
    """Read a table. With `binary_target`, the target is two classes, as 0 or 1, or proportions."""
    from regbench.datasets.design.builder import build_problem
    from regbench.datasets.readers.formats import read_table

    try:
        return build_problem(path.name, read_table(path, selection), selection, binary_target)
    except MemoryError:
        raise InputError(
            f"{path.name}: there is not enough memory for this table. "
            f"Use a sample of its rows, or select fewer columns with {format_option('features')}."
        ) from None


def read_text(path: Path, encoding: str | None = None) -> str:
    """Decode a small text file. Line endings are kept as they are."""
    from regbench.datasets.readers.formats import open_input
    from regbench.datasets.readers.text import TextFile

    with open_input(path) as content_path:
        return "".join(TextFile.open(path.name, content_path, encoding).iter_lines())


def read_cells(path: Path, encoding: str | None = None) -> list[list[str]]:
    """Split a small delimited file into rows of trimmed cells. Blank rows are omitted."""
    from regbench.datasets.readers.formats import open_input
    from regbench.datasets.readers.text import TextFile, infer_delimiter, split_rows

    with open_input(path) as content_path:
        lines = list(TextFile.open(path.name, content_path, encoding).iter_lines())
        return [row for row in split_rows(lines, infer_delimiter(lines)) if any(row)]


def selects_everything(selection: Selection) -> bool:
    """Test whether complete arrays can be used as they are, with no copy."""
    return replace(selection, intercept=True) == Selection()


def _is_list_of_columns(data: Any) -> bool:
    """Whether `data` is like [firm, year]. A list of rows is longer than each of its rows."""
    return isinstance(data, list | tuple) and all(np.size(item) > len(data) for item in data)


def _convert_argument(label: str, data: Any) -> Any:
    """Convert anything but a frame, a series or a sparse X to an array, of float64 if numeric."""
    if isinstance(data, dict) or any(
        hasattr(data, a) for a in ("iloc", "to_arrow", "column_names")
    ):
        return data
    if hasattr(data, "categories"):  # a bare pandas Categorical
        import pandas as pd

        return {label: pd.Categorical(data)}
    if hasattr(data, "collect"):
        raise InputError(f"{_FRAME_NAME}: {label} is lazy. Call its collect().")
    if label in ("clusters", "absorbed") and _is_list_of_columns(data):
        names = [getattr(column, "name", None) or f"{label}{i}" for i, column in enumerate(data)]
        is_unique = len({*names}) == len(names)
        return dict(zip(names if is_unique else range(len(data)), data, strict=True))
    is_sparse = hasattr(data, "tocsr")
    try:
        array = data if is_sparse else np.asarray(data)
    except ValueError:
        raise InputError(f"{_FRAME_NAME}: the rows of {label} differ in length.") from None
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise InputError(
            f"{_FRAME_NAME}: {label} must be real, with one or two dimensions; "
            f"it is {array.dtype} with shape {array.shape}."
        )
    if is_sparse:
        array = array.reshape(-1, 1) if array.ndim == 1 else array
        check_size(_FRAME_NAME, array.shape[0], array.shape[1], data.nnz)
        return array if label == "X" else Design(array).to_dense()
    if array.dtype.kind not in "biuf":
        return array if isinstance(data, np.ndarray) else np.array(data, dtype=object)
    array = array.astype(np.float64, copy=False)
    return np.where(data.mask, np.nan, array) if np.ma.isMaskedArray(data) else array


def _is_complete(data: Any, shape: tuple[int, ...]) -> bool:
    is_float_array = isinstance(data, np.ndarray) and data.dtype == np.float64
    return is_float_array and data.shape == shape and data.size > 0 and not np.isnan(data.min())


def _is_proportion(y: Any) -> bool:
    return bool(0 <= y.min() < y.max() <= 1)


def load_frame(
    X: Any,
    y: Any,
    selection: Selection,
    weights: Any = None,
    *,
    offset: Any = None,
    clusters: Any = None,
    absorbed: Any = None,
    binary_target: bool = False,
) -> Problem:
    """Build a problem from arrays or a data frame.

    `y`, `weights`, `offset`, `clusters` and `absorbed` are values; `selection` names columns.
    Complete float64 arrays are used without a copy.
    """
    arguments = {
        "y": y,
        "weights": weights,
        "offset": offset,
        "clusters": clusters,
        "absorbed": absorbed,
    }
    X = _convert_argument("X", np.empty(0) if X is None else X)
    arguments = {
        label: _convert_argument(label, data)
        for label, data in arguments.items()
        if data is not None
    }
    if (
        selects_everything(selection)
        and "y" in arguments
        and clusters is None
        and absorbed is None
        and _is_complete(X, getattr(X, "shape", ()))
        and all(_is_complete(data, (len(X),)) for data in arguments.values())
        and (not binary_target or _is_proportion(arguments["y"]))
    ):
        X = X[:, None] if X.ndim == 1 else X
        terms = tuple(f"x{index}" for index in range(X.shape[1]))
        return Problem(_FRAME_NAME, X, terms=terms, intercept=selection.intercept, **arguments)
    from regbench.datasets.design.builder import build_problem
    from regbench.datasets.readers.frames import convert_frame

    table, selection = convert_frame(_FRAME_NAME, X, arguments, selection)
    return build_problem(_FRAME_NAME, table, selection, binary_target)
