"""A target that was transformed before the fit."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.prediction import build_scan_equations, compute_penalty_gradient
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

ROUNDING_DECIMALS = range(-3, 4)
MAX_LOG_TARGET = 40  # a larger |y| is not the logarithm of a measurement
MAX_BOUND_STEPS = 8  # the gradient is piecewise linear in the bounds, so few Newton steps suffice


def _replace_target(
    hypothesis: Hypothesis, y: Array, name: str, description: str, free_parameters: int = 0
) -> Hypothesis:
    finding = f"The model was fitted to a transformed target: {description}."
    fault = Fault(CauseKind.TARGET_TRANSFORMED, name, finding, "Fit the target unchanged.")
    data = replace(hypothesis.data, y=y)
    return hypothesis.add_fault(fault, free_parameters=free_parameters, digits=-1.0, data=data)


def transform_target(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Apply each function that has no free parameter. `vary_family` has least squares on log y."""
    y, weights = hypothesis.data.y, hypothesis.data.weights
    variants = {
        "log10(y)": np.log10(y),
        "log2(y)": np.log2(y),
        "sqrt(y)": np.sqrt(y),
        "y²": y**2,
        "1 / y": 1 / y,
        "abs(y)": np.abs(y),
        "1 if y > 0, and otherwise 0": (y > 0) * 1.0,
        "y times the weights": y * weights,
        "y times the square root of the weights": y * np.sqrt(weights),
    }
    if context.family.is_least_squares:
        variants["y / std(y)"] = y / y.std()
        variants["y standardised"] = (y - y.mean()) / y.std()
        variants["y scaled to [0, 1]"] = (y - y.min()) / np.ptp(y)
        if np.abs(y).max() < MAX_LOG_TARGET:  # the fit may have omitted the logarithm
            variants |= {"exp(y)": np.exp(y), "exp(y) - 1": np.expm1(y), "10 ** y": 10**y}
    else:
        variants |= {"log(y)": np.log(y), "log(1 + y)": np.log1p(y)}
    for decimals in ROUNDING_DECIMALS:
        unit = 10.0**-decimals
        if 1e-4 < unit / y.std() < 10:
            for verb, function in (("rounded", np.round), ("truncated", np.trunc)):
                variants[f"y {verb} to a multiple of {unit:g}"] = function(y / unit) * unit
    for description, target in variants.items():
        context.spend_work(10 * context.row_count)
        is_changed = np.ptp(target) > 0 and not np.allclose(target, y, rtol=1e-12, atol=0)
        if is_changed and np.isfinite(target).all():
            yield _replace_target(hypothesis, target, "target", description)


def fit_target_transform(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Estimate an affine map of y, or the bounds at which it was clipped."""
    data, equations = hypothesis.data, build_scan_equations(context, hypothesis)
    y, total_weight = data.y, data.weights.sum()
    if len(equations) < 2 or not np.ptp(y):
        return
    context.spend_work(6 * data.design.size)
    rows, eta = equations @ data.design.T, data.design @ hypothesis.observed + data.offset
    derivative = hypothesis.loss(eta, y)[0]
    residual = rows @ (data.weights * derivative) / total_weight
    residual += compute_penalty_gradient(context, hypothesis, total_weight, equations)
    # Each likelihood's derivative is linear in y, so the residual changes by `rows` @ Δy.
    unit = np.ptp(y)
    rows *= data.weights * (hypothesis.loss(eta, y + unit)[0] - derivative) / (unit * total_weight)

    def estimate_multipliers(target: Array, directions: Array) -> Array:
        """Return the t that makes the answer most nearly stationary for target + t directions."""
        context.spend_work(20 * context.row_count + 60_000)
        right_side = -(residual + rows @ (target - y))
        if not (np.isfinite(right_side).all() and np.isfinite(rows).all()):
            raise ArithmeticError
        return np.asarray(np.linalg.lstsq(rows @ directions.T, right_side)[0])

    if context.family.is_binary:
        (rate,) = estimate_multipliers(y, np.array([0.5 - y]))
        description = f"y moved {rate:.3g} of the way to 0.5, as by label smoothing"
        if 0 < rate < 1:
            yield _replace_target(hypothesis, y + rate * (0.5 - y), "affine", description, 1)
    # If the slopes are correct, `edit_exact_solution` describes the intercept.
    has_wrong_slopes = compute_norm(context.error[1:]) > 1e-4 * abs(context.error[0])
    for mask in np.array([[1, 0], [0, 1], [1, 1]]) if has_wrong_slopes else ():
        directions = mask[:, None] * np.array([y, np.full(len(y), unit)])
        factor, shift = estimate_multipliers(y, directions) * [1, unit] + [1, 0]
        digit_count = 4 if abs(factor - 1) > 1e-3 else 10
        description = f"{factor:.{digit_count}g} * y" + (f" {shift:+.4g}" if mask[1] else "")
        if abs(factor) > 1e-9:  # a constant target is a broadcast loss
            yield _replace_target(
                hypothesis, factor * y + shift, "affine", description, int(mask.sum())
            )

    distinct = np.unique(y)
    for is_free in (
        np.array([[False, True], [True, False], [True, True]]) if len(distinct) > 2 else ()
    ):
        bounds = np.where(is_free, np.quantile(distinct, [0.1, 0.9]), [-math.inf, math.inf])
        for _ in range(MAX_BOUND_STEPS):
            is_beyond = np.array([y < bounds[0], y > bounds[1]])
            bounds += estimate_multipliers(np.clip(y, *bounds), is_beyond)
            if (is_beyond == [y < bounds[0], y > bounds[1]]).all():
                break
        counts = is_beyond.sum(axis=1)  # a bound is not printed, as it can be a private value
        if counts[is_free].all() and counts.sum() < 0.9 * len(y) and bounds[0] < bounds[1]:
            sides = np.array([f"{counts[0]:,} smallest", f"{counts[1]:,} largest"])[is_free]
            description = f"y with its {' and '.join(sides)} values clipped (winsorised)"
            yield _replace_target(hypothesis, np.clip(y, *bounds), "clip", description, len(sides))
