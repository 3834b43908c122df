"""The penalty as a value, and as estimators' parameters. Runs on Python 3.9 with no library."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any


@dataclass(frozen=True)
class Penalty:
    """l1 ‖b‖₁ + l2 ‖b‖² / 2, with l1 = alpha l1_ratio and l2 = alpha (1 - l1_ratio).

    It is added to the loss Σ w d / 2 if `is_summed`, and otherwise to Σ w d / (2 Σ w), where d is
    the unit deviance. The fields may be floats or Fractions. A zero penalty is falsy.
    """

    alpha: Any = 0.0
    l1_ratio: Any = 0.0
    is_summed: bool = True

    def __bool__(self) -> bool:
        return bool(self.alpha)

    @property
    def l1(self) -> Any:
        return self.alpha * self.l1_ratio

    @property
    def l2(self) -> Any:
        return self.alpha * (1 - self.l1_ratio)

    def to_mean(self, total_weight: Any) -> Penalty:
        """Return the penalty that gives the same minimiser when it is added to the mean loss."""
        return Penalty(self.alpha / total_weight, self.l1_ratio, False) if self.is_summed else self

    def to_sum(self, total_weight: Any) -> Penalty:
        """Return the penalty that gives the same minimiser when it is added to the summed loss."""
        return self if self.is_summed else Penalty(self.alpha * total_weight, self.l1_ratio, True)


# The default penalty of each estimator, by `Fit.estimator` or by its library. The constructor's
# `alpha` and `l1_ratio` are those of `Penalty`, for the loss that `is_summed` gives here.
DEFAULT_PENALTIES = {
    "sklearn.Ridge": Penalty(1.0),
    "sklearn.LogisticRegression": Penalty(1.0),  # before version 1.10, it takes C = 1 / alpha
    "sklearn.Lasso": Penalty(1.0, 1.0, is_summed=False),
    "sklearn.LassoLars": Penalty(1.0, 1.0, is_summed=False),
    "sklearn.ElasticNet": Penalty(1.0, 0.5, is_summed=False),
    "sklearn.PoissonRegressor": Penalty(1.0, is_summed=False),
    "sklearn.GammaRegressor": Penalty(1.0, is_summed=False),
    "sklearn.TweedieRegressor": Penalty(1.0, is_summed=False),
    "sklearn.SGDRegressor": Penalty(1e-4, is_summed=False),
    "sklearn.SGDClassifier": Penalty(1e-4, is_summed=False),
    "glum": Penalty(is_summed=False),
    "skglm.ElasticNet": Penalty(1.0, 0.5, is_summed=False),
    "skglm": Penalty(1.0, 1.0, is_summed=False),
}
_L1_RATIO_BY_NORM = {"l1": 1.0, "l2": 0.0}  # the values of scikit-learn's `penalty` parameter


def _find_default_penalty(estimator: str) -> Penalty | None:
    keys = estimator.removesuffix("CV"), estimator.partition(".")[0]
    return next((DEFAULT_PENALTIES[key] for key in keys if key in DEFAULT_PENALTIES), None)


def _takes_inverse_alpha(parameters: Mapping[str, Any]) -> bool:
    return "C" in parameters and not isinstance(parameters["C"], str)  # "deprecated" from 1.10


def convert_to_parameters(
    penalty: Penalty, total_weight: float, estimator: str, parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the constructor arguments that give `estimator` this `penalty`.

    estimator: as in `Fit.estimator`. If it is unknown or has another norm, alpha is not rescaled.
    parameters: its current parameters, as from `get_params()`. Only these names are returned,
        and `l1_ratio` is omitted if it is and stays 0.
    """
    default = _find_default_penalty(estimator)
    if default is not None and ("l1_ratio" in parameters or default.l1_ratio == penalty.l1_ratio):
        penalty = (penalty.to_sum if default.is_summed else penalty.to_mean)(total_weight)
    values = {"alpha": penalty.alpha}
    if _takes_inverse_alpha(parameters):
        values = {"C": 1 / penalty.alpha if penalty else math.inf}
    if penalty.l1_ratio or parameters.get("l1_ratio"):
        values["l1_ratio"] = penalty.l1_ratio
    return {name: value for name, value in values.items() if name in parameters}


def convert_from_parameters(estimator: str, parameters: Mapping[str, Any]) -> Penalty | None:
    """Return the penalty of `estimator`, or None if the estimator is unknown or alpha is no scalar.

    `parameters` may omit those at their defaults, as `Fit.parameters` does.
    """
    default = _find_default_penalty(estimator)
    if default is None:
        return None
    norm = parameters.get("penalty", "elasticnet")
    if norm in (None, "none"):
        return Penalty(is_summed=default.is_summed)
    is_inverse = _takes_inverse_alpha(parameters)
    size = parameters["C"] if is_inverse else parameters.get("alpha", default.alpha)
    l1_ratio = _L1_RATIO_BY_NORM.get(norm, parameters.get("l1_ratio", default.l1_ratio) or 0.0)
    if not (isinstance(size, Real) and isinstance(l1_ratio, Real)):
        return None
    alpha = 1 / float(size) if is_inverse else float(size)
    return Penalty(alpha, float(l1_ratio), default.is_summed)
