"""Standard errors of an exact fit: classical, heteroskedasticity-consistent and cluster-robust.

With weights W and residuals e (the working ones for a GLM), the sandwich estimator is
(XᵀWX)⁻¹ (Σ u uᵀ) (XᵀWX)⁻¹, where u = W e x for each row, or its sum over each cluster. The rows
are whitened first, so XᵀWX is the identity and nothing is inverted in float64.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regbench.errors import InputError, format_option
from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.solution import LeastSquaresSolution

_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
_MAX_LEVERAGE = 1 - 1e-10  # above this, e / (1 - h) is 0 / 0, so HC2 and HC3 are undefined
_BLOCK_CELLS = 1 << 18
_MIN_BLOCK_ROWS = 256


@dataclass(frozen=True)
class StderrConvention:
    """Standard errors under one convention. `description` starts with `cov_type`."""

    cov_type: str
    description: str
    stderr: Array


@dataclass(frozen=True)
class _Sandwich:
    """Σ u uᵀ in whitened coordinates, and the variances that it gives, both scaled."""

    meat: Array  # (rank, rank)
    variances: Array  # (parameter_count,)


def list_cluster_groupings(clusters: Array) -> list[Array]:
    """Return consecutive codes for each cluster column and, for two, their intersection."""
    groupings = [np.unique(column, return_inverse=True)[1] for column in clusters.T]
    if len(groupings) == 2:
        pairs = groupings[0] * len(clusters) + groupings[1]
        groupings.append(np.unique(pairs, return_inverse=True)[1])
    return groupings


class CovarianceEstimator:
    """Inference on `parameters`, the optimum of `problem`: the intercept first, if there is one.

    `least_squares` solves `problem` or a GLM's working problem, and `get_residuals` returns its
    residuals. For other parameters, pass their residuals, and their `rmse`.
    `get_dispersions` returns the alternatives to Pearson's dispersion, by their descriptions.
    """

    def __init__(
        self,
        problem: Problem,
        parameters: Array,
        rank: int,
        least_squares: LeastSquaresSolution,
        get_residuals: Callable[[], Array],
        rmse: float | None = None,
        get_dispersions: Callable[[], dict[str, float]] = lambda: {
            "with an error variance of 1": 1
        },
    ) -> None:
        self._get_dispersions = get_dispersions
        self._rmse = least_squares.rmse if rmse is None else rmse
        self._problem, self.parameters = problem, parameters
        self._rank = rank = min(rank + problem.absorbed_rank, len(problem.y))
        self._least_squares, self._get_residuals = least_squares, get_residuals
        self._has_dispersion = problem.model.family.has_dispersion
        self._row_count = len(problem.y)
        # NaN makes every estimate undefined when no degree of freedom is left.
        self._df_resid = np.float64(self._row_count - rank or np.nan)
        self._total_weight = least_squares.problem.total_weight
        self._shares = least_squares.problem.row_weights / self._total_weight
        self._sandwiches: dict[tuple[float, int | None], _Sandwich] = {}

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        """The number of clusters in each cluster column."""
        return tuple(int(codes.max()) + 1 for codes in self._cluster_codes[:2])

    def get_degrees_of_freedom(self, cov_type: str) -> float:
        """Return the degrees of freedom of t tests; infinity stands for the normal distribution."""
        if not self._has_dispersion:
            return math.inf
        if cov_type == "cluster":
            return min(self.cluster_counts) - 1
        return self._row_count - self._rank

    @np.errstate(all="ignore")
    def compute_stderr(self, cov_type: str) -> Array | None:
        """Return standard errors, NaN where undefined, or None for a penalised fit."""
        if self._problem.model.alpha:
            return None
        if cov_type != "nonrobust":
            return self._to_stderr(self._compute_robust_sandwich(cov_type))
        if not self._has_dispersion:
            return self._factor_norms / math.sqrt(self._total_weight)
        return np.asarray(self._factor_norms * (self._rmse / np.sqrt(self._df_resid)))

    @np.errstate(all="ignore")
    def compute_p_values(self, stderr: Array, degrees_of_freedom: float) -> Array:
        """Return two-sided p-values of the exact parameters, given their standard errors."""
        from scipy import special

        statistics = -np.abs(self.parameters / stderr)
        if math.isinf(degrees_of_freedom):
            return np.asarray(2 * special.ndtr(statistics))
        return np.asarray(2 * special.stdtr(degrees_of_freedom, statistics))

    @np.errstate(all="ignore")
    def compute_wald_statistic(self, cov_type: str) -> float:
        """Return the robust χ² statistic for all slopes being zero; NaN if V is singular."""
        least_squares, ones = self._least_squares, int(self._problem.intercept)
        meat = self._compute_robust_sandwich(cov_type).meat[ones:, ones:]
        if not (meat.size and np.isfinite(meat).all()):
            return math.nan
        eigenvalues, eigenvectors = np.linalg.eigh(meat)
        if not eigenvalues[0] > max(1e-12 * eigenvalues[-1], self._variance_floor):
            return math.nan
        fitted = least_squares.multiply_centered(
            self._problem.design.to_dense(), self.parameters[ones:]
        )
        fitted *= self._shares / self._residual_scale
        slopes = sum(fitted[rows] @ block[:, ones:] for rows, block in self._iter_whitened_blocks())
        return float(np.sum((slopes @ eigenvectors) ** 2 / eigenvalues))

    @property
    def pearson_chi2(self) -> float:
        """Σ W e²: Pearson's statistic for a GLM, and the residual sum of squares otherwise."""
        return self._rmse * self._rmse * self._total_weight

    @property
    def dispersion(self) -> float:
        """Pearson's estimate, or 1 if the family has no dispersion."""
        return float(self.pearson_chi2 / self._df_resid) if self._has_dispersion else 1.0

    def iter_conventions(self) -> Iterator[StderrConvention]:
        """Yield the standard errors under each known convention, the cheapest first."""
        for cov_type in ("nonrobust", *_LEVERAGE_POWERS, "cluster"):
            if cov_type == "cluster" and self._problem.clusters is None:
                return
            if _LEVERAGE_POWERS.get(cov_type) and self._problem.concentration:
                continue  # the leverages lack the part of the fixed effects
            if (stderr := self.compute_stderr(cov_type)) is None:
                return
            yield StderrConvention(cov_type, cov_type, stderr)
            with np.errstate(all="ignore"):
                variants = self._compute_variants(cov_type, stderr)
                if self._problem.concentration:
                    variants = self._compute_demeaned_variants(cov_type, stderr) | variants
            for suffix, values in variants.items():
                yield StderrConvention(cov_type, f"{cov_type}, {suffix}", values)

    def _compute_demeaned_variants(self, cov_type: str, stderr: Array) -> dict[str, Array]:
        """Return the errors of a regression on demeaned columns, with and without an intercept."""
        if cov_type == "HC0" or (cov_type == "nonrobust" and not self._has_dispersion):
            return {}
        df_resid = self._df_resid + self._problem.absorbed_rank
        suffix = f"without the {self._problem.absorbed_rank:,} absorbed parameters in n − k"
        return {
            suffix: stderr * np.sqrt(self._df_resid / df_resid),
            f"with an intercept and {suffix}": stderr * np.sqrt(self._df_resid / (df_resid - 1)),
        }

    def compute_cluster_stderr(self, factors: Array) -> Array:
        """Return the errors of Σ factor V over the groupings, each V without any correction."""
        return self._to_stderr(self._sum_cluster_sandwiches(factors))

    def compute_clipped_stderr(self, factors: Array) -> Array | None:
        """Return `compute_cluster_stderr` with negative eigenvalues zeroed; None if it has none."""
        meat = self._sum_cluster_sandwiches(factors).meat
        if not np.isfinite(meat).all() or np.linalg.eigvalsh(meat)[0] >= 0:
            return None
        factor = self._factor * self._residual_scale
        values, vectors = np.linalg.eigh(factor @ meat @ factor.T)
        return np.asarray(np.sqrt(vectors**2 @ np.maximum(values, 0)))

    def _compute_variants(self, cov_type: str, stderr: Array) -> dict[str, Array]:
        """Return other small-sample conventions of `cov_type`, by their descriptions."""
        n, df_resid, ratios = np.float64(self._row_count), self._df_resid, {}
        if cov_type == "cluster":
            return {
                suffix: self.compute_cluster_stderr(factors)
                for suffix, factors in self._get_cluster_variants().items()
            }
        if cov_type == "HC0":
            ratios["times n/(n − 1)"] = n / (n - 1)
        elif cov_type == "nonrobust" and not self._has_dispersion:
            ratios["scaled by the Pearson dispersion"] = self.pearson_chi2 / df_resid
            ratios["times n/(n − k)"] = n / df_resid
        elif cov_type == "nonrobust":
            divisors = {
                "n": n,
                "n − 1": n - 1,
                "n − k + 1": df_resid + 1,
                "n − k − 1": df_resid - 1,
            }
            if self._problem.weights is not None:
                divisors["Σw − k (frequency weights)"] = self._problem.total_weight - (n - df_resid)
            ratios = {
                f"with {name} in place of n − k": df_resid / divisors[name] for name in divisors
            }
            for suffix, dispersion in self._get_dispersions().items():
                ratios[suffix] = dispersion * df_resid / self.pearson_chi2
        return {suffix: stderr * np.sqrt(ratio) for suffix, ratio in ratios.items()}

    def _get_cluster_corrections(self) -> tuple[Array, Array, float]:
        """Return each grouping's sign in V₁ + V₂ - V₁₂, its G/(G - 1), and (n - 1)/(n - k)."""
        counts = np.array([codes.max() + 1.0 for codes in self._cluster_codes])
        corrections = np.where(counts > 1, counts / (counts - 1), np.nan)
        signs = np.array([1.0, 1.0, -1.0])[: len(counts)]
        return signs, corrections, float((self._row_count - 1) / self._df_resid)

    def _get_cluster_variants(self) -> dict[str, Array]:
        """Return each variant's factor for each grouping."""
        signs, corrections, row_correction = self._get_cluster_corrections()
        factors = signs * corrections
        variants = {
            "without G/(G − 1)": signs * row_correction,
            "without (n − 1)/(n − k)": factors,
            "without G/(G − 1) or (n − 1)/(n − k)": signs,
            "with n/(n − k) as the only correction": signs * self._row_count / self._df_resid,
            "with n/(n − k) in place of (n − 1)/(n − k)": factors
            * self._row_count
            / self._df_resid,
        }
        if len(signs) > 1:
            factors = factors * row_correction
            variants |= {
                "with the smaller G in every G/(G − 1)": signs * factors.max(),
                "by the first cluster column only": factors * [1, 0, 0],
                "by the second cluster column only": factors * [0, 1, 0],
                "by the intersection of the cluster columns": factors * [0, 0, -1],
                "without subtracting the intersection": factors * [1, 1, 0],
            }
        return variants

    @cached_property
    def _cluster_codes(self) -> list[Array]:
        problem = self._problem
        if problem.clusters is None:
            option = format_option("cov_type", "cluster")
            raise InputError(f"{problem.name}: {option} needs {format_option('cluster')}.")
        return list_cluster_groupings(problem.clusters)

    @cached_property
    def _factor(self) -> Array:
        return self._least_squares.with_intercept(self._least_squares.inverse_hessian_factor)

    @cached_property
    def _factor_norms(self) -> Array:
        """The norm of each row of `_factor`; NaN for parameters that are not identified."""
        least_squares, ones = self._least_squares, int(self._problem.intercept)
        norms: Array = np.hypot.reduce(self._factor, axis=1, initial=0)
        norms[least_squares.dependent + ones] = np.nan
        if ones and not least_squares.is_intercept_unique:
            norms[0] = np.nan
        return norms

    @cached_property
    def _residuals(self) -> Array:
        return self._get_residuals()

    @cached_property
    def _residual_scale(self) -> float:
        """Divides the scores, to keep their squares within float64's range."""
        return float(np.abs(self._shares * self._residuals).max()) or 1.0

    @cached_property
    def _variance_floor(self) -> float:
        """Below this, a scaled variance is the rounding error of an exact zero."""
        scaled = self._residuals / self._residual_scale
        if self._problem.model.family.is_least_squares:
            return 1e-20 * float(np.mean(self._shares * scaled**2))
        # Use the scores, because a working residual is huge where its weight vanishes.
        return 1e-20 * float(np.sum((self._shares * scaled) ** 2))

    def _to_stderr(self, sandwich: _Sandwich) -> Array:
        variances = np.where(sandwich.variances < self._variance_floor, np.nan, sandwich.variances)
        return np.asarray(np.sqrt(variances) * self._factor_norms * self._residual_scale)

    def _compute_robust_sandwich(self, cov_type: str) -> _Sandwich:
        if cov_type == "cluster":
            signs, corrections, row_correction = self._get_cluster_corrections()
            return self._sum_cluster_sandwiches(signs * corrections * row_correction)
        sandwich = self._compute_sandwich(_LEVERAGE_POWERS[cov_type], None)
        factor = self._row_count / self._df_resid if cov_type == "HC1" else 1 + 0 * self._df_resid
        return _Sandwich(factor * sandwich.meat, factor * sandwich.variances)

    def _sum_cluster_sandwiches(self, factors: Array) -> _Sandwich:
        parts = [self._compute_sandwich(0.0, grouping) for grouping in range(len(factors))]
        return _Sandwich(
            np.tensordot(factors, [part.meat for part in parts], 1),
            factors @ [part.variances for part in parts],
        )

    def _iter_whitened_blocks(self, order: Array | None = None) -> Iterator[tuple[Array, Array]]:
        """Yield (row indices, whitened rows), taking the rows in `order`."""
        X = self._problem.design.to_dense()
        order = np.arange(len(X)) if order is None else order
        block_size = max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // X.shape[1])
        for start in range(0, len(X), block_size):
            rows = order[start : start + block_size]
            yield rows, self._least_squares.whiten_rows(X[rows])

    def _iter_scores(self, leverage_power: float, grouping: int | None) -> Iterator[Array]:
        """Yield blocks of u = W e x / (1 - h) ** `leverage_power`, or its sums by cluster."""
        multipliers = np.full(self._row_count, 1 / self._residual_scale)
        if leverage_power:
            complement = np.where(self._leverage > _MAX_LEVERAGE, np.nan, 1 - self._leverage)
            multipliers /= complement**leverage_power
        if grouping is None:
            for rows, block in self._iter_whitened_blocks():
                yield self._compute_row_scores(rows, block) * multipliers[rows, None]
            return
        codes = self._cluster_codes[grouping]
        sums = np.zeros((codes.max() + 1, self._factor.shape[1]))
        for rows, block in self._iter_whitened_blocks(np.argsort(codes, kind="stable")):
            clusters, starts = np.unique(codes[rows], return_index=True)
            scores = self._compute_row_scores(rows, block) * multipliers[rows, None]
            sums[clusters] += np.add.reduceat(scores, starts)
        yield sums

    def _compute_row_scores(self, rows: Array, block: Array) -> Array:
        return np.asarray(block * (self._shares[rows] * self._residuals[rows])[:, None])

    @cached_property
    def _leverage(self) -> Array:
        norms = [np.einsum("ij,ij->i", block, block) for _, block in self._iter_whitened_blocks()]
        return np.asarray(self._shares * np.concatenate(norms))

    def _compute_sandwich(self, leverage_power: float, grouping: int | None) -> _Sandwich:
        if (key := (leverage_power, grouping)) in self._sandwiches:
            return self._sandwiches[key]
        directions = (self._factor / self._factor_norms[:, None]).T
        meat = np.zeros((len(directions),) * 2)
        for scores in self._iter_scores(*key):
            meat += scores.T @ scores
        variances = np.einsum("ij,ij->j", meat @ directions, directions)
        # The quadratic form cancels for a small variance, so sum the squares of those directly.
        if (is_small := variances < 1e-4 * meat.max(initial=0)).any():
            influences = (scores @ directions[:, is_small] for scores in self._iter_scores(*key))
            variances[is_small] = sum(np.sum(block**2, axis=0) for block in influences)
        self._sandwiches[key] = _Sandwich(meat, variances)
        return self._sandwiches[key]
