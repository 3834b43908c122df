"""`fit_linear_model`: regbench's own solver as a function, in the caller's process."""

from __future__ import annotations

import math
import numbers
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from regbench.arrays import convert_to_array
from regbench.errors import InputError
from regbench.families import FAMILIES
from regbench.links import get_link
from regbench.protocol import DEFAULT_TOLERANCES, MODEL_PRESETS, Array, Model, Task
from regbench.solvers.closed_form import NonFiniteError, Solution, solve_least_squares
from regbench.solvers.families import get_loss
from regbench.solvers.glm import solve_glm
from regbench.solvers.kernels import NumpyKernels
from regbench.solvers.stiff import (
    MAX_WEIGHT_RATIO,
    has_extreme_weights,
    is_glm_optimum,
    may_be_stiff,
    solve_stiff_least_squares,
)
from regbench.solvers.threads import count_blas_threads
from regbench.solvers.validation import convert_inputs, is_tensor, raise_for_non_finite

_MODEL_KINDS_BY_LOSS = {"squared": "ridge"} | {
    kind: kind for kind, preset in MODEL_PRESETS.items() if not preset.family.is_least_squares
}
ENGINES = ("numpy", "numba", "torch", "triton")


@dataclass(frozen=True)
class LinearModel:
    """The linear predictor is intercept + X @ coef."""

    intercept: float
    coef: Array  # (term_count,), a float64 NumPy array in the order of X's columns
    method: str  # the algorithm that the data required
    model: Model = field(default_factory=Model)  # the objective, with `estimated_theta`
    fit_intercept: bool = True
    dtype: str = "float64"  # the precision of the data that it was fitted to
    columns: tuple[Any, ...] = ()  # the labels of X's columns, if it had any

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each coefficient: its column's label, or x0, x1 and so on."""
        return tuple(map(str, self.columns or (f"x{index}" for index in range(len(self.coef)))))

    @property
    def feature_names_in_(self) -> tuple[Any, ...]:
        """`columns`, which as in scikit-learn is an attribute only if X had labels."""
        if not self.columns:
            raise AttributeError("feature_names_in_ requires labels for the columns of X")
        return self.columns

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return the mean for each row of `X`, on the host: the inverse link of η.

        A data frame's columns are matched by label, if the model has `columns`.
        """
        X, offset = (convert_to_array(a) if is_tensor(a) else a for a in (X, offset))
        labels = tuple(getattr(X, "columns", self.columns))
        if self.columns and labels != self.columns:
            if missing := [label for label in self.columns if label not in labels]:
                raise InputError(f"X has no column {missing[0]!r}, which the model was fitted to.")
            X = X[list(self.columns)]
        rows = X if hasattr(X, "tocsr") else np.asarray(X, float)
        rows = rows.reshape(-1, 1) if rows.ndim == 1 else rows
        if rows.shape[1:] != self.coef.shape:
            raise InputError(f"X has shape {rows.shape}; expected (row_count, {len(self.coef)}).")
        offsets = np.ravel(np.asarray(0 if offset is None else offset, float))
        if len(offsets) not in (1, rows.shape[0]):
            raise InputError(f"offset has {len(offsets)} values; expected {rows.shape[0]}.")
        eta = self.intercept + rows @ self.coef + offsets
        return get_link(self.model.family).apply_inverse(eta)


def solve_task(task: Task, kernels: NumpyKernels) -> Solution:
    """Minimise the objective of `task.model`, which has no L1 penalty."""
    is_stiff = may_be_stiff(task, kernels)
    if task.model.family.is_least_squares:
        return (solve_stiff_least_squares if is_stiff else solve_least_squares)(task, kernels)
    y_scale = 1.0
    if get_loss(task.model.family).is_reciprocal:  # a power of two, so that scaling is exact
        y_scale = 2.0 ** math.frexp(task.y.mean(dtype=float))[1]
        model = replace(task.model, alpha=task.model.alpha / y_scale / y_scale)
        offset = None if task.offset is None else task.offset * y_scale
        task = replace(task, y=task.y / y_scale, offset=offset, model=model)
    solution = solve_glm(task, kernels)
    if is_stiff and solution.converged:
        solution = solution._replace(converged=is_glm_optimum(task, kernels, solution))
    return solution._replace(intercept=solution.intercept / y_scale, coef=solution.coef / y_scale)


def fit_linear_model(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    alpha: float = 0.0,
    fit_intercept: bool = True,
    loss: str = "squared",
    link: str | None = None,
    power: float | None = None,
    theta: float | None = None,
    offset: Any = None,
    engine: str | None = None,
    terms: Sequence[str] | None = None,
) -> LinearModel:
    """Fit a linear model with η = intercept + X b + offset, and an unpenalised intercept.

    The "squared" loss minimises Σ w (y - η)² + alpha ‖b‖². The others minimise
    Σ w d(y, μ) / 2 + alpha ‖b‖² / 2, where d is the unit deviance:

        logistic, probit, cloglog:  0 ≤ y ≤ 1
        poisson:                    y ≥ 0
        gamma:                      y > 0; `link` is "log" (the default) or "inverse"
        tweedie:                    y ≥ 0; 1 < `power` < 2, 1.5 by default
        negative-binomial:          y ≥ 0; `theta` > 0, estimated by default

    `X` has shape (row_count, term_count), or (row_count,) for one feature. `y`, `sample_weight` and
    `offset` have shape (row_count,). Each is an array, a list, a data frame or a PyTorch tensor.
    `engine` is "numpy", "numba", "torch" or "triton". The default is "numpy", or for the squared
    loss on a GPU the faster of the last two. If columns are dependent, one minimiser is returned.
    `terms` names the columns of `X`. The default is a data frame's own labels.

    Raises `InputError` for invalid input, or if the objective has no finite minimiser.
    """
    model = _build_model(loss, alpha, link, power, theta)
    is_least_squares = model.family.is_least_squares
    if not isinstance(fit_intercept, (bool, np.bool_)):
        raise InputError(f"fit_intercept is {fit_intercept!r}; expected True or False.")
    if engine is None and is_least_squares and is_tensor(X) and X.is_cuda:
        from regbench.solvers.torch_kernels import select_default_engine

        engine = select_default_engine(X.device)
    engine = "numpy" if engine is None else engine
    if engine not in ENGINES:
        raise InputError(f"engine is {engine!r}; expected one of {', '.join(ENGINES)}.")
    use_tensors = engine in ("torch", "triton")
    if use_tensors and not is_least_squares:
        raise InputError(f"engine={engine!r} supports only loss='squared', not {loss!r}.")
    if engine == "triton" and not (is_tensor(X) and X.is_cuda):
        raise InputError("engine='triton' requires X to be a CUDA tensor.")

    inputs = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
    arrays = convert_inputs(inputs, model.family, use_tensors)
    columns = tuple(getattr(X, "columns", ()) if terms is None else terms)
    if terms is not None and len(columns) != (term_count := arrays["X"].shape[1]):
        raise InputError(f"terms has {len(columns)} names; expected {term_count}, one per column.")
    dtype = "float32" if arrays["X"].itemsize == 4 else "float64"
    task = Task(
        arrays["X"],
        arrays["y"],
        bool(fit_intercept),
        arrays.get("sample_weight"),
        model,
        DEFAULT_TOLERANCES[dtype],
        arrays.get("offset"),
    )
    try:
        solution = _solve_on_engine(task, engine)
    except NonFiniteError:
        raise_for_non_finite(inputs)
        raise
    if not solution.converged:
        cause = "X is too ill-conditioned"
        if not is_least_squares:
            cause = "the objective may have no finite minimiser (separation, or a constant y)"
        message = f"The solver did not converge: {cause}. Remove columns or raise alpha."
        if model.estimates_theta:
            message += ' If y is not overdispersed, use loss="poisson" or set theta.'
        if has_extreme_weights(task):
            weights = arrays["sample_weight"]
            message += (
                f" Also, sample_weight ranges from {float(weights.min()):g} to "
                f"{float(weights.max()):g}. Reduce that ratio to {MAX_WEIGHT_RATIO:g} or less."
            )
        raise InputError(message)
    if not math.isfinite(solution.intercept) or not np.isfinite(solution.coef).all():
        raise InputError("The coefficients overflow float64. Rescale X or y.")
    if solution.theta is not None:
        model = replace(model, estimated_theta=solution.theta)
    return LinearModel(
        solution.intercept, solution.coef, solution.method, model, task.intercept, dtype, columns
    )


def _build_model(
    loss: str, alpha: float, link: str | None, power: float | None, theta: float | None
) -> Model:
    if loss not in list(_MODEL_KINDS_BY_LOSS):
        raise InputError(f"loss is {loss!r}; expected one of {', '.join(_MODEL_KINDS_BY_LOSS)}.")
    if not (isinstance(alpha, (float, numbers.Real)) and 0 <= alpha < math.inf):
        raise InputError(f"alpha is {alpha!r}; expected a finite number that is at least 0.")
    kind = _MODEL_KINDS_BY_LOSS[loss]
    family = MODEL_PRESETS[kind].family
    links = [f.link for f in FAMILIES if f.name == family.name]
    if link is not None and link not in links:
        raise InputError(f"link is {link!r}; for loss={loss!r}, expected {' or '.join(links)}.")
    for name, value, lower, upper in (("power", power, 1, 2), ("theta", theta, 0, math.inf)):
        if value is not None and name != family.parameter_name:
            raise InputError(f"{name} is {value!r}, but loss={loss!r} has no {name}. Omit it.")
        if value is not None and not (isinstance(value, numbers.Real) and lower < value < upper):
            raise InputError(f"{name} is {value!r}; expected a number in ({lower}, {upper}).")
    return Model(kind, float(alpha), 0.0, link, power and float(power), theta and float(theta))


def _solve_on_engine(task: Task, engine: str) -> Solution:
    if engine in ("numpy", "numba"):
        kernels = _get_host_kernels(engine, count_blas_threads(task.X), os.getpid())
        return solve_task(task, kernels)
    X: Any = task.X
    kernels = _get_torch_kernels(X.device, engine == "triton")
    if engine == "torch":
        return solve_task(task, kernels)
    with sys.modules["torch"].cuda.device(X.device):  # Triton launches on the current device
        return solve_task(task, kernels)


@lru_cache(maxsize=8)
def _get_host_kernels(engine: str, thread_count: int, process_id: int) -> NumpyKernels:
    """`process_id` is part of the cache key because a thread pool does not survive a fork."""
    if engine == "numpy":
        return NumpyKernels(thread_count)
    from regbench.solvers.numba_kernels import NumbaKernels

    return NumbaKernels(thread_count)


@lru_cache(maxsize=8)
def _get_torch_kernels(device: Any, use_triton: bool) -> NumpyKernels:
    from regbench.solvers.torch_kernels import TorchKernels

    return TorchKernels(device, use_triton)
