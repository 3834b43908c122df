"""The answer that a hypothesis predicts.

If a hypothesis is true, the gradient of its objective is zero at the observed answer. That
condition is linear in the penalty sizes, so they are estimated by least squares, and it rejects
most hypotheses in one pass over the rows. The rest are minimised by proximal Newton steps.
"""

from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.hypothesis import Hypothesis, PenaltyTerm
from regbench.evaluation.diagnosis.losses import differentiate_squared
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

SCREENING_THRESHOLD = 0.5  # the largest first Newton step, as a fraction of the error
ZERO_THRESHOLD = 0.02  # of the error: an iterative solver leaves such values in place of zeros
STEP_TOLERANCE = 1e-4  # of the error, and so far below any residual that decides a match
MAX_OVERSHOOT = 0.1  # the slope allowed at the end of a step, as a fraction of the initial slope
MIN_STEP_LENGTH = 1e-9
MAX_NEWTON_STEPS = 30
MAX_ACTIVE_SET_UPDATES = 20
MAX_SCAN_EQUATIONS = 6
MIN_RELATIVE_CURVATURE = 1e-5  # of that at the exact solution; a direction with less is flat
DAMPING = 1e-12  # keeps a step out of the Hessian's null space


def _compute_active_whitening(context: SearchContext, hypothesis: Hypothesis) -> Array:
    """Return the whitening matrix of the parameters whose optimality conditions are equalities."""
    l1_masks = [term.factors > 0 for term in hypothesis.penalty if term.power == 1]
    has_kink = np.any([hypothesis.nonnegative_mask, *l1_masks], axis=0)
    is_inactive = hypothesis.fixed_mask
    if has_kink.any():
        values = np.abs(context.uncentering_matrix @ hypothesis.observed)
        threshold = ZERO_THRESHOLD * min(compute_norm(context.error), values[1:].max())
        is_inactive = is_inactive | (has_kink & (values <= threshold))
    return context.compute_whitening_matrix(~is_inactive)


def _compute_unit_gradient(context: SearchContext, term: PenaltyTerm, parameters: Array) -> Array:
    """Return the gradient of `term` with size 1."""
    values = context.uncentering_matrix @ parameters
    gradient = term.factors * np.sign(values) if term.power == 1 else term.factors**2 * values
    return np.asarray(gradient @ context.uncentering_matrix)


def compute_penalty_gradient(
    context: SearchContext, hypothesis: Hypothesis, total_weight: float | Array, matrix: Array
) -> Array:
    """Return `matrix` times the gradient of the penalty terms whose sizes are known.

    For an array of total weights, the result has one column for each.
    """
    gradient = np.zeros((len(matrix), *np.shape(total_weight)))
    for term in hypothesis.penalty:
        if term.size:
            unit_gradient = matrix @ _compute_unit_gradient(context, term, hypothesis.observed)
            sizes = np.broadcast_to(term.get_mean_size(total_weight), np.shape(total_weight))
            gradient += np.multiply.outer(unit_gradient, sizes)
    return gradient


def _compute_free_directions(
    context: SearchContext, hypothesis: Hypothesis, whitening: Array
) -> Array:
    """Return the whitened unit gradients of the terms of unknown size, as columns."""
    gradients = [
        _compute_unit_gradient(context, term, hypothesis.observed)
        for term in hypothesis.penalty
        if term.size is None
    ]
    return np.asarray(whitening @ np.reshape(gradients, (-1, context.parameter_count)).T)


def build_scan_equations(context: SearchContext, hypothesis: Hypothesis) -> Array:
    """Return a few whitened optimality conditions that no unknown penalty size affects.

    The shape is (equation_count, parameter_count). Scans over the rows use these.
    """
    whitening = _compute_active_whitening(context, hypothesis)
    directions = _compute_free_directions(context, hypothesis, whitening)
    mixing = np.random.default_rng(0).normal(size=(len(whitening), MAX_SCAN_EQUATIONS))
    basis = np.linalg.qr(np.column_stack([directions, mixing]))[0]
    return np.asarray(basis[:, directions.shape[1] :].T @ whitening)


