"""Load the data with a statsmodels result's formula, as statsmodels itself evaluates it.

regbench's parser follows R, so it lacks some of patsy's functions and gives others, such as
`scale`, another meaning. Its terms are used only where they equal statsmodels' own.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from regbench.arrays import convert_to_pandas
from regbench.errors import InputError
from regbench.fitted import frameworks
from regbench.fitted.declarations import ModelDeclaration
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.porting.problems import map_terms
from regbench.protocol import Array

type Loader = Callable[..., tuple[Request, Problem]]

_COLUMN_RTOL = 1e-10  # of a column's largest magnitude; the two libraries round differently
_QUOTED_NAME = "`[^`]+`"
_UNAMBIGUOUS_CALL = r"\b(C|np\.log|np\.sqrt)\(\w+\)"  # not worth building the design twice
_METHOD_CALL = r"(?<!\bnp)\.\w+\("  # such as x.shift(1), which depends on other rows


def load_with_formula(
    declaration: ModelDeclaration, arguments: Mapping[str, Any], load: Loader
) -> tuple[Request, Problem]:
    """Call `load(**arguments)` with the model's formula, or without it if X cannot evaluate it."""
    result, formula = declaration.estimator, str(declaration.formula)
    if frameworks.is_statsmodels_result(result):  # the parser rejects patsy's synonym of scale
        formula = re.sub(rf"({_QUOTED_NAME})|\bscale\(", lambda m: m[1] or "standardize(", formula)
    target, _, terms = (part.strip() for part in formula.rpartition("~"))
    target = re.sub(r"^C\((\w+)\)$", r"\1", target)  # a binary target is a category already
    is_rate = "/" in target and declaration.family_name == "poisson"
    if is_rate and {"y", "offset"} <= arguments.keys():  # y is then the count
        target = ""
    load_terms = partial(_load_terms, load, declaration.target_mean)
    parsed = load_terms(arguments, target, terms)
    if parsed and _is_plain(formula) and _has_declared_shape(parsed[1], declaration):
        return parsed
    built = None
    if (design := _build_design(result, arguments["X"])) is not None:
        built = load_terms(*_insert_built_columns(result, design, target, arguments))
    if built and not (parsed and _has_same_columns(parsed[1], built[1], design)):
        return built
    if parsed:
        return parsed
    return _load_without_formula(arguments, target, terms, load)


def _is_plain(formula: str) -> bool:
    """Whether `formula` is a sum of columns with an intercept, which every library reads alike."""
    terms = re.split(r"[~+]", re.sub(f"{_QUOTED_NAME}|{_UNAMBIGUOUS_CALL}", "x", formula))
    return all(term.strip().isidentifier() for term in terms)


def _has_declared_shape(problem: Problem, declaration: ModelDeclaration) -> bool:
    """Whether `problem` has a statsmodels result's numbers of rows and coefficients.

    They differ if regbench read a text column as numbers, or a level `NA` as missing.
    """
    if not frameworks.is_statsmodels_result(result := declaration.estimator):
        return True
    expected = declaration.row_count, frameworks.count_statsmodels_coefficients(result)
    return (len(problem.y), len(problem.terms) + problem.intercept) == expected


def _has_call(expression: str) -> bool:
    return "(" in re.sub(_QUOTED_NAME, "", expression)


