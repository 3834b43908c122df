"""How a problem's terms derive from its source table. Runs on Python 3.9 with no library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Factor(NamedTuple):
    """A numeric expression or, with `level`, the indicator of one of its values."""

    expression: str
    level: str | None = None


@dataclass(frozen=True)
class TermStructure:
    """How the columns of X derive from the source table."""

    terms: tuple[str, ...]
    coded_factors: tuple[tuple[Factor, ...], ...]  # empty if each term is a source column
    levels: dict[str, tuple[str, ...]]  # of each categorical expression; the baseline first
    has_intercept: bool

    @property
    def factors(self) -> tuple[tuple[Factor, ...], ...]:
        """Each term is the product of its factors."""
        return self.coded_factors or tuple((Factor(term),) for term in self.terms)

    @property
    def has_generated_names(self) -> bool:
        """True if X was an array, so that its columns have only positions."""
        return all(term == f"x{index}" for index, term in enumerate(self.terms))
