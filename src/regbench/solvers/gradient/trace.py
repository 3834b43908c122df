"""Records an iterative solver's parameters against elapsed time."""

from __future__ import annotations

from time import perf_counter

import numpy as np

from regbench.protocol import Array, Step
from regbench.solvers.gradient.objective import StandardizedObjective

_MAX_STEP_COUNT = 100
_MAX_RECORDED_VALUES = 4_000_000  # 32 MB of parameters


class TraceRecorder:
    """The clock starts at construction. Losses are computed later, so they add no time."""

    def __init__(self, is_detailed: bool = False) -> None:
        self._start_time, self._is_detailed = perf_counter(), is_detailed
        self._records: list[tuple[int, float, Array]] = []

    @property
    def elapsed_seconds(self) -> float:
        return self._records[-1][1]

    def needs_parameters(self, epoch: int) -> bool:
        """A detailed trace also records between convergence checks, at intervals of 20%."""
        return self._is_detailed and epoch >= 1.2 * self._records[-1][0]

    def record_parameters(self, epoch: int, parameters: Array) -> None:
        if len(self._records) > max(_MAX_RECORDED_VALUES // len(parameters), 3):
            del self._records[1::2]
        self._records.append((epoch, perf_counter() - self._start_time, parameters))

    def build_steps(self, objective: StandardizedObjective) -> tuple[Step, ...]:
        records = self._records
        if len(records) > _MAX_STEP_COUNT:
            indices = np.geomspace(1, len(records), _MAX_STEP_COUNT).round().astype(int) - 1
            records = [records[index] for index in np.unique(indices)]
        return tuple(
            Step(
                epoch,
                objective.compute_loss(values),
                *objective.unstandardize_parameters(values),
                seconds,
            )
            for epoch, seconds, values in records
        )
