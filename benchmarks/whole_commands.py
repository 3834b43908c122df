"""Wall times of whole commands, for `targets.py interfaces` and `targets.py benchopt`."""

import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from markdown_tables import print_header, print_row

_OBJECTIVE = """
from benchopt import BaseObjective
class Objective(BaseObjective):
    name = "ols"
    def set_data(self, X, y): self.X, self.y = X, y
    def get_objective(self): return dict(X=self.X, y=self.y)
    def evaluate_result(self, beta): return float(((self.y - self.X @ beta) ** 2).sum())
    def get_one_result(self): return dict(beta=self.X[0])
"""
_DATASET = """
import numpy as np
from benchopt import BaseDataset
class Dataset(BaseDataset):
    name = "generated"
    parameters = {{"rows, columns": {shapes}}}
    def get_data(self):
        rng = np.random.default_rng(0)
        return dict(X=rng.normal(size=(self.rows, self.columns + 1)), y=rng.normal(size=self.rows))
"""
_SOLVER = """
import {module} as m
from benchopt import BaseSolver
class Solver(BaseSolver):
    name, sampling_strategy = "{name}", "run_once"
    def set_objective(self, X, y): self.X, self.y = X, y
    def run(self, _): X, y = self.X, self.y; self.beta = {call}
    def get_result(self): return dict(beta=self.beta)
"""
_DIRECT_SOLVERS = {
    "numpy-lstsq": ("numpy", "m.linalg.lstsq(X, y)[0]"),
    "sklearn": ("sklearn.linear_model", "m.LinearRegression(fit_intercept=False).fit(X, y).coef_"),
    "statsmodels": ("statsmodels.regression.linear_model", "m.OLS(y, X).fit().params"),
    "torch-lstsq": ("torch", "m.linalg.lstsq(m.tensor(X), m.tensor(y)).solution.numpy()"),
    "tensorflow-lstsq": ("tensorflow", "m.linalg.lstsq(X, y[:, None]).numpy()[:, 0]"),
}
_FEATURE_BACKENDS = {
    "L1 logistic": "sklearn",
    "fixed effects": "pyfixest",
    "sparse category": "sklearn",
}


def time_command(
    directory: Path, program: str, *arguments: object, repeats: int = 1, exit_status: int = 0
) -> float:
    """Return the median wall time of a program of this environment."""
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]

    def run_command() -> None:
        process = subprocess.run(command, cwd=directory, capture_output=True, check=False)
        assert process.returncode == exit_status, process

    return statistics.median(timeit.repeat(run_command, number=1, repeat=repeats))


def print_interfaces_table() -> None:
    """Time the main commands. Those with `numpy` alone show the harness's own cost."""
    benchmark_file = Path(__file__).with_name("test_backends.py")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        lines = "".join(f"{index},{index**2}\n" for index in range(200))
        (directory / "s.csv").write_text(f"x,y\n{lines}")
        print_header("Command", "Seconds")
        for command, repeats in (
            ("regbench --help", 5),
            ("regbench run --out out", 1),
            ("regbench report out/results.json --out copy.html", 1),
            ("regbench check out/results.json", 1),
            ("regbench run s.csv --backend numpy --no-report", 3),
            ("regbench run 1e6x20 --backend numpy --no-report", 3),
        ):
            seconds = time_command(directory, *command.split(), repeats=repeats)
            print_row(f"`{command}`", f"{seconds:.1f}")
        pytest_command = "pytest", benchmark_file, "--benchmark-only", "-p", "no:cacheprovider"
        print_row("`pytest --benchmark-only`", f"{time_command(directory, *pytest_command):.1f}")
        print()
        _print_feature_table(directory, pytest_command)


