"""Notes for a model whose own settings describe another problem than the requested one."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from regbench.errors import InputError
from regbench.fitted import frameworks
from regbench.fitted.extraction import is_read_by_position
from regbench.formatting import join_names, join_quoted_names
from regbench.inputs.problem import Problem
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import FAILING_VERDICTS, Result

_MODEL_KIND_BY_ESTIMATOR = {
    "Ridge": "ridge",
    "Lasso": "lasso",
    "ElasticNet": "elastic-net",
    "LogisticRegression": "logistic",
    "PoissonRegressor": "poisson",
}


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
    notes = [*result.notes, *_iter_setting_notes(model, problem)]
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


def _iter_setting_notes(model: Any, problem: Problem) -> Iterator[str]:
    if frameworks.is_statsmodels_result(model):
        for keyword, attributes, values in (
            ("weights", ("weights", "var_weights", "freq_weights"), problem.weights),
            ("offset", ("offset", "exposure"), problem.offset),  # it stores log(exposure)
        ):
            for attribute in attributes:
                if values is None and len(np.unique(getattr(model.model, attribute, 0))) > 1:
                    yield f"To apply its {attribute}, pass {keyword}=result.model.{attribute}."
        return
    names, columns = list(getattr(model, "feature_names_in_", ())), problem.feature_columns
    if names and set(names) < set(columns):
        unused = join_quoted_names([column for column in columns if column not in names])
        yield f"It was fitted without {unused}. If that is intended, pass only its own columns."
    prefix, final_step = frameworks.get_final_step(model)
    if keywords := _format_penalty_keywords(final_step, problem):
        yield f"If its penalty is intended, pass {keywords}."
    if prefix and (problem.model.alpha or any(problem.missing.values())):
        yield (
            "A pipeline's imputation changes the problem, and with a penalty so do its scaling "
            "and coding. To judge the last step on its own input, pass model[-1] and "
            "model[:-1].transform(X)."
        )


def _format_penalty_keywords(estimator: Any, problem: Problem) -> str | None:
    """Return the keywords for a scikit-learn estimator's penalty, if the problem's differs."""
    class_name = type(estimator).__name__
    kind = _MODEL_KIND_BY_ESTIMATOR.get(class_name.removesuffix("CV"))
    if kind is None or not frameworks.inherits_from(estimator, "sklearn"):
        return None
    alpha = getattr(estimator, "alpha_", getattr(estimator, "alpha", None))
    if class_name == "LogisticRegression" and isinstance(estimator.C, Real):
        alpha = 1 / float(estimator.C)
    l1_ratio = getattr(estimator, "l1_ratio_", getattr(estimator, "l1_ratio", 0))
    if not isinstance(alpha, Real) or not alpha or (kind == "logistic" and l1_ratio):
        return None
    alpha = float(alpha)
    if kind == "poisson":  # it penalises the mean loss
        alpha *= len(problem.y) if problem.weights is None else float(problem.weights.sum())
    expected = {"alpha": alpha, **({"l1_ratio": float(l1_ratio)} if kind == "elastic-net" else {})}
    is_equal = all(np.isclose(getattr(problem.model, k), v, atol=0) for k, v in expected.items())
    if kind == problem.model.kind and is_equal:
        return None
    return ", ".join([f"model={kind!r}", *(f"{k}={v:.15g}" for k, v in expected.items())])
