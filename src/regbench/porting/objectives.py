"""Express the objective that a fitted model declares as a problem, and in words."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.errors import InputError, format_option
from regbench.fitted import frameworks
from regbench.fitted.declarations import ModelDeclaration
from regbench.formatting import join_names
from regbench.inputs.design import convert_to_csr
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.porting.problems import (
    is_class_negated,
    resolve_model_kind,
    resolve_model_options,
)
from regbench.protocol import Array, Fit, Model


def names_objective(options: Mapping[str, Any]) -> bool:
    """Whether the user's `options` replace the penalty and the intercept that a model declares."""
    return "model" in options or "alpha" in options


def select_default_options(
    declaration: ModelDeclaration, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `model` and `intercept` for the problem, unless the user's `options` give them."""
    kind = resolve_model_kind(declaration, options.get("model"))
    defaults: dict[str, Any] = resolve_model_options(declaration, {"model": kind})
    defaults["model"] = declaration.find_model_kind() or kind
    if declaration.penalty and not (names_objective(options) or declaration.has_default_penalty):
        defaults["alpha"] = 1.0  # it needs the rows, so `adopt_penalty` sets the value
    # statsmodels omits the intercept unless the user adds it, so only a formula shows the intent.
    is_implicit = (
        frameworks.is_statsmodels_result(declaration.estimator) and not declaration.formula
    )
    if not (names_objective(options) or declaration.has_default_penalty or is_implicit):
        defaults["intercept"] = declaration.intercept
    return defaults


def list_model_options(model: Model) -> dict[str, Any]:
    """Return the options that name `model`."""
    is_glm = not model.family.is_least_squares
    options: dict[str, Any] = {"model": model.kind}
    if model.alpha or is_glm:
        options["alpha"] = float(f"{model.alpha:.15g}")
    if model.l1_ratio and (is_glm or model.l1_ratio < 1):
        options["l1_ratio"] = model.l1_ratio
    names = ("link", "power", "theta", "standardize")
    return options | {name: value for name in names if (value := getattr(model, name))}


def convert_penalty(declaration: ModelDeclaration, problem: Problem) -> Model | None:
    return declaration.convert_penalty(len(problem.y), problem.total_weight)


def adopt_row_values(declaration: ModelDeclaration, problem: Problem) -> Problem:
    """Add the model's weights and offset where `problem` has none, and apply its class weights."""
    for name, values in declaration.row_values.items():
        if getattr(problem, name) is not None:
            continue
        if (target := declaration.estimator.model.endog) is None:
            raise InputError(f"remove_data() deleted its {name}. Pass {format_option(name)}")
        if name == "weights" and _is_rate_form(target, values, problem.y, problem.offset):
            continue
        if name == "offset" and _is_rate_form(problem.y, problem.weights, target, values):
            continue
        if is_class_negated(declaration, problem):
            target = 1 - target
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
            # scikit-learn's SGD balances the numbers of rows, and its other solvers their weights.
            weights = None if declaration.averages_over_rows else problem.row_weights
            totals = np.bincount(is_positive, weights, minlength=2)
            class_weights = tuple(totals.sum() / (2 * totals))
        factors = np.array(class_weights)[is_positive.astype(int)]
        if not np.array_equal(problem.row_weights, factors):  # the user may have passed them
            problem = replace(problem, weights=problem.row_weights * factors)
    return problem.drop_zero_weights()


def _is_rate_form(
    rates: Array, exposures: Array | None, counts: Array, offset: Array | None
) -> bool:
    """Whether `rates`, weighted by `exposures`, are the same data as `counts` with `offset`."""
    if exposures is None or offset is None or len(rates) != len(counts):
        return False
    has_offset = np.allclose(exposures, np.exp(offset), atol=0)
    return has_offset and np.allclose(rates * exposures, counts, atol=0)


def adopt_penalty(
    declaration: ModelDeclaration, request: Request, problem: Problem, options: Mapping[str, Any]
) -> tuple[Request, Problem]:
    """Use the declared penalty, where the user's `options` do not define it."""
    declared = convert_penalty(declaration, problem)
    if "model" in options or not (declared and declared.alpha):
        return request, problem
    if "alpha" not in options and not declaration.has_default_penalty:
        request = replace(request, alpha=(declared.alpha,))
    if any(request.alpha):
        changes = list_model_options(declared)
        names = {"l1_ratio", "standardize"} & (changes.keys() - options.keys())
        request = replace(request, **{name: changes[name] for name in names})
    return request, replace(problem, model=request.list_models(problem.model)[0])


def adopt_intercept_penalty(
    declaration: ModelDeclaration, problem: Problem, fit: Fit
) -> tuple[ModelDeclaration, Problem, Fit]:
    """Express a penalised intercept as the coefficient of a constant first term."""
    from scipy import sparse

    factor = declaration.intercept_penalty
    blocks = [np.full((len(problem.y), 1), 1 / factor), problem.X]
    X = convert_to_csr(sparse.hstack(blocks)) if problem.design.is_sparse else np.hstack(blocks)
    return (
        replace(declaration, intercept=False, intercept_penalty=0.0),
        replace(problem, X=X, terms=("(constant)", *problem.terms), intercept=False),
        replace(fit, intercept=0.0, coef=np.append(fit.intercept * factor, fit.coef), stderr=None),
    )


def spans_constant(problem: Problem) -> bool:
    """Whether a combination of X's columns is 1 on every row, as a full set of indicators is."""
    ones = np.ones(len(problem.y))
    if not problem.design.fits_dense_reference:
        from scipy.sparse.linalg import lsqr

        return np.allclose(
            problem.X @ lsqr(problem.X, ones, atol=0, btol=1e-12, iter_lim=1000)[0], ones
        )
    columns = problem.design.standardize(problem.row_weights, centered=False).columns
    return np.allclose(columns @ np.linalg.lstsq(columns, ones)[0], ones, rtol=1e-9)


def describe_family_parameter(model: Model) -> str:
    """Return the power or θ as a phrase; for a family with neither, the link."""
    if not (name := model.family.parameter_name):
        return f"the {model.family.link} link"
    return "an estimated theta" if model.estimates_theta else f"{name} {model.family.parameter:.6g}"


def describe_objective(declaration: ModelDeclaration, problem: Problem, is_split: bool) -> str:
    """Return the declared objective as a phrase. `is_split` is True for a pipeline's columns."""
    if (model := convert_penalty(declaration, problem)) is None:
        return ""
    is_named_by_penalty = model.family.is_least_squares and model.alpha
    class_weights = "balanced class weights" if declaration.class_weights == "balanced" else ""
    details = {
        describe_family_parameter(model): model.family.parameter_name,
        f"alpha {model.alpha:.6g}": model.alpha,
        f"l1_ratio {model.l1_ratio:.6g}": "l1_ratio" in list_model_options(model),
        "standardised columns": model.standardize,
        "no intercept": not declaration.intercept,
        "a penalised intercept": declaration.intercept_penalty,
        class_weights or "class weights": declaration.class_weights,
        "weights": "weights" in declaration.row_values,
        "an offset": "offset" in declaration.row_values,
    }
    text = model.kind if is_named_by_penalty else model.family.label
    if present := [detail for detail, is_present in details.items() if is_present]:
        text += f" with {join_names(present)}"
    return text + (f", on the pipeline's {len(problem.terms)} transformed column(s)" * is_split)
