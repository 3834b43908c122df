"""Count false verdicts on seeded problems.

    python benchmarks/false_verdicts.py [COUNT] [--glm-count COUNT] [--dominant-count COUNT]
                                        [--family-count COUNT] [--first-seed SEED]

A good solver must never be `disagree`. A gross or injected error must always be. A small effect
with the wrong sign must never be `agree`, nor must any answer that is over one standard error off
on data with noise. The exit status is 1 if any verdict is false.
"""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

import numpy as np
from scipy import linalg, special

from regbench import families
from regbench.backends.numpy import ClosedForm
from regbench.errors import InputError
from regbench.evaluation.accuracy import (
    ErrorMetrics,
    compute_min_r2,
    compute_residual_noise,
    compute_solution_scale,
)
from regbench.evaluation.objectives import Objective, get_objective_class
from regbench.evaluation.verdict import Tolerance, classify_errors
from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import DEFAULT_TOLERANCES, Array, Fit, Model, Task
from regbench.results.schema import Verdict
from regbench.worker.preprocessing import Preprocessor

VERDICTS = (Verdict.AGREE, Verdict.LIMITED, Verdict.DISAGREE)
DECIMAL_RANGE = {"float64": 14, "float32": 6}  # powers of ten that each precision resolves
INJECTION_FACTOR = 100  # times the largest error of the good solvers
LAPACK_DRIVERS = {"pivoted QR": "gelsy", "SVD": "gelsd"}
# Tune on seeds from 0. After changing a rule because of a held-out seed, choose a new range.
FIRST_HELD_OUT_SEED = 1_000_000
RANK_CUTOFF = 24  # of those drivers, in units of eps
FAMILY_MODELS = (
    Model("ridge"),
    Model("elastic-net", l1_ratio=0.5),
    Model("logistic"),
    Model("probit"),
    Model("cloglog"),
    Model("poisson"),
    Model("gamma"),
    Model("gamma", link="inverse"),
    Model("tweedie", power=1.3),
    Model("negative-binomial", theta=2.0),
    Model("negative-binomial"),
)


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


class AnswerKind(Enum):
    """Each value is the table's label, and the verdicts that are false for such an answer."""

    GOOD = "Good solver", (Verdict.DISAGREE,)
    # A fixed cut-off can drop a direction that another good solver resolves.
    TRUNCATED = "Good solver, but R² 0.05 below another's", (Verdict.AGREE,)
    GROSS = "Gross error", (Verdict.AGREE, Verdict.LIMITED)
    INJECTED = "Injected error", (Verdict.AGREE, Verdict.LIMITED)
    SIGN = "Wrong sign", (Verdict.AGREE,)
    STDERR = "Over one standard error off", (Verdict.AGREE,)


@dataclass(frozen=True)
class Outcome:
    kind: AnswerKind
    name: str
    verdict: Verdict
    is_stderr_pass: bool = False  # `agree`, with a parameter over one standard error off

    @property
    def is_false(self) -> bool:
        return self.is_stderr_pass or self.verdict in self.kind.value[1]


def get_dtype(seed: int) -> str:
    return ("float64", "float32")[seed % 2]


def generate_features(rng: np.random.Generator, shape: tuple[int, int], decades: float) -> Array:
    """Half are well conditioned; the others have singular values over up to `decades`."""
    X, term_count = rng.normal(size=shape), shape[1]
    if rng.random() < 0.5:
        spectrum = np.logspace(0, -rng.uniform(0, decades), term_count)
        X = X * spectrum @ linalg.qr(rng.normal(size=(term_count, term_count)))[0]
    return X


def round_to_digits(values: Array, digit_count: int) -> Array:
    """Return `values` as read back from a file with `digit_count` significant digits."""
    rounded = [float(f"{value:.{digit_count}g}") for value in values.ravel().tolist()]
    return np.reshape(rounded, values.shape)


def build_problem(seed: int, rng: np.random.Generator, X: Array, y: Array, **fields) -> Problem:
    """Add a dependent column to a quarter of problems, and round X to 6 to 15 digits in a third."""
    if rng.random() < 0.25:
        X = np.column_stack([X, (X[:, 0], X[:, 0] + 0.3 * X[:, -1], 0 * y)[rng.integers(3)]])
    if rng.random() < 1 / 3:
        X = round_to_digits(X, rng.integers(6, 16))
    return Problem(str(seed), X, y, tuple(f"x{index}" for index in range(X.shape[1])), **fields)


