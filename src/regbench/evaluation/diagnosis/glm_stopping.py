"""Early stopping in scikit-learn's GLM solvers, whose L-BFGS path the search does not simulate."""

from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.cause import Cause, Experiment
from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.remedies import (
    SKLEARN_GLM_ESTIMATORS,
    get_glm_convergence_remedy,
    mentions_call,
)
from regbench.results.cause_kinds import CauseKind

SKLEARN_DEFAULT_TOLERANCE = 1e-4


def diagnose_default_tolerance(
    context: SearchContext, experiment: Experiment | None
) -> Cause | None:
    """Detect a scikit-learn GLM that stopped at the default `tol`, or stalled on column scales."""
    fit = context.fit
    is_sklearn = any(mentions_call(fit, name) for name in SKLEARN_GLM_ESTIMATORS)
    if not is_sklearn or mentions_call(fit, "tol="):
        return None
    gradient_norm = _compute_gradient_norm(context)
    if gradient_norm <= SKLEARN_DEFAULT_TOLERANCE:
        text = (
            f"The solver stopped before the optimum: its gradient, {gradient_norm:.2g}, meets "
            f"scikit-learn's default tol={SKLEARN_DEFAULT_TOLERANCE}."
        )
    elif experiment and _is_accurate_when_standardized(context, experiment):
        text = (
            f"The solver stopped with a gradient of {gradient_norm:.2g}. In an experiment on the "
            "standardised columns, it came over 100 times closer to the optimum."
        )
    else:
        return None
    return Cause(CauseKind.NOT_CONVERGED, f"{text} {get_glm_convergence_remedy(fit)}")


def _is_accurate_when_standardized(context: SearchContext, experiment: Experiment) -> bool:
    problem = context.problem
    if problem.model.alpha or not problem.intercept:  # standardising would change the objective
        return False
    fit = experiment(replace(problem, X=np.ascontiguousarray(context.data.design[:, 1:])))
    if fit is None:
        return False
    error_norm = compute_norm(np.append(fit.intercept, fit.coef) - context.exact)
    return error_norm < 0.01 * compute_norm(context.answer - context.exact)


def _compute_gradient_norm(context: SearchContext) -> float:
    """Return the max norm of the mean objective's gradient in the unstandardised parameters."""
    objective, data = context.correct_hypothesis, context.data
    context.reset_budget()
    gradient = context.compute_gradient(data, objective.loss, context.answer)[0]
    gradient = gradient + context.compute_penalty_diagonal(objective, 2) * context.answer
    coef_gradient = context.mean * gradient[0] + context.scale * gradient[1:]
    norm = np.abs(np.append(gradient[0] * context.problem.intercept, coef_gradient)).max()
    # scikit-learn takes a Poisson offset as the weight exp(offset), and divides by the total.
    return float(norm * context.total_weight / (data.weights * np.exp(data.offset)).sum())
