"""Encode a model's terms as a design matrix, with R's rules for contrasts."""

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow.compute as pc

from regbench.datasets import limits
from regbench.datasets.design.contrasts import CONTRASTS
from regbench.datasets.sparse_columns import SparseColumns
from regbench.datasets.table import Column, ColumnKind, normalize_whitespace
from regbench.errors import InputError, format_option
from regbench.formatting import join_quoted_names
from regbench.inputs.problem import CategoricalCoding, TermFactor
from regbench.inputs.validation import check_size
from regbench.protocol import MAX_SPARSE_TERMS, MAX_TERMS, Array

type Term = tuple[str, ...]  # the expressions of the factors that are multiplied
type _CodedTerm = list[tuple[str, Factor, range]]  # each factor's expression, coding and columns


@dataclass(frozen=True)
class Factor:
    """One or more numeric columns, or a category's codes, on the rows that are fitted."""

    labels: list[str]
    values: Sequence[Array]  # one array per label; for a category, one array of codes
    columns: tuple[str, ...]  # the source columns
    levels: tuple[str, ...] = ()  # empty unless it is categorical
    note: str | None = None
    contrasts: str = "treatment"  # or a key of CONTRASTS
    matrix: Array | None = None  # the contrasts, if they replace the levels' indicators

    @property
    def has_indicators(self) -> bool:
        return bool(self.levels) and self.matrix is None

    def get_column(self, index: int) -> Array:
        if self.matrix is not None:
            return self.matrix[:, index].take(self.values[0])
        return self.values[0] == index if self.levels else self.values[index]


@dataclass(frozen=True)
class DesignMatrix:
    X: Any  # an ndarray, or a SciPy sparse array
    terms: tuple[str, ...]
    term_factors: dict[str, tuple[TermFactor, ...]]
    codings: dict[str, CategoricalCoding]


def _get_collation_key(level: str) -> tuple[str, str]:
    """R's order in most locales: accents and case only break ties, with lower case first."""
    letters = unicodedata.normalize("NFD", level.casefold())
    return "".join(c for c in letters if not unicodedata.combining(c)), level.swapcase()


def _sort_levels(levels: list[str]) -> list[str]:
    """Sort numerically if all levels but NA are numbers, and otherwise alphabetically."""
    try:
        return sorted(levels, key=lambda level: math.inf if level == "NA" else float(level))
    except ValueError:
        return sorted(levels, key=_get_collation_key)


def _describe_merged_levels(column: Column, levels: list[str]) -> str | None:
    spellings = Counter(map(normalize_whitespace, pc.unique(column.text).drop_null().to_pylist()))
    merged = join_quoted_names(level for level in levels if spellings[level] > 1)
    note = f"Levels of {column.name!r} that differ only in padding are merged: {merged}."
    return note if merged else None


def _get_spellings(column: Column, indexes: Array) -> list[str]:
    return [*map(normalize_whitespace, column.levels.take(indexes.astype(int)).to_pylist())]


def list_levels(column: Column, leading_levels: Sequence[str] = ()) -> list[str]:
    """Return the levels that occur in `column`, starting with `leading_levels`."""
    indexes = np.unique(column.values[~np.isnan(column.values)])
    levels = list(dict.fromkeys(_get_spellings(column, indexes)))
    levels = levels if column.is_ordered else _sort_levels(levels)
    if unknown := [level for level in leading_levels if level not in levels]:
        raise InputError(
            f"{format_option('formula')} names the baseline {unknown[0]!r}, but the "
            f"levels of {column.name!r} are {join_quoted_names(levels)}."
        )
    return list(dict.fromkeys([*leading_levels, *levels]))


def encode_column(
    source: str, label: str, column: Column, leading_levels: Sequence[str] = ()
) -> Factor:
    """Encode one column. A category's levels start with `leading_levels`."""
    if column.kind is not ColumnKind.CATEGORY:
        return Factor([label], [column.values], (column.name,))
    indexes, codes = np.unique(column.values, return_inverse=True)
    unit, advice = f"levels in {column.name!r}", "Group them, or leave the column out."
    limits.check_limit(source, len(indexes), MAX_SPARSE_TERMS, unit, advice)
    spellings, levels = _get_spellings(column, indexes), list_levels(column, leading_levels)
    level_indexes = {level: index for index, level in enumerate(levels)}
    codes = np.array([level_indexes[spelling] for spelling in spellings])[codes]
    labels = [f"{label}[{level}]" for level in levels]
    note = _describe_merged_levels(column, levels)
    return Factor(labels, [codes], (column.name,), tuple(levels), note)


def _get_matrix_view(columns: Sequence[Array]) -> Array | None:
    """Return the columns as a matrix without a copy, if they are adjacent and most of a block."""
    block = columns[0].base
    if not isinstance(block, np.ndarray) or block.ndim != 2 or len(block) > 2 * len(columns):
        return None
    available = [row.__array_interface__ for row in block]
    expected = [column.__array_interface__ for column in columns]
    start = available.index(expected[0]) if expected[0] in available else 0
    stop = start + len(columns)
    return block[start:stop].T if available[start:stop] == expected else None


