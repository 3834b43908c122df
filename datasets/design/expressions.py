"""Evaluate the factors of a formula by walking their syntax trees. Nothing is run as Python."""

import ast
import inspect
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any, Self

import numpy as np

from regbench.datasets.design import bases
from regbench.datasets.design.terms import Factor
from regbench.datasets.table import Column, ColumnKind
from regbench.errors import InputError, format_option
from regbench.formatting import join_quoted_names
from regbench.protocol import Array

_TRANSFORMS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    **{name: getattr(np, name) for name in ("abs", "sin", "cos")},
    "I": lambda x: x,
    "center": lambda x: x - np.nanmean(x),
    "scale": lambda x: (x - np.nanmean(x)) / np.nanstd(x, ddof=1),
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
_BASES: dict[str | None, Callable[..., Array]] = {
    "poly": bases.compute_polynomials,
    "bs": bases.compute_b_splines,
    "ns": bases.compute_natural_splines,
}
_CATEGORICAL_FUNCTIONS = ("C", "factor", "ordered", "relevel", "cut")
_OPTION_FUNCTIONS = ("c", "Treatment", "contr.treatment", "Sum", "Poly")
_FUNCTIONS = {*_TRANSFORMS, *_BASES, *_CATEGORICAL_FUNCTIONS, *_OPTION_FUNCTIONS, "offset", "cbind"}
_CODING_OPTION = re.compile(r"(?i:sum|poly)|ordered|\bc\(")
_CONSTANTS = {"t": True, "true": True, "f": False, "false": False, "inf": math.inf}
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
            lambda m: self.columns.get(m[0]) or repr(self.strings.get(m[0])),
            code.replace("__", "."),  # see `parse_formula`
        )


