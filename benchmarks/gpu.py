"""Test and time every PyTorch and JAX path on a GPU: python benchmarks/gpu.py DIR [STEP ...].

Each step writes DIR/STEP.log. The untimed steps run concurrently, and then the timed steps run one
at a time. Keras runs on PyTorch, so that one CUDA installation is sufficient. `jax` needs
jax[cuda13].
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import chain
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

from markdown_tables import print_header, print_row

import regbench
from regbench.datasets.suites.scale import SUITE as SCALE_SUITE
from regbench.execution.environment import get_gpu_name
from regbench.results.schema import FAILING_VERDICTS, Result, Verdict

CUDA_BACKENDS = ["torch", "keras-torch", "torch-cg", "torch-lstsq", "torch-cholesky"]
CUDA_BACKENDS += ["jax", "sklearn-torch"]
DIRECT_BACKEND = "torch-cholesky"
SCALE_BACKENDS = ["numpy", "sklearn", "torch", "torch-lstsq", "torch-cholesky"]
SPARSE_SIZES = [name for name in SCALE_SUITE if "-nz" in name]
DENSE_SIZES = [name for name in SCALE_SUITE if name not in SPARSE_SIZES]
BENCHMARKS_DIRECTORY = Path(__file__).parent


def run_python(*arguments: object) -> int:
    return subprocess.run([sys.executable, *map(str, arguments)], check=False).returncode


def run_gpu_tests() -> int:
    return run_python("-m", "pytest", "tests", "-m", "gpu", "-q", "-n", 6, "--tb=short", "-rfE")


def run_comparison(*arguments: object) -> int:
    with tempfile.TemporaryDirectory() as output_directory:
        return run_python("-m", "regbench", "run", *arguments, "--out", output_directory)


def fit_suite(suite: str, backend: str) -> list[tuple[str, Result]]:
    results = regbench.compare(
        suite, backends=backend, device="cuda", dtype="all", rounds=0, threads=1
    )
    return [(problem.name, fit) for problem, fit in results if fit.verdict is not Verdict.SKIPPED]


def print_failures(suite: str) -> int:
    """List the failures on CUDA. These suites contain problems that libraries get wrong.

    Returns 1 if any fit raised, or if regbench's own direct solver disagrees.
    """
    with ProcessPoolExecutor(len(CUDA_BACKENDS), get_context("spawn")) as executor:
        fits = list(chain.from_iterable(executor.map(partial(fit_suite, suite), CUDA_BACKENDS)))
    failures = [(name, fit) for name, fit in fits if fit.verdict in FAILING_VERDICTS]
    for name, fit in failures:
        print(name, fit.backend, fit.dtype, fit.verdict, fit.cause)
    print(f"{len(failures)} of {len(fits)} fits failed")
    return int(any(f.verdict is Verdict.ERROR or f.backend == DIRECT_BACKEND for _, f in failures))


def format_timing(result: Result) -> str:
    if not result.seconds:
        return result.verdict
    transfer = f" (+{1e3 * result.seconds.transfer:.1f})" if result.device == "cuda" else ""
    verdict = "" if result.verdict is Verdict.AGREE else f" {result.verdict}"
    return f"{1e3 * result.seconds.median:.1f}{transfer}{verdict}"


def print_scale_table() -> int:
    results = regbench.compare(DENSE_SIZES, backends=SCALE_BACKENDS, rounds=5, timeout=30)
    machine = results.environment
    print(f"{machine.gpu}; {machine.cpu}, {machine.cores} cores; {machine.versions}\n")
    columns = [f"{result.backend} {result.device}" for result in results.problems[0].results]
    print_header("ms (+ transfer)", *columns)
    for problem in results.problems:
        print_row(problem.name, *map(format_timing, problem.results))
    return results.exit_status


def run_live_check() -> int:
    """Compare this environment with itself, which must show no regression."""
    with tempfile.TemporaryDirectory() as output_directory:
        return run_python(
            *("-m", "regbench", "check", "--old", sys.executable, "--new", sys.executable),
            *("100000x20", "--device", "cuda", "--pairs", 4, "--out", output_directory),
            *("--backend", "torch-lstsq", "--backend", "torch-cholesky"),
        )


UNTIMED_STEPS = {
    "tests": run_gpu_tests,
    "default": run_comparison,
    "sparse": partial(
        run_comparison, *SPARSE_SIZES, "--backend", "torch", "--device", "cuda", "--rounds", 0
    ),
    "hard": lambda: print_failures("hard"),
    "glm": lambda: print_failures("glm"),
}
TIMED_STEPS = {
    "peers": lambda: run_python(BENCHMARKS_DIRECTORY / "gpu_peers.py"),
    "scale": print_scale_table,
    "check": run_live_check,
}
STEPS = UNTIMED_STEPS | TIMED_STEPS


def run_logged_step(name: str, log_directory: Path) -> int:
    """Run the step `name` in its own process, and return its exit status."""
    start_time = perf_counter()
    with (log_directory / f"{name}.log").open("w") as log:
        command = [sys.executable, "-u", __file__, "--step", name]
        status = subprocess.run(command, stdout=log, stderr=log, check=False).returncode
    print(f"{name}: exit status {status} in {perf_counter() - start_time:.0f} s", flush=True)
    return status


def main(arguments: list[str]) -> int | str | None:
    if not arguments or not set(arguments[1:]) <= set(STEPS):
        return f"{__doc__}\nSteps: {', '.join(STEPS)}."
    if not get_gpu_name():
        return "This script needs a CUDA GPU."
    if arguments[0] == "--step":
        return STEPS[arguments[1]]()
    log_directory, names = Path(arguments[0]), arguments[1:] or list(STEPS)
    log_directory.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(UNTIMED_STEPS)) as executor:
        untimed_names = [name for name in names if name in UNTIMED_STEPS]
        statuses = list(executor.map(lambda n: run_logged_step(n, log_directory), untimed_names))
    statuses += [run_logged_step(name, log_directory) for name in names if name in TIMED_STEPS]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
