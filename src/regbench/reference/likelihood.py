"""What the reference needs of a GLM family. `eta` is the linear predictor η, and μ its mean."""

import math
from abc import ABC, abstractmethod

import numpy as np

from regbench.families import Family
from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import Array
from regbench.reference.double_double import RELATIVE_ERROR, DoubleDouble


class Likelihood(ABC):
    """Element-wise functions of one family's log-likelihood L, which is concave in η.

    For a family with a dispersion, L is minus half the unit deviance.
    """

    needs_positive_eta = False

    def __init__(self, family: Family) -> None:
        self._link = get_link(family)
        self.parameter = math.nan if family.parameter is None else family.parameter

    @abstractmethod
    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        """Return the score dL/dη and the observed information -d²L/dη². Both are linear in y."""

    def compute_score(self, y: Array, eta: Array) -> Array:
        return self.compute_derivatives(y, eta)[0]

    def compute_curvature(self, eta: Array) -> Array:
        """Return the expected information, (dμ/dη)² / V(μ). Only a canonical link inherits this."""
        return self.compute_derivatives(0.0, eta)[1]

    def bound_curvature_rate(self, eta: Array) -> Array | float:
        """Return K such that |L‴| ≤ K |L″| within 1 / K of `eta`, unless L″ underflows there."""
        return 1.0

    @abstractmethod
    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        """Return dL/dη in double-double precision."""

    def bound_score_error(self, y: Array, eta: Array) -> Array:
        """Bound the error of `compute_extended_score`, including the rounding of η."""
        score, curvature = self.compute_derivatives(y, eta)
        eta_size = 1 / self.bound_curvature_rate(eta) + np.abs(eta)
        return np.asarray(4 * RELATIVE_ERROR * (np.abs(score) + curvature * eta_size))

    def compute_residuals(self, y: Array, eta: Array) -> Array:
        """Return y - μ."""
        return np.asarray(y - self._link.apply_inverse(eta))

    @abstractmethod
    def compute_deviance(self, y: Array, eta: Array) -> Array:
        """Return twice the log-likelihood ratio of μ = y to μ(η)."""

    def compute_log_likelihood(self, y: Array, eta: Array) -> Array:
        """Return L."""
        return -self.compute_deviance(y, eta) / 2

    def sum_log_likelihoods(
        self, problem: Problem, eta: Array, dispersion: float
    ) -> dict[str, float]:
        """Return the log density of the sample under each named convention, the default first."""
        return {"": float(problem.row_weights @ self.compute_log_likelihood(problem.y, eta))}

    def estimate_dispersions(self, problem: Problem, deviance: float) -> dict[str, float]:
        """Return the estimates that only this family has, by their descriptions."""
        return {}


def compute_x_log_x(x: Array) -> Array:
    return np.asarray(x * np.log(x + (x == 0)))