def estimate_and_screen(context: SearchContext, hypothesis: Hypothesis) -> Hypothesis | None:
    """Estimate unknown penalty sizes. Return None if the answer is far from stationary."""
    context.spend_work(100_000 + 8 * context.parameter_count**2)
    data, whitening = hypothesis.data, _compute_active_whitening(context, hypothesis)
    loss = (*hypothesis.warmup_losses, hypothesis.loss)[0]
    gradient, curvature = context.compute_gradient(data, loss, hypothesis.observed)
    residual = whitening @ gradient
    residual += compute_penalty_gradient(context, hypothesis, data.weights.sum(), whitening)
    if not np.isfinite(residual).all():
        return None
    if any(term.size is None for term in hypothesis.penalty):
        directions = _compute_free_directions(context, hypothesis, whitening)
        norms = np.hypot.reduce(directions, axis=0, initial=0.0)
        if not (np.isfinite(norms) & (norms > 0)).all():
            return None
        sizes = np.linalg.lstsq(directions / norms, -residual)[0] / norms
        if not (sizes > 0).all():
            return None
        residual, estimates = residual + directions @ sizes, iter(sizes.tolist())
        penalty = tuple(
            replace(term, size=next(estimates)) if term.size is None else term
            for term in hypothesis.penalty
        )
        hypothesis = replace(hypothesis, penalty=penalty)
    step_size = compute_norm(residual) * context.hessian[0, 0] / curvature
    error = hypothesis.observed - context.exact
    error_size = max(
        np.sqrt(abs(vector @ context.hessian @ vector)) for vector in (error, context.error)
    )
    return hypothesis if step_size <= SCREENING_THRESHOLD * error_size else None


def predict_answer(context: SearchContext, hypothesis: Hypothesis) -> Array | None:
    """Return the predicted parameters, or None if the optimum is far from the observed answer."""
    parameters = hypothesis.prediction
    if parameters is None:
        parameters = hypothesis.observed
        radius = max(compute_norm(context.error), compute_norm(parameters - context.exact))
        tolerance = STEP_TOLERANCE * compute_norm(context.error)
        is_other_model = hypothesis.has_fault(CauseKind.OTHER_MODEL)
        has_link = is_other_model or not context.family.is_least_squares
        if has_link:  # with a log link, steps are near 1 however far off
            tolerance = min(tolerance, STEP_TOLERANCE)
        for loss in (*hypothesis.warmup_losses, hypothesis.loss):
            smoothed = replace(hypothesis, loss=loss)
            parameters = minimize_objective(context, smoothed, parameters, tolerance, radius)
            if parameters is None:
                return None
        if has_link and _is_saturated(context, hypothesis, parameters):
            return None
    transform = hypothesis.output_transform
    return transform(parameters) if transform else parameters


def _is_saturated(context: SearchContext, hypothesis: Hypothesis, parameters: Array) -> bool:
    """Return True if the objective is flat in some direction, as on separable rows.

    Any answer is stationary there, so a match would mean nothing.
    """
    if hypothesis.penalty or hypothesis.data.design is not context.data.design:
        return False
    whitening = context.compute_whitening_matrix(~hypothesis.fixed_mask)
    hessian = context.compute_hessian(hypothesis.data, hypothesis.loss, parameters)
    curvatures = np.linalg.eigvalsh(whitening @ hessian @ whitening.T)
    return not curvatures.min(initial=1.0) > MIN_RELATIVE_CURVATURE


