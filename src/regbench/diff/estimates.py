"""Named coefficients and standard errors, and the pairing of two models' terms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regbench.diff.outputs import Output
from regbench.diff.rows import Rows
from regbench.errors import InputError
from regbench.fitted.term_names import TermNameParser
from regbench.formatting import join_quoted_names
from regbench.protocol import Array

INTERCEPT = "(intercept)"
_MIN_ONE_HOT_ROWS = 20  # in fewer rows, unrelated binary columns may add up to 1 by chance


@dataclass(frozen=True, eq=False)
class Estimates:
    names: Sequence[str]
    values: Array  # (name_count, output_count)
    matrix: Array | None = None  # `TermMapping.matrix`, if the names are terms of dense rows
    stderr: Array | None = None  # (name_count, 1)
    rounding: Array | float = 0.0  # half a unit of the last printed digit of `values`
    stderr_rounding: Array | float = 0.0
    is_glm: bool = False

    def change_basis(
        self, names: Sequence[str], matrix: Array, term_matrix: Array | None = None
    ) -> "Estimates":
        """Return `matrix @ values`. The standard error of a sum of estimates is unknown: -1."""
        is_single = np.count_nonzero(matrix, axis=1, keepdims=True) == 1
        scales, stderr = np.abs(matrix), self.stderr
        rounding, stderr_rounding = (
            scales @ np.broadcast_to(values, self.values.shape)
            for values in (self.rounding, self.stderr_rounding)
        )
        if stderr is not None:
            stderr = np.where(is_single, multiply_nonzero(scales, stderr), -1)
        # Rounding errors add up in a sum, so those of two tables no longer nest.
        rounding = rounding * np.where(is_single, 1, 2)
        values = multiply_nonzero(matrix, self.values)
        return Estimates(names, values, term_matrix, stderr, rounding, stderr_rounding, self.is_glm)

    def compute_output(self, rows: Rows) -> Output:
        """Return the linear predictor."""
        values = self.values if self.matrix is None else multiply_nonzero(self.matrix, self.values)
        predict = partial(multiply_design, matrix=values)
        return Output(predict, rows.design, predict(rows.design))


def multiply_nonzero(matrix: Array, values: Array) -> Array:
    """Return matrix @ values, with 0 × NaN = 0."""
    return np.array([row[row != 0] @ values[row != 0] for row in matrix])


def multiply_design(design: Array, matrix: Array) -> Array:
    """Return [1, design] @ matrix. A missing value in an unused column has no effect."""
    is_used = matrix[1:].any(axis=1)
    return np.asarray(matrix[0] + design[:, is_used] @ matrix[1:][is_used])


def align_offsets(first: Estimates, second: Estimates, rows: Rows, is_softmax: bool) -> Estimates:
    """Return `second`, shifted towards `first` in the directions that change no prediction.

    These are a vector added to every softmax class, and a constant moved between two groups of
    terms that each add up to 1, such as the intercept and a full set of indicators.
    """
    values = second.values.copy()
    if is_softmax:
        values += np.median(first.values - values, axis=1, keepdims=True)
    if (
        first.matrix is not None
        and not rows.is_sparse
        and len(X := rows.context.X) >= _MIN_ONE_HOT_ROWS
    ):
        design, groups = multiply_design(X, first.matrix), []
        is_binary = np.isin(design, (0, 1)).all(axis=0)
        for start in np.flatnonzero(is_binary & design.any(axis=0)):
            is_complete = (design[:, start:].cumsum(axis=1) == 1).all(axis=0)
            if (
                is_complete.any()
                and is_binary[group := start + np.arange(is_complete.argmax() + 1)].all()
            ):
                groups.append(group)
        for group in groups[1:]:
            offset = np.median((first.values - values)[group], axis=0)
            values[group] += offset
            values[groups[0]] -= offset
    return replace(second, values=values)


def _match_names(names: Sequence[str], others: Sequence[str]) -> dict[int, int]:
    """Map the indexes of `others` to those of the `names` that denote the same terms."""
    intercept_parser = TermNameParser((), (), {})
    slopes = (name for name in names if intercept_parser.parse_name(name) != ())
    parser = TermNameParser({part for name in slopes for part in re.split("[:#]", name)}, (), {})

    def compute_key(name: str) -> object:
        factors = parser.parse_name(name)
        return name if factors is None else tuple(sorted(factors))

    index_by_key = {compute_key(name): index for index, name in enumerate(names)}
    keys = enumerate(map(compute_key, others))
    return {index: index_by_key.pop(key) for index, key in keys if key in index_by_key}


def align_estimates(
    first: Estimates, second: Estimates, rows: Rows | None
) -> tuple[Estimates, Estimates]:
    """Express both in the same terms. A term that only one has is 0 in the other.

    Raises `InputError` if each has terms of its own, which `rows` cannot convert.
    """
    if rows and rows.is_sparse and first.names == second.names:
        return first, second
    reverse = {j: i for i, j in _match_names(second.names, first.names).items()}
    matches = max(_match_names(first.names, second.names), reverse, key=len)
    is_one_to_one = len(matches) == len(first.names) == len(second.names)
    keeps_names = is_one_to_one and first.stderr is not None and second.stderr is not None
    converts_terms = rows and not (rows.is_sparse or keeps_names)
    if rows and converts_terms and first.matrix is not None and second.matrix is not None:
        names = [INTERCEPT, *rows.structure.terms]
        is_constant = np.append(True, (rows.design == 1).all(axis=0) & (len(rows.design) > 1))
        basis = np.vstack([is_constant, np.eye(len(names))[~is_constant]])
        term_matrix = np.eye(len(names))[:, [0, *np.flatnonzero(~is_constant)]]
        names = [INTERCEPT, *np.array(names)[~is_constant].tolist()]
        return (
            first.change_basis(names, basis @ first.matrix, term_matrix),
            second.change_basis(names, basis @ second.matrix, term_matrix),
        )
    extra = [index for index in range(len(second.names)) if index not in matches]
    only_first = [name for index, name in enumerate(first.names) if index not in matches.values()]
    only_second = [second.names[index] for index in extra]
    if only_first and only_second:
        raise InputError(
            f"Only the first has {join_quoted_names(only_first)}, and only the second has "
            f"{join_quoted_names(only_second)}. Rename the terms, or name the DATA to convert "
            "other baseline levels."
        )
    names = [*first.names, *only_second]
    matches |= {index: len(first.names) + offset for offset, index in enumerate(extra)}
    identity = np.eye(len(names))
    return (
        first.change_basis(names, identity[:, : len(first.names)], None if extra else first.matrix),
        second.change_basis(names, identity[:, [matches[i] for i in range(len(second.names))]]),
    )
