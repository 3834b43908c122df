"""What a factorisation of the Hessian adds to a reference: rank, sensitivities and covariance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.solution import LeastSquaresSolution


@dataclass(frozen=True, eq=False)
class Factorization:
    """The parts of a reference that need a matrix with term_count² entries.

    `columns` is a least-squares solution with the rows and weights of `problem`. It has the rank,
    the null space and the correlations. `solve_working_problem` returns the one whose Hessian is
    that of `problem` at its optimum: for a GLM, the expected information.
    """

    problem: Problem
    parameters: Array
    columns: LeastSquaresSolution
    solve_working_problem: Callable[[], LeastSquaresSolution]
    estimate_covariance: Callable[[], CovarianceEstimator]

    @property
    def rank(self) -> int:
        """The rank of the design, with its column of ones."""
        return self.columns.rank

    @cached_property
    def _weight_scale(self) -> float:
        """Converts from a mean under the working weights to one under the problem's weights."""
        working = self.solve_working_problem().problem
        return math.sqrt(self.problem.total_weight / working.total_weight)

    @property
    def inverse_hessian_factor(self) -> Array:
        """F, with a row for each parameter: F Fᵀ inverts the mean objective's Hessian."""
        working = self.solve_working_problem()
        return working.with_intercept(working.inverse_hessian_factor) * self._weight_scale

    @cached_property
    def covariance(self) -> CovarianceEstimator:
        return self.estimate_covariance()
