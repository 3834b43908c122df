"""Separation: a direction along which a GLM's likelihood rises forever, so no optimum exists.

A direction d separates if x·d ≤ 0 where y = 0, x·d ≥ 0 where y = 1 (binary only), x·d = 0 in
every other row, and x·d ≠ 0 in some row. A linear programme finds one (Konis 2007).
"""

from dataclasses import dataclass

import numpy as np

from regbench.errors import InputError, format_option
from regbench.formatting import join_quoted_names
from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.rank import DECIMAL_ROUNDING

STRICT_TOLERANCE = 1e-13  # of a margin, relative to the terms that it sums
SOLVER_TOLERANCE = 1e-8  # margins this small are within the solver's feasibility tolerance
_MAX_PRUNED_COLUMNS = 16


class SeparationError(InputError):
    """No finite coefficients minimise the objective. `columns` are the terms that separate.

    Under quasi-complete separation, `rows` has the indexes of every row that can be separated.
    """

    def __init__(
        self, message: str, columns: tuple[str, ...] = (), rows: Array | None = None
    ) -> None:
        super().__init__(message)
        self.columns, self.rows, self.is_complete = columns, rows, rows is None


@dataclass(frozen=True)
class _Constraints:
    """One scaled row of [1, X] for each data row, negated where y = 0."""

    rows: Array  # (row_count, 1 + term_count); column 0 is zero without an intercept
    is_equality: Array  # (row_count,), True where y is inside its range
    shift_errors: Array  # (1 + term_count,), the input rounding of each subtracted median
    row_scales: Array  # (row_count,), by which the rows were divided
    tolerance: float


def check_constant_target(problem: Problem) -> None:
    """Raise `SeparationError` if the intercept alone separates, which no penalty prevents."""
    y, target_range = problem.y[problem.row_weights > 0], problem.model.family.target_range
    if problem.intercept and not target_range.contains_strictly(y[0]) and (y == y[0]).all():
        raise SeparationError(
            f"{problem.name}: {problem.target!r} is {y[0]:g} in every fitted row, so the "
            f"{problem.model.kind} intercept has no finite optimum. Use rows in which it varies."
        )


def check_separation(problem: Problem, tolerance: float = STRICT_TOLERANCE) -> None:
    """Raise `SeparationError` if the GLM `problem` has no finite optimum."""
    check_constant_target(problem)
    if problem.model.alpha:
        return
    constraints = _build_constraints(problem.drop_zero_weights(), tolerance)
    separated, importance = _find_separated_rows(constraints, np.arange(len(problem.terms)))
    if not separated.any():
        return
    indices = _select_separating_columns(constraints, separated, importance)
    columns = tuple(problem.terms[index] for index in sorted(indices))
    is_complete = bool(separated.all())
    subject = join_quoted_names(columns) + (" predicts" if len(columns) == 1 else " predict")
    outcome = repr(problem.target) + ("" if problem.model.family.is_binary else " = 0")
    raise SeparationError(
        f"{problem.name}: {'complete' if is_complete else 'quasi-complete'} separation: {subject} "
        f"{outcome} perfectly in {separated.sum():,} of {len(separated):,} rows, so the "
        f"{problem.model.kind} fit has no finite optimum. Add a penalty with "
        f"{format_option('alpha')}, leave out "
        f"{'that column' if len(columns) == 1 else 'those columns'}, or merge rare levels.",
        columns,
        None if is_complete else np.flatnonzero(problem.row_weights)[separated],
    )


def _build_constraints(problem: Problem, tolerance: float) -> _Constraints:
    """Scale by medians, which keeps indicators sparse and is not distorted by outliers."""
    rows = np.empty((len(problem.y), 1 + len(problem.terms)), order="F")
    rows[:, 0], rows[:, 1:] = problem.intercept, problem.design.to_dense()
    shift_errors = np.zeros(rows.shape[1])
    for index in range(1, rows.shape[1]):
        column = rows[:, index]
        median = _estimate_median(column) if problem.intercept else 0.0
        column -= median
        scale = _estimate_median(np.abs(column[column != 0])) if column.any() else 1.0
        column /= scale
        shift_errors[index] = DECIMAL_ROUNDING * abs(median) / scale
    row_scales = np.maximum(np.maximum(rows.max(axis=1), -rows.min(axis=1)), 1e-300)
    rows /= np.where(problem.y == 0, -row_scales, row_scales)[:, None]
    is_equality = problem.model.family.target_range.contains_strictly(problem.y)
    return _Constraints(rows, is_equality, shift_errors, row_scales, tolerance)


