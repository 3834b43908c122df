"""Read the objective and the covariance type that a statsmodels result declares."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from regbench.families import find_family
from regbench.fitted.declarations import DeclaredFamily, ModelDeclaration, convert_variance_power
from regbench.fitted.frameworks import count_statsmodels_coefficients
from regbench.fitted.identification import get_statsmodels_class_name, is_regularized
from regbench.penalties import Penalty

STATSMODELS_FAMILIES = {  # a GLM names its own
    "OLS": ("gaussian", None),
    "WLS": ("gaussian", None),
    "Logit": ("binomial", None),
    "Probit": ("binomial", "probit"),
    "Poisson": ("poisson", None),
    "NegativeBinomial": ("negative-binomial", None),
    "MNLogit": ("multinomial", None),
}
_LINK_BY_POWER = {1: "identity", -1: "inverse"}


def read_statsmodels_declaration(result: Any) -> ModelDeclaration:
    model, name = result.model, get_statsmodels_class_name(result.model)
    unsupported = f"{name}.fit_constrained" if hasattr(result, "constraints") else None
    if np.ndim(result.params) > 1:
        unsupported = f"{name} with several targets"
    family, link, parameter = _get_statsmodels_family(model)
    if name not in (*STATSMODELS_FAMILIES, "GLM", "NegativeBinomialP"):
        return ModelDeclaration(family, link, unsupported=name)
    if (power := getattr(model, "parameterization", 2)) != 2:
        unsupported = f"{name} with p={power}"
    if getattr(model, "loglike_method", None) == "nb1":
        unsupported = f"{name} with loglike_method=nb1"
    penalty: Penalty | None = Penalty()
    constant_alpha = 0.0
    if is_regularized(result):  # only a discrete model records its alpha, which is for the L1 norm
        penalty = None
        if (alpha := getattr(result, "mle_settings", {}).get("alpha")) is not None:
            alphas = np.broadcast_to(alpha, np.shape(result.params)).ravel()
            alphas, extra = np.split(alphas, [count_statsmodels_coefficients(result)])
            is_constant = np.arange(len(alphas)) == model.data.const_idx
            penalty = Penalty(float(alphas[~is_constant].max(initial=0)), 1.0)
            constant_alpha = float(alphas[is_constant].sum())
            if extra.any() or (alphas[~is_constant] != penalty.alpha).any():
                unsupported = f"{name} with an alpha for each parameter"
    # patsy codes a categorical target as two columns; the first holds the successes.
    target = model.endog_names if hasattr(model, "family") else None
    level = re.search(r"\[(.*)\]$", str(target[0])) if isinstance(target, list) else None
    vectors = {k: v for k, v in vars(model).items() if isinstance(v, np.ndarray) and v.ndim == 1}
    # A GLM has `weights` too, but they are its working weights. `exposure` holds its logarithm.
    weight_names = ("var_weights", "freq_weights", "n_trials") if name == "GLM" else ("weights",)
    default = np.nan if name == "WLS" else 1  # NaN if `remove_data` deleted them
    weights = math.prod(vectors.get(key, default) for key in weight_names)
    # A discrete model keeps a Series or a scalar as it was given.
    offsets = (vars(model).get(key) for key in ("offset", "exposure"))
    offset = sum(np.asarray(values, float) for values in offsets if values is not None)
    offset = offset if model.endog is None else np.broadcast_to(offset, len(model.endog))
    row_values = {"weights": (weights, 1), "offset": (offset, 0)}
    formula = getattr(model, "formula", None)
    if formula and isinstance(target, list) and not level:  # successes + failures
        formula = f"I({target[0]} / ({' + '.join(target)})) ~{str(formula).partition('~')[2]}"
    terms = getattr(model.data, "orig_exog", None)
    status = getattr(result, "mle_retvals", None) or {}
    return ModelDeclaration(
        family,
        link,
        family_parameter=parameter,
        intercept_penalty=constant_alpha / penalty.alpha if penalty else constant_alpha,
        cov_type=get_statsmodels_cov_type(result),
        positive_class=level[1] if level else None,
        penalty=penalty,
        intercept=bool(model.k_constant),
        row_values={k: np.asarray(v) for k, (v, unit) in row_values.items() if np.any(v != unit)},
        formula=formula and re.sub(r"""\bQ\((['"])(.*?)\1\)""", r"`\2`", str(formula)),
        target_mean=None if model.endog is None else float(np.mean(model.endog)),
        named_terms=terms if hasattr(terms, "columns") else None,
        converged=bool(status.get("converged", getattr(result, "converged", True))),
        is_direct=name in ("OLS", "WLS") and not is_regularized(result),
        row_count=None if model.endog is None else len(model.endog) - int(np.sum(weights == 0)),
        unsupported=unsupported,
        estimator=result,
    )


def _get_statsmodels_family(model: Any) -> DeclaredFamily:
    if not (family := getattr(model, "family", None)):
        name = get_statsmodels_class_name(model).replace("BinomialP", "Binomial")
        is_geometric = getattr(model, "loglike_method", None) == "geometric"
        declared_name, declared_link = STATSMODELS_FAMILIES.get(name, (None, None))
        return declared_name, declared_link, 1.0 if is_geometric else None
    name, link = type(family).__name__.lower(), type(family.link).__name__.lower()
    if (power := getattr(family.link, "power", None)) is not None:
        link = _LINK_BY_POWER.get(power, f"power({power:g})")
    if name == "tweedie":
        return convert_variance_power(family.var_power, link)
    if name == "negativebinomial":
        return "negative-binomial", link, 1 / float(family.alpha)
    return name, link, None


def get_statsmodels_cov_type(result: Any) -> str | None:
    """Return the type of `result.cov_params()`, which can differ from `result.cov_type`."""
    model, cov_type = result.model, getattr(result, "cov_type", None)
    if not cov_type:
        return None
    frequencies = getattr(model, "freq_weights", None)  # None after `remove_data`
    if frequencies is not None and np.any(frequencies != 1):
        return f"{cov_type} with frequency weights"
    if any(np.any(getattr(model, name, 1) == 0) for name in ("weights", "var_weights")):
        return f"{cov_type} counting the rows of weight zero"
    if cov_type.upper().startswith("HC"):  # only linear models implement HC1 to HC3
        return str(cov_type.upper()) if "cov_HC0" in dir(result) else "HC0"
    family = find_family(*_get_statsmodels_family(model)[:2])
    if family is None or family.is_least_squares or cov_type != "nonrobust":
        return str(cov_type)
    if not family.has_dispersion:
        return "nonrobust" if result.scale == 1 else "quasi-likelihood"
    scale = str(getattr(model, "scaletype", None) or "X2")
    return "nonrobust" if scale.upper() == "X2" else f"nonrobust with scale={scale}"
