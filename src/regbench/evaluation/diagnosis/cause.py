"""The result of a diagnosis, and the callback with which it refits a backend."""

from collections.abc import Callable
from dataclasses import dataclass

from regbench.inputs.problem import Problem
from regbench.protocol import Fit
from regbench.results.cause_kinds import CauseKind

# Fits another problem with the backend under diagnosis, untimed. Returns None if the fit failed.
type Experiment = Callable[[Problem], Fit | None]


@dataclass(frozen=True)
class Cause:
    """Why a result is not `agree`. `text` gives the evidence and the remedy."""

    kind: CauseKind
    text: str
    other_kinds: tuple[CauseKind, ...] = ()  # further faults, or alternatives that fit equally
    meets_tolerance: bool = False  # True if the solver stopped by its own rule

    @property
    def kinds(self) -> tuple[CauseKind, ...]:
        return tuple(dict.fromkeys(map(CauseKind, (self.kind, *self.other_kinds))))
