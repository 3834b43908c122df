"""A known estimator that stopped at its own tolerance, on a path that is not simulated."""

from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.cause import Cause, Experiment
from regbench.evaluation.diagnosis.context import SearchContext, compute_norm, get_raw_parameters
from regbench.evaluation.diagnosis.precision import compute_raw_gradient
from regbench.evaluation.diagnosis.remedies import find_iterative_solver
from regbench.protocol import Fit
from regbench.results.cause_kinds import CauseKind

MAX_STOCHASTIC_EXCESS_LOSS = 0.1  # a larger loss suggests another fault
MIN_ERROR_REDUCTION = 100  # on standardised columns, if their scales caused the error


def has_reported_failure(fit: Fit) -> bool:
    return not fit.converged or any("converge" in warning.lower() for warning in fit.warnings)


def diagnose_stopping_rule(context: SearchContext) -> Cause | None:
    """Detect an iterative estimator whose error its `tol` allows, or that stalled on scales."""
    fit = context.fit
    solver = find_iterative_solver(fit, is_sparse=context.problem.design.is_sparse)
    if solver is None or not solver.default_tolerance:
        return None
    context.reset_budget()
    tolerance = fit.parameters.get("tol", solver.default_tolerance) or 0.0
    mean_weight = context.compute_total_exposure(context.data) / context.total_weight
    gradient_norm = np.abs(compute_raw_gradient(context)[0]).max() / mean_weight
    name, value = "gradient", gradient_norm
    if not solver.bounds_gradient:  # coordinate descent's duality gap is at least this
        name, value = "relative excess loss", context.compute_excess_loss(context.error)
        if context.family.is_least_squares:
            y, weights = context.data.y, context.data.weights
            deviations = y - np.average(y, weights=weights) * context.problem.intercept
            value /= np.average(deviations**2, weights=weights)
    limit = tolerance**solver.tolerance_exponent
    if solver.tolerance_exponent > 1 and value > limit:  # one large column can dominate Xᵀy
        name, value, limit = "relative residual", _compute_relative_residual(context), tolerance
    if solver.is_stochastic and value <= MAX_STOCHASTIC_EXCESS_LOSS:
        text = f"Stochastic gradient descent stopped before the optimum: its {name} is {value:.2g}."
    elif value <= limit:
        owner = "its" if "tol" in fit.parameters else "the default"
        text = (
            f"The solver stopped before the optimum: its {name}, {value:.2g}, is within {owner} "
            f"tolerance of {tolerance:g}."
        )
    elif (
        solver.bounds_gradient
        and context.experiment
        and _is_accurate_when_standardized(context, context.experiment)
    ):
        text = (
            f"The solver stopped with a gradient of {gradient_norm:.2g}. In an experiment on the "
            f"standardised columns, it came over {MIN_ERROR_REDUCTION} times closer to the optimum."
        )
    else:
        return None
    return Cause(CauseKind.NOT_CONVERGED, f"{text} {solver.remedy}")


def _compute_relative_residual(context: SearchContext) -> float:
    """Return the residual norm of the normal equations, over that of the centred Xᵀy."""
    problem, shares = context.problem, context.data.weights / context.total_weight
    deviations = problem.y - shares @ problem.y * problem.intercept
    initial_norm = np.linalg.norm(problem.design.multiply_transposed(shares * deviations))
    return float(np.linalg.norm(compute_raw_gradient(context)[0]) / initial_norm)


def _is_accurate_when_standardized(context: SearchContext, experiment: Experiment) -> bool:
    problem = context.problem
    if problem.model.penalty or not problem.intercept:  # standardising would change the objective
        return False
    fit = experiment(replace(problem, X=np.ascontiguousarray(context.data.design[:, 1:])))
    if fit is None:
        return False
    error_norm = compute_norm(get_raw_parameters(fit) - context.exact)
    return MIN_ERROR_REDUCTION * error_norm < compute_norm(context.answer - context.exact)
