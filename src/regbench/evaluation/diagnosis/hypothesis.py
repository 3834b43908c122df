"""A hypothesis: the objective that a faulty backend minimised, and how it returned the optimum.

Parameter vectors are (term_count + 1,), in standardised coordinates: the linear predictor at the
column means, then each coefficient times its column's standard deviation.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from regbench.evaluation.diagnosis.cause import Cause
from regbench.evaluation.diagnosis.losses import Loss
from regbench.penalties import Penalty
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind


@dataclass(frozen=True)
class Fault:
    kind: CauseKind
    name: str  # identifies the fault across problems, whatever the values of its parameters
    finding: str
    remedy: str


@dataclass(frozen=True, eq=False)
class TrainingData:
    design: Array  # (row_count, term_count + 1): ones, then the standardised columns
    y: Array  # (row_count,)
    weights: Array  # (row_count,); zero for an omitted row
    offset: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class PenaltyTerm:
    """size Σ |factors u|^power / power, where u is the intercept and the standardised slopes."""

    power: int  # 1 or 2
    factors: Array  # (term_count + 1,)
    size: float | None  # None until it has been estimated
    is_summed: bool = False  # True if it is added to the summed loss, not to the mean loss

    def get_mean_size(self, total_weight: Any) -> Any:
        """Return the size relative to the mean loss, or 0 if it has not been estimated."""
        return (self.size or 0.0) / (total_weight if self.is_summed else 1.0)


def build_penalty_terms(penalty: Penalty, factors: Array) -> tuple[PenaltyTerm, ...]:
    sizes = (1, penalty.l1), (2, penalty.l2)
    return tuple(
        PenaltyTerm(power, factors, size, penalty.is_summed) for power, size in sizes if size
    )


@dataclass(frozen=True, eq=False)
class Hypothesis:
    data: TrainingData
    loss: Loss
    penalty: tuple[PenaltyTerm, ...]
    observed: Array  # the answer, with `output_transform` undone
    fixed_mask: Array  # parameters held at their `observed` values; index 0 is the intercept
    nonnegative_mask: Array
    output_transform: Callable[[Array], Array] | None = None
    prediction: Array | None = None  # given directly, if the answer is not an optimum
    warmup_losses: tuple[Loss, ...] = ()  # smoother forms of a non-smooth `loss`, minimised first
    # The objective's value, if it can be nearly flat around its optimum.
    compute_objective: Callable[[Array], float] | None = None
    # Called once the sizes in `penalty` are estimated; yields the hypotheses to test.
    iter_penalty_hypotheses: "Callable[[Hypothesis], Iterable[Hypothesis]] | None" = None
    faults: tuple[Fault, ...] = ()
    free_parameter_count: int = 0  # continuous parameters that were fitted to the answer
    prior_digits: float = 0.0  # evidence from preconditions, less log10(alternatives searched)

    def add_fault(
        self, *faults: Fault, free_parameters: int = 0, digits: float = 0.0, **changes: Any
    ) -> Self:
        """Return a copy with `faults` appended and the fields in `changes` replaced."""
        return replace(
            self,
            faults=(*self.faults, *faults),
            free_parameter_count=self.free_parameter_count + free_parameters,
            prior_digits=self.prior_digits + digits,
            **changes,
        )

    def to_cause(self) -> Cause:
        kind, *other_kinds = (fault.kind for fault in self.faults)
        sentences = [f.finding for f in self.faults] + [f.remedy for f in self.faults]
        return Cause(kind, " ".join(sentences), tuple(other_kinds))

    def has_fault(self, *kinds: CauseKind) -> bool:
        return any(fault.kind in kinds for fault in self.faults)

    @property
    def fault_names(self) -> frozenset[str]:
        return frozenset(fault.name for fault in self.faults)
