"""A regression objective on standardised columns, evaluated in any tensor library.

The library does every operation on the data, on its own device, except that SciPy scales a sparse
X. Only parameter vectors, of shape (term_count + has_bias,) with the bias last, are NumPy arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.families import get_loss

_MEAN_MARGIN = 1e-12  # from the bounds of y, where the initial bias would be infinite
CONSTANT_COLUMN_SCALE = 1e-13  # times the mean: the rounding error that centring leaves
_MAX_UNSEPARATED_CHANGE = 0.01  # of the largest change in η, along a separating step


class TensorLibrary(Protocol):
    """The operations that PyTorch and TensorFlow do not both provide as operators."""

    math_module: Any  # the `xp` of `solvers.families`

    def to_tensor(self, values: Array) -> Any: ...

    def to_numpy(self, tensor: Any) -> Array: ...

    def multiply_matrix(self, matrix: Any, column: Any) -> Any:
        """Return the product of a dense or sparse `matrix` and a dense `column`."""


@dataclass(frozen=True)
class TaskTensors:
    """A task's arrays on the device. All but `X` have shape (row_count, 1)."""

    task: Task
    X: Any  # None if it is sparse, because it is converted after scaling
    y: Any
    weights: Any  # ones if the task is unweighted
    offset: Any  # None if the task has no offset


def convert_task(task: Task, library: TensorLibrary) -> TaskTensors:
    weights = np.ones_like(task.y) if task.weights is None else task.weights
    X = None if task.is_sparse else library.to_tensor(task.X)
    y, weights = map(library.to_tensor, (task.y[:, None], weights[:, None]))
    offset = None if task.offset is None else library.to_tensor(task.offset[:, None])
    return TaskTensors(task, X, y, weights, offset)


def soft_threshold(values: Array, thresholds: Array) -> Array:
    """Return sign(values) max(|values| - thresholds, 0), the proximal operator of the L1 norm."""
    result: Array = values - np.clip(values, -thresholds, thresholds)
    return result


def _standardize_sparse_columns(task: Task, l2: float) -> tuple[Array, Array, Any]:
    """Return (mean, scale, (X - mean) / scale), with scale² = the centred mean square + `l2`.

    `mean` is 0 for each column that has a zero, so that the sparsity pattern does not change.
    """
    X: Any = task.X.astype(float)
    row_count, term_count = X.shape
    weights = np.ones(row_count) if task.weights is None else task.weights.astype(float)
    is_centered = (np.bincount(X.indices, minlength=term_count) == row_count) & task.intercept
    mean = is_centered * (weights @ X) / weights.sum()
    X.data -= mean[X.indices]
    scale = np.sqrt(weights @ X.power(2) / weights.sum() + l2)
    scale[scale <= CONSTANT_COLUMN_SCALE * abs(mean)] = np.inf
    X.data /= scale[X.indices]
    return mean, scale, X


