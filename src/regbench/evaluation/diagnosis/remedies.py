"""One-argument fixes in the libraries that a fit's `method` and `translation` name."""

from regbench.protocol import Fit
from regbench.results.cause_kinds import CauseKind

FROZEN_ZERO_REMEDY = "Let the solver revisit zero coefficients until the KKT conditions hold."
SKLEARN_GLM_ESTIMATORS = ("LogisticRegression", "PoissonRegressor")
# By kind of cause: a name in the call that ran, and the fix for that call.
LIBRARY_REMEDIES: dict[CauseKind, tuple[tuple[str, str], ...]] = {
    CauseKind.WRONG_ZEROS: (("fit_regularized", "Pass zero_tol=0 to fit_regularized."),),
    CauseKind.CONSTRAINED: (("positive=True", "Pass positive=False."),),
    CauseKind.SHRUNK: (("SGDRegressor", "Pass penalty=None to SGDRegressor."),),
    CauseKind.NOT_CONVERGED: (
        ("Lasso", "Pass a smaller tol and a larger max_iter to Lasso."),
        ("ElasticNet", "Pass a smaller tol and a larger max_iter to ElasticNet."),
    ),
}


def mentions_call(fit: Fit, name: str) -> bool:
    """Return True if the description of the call that ran contains `name`."""
    return name in f"{fit.method} {fit.translation}"


def get_library_remedy(fit: Fit, kind: CauseKind, default: str) -> str:
    """Return the fix for `kind` in the library that ran, or `default`."""
    remedies = LIBRARY_REMEDIES.get(kind, ())
    return next((remedy for name, remedy in remedies if mentions_call(fit, name)), default)


def get_glm_convergence_remedy(fit: Fit) -> str:
    """Return the fix for a logistic or Poisson solver that stopped before the optimum."""
    is_sklearn = any(mentions_call(fit, name) for name in SKLEARN_GLM_ESTIMATORS)
    if is_sklearn and not mentions_call(fit, "newton-cholesky"):
        return 'Pass solver="newton-cholesky" and tol=1e-12.'
    if mentions_call(fit, "Poisson(y, A"):
        return "Use GLM with the Poisson family, which has better starting values."
    if fit.standardized:
        return "Allow more steps, or use Newton's method."
    return "Standardise the columns, or allow more steps."
