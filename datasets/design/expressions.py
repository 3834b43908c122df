"""Evaluate the factors of a formula by walking their syntax trees. Nothing is run as Python."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np
from formulaic.transforms import poly

from regbench.datasets.design.terms import Factor, encode_column
from regbench.datasets.table import Column, ColumnKind
from regbench.errors import InputError, format_option
from regbench.formatting import join_quoted_names
from regbench.inputs.problem import check_size
from regbench.protocol import Array

_TRANSFORMS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    **{name: getattr(np, name) for name in ("abs", "sin", "cos")},
    "I": lambda x: x,
    "center": lambda x: x - np.mean(x),
    "scale": lambda x: (x - np.mean(x)) / np.std(x, ddof=1),
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_PREDICATES: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}
_CATEGORICAL_FUNCTIONS = ("C", "factor", "relevel")
_TREATMENT_FUNCTIONS = ("Treatment", "contr.treatment")
_FUNCTIONS = {*_TRANSFORMS, *_CATEGORICAL_FUNCTIONS, *_TREATMENT_FUNCTIONS, "poly", "offset"}
_PLACEHOLDER = re.compile(r"_(?:column|string)\d+_")


def build_formula_error(reason: str) -> InputError:
    return InputError(f"{format_option('formula')} {reason}")


@dataclass
class Placeholders:
    """Identifiers that stand for column names and string literals while a formula is parsed."""

    columns: dict[str, str] = field(default_factory=dict)  # by identifier
    strings: dict[str, str] = field(default_factory=dict)
    _identifiers: dict[tuple[str, str], str] = field(default_factory=dict)

    def _add_value(self, values: dict[str, str], kind: str, value: str) -> str:
        identifier = self._identifiers.setdefault((kind, value), f"_{kind}{len(values)}_")
        values[identifier] = value
        return identifier

    def add_column(self, name: str) -> str:
        return self._add_value(self.columns, "column", name)

    def add_string(self, text: str) -> str:
        return self._add_value(self.strings, "string", text)

    def find_columns(self, code: str) -> list[str]:
        identifiers = dict.fromkeys(_PLACEHOLDER.findall(code))
        return [self.columns[each] for each in identifiers if each in self.columns]

    def restore_text(self, code: str) -> str:
        return _PLACEHOLDER.sub(
            lambda m: self.columns.get(m[0]) or repr(self.strings.get(m[0])), code
        )


def _get_function_name(node: ast.AST) -> str | None:
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else None


def _apply_predicate(op: ast.AST, *operands: Any) -> Any:
    """Return 1.0 or 0.0, or NaN where an operand is NaN."""
    is_nan = reduce(np.logical_or, map(np.isnan, operands))
    return np.where(is_nan, np.nan, _PREDICATES[type(op)](*operands))


@dataclass(frozen=True)
class Expression:
    """One factor of a formula, such as `x`, `log(x)`, `I(x > 30)` or `C(g)`."""

    tree: ast.expr
    placeholders: Placeholders

    @classmethod
    def parse(cls, code: str, placeholders: Placeholders) -> Self:
        try:
            expression = cls(ast.parse(code.strip(), mode="eval").body, placeholders)
        except SyntaxError:
            raise build_formula_error(f"cannot use {placeholders.restore_text(code)}.") from None
        for node in ast.walk(expression.tree):
            if isinstance(node, ast.Call) and _get_function_name(node) not in _FUNCTIONS:
                raise expression._build_error(node)
        return expression

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.placeholders.find_columns(ast.unparse(self.tree)))

    @property
    def is_column(self) -> bool:
        return ast.unparse(self.tree) in self.placeholders.columns

    @property
    def is_categorical(self) -> bool:
        return _get_function_name(self.tree) in _CATEGORICAL_FUNCTIONS

    @property
    def is_offset(self) -> bool:
        return _get_function_name(self.tree) == "offset"

    @property
    def label(self) -> str:
        """The expression with its column names. A choice of baseline is omitted."""
        if self.is_categorical and len(self.columns) == 1:
            function = _get_function_name(self.tree)
            return f"{'C' if function == 'relevel' else function}({self.columns[0]})"
        return self.placeholders.restore_text(ast.unparse(self.tree))

    def evaluate(self, source: str, columns: Mapping[str, Column]) -> Factor:
        match self.tree:
            case ast.Name() if self.is_column:
                return encode_column(source, self.label, columns[self.columns[0]])
            case ast.Call() if self.is_categorical:
                baseline = self._parse_baseline(self.tree)
                return encode_column(source, self.label, columns[self.columns[0]], baseline)
            case ast.Call(func=ast.Name("poly"), args=[_, *_]):
                return self._evaluate_polynomial(source, self.tree, columns)
            case ast.Call(args=[node], keywords=[]) if self.is_offset:
                return Factor([self.label], [self._evaluate_vector(node, columns)], self.columns)
        return Factor([self.label], [self._evaluate_vector(self.tree, columns)], self.columns)

    def _parse_baseline(self, call: ast.Call) -> str | None:
        """Validate C(g), C(g, Treatment('a')) or relevel(factor(g), ref='a'); return the level."""
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        if {keyword.arg for keyword in call.keywords} - {"ref", "reference", "base", "contrasts"}:
            raise self._build_error(call)
        if _get_function_name(call) in _CATEGORICAL_FUNCTIONS:
            match arguments:
                case [ast.Call() as inner, *arguments] if _get_function_name(inner) in (
                    "C",
                    "factor",
                ):
                    self._parse_baseline(inner)
                case [ast.Name(name), *arguments] if name in self.placeholders.columns:
                    pass
                case _:
                    raise self._build_error(call)
        match arguments:
            case []:
                return None
            case [ast.Call() as inner] if _get_function_name(inner) in _TREATMENT_FUNCTIONS:
                return self._parse_baseline(inner)
            case [ast.Name(name)] if name in self.placeholders.strings:
                return self.placeholders.strings[name]
            case [ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()) as number]:
                return ast.unparse(number)
        raise self._build_error(call)

    def _evaluate_polynomial(
        self, source: str, call: ast.Call, columns: Mapping[str, Column]
    ) -> Factor:
        options = dict(zip(("degree", "raw"), map(ast.unparse, call.args[1:]), strict=False))
        options |= {str(keyword.arg): ast.unparse(keyword.value) for keyword in call.keywords}
        degree_text, raw_text = options.pop("degree", "1"), options.pop("raw", "False").title()
        if options or not re.fullmatch("[1-9][0-9]?", degree_text) or raw_text[0] not in "TF":
            raise self._build_error(call)
        degree, is_raw = int(degree_text), raw_text[0] == "T"
        values = self._evaluate_vector(call.args[0], columns)
        check_size(source, len(values), degree)
        if not is_raw and len(np.unique(values)) <= degree:
            raise build_formula_error(f"needs more than {degree} distinct values for {self.label}.")
        with np.errstate(all="ignore"):
            powers = np.asarray(poly(values, degree, raw=is_raw))
        return Factor(
            [f"{self.label}[{k + 1}]" for k in range(degree)], list(powers.T), self.columns
        )

    def _evaluate_vector(self, node: ast.expr, columns: Mapping[str, Column]) -> Any:
        with np.errstate(all="ignore"):  # Problem reports values that are not finite
            values = self._evaluate_node(node, columns)
        if not np.ndim(values):
            raise self._build_error(node)
        return values

    def _evaluate_node(self, node: ast.expr, columns: Mapping[str, Column]) -> Any:
        def evaluate_all(*nodes: ast.expr) -> list[Any]:
            return [self._evaluate_node(each, columns) for each in nodes]

        names, strings = self.placeholders.columns, self.placeholders.strings
        match node:
            case ast.Constant(value=int() | float() as value):
                return float(value) if value < 1e308 else math.inf
            case ast.Name(name) if name.lower() in ("true", "false"):
                return float(name.lower() == "true")
            case ast.Name(name) if name in names:
                if (values := columns[names[name]].get_numbers()) is None:
                    raise build_formula_error(f"does arithmetic on {names[name]!r}, which is text.")
                return values
            case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq() as op], [ast.Name(level)]) if (
                name in names and level in strings
            ):
                is_level = _indicate_level(columns[names[name]], strings[level])
                return _apply_predicate(op, is_level, 1.0)
            case ast.Compare(left, ops, others) if all(type(op) in _PREDICATES for op in ops):
                pairs = zip(ops, pairwise(evaluate_all(left, *others)), strict=True)
                return reduce(np.multiply, (_apply_predicate(op, *pair) for op, pair in pairs))
            case ast.BoolOp(op, operands):
                return reduce(lambda a, b: _apply_predicate(op, a, b), evaluate_all(*operands))
            case ast.UnaryOp(ast.Not() as op, operand):
                return _apply_predicate(op, *evaluate_all(operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](*evaluate_all(left, right))
            case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](*evaluate_all(operand))
            case ast.Call(args=[x], keywords=[]) if (
                function := _get_function_name(node)
            ) in _TRANSFORMS:
                return _TRANSFORMS[str(function)](*evaluate_all(x))
        raise self._build_error(node)

    def _build_error(self, node: ast.AST) -> InputError:
        return build_formula_error(
            f"cannot use {self.placeholders.restore_text(ast.unparse(node))}. It accepts "
            "columns, arithmetic, comparisons, C(x), C(x, Treatment('level')), offset(x), "
            f"poly(x, degree, raw=False) and {', '.join(_TRANSFORMS)}. Put a column name in "
            "backticks if it has spaces or punctuation."
        )


def _indicate_level(column: Column, level: str) -> Array:
    levels = column.levels.to_pylist() if column.kind is ColumnKind.CATEGORY else []
    if level not in levels:
        actual = f"its levels are {join_quoted_names(levels)}" if levels else "it is not text"
        raise build_formula_error(f"compares {column.name!r} with {level!r}, but {actual}.")
    return np.asarray(column.values == levels.index(level), dtype=float)
