"""Concentrates fixed effects out of a problem, which leaves a dense problem in the slopes alone.

By the Frisch-Waugh-Lovell theorem, it has the same slopes, residuals and covariance. For Poisson
regression that holds under the working weights at the optimum, with the effects in the offset.
"""

from dataclasses import dataclass, replace

import numpy as np

from regbench.errors import InputError, format_option
from regbench.families import GAUSSIAN, POISSON
from regbench.inputs.problem import Concentration, Problem
from regbench.protocol import Array, Model
from regbench.reference.absorbed_projection import (
    EffectProjector,
    ProjectionError,
    compute_effect_rank,
)
from regbench.reference.families import get_likelihood
from regbench.reference.moments import Moments, split_target
from regbench.reference.norms import compute_root_mean_square
from regbench.reference.rank import DECIMAL_ROUNDING
from regbench.reference.solution import LeastSquaresSolution

_MAX_NEWTON_STEPS = 200
_FINAL_STEP = 1e-8  # in η; convergence is quadratic, so the next step would be below rounding
_STEP_RTOL = 1e-5  # of a projection within a Newton step
_SEPARATED_STEP = -0.5  # Newton's method lowers a separated row's η by at least 1 in every step
_MAX_SEPARATION_VIOLATION = 1e-7
_MAX_WORKING_RESIDUAL = 1e10  # an outlier's y / μ must not hide the other rows in rounding
_MIN_RELATIVE_MEAN = 1e-40  # `Problem` limits the range of weights


@dataclass(frozen=True)
class ConcentratedProblem:
    """A term that the effects absorb is a column of zeros in `problem`."""

    problem: Problem
    is_rank_exact: bool
    projection_error: float  # of each column, relative to its weighted norm


def check_effects_model(problem: Problem) -> None:
    """Raise `InputError` if the model or its target admits no fixed-effects reference."""
    if problem.model.family not in (GAUSSIAN, POISSON) or problem.model.alpha or problem.test:
        raise InputError(
            f"{problem.name}: fixed effects need {format_option('model', 'ols')} or "
            f"{format_option('model', 'poisson')}, with no penalty and no held-out rows."
        )
    problem.check_target_range()
    if problem.model.family == POISSON and not problem.row_weights @ problem.y:
        raise InputError(f"{problem.name}: {problem.target!r} is 0 in every fitted row.")


def concentrate_effects(problem: Problem) -> ConcentratedProblem:
    """The result lacks any rows that a Poisson regression predicts perfectly."""
    check_effects_model(problem)
    source, null_deviance = problem.drop_zero_weights(), None
    try:
        if problem.model.family == POISSON:
            source, result, error, null_deviance = _concentrate_poisson(source)
        else:
            result, error = _concentrate_least_squares(source)
    except ProjectionError:
        raise InputError(
            f"{problem.name}: the fixed effects of {' + '.join(problem.absorbed_names)} cannot be "
            "computed to 13 digits, because their levels are too weakly connected. Absorb fewer "
            "factors, merge rare levels, or use a well-connected subset of the rows."
        ) from None
    if not result.X.any():
        raise InputError(
            f"{problem.name}: the fixed effects absorb every term, so there is no slope to judge. "
            f"Add a term that varies within {' + '.join(problem.absorbed_names)}."
        )
    rank, is_rank_exact = compute_effect_rank(get_codes(source))
    result = replace(result, concentration=Concentration(source, rank, null_deviance))
    return ConcentratedProblem(result, is_rank_exact, error)


def get_codes(problem: Problem) -> Array:
    assert problem.absorbed is not None
    return problem.absorbed


def _project_columns(
    projector: EffectProjector, source: Problem, weights: Array
) -> tuple[Problem, float]:
    """Return `source` with X residualised, and the error. A residual that is rounding becomes 0."""
    X, errors = np.zeros(source.design.shape, order="F"), []
    for index, column in enumerate(source.design.to_dense().T):
        residual, _, error = projector.project_column(column)
        if not _is_rounding(residual, column, weights):
            X[:, index] = residual
        errors.append(error)
    problem = replace(source, X=X, absorbed=None, concentration=Concentration(source))
    return problem, max(errors)


