"""The limits on a problem's size and values."""

from typing import TYPE_CHECKING, Any

import numpy as np

from regbench.errors import InputError, format_option
from regbench.protocol import MAX_CELLS, MAX_NONZEROS, MAX_SPARSE_TERMS, MAX_TERMS, Array

if TYPE_CHECKING:
    from regbench.inputs.problem import Problem

MAX_MAGNITUDE = 1e153  # squares must not overflow float64


def check_size(
    name: str, row_count: int, term_count: int, nonzero_count: int | None = None
) -> None:
    """Raise `InputError` if a design matrix would exceed the limits. Call it before allocating.

    `nonzero_count` is None for a dense matrix.
    """
    max_terms = MAX_TERMS if nonzero_count is None else MAX_SPARSE_TERMS
    if term_count > max_terms:
        alternative = ", or pass a sparse X" if term_count <= MAX_SPARSE_TERMS else ""
        raise InputError(
            f"{name}: {term_count:,} terms, and the limit is {max_terms:,}. "
            f"Select fewer with {format_option('features')}{alternative}."
        )
    if nonzero_count is None and row_count * term_count > MAX_CELLS:
        raise InputError(
            f"{name}: {row_count:,} rows x {term_count:,} terms exceeds the limit of "
            f"{MAX_CELLS:,} cells. Use a sample of the rows."
        )
    if nonzero_count and nonzero_count > MAX_NONZEROS:
        raise InputError(
            f"{name}: {nonzero_count:,} non-zeros, and the limit is {MAX_NONZEROS:,}. "
            "Use a sample of the rows."
        )


def check_row_values(problem: "Problem") -> None:
    """Raise `InputError` unless the target, weights, offset and clusters are valid for X's rows."""
    row_count = problem.X.shape[0]
    vectors = (problem.target, problem.y), ("weights", problem.weights), ("offset", problem.offset)
    for label, vector in vectors:
        if vector is None:
            continue
        if vector.shape != (row_count,):
            raise InputError(
                f"{problem.name}: X has {row_count} rows, but {label} has shape {vector.shape}."
            )
        check_finite(problem, vector[:, None], (label,))
    if problem.weights is not None:
        _check_weights(problem, problem.weights)
    if problem.clusters is not None:
        _check_clusters(problem, problem.clusters)


def check_finite(problem: "Problem", values: Any, names: tuple[str, ...]) -> None:
    if max(values.max(), -values.min()) <= MAX_MAGNITUDE:  # False for NaN
        return
    is_invalid = (abs(values) > MAX_MAGNITUDE) + (values != values)  # sparse if `values` is
    row, column = (indexes[0] for indexes in is_invalid.nonzero())
    value = values[row, column]
    advice = (
        f"Values must be within ±{MAX_MAGNITUDE:g}: rescale the column."
        if np.isfinite(value)
        else "Values must be finite: correct or remove that row."
    )
    raise InputError(
        f"{problem.name}: {names[column]!r} is {value:g} in row "
        f"{problem.get_visible_row_number(row)}. {advice}"
    )


def _check_weights(problem: "Problem", weights: Array) -> None:
    if (minimum := weights.min()) < 0:
        row = problem.get_visible_row_number(int(weights.argmin()))
        raise InputError(f"{problem.name}: the weight in row {row} is negative ({minimum:g}).")
    if weights[weights > 0].min(initial=np.inf) < 1e-50 * weights.max():
        raise InputError(
            f"{problem.name}: the weights span more than the limit of 50 powers of ten. "
            "Set the smallest to zero."
        )


def _check_clusters(problem: "Problem", clusters: Array) -> None:
    row_count = len(problem.y)
    if clusters.shape not in ((row_count, 1), (row_count, 2)):
        raise InputError(
            f"{problem.name}: clusters has shape {clusters.shape}; expected {row_count} rows "
            "and one or two columns."
        )
    if clusters.dtype.kind not in "iu" or clusters.min() < 0:
        raise InputError(f"{problem.name}: clusters must be non-negative integer codes.")
