"""Rewrite the names in a printed table that only the data can resolve."""

import re
from collections.abc import Collection
from itertools import product

from regbench.errors import InputError, format_option
from regbench.inputs.problem import Problem
from regbench.porting.layouts import sas
from regbench.porting.layouts.table import CoefficientTable

_SPLINE_COLUMN = re.compile(r"(\bbs\([^\[\]]*\))\[(\d{1,4})\]")  # patsy numbers them from 0


def resolve_names(table: CoefficientTable, problem: Problem) -> list[str]:
    """Return the table's names in a form that `map_by_name` reads."""
    generated = [name for name in table.names if re.fullmatch(r"X Variable \d+", name)]
    if generated and len(generated) == len(problem.terms):  # Excel numbers unlabelled columns
        terms = {f"X Variable {number}": term for number, term in enumerate(problem.terms, 1)}
        return [terms.get(name, name) for name in table.names]
    if any(match[2] == "0" for name in table.names for match in _SPLINE_COLUMN.finditer(name)):
        return [_SPLINE_COLUMN.sub(lambda m: f"{m[1]}[{int(m[2]) + 1}]", n) for n in table.names]
    levels = {coding.column: coding.levels for coding in problem.codings.values()}
    if table.estimator.startswith("sas."):
        return [_resolve_sas_name(name, levels, table.estimator) for name in table.names]
    source = problem.source
    codes = {column: source.get_level_codes(column) if source else {} for column in levels}
    columns = set(problem.feature_columns)

    def resolve_stata_factor(factor: str) -> str:
        """`2.tier` has a code. `tier[2]`, from a log, has a label if the code has one."""
        if factor in columns:
            return factor
        if match := re.fullmatch(r"(\d+)(?:bn?|o)?\.([\w~]+)", factor):
            level, column = match.groups()
        elif match := re.fullmatch(r"_I(\w+)_(\d+)", factor) or (  # from the xi prefix
            re.fullmatch(r"([\w~]+)\[(.*)\]", factor) if table.estimator == "stata" else None
        ):
            column, level = match.groups()
        else:
            prefix, dot, column = factor.rpartition(".")
            return prefix + dot + _expand_abbreviation(column, "~", columns)
        column = _expand_abbreviation(column, "~", columns)
        labels = {f"{code:.0f}": label for label, code in codes.get(column, {}).items()}
        if factor.endswith("]") and level in levels.get(column, ()):
            labels = {}
        level = labels.get(level) or _expand_abbreviation(level, "..", levels.get(column, ()))
        return f"{column}[{level}]"

    return ["#".join(map(resolve_stata_factor, name.split("#"))) for name in table.names]


def _expand_abbreviation(text: str, marker: str, names: Collection[str]) -> str:
    """Return the only one of `names` that `text` abbreviates with `marker`, or else `text`."""
    start, found, end = text.partition(marker)
    matches = (
        [name for name in names if name.startswith(start) and name.endswith(end)] if found else []
    )
    return matches[0] if len(matches) == 1 and text not in names else text


def _resolve_sas_name(name: str, levels: dict[str, tuple[str, ...]], estimator: str) -> str:
    """SAS prints the effect `x*a*b`, and then a level for each CLASS variable in it."""
    effect, *words = name.split() or [""]
    if not words:
        return name
    columns = {column.casefold(): column for column in levels}
    factors = [columns.get(factor.casefold(), factor) for factor in effect.split("*")]
    classes = [factor for factor in factors if factor in levels]
    if not classes and estimator == sas.LOGISTIC:  # a 0/1 column would be read without its coding
        raise InputError(
            f"{name!r} has a CLASS variable, which is numeric in the data. "
            f"Give {format_option('categorical', factors[-1])}, or use C() in the formula"
        )
    # A level may contain spaces.
    combinations = product(*(levels[column] for column in classes))
    values = next((each for each in combinations if " ".join(each).split() == words), None)
    if values is None:
        return name
    level_by_column = dict(zip(classes, values, strict=True))
    return ":".join(f"{f}[{level_by_column[f]}]" if f in classes else f for f in factors)
