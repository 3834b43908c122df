"""Notes for a model whose own settings describe another problem than the requested one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.errors import InputError
from regbench.fitted import frameworks
from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.extraction import is_read_by_position
from regbench.formatting import join_names, join_quoted_names
from regbench.inputs.problem import Problem
from regbench.penalties import Penalty
from regbench.protocol import MODEL_PRESETS
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import FAILING_VERDICTS, Result


def add_mismatch_notes(
    result: Result, model: Any, declaration: ModelDeclaration, problem: Problem
) -> Result:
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
    notes = [*result.notes, *_iter_setting_notes(model, declaration, problem)]
    if problem.codings and is_read_by_position(model):
        message = (
            "It has no term names, and X has categorical columns, which were coded as "
            f"{join_quoted_names(problem.terms)}. Pass as X the numeric matrix that it was "
            "fitted to."
        )
        if result.cause_kinds == (CauseKind.SWAPPED,):
            raise InputError(f"Cannot judge {result.backend}. {message}")
        notes.append(message)
    return replace(result, notes=tuple(notes))


def _iter_setting_notes(
    model: Any, declaration: ModelDeclaration, problem: Problem
) -> Iterator[str]:
    for attribute, option in declaration.row_options.items():
        if getattr(problem, option) is None:
            yield f"To apply its {attribute}, pass {option}=result.model.{attribute}."
    names, columns = list(getattr(model, "feature_names_in_", ())), problem.feature_columns
    if names and set(names) < set(columns):
        unused = join_quoted_names([column for column in columns if column not in names])
        yield f"It was fitted without {unused}. If that is intended, pass only its own columns."
    if keywords := _format_penalty_keywords(declaration, problem):
        yield f"If its penalty is intended, pass {keywords}."
    is_pipeline = frameworks.get_final_step(model)[1] is not model
    if is_pipeline and (problem.model.alpha or any(problem.missing.values())):
        yield (
            "A pipeline's imputation changes the problem, and with a penalty so do its scaling "
            "and coding. To judge the last step on its own input, pass model[-1] and "
            "model[:-1].transform(X)."
        )


def _format_penalty_keywords(declaration: ModelDeclaration, problem: Problem) -> str | None:
    """Return the keywords for the declared penalty, if it differs from the problem's."""
    if not (penalty := declaration.penalty):
        return None
    summed, requested = (p.to_sum(problem.total_weight) for p in (penalty, problem.model.penalty))
    is_equal = np.allclose([requested.l1, requested.l2], [summed.l1, summed.l2], atol=0)
    if is_equal and declaration.family == problem.model.family:
        return None
    # The last preset with the same norms: for L2 alone, that is ridge and not ols.
    for kind, (family, default) in reversed(MODEL_PRESETS.items()):
        if family == declaration.family and _get_norms(default) == _get_norms(penalty):
            alpha = (summed if default.is_summed else penalty.to_mean(problem.total_weight)).alpha
            l1_ratio = f", l1_ratio={penalty.l1_ratio:.15g}" if all(_get_norms(penalty)) else ""
            return f"model={kind!r}, alpha={alpha:.15g}{l1_ratio}"
    return None


def _get_norms(penalty: Penalty) -> tuple[bool, bool]:
    """Return whether `penalty.l1_ratio` includes the L1 norm, and the L2 norm."""
    return penalty.l1_ratio > 0, penalty.l1_ratio < 1