def get_function_name(node: ast.AST) -> str | None:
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
            if isinstance(node, ast.Call) and get_function_name(node) not in _FUNCTIONS:
                raise expression.build_error(node)
        return expression

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.placeholders.find_columns(ast.unparse(self.tree)))

    @property
    def is_column(self) -> bool:
        return ast.unparse(self.tree) in self.placeholders.columns

    @property
    def is_categorical(self) -> bool:
        return get_function_name(self.tree) in _CATEGORICAL_FUNCTIONS

    @property
    def declared_columns(self) -> tuple[str, ...]:
        """The columns whose values are levels, even if they are numbers."""
        has_cut = "cut" in map(get_function_name, ast.walk(self.tree))
        return self.columns if self.is_categorical and not has_cut else ()

    @property
    def is_counts(self) -> bool:
        return get_function_name(self.tree) == "cbind"

    @property
    def is_offset(self) -> bool:
        return get_function_name(self.tree) == "offset"

    @property
    def label(self) -> str:
        """The expression with its column names. A choice of baseline is omitted."""
        code = ast.unparse(self.tree)
        if len(self.declared_columns) == 1 and not _CODING_OPTION.search(code):
            function = get_function_name(self.tree)
            return f"{'C' if function == 'relevel' else function}({self.columns[0]})"
        return self.placeholders.restore_text(code)

    def evaluate(self, columns: Mapping[str, Column]) -> Factor:
        """Evaluate a numeric expression on all rows, including incomplete ones, as R does."""
        if basis := _BASES.get(get_function_name(self.tree)):
            with self.report_invalid_arguments():
                is_finite, matrix = self.call_basis(basis, self.tree, columns)
            values = np.full((matrix.shape[1], len(is_finite)), np.nan)
            values[:, is_finite] = matrix.T
            labels = [f"{self.label}[{index + 1}]" for index in range(len(values))]
            if len(values) == 1 and basis is not bases.compute_polynomials:
                labels = [self.label]
            return Factor(labels, list(values), self.columns)
        nodes = [self.tree]
        match self.tree:
            case ast.Call(args=[_] as arguments, keywords=[]) if self.is_offset:
                nodes = arguments
            case ast.Call(args=[_, _] as arguments, keywords=[]) if self.is_counts:
                nodes = arguments
        vectors = [self._evaluate_vector(node, columns) for node in nodes]
        return Factor([self.label] * len(nodes), vectors, self.columns)

    def call_basis[Result](
        self, function: Callable[..., Result], call: ast.expr, columns: Mapping[str, Column]
    ) -> tuple[Array, Result]:
        """Return where the first argument of `call` is finite, and `function` of those rows."""
        if not (isinstance(call, ast.Call) and call.args):
            raise self.build_error(call)
        options = self.bind_options(call, *list(inspect.signature(function).parameters)[1:])
        x = self._evaluate_vector(call.args[0], columns)
        if not (is_finite := np.isfinite(x)).any():
            raise ValueError("its first argument has no finite value")
        with np.errstate(all="ignore"):
            return is_finite, function(x[is_finite], **options)

    def bind_options(self, call: ast.expr, *names: str, start: int = 1) -> dict[str, Any]:
        """Match the arguments from index `start` to `names`: by name and then by position."""
        assert isinstance(call, ast.Call)
        nodes = {str(k.arg).lower().replace("__", "_"): k.value for k in call.keywords}
        unnamed = [name for name in names if name not in nodes]
        if nodes.keys() - set(names) or len(call.args) - start > len(unnamed):
            raise self.build_error(call)
        nodes |= dict(zip(unnamed, call.args[start:], strict=False))
        return {name: self.get_constant(node) for name, node in nodes.items()}

    def get_constant(self, node: ast.expr) -> Any:
        """Return a number, a Boolean, a string, or the list that c(...) denotes."""
        match node:
            case ast.Call(ast.Name("c"), [_, *_] as items, []):
                return [*map(self.get_constant, items)]
            case ast.Name(name) if name in self.placeholders.strings:
                return self.placeholders.strings[name]
            case ast.Name(name) if name.lower() in _CONSTANTS:
                return _CONSTANTS[name.lower()]
            case ast.UnaryOp(ast.USub(), operand):
                return -self.get_constant(operand)
        if self.placeholders.find_columns(ast.unparse(node)):
            raise self.build_error(self.tree)
        return float(self._evaluate_node(node, {}))

    @contextmanager
    def report_invalid_arguments(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except TypeError:  # a missing argument, or text for a number
            raise self.build_error(self.tree) from None
        except ValueError as error:
            raise build_formula_error(f"cannot use {self.label}: {error}.") from None

    def _evaluate_vector(self, node: ast.expr, columns: Mapping[str, Column]) -> Any:
        with np.errstate(all="ignore"):  # Problem reports values that are not finite
            values = self._evaluate_node(node, columns)
        if not np.ndim(values):
            raise self.build_error(node)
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
                function := get_function_name(node)
            ) in _TRANSFORMS:
                return _TRANSFORMS[str(function)](*evaluate_all(x))
        raise self.build_error(node)

    def build_error(self, node: ast.AST) -> InputError:
        return build_formula_error(
            f"cannot use {self.placeholders.restore_text(ast.unparse(node))}. It accepts "
            "columns, arithmetic, comparisons, C(x), C(x, Treatment('level')), C(x, contr.sum), "
            "C(x, contr.poly), factor(x, levels), ordered(x), cut(x, breaks), poly(x, degree), "
            f"ns(x, df), bs(x, df), offset(x), cbind(y, n - y) and {', '.join(_TRANSFORMS)}. "
            "Put a column name in backticks if it has spaces or punctuation."
        )


def _indicate_level(column: Column, level: str) -> Array:
    levels = column.levels.to_pylist() if column.kind is ColumnKind.CATEGORY else []
    if level not in levels:
        actual = f"its levels are {join_quoted_names(levels)}" if levels else "it is not text"
        raise build_formula_error(f"compares {column.name!r} with {level!r}, but {actual}.")
    return np.asarray(column.values == levels.index(level), dtype=float)
