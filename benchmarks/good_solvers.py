"""Backward-stable solvers, which `false_verdicts.py` must never judge `disagree`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, special

from regbench import families
from regbench.backends.numpy import ClosedForm
from regbench.evaluation.objectives import Objective
from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import DEFAULT_TOLERANCES, Array, Fit, Task
from regbench.worker.preprocessing import Preprocessor

LAPACK_DRIVERS = {"pivoted QR": "gelsy", "SVD": "gelsd"}
RANK_CUTOFF = 24  # of those drivers, in units of eps


def differentiate_probit(y: Array, eta: Array, _: None) -> tuple[Array, Array]:
    log_density = -(eta**2 + math.log(2 * math.pi)) / 2
    lower, upper = (np.exp(log_density - special.log_ndtr(sign * eta)) for sign in (1, -1))
    return y * lower - (1 - y) * upper, lower * upper


def differentiate_cloglog(y: Array, eta: Array, _: None) -> tuple[Array, Array]:
    hazard = np.exp(eta)
    ratio = 1 / special.exprel(hazard)
    return y * ratio - (1 - y) * hazard, hazard * ratio


def differentiate_tweedie(y: Array, eta: Array, power: float) -> tuple[Array, Array]:
    information = np.exp((2 - power) * eta)
    return y * np.exp((1 - power) * eta) - information, information


def differentiate_negative_binomial(y: Array, eta: Array, theta: float) -> tuple[Array, Array]:
    mean = np.exp(eta)
    return (y - mean) / (1 + mean / theta), mean / (1 + mean / theta)


# Each family's (y, η, parameter) -> (score, expected information), in the dtype of η.
NEWTON_FORMULAS = {
    families.LOGISTIC: lambda y, eta, _: (
        y - special.expit(eta),
        special.expit(eta) * special.expit(-eta),
    ),
    families.PROBIT: differentiate_probit,
    families.CLOGLOG: differentiate_cloglog,
    families.POISSON: lambda y, eta, _: (y - np.exp(eta), np.exp(eta)),
    families.GAMMA: lambda y, eta, _: differentiate_tweedie(y, eta, 2),
    families.GAMMA_INVERSE: lambda y, eta, _: (1 / eta - y, eta**-2),
    families.TWEEDIE: differentiate_tweedie,
    families.NEGATIVE_BINOMIAL: differentiate_negative_binomial,
}


def create_task(problem: Problem, dtype: str) -> Task:
    X, y, weights, offset = (
        None if values is None else values.astype(dtype)
        for values in (problem.X, problem.y, problem.weights, problem.offset)
    )
    return Task(X, y, problem.intercept, weights, problem.model, DEFAULT_TOLERANCES[dtype], offset)


def fit_standardized(task: Task, driver: str, signs: Array | None = None) -> Fit:
    """Centre and scale the columns, then solve with a LAPACK driver that finds the rank.

    With an L1 penalty, `signs` are those of the optimum's coefficients.
    """
    dtype, ones = task.X.dtype, int(task.intercept)
    penalty = task.model.penalty.to_sum(task.total_weight)
    signs = signs if penalty.l1 else np.ones(task.X.shape[1])
    X, coef = task.X[:, signs != 0], np.zeros(len(signs))
    if not X.size and not ones:
        return Fit(0.0, coef)
    means = (X.mean(axis=0, dtype=float) * ones).astype(dtype)
    design = np.insert(X - means, [0] * ones, 1, axis=1)
    penalties = np.insert(np.full(len(means), penalty.l2**0.5), [0] * ones, 0)
    scales = np.hypot(linalg.norm(design.astype(float), axis=0), penalties)
    scales = np.where(scales > 0, scales, 1).astype(dtype)
    l1_gradient = (np.insert(penalty.l1 * signs[signs != 0], [0] * ones, 0) / scales).astype(dtype)

    def solve_least_squares(matrix: Array, target: Array) -> Array:
        """Minimise ‖matrix x - target‖² / 2 + `l1_gradient` · x."""
        options = {"cond": RANK_CUTOFF * np.finfo(dtype).eps, "lapack_driver": driver}
        if l1_gradient.any():
            target = target - linalg.lstsq(matrix.T, l1_gradient, **options)[0]
        return linalg.lstsq(matrix, target, **options)[0]

    if task.model.family.is_least_squares and not penalty:
        target_mean = dtype.type(task.y.mean(dtype=float) * ones)
        solution = solve_least_squares(design / scales, task.y - target_mean)
    else:
        target_mean = 0.0
        solution = run_newton(
            task, design / scales, (penalties / scales).astype(dtype), solve_least_squares
        )
    solution = (solution / scales).astype(float)
    coef[signs != 0] = solution[ones:]
    return Fit(float(float(target_mean) + solution[:ones].sum() - means @ solution[ones:]), coef)


def run_newton(
    task: Task, design: Array, penalties: Array, solve: Callable[[Array, Array], Array]
) -> Array:
    """Iteratively reweighted least squares, started from μ near y."""
    y, family = task.y, task.model.family
    formulas = {families.GAUSSIAN: lambda y, eta, _: (y - eta, 1 + 0 * y), **NEWTON_FORMULAS}
    differentiate = family.select(formulas, "run_newton")
    weights = np.ones_like(y) if task.weights is None else task.weights
    offset = np.zeros_like(y) if task.offset is None else task.offset
    start = (y + y.mean()) / 2 if family.has_dispersion else y + 0.1
    predictor = get_link(family).apply((y + 0.5) / 2 if family.is_binary else start).astype(y.dtype)
    solution, previous_change = np.zeros(design.shape[1], y.dtype), np.inf
    unexplained = predictor - offset  # the part of the starting predictor that `solution` lacks
    unit = np.abs(predictor).mean() if family == families.GAMMA_INVERSE else 1.0
    for _ in range(50 if family.is_canonical else 500):  # Fisher scoring converges linearly
        score, information = differentiate(y, predictor, family.parameter)
        information = np.maximum(information, np.finfo(y.dtype).tiny)
        row_scales = np.sqrt(weights * information)
        step = solve(
            np.vstack([design * row_scales[:, None], np.diag(penalties)]),
            np.append(row_scales * (unexplained + score / information), -penalties * solution),
        )
        solution, unexplained = solution + step, 0
        predictor, change = design @ solution + offset, np.abs(design @ step).max()
        if previous_change <= change < 1e-2 * unit:  # only rounding remains
            break
        previous_change = change
    return solution


def fit_preprocessed(problem: Problem, dtype: str, fit_task: Callable[[Task], Fit]) -> Fit:
    """Scale the columns and subtract a least-squares offset, as the worker does."""
    task, preprocessor = (
        create_task(problem, dtype),
        Preprocessor(problem.model, problem.intercept, True),
    )
    arrays = {name: getattr(task, name) for name in ("X", "y", "weights", "offset")}
    arrays = preprocessor.transform_arrays({k: v for k, v in arrays.items() if v is not None})
    fit = fit_task(replace(task, model=preprocessor.model, **{"offset": None, **arrays}))
    return preprocessor.restore_coefficients(fit)


def iter_good_fits(objective: Objective, dtype: str) -> Iterator[tuple[str, Fit]]:
    """The LAPACK solvers are given the optimum's θ and active set, so they only round."""
    problem = objective.problem
    for name, driver in LAPACK_DRIVERS.items():
        fit_task = partial(fit_standardized, driver=driver, signs=np.sign(objective.reference.coef))
        yield name, fit_preprocessed(problem, dtype, fit_task)
        yield name, fit_preprocessed(problem.select_rows(np.argsort(-problem.y)), dtype, fit_task)
    if not problem.model.l1_ratio:
        backend = ClosedForm()
        backend.start("cpu", 1)
        problem = replace(problem, model=replace(problem.model, estimated_theta=None))
        fit = fit_preprocessed(problem, dtype, lambda task: backend.fit(backend.load(task)))
        yield "regbench's `numpy`", fit
