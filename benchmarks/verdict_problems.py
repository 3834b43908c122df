"""The seeded problems of `false_verdicts.py`."""

from dataclasses import replace

import numpy as np
from scipy import linalg, special

from regbench import families
from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import Array, Model

DECIMAL_RANGE = {"float64": 14, "float32": 6}  # powers of ten that each precision resolves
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
