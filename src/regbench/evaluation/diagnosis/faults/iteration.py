"""Iterative solvers that start from zero, and stop early or diverge."""

import math
from collections.abc import Iterator

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.prediction import compute_newton_step, minimize_objective
from regbench.evaluation.diagnosis.remedies import find_iterative_solver, get_convergence_remedy
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

GRADIENT_FLOW_STEPS = 10**8  # so many steps approximate the limit of a small learning rate
STEP_COUNTS = np.array([*range(1, 101), *range(110, 501, 10), *range(600, 2001, 100), 5000, 10_000])
MAX_SWEEPS = 1000
GLM_LEARNING_RATES = np.array([1.0, 0.5, 0.1, 0.05, 0.01, 1e-3, 1e-4])
MAX_GLM_STEPS = 1000
MAX_EARLY_NEWTON_STEPS = 6  # by then, Newton's method has usually converged
NULL_MODEL_DIGITS = 6.5  # ranks it above a zeroing L1 penalty, and below a broadcast loss
_STOPPED_FINDING = "The solver stopped early: the answer is on gradient descent's path from zero."


def _make_stopped_fault(finding: str, remedy: str = "Run more steps.") -> Fault:
    return Fault(CauseKind.NOT_CONVERGED, "stopped", finding, remedy)


