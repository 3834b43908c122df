"""The limit of the maximum-likelihood fit under quasi-complete separation.

On the rows that are not separated, the limit is their own optimum. That optimum is not unique, and
the separating directions are the part of its null space that moves every separated row towards y.
"""

from dataclasses import dataclass

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.interface import Reference
from regbench.reference.rank import DECIMAL_ROUNDING
from regbench.reference.separation import SOLVER_TOLERANCE, maximize_margins

_SATURATED_PREDICTOR = 40.0  # beyond ± this η, μ is within 5e-18 of its limit for every link


@dataclass(frozen=True, eq=False)
class Limit:
    """Both arrays have an entry for the intercept, then one for each term."""

    parameters: Array  # finite values whose predictions equal the limit's in float64
    signs: Array  # ±1 for a parameter that tends to ±∞ along every separating direction, or 0


def find_limit(reference: Reference, separated: Problem) -> Limit | None:
    """`reference` solves the rows that remain. Return None if its null space does not separate."""
    from scipy.optimize import linprog

    columns, X = reference.factorization.columns, separated.design.to_dense()
    if not columns.null_space.size:
        return None
    null_space = np.zeros_like(columns.null_space)
    null_space[reference.dependent] = columns.null_space[reference.dependent]
    row_signs = np.where(separated.y == 0, -1.0, 1.0)
    margins = columns.multiply_centered(X, null_space) * row_signs[:, None]
    rounding = 20 * DECIMAL_ROUNDING * (np.abs(X) + columns.norm[:-1]) @ np.abs(null_space)
    margins[np.abs(margins) <= rounding] = 0
    intercepts = -columns.mean[:-1] @ null_space * (not columns.is_intercept_unique)
    scales = _compute_scales(margins, axis=0)
    directions, margins = np.vstack([intercepts, null_space]) / scales, margins / scales
    rows = np.unique(margins / _compute_scales(margins, axis=1), axis=0)

    solution = linprog(rows.sum(axis=0), A_ub=-rows, b_ub=-np.ones(len(rows)), bounds=(None, None))
    if not solution.success:
        return None
    eta = reference.intercept + X @ reference.coef + separated.row_offsets
    length = ((_SATURATED_PREDICTOR - row_signs * eta) / (margins @ solution.x)).max()
    step = max(length, 0.0) * directions @ solution.x
    return Limit(
        np.append(reference.intercept, reference.coef) + step, _find_signs(rows, directions)
    )


def _compute_scales(matrix: Array, axis: int) -> Array:
    maxima = np.abs(matrix).max(axis=axis, keepdims=True)
    return np.where(maxima > 0, maxima, 1.0)


def _find_signs(rows: Array, directions: Array) -> Array:
    """Return each entry's sign in `directions` t over the cone `rows` t ≥ 0; 0 if it has both."""
    is_included = np.ones(len(rows), bool)

    def can_increase(objective: Array) -> int:
        if not objective.any():
            return 0
        direction = maximize_margins(rows, objective, is_included, ~is_included)
        return int(objective @ direction > SOLVER_TOLERANCE)

    scaled = directions / _compute_scales(directions, axis=1)
    objectives, indexes = np.unique(scaled, axis=0, return_inverse=True)
    return np.array([can_increase(row) - can_increase(-row) for row in objectives])[indexes]
