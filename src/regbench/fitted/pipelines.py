"""Split a fitted pipeline into its final estimator and the columns that this estimator receives."""

from __future__ import annotations

import copy
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from regbench.arrays import convert_to_array, is_sparse
from regbench.errors import InputError
from regbench.fitted.frameworks import get_wrapped_estimator
from regbench.protocol import MAX_CELLS, MAX_TERMS

# Steps after which the final estimator was not fitted to `transform(X)` and y, by class name.
_REFUSAL_REASONS = {
    "TransformedTargetRegressor": "fits another target; pass its regressor and the transformed y",
    "TargetEncoder": "gives the last step cross-fitted columns; pass that step and those columns",
    "SamplerMixin": "resamples the rows; pass the last step and the resampled data",
}


def list_steps(model: Any, name: str = "") -> list[tuple[str, Any]]:
    """Return the named steps of `model`, with pipelines, searches and thresholds expanded."""
    if (wrapped := get_wrapped_estimator(model)) is not None:
        return list_steps(wrapped, name)
    if hasattr(model, "named_steps"):
        return [item for label, step in model.steps for item in list_steps(step, label)]
    return [] if model is None or isinstance(model, str) else [(name, model)]  # or "passthrough"


def only_standardizes(model: Any, has_intercept: bool) -> bool:
    """Whether `model` is a pipeline whose transformers amount to `Model.standardize`."""
    scalers = [step for _, step in list_steps(model)[:-1]]
    return bool(scalers) and all(
        type(s).__name__ == "StandardScaler" and s.with_std and (has_intercept or not s.with_mean)
        for s in scalers
    )


def has_vectorizer(model: Any) -> bool:
    """Whether a step of `model`, or a part of one, converts documents to word counts."""
    parameters = model.get_params() if hasattr(type(model), "get_params") else {}
    return any(name.endswith("__analyzer") for name in parameters)


def split_pipeline(model: Any, X: Any) -> tuple[Any, Any, list[str]] | None:
    """Return a fitted pipeline's final estimator, its dense or sparse input, and the column names.

    Return None if `model` has no transformer.
    Raise `InputError` for a step in `_REFUSAL_REASONS`, or an output that exceeds the size limit.
    """
    if len(steps := list_steps(model)) < 2:
        _check_steps(steps)
        return None
    return steps[-1][1], *transform_columns(model, X)


def transform_columns(
    pipeline: Any, X: Any, names: list[str] | None = None
) -> tuple[Any, list[str]]:
    """Return the final estimator's input and its column names. `names` are an array X's."""
    _check_steps(steps := list_steps(pipeline))
    inputs = list(getattr(steps[0][1], "feature_names_in_", ()))
    if inputs and set(inputs) <= set(getattr(X, "columns", ())):  # X may also hold the target
        X = X[inputs]
    X = copy.deepcopy(X)  # a step may transform in place
    for label, step in steps[:-1]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            X = step.transform(X)
        count = X.shape[1] if len(getattr(X, "shape", ())) == 2 else 1
        names = list(getattr(X, "columns", ())) or _name_outputs(label, step, names, count)
    names = [*map(str, names or ())]
    if is_sparse(X):  # `Problem` checks its size
        return X.tocsr().astype(X.dtype if X.dtype.kind == "f" else float, copy=False), names
    row_count, term_count = np.shape(X)
    if term_count > MAX_TERMS or row_count * term_count > MAX_CELLS:
        raise InputError(
            f"its transformed data have {row_count:,} rows and {term_count:,} columns; the limits "
            f"are {MAX_TERMS:,} columns and {MAX_CELLS:,} cells"
        )
    return convert_to_array(X), names


def _check_steps(steps: list[tuple[str, Any]]) -> None:
    for _, step in steps:
        parameters = step.get_params() if hasattr(type(step), "get_params") else {}
        for part in (step, *parameters.values()):
            for cls in type(part).__mro__:
                if reason := _REFUSAL_REASONS.get(cls.__name__):
                    raise InputError(f"its {type(part).__name__} {reason}")


def _name_outputs(label: str, step: Any, input_names: list[str] | None, count: int) -> list[str]:
    """Return the names of `step`'s `count` output columns. The default is `label` and an index."""
    with suppress(Exception):  # the method is optional, also in each part of a composite step
        names = step.get_feature_names_out(
            None if hasattr(step, "feature_names_in_") else input_names
        )
        if len(names) == count:
            return list(names)
    return [
        f"{part}__{name}"
        for part, span in getattr(step, "output_indices_", {}).items()  # of a ColumnTransformer
        for name in _name_outputs(
            "x", step.named_transformers_.get(part), None, span.stop - span.start
        )
    ] or [f"{label}{index}" for index in range(count)]
