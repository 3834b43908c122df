"""A GLM's weighted least-squares approximation, and the coordinates that whiten its Hessian.

The coordinates come from a least-squares solution, so offsets, scales and collinearity do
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
from regbench.reference.rounded_gram import compute_rounded_gram
from regbench.reference.row_blocks import BLOCK_CELLS, map_row_blocks
from regbench.reference.solution import LeastSquaresSolution

_MIN_RELATIVE_WEIGHT = 1e-45  # `Problem` limits the range of weights


def to_least_squares(problem: Problem, alpha: float, l1_ratio: float = 0.0) -> Problem:
    """Return the least-squares problem with the rows of the GLM `problem`, and a summed penalty."""
    model = Model("ridge", alpha, l1_ratio, standardize=problem.model.standardize)
    return replace(problem, model=model if alpha else Model(), offset=None, test=None)


def compute_working_moments(
    problem: Problem, eta: Array, has_full_rank: bool = True, is_observed: bool = False
) -> Moments:
    """Return the IRLS problem at `eta`: weights w I and target η - offset + (dL/dη) / I.

    I is the expected information, or with `is_observed` the curvature, which gives Newton's method.
    """
    likelihood, weights = get_likelihood(problem.model.family), problem.row_weights
    score, curvature = likelihood.compute_derivatives(problem.y, eta)
    if not (is_observed or problem.model.family.is_canonical):
        curvature = likelihood.compute_curvature(eta)
    working_weights = weights * curvature
    floor = max(_MIN_RELATIVE_WEIGHT * working_weights.max(), 1e-300)
    working_weights = np.maximum(working_weights, floor)
    target = eta + weights * score / working_weights
    target -= problem.row_offsets
    working = to_least_squares(problem, problem.model.alpha, problem.model.l1_ratio)
    working = replace(working, y=target, weights=working_weights)
    # An L1 penalty admits dependent columns, so the rank rule has not yet been applied.
    has_full_rank = has_full_rank and not problem.model.penalty.l1
    gram = compute_rounded_gram(problem.design.to_dense(), target, working_weights)
    return Moments(working, has_full_rank, problem.penalty_scales, gram)


def solve_working_problem(
    problem: Problem, eta: Array, has_full_rank: bool = True, is_observed: bool = False
) -> LeastSquaresSolution:
    return LeastSquaresSolution(compute_working_moments(problem, eta, has_full_rank, is_observed))


def compute_predictor(problem: Problem, columns: LeastSquaresSolution, parameters: Array) -> Array:
    """Return η in float64. `parameters` holds Fractions, the intercept first."""
    center = float(parameters[0] + columns.exact_mean @ parameters[1:])
    centered = columns.multiply_centered(problem.design.to_dense(), parameters[1:].astype(float))
    return np.asarray(center + centered + problem.row_offsets)


def compute_penalty(problem: Problem, coef: Array) -> float:
    penalty, scaled = problem.model.penalty, coef * problem.penalty_scales
    l1_term = penalty.l1 * np.abs(scaled).sum() if penalty.l1 else 0.0
    return float(l1_term + (penalty.l2 * scaled @ scaled / 2 if penalty.l2 else 0.0))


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
        scaled = self.factor * self._reference.penalty_scales[:, None]
        return np.asarray(scaled.T @ scaled)

    def compute_hessian(self, weights: Array, l2: float) -> Array:
        def multiply_block(rows: slice) -> Array:
            block = self.rows[rows] * np.sqrt(weights[rows, None])
            return np.asarray(block.T @ block)

        block_rows = max(BLOCK_CELLS // max(self.rows.shape[1], 1), 4096)
        hessian = sum(map_row_blocks(multiply_block, len(weights), block_rows))
        return np.asarray(hessian + l2 * self._penalty_hessian if l2 else hessian)

    def convert_step(self, step: Array) -> Array:
        """Convert a step in z to Fractions for [1, X]."""
        coef = self.factor @ step
        intercept = Fraction(step[0] if self._ones else 0) - self._reference.predict_at_mean(
            0, coef
        )
        return np.array([intercept, *to_fractions(coef)], object)
