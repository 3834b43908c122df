"""Measure how often the diagnosis states the true cause, a wrong one, or none.

    python benchmarks/false_causes.py [--first-seed N] [--faulty N] [--noise N] [--verbose]

Each answer is diagnosed twice: as a function, which can be refitted in experiments, and as a
fitted model, which cannot. Every third faulty fit has two faults.
"""

import argparse
import time
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count, groupby, islice
from operator import itemgetter
from unittest.mock import Mock

import numpy as np
from faulty_solver import Settings, fit_with_settings

from regbench.errors import InputError
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Fit, Model

LEAST_SQUARES, PENALIZED = ("ols", "ridge", "lasso"), ("ridge", "lasso")
GLMS = ("logistic", "poisson")
ALL_MODELS = (*LEAST_SQUARES, *GLMS)
OUTCOMES = ("true", "one of two faults", "among alternatives", "unknown", "wrong")


@dataclass(frozen=True)
class InjectedFault:
    kinds: str  # the expected cause kinds, separated by spaces
    models: tuple[str, ...]
    settings: dict
    group: str | None  # two faults are combined only across groups; None is never combined
    needs: str = ""  # "weights", "offset", "one term" or "unit scale"


def list_faults(generator):
    """Return the faults by name, with randomly drawn parameters."""

    def draw_log_uniform(low, high):
        return float(np.exp(generator.uniform(np.log(low), np.log(high))))

    ols, smooth, fault = ("ols",), ("ols", "ridge"), InjectedFault
    adam = {"optimizer": "annealed adam", "learning_rate": 0.1, "step_count": 1000}
    descent = {
        "optimizer": "descent",
        "learning_rate": draw_log_uniform(0.05, 1),
        "step_count": int(draw_log_uniform(3, 100)),
    }
    diverging = {
        "optimizer": "fixed rate",
        "learning_rate": draw_log_uniform(1, 3),
        "step_count": int(draw_log_uniform(8, 60)),
    }
    short_adam = {
        "optimizer": "adam",
        "learning_rate": 0.01,
        "step_count": int(draw_log_uniform(30, 150)),
    }
    minibatch = {"optimizer": "minibatch", "learning_rate": 0.5, "step_count": 600}
    decay = {"alpha_factor": 0.5, "alpha_row_power": 1, "penalize_intercept": True}
    return {
        "weights ignored": fault(
            "weights-ignored", ALL_MODELS, {"weight_power": 0}, "weights", "weights"
        ),
        "weights squared": fault(
            "weights-ignored", ALL_MODELS, {"weight_power": 2}, "weights", "weights"
        ),
        "weights inverted": fault(
            "weights-ignored", smooth, {"weight_power": -1}, "weights", "weights"
        ),
        "through the origin": fault(
            "intercept-missing", ALL_MODELS, {"fit_intercept": False}, "output"
        ),
        "intercept discarded": fault(
            "intercept-missing", ALL_MODELS, {"output": "no intercept"}, "output"
        ),
        "reversed": fault("swapped", ALL_MODELS, {"output": "reversed"}, "output"),
        "intercept last": fault("swapped", smooth, {"output": "intercept last"}, "output"),
        "not unstandardised": fault("units", ALL_MODELS, {"output": "standardized"}, "output"),
        "not uncentred": fault("units", smooth, {"output": "centered"}, "output"),
        "alpha times n": fault("alpha-scaled", ("ridge",), {"alpha_row_power": 1}, "penalty"),
        "alpha over n": fault("alpha-scaled", PENALIZED, {"alpha_row_power": -1}, "penalty"),
        "other alpha": fault(
            "alpha-scaled", PENALIZED, {"alpha_factor": draw_log_uniform(0.05, 0.8)}, "penalty"
        ),
        "penalised intercept": fault(
            "intercept-penalised", PENALIZED, {"penalize_intercept": True}, "scope"
        ),
        "standardised penalty": fault("units", PENALIZED, {"standardize": True}, "scope"),
        "weight decay": fault("alpha-scaled intercept-penalised", ("ridge",), decay, None),
        "extra ridge": fault("shrunk", ols, {"extra_ridge": draw_log_uniform(0.01, 30)}, "penalty"),
        "extra lasso": fault("shrunk", ols, {"extra_l1": draw_log_uniform(0.003, 0.1)}, "penalty"),
        "dropout": fault("shrunk", ols, {"dropout": draw_log_uniform(0.05, 0.5)}, "penalty"),
        "dropout, Adam": fault(
            "shrunk", ols, {"dropout": draw_log_uniform(0.2, 0.5), **adam}, None, "unit scale"
        ),
        "non-negative": fault("constrained", LEAST_SQUARES, {"nonnegative": True}, "constraint"),
        "absolute loss": fault("other-loss", ols, {"loss": "absolute"}, None),
        "absolute loss, Adam": fault(
            "other-loss", ols, {"loss": "absolute", **adam}, None, "unit scale"
        ),
        "Huber loss": fault("other-loss", smooth, {"loss": "huber"}, "constraint", "unit scale"),
        "Cauchy loss (no hypothesis)": fault(
            "other-loss", ols, {"loss": "cauchy"}, None, "unit scale"
        ),
        "last batch dropped": fault("rows-missing", ALL_MODELS, {"rows": "full batches"}, "rows"),
        "first 80% of rows": fault("rows-missing", ALL_MODELS, {"rows": "first 80%"}, "rows"),
        "first row dropped": fault("rows-missing", smooth, {"rows": "without header"}, "rows"),
        "random 75% of rows": fault("rows-missing", smooth, {"rows": "sample"}, None),
        "target shuffled": fault("rows-misaligned", smooth, {"rows": "shuffled"}, None),
        "target shifted": fault("rows-misaligned", ALL_MODELS, {"rows": "shifted"}, None),
        "broadcast, Adam": fault(
            "broadcast", ols, {"rows": "broadcast", **adam}, None, "unit scale"
        ),
        "transposed": fault("transposed", ols, {"rows": "transposed"}, None, "one term"),
        "float32 inputs": fault("lower-precision", smooth, {"input_bits": 23}, None),
        "TF32 inputs": fault("lower-precision", ALL_MODELS, {"input_bits": 10}, None),
        "float32 outputs": fault("lower-precision", ALL_MODELS, {"output": "float32"}, None),
        "few descent steps": fault("not-converged", smooth, descent, None),
        "few steps, standardised": fault(
            "not-converged", ols, {**descent, "standardize": True}, None
        ),
        "few steps, random start": fault(
            "not-converged", ols, {**descent, "random_start": True}, None, "unit scale"
        ),
        "few minibatch steps": fault(
            "not-converged", ols, {**descent, "optimizer": "minibatch"}, None, "unit scale"
        ),
        "minibatch noise": fault("not-converged", ols, minibatch, None, "unit scale"),
        "few Adam steps": fault(
            "not-converged", ols, {**short_adam, "random_start": True}, None, "unit scale"
        ),
        "divergent rate": fault("diverged", ols, diverging, None, "unit scale"),
        "default C": fault("default-penalty", ("logistic",), {"extra_ridge": 1.0}, "penalty"),
        "labels flipped": fault("labels-flipped", ("logistic",), {"flip_labels": True}, "family"),
        "offset omitted": fault("offset-ignored", GLMS, {"offset": "omitted"}, "offset", "offset"),
        "offset as weight": fault(
            "offset-ignored", ("poisson",), {"offset": "weight"}, "offset", "offset"
        ),
        "class weights": fault(
            "weights-added", ("logistic",), {"positive_weight": draw_log_uniform(1.5, 10)}, None
        ),
        "target clipped": fault("target-transformed", LEAST_SQUARES, {"rows": "clipped"}, None),
        "large targets dropped": fault("rows-missing", smooth, {"rows": "without large y"}, None),
        "features rounded": fault(
            "features-transformed", ALL_MODELS, {"round_features": True}, None, "unit scale"
        ),
        "odds or rate ratios": fault(
            "coefficients-transformed", GLMS, {"output": "ratios"}, None, "unit scale"
        ),
        "probit link": fault("other-model", ("logistic",), {"family": "probit"}, "family"),
        "least squares for a GLM": fault("other-model", GLMS, {"family": "squared"}, "family"),
    }


