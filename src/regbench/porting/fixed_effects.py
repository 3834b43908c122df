"""Judge a pyfixest or `PanelOLS` result, on the effects, clusters and weights that it records."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from regbench.errors import InputError
from regbench.evaluation.absorbed_conventions import drop_singletons
from regbench.fitted import fixed_effects
from regbench.fitted.fixed_effects import EffectsResult
from regbench.inputs.problem import Problem
from regbench.porting.mismatches import find_data_difference
from regbench.porting.model_inputs import TERM_OPTIONS, load_problem
from regbench.porting.problems import map_terms, resolve_model_options
from regbench.reference.absorbed import get_codes
from regbench.results.schema import RunResults
from regbench.runner.verification import judge_answer

_UNJUDGED = ("t statistics", "p-values", "confidence intervals", "predictions")


def judge_effects_result(model: Any, X: Any, options: Mapping[str, Any]) -> RunResults:
    """Build the terms from X by the model's formula. Failing that, use the columns that it kept."""
    name, result = fixed_effects.get_estimator_name(model), fixed_effects.read_effects_result(model)
    target, _, terms = str(result.declaration.formula).partition("~")
    if terms:
        try:
            return _judge_result(name, result, X, options)
        except InputError:  # such as for i(year, treated), or the effect firm:year
            if result.columns is None or not hasattr(X, "iloc") or TERM_OPTIONS & options.keys():
                raise
    terms = " + ".join(f"`{t}`" for t in result.estimates.index if t != fixed_effects.INTERCEPT)
    result = replace(result, declaration=replace(result.declaration, formula=f"{target}~{terms}"))
    return _judge_result(name, result, _join_columns(X, result.columns), options)


def _join_columns(X: Any, columns: Any) -> Any:
    """Add those of `columns` that X lacks: by entity and time in a panel, and else by position."""
    if not hasattr(X, "iloc"):
        raise InputError(f"X is a {type(X).__name__}; expected the pandas DataFrame of the fit")
    levels = list(columns.index.names)
    index = X.set_index(levels).index if {*levels} <= {*X.columns} else X.index
    if index.nlevels == len(levels) > 1:
        columns = columns if index.equals(columns.index) else columns.reindex(index)
    elif len(X) != len(columns):
        raise InputError(f"it was fitted to {len(columns):,} rows, and X has {len(X):,}")
    return X.assign(**{k: values.to_numpy() for k, values in columns.items() if k not in X.columns})


def _judge_result(
    name: str, result: EffectsResult, X: Any, options: Mapping[str, Any]
) -> RunResults:
    declaration = result.declaration
    defaults = {option: value for option, value in result.options.items() if value}
    if not declaration.cov_type == options.get("cov_type", "cluster") == "cluster":
        defaults.pop("cluster", None)
    if "absorb" not in defaults:
        defaults["intercept"] = declaration.intercept
    elif "|" in options.get("formula", ""):
        del defaults["absorb"]
    defaults |= resolve_model_options(declaration, options)
    request, problem = load_problem(declaration, {**defaults, **options, "X": X})
    mapping = map_terms(problem, list(result.estimates.index))
    fit = result.convert_fit(mapping, problem.intercept)
    fit = replace(fit, method="fitted elsewhere, and judged as it is")
    arguments = request, problem, name, request.dtype, fit
    judge_fit = partial(judge_answer, *arguments, declared_cov_type=declaration.cov_type)
    run = judge_fit()
    if run.exit_status and _is_row_count_expected(declaration.row_count, problem):
        declaration = replace(declaration, row_count=None)
    if cause := find_data_difference(declaration, problem, run.problems[0].results[0]):
        run = judge_fit(declared_cause=cause)
    (problem_result,) = run.problems
    results = tuple(replace(r, unjudged=(*r.unjudged, *_UNJUDGED)) for r in problem_result.results)
    return replace(run, problems=(replace(problem_result, results=results),))


def _is_row_count_expected(row_count: int | None, problem: Problem) -> bool:
    """A library may omit singletons and perfectly predicted rows, which do not affect a slope."""
    if row_count is None or problem.absorbed is None or row_count > len(problem.y):
        return False
    if not problem.model.family.is_least_squares:  # a level of zero counts is predicted perfectly
        totals = [np.bincount(codes, problem.y)[codes] for codes in get_codes(problem).T]
        problem = problem.select_rows(np.flatnonzero(np.all(totals, axis=0)))
    return row_count >= len(drop_singletons(problem).y)