def _code_terms(
    terms: Sequence[Term], factors: Mapping[str, Factor], intercept: bool
) -> list[_CodedTerm]:
    """Return the expression, the coded factor and its column indexes for each factor of each term.

    A category has contrasts if the term without it is already in the model, and otherwise an
    indicator for every level.
    """

    def code_factor(name: str, is_reduced: bool) -> tuple[str, Factor, range]:
        factor = factors[name]
        if is_reduced and factor.contrasts != "treatment" and len(factor.levels) > 1:
            unit, advice = f"levels for {factor.contrasts} contrasts", "Use treatment contrasts."
            limits.check_limit(name, len(factor.levels), limits.MAX_LEVELS, unit, advice)
            suffixes, matrix = CONTRASTS[factor.contrasts](factor.levels)
            labels = [name + suffix for suffix in suffixes]
            return name, replace(factor, labels=labels, matrix=matrix), range(len(labels))
        return name, factor, range(is_reduced, len(factor.labels))

    spanned: set[frozenset[str]] = {frozenset()} if intercept else set()
    plan = []
    for term in terms:
        margins = {name: frozenset(term) - {name} for name in term if factors[name].levels}
        plan.append([code_factor(name, margins.get(name) in spanned) for name in term])
        spanned.update([frozenset(term), *margins.values()])
    return plan


def _build_sparse_matrix(plan: Sequence[_CodedTerm], row_count: int) -> Any:
    """Build each term as the row-wise Kronecker product of its factors."""
    from scipy import sparse

    blocks = []
    for term in filter(lambda term: all(indexes for *_, indexes in term), plan):
        columns, values, width = np.zeros((row_count, 1), int), np.ones((row_count, 1)), 1
        for _, factor, indexes in term:
            if factor.has_indicators:
                codes = factor.values[0][:, None] - indexes.start  # -1 for the baseline
                factor_columns, factor_values = codes.clip(0), codes >= 0
            else:
                factor_columns = np.arange(len(indexes))[None]
                factor_values = np.column_stack([*map(factor.get_column, indexes)])
            columns = (factor_columns[..., None] * width + columns[:, None]).reshape(row_count, -1)
            with np.errstate(all="ignore"):  # Problem reports values that are not finite
                values = (factor_values[..., None] * values[:, None]).reshape(row_count, -1)
            width *= len(indexes)
        arrays = values.ravel(), columns.ravel(), np.arange(row_count + 1) * values.shape[1]
        blocks.append(sparse.csr_array(arrays, shape=(row_count, width)))
    return sparse.hstack(blocks, format="csr")


def add_sparse_columns(
    design: DesignMatrix, columns: SparseColumns, row_numbers: Array
) -> DesignMatrix:
    """Join `design` and those rows of `columns`, with the features in `columns.order`."""
    from scipy import sparse

    X = columns.matrix
    X = X if len(row_numbers) == X.shape[0] else X[row_numbers - 1]
    if not design.terms and columns.order == columns.names:
        return replace(design, X=X, terms=tuple(columns.names))
    terms, positions = [*design.terms, *columns.names], {n: i for i, n in enumerate(columns.order)}
    names = [*(design.term_factors[term][0].columns[0] for term in design.terms), *columns.names]
    order = np.argsort([positions.get(name, -1) for name in names], kind="stable")
    X = sparse.hstack([sparse.csr_array(design.X), X], format="csr")[:, order]
    return replace(design, X=X, terms=tuple(terms[index] for index in order))


def build_design_matrix(
    source: str,
    terms: Sequence[Term],
    factors: Mapping[str, Factor],
    intercept: bool,
    row_count: int,
) -> DesignMatrix:
    plan = _code_terms(terms, factors, intercept)
    term_count = sum(math.prod(len(r) for *_, r in term) for term in plan)
    row_size = sum(math.prod(len(r) for _, f, r in term if not f.has_indicators) for term in plan)
    level_count = max((len(f.levels) for term in plan for _, f, _ in term), default=0)
    is_large = term_count > MAX_TERMS or level_count > limits.MAX_LEVELS
    is_sparse = is_large and row_size <= MAX_TERMS
    check_size(source, row_count, term_count, row_count * row_size if is_sparse else None)
    # One entry per column of X: (expression, factor, index) of each. The first varies fastest.
    products = [
        each[::-1]
        for term in plan
        for each in product(*([(n, f, i) for i in indexes] for n, f, indexes in reversed(term)))
    ]
    X = _build_sparse_matrix(plan, row_count) if is_sparse else None
    if products and all(len(term) == 1 and not factors[term[0]].levels for term in terms):
        X = _get_matrix_view([factor.values[index] for ((_, factor, index),) in products])
    if X is None:
        X = np.empty((row_count, len(products)), order="F")
        for column, ((_, factor, index), *others) in zip(X.T, products, strict=True):
            column[:] = factor.get_column(index)
            with np.errstate(all="ignore"):  # Problem reports values that are not finite
                for _, factor, index in others:
                    column *= factor.get_column(index)

    def describe_factor(name: str, factor: Factor, index: int) -> TermFactor:
        if factor.has_indicators:
            return TermFactor(name, factor.columns, factor.levels[index])
        return TermFactor(factor.labels[index], factor.columns)

    names = [":".join(factor.labels[index] for _, factor, index in each) for each in products]
    term_factors = [tuple(describe_factor(*item) for item in each) for each in products]
    with_baseline = {name for term in plan for name, _, indexes in term if indexes.start}
    codings = {
        name: CategoricalCoding(
            factor.columns[0],
            factor.levels,
            factor.levels[0] if name in with_baseline else None,
            factor.contrasts,
        )
        for term in terms
        for name in term
        if (factor := factors[name]).levels
    }
    return DesignMatrix(X, tuple(names), dict(zip(names, term_factors, strict=True)), codings)
