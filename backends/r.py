"""R's `lm` and `glm`, with standard errors from `sandwich`, timed inside an R process.

R receives numbers and code that is written here. Column names are never sent.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import warnings
import weakref
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from regbench.backends import scripts, settings
from regbench.families import GAUSSIAN, LOGISTIC, POISSON
from regbench.protocol import MODEL_PRESETS, Array, Backend, Fit, Task, Unsupported

_FAMILIES = {LOGISTIC: "binomial", POISSON: "poisson"}
_INSTALL_ADVICE = (
    "apt install r-base-core r-cran-sandwich, or conda install -c conda-forge r-base r-sandwich"
)


class RSession:
    """A child process that runs r.R. It exits when its standard input is closed."""

    def __init__(self) -> None:
        executable = shutil.which("Rscript")
        if executable is None:
            raise Unsupported(f"R is not installed (no Rscript on PATH): {_INSTALL_ADVICE}")
        self.process = subprocess.Popen(
            [executable, "--no-init-file", str(Path(__file__).with_name("r.R"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "LANGUAGE": "en"},
        )
        weakref.finalize(self, self.process.communicate)

    def _send_request(self, name: str, values: Array) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # reading the reply then reports the exit status
            self.process.stdin.write(f"{name} {values.size}\0".encode())
            self.process.stdin.write(values.data)
            self.process.stdin.flush()

    def assign_array(self, name: str, values: Array) -> None:
        """Set the variable `name` to a vector or a matrix of doubles."""
        self._send_request(name, np.asarray(values, float).ravel("F"))
        dimensions = f"dim({name}) <- c{values.shape}; " * (values.ndim == 2)
        self.evaluate_code(f"{dimensions}0")

    def evaluate_code(self, code: str) -> tuple[float, Array]:
        """Return the elapsed seconds in R and the numeric value of `code`, with NaN for NA."""
        self._send_request("eval", np.frombuffer(code.encode(), "u1"))
        assert self.process.stdout
        for line in self.process.stdout:
            kind, _, text = line.decode(errors="replace").strip().partition(" ")
            if kind == "ok":
                values = np.array(text.split(), float)
                return float(values[0]), values[1:]
            if kind == "error":
                raise RuntimeError(f"R: {text}")
            warnings.warn(f"R: {text}", RuntimeWarning, stacklevel=1)
        raise RuntimeError(f"R exited with status {self.process.wait()}")


class R(Backend):
    """`defaults=True` calls `glm` once, and takes the covariance from its last iteration."""

    models = tuple(
        kind
        for kind in settings.list_models([GAUSSIAN, *_FAMILIES])
        if not MODEL_PRESETS[kind].default_penalty
    )
    dtypes = ("float64",)
    weighted = True
    supports_offset = True
    copies = 8.0

    def __init__(self, defaults: bool = False) -> None:
        self.uses_defaults = settings.parse_boolean_option("defaults", defaults)

    def start(self, device: str, threads: int) -> None:
        self.session = RSession()
        self.versions = {"R": self._get_version("getRversion()")}
        if self.session.evaluate_code('nzchar(system.file(package = "sandwich"))')[1][0]:
            self.versions["sandwich"] = self._get_version('packageVersion("sandwich")')

    def _get_version(self, expression: str) -> str:
        components = self.session.evaluate_code(f"unlist({expression})")[1]
        return ".".join(str(int(component)) for component in components)

    def load(self, task: Task) -> Task:
        if task.model.penalty:
            raise Unsupported("R's glm has no penalty")
        if task.cov_type != "nonrobust" and "sandwich" not in self.versions:
            raise Unsupported(f"the R package sandwich is not installed: {_INSTALL_ADVICE}")
        if self.session.process.poll() is not None:  # it crashed on an earlier task
            self.session = RSession()
        self.session.evaluate_code("rm(list = ls()); gc(); 0")
        arrays = {"X": task.X, "y": task.y, "w": task.weights}
        for name, values in {**arrays, "offset": task.offset, "clusters": task.clusters}.items():
            if values is not None:
                self.session.assign_array(name, values)
        return task

    def fit(self, data: Task) -> Fit:
        code = "\n".join([*self._format_fit(data), "c(!isFALSE(model$converged), estimates)"])
        seconds, values = self.session.evaluate_code(code)
        intercept = values[1] if data.intercept else 0.0
        return Fit(intercept, values[1 + data.intercept :], bool(values[0]), seconds=seconds)

    def describe(self, data: Task, fit: Fit) -> Fit:
        statements, is_ols = self._format_fit(data), data.model.family.is_least_squares
        inference = self._format_inference(data)
        intercept, coef = (
            ("estimates[1]", "estimates[-1]") if data.intercept else ("0", "estimates")
        )
        solution = [f"intercept <- {intercept}", f"coef <- {coef}"]
        fit = replace(
            fit,
            translation=statements[0].removeprefix("model <- "),
            method="lm, QR with limited pivoting" if is_ols else "glm, IRLS",
            code=scripts.join_script(["# R"], statements + solution, inference),
        )
        if is_ols:
            r2 = self.session.evaluate_code("summary(model)$r.squared")[1][0]
            fit = replace(fit, r2=r2, r2_centred=data.intercept)
        if not fit.converged:
            return fit
        values = self.session.evaluate_code("\n".join([*inference, "c(stderr, p_values)"]))[1]
        stderr, p_values = np.split(values, 2)
        return replace(fit, stderr=stderr, p_values=p_values)

    def _format_fit(self, task: Task) -> list[str]:
        """Return statements that set `model` and `estimates`."""
        family = task.model.family
        arguments = "y ~ X" if task.intercept else "y ~ 0 + X"
        if not family.is_least_squares:
            arguments += f", family = {family.select(_FAMILIES, 'R')}"
        if task.weights is not None:
            # glm stops on |change| / (deviance + 0.1), which is absolute if the weights are small.
            is_small = not family.is_least_squares and task.weights.mean() < 0.1
            should_rescale = is_small and not self.uses_defaults
            arguments += ", weights = w / mean(w)" if should_rescale else ", weights = w"
        arguments += ", offset = offset" * (task.offset is not None)
        estimates = "estimates <- unname(replace(coef(model), is.na(coef(model)), 0))"
        statements = [
            f"model <- {'lm' if family.is_least_squares else 'glm'}({arguments})",
            estimates,
        ]
        if family.is_least_squares or self.uses_defaults:
            return statements
        # A smaller `epsilon` would also lower glm's rank tolerance, which is epsilon / 1000.
        return [*statements, "model <- update(model, start = estimates)", estimates]

    def _format_inference(self, task: Task) -> list[str]:
        """Return statements that set `stderr` and `p_values`, with NA for aliased columns."""
        covariance = f'sandwich::vcovHC(model, type = "{task.cov_type}")'
        degrees_of_freedom = "df.residual(model)"
        if task.cov_type == "nonrobust":
            covariance = "vcov(model)"
        elif task.cov_type == "cluster":
            covariance = 'sandwich::vcovCL(model, as.data.frame(clusters), type = "HC1")'
            degrees_of_freedom = "min(apply(clusters, 2, function(g) length(unique(g)))) - 1"
        statements = []
        if not task.model.family.is_least_squares:
            degrees_of_freedom = "Inf"
            if not self.uses_defaults:  # glm takes the covariance from the previous iterate
                weights = ", weights = w" * (task.weights is not None)
                statements.append(f"model <- update(model, start = estimates{weights})")
        return [
            *statements,
            f"stderr <- unname(sqrt(diag({covariance}))[names(coef(model))])",
            f"p_values <- 2 * pt(-abs(estimates / stderr), {degrees_of_freedom})",
        ]
