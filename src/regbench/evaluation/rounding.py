"""The precision of an answer that was read from a printed table."""

from dataclasses import dataclass, replace

import numpy as np

from regbench.evaluation.accuracy import stack_parameters
from regbench.evaluation.objectives import Objective
from regbench.protocol import Array, Fit


@dataclass(frozen=True)
class PrintedRounding:
    """Absolute half-units of each value's last printed digit.

    Arrays are in the order of `Fit.stderr`: the intercept's first, if the problem has one.
    """

    coef: Array
    stderr: Array | None = None
    p_values: Array | None = None
    r2: float = 0.0


def remove_print_rounding(objective: Objective, fit: Fit, half_units: Array) -> Fit:
    """Move each parameter of `fit` towards the nearest optimum by at most its half-unit.

    The result is optimal if and only if `fit` is an optimum rounded to the printed digits.
    """
    printed = stack_parameters(objective.reference, fit.intercept, fit.coef)
    if not np.isfinite(printed).all():
        return fit
    optimum = objective.parameters
    if len(objective.reference.dependent) and half_units.any():
        optimum = optimum + _find_null_space_step(objective, printed - optimum, half_units)
    parameters = np.clip(optimum, printed - half_units, printed + half_units)
    if objective.problem.intercept:
        return replace(fit, intercept=float(parameters[0]), coef=parameters[1:])
    return replace(fit, coef=parameters)


def _find_null_space_step(objective: Objective, errors: Array, half_units: Array) -> Array:
    """Return the step N t between optima that minimises max |errors - N t| / half_units."""
    from scipy.linalg import solve_triangular
    from scipy.optimize import linprog

    reference = objective.reference
    null_space = reference.null_space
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
