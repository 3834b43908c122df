"""Fixes and stopping rules in the libraries, selected by `Fit.estimator` and `Fit.parameters`."""

from typing import NamedTuple

from regbench.penalties import Penalty, convert_from_parameters
from regbench.protocol import Fit
from regbench.results.cause_kinds import CauseKind

FROZEN_ZERO_REMEDY = "Let the solver revisit zero coefficients until the KKT conditions hold."
_COORDINATE_DESCENT_METHODS = [f"statsmodels.{n}.fit_regularized" for n in ("OLS", "WLS", "GLM")]
LIBRARY_REMEDIES = {
    (CauseKind.SHRUNK, "sklearn.SGDRegressor"): "Pass penalty=None to SGDRegressor.",
    **{
        (CauseKind.LABELS_FLIPPED, f"sas.{name}"): (
            "By default, SAS models the lower level. Add the DESCENDING or EVENT= option."
        )
        for name in ("LOGISTIC", "GENMOD")
    },
    **{
        (CauseKind.WRONG_ZEROS, name): "Pass zero_tol=0 to fit_regularized."
        for name in _COORDINATE_DESCENT_METHODS
    },
}


class IterativeSolver(NamedTuple):
    remedy: str  # for stopping before the optimum
    default_tolerance: float = 0.0  # of its `tol` parameter; 0 if the rule is not known
    bounds_gradient: bool = False  # if False, `tol` is taken to bound the relative excess loss
    is_stochastic: bool = False  # if True, it can diverge, and its `tol` bounds no error
    tolerance_exponent: float = 1.0  # above 1 if `tol` bounds a residual, whose square is the loss


_TIGHT_STOPPING = IterativeSolver("Pass tol=1e-12 and max_iter=100000.", 1e-4)
_SKLEARN_NEWTON = IterativeSolver('Pass solver="newton-cholesky" and tol=1e-12.', 1e-4, True)
_SGD = IterativeSolver(
    "Use Ridge, Lasso or LogisticRegression, whose gradients have no noise.", 1e-3, False, True
)
_SOLVERS = {  # by estimator, without "CV", or by library
    "sklearn.Lasso": _TIGHT_STOPPING,
    "sklearn.ElasticNet": _TIGHT_STOPPING,
    "sklearn.LogisticRegression": _SKLEARN_NEWTON,
    "sklearn.PoissonRegressor": _SKLEARN_NEWTON,
    "sklearn.GammaRegressor": _SKLEARN_NEWTON,
    "sklearn.TweedieRegressor": _SKLEARN_NEWTON,
    "sklearn.SGDRegressor": _SGD,
    "sklearn.SGDClassifier": _SGD,
    "statsmodels.Poisson": IterativeSolver(
        "Use GLM with the Poisson family, which has better starting values."
    ),
    **dict.fromkeys(
        ("statsmodels.Logit", "statsmodels.Probit", "statsmodels.NegativeBinomial"),
        IterativeSolver('Pass method="newton" and maxiter=100 to fit.'),
    ),
    "statsmodels.GLM": IterativeSolver('Pass method="IRLS" and maxiter=1000 to fit.'),
    "glum": IterativeSolver("Pass gradient_tol=1e-12 and max_iter=1000.", 1e-4),
    "skglm": _TIGHT_STOPPING,
}
_UNPENALIZED_ESTIMATORS = ["sklearn.LinearRegression", "statsmodels.OLS", "statsmodels.WLS"]
_UNPENALIZED_ESTIMATORS += [name for name in _SOLVERS if name.startswith("statsmodels.")]
_ITERATIVE_RIDGE_SOLVERS = ("lsqr", "sparse_cg", "sag", "saga", "lbfgs")


def read_declared_penalty(fit: Fit) -> Penalty | None:
    """Return the penalty that the estimator's parameters set, or None if they do not set one."""
    if fit.estimator in _UNPENALIZED_ESTIMATORS:
        return Penalty()
    is_selected = fit.estimator.endswith(("CV", "IC")) or "alpha_search" in fit.parameters
    return None if is_selected else convert_from_parameters(fit.estimator, fit.parameters)


def get_library_remedy(fit: Fit, kind: CauseKind, default: str) -> str:
    """Return the fix for `kind` in the library that ran, or `default`."""
    return LIBRARY_REMEDIES.get((kind, fit.estimator), default)


def find_iterative_solver(fit: Fit, is_sparse: bool = False) -> IterativeSolver | None:
    """Return the solver that produced `fit`, or None if it is direct or unknown.

    `is_sparse` is for a sparse design, on which scikit-learn avoids direct solvers.
    """
    name, algorithm = fit.estimator.removesuffix("CV"), fit.parameters.get("solver")
    if is_sparse and name in ("sklearn.Ridge", "sklearn.LinearRegression"):
        default_tolerance = 1e-4 if name == "sklearn.Ridge" else 1e-6
        krylov = IterativeSolver("Pass tol=1e-14.", default_tolerance, tolerance_exponent=1.5)
        return None if algorithm in ("cholesky", "svd") else krylov
    if name == "sklearn.Ridge" and algorithm in _ITERATIVE_RIDGE_SOLVERS:
        return IterativeSolver('Pass solver="cholesky".', 1e-4)
    if name.endswith(".fit_regularized"):
        keyword = "cnvrg_tol" if name in _COORDINATE_DESCENT_METHODS else "acc"
        return IterativeSolver(f"Pass {keyword}=1e-12 and maxiter=10000 to fit_regularized.")
    solver = _SOLVERS.get(name) or _SOLVERS.get(name.partition(".")[0])
    if solver is _SKLEARN_NEWTON:
        remedy = solver.remedy + " Pass max_iter=1000 too." * ("max_iter" in fit.parameters)
        remedy = remedy.replace("cholesky", "cg") if is_sparse else remedy
        has_l1 = fit.parameters.get("l1_ratio") or fit.parameters.get("penalty") == "l1"
        if has_l1 or algorithm == "newton-cholesky":  # that solver takes no L1 penalty
            remedy = _TIGHT_STOPPING.remedy
        remedy = _find_scaling_remedy(fit) or remedy
        return solver._replace(remedy=remedy, bounds_gradient=algorithm not in ("sag", "saga"))
    return solver


def _find_scaling_remedy(fit: Fit) -> str | None:
    """Return the fix for scikit-learn's Newton solver if no setting would help it."""
    if any("ill-conditioned Hessian" in warning for warning in fit.warnings):
        return "Its Hessian is singular to within rounding: standardise the columns."
    if fit.parameters.get("solver") == "newton-cholesky" and fit.parameters.get("tol", 1) <= 1e-12:
        return "Its tolerance is already tight: standardise the columns."
    return None


def get_convergence_remedy(fit: Fit, dtype: str, default: str = "", is_sparse: bool = False) -> str:
    """Return the fix for a solver that stopped before the optimum."""
    if solver := find_iterative_solver(fit, is_sparse):
        # scikit-learn's Newton solver falls back to L-BFGS if it cannot factorise the Hessian.
        may_be_singular = dtype == "float32" and solver.bounds_gradient and not is_sparse
        if may_be_singular and not _find_scaling_remedy(fit):
            return f"{solver.remedy} In float32, the columns must also be standardised."
        return solver.remedy
    if fit.standardized:
        return default or "Allow more steps, or use Newton's method."
    return default or "Standardise the columns, or allow more steps."
