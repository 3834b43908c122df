"""The reference of a least-squares, ridge, lasso or elastic-net problem."""

from functools import cached_property

from regbench.families import GAUSSIAN
from regbench.inputs.problem import Problem
from regbench.reference.factorization import Factorization
from regbench.reference.moments import Moments
from regbench.reference.solution import LeastSquaresSolution


class LeastSquaresReference(LeastSquaresSolution):
    """A `Reference` from exact moments, which is its own working problem."""

    error_bound = 0.0  # the solve carries hundreds of bits more than float64

    @cached_property
    def factorization(self) -> Factorization:
        problem = self.problem
        return Factorization(
            problem, self.parameters, self, lambda: self, lambda: self.compute_residuals(problem)
        )


def solve_least_squares_reference(problem: Problem) -> LeastSquaresReference:
    reference_class = problem.model.family.select(
        {GAUSSIAN: LeastSquaresReference}, "the least-squares reference"
    )
    return reference_class(Moments(problem))
