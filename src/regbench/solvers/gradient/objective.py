"""A regression objective on standardised columns, evaluated in any tensor library.

The library does every operation on the data, on its own device. Only parameter vectors, of shape
(term_count + has_bias,) with the bias last, are NumPy arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from regbench.protocol import Array, Task


class TensorLibrary(Protocol):
    """The operations that PyTorch and TensorFlow do not both provide as operators."""

    def to_tensor(self, values: Array) -> Any: ...

    def to_numpy(self, tensor: Any) -> Array: ...

    def compute_exp(self, tensor: Any) -> Any: ...

    def compute_softplus(self, tensor: Any) -> Any: ...


@dataclass(frozen=True)
class TaskTensors:
    """A task's arrays on the device. All but `X` have shape (row_count, 1)."""

    task: Task
    X: Any
    y: Any
    weights: Any  # ones if the task is unweighted
    offset: Any  # None if the task has no offset


def convert_task(task: Task, library: TensorLibrary) -> TaskTensors:
    weights = np.ones_like(task.y) if task.weights is None else task.weights
    X, y, weights = map(library.to_tensor, (task.X, task.y[:, None], weights[:, None]))
    offset = None if task.offset is None else library.to_tensor(task.offset[:, None])
    return TaskTensors(task, X, y, weights, offset)


def soft_threshold(values: Array, thresholds: Array) -> Array:
    """Return sign(values) max(|values| - thresholds, 0), the proximal operator of the L1 norm."""
    result: Array = values - np.clip(values, -thresholds, thresholds)
    return result


