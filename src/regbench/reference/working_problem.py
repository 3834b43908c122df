"""A GLM's weighted least-squares approximation, and the coordinates that whiten its Hessian.

The coordinates come from an exact least-squares solution, so offsets, scales and collinearity do
not reach the float64 Hessian.
"""

from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array, Model
from regbench.reference.families import get_likelihood
from regbench.reference.moments import Moments
from regbench.reference.rational import to_fractions
from regbench.reference.solution import LeastSquaresSolution

_MIN_RELATIVE_WEIGHT = 1e-45  # `Problem` limits the range of weights


def to_least_squares(problem: Problem, alpha: float) -> Problem:
    """Return the least-squares or ridge problem with the rows of the GLM `problem`."""
    return replace(
        problem, model=Model("ridge", alpha) if alpha else Model(), offset=None, test=None
    )


def solve_working_problem(
    problem: Problem, eta: Array, has_full_rank: bool = True
) -> LeastSquaresSolution:
    """Solve the IRLS problem at `eta`: weights w V(μ) and target η - offset + (y - μ) / V(μ)."""
    likelihood, weights = get_likelihood(problem.model.family), problem.row_weights
    score, curvature = likelihood.compute_derivatives(problem.y, eta)
    working_weights = weights * curvature
    floor = max(_MIN_RELATIVE_WEIGHT * working_weights.max(), 1e-300)
    working_weights = np.maximum(working_weights, floor)
    target = eta + weights * score / working_weights
    target -= problem.row_offsets
    working = replace(
        to_least_squares(problem, problem.model.alpha), y=target, weights=working_weights
    )
    return LeastSquaresSolution(Moments(working, has_full_rank))


class WhitenedCoordinates:
    """Coordinates z in which the Hessian of the least-squares `reference` is the identity.

    The linear predictor is `rows` z, and the coefficients are `factor` z.
    """

    def __init__(
        self, reference: LeastSquaresSolution, restrict_to_row_space: bool = False
    ) -> None:
        self._reference, self._ones = reference, int(reference.problem.intercept)
        self.rows, factor = (
            reference.whiten_rows(reference.problem.design.to_dense()),
            reference.inverse_hessian_factor,
        )
        if restrict_to_row_space and factor.shape[1] > len(self.rows):
            # The optimum under an L2 penalty is a combination of the rows.
            basis, upper = np.linalg.qr(self.rows[:, self._ones :].T)
            self.rows, factor = np.hstack([self.rows[:, : self._ones], upper.T]), factor @ basis
        self.factor = np.pad(factor, ((0, 0), (self._ones, 0)))

    @cached_property
    def _penalty_hessian(self) -> Array:
        return np.asarray(self.factor.T @ self.factor)

    def compute_hessian(self, weights: Array, alpha: float) -> Array:
        hessian = alpha * self._penalty_hessian if alpha else np.zeros((self.rows.shape[1],) * 2)
        for start in range(0, len(weights), 4096):
            block = self.rows[start : start + 4096] * np.sqrt(weights[start : start + 4096, None])
            hessian += block.T @ block
        return hessian

    def convert_step(self, step: Array) -> Array:
        """Convert a step in z to Fractions for [1, X]."""
        coef = self.factor @ step
        intercept = Fraction(step[0] if self._ones else 0) - self._reference.predict_at_mean(
            0, coef
        )
        return np.array([intercept, *to_fractions(coef)], object)
