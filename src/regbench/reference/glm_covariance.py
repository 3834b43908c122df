"""A GLM's covariance estimators: one for each information matrix that libraries use."""

import math
from collections.abc import Callable, Iterator
from typing import override

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.families import get_likelihood
from regbench.reference.solution import LeastSquaresSolution
from regbench.reference.theta import compute_theta_information, compute_theta_scores


class JointCovarianceEstimator(CovarianceEstimator):
    """The coefficients' block of the joint covariance with θ, which counts as a parameter.

    With the `ThetaInformation` c and h, the bread is (I - c cᵀ / h)⁻¹ = I + c cᵀ / (h - ‖c‖²), and
    each row's score gains c (dL/dθ) / h.
    """

    def __init__(
        self,
        problem: Problem,
        parameters: Array,
        rank: int,
        working: LeastSquaresSolution,
        eta: Array,
        residuals: Array,
    ) -> None:
        super().__init__(problem, parameters, rank + 1, working, lambda: residuals)
        self._information = compute_theta_information(problem, eta, working)
        theta = get_likelihood(problem.model.family).parameter
        theta_scores = problem.row_weights * compute_theta_scores(problem.y, eta, theta)
        self._theta_scores = theta_scores / self._total_weight

    @property
    def theta_stderr(self) -> float:
        """The classical standard error of θ; NaN away from a maximum."""
        information = self._information.profile * self._total_weight
        return 1 / math.sqrt(information) if information > 0 else math.nan

    @override
    def compute_stderr(self, cov_type: str) -> Array | None:
        stderr = super().compute_stderr(cov_type)
        if stderr is None or cov_type != "nonrobust":
            return stderr
        return np.asarray(
            np.hypot(stderr, self._factor @ self._information.cross * self.theta_stderr)
        )

    @override
    def _compute_row_scores(self, rows: Array, block: Array) -> Array:
        scores, (cross, _, profile) = super()._compute_row_scores(rows, block), self._information
        theta_influences = (scores @ cross + self._theta_scores[rows]) / profile
        return np.asarray(scores + np.outer(theta_influences, cross))


def iter_glm_covariances(
    problem: Problem,
    parameters: Array,
    rank: int,
    eta: Array,
    solve_working_problem: Callable[[bool], LeastSquaresSolution],
) -> Iterator[tuple[str, CovarianceEstimator]]:
    """Yield (label, estimator) at `eta`. `solve_working_problem` takes `is_observed`."""
    family = problem.model.family
    likelihood = get_likelihood(family)
    scores = problem.row_weights * likelihood.compute_score(problem.y, eta)
    expected = solve_working_problem(False)
    pearson_chi2 = scores @ (scores / expected.problem.row_weights)

    def estimate_dispersions() -> dict[str, float]:
        deviance = float(problem.row_weights @ likelihood.compute_deviance(problem.y, eta))
        return {
            "with a dispersion of 1": 1.0,
            "with the deviance in place of Pearson's χ²": deviance / (len(eta) - rank or math.nan),
        } | likelihood.estimate_dispersions(problem, deviance)

    def build_estimator(working: LeastSquaresSolution) -> CovarianceEstimator:
        weights = working.problem.row_weights
        rmse = math.sqrt(pearson_chi2 / weights.sum())
        return CovarianceEstimator(
            problem, parameters, rank, working, lambda: scores / weights, rmse, estimate_dispersions
        )

    yield "" if family.is_canonical else "expected information", build_estimator(expected)
    if family.is_canonical:
        return
    observed = solve_working_problem(True)
    yield "observed information", build_estimator(observed)
    if problem.model.estimates_theta:
        residuals = scores / observed.problem.row_weights
        joint = JointCovarianceEstimator(problem, parameters, rank, observed, eta, residuals)
        yield "observed information, jointly with θ", joint
