"""Everything in the evaluation that depends on whether the loss is quadratic."""

from regbench.evaluation.objectives.base import Objective
from regbench.evaluation.objectives.certified import CertifiedObjective
from regbench.evaluation.objectives.glm import GeneralizedLinearModel
from regbench.evaluation.objectives.least_squares import LeastSquares
from regbench.inputs.problem import Problem

__all__ = ["Objective", "get_objective_class"]


def get_objective_class(problem: Problem) -> type[Objective]:
    """The GLM objective raises `UnknownFamilyError` for a family that the reference lacks."""
    if not problem.design.fits_dense_reference:
        return CertifiedObjective
    return LeastSquares if problem.model.family.is_least_squares else GeneralizedLinearModel
