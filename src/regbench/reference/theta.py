"""The negative binomial's θ, estimated jointly with the coefficients.

The profile likelihood need not be concave, so its maxima are bracketed on a grid. Newton's method,
with an extended-precision derivative, then refines the highest.
"""

import math
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from regbench.errors import InputError, format_option
from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference import double_double as dd
from regbench.reference.certification import MAX_ERROR_BOUND, Optimum, certify_optimum
from regbench.reference.families import get_likelihood
from regbench.reference.glm_gradient import compute_extended_gradient
from regbench.reference.newton import take_damped_steps
from regbench.reference.solution import LeastSquaresSolution
from regbench.reference.working_problem import (
    WhitenedCoordinates,
    compute_penalty,
    compute_predictor,
)

_MAX_THETA_RATIO = 1e5  # to the largest y; the variance is then within 0.001% of the Poisson's
_USUAL_MIN_THETA = 1e-2  # the grid continues below this only while the likelihood rises
_MIN_THETA = 1e-15
_MAX_STEP_COUNT = 10
# ψ(x) - log x in powers of 1 / x, which is exact to rounding from x = 30.
_DIGAMMA_SERIES = np.array([1 / 240, 0, -1 / 252, 0, 1 / 120, 0, -1 / 12, -1 / 2, 0])


class _NewtonBreakdownError(ArithmeticError):
    """`take_damped_steps` found no optimum for some θ."""


class ThetaInformation(NamedTuple):
    """In whitened coordinates, the mean observed information is [[I, -c], [-cᵀ, h]]."""

    cross: Array  # c, which is also the derivative of the optimum with respect to θ
    conditional: float  # h
    profile: float  # h - ‖c‖²


def set_theta(problem: Problem, theta: float | None) -> Problem:
    """Return `problem` with the estimate `theta`, if its model estimates θ."""
    if not problem.model.estimates_theta:
        return problem
    test = problem.test and set_theta(problem.test, theta)
    return replace(problem, model=replace(problem.model, estimated_theta=theta), test=test)


def compute_theta_scores(y: Array, eta: Array, theta: float) -> Array:
    """Return dL/dθ, in a form whose terms are of order 1 / θ and not log θ."""
    from scipy.special import digamma

    x, mean = np.append(y + theta, theta), np.exp(eta)
    excess = np.where(x < 30, digamma(x) - np.log(x), np.polyval(_DIGAMMA_SERIES, 1 / x))
    u = (y - mean) / (theta + mean)
    log_ratio = np.where(u > -0.5, np.log1p(np.maximum(u, -0.5)), np.log(x[:-1] / (theta + mean)))
    return np.asarray((excess[:-1] - excess[-1]) + (log_ratio - u))


def compute_theta_information(
    problem: Problem, eta: Array, working: LeastSquaresSolution
) -> ThetaInformation:
    """`working` is the working problem at `eta`, with the observed information."""
    from scipy.special import polygamma

    theta, y, mean = get_likelihood(problem.model.family).parameter, problem.y, np.exp(eta)
    shares, x = problem.row_weights / working.problem.total_weight, np.append(y + theta, theta)
    series = -np.polyval(np.polyder(_DIGAMMA_SERIES), 1 / x) / x**2
    excess, u = np.where(x < 30, polygamma(1, x) - 1 / x, series), (y - mean) / (theta + mean)
    conditional = -float(shares @ ((excess[:-1] - excess[-1]) + u * u / x[:-1]))
    cross = (shares * u * mean / (theta + mean)) @ working.whiten_rows(problem.design.to_dense())
    return ThetaInformation(cross, conditional, conditional - float(cross @ cross))


