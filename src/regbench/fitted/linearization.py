"""Recover the intercept and coefficients of a model from its predictions."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regbench.arrays import compute_column_maxima, convert_to_array, is_sparse, multiply_magnitudes
from regbench.errors import InputError
from regbench.families import Family
from regbench.links import get_link
from regbench.protocol import Array, Fit

_ROUNDING_FACTOR = 64  # allowed prediction error, in units of eps × (|intercept| + |x| @ |coef|)
_MAX_NONLINEAR_FRACTION = 1e-5  # of the predictions' range; single precision inside a model passes
_PROBE_EXPONENT = 40
_MIN_PROBE_BATCH = 1000  # rows
_LOCAL_PROBE_CHANGE = 2.0  # in η: far above its rounding, and far from saturating the mean
_LOCAL_PROBE_ITERATIONS = 4
_MAX_STEP_RATIO = 32.0  # between two iterations of the local probe
# Clipped or rounded predictions still follow `coef_`: this share of the rows is within this many
# standard deviations of η. Those of a model with its own features or another link do not.
_FOLLOWING_ROW_SHARE, _FOLLOWING_DEVIATION = 0.1, 0.05
_NULL_VECTOR_NOISE = 1e-10  # a smaller component of a unit null vector is rounding error


class NonlinearModelError(InputError):
    def __init__(self) -> None:
        super().__init__("its predictions are not linear in X, so it has no coefficients to judge")


@dataclass(frozen=True)
class Predictor:
    """A model's prediction function, bound to the input form that the model takes."""

    predict: Callable[[Any], Any]
    X: Array  # the design matrix, in the dtype that `predict` takes
    family: Family
    frame: Any = None  # if set, `predict` takes this table only, not arbitrary rows of a design
    dtype: str = "float64"  # the model's precision, if it is lower than that of its output

    def select_rows(self, rows: slice = slice(None)) -> Any:
        """Return `rows` of the data, in the form that `predict` takes."""
        return self.X[rows] if self.frame is None else self.frame.iloc[rows].reset_index(drop=True)

    def compute_columns(self, rows: Any) -> Array:
        """Return the model's output in its own dtype: one column, or one for each of 2 classes."""
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            values = convert_to_array(self.predict(rows.copy()))
        row_count = rows.shape[0]
        if self.family.is_binary and values.shape == (row_count, 2):
            return values
        if values.size != row_count:
            raise InputError(
                f"its predictions for {row_count} rows have shape {values.shape}; "
                "expected one value for each row"
            )
        return values.reshape(-1, 1)

    def compute_output(self, rows: Any) -> Array:
        """Return one prediction for each of `rows`, in the dtype of the model's output."""
        columns = self.compute_columns(rows)
        if columns.shape[1] == 1 or are_class_probabilities(columns):
            return columns[:, -1]
        return columns[:, 1] - columns[:, 0]


def are_class_probabilities(columns: Array) -> bool:
    """Whether two `columns` are probabilities, and not scores whose difference is the log-odds."""
    tolerance = max(1e-5, 2 * float(np.finfo(columns.dtype).eps))
    return columns.shape[1] == 2 and np.allclose(columns.sum(axis=1), 1, atol=tolerance)


