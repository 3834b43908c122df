"""The features of a table that stay in one sparse matrix, and are never parsed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regbench.errors import InputError, format_option
from regbench.inputs.design import convert_to_csr
from regbench.inputs.selection import Selection
from regbench.inputs.validation import check_size
from regbench.protocol import MAX_TERMS, Array


@dataclass(frozen=True, eq=False)
class SparseColumns:
    names: Sequence[str]
    matrix: Any  # a csr_array; its row i has the row number i + 1
    order: Sequence[str]  # the order of the features, including the table's dense columns

    def find_missing_rows(self) -> Array:
        """Return the row numbers that hold a NaN."""
        return np.searchsorted(
            self.matrix.indptr, np.flatnonzero(np.isnan(self.matrix.data)), "right"
        )


def separate_sparse_columns(
    source: str,
    names: Sequence[str],
    matrix: Any,
    selection: Selection,
    order: Sequence[str],
) -> tuple[dict[str, Array], SparseColumns | None]:
    """Split `matrix` into dense columns by name, and the features that stay sparse.

    The columns that have a role in `selection` become dense. A formula or a marker of missing
    values applies to every column, so with either, all become dense.
    """
    matrix, dense_names = convert_to_csr(matrix), selection.role_columns
    is_dense = np.fromiter(map(dense_names.__contains__, names), bool, len(names))
    is_dense |= bool(selection.formula or selection.na)
    is_sparse = ~is_dense
    if features := set(selection.features):
        is_sparse &= [name in features for name in names]
    indexes = np.flatnonzero(is_dense).tolist()
    if len(indexes) > MAX_TERMS:
        raise InputError(
            f"{source}: {format_option('formula')} and {format_option('na')} take at most "
            f"{MAX_TERMS:,} sparse columns, and there are {len(indexes):,}. Leave them out."
        )
    check_size(source, matrix.shape[0], len(indexes))
    columns = matrix[:, indexes].toarray(order="F").T
    dense = {names[index]: column for index, column in zip(indexes, columns, strict=True)}
    if not is_sparse.all():
        indexes = np.flatnonzero(is_sparse).tolist()
        names, matrix = [names[index] for index in indexes], matrix[:, indexes]
    return dense, SparseColumns(names, matrix, selection.features or order) if names else None
