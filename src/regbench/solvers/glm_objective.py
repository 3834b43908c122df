"""A GLM's objective, with its derivatives from one blocked pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from regbench.protocol import Array, Model, Task
from regbench.solvers.closed_form import convert_arrays
from regbench.solvers.families import Loss, RowTerms, compute_mean, get_loss
from regbench.solvers.kernels import NumpyKernels

MAX_DEFERRED_SHIFT = 16  # times a column's spread; the gradient then loses at most 4 bits


class Evaluation(NamedTuple):
    loss: float
    negative_gradient: Array  # (width,)
    hessian: Array  # (width, width), without the penalty


@dataclass(frozen=True)
class GlmObjective:
    """Parameters have length `width` and end in 0, with η = ([1, X, y] - shift) @ parameters."""

    task: Task
    kernels: NumpyKernels
    shift: Array
    penalty: Array  # (width,), alpha for each slope
    loss_parameter: float | None = None  # replaces the family's parameter

    @cached_property
    def loss(self) -> Loss:
        family = self.task.model.family
        return get_loss(family.with_parameter(self.loss_parameter or family.parameter))

    def select_every_nth_row(self, stride: int) -> GlmObjective:
        sample = convert_arrays(self.task, lambda values: values[::stride].copy("K"))
        return replace(self, task=sample, penalty=self.penalty / stride)

    def iter_blocks(self, start: int, stop: int, dtype: str) -> Iterator[tuple[slice, Array]]:
        rows = range(start, stop, self.kernels.get_gram_block_rows(len(self.shift), dtype))
        return self.kernels.iter_blocks(self.task, self.shift, rows, dtype)

    def _sum_weighted(self, values: Array, span: slice = slice(None)) -> float:
        weights = self.task.weights
        return float((values if weights is None else values * weights[span]).sum())

    def _evaluate_rows(self, eta: Array, span: slice, score_only: bool) -> RowTerms:
        """Return the weighted score, and the unweighted curvature and loss. `eta` is modified."""
        task = self.task
        if task.offset is not None:
            eta += task.offset[span]
        y = task.y[span].astype(eta.dtype, copy=False)
        scores, curvatures, losses = self.loss.evaluate_rows(np, eta, y, score_only)
        if task.weights is not None:
            scores *= task.weights[span]
        return scores, curvatures, losses

    def evaluate_at(self, parameters: Array, dtype: str) -> Evaluation:
        """Evaluate blocks in `dtype`, and sum them in float64."""
        task, weights, width = self.task, self.task.weights, len(self.shift)
        block_parameters = parameters.astype(dtype)

        def accumulate_rows(start: int, stop: int) -> tuple[Any, ...]:
            loss, gradient, hessian = 0.0, np.zeros(width), np.zeros((width, width))
            for span, block in self.iter_blocks(start, stop, dtype):
                scores, curvatures, losses = self._evaluate_rows(
                    block_parameters @ block, span, False
                )
                gradient += block @ scores
                loss += self._sum_weighted(losses, span)
                if weights is not None:
                    curvatures *= weights[span]
                block *= np.sqrt(curvatures)
                hessian += self.kernels.multiply_block(block)
            return loss, gradient, hessian

        partial_sums = self.kernels.map_row_ranges(accumulate_rows, task)
        loss, gradient, hessian = (reduce(np.add, terms) for terms in zip(*partial_sums))
        shrinkage = self.penalty * parameters
        return Evaluation(loss + shrinkage @ parameters / 2, gradient - shrinkage, hessian)

    def compute_negative_gradient(self, parameters: Array, factor: Array) -> Array:
        """Evaluate in float64. A small shift is applied to the sums, so that X is not copied.

        `factor` is T with TᵀT = H⁻¹. It gives each column's spread under the working weights.
        """
        shift, coef = self.shift[1:-1], parameters[1:-1]
        sensitivities = np.sqrt(np.einsum("ij,ij->j", factor, factor))
        shift_effects = np.abs(shift) * sensitivities[1:-1]
        is_small = (shift_effects <= MAX_DEFERRED_SHIFT * sensitivities[0]).all()
        deferred_shift = shift * is_small
        intercept = parameters[0] - deferred_shift @ coef
        block_rows = self.kernels.get_gram_block_rows(len(parameters), "float64")

        def accumulate_rows(start: int, stop: int) -> Array:
            gradient = np.zeros_like(parameters)
            for first in range(start, stop, block_rows):
                span = slice(first, min(first + block_rows, stop))
                block = self.task.X[span].astype(float, copy=False)
                block = block if is_small else block - shift
                scores = self._evaluate_rows(block @ coef + intercept, span, True)[0]
                gradient[0] += scores.sum()
                gradient[1:-1] += scores @ block
            return gradient

        gradient = reduce(np.add, self.kernels.map_row_ranges(accumulate_rows, self.task))
        gradient[1:-1] -= gradient[0] * deferred_shift
        return np.asarray(gradient - self.penalty * parameters)

    def compute_null_model(self) -> tuple[Array, float]:
        """Return (parameters, loss) with zero slopes and an intercept from the mean of y."""
        task, family, parameters = self.task, self.task.model.family, np.zeros(len(self.shift))
        loss, weights = self.loss, task.weights
        y = task.y.astype("float64", copy=False)
        mean = self._sum_weighted(y) / task.total_weight
        if task.offset is None:  # the loss is linear in y, so its mean suffices
            y, offset, weights = np.array([mean]), np.zeros(1), None
        else:
            offset = task.offset.astype("float64")
        if task.intercept and family.target_range.contains_strictly(mean):
            parameters[0] = loss.estimate_intercept(mean, offset, weights)
        losses = loss.evaluate_rows(np, parameters[0] + offset, y, False)[2]
        return parameters, float(compute_mean(losses, weights)) * task.total_weight

    def compute_linear_term(self, parameters: Array) -> Array:
        """Return η without the offset."""
        blocks = self.iter_blocks(0, len(self.task.y), "float64")
        return np.concatenate([parameters @ block for _, block in blocks])

    def build_working_problem(self, parameters: Array) -> Task:
        """Return the weighted least-squares problem whose solution is the next Newton iterate."""
        task, linear_term = self.task, self.compute_linear_term(parameters)
        eta = linear_term if task.offset is None else linear_term + task.offset
        residuals, curvatures, _ = self.loss.evaluate_rows(np, eta, task.y, False)
        # The lower bound keeps the working response finite. It does not move the optimum.
        curvatures = np.maximum(curvatures, 1e-6 * np.abs(residuals) + 1e-200)
        weights = curvatures if task.weights is None else curvatures * task.weights
        response, model = linear_term + residuals / curvatures, Model("ridge", task.model.alpha)
        return Task(task.X, response, task.intercept, weights, model, rtol=1e-10)

    def estimate_column_rms(self) -> Array:
        """Return the root mean square of each column of [1, X] - shift, then 0 for y.

        The rows are not weighted by curvature, which vanishes along a separating direction.
        """
        X, shift = self.task.X, self.shift[1:-1]
        rms = _compute_rms(X[:: len(X) // 128 | 1] - shift)
        for index in np.flatnonzero(rms == 0):  # sparse, or constant
            rms[index] = _compute_rms(X[:, index] - shift[index : index + 1])
        return np.concatenate([[1.0], rms, [0.0]])


def _compute_rms(values: Array) -> Any:
    """Return the root mean square over axis 0, without overflow or underflow."""
    largest = np.abs(values).max(axis=0)
    scaled = values / np.where(largest > 0, largest, 1)
    return largest * np.sqrt((scaled * scaled).mean(axis=0))
