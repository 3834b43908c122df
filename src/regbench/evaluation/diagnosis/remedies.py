"""One-argument fixes in the libraries, selected by `Fit.estimator` and `Fit.parameters`."""

from regbench.protocol import Fit
from regbench.results.cause_kinds import CauseKind

FROZEN_ZERO_REMEDY = "Let the solver revisit zero coefficients until the KKT conditions hold."
SKLEARN_GLM_ESTIMATORS = (
    "sklearn.LogisticRegression",
    "sklearn.LogisticRegressionCV",
    "sklearn.PoissonRegressor",
)
LIBRARY_REMEDIES = {
    (CauseKind.SHRUNK, "sklearn.SGDRegressor"): "Pass penalty=None to SGDRegressor.",
    **{
        (CauseKind.WRONG_ZEROS, f"statsmodels.{name}.fit_regularized"): (
            "Pass zero_tol=0 to fit_regularized."
        )
        for name in ("OLS", "WLS", "GLM")
    },
    **{
        (CauseKind.NOT_CONVERGED, f"sklearn.{name}"): (
            f"Pass a smaller tol and a larger max_iter to {name}."
        )
        for name in ("Lasso", "LassoCV", "ElasticNet", "ElasticNetCV")
    },
}


def get_library_remedy(fit: Fit, kind: CauseKind, default: str) -> str:
    """Return the fix for `kind` in the library that ran, or `default`."""
    return LIBRARY_REMEDIES.get((kind, fit.estimator), default)


def get_glm_convergence_remedy(fit: Fit) -> str:
    """Return the fix for a GLM solver that stopped before the optimum."""
    is_newton = fit.parameters.get("solver") == "newton-cholesky"
    if fit.estimator in SKLEARN_GLM_ESTIMATORS and not is_newton:
        return 'Pass solver="newton-cholesky" and tol=1e-12.'
    if fit.estimator == "statsmodels.Poisson":
        return "Use GLM with the Poisson family, which has better starting values."
    if fit.standardized:
        return "Allow more steps, or use Newton's method."
    return "Standardise the columns, or allow more steps."