def _estimate_median(values: Array) -> float:
    sample = np.sort(values[:: len(values) // 2000 + 1])
    return float(sample[len(sample) // 2])


def _find_separated_rows(constraints: _Constraints, columns: Array) -> tuple[Array, Array]:
    """Return a mask of the rows that `columns` separate, and each term's share of the margins.

    A direction for the rows that remain, plus a large multiple of the earlier ones, separates both.
    """
    selected = np.append(0, columns + 1)
    rows = constraints.rows[:, selected]
    separated, importance = np.zeros(len(rows), bool), np.zeros(constraints.rows.shape[1])
    while (candidates := ~separated & ~constraints.is_equality).any():
        objective = candidates @ rows
        direction = maximize_margins(rows, objective, ~separated, constraints.is_equality)
        margins, magnitudes = rows @ direction, np.abs(direction)
        rounding = constraints.tolerance * (np.abs(rows) @ magnitudes)
        rounding += constraints.shift_errors[selected] @ magnitudes / constraints.row_scales
        violations = np.where(constraints.is_equality, np.abs(margins), -margins)
        positive = candidates & (margins > rounding + SOLVER_TOLERANCE)
        if not positive.any() or (violations > rounding)[~separated].any():
            break
        separated |= positive
        importance[selected] += (np.abs(objective) + 1e-3) * magnitudes
    return separated, importance[1:]


def maximize_margins(rows: Array, objective: Array, included: Array, is_equality: Array) -> Array:
    """Maximise objective·d over |d| ≤ 1 and the `included` constraints, by row generation."""
    from scipy.optimize import linprog
    from scipy.sparse import csr_array

    batch_size = 100 + 4 * len(objective)
    indices = np.flatnonzero(included)
    active = indices[:: len(indices) // batch_size + 1]
    while True:
        equalities = active[is_equality[active]]
        matrix = csr_array(np.vstack([-rows[active], rows[equalities]]))
        solution = linprog(
            -objective / (np.abs(objective).max() or 1.0),
            A_ub=matrix,
            b_ub=np.zeros(matrix.shape[0]),
            bounds=(-1, 1),
            method="highs-ds",
            options={"primal_feasibility_tolerance": 1e-10},
        )
        if not solution.success:
            return np.zeros(len(objective))
        direction: Array = np.where(np.abs(solution.x) > STRICT_TOLERANCE, solution.x, 0.0)
        margins = rows @ direction
        violations = np.where(is_equality, np.abs(margins), -margins) * included
        violations[active] = 0
        violated = np.flatnonzero(violations > STRICT_TOLERANCE)
        if not len(violated):
            return direction
        active = np.append(active, violated[np.argsort(-violations[violated])[:batch_size]])


def _select_separating_columns(
    constraints: _Constraints, separated: Array, importance: Array
) -> list[int]:
    """Return a small set of terms that still separates every row in `separated`."""

    def is_sufficient(columns: list[int]) -> bool:
        rows = _find_separated_rows(constraints, np.array(columns, int))[0]
        return bool(rows[separated].all())

    columns = [index for index in np.argsort(-importance).tolist() if importance[index]]
    count = 1
    while count < min(len(columns), _MAX_PRUNED_COLUMNS) and not is_sufficient(columns[:count]):
        count *= 2
    if count < len(columns) and (count < _MAX_PRUNED_COLUMNS or is_sufficient(columns[:count])):
        columns = columns[:count]
    if 1 < len(columns) <= _MAX_PRUNED_COLUMNS:
        for index in columns[::-1]:
            if is_sufficient(others := [other for other in columns if other != index]):
                columns = others
    return columns
