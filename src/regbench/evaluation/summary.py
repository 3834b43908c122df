"""The regression summary, computed from the exact fit and not from any library's answer.

Importing `scipy.stats` would slow every run, so the distributions come from `scipy.special`.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from regbench.evaluation.null_model import compute_null_log_likelihood
from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.glm import GlmReference
from regbench.reference.interface import Reference
from regbench.reference.least_squares import LeastSquaresReference
from regbench.reference.solution import finite_or_none
from regbench.results.statistics import MIN_GROUP_SIZE, Estimate, Summary


@np.errstate(all="ignore")
def compute_summary(
    problem: Problem, reference: Reference, points: bool = False, cov_type: str = "nonrobust"
) -> Summary | None:
    """Return None for a penalised fit, and for a private table whose rows it would determine."""
    row_count, covariance = len(problem.y), reference.factorization.covariance
    if problem.private and not points and row_count <= MIN_GROUP_SIZE:
        return None
    if (stderr := covariance.compute_stderr(cov_type)) is None:
        return None
    degrees_of_freedom = covariance.get_degrees_of_freedom(cov_type)
    slope_rank = reference.factorization.rank - problem.intercept
    rank = min(reference.factorization.rank + problem.absorbed_rank, row_count)
    summary = Summary(
        estimates=_compute_estimates(covariance, stderr, degrees_of_freedom),
        df_model=slope_rank,
        df_resid=row_count - rank,
        cov_type=cov_type,
        cluster_counts=covariance.cluster_counts if cov_type == "cluster" else (),
    )
    if math.isinf(degrees_of_freedom):
        summary = replace(summary, distribution="normal")
    else:
        summary = replace(summary, df_inference=int(degrees_of_freedom))
    if isinstance(reference, GlmReference):
        summary = _add_glm_statistics(summary, reference)
    elif isinstance(reference, LeastSquaresReference):
        summary = _add_residual_tests(_add_least_squares_statistics(summary, reference), reference)
    if summary.log_likelihood is None:
        return summary
    count, loss = rank + problem.model.estimates_theta, -2 * summary.log_likelihood
    return replace(summary, aic=loss + 2 * count, bic=loss + math.log(row_count) * count)


def _compute_estimates(
    covariance: CovarianceEstimator, stderr: Array, degrees_of_freedom: float
) -> tuple[Estimate, ...]:
    parameters = covariance.parameters
    p_values = covariance.compute_p_values(stderr, degrees_of_freedom)
    if math.isinf(degrees_of_freedom):
        margins = special.ndtri(0.975) * stderr
    else:
        margins = special.stdtrit(degrees_of_freedom, 0.975) * stderr
    columns = stderr, parameters / stderr, p_values, parameters - margins, parameters + margins
    return tuple(Estimate(*map(finite_or_none, row)) for row in zip(*columns, strict=True))


def _add_glm_statistics(summary: Summary, reference: GlmReference) -> Summary:
    # With all slopes zero, a model without an intercept has only its offset.
    restricted_deviance = reference.null_deviance
    if not (reference.problem.intercept or reference.problem.concentration):
        eta = np.zeros(len(reference.problem.y)) + reference.problem.row_offsets
        restricted_deviance = reference.sum_deviance(eta)
    lr_chi2 = (restricted_deviance - reference.deviance) / np.float64(reference.dispersion)
    if reference.problem.intercept and (null := compute_null_log_likelihood(reference.problem)):
        lr_chi2 = 2 * np.float64(reference.log_likelihood - null)
    lr_chi2 = np.maximum(lr_chi2, 0.0) if summary.df_model else np.float64(np.nan)
    has_dispersion = reference.problem.model.family.has_dispersion
    return replace(
        summary,
        dispersion=finite_or_none(reference.dispersion) if has_dispersion else None,
        log_likelihood=finite_or_none(reference.log_likelihood),
        condition=finite_or_none(reference.factorization.columns.condition),
        deviance=finite_or_none(reference.deviance),
        null_deviance=finite_or_none(reference.null_deviance),
        pearson_chi2=finite_or_none(reference.factorization.covariance.pearson_chi2),
        lr_chi2=finite_or_none(lr_chi2),
        lr_p=finite_or_none(special.chdtrc(summary.df_model, lr_chi2)),
    )


def _add_least_squares_statistics(summary: Summary, reference: LeastSquaresReference) -> Summary:
    problem, sse = reference.problem, np.float64(reference.sse)
    row_count, weights = len(problem.y), problem.row_weights
    variance = sse / summary.df_resid if summary.df_resid else np.float64(np.nan)
    if problem.intercept:
        total = np.float64(reference.sst)
        explained = total * (reference.r2 or 0.0)  # total - sse cancels when R² is tiny
    else:
        total = reference.std[-1] ** 2 * weights.sum()
        explained = np.maximum(total - sse, 0.0)
    wald_statistic = explained / variance
    if summary.cov_type != "nonrobust":
        covariance = reference.factorization.covariance
        wald_statistic = np.float64(covariance.compute_wald_statistic(summary.cov_type))
    f = wald_statistic / summary.df_model
    log_variance = np.log(2 * np.pi * sse / row_count)
    return replace(
        summary,
        sigma=finite_or_none(np.sqrt(variance)),
        adjusted_r2=finite_or_none(1 - variance / total * (summary.df_resid + summary.df_model)),
        f=finite_or_none(f),
        f_p=finite_or_none(special.fdtrc(summary.df_model, summary.df_inference, f)),
        log_likelihood=finite_or_none((np.log(weights).sum() - row_count * (log_variance + 1)) / 2),
        condition=finite_or_none(reference.condition),
    )


def _add_residual_tests(summary: Summary, reference: LeastSquaresReference) -> Summary:
    problem, row_count = reference.problem, len(reference.problem.y)
    residuals = reference.compute_residuals(problem) / np.sqrt(reference.sse / row_count)
    residuals *= np.sqrt(problem.row_weights)
    if not abs(np.mean(residuals**2) - 1) < 1e-4:
        return summary  # the fit is so close that these residuals are only rounding errors
    standardized = (residuals - residuals.mean()) / residuals.std()
    squares = standardized**2
    skew, kurtosis = np.mean(squares * standardized), np.mean(squares**2)
    omnibus = _compute_omnibus_statistic(skew, kurtosis, row_count)
    jarque_bera = row_count / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
    return replace(
        summary,
        durbin_watson=finite_or_none(np.sum(np.diff(residuals) ** 2) / np.sum(residuals**2)),
        omnibus=finite_or_none(omnibus),
        omnibus_p=finite_or_none(special.chdtrc(2, omnibus)),
        jarque_bera=finite_or_none(jarque_bera),
        jarque_bera_p=finite_or_none(special.chdtrc(2, jarque_bera)),
        skew=finite_or_none(skew),
        kurtosis=finite_or_none(kurtosis),
    )


def _compute_omnibus_statistic(skew: float, kurtosis: float, row_count: int) -> float:
    """D'Agostino's K²: his normalising transform of skew, and Anscombe and Glynn's of kurtosis."""
    if row_count < 8:
        return np.nan
    n = float(row_count)
    y = skew * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    beta = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = np.sqrt(2 * (beta - 1)) - 1
    z_skew = np.arcsinh(y * np.sqrt((w2 - 1) / 2)) / np.sqrt(np.log(w2) / 2)

    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    x = (kurtosis - 3 * (n - 1) / (n + 1)) / np.sqrt(variance)
    kurtosis_skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    kurtosis_skew *= np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / kurtosis_skew * (2 / kurtosis_skew + np.sqrt(1 + 4 / kurtosis_skew**2))
    cube_root = np.cbrt((1 - 2 / a) / (1 + x * np.sqrt(2 / (a - 4))))
    z_kurtosis = (1 - 2 / (9 * a) - cube_root) / np.sqrt(2 / (9 * a))
    return float(z_skew**2 + z_kurtosis**2)
