"""A table as a pipeline receives it: with missing values, and with no column coded or left out."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from regbench.datasets import loading
from regbench.datasets.design import builder
from regbench.datasets.design.source import SourceColumns
from regbench.datasets.design.terms import Factor
from regbench.datasets.readers.formats import read_table
from regbench.datasets.readers.frames import convert_frame
from regbench.datasets.table import Column
from regbench.errors import InputError
from regbench.inputs.problem import Problem
from regbench.inputs.selection import Selection

_HASH_TERM = "row hash"


class _UnencodedBuilder(builder._ProblemBuilder):
    """The only term is a hash of each row's features, so the fingerprint covers text too."""

    def _specify_by_names(self) -> tuple[builder._Specification, dict[str, Column]]:
        if self.table.sparse_columns:
            raise InputError(f"{self.source}: sparse columns have no unencoded form.")
        features = self.resolver.resolve_names(self.selection.features, "features")
        target = self._select_target(features)
        features = features or [n for n in self.columns if n not in (target, *self.reserved)]
        columns = self._select_complete_rows([target])
        source = SourceColumns.from_table(self.table, self.columns)
        frame = source.to_frame(self.table.row_numbers[self.is_complete], features or None)
        hashes = pd.util.hash_pandas_object(frame, index=False, categorize=False).to_numpy() / 2**64
        factors = {_HASH_TERM: Factor([_HASH_TERM], [hashes], tuple(features))}
        return builder._Specification(target, [(_HASH_TERM,)], factors), columns


def load_unencoded(
    data: Any, selection: Selection, binary_target: bool, **arguments: Any
) -> Problem:
    """Read a `Path`, or data in memory with the `y`, `weights`, `offset` and `clusters` given."""
    if isinstance(data, Path):
        name, table = data.name, read_table(data, selection)
    else:
        name, data = loading._FRAME_NAME, loading._convert_argument("X", data)
        values = {k: loading._convert_argument(k, v) for k, v in arguments.items() if v is not None}
        table, selection = convert_frame(name, data, values, selection)
    problem = _UnencodedBuilder(name, table, selection, binary_target).build_problem()
    return replace(problem, is_unencoded=True)
