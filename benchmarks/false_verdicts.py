"""Count false verdicts on seeded problems.

    python benchmarks/false_verdicts.py [COUNT] [--glm-count COUNT] [--dominant-count COUNT]
                                        [--family-count COUNT] [--first-seed SEED]

A good solver must never be `disagree`. A gross or injected error must always be. A small effect
with the wrong sign must never be `agree`, nor must any answer that is over one standard error off
on data with noise. The exit status is 1 if any verdict is false.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
from good_solvers import LAPACK_DRIVERS, iter_good_fits
from scipy import special
from verdict_problems import (
    generate_dominant_effect_problem,
    generate_family_problem,
    generate_glm_problem,
    generate_least_squares_problem,
    get_dtype,
)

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
from regbench.protocol import DEFAULT_TOLERANCES, Array, Fit
from regbench.results.schema import Verdict

VERDICTS = (Verdict.AGREE, Verdict.LIMITED, Verdict.DISAGREE)
INJECTION_FACTOR = 100  # times the largest error of the good solvers
# Tune on seeds from 0. After changing a rule because of a held-out seed, choose a new range.
FIRST_HELD_OUT_SEED = 4_000_000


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
