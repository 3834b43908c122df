"""R's `lm`, `glm` and `glm.nb`, with standard errors from `sandwich`, timed inside an R process.

R receives numbers and code that is written here. Column names are never sent.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import warnings
import weakref
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from regbench import families
from regbench.backends import scripts, settings
from regbench.protocol import MODEL_PRESETS, Array, Fit, Task, Unsupported

_FAMILIES = {
    families.LOGISTIC: "binomial",
    families.PROBIT: 'binomial("probit")',
    families.CLOGLOG: 'binomial("cloglog")',
    families.POISSON: "poisson",
    families.GAMMA: 'Gamma("log")',
    families.GAMMA_INVERSE: "Gamma",
    families.TWEEDIE: "statmod::tweedie({!r}, link.power = 0)",
    families.NEGATIVE_BINOMIAL: "MASS::negative.binomial({!r})",
}
_ESTIMATES = "estimates <- unname(replace(coef(model), is.na(coef(model)), 0))"


def format_family(family: families.Family) -> str:
    return family.select(_FAMILIES, "R").format(family.parameter)


def _format_install_advice(package: str) -> str:
    name = package.lower()
    return f"apt install r-base-core r-cran-{name}, or conda install -c conda-forge r-base r-{name}"


class RSession:
    """A child process that runs r.R. It exits when its standard input is closed."""

    def __init__(self, package: str = "sandwich") -> None:
        executable = shutil.which("Rscript")
        if executable is None:
            advice = _format_install_advice(package)
            raise Unsupported(f"R is not installed (no Rscript on PATH): {advice}")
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

    def find_version(self, package: str) -> str:
        """Return the version of `package`, or "" if it is not installed."""
        code = (
            f'if (nzchar(system.file(package = "{package}"))) unlist(packageVersion("{package}"))'
        )
        return ".".join(str(int(component)) for component in self.evaluate_code(code)[1])


class R(settings.TunedBackend):
    """`defaults=True` calls `glm` once, and takes the covariance from its last iteration."""

    models = tuple(
        kind
        for kind in settings.list_models([families.GAUSSIAN, *_FAMILIES])
        if not MODEL_PRESETS[kind].default_penalty
    )
    dtypes = ("float64",)
    weighted = True
    supports_offset = True
    copies = 8.0
    packages: tuple[str, ...] = ("sandwich", "MASS", "statmod")
    convergence_test = (
        "!isFALSE(model$converged) && is.null(model$th.warn)"
        f' && !identical(get0("restart"), {settings.MAX_SCORING_ITERATIONS}L)'
    )

    def start(self, device: str, threads: int) -> None:
        self.session = RSession(self.packages[0])
        versions = {name: self.session.find_version(name) for name in self.packages}
        self.versions = {"R": self.session.find_version("base")}
        self.versions.update({name: version for name, version in versions.items() if version})

    def check_task(self, task: Task) -> None:
        if task.model.penalty:
            raise Unsupported("R's glm has no penalty; use the r-glmnet backend")
        self.load_packages(self._format_inference(task))

    def load_packages(self, statements: list[str]) -> None:
        """Load the packages that `statements` call, so that the fit's time excludes loading."""
        for package in re.findall(r"(\w+)::", "\n".join(statements)):
            if package not in self.versions:
                advice = _format_install_advice(package)
                raise Unsupported(f"the R package {package} is not installed: {advice}")
            self.session.evaluate_code(f'loadNamespace("{package}"); 0')

    def load(self, task: Task) -> Task:
        if self.session.process.poll() is not None:  # it crashed on an earlier task
            self.session = RSession()
        self.check_task(task)
        self.load_packages(self.format_fit(task))
        self.session.evaluate_code("rm(list = ls()); gc(); 0")
        arrays = {"X": task.X, "y": task.y, "w": task.weights}
        for name, values in {**arrays, "offset": task.offset, "clusters": task.clusters}.items():
            if values is not None:
                self.session.assign_array(name, values)
        return task

    def fit(self, data: Task) -> Fit:
        theta = "model$theta" if data.model.estimates_theta else "NA"
        code = "\n".join(
            [*self.format_fit(data), f"c({self.convergence_test}, {theta}, estimates)"]
        )
        seconds, values = self.session.evaluate_code(code)
        intercept, coef = (values[2], values[3:]) if data.intercept else (0.0, values[2:])
        fit = Fit(intercept, coef, bool(values[0]), seconds=seconds)
        return replace(fit, theta=values[1]) if data.model.estimates_theta else fit

    def format_script(self, task: Task, inference: list[str]) -> str:
        intercept, coef = (
            ("estimates[1]", "estimates[-1]") if task.intercept else ("0", "estimates")
        )
        solution = [f"intercept <- {intercept}", f"coef <- {coef}"]
        solution += ["theta <- model$theta"] * task.model.estimates_theta
        return scripts.join_script(["# R"], self.format_fit(task) + solution, inference)

    def describe(self, data: Task, fit: Fit) -> Fit:
        is_ols, inference = data.model.family.is_least_squares, self._format_inference(data)
        call = self.format_fit(data)[0].removeprefix("model <- ")
        algorithm = "QR with limited pivoting" if is_ols else "IRLS"
        method = f"{call.partition('(')[0]}, {algorithm}"
        fit = replace(
            fit, translation=call, method=method, code=self.format_script(data, inference)
        )
        if is_ols:
            r2 = self.session.evaluate_code("summary(model)$r.squared")[1][0]
            fit = replace(fit, r2=r2, r2_centred=data.intercept)
        if not fit.converged:
            return fit
        values = self.session.evaluate_code("\n".join([*inference, "c(stderr, p_values)"]))[1]
        stderr, p_values = np.split(values, 2)
        return replace(fit, stderr=stderr, p_values=p_values)

    def format_fit(self, task: Task) -> list[str]:
        """Return statements that set `model` and `estimates`."""
        family = task.model.family
        arguments = "y ~ X" if task.intercept else "y ~ 0 + X"
        arguments += " + offset(offset)" * (task.offset is not None)  # glm.nb takes no `offset`
        function = "MASS::glm.nb" if task.model.estimates_theta else "lm"
        if not (family.is_least_squares or task.model.estimates_theta):
            function, arguments = "glm", f"{arguments}, family = {format_family(family)}"
        if task.weights is not None:
            # glm stops on |change| / (deviance + 0.1), which is absolute if the weights are small.
            is_small = not family.is_least_squares and task.weights.mean() < 0.1
            should_rescale = is_small and not self.uses_defaults
            arguments += ", weights = w / mean(w)" if should_rescale else ", weights = w"
        statements = [f"model <- {function}({arguments})", _ESTIMATES]
        if family.is_least_squares or self.uses_defaults:
            return statements
        # A smaller `epsilon` would also lower glm's rank tolerance, which is epsilon / 1000.
        restart = ["model <- update(model, start = estimates)", _ESTIMATES]
        if family.is_canonical:
            return statements + restart
        # With linear convergence, a deviance that is constant to rounding leaves errors near √eps.
        tolerance = settings.get_relative_tolerance(task)
        loop_body = [
            "previous <- model$linear.predictors",
            *restart,
            f"if (isTRUE(all.equal(previous, model$linear.predictors, {tolerance!r}))) break",
        ]
        loop = f"for (restart in 1:{settings.MAX_SCORING_ITERATIONS}) {{"
        return [*statements, loop, *(f"  {line}" for line in loop_body), "}"]

    def _format_inference(self, task: Task) -> list[str]:
        """Return statements that set `stderr` and `p_values`, with NA for aliased columns."""
        covariance = f'sandwich::vcovHC(model, type = "{task.cov_type}")'
        degrees_of_freedom = "df.residual(model)"
        if task.cov_type == "nonrobust":
            # By default, glm would estimate a dispersion for a given θ.
            covariance = "vcov(model, dispersion = 1)" if task.model.theta else "vcov(model)"
        elif task.cov_type == "cluster":
            covariance = 'sandwich::vcovCL(model, as.data.frame(clusters), type = "HC1")'
            degrees_of_freedom = "min(apply(clusters, 2, function(g) length(unique(g)))) - 1"
        statements = []
        if not task.model.family.has_dispersion:
            degrees_of_freedom = "Inf"
        if not (task.model.family.is_least_squares or self.uses_defaults):
            # glm takes the covariance from the previous iterate.
            weights = ", weights = w" * (task.weights is not None)
            statements.append(f"model <- update(model, start = estimates{weights})")
        return [
            *statements,
            f"stderr <- unname(sqrt(diag({covariance}))[names(coef(model))])",
            f"p_values <- 2 * pt(-abs(estimates / stderr), {degrees_of_freedom})",
        ]
