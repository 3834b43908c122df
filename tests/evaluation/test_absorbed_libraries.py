"""The real libraries' slopes, standard errors, p-values and R² under their own conventions."""

import os
import subprocess
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.problem import encode_clusters
from regbench.inputs.request import Request
from regbench.protocol import Fit
from tests.support.panels import make_panel

pytestmark = pytest.mark.filterwarnings("ignore")

# The cov_type and the cluster columns. "f" is absorbed, and "other" is not.
COVARIANCES = [
    ("nonrobust", ()),
    ("HC1", ()),
    ("cluster", ("f",)),
    ("cluster", ("other",)),
    ("cluster", ("f", "other")),
]
CASES = [("one-way", "ols"), ("disconnected", "ols"), ("three-way", "ols"), ("two-way", "poisson")]
FIXEST_SCRIPT = """
library(fixest)
arguments <- commandArgs(TRUE)
data <- read.csv(arguments[1])
is_ols <- arguments[3] == "ols"
formula <- as.formula(arguments[2])
fit <- if (is_ols) feols(formula, data, weights = ~w, fixef.tol = 1e-10) else fepois(formula, data)
for (vcov in list("iid", "hetero", ~f, ~other, ~f + other)) {
  table <- coeftable(fit, vcov = vcov)
  r2 <- r2(fit, if (is_ols) c("r2", "wr2") else c("pr2", "wpr2"))
  cat(sprintf("%.17g", c(table[, c(1, 2, 4)], r2)), "\\n")
}
"""


@cache
def build_case(layout, kind):
    """Return a problem with singletons, and with weights or, for Poisson, a group of zeros."""
    problem = make_panel(layout, kind, seed=3, weighted=kind == "ols")
    codes = problem.absorbed.copy()
    codes[:4, 0] = codes[:, 0].max() + 1 + np.arange(4)
    y = np.where((codes[:, 0] == 2) & (kind == "poisson"), 0.0, problem.y)
    problem = replace(problem, y=y, absorbed=encode_clusters(list(codes.T)))
    frame = pd.DataFrame(problem.absorbed, columns=problem.absorbed_names)
    frame[["a", "b"]] = problem.X
    frame = frame.assign(y=y, w=problem.row_weights, other=np.arange(len(y)) % 23)
    return problem, frame, f"y ~ a + b | {' + '.join(problem.absorbed_names)}"


def assert_agrees(problem, frame, cov_type, clusters, fit, r2_values):
    problem = replace(problem, clusters=frame[list(clusters)].to_numpy() if clusters else None)
    evaluator = ProblemEvaluator(problem, Request(cov_type=cov_type, rtol=1e-7))
    for r2 in r2_values:
        result = evaluator.judge_fits(("library", "cpu", "float64"), [replace(fit, r2=r2)])
        assert result.verdict == "agree", (cov_type, clusters, result.cause)
        assert result.stderr_digits > 4
        assert not result.unjudged
    return " ".join(result.notes)


@pytest.mark.parametrize(("layout", "kind"), CASES)
def test_pyfixest_agrees(layout, kind):
    pyfixest = pytest.importorskip("pyfixest")
    problem, frame, formula = build_case(layout, kind)
    estimate = pyfixest.feols if kind == "ols" else pyfixest.fepois
    for fixef_rm, (cov_type, clusters) in product(["singleton", "none"], COVARIANCES):
        vcov = {"nonrobust": "iid", "HC1": "hetero"}.get(cov_type, {"CRV1": "+".join(clusters)})
        model = estimate(formula, frame, vcov=vcov, weights="w", fixef_rm=fixef_rm)
        coef, stderr, p_values = (v.to_numpy() for v in (model.coef(), model.se(), model.pvalue()))
        fit = Fit(0.0, coef, stderr=stderr, p_values=p_values)
        r2_values = [model.fitstat.r2, model.fitstat.r2_within] if kind == "ols" else [None]
        notes = assert_agrees(problem, frame, cov_type, clusters, fit, r2_values)
        if cov_type == "HC1":
            assert ("singleton" in notes) == (fixef_rm == "singleton")
        if clusters == ("f",):
            assert "nested in the clusters" in notes


@pytest.mark.parametrize("layout", ["one-way", "disconnected"])
def test_linearmodels_agrees(layout):
    linearmodels = pytest.importorskip("linearmodels")
    problem, frame, _ = build_case(layout, "ols")
    panel = frame.assign(one=1.0).set_index([frame.index // 6, frame.index % 6])
    effects = panel[list(problem.absorbed_names)]
    for terms, (cov_type, clusters) in product([["a", "b"], ["a", "b", "one"]], COVARIANCES):
        name = {"nonrobust": "unadjusted", "HC1": "robust", "cluster": "clustered"}[cov_type]
        options = {"clusters": panel[list(clusters)]} if clusters else {}
        model = linearmodels.PanelOLS(panel.y, panel[terms], weights=panel.w, other_effects=effects)
        model = model.fit(cov_type=name, **options)
        coef, stderr, p = (
            v.to_numpy()[:2] for v in (model.params, model.std_errors, model.pvalues)
        )
        fit = Fit(0.0, coef, stderr=stderr, p_values=p)
        r2_values = [model.rsquared, model.rsquared_inclusive]
        notes = assert_agrees(problem, frame, cov_type, clusters, fit, r2_values)
        assert not clusters or "linearmodels" in notes


def judge_fixest(problem, frame, formula, tmp_path):
    """Assert that every covariance type agrees, and return the notes of the last."""
    if not (rscript := os.environ.get("REGBENCH_FIXEST_RSCRIPT")):
        pytest.skip("REGBENCH_FIXEST_RSCRIPT does not name an Rscript that has fixest")
    frame.to_csv(data_path := tmp_path / "panel.csv")
    (script_path := tmp_path / "fit.R").write_text(FIXEST_SCRIPT)
    command = [rscript, script_path, data_path, formula, problem.model.kind]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (cov_type, clusters) in zip(lines, COVARIANCES, strict=True):
        coef, stderr, p_values, r2_values = np.array(line.split(), float).reshape(4, 2)
        fit = Fit(0.0, coef, stderr=stderr, p_values=p_values)
        notes = assert_agrees(problem, frame, cov_type, clusters, fit, r2_values)
    return notes


@pytest.mark.parametrize(("layout", "kind"), CASES)
def test_fixest_agrees(layout, kind, tmp_path):
    judge_fixest(*build_case(layout, kind), tmp_path)


def test_fixest_repair_of_an_indefinite_covariance_agrees(tmp_path):
    problem, frame, formula = build_case("two-way", "ols")
    frame = frame.assign(other=np.random.default_rng(0).integers(3, size=len(frame)))
    assert "negative eigenvalues" in judge_fixest(problem, frame, formula, tmp_path)
