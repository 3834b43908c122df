"""A model's output on the rows, and how far it may be from another's."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
from scipy.special import expit, softmax

from regbench.arrays import convert_to_rows, is_sparse
from regbench.errors import InputError, format_option
from regbench.protocol import DEFAULT_TOLERANCES, Array

_PROBE_STEP = 2.0**-21  # relative: float32 resolves it, and a link is nearly linear over it
_SPARSE_GROUP_COUNT = 16
_ROUNDINGS_PER_TERM = 4  # of the input, the coefficient, their product and the intercept
# Predictions are better conditioned than coefficients, so float32 gives them another digit.
_PREDICTION_TOLERANCES = {**DEFAULT_TOLERANCES, "float32": 1e-4}
_CONSTANT_SPREAD = 1e-4  # of the value, for an output that is the same in every row


@dataclass(frozen=True, eq=False)
class Output:
    predict: Callable[[Array], Array]  # (row_count, term_count) -> (row_count, column_count)
    design: Array
    values: Array
    predict_batch: Callable[[slice], Array] | None = None  # None if the rows are independent

    def map_values(self, function: Callable[[Array], Array]) -> "Output":
        def predict_batch(batch: slice) -> Array:
            return function(self.compute_batch(batch))

        values = function(self.values)
        batches = predict_batch if self.predict_batch else None
        return Output(lambda X: function(self.predict(X)), self.design, values, batches)

    def compute_batch(self, batch: slice) -> Array:
        """Return the output of a call that receives only the rows `batch`."""
        return self.predict_batch(batch) if self.predict_batch else self.values[batch]

    @cached_property
    def sensitivity(self) -> Array:
        """Σ |x[j] ∂f/∂x[j]| in each row, from finite differences.

        The minmod limiter of the forward and backward differences discards jumps, as in a tree.
        The columns of a sparse design are moved in groups, of which a row has few non-zeros each.
        """
        total, indexes = np.zeros(self.values.shape), np.arange(self.design.shape[1])
        groups = indexes % _SPARSE_GROUP_COUNT if is_sparse(self.design) else indexes
        for unit_vector in (groups == group for group in np.unique(groups)):
            with suppress(Exception):  # an encoder rejects a value that is not one of its levels
                forward, backward = (
                    (
                        self.predict(convert_to_rows(self.design * (1 + step * unit_vector)))
                        - self.values
                    )
                    / step
                    for step in (_PROBE_STEP, -_PROBE_STEP)
                )
                slope = np.minimum(np.abs(forward), np.abs(backward))
                total += np.where((forward * backward > 0) & np.isfinite(slope), slope, 0)
        return total


def measure_spread(values: Array) -> Array:
    """Return each value's distance from its column's median, plus the median non-zero distance."""
    spread = np.zeros(values.shape)
    for index, column in enumerate(values.T):
        if (is_finite := np.isfinite(column)).any():
            distances = np.where(is_finite, np.abs(column - np.median(column[is_finite])), 0)
            if distances.any():
                spread[:, index] = distances + np.median(distances[distances > 0])
    return spread


def measure_distances(first: Array, second: Array) -> Array:
    """Return |first - second|. NaN equals only NaN, and inf only inf: the distance is 0 or inf."""
    is_same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(is_same, 0, np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf))


def find_differences(first: Array, second: Array, limit: Array | float) -> Array:
    """Return the mask of distances above `limit`. A `limit` of NaN counts as 0."""
    return np.asarray(measure_distances(first, second) > np.nan_to_num(limit))


@dataclass(frozen=True)
class Tolerance:
    dtype: str
    explicit_rtol: float | None = None
    atol: float = 0.0
    precise_index: int = 0  # of the model whose output sets the limit

    def __post_init__(self) -> None:
        if self.dtype not in DEFAULT_TOLERANCES:
            raise InputError(f"{format_option('dtype')} must be float64 or float32.")
        if not (isinstance(self.atol, Real) and 0 <= float(self.atol) < np.inf):
            raise InputError(f"`atol` is {self.atol!r}; expected a finite number of at least 0.")

    @property
    def rtol(self) -> float:
        return self.explicit_rtol or DEFAULT_TOLERANCES[self.dtype]

    @property
    def prediction_rtol(self) -> float:
        return self.explicit_rtol or _PREDICTION_TOLERANCES[self.dtype]

    def compute_limit(self, output: Output, with_sensitivity: bool = True) -> Array:
        """Return atol + rtol × spread + the rounding error of a dot product in `dtype`."""
        magnitude = np.nan_to_num(np.abs(output.values), posinf=0)
        spread = measure_spread(output.values)
        constant_spread = magnitude * (1 if self.explicit_rtol else _CONSTANT_SPREAD)
        magnitude += min(magnitude.max(), 1)  # a probability may be computed as 1 - p
        magnitude += output.sensitivity if with_sensitivity else 0
        precision = np.finfo(self.dtype)
        row_length = output.design.size / output.design.shape[0]  # the non-zeros, if it is sparse
        factor = (_ROUNDINGS_PER_TERM + row_length**0.5) * precision.eps / 2
        limit = self.prediction_rtol * np.where(spread > 0, spread, constant_spread)
        return np.asarray(self.atol + limit + factor * magnitude + precision.tiny)

    def select_limit(self, output: Output, other_values: Array) -> Array:
        """Return the limit, with the costly sensitivity only if `other_values` need it."""
        limit = self.compute_limit(output, with_sensitivity=False)
        is_exceeded = find_differences(output.values, other_values, limit).any()
        return self.compute_limit(output) if is_exceeded else limit


def convert_logits(logits: Array) -> Array:
    return np.asarray(expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1))
