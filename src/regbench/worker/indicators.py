"""Reduce a task with fixed effects to one with an intercept and an indicator for each level."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from regbench.arrays import fits_dense_limits
from regbench.protocol import Array, Fit, Unsupported
from regbench.terms import Factor, TermStructure

_R_MARKER = "# R\n"  # the first line of a script in R
_SCRIPT_NAMES = {"weights": "w"}
# The statements around a backend's script. They repeat `IndicatorCoder.transform_arrays`.
_PYTHON_ROWS = """\
rows = np.all([np.bincount(codes, y)[codes] > 0 for codes in absorbed.T], axis=0)
{names} = (values[rows] for values in ({names}))
"""
_PYTHON_COLUMNS = """\
slope_count, blocks = X.shape[1], [sparse.csr_array(X)]
for codes, baselines in zip(absorbed.T, {baselines}):
    indicators = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), codes)))
    blocks.append(indicators[:, np.setdiff1d(codes, baselines)])
X = sparse.hstack(blocks, format="csr"){conversion}
"""
_R_ROWS = """\
rows <- rowSums(apply(absorbed, 2, function(codes) ave(y, codes) == 0)) == 0
for (name in c({quoted_names})) assign(name, subset(get(name), rows))
"""
_R_COLUMNS = """\
slope_count <- ncol(X)
baselines <- list({baselines})
for (j in seq_along(baselines)) {{
  X <- cbind(X, outer(absorbed[, j], sort(setdiff(absorbed[, j], baselines[[j]])), "=="))
}}
"""


class IndicatorCoder:
    """Appends the indicators to one task's X, and removes their coefficients from the answers."""

    def __init__(self, structure: TermStructure, is_count: bool, is_sparse: bool) -> None:
        """`is_count` is True for Poisson regression; `is_sparse`, if the backend takes sparse X."""
        self.structure, self._slope_count = structure, len(structure.terms)
        self._slope_structure, self._is_count, self._is_sparse = structure, is_count, is_sparse

    def transform_arrays(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """Return the arrays for the backend, by `Task` field, and set `structure` to describe X."""
        self._names = [_SCRIPT_NAMES.get(name, name) for name in arrays]
        y, factors = arrays["y"], arrays["absorbed"].T
        # The effect of a level with only zero counts is -∞, which no solver would reach.
        rows = np.flatnonzero(np.all([np.bincount(c, y)[c] > 0 for c in factors], axis=0))
        self._drops_rows = self._is_count and len(rows) < len(y)
        arrays = {name: a[rows] if self._drops_rows else a for name, a in arrays.items()}
        if self._drops_rows and "clusters" in arrays:
            recoded = [np.unique(codes, return_inverse=True)[1] for codes in arrays["clusters"].T]
            arrays["clusters"] = np.column_stack(recoded)
        factors = arrays.pop("absorbed").T
        self._baselines = _select_baselines(factors)
        levels = [np.setdiff1d(*pair) for pair in zip(factors, self._baselines)]
        arrays["X"] = self._append_indicators(arrays["X"], factors, levels)
        slopes = self._slope_structure
        names = [f"x{index}" for index in range(self._slope_count, arrays["X"].shape[1])]
        names = names if slopes.has_generated_names else [f"(effect {name})" for name in names]
        factor_terms = (*slopes.factors, *((Factor(name),) for name in names))
        self.structure = TermStructure((*slopes.terms, *names), factor_terms, slopes.levels, True)
        return arrays

    def _append_indicators(self, X: Any, factors: Array, levels: list[Array]) -> Any:
        row_count, term_count = X.shape[0], X.shape[1] + sum(map(len, levels))
        if self._is_sparse:
            from scipy import sparse

            ones, rows = np.ones(row_count, X.dtype), np.arange(row_count, dtype=np.int32)
            blocks = [sparse.csr_array((ones, (rows, c.astype(np.int32)))) for c in factors]
            blocks = [block[:, kept] for block, kept in zip(blocks, levels)]
            return sparse.hstack([sparse.csr_array(X), *blocks], format="csr")
        if not fits_dense_limits(row_count, term_count):
            raise Unsupported(
                "it declares support for neither fixed effects nor sparse data, and X with dense "
                f"indicators would be {row_count:,} × {term_count:,}"
            )
        blocks = [codes[:, None] == kept for codes, kept in zip(factors, levels)]
        return np.hstack([X.toarray() if hasattr(X, "toarray") else X, *blocks])

    def select_slopes(self, fit: Fit) -> Fit:
        return replace(fit, intercept=0.0, coef=fit.coef[: self._slope_count].copy())

    def restore_description(self, fit: Fit) -> Fit:
        """Convert what `Backend.describe` added. Steps are dropped: their loss has the effects."""
        slopes = slice(1, 1 + self._slope_count)
        stderr, p_values = (v if v is None else v[slopes] for v in (fit.stderr, fit.p_values))
        code = fit.code and self._wrap_script(fit.code)
        method = f"{fit.method}, with an indicator for each level".removeprefix(", ")
        return replace(fit, stderr=stderr, p_values=p_values, steps=(), code=code, method=method)

    def _wrap_script(self, code: str) -> str:
        if code.startswith(_R_MARKER):
            before = (_R_ROWS * self._drops_rows + _R_COLUMNS).format(
                quoted_names=", ".join(map(repr, self._names)),
                baselines=", ".join(f"c({str(levels)[1:-1]})" for levels in self._baselines),
            )
            after = "intercept <- 0\ncoef <- coef[seq_len(slope_count)]\n"
            return f"{_R_MARKER}\n{before}{code[len(_R_MARKER) :]}{after}"
        before = (_PYTHON_ROWS * self._drops_rows + _PYTHON_COLUMNS).format(
            names=", ".join(self._names),
            baselines=self._baselines,
            conversion="" if self._is_sparse else ".toarray()",
        )
        after = "intercept, coef = 0.0, coef[:slope_count]\n"
        return f"import numpy as np\nfrom scipy import sparse\n\n{before}\n{code.rstrip()}\n{after}"


def _select_baselines(factors: Array) -> list[list[int]]:
    """Return each factor's levels that get no indicator.

    That is one level in each connected group that it forms with a larger factor. The indicators
    then have full rank for one or two factors, and usually for three.
    """
    order = np.argsort([-len(np.unique(codes)) for codes in factors], kind="stable")
    baselines = [[int(codes.min())] for codes in factors]
    for position, index in enumerate(order):
        roots = [_find_group_roots(factors[index], factors[other]) for other in order[:position]]
        baselines[index] = max([baselines[index], *roots], key=len)
    return baselines


def _find_group_roots(codes: Array, other_codes: Array) -> list[int]:
    """Return the lowest of `codes` in each connected component, by hooking and pointer jumping."""
    parents = np.arange(codes.max() + 1)
    while True:
        lowest, hooked = np.full(other_codes.max() + 1, len(parents)), parents.copy()
        np.minimum.at(lowest, other_codes, parents[codes])
        np.minimum.at(hooked, parents[codes], lowest[other_codes])
        if np.array_equal(hooked[hooked], parents):
            return [int(root) for root in np.unique(parents[codes])]
        parents = hooked[hooked]
