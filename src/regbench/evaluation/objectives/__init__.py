"""Everything in the evaluation that depends on the loss function."""

from regbench.evaluation.objectives.base import Objective
from regbench.evaluation.objectives.glm import Logistic, Poisson
from regbench.evaluation.objectives.least_squares import LeastSquares

# Keyed by `Model.loss`. There is no default: a loss without an entry is a KeyError.
OBJECTIVES: dict[str, type[Objective]] = {
    "squared": LeastSquares,
    "logistic": Logistic,
    "poisson": Poisson,
}

__all__ = ["OBJECTIVES", "Objective"]