def _reads_column(expression: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", expression))


def _is_target_expression(target: str, arguments: Mapping[str, Any]) -> bool:
    """Whether `target` calls a function, and y is omitted or names a column that it reads."""
    y = arguments.get("y")
    return _has_call(target) and (y is None or (isinstance(y, str) and _reads_column(target, y)))


def _load_without_formula(
    arguments: Mapping[str, Any], target: str, terms: str, load: Loader
) -> tuple[Request, Problem]:
    """X is the design matrix, or a file whose columns the formula may only reparametrise."""
    is_file = isinstance(arguments["X"], str | os.PathLike)
    if _is_target_expression(target, arguments):
        raise InputError(f"Cannot evaluate the formula's target, {target}. Pass its values as y.")
    if is_file and re.search(_METHOD_CALL, terms):
        raise InputError(f"Cannot evaluate {terms} on a file. Pass the data frame of the fit as X.")
    arguments = {"y": target.strip("`"), **arguments}
    request, problem = load(**arguments)
    features = [name for name in problem.feature_columns if _reads_column(terms, name)]
    return load(**arguments, features=features) if is_file and features else (request, problem)


def uses_batch_statistic(declaration: ModelDeclaration, X: Any) -> bool:
    """Whether a term depends on later rows, as `I(x - x.mean())` does and a lag does not."""
    calls = re.sub(_UNAMBIGUOUS_CALL, "", str(declaration.formula).rpartition("~")[2])
    if not _has_call(calls) or not hasattr(X, "columns"):
        return False
    # In sorted rows, every prefix has the minimum or the maximum, so both orders are tried.
    return any(_depends_on_later_rows(declaration.estimator, rows) for rows in (X, X[::-1]))


def _depends_on_later_rows(result: Any, X: Any) -> bool:
    design = _build_design(result, X)
    prefixes = (_build_design(result, X[:count]) for count in (1, 3, len(X) // 2))
    return design is not None and any(
        not _are_columns_equal(prefix.to_numpy(), design[: len(prefix)].to_numpy())
        for prefix in prefixes
        if prefix is not None
    )


def _load_terms(
    load: Loader, target_mean: float | None, arguments: Mapping[str, Any], target: str, terms: str
) -> tuple[Request, Problem] | None:
    """Load `target ~ terms`, or return None. A given y may have another name than `target`.

    For log(y), a Series named y may hold either values: the nearer mean shows which.
    """
    is_implied = "y" not in arguments or _is_target_expression(target, arguments)
    candidates = []
    for left_side in [target] if is_implied else [target, ""]:
        with suppress(InputError):
            candidates.append(load(**arguments, formula=f"{left_side} ~ {terms}"))
            if not _has_call(target) or target_mean is None:
                break
    return min(candidates, key=lambda c: abs(c[1].y.mean() - (target_mean or 0)), default=None)


def _build_design(result: Any, X: Any) -> Any:
    """Return statsmodels' columns for a data frame, with NaN in the rows it omits; else None."""
    with suppress(Exception):  # X is no data frame, or lacks a column
        import pandas as pd

        rows = convert_to_pandas(X)  # a Series from the calling scope is aligned by the index
        rows = rows if rows.index.is_unique else rows.reset_index(drop=True)
        values = result._transform_predict_exog(rows)[0]
        return pd.DataFrame(values, columns=result.model.exog_names[: values.shape[1]])
    return None


def _find_target_values(result: Any, X: Any, target: str) -> Array | None:
    """Return statsmodels' values of the expression `target`, if X has the rows that it read."""
    with suppress(Exception):  # the index has duplicates, or `remove_data` was called
        data = result.model.data
        names = [name for name in data.frame.columns if _reads_column(target, str(name))]
        if data.frame.reindex(X.index)[names].equals(X[names]):
            return np.asarray(data.orig_endog.reindex(X.index), float).reshape(len(X))
    return None


def _insert_built_columns(
    result: Any, design: Any, target: str, arguments: Mapping[str, Any]
) -> tuple[Mapping[str, Any], str, str]:
    """Return `arguments` with statsmodels' columns in X, and the two sides of their formula."""
    X = convert_to_pandas(arguments["X"])
    columns = {name: design[name].to_numpy() for name in design if name != "Intercept"}
    terms = " + ".join(["1" if "Intercept" in design else "0", *(f"`{name}`" for name in columns)])
    values = _find_target_values(result, X, target)
    if values is not None and _is_target_expression(target, arguments):
        name = target.replace("`", "")
        columns[name], target = values, f"`{name}`"
        arguments = {option: value for option, value in arguments.items() if option != "y"}
    return {**arguments, "X": X.assign(**columns)}, target, terms


def _has_same_columns(parsed: Problem, built: Problem, design: Any) -> bool:
    """Whether `parsed` has the rows and the target of `built`, and gives the same `design`."""
    has_same_rows = np.array_equal(parsed.source_row_numbers, built.source_row_numbers)
    if not has_same_rows or len(parsed.terms) + parsed.intercept != design.shape[1]:
        return False
    try:
        mapping = map_terms(parsed, list(design.columns))
    except InputError:
        return False
    actual = np.column_stack([mapping.convert_rows(mapping.X), parsed.y])
    expected = np.column_stack([design.to_numpy()[built.source_row_numbers - 1], built.y])
    return _are_columns_equal(actual, expected)


def _are_columns_equal(actual: Array, expected: Array) -> bool:
    """Compare the cells that neither array lacks."""
    scales = np.abs(np.nan_to_num(expected)).max(axis=0, initial=0)
    return not (np.abs(actual - expected) > _COLUMN_RTOL * scales).any()
