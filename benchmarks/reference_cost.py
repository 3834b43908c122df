"""Time and peak memory of the exact reference: python benchmarks/reference_cost.py [CASE ...].

Each case runs in a new process. The time covers all that a run pays for the reference: the
solution, the verdict on one correct answer, the summary and the profile. The memory is the whole
process's peak, with the interpreter and the data.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Fit, Model

# name: (row count, term count, whether the terms are the levels of one category, model)
CASES = {
    "wide-ols": (100, 2_000, False, Model()),
    "wide-ridge": (100, 2_000, False, Model("ridge", 1.0)),
    "wide-lasso": (100, 2_000, False, Model("lasso", 0.1, 1.0)),
    "levels-ols": (20_000, 999, True, Model()),
    "levels-ridge": (20_000, 999, True, Model("ridge", 1.0)),
    "levels-lasso": (20_000, 999, True, Model("lasso", 1e-4, 1.0)),
    "tall-ols": (1_000_000, 20, False, Model()),
    "tall-logistic": (1_000_000, 20, False, Model("logistic")),
    "tall-poisson": (1_000_000, 20, False, Model("poisson")),
}


def generate_problem(name: str) -> Problem:
    row_count, term_count, is_categorical, model = CASES[name]
    generator = np.random.default_rng(0)
    if is_categorical:
        levels = generator.integers(term_count + 1, size=(row_count, 1))
        X = (levels == np.arange(1, term_count + 1)).astype(float)
    else:
        X = generator.normal(size=(row_count, term_count))
    eta = X @ generator.normal(size=term_count)
    if model.kind == "logistic":
        y = (generator.logistic(size=row_count) < eta / eta.std()).astype(float)
    elif model.kind == "poisson":
        y = generator.poisson(np.exp(eta / eta.std())).astype(float)
    else:
        y = eta + generator.normal(size=row_count)
    return Problem(name, X, y, tuple(f"x{index}" for index in range(term_count)), model=model)


def measure_case(name: str) -> tuple[float, float]:
    """Return the seconds and the peak megabytes."""
    problem = generate_problem(name)
    start = time.perf_counter()
    evaluator = ProblemEvaluator(problem, Request())
    solution = evaluator.describe_reference()
    answer = Fit(solution.intercept, np.array(solution.coef))
    result = evaluator.judge_fits(("exact", "cpu", "float64"), [answer])
    evaluator.compute_summary()
    evaluator.compute_profile()
    seconds = time.perf_counter() - start
    assert result.verdict == "agree", result.cause
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def main() -> None:
    print("| Case | Rows | Terms | Seconds | Peak MB |\n|---|--:|--:|--:|--:|")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as executor:
        for name in sys.argv[1:] or CASES:
            seconds, megabytes = executor.submit(measure_case, name).result()
            row_count, term_count, *_ = CASES[name]
            cells = name, f"{row_count:,}", f"{term_count:,}", f"{seconds:.1f}", f"{megabytes:.0f}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
