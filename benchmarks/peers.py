"""Time regbench's own solver beside its peers.

    python benchmarks/peers.py [speed | glm | gamma | libraries | nist | call] [ROWSxCOLUMNS ...]

`glm` is logistic and Poisson regression, and `gamma` is gamma and Tweedie regression. Sizes replace
the default shapes of these and of `speed`. It needs the extras `numba` and `peers`.
Times and verdicts come from the runner: each backend has its own process, which is suspended
between samples, and each answer is compared with the exact solution.
"""

import statistics
import subprocess
import sys
import timeit
import tracemalloc
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from markdown_tables import print_header, print_row

from regbench import fit_linear_model
from regbench.datasets.suites.nist import SUITE as NIST_SUITE
from regbench.datasets.suites.scale import make_sized_dataset, parse_size
from regbench.datasets.suites.standard import SUITE as STANDARD_SUITE
from regbench.execution import backend_spec
from regbench.execution.pool import WorkerPool
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.inputs.selection import Selection
from regbench.protocol import Array, Backend, Fit, Model, Task
from regbench.resources import count_usable_cores
from regbench.results.schema import Result, Verdict
from regbench.runner.fitting import fit_problem

type Shapes = list[tuple[int, int]]

OWN_BACKENDS = ("numpy", "numba")
PEERS = {
    "sklearnex": "sklearnex",
    "polars-ds query": f"{__file__}:PolarsQuery",
    "polars-ds model": f"{__file__}:PolarsModel",
}
SHAPES = [
    (1_000, 5),
    (10_000, 15),
    (100_000, 20),
    (60_000, 75),
    (8_000, 400),
    (3_000_000, 2),
    (1_000_000, 10),
    (400_000, 40),
    (20_000, 1_000),
    (1_000_000, 100),
]
GLM_SHAPES = [(250_000, 4), (50_000, 20), (10_000, 100), (150_000, 37), (15_000, 230)]
GAMMA_SHAPES = [(3_000, 8), (120_000, 6), (35_000, 28), (9_000, 90), (6_000, 200)]
# Each draws y for a linear predictor η.
TARGET_SAMPLERS = {
    "logistic": lambda rng, eta: rng.logistic(size=len(eta)) < eta,
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "gamma": lambda rng, eta: rng.gamma(2, np.exp(eta) / 2),
    # A Poisson sum of exponentials has the power 1.5, here with a dispersion of 2.
    "tweedie": lambda rng, eta: rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
}
# (row_count, term_count, base-10 logarithm of the condition number)
CONDITIONED_SHAPES = [(80, 10, 3), (80, 10, 9), (50, 400, 0), (50, 400, 6), (150, 150, 0)]
CONDITIONED_SHAPES += [(100_000, 20, log_condition) for log_condition in (0, 6, 10)]
CONDITIONED_SHAPES += [(2_000, 150, 10)]


class PolarsQuery(Backend):
    """The `lin_reg` expression, on a data frame."""

    libraries = ("polars", "polars-ds")

    def load(self, task: Task) -> Any:
        import polars as pl
        import polars_ds

        columns = {f"x{j}": np.ascontiguousarray(x) for j, x in enumerate(task.X.T)}
        # At its default tolerance it takes correlated columns for singular, and returns null.
        query = polars_ds.lin_reg(*columns, target="y", add_bias=True, singular_x_tol=0.0)
        return pl.DataFrame({**columns, "y": task.y}), query

    def fit(self, data: Any) -> Fit:
        frame, query = data
        values = frame.select(query).item().to_numpy()
        return Fit(values[-1], values[:-1])


class PolarsModel(Backend):
    """The `LR` class, on an array in Fortran order, in which it is fastest."""

    libraries = ("polars-ds",)

    def load(self, task: Task) -> Any:
        from polars_ds.linear_models import LR

        return LR(has_bias=True), np.asfortranarray(task.X), task.y

    def fit(self, data: Any) -> Fit:
        model, X, y = data
        model.fit(X, y)
        return Fit(model.bias(), model.coeffs())


def start_pool(backends: Iterable[str], round_count: int) -> WorkerPool:
    specs = backend_spec.resolve_backends({name: PEERS.get(name, name) for name in backends})
    pool = WorkerPool(specs, Request(device="cpu", rounds=round_count), count_usable_cores())
    machine = pool.start_workers()
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    blas = ", ".join(machine.blas)
    print(f"\n{machine.cpu}, {count_usable_cores()} threads; {blas}; {versions}.\n")
    return pool


