"""The `Reference` protocol: what the evaluation may ask of any problem's optimum."""

from typing import Protocol

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.factorization import Factorization
from regbench.reference.solution import SolutionDifference
from regbench.results.schema import Guarantee, Scores


class Reference(Protocol):
    """The optimum of `problem`, rounded once to float64.

    `mean`, `std` and `norm` (the root mean square) are weighted. They have an entry for each term,
    then one for the target or, in a GLM, for intercept + X coef.
    """

    problem: Problem
    intercept: float
    coef: Array  # (term_count,)
    error_bound: float  # relative, before rounding to float64
    dependent: Array  # the indexes of the terms whose coefficients are not unique
    r2: float | None
    l1: float  # the penalties on the mean loss
    l2: float
    penalty_scales: Array  # (term_count,); the penalties apply to `coef` times these
    mean: Array
    std: Array
    norm: Array

    @property
    def parameters(self) -> Array:
        """The intercept, if the problem has one, followed by `coef`."""

    @property
    def guarantee(self) -> Guarantee: ...

    @property
    def factorization(self) -> Factorization:
        """Raises `TypeError` unless the guarantee is "exact"."""

    @property
    def test(self) -> Scores | None:
        """The optimum's scores on the held-out rows."""

    def measure_difference(self, intercept: float, coef: Array) -> SolutionDifference:
        """Measure a finite answer against the optimum."""

    def compute_fitted_distance(self, coef: Array, other: Array) -> float:
        """Return the root mean square difference of two answers' centred linear predictors."""

    def predict(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        """Return μ for the rows of `problem`. The default parameters are the optimum's."""

    def compute_residuals(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        """Return y - μ for the rows of `problem`."""

    def compute_scores(self, intercept: float, coef: Array, test: Problem) -> Scores: ...
