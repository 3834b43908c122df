"""Build a problem from a table and the user's selection."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from regbench.datasets.design import roles
from regbench.datasets.design.source import SourceColumns
from regbench.datasets.design.terms import (
    DesignMatrix,
    Factor,
    Term,
    add_sparse_columns,
    build_design_matrix,
    encode_column,
)
from regbench.datasets.inference.columns import MISSING_MARKERS, declare_categorical, encode_levels
from regbench.datasets.inference.rows import infer_table
from regbench.datasets.table import Column, ColumnKind, Table, format_row_numbers
from regbench.errors import InputError, format_option
from regbench.formatting import join_names, join_quoted_names
from regbench.inputs.problem import Problem, encode_clusters
from regbench.inputs.selection import Selection, merge_row_ranges, parse_row_range
from regbench.protocol import Array

_MAX_LISTED_RANGES = 50
MAX_ABSORBED_FACTORS = 3
_SPARSE_NAME = "the sparse columns"  # in the counts of missing values


@dataclass(frozen=True)
class _Specification:
    """A model's terms, and the factors that they refer to by expression."""

    target: str
    terms: list[Term]
    factors: dict[str, Factor]
    intercept: bool = True
    offsets: list[str] = field(default_factory=list)
    has_counts: bool = False  # the target is cbind(successes, failures)


