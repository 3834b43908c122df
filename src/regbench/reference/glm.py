"""The reference solution of a logistic or Poisson regression, and measurements against it."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from regbench.errors import InputError
from regbench.inputs.problem import Problem
from regbench.protocol import Array, Model
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.families import FAMILIES
from regbench.reference.newton import (
    find_optimum,
    get_weights,
    search_step_length,
    solve_working_problem,
    to_least_squares,
)
from regbench.reference.rational import round_to_float, to_fractions
from regbench.reference.separation import check_constant_target
from regbench.reference.solution import (
    Reference,
    SolutionDifference,
    finite_or_none,
    solve_reference,
)
from regbench.results.schema import Scores

type AnyReference = Reference | GlmReference


class GlmReference:
    """The optimum of a GLM. Members that `Reference` also has mean the same here.

    The last entry of `mean`, `std` and `norm` describes intercept + X coef, not the target.
    """

    l1 = 0.0

    def __init__(self, problem: Problem, design: Reference) -> None:
        """`design` is a least-squares solution for the same rows, penalised if `problem` is."""
        self.problem, self.design = problem, design
        self.family, self._weights = FAMILIES[problem.model.kind], get_weights(problem)
        self.rank, self.basis, self.dependent = design.rank, design.basis, design.dependent
        self.l2 = problem.model.alpha / float(self._weights.sum())

        self._parameters = to_fractions(np.zeros(1 + len(problem.terms)))
        if 0 < len(self.basis) < len(problem.terms):
            terms = tuple(problem.terms[index] for index in self.basis)
            reduced = replace(problem, X=problem.X[:, self.basis], terms=terms, test=None)
            reduced_design = solve_reference(to_least_squares(reduced, problem.model.alpha))
            self._optimum = find_optimum(reduced, reduced_design)
            self._parameters[np.append(0, self.basis + 1)] = self._optimum.parameters
        else:
            self._optimum = find_optimum(problem, design)
            self._parameters = self._optimum.parameters
        self.error_bound = self._optimum.error_bound
        self.intercept = round_to_float(self._parameters[0])
        self.coef = np.array([round_to_float(value) for value in self._parameters[1:]])
        self._coef_remainder = (self._parameters[1:] - to_fractions(self.coef)).astype(float)
        self._eta_at_mean = self._parameters[0] + design.exact_mean @ self._parameters[1:]

        eta_std = design.compute_fitted_distance(self.coef, 0 * self.coef)
        self.mean = np.append(design.mean[:-1], float(self._eta_at_mean))
        self.std = np.append(design.std[:-1], eta_std)
        self.norm = np.append(design.norm[:-1], math.hypot(self.mean[-1], eta_std))
        self.deviance = self._sum_deviance(self._optimum.eta)
        self.null_deviance = compute_null_deviance(problem, problem.model)
        self.r2 = 1 - self.deviance / self.null_deviance if self.null_deviance else None

    @np.errstate(all="ignore")
    def _sum_deviance(self, eta: Array) -> float:
        deviance = float(self._weights @ self.family.compute_deviance(self.problem.y, eta))
        return math.inf if math.isnan(deviance) else deviance

    @cached_property
    def log_likelihood(self) -> float:
        terms = self.family.compute_log_likelihood(self.problem.y, self._optimum.eta)
        return float(self._weights @ terms)

    @cached_property
    def working_reference(self) -> Reference:
        """The least-squares solution of the IRLS problem at the optimum, which has its Hessian."""
        working = self._optimum.working_reference
        if len(working.coef) == len(self.coef):
            return working
        return solve_working_problem(self.problem, self._optimum.eta, has_full_rank=False)

    @property
    def working_weights(self) -> Array:
        return get_weights(self.working_reference.problem)

    @cached_property
    def _weight_scale(self) -> float:
        return math.sqrt(self._weights.sum() / self.working_weights.sum())

    @cached_property
    def inverse_hessian_factor(self) -> Array:
        return self.working_reference.inverse_hessian_factor * self._weight_scale

    def with_intercept(self, factor: Array) -> Array:
        """Extend `inverse_hessian_factor` to the design [1, X]."""
        scale = self._weight_scale
        return self.working_reference.with_intercept(factor / scale) * scale

    @property
    def null_space(self) -> Array:
        return self.design.null_space

    @cached_property
    def covariance(self) -> CovarianceEstimator:
        residuals = self.family.compute_residuals(self.problem.y, self._optimum.eta)
        working_residuals = self._weights * residuals / self.working_weights
        return CovarianceEstimator(self, self.working_reference, lambda: working_residuals)

    @property
    def stderr(self) -> Array | None:
        return self.covariance.compute_stderr("nonrobust")

    @property
    def test(self) -> Scores | None:
        test = self.problem.test
        return self.compute_scores(self.intercept, self.coef, test) if test else None

    def compute_linear_predictor(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        """Return η, with the offset, for the rows of `problem`. The default is the optimum."""
        if coef is None:
            centre, coef = self._eta_at_mean, self.coef
        else:
            centre = self.design.predict_at_mean(intercept or 0.0, coef)
        eta = round_to_float(centre) + self.design.multiply_centred(problem.X, coef)
        return eta if problem.offset is None else eta + problem.offset

    def predict(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        return self.family.compute_mean(self.compute_linear_predictor(problem, intercept, coef))

    def compute_residuals(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        eta = self.compute_linear_predictor(problem, intercept, coef)
        return self.family.compute_residuals(problem.y, eta)

    def compute_deviance(self, intercept: float, coef: Array) -> float:
        return self._sum_deviance(self.compute_linear_predictor(self.problem, intercept, coef))

    def compute_fitted_distance(self, coef: Array, other: Array) -> float:
        return self.design.compute_fitted_distance(coef, other)

    @np.errstate(all="ignore")
    def measure_difference(self, intercept: float, coef: Array) -> SolutionDifference:
        """Measure a finite answer, in units of η. This takes one pass over the rows."""
        coef = np.asarray(coef, float)
        error = (coef - self.coef) - self._coef_remainder
        centre = round_to_float(self.design.predict_at_mean(intercept, coef) - self._eta_at_mean)
        change = centre + self.design.multiply_centred(self.problem.X, error)
        deviance = self._sum_deviance(self._optimum.eta + change)
        alpha = self.problem.model.alpha
        penalty_change = float(alpha * error @ (coef + self.coef)) if alpha else 0.0
        return SolutionDifference(
            terms=(coef - self.coef) * self.std[:-1],
            centre=centre,
            fitted=self.compute_fitted_distance(error, np.zeros(len(error))),
            objective=(deviance - self.deviance + penalty_change) / (self.null_deviance or 1.0),
            r2=1 - deviance / self.null_deviance if self.null_deviance else None,
            r2_uncentred=None,
        )

    @np.errstate(all="ignore")
    def compute_scores(self, intercept: float, coef: Array, test: Problem) -> Scores:
        """Score held-out rows. `r2` is the share of their own null deviance that is explained."""
        eta = self.compute_linear_predictor(test, intercept, np.asarray(coef, float))
        residuals, weights = self.family.compute_residuals(test.y, eta), get_weights(test)
        deviance = weights @ self.family.compute_deviance(test.y, eta)
        log_likelihoods = self.family.compute_log_likelihood(test.y, eta)
        return Scores(
            r2=finite_or_none(1 - deviance / compute_null_deviance(test, self.problem.model)),
            rmse=finite_or_none(np.sqrt(np.average(residuals**2, weights=weights))),
            mae=finite_or_none(np.average(np.abs(residuals), weights=weights)),
            log_loss=finite_or_none(-np.average(log_likelihoods, weights=weights)),
            unique=self.design.has_unique_predictions(test),
        )


@np.errstate(all="ignore")
def compute_null_deviance(problem: Problem, model: Model) -> float:
    """Return the deviance of the best fit that has only an intercept and the offset."""
    family, weights, y = FAMILIES[model.kind], get_weights(problem), problem.y
    mean = np.average(y, weights=weights)
    if not 0 < mean < family.upper_limit or (problem.offset is None and (y == y[0]).all()):
        return 0.0
    eta = family.apply_link(np.full(len(y), mean))
    if problem.offset is not None:
        # Starting with no η above the link of the mean keeps exp(η) finite.
        eta += problem.offset - problem.offset.max()
        unpenalised, no_coef = replace(problem, model=Model(model.kind), test=None), np.zeros(0)
        for _ in range(100):
            score = weights @ family.compute_residuals(y, eta)
            step = np.clip(score / (weights @ family.compute_variance(eta)), -1e3, 1e3)
            if not abs(step) > 1e-10:
                break
            eta += step * search_step_length(unpenalised, eta, step, no_coef, no_coef)
    return float(weights @ family.compute_deviance(y, eta))


def solve_glm_reference(problem: Problem) -> GlmReference:
    """Solve a logistic or Poisson problem. Raise `SeparationError` if it has no finite optimum."""
    family = FAMILIES[problem.model.kind]
    if not 0 <= problem.y.min() <= problem.y.max() <= family.upper_limit:
        raise InputError(
            f"{problem.name}: {problem.target!r} must be from 0 to {family.upper_limit:g} for "
            f"--model {problem.model.kind}."
        )
    check_constant_target(problem)
    # Scale the penalty so that the design's Hessian resembles that of the null model.
    mean = np.average(problem.y, weights=problem.weights)
    variance = float(mean * (1 - mean / family.upper_limit)) or 1.0
    design = solve_reference(to_least_squares(problem, problem.model.alpha / variance))
    return GlmReference(problem, design)
