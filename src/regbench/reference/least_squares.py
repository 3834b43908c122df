"""The reference of a least-squares, ridge, lasso or elastic-net problem."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Final

from regbench.errors import InputError
from regbench.families import GAUSSIAN
from regbench.inputs.problem import Problem
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.factorization import Factorization
from regbench.reference.moments import Moments
from regbench.reference.solution import LeastSquaresSolution

_MAX_UNCHECKED_WEIGHT_RATIO = 1e10  # below it, weights move the rank rule's limit by under 1e5


class LeastSquaresReference(LeastSquaresSolution):
    """A `Reference` from exact moments, which is its own working problem."""

    guarantee: Final = "exact"
    error_bound = 0.0  # the solve carries hundreds of bits more than float64

    @cached_property
    def factorization(self) -> Factorization:
        problem, parameters = self.problem, self.parameters

        def estimate_covariance() -> CovarianceEstimator:
            get_residuals = partial(self.compute_residuals, problem)
            return CovarianceEstimator(problem, parameters, self.rank, self, get_residuals)

        return Factorization(problem, parameters, self, lambda: self, estimate_covariance)


def solve_least_squares_reference(problem: Problem) -> LeastSquaresReference:
    reference_class = problem.model.family.select(
        {GAUSSIAN: LeastSquaresReference}, "the least-squares reference"
    )
    reference = reference_class(Moments(problem))
    check_weights_keep_rank(reference)
    return reference


def check_weights_keep_rank(solution: LeastSquaresSolution) -> None:
    """Raise `InputError` if the rounding of the heaviest rows hides what the others determine."""
    problem = solution.problem
    if problem.weights is None or not len(solution.dependent):
        return
    problem = problem.drop_zero_weights()
    lightest, heaviest = problem.row_weights.min(), problem.row_weights.max()
    if heaviest <= _MAX_UNCHECKED_WEIGHT_RATIO * lightest:
        return
    if solution.rank < LeastSquaresSolution(Moments(replace(problem, weights=None))).rank:
        raise InputError(
            f"{problem.name}: the weights run from {lightest:g} to {heaviest:g}, so the rounding "
            "of the heaviest rows outweighs the rows that determine some coefficients, and no "
            "float64 answer can be judged. Reduce that ratio."
        )