class _ProblemBuilder:
    def __init__(
        self, source: str, table: Table, selection: Selection, binary_target: bool
    ) -> None:
        self.source, self.selection, self.binary_target = source, selection, binary_target
        self.table, columns, self.ambiguous_rows = infer_table(table, selection)
        if not columns:
            raise InputError(f"{source}: no rows to fit.")
        self.columns = {column.name: column for column in columns}
        self.notes = [*table.describe_encoding(), *self.table.notes]
        self.missing: dict[str, int] = {}
        self.is_complete = np.ones(len(self.table.row_numbers), dtype=bool)
        self.resolver = resolver = roles.NameResolver(
            source, self.columns, table.describe_encoding()
        )
        self.categorical = resolver.resolve_names(selection.categorical, "categorical")
        self._declare_categorical(self.categorical)
        self.target, self.weights, self.offset = (
            None
            if (name := getattr(selection, role)) is None
            else resolver.resolve_name(name, role)
            for role in ("target", "weights", "offset")
        )
        self.clusters = resolver.resolve_names(selection.cluster, "cluster")
        if len(self.clusters) > 2:
            option = format_option("cluster")
            raise InputError(f"{option} has {len(self.clusters)} columns; expected one or two.")
        self.formula, self.absorbed = self._resolve_absorbed()
        self.reserved = [*filter(None, [self.weights, self.offset]), *self.clusters, *self.absorbed]

    def _resolve_absorbed(self) -> tuple[str | None, list[str]]:
        """Return the formula without its fixed effects, and the absorbed columns."""
        formula, names = self.selection.formula, [*self.selection.absorb]
        if formula:
            from regbench.datasets.design.formula import split_absorbed

            formula, formula_names = split_absorbed(formula)
            names += [self.resolver.resolve_name(name, "formula") for name in formula_names]
        if len(names := self.resolver.resolve_names(names, "absorb")) > MAX_ABSORBED_FACTORS:
            raise InputError(
                f"{self.source}: {len(names)} columns are absorbed, and the limit is "
                f"{MAX_ABSORBED_FACTORS}. Make one of them a categorical feature."
            )
        return formula, names

    def _declare_categorical(self, names: Iterable[str]) -> None:
        self.columns |= {
            name: declare_categorical(self.columns[name], self.selection) for name in names
        }

    def _select_target(self, features: Sequence[str]) -> str:
        if self.target is not None:
            return self.target
        target, note = roles.select_default_target(
            self.source, self.columns, {*features, *self.reserved}, self.binary_target
        )
        self.notes.append(note)
        return target

    def _select_default_features(self, excluded: Sequence[str]) -> list[str]:
        features, notes = roles.select_default_features(
            self.columns, {*excluded, *self.reserved}, self.categorical
        )
        self.notes += notes
        return features

    def _get_label_column(self, name: str) -> Column:
        """Any text can label a cluster or a fixed effect, including dates and mixed codes."""
        column = self.columns[name]
        is_number, text = column.kind is ColumnKind.NUMBER and not column.error, column.text
        if is_number and (abs(column.values) >= 2**53).any():  # float64 merges such identifiers
            array = self.table.arrays[self.table.names.index(name)]
            is_number, text = False, pa.array(array).cast("large_string")
        if text is None or is_number or column.kind is ColumnKind.CATEGORY:
            return replace(column, note=None) if column.kind is ColumnKind.DATE else column
        return encode_levels(name, text, (*MISSING_MARKERS, *self.selection.na))

    def _select_complete_rows(
        self, names: Iterable[str], derived: Mapping[str, Column] = {}
    ) -> dict[str, Column]:
        """Find the rows where every used column has a value. Return the columns on those rows.

        A column that is `derived` from them counts only the rows that they leave complete.
        """
        names = [*names, *filter(None, [self.weights, self.offset])]
        used = {name: self._get_label_column(name) for name in (*self.clusters, *self.absorbed)}
        used |= {name: self.columns[name] for name in names}
        used |= derived
        if sparse := self.table.sparse_columns:
            is_missing = np.isin(self.table.row_numbers, sparse.find_missing_rows())
            used[_SPARSE_NAME] = Column("", ColumnKind.NUMBER, np.where(is_missing, np.nan, 0))
        for name, column in used.items():
            is_missing = np.isnan(column.values) & (self.is_complete if name in derived else True)
            if is_missing.any():
                self.missing[name] = int(is_missing.sum())
                self.is_complete &= ~is_missing
        self._check_ambiguous_rows(used.values())
        for name, column in used.items():
            if column.error or column.kind is ColumnKind.EMPTY:
                raise InputError(f"{self.source}: {column.error or f'{name!r} is empty.'}")
            self.notes += filter(None, [column.note])
        if not self.missing:
            return used
        largest = sorted(self.missing.items(), key=lambda item: -item[1])
        counts = ", ".join(f"{count:,} in {name!r}" for name, count in largest[:5])
        counts += ", and fewer in other columns" if largest[5:] else ""
        if not self.is_complete.any():
            raise InputError(
                f"{self.source}: no rows to fit: each has a missing value ({counts}). "
                f"Leave out the emptiest columns with {format_option('features')}."
            )
        self.notes.append(
            f"Left out {(~self.is_complete).sum():,} of {len(self.is_complete):,} rows with "
            f"missing values: {counts}."
        )
        return {name: column.select_rows(self.is_complete) for name, column in used.items()}

    def _check_ambiguous_rows(self, columns: Iterable[Column]) -> None:
        """Stop if a possible summary row would be fitted, or might be the cause of an error."""
        numbers = self.table.visible_row_numbers
        if not any(column.error for column in columns):
            numbers = numbers[self.is_complete]
        numbers = numbers[np.isin(numbers, list(self.ambiguous_rows))]
        if len(numbers):
            listed = merge_row_ranges(numbers)[:_MAX_LISTED_RANGES]
            raise InputError(
                f"{self.source}: there are two readings of {format_row_numbers(numbers)}: a total "
                f"or other summary with {format_option('drop_rows', listed)} or data with "
                f"{format_option('keep_rows', listed)}"
            )

    def _encode_factor(
        self, label: str, column: Column, contrasts: str = "treatment", levels: Sequence[str] = ()
    ) -> Factor:
        """`Selection.codings` takes precedence over `contrasts` and the leading `levels`."""
        for expression, other_contrasts, other_levels in self.selection.codings:
            if expression == label:
                contrasts, levels = other_contrasts, other_levels or levels
        return replace(encode_column(self.source, label, column, levels), contrasts=contrasts)

    def _specify_by_names(self) -> tuple[_Specification, dict[str, Column]]:
        names: Sequence[str] = self.selection.features
        if names and (sparse := self.table.sparse_columns):
            names = sorted({*names}.difference(sparse.names))
        features = self.resolver.resolve_names(names, "features")
        target = self._select_target(features)
        features = features if self.selection.features else self._select_default_features([target])
        columns = self._select_complete_rows([*features, target])
        factors = {name: self._encode_factor(name, columns[name]) for name in features}
        return _Specification(target, [(name,) for name in features], factors), columns

    def _specify_by_formula(self, text: str) -> tuple[_Specification, dict[str, Column]]:
        from regbench.datasets.design.categories import evaluate_category
        from regbench.datasets.design.formula import parse_formula

        formula = parse_formula(
            text,
            self.target,
            resolve_name=lambda name: self.resolver.resolve_name(name, "formula"),
            select_default_features=self._select_default_features,
        )
        expressions = [
            *(e for term in formula.terms for e in term),
            *formula.offsets,
            formula.target,
        ]
        self._declare_categorical(name for e in expressions for name in e.declared_columns)
        names = [name for e in expressions for name in e.columns]
        if any(self.columns[n].error or self.columns[n].kind is ColumnKind.EMPTY for n in names):
            self._select_complete_rows(names)  # raises that column's error
        by_label = {e.label: e for e in expressions}
        categories = {
            label: evaluate_category(e, self.columns)
            for label, e in by_label.items()
            if e.is_categorical
        }
        columns = self._select_complete_rows(names, {n: c.column for n, c in categories.items()})
        terms = [tuple(e.label for e in term) for term in formula.terms]
        features, factors = {label for term in terms for label in term}, {}
        for label, expression in by_label.items():
            if c := categories.get(label):
                factor = self._encode_factor(label, columns[label], c.contrasts, c.leading_levels)
                factors[label] = replace(factor, columns=expression.columns)
                del columns[label]
            elif not expression.is_column:
                factor = expression.evaluate(self.columns)
                factors[label] = replace(
                    factor, values=[v[self.is_complete] for v in factor.values]
                )
            elif label in features:  # the target is converted with its column
                factors[label] = self._encode_factor(label, columns[label])
        offsets = [e.label for e in formula.offsets]
        target = formula.target
        return _Specification(
            target.label, terms, factors, formula.intercept, offsets, target.is_counts
        ), columns

    def _get_numbers(self, item: Column | Factor, name: str, role: str) -> Array:
        if isinstance(item, Column):
            values = item.get_numbers()
        else:
            values = None if item.levels or len(item.labels) > 1 else item.values[0]
        if values is None:
            option = format_option("model", "logistic")
            advice = f" For two classes, use {option}." if role == "target" else ""
            raise InputError(
                f"{self.source}: the {role} {name!r} must be one column of numbers.{advice}"
            )
        return values

    def _encode_binary_target(self, item: Column | Factor, name: str) -> Array:
        factor = encode_column(self.source, name, item) if isinstance(item, Column) else item
        if factor.levels:
            y, classes = factor.values[0].astype(float), list(factor.levels)
        else:
            y = self._get_numbers(factor, name, "target")
            if y.min() >= 0 and y.max() <= 1 and (y % 1).any():
                self.notes.append(f"The target {name!r} is a proportion; weights count its trials.")
                return y
            classes = [f"{value:.15g}" for value in np.unique(y)[:3]]
        if len(classes) == 2 and (factor.levels or classes in (["0", "1"], ["-1", "1"])):
            self.notes.append(
                f"The positive class of {name!r} is {classes[1]!r}, against {classes[0]!r}."
            )
            return np.where(y > 0, 1.0, 0.0)
        count = len(factor.levels or np.unique(y))
        advice = 'Define two with a formula such as "I(y > 0) ~ x".'
        if count == 2:
            option = format_option("categorical", name)
            advice = f"To make the larger the positive class, add {option}"
        example = f"starting with {classes[0]!r}"
        if not factor.levels and len(indexes := np.flatnonzero((y < 0) | (y > 1))):
            row_number = self.table.visible_row_numbers[self.is_complete][indexes[0]]
            example = f"and is {y[indexes[0]]:.15g} in row {row_number}"
        raise InputError(
            f"{self.source}: a binomial model needs a target of 0 and 1, proportions, or text "
            f"with two levels, but {name!r} has {count:,} distinct value(s), {example}. {advice}"
        )

    def _convert_counts(self, name: str, counts: Array) -> tuple[Array, Array]:
        """Return the proportions and the trials of `counts`: (successes, failures)."""
        if not self.binary_target:
            raise InputError(
                f"{self.source}: the target {name} counts successes and failures, so it needs a "
                f"binomial model, such as {format_option('model', 'logistic')}."
            )
        if not (is_valid := ((counts >= 0) & (counts < np.inf)).all(axis=0)).all():
            successes, failures = counts[:, index := is_valid.argmin()]
            raise InputError(
                f"{self.source}: {name} is {successes:g} successes and {failures:g} failures in "
                f"row {self.table.visible_row_numbers[self.is_complete][index]}. "
                "Counts must be finite and not negative: correct or remove that row."
            )
        trials = counts.sum(axis=0)
        return counts[0] / np.where(trials > 0, trials, 1), trials

    def _encode_clusters(self, columns: dict[str, Column]) -> Array | None:
        if not self.clusters:
            return None
        codes = encode_clusters([columns[name].values for name in self.clusters])
        for name, largest_code in zip(self.clusters, codes.max(axis=0), strict=True):
            if largest_code == 0:
                raise InputError(
                    f"{self.source}: {format_option('cluster', name)} has one value; "
                    "expected two or more."
                )
        return codes

    def _describe_codings(self, design: DesignMatrix, factors: Iterable[Factor]) -> None:
        self.notes += dict.fromkeys(filter(None, (factor.note for factor in factors)))
        codings = [(name, c) for name, c in design.codings.items() if c.baseline is not None]
        if constant := [name for name, coding in codings if len(coding.levels) == 1]:
            self.notes.append(f"Left out {join_quoted_names(constant)}: only one level.")
        if baselines := [f"{c.baseline!r} for {n!r}" for n, c in codings if len(c.levels) > 1]:
            self.notes.append(f"Baseline levels: {join_names(baselines, limit=len(baselines))}.")
        self.notes += [
            f"{name!r} has {c.contrasts} contrasts of the levels {join_quoted_names(c.levels)}."
            for name, c in design.codings.items()
            if c.contrasts != "treatment"
        ]

    def build_problem(self) -> Problem:
        formula = self.formula
        spec, columns = self._specify_by_formula(formula) if formula else self._specify_by_names()
        if (spec.target,) in spec.terms or spec.target in self.absorbed:
            raise InputError(
                f"{self.source}: {spec.target!r} is the target, so it cannot be a feature too."
            )
        target = columns.get(spec.target) or spec.factors[spec.target]
        trials = None
        if spec.has_counts:
            y, trials = self._convert_counts(spec.target, np.array(target.values))
        elif self.binary_target:
            y = self._encode_binary_target(target, spec.target)
        else:
            y = self._get_numbers(target, spec.target, "target")
        weights = (
            self._get_numbers(columns[self.weights], self.weights, "weights")
            if self.weights
            else None
        )
        if trials is not None:
            weights = trials if weights is None else trials * weights
        offsets = [self._get_numbers(spec.factors[name], name, "offset") for name in spec.offsets]
        if self.offset:
            offsets.append(self._get_numbers(columns[self.offset], self.offset, "offset"))
        intercept = spec.intercept and self.selection.intercept
        has_constant = intercept or bool(self.absorbed)
        design = build_design_matrix(self.source, spec.terms, spec.factors, has_constant, len(y))
        row_numbers, sparse = self.table.row_numbers[self.is_complete], self.table.sparse_columns
        design = add_sparse_columns(design, sparse, row_numbers) if sparse else design
        absorbed = [columns[name].values for name in self.absorbed]
        self._describe_codings(design, spec.factors.values())
        if not design.terms:
            raise InputError(" ".join([f"{self.source}: no usable feature.", *self.notes]))
        return Problem(
            self.source,
            design.X,
            y,
            design.terms,
            spec.target,
            intercept and not absorbed,
            weights,
            notes=tuple(self.notes),
            missing=self.missing,
            row_numbers=row_numbers,
            offset=np.sum(offsets, axis=0) if offsets else None,
            clusters=self._encode_clusters(columns),
            trials=trials,
            term_factors=design.term_factors,
            codings=design.codings,
            source=None if sparse else SourceColumns.from_table(self.table, self.columns),
            absorbed=encode_clusters(absorbed) if absorbed else None,
            absorbed_names=tuple(self.absorbed),
        )


def _check_row_options(source: str, table: Table, selection: Selection) -> None:
    rows = table.visible_rows
    header_option = format_option("header_row")
    if selection.header_row is not None and not table.has_layout:
        raise InputError(f"{source}: {header_option} applies only to text files and workbooks.")
    # A row above the header can be dropped, so that it is not taken for the header.
    invalid = [("drop_rows", r) for r in selection.drop_rows if parse_row_range(r)[0] >= rows.stop]
    invalid += [("keep_rows", r) for r in selection.keep_rows if parse_row_range(r)[0] not in rows]
    for name, item in invalid:
        is_above = parse_row_range(item)[0] < rows.start
        advice = f" To move the header, use {header_option}." if is_above else ""
        raise InputError(
            f"{source}: {format_option(name, item)} is outside the data, which are rows "
            f"{rows.start} to {rows.stop - 1}.{advice}"
        )


def build_problem(
    source: str, table: Table, selection: Selection, binary_target: bool = False
) -> Problem:
    _check_row_options(source, table, selection)
    return _ProblemBuilder(source, table, selection, binary_target).build_problem()