class StandardizedObjective:
    """mean(weights loss(η, y)) + Σ l2 b² + Σ l1 |b|, with η = X b + bias + offset.

    The loss is (η - y)², or the negative log-likelihood of a GLM. `X`, and `y` for least squares,
    are standardised; for the inverse link, `y` has mean 1. η is in units of `eta_scale`. `l1` and
    `l2` have one entry per parameter, scaled so that the minimiser maps to the task's.
    """

    def __init__(self, tensors: TaskTensors, library: TensorLibrary) -> None:
        self.task = task = tensors.task
        self.library, self.family = library, task.model.family
        self.loss = get_loss(self.family)
        self.row_count, self.term_count = task.X.shape
        self.eps = float(np.finfo(task.X.dtype).eps)
        total_weight = task.total_weight
        self.penalty = task.model.penalty.to_mean(total_weight)
        l1, l2 = self.penalty.l1, self.penalty.l2
        self._row_fractions = tensors.weights / total_weight
        self.weights = None if task.weights is None else self._row_fractions * self.row_count
        self.offset, self.y_mean, self.eta_scale, self.y = tensors.offset, 0.0, 1.0, tensors.y
        if self.family.is_least_squares:
            (self.y_mean,), (self.eta_scale,), self.y = self._standardize_columns(tensors.y, 0.0)
            l1 = l1 / self.eta_scale
        elif self.loss.is_reciprocal:
            self.eta_scale = 1 / self._compute_mean(self.y)
            self.y, l1, l2 = self.y * self.eta_scale, l1 * self.eta_scale, l2 * self.eta_scale**2
            self.offset = None if self.offset is None else self.offset / self.eta_scale
        self.scaled_l1, self.scaled_l2 = float(l1), float(l2)  # for η in units of `eta_scale`
        if task.is_sparse:
            self.mean, self.scale, X = _standardize_sparse_columns(task, l2)
            self.X, self.X_transposed = self.to_tensor(X), self.to_tensor(X.T)
        else:
            self.mean, self.scale, self.X = self._standardize_columns(tensors.X, l2)
        # The task's penalties are relative to half the squared error.
        self.loss_factor = 2.0 if self.family.is_least_squares else 1.0
        self.l1, self.l2 = np.zeros((2, self.term_count + task.intercept))
        self.l1[: self.term_count] = np.minimum(self.loss_factor * l1 / self.scale, 1e6)
        self.l2[: self.term_count] = self.loss_factor / 2 * (l2**0.5 / self.scale) ** 2

    def to_tensor(self, values: Array) -> Any:
        return self.library.to_tensor(values.astype(self.task.X.dtype))

    def _compute_column_means(self, values: Any) -> Array:
        return self.library.to_numpy(self._row_fractions[None, :, 0] @ values).ravel()

    def _compute_mean(self, column: Any) -> float:
        return float(self._compute_column_means(column)[0])

    def _standardize_columns(self, values: Any, l2: float) -> tuple[Array, Array, Any]:
        """Return (mean, scale, (values - mean) / scale), where scale² = variance + `l2`."""
        # Subtracting the first row makes a constant column exactly zero.
        mean = self.library.to_numpy(values[0]) * self.task.intercept
        values = values - self.to_tensor(mean)
        if self.task.intercept:
            remainder = self._compute_column_means(values)
            values -= self.to_tensor(remainder)
            mean = mean + remainder
        # One temporary array, updated in place: with two, PyTorch's peak memory varies by a copy.
        squares = abs(values)
        magnitude = self._compute_column_means(squares)  # prevents overflow in the squares
        magnitude[magnitude == 0] = 1
        squares /= self.to_tensor(magnitude)
        squares *= squares
        scale = np.hypot(magnitude * np.sqrt(self._compute_column_means(squares)), l2**0.5)
        del squares
        values /= self.to_tensor(magnitude)
        scale[scale == 0] = 1
        values *= self.to_tensor(magnitude / scale)
        return mean, scale, values

    def unstandardize_parameters(self, parameters: Array) -> tuple[float, Array]:
        """Return the intercept and coefficients in the task's units."""
        coef = parameters[: self.term_count] * self.eta_scale / self.scale
        bias = parameters[-1] * self.eta_scale if self.task.intercept else 0.0
        return float(self.y_mean + bias - self.mean @ coef), coef

    def compute_initial_parameters(self) -> Array:
        """Return zero coefficients and the bias of the intercept-only model."""
        parameters: Array = np.zeros_like(self.l1)
        if self.family.is_least_squares or not self.task.intercept:
            return parameters
        bounds = self.family.target_range
        mean = self._compute_mean(self.y)
        if not bounds.contains_strictly(mean):
            mean = np.clip(mean, bounds.lower + _MEAN_MARGIN, bounds.upper - _MEAN_MARGIN)
        offset, weights = np.zeros(1), None
        if self.task.offset is not None:
            offset, weights = self.task.offset.astype(float) / self.eta_scale, self.task.weights
        parameters[-1] = self.loss.estimate_intercept(mean, offset, weights)
        return parameters

    def multiply_design(self, parameters: Array) -> Any:
        """Return X b + bias, of shape (row_count, 1)."""
        product = self.library.multiply_matrix(
            self.X, self.to_tensor(parameters[: self.term_count, None])
        )
        return product + self.to_tensor(parameters[-1:]) if self.task.intercept else product

    def _multiply_transposed(self, column: Any) -> Array:
        """Return the weighted mean of [X, 1] times `column`, one entry per parameter."""
        weighted = column * self._row_fractions
        if self.task.is_sparse:
            tensor = self.library.multiply_matrix(self.X_transposed, weighted)
        else:
            tensor = weighted[None, :, 0] @ self.X
        product = self.library.to_numpy(tensor).ravel()
        if not self.task.intercept:
            return product
        return np.append(product, self._compute_column_means(column))

    def _evaluate_rows(self, parameters: Array, score_only: bool = False) -> tuple[Any, Any, Any]:
        """Return each row's (score, curvature, loss), without `loss_factor`."""
        eta = self.multiply_design(parameters)
        eta = eta if self.offset is None else eta + self.offset
        return self.loss.evaluate_rows(self.library.math_module, eta, self.y, score_only)

    def compute_loss(self, parameters: Array) -> float:
        """Return the mean loss plus `penalty`, in the task's units."""
        _, _, losses = self._evaluate_rows(parameters)
        with np.errstate(over="ignore", invalid="ignore"):
            penalty = self.l1 @ np.abs(parameters) + self.l2 @ parameters**2
            loss = self._compute_mean(losses) + penalty / self.loss_factor
            if self.loss.is_reciprocal:
                return float(loss - np.log(self.eta_scale))
            return float(loss * self.eta_scale**2)

    def compute_gradient(self, parameters: Array) -> Array:
        """Return the gradient of the smooth part, which excludes the L1 penalty."""
        score, _, _ = self._evaluate_rows(parameters, score_only=True)
        gradient: Array = -self.loss_factor * self._multiply_transposed(score)
        gradient += 2 * self.l2 * parameters
        return gradient

    def compute_subgradient_norm(self, parameters: Array, gradient: Array) -> float:
        """Return the maximum norm of the smallest subgradient, which is zero at the optimum."""
        at_zero = soft_threshold(gradient, self.l1)
        elsewhere = gradient + self.l1 * np.sign(parameters)
        return float(np.abs(np.where(parameters == 0, at_zero, elsewhere)).max())

    def is_separating(self, step: Array) -> bool:
        """Return whether `step` only moves μ towards a y at a bound, so that no optimum exists."""
        if self.family.is_least_squares or self.task.model.alpha:
            return False
        changes = self.library.to_numpy(self.multiply_design(step)).ravel()
        bounds, sizes = self.family.target_range, np.abs(changes)
        is_separated = self.task.y == np.where(changes > 0, bounds.upper, bounds.lower)
        return bool(sizes[~is_separated].max(initial=0) < _MAX_UNSEPARATED_CHANGE * sizes.max())

    def make_hessian_operator(self, parameters: Array) -> Callable[[Array], Array]:
        """Return v -> H v, with H = [X, 1]ᵀ diag(weights loss'') [X, 1] / n + 2 diag(l2)."""
        second_derivative: Any = self.loss_factor
        if not self.family.is_least_squares:
            _, curvature, _ = self._evaluate_rows(parameters)
            second_derivative = self.loss.predict_curvature(curvature, self.y)

        def multiply_hessian(vector: Array) -> Array:
            product = self._multiply_transposed(self.multiply_design(vector) * second_derivative)
            product += 2 * self.l2 * vector
            return product

        return multiply_hessian
