"""Reduce a task to one with neither `Model.standardize` nor a least-squares offset.

This is what a user does around a library that lacks those options: subtract the offset from y,
apply `StandardScaler`, and convert the coefficients back.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from regbench.protocol import Array, Fit, Model, Step

_Estimate = TypeVar("_Estimate", Fit, Step)
_R_MARKER = "# R\n"  # the first line of a script in R
# The statements before and after a backend's script. They repeat `Preprocessor`'s arithmetic.
_PYTHON_SCALING = """\
shares = {weights}
shares = shares / shares.sum()
X = X.astype(float)
column_mean = X[0] + shares @ (X - X[0])
column_scale = np.sqrt(shares @ (X - column_mean) ** 2)
column_scale[column_scale == 0] = 1
X = {columns} / column_scale
"""
_PYTHON_SPARSE_SCALING = """\
shares = {weights}
shares = np.repeat(shares / shares.sum(), np.diff(X.indptr))  # of each non-zero's row
X, size = X.astype(float), X.shape[1]
is_full = np.bincount(X.indices, minlength=size) == X.shape[0]
values = X.data - (X[:1].toarray()[0] * is_full)[X.indices]
column_mean = np.bincount(X.indices, shares * values, size)
zero_share = (1 - np.bincount(X.indices, shares, size)).clip(0) * ~is_full
squares = np.bincount(X.indices, shares * (values - column_mean[X.indices]) ** 2, size)
column_scale = np.sqrt(squares + zero_share * column_mean**2)
column_scale[column_scale == 0] = 1
X.data = X.data / column_scale[X.indices]  # not centred, so that it stays sparse
"""
_DENSIFICATION_COMMENT = "  # this backend takes no sparse X\n"
_PYTHON_UNSCALING = "coef = np.asarray(coef, float) / column_scale\n"
_R_SCALING = """\
column_mean <- X[1, ] + apply(sweep(X, 2, X[1, ]), 2, weighted.mean, {weights})
column_scale <- sqrt(apply(sweep(X, 2, column_mean)^2, 2, weighted.mean, {weights}))
column_scale[column_scale == 0] <- 1
X <- sweep({columns}, 2, column_scale, "/")
"""


class Preprocessor:
    """Transforms one task's arrays, and converts the answers back to the original columns."""

    def __init__(
        self, model: Model, has_intercept: bool, is_enabled: bool, is_densified: bool = False
    ) -> None:
        self._is_densified = is_densified  # the script receives a sparse X, unlike the backend
        self.model = replace(model, standardize=False) if is_enabled else model
        self._has_intercept = has_intercept
        self._scales_columns = is_enabled and model.standardize and bool(model.penalty)
        self._subtracts_offset = is_enabled and model.family.is_least_squares

    def transform_arrays(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """Return the arrays for the backend, by `Task` field."""
        self._dtype = arrays["X"].dtype
        self._is_weighted = "weights" in arrays
        self._has_offset = self._subtracts_offset and "offset" in arrays
        self._is_sparse = not isinstance(arrays["X"], np.ndarray)
        arrays = dict(arrays)
        if self._has_offset:
            arrays["y"] = arrays["y"] - arrays.pop("offset")
        if self._scales_columns:
            arrays["X"] = self._scale_columns(arrays["X"], arrays.get("weights"))
        return arrays

    def _scale_columns(self, X: Any, weights: Array | None) -> Any:
        """Work in float64, and centre if there is an intercept, so that float32 loses no more."""
        shares = np.ones(X.shape[0]) if weights is None else weights.astype(float)
        shares /= shares.sum()
        if self._is_sparse:
            return self._scale_sparse_columns(X, shares)
        X = X.astype(float, copy=False)
        mean = X[0] + shares @ (X - X[0])  # exact for a constant column
        self._scale = np.sqrt(shares @ (X - mean) ** 2)
        self._scale[self._scale == 0] = 1
        self._center = mean * self._has_intercept
        return np.asarray((X - self._center) / self._scale, self._dtype)

    def _scale_sparse_columns(self, X: Any, shares: Array) -> Any:
        """Scale without centring, which changes only the unpenalised intercept."""
        shares, size = np.repeat(shares, np.diff(X.indptr)), X.shape[1]
        X, is_full = X.astype(float), np.bincount(X.indices, minlength=size) == X.shape[0]
        values = X.data - (X[:1].toarray()[0] * is_full)[X.indices]  # exact for a constant column
        mean = np.bincount(X.indices, shares * values, size)
        zero_share = (1 - np.bincount(X.indices, shares, size)).clip(0) * ~is_full
        squares = np.bincount(X.indices, shares * (values - mean[X.indices]) ** 2, size)
        self._scale, self._center = np.sqrt(squares + zero_share * mean**2), np.zeros(size)
        self._scale[self._scale == 0] = 1
        X.data = (X.data / self._scale[X.indices]).astype(self._dtype)
        return X

    @np.errstate(all="ignore")
    def restore_coefficients(self, estimate: _Estimate) -> _Estimate:
        if not self._scales_columns:
            return estimate
        coef = estimate.coef / self._scale
        return replace(
            estimate, intercept=estimate.intercept - float(self._center @ coef), coef=coef
        )

    def restore_description(self, fit: Fit) -> Fit:
        """Convert the steps, standard errors and script that `Backend.describe` added to `fit`."""
        fit = replace(fit, code=fit.code and self._wrap_script(fit.code))
        if not self._scales_columns:
            return fit
        # The intercept's standard error would need the whole covariance matrix.
        divisors = np.append([np.nan] * self._has_intercept, self._scale)
        if fit.stderr is not None and fit.stderr.shape == divisors.shape:
            fit = replace(fit, stderr=fit.stderr / divisors)
        steps = tuple(map(self.restore_coefficients, fit.steps))
        return replace(fit, steps=steps, standardized=True)

    def _wrap_script(self, code: str) -> str:
        if not (self._has_offset or self._scales_columns or self._is_densified):
            return code
        if code.startswith(_R_MARKER):
            before, after = self._format_r_statements()
            return f"{_R_MARKER}\n{before}{code[len(_R_MARKER) :]}{after}"
        before, after = self._format_python_statements()
        return f"import numpy as np\n\n{before}\n{code.rstrip()}\n{after}"

    def _format_python_statements(self) -> tuple[str, str]:
        conversion = "" if self._dtype == "float64" else f'.astype("{self._dtype}")'
        before = f"X = X.toarray(){_DENSIFICATION_COMMENT}" * self._is_densified
        before += f"y = y{conversion} - offset{conversion}\n" * self._has_offset
        if not self._scales_columns:
            return before, ""
        scaling = _PYTHON_SPARSE_SCALING if self._is_sparse else _PYTHON_SCALING
        before += f"X = X{conversion}\n" * bool(conversion) + scaling.format(
            weights=f"w{conversion}.astype(float)" if self._is_weighted else "np.ones(X.shape[0])",
            columns="(X - column_mean)" if self._has_intercept else "X",
        )
        shift = "intercept = float(intercept) - column_mean @ coef\n" * self._has_intercept
        return before, _PYTHON_UNSCALING + shift * (not self._is_sparse)

    def _format_r_statements(self) -> tuple[str, str]:
        before = f"X <- as.matrix(X){_DENSIFICATION_COMMENT}" * self._is_densified
        before += "y <- y - offset\n" * self._has_offset
        if not self._scales_columns:
            return before, ""
        before += _R_SCALING.format(
            weights="w" if self._is_weighted else "rep(1, nrow(X))",
            columns="sweep(X, 2, column_mean)" if self._has_intercept else "X",
        )
        shift = "intercept <- intercept - sum(column_mean * coef)\n" * self._has_intercept
        return before, "coef <- coef / column_scale\n" + shift