def stop_gradient_descent(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Run gradient descent on raw or standardised columns, with a fitted rate and step count.

    Along an eigenvector of the Hessian with eigenvalue λ, k steps at rate η leave (1 - η λ)^k of
    the initial error. For a GLM this uses the quadratic approximation at the optimum.
    """
    is_unconstrained = not (hypothesis.nonnegative_mask.any() or hypothesis.fixed_mask[1:].any())
    if (solver := find_iterative_solver(context.fit)) and solver.default_tolerance:
        return  # no such estimator runs full-batch gradient descent
    is_smooth = all(term.power == 2 and term.size is not None for term in hypothesis.penalty)
    if not (is_unconstrained and is_smooth and hypothesis.loss is context.correct_hypothesis.loss):
        return
    start, optimum = context.exact, context.exact
    if hypothesis.fixed_mask[0]:
        start = context.from_raw(np.append(0.0, context.raw_exact[1:]))
    if hypothesis.faults:
        solution = minimize_objective(context, hypothesis, start, 1e-6)
        if solution is None:
            return
        optimum = solution
    uncentering, l2 = context.uncentering_matrix, context.compute_penalty_diagonal(hypothesis, 2)
    hessian = context.compute_hessian(hypothesis.data, hypothesis.loss, optimum)
    hessian = hessian + uncentering.T * l2 @ uncentering
    context.spend_work(context.parameter_count**3 / 2)
    for modes in context.iter_modes(hessian, optimum, not hypothesis.fixed_mask[0]):
        context.spend_work(context.parameter_count**3 + 40_000 * context.parameter_count + 300_000)
        initial_error = (modes.origin - optimum) @ modes.duals
        final_error = (hypothesis.observed - optimum) @ modes.duals
        curvatures = modes.curvatures / modes.curvatures[0]
        for step_counts in (np.array([GRADIENT_FLOW_STEPS]), STEP_COUNTS):
            path = _fit_descent_path(initial_error, final_error, curvatures, step_counts)
            if path is not None:
                rate, step_count, remaining = path
                yield hypothesis.add_fault(
                    _describe_descent(rate, step_count, curvatures[-1], modes.is_standardized),
                    free_parameters=1,
                    digits=-math.log10(len(step_counts)),
                    prediction=modes.origin + modes.vectors @ (initial_error * (remaining - 1)),
                )


def _fit_descent_path(
    initial_error: Array, final_error: Array, curvatures: Array, step_counts: Array
) -> tuple[float, int, Array] | None:
    """Return the best (η λ_max, step count, remaining fraction of each mode), or None.

    For each step count, η follows from one mode: the stiffest, or the one most sensitive to η.
    """
    fractions = final_error / initial_error
    sensitivity = np.abs(final_error * np.log(np.abs(fractions)))
    pivot = int(np.where(np.isfinite(sensitivity), sensitivity, 0).argmax())
    rates = [-np.expm1(np.log(fractions[pivot]) / step_counts) / curvatures[pivot]]
    if len(step_counts) > 1:  # the stiffest mode changes sign at each step
        rates.append(1 + np.abs(fractions[0]) ** (1 / step_counts))
    rate, count = np.concatenate(rates), np.tile(step_counts, len(rates))
    remaining = (1 - np.outer(rate, curvatures)) ** count[:, None]
    distances = np.abs(remaining * initial_error - final_error).sum(axis=1)
    is_valid = np.isfinite(distances) & (rate > 0)
    best = int(np.where(is_valid, distances, np.inf).argmin())
    return (float(rate[best]), int(count[best]), remaining[best]) if is_valid[best] else None


def _describe_descent(
    rate: float, step_count: int, least_curvature: float, is_standardized: bool
) -> Fault:
    """`rate` is η λ_max, and `least_curvature` is λ_min / λ_max."""
    if rate > 2:
        finding = "Gradient descent diverged: the error grew along the direction of most curvature."
        return Fault(CauseKind.DIVERGED, "diverged", finding, "Lower the learning rate.")
    # Eight digits need (1 - η λ_min)^k = 1e-8.
    multiple = 8 * math.log(10) / (rate * least_curvature * step_count)
    remedy = "Run more steps."
    if multiple > 1.5:
        rounded = float(f"{multiple:.1g}")
        remedy = f"Eight correct digits need about {rounded:,g} times as many steps."
    if not is_standardized and least_curvature < 1e-3:
        remedy += f" The Hessian's condition number is {1 / least_curvature:.0e}."
    return _make_stopped_fault(_STOPPED_FINDING, remedy)


def stop_coordinate_descent(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Run cyclic coordinate descent on centred columns, and keep the sweep nearest the answer."""
    if not context.family.is_least_squares:
        return
    hessian, l1 = context.hessian, context.compute_penalty_diagonal(hypothesis, 1)
    parameters = np.append(context.exact[0], np.zeros(context.parameter_count - 1))
    gradient = context.compute_gradient(hypothesis.data, hypothesis.loss, parameters)[0].copy()
    error_norm, best = compute_norm(context.answer - context.exact), (math.inf, 0, parameters)
    indices = [index for index in range(1, len(parameters)) if hessian[index, index] > 0]
    for sweep in range(1, min(MAX_SWEEPS, 20_000 // len(parameters)) + 1):
        context.spend_work(len(indices) * (5000 + 2 * len(indices)))
        for index in indices:
            score = hessian[index, index] * parameters[index] - gradient[index]
            value = math.copysign(max(abs(score) - l1[index], 0), score) / hessian[index, index]
            gradient += hessian[index] * (value - parameters[index])
            parameters[index] = value
        if (distance := compute_norm(parameters - context.answer)) < best[0]:
            best = (distance, sweep, parameters.copy())
        if compute_norm(parameters - context.exact) < 0.1 * error_norm:
            break
    finding = f"Coordinate descent stopped after {best[1]} sweep(s), before it converged."
    remedy = "Lower its tolerance, and allow more sweeps."
    remedy = get_convergence_remedy(context.fit, context.dtype, remedy)
    fault = _make_stopped_fault(finding, remedy)
    yield hypothesis.add_fault(fault, digits=-math.log10(best[1] + 1), prediction=best[2])


def stop_at_null_model(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """GLM solvers start from the intercept-only fit, and return it if the first step fails."""
    if context.family.is_least_squares or context.raw_answer[1:].any():
        return
    finding = "Every coefficient is zero: the solver never left its starting point."
    fault = _make_stopped_fault(finding, get_convergence_remedy(context.fit, context.dtype))
    fixed_mask = hypothesis.fixed_mask | (np.arange(context.parameter_count) > 0)
    yield hypothesis.add_fault(fault, digits=NULL_MODEL_DIGITS, fixed_mask=fixed_mask)


def stop_glm_solver(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Run Newton's method, and gradient descent at the usual learning rates, on a GLM."""
    data, loss, first = hypothesis.data, hypothesis.loss, int(hypothesis.fixed_mask[0])
    if context.family.is_least_squares:
        return
    parameters = np.zeros(context.parameter_count)
    for step in range(1, MAX_EARLY_NEWTON_STEPS + 1):
        if (newton_step := compute_newton_step(context, hypothesis, parameters)) is None:
            break
        parameters = parameters + newton_step[0]
        finding = f"Newton's method stopped after {step} step(s), before it converged."
        yield hypothesis.add_fault(_make_stopped_fault(finding), digits=-1, prediction=parameters)

    l2 = context.compute_penalty_diagonal(hypothesis, 2)
    step_work = len(GLM_LEARNING_RATES) * (data.design.size / 2 + 20 * context.row_count) + 50_000
    step_count = min(MAX_GLM_STEPS, int(1e8 / step_work))
    context.spend_work(step_count * step_work)
    basis = (context.centering_matrix * np.append(1.0, context.scale))[:, first:]
    preconditioner, shares = basis @ basis.T, data.weights / context.total_weight
    points = np.zeros((step_count + 1, len(GLM_LEARNING_RATES), context.parameter_count))
    for step in range(step_count):
        derivatives = loss(points[step] @ data.design.T + data.offset, data.y)[0]
        gradients = (derivatives * shares) @ data.design + l2 * points[step]
        points[step + 1] = points[step] - GLM_LEARNING_RATES[:, None] * gradients @ preconditioner
    distances = np.nan_to_num(np.abs(points - context.answer).sum(axis=2), nan=np.inf)
    best_step, best_rate = np.unravel_index(distances.argmin(), distances.shape)
    path = points[: best_step + 1, best_rate]
    error_norms = np.linalg.norm(path - context.exact, axis=1)
    is_oscillating = not error_norms[-1] <= 1.01 * error_norms.min()
    if best_step and not is_oscillating:
        fault = _make_stopped_fault(_STOPPED_FINDING)
        yield hypothesis.add_fault(fault, digits=-3, prediction=path[-1])
