"""The conventions under which reported standard errors and tests are correct."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regbench.evaluation.absorbed import AbsorbedObjective
from regbench.evaluation.objectives import Objective
from regbench.protocol import Array, Fit
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.glm_covariance import JointCovarianceEstimator


@dataclass(frozen=True)
class AcceptedCovariance:
    estimator: CovarianceEstimator | None  # None for a certified reference
    is_at_optimum: bool  # False if `estimator` is at the coefficients of the answer
    information: str  # the name of the information matrix; empty if there is only one
    factor_description: str = ""
    variance_factor: Array | float = 1.0  # for all parameters, or for each
    test_dfs: tuple[float, ...] = ()  # of its t tests, if they are not those of `estimator`

    def compute_stderr(self, cov_type: str) -> Array | None:
        stderr = self.estimator.compute_stderr(cov_type) if self.estimator else None
        return None if stderr is None else stderr * np.sqrt(self.variance_factor)

    @property
    def note(self) -> str | None:
        """A sentence that names this convention, if the problem has several."""
        parts = [self.information and f"the {self.information}", self.factor_description]
        text = ", and ".join(filter(None, parts))
        return f"The standard errors use {text}." if text else None


def iter_accepted_covariances(
    objective: Objective, fit: Fit | None = None
) -> Iterator[AcceptedCovariance]:
    """Yield regbench's convention and then the others, at `fit` or else at the optimum."""
    if objective.reference.guarantee != "exact":
        yield AcceptedCovariance(None, True, "")
    for information, estimator in objective.iter_covariances(fit):
        if isinstance(objective, AbsorbedObjective):
            for correction in objective.iter_corrections(estimator):
                yield AcceptedCovariance(estimator, fit is None, information, *correction)
            continue
        yield AcceptedCovariance(estimator, fit is None, information)
        if factor := _find_stata_factor(objective, estimator):
            yield AcceptedCovariance(estimator, fit is None, information, *factor)


def _find_stata_factor(
    objective: Objective, estimator: CovarianceEstimator
) -> tuple[str, float] | None:
    """Return a GLM's small-sample factor in Stata, and its variances' ratio to regbench's."""
    row_count = len(objective.problem.y)
    rank = objective.reference.factorization.rank + isinstance(estimator, JointCovarianceEstimator)
    if objective.problem.model.family.is_least_squares or row_count <= max(rank, 1):
        return None
    return {
        "HC0": ("Stata's small-sample factor n / (n − 1)", row_count / (row_count - 1)),
        "cluster": (
            "Stata's small-sample factor G / (G − 1), without (n − 1) / (n − k)",
            (row_count - rank) / (row_count - 1),
        ),
    }.get(objective.cov_type)
