"""A solver that stopped on a path that is not simulated."""

import math
from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.cause import Cause, Experiment
from regbench.evaluation.diagnosis.context import SearchContext, compute_norm, get_raw_parameters
from regbench.evaluation.diagnosis.precision import (
    ROUNDING_MARGIN,
    compute_backward_error,
    compute_raw_gradient,
)
from regbench.evaluation.diagnosis.remedies import find_iterative_solver, get_convergence_remedy
from regbench.protocol import Fit
from regbench.results.cause_kinds import CauseKind

MAX_STOCHASTIC_EXCESS_LOSS = 0.1  # a larger loss suggests another fault
MIN_ERROR_REDUCTION = 100  # on standardised columns, if their scales caused the error
SLOW_CONDITION = 1e3  # the condition number above which first-order methods are slow
NEGLIGIBLE_RATIO = 0.01  # of the error in the weak modes, or of the penalty that would cause it
UNREACHED_RTOL = 0.1  # a mode that keeps its initial error to within this may have been cut off
MAX_LSQR_WORK = 1e10  # in array-element operations
# Of the answer's excess loss to a rerun's. Rounding changes the path, most of all a long one.
MAX_LSQR_LOSS_RATIO, MAX_LSQR_LIMIT_LOSS_RATIO = 3, 100
LSQR_LIMIT_STATUS = 7
LSQR_LIMIT_TEXT = (
    "On a sparse X, LinearRegression stops LSQR after 2 × columns iterations, without a warning, "
    "and a rerun reached that limit. Divide each column by its norm, or use "
    'Ridge(alpha=0, solver="lsqr", tol=1e-14, max_iter=100000).'
)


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
    gradient_norm = np.abs(compute_raw_gradient(context)).max() / mean_weight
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
    is_linear_regression = fit.estimator == "sklearn.LinearRegression"
    uses_lsqr = is_linear_regression or fit.parameters.get("solver") == "lsqr"
    tests_limit = is_linear_regression and _is_lsqr_limit_within_budget(context)
    reaches_limit, loss_ratio = False, math.inf
    if tests_limit or (uses_lsqr and value > limit):
        reaches_limit, loss_ratio = _rerun_lsqr(context, tolerance)
    if tests_limit and reaches_limit and loss_ratio < MAX_LSQR_LIMIT_LOSS_RATIO:
        return Cause(CauseKind.NOT_CONVERGED, LSQR_LIMIT_TEXT, meets_tolerance=value <= limit)
    if solver.is_stochastic and value <= MAX_STOCHASTIC_EXCESS_LOSS:
        text = f"Stochastic gradient descent stopped before the optimum: its {name} is {value:.2g}."
    elif value <= limit:
        owner = "its" if "tol" in fit.parameters else "the default"
        text = (
            f"The solver stopped before the optimum: its {name}, {value:.2g}, is within {owner} "
            f"tolerance of {tolerance:g}."
        )
    elif not reaches_limit and loss_ratio < MAX_LSQR_LOSS_RATIO:
        text = f"LSQR stopped early: a rerun with tol={tolerance:g} has a comparable error."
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
    return Cause(CauseKind.NOT_CONVERGED, f"{text} {solver.remedy}", meets_tolerance=True)


