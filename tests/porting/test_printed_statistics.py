"""The R², F, t, p and deviance of a printed table are judged to their printed digits."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from regbench.porting.printed_numbers import parse_printed_interval

NUMBER = r"(-?\d+\.\d+(?:e[-+]\d+)?)"
# For each statistic, the pattern of the text before its value, and the expected cause kind.
MODEL_STATISTICS = [
    (r"(?<!Adj\. )(?<!Adjusted )R-squ[^:]*:[ ,]*", "reported-r2"),
    (r"Adj\S* R-squared[^:]*:[ ,]*", "reported-r2"),
    (r"F-statistic:[ ,]*", "reported-statistic"),
    (r"(?:F-statistic\)|DF,  p-value):[ ,]*", "reported-statistic"),
    (r"(?:Residual deviance|Deviance):[ ,]*", "reported-statistic"),
]
TERM_STATISTICS = [
    (rf"\nb(?:[ ,]+[-\d.e+]+){{{count}}}[ ,]+", "reported-statistic") for count in (2, 3)
]


def generate_table(seed, row_count=60):
    generator = np.random.default_rng(seed)
    a, b = generator.normal(size=(2, row_count))
    group = np.array(["p", "q", "r"])[np.arange(row_count) % 3]
    predictor = 0.3 + 0.6 * a + 0.1 * b + 0.4 * (group == "q")
    return pd.DataFrame(
        {
            "a": a * 10.0 ** generator.integers(-2, 2),
            "b": b,
            "g": group,
            "w": generator.uniform(0.5, 2, row_count),
            "y": generator.normal(predictor),
            "count": generator.poisson(np.exp(predictor)),
            "label": 1 * (generator.logistic(predictor) > 0),
        }
    )


def assert_each_statistic_is_judged(verify_text, text, frame, min_count, **options):
    """Assert that `text` agrees, and disagrees once any one statistic is changed."""
    ((_, result),) = verify_text(text, frame, **options)
    assert result.verdict == "agree", result.cause
    changed_count = 0
    for prefix, expected_kind in MODEL_STATISTICS + TERM_STATISTICS:
        if match := re.search(prefix + NUMBER, text):
            value = f"{1.03 * float(match[1]) + np.copysign(0.004, float(match[1])):.4f}"
            changed = text[: match.start(1)] + value + text[match.end(1) :]
            ((_, result),) = verify_text(changed, frame, **options)
            assert (result.verdict, result.cause_kind) == ("disagree", expected_kind), prefix
            changed_count += 1
    assert changed_count >= min_count


@pytest.mark.parametrize(
    ("seed", "formula", "cov_type", "layout"),
    [
        (0, "y ~ a + b", "nonrobust", "summary"),
        (1, "y ~ a + b - 1", "nonrobust", "summary"),
        (2, "y ~ a + b + g - 1", "nonrobust", "summary2"),
        (3, "y ~ a + b + g", "HC3", "summary2"),
        (4, "y ~ a + b - 1", "HC1", "as_csv"),
    ],
)
def test_statsmodels_least_squares_summary(verify_text, seed, formula, cov_type, layout):
    frame = generate_table(seed)
    fit = smf.wls(formula, frame, weights=frame.w).fit(cov_type=cov_type)
    text = fit.summary().as_csv() if layout == "as_csv" else str(getattr(fit, layout)())
    assert_each_statistic_is_judged(verify_text, text, frame, 6, formula=formula, weights="w")


@pytest.mark.parametrize(
    ("build_model", "target", "options"),
    [
        (smf.logit, "label", {}),
        (smf.poisson, "count", {}),
        (smf.glm, "count", {"family": sm.families.Poisson()}),
    ],
)
def test_statsmodels_glm_summary(verify_text, build_model, target, options):
    frame, formula = generate_table(5), f"{target} ~ a + b"
    text = str(build_model(formula, frame, **options).fit().summary())
    assert_each_statistic_is_judged(verify_text, text, frame, 3, formula=formula)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
@pytest.mark.parametrize(
    ("function", "fitted_formula", "formula", "min_count"),
    [
        ("lm(", "y ~ a + b + g", "y ~ a + b + g", 6),
        ("lm(", "y ~ a + b - 1", "y ~ a + b - 1", 6),
        ("lm(", "y ~ a + b + g - 1", "y ~ a + b + g", 6),
        ("glm(", "y ~ a + b", "y ~ a + b", 3),
        ("glm(family = binomial, ", "label ~ a + b", "label ~ a + b", 3),
    ],
)
def test_r_summary(verify_text, tmp_path, function, fitted_formula, formula, min_count):
    frame = generate_table(6)
    frame.to_csv(tmp_path / "r.csv", index=False)
    script = f'summary({function}{fitted_formula}, data = read.csv("r.csv")))'
    text = subprocess.check_output(["Rscript", "-e", script], cwd=tmp_path, text=True)
    assert_each_statistic_is_judged(verify_text, text, frame, min_count, formula=formula)


@pytest.mark.parametrize(
    "header", [",Estimate,Std. Error,t value,Pr(>|t|)", "term,estimate,std.error,statistic,p.value"]
)
def test_csv_test_columns(verify_text, header):
    frame = generate_table(7)
    fit = smf.ols("y ~ a + b", frame).fit()
    table = pd.concat([fit.params, fit.bse, fit.tvalues, fit.pvalues], axis=1)
    text = f"{header}\n{table.to_csv(header=False)}"
    assert_each_statistic_is_judged(verify_text, text, frame, 2, formula="y ~ a + b")


def test_spreadsheet_statistics_above_the_terms(verify_text):
    frame = generate_table(8)
    fit = smf.ols("y ~ a", frame).fit()
    template = (
        "R Square,{:.6f},,,,\nAdjusted R Square,{:.6f}\nObservations,60\n"
        ",df,SS,MS,F,Significance F\nRegression,1,2,2,{:.5f},{:.5e}\n"
        f",Coefficients\n{fit.params.to_csv(header=False)}"
    )
    values = np.array([fit.rsquared, fit.rsquared_adj, fit.fvalue, fit.f_pvalue])
    assert verify_text(template.format(*values), frame, formula="y ~ a").exit_status == 0
    for factors in 1 + 0.01 * np.eye(4):
        text = template.format(*values * factors)
        assert verify_text(text, frame, formula="y ~ a").exit_status == 1


@pytest.mark.parametrize(("error", "expected"), [(3e-7, "agree"), (1e-5, "close"), (1, "disagree")])
def test_r_glm_summary_may_print_unconverged_digits(verify_text, error, expected):
    frame = generate_table(12)
    fit = smf.logit("label ~ a", frame).fit()
    table = pd.concat([fit.params + error * fit.bse, fit.bse], axis=1)
    text = f"  Estimate Std. Error\n{table.to_csv(sep=' ', header=False, float_format='%.9f')}"
    ((_, result),) = verify_text(text, frame, formula="label ~ a", model="logistic")
    assert result.verdict == expected


def test_infinite_f_is_named_with_the_exact_value(verify_text):
    frame = generate_table(9)
    fit = smf.ols("y ~ a - 1", frame).fit()
    text = re.sub(r"(F-statistic: +)\S+", r"\1inf", str(fit.summary()))
    ((_, result),) = verify_text(text, frame, formula="y ~ a - 1")
    assert f"printed as inf; the exact value is {fit.fvalue:.7g}" in result.cause


def test_normal_p_values_need_a_z_header(verify_text):
    frame = generate_table(10)
    fit = smf.glm("y ~ a + b", frame).fit()
    rows = pd.concat([fit.params, fit.pvalues], axis=1).to_csv(header=False)
    assert verify_text(",coef,P>|z|\n" + rows, frame, formula="y ~ a + b").exit_status == 0
    assert verify_text(",coef,P>|t|\n" + rows, frame, formula="y ~ a + b").exit_status == 1


def test_values_that_are_not_judged_are_listed(verify_text):
    frame = generate_table(11)
    fit = smf.ols("y ~ a", frame).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    ((_, result),) = verify_text(str(fit.summary()), frame, formula="y ~ a")
    assert result.verdict == "agree"
    assert {"p-values", "F statistic", "confidence intervals", "AIC"} <= set(result.unjudged)
    assert "adjusted R²" not in result.unjudged
    text = "term,estimate,conf.low\n" + fit.params.to_frame().assign(low=1).to_csv(header=False)
    ((_, result),) = verify_text(text, frame, formula="y ~ a")
    assert result.unjudged == ("column 'conf.low'",)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("< 2e-16", (0, 2.220446049250313e-16)),
        ("<.0001", (0, 1e-4)),
        (">0.9", (0.9, 1)),
        ("0.000", (-5e-4, 5e-4)),
        ("1", (0.995, 1.005)),
        ("ns", None),
    ],
)
def test_printed_fraction_stands_for_an_interval(cell, expected):
    interval = parse_printed_interval(cell, ".", 1.0, is_fraction=True)
    assert interval == (expected and pytest.approx(expected, rel=1e-12, abs=0))
