"""Properties that every layout's parser has, and the layouts of spreadsheets and statsmodels."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench import InputError
from regbench.porting.coefficient_tables import read_coefficient_table

# The header, a row's template and the footer.
LAYOUTS = [
    ("  Estimate Std. Error t value Pr(>|t|)\n", "{} {} {} 2.0 < 2e-16 ***", "---"),
    ("   coef  std err  t  P>|t|  [0.025  0.975]\n------\n", "{} {} {} 2.0 0.1 0.0 1.0", "====="),
    ("  y | Coef. Std. Err.  t  P>|t|\n----+----\n", "{} | {} {} 2.0 0.1 0.0 1.0", "-----"),
    ("Variable  DF  Estimate  Error  t Value  Pr > |t|\n\n", "{} 1 {} {} 2.00 <.0001", ""),
    ('="",="(1)"\n', '="{}",="{}"\n="",="({})"', '="Standard errors in parentheses"'),
    ("---------\n          (1)\n", "{}  {}\n    ({})", "Standard errors in parentheses"),
    ("term,estimate,std.error\n", "{},{},{}", ""),
    ("std.error,estimate,term\n", "{2},{1},{0}", ""),
    ("estimate\tse\tlabel\n", "{1}\t{2}\t{0}", ""),
]
NUMBERS = st.builds(
    str.format, st.sampled_from(["{:.4f}", "{:.3e}"]), st.floats(-1e6, 1e6, allow_subnormal=False)
)
ROWS = st.dictionaries(
    st.from_regex(r"v[a-z0-9_]{0,8}[0-9]", fullmatch=True),
    st.tuples(NUMBERS, NUMBERS.map(lambda cell: cell.lstrip("-"))),
    min_size=1,
    max_size=4,
)


def format_table(layout, rows):
    header, template, footer = layout
    return header + "".join(template.format(n, *cells) + "\n" for n, cells in rows.items()) + footer


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.txt"

    def read(text):
        path.write_text(text, newline="")
        return read_coefficient_table(path)

    return read


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.sampled_from(LAYOUTS), ROWS, st.sampled_from(["\n", "\r\n", "  \n"]))
def test_printed_cells_are_read_back(read_text, layout, rows, line_end):
    table = read_text(format_table(layout, rows).replace("\n", line_end))
    cells = zip(table.estimates, table.standard_errors, strict=True)
    assert dict(zip(table.names, cells, strict=True)) == rows


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(LAYOUTS),
    st.integers(0, 150),
    st.integers(0, 40),
    st.text(' \n|,.-+#()"=B01e', max_size=8),
)
def test_damaged_text_is_read_or_refused(read_text, layout, start, length, replacement):
    text = format_table(layout, {"x": ("1.5", "0.2"), "_cons": ("-2.5", "0.1")})
    with contextlib.suppress(InputError):
        table = read_text(text[:start] + replacement + text[start + length :])
        assert {len(column) for column in table.parse_columns(".")} == {len(table.names)}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_limits_apply_before_parsing(read_text, layout):
    with pytest.raises(InputError, match=r"has 100,0\d\d characters"):
        read_text(format_table(layout, {f"x{' ' * 100_000}y": ("1", "1")}))
    with pytest.raises(InputError, match="lines, and the limit is 30,000"):
        read_text(format_table(layout, {f"x{index}": ("1", "1") for index in range(30_001)}))


def test_spreadsheet_numbers_its_columns(assert_agrees, survey):
    fit = smf.ols("y ~ tier + x", survey).fit()
    rows = zip(["Intercept", "X Variable 1", "X Variable 2"], fit.params, fit.bse, strict=True)
    text = ",Coefficients,Standard Error\n" + "".join(f"{n},{b:.8f},{e:.8f}\n" for n, b, e in rows)
    text += "RESIDUAL OUTPUT,,\nObservation,Predicted Y,Residuals\n1,0.5,0.1\n"
    assert_agrees(text, target="y", features=("tier", "x"))


def test_parentheses_negate_estimates_and_tests(assert_agrees, survey):
    frame = survey.assign(y=-survey.y - 1 + 2 * survey.x)
    fit = smf.ols("y ~ x", frame).fit()
    (b0, b1), (e0, e1), (t0, t1) = fit.params, fit.bse, fit.tvalues
    text = (
        f"term,b,se,t\nIntercept,({-b0:.4f}),({e0:.4f}),({-t0:.2f})\nx,{b1:.4f},({e1:.4f}),{t1:.2f}"
    )
    assert_agrees(text, frame, formula="y ~ x")


@pytest.mark.filterwarnings("ignore:The InversePower link")
@pytest.mark.parametrize(
    ("target", "family", "options"),
    [
        ("sold", sm.families.Binomial(sm.families.links.CLogLog()), {}),
        ("cost", sm.families.Gamma(), {}),
        ("cost", sm.families.Tweedie(var_power=1.2), {"model": "tweedie", "power": 1.2}),
        (
            "visits",
            sm.families.NegativeBinomial(alpha=0.5),
            {"model": "negative-binomial", "theta": 2},
        ),
    ],
)
def test_statsmodels_glm_summary(assert_agrees, verify_text, survey, target, family, options):
    text = str(smf.glm(f"{target} ~ x", survey, family=family).fit().summary())
    assert_agrees(text, formula=f"{target} ~ x", **options)
    if options:
        with pytest.raises(InputError, match="it does not print"):
            verify_text(text, survey, formula=f"{target} ~ x")


@pytest.mark.parametrize(
    ("build_model", "target"), [(smf.probit, "sold"), (smf.negativebinomial, "visits")]
)
def test_statsmodels_discrete_summary(assert_agrees, survey, build_model, target):
    fit = build_model(f"{target} ~ x", survey).fit(method="newton", disp=False)
    assert_agrees(str(fit.summary()), formula=f"{target} ~ x")


def test_statsmodels_nb1_is_refused_and_wrong_nb2_fails(verify_text, survey):
    nb1, nb2 = (
        smf.negativebinomial("visits ~ x", survey, loglike_method=method).fit(disp=False)
        for method in ("nb1", "nb2")
    )
    with pytest.raises(InputError, match="NB1, which has no reference"):
        verify_text(str(nb1.summary()), survey, formula="visits ~ x")
    for value in nb2.params:
        text = str(nb2.summary()).replace(f"{value:.4f}", f"{value + 0.2:.4f}")
        assert verify_text(text, survey, formula="visits ~ x").exit_status == 1


def test_statsmodels_geometric_model_has_a_fixed_theta(assert_agrees, survey):
    fit = smf.negativebinomial("visits ~ x", survey, loglike_method="geometric").fit(disp=False)
    assert_agrees(str(fit.summary()), formula="visits ~ x")


def test_statsmodels_scale_and_wrapped_hac_note_are_not_judged(assert_agrees, survey):
    scaled = smf.glm("visits ~ x", survey, family=sm.families.Poisson()).fit(scale="X2")
    assert_agrees(str(scaled.summary()), has_stderr=False, formula="visits ~ x")
    hac = smf.ols("y ~ x", survey).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    assert_agrees(str(hac.summary2()), has_stderr=False, formula="y ~ x")


@pytest.mark.parametrize("header", ["estimate", "OR"])
def test_ratios_with_log_scale_standard_errors(assert_agrees, verify_text, survey, header):
    fit = smf.logit("sold ~ x + dose", survey).fit(disp=False)
    columns = {header: np.exp(fit.params), "std.error": fit.bse, "statistic": fit.tvalues}
    table, options = pd.DataFrame(columns), {"formula": "sold ~ x + dose", "model": "logistic"}
    assert_agrees(f"```csv\n{table.to_csv()}```\n", **options)
    table.loc["x", header] *= 1.5
    assert verify_text(table.to_csv(), survey, **options).exit_status == 1


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Call:\ncoxph(formula = Surv(time) ~ x, data = d)", "coxph"),
        ("    RandomEffects Estimation Summary", "RandomEffects"),
    ],
)
def test_survival_and_panel_models_are_refused_by_name(read_text, title, name):
    with pytest.raises(InputError, match=f"{name} has no reference"):
        read_text(f"{title}\n\n  coef se(coef)\nx 0.5 0.1\n")


def test_statsmodels_mixed_model_is_refused(verify_text, survey):
    text = str(smf.mixedlm("y ~ x", survey, groups="tier").fit().summary())
    with pytest.raises(InputError, match="MixedLM has no reference"):
        verify_text(text, survey, formula="y ~ x")
