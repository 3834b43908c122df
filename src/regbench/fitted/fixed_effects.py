"""Read the results of pyfixest's `feols` and `fepois`, and of linearmodels' `PanelOLS`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from regbench.errors import InputError
from regbench.fitted import frameworks
from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.term_mapping import TermMapping
from regbench.protocol import Fit

INTERCEPT = "Intercept"
_OTHER_FACTOR = " with another small-sample factor"
_COV_TYPES = {  # by the libraries' names, in lower case
    **dict.fromkeys(("iid", "unadjusted"), "nonrobust"),
    **dict.fromkeys(("hetero", "robust", "heteroskedasticity-robust"), "HC1"),
    **dict.fromkeys(("crv1", "clustered"), "cluster"),
}
_PYFIXEST_FAMILIES = {"feols": "gaussian", "fepois": "poisson"}


@dataclass(frozen=True)
class EffectsResult:
    declaration: ModelDeclaration  # its formula has no effects, and may have only the target
    estimates: Any  # a Series by term, with 0 for a term that the library dropped
    covariance: Any  # a DataFrame by term
    options: dict[str, Any]  # the columns for `absorb`, `cluster`, `weights` and `offset`
    columns: Any  # a DataFrame of the fitted rows' terms and options; None if they were not kept
    r2: float
    r2_centred: bool = True

    def convert_fit(self, mapping: TermMapping, has_intercept: bool) -> Fit:
        """Return the answer for the problem's terms. `mapping` is for those of `estimates`."""
        names, matrix = self.estimates.index, mapping.matrix[0 if has_intercept else 1 :]
        covariance = self.covariance.reindex(index=names, columns=names, fill_value=0.0)
        variances = ((matrix @ covariance.to_numpy()) * matrix).sum(axis=1)
        intercept, *coef = mapping.convert_estimates(self.estimates.to_numpy())
        stderr = np.sqrt(np.where(variances > 0, variances, np.nan))
        r2 = None if np.isnan(self.r2) else float(self.r2)
        return Fit(intercept, np.array(coef), r2=r2, r2_centred=self.r2_centred, stderr=stderr)


def convert_cov_type(label: str, family_name: str | None, has_effects: bool) -> str:
    """Name the type that fixest calls `label`. Only with effects are all its factors accepted."""
    cov_type = _COV_TYPES.get(label.lower(), label)
    is_scaled = cov_type in ("HC2", "HC3") or (cov_type, family_name) == ("nonrobust", "poisson")
    return cov_type + _OTHER_FACTOR * (is_scaled and not has_effects)


def is_effects_result(model: Any) -> bool:
    return frameworks.inherits_from(model, "pyfixest", "linearmodels") and hasattr(model, "model")


def get_estimator_name(result: Any) -> str:
    if frameworks.inherits_from(result, "linearmodels"):
        return type(result.model).__name__
    return "feols with instruments" if result.model.is_iv else str(result.model.method)


def read_effects_result(result: Any) -> EffectsResult:
    """Raises `InputError` for an estimator whose objective has no reference."""
    name = get_estimator_name(result)
    if name == "PanelOLS":
        return _read_panel_ols(result)
    if name in _PYFIXEST_FAMILIES and result.model.parsed_formula.has_varying_slopes:
        name += " with varying slopes"
    if name not in _PYFIXEST_FAMILIES:
        raise InputError(f"the objective of {name} has no reference")
    return _read_pyfixest(result)