def generate_least_squares_problem(seed: int) -> Problem:
    rng, decades = np.random.default_rng(seed), DECIMAL_RANGE[get_dtype(seed)]
    p = int(rng.choice([1, 2, 3, 5, 10, 30]))
    n = int(rng.choice([max(2, p // 2), p + 2, 3 * p + 5, 200, 3000]))
    intercept = rng.random() < 0.8
    X = generate_features(rng, (n, p), 0.8 * decades)
    coef = rng.normal(size=p)
    if seed % 3 == 0:  # one effect is near or below the tolerance
        coef[-1] *= 10 ** -np.random.default_rng([seed, 1]).uniform(2, 0.8 * decades)
    y = X @ coef + rng.choice([0, 1e-6, 0.1, 30]) * rng.normal(size=n)
    if rng.random() < 0.4:
        X += 10 ** rng.uniform(0, 0.5 * decades, p) * (rng.random(p) < 0.5)
    if rng.random() < 0.3:
        y += 10 ** rng.uniform(0, 0.6 * decades)
    if rng.random() < 0.5:
        X, y = X * 10 ** rng.uniform(-6, 6, p), y * 10 ** rng.uniform(-6, 6)
    return build_problem(seed, rng, X, y, intercept=intercept)


def generate_glm_problem(seed: int) -> Problem:
    rng, decades = np.random.default_rng([seed, 2]), DECIMAL_RANGE[get_dtype(seed)]
    kind = ("logistic", "poisson")[seed // 2 % 2]
    p, n = int(rng.choice([1, 2, 3, 5, 10])), int(rng.choice([80, 300, 2000]))
    intercept = rng.random() < 0.8
    X = generate_features(rng, (n, p), 0.6 * decades)
    predictor = X @ rng.normal(size=p)
    predictor *= rng.choice([0.1, 1.0, 2.0]) / predictor.std()
    predictor += intercept * rng.uniform(-2, 1 if kind == "logistic" else 6)
    offset = rng.normal(0, 0.5, n) if rng.random() < 0.25 else None
    predictor += 0 if offset is None else offset
    y = (
        rng.binomial(1, special.expit(predictor))
        if kind == "logistic"
        else rng.poisson(np.exp(predictor))
    )
    if intercept and rng.random() < 0.4:
        X += 10 ** rng.uniform(0, 0.5 * decades, p) * (rng.random(p) < 0.5)
    if rng.random() < 0.5:
        X *= 10 ** rng.uniform(-4, 4, p)
    weights = rng.uniform(0.2, 5, n) if rng.random() < 0.25 else None
    model = Model(kind, 10 ** rng.uniform(-2, 2) if rng.random() < 0.25 else 0.0)
    fields = {"intercept": intercept, "weights": weights, "offset": offset, "model": model}
    return build_problem(seed, rng, X, y.astype(float), **fields)


def sample_target(rng: np.random.Generator, family: families.Family, mean: Array) -> Array:
    """Draw from `family`. A dispersion is between 1e-6 and 1, and an unknown θ is 2."""
    if family.is_binary:
        return rng.binomial(1, mean).astype(float)
    if not family.has_dispersion:
        factors = rng.gamma(2.0, 0.5, len(mean)) if family.parameter_name else 1.0
        return rng.poisson(mean * factors).astype(float)
    dispersion = rng.choice([1e-6, 0.05, 1.0])
    if family.is_least_squares:
        return rng.normal(mean, dispersion**0.5)
    shapes = rng.poisson(1 / dispersion, len(mean)) if family.parameter_name else 1 / dispersion
    return mean * dispersion * rng.gamma(shapes, size=len(mean))


def generate_family_problem(seed: int) -> Problem:
    """Cycle through `FAMILY_MODELS`. Most are penalised, and half of those are standardised."""
    rng, decades = np.random.default_rng([seed, 5]), DECIMAL_RANGE[get_dtype(seed)]
    model = FAMILY_MODELS[seed // 2 % len(FAMILY_MODELS)]
    family = model.family
    p, n = int(rng.choice([1, 2, 3, 5, 10])), int(rng.choice([80, 300, 2000]))
    needs_positive_predictor = family == families.GAMMA_INVERSE
    intercept = needs_positive_predictor or rng.random() < 0.8
    X = generate_features(rng, (n, p), 0.6 * decades)
    predictor = X @ rng.normal(size=p)
    predictor *= rng.choice([0.1, 0.5, 1.0]) / predictor.std()
    predictor += intercept * rng.uniform(-1, 0.5 if family.is_binary else 6)
    offset = rng.normal(0, 0.5, n) if rng.random() < 0.25 else None
    predictor += 0 if offset is None else offset
    unit = 1.0
    if needs_positive_predictor:  # it has the units of 1 / y
        unit = 10 ** rng.uniform(-5, 3)
        predictor = unit * (predictor - predictor.min() + 1)
        offset = None if offset is None else unit * offset
    y = sample_target(rng, family, get_link(family).apply_inverse(predictor))
    if intercept and rng.random() < 0.4:
        X += 10 ** rng.uniform(0, 0.5 * decades, p) * (rng.random(p) < 0.5)
    if rng.random() < 0.5:
        X *= 10 ** rng.uniform(-4, 4, p)
    weights = rng.uniform(0.2, 5, n) if rng.random() < 0.25 else None
    if family.is_least_squares or rng.random() < 0.6:
        alpha = 10 ** rng.uniform(-2, 1) / unit / (1 if model.penalty.is_summed else n)
        l1_ratio = model.l1_ratio if family.is_least_squares else float(rng.choice([0, 0.5, 1]))
        model = replace(model, alpha=alpha, l1_ratio=l1_ratio, standardize=rng.random() < 0.5)
    fields = {"intercept": intercept, "weights": weights, "offset": offset, "model": model}
    return build_problem(seed, rng, X, y, **fields)


def generate_dominant_effect_problem(seed: int) -> Problem:
    """One effect is 10 to 10,000 times the others. Most standard errors are below 1e-3 of it."""
    rng = np.random.default_rng([seed, 3])
    p, n = int(rng.choice([2, 3, 5, 10])), int(rng.choice([50, 500, 5000]))
    X, coef = generate_features(rng, (n, p), 1.5), rng.normal(size=p) * 10 ** -rng.uniform(1, 4)
    coef[0] = 1
    predictor = X @ coef / (X @ coef).std()
    if rng.random() < 0.2:
        model, y = Model("poisson"), rng.poisson(np.exp(predictor + rng.uniform(3, 12)))
    else:
        model, noise = Model(), 10 ** -rng.uniform(2, 4.9) * rng.normal(size=n)
        y = (predictor + noise + rng.choice([0, 1, 100])) * 10 ** rng.uniform(-3, 3)
    if rng.random() < 0.4:
        X += 10 ** rng.uniform(0, 2, p) * (rng.random(p) < 0.5)
    if rng.random() < 0.5:
        X *= 10 ** rng.uniform(-3, 3, p)
    return Problem(str(seed), X, y.astype(float), tuple(f"x{j}" for j in range(p)), model=model)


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


def replace_coef(objective: Objective, coef: Array) -> Fit:
    """Return `coef`, with the intercept that keeps the prediction at the mean exact."""
    reference = objective.reference
    return Fit(reference.intercept - reference.mean[:-1] @ (coef - reference.coef), coef)


def iter_gross_fits(objective: Objective) -> Iterator[tuple[str, Fit]]:
    coef = objective.reference.coef
    yield "zeros", Fit(0.0, 0 * coef)
    for name, factor in {"the mean": 0, "halved": 0.5, "negated": -1}.items():
        yield name, replace_coef(objective, factor * coef)


def is_r2_lost(errors: ErrorMetrics, other: ErrorMetrics) -> bool:
    return errors.r2 is not None and errors.r2 < compute_min_r2(other.r2)


def is_gross(errors: ErrorMetrics, good: list[ErrorMetrics], rtol: float) -> bool:
    """Exclude the problems on which the good solvers do little better than this answer."""
    if all(is_r2_lost(errors, other) for other in good):
        return True
    good_error = max(other.fitted_error for other in good)
    return errors.fitted_error > max(INJECTION_FACTOR * good_error, 10 * rtol)


def iter_injected_fits(objective: Objective, error: float, seed: int) -> Iterator[tuple[str, Fit]]:
    """Yield answers whose `ErrorMetrics.error` is about `error`."""
    reference, std = objective.reference, objective.reference.std[:-1]
    scale = compute_solution_scale(reference, objective.min_target_std)
    if not len(varying := [index for index in reference.factorization.columns.basis if std[index]]):
        return
    directions = {
        "one coefficient": np.arange(len(std)) == np.random.default_rng(seed).choice(varying)
    }
    # The weakest direction is the hardest to detect: it barely changes the fitted values.
    if reference.coef.any() and not len(reference.dependent):
        weakest = np.linalg.svd(
            reference.factorization.solve_working_problem().inverse_hessian_factor * std[:, None]
        )[0][:, 0]
        directions["the weakest direction"] = weakest / np.abs(weakest).max()
    for name, direction in directions.items():
        step = direction * (error * scale) / np.where(std > 0, std, np.inf)
        yield name, replace_coef(objective, reference.coef + step)
    if objective.problem.intercept:
        shift = error * max(scale, abs(reference.mean[-1]))
        yield "the intercept", Fit(reference.intercept + shift, reference.coef)


def negate_smallest_effect(objective: Objective) -> Fit | None:
    """Negate the smallest effect that is significant and above the rounding of float64."""
    reference = objective.reference
    if objective.stderr is None:
        return None
    degrees_of_freedom = len(objective.problem.y) - reference.factorization.rank
    min_t = special.stdtrit(degrees_of_freedom, 1 - 1e-6) if objective.is_exact_fit else 1.0
    effects = np.abs(reference.coef) * reference.std[:-1]
    is_significant = np.abs(reference.coef) > min_t * objective.stderr[-len(effects) :]
    is_significant &= effects > 1e3 * compute_residual_noise(reference, "float64")
    if not is_significant.any():
        return None
    index = np.where(is_significant, effects, np.inf).argmin()
    return replace_coef(
        objective, reference.coef * np.where(np.arange(len(reference.coef)) == index, -1, 1)
    )


def iter_stderr_fits(objective: Objective, seed: int) -> Iterator[tuple[str, Fit]]:
    """Yield answers with a parameter or the mean prediction 1.1 to 100 standard errors off."""
    reference, stderr = objective.reference, objective.stderr
    if stderr is None or objective.is_exact_fit or len(reference.dependent):
        return
    coef, coef_stderr = reference.coef, stderr[-len(reference.coef) :]
    distance = 1.1 * (100 / 1.1) ** np.random.default_rng([seed, 4]).random()
    is_smallest = np.arange(len(coef)) == np.abs(coef * reference.std[:-1]).argmin()
    yield (
        "the smallest effect",
        replace_coef(objective, coef + distance * coef_stderr * is_smallest),
    )
    if max_t := np.abs(coef / coef_stderr).max():
        yield "shrunk", replace_coef(objective, coef * (1 - distance / max_t))
    if objective.problem.intercept:  # `prediction_stderr` is √k standard errors of the mean
        shift = distance * objective.prediction_stderr
        yield "the mean prediction", Fit(reference.intercept + shift, coef)


def exceeds_stderr(objective: Objective, errors: ErrorMetrics) -> bool:
    """Return whether the data have noise, and a parameter is over one standard error off."""
    if objective.stderr is None or objective.is_exact_fit:
        return False
    return bool((np.abs(errors.parameter_errors) > objective.stderr)[objective.is_identified].any())


def iter_outcomes(problem: Problem, seed: int, dtype: str | None = None) -> Iterator[Outcome]:
    """Judge every answer to one problem. Raises `InputError` if it has no finite optimum."""
    objective, dtype = get_objective_class(problem)(problem), dtype or get_dtype(seed)
    rtol = DEFAULT_TOLERANCES[dtype]

    def measure_fit(fit: Fit) -> ErrorMetrics:
        return objective.measure_errors(fit.intercept, np.asarray(fit.coef, float))

    def classify_answer(kind: AnswerKind, name: str, errors: ErrorMetrics) -> Outcome:
        verdict = classify_errors(objective, errors, dtype, Tolerance(rtol))
        is_stderr_pass = verdict == Verdict.AGREE and exceeds_stderr(objective, errors)
        return Outcome(kind, name, verdict, is_stderr_pass)

    named_errors = [(name, measure_fit(fit)) for name, fit in iter_good_fits(objective, dtype)]
    good = [errors for _, errors in named_errors]
    exact_errors = measure_fit(Fit(objective.reference.intercept, objective.reference.coef))
    for name, errors in named_errors:
        # Another solver can exceed the exact R² by fitting the rounding of dependent columns.
        is_truncated = name in LAPACK_DRIVERS and is_r2_lost(errors, exact_errors)
        is_truncated &= any(is_r2_lost(errors, other) for other in good)
        yield classify_answer(
            AnswerKind.TRUNCATED if is_truncated else AnswerKind.GOOD, name, errors
        )
    for name, fit in iter_gross_fits(objective):
        if is_gross(errors := measure_fit(fit), good, rtol):
            yield classify_answer(AnswerKind.GROSS, name, errors)
    injected_error = max(10 * rtol, *(INJECTION_FACTOR * errors.error for errors in good))
    for name, fit in iter_injected_fits(objective, injected_error, seed):
        yield classify_answer(AnswerKind.INJECTED, name, measure_fit(fit))
    if fit := negate_smallest_effect(objective):
        yield classify_answer(AnswerKind.SIGN, "the smallest effect", measure_fit(fit))
    for name, fit in iter_stderr_fits(objective, seed):
        yield classify_answer(AnswerKind.STDERR, name, measure_fit(fit))


def report_verdicts(
    title: str, generate_problem: Callable[[int], Problem], seeds: range, dtype: str | None
) -> int:
    """Print the table of verdicts and each false one, and return the number of false ones."""
    counts: Counter[Outcome] = Counter()
    false_verdicts, refused_count = [], 0
    for seed in seeds:
        try:
            outcomes = list(iter_outcomes(generate_problem(seed), seed, dtype))
        except InputError:
            refused_count += 1
            continue
        counts.update(replace(outcome, is_stderr_pass=False) for outcome in outcomes)
        false_verdicts += [
            f"seed {seed}: {outcome.name} is {outcome.verdict}"
            for outcome in outcomes
            if outcome.is_false
        ]
    print(f"{title}\n\n| Answer | agree | limited | disagree |\n|---|--:|--:|--:|")
    for kind in AnswerKind:
        for name in sorted({outcome.name for outcome in counts if outcome.kind == kind}):
            cells = (f"{counts[Outcome(kind, name, verdict)]:,}" for verdict in VERDICTS)
            print(f"| {kind.value[0]}: {name} | {' | '.join(cells)} |")
    print(
        f"\n{len(false_verdicts)} of {counts.total():,} verdicts are false, on {len(seeds):,} "
        f"problems, of which {refused_count} have no finite optimum."
    )
    print(*false_verdicts, "", sep="\n", flush=True)
    return len(false_verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description="Count false verdicts on seeded problems.")
    parser.add_argument("count", nargs="?", type=int, default=5000, help="least-squares problems")
    parser.add_argument("--glm-count", type=int, help="logistic and Poisson problems (count / 5)")
    parser.add_argument("--dominant-count", type=int, help="with a dominant effect (count / 2)")
    parser.add_argument(
        "--family-count", type=int, help="of every family and penalty (660 for 5,000)"
    )
    parser.add_argument("--first-seed", type=int, default=FIRST_HELD_OUT_SEED)
    options = parser.parse_args()
    glm_count = options.count // 5 if options.glm_count is None else options.glm_count
    dominant_count = (
        options.count // 2 if options.dominant_count is None else options.dominant_count
    )
    family_count = (
        options.count * 66 // 500 if options.family_count is None else options.family_count
    )
    studies = (
        ("Least squares", generate_least_squares_problem, options.count, None),
        ("Logistic and Poisson", generate_glm_problem, glm_count, None),
        ("One dominant effect", generate_dominant_effect_problem, dominant_count, "float32"),
        ("Every family and penalty", generate_family_problem, family_count, None),
    )
    false_count = sum(
        report_verdicts(
            title, generate, range(options.first_seed, options.first_seed + count), dtype
        )
        for title, generate, count, dtype in studies
        if count
    )
    return int(false_count > 0)


if __name__ == "__main__":
    sys.exit(main())
