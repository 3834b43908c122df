"""Users' results and printed tables with fixed effects."""

import os
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import regbench
from regbench.errors import InputError
from regbench.inputs.request import Request
from regbench.porting.coefficients import verify_coefficients

pf = pytest.importorskip("pyfixest")
linearmodels = pytest.importorskip("linearmodels")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def frame():
    """An unbalanced, shuffled panel with a singleton, a group of zeros and a missing value."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(240) // 6, "year": 2000 + np.arange(240) % 6})
    data = data.sample(200, random_state=0)
    data.iloc[0, 0] = 99
    data["a"], data["b"], data["noise"] = rng.normal(size=(3, 200)) + np.sin(data.firm.to_numpy())
    data["w"], data["size"] = rng.uniform(0.5, 2, 200), data.firm % 7 / 4
    data["region"], data["treated"] = rng.choice(list("nsew"), 200), data.firm % 2
    data["y"] = data.a - data.b / 2 + data.noise + (data.year - 2000) / 3
    data["visits"] = rng.poisson(np.exp(1 + data.a / 3)) * (data.firm != 3)
    data.iloc[5, 2] = np.nan
    return data


def get_result(run):
    return run.problems[0].results[0]


def assert_agrees(run, judges_stderr=True):
    result = get_result(run)
    assert result.verdict == "agree", result.cause
    assert any("standard errors" in name for name in result.unjudged) != judges_stderr


@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ a * b | firm", {}),
        ("y ~ a + size + C(region) | firm + year", {"vcov": "hetero", "weights": "w"}),
        ("y ~ a + b | firm + year", {"vcov": {"CRV1": "firm + year"}, "lean": True}),
        ("y ~ a + i(year, treated, ref=2002) | firm + year", {"vcov": {"CRV1": "firm"}}),
        ("y ~ a | firm + region:year", {"weights": "w"}),
        ("y ~ a + b | firm", {"vcov": "hetero", "ssc": {"k_adj": False}}),
        ("np.log(w) ~ a + b | firm", {"fixef_rm": "none"}),
        ("y ~ a + b", {"vcov": {"CRV1": "firm"}}),
        ("y ~ a + b - 1", {}),
        ("visits ~ a + b | firm + year", {"vcov": {"CRV1": "firm"}, "offset": "w"}),
        ("visits ~ a + b | firm", {"weights": "w"}),
        ("visits ~ a + b", {"vcov": "hetero"}),
    ],
)
def test_a_pyfixest_result_needs_no_options(frame, formula, keywords):
    target = formula.split()[0].replace("np.log(w)", "w")
    model = (pf.fepois if target == "visits" else pf.feols)(formula, frame, **keywords)
    assert_agrees(regbench.verify_model(model, frame, target))


@pytest.mark.parametrize("is_indexed", [True, False])
@pytest.mark.parametrize(
    ("effects", "keywords"),
    [
        ("1 + EntityEffects", {}),
        ("EntityEffects + TimeEffects", {"cov_type": "robust"}),
        ("1 + EntityEffects", {"cov_type": "clustered", "cluster_entity": True}),
        ("TimeEffects", {"cov_type": "clustered", "cluster_entity": True, "cluster_time": True}),
        ("1", {"cov_type": "clustered", "cluster_entity": True, "group_debias": True}),
        ("0", {}),
    ],
)
def test_a_panel_result_needs_no_options(frame, effects, keywords, is_indexed):
    panel = frame.set_index(["firm", "year"])
    model = linearmodels.PanelOLS.from_formula(f"y ~ {effects} + a * b", panel, weights=panel.w)
    data = panel if is_indexed else frame.sort_index()
    assert_agrees(regbench.verify_model(model.fit(**keywords), data, "y"))


def test_a_panel_result_from_arrays_has_other_effects_and_clusters(frame):
    panel = frame.set_index(["firm", "year"])
    exog = panel[["a", "size", "b"]].assign(const=1)
    keywords = {"other_effects": panel.region, "drop_absorbed": True, "singletons": False}
    model = linearmodels.PanelOLS(panel.y, exog, entity_effects=True, **keywords)
    assert_agrees(regbench.verify_model(model.fit(), exog, panel.y))
    result = model.fit(cov_type="clustered", clusters=panel["size"].astype("category"))
    assert_agrees(regbench.verify_model(result, panel, "y"))
    assert_agrees(regbench.verify_model(model.fit(cov_type="kernel"), panel, "y"), False)


def test_standard_errors_with_another_definition_are_not_judged(frame):
    pooled = linearmodels.PanelOLS.from_formula("y ~ 1 + a", frame.set_index(["firm", "year"]))
    counts = frame.assign(count=frame.visits + 1)
    for model in (
        pf.feols("y ~ a", frame, vcov={"CRV1": "firm + year"}),
        pf.feols("y ~ a", frame, vcov="HC3"),
        pf.feols("y ~ a | firm", frame, vcov={"CRV3": "year"}),
        pf.feols("y ~ a | firm", counts, weights="count", weights_type="fweights"),
        pf.fepois("visits ~ a", frame),
        pooled.fit(cov_type="clustered", cluster_entity=True),
        pooled.fit(debiased=False),
    ):
        assert_agrees(regbench.verify_model(model, counts), judges_stderr=False)


def test_a_wrong_result_fails(frame):
    model = pf.feols("y ~ a + b | firm", frame, vcov={"CRV1": "firm"})
    result = get_result(regbench.verify_model(model, frame, "y", absorb=["firm", "year"]))
    assert "only 'firm' absorbed" in result.cause
    assert regbench.verify_model(model, frame, "y", cluster="year").exit_status
    assert regbench.verify_model(model, frame.assign(a=frame.a**2), "y").exit_status
    small = frame.assign(b=frame.b * 1e-7)  # below collin_tol, so pyfixest drops it
    assert regbench.verify_model(pf.feols("y ~ a + b | firm", small), small, "y").exit_status


def test_other_estimators_are_refused_by_name(frame):
    panel = frame.set_index(["firm", "year"])
    models = {
        "feols with instruments": pf.feols("y ~ b + [a ~ noise] | firm", frame),
        "varying slopes": pf.feols("y ~ a | firm[b]", frame),
        "RandomEffects": linearmodels.RandomEffects.from_formula("y ~ a", panel).fit(),
        "IV2SLS": linearmodels.IV2SLS.from_formula("y ~ [a ~ noise]", frame).fit(),
        "FixestMulti": pf.feols("y ~ sw(a, b) | firm", frame),
    }
    for name, model in models.items():
        with pytest.raises(InputError, match=f"{name} has no reference"):
            regbench.verify_model(model, frame, "y")


@pytest.fixture
def verify_table(frame, tmp_path):
    frame.to_csv(tmp_path / "panel.csv", index=False)

    def verify_text(text, **options):
        (tmp_path / "table.txt").write_text(text)
        request = Request((str(tmp_path / "panel.csv"),), coefficients=str(tmp_path / "table.txt"))
        return verify_coefficients(request.apply_options(options))

    return verify_text


@pytest.mark.parametrize("target", ["y", "visits"])
def test_a_pyfixest_summary_or_table_omits_an_absorbed_term(frame, verify_table, capsys, target):
    formula, fit = f"{target} ~ a + size + b", pf.feols if target == "y" else pf.fepois
    model = fit(f"{formula} | firm + year", frame, vcov={"CRV1": "firm"})
    model.summary()
    summary = capsys.readouterr().out
    options = {"formula": formula, "absorb": ("firm", "year"), "cluster": ("firm",)}
    assert_agrees(verify_table(summary, **options))
    kind = "ols" if target == "y" else "poisson"
    assert_agrees(verify_table(model.tidy().to_csv(), model=kind, **options))
    assert verify_table(summary, **options | {"absorb": ("firm",)}).exit_status
    with pytest.raises(InputError, match="Give --absorb firm,year"):
        verify_table(summary, formula=formula)
    with pytest.raises(InputError, match="Only in the data: 'noise'"):
        verify_table(summary, **options | {"formula": f"{formula} + noise"})


@pytest.mark.skipif("REGBENCH_FIXEST_RSCRIPT" not in os.environ, reason="it needs R's fixest")
def test_summaries_of_fixest_agree(verify_table, tmp_path):
    calls = {
        "feols(y ~ a * b + size | firm + year, d, cluster = ~firm)": {"cluster": ("firm",)},
        "feols(y ~ a + region | firm, d, weights = ~w)": {"weights": "w"},
        "fepois(visits ~ a + b | firm + year, d, vcov = 'hetero')": {},
        "fepois(visits ~ a + b | firm, d)": {},
    }
    code = "library(fixest); d <- read.csv('panel.csv');"
    code += "".join(f"print(summary({call})); cat('@');" for call in calls)
    command = [os.environ["REGBENCH_FIXEST_RSCRIPT"], "-e", code]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    for (call, options), text in zip(calls.items(), output.stdout.split("@"), strict=False):
        formula = call.partition("(")[2].partition(",")[0]
        assert_agrees(verify_table(text, formula=formula, **options))
        with pytest.raises(InputError, match="Give --absorb firm"):
            verify_table(text, formula=formula.partition("|")[0])


STATA_TABLE = """\
{title}          Number of obs     =        199
{header}
------------------------------------------------------------------------------
           y | Coefficient  Std. err.      t    P>|t|     [95% conf. interval]
