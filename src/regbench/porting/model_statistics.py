"""Read the t, p and F statistics and the adjusted R² that a statsmodels result reports."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from regbench.evaluation.rounding import PrintedRounding, PrintedStatistic, StatisticKind
from regbench.fitted.prediction_methods import ExtractionContext, map_statsmodels_parameters
from regbench.fitted.statsmodels_results import get_statsmodels_cov_type
from regbench.protocol import Array, Fit

_TERM_ATTRIBUTES = {"tvalues": StatisticKind.T, "pvalues": StatisticKind.P}
_MODEL_ATTRIBUTES = {
    "rsquared_adj": StatisticKind.ADJUSTED_R2,
    "fvalue": StatisticKind.F,
    "f_pvalue": StatisticKind.F_P,
}
_UNJUDGED_ATTRIBUTES = {
    "prsquared": "pseudo-R²",
    "pseudo_rsquared": "pseudo-R²",
    "deviance": "deviance",
    "conf_int": "confidence intervals",
    "llf": "log-likelihood",
    "llr": "likelihood-ratio test",
    "aic": "AIC",
    "bic": "BIC",
}


def read_statistics(
    result: Any, fit: Fit, context: ExtractionContext, is_negated: bool
) -> tuple[PrintedRounding | None, list[str]]:
    """Return the statistics to judge, as a table with no rounding, and the names of the others.

    They are judged only with `fit.stderr`, from which they derive. `is_negated` is True if `fit`
    has the opposite signs to `result.params`.
    """
    attributes = set(dir(result))
    unjudged = [label for name, label in _UNJUDGED_ATTRIBUTES.items() if name in attributes]
    unjudged += ["the standard error of alpha"] * (fit.theta is not None)
    kinds = {n: k for n, k in (_TERM_ATTRIBUTES | _MODEL_ATTRIBUTES).items() if n in attributes}
    has_requested_type = get_statsmodels_cov_type(result) == context.cov_type
    if fit.stderr is None and has_requested_type:  # another parametrisation, or `remove_data`
        unjudged.insert(0, "standard errors")
    if fit.stderr is None or not (has_requested_type and np.isfinite(fit.stderr).all()):
        return None, [*(kind.label for kind in kinds.values()), *unjudged]
    matrix = map_statsmodels_parameters(result, context).matrix
    factors = matrix[0 if context.structure.has_intercept else 1 :] * (-1 if is_negated else 1)
    # A test of a sum of estimates, as after a change of baseline, is not among those reported.
    indexes = np.flatnonzero(np.count_nonzero(factors, axis=1) == 1)
    sources = np.abs(factors[indexes]).argmax(axis=1)
    statistics = []
    for name, kind in kinds.items():
        values = _get_values(result, name)
        values = values[: matrix.shape[1]]  # without that of a negative binomial's alpha
        reported_count, is_term_test = len(values), name in _TERM_ATTRIBUTES
        if is_term_test and reported_count:
            values = values[sources]
            values *= np.sign(factors[indexes, sources]) if kind == StatisticKind.T else 1
        readable = [
            PrintedStatistic(kind, f"{value:.7g}", value, value, index)
            for value, index in zip(
                values, indexes.tolist() if is_term_test else [None], strict=False
            )
            if np.isfinite(value)
        ]
        statistics += readable
        if len(readable) < max(reported_count, 1):
            unjudged.insert(0, f"{'some ' * bool(readable)}{kind.label}")
    table = PrintedRounding(
        coef=np.zeros(len(factors)),
        statistics=tuple(statistics),
        distribution="t" if result.use_t else "z",
        has_intercept=result.model.data.const_idx is not None,
    )
    return table, unjudged


def _get_values(result: Any, name: str) -> Array:
    """Return the attribute `name` as a vector, which is empty if statsmodels cannot compute it."""
    with suppress(AttributeError, TypeError, ValueError), warnings.catch_warnings(action="ignore"):
        return np.array(getattr(result, name), float).ravel()
    return np.empty(0)
