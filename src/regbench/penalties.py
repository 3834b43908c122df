"""The penalty on the coefficients, as a value. Runs on Python 3.9 and imports no other library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Penalty:
    """l1 ‖b‖₁ + l2 ‖b‖² / 2, with l1 = alpha l1_ratio and l2 = alpha (1 - l1_ratio).

    It is added to the loss Σ w d / 2 if `is_summed`, and otherwise to Σ w d / (2 Σ w), where d is
    the unit deviance. The fields may be floats or Fractions. A zero penalty is falsy.
    """

    alpha: Any = 0.0
    l1_ratio: Any = 0.0
    is_summed: bool = True

    def __bool__(self) -> bool:
        return bool(self.alpha)

    @property
    def l1(self) -> Any:
        return self.alpha * self.l1_ratio

    @property
    def l2(self) -> Any:
        return self.alpha * (1 - self.l1_ratio)

    def to_mean(self, total_weight: Any) -> Penalty:
        """Return the penalty that gives the same minimiser when it is added to the mean loss."""
        return Penalty(self.alpha / total_weight, self.l1_ratio, False) if self.is_summed else self

    def to_sum(self, total_weight: Any) -> Penalty:
        """Return the penalty that gives the same minimiser when it is added to the summed loss."""
        return self if self.is_summed else Penalty(self.alpha * total_weight, self.l1_ratio, True)
