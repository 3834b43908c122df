"""The learning rate, momentum and convergence-check interval for SGD, from the curvature."""

from __future__ import annotations

import math
from dataclasses import dataclass

from regbench.solvers.gradient.curvature import Curvature

_DEFAULT_MINI_BATCH_EPOCHS = 20
_MIN_CHECK_INTERVAL = 10


@dataclass(frozen=True)
class SGDOptions:
    """The user's settings. None selects an automatic value."""

    batch_size: int | None = None
    learning_rate: float | None = None
    momentum: float | None = None
    epochs: int | None = None

    def __post_init__(self) -> None:
        for name, count in (("batch_size", self.batch_size), ("epochs", self.epochs)):
            if count is not None and not (type(count) is int and count > 0):
                raise ValueError(f"{name} is {count!r}; expected a positive integer")
        rate, momentum = self.learning_rate, self.momentum
        if rate is not None and not (isinstance(rate, (int, float)) and 0 < rate < math.inf):
            raise ValueError(f"learning_rate is {rate!r}; expected a positive number")
        if momentum is not None and not (isinstance(momentum, (int, float)) and 0 <= momentum < 1):
            raise ValueError(f"momentum is {momentum!r}; expected 0 <= momentum < 1")

    @property
    def is_automatic(self) -> bool:
        return self.batch_size is None and self.learning_rate is None and self.momentum is None

    def uses_mini_batches(self, row_count: int) -> bool:
        return self.batch_size is not None and self.batch_size < row_count

    def get_epoch_limit(self, row_count: int, term_count: int) -> int:
        """By default, full-batch training reads at most 10¹⁰ cells, in 2,000 to 30,000 epochs."""
        if self.uses_mini_batches(row_count):
            return self.epochs or _DEFAULT_MINI_BATCH_EPOCHS
        return self.epochs or 1000 * min(max(10**7 // (row_count * term_count), 2), 30)


@dataclass(frozen=True)
class Stage:
    """Training with one optimiser, at a constant learning rate and momentum."""

    learning_rate: float
    momentum: float
    nesterov: bool
    epochs: int  # a multiple of `check_interval`
    check_interval: int  # epochs between convergence checks
    contraction: float  # the predicted ratio of errors at consecutive checks
    batch_size: int | None = None  # None for full batches


def compute_convergence_rate(
    learning_rate: float, momentum: float, nesterov: bool, curvature: Curvature
) -> float:
    """Return the spectral radius of the momentum iteration on a quadratic objective.

    For an eigenvalue λ and s = 1 - learning_rate λ, the error's characteristic polynomial is
    z² - (s + momentum) z + momentum, or z² - s (1 + momentum) z + s momentum for Nesterov's method.
    """
    radii = []
    for eigenvalue in curvature:
        factor = 1 - learning_rate * eigenvalue
        trace = factor * (1 + momentum) if nesterov else factor + momentum
        determinant = factor * momentum if nesterov else momentum
        discriminant = trace * trace - 4 * determinant
        is_real = discriminant >= 0
        radii.append((abs(trace) + discriminant**0.5) / 2 if is_real else determinant**0.5)
    return float(max(radii))


def tune_stage(curvature: Curvature, nesterov: bool, epoch_limit: int) -> Stage:
    """Return the optimal full-batch settings for eigenvalues in [μ, L], with r = sqrt(μ / L).

    Polyak's heavy ball: learning rate 4 / (L (1 + r)²), momentum ((1 - r) / (1 + r))².
    Nesterov's method:   learning rate 1 / L,            momentum (1 - r) / (1 + r).
    """
    largest = 1.1 * curvature.largest  # at the stability limit, rounding errors are amplified
    # The lower bound on r lets the initial oscillation decay within `epoch_limit`.
    root = max(math.sqrt(curvature.smallest / largest), min(4 / epoch_limit, 0.5))
    momentum = (1 - root) / (1 + root)
    rate = 1 / largest
    if not nesterov:
        rate, momentum = 4 * rate / (1 + root) ** 2, momentum**2
    rate, momentum = _round_to_3_digits(rate), round(1 - _round_to_3_digits(1 - momentum), 12)
    radius = compute_convergence_rate(rate, momentum, nesterov, curvature)
    interval = _choose_check_interval(radius, epoch_limit)
    epochs = epoch_limit - epoch_limit % interval
    return Stage(rate, momentum, nesterov, epochs, interval, min(radius, 1.0) ** interval)


def configure_stage(
    options: SGDOptions, curvature: Curvature, row_count: int, epochs: int
) -> Stage:
    """Return the user's settings, with defaults for those that are missing."""
    batch_size = options.batch_size if options.uses_mini_batches(row_count) else None
    default_momentum = 0.0 if batch_size else 0.9
    momentum = float(default_momentum if options.momentum is None else options.momentum)
    default_rate, batch_count = 1 / curvature.largest, 1
    if batch_size:
        # Gradient noise grows with the rate, so take the lowest that reduces the initial error
        # by exp(-12) within `epochs`. The upper bound is for stability.
        batch_count = math.ceil(row_count / batch_size)
        sufficient_rate = 12 / (curvature.smallest * epochs * batch_count)
        stable_rate = 0.5 * default_rate * min(1.0, batch_size / 32)
        default_rate = (1 - momentum) * min(sufficient_rate, stable_rate)
    rate = float(options.learning_rate or _round_to_3_digits(default_rate))
    radius = min(compute_convergence_rate(rate, momentum, False, curvature), 1.0) ** batch_count
    interval = 1 if batch_size else _find_divisor(epochs, _choose_check_interval(radius, epochs))
    return Stage(rate, momentum, False, epochs, interval, radius**interval, batch_size)


def _choose_check_interval(radius: float, epoch_limit: int) -> int:
    """Return the epochs that reduce the error tenfold, or at most a tenth of `epoch_limit`."""
    interval = math.ceil(math.log(0.1) / math.log(radius)) if 0 < radius < 1 else 0
    interval = max(interval, _MIN_CHECK_INTERVAL)
    return (
        interval if 10 * interval <= epoch_limit else _find_divisor(epoch_limit, epoch_limit // 10)
    )


def _find_divisor(number: int, upper_bound: int) -> int:
    """Return the largest divisor of `number` up to `upper_bound`, or 1."""
    return next((value for value in range(upper_bound, 1, -1) if number % value == 0), 1)


def _round_to_3_digits(value: float) -> float:
    return float(f"{value:.3g}")
