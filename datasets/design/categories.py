"""Evaluate the categorical factors of a formula: `C`, `factor`, `ordered`, `relevel` and `cut`."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from regbench.datasets.design.bases import cut_intervals
from regbench.datasets.design.contrasts import CONTRASTS
from regbench.datasets.design.expressions import Expression, get_function_name
from regbench.datasets.design.terms import list_levels
from regbench.datasets.table import Column, ColumnKind, normalize_whitespace
from regbench.protocol import Array


@dataclass(frozen=True)
class Category:
    column: Column  # on all rows; NaN outside the given levels or breaks
    contrasts: str = "treatment"
    leading_levels: tuple[str, ...] = ()  # moved to the front


def _format_level(value: object) -> str:
    return normalize_whitespace(value if isinstance(value, str) else f"{value:.15g}")


def _build_column(name: str, codes: Array, labels: Sequence[object]) -> Column:
    levels = pa.array([*map(_format_level, labels)], pa.large_string())
    return Column(name, ColumnKind.CATEGORY, codes, levels, levels, is_ordered=True)


def _select_levels(column: Column, levels: object, labels: object) -> Column:
    """Return R's factor(column, levels, labels). The number 1 also matches the text "1.0"."""
    if not (isinstance(levels, list) and isinstance(labels, list)):
        raise ValueError("levels and labels must be vectors, as in c('a', 'b')")
    if len(labels) != len(levels):
        raise ValueError(f"it needs {len(levels)} labels, one for each level")
    codes = np.full(len(column.values), np.nan)
    spellings = np.array([*map(normalize_whitespace, column.levels.to_pylist())])
    for index, level in enumerate(levels):
        codes[np.isin(column.values, np.flatnonzero(spellings == _format_level(level)))] = index
        if column.label_codes is not None and not isinstance(level, str):
            codes[column.label_codes == level] = index
    return _build_column(column.name, codes, labels)


def evaluate_category(expression: Expression, columns: Mapping[str, Column]) -> Category:
    def evaluate_node(node: ast.expr) -> Category:
        function = get_function_name(node)
        if isinstance(node, ast.Name) and node.id in expression.placeholders.columns:
            return Category(columns[expression.columns[0]])
        if function == "cut":
            is_finite, (indexes, labels) = expression.call_basis(cut_intervals, node, columns)
            codes = np.full(len(is_finite), np.nan)
            codes[is_finite] = indexes
            return Category(_build_column(expression.columns[0], codes, labels))
        match function, node:
            case "factor" | "ordered", ast.Call(args=[inner, *_]):
                options = expression.bind_options(node, "levels", "labels", "ordered")
                category = evaluate_node(inner)
                column = category.column
                if options.keys() & {"levels", "labels"}:
                    levels = options.get("levels") or list_levels(column, category.leading_levels)
                    column = _select_levels(column, levels, options.get("labels", levels))
                    category = Category(column)
                is_ordered = options.get("ordered", function == "ordered")
                return replace(category, contrasts="contr.poly") if is_ordered else category
            case "C" | "relevel", ast.Call(args=[inner, *arguments], keywords=keywords):
                if {k.arg for k in keywords} <= {"ref", "reference", "base", "contr", "contrasts"}:
                    arguments += [keyword.value for keyword in keywords]
                    return apply_contrasts(evaluate_node(inner), arguments)
        raise expression.build_error(node)

    def apply_contrasts(category: Category, arguments: list[ast.expr]) -> Category:
        if not arguments:
            return category
        argument, *others = arguments
        name = ast.unparse(argument).removesuffix("()")
        name = f"contr.{name}" if name in ("sum", "poly", "treatment") else name
        if others:
            raise expression.build_error(expression.tree)
        if name in CONTRASTS:
            return replace(category, contrasts=name)
        category = replace(category, contrasts="treatment")
        if name in ("Treatment", "contr.treatment"):
            return category
        if get_function_name(argument) in ("Treatment", "contr.treatment"):
            options = expression.bind_options(argument, "reference", "base", "ref", start=0)
            return replace(category, leading_levels=(*map(_format_level, options.values()),))
        return replace(category, leading_levels=(_format_level(expression.get_constant(argument)),))

    with expression.report_invalid_arguments():
        return evaluate_node(expression.tree)
