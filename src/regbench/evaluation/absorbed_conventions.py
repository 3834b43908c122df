"""The small-sample corrections and the definitions of R² that libraries use with fixed effects.

A singleton or a separated row has a score of zero, so leaving it out changes only the counts n, k
and G. A convention is a choice of the rows, of the count of absorbed parameters, and of a formula.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from regbench.evaluation.objectives.base import R2Convention
from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.absorbed import get_codes
from regbench.reference.absorbed_projection import bound_rank_pairwise, compute_effect_rank
from regbench.reference.covariance import list_cluster_groupings
from regbench.reference.families import get_likelihood
from regbench.reference.glm import compute_null_deviance


class Correction(NamedTuple):
    description: str
    factors: Array  # of the uncorrected variance; for clusters, of each grouping's
    test_dfs: tuple[float, ...]


def drop_singletons(problem: Problem) -> Problem:
    """Repeatedly drop the rows that are alone in a level, unless that would leave none."""
    codes, rows = get_codes(problem), np.arange(len(problem.y))
    while len(rows):
        is_kept = np.all([np.bincount(column)[column] > 1 for column in codes[rows].T], axis=0)
        if is_kept.all():
            break
        rows = rows[is_kept]
    return problem.select_rows(rows) if 0 < len(rows) < len(problem.y) else problem


def iter_corrections(
    sample: Problem, slope_counts: list[int], cov_type: str
) -> Iterator[Correction]:
    """Yield each convention on the rows of `sample`, that of indicator regression first."""
    n, is_least_squares = len(sample.y), sample.model.family.is_least_squares
    clusters = sample.clusters if cov_type == "cluster" else None
    groupings = [] if clusters is None else list_cluster_groupings(clusters)
    cluster_counts = np.array([codes.max() + 1.0 for codes in groupings])
    counts = _count_absorbed_parameters(sample, groupings[:2])
    for (count, rule), slope_count in product(counts.items(), slope_counts):
        if (df := n - count - slope_count) <= 0:
            continue
        test_dfs = (*(sorted(cluster_counts[:2] - 1)), df) if is_least_squares else ()
        subject = f"k = {slope_count} + {count:,} absorbed parameters, {rule}"
        for formula, factors in _list_factors(
            n, df, cluster_counts, cov_type, is_least_squares
        ).items():
            description = f"{formula}, with {subject}" if "k)" in formula else formula
            yield Correction(description, np.atleast_1d(factors), test_dfs)


def _count_absorbed_parameters(sample: Problem, groupings: list[Array]) -> dict[int, str]:
    """Map each accepted count to the first rule that gives it."""
    codes = get_codes(sample)
    rank, is_exact = compute_effect_rank(codes)
    counts = {rank: "as in a regression on indicators" if is_exact else "an upper bound (reghdfe)"}
    is_crossed = [not any(_is_nested(factor, g) for g in groupings) for factor in codes.T]
    subsets = {"": codes, " that are not nested in the clusters": codes[:, is_crossed]}
    for scope, factors in subsets.items():
        level_count = 1 + int(factors.max(axis=0).sum())
        if not factors.size:
            counts.setdefault(1, "as they are nested in the clusters (fixest, Stata's xtreg)")
            counts.setdefault(0, "as they are nested in the clusters (linearmodels)")
            continue
        libraries = "fixest, pyfixest, " + ("reghdfe" if scope else "linearmodels")
        counts.setdefault(level_count, f"counting the levels of the factors{scope} ({libraries})")
        rule = f"counting the connected groups of the factors{scope} (reghdfe)"
        counts.setdefault(bound_rank_pairwise(factors), rule)
    return counts


def _is_nested(factor: Array, clusters: Array) -> bool:
    level_clusters = np.empty(factor.max() + 1, clusters.dtype)
    level_clusters[factor] = clusters
    return bool((level_clusters[factor] == clusters).all())


@np.errstate(all="ignore")
def _list_factors(
    n: int, df: int, cluster_counts: Array, cov_type: str, is_least_squares: bool
) -> dict[str, Array | float]:
    """Map each formula to its factors, regbench's first. `df` is n - k."""
    if cov_type == "nonrobust" and is_least_squares:
        return {"σ² = SSE / (n − k)": 1 / df}
    if cov_type == "nonrobust":
        return {"no small-sample factor": 1.0, "the factor (n − 1)/(n − k)": (n - 1) / df}
    if cov_type == "HC0":
        stata = {} if is_least_squares else {"Stata's factor n/(n − 1)": n / (n - 1)}
        return {"no small-sample factor": 1.0, **stata}
    if cov_type == "HC1":
        return {"the factor n/(n − k)": n / df}
    signs, ratios = (
        np.array([1, 1, -1])[: len(cluster_counts)],
        cluster_counts / (cluster_counts - 1),
    )
    factors: dict[str, Array | float] = {}
    for name, values in (("G/(G − 1)", ratios), ("the largest G/(G − 1)", ratios.max())):
        factors[f"{name} times (n − 1)/(n − k)"] = signs * values * (n - 1) / df
        if not is_least_squares:
            factors[f"{name} alone, as Stata does"] = signs * values
    return factors | {"linearmodels' factor n/(n − k)": signs * n / df}


def iter_sample_r2_conventions(
    sample: Problem, deviance: float, within_deviance: float
) -> Iterator[R2Convention]:
    """Yield each R² on the rows of `sample`, for a fit with `deviance` (or SSE)."""
    weights = sample.row_weights
    if sample.model.family.is_least_squares:
        for y in (sample.y - sample.row_offsets, sample.y):
            if total := float(weights @ (y - np.average(y, weights=weights)) ** 2):
                yield R2Convention("the overall R²", 1 - deviance / total, True)
        return
    eta = np.log(np.maximum(sample.y, math.ulp(0.0)))
    saturated = weights @ get_likelihood(sample.model.family).compute_log_likelihood(sample.y, eta)
    nulls = [compute_null_deviance(rows) for rows in (sample, replace(sample, offset=None))]
    for scope, null in (("within", within_deviance), *(("overall", null) for null in nulls)):
        if null:
            yield R2Convention(f"the {scope} pseudo-R²", 1 - deviance / null, True)
            ratio = (2 * saturated - deviance) / (2 * saturated - null)
            yield R2Convention(f"McFadden's {scope} pseudo-R²", float(1 - ratio), True)
