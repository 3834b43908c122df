"""A NumPy regression solver into which faults are injected, for `false_causes.py` and the tests.

It shares no code with the diagnosis. Some faults are exact, some are trained with Adam or
minibatches and so are only approximate, and some have no hypothesis in the diagnosis at all.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog
from scipy.special import expit, ndtr

from regbench.families import GAUSSIAN, LOGISTIC, POISSON
from regbench.protocol import Fit

FAMILY_NAMES = {GAUSSIAN: "squared", LOGISTIC: "logistic", POISSON: "poisson"}


@dataclass(frozen=True)
class Settings:
    """The defaults give a correct fit."""

    rows: str = "all"
    weight_power: float = 1.0
    positive_weight: float = 1.0  # multiplies the weights of the rows with y > 0
    round_features: bool = False
    offset: str = "added"
    flip_labels: bool = False
    family: str | None = None
    input_bits: int | None = None
    fit_intercept: bool = True
    standardize: bool = False
    alpha_factor: float = 1.0
    alpha_row_power: int = 0  # alpha is also multiplied by row_count to this power
    extra_ridge: float = 0.0  # added to the summed loss
    extra_l1: float = 0.0  # in units of std(y)
    dropout: float = 0.0
    penalize_intercept: bool = False
    nonnegative: bool = False
    loss: str = "squared"
    optimizer: str = "direct"
    step_count: int = 0
    learning_rate: float = 0.0  # for gradient descent, in units of 1 / λ_max
    random_start: bool = False
    output: str = "unchanged"


def fit_with_settings(problem, settings):
    """Return the `Fit` that a solver with `settings` gives."""
    X, y, weights, offset = prepare_data(problem, settings)
    has_intercept = problem.intercept and settings.fit_intercept
    mean, std = np.zeros(X.shape[1]), np.ones(X.shape[1])
    if settings.standardize:
        mean, std = X.mean(axis=0) * has_intercept, X.std(axis=0)
    design = np.column_stack([np.ones(len(y))] * has_intercept + [(X - mean) / std])
    penalty = problem.model.penalty.to_mean(weights.sum())
    factor = settings.alpha_factor * len(y) ** settings.alpha_row_power
    is_penalized = np.arange(design.shape[1]) >= (has_intercept and not settings.penalize_intercept)
    l1 = (penalty.l1 * factor + settings.extra_l1 * y.std()) * is_penalized
    l2 = (penalty.l2 * factor + settings.extra_ridge / weights.sum()) * is_penalized
    shares = weights / weights.sum()
    family = settings.family or problem.model.family.select(FAMILY_NAMES, "the faulty solver")
    if settings.optimizer != "direct":
        solution = train_iteratively(design, y, shares, offset, l2, family, has_intercept, settings)
    else:
        is_slope = np.arange(design.shape[1]) >= has_intercept
        l2 = l2 + settings.dropout / (1 - settings.dropout) * (shares @ design**2) * is_slope
        is_bounded = is_slope & settings.nonnegative
        solution = solve_directly(design, y, shares, offset, l1, l2, is_bounded, family, settings)
    coef = solution[has_intercept:] / std
    intercept = solution[0] - mean @ coef if has_intercept else 0.0
    return Fit(*convert_output(intercept, coef, X, settings.output))


def prepare_data(problem, settings):
    X, y, row_count = problem.X, problem.y, len(problem.y)
    weights = problem.row_weights**settings.weight_power
    offset = np.zeros(row_count) + problem.row_offsets
    if settings.offset == "weight":
        weights = weights * np.exp(offset)
    offset = offset * (settings.offset == "added")
    weights = weights * np.where(y > 0, settings.positive_weight, 1)
    if settings.round_features:
        X = np.round(X, 1)
    if settings.input_bits:
        X, y = (round_to_bits(values, settings.input_bits) for values in (X, y))
    order = np.random.default_rng(7).permutation(row_count)
    targets = {
        "shuffled": y[order],
        "shifted": np.roll(y, 1),
        "sorted": np.sort(y),
        "clipped": np.minimum(y, np.quantile(y, 0.9)),
        "broadcast": np.full(row_count, y.mean()),
    }
    y = targets.get(settings.rows, 1 - y if settings.flip_labels else y)
    if settings.rows == "transposed":
        X, y = y[:, None], X[:, 0]
    rows = {
        "full batches": slice(row_count // 16 * 16),
        "first 80%": slice(int(0.8 * row_count)),
        "without large y": y < np.quantile(y, 0.9),
        "without header": slice(1, None),
        "sample": order[: int(0.75 * row_count)],
    }.get(settings.rows, slice(None))
    return X[rows], y[rows], weights[rows], offset[rows]


def round_to_bits(values, bits):
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fractions, bits + 1)), exponents - bits - 1)


def compute_working_response(eta, y, family, loss):
    """Return the IRLS weights, and the residuals on the scale of η."""
    if family == "squared":
        distances = np.abs(y - eta) + 1e-300
        huber, cauchy = np.minimum(1, 1 / distances), 1 / (1 + distances**2)
        return {"huber": huber, "cauchy": cauchy}.get(loss, np.ones(len(y))), y - eta
    if family == "probit":
        slope = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
        return slope**2 / (ndtr(eta) * ndtr(-eta)), (y - ndtr(eta)) / slope
    mean = expit(eta) if family == "logistic" else np.exp(eta)
    slope = mean * (1 - mean) if family == "logistic" else mean
    return slope, (y - mean) / slope


def solve_directly(design, y, shares, offset, l1, l2, is_bounded, family, settings):
    """Iteratively reweighted least squares, or a linear program for the absolute loss."""
    norms = np.linalg.norm(design, axis=0)
    if settings.loss == "absolute":
        bounds = np.column_stack([-shares, shares]) * len(y)
        dual = linprog(-y / y.std(), A_eq=(design / norms).T, b_eq=0 * norms, bounds=bounds)
        return -dual.eqlin.marginals * y.std() / norms
    solution = np.zeros(design.shape[1])
    eta = {"poisson": np.log(np.abs(y) + 0.5), "squared": y}.get(family, 0 * y)
    for _ in range(1 if family == settings.loss == "squared" else 200):
        weights, residuals = compute_working_response(eta, y, family, settings.loss)
        roots, previous = np.sqrt(weights * shares), solution
        stacked = np.vstack([design * roots[:, None], np.diag(np.sqrt(l2))])
        target = np.pad((eta - offset + residuals) * roots, (0, len(l2)))
        if l1.any() or is_bounded.any():
            solution = descend_coordinates(stacked.T @ stacked, target @ stacked, l1, is_bounded)
        else:
            solution = np.linalg.lstsq(stacked / norms, target, rcond=1e-14)[0] / norms
        eta = design @ solution + offset
        if np.allclose(solution, previous, rtol=1e-11, atol=0):
            break
    return solution


def descend_coordinates(gram, cross, l1, is_bounded):
    """Coordinate descent, with an exact solve on the active set after every few sweeps."""
    solution = np.zeros(len(cross))
    for _ in range(200):
        for index in [*range(len(cross))] * 5:
            score = cross[index] - gram[index] @ solution + gram[index, index] * solution[index]
            value = np.sign(score) * max(abs(score) - l1[index], 0) / gram[index, index]
            solution[index] = max(value, 0) if is_bounded[index] else value
        is_active, signs, exact = solution != 0, np.sign(solution), np.zeros(len(cross))
        right_side = (cross - l1 * signs)[is_active]
        exact[is_active] = np.linalg.solve(gram[is_active][:, is_active], right_side)
        scores = cross - gram @ exact
        is_optimal = (np.where(is_bounded, scores, np.abs(scores)) <= l1) | is_active
        keeps_sign = (np.sign(exact) == signs) | ~(is_bounded | (l1 > 0))
        if is_optimal.all() and keeps_sign.all():
            return exact
    return solution


def train_iteratively(design, y, shares, offset, l2, family, has_intercept, settings):
    generator, count = np.random.default_rng(3), design.shape[1]
    solution = generator.uniform(-0.5, 0.5, count) * settings.random_start
    rate = settings.learning_rate
    if "adam" not in settings.optimizer:
        rate /= np.linalg.eigvalsh(design.T * shares @ design + np.diag(l2))[-1]
    if settings.optimizer == "fixed rate":
        rate = settings.learning_rate
    first_moment, second_moment = np.zeros(count), np.zeros(count)
    inverse_link = {"logistic": expit, "poisson": np.exp}.get(family, np.asarray)
    for step in range(1, settings.step_count + 1):
        inputs, step_shares = design, shares
        if settings.dropout:
            masks = (generator.random(design.shape) > settings.dropout) / (1 - settings.dropout)
            masks[:, :has_intercept] = 1
            inputs = design * masks
        if settings.optimizer == "minibatch":
            step_shares = shares * (generator.random(len(y)) < 0.5) * 2
        residuals = inverse_link(inputs @ solution + offset) - y
        residuals = np.sign(residuals) if settings.loss == "absolute" else residuals
        gradient = (step_shares * residuals) @ inputs + l2 * solution
        if "adam" in settings.optimizer:
            first_moment = 0.9 * first_moment + 0.1 * gradient
            second_moment = 0.999 * second_moment + 0.001 * gradient**2
            denominator = np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8
            gradient = first_moment / (1 - 0.9**step) / denominator
            if settings.optimizer == "annealed adam":
                gradient *= (1 + np.cos(np.pi * step / settings.step_count)) / 2
        solution = solution - rate * gradient
    return solution


def convert_output(intercept, coef, X, output):
    if output == "intercept last":
        return coef[0], np.append(coef[1:], intercept)
    if output == "ratios":
        return np.exp(intercept), np.exp(coef)
    if output == "float32":
        return float(np.float32(intercept)), coef.astype("float32").astype(float)
    centered_intercept = intercept + X.mean(axis=0) @ coef
    return {
        "unchanged": (intercept, coef),
        "no intercept": (0.0, coef),
        "reversed": (intercept, coef[::-1]),
        "standardized": (centered_intercept, coef * X.std(axis=0)),
        "centered": (centered_intercept, coef),
    }[output]
