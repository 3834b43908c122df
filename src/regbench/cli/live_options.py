"""The options that `check` and `bisect` share, and the comparison that they configure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from regbench.checks import live, paired
from regbench.checks.rules import MinimumEffectSizes
from regbench.cli.common import print_progress
from regbench.errors import InputError
from regbench.execution.backend_spec import resolve_backends
from regbench.inputs.request import Request
from regbench.runner.run import RunPlan


def plan_checked_run(request: Request) -> RunPlan:
    """In a check, an absent library is a finding and not a usage error."""
    specs = resolve_backends(request.backend, request.selection.has_effects)
    specs = [replace(spec, required=False) for spec in specs]
    return RunPlan(request, specs)


@dataclass(frozen=True)
class LiveOptions:
    min_effects: Sequence[str]
    max_pairs: int | None
    extra_requirements: Sequence[str]

    def parse_effects(self, backend_names: Iterable[str]) -> MinimumEffectSizes:
        names, effects = sorted(set(backend_names)), {}
        for text in self.min_effects:
            match = re.fullmatch(r"(?:(.+)=)?(\d{1,6}(?:\.\d+)?)%", text)
            if not match or not float(match[2]):
                raise InputError(
                    f"--min-effect {text}: give a percentage above 0, as 10% or torch=10%."
                )
            if match[1] and match[1] not in names:
                raise InputError(f"--min-effect {text}: the backends here are {', '.join(names)}.")
            if match[1] in effects:
                raise InputError(f"--min-effect is given twice for {match[1] or 'all backends'}.")
            effects[match[1]] = float(match[2]) / 100
        return MinimumEffectSizes(effects.pop(None, MinimumEffectSizes.default), effects)

    def build_comparison(self, options: Mapping[str, Any]) -> live.EnvironmentComparison:
        max_pairs = paired.MAX_PAIRS if self.max_pairs is None else self.max_pairs
        if max_pairs < paired.MIN_PAIRS:
            raise InputError(f"--pairs must be at least {paired.MIN_PAIRS}.")
        plan = plan_checked_run(Request(rounds=live.ROUNDS_PER_PAIR).apply_options(options))
        if pinned := [spec.name for spec in plan.specs if spec.python]:
            raise InputError(
                f"--backend {pinned[0]}: with python=, it would run in one environment on both "
                "sides. Remove that option."
            )
        effects = self.parse_effects(spec.name for spec in plan.specs)
        return live.EnvironmentComparison(plan, effects, max_pairs, print_progress)
