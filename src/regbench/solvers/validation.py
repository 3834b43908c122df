"""Conversion and validation of the arrays that `fit_linear_model` receives."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from regbench.errors import InputError
from regbench.families import Family


def is_tensor(values: Any) -> bool:
    """Return whether `values` is a PyTorch tensor, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(values, sys.modules["torch"].Tensor)


def convert_inputs(inputs: dict[str, Any], family: Family, use_tensors: bool) -> dict[str, Any]:
    """Return the inputs that are not None as float arrays, without the rows of zero weight.

    A least-squares offset is subtracted from y. X is converted without a copy where possible. It
    stays float32 only if y is float32 too. Its values are not scanned here, because the solver's
    own pass detects NaN and infinity.
    """
    arrays = {
        name: _convert_to_floats(name, values, use_tensors)
        for name, values in inputs.items()
        if values is not None or name in ("X", "y")
    }
    _check_indexes_match(inputs)
    X = arrays.pop("X")
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2 or 0 in X.shape:
        raise InputError(f"X has shape {tuple(X.shape)}; expected at least one row and one column.")
    for name, values in arrays.items():
        if tuple(values.shape) not in ((len(X),), (len(X), 1)):
            raise InputError(
                f"{name} has shape {tuple(values.shape)}; expected ({len(X)},), one value for each "
                "row of X."
            )
    arrays = {"X": X, **{name: values.reshape(-1) for name, values in arrays.items()}}
    if use_tensors:
        arrays = {name: values.to(X.device) for name, values in arrays.items()}
    if "offset" in arrays:
        _check_range("offset", arrays["offset"], -math.inf, math.inf)
        if family.is_least_squares:
            arrays["y"] = arrays["y"] - arrays.pop("offset")
    if X.dtype != arrays["y"].dtype:
        for name in ("X", "y"):
            values = arrays[name]
            arrays[name] = values.double() if use_tensors else values.astype(float, copy=False)

    if not family.is_least_squares:
        bounds = family.target_range
        minimum = _check_range(f"For {family.label}, y", arrays["y"], bounds.lower, bounds.upper)
        if not bounds.contains(minimum):
            raise InputError(
                f"For {family.label}, y contains {minimum:g}; expected {bounds.description}."
            )
    if "sample_weight" in arrays:
        weights = arrays["sample_weight"]
        if _check_range("sample_weight", weights, 0.0, math.inf) == 0:
            if not weights.any():
                raise InputError("sample_weight is zero in every row; expected a positive weight.")
            arrays = {name: values[weights > 0] for name, values in arrays.items()}
    return arrays


def raise_for_non_finite(inputs: dict[str, Any]) -> None:
    """Raise `InputError` for the first NaN or infinity in X or y, with its row and column."""
    for name in ("X", "y"):
        values = _convert_to_floats(name, inputs[name], use_tensors=False)
        values = values.reshape(len(values), -1)
        for row, column in np.argwhere(~np.isfinite(values))[:1].tolist():
            label = list(getattr(inputs[name], "columns", range(values.shape[1])))[column]
            location = f"row {row}, column {label!r}" if name == "X" else f"row {row}"
            raise InputError(
                f"{name} is {values[row, column]} at {location}; expected a finite number. "
                "Remove or impute such rows."
            ) from None


def _convert_to_floats(name: str, values: Any, use_tensors: bool) -> Any:
    if is_tensor(values):
        torch = sys.modules["torch"]
        if values.is_complex() or values.layout != torch.strided:
            raise InputError(f"{name} is a complex or sparse tensor; expected dense real values.")
        values = values.detach() if values.dtype == torch.float32 else values.detach().double()
        return values if use_tensors else values.cpu().numpy()
    array = _convert_to_numpy(name, values)
    if not use_tensors:
        return array
    import torch

    is_shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_shareable else array.copy())


def _convert_to_numpy(name: str, values: Any) -> Any:
    if type(values) is np.ndarray and values.dtype in (np.float64, np.float32):
        return values
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix; expected a dense one. Pass {name}.toarray().")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InputError(f"{name} has masked values. Remove or impute those rows.")
    if hasattr(values, "columns") and hasattr(values, "dtypes"):
        dtypes = {str(dtype).lower() for dtype in values.dtypes}
        if dtypes not in ({"float64"}, {"float32"}) and len(set(values.columns)) == values.shape[1]:
            # Column by column: a common type would be `object`, or would hide a date as a number.
            columns = [_convert_to_numpy(f"{name}[{c!r}]", values[c]) for c in values.columns]
            return np.array(columns).T
    if str(getattr(values, "dtype", "")).lower().startswith(("categor", "enum")):
        raise InputError(
            f"{name} is categorical; expected numbers. Encode it as indicator columns."
        )
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype.kind in "fiub":
        return array if array.dtype == np.float32 else array.astype(float, copy=False)
    if array.dtype.kind == "O" and not any(isinstance(value, (str, bytes)) for value in array.flat):
        try:
            return array.astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} has a missing or non-numeric value: {error}") from None
    description = "text" if array.dtype.kind in "OUST" else f"dtype {array.dtype}"
    raise InputError(f"{name} has {description}; expected real numbers. Convert or encode it.")


def _check_indexes_match(inputs: dict[str, Any]) -> None:
    """Reject pandas inputs with the same row labels in different orders: rows pair by position."""
    indexed = [(name, values.index) for name, values in inputs.items() if hasattr(values, "iloc")]
    for (first_name, first), (name, index) in zip(indexed, indexed[1:]):
        if len(first) == len(index) and not first.equals(index) and first.isin(index).all():
            raise InputError(
                f"{first_name} and {name} have the same index labels in different orders. Align "
                f"them with .loc, or pass {name}.to_numpy() to pair rows by position."
            )


def _check_range(name: str, values: Any, lower: float, upper: float) -> float:
    """Return the minimum. Raise `InputError` unless all values are finite and in the range."""
    minimum = float(values.min())
    for value in (minimum, float(values.max())):
        if not (math.isfinite(value) and lower <= value <= upper):
            raise InputError(
                f"{name} contains {value:g}; expected finite numbers in [{lower:g}, {upper:g}]."
            )
    return minimum
