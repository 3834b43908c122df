"""Disagreements that have been traced to a library at its defaults.

Each is keyed by dataset, backend and precision, and holds the reason and the causes that regbench
may give.
"""

from typing import NamedTuple


class KnownFault(NamedTuple):
    reason: str
    cause_kinds: tuple[str, ...]
    is_portable: bool = True  # False if it depends on the BLAS kernel


_SKLEARN_CUTOFF = KnownFault(
    "LinearRegression truncates singular values of unscaled X at 1e-6", ("cut-off",)
)
_STATSMODELS_CUTOFF = KnownFault(
    "statsmodels truncates singular values of uncentred X at 1e-15", ("cut-off",)
)
_LSTSQ_CUTOFF = KnownFault(
    "lstsq truncates singular values of uncentred X at eps * max(n, p)", ("cut-off",)
)
_MISSED_SINGULARITY = KnownFault(
    "statsmodels' cut-off of 1e-15 is below the rounding error of a zero singular value",
    ("missed-dependency",),
    is_portable=False,
)
_STATSMODELS_FLOAT32 = KnownFault(
    "statsmodels takes the SVD of unscaled, uncentred X, which is too ill-conditioned for float32",
    ("offset", "scale", "collinearity", "standard-errors"),
    is_portable=False,
)
_ZERO_CURVATURE = KnownFault(
    "gradient descent makes no progress where the Hessian's eigenvalue is below eps",
    ("cut-off", "not-converged"),
)
_STEP_LIMIT = KnownFault(
    "at a condition number of 5e6, SGD with momentum exceeds the step limit", ("not-converged",)
)
_CLIPPED_PROBABILITY = KnownFault("statsmodels' GLM clips probabilities at eps", ("other-loss",))
_NEGATIVE_MEAN = KnownFault(
    "statsmodels' IRLS does not keep the mean positive with the inverse link", ("other-loss",)
)

KNOWN_FAULTS = {
    ("mixed-units", "sklearn", "float64"): _SKLEARN_CUTOFF,
    ("near-collinear", "sklearn", "float64"): _SKLEARN_CUTOFF,
    ("near-collinear", "torch", "float64"): _ZERO_CURVATURE,
    ("near-collinear", "tensorflow", "float64"): _ZERO_CURVATURE,
    ("logistic-collinear", "torch", "float64"): _STEP_LIMIT,
    ("logistic-collinear", "tensorflow", "float64"): _STEP_LIMIT,
    ("epoch-seconds", "statsmodels", "float64"): _STATSMODELS_CUTOFF,
    ("epoch-seconds", "numpy-lstsq", "float64"): _LSTSQ_CUTOFF,
    ("dummy-trap", "statsmodels", "float64"): _MISSED_SINGULARITY,
    ("dummy-trap-missed", "statsmodels", "float64"): _MISSED_SINGULARITY,
    ("rounded-total", "statsmodels", "float64"): _MISSED_SINGULARITY,
    ("probit-outlier", "statsmodels", "float64"): _CLIPPED_PROBABILITY,
    ("gamma-inverse-boundary", "statsmodels", "float64"): _NEGATIVE_MEAN,
    ("longley", "statsmodels", "float32"): _STATSMODELS_FLOAT32,
}
