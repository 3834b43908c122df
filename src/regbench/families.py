"""The distribution families, as data. Runs on Python 3.9 and imports no other library.

Code branches on a family's properties, never on its name. A component that needs something for
each family keeps a table, and reads it with `Family.select`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

Entry = TypeVar("Entry")


class UnknownFamilyError(NotImplementedError):
    """A component has no entry for a family."""


@dataclass(frozen=True)
class Interval:
    """The closed range of a family's target. `description` completes "the model needs ..."."""

    lower: float
    upper: float
    description: str

    def contains(self, values: Any) -> Any:
        """Return lower ≤ values ≤ upper, for a number, an array or a tensor."""
        return (self.lower <= values) & (values <= self.upper)

    def contains_strictly(self, values: Any) -> Any:
        return (self.lower < values) & (values < self.upper)


@dataclass(frozen=True)
class Family:
    """A distribution of y, and the link from its mean μ to η = intercept + X b + offset."""

    name: str  # as in R
    link: str
    label: str  # the model's name in a sentence
    loss_formula: str  # one row's loss, for display
    target_range: Interval
    has_dispersion: bool = False  # if False, the dispersion is 1

    @property
    def is_least_squares(self) -> bool:
        """Whether the loss is quadratic in η, so that one linear solve minimises it."""
        return (self.name, self.link) == ("gaussian", "identity")

    @property
    def is_binary(self) -> bool:
        """Whether y is a class label or a proportion, and μ a probability."""
        return (self.target_range.lower, self.target_range.upper) == (0, 1)

    def select(self, table: Mapping[Family, Entry], component: str) -> Entry:
        """Return this family's entry in `table`. There is no default."""
        if self not in table:
            raise UnknownFamilyError(
                f"{component} does not implement the {self.name} family with the {self.link} link"
            )
        return table[self]


GAUSSIAN = Family(
    "gaussian",
    "identity",
    "least squares",
    "r²",
    Interval(-math.inf, math.inf, "a number"),
    has_dispersion=True,
)
LOGISTIC = Family(
    "binomial",
    "logit",
    "logistic regression",
    "log(1 + exp η) − y η",
    Interval(0.0, 1.0, "0 or 1, or a proportion between them"),
)
POISSON = Family(
    "poisson",
    "log",
    "Poisson regression",
    "exp η − y η",
    Interval(0.0, math.inf, "a count or rate that is not negative"),
)
