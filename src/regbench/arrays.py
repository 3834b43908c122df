"""Convert any library's arrays and tensors to NumPy. Runs on Python 3.9 with only NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from regbench.protocol import MAX_DENSIFIED_CELLS, MAX_TERMS, Array

CACHE_BLOCK_CELLS = 2**15  # a block and its temporary fit in the cache
_FOLDED_ROWS = 64


def is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr")


def fits_dense_limits(row_count: int, term_count: int) -> bool:
    """Whether a sparse X of this shape may be replaced by a dense copy."""
    return term_count <= MAX_TERMS and row_count * term_count <= MAX_DENSIFIED_CELLS


def densify_if_small(X: Any) -> Any:
    """Return a sparse `X` as an array if the exact reference also would, and otherwise `X`."""
    return X.toarray() if is_sparse(X) and fits_dense_limits(*X.shape) else X


def compute_column_extremes(X: Any) -> tuple[Array, Array]:
    """Return the smallest and the largest value in each column of a dense or sparse `X`."""
    if not is_sparse(X) and X.flags.c_contiguous and len(X) > _FOLDED_ROWS:
        # Reducing along short rows is slow, so several rows are viewed as one first.
        split, width = len(X) - len(X) % _FOLDED_ROWS, X.shape[1]
        folded = X[:split].reshape(-1, _FOLDED_ROWS * width)
        X = np.concatenate([folded.min(axis=0), folded.max(axis=0), X[split:].ravel()])
        X = X.reshape(-1, width)
    return convert_to_vector(X.min(axis=0)), convert_to_vector(X.max(axis=0))


def compute_column_maxima(X: Any) -> Array:
    """Return the largest magnitude in each column of a dense or sparse `X`."""
    smallest, largest = compute_column_extremes(X)
    return np.maximum(largest, -smallest)


def multiply_magnitudes(X: Any, coef: Array) -> Array:
    """Return |X| |`coef`|, with no dense copy of `X`."""
    if is_sparse(X):
        return np.asarray(abs(X) @ np.abs(coef))
    blocks = np.array_split(X, X.size // CACHE_BLOCK_CELLS + 1)
    return np.concatenate([np.abs(block) @ np.abs(coef) for block in blocks])


def convert_to_pandas(X: Any) -> Any:
    """Return a Polars or Arrow table as a pandas DataFrame, and any other `X` unchanged."""
    return X.to_pandas() if hasattr(X, "to_pandas") else X


def convert_to_rows(X: Any) -> Any:
    """Return an array, a sparse matrix or a list of documents in a form that indexes by row."""
    if is_sparse(X):
        return X.tocsr()
    is_text = isinstance(X, (list, tuple)) and any(isinstance(row, str) for row in X)
    return np.asarray(X, object if is_text else None)  # a text dtype would pad every document


def convert_to_array(values: Any) -> Array:
    """Return `values` as a NumPy array, with the floating-point dtype that they have."""
    if hasattr(values, "detach"):  # a PyTorch tensor, perhaps with a gradient or on a device
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    if hasattr(values, "numpy"):
        values = values.numpy()
    elif isinstance(values, (list, tuple)) and any(hasattr(item, "numpy") for item in values):
        values = [convert_to_array(item) for item in values]
    array = np.asarray(values)
    if values is None or array.dtype.kind in "cSU":
        raise TypeError(f"it returned {values!r:.40}; expected real numbers")
    return array if array.dtype.kind == "f" else array.astype(float)


def convert_to_vector(values: Any) -> Array:
    """Return a flat float64 copy of `values`."""
    values = values.toarray() if is_sparse(values) else values  # `coef_`, after `sparsify`
    return convert_to_array(values).astype(float).ravel()


def get_precision(values: Any) -> str:
    """Return "float64", or "float32" for any narrower dtype."""
    return "float32" if convert_to_array(values).dtype.itemsize < 8 else "float64"


def convert_to_plain(value: Any) -> bool | int | float | str | None:
    """Replace any other value by its type's name, because it may hold data or fail to unpickle."""
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain else type(value).__name__