def generate_problem(generator, model_kind, needs):
    """Return 20 to 2,000 rows and 1 to 20 correlated terms, with scales from 0.01 to 100."""
    term_count = 1 if "one term" in needs else int(generator.choice([1, 2, 3, 3, 5, 8, 12, 20]))
    min_rows = 30 * term_count + 30 if model_kind in GLMS else 4 * term_count + 16
    row_count = int(np.exp(generator.uniform(np.log(min_rows), np.log(2000))))
    decades = 0.2 if "unit scale" in needs else generator.choice([0.2, 1, 2])
    scales = 10 ** generator.uniform(-decades, decades, term_count)
    factors = generator.normal(size=(row_count, term_count))
    factors += generator.uniform(0, 1.5) * generator.normal(size=(row_count, 1))
    X = (factors + generator.normal(0, 1 + 3 * (decades > 1), term_count)) * scales
    signal = factors @ generator.normal(size=term_count)
    signal /= signal.std()
    offset = generator.uniform(-1, 1, row_count) if "offset" in needs else None
    eta = signal + generator.normal(0, 0.5) + (0 if offset is None else offset)
    target_scale = 2 * 10 ** generator.uniform(-decades, decades)
    if model_kind == "logistic":
        y = (generator.logistic(size=row_count) < eta).astype(float)
    elif model_kind == "poisson":
        y = generator.poisson(np.exp(1 + 0.5 * eta)).astype(float)
    else:
        noise = generator.uniform(0.1, 1) * generator.standard_t(5, row_count)
        y = target_scale * (signal + noise + generator.normal(0, 2))
    model = Model(model_kind)
    if model_kind == "ridge":
        model = Model("ridge", 10 ** generator.uniform(-1, 1.5))
    elif model_kind == "lasso":
        largest_alpha = np.abs((y - y.mean()) @ X).max() / row_count
        model = Model("lasso", largest_alpha * 10 ** generator.uniform(-3, -1), 1.0)
    weights = generator.uniform(0.2, 5, row_count) if "weights" in needs else None
    terms = tuple(f"x{index}" for index in range(term_count))
    return Problem("p", X, y, terms, weights=weights, model=model, offset=offset)


