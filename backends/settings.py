"""Declarations, options and tolerances that several adapters share."""

from __future__ import annotations

import inspect
from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.families import GAMMA, POISSON, TWEEDIE, Family
from regbench.protocol import EXACT_FIT_RESIDUAL, MODEL_PRESETS, Array, Backend, Task, Unsupported

# A stopping rule tests the last step, which slow convergence makes much smaller than the error.
STDERR_FRACTION = 0.003
_MAX_SAMPLED_TERMS = 500
# Fisher scoring converges linearly on a non-canonical link: this gains 11 digits at a rate of 0.95.
MAX_SCORING_ITERATIONS = 500
MAX_GRAM_TERMS = 5_000  # the Gram matrix then takes 200 MB, and solvers copy it


class TunedBackend(Backend):
    """An adapter that sets its library's stopping rules, unless it is given `defaults=True`."""

    def __init__(self, defaults: bool = False) -> None:
        self.uses_defaults = parse_boolean_option("defaults", defaults)


def list_models(
    families: Container[Family], l1_families: Container[Family] = ()
) -> tuple[str, ...]:
    """Return the presets of `families`, and those with an L1 penalty only for `l1_families`."""
    return tuple(
        kind
        for kind, (family, penalty) in MODEL_PRESETS.items()
        if family in (l1_families if penalty.l1 else families)
    )


def get_variance_power(family: Family) -> float | None:
    """Return p if the link is the logarithm and the variance is μ^p, and otherwise None."""
    return {POISSON: 1, GAMMA: 2, TWEEDIE: family.parameter}.get(family.with_parameter(None))


def has_proportions(task: Task) -> bool:
    return task.model.family.is_binary and not np.isin(task.y, (0, 1)).all()


def require_given_theta(task: Task, function: str) -> None:
    if task.model.estimates_theta:
        raise Unsupported(f"{function} does not estimate θ; set the theta option")


def require_valid_start(task: Task, function: str) -> None:
    """Raise `Unsupported` if the library's initial coefficients, all zero, give an infinite μ."""
    if task.model.family.link == "inverse" and not task.intercept:
        raise Unsupported(f"without an intercept, {function} starts at η = 0, where μ is infinite")


def require_small_gram(task: Task, function: str) -> None:
    if task.X.shape[1] > MAX_GRAM_TERMS:
        raise Unsupported(
            f"{function} allocates a matrix of terms × terms, so its limit is {MAX_GRAM_TERMS:,} "
            f"terms, and X has {task.X.shape[1]:,}"
        )


def convert_to_csc(task: Task) -> Task:
    """Store a sparse X by columns, as coordinate descent reads it."""
    return replace(task, X=task.X.tocsc()) if task.is_sparse else task  # type: ignore[attr-defined]


def parse_boolean_option(name: str, value: object) -> bool:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise ValueError(f"{name} is {value!r}; expected True or False")
    return str(value).lower() in ("true", "1")


def omit_default_arguments(function: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the `keywords` that differ from the defaults of `function`, for `Fit.parameters`."""
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    return {name: value for name, value in keywords.items() if value != defaults.get(name)}


def round_tolerance(tolerance: float) -> float:
    """Round to one significant digit, for a legible printed call."""
    return float(f"{tolerance:.0e}")


def center_and_weight_rows(task: Task, values: Array, rows: slice) -> Array:
    """Return sqrt(w / max w) (values - mean) in float64, where `values` are the task's `rows`."""
    weights = np.ones(len(values)) if task.weights is None else task.weights[rows]
    sample: Array = values.astype(float)
    sample -= np.average(sample, axis=0, weights=weights) * task.intercept
    sample *= np.sqrt(weights / weights.max())[:, None]
    return sample


def estimate_relative_stderr(task: Task) -> float:
    """Return σ / (std(y) √n) for a float32 least-squares task, with σ from a sample of the rows.

    It is infinite where standard errors do not restrict a stopping rule: in data without noise, for
    Newton's method on a GLM, and in float64, whose tolerances are far below them.
    """
    row_count, term_count = task.X.shape
    is_estimable = term_count <= min(row_count - 2, _MAX_SAMPLED_TERMS) and not task.is_sparse
    if not (is_estimable and task.X.dtype.itemsize == 4 and task.model.family.is_least_squares):
        return np.inf
    rows = slice(None, None, max(row_count // (2 * term_count + 200), 1))
    sample = center_and_weight_rows(task, np.column_stack([task.X[rows], task.y[rows]]), rows)
    residual_norm = abs(np.linalg.qr(sample, mode="r")[-1, -1])
    target_norm = np.linalg.norm(sample[:, -1])
    if not residual_norm > EXACT_FIT_RESIDUAL / 2 * target_norm:  # half, for the sampling error
        return np.inf
    return float(residual_norm / target_norm / row_count**0.5)


def get_relative_tolerance(task: Task) -> float:
    """Return `_get_step_tolerance`, lowered as far as eps if the standard errors are small."""
    eps = float(np.finfo(task.X.dtype).eps)
    stderr_tolerance = max(STDERR_FRACTION * estimate_relative_stderr(task), eps)
    return round_tolerance(min(_get_step_tolerance(task), stderr_tolerance))


def _get_step_tolerance(task: Task) -> float:
    """Return rtol / 10⁴, or 16 eps if that is larger."""
    return round_tolerance(max(1e-4 * task.rtol, 16 * float(np.finfo(task.X.dtype).eps)))


def compute_column_rms(values: Any) -> Array:
    """Return each column's root mean square, without copying a dense `values`."""
    if hasattr(values, "tocsr"):
        return np.asarray(np.sqrt(values.power(2, dtype=float).sum(axis=0) / values.shape[0]))
    rms: Array = np.sqrt(np.einsum("ij,ij->j", values, values, dtype=float) / len(values))
    return rms


def compute_gradient_tolerance(task: Task) -> float:
    """Return an absolute tolerance for the gradient of the mean loss, Xᵀ (μ - y) μ' / (n V(μ)).

    It is proportional to the scale of y μ' / V(μ), and rises with the gradient's rounding error,
    which is proportional to the largest column, up to rtol / 10.
    """
    eps = float(np.finfo(task.X.dtype).eps)
    rounding_error = 16 * eps * float(compute_column_rms(task.X).max())
    tolerance = max(_get_step_tolerance(task), min(rounding_error, 0.1 * task.rtol))
    y_scale = float(np.average(np.abs(task.y), weights=task.weights))
    exponent = 2 - (get_variance_power(task.model.family) or 1)
    return round_tolerance(tolerance * min((y_scale or 1) ** exponent, task.model.theta or np.inf))
