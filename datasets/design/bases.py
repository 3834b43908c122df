"""R's `poly`, `bs`, `ns` and `cut`, with R's parameters in R's order.

`x` is finite, with shape (row_count,). `ValueError` describes an invalid argument.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from formulaic.transforms import poly

from regbench.datasets.limits import MAX_LEVELS
from regbench.protocol import MAX_CELLS, MAX_TERMS, Array

_MAX_DEGREE = 99


def _check_count(name: str, value: float, minimum: int, maximum: int) -> int:
    if not (np.ndim(value) == 0 and minimum <= value <= maximum and value == int(value)):
        raise ValueError(f"{name} must be an integer from {minimum} to {maximum:,}")
    return int(value)


def compute_polynomials(x: Array, degree: float = 1, raw: bool = False) -> Array:
    degree = _check_count("degree", degree, 1, min(_MAX_DEGREE, MAX_CELLS // len(x)))
    if not raw and len(np.unique(x)) <= degree:
        raise ValueError(f"it needs more than {degree} distinct values")
    return np.asarray(poly(x, degree, raw=bool(raw)))


def _select_knots(
    x: Array, df: float | None, knots: Array | None, boundary: Array | None, minimum_df: int
) -> tuple[Array, float, float]:
    """Return the interior and boundary knots. Each `df` above `minimum_df` adds a quantile."""
    boundary = np.array([x.min(), x.max()]) if boundary is None else np.unique(boundary)
    if len(boundary) != 2 or not 0 < np.ptp(boundary) < np.inf:
        raise ValueError("it needs two distinct, finite boundary knots")
    low, high = boundary
    if knots is None:
        maximum_df = min(MAX_TERMS, MAX_CELLS // len(x))
        count = _check_count("df", minimum_df if df is None else df, minimum_df, maximum_df)
        if not len(inside := x[(low <= x) & (x <= high)]):
            raise ValueError("no value is between Boundary.knots")
        knots = np.quantile(inside, np.linspace(0, 1, count - minimum_df + 2)[1:-1])
    knots = np.sort(knots, axis=None)
    if not ((low < knots) & (knots < high)).all():  # R's versions differ on a knot at a boundary
        raise ValueError(f"its knots are {knots.tolist()}; give knots between {low:g} and {high:g}")
    return knots, low, high


def compute_b_splines(
    x: Array,
    df: float | None = None,
    knots: Array | None = None,
    degree: float = 3,
    intercept: bool = False,
    boundary_knots: Array | None = None,
) -> Array:
    """Beyond the boundary knots, the outermost polynomial pieces continue."""
    from scipy.interpolate import BSpline

    degree = _check_count("degree", degree, 1, _MAX_DEGREE)
    knots, low, high = _select_knots(x, df, knots, boundary_knots, degree + bool(intercept))
    all_knots = np.r_[[low] * (degree + 1), knots, [high] * (degree + 1)]
    coefficients = np.eye(len(knots) + degree + 1)[:, 0 if intercept else 1 :]
    return np.asarray(BSpline(all_knots, coefficients, degree)(x))


def compute_natural_splines(
    x: Array,
    df: float | None = None,
    knots: Array | None = None,
    intercept: bool = False,
    boundary_knots: Array | None = None,
) -> Array:
    """Cubic B-splines with no curvature at the boundary knots, and linear beyond them."""
    from scipy.interpolate import BSpline

    knots, low, high = _select_knots(x, df, knots, boundary_knots, 1 + bool(intercept))
    coefficients = np.eye(len(knots) + 4)[:, 0 if intercept else 1 :]
    splines = BSpline(np.r_[[low] * 4, knots, [high] * 4], coefficients, 3)
    null_space = np.linalg.qr(splines([low, high], nu=2).T, mode="complete").Q[:, 2:]
    clipped = x.clip(low, high)
    values = splines(clipped) + (x - clipped)[:, None] * splines(clipped, nu=1)
    return np.asarray(values @ null_space)


def cut_intervals(
    x: Array,
    breaks: Array,
    labels: Sequence[object] | None = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: float = 3,
) -> tuple[Array, Sequence[object]]:
    """Return each value's interval index, which is NaN outside `breaks`, and the labels."""
    if np.size(breaks) == 1:
        count = _check_count("breaks", np.ravel(breaks)[0], 2, MAX_LEVELS)
        breaks = np.linspace(x.min(), x.max(), count + 1)
        breaks[[0, -1]] += np.array([-1, 1]) * np.ptp(x) / 1000
    breaks = np.sort(np.asarray(breaks, float)) + 0.0
    if not (breaks[1:] > breaks[:-1]).all():
        raise ValueError("its breaks are not distinct")
    indexes = np.searchsorted(breaks, x, side="left" if right else "right") - 1
    if include_lowest:
        indexes += (x == breaks[0]) if right else -1 * (x == breaks[-1])
    if labels is None:
        for digits in range(_check_count("dig.lab", dig_lab, 1, 17), 18):
            texts = [f"{b:.{digits}g}".replace("inf", "Inf" if b < 0 else " Inf") for b in breaks]
            if len(set(texts)) == len(texts):
                break
        names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(texts)]
        if include_lowest:
            names[0 if right else -1] = f"[{names[0 if right else -1][1:-1]}]"
        labels = names
    if not isinstance(labels, list) or len(labels) != len(breaks) - 1:
        raise ValueError(f"it needs {len(breaks) - 1} labels, one for each interval")
    return np.where((indexes >= 0) & (indexes < len(labels)), indexes, np.nan), labels
