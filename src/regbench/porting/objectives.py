"""Express the objective that a fitted model declares as a problem, and in words."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.errors import InputError, format_option
from regbench.fitted import frameworks
from regbench.fitted.declarations import ModelDeclaration
from regbench.formatting import join_names
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.porting.problems import (
    NoReferenceError,
    is_class_negated,
    resolve_model_kind,
    resolve_model_options,
)
from regbench.protocol import Model


def names_objective(options: Mapping[str, Any]) -> bool:
    """Whether the user's `options` replace the penalty and the intercept that a model declares."""
    return "model" in options or "alpha" in options


def select_default_options(
    declaration: ModelDeclaration, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `model` and `intercept` for the problem, unless the user's `options` give them."""
    kind = resolve_model_kind(declaration, options.get("model"))
    declared_kind = declaration.find_model_kind()
    if declaration.penalty and declaration.family and not declared_kind:
        raise NoReferenceError(f"{declaration.family.label} with an L1 penalty has no reference")
    defaults: dict[str, Any] = resolve_model_options(declaration, options)
    defaults["model"] = declared_kind or kind
    # statsmodels omits the intercept unless the user adds it, so only a formula shows the intent.
    is_implicit = (
        frameworks.is_statsmodels_result(declaration.estimator) and not declaration.formula
    )
    if not (names_objective(options) or declaration.has_default_penalty or is_implicit):
        defaults["intercept"] = declaration.intercept
    return defaults


def convert_penalty(declaration: ModelDeclaration, problem: Problem) -> Model | None:
    return declaration.convert_penalty(len(problem.y), problem.total_weight)


def adopt_row_values(declaration: ModelDeclaration, problem: Problem) -> Problem:
    """Add the model's weights and offset where `problem` has none, and apply its class weights."""
    for name, values in declaration.row_values.items():
        if getattr(problem, name) is not None:
            continue
        if (target := declaration.estimator.model.endog) is None:
            raise InputError(f"remove_data() deleted its {name}. Pass {format_option(name)}")
        is_permuted = np.array_equal(np.sort(target), np.sort(problem.y))
        if len(values) != len(problem.y) or (is_permuted and (target != problem.y).any()):
            raise InputError(
                f"X does not have the {len(values):,} rows of the fit in their order, so the "
                f"model's {name} cannot be applied. Pass those rows, or {format_option(name)}"
            )
        changes: dict[str, Any] = {name: values.astype(float)}
        problem = replace(problem, **changes)
    if class_weights := declaration.class_weights:
        is_positive = (problem.y == 1) != is_class_negated(declaration, problem)
        if class_weights == "balanced":
            totals = np.bincount(is_positive, problem.row_weights, minlength=2)
            class_weights = tuple(problem.total_weight / (2 * totals))
        factors = np.array(class_weights)[is_positive.astype(int)]
        if not np.array_equal(problem.row_weights, factors):  # the user may have passed them
            problem = replace(problem, weights=problem.row_weights * factors)
    return problem.drop_zero_weights()


def adopt_penalty(
    declaration: ModelDeclaration, request: Request, problem: Problem, options: Mapping[str, Any]
) -> tuple[Request, Problem]:
    """Use the declared alpha and l1_ratio, where the user's `options` do not define them."""
    declared = convert_penalty(declaration, problem)
    if "model" in options or not (declared and declared.alpha):
        return request, problem
    is_kept = "alpha" in options or declaration.has_default_penalty
    alpha = problem.model.alpha if is_kept else declared.alpha
    if 0 < request.preset.default_penalty.l1_ratio < 1 and request.l1_ratio is None:
        request = replace(request, l1_ratio=declared.l1_ratio)
    l1_ratio = problem.model.l1_ratio if request.l1_ratio is None else request.l1_ratio
    request = replace(request, alpha=request.alpha if is_kept else (alpha,))
    return request, replace(problem, model=Model(request.model, alpha, l1_ratio))


def spans_constant(problem: Problem) -> bool:
    """Whether a combination of X's columns is 1 on every row, as a full set of indicators is."""
    columns = problem.design.standardize(problem.row_weights, centered=False).columns
    ones = np.ones(len(columns))
    return np.allclose(columns @ np.linalg.lstsq(columns, ones)[0], ones, rtol=1e-9)


def describe_objective(declaration: ModelDeclaration, problem: Problem, is_split: bool) -> str:
    """Return the declared objective as a phrase. `is_split` is True for a pipeline's columns."""
    if (model := convert_penalty(declaration, problem)) is None:
        return ""
    is_named_by_penalty = model.family.is_least_squares and model.alpha
    class_weights = "balanced class weights" if declaration.class_weights == "balanced" else ""
    details = {
        f"alpha {model.alpha:.6g}": model.alpha,
        f"l1_ratio {model.l1_ratio:.6g}": 0 < model.l1_ratio < 1,
        "no intercept": not declaration.intercept,
        "a penalised intercept": declaration.penalizes_intercept,
        class_weights or "class weights": declaration.class_weights,
        "weights": "weights" in declaration.row_values,
        "an offset": "offset" in declaration.row_values,
    }
    text = model.kind if is_named_by_penalty else model.family.label
    if present := [detail for detail, is_present in details.items() if is_present]:
        text += f" with {join_names(present)}"
    return text + (f", on the pipeline's {len(problem.terms)} transformed column(s)" * is_split)
