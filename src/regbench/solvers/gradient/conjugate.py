"""Per-step learning rates and momenta that make an SGD optimiser a conjugate gradient solver."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from regbench.protocol import Array
from regbench.solvers.gradient.curvature import estimate_curvature
from regbench.solvers.gradient.objective import StandardizedObjective, soft_threshold
from regbench.solvers.gradient.trace import TraceRecorder


class LinearModel(Protocol):
    """A library's linear layer and SGD optimiser, for a least-squares objective."""

    def compute_gradient(self) -> Array:
        """Return the gradient of the objective without its L1 penalty."""

    def compute_curvature(self, direction: Array) -> float:
        """Return directionᵀ H direction, in one forward pass."""

    def apply_gradient(self, learning_rate: float, momentum: float) -> None:
        """With the last gradient g: v = momentum v + g; parameters -= learning_rate v."""

    def get_parameters(self) -> Array: ...

    def set_parameters(self, parameters: Array) -> None: ...


class _ConjugateGradient:
    """Exact line search with Polak-Ribière momentum."""

    def __init__(self, model: LinearModel, objective: StandardizedObjective) -> None:
        self.model, self.eps = model, objective.eps
        self.previous: tuple[Array, Array] | None = None  # the gradient and the velocity

    def take_step(self, parameters: Array, gradient: Array) -> None:
        momentum, velocity = 0.0, gradient
        if self.previous:
            previous_gradient, velocity = self.previous
            numerator = gradient @ (gradient - previous_gradient)
            momentum = max(0.0, float(numerator / (previous_gradient @ previous_gradient)))
            velocity = momentum * velocity + gradient
        norm = float(np.linalg.norm(velocity))
        curvature = self.model.compute_curvature(velocity / norm)
        self.previous = None
        if curvature > 32 * self.eps:  # at lower curvature, the gradient is rounding error
            self.model.apply_gradient(float(gradient @ velocity) / norm**2 / curvature, momentum)
            self.previous = gradient, velocity


class _AcceleratedProximalGradient:
    """FISTA with adaptive restarts: a gradient step, soft thresholding, then extrapolation."""

    def __init__(self, model: LinearModel, objective: StandardizedObjective) -> None:
        self.model, self.l1 = model, objective.l1
        self.previous, self.steps_since_restart = np.zeros_like(self.l1), 0
        multiply = objective.make_hessian_operator(self.previous)
        self.rate = 1 / (1.1 * estimate_curvature(multiply, len(self.l1), objective.eps).largest)

    def take_step(self, parameters: Array, gradient: Array) -> None:
        self.model.apply_gradient(self.rate, 0.0)
        updated = soft_threshold(self.model.get_parameters(), self.rate * self.l1)
        should_restart = (parameters - updated) @ (updated - self.previous) > 0
        self.steps_since_restart = 0 if should_restart else self.steps_since_restart + 1
        momentum = self.steps_since_restart / (self.steps_since_restart + 3)
        self.model.set_parameters(updated + momentum * (updated - self.previous))
        self.previous = updated


def train_with_conjugate_gradient(
    model: LinearModel,
    objective: StandardizedObjective,
    epochs: int | None = None,
    recorder: TraceRecorder | None = None,
) -> tuple[bool, int]:
    """Train until the estimated error is well under rtol. Return (converged, step count)."""
    has_l1, rtol = objective.l1.any(), objective.task.rtol
    method = (_AcceleratedProximalGradient if has_l1 else _ConjugateGradient)(model, objective)
    epochs = epochs or (10_000 if has_l1 else 1000 + 10 * len(objective.l1))
    min_curvature, rounding_level_count = 2.0, 0
    previous: tuple[Array, Array] | None = None  # the parameters and the gradient
    for epoch in range(epochs + 1):
        parameters, gradient = model.get_parameters(), model.compute_gradient()
        if recorder:
            recorder.record_parameters(epoch, parameters)
        residual = objective.compute_subgradient_norm(parameters, gradient)
        if not residual < 1e15:
            return False, epoch
        if previous and (step := parameters - previous[0]).any():
            secant_curvature = abs(float(step @ (gradient - previous[1]) / (step @ step)))
            min_curvature = min(min_curvature, secant_curvature)
        # error = residual / curvature. The factor 1e-4 allows for eigenvalues not yet observed.
        tolerance = rtol * min_curvature * max(float(np.abs(parameters).max()), 1e-3)
        if residual <= 1e-4 * tolerance:
            return True, epoch
        # The error can still decrease for some steps after the residual reaches rounding level.
        rounding_level_count += residual <= 8 * objective.eps * (1 + np.abs(parameters).sum())
        if rounding_level_count > min(3 * len(parameters), 30):
            return residual <= tolerance, epoch
        previous = parameters, gradient
        if epoch < epochs:
            method.take_step(parameters, gradient)
    return False, epochs