def _is_rounding(residual: Array, values: Array, weights: Array) -> bool:
    limit = DECIMAL_ROUNDING * compute_root_mean_square(values, weights)
    return compute_root_mean_square(residual, weights) <= limit


def _concentrate_least_squares(source: Problem) -> tuple[Problem, float]:
    projector = EffectProjector(get_codes(source), source.row_weights)
    problem, column_error = _project_columns(projector, source, source.row_weights)
    target, remainder = split_target(source)
    y, _, error = projector.project_column(target)
    if np.any(remainder):
        y += projector.project_column(np.asarray(remainder)).residual
    return replace(problem, y=y, offset=None), max(column_error, error)


def _concentrate_poisson(source: Problem) -> tuple[Problem, Problem, float, float]:
    """Return the unseparated rows, and their concentrated problem, error and null deviance."""
    has_counts = [np.bincount(codes, source.y)[codes] > 0 for codes in get_codes(source).T]
    is_separated = ~np.all(has_counts, axis=0)
    while True:
        source = source.select_rows(~is_separated) if is_separated.any() else source
        null_eta, is_separated = _maximize_likelihood(source, _compute_start(source), False)
        if not is_separated.any():
            eta, is_separated = _maximize_likelihood(source, null_eta, True)
        if not is_separated.any():
            break
    weights = _compute_working_weights(source, eta)
    projector = EffectProjector(get_codes(source), weights)
    problem, error = _project_columns(projector, source, weights)
    # η - offset is X̃ b, which is orthogonal to the indicators, plus a part that they span.
    offset = projector.project_column(eta - source.row_offsets).fitted + source.row_offsets
    deviances = get_likelihood(POISSON).compute_deviance(source.y, null_eta)
    return source, replace(problem, offset=offset), error, float(source.row_weights @ deviances)


def _compute_start(source: Problem) -> Array:
    """Return η after one sweep of iterative proportional fitting."""
    eta, weights = np.zeros(len(source.y)) + source.row_offsets, source.row_weights
    eta -= eta.max()
    for codes in get_codes(source).T:
        fitted = np.bincount(codes, _compute_working_weights(source, eta))
        eta += np.log(np.bincount(codes, weights * source.y) / fitted)[codes]
    return eta


def _compute_working_weights(source: Problem, eta: Array) -> Array:
    weights = source.row_weights * np.exp(eta)
    return np.asarray(np.maximum(weights, _MIN_RELATIVE_MEAN * weights.max()))


@np.errstate(over="ignore")
def _maximize_likelihood(source: Problem, eta: Array, has_slopes: bool) -> tuple[Array, Array]:
    """Run damped Newton from `eta`. Return the optimal η, or stop with a mask of separated rows."""
    y, is_zero = source.y, source.y == 0
    min_weights = source.row_weights * y / _MAX_WORKING_RESIDUAL
    for _ in range(_MAX_NEWTON_STEPS):
        weights = np.maximum(_compute_working_weights(source, eta), min_weights)
        projector = EffectProjector(get_codes(source), weights)
        working_residual = source.row_weights * (y - np.exp(eta)) / weights
        residual, step, _ = projector.project_column(working_residual, _STEP_RTOL)
        if has_slopes:
            working, _ = _project_columns(projector, source, weights)
            working = replace(working, y=residual, weights=weights, offset=None, model=Model())
            step = step + working.X @ LeastSquaresSolution(Moments(working)).coef
        if np.abs(step).max() <= _FINAL_STEP:
            return eta + step, np.zeros(len(y), bool)
        violation = np.where(is_zero, step, np.abs(step)).max()
        if violation <= _MAX_SEPARATION_VIOLATION and step.min() < _SEPARATED_STEP:
            return eta, step < _SEPARATED_STEP
        # Armijo's rule, from the gain t Σ W d² - Σ W (exp(t d) - 1 - t d) of the step t d.
        slope = weights @ step**2
        while step.max() > 1 and weights @ (np.expm1(step) - step) > 0.9 * slope:
            step, slope = step / 2, slope / 2
        eta = eta + step
    raise InputError(
        f"{source.name}: the Poisson fit with fixed effects did not converge in "
        f"{_MAX_NEWTON_STEPS} Newton steps. Leave out nearly collinear columns, and rows with "
        "extreme values or offsets."
    )
