"""The distribution families, as data. Runs on Python 3.9 and imports no other library.

Code branches on a family's properties, never on its name. A component that needs something for
each family keeps a table, and reads it with `Family.select`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

Entry = TypeVar("Entry")


class UnknownFamilyError(NotImplementedError):
    """A component has no entry for a family."""


@dataclass(frozen=True)
class Interval:
    """The range of a family's target. `description` completes "the model needs ..."."""

    lower: float
    upper: float
    description: str
    includes_lower: bool = True

    def contains(self, values: Any) -> Any:
        """Test each of `values`: a number, an array or a tensor."""
        is_above = self.lower <= values if self.includes_lower else self.lower < values
        return is_above & (values <= self.upper)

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
    is_canonical: bool = True  # if so, the observed and the expected information are equal
    parameter_name: str = ""  # the option that sets `parameter`, if the family has one
    parameter: float | None = None  # None if it is not yet estimated
    usual_parameter: float | None = None  # libraries' default, which the diagnosis tests
    parameter_bounds: tuple[float, float] = (1.0, 1.0)  # between which the diagnosis estimates it

    def with_parameter(self, parameter: float | None) -> Family:
        return self if parameter == self.parameter else replace(self, parameter=parameter)

    @property
    def is_least_squares(self) -> bool:
        """Whether the loss is quadratic in η, so that one linear solve minimises it."""
        return (self.name, self.link) == ("gaussian", "identity")

    @property
    def is_binary(self) -> bool:
        """Whether y is a class label or a proportion, and μ a probability."""
        return (self.target_range.lower, self.target_range.upper) == (0, 1)

    @property
    def has_log_link(self) -> bool:
        """Whether effects multiply the mean, so that exp(offset) is an exposure."""
        return self.link == "log"

    @property
    def has_log_odds(self) -> bool:
        """Whether η is the logarithm of the odds."""
        return self.link == "logit"

    def select(self, table: Mapping[Family, Entry], component: str) -> Entry:
        """Return this family's entry in `table`, whose keys have no parameter, or raise."""
        if (key := self.with_parameter(None)) not in table:
            raise UnknownFamilyError(
                f"{component} does not implement the {self.name} family with the {self.link} link"
            )
        return table[key]


_PROPORTION = Interval(0.0, 1.0, "0 or 1, or a proportion between them")
_COUNT = Interval(0.0, math.inf, "a count or rate that is not negative")
_POSITIVE = Interval(0.0, math.inf, "a positive number", includes_lower=False)

GAUSSIAN = Family(
    "gaussian",
    "identity",
    "least squares",
    "r²",
    Interval(-math.inf, math.inf, "a number"),
    has_dispersion=True,
)
LOGISTIC = Family("binomial", "logit", "logistic regression", "log(1 + exp η) − y η", _PROPORTION)
PROBIT = Family(
    "binomial",
    "probit",
    "probit regression",
    "−y log Φ(η) − (1 − y) log Φ(−η)",
    _PROPORTION,
    is_canonical=False,
)
CLOGLOG = Family(
    "binomial",
    "cloglog",
    "complementary log-log regression",
    "(1 − y) exp η − y log(1 − exp(−exp η))",
    _PROPORTION,
    is_canonical=False,
)
POISSON = Family("poisson", "log", "Poisson regression", "exp η − y η", _COUNT)
GAMMA = Family(
    "gamma",
    "log",
    "gamma regression",
    "y exp(−η) + η",
    _POSITIVE,
    has_dispersion=True,
    is_canonical=False,
)
GAMMA_INVERSE = Family(
    "gamma",
    "inverse",
    "gamma regression with the inverse link",
    "y η − log η",
    _POSITIVE,
    has_dispersion=True,
)
TWEEDIE = Family(
    "tweedie",
    "log",
    "Tweedie regression",
    "exp((2 − p) η) / (2 − p) − y exp((1 − p) η) / (1 − p)",
    Interval(0.0, math.inf, "a number that is not negative"),
    has_dispersion=True,
    is_canonical=False,
    parameter_name="power",
    usual_parameter=1.5,
    parameter_bounds=(1.001, 1.999),
)
NEGATIVE_BINOMIAL = Family(
    "negative-binomial",
    "log",
    "negative binomial regression",
    "(y + θ) log(θ + exp η) − y η",
    _COUNT,
    is_canonical=False,
    parameter_name="theta",
    usual_parameter=1.0,
    parameter_bounds=(1e-3, 1e5),
)
FAMILIES = (
    GAUSSIAN,
    LOGISTIC,
    PROBIT,
    CLOGLOG,
    POISSON,
    GAMMA,
    GAMMA_INVERSE,
    TWEEDIE,
    NEGATIVE_BINOMIAL,
)


def find_family(name: str | None, link: str | None = None) -> Family | None:
    """Return the family with this `name` and `link`. Each name's default link is listed first."""
    return next((f for f in FAMILIES if f.name == name and link in (None, "", f.link)), None)
