"""What a fitted model or its printed summary declares about its objective."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from regbench.families import Family, find_family
from regbench.penalties import Penalty
from regbench.protocol import MODEL_PRESETS, Array, Model


@dataclass(frozen=True)
class ModelDeclaration:
    """What a fitted model or its printed summary declares. None means that it does not say."""

    family_name: str | None = None  # as in `Family.name`, or one that regbench does not have
    link: str | None = None  # None for the family's usual link; "" if a table omits it
    cov_type: str | None = None
    positive_class: str | None = None  # the label whose probability a binary model predicts
    penalty: Penalty | None = None
    has_default_penalty: bool = False  # True if the user may be unaware of `penalty`
    averages_over_rows: bool = False  # True if its mean loss is divided by n, and not by Σ w
    intercept: bool | None = None
    penalizes_intercept: bool = False
    class_weights: tuple[float, float] | str | None = None  # (negative, positive), or "balanced"
    row_values: Mapping[str, Array] = field(default_factory=dict)  # "weights" and "offset"
    formula: str | None = None
    converged: bool = True
    is_direct: bool = (
        False  # True if its solver has no stopping rule, so that only rounding remains
    )
    row_count: int | None = None  # of the fitted rows with a positive weight
    unsupported: str | None = None  # the class or setting whose objective has no reference
    estimator: Any = None  # the innermost estimator, or the statsmodels result
    has_transforms: bool = False  # True if `estimator` is the final step of a pipeline
    family_parameter: float | None = None  # the power, or a θ that was fixed and not estimated

    @property
    def family(self) -> Family | None:
        return find_family(self.family_name, self.link)

    def find_model_kind(self) -> str | None:
        """Return the preset for the declared family and penalty, or None if there is none."""
        if (penalty := self.penalty) is None:
            return None
        presets = {k: p for k, (family, p) in MODEL_PRESETS.items() if family == self.family}
        if not penalty:
            return next(iter(presets), None)
        # A preset that mixes the norms takes any ratio. For L2 alone, ridge follows ols.
        kinds = [kind for kind, default in presets.items() if 0 < default.l1_ratio < 1]
        kinds += [kind for kind, default in presets.items() if default.l1_ratio == penalty.l1_ratio]
        return kinds[-1] if kinds else None

    def convert_penalty(self, row_count: int, total_weight: float) -> Model | None:
        """Return the family and penalty in regbench's convention."""
        kind, penalty = self.find_model_kind(), self.penalty
        if kind is None or penalty is None:
            return None
        if self.averages_over_rows:
            penalty = penalty.to_sum(row_count)
        convert = Penalty.to_sum if Model(kind).penalty.is_summed else Penalty.to_mean
        alpha = convert(penalty, total_weight).alpha
        return Model(kind, alpha, penalty.l1_ratio if alpha else 0.0)
