"""The result of `compare_models` and `regbench diff`. `diff.json` is this tree, key for key."""

from dataclasses import dataclass
from enum import StrEnum

from regbench.results.schema import Verdict


class Relation(StrEnum):
    """A transformation of one model's outputs or inputs that reproduces the other's outputs."""

    SWAPPED_CLASSES = "swapped-classes"
    SWAPPED_TERMS = "swapped-terms"
    LOGITS = "logits"
    LOGARITHM = "logarithm"
    SHIFT = "shift"
    SCALE = "scale"
    AFFINE = "affine"


@dataclass(frozen=True)
class QuantityDifference:
    """The comparison of one quantity, such as the probabilities or the standard errors."""

    quantity: str
    verdict: Verdict  # agree, disagree, or skipped if nothing could be judged
    count: int = 0  # of rows or terms
    differing_count: int = 0
    max_difference: float | None = None  # to two significant digits; None if it is not a number
    worst_row: int | None = None  # an index from 0
    worst_term: str | None = None
    relation: Relation | None = None
    sentences: tuple[str, ...] = ()


@dataclass(frozen=True)
class TermDifference:
    term: str
    quantity: str
    first: float
    second: float
    agrees: bool


@dataclass(frozen=True)
class ModelDescription:
    name: str
    dtype: str
    verdict: Verdict | None = None  # against the exact solution, if it was judged
    explanation: tuple[str, ...] = ()  # the objective, and the cause of that verdict


@dataclass(frozen=True, repr=False)
class DiffResult:
    first: ModelDescription
    second: ModelDescription
    quantities: tuple[QuantityDifference, ...]
    terms: tuple[TermDifference, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def exit_status(self) -> int:
        """0 if the models agree, 1 if any quantity differs, 3 if one could not be judged."""
        verdicts = {quantity.verdict for quantity in self.quantities}
        return 1 if Verdict.DISAGREE in verdicts else 0 if verdicts == {Verdict.AGREE} else 3
