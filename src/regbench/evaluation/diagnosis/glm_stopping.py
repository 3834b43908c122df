"""Early stopping in scikit-learn's GLM solvers, whose L-BFGS path the search does not simulate."""

from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.cause import Cause, Experiment
from regbench.evaluation.diagnosis.context import SearchContext, compute_norm, get_raw_parameters
from regbench.evaluation.diagnosis.precision import compute_raw_gradient
from regbench.evaluation.diagnosis.remedies import (
    SKLEARN_GLM_ESTIMATORS,
    get_glm_convergence_remedy,
)
from regbench.results.cause_kinds import CauseKind

SKLEARN_DEFAULT_TOLERANCE = 1e-4
MIN_ERROR_REDUCTION = 100  # on standardised columns, if their scales caused the error


def diagnose_default_tolerance(context: SearchContext) -> Cause | None:
    """Detect a scikit-learn GLM that stopped at the default `tol`, or stalled on column scales."""
    fit = context.fit
    if fit.estimator not in SKLEARN_GLM_ESTIMATORS or "tol" in fit.parameters:
        return None
    context.reset_budget()
    mean_weight = context.data.total_exposure / context.total_weight
    gradient_norm = np.abs(compute_raw_gradient(context)[0]).max() / mean_weight
    if gradient_norm <= SKLEARN_DEFAULT_TOLERANCE:
        text = (
            f"The solver stopped before the optimum: its gradient, {gradient_norm:.2g}, meets "
            f"scikit-learn's default tol={SKLEARN_DEFAULT_TOLERANCE}."
        )
    elif context.experiment and _is_accurate_when_standardized(context, context.experiment):
        text = (
            f"The solver stopped with a gradient of {gradient_norm:.2g}. In an experiment on the "
            f"standardised columns, it came over {MIN_ERROR_REDUCTION} times closer to the optimum."
        )
    else:
        return None
    return Cause(CauseKind.NOT_CONVERGED, f"{text} {get_glm_convergence_remedy(fit)}")


def _is_accurate_when_standardized(context: SearchContext, experiment: Experiment) -> bool:
    problem = context.problem
    if problem.model.penalty or not problem.intercept:  # standardising would change the objective
        return False
    fit = experiment(replace(problem, X=np.ascontiguousarray(context.data.design[:, 1:])))
    if fit is None:
        return False
    error_norm = compute_norm(get_raw_parameters(fit) - context.exact)
    return MIN_ERROR_REDUCTION * error_norm < compute_norm(context.answer - context.exact)
