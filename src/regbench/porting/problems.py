"""The one problem that an existing model is judged on."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.errors import InputError, format_option
from regbench.execution.problem_description import build_term_structure
from regbench.families import FAMILIES
from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.term_mapping import TermMapping, UnmatchedTermsError, map_by_name
from regbench.formatting import join_names
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import MODEL_PRESETS, Fit
from regbench.reference.absorbed import concentrate_effects
from regbench.runner.cases import plan_cases
from regbench.runner.verification import ADOPTABLE_COV_TYPES

_PARAMETER_RTOL = 1e-3  # a summary prints a rounded power or θ


class NoReferenceError(InputError):
    """The model declares an objective that regbench cannot solve."""


def resolve_model_kind(declaration: ModelDeclaration, requested_kind: str | None) -> str | None:
    """Return the model to judge against. Raise `InputError` if the two sources conflict."""
    name, link, family = declaration.family_name, declaration.link, declaration.family
    if declaration.unsupported:
        raise NoReferenceError(f"the objective of {declaration.unsupported} has no reference")
    if name is None:
        return requested_kind
    description = f"the model has family {name}{f' and link {link}' if link else ''}"
    if family is None:
        labels = [each.label for each in FAMILIES]
        raise NoReferenceError(f"{description}; regbench judges {join_names(labels, len(labels))}")
    kinds = declaration.list_model_kinds()
    if requested_kind and requested_kind not in kinds:
        option = format_option("model", requested_kind)
        raise InputError(f"{description}, but the request has {option}")
    return requested_kind or (None if family.is_least_squares else kinds[0])


def resolve_model_options(
    declaration: ModelDeclaration, options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the declared `model`, `link` and `power` or `theta` that `options` do not give.

    Raises `InputError` if `options` give another value.
    """
    kind, family = resolve_model_kind(declaration, options.get("model")), declaration.family
    if not (kind and family and declaration.family_name):
        return {}
    declared: dict[str, Any] = {"model": kind}
    if declaration.link and (options.get("link") or family != MODEL_PRESETS[kind].family):
        declared["link"] = family.link
    if family.parameter_name and declaration.family_parameter is not None:
        declared[family.parameter_name] = declaration.family_parameter
    for name, value in declared.items():
        given = options.get(name) or value
        is_number = not isinstance(value, str)
        if not (
            math.isclose(given, value, rel_tol=_PARAMETER_RTOL) if is_number else given == value
        ):
            option = format_option(name, given)
            raise InputError(f"the model has {name} {value}, but the request has {option}")
    return {name: value for name, value in declared.items() if not options.get(name)}


def adopt_cov_type(declaration: ModelDeclaration, request: Request) -> Request:
    """Use the model's robust covariance type, unless the request names one."""
    if declaration.cov_type in ADOPTABLE_COV_TYPES and not request.names_cov_type:
        return replace(request, cov_type=declaration.cov_type)
    return request


def is_class_negated(declaration: ModelDeclaration, problem: Problem) -> bool:
    """Whether the model declares the log-odds of the problem's class 0."""
    if declaration.positive_class is None or not problem.model.family.is_binary:
        return False
    if problem.source is None:
        return _is_same_label(declaration.positive_class, 0)
    labels = problem.to_source_frame(all_columns=True).get(problem.target)
    negative_class = False if labels is None else labels.iloc[int(problem.y.argmin())]
    return _is_same_label(declaration.positive_class, negative_class)


def _is_same_label(*labels: Any) -> bool:
    """A column of floats holds the label 0 as 0.0, and one of Booleans as False."""
    texts = (str(label).strip().removesuffix(".0") for label in labels)
    return len({{"False": "0", "True": "1"}.get(text, text) for text in texts}) == 1


def encode_positive_class(
    declaration: ModelDeclaration, problem: Problem, y: Any
) -> ModelDeclaration:
    """Express the positive class as 0 or 1 if `problem`, being sparse, lacks the labels in `y`."""
    if problem.source is not None or declaration.positive_class is None or not np.ndim(y):
        return declaration
    label = np.ravel(y)[problem.source_row_numbers[problem.y.argmin()] - 1]
    is_negated = _is_same_label(declaration.positive_class, label)
    return replace(declaration, positive_class="0" if is_negated else "1")


def adopt_positive_class(
    declaration: ModelDeclaration, problem: Problem
) -> tuple[ModelDeclaration, Problem]:
    """Exchange the problem's classes if negating the model would give another objective."""
    is_symmetric = problem.model.family.link != "cloglog" and problem.offset is None
    if is_symmetric or not is_class_negated(declaration, problem):
        return declaration, problem
    note = f"The model's positive class is {declaration.positive_class!r}, so that is used."
    problem = replace(problem, y=1 - problem.y, notes=(*problem.notes, note))
    return replace(declaration, positive_class=None), problem


def align_positive_class(
    declaration: ModelDeclaration, fit: Fit, problem: Problem
) -> tuple[Fit, list[str]]:
    """Negate `fit`, with a note, if its positive class is the problem's class 0."""
    if not is_class_negated(declaration, problem):
        return fit, []
    note = (
        f"The model's positive class is {declaration.positive_class!r}, so its signs are reversed."
    )
    return replace(fit, intercept=-fit.intercept, coef=np.negative(fit.coef)), [note]


def is_alpha_dispersion(problem: Problem) -> bool:
    """Whether a table's row `alpha` is the negative binomial's 1 / θ, and not a term."""
    return problem.model.family.parameter_name == "theta" and "alpha" not in problem.terms


def map_terms(problem: Problem, names: Sequence[str]) -> TermMapping:
    """Like `map_by_name`. With fixed effects, `names` may omit the terms that they absorb."""
    X, structure = problem.design.to_dense(), build_term_structure(problem)
    if problem.absorbed is None:
        return map_by_name(X, structure, names)
    structure = replace(structure, has_intercept=True)
    try:
        return map_by_name(X, structure, names)
    except UnmatchedTermsError:  # the projection costs as much as the reference
        return map_by_name(X, structure, names, concentrate_effects(problem).problem.X)


def load_single_problem(request: Request, problem: Problem | None = None) -> Problem:
    """Return the request's problem with its model set, and refuse options that need a refit."""
    if request.cv or len(request.alpha) > 1:
        raise InputError(
            f"A fitted model cannot be cross-validated: give one {format_option('alpha')} value, "
            f"and no {format_option('cv')}."
        )
    if request.backend:
        raise InputError("--coefficients fits nothing, so it cannot be combined with --backend.")
    if request.dtype == "all":
        options = [format_option("dtype", dtype) for dtype in ("float64", "float32")]
        raise InputError(f"A fitted model has one precision: give {' or '.join(options)}.")
    cases = plan_cases(replace(request, threads=()), problem)
    if len(cases) > 1:
        raise InputError(
            f"A fitted model is judged on the one dataset that it was fitted to, and the request "
            f"has {len(cases)}."
        )
    return cases[0].load_problem()