def make_function(faults):
    settings = Settings(**{key: value for f in faults for key, value in f.settings.items()})

    def fit_problem(problem):
        try:
            with np.errstate(all="ignore"):
                return fit_with_settings(problem, settings)
        except (ValueError, np.linalg.LinAlgError):
            return None

    return fit_problem


def generate_faulty_case(seed, fault_count):
    """Return (name, expected kinds, problem, function), or None if a fault has no effect."""
    generator = np.random.default_rng(seed)
    catalogue = list_faults(generator)
    names = [str(name) for name in generator.choice(list(catalogue), fault_count, replace=False)]
    faults = [catalogue[name] for name in names]
    groups = {fault.group for fault in faults}
    models = [kind for kind in ALL_MODELS if all(kind in fault.models for fault in faults)]
    if not models or (fault_count > 1 and (None in groups or len(groups) == 1)):
        return None
    problem = generate_problem(generator, str(generator.choice(models)), [f.needs for f in faults])
    function = make_function(faults)
    if (fit := function(problem)) is None:
        return None
    for fault in faults:
        other = make_function([other for other in faults if other is not fault])(problem)
        pairs = [fit.intercept, *fit.coef], other and [other.intercept, *other.coef]
        if other is None or np.allclose(*pairs, rtol=1e-8, atol=0):
            return None
    if "divergent rate" in names and not np.abs(fit.coef).max() > 100:
        return None
    kinds = {kind for fault in faults for kind in fault.kinds.split()}
    return " + ".join(names), kinds, problem, function


def generate_noise_case(seed):
    """Return a function whose answer is random, in one of five ways."""
    generator = np.random.default_rng(seed)
    problem = generate_problem(generator, str(generator.choice(ALL_MODELS)), [])
    styles = ("normal", "float32", "through the means", "scaled to the data", "near the optimum")
    style = styles[seed % len(styles)]

    def fit_problem(problem):
        values = np.random.default_rng([seed, 1]).normal(size=len(problem.terms) + 1)
        if style == "float32":
            values = values.astype("float32").astype(float)
        if style in styles[3:]:
            values *= problem.y.std() / np.append(1.0, problem.X.std(axis=0))
        if style in styles[2:4]:
            values[0] = problem.y.mean() - problem.X.mean(axis=0) @ values[1:]
        if style == "near the optimum" and (exact := make_function([])(problem)):
            values = np.append(exact.intercept, exact.coef) + 10.0 ** -(1 + seed % 4) * values
        return Fit(values[0], values[1:])

    return f"noise, {style}", {"unknown"}, problem, fit_problem


