import math
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from regbench.protocol import Model
from regbench.reference import covariance
from regbench.reference.glm import solve_glm_reference
from regbench.reference.least_squares import solve_least_squares_reference
from tests.support.factories import make_problem
from tests.support.glm_factories import make_glm_problem

ROW_COUNT = 120
CLUSTERS = np.random.default_rng(1).integers(0, [14, 9], (ROW_COUNT, 2))
HC_TYPES = ("HC0", "HC1", "HC2", "HC3")
R_SCRIPT = """
d <- read.csv(commandArgs(TRUE)[1]); kind <- commandArgs(TRUE)[2]
for (formula in c(y ~ x0 + x1 + x2, y ~ x0 + x1 + x2 - 1)) for (weighted in 0:1) {
  d$u <- d$w ^ weighted
  if (kind == "ols") fit <- lm(formula, d, weights = u) else {
    fit <- NULL  # glm's covariance lags one iteration, so restart from the solution
    for (restart in 1:3) fit <- glm(formula, if (kind == "poisson") poisson else binomial, d,
                                    weights = u, offset = o, start = coef(fit))
  }
  robust <- lapply(paste0("HC", 0:3), function(type) sandwich::vcovHC(fit, type))
  clustered <- lapply(list(d["a"], d[c("a", "b")]), sandwich::vcovCL, x = fit, type = "HC1")
  for (v in c(list(vcov(fit)), robust, clustered)) cat(sprintf("%.17g", sqrt(diag(v))), "\\n")
}
"""
all_kinds = pytest.mark.parametrize("kind", ["ols", "logistic", "poisson"])


def make_clustered_problem(kind, weighted=True, intercept=True):
    weights = 1.0 + np.arange(ROW_COUNT) % 4 if weighted else None
    fields = {"weights": weights, "intercept": intercept, "clusters": CLUSTERS}
    if kind == "ols":
        return make_problem(ROW_COUNT, **fields)
    return make_glm_problem(kind, ROW_COUNT, offset=np.linspace(-0.5, 0.5, ROW_COUNT), **fields)


def get_estimator(problem):
    solve = (
        solve_least_squares_reference
        if problem.model.family.is_least_squares
        else solve_glm_reference
    )
    return solve(problem).factorization.covariance


def compute_all_stderr(problem):
    """Return nonrobust, HC0 to HC3, one-way and two-way standard errors."""
    estimator = get_estimator(replace(problem, clusters=CLUSTERS[:, :1]))
    rows = [estimator.compute_stderr(name) for name in ("nonrobust", *HC_TYPES, "cluster")]
    return np.array([*rows, get_estimator(problem).compute_stderr("cluster")])


def fit_statsmodels(problem, **options):
    import statsmodels.api as sm

    design = sm.add_constant(problem.X) if problem.intercept else problem.X
    weights = np.ones(ROW_COUNT) if problem.weights is None else problem.weights
    if problem.model.kind == "ols":
        return sm.WLS(problem.y, design, weights).fit(**options)
    family = sm.families.Poisson() if problem.model.kind == "poisson" else sm.families.Binomial()
    model = sm.GLM(problem.y, design, family, problem.offset, var_weights=weights)
    return model.fit(model.fit(tol=1e-13).params, **options)