class StandardizedObjective:
    """mean(weights loss(η, y)) + Σ l2 b² + Σ l1 |b|, with η = X b + bias + offset.

    The loss is (η - y)², or the negative log-likelihood of a GLM. `X`, and `y` for least squares,
    are standardised. `l1` and `l2` have one entry per parameter, scaled so that the minimiser maps
    to the task's.
    """

    def __init__(self, tensors: TaskTensors, library: TensorLibrary) -> None:
        self.task = task = tensors.task
        self.library, self.loss = library, task.model.loss
        self.row_count, self.term_count = task.X.shape
        self.eps = float(np.finfo(task.X.dtype).eps)
        total_weight = task.total_weight
        l1, l2 = task.model.get_penalties(total_weight)
        self._row_fractions = tensors.weights / total_weight
        self.weights = None if task.weights is None else self._row_fractions * self.row_count
        self.offset = tensors.offset
        self.mean, self.scale, self.X = self._standardize_columns(tensors.X, l2)
        self.y_mean, self.y_scale, self.y = 0.0, 1.0, tensors.y
        if self.loss == "squared":
            (self.y_mean,), (self.y_scale,), self.y = self._standardize_columns(tensors.y, 0.0)
        # The task's penalties are relative to half the squared error.
        self.loss_factor = 2.0 if self.loss == "squared" else 1.0
        self.l1, self.l2 = np.zeros((2, self.term_count + task.intercept))
        self.l1[: self.term_count] = np.minimum(2 * l1 / self.scale / self.y_scale, 1e6)
        self.l2[: self.term_count] = self.loss_factor / 2 * (l2**0.5 / self.scale) ** 2

    def to_tensor(self, values: Array) -> Any:
        return self.library.to_tensor(values.astype(self.task.X.dtype))

    def _compute_column_means(self, values: Any) -> Array:
        return self.library.to_numpy(self._row_fractions[None, :, 0] @ values).ravel()

    def _standardize_columns(self, values: Any, l2: float) -> tuple[Array, Array, Any]:
        """Return (mean, scale, (values - mean) / scale), where scale² = variance + `l2`."""
        # Subtracting the first row makes a constant column exactly zero.
        mean = self.library.to_numpy(values[0]) * self.task.intercept
        values = values - self.to_tensor(mean)
        if self.task.intercept:
            remainder = self._compute_column_means(values)
            values -= self.to_tensor(remainder)
            mean = mean + remainder
        magnitude = self._compute_column_means(abs(values))  # prevents overflow in the squares
        magnitude[magnitude == 0] = 1
        values /= self.to_tensor(magnitude)
        scale = np.hypot(magnitude * np.sqrt(self._compute_column_means(values * values)), l2**0.5)
        scale[scale == 0] = 1
        values *= self.to_tensor(magnitude / scale)
        return mean, scale, values

    def unstandardize_parameters(self, parameters: Array) -> tuple[float, Array]:
        """Return the intercept and coefficients in the task's units."""
        coef = parameters[: self.term_count] * self.y_scale / self.scale
        bias = parameters[-1] * self.y_scale if self.task.intercept else 0.0
        return float(self.y_mean + bias - self.mean @ coef), coef

    def compute_initial_parameters(self) -> Array:
        """Return zero coefficients and the bias of the intercept-only model."""
        parameters: Array = np.zeros_like(self.l1)
        if self.loss == "squared" or not self.task.intercept:
            return parameters
        y_mean = max(self._compute_column_means(self.y)[0], 1e-12)
        offset = 0 * self.y if self.offset is None else self.offset
        if self.loss == "poisson":
            exposure = self._compute_column_means(self.library.compute_exp(offset))[0]
            parameters[-1] = np.log(y_mean / exposure)
        else:
            log_odds = math.log(y_mean / max(1 - y_mean, 1e-12))
            parameters[-1] = log_odds - self._compute_column_means(offset)[0]
        return parameters

    def multiply_design(self, parameters: Array) -> Any:
        """Return X b + bias, of shape (row_count, 1)."""
        product = self.X @ self.to_tensor(parameters[: self.term_count, None])
        return product + self.to_tensor(parameters[-1:]) if self.task.intercept else product

    def _multiply_transposed(self, column: Any) -> Array:
        """Return the weighted mean of [X, 1] times `column`, one entry per parameter."""
        row = (column * self._row_fractions)[None, :, 0]
        product = self.library.to_numpy(row @ self.X).ravel()
        if not self.task.intercept:
            return product
        return np.append(product, self._compute_column_means(column))

    def _compute_predictor(self, parameters: Array) -> Any:
        product = self.multiply_design(parameters)
        return product if self.offset is None else product + self.offset

    def _compute_response(self, parameters: Array) -> Any:
        """Return μ, the inverse link function of η."""
        predictor = self._compute_predictor(parameters)
        if self.loss == "logistic":
            return 1 / (1 + self.library.compute_exp(-predictor))
        return self.library.compute_exp(predictor) if self.loss == "poisson" else predictor

    def compute_loss(self, parameters: Array) -> float:
        """Return the mean loss plus the penalties, in the units of `Model.get_penalties`."""
        predictor = self._compute_predictor(parameters)
        if self.loss == "squared":
            losses = (predictor - self.y) ** 2
        elif self.loss == "logistic":
            losses = self.library.compute_softplus(predictor) - self.y * predictor
        else:
            losses = self.library.compute_exp(predictor) - self.y * predictor
        with np.errstate(over="ignore", invalid="ignore"):
            penalty = self.l1 @ np.abs(parameters) + self.l2 @ parameters**2
            total = self._compute_column_means(losses)[0] + penalty
            return float(total * self.y_scale**2 / self.loss_factor)

    def compute_gradient(self, parameters: Array) -> Array:
        """Return the gradient of the smooth part, which excludes the L1 penalty."""
        residuals = self._compute_response(parameters) - self.y
        gradient: Array = self.loss_factor * self._multiply_transposed(residuals)
        gradient += 2 * self.l2 * parameters
        return gradient

    def compute_subgradient_norm(self, parameters: Array, gradient: Array) -> float:
        """Return the maximum norm of the smallest subgradient, which is zero at the optimum."""
        at_zero = soft_threshold(gradient, self.l1)
        elsewhere = gradient + self.l1 * np.sign(parameters)
        return float(np.abs(np.where(parameters == 0, at_zero, elsewhere)).max())

    def make_hessian_operator(self, parameters: Array) -> Callable[[Array], Array]:
        """Return v -> H v, with H = [X, 1]ᵀ diag(weights loss'') [X, 1] / n + 2 diag(l2).

        For the Poisson loss, loss'' = μ is averaged with y, which estimates μ at the optimum.
        """
        second_derivative: Any = 2.0
        if self.loss != "squared":
            response = self._compute_response(parameters)
            is_logistic = self.loss == "logistic"
            second_derivative = (
                response * (1 - response) if is_logistic else (response + self.y) / 2
            )

        def multiply_hessian(vector: Array) -> Array:
            product = self._multiply_transposed(self.multiply_design(vector) * second_derivative)
            product += 2 * self.l2 * vector
            return product

        return multiply_hessian
