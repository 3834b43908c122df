"""Splines, intervals, contrasts and binomial counts, compared with R."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from regbench.datasets.loading import load_frame
from regbench.errors import InputError
from regbench.execution.problem_description import build_term_structure
from regbench.fitted.term_mapping import map_by_name
from regbench.inputs.selection import Selection

rng = np.random.default_rng(0)
ROW_COUNT = 120
FRAME = pd.DataFrame(
    {
        "x": rng.uniform(0, 10, ROW_COUNT),
        "z": rng.normal(size=ROW_COUNT),
        "k": rng.integers(1, 7, ROW_COUNT),
        "many": np.arange(ROW_COUNT) % 20,
        "g": rng.choice(["low", "mid", "high"], ROW_COUNT),
        "h": rng.choice(["p", "q"], ROW_COUNT),
        "y": rng.normal(size=ROW_COUNT),
    }
)
# The rows with the extremes of x lack y, and still define the knots and breaks.
FRAME.loc[[FRAME.x.idxmin(), FRAME.x.idxmax(), 3], "y"] = np.nan
FRAME.loc[[5, 6], "x"] = np.nan
R_TERMS = [
    *(f"ns(x, {df})" for df in range(1, 8)),
    *(f"ns(z, df = {df}, intercept = TRUE)" for df in range(2, 7)),
    *(f"bs(x, {df}, degree = {degree})" for degree in (1, 2, 3, 5) for df in (degree, 7)),
    "splines::ns(log(x), 3) * g",
    "ns(x, knots = c(6, 2.5), Boundary.knots = c(1, 9))",
    "ns(x, 4, Boundary.knots = c(1, 9))",
    "ns(z, knots = -0.5)",
    "ns(k, 3)",
    "bs(x)",
    "0 + bs(x, df = 6, intercept = T)",
    "splines::bs(x, knots = c(3, 3, 7), Boundary.knots = c(1, 9))",
    "bs(x, 5, Boundary.knots = c(1, 9)):h",
    "poly(z, 3) + scale(x)",
    "cut(x, 4) * h",
    "cut(x * 1000, 3, right = FALSE)",
    "cut(z + 1000, 3)",
    "cut(x, 3, dig.lab = 5)",
    "cut(k, c(1, 3, 5))",
    "cut(k, c(1, 3, 5), include.lowest = TRUE)",
    "cut(k, breaks = c(1, 3, 6), right = F, include.lowest = T)",
    "cut(z, c(-Inf, -1, 0, Inf))",
    'cut(x, c(0, 5, 10), labels = c("small", "large"))',
    "ordered(cut(x, 3))",
    'factor(g, levels = c("low", "mid", "high"))',
    'factor(g, c("mid", "absent", "low"))',
    'factor(k, levels = c(3, 1, 2), labels = c("c", "a", "b"))',
    'factor(h, labels = c("u", "v"))',
    'ordered(g, levels = c("low", "mid", "high")) * z',
    "factor(k, ordered = TRUE)",
    "as.ordered(many)",
    "C(factor(k), contr.poly)",
    "C(factor(k), sum)",
    "C(g, contr.sum) * C(h, contr.sum)",
    "0 + C(g, contr.sum) * C(h, contr.poly)",
    "C(g, contr.sum) / z",
    "z + z:C(g, contr.sum)",
]
R_SCRIPT = """
library(splines)
d <- read.csv("d.csv", stringsAsFactors = TRUE)
for (terms in readLines("terms.txt")) {
  X <- model.matrix(lm(as.formula(paste("y ~", terms)), d))
  cat(sprintf('[["%s"], [%s]]\\n', paste(gsub('"', "'", colnames(X)), collapse = '", "'),
              paste(sprintf("%.17g", X), collapse = ",")))
}
"""


def load_formula(formula, frame=FRAME, binary_target=False, **options):
    selection = Selection(formula=formula, **options)
    return load_frame(frame, None, selection, binary_target=binary_target)


@pytest.fixture(scope="module")
def r_matrices(tmp_path_factory):
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    directory = tmp_path_factory.mktemp("formulas")
    FRAME.to_csv(directory / "d.csv", index=False)
    (directory / "terms.txt").write_text("\n".join(R_TERMS) + "\n")
    (directory / "matrices.R").write_text(R_SCRIPT)
    output = subprocess.check_output(["Rscript", "matrices.R"], cwd=directory, text=True)
    return dict(zip(R_TERMS, map(json.loads, output.splitlines()), strict=True))


@pytest.mark.parametrize("terms", R_TERMS)
def test_values_and_names_match_r(terms, r_matrices):
    names, values = r_matrices[terms]
    problem = load_formula(f"y ~ {terms}")
    expected = np.reshape(values, (len(names), -1)).T[:, problem.intercept :]
    np.testing.assert_allclose(problem.X, expected, atol=1e-8 if "many" in terms else 1e-12)
    mapping = map_by_name(problem.X, build_term_structure(problem), names)
    assert mapping.matrix[not problem.intercept :].tolist() == np.eye(len(names)).tolist()


@pytest.mark.parametrize(
    ("contrasts", "equivalent", "expected_terms"),
    [
        ("Sum", "contr.sum", ("C(g, Sum)[S.high]", "C(g, Sum)[S.low]")),
        ("Poly()", "contr.poly", ("C(g, Poly()).Linear", "C(g, Poly()).Quadratic")),
    ],
)
def test_patsy_contrasts_have_patsy_names(contrasts, equivalent, expected_terms):
    problem = load_formula(f"y ~ C(g, {contrasts})")
    assert problem.terms == expected_terms
    assert problem.X.tolist() == load_formula(f"y ~ C(g, {equivalent})").X.tolist()


@pytest.mark.parametrize("options", [{"formula": "y ~ g"}, {"target": "y", "features": ("g",)}])
def test_selection_sets_the_coding_and_level_order(options):
    codings = (("g", "effect", ("mid", "low", "high")),)
    problem = load_frame(FRAME, None, Selection(codings=codings, **options))
    g = FRAME.g[FRAME.y.notna()]
    assert problem.terms == ("g[mid]", "g[low]")
    assert problem.X[:, 0].tolist() == (1 * (g == "mid") - (g == "high")).tolist()
    assert problem.codings["g"].contrasts == "effect"


def test_values_outside_the_breaks_are_reported_as_missing():
    problem = load_formula("z ~ cut(k, c(1, 3, 6))")
    assert problem.missing == {"cut(k, c(1, 3, 6))": (FRAME.k == 1).sum()}


def test_columns_can_have_the_names_of_constants():
    frame = FRAME.rename(columns={"z": "T", "k": "Inf", "many": "sum"})
    problem = load_formula("y ~ ns(T, 2, intercept=T) + Inf + log1p(sum) + I(Inf >= T)", frame)
    assert problem.feature_columns == ["T", "Inf", "sum"]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("ns(x, 0)", "df must be an integer from 1"),
        ("ns(x, 1e9)", "df must be an integer"),
        ("bs(x, 2)", "df must be an integer from 3"),
        ("bs(x, degree=1.5)", "degree must be an integer"),
        ("ns(x, knots=c(20))", "give knots between"),
        ("ns(x, 3, Boundary.knots=1)", "two distinct"),
        ("ns(x, 3, Boundary.knots=c(20, 30))", "no value is between"),
        ("ns(x, 'a')", "cannot use ns"),
        ("ns(x, z)", "cannot use ns"),
        ("ns(x, degree=2)", "cannot use ns"),
        ("ns(g, 3)", "which is text"),
        ("cut(x)", "cannot use cut"),
        ("cut(x, 1)", "breaks must be an integer from 2"),
        ("cut(x, c(1, 1, 2))", "not distinct"),
        ("cut(x, 3, labels=c('a', 'b'))", "needs 3 labels"),
        ("cut(x, 2, labels=FALSE)", "needs 2 labels"),
        ("factor(g, labels=c('a', 'b'))", "needs 3 labels"),
        ("factor(g, levels='low')", "must be vectors"),
        ("ordered(z)", "at most 20 levels"),
        ("C(g, contr.helmert)", "only treatment, sum and polynomial"),
        ("C(g, Sum('low'))", "cannot use"),
        ("cbind(x, z)", "only be the target"),
    ],
)
def test_invalid_arguments_are_rejected(terms, message):
    with pytest.raises(InputError, match=message):
        load_formula(f"y ~ {terms}")


COUNTS = pd.DataFrame({"s": [1, 0, 3, 0], "n": [4, 0, 3, 2], "w": [1, 1, 2, 3], "x": [1, 2, 4, 8]})


def test_counts_become_weighted_proportions():
    problem = load_formula("cbind(s, n - s) ~ x", COUNTS, True, weights="w").drop_zero_weights()
    assert problem.y.tolist() == [0.25, 1, 0]
    assert problem.trials.tolist() == [4, 3, 2]
    assert problem.weights.tolist() == [4, 6, 6]


def test_counts_need_a_binomial_model():
    with pytest.raises(InputError, match="needs a binomial model"):
        load_formula("cbind(s, n - s) ~ x", COUNTS)


def test_negative_count_is_reported_with_its_row():
    with pytest.raises(InputError, match="3 successes and -1 failures in row 3"):
        load_formula("cbind(s, w - s) ~ x", COUNTS, True)


def test_binomial_target_can_be_a_proportion():
    assert load_formula("I(s / 4) ~ x", COUNTS, True).y.tolist() == [0.25, 0, 0.75, 0]
    with pytest.raises(InputError, match="needs a target of 0 and 1, proportions"):
        load_formula("I(s / 2) ~ x", COUNTS, True)