-------------+----------------------------------------------------------------
{rows}
        size |          0  (omitted)
       _cons |   .1234567   .0123456    10.00   0.000     .0990000    .1480000
{footer}------------------------------------------------------------------------------
"""
STATA_STATISTICS = """\
                 F(2, 156)         = {f:.2f}
                 Prob > F          = 0.0000
                 R-squared         = {result.rsquared:.4f}
                 Adj R-squared     = {result.rsquared_adj:.4f}"""
XTREG_FOOTER = """\
-------------+----------------------------------------------------------------
     sigma_u |  .81234567
     sigma_e |  1.1234567
         rho |  .34123456   (fraction of variance due to u_i)
"""


@pytest.mark.parametrize(
    ("title", "header", "footer"),
    [
        ("Linear regression, absorbing indicators", STATA_STATISTICS, ""),
        ("HDFE Linear regression", STATA_STATISTICS, ""),
        ("Fixed-effects (within) regression", "Group variable: firm", XTREG_FOOTER),
    ],
    ids=["areg", "reghdfe", "xtreg"],
)
def test_a_stata_table_is_judged_without_its_constant(frame, verify_table, title, header, footer):
    result = smf.ols("y ~ a + b + C(firm)", frame).fit()
    rows = "\n".join(
        f"{name:>12} | {result.params[name]:10.7f} {result.bse[name]:10.7f} "
        f"{result.tvalues[name]:8.2f} {result.pvalues[name]:7.3f}  0  0"
        for name in "ab"
    )
    header = header.format(result=result, f=result.f_test("a = 0, b = 0").fvalue)
    text = STATA_TABLE.format(title=title, header=header, rows=rows, footer=footer)
    run = verify_table(text, formula="y ~ a + b + size | firm")
    assert_agrees(run)
    assert "the constant" in get_result(run).unjudged
    with pytest.raises(InputError, match="Give --absorb"):
        verify_table(text, formula="y ~ a + b + size")


def test_prediction_error_of_an_indicator_regression_excludes_the_effects(frame):
    fit = smf.ols("y ~ a + b + C(firm)", frame).fit()
    assert get_result(regbench.verify_model(fit, frame, absorb="firm")).max_prediction_error < 1e-9


def test_result_of_other_data_names_the_difference(frame):
    def judge_result(data, judged):
        return get_result(regbench.verify_model(pf.feols("y ~ a + b | firm", data), judged))

    subset = judge_result(frame[frame.year > 2001], frame)
    assert (subset.verdict, subset.cause_kind) == ("disagree", "rows-missing")
    frame = frame[frame.firm != 99]
    transformed = judge_result(frame.assign(b=np.exp(frame.b)), frame)
    assert (transformed.verdict, transformed.cause_kind) == ("disagree", "features-transformed")
    assert "'b'" in transformed.cause


def test_omitted_singleton_is_not_the_cause_of_a_wrong_slope(frame):
    fit = pf.feols("y ~ a + b | firm", frame.assign(b=np.exp(frame.b)))
    assert get_result(regbench.verify_model(fit, frame)).cause_kind == "unknown"


def test_poisson_result_of_other_rows_names_their_number(frame):
    def judge_result(data):
        return get_result(regbench.verify_model(pf.fepois("visits ~ a + b | firm", data), frame))

    assert judge_result(frame[frame.year > 2000]).cause_kind == "rows-missing"
    assert judge_result(frame.assign(b=np.exp(frame.b))).cause_kind == "unknown"


@pytest.mark.slow
def test_function_may_return_a_result_without_effects(frame):
    def fit(X, y):
        import pandas as pd
        import pyfixest

        return pyfixest.feols("y ~ a + b", pd.DataFrame(X, columns=["a", "b"]).assign(y=y))

    regbench.assert_agrees(fit, frame.dropna()[["a", "b", "y"]], "y", rounds=0)