def fit_all_backends(pool: WorkerPool, problem: Problem) -> dict[str, Result]:
    return {result.backend: result for result in fit_problem(pool, problem)[1]}


def get_median_seconds(result: Result) -> float:
    if not result.seconds:
        sys.exit(f"{result.backend}: {result.cause}")
    return result.seconds.median


def format_milliseconds(seconds: float) -> str:
    return np.format_float_positional(1e3 * seconds, 3, fractional=False, trim="-")


def format_result(result: Result) -> str:
    text = format_milliseconds(get_median_seconds(result))
    return text if result.verdict == Verdict.AGREE else f"{text} ({result.verdict})"


def load_sized_problem(row_count: int, term_count: int) -> Problem:
    problem = make_sized_dataset(row_count, term_count).load(Selection())
    return replace(problem, name=f"{row_count:,} × {term_count:,}")


def measure_read_seconds(X: Array) -> float:
    """Return the floor for any solver: the time of one BLAS dot product of X with itself."""
    cells = X.ravel("K")
    return statistics.median(timeit.repeat(partial(np.dot, cells, cells), number=1, repeat=9))


def compare_speed(shapes: Shapes) -> None:
    """Least squares on correlated, offset columns. A peer's time counts even if it disagrees."""
    ratios: dict[tuple[str, str], list[float]] = {}
    with start_pool([*OWN_BACKENDS, *PEERS], round_count=7) as pool:
        print_header("ms", "Reading X", *OWN_BACKENDS, *PEERS, "Peer / ours", "Our fewest digits")
        for shape in shapes or SHAPES:
            problem = load_sized_problem(*shape)
            for order in ("C", "F"):
                problem = replace(problem, X=np.asarray(problem.X, order=order))
                read_time = measure_read_seconds(problem.X)
                results = fit_all_backends(pool, problem)
                times = {name: get_median_seconds(result) for name, result in results.items()}
                peer_time, own_time = (min(map(times.get, s)) for s in (PEERS, OWN_BACKENDS))
                scopes = ["all shapes", f"{order} order"]
                for scope in scopes + ["from 1e6 cells"] * (problem.X.size >= 1e6):
                    ratios.setdefault(("ours", scope), []).append(peer_time / own_time)
                    ratios.setdefault(("numpy", scope), []).append(peer_time / times["numpy"])
                print_row(
                    f"{problem.name}, {order}",
                    format_milliseconds(read_time),
                    *map(format_result, results.values()),
                    f"{peer_time / own_time:.2f}",
                    f"{min(results[name].digits for name in OWN_BACKENDS):.1f}",
                )
    print()
    for (name, scope), values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"- Geometric mean of peer / {name}, {scope}: {mean:.2f}")


def compare_glm(kinds: tuple[str, ...], default_shapes: Shapes, shapes: Shapes) -> None:
    """GLMs on the same columns, with unit variance in η. Each is judged at the same tolerance."""
    backends = ("numpy", "sklearn", "glum")
    ratios: dict[str, list[float]] = {kind: [] for kind in kinds}
    with start_pool(backends, round_count=3) as pool:
        print_header("ms (digits)", *backends, "Peer / `numpy`")
        for shape in shapes or default_shapes:
            problem, rng = load_sized_problem(*shape), np.random.default_rng(shape)
            eta = (problem.y - problem.y.mean()) / problem.y.std()
            for kind in kinds:
                y = TARGET_SAMPLERS[kind](rng, eta).astype(float)
                glm_problem = replace(problem, y=y, model=Model(kind))
                results = fit_all_backends(pool, glm_problem).values()
                own_time, *peer_times = map(get_median_seconds, results)
                ratios[kind].append(min(peer_times) / own_time)
                cells = [f"{format_result(result)} ({result.digits:.1f})" for result in results]
                print_row(f"{problem.name}, {kind}", *cells, f"{ratios[kind][-1]:.2f}")
    print()
    for kind, values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"- Peer / numpy, {kind}: geometric mean {mean:.2f}, minimum {min(values):.2f}")


