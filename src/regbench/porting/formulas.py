"""Load the data with a statsmodels result's formula, as statsmodels itself evaluates it.

regbench's parser follows R, so it lacks some of patsy's functions and gives others, such as
`scale`, another meaning. Its terms are used only where they equal statsmodels' own.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from regbench.errors import InputError
from regbench.fitted.declarations import ModelDeclaration
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.porting.problems import map_terms
from regbench.protocol import Array

type Loader = Callable[..., tuple[Request, Problem]]

_COLUMN_RTOL = 1e-10  # of a column's largest magnitude; the two libraries round differently
_UNAMBIGUOUS_CALL = r"\b(C|np\.log|np\.sqrt)\(\w+\)"  # not worth building the design twice
_METHOD_CALL = r"(?<!\bnp)\.\w+\("  # such as x.shift(1), which depends on other rows


def load_with_formula(
    declaration: ModelDeclaration, arguments: Mapping[str, Any], load: Loader
) -> tuple[Request, Problem]:
    """Call `load(**arguments)` with the model's formula. If X has other columns, omit that."""
    result, formula = declaration.estimator, str(declaration.formula)
    target, _, terms = (part.strip() for part in formula.rpartition("~"))
    parsed = next(_iter_problems(load, arguments, target, terms), None)
    if parsed and "(" not in re.sub(_UNAMBIGUOUS_CALL, "", formula):
        return parsed
    built = None
    if (design := _build_design(result, arguments["X"])) is not None:
        built = _load_built_columns(result, design, target, arguments, load)
    if built and not (parsed and _has_same_columns(parsed[1], built[1], design)):
        return built
    if parsed:
        return parsed
    return _load_without_formula(arguments, target, terms, load)


def _is_target_expression(target: str, arguments: Mapping[str, Any]) -> bool:
    """Whether `target` calls a function, and y is omitted or names a column that it reads."""
    y = arguments.get("y", "")
    return "(" in target and isinstance(y, str) and y in target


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
    features = [
        name for name in problem.feature_columns if re.search(rf"\b{re.escape(name)}\b", terms)
    ]
    return load(**arguments, features=features) if is_file and features else (request, problem)


def uses_batch_statistic(declaration: ModelDeclaration, X: Any) -> bool:
    """Whether a term depends on later rows, as `I(x - x.mean())` does and a lag does not."""
    if "." not in (declaration.formula or "") or not hasattr(X, "columns"):
        return False
    design = _build_design(declaration.estimator, X)
    prefixes = (_build_design(declaration.estimator, X[:count]) for count in (3, len(X) // 2))
    return design is not None and any(
        not _are_columns_equal(prefix.to_numpy(), design[: len(prefix)].to_numpy())
        for prefix in prefixes
        if prefix is not None
    )


def _iter_problems(
    load: Loader, arguments: Mapping[str, Any], target: str, terms: str
) -> Iterator[tuple[Request, Problem]]:
    """If y is given, it need not have the name that the formula gives it."""
    for left_side in [target, ""] if "y" in arguments else [target]:
        with suppress(InputError):
            yield load(**arguments, formula=f"{left_side} ~ {terms}")


def _build_design(result: Any, X: Any) -> Any:
    """Return statsmodels' columns for a data frame, with NaN in the rows it omits; else None."""
    with suppress(Exception):  # X is no data frame, or lacks a column
        import pandas as pd

        rows = (X.to_pandas() if hasattr(X, "to_pandas") else X).reset_index(drop=True)
        values = result._transform_predict_exog(rows)[0]
        return pd.DataFrame(values, columns=result.model.exog_names[: values.shape[1]])
    return None


def _find_target_values(result: Any, X: Any, target: str) -> Array | None:
    """Return the fitted values of the expression `target`, if X has the rows that it read."""
    with suppress(Exception):  # the index has duplicates, or `remove_data` was called
        data = result.model.data
        names = [name for name in data.frame.columns if str(name) in target]
        if data.frame.reindex(X.index)[names].equals(X[names]):
            return np.asarray(data.orig_endog.reindex(X.index), float).reshape(len(X))
    return None


def _load_built_columns(
    result: Any, design: Any, target: str, arguments: Mapping[str, Any], load: Loader
) -> tuple[Request, Problem] | None:
    X = arguments["X"]
    columns = {name: design[name].to_numpy() for name in design if name != "Intercept"}
    terms = " + ".join(f"`{name}`" for name in columns)
    values = _find_target_values(result, X, target)
    if values is not None and _is_target_expression(target, arguments):
        name = target.replace("`", "")
        columns[name], target = values, f"`{name}`"
        arguments = {option: value for option, value in arguments.items() if option != "y"}
    frame = (X.to_pandas() if hasattr(X, "to_pandas") else X).assign(**columns)
    return next(_iter_problems(load, {**arguments, "X": frame}, target, terms), None)


def _has_same_columns(parsed: Problem, built: Problem, design: Any) -> bool:
    """Whether `parsed` has the rows and the target of `built`, and gives the same `design`."""
    if not np.array_equal(parsed.source_row_numbers, built.source_row_numbers):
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
