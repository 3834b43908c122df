"""Build the problem on a fitted model's own columns: a pipeline's, a formula's or its coding's."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.api import build_problem
from regbench.arrays import convert_to_pandas, is_sparse
from regbench.errors import InputError
from regbench.execution.problem_description import build_term_structure
from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.pipelines import has_vectorizer, split_pipeline
from regbench.fitted.term_mapping import map_by_name
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.porting.formulas import load_with_formula
from regbench.porting.problems import adopt_cov_type, load_single_problem
from regbench.protocol import MAX_TERMS
from regbench.runner.pipelines import build_term_names

TERM_OPTIONS = {"formula", "features", "categorical"}


def transform_arguments(model: Any, X: Any, options: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return `options`, which include X and y, for the input of a pipeline's final estimator.

    Return None if `model` is no pipeline, X is a file, or `options` name terms or no target.
    """
    if isinstance(X, str | os.PathLike) or TERM_OPTIONS & options.keys() or "y" not in options:
        return None
    if (split := split_pipeline(model, X)) is None:
        return None
    estimator, values, names = split
    if not hasattr(estimator, "feature_names_in_"):  # otherwise it is read by those names
        names = list(build_term_names(values, names, not options.get("points")))
    columns = {  # the transformed frame lacks the columns that these options name
        name: X[options[name]]
        for name in ("y", "weights", "offset", "cluster")
        if isinstance(options.get(name), str) and options[name] in getattr(X, "columns", ())
    }
    if is_sparse(values):
        return {**options, **columns, "X": values, "term_names": names}
    import pandas as pd

    frame = pd.DataFrame(values, X.index if hasattr(X, "iloc") else None, names)
    return {**options, **columns, "X": frame, "features": names}


def requires_penalty(model: Any, X: Any) -> bool:
    """Whether the estimator's input `X` is text or wide, where a default penalty is intended."""
    return is_sparse(X) and (has_vectorizer(model) or X.shape[1] > min(X.shape[0], MAX_TERMS))


def convert_binomial_counts(
    declaration: ModelDeclaration, options: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Replace a `y` of (successes, failures) by proportions. The trials multiply any `weights`."""
    is_binomial = declaration.family_name == "binomial" and declaration.row_count  # statsmodels
    if not is_binomial or np.shape(options.get("y", ()))[1:] != (2,):
        return options
    counts = np.asarray(options["y"], float)
    trials = counts.sum(axis=1)
    adopts_weights = "weights" in declaration.row_values and "weights" not in options
    weights = {} if adopts_weights else {"weights": options.get("weights", 1) * trials}
    return {**options, "y": counts[:, 0] / trials, **weights}


def convert_class_labels(
    declaration: ModelDeclaration, X: Any, options: Mapping[str, Any]
) -> tuple[Any, Mapping[str, Any]]:
    """Make y categorical if the classifier's two labels are numbers such as 1 and 2."""
    label, y = declaration.positive_class or "", options.get("y", ())
    if declaration.formula or not re.fullmatch(r"-?\d+(\.\d+)?", label):
        return X, options
    if float(label) == 1 and getattr(declaration.estimator, "classes_", [0])[0] in (0, -1):
        return X, options
    if np.shape(y)[1:] == (1,):
        y = y.iloc[:, 0] if hasattr(y, "iloc") else np.ravel(y)
    import pandas as pd

    name = y if isinstance(y, str) else getattr(y, "name", "y")
    # Naming only the target in `categorical` describes no term.
    others = {k: v for k, v in options.items() if k != "categorical" or {*np.ravel(v)} != {name}}
    if isinstance(y, str) and y in getattr(X, "columns", ()):
        return convert_to_pandas(X).astype({y: "category"}), others
    if np.ndim(y) != 1 or not len(y):
        return X, options
    if not isinstance(y, pd.Series):
        y = pd.Series(np.asarray(y), X.index if hasattr(X, "iloc") and len(X) == len(y) else None)
    return X, {**others, "y": y.astype("category")}


def load_problem(
    declaration: ModelDeclaration, arguments: Mapping[str, Any]
) -> tuple[Request, Problem]:
    """Load the data with the model's formula, if the user names no terms."""

    def load_with_options(X: Any, y: Any = None, **options: Any) -> tuple[Request, Problem]:
        names = options.pop("term_names", None)  # of a sparse X, whose own are x0, x1, ...
        request, problem = build_problem(X, y, options.pop("weights", None), options)
        if problem and names:
            problem = replace(problem, terms=tuple(names[int(term[1:])] for term in problem.terms))
        request = adopt_cov_type(declaration, request)
        return request, load_single_problem(request, problem)

    if declaration.formula and not TERM_OPTIONS & arguments.keys():
        return load_with_formula(declaration, arguments, load_with_options)
    return load_with_options(**arguments)


def iter_features_with_indexes(request: Request, problem: Problem) -> Iterator[list[str]]:
    """Yield the default features with the omitted columns of distinct integers: all, then each.

    Those are omitted by name, as `instant` or `id` is, but a model may use one as a trend.
    """
    selection = request.selection
    if selection.features or selection.formula or problem.design.is_sparse:
        return
    frame, defaults = problem.to_source_frame(all_columns=True), problem.feature_columns
    used = {*defaults, problem.target, selection.weights, selection.offset}
    indexes = [
        str(label)
        for label, values in frame.select_dtypes("number").items()
        if str(label) not in used and values.is_unique and (values % 1 == 0).all()
    ]
    subsets = [[name] for name in indexes]
    for added in [indexes, *subsets] if len(indexes) > 1 else subsets:
        yield [name for name in map(str, frame.columns) if name in (*defaults, *added)]


def recode_terms(declaration: ModelDeclaration, problem: Problem) -> Problem:
    """Return `problem` in the estimator's coding, if that is part of its objective and differs."""
    estimator = declaration.estimator
    names = getattr(estimator, "feature_names_", getattr(estimator, "feature_names_in_", None))
    depends_on_coding = declaration.penalty or declaration.intercept is False
    names = [] if names is None else [str(name) for name in names]
    if not (names and depends_on_coding) or set(names) == set(problem.terms):
        return problem
    try:
        mapping = map_by_name(problem.X, build_term_structure(problem), names)
    except InputError:  # reading the model then reports the terms, or maps them by position
        return problem
    X = mapping.convert_rows(mapping.X)
    return replace(problem, X=X, terms=tuple(names), term_factors={}, codings={})