def recover_coefficients(
    predictor: Predictor, has_intercept: bool, declared: Fit | None = None
) -> tuple[Fit, str]:
    """Return the linear function that the model computes, and the model's dtype.

    The first candidate that reproduces the predictions up to rounding is used: `declared`, the
    slopes far along each axis, a regression of the predictions on X and one step along each axis,
    then on X alone. A GLM may predict either its linear predictor or its mean. Rows whose mean is
    saturated are ignored, so the caller must still check the predictions against the result.
    If no candidate fits, return `declared` if the predictions follow it in part, and otherwise
    raise `NonlinearModelError`.
    """
    X = predictor.X
    if predictor.frame is None and not is_sparse(X) and len(X) <= X.shape[1] + 1:
        X = np.vstack([X, (X[:-1] + X[1:]) / 2])  # any function is linear on so few rows
        predictor = replace(predictor, X=X)
    output = predictor.compute_output(predictor.select_rows())
    eps = float(max(np.finfo(output.dtype).eps, np.finfo(predictor.dtype).eps))
    dtype = "float32" if eps > np.finfo(float).eps else "float64"
    if not np.isfinite(output).all():
        if declared and not np.isnan(output).any():  # a GLM's mean can overflow
            return declared, dtype
        return Fit(np.nan, np.full(X.shape[1], np.nan)), dtype
    if declared and predictor.family.is_binary and np.isin(output, (-1, 0, 1)).all():
        return declared, dtype  # class labels do not determine the coefficients
    with np.errstate(all="ignore"):
        targets = _list_targets(output.astype(float), predictor.family)
        if declared and any(target.is_reproduced_by(declared, X, eps) for target in targets):
            return declared, dtype
        if is_sparse(X):
            return _recover_sparse_coefficients(predictor, targets, eps, declared), dtype
        if predictor.frame is None:
            with suppress(Exception):  # a model may reject inputs far outside the data's range
                fit = _probe_slopes(predictor, targets[0].values)
                if targets[0].is_reproduced_by(fit, X, eps):
                    return fit, dtype
            for target in reversed(targets):
                with suppress(Exception):  # or anywhere outside the data, as an encoder does
                    rows, extended = _add_local_probes(predictor, output, target)
                    for use_intercept in dict.fromkeys((has_intercept, True)):
                        fit = _regress_target(rows, extended, use_intercept)
                        if extended.is_reproduced_by(fit, rows, eps):
                            return fit, dtype
        fits = [
            (target, _regress_target(X, target, use_intercept))
            for target in reversed(targets)
            for use_intercept in dict.fromkeys((has_intercept, True))
        ]
        for target, fit in fits:
            if target.is_reproduced_by(fit, X, eps):
                return fit, dtype
        for target, fit in fits:  # the model rounds more coarsely than its output's dtype suggests
            if target.is_reproduced_by(fit, X, eps, _MAX_NONLINEAR_FRACTION):
                return fit, "float32" if (output.astype("float32") == output).all() else dtype
        if declared and any(target.follows_in_part(declared, X) for target in targets):
            return declared, dtype
    raise NonlinearModelError


@dataclass(frozen=True)
class _Target:
    """Values of the linear predictor. The rounding error of each is proportional to 1 / weight."""

    values: Array
    weights: Array
    link_error: float = 0.0  # what inverting the link adds to that error, in units of eps

    def is_reproduced_by(self, fit: Fit, X: Array, eps: float, range_fraction: float = 0) -> bool:
        magnitude = abs(fit.intercept) + multiply_magnitudes(X, fit.coef).max() + self.link_error
        tolerance = _ROUNDING_FACTOR * eps * magnitude + range_fraction * np.ptp(self.values)
        errors = self.weights * (X @ fit.coef + fit.intercept - self.values)
        return bool(np.abs(errors).max() <= tolerance < np.inf)

    def follows_in_part(self, fit: Fit, X: Array) -> bool:
        eta = X @ fit.coef + fit.intercept
        is_near = np.abs(eta - self.values) <= _FOLLOWING_DEVIATION * eta.std()
        return bool(is_near[self.weights > 0].mean() >= _FOLLOWING_ROW_SHARE)


def _list_targets(output: Array, family: Family) -> list[_Target]:
    """Interpret `output` as the linear predictor and, if the link is defined there, as the mean."""
    targets = [_Target(output, np.ones_like(output))]
    if family.is_least_squares or np.isnan(get_link(family).apply(output)).any():
        return targets
    mean_target = _apply_link(output, family)
    return [*targets, mean_target] if mean_target.weights.any() else targets


def _apply_link(mean: Array, family: Family) -> _Target:
    """Return η for `mean`, whose error is eps × its value, or × the largest if a probability."""
    values = get_link(family).apply(mean)
    weights = mean * (1 - mean) / mean.max() if family.is_binary else np.ones_like(mean)
    is_valid = np.isfinite(values)  # a saturated mean carries no information
    return _Target(np.where(is_valid, values, 0), np.where(is_valid, weights, 0), link_error=1)


def _probe_slopes(predictor: Predictor, values: Array) -> Fit:
    """Return coef[j] = (f(h[j] e[j]) - f(0)) / h[j], for powers of two h far beyond the data.

    At that distance the rounding of the intercept does not affect the slopes.
    """
    X = predictor.X
    max_exponent = np.finfo("float32" if predictor.dtype == "float32" else X.dtype).maxexp * 3 // 4
    exponents = np.frexp(compute_column_maxima(X))[1] + _PROBE_EXPONENT
    steps = np.ldexp(1.0, np.minimum(exponents, max_exponent))
    probes = np.vstack([np.zeros(len(steps)), np.diag(steps)]).astype(X.dtype)
    outputs = predictor.compute_output(probes).astype(float)
    coef = (outputs[1:] - outputs[0]) / steps
    # The origin can be far from the data, where a prediction has fewer correct digits.
    return Fit(float(np.median(values - X @ coef)) if outputs[0] else 0.0, coef)


