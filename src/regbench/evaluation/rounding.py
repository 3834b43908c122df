"""The precision of an answer that was read from a printed table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from regbench.evaluation.accuracy import MAX_R2_LOSS, compute_min_r2, stack_parameters
from regbench.evaluation.objectives import Objective
from regbench.protocol import Array, Fit

_USELESS_R2_FRACTION = 0.5  # a fit that loses this fraction of the exact R² is useless
_VERTEX_SEARCH_STEPS = 3


class StatisticKind(StrEnum):
    T = "test statistic"
    P = "p-value"
    R2 = "R²"
    ADJUSTED_R2 = "adjusted R²"
    F = "F statistic"
    F_P = "p-value of F"
    DEVIANCE = "deviance"

    @property
    def label(self) -> str:
        """The name of all of a table's statistics of this kind."""
        return f"{self}s" if self in (self.T, self.P) else self.value


@dataclass(frozen=True)
class PrintedStatistic:
    """A statistic whose printed `text` stands for any value from `low` to `high`."""

    kind: StatisticKind
    text: str
    low: float
    high: float
    index: int | None = None  # of its parameter; None for a statistic of the whole model


@dataclass(frozen=True)
class PrintedRounding:
    """Absolute half-units of each value's last printed digit, and the table's other contents.

    Arrays are in the order of `Fit.stderr`: the intercept's first, if the problem has one.
    """

    coef: Array
    stderr: Array | None = None
    r2: float = 0.0
    statistics: tuple[PrintedStatistic, ...] = ()  # except R², which is `Fit.r2`
    distribution: str = ""  # "t" or "z", if the column headers name one
    has_intercept: bool = True  # whether the table has a term for it
    unjudged: tuple[str, ...] = ()  # the printed values that were not read


def find_useless_r2(objective: Objective, fit: Fit, rounding: PrintedRounding) -> float | None:
    """Return the R² of a useless fit that prints as `fit` does. None if the digits exclude one.

    A printed R², F or deviance shows the quality of the fit directly, so the digits of the
    estimates then count only where they are all zero.
    """
    reference = objective.reference
    printed = stack_parameters(reference, fit.intercept, fit.coef)
    if reference.r2 is None:  # a constant target
        is_close = objective.measure_errors(fit.intercept, fit.coef).error <= MAX_R2_LOSS
        return None if is_close else -np.inf
    has_r2 = fit.r2 is not None and rounding.r2 < MAX_R2_LOSS
    if has_r2 or any(
        s.kind in (StatisticKind.F, StatisticKind.DEVIANCE) for s in rounding.statistics
    ):
        optimum = remove_print_rounding(objective, fit, rounding.coef)
        unrounded = stack_parameters(reference, optimum.intercept, optimum.coef)
        printed, half_units = np.where(printed == 0, 0.0, unrounded), np.zeros(len(printed))
    else:
        half_units = rounding.coef
    useless_r2 = reference.r2 - _USELESS_R2_FRACTION * abs(reference.r2)
    # Where the exact R² is only noise, a fit within the sampling error is not useless. A vertex
    # is the worst case, so it may be twice as far.
    candidates = [(printed, max(useless_r2, compute_min_r2(reference.r2)), 1.0)]
    candidates += [(v, useless_r2, 2.0) for v in _iter_vertices(objective, printed, half_units)]
    for parameters, min_r2, max_distance in candidates:
        candidate = _replace_parameters(objective, fit, parameters)
        errors = objective.measure_errors(candidate.intercept, candidate.coef)
        r2 = -np.inf if errors.r2 is None or np.isnan(errors.r2) else errors.r2
        if r2 < min_r2 and not errors.prediction_rmse <= max_distance * objective.prediction_stderr:
            return r2
    return None


@np.errstate(all="ignore")
def _iter_vertices(objective: Objective, center: Array, half_units: Array) -> Iterator[Array]:
    """Yield vertices b of the box `center` ± `half_units` that locally maximise ‖X (b - b*)‖.

    Each step moves to the vertex that the gradient points to, which never lowers a convex function.
    """
    problem, reference = objective.problem, objective.reference
    if not half_units.any():
        return
    design = problem.design
    means = stack_parameters(reference, 1.0, problem.X.mean(axis=0))
    for direction in (means, -means, center - objective.parameters):
        signs = np.copysign(1.0, direction)
        for _ in range(_VERTEX_SEARCH_STEPS):
            errors = center + signs * half_units - objective.parameters
            residuals = design.multiply(errors[problem.intercept :]) + problem.intercept * errors[0]
            residuals *= problem.row_weights
            gradient = stack_parameters(
                reference, residuals.sum(), design.multiply_transposed(residuals)
            )
            signs = np.copysign(1.0, gradient)
        yield center + signs * half_units


def _replace_parameters(objective: Objective, fit: Fit, parameters: Array) -> Fit:
    if objective.problem.intercept:
        return replace(fit, intercept=float(parameters[0]), coef=parameters[1:])
    return replace(fit, coef=parameters)


def remove_print_rounding(objective: Objective, fit: Fit, half_units: Array) -> Fit:
    """Move each parameter of `fit` towards the nearest optimum by at most its half-unit.

    The result is optimal if and only if `fit` is an optimum rounded to the printed digits.
    """
    printed = stack_parameters(objective.reference, fit.intercept, fit.coef)
    if not np.isfinite(printed).all():
        return fit
    optimum = objective.parameters
    has_null_space = objective.reference.guarantee == "exact" and len(objective.reference.dependent)
    if has_null_space and half_units.any():
        optimum = optimum + _find_null_space_step(objective, printed - optimum, half_units)
    parameters = np.clip(optimum, printed - half_units, printed + half_units)
    return _replace_parameters(objective, fit, parameters)


def _find_null_space_step(objective: Objective, errors: Array, half_units: Array) -> Array:
    """Return the step N t between optima that minimises max |errors - N t| / half_units."""
    from scipy.linalg import solve_triangular
    from scipy.optimize import linprog

    reference = objective.reference
    null_space = reference.factorization.columns.null_space
    if objective.problem.intercept:
        null_space = np.vstack([-reference.mean[:-1] @ null_space, null_space])
    # A value that is exact, such as 0 for an aliased term, gets a tiny unit.
    column_norms = stack_parameters(reference, 1.0, reference.norm[:-1])
    column_norms[column_norms == 0] = 1.0
    units = np.maximum(half_units, 1e-12 * (half_units * column_norms).max() / column_norms)
    basis, upper = np.linalg.qr(null_space / units[:, None])
    # Least squares first, so that the linear programme has values near 1.
    coordinates = basis.T @ (errors / units)
    residuals = errors / units - basis @ coordinates
    if 1 < np.abs(residuals).max() < len(errors):
        ones = np.ones((len(errors), 1))
        solution = linprog(
            np.append(np.zeros(basis.shape[1]), 1.0),
            A_ub=np.block([[basis, -ones], [-basis, -ones]]),
            b_ub=np.concatenate([residuals, -residuals]),
            bounds=(None, None),
        )
        if solution.success:
            coordinates += solution.x[:-1]
    return np.asarray(null_space @ solve_triangular(upper, coordinates))
