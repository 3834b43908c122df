"""The rows on which two models are compared: as they were given, and as a design matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from regbench.api import build_problem
from regbench.arrays import (
    convert_to_array,
    convert_to_pandas,
    convert_to_rows,
    densify_if_small,
    is_sparse,
)
from regbench.errors import InputError
from regbench.execution.problem_description import build_term_structure
from regbench.families import GAUSSIAN
from regbench.fitted.prediction_methods import ExtractionContext
from regbench.inputs.design import convert_to_csr
from regbench.protocol import Array
from regbench.terms import TermStructure

TERM_OPTIONS = ("formula", "features", "categorical")


@dataclass(frozen=True, eq=False)
class Rows:
    data: Any  # a pandas data frame, a NumPy array or a sparse matrix
    design: Array  # (row_count, term_count), with NaN for a missing value
    structure: TermStructure
    has_selected_terms: bool = False

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.design)

    @cached_property
    def context(self) -> ExtractionContext:
        """The context of the complete rows."""
        if self.is_sparse:
            is_complete = np.isfinite(self.design @ np.zeros(self.design.shape[1]))
            return ExtractionContext(self.design[is_complete], self.structure, GAUSSIAN, "")
        is_complete = np.isfinite(self.design).all(axis=1)
        frame = self.data[is_complete] if isinstance(self.data, pd.DataFrame) else None
        return ExtractionContext(self.design[is_complete], self.structure, GAUSSIAN, "", frame)

    @cached_property
    def naming_context(self) -> ExtractionContext:
        """A context in which a model may omit terms: in one row, all are linearly dependent."""
        if self.is_sparse:
            return replace(self.context, X=np.full((1, self.design.shape[1]), 2.0))
        is_binary = np.isin(np.nan_to_num(self.design), (0, 1)).all(axis=0)
        return replace(self.context, X=np.where(is_binary, 1.0, 2.0)[None])

    def select_batch(self, batch: slice) -> "Rows":
        data = self.data.iloc[batch] if isinstance(self.data, pd.DataFrame) else self.data[batch]
        return replace(self, data=data, design=self.design[batch])

    def replace_values(self, design: Array) -> Any:
        """Return a copy of `data` whose numeric columns have the values in `design`."""
        if self.is_sparse:
            return self.data.copy() if design is self.design else type(self.data)(design)
        is_same = (design == self.design) | (np.isnan(design) & np.isnan(self.design))
        changed = np.flatnonzero(~is_same.all(axis=0))
        if not isinstance(self.data, pd.DataFrame):
            return design.reshape(self.data.shape).copy() if len(changed) else self.data.copy()
        frame, labels = self.data.copy(), {str(label): label for label in self.data.columns}
        for index in changed:
            frame[labels[self.structure.terms[index]]] = design[:, index]
        return frame


def convert_rows(X: Any, options: Mapping[str, Any]) -> Rows:
    """Keep every row of `X`, including those with missing values."""
    if is_sparse(X):
        if any(options.get(name) for name in TERM_OPTIONS):
            raise InputError(f"X is sparse, so it takes none of {', '.join(TERM_OPTIONS)}.")
        terms = tuple(f"x{index}" for index in range(X.shape[1]))
        return Rows(X.tocsr(), convert_to_csr(X), TermStructure(terms, (), {}, True))
    X = convert_to_pandas(X)
    X = pd.DataFrame(X) if isinstance(X, Mapping) else X
    data: Any
    if isinstance(X, pd.DataFrame):
        roles = (options.get(name) for name in ("target", "weights", "offset"))
        data = X.drop(columns=[name for name in roles if isinstance(name, str)], errors="ignore")
    else:
        data = convert_to_array(X) if hasattr(X, "detach") else convert_to_rows(X)
    if data.ndim == 0 or data.size == 0:
        raise InputError(f"X has shape {data.shape}; expected at least one row and one column.")
    frame = data
    if not isinstance(data, pd.DataFrame):
        frame = pd.DataFrame(data.reshape(len(data), -1)).infer_objects().add_prefix("x")
    numeric = frame.select_dtypes(["number", "bool"])
    selection = {name: options[name] for name in TERM_OPTIONS if options.get(name)}
    if selection or numeric.shape != frame.shape:
        try:
            return Rows(data, *_encode_terms(frame, selection), bool(selection))
        except InputError:  # a pipeline can take columns that have no coding, such as free text
            if selection:
                raise
    structure = TermStructure(tuple(map(str, numeric.columns)), (), {}, True)
    return Rows(data, numeric.to_numpy(float, na_value=np.nan), structure)


def _encode_terms(frame: pd.DataFrame, selection: dict[str, Any]) -> tuple[Array, TermStructure]:
    """Code the columns as `verify_model` does. A term is NaN where one of its columns is."""
    if formula := selection.get("formula"):  # the rows need not have the target
        selection = {**selection, "formula": f"~{formula.rpartition('~')[2]}"}
    _, problem = build_problem(frame.ffill().bfill(), np.zeros(len(frame)), None, selection)
    assert problem
    if is_sparse(values := densify_if_small(problem.X)):
        raise InputError(f"X is coded as {len(problem.terms):,} terms. Pass it as a sparse matrix.")
    design, is_missing = np.full((len(frame), len(problem.terms)), np.nan), frame.isna()
    design[problem.source_row_numbers - 1] = values
    for index, term in enumerate(problem.terms):
        names = [name for factor in problem.get_term_factors(term) for name in factor.columns]
        design[is_missing.loc[:, frame.columns.map(str).isin(names)].any(axis=1), index] = np.nan
    return design, build_term_structure(problem)
