"""Floating-point formats, and tests for errors that rounding explains."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from regbench.evaluation.diagnosis.cause import Cause
from regbench.evaluation.diagnosis.context import SearchContext
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

type RoundingMode = Literal["even", "away", "truncate"]

ROUNDING_MARGIN = 10  # an error within this multiple of the rounding noise is rounding


@dataclass(frozen=True)
class NumberFormat:
    name: str
    bits: int  # stored bits of the significand
    rounding_modes: tuple[RoundingMode, ...]
    remedy: str

    @property
    def eps(self) -> float:
        return 2.0**-self.bits


NARROW_FORMATS = (
    NumberFormat("bfloat16", 7, ("even", "truncate"), "Turn off autocast and mixed precision."),
    NumberFormat(
        "TF32 or float16",
        10,
        ("even", "away", "truncate"),
        "Turn off TF32 matrix products and mixed precision.",
    ),
    NumberFormat("float32", 23, ("even",), "Remove the cast, and set the library's dtype."),
)


def list_narrower_formats(dtype: str) -> list[NumberFormat]:
    return [narrow for narrow in NARROW_FORMATS if narrow.eps > np.finfo(dtype).eps]


def round_significand(values: Array, bits: int, mode: RoundingMode = "even") -> Array:
    """Return `values` as float64, with `bits` stored significand bits. `mode` breaks ties."""
    words, shift = np.array(values, float).view("int64"), 52 - bits
    if mode == "even":
        words += ((words >> shift) & 1) + ((1 << (shift - 1)) - 1)
    elif mode == "away":
        words += 1 << (shift - 1)
    words &= -1 << shift
    return words.view(float)


def compute_raw_gradient(context: SearchContext) -> Array:
    """Return the mean objective's least subgradient in (intercept, *coef)."""
    gradient = context.compute_subgradient(context.correct_hypothesis)
    gradient[0] *= context.problem.intercept
    gradient[1:] = context.scale * gradient[1:] + context.mean * gradient[0]
    return gradient


def compute_backward_error(context: SearchContext) -> float:
    """Return the relative change in XᵀX and Xᵀy that makes the answer stationary.

    Each column is perturbed in proportion to its own norm, as rounding does.
    """
    loss = context.correct_hypothesis.loss
    curvature = context.compute_gradient(context.data, loss, context.answer)[1]
    norms = np.append(1.0, np.hypot(context.mean, context.scale))
    target_norm = np.abs(context.problem.y).mean()
    bound = norms * (curvature * norms @ np.abs(context.raw_answer) + target_norm)
    return float((np.abs(compute_raw_gradient(context)) / bound).max())


def find_output_format(context: SearchContext) -> NumberFormat | None:
    """Return the narrowest format, below the run's, that holds every coefficient exactly."""
    coef = context.raw_answer[1:]
    for number_format in list_narrower_formats(context.dtype):
        if (round_significand(coef, number_format.bits) == coef).all():
            # Values such as 3 or 0.5 fit every format.
            is_short = (round_significand(coef, number_format.bits // 2) == coef).all()
            return None if is_short else number_format
    return None


def diagnose_output_format(context: SearchContext) -> Cause | None:
    """Detect a fit in a narrower format: its values, with the backward error of its rounding."""
    number_format = find_output_format(context)
    if number_format is None:
        return None
    multiple = 100 + math.sqrt(context.row_count) if number_format.bits > 10 else 2
    if not compute_backward_error(context) <= multiple * number_format.eps:
        return None
    text = (
        f"The fit was computed in {number_format.name}, in a {context.dtype} run: the coefficients "
        "are values of that format, and are optimal to within its rounding."
    )
    return Cause(CauseKind.LOWER_PRECISION, f"{text} {number_format.remedy}")