@pytest.mark.slow
@all_kinds
def test_every_type_matches_r(kind, tmp_path):
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    problem = make_clustered_problem(kind)
    offset = np.zeros(ROW_COUNT) if problem.offset is None else problem.offset
    table = np.c_[problem.X, problem.y, problem.weights, offset, CLUSTERS]
    np.savetxt(tmp_path / "d.csv", table, delimiter=",", header="x0,x1,x2,y,w,o,a,b", comments="")
    (tmp_path / "fit.R").write_text(R_SCRIPT)
    output = subprocess.check_output(["Rscript", "fit.R", "d.csv", kind], cwd=tmp_path, text=True)
    actual = [
        compute_all_stderr(make_clustered_problem(kind, weighted, intercept)).ravel()
        for intercept in (True, False)
        for weighted in (False, True)
    ]
    np.testing.assert_allclose(np.concatenate(actual), np.array(output.split(), float), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@all_kinds
@pytest.mark.parametrize("weighted", [False, True])
def test_every_type_matches_statsmodels(kind, weighted):
    problem = make_clustered_problem(kind, weighted)
    options = [{"cov_type": name} for name in ("nonrobust", *HC_TYPES)]
    options += [
        {"cov_type": "cluster", "cov_kwds": {"groups": g}} for g in (CLUSTERS[:, 0], CLUSTERS)
    ]
    expected = np.array([fit_statsmodels(problem, **keywords).bse for keywords in options])
    compared = slice(None) if kind == "ols" else [0, 1, 5, 6]  # its GLM has only HC0
    np.testing.assert_allclose(compute_all_stderr(problem)[compared], expected[compared], 1e-10)


@pytest.mark.slow
def test_conventions_name_statsmodels_options():
    problem = make_clustered_problem("poisson", weighted=False)
    fits = {
        "HC0": fit_statsmodels(problem, cov_type="HC3"),
        "nonrobust, scaled by the Pearson dispersion": fit_statsmodels(problem, scale="X2"),
        "cluster, by the second cluster column only": fit_statsmodels(
            problem, cov_type="cluster", cov_kwds={"groups": CLUSTERS[:, 1]}
        ),
        "cluster, without G/(G − 1) or (n − 1)/(n − k)": fit_statsmodels(
            problem, cov_type="cluster", cov_kwds={"groups": CLUSTERS, "use_correction": False}
        ),
    }
    conventions = list(get_estimator(problem).iter_conventions())
    for description, fit in fits.items():
        matches = [c.description for c in conventions if np.allclose(c.stderr, fit.bse, 1e-9, 0)]
        assert matches == [description]


def test_conventions_differ_by_their_stated_factors():
    problem = replace(make_clustered_problem("ols"), clusters=CLUSTERS[:, :1])
    stderr = {c.description: c.stderr for c in get_estimator(problem).iter_conventions()}
    variance_ratios = {
        "nonrobust, with n in place of n − k": 116 / 120,
        "nonrobust, with Σw − k (frequency weights) in place of n − k": 116 / 296,
        "HC0, times n/(n − 1)": 120 / 119,
        "cluster, without G/(G − 1)": 13 / 14,
        "cluster, without (n − 1)/(n − k)": 116 / 119,
        "cluster, with n/(n − k) in place of (n − 1)/(n − k)": 120 / 119,
    }
    for description, ratio in variance_ratios.items():
        expected = stderr[description.split(",")[0]] * math.sqrt(ratio)
        np.testing.assert_allclose(stderr[description], expected, rtol=1e-14)


@all_kinds
def test_slopes_do_not_depend_on_column_offsets_or_block_size(kind, monkeypatch):
    problem = make_clustered_problem(kind)
    problem = replace(problem, X=np.round(100 * problem.X))
    expected = compute_all_stderr(problem)[:, 1:]
    monkeypatch.setattr(covariance, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(covariance, "_MIN_BLOCK_ROWS", 7)
    actual = compute_all_stderr(replace(problem, X=problem.X + 1.7e12))[:, 1:]
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_a_row_with_leverage_one_makes_hc2_and_hc3_undefined():
    estimator = get_estimator(make_problem(60, 4, X=np.c_[make_problem().X, np.arange(60) == 0]))
    assert np.isfinite(estimator.compute_stderr("HC1")).all()
    assert np.isnan(estimator.compute_stderr("HC2")).all()
    assert np.isnan(estimator.compute_stderr("HC3")).all()


def test_one_cluster_or_a_saturated_fit_has_no_standard_errors():
    one_cluster = make_problem(clusters=np.zeros((60, 1), int))
    assert np.isnan(get_estimator(one_cluster).compute_stderr("cluster")).all()
    for convention in get_estimator(make_problem(4, 3)).iter_conventions():
        assert np.isnan(convention.stderr).all()


def test_penalized_fits_have_no_standard_errors():
    estimator = get_estimator(make_problem(model=Model("ridge", 1.0)))
    assert estimator.compute_stderr("HC1") is None
    assert list(estimator.iter_conventions()) == []


def test_a_small_variance_stays_accurate_beside_a_large_one():
    groups = np.arange(60) % 2
    y = np.random.default_rng(0).normal(size=60) * np.where(groups, 1e5, 1)
    estimator = get_estimator(make_problem(60, 1, X=1.0 * groups[:, None], y=y))
    expected = y[groups == 0].std() / math.sqrt(30)
    assert estimator.compute_stderr("HC0")[0] == pytest.approx(expected, rel=1e-10)


def test_sparse_whitening_gives_the_same_standard_errors(monkeypatch):
    problem = make_clustered_problem("ols")
    problem = replace(problem, X=np.c_[np.eye(3)[np.arange(120) % 3, 1:], problem.X[:, 0] + 1e9])
    expected = compute_all_stderr(problem)
    monkeypatch.setattr("regbench.reference.solution.is_sparse", lambda _: True)
    np.testing.assert_allclose(compute_all_stderr(problem), expected, rtol=1e-12)


def test_clustering_on_the_only_category_is_undefined():
    levels = np.arange(60) % 4
    estimator = get_estimator(make_problem(X=np.eye(4)[levels, 1:], clusters=levels[:, None]))
    assert np.isnan(estimator.compute_stderr("cluster")).all()
    assert np.isnan(estimator.compute_wald_statistic("cluster"))