def _print_feature_table(directory: Path, pytest_command: tuple[object, ...]) -> None:
    features = {
        "run": {},
        "held-out rows": {"test_size": 0.2},
        "weighted ridge": {"weights": "w", "model": "ridge"},
        "3 alphas, 5 folds": {"model": "ridge", "alpha": [0.1, 1, 10]},
        "HC3 standard errors": {"cov_type": "HC3"},
        "logistic": {"model": "logistic"},
        "probit": {"model": "probit"},
        "tweedie": {"model": "tweedie"},
        "L1 logistic": {"model": "logistic", "alpha": 5, "l1_ratio": 1},
        "fixed effects": {"absorb": "k"},
        "sparse category": {"model": "ridge", "categorical": "k"},
    }
    print_header("Seconds", "Rows x 12", "Command line", "Python", "pytest")
    for row_count in (300, 700_000):
        values = np.random.default_rng(row_count).uniform(1, 2, (row_count, 13))
        values[:, -1] = values[:, -1] > 1.5  # a binary target suits every model
        values[:, 10] = np.arange(row_count) // 30  # the column k is also a factor
        path, header = directory / "t.csv", ",".join([*"abcdefghijk", "w", "y"])
        np.savetxt(path, values, "%.6f", ",", header=header, comments="")
        for feature, options in features.items():
            backend = _FEATURE_BACKENDS.get(feature, "numpy")
            arguments = [str(path), "--target=y", f"--backend={backend}"] + [
                f"--{name.replace('_', '-')}={','.join(map(str, np.ravel(value)))}"
                for name, value in options.items()
            ]
            keywords = {"backends": backend, **options}
            call = f"import regbench; regbench.compare('t.csv', 'y', **{keywords})"
            times = (
                time_command(directory, "regbench", "run", *arguments),
                time_command(directory, "python", "-c", call),
                time_command(directory, *pytest_command, f"--regbench={' '.join(arguments)}"),
            )
            print_row(feature, f"{row_count:,}", *(f"{seconds:.1f}" for seconds in times))
        _print_verification_row(directory, row_count)


def _print_verification_row(directory: Path, row_count: int) -> None:
    """Time the verdict on wrong coefficients, which includes their diagnosis."""
    estimates = {"const": 0.5, **dict.fromkeys([*"abcdefghijk", "w"], 0.001234)}
    lines = "".join(f"{term},{value}\n" for term, value in estimates.items())
    (directory / "b.csv").write_text(f"term,estimate\n{lines}")
    arguments = "run", "t.csv", "--target=y", "--coefficients=b.csv"
    call = f"import regbench; regbench.verify_model({estimates}, 't.csv', 'y')"
    times = (
        time_command(directory, "regbench", *arguments, exit_status=1),
        time_command(directory, "python", "-c", call),
    )
    print_row("verify a wrong model", f"{row_count:,}", *(f"{t:.1f}" for t in times), "–")


def print_benchopt_table() -> None:
    """Time five libraries' direct solvers on six small datasets. benchopt fits each ten times."""
    shapes = [(100, 1), (500, 1), (442, 10), (16, 6), (200, 3), (5000, 5)]
    files = {"objective.py": _OBJECTIVE, "datasets/generated.py": _DATASET.format(shapes=shapes)}
    for index, (backend, (module, call)) in enumerate(_DIRECT_SOLVERS.items()):
        files[f"solvers/s{index}.py"] = _SOLVER.format(name=backend, module=module, call=call)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for file_name, text in files.items():
            path = directory / "peer" / file_name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        peer_command = "benchopt", "run", "peer", "-r", 10, "--no-plot", "--no-cache"
        peer_seconds = time_command(directory, *peer_command, repeats=3)
        command = ["regbench", "run", *(f"{n}x{p}" for n, p in shapes)]
        command += [f"--backend={backend}" for backend in _DIRECT_SOLVERS]
        print_header("Rounds", "regbench, judged", "benchopt, unjudged", "Ratio")
        for rounds in (1, 10):  # one round is 15 ms of fits, and the slowest fit takes about 1 ms
            seconds = time_command(directory, *command, "--rounds", rounds, repeats=3)
            ratio = peer_seconds / seconds
            print_row(rounds, f"{seconds:.1f} s", f"{peer_seconds:.1f} s", f"{ratio:.2f}")
