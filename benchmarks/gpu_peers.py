"""Time `torch-cholesky` beside other GPU solvers: python benchmarks/gpu_peers.py.

Every fit is in float64, starts from data on the GPU, and ends with coefficients on the host. The
solvers alternate in each round, and a time is the median over the rounds.
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np
import torch
from markdown_tables import print_header, print_row

from regbench import fit_linear_model
from regbench.backends.numpy import ClosedForm
from regbench.backends.torch_cholesky import TorchCholesky
from regbench.protocol import Array, Task
from regbench.resources import count_usable_cores

SHAPES = [(1_000_000, 20), (10_000_000, 14), (10_000_000, 50), (1_000_000, 100), (20_000, 1_000)]
UNTUNED_SHAPES = [(50_000, 8), (3_000_000, 33), (500_000, 200), (100_000, 450)]
TRANSFER_SHAPES = [(100_000, 20), (1_000_000, 20), (1_000_000, 100), (20_000, 1_000)]
MAX_LSTSQ_ROWS = 1_000_000  # torch.linalg.lstsq raises at 10,000,000 rows


def make_task(row_count: int, term_count: int) -> Task:
    """Return correlated, offset columns on the GPU, distributed as in the `scale` suite."""
    torch.manual_seed(row_count + term_count)
    options = {"dtype": torch.float64, "device": "cuda"}
    std = 10 ** (torch.rand(term_count, **options) - 0.5)
    X = torch.randn(row_count, term_count, **options).add_(torch.randn(row_count, 1, **options))
    X.mul_(std / 2**0.5).add_(std * (10 * torch.rand(term_count, **options) - 5))
    y = 3 + X @ (torch.randn(term_count, **options) / std) + torch.randn(row_count, **options)
    return Task(X, y)


def fit_centered(task: Task, solve: Callable) -> Array:
    x_mean, y_mean = task.X.mean(dim=0), task.y.mean()
    centered = task.X - x_mean
    coef = solve(centered.T @ centered, centered.T @ (task.y - y_mean))
    return torch.cat([(y_mean - x_mean @ coef)[None], coef]).cpu().numpy()[1:]


def solve_by_eigh(gram: torch.Tensor, right_side: torch.Tensor) -> torch.Tensor:
    """The method that cuML's LinearRegression uses by default."""
    values, vectors = torch.linalg.eigh(gram)
    return vectors @ (right_side @ vectors / values)


def solve_by_cholesky(gram: torch.Tensor, right_side: torch.Tensor) -> torch.Tensor:
    return torch.cholesky_solve(right_side[:, None], torch.linalg.cholesky(gram))[:, 0]


def fit_by_lstsq(design: torch.Tensor, y: torch.Tensor) -> Array:
    return torch.linalg.lstsq(design, y[:, None]).solution.cpu().numpy()[1:, 0]


def measure_milliseconds(functions: dict[str, Callable], round_count: int = 15) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(round_count):
        for name, function in functions.items():
            for _ in range(3):  # the first two calls are warm-up
                torch.cuda.synchronize()
                start = perf_counter()
                function()
                torch.cuda.synchronize()
            samples[name].append(1e3 * (perf_counter() - start))
    return {name: statistics.median(values) for name, values in samples.items()}


def measure_copy_bandwidth() -> float:
    """Return the GB/s, read plus written, of a copy within the GPU."""
    source, destination = torch.zeros(2, 2**31, dtype=torch.uint8, device="cuda")
    return 2**32 / measure_milliseconds({"copy": lambda: destination.copy_(source)})["copy"] / 1e6


def start_backend(triton: bool) -> TorchCholesky:
    backend = TorchCholesky(triton)
    backend.start("cuda", count_usable_cores())
    return backend


def compare_on_device(backend: TorchCholesky, shapes: list[tuple[int, int]]) -> None:
    names = ["torch-cholesky", "fit_linear_model", "eigh", "Cholesky", "lstsq"]
    print()
    print_header("ms", *names, "eigh / ours", "GB/s")
    ratios = []
    for row_count, term_count in shapes:
        task = make_task(row_count, term_count)
        functions = {
            "torch-cholesky": lambda task=task: backend.fit(task).coef,
            "fit_linear_model": lambda task=task: (
                fit_linear_model(task.X, task.y, engine=backend.engine).coef
            ),
            "eigh": partial(fit_centered, task, solve_by_eigh),
            "Cholesky": partial(fit_centered, task, solve_by_cholesky),
        }
        if row_count <= MAX_LSTSQ_ROWS:
            design = torch.column_stack([torch.ones_like(task.y), task.X])
            functions["lstsq"] = partial(fit_by_lstsq, design, task.y)
        expected = functions["Cholesky"]()
        for name, function in functions.items():
            np.testing.assert_allclose(function(), expected, atol=1e-8, err_msg=name)
        times = measure_milliseconds(functions)
        ratios.append(times["eigh"] / times["torch-cholesky"])
        bandwidth = (task.X.nbytes + task.y.nbytes) / times["torch-cholesky"] / 1e6
        cells = [f"{times[name]:.2f}" if name in times else "" for name in names]
        print_row(
            f"{row_count:,} × {term_count:,}", *cells, f"{ratios[-1]:.2f}", f"{bandwidth:.0f}"
        )
    print(f"\nGeometric mean of eigh / ours: {statistics.geometric_mean(ratios):.2f}")


def compare_with_transfer(backend: TorchCholesky) -> None:
    cpu_backend = ClosedForm()
    cpu_backend.start("cpu", count_usable_cores())
    names = ["plain copy", "pinned copy", "pinned copy and fit", "numpy"]
    print()
    print_header("ms", *names, "numpy / pinned copy and fit")
    for row_count, term_count in TRANSFER_SHAPES:
        on_device = make_task(row_count, term_count)
        task = Task(np.array(on_device.X.cpu().numpy()), np.array(on_device.y.cpu().numpy()))
        functions = [
            lambda task=task: (backend.to_tensor(task.X), backend.to_tensor(task.y)),
            partial(backend.load, task),
            lambda task=task: backend.fit(backend.load(task)),
            partial(cpu_backend.fit, task),
        ]
        times = measure_milliseconds(dict(zip(names, functions, strict=True)), round_count=5)
        ratio = times["numpy"] / times["pinned copy and fit"]
        cells = [f"{value:.1f}" for value in (*times.values(), ratio)]
        print_row(f"{row_count:,} × {term_count:,}", *cells)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU.")
    print(f"{torch.cuda.get_device_name()}, copy bandwidth {measure_copy_bandwidth():.0f} GB/s")
    print(f"{count_usable_cores()} cores, torch {torch.__version__}")
    for triton in (False, True):
        backend = start_backend(triton)
        print(f"\nKernels: {backend.kernels.name}")
        compare_on_device(backend, SHAPES)
        compare_on_device(backend, UNTUNED_SHAPES)
    compare_with_transfer(backend)


if __name__ == "__main__":
    main()