def compute_newton_step(
    context: SearchContext, hypothesis: Hypothesis, parameters: Array
) -> tuple[Array, float] | None:
    """Return the proximal Newton step d from `parameters` and dᵀHd, or None if it fails."""
    l1, l2 = (context.compute_penalty_diagonal(hypothesis, power) for power in (1, 2))
    gradient = context.compute_gradient(hypothesis.data, hypothesis.loss, parameters)[0]
    hessian = context.compute_hessian(hypothesis.data, hypothesis.loss, parameters)
    basis = np.eye(context.parameter_count)  # the centred coordinates are better conditioned
    if l1[0] or l2[0] or hypothesis.fixed_mask[0] or hypothesis.nonnegative_mask[0]:
        basis, parameters = context.centering_matrix, context.uncentering_matrix @ parameters
        gradient, hessian = gradient @ basis, basis.T @ hessian @ basis
    gradient, hessian = gradient + l2 * parameters, hessian + np.diag(l2)
    change = _solve_quadratic(context, hypothesis, hessian, gradient, l1, parameters)
    if change is None or not np.isfinite(change).all():
        return None
    return basis @ change, abs(change @ hessian @ change)


def minimize_objective(
    context: SearchContext,
    hypothesis: Hypothesis,
    start: Array,
    step_tolerance: float,
    radius: float = np.inf,
) -> Array | None:
    """Minimise by proximal Newton steps. Return None on moving more than `radius` from `start`."""
    l1, l2 = (context.compute_penalty_diagonal(hypothesis, power) for power in (1, 2))
    data, loss, parameters = hypothesis.data, hypothesis.loss, start
    for _ in range(MAX_NEWTON_STEPS):
        if (newton_step := compute_newton_step(context, hypothesis, parameters)) is None:
            return None
        step, decrement = newton_step
        is_quadratic = loss is differentiate_squared
        if is_quadratic or compute_norm(context.project_identifiable(step)) <= step_tolerance:
            return np.asarray(parameters + step)
        # Halve the step until the directional derivative at its end is no longer positive.
        eta, eta_step = data.design @ parameters + data.offset, data.design @ step
        row_shares, length = eta_step * data.weights / data.weights.sum(), 1.0
        values, change = context.uncentering_matrix @ parameters, context.uncentering_matrix @ step
        while length > MIN_STEP_LENGTH:
            context.spend_work(20 * context.row_count + 30_000)
            moved = values + length * change
            slope = loss(eta + length * eta_step, data.y)[0] @ row_shares
            slope += (l2 * moved + l1 * np.sign(moved)) @ change
            if slope <= MAX_OVERSHOOT * decrement * length:
                break
            length /= 2
        parameters = parameters + length * step
        if not compute_norm(context.project_identifiable(parameters - start)) <= radius:
            return None
    return None


def _solve_quadratic(
    context: SearchContext,
    hypothesis: Hypothesis,
    hessian: Array,
    gradient: Array,
    l1: Array,
    start: Array,
) -> Array | None:
    """Return the d that minimises gradientᵀd + dᵀ hessian d / 2 + l1ᵀ|start + d|.

    It uses the primal-dual active-set method, and returns None if that cycles.
    """
    has_kink = ((l1 > 0) | hypothesis.nonnegative_mask) & ~hypothesis.fixed_mask
    diagonal = hessian.diagonal()
    damped = hessian + np.diag(DAMPING * np.where(diagonal > 0, diagonal, 1.0))
    change, previous_signs = np.zeros(len(start)), None
    for _ in range(MAX_ACTIVE_SET_UPDATES):
        score = diagonal * (start + change) - gradient - hessian @ change
        signs = np.sign(score) * (np.abs(score) > l1) * has_kink
        signs[hypothesis.nonnegative_mask & (signs < 0)] = 0
        if previous_signs is not None and (signs == previous_signs).all():
            return change
        context.spend_work(100_000 + len(start) ** 3 / 20 + 20 * len(start) ** 2)
        is_zero, previous_signs = has_kink & (signs == 0), signs
        is_active = ~(is_zero | hypothesis.fixed_mask)
        change = np.where(is_zero, -start, 0.0)
        right_side = -(gradient + hessian @ change + l1 * signs)[is_active]
        change[is_active] = np.linalg.solve(damped[is_active][:, is_active], right_side)
    return None