def diagnose_weak_modes(context: SearchContext, probe_error: float) -> Cause | None:
    """Detect an answer that is optimal, except that it is too near zero in the weakest modes.

    A penalty as small as their curvature does that too, unless the probe or a declaration has none.
    """
    fit, gradient = context.fit, context.compute_subgradient(context.correct_hypothesis)
    if compute_backward_error(context) < ROUNDING_MARGIN * np.finfo(context.dtype).eps:
        return None
    intercept_step = gradient[0] / np.sqrt(context.hessian[0, 0]) * context.problem.intercept
    for vectors, duals, curvatures, origin, _ in context.modes:
        steps, is_weak = gradient @ vectors, SLOW_CONDITION * curvatures < curvatures[0]
        initial, final = (np.array([origin, context.answer]) - context.exact) @ duals[:, is_weak]
        remaining = final @ initial / (initial @ initial)
        strong_norm = compute_norm(np.append(steps[~is_weak], intercept_step))
        is_short = NEGLIGIBLE_RATIO < remaining < 1 + UNREACHED_RTOL
        if not (is_short and strong_norm < NEGLIGIBLE_RATIO * compute_norm(steps)):
            continue
        errors = np.abs(context.error)
        text = (
            f"The fit is optimal except in the directions of least curvature, which involve "
            f"{context.format_terms(errors > errors.max() / 10)}: {min(remaining, 1):.0%} of the "
            "distance from zero remains there."
        )
        is_iterative = context.declares_requested_penalty and find_iterative_solver(fit)
        if not (is_iterative or probe_error < NEGLIGIBLE_RATIO * remaining * curvatures[-1]):
            text += " An early stop, a cut-off or a small penalty can each do that."
            return Cause(CauseKind.UNKNOWN, text)
        is_unreached = not is_iterative and bool(remaining > 1 - UNREACHED_RTOL)
        text += f" The solver stopped early{', or cut them off' * is_unreached}."
        other_kinds = (CauseKind.CUT_OFF,) * is_unreached
        remedy = get_convergence_remedy(fit, context.dtype)
        return Cause(CauseKind.NOT_CONVERGED, f"{text} {remedy}", other_kinds)
    return None


def _count_affordable_iterations(context: SearchContext) -> int:
    iteration_work = 2 * (context.problem.design.stored_count + 2 * context.row_count)
    return int(MAX_LSQR_WORK / iteration_work)


def _is_lsqr_limit_within_budget(context: SearchContext) -> bool:
    """Return whether 2 × columns iterations cost at most `MAX_LSQR_WORK`."""
    return _count_affordable_iterations(context) >= 2 * len(context.problem.terms)


def _rerun_lsqr(context: SearchContext, tolerance: float) -> tuple[bool, float]:
    """Repeat scikit-learn's call of LSQR, which stops at `tolerance` or 2 × columns iterations.

    Return whether it reached that limit, and the answer's excess loss over the rerun's. The ratio
    is infinite if the rerun needs more than `MAX_LSQR_WORK`.
    """
    from scipy.sparse import linalg

    problem, design, dtype = context.problem, context.problem.design, context.dtype
    iteration_limit = min(2 * design.shape[1], _count_affordable_iterations(context))
    damping = math.sqrt(problem.model.penalty.to_sum(problem.total_weight).l2)
    roots = np.sqrt(problem.row_weights)
    shares = problem.row_weights / context.total_weight * problem.intercept
    means, target_mean = design.multiply_transposed(shares), shares @ problem.y
    operator = linalg.LinearOperator(
        design.shape,
        lambda coef: (roots * (design.multiply(coef) - means @ coef)).astype(dtype),
        lambda rows: design.multiply_transposed(roots * rows) - means * (roots @ rows),
    )
    target = roots * (problem.y - target_mean)
    coef, status, *_ = linalg.lsqr(
        operator, target, damping, atol=tolerance, btol=tolerance, iter_lim=iteration_limit
    )
    if status == LSQR_LIMIT_STATUS and not _is_lsqr_limit_within_budget(context):
        return False, math.inf
    error = context.from_raw(np.append(target_mean - means @ coef, coef)) - context.exact
    own_loss, rerun_loss = map(context.compute_excess_loss, (context.error, error))
    return status == LSQR_LIMIT_STATUS, own_loss / rerun_loss if rerun_loss > 0 else math.inf


def _compute_relative_residual(context: SearchContext) -> float:
    """Return the residual norm of the normal equations, over that of the centred Xᵀy."""
    problem, shares = context.problem, context.data.weights / context.total_weight
    deviations = problem.y - shares @ problem.y * problem.intercept
    initial_norm = np.linalg.norm(problem.design.multiply_transposed(shares * deviations))
    return float(np.linalg.norm(compute_raw_gradient(context)) / initial_norm)


def _is_accurate_when_standardized(context: SearchContext, experiment: Experiment) -> bool:
    problem = context.problem
    if problem.model.penalty or not problem.intercept:  # standardising would change the objective
        return False
    fit = experiment(replace(problem, X=np.ascontiguousarray(context.data.design[:, 1:])))
    if fit is None:
        return False
    error_norm = compute_norm(get_raw_parameters(fit) - context.exact)
    return MIN_ERROR_REDUCTION * error_norm < compute_norm(context.answer - context.exact)