def _recover_sparse_coefficients(
    predictor: Predictor, targets: list[_Target], eps: float, declared: Fit | None
) -> Fit:
    """Return the slopes from the origin to each column's largest value, if they reproduce a target.

    The probes are the rows of a sparse diagonal matrix, in batches about the size of X.
    """
    from scipy import sparse

    X, (row_count, term_count) = predictor.X, predictor.X.shape
    steps = np.ldexp(1.0, np.frexp(compute_column_maxima(X))[1])
    probes = sparse.diags(steps, -1, (term_count + 1, term_count), "csr", X.dtype)
    size = max(row_count, _MIN_PROBE_BATCH)
    with suppress(Exception):  # a model may reject rows outside the data, or take only a frame
        batches = (type(X)(probes[i : i + size]) for i in range(0, term_count + 1, size))
        outputs = np.concatenate([*map(predictor.compute_output, batches)]).astype(float)
        for target in targets:
            eta = get_link(predictor.family).apply(outputs) if target.link_error else outputs
            fit = Fit(float(eta[0]), (eta[1:] - eta[0]) / steps)
            # Each slope has the rounding error of eta[0], and a row adds those of its non-zeros.
            if target.is_reproduced_by(fit, X, eps * np.diff(X.tocsr().indptr).max() ** 0.5):  # type: ignore[attr-defined]
                return fit
    if declared and any(target.follows_in_part(declared, X) for target in targets):
        return declared
    raise NonlinearModelError


def _add_local_probes(
    predictor: Predictor, output: Array, target: _Target
) -> tuple[Array, _Target]:
    """Append the rows x + h[j] e[j] to X, and their linear predictors to `target`.

    They determine the coefficients of dependent columns, which predictions on X do not. x is the
    least saturated row of X. If the output is a mean, h[j] is adapted so as not to saturate it.
    """
    X, is_mean = predictor.X, bool(target.link_error)
    index = int(target.weights.argmax())
    ranges = np.ptp(X, axis=0).astype(float)
    steps = np.where(ranges > 0, ranges, np.maximum(np.abs(X[index]), 1))
    for _ in range(_LOCAL_PROBE_ITERATIONS):
        probes = (X[index] + np.diag(steps)).astype(X.dtype)
        outputs = np.append(output, predictor.compute_output(probes)).astype(float)
        if not is_mean:
            return np.vstack([X, probes]), _Target(outputs, np.ones_like(outputs))
        extended = _apply_link(outputs, predictor.family)
        changes = np.abs(extended.values[len(X) :] - target.values[index])
        ratios = np.where(extended.weights[len(X) :] > 0, _LOCAL_PROBE_CHANGE / changes, 0)
        steps = steps * np.clip(ratios, 1 / _MAX_STEP_RATIO, _MAX_STEP_RATIO)
    return np.vstack([X, probes]), extended


def _regress_target(X: Array, target: _Target, use_intercept: bool) -> Fit:
    """Weighted least squares on centred, scaled columns, with one step of refinement.

    If columns are dependent, return the solution of least ‖coef‖, as an L2 penalty would select.
    """
    weights = target.weights
    means = np.average(X, axis=0, weights=weights**2) * use_intercept
    design = np.column_stack([np.full(len(X), float(use_intercept)), X - means]) * weights[:, None]
    scales = np.abs(design).max(axis=0)
    scales[1:][(np.ptp(X, axis=0) == 0) & use_intercept] = np.inf  # centring left only rounding
    scales[scales == 0] = np.inf
    design /= scales
    left, singular, right = np.linalg.svd(design, full_matrices=len(X) < design.shape[1])
    rank = int((singular > np.finfo(float).eps * max(design.shape) * singular[0]).sum())
    solution = np.zeros(design.shape[1])
    for _ in range(2):
        residuals = target.values * weights - design @ solution
        solution += (residuals @ left[:, :rank] / singular[:rank]) @ right[:rank]
    null_vectors = (np.where(np.abs(right[rank:]) > _NULL_VECTOR_NOISE, right[rank:], 0) / scales).T
    parameters = solution / scales
    if null_vectors.any():
        parameters -= (
            null_vectors @ np.linalg.lstsq(null_vectors[1:], parameters[1:], rcond=None)[0]
        )
    return Fit(float(parameters[0] - means @ parameters[1:]), parameters[1:])
