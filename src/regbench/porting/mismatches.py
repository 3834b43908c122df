"""How the objective and the columns that a model declares differ from the requested ones."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.errors import InputError, format_option
from regbench.evaluation.diagnosis.cause import Cause
from regbench.fitted import frameworks
from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.extraction import is_read_by_position
from regbench.fitted.identification import identify_estimator
from regbench.formatting import join_names, join_quoted_names
from regbench.inputs.problem import Problem
from regbench.penalties import convert_to_parameters
from regbench.porting.objectives import (
    convert_penalty,
    describe_family_parameter,
    list_model_options,
    spans_constant,
)
from regbench.protocol import DEFAULT_TOLERANCES, Array, Model
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import FAILING_VERDICTS, Result, RunResults, Verdict

_ALPHA_RTOL = 1e-5  # the headline shows six digits of alpha, which the user may copy
_OBJECTIVE_OPTIONS = ("alpha", "l1_ratio", "link", "power", "theta", "standardize")
_MEAN_RTOL = 1e-6  # of the largest magnitude; it allows a copy in float32
_MAX_ROUNDING_DISTANCE = 1e-3  # a smaller D may be rounding on ill-conditioned data


def add_mismatch_notes(result: Result, model: Any, problem: Problem) -> Result:
    """Add to a failing result the arguments that would describe `model`'s own problem.

    Any result gets a note if the model has layers in training mode.
    Raises `InputError` if the failure is only the order of terms that regbench itself coded.
    """
    if layers := frameworks.list_training_layers(model):
        note = (
            f"It was judged in evaluation mode, but has {join_names(layers)} in training mode. "
            "Call model.eval() before predicting with it."
        )
        unjudged = (*result.unjudged, "predictions in training mode")
        result = replace(result, notes=(*result.notes, note), unjudged=unjudged)
    if result.verdict not in FAILING_VERDICTS or result.cause_kind == CauseKind.PREDICTIONS:
        return result
    notes = list(result.notes)
    # SGD's noise cannot be simulated, so its `not-converged` does not rule out other data.
    is_sgd = identify_estimator(model)[0].startswith("sklearn.SGD")
    is_stopped_sgd = is_sgd and result.cause_kind == CauseKind.NOT_CONVERGED
    if (result.cause_kind == CauseKind.UNKNOWN or is_stopped_sgd) and hasattr(model, "coef_"):
        notes.append(
            "An estimator does not record its data. Check that X and y are the training rows, and "
            "pass the sample_weight of the fit as `weights`, and any `offset`."
        )
    names, columns = list(getattr(model, "feature_names_in_", ())), problem.feature_columns
    if names and set(names) < set(columns):
        unused = join_quoted_names([column for column in columns if column not in names])
        notes.append(f"It was fitted without {unused}. If that is intended, pass only its columns.")
    if problem.codings and is_read_by_position(model) and not hasattr(model, "feature_names_"):
        message = (
            "It has no term names, and X has categorical columns, which were coded as "
            f"{join_quoted_names(problem.terms)}. Pass as X the numeric matrix that it was "
            "fitted to."
        )
        if result.cause_kinds == (CauseKind.SWAPPED,):
            raise InputError(f"Cannot judge {result.backend}. {message}")
        notes.append(message)
    return replace(result, notes=tuple(notes))


def judge_with_differences(
    declaration: ModelDeclaration,
    problem: Problem,
    options: Mapping[str, Any],
    judge_fit: Callable[..., RunResults],
    judge_with_options: Callable[[Mapping[str, Any]], RunResults],
) -> RunResults:
    """Call `judge_fit(declared_cause=...)`. If that is the cause, judge the model's objective too.

    That adds the causes which the difference would hide, and drops a difference with no effect.
    """
    cause, accepting_options = _find_difference(declaration, problem)
    try:
        run = judge_fit(declared_cause=cause)
    except InputError as error:  # without the model's penalty, there may be no finite optimum
        raise InputError(f"{error} {cause.text}") if cause else error from None
    (problem_result,) = run.problems
    (result,) = problem_result.results
    if not cause and (data_cause := find_data_difference(declaration, problem, result)):
        return judge_fit(declared_cause=data_cause)
    others = {name: value for name, value in options.items() if name not in _OBJECTIVE_OPTIONS}
    is_new = accepting_options and any(
        np.any(options.get(name) != accepting_options.get(name))
        for name in (*accepting_options, *_OBJECTIVE_OPTIONS)
    )
    if not (cause and is_new and result.cause_kind == cause.kind):
        return run
    try:
        (own_problem,) = judge_with_options(others | accepting_options).problems
    except InputError:  # such as for `cov_type` with a penalty
        return run
    own, requested = (
        [p.reference.intercept, *p.reference.coef] for p in (own_problem, problem_result)
    )
    if len(own) == len(requested) and np.allclose(own, requested, DEFAULT_TOLERANCES["float64"], 0):
        return judge_fit()
    (own_result,) = own_problem.results
    if own_result.verdict in FAILING_VERDICTS:
        kinds = [*cause.kinds, *(k for k in own_result.cause_kinds if k != CauseKind.UNKNOWN)]
        text = f"{result.cause} It also fails on its own objective: {own_result.cause}"
        result = replace(result, cause=text, cause_kinds=tuple(dict.fromkeys(kinds)))
    return replace(run, problems=(replace(problem_result, results=(result,)),))


def find_data_difference(
    declaration: ModelDeclaration, problem: Problem, result: Result
) -> Cause | None:
    """Return a cause that replaces that of `result`, if stopping early cannot explain the error."""
    # These say that the coefficients are `close`, and that the values from its own data are wrong.
    is_accepted = result.cause_kind in (CauseKind.REPORTED_R2, CauseKind.STANDARD_ERRORS)
    is_unexplained = result.cause_kind in (CauseKind.UNKNOWN, CauseKind.NOT_CONVERGED)
    has_more_rows = (declaration.row_count or 0) > len(problem.y)
    is_contradicted = has_more_rows and result.cause_kind == CauseKind.ROWS_MISSING
    has_other_count = declaration.row_count not in (None, len(problem.y))
    if has_other_count and (is_accepted or is_unexplained or is_contradicted):
        text = f"It was fitted to {declaration.row_count:,} rows, and the problem has "
        return Cause(CauseKind.ROWS_MISSING, f"{text}{len(problem.y):,}. Pass the rows of the fit.")
    is_unknown = result.cause_kind == CauseKind.UNKNOWN
    if is_unknown and (cause := _find_value_difference(declaration, problem)):
        return cause
    is_accepted |= is_unexplained and result.verdict == Verdict.CLOSE
    is_rounding = result.dtype != "float64" or (result.joint_distance or 0) < _MAX_ROUNDING_DISTANCE
    if declaration.is_direct and is_accepted and not is_rounding:
        text = "Its solver is direct, so it did not stop early, and no known fault matches."
        return Cause(CauseKind.UNKNOWN, text)
    return None


def _find_value_difference(declaration: ModelDeclaration, problem: Problem) -> Cause | None:
    """Compare the means that the model recorded, which do not depend on the order of the rows."""

    def has_mean(values: Array, mean: float) -> bool:
        return bool(abs(values.mean() - mean) <= _MEAN_RTOL * np.abs(values).max())

    terms, target_mean = declaration.named_terms, declaration.target_mean
    if terms is None or target_mean is None or len(terms) != len(problem.y):
        return None
    targets = [problem.y, 1 - problem.y] if problem.model.family.is_binary else [problem.y]
    if problem.offset is not None:  # the fit may have removed it from the target
        with np.errstate(all="ignore"):
            targets += [problem.y - problem.offset, problem.y / np.exp(problem.offset)]
    if not any(has_mean(y, target_mean) for y in targets):
        text = f"It was fitted to other values of the target than those of {problem.target!r}."
        return Cause(CauseKind.TARGET_TRANSFORMED, f"{text} Pass the data of the fit.")
    means = terms.loc[:, ~terms.columns.duplicated(keep=False)].astype(float).mean()
    if not all(name in means or "[" in name for name in problem.terms):
        return None  # generated names, such as x1, may denote other columns
    columns = zip(problem.terms, problem.design.to_dense().T, strict=True)
    if names := [name for name, x in columns if name in means and not has_mean(x, means[name])]:
        text = f"It was fitted to other values of {join_quoted_names(names)} than X has."
        return Cause(CauseKind.FEATURES_TRANSFORMED, f"{text} Pass the data of the fit.")
    return None


def _find_difference(
    declaration: ModelDeclaration, problem: Problem
) -> tuple[Cause | None, dict[str, Any]]:
    """Return how the declared objective differs from `problem`'s, and the options that accept it.

    There are no options if regbench cannot express the declared objective.
    """
    if (declared := convert_penalty(declaration, problem)) is None:
        return None, {}
    findings = dict(_iter_intercept_findings(declaration, declared, problem))
    options = list_model_options(declared)
    if findings or not (declaration.intercept or problem.intercept):
        options["intercept"] = declaration.intercept
    own, requested = (m.penalty.to_sum(problem.total_weight) for m in (declared, problem.model))
    if not np.allclose([own.l1, own.l2], [requested.l1, requested.l2], rtol=_ALPHA_RTOL, atol=0):
        kind, finding = _describe_penalty_difference(declaration, declared, problem)
        findings = {kind: finding, **findings}
    if declared.alpha and problem.model.alpha and declared.standardize != problem.model.standardize:
        scales = problem.design.compute_column_scales(problem.row_weights)
        if not np.allclose(scales, 1, rtol=_ALPHA_RTOL, atol=0):
            options["standardize"] = declared.standardize
            verb = "standardises" if declared.standardize else "does not standardise"
            option = format_option("standardize", problem.model.standardize)
            findings[CauseKind.UNITS] = (
                f"The model {verb} the columns that it penalises, and the problem has {option}."
            )
    own_text, requested_text = map(describe_family_parameter, (declared, problem.model))
    if own_text != requested_text:  # they have six digits, which the user may copy
        finding = f"The model has {own_text}, and the problem has {requested_text}."
        findings = {CauseKind.OTHER_MODEL: "", **findings}
        findings[CauseKind.OTHER_MODEL] = f"{finding} {findings[CauseKind.OTHER_MODEL]}".strip()
    if not findings:
        return None, {}
    kinds, sentences = tuple(findings), list(findings.values())
    if declaration.intercept_penalty:
        options = {}
    else:
        keywords = ", ".join(format_option(name, value) for name, value in options.items())
        sentences.append(f"If that is intended, pass {keywords} to verify_model.")
    return Cause(kinds[0], " ".join(sentences), kinds[1:]), options


def _describe_penalty_difference(
    declaration: ModelDeclaration, declared: Model, problem: Problem
) -> tuple[CauseKind, str]:
    def describe_penalty(model: Model) -> str:
        norm = {0.0: "an L2", 1.0: "an L1"}.get(
            model.l1_ratio, f"an elastic-net ({model.l1_ratio:g} L1)"
        )
        return f"{norm} penalty of alpha {model.alpha:.6g}" if model.alpha else "no penalty"

    requested = problem.model
    own = describe_penalty(declared)
    text = f"The model has {own}, and the problem has {describe_penalty(requested)}."
    if (penalty := declaration.penalty) and penalty.is_summed != declared.penalty.is_summed:
        text += f" These are for the summed loss; its own alpha={penalty.alpha:g} is for the mean."
    if declaration.has_default_penalty:
        kind = CauseKind.DEFAULT_PENALTY
        text = f"scikit-learn applies a penalty by default. {text}"
    elif not requested.alpha:
        kind = CauseKind.SHRUNK
    elif declared.alpha and declared.l1_ratio != requested.l1_ratio:
        return CauseKind.OTHER_MODEL, text
    else:
        kind = CauseKind.ALPHA_SCALED
    name, parameters = identify_estimator(declaration.estimator)[0], vars(declaration.estimator)
    if arguments := convert_to_parameters(
        requested.penalty, problem.total_weight, name, parameters
    ):
        listed = ", ".join(f"{key}={value:.15g}" for key, value in arguments.items())
        text += f" To match the problem, refit it with {listed}."
    return kind, text


def _iter_intercept_findings(
    declaration: ModelDeclaration, declared: Model, problem: Problem
) -> Iterator[tuple[CauseKind, str]]:
    if declaration.intercept_penalty:
        text = "liblinear penalises the intercept: use another solver."
        if frameworks.is_statsmodels_result(declaration.estimator):
            text = "Its alpha penalises the intercept: pass an array, with 0 for the constant."
        yield CauseKind.INTERCEPT_PENALIZED, text
    elif declaration.intercept == problem.intercept:
        return
    elif not spans_constant(problem):
        if problem.intercept:
            is_result = frameworks.is_statsmodels_result(declaration.estimator)
            remedy = "sm.add_constant(X)" if is_result else "fit_intercept=True"
            yield CauseKind.INTERCEPT_MISSING, f"It has no intercept, which {remedy} would add."
        else:
            yield CauseKind.OTHER_MODEL, "It has an intercept, and the problem has none."
    elif declared.alpha and problem.intercept:
        finding = "With fit_intercept=False, the constant in X is penalised like any other term."
        yield CauseKind.INTERCEPT_PENALIZED, finding