def _sum_extended_scores(problem: Problem, eta: dd.DoubleDouble, theta: float) -> float:
    """Return Σ w dL/dθ = Σ w (ψ(y + θ) - ψ(θ) - log(1 + μ / θ) + (μ - y) / (θ + μ))."""
    values, indexes = np.unique(problem.y, return_inverse=True)
    with ctx.workprec(160):
        base = arb(theta).digamma()
        table = [dd.round_ball((arb(y) + theta).digamma() - base) for y in values.tolist()]
    high, low = np.array(table)[indexes].T
    mean = dd.compute_exp(eta)
    total = dd.add_pairs(mean, (theta, 0.0))
    ratio = dd.divide_pairs(dd.add_pairs(mean, (-problem.y, 0.0)), total)
    log_ratio = dd.compute_log(dd.divide_pairs(total, (theta, 0.0)))
    scores = dd.add_pairs(dd.add_pairs((high, low), ratio), dd.negate_pair(log_ratio))
    return math.fsum(np.ravel(dd.multiply_pairs(scores, (problem.row_weights, 0.0))).tolist())


def _maximize_profile(problem: Problem, columns: LeastSquaresSolution) -> tuple[float, Array]:
    """Return θ and the parameters at the highest maximum, to about float64's precision."""
    from scipy.optimize import brentq

    solutions: dict[float, Array] = {}  # by log θ

    @cache
    def compute_slope(log_theta: float) -> float:
        theta = math.exp(log_theta)
        nearest = min(solutions, key=lambda other: abs(other - log_theta), default=math.nan)
        solution = take_damped_steps(set_theta(problem, theta), columns, solutions.get(nearest))
        if solution is None:
            raise _NewtonBreakdownError
        solutions[log_theta], eta = solution, compute_predictor(problem, columns, solution)
        return theta * float(problem.row_weights @ compute_theta_scores(problem.y, eta, theta))

    def compute_objective(log_theta: float) -> float:
        likelihood = get_likelihood(set_theta(problem, math.exp(log_theta)).model.family)
        eta = compute_predictor(problem, columns, solutions[log_theta])
        loss = -problem.row_weights @ likelihood.compute_log_likelihood(problem.y, eta)
        return float(loss) + compute_penalty(problem, solutions[log_theta][1:].astype(float))

    grid = [math.log(_MAX_THETA_RATIO * max(problem.y.max(), 1))]
    while compute_slope(grid[-1]) <= 0 or grid[-1] > math.log(_USUAL_MIN_THETA):
        if grid[-1] < math.log(_MIN_THETA):
            raise InputError(
                f"{problem.name}: the estimate of theta is 0, because {problem.target!r} is 0 in "
                f"nearly every row. Set {format_option('theta')}."
            )
        grid.append(grid[-1] - math.log(10))
    maxima = grid[:1] if compute_slope(grid[0]) > 0 else []
    for upper, lower in pairwise(grid):
        if compute_slope(lower) > 0 >= compute_slope(upper):
            maxima.append(brentq(compute_slope, lower, upper, xtol=1e-10))
    if (best := min(maxima, key=compute_objective)) == grid[0]:
        raise InputError(
            f"{problem.name}: {problem.target!r} is not overdispersed, so theta has no finite "
            f"estimate: the likelihood still rises at theta = {math.exp(best):.3g}. Use "
            f"{format_option('model', 'poisson')}, or set {format_option('theta')}."
        )
    return math.exp(best), solutions[best]


def estimate_theta(problem: Problem, columns: LeastSquaresSolution) -> Optimum | None:
    """Return the joint optimum, or None if it cannot be located to 14 digits."""
    try:
        theta, parameters = _maximize_profile(problem, columns)
    except _NewtonBreakdownError:
        return None
    for _ in range(_MAX_STEP_COUNT):
        problem = set_theta(problem, theta)
        if (optimum := certify_optimum(problem, len(columns.basis), parameters)) is None:
            return None
        working, eta = (
            optimum.working_solution,
            compute_extended_gradient(problem, optimum.parameters)[1],
        )
        information = compute_theta_information(problem, eta[0], working)
        slope = _sum_extended_scores(problem, eta, theta) / working.problem.total_weight
        if not information.profile > abs(slope) / theta:  # not near a maximum
            return None
        step = slope / information.profile
        shift = WhitenedCoordinates(working).convert_step(step * information.cross)
        parameters = np.where(
            optimum.parameters == 0, optimum.parameters, optimum.parameters + shift
        )
        if abs(step) <= MAX_ERROR_BOUND * theta:
            error_bound = max(optimum.error_bound, abs(step) / theta)
            return Optimum(parameters, eta[0], error_bound, working, theta + step)
        theta += step
    return None
