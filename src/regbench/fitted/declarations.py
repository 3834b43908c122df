"""What a fitted model or its printed summary declares about its objective."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Optional

from regbench.families import Family, find_family
from regbench.penalties import Penalty
from regbench.protocol import MODEL_PRESETS, Array, Model

# A family's name, its link, and its power or fixed θ, as in `ModelDeclaration`.
DeclaredFamily = tuple[Optional[str], Optional[str], Optional[float]]
_FAMILY_BY_POWER = {0.0: "gaussian", 1.0: "poisson", 2.0: "gamma"}


def convert_variance_power(power: float, link: str) -> DeclaredFamily:
    """Return the family with the variance μ^power. Its name has the power if it is unsupported."""
    power = float(str(power))  # glum rounds to float32, whose shortest text is the user's value
    if 1 < power < 2:
        return "tweedie", link, power
    return _FAMILY_BY_POWER.get(power, f"tweedie (power {power:g})"), link, None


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
    intercept_penalty: float = 0.0  # the penalty applies to the intercept times this factor
    class_weights: tuple[float, float] | str | None = None  # (negative, positive), or "balanced"
    row_values: Mapping[str, Array] = field(default_factory=dict)  # "weights" and "offset"
    formula: str | None = None
    target_mean: float | None = None  # unweighted, of the formula's target on the fitted rows
    named_terms: Any = None  # a DataFrame of the terms on the fitted rows, if it kept one
    converged: bool = True
    is_direct: bool = False  # True if its solver has no stopping rule
    row_count: int | None = None  # of the fitted rows with a positive weight
    unsupported: str | None = None  # the class or setting whose objective has no reference
    estimator: Any = None  # the innermost estimator, or the statsmodels result
    has_transforms: bool = False  # True if `estimator` is the final step of a pipeline
    family_parameter: float | None = None  # the power, or a θ that was fixed and not estimated
    standardize: bool = False  # as in `Model`

    @property
    def family(self) -> Family | None:
        return find_family(self.family_name, self.link)

    def list_model_kinds(self) -> list[str]:
        """Return the family's presets. A link that has no preset is an option of another link's."""
        kinds = [k for k, (family, _) in MODEL_PRESETS.items() if family.name == self.family_name]
        if self.link == "":
            return kinds
        return [kind for kind in kinds if MODEL_PRESETS[kind].family == self.family] or kinds

    def find_model_kind(self) -> str | None:
        """Return the preset for the declared family and penalty, or None if there is none."""
        if (penalty := self.penalty) is None or self.family is None:
            return None
        presets = {kind: MODEL_PRESETS[kind].default_penalty for kind in self.list_model_kinds()}
        if not penalty or len(presets) < 2:
            return next(iter(presets), None)
        # A preset that mixes the norms takes any ratio. For L2 alone, ridge follows ols.
        kinds = [kind for kind, default in presets.items() if 0 < default.l1_ratio < 1]
        kinds += [kind for kind, default in presets.items() if default.l1_ratio == penalty.l1_ratio]
        return kinds[-1] if kinds else None

    def convert_penalty(self, row_count: int, total_weight: float) -> Model | None:
        """Return the family and penalty in regbench's convention."""
        kind, penalty, family = self.find_model_kind(), self.penalty, self.family
        if kind is None or penalty is None or family is None:
            return None
        if self.averages_over_rows:
            penalty = penalty.to_sum(row_count)
        convert = Penalty.to_sum if Model(kind).penalty.is_summed else Penalty.to_mean
        alpha = convert(penalty, total_weight).alpha
        options: dict[str, Any] = {"standardize": self.standardize and bool(alpha)}
        if family != MODEL_PRESETS[kind].family:
            options["link"] = family.link
        if family.parameter_name:
            options[family.parameter_name] = self.family_parameter
        return Model(kind, alpha, penalty.l1_ratio if alpha else 0.0, **options)