def _read_pyfixest(result: Any) -> EffectsResult:
    import pandas as pd

    settings, inference, estimates = result.options, result.variance_covariance, result.coef()
    label, ssc = inference.spec.vcov_type_detail, settings.ssc
    effects, clusters = list(result.model.fixed_effects or ()), inference.spec.clustervar or ()
    family = _PYFIXEST_FAMILIES[result.model.method]
    cov_type = convert_cov_type(label, family, bool(effects))
    uses_smaller_count = len(clusters) > 1 and ssc.G_df == "min" and not effects
    if settings.weights and settings.weights_type == "fweights":
        cov_type += " with frequency weights"
    elif cov_type == "HC1" and not ssc.k_adj:
        cov_type = "HC0"
    elif not (ssc.k_adj and ssc.G_adj) or ssc.k_fixef == "none" or uses_smaller_count:
        cov_type = cov_type.removesuffix(_OTHER_FACTOR) + _OTHER_FACTOR
    options = {"absorb": effects, "cluster": list(clusters)}
    options.update(weights=settings.weights, offset=settings.offset)
    columns = named_terms = target_mean = None
    if settings.store_data and not settings.lean:
        matrix = result.model_matrix
        named_terms, target_mean = matrix.independent, float(np.mean(matrix.dependent.to_numpy()))
        roles = [matrix.fixed_effects, matrix.weights, matrix.offset]
        names = [effects, [settings.weights], [settings.offset]]
        frames = [f.set_axis(labels, axis=1) for f, labels in zip(roles, names) if f is not None]
        columns = pd.concat([matrix.independent, *frames], axis=1)
        columns = columns.reindex(range(len(columns) + len(matrix.dropped_row_index)))
    declaration = ModelDeclaration(
        family,
        cov_type=cov_type,
        intercept=INTERCEPT in estimates.index,
        formula=str(result.model.parsed_formula).rsplit(" | ", bool(effects))[0],
        target_mean=target_mean,
        named_terms=named_terms,
        row_count=None if named_terms is None else len(named_terms),
    )
    covariance = pd.DataFrame(inference.vcov, estimates.index, estimates.index)
    terms = [*estimates.index, *result.collinearity.dropped_coef_names]
    order = np.argsort(np.argsort(result.collinearity.mask, kind="stable"))  # as in the formula
    estimates = estimates.reindex(terms, fill_value=0.0).iloc[order]
    return EffectsResult(declaration, estimates, covariance, options, columns, result.fitstat.r2)


def _read_panel_ols(result: Any) -> EffectsResult:
    """linearmodels has no public attribute for the other effects or for the clusters."""
    model, estimator = result.model, result._deferred_cov.__self__
    columns = model.exog.dataframe.copy()
    constants = dict.fromkeys(columns.columns[(columns == 1).all()], INTERCEPT)
    index, effects = columns.index, {}
    for level, is_absorbed in enumerate([model.entity_effects, model.time_effects]):
        name = index.names[level] or ("(entity)", "(time)")[level]
        effects.update({name: index.codes[level]} if is_absorbed else {})
    if model.other_effects:
        effects.update({k: v.to_numpy() for k, v in model._other_effect_cats.dataframe.items()})
    codes = np.reshape(getattr(estimator, "_clusters", []), (len(index), -1))
    clusters = {f"(cluster {number})": column for number, column in enumerate(codes.T, 1)}
    columns["(weights)"] = weights = model.weights.values2d.ravel()
    options: dict[str, Any] = {"absorb": list(effects), "cluster": list(clusters)}
    options["weights"] = "(weights)" if np.ptp(weights) else None
    cov_type = _COV_TYPES.get(estimator.name.lower(), estimator.name)
    if not estimator._debiased or (clusters and not (effects or estimator._group_debias)):
        cov_type += _OTHER_FACTOR
    target = model.formula.partition("~")[0] if model.formula else f"`{model.dependent.vars[0]}`"
    declaration = ModelDeclaration(
        "gaussian",
        target_mean=float(model.dependent.values2d.mean()),
        named_terms=model.exog.dataframe,
        row_count=len(index),
        cov_type=cov_type,
        intercept=bool(constants),
        formula=f"{target}~",
    )
    return EffectsResult(
        declaration,
        result.params.rename(constants),
        result.cov.rename(index=constants, columns=constants),
        options,
        columns.assign(**effects, **clusters),
        result.rsquared,
        r2_centred=bool(effects or model.has_constant),
    )