def classify_result(result, expected_kinds):
    kinds = {str(kind) for kind in result.cause_kinds}
    if kinds == {"unknown"}:
        return "unknown"
    if kinds == expected_kinds:
        return "true"
    if kinds < expected_kinds:
        return "one of two faults"
    has_alternatives = "equally well" in result.cause and kinds > expected_kinds
    return "among alternatives" if has_alternatives else "wrong"


def diagnose_case(case):
    """Return the results with and without experiments, or None if the fit does not disagree."""
    if case is None:
        return None
    *_, problem, function = case
    try:
        evaluator = ProblemEvaluator(problem, Request())
    except InputError:  # the classes are separable
        return None
    key, fit = ("faulty", "cpu", "float64"), function(problem)
    experiment = Mock(side_effect=function)
    result = evaluator.judge_fits(key, [fit], experiment)
    if result.verdict != "disagree":
        return None
    return result, evaluator.judge_fits(key, [fit]) if experiment.called else result


def iter_diagnoses(first_seed, faulty_count, noise_count):
    """Yield (group, seed, case, results), using consecutive seeds."""
    seeds = count(first_seed)
    pair_count = faulty_count // 3
    for group, total, generate_case in (
        ("one fault", faulty_count - pair_count, lambda seed: generate_faulty_case(seed, 1)),
        ("two faults", pair_count, lambda seed: generate_faulty_case(seed, 2)),
        ("noise", noise_count, generate_noise_case),
    ):
        cases = ((seed, generate_case(seed)) for seed in seeds)
        rows = ((group, seed, case, diagnose_case(case)) for seed, case in cases)
        yield from islice((row for row in rows if row[-1]), total)


def measure_large_problem():
    """Yield the CPU seconds and the kinds of several diagnoses at 100,000 × 20."""
    generator = np.random.default_rng(0)
    X = generator.normal(1, 1, (100_000, 20))
    y = X @ generator.normal(size=20) + generator.standard_t(5, len(X))
    weights = generator.uniform(0.2, 5, len(y))
    problem = Problem("large", X, y, tuple(f"x{index}" for index in range(20)), weights=weights)
    evaluator, key = ProblemEvaluator(problem, Request()), ("faulty", "cpu", "float64")
    exact = fit_with_settings(problem, Settings())
    fits = [
        replace(exact, coef=exact.coef + size * generator.normal(size=20)) for size in (1e-7, 1)
    ]
    fits += [
        fit_with_settings(problem, Settings(**settings))
        for settings in (
            {"rows": "sample"},
            {"weight_power": 0, "extra_ridge": 50},
            {"rows": "first 80%"},
            {"input_bits": 10},
            {"loss": "huber"},
        )
    ]
    for fit in fits:
        start = time.process_time()
        kinds = evaluator.judge_fits(key, [fit], make_function([])).cause_kinds
        yield time.process_time() - start, kinds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=8_000_000)
    parser.add_argument("--faulty", type=int, default=510)
    parser.add_argument("--noise", type=int, default=100)
    parser.add_argument("--verbose", action="store_true", help="print each unexpected outcome")
    parser.add_argument("--large", action="store_true", help="only time 100,000 × 20")
    options = parser.parse_args()
    if options.large:
        for seconds, kinds in measure_large_problem():
            print(f"{seconds:.2f} s: {', '.join(kinds)}")
        return
    print(f"| Answers | Diagnosed as | {' | '.join(OUTCOMES)} |\n|---|---|{'--:|' * len(OUTCOMES)}")
    diagnoses = iter_diagnoses(options.first_seed, options.faulty, options.noise)
    for group, rows in groupby(diagnoses, key=itemgetter(0)):
        counts = {"function": Counter(), "fitted model": Counter()}
        for _, seed, (name, kinds, problem, _), results in rows:
            for subject, result in zip(counts, results, strict=True):
                outcome = classify_result(result, kinds)
                counts[subject][outcome] += 1
                if options.verbose and outcome != ("unknown" if group == "noise" else "true"):
                    shape = f"{problem.model.kind} {problem.X.shape}"
                    print(f"{seed} {subject}, {outcome}: {name}, {shape}: {result.cause}")
        for subject, outcomes in counts.items():
            cells = " | ".join(str(outcomes[outcome]) for outcome in OUTCOMES)
            print(f"| {outcomes.total()}, {group} | {subject} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
