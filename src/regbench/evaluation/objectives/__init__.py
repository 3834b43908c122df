"""Everything in the evaluation that depends on whether the loss is quadratic."""

from regbench.evaluation.objectives.base import Objective
from regbench.evaluation.objectives.glm import GeneralizedLinearModel
from regbench.evaluation.objectives.least_squares import LeastSquares
from regbench.families import Family

__all__ = ["Objective", "get_objective_class"]


def get_objective_class(family: Family) -> type[Objective]:
    """The GLM objective raises `UnknownFamilyError` for a family that the reference lacks."""
    return LeastSquares if family.is_least_squares else GeneralizedLinearModel
