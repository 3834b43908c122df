"""The result of a regression check, as frozen values."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from regbench.results.schema import Environment, Result

type ResultKey = tuple[str, str, str, str]  # problem, backend, device, dtype
type Aspect = Literal["answer", "time", "memory"]


class ChangeStatus(StrEnum):
    """How one aspect of one result differs between the old and the new run."""

    SAME = "same"
    WORSE = "worse"
    MISSING = "missing"
    SLOWER = "slower"
    MORE_MEMORY = "more"
    FIXED = "mended"
    BETTER = "better"
    FASTER = "faster"
    LESS_MEMORY = "less"
    KNOWN_FAILURE = "known failure"
    KNOWN_ERROR = "known error"
    NEW = "new"
    SKIPPED = "skipped"
    INCONCLUSIVE = "inconclusive"
    CHANGED_DATA = "changed data"
    CHANGED_MODEL = "changed model"
    CHANGED_METHOD = "changed method"


REGRESSIONS = (
    ChangeStatus.WORSE,
    ChangeStatus.MISSING,
    ChangeStatus.SLOWER,
    ChangeStatus.MORE_MEMORY,
)
IMPROVEMENTS = (
    ChangeStatus.FIXED,
    ChangeStatus.BETTER,
    ChangeStatus.FASTER,
    ChangeStatus.LESS_MEMORY,
)
UNDECIDED = (
    ChangeStatus.INCONCLUSIVE,
    ChangeStatus.CHANGED_DATA,
    ChangeStatus.CHANGED_MODEL,
    ChangeStatus.CHANGED_METHOD,
)
_UNCOMPARED = (*UNDECIDED, ChangeStatus.NEW, ChangeStatus.SKIPPED, ChangeStatus.KNOWN_ERROR)


@dataclass(frozen=True)
class TimeRatio:
    """The new time divided by the old time, with a 95% confidence interval."""

    estimate: float
    low: float
    high: float
    pairs: int = 0  # the number of process pairs; 0 for saved times

    def __str__(self) -> str:
        return f"{self.estimate - 1:+.1%} ({self.low - 1:+.1%} to {self.high - 1:+.1%})"


@dataclass(frozen=True)
class Change:
    status: ChangeStatus
    sentence: str = ""  # the explanation, if the status needs one
    ratio: TimeRatio | None = None


@dataclass(frozen=True)
class ResultComparison:
    """One result in both runs. Time and memory are compared only if both verdicts pass."""

    key: ResultKey
    old: Result | None
    new: Result | None
    changes: dict[Aspect, Change]

    @property
    def regressions(self) -> list[str]:
        return [change.sentence for change in self.changes.values() if change.status in REGRESSIONS]

    @property
    def compared(self) -> bool:
        return self.changes["answer"].status not in _UNCOMPARED


@dataclass(frozen=True)
class CheckResult:
    old: Environment
    new: Environment
    rows: tuple[ResultComparison, ...]

    @property
    def exit_status(self) -> int:
        """0 for no regression, 1 for one or more, 3 if nothing could be compared."""
        if any(row.regressions for row in self.rows):
            return 1
        return 0 if any(row.compared for row in self.rows) else 3