def generate_difficult_problems() -> Iterator[Problem]:
    rng = np.random.default_rng(0)

    def make_problem(description: str, X: Array, **fields: Any) -> Problem:
        y, terms = X.sum(axis=1) + rng.standard_normal(len(X)), tuple(map(str, range(X.shape[1])))
        return Problem(f"{len(X):,} × {len(terms):,}, {description}", X, y, terms, **fields)

    for *shape, log_condition in CONDITIONED_SHAPES:
        left, right = (np.linalg.qr(rng.standard_normal((size, min(shape))))[0] for size in shape)
        spectrum = np.logspace(2, 2 - log_condition, min(shape))
        yield make_problem(f"condition 1e{log_condition}", left * spectrum @ right.T)
    X = rng.standard_normal((100_000, 19))
    yield make_problem("one column a total", np.column_stack([X, X.sum(axis=1)]))
    yield make_problem("ridge", X, model=Model("ridge", 1.0))
    yield make_problem("ridge", rng.standard_normal((50, 400)), model=Model("ridge", 1.0))


def compare_libraries(shapes: Shapes) -> None:
    """The standard suite, and wide or ill-conditioned problems, beside the default libraries."""
    backends = ("numpy", "sklearn", "statsmodels")
    standard_problems = [dataset.load(Selection()) for dataset in STANDARD_SUITE.values()]
    with start_pool(backends, round_count=7) as pool:
        print_header("ms", *backends, "Faster library / `numpy`")
        for problem in (*standard_problems, *generate_difficult_problems()):
            results = fit_all_backends(pool, problem).values()
            own_time, *library_times = map(get_median_seconds, results)
            ratio = min(library_times) / own_time
            print_row(problem.name, *map(format_result, results), f"{ratio:.2f}")


def compare_nist_digits(shapes: Shapes) -> None:
    """Correct digits, against the exact solution of the float64 data."""
    backends = ("numpy", "torch-cholesky", "numpy-lstsq", "sklearn", "statsmodels", "sklearnex")
    with start_pool(backends, round_count=0) as pool:
        print_header("Digits", *backends)
        for name, dataset in NIST_SUITE.items():
            results = fit_all_backends(pool, dataset.load(Selection())).values()
            print_row(
                name, *(r.verdict if r.digits is None else f"{r.digits:.1f}" for r in results)
            )


def compare_calls(shapes: Shapes) -> None:
    """`fit_linear_model` as users call it, with validation, beside `LinearRegression().fit`."""
    import pandas as pd
    from sklearn.linear_model import LinearRegression

    def measure_seconds(function: Any, repeat_count: int = 7) -> float:
        return statistics.median(timeit.repeat(function, number=1, repeat=repeat_count))

    print_header("ms", "`fit_linear_model`", "`LinearRegression`", "Ratio", "Extra memory, MB")
    imports = ["regbench import fit_linear_model", "sklearn.linear_model import LinearRegression"]
    commands = [
        partial(subprocess.check_call, [sys.executable, "-c", f"from {i}"]) for i in imports
    ]
    times = [measure_seconds(command, 3) for command in commands]
    print_row(
        "Start and import", *map(format_milliseconds, times), f"{times[1] / times[0]:.1f}", ""
    )
    for shape in shapes or [(200, 4), (20_000, 12), (500_000, 30)]:
        problem = load_sized_problem(*shape)
        containers = {"array": (problem.X, problem.y)}
        containers["data frame"] = pd.DataFrame(problem.X), pd.Series(problem.y)
        for name, arguments in containers.items():
            functions = (fit_linear_model, LinearRegression().fit)
            times = [measure_seconds(partial(function, *arguments)) for function in functions]
            tracemalloc.start()
            fit_linear_model(*arguments)
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            cells = [*map(format_milliseconds, times), f"{times[1] / times[0]:.1f}"]
            print_row(f"{problem.name}, {name}", *cells, f"{peak_bytes / 1e6:.2f}")


COMPARISONS = {
    "speed": compare_speed,
    "glm": partial(compare_glm, ("logistic", "poisson"), GLM_SHAPES),
    "gamma": partial(compare_glm, ("gamma", "tweedie"), GAMMA_SHAPES),
    "libraries": compare_libraries,
    "nist": compare_nist_digits,
    "call": compare_calls,
}

if __name__ == "__main__":
    sizes = [parse_size(argument) for argument in sys.argv[2:]]
    if not set(sys.argv[1:2]) <= COMPARISONS.keys() or None in sizes:
        sys.exit(__doc__)
    for comparison in sys.argv[1:2] or COMPARISONS:
        COMPARISONS[comparison](sizes)
