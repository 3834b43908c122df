"""Read the objective and the covariance type that a statsmodels result declares."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from regbench.families import find_family
from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.identification import get_statsmodels_class_name, is_regularized
from regbench.penalties import Penalty

STATSMODELS_FAMILIES = {  # a GLM names its own
    "OLS": ("gaussian", None),
    "WLS": ("gaussian", None),
    "Logit": ("binomial", None),
    "Probit": ("binomial", "probit"),
    "Poisson": ("poisson", None),
    "NegativeBinomial": ("negativebinomial", None),
    "MNLogit": ("multinomial", None),
}


def read_statsmodels_declaration(result: Any) -> ModelDeclaration:
    model, name = result.model, get_statsmodels_class_name(result.model)
    unsupported = f"{name}.fit_constrained" if hasattr(result, "constraints") else None
    if np.ndim(result.params) > 1:
        unsupported = f"{name} with several targets"
    if name not in (*STATSMODELS_FAMILIES, "GLM"):
        return ModelDeclaration(*_get_statsmodels_family(model), unsupported=name)
    penalty: Penalty | None = Penalty()
    if is_regularized(result):  # only a discrete model records its alpha, which is for the L1 norm
        alpha = getattr(result, "mle_settings", {}).get("alpha")
        penalty = None if alpha is None else Penalty(float(np.max(alpha)), 1.0)
    # patsy codes a categorical target as two columns; the first holds the successes.
    target = model.endog_names if hasattr(model, "family") else None
    level = re.search(r"\[(.*)\]$", str(target[0])) if isinstance(target, list) else None
    vectors = {k: v for k, v in vars(model).items() if isinstance(v, np.ndarray) and v.ndim == 1}
    # A GLM has `weights` too, but they are its working weights. `exposure` holds its logarithm.
    weight_names = ("var_weights", "freq_weights") if name == "GLM" else ("weights",)
    default = np.nan if name == "WLS" else 1  # NaN if `remove_data` deleted them
    weights = math.prod(vectors.get(key, default) for key in weight_names)
    offset = sum(vectors.get(key, 0) for key in ("offset", "exposure"))
    row_values = {"weights": (weights, 1), "offset": (offset, 0)}
    formula = getattr(model, "formula", None)
    status = getattr(result, "mle_retvals", None) or {}
    return ModelDeclaration(
        *_get_statsmodels_family(model),
        cov_type=get_statsmodels_cov_type(result),
        positive_class=level[1] if level else None,
        penalty=penalty,
        intercept=bool(model.k_constant),
        row_values={k: np.asarray(v) for k, (v, unit) in row_values.items() if np.any(v != unit)},
        formula=formula and re.sub(r"""\bQ\((['"])(.*?)\1\)""", r"`\2`", str(formula)),
        converged=bool(status.get("converged", getattr(result, "converged", True))),
        is_direct=name in ("OLS", "WLS") and not is_regularized(result),
        row_count=None if model.endog is None else len(model.endog) - int(np.sum(weights == 0)),
        unsupported=unsupported,
        estimator=result,
    )


def _get_statsmodels_family(model: Any) -> tuple[str | None, str | None]:
    if family := getattr(model, "family", None):
        return type(family).__name__.lower(), type(family.link).__name__.lower()
    return STATSMODELS_FAMILIES.get(get_statsmodels_class_name(model), (None, None))


def get_statsmodels_cov_type(result: Any) -> str | None:
    """Return the type of `result.cov_params()`, which can differ from `result.cov_type`."""
    model, cov_type = result.model, getattr(result, "cov_type", None)
    if not cov_type:
        return None
    frequencies = getattr(model, "freq_weights", None)  # None after `remove_data`
    if frequencies is not None and np.any(frequencies > 1):
        return f"{cov_type} with frequency weights"
    if any(np.any(getattr(model, name, 1) == 0) for name in ("weights", "var_weights")):
        return f"{cov_type} counting the rows of weight zero"
    if cov_type.upper().startswith("HC"):  # only linear models implement HC1 to HC3
        return str(cov_type.upper()) if "cov_HC0" in dir(result) else "HC0"
    family = find_family(*_get_statsmodels_family(model))
    has_unit_scale = family is not None and not family.has_dispersion
    is_scaled = has_unit_scale and cov_type == "nonrobust" and result.scale != 1
    return "quasi-likelihood" if is_scaled else str(cov_type)
