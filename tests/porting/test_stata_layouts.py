import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from regbench import InputError
from regbench.inputs.request import Request
from regbench.porting.coefficients import verify_coefficients

RULE, INNER_RULE = "-" * 78 + "\n", "-" * 13 + "+" + "-" * 64 + "\n"
# Each item is a row's label and the index of its estimate. A level ends with a space.
FACTOR_ROWS = [("x", 3), ("", None), ("tier", None), ("2 ", 1), ("3 ", 2), ("", None), ("_cons", 0)]
PLAIN_ROWS = [("x", 1), ("_cons", 0)]


def format_log(title, fit, rows, column="Coefficient", label="", footer="", factor=1.0):
    from scipy import stats

    estimates, errors = np.array(fit.params), factor * np.array(fit.bse)
    t, letter = estimates / errors, "t" if fit.use_t else "z"
    p = 2 * (stats.t(fit.df_resid) if fit.use_t else stats.norm).sf(abs(t))
    if not column.startswith("Coef"):
        estimates, errors = np.exp(estimates), np.exp(estimates) * errors
    text = f"{title}\n\n{RULE}" + (f"{'|':>14}{label:>21}\n" if label else "")
    text += (
        f"{'y |':>14} {column}  Std. err.      {letter}    P>|{letter}|     [95% conf. interval]\n"
    )
    text += INNER_RULE
    for name, i in rows:
        text += f"{name:>12} |"
        if isinstance(i, int):
            cells = f"{estimates[i]:11.7g}{errors[i]:11.6g}{t[i]:9.2f}{p[i]:8.3f}    -1.5    2.5"
            i = cells.replace(" 0.", "  .").replace("-0.", " -.")
        text += f"{i or ''}\n"
    return text + footer + RULE


def format_title(title):
    return f"{title:<56}Number of obs =    240"


@pytest.mark.parametrize(
    ("title", "build_model", "target", "column", "expected_kind"),
    [
        ("Logistic regression", smf.logit, "sold", "Coef.", "logistic"),
        ("Logistic regression", smf.logit, "sold", "Odds ratio", "logistic"),
        ("Probit regression", smf.probit, "sold", "Coefficient", "probit"),
        ("Poisson regression", smf.poisson, "visits", "IRR", "poisson"),
    ],
)
def test_log_selects_its_model(
    assert_agrees, verify_text, survey, title, build_model, target, column, expected_kind
):
    formula = f"{target} ~ x + C(tier)"
    fit = build_model(formula, survey).fit(disp=False)
    text = format_log(format_title(title), fit, FACTOR_ROWS, column)
    assert assert_agrees(text, formula=formula).problems[0].model.kind == expected_kind
    wrong = format_log(format_title(title), fit, FACTOR_ROWS, column, factor=1.05)
    assert verify_text(wrong, survey, formula=formula).exit_status == 1


def test_title_may_have_an_en_dash(assert_agrees, survey):
    family = sm.families.Binomial(sm.families.links.CLogLog())
    fit = smf.glm("sold ~ x", survey, family=family).fit(method="newton")
    title = format_title("Complementary log\N{EN DASH}log regression")
    assert_agrees(format_log(title, fit, PLAIN_ROWS), formula="sold ~ x")


def test_regress_with_base_omitted_and_interaction_rows(assert_agrees, verify_text, survey):
    frame = survey.assign(twice=2 * survey.x, long_factor_name=survey.dose)
    fit = smf.ols("y ~ C(tier, Treatment(2)) * x + dose", frame).fit()
    rows = [("tier", None), ("1 ", 1), ("2 ", "   0  (base)"), ("3 ", 2), ("", None)]
    rows += [("long_facto~e", None), ("low ", 3), ("med.. ", 4), ("", None), ("x", 5)]
    rows += [("", None), ("tier#|", None), ("c.x", None), ("1 ", 6), ("3 ", 7), ("", None)]
    title = "      Source |       SS           df       MS      Number of obs   =       240\n"
    title += f"    Residual |   1.5   232   1.5   R-squared       =    {fit.rsquared:.4f}"
    text = format_log(title, fit, [*rows, ("_cons", 0)]).replace("#| |", "#|")
    formula = "y ~ C(tier) * x + long_factor_name"
    assert_agrees(text, frame, formula=formula)
    omitted = text.replace("       _cons |", "       twice |   0  (omitted)\n       _cons |")
    assert verify_text(omitted, frame, formula=f"{formula} + twice").exit_status == 0
    wrong = text.replace(f"{fit.rsquared:.4f}", "0.9000")
    ((_, result),) = verify_text(wrong, frame, formula=formula)
    assert result.cause_kind == "reported-r2"


def test_wrapped_lines_are_joined(assert_agrees, survey):
    text = format_log("", smf.ols("y ~ x", survey).fit(), PLAIN_ROWS)
    lines = (f"{line[:40]}\n> {line[40:]}" if line[40:] else line for line in text.splitlines())
    assert_agrees("\n".join(lines), formula="y ~ x")


@pytest.mark.parametrize(("label", "cov_type"), [("Robust", "HC1"), ("Robust HC3", "HC3")])
def test_robust_header_of_regress(assert_agrees, survey, label, cov_type):
    fit = smf.ols("y ~ x", survey).fit(cov_type=cov_type, use_t=True)
    text = format_log(format_title("Linear regression"), fit, PLAIN_ROWS, label=label)
    assert assert_agrees(text, formula="y ~ x").request.cov_type == cov_type


def test_robust_and_clustered_logit(assert_agrees, verify_text, survey):
    frame, title = survey.assign(firm=np.arange(240) % 12), format_title("Logistic regression")
    model = smf.logit("sold ~ x", frame)
    fit = model.fit(cov_type="HC0", disp=False)
    text = format_log(title, fit, PLAIN_ROWS, label="Robust", factor=np.sqrt(240 / 239))
    assert_agrees(text, formula="sold ~ x")
    assert verify_text(text, frame, formula="sold ~ x", cluster=("firm",)).exit_status == 1
    options = {"groups": frame.firm, "use_correction": False}
    fit = model.fit(cov_type="cluster", cov_kwds=options, disp=False)
    title += "\n     (Std. err. adjusted for 12 clusters in firm)"
    text = format_log(title, fit, PLAIN_ROWS, label="Robust", factor=np.sqrt(12 / 11))
    assert_agrees(text, frame, formula="sold ~ x", cluster=("firm",))


def test_nbreg_estimates_theta(assert_agrees, verify_text, survey):
    fit = smf.negativebinomial("visits ~ x", survey).fit(method="newton", disp=False)
    footer = (
        f"{INNER_RULE}    /lnalpha |  -.5  .1  -1  1\n{INNER_RULE}       alpha |  {{:.7f}}  .1\n"
    )
    title, alpha = format_title("Negative binomial regression"), fit.params["alpha"]
    text = format_log(title, fit, PLAIN_ROWS, footer=footer.format(alpha))
    assert assert_agrees(text, formula="visits ~ x").problems[0].model.estimates_theta
    wrong = format_log(title, fit, PLAIN_ROWS, footer=footer.format(3 * alpha))
    assert verify_text(wrong, survey, formula="visits ~ x").exit_status == 1


@pytest.mark.filterwarnings("ignore:The InversePower link")
@pytest.mark.parametrize(
    ("target", "family", "variance", "link"),
    [
        ("cost", sm.families.Gamma(), "u^2   [Gamma]", "Reciprocal"),
        ("cost", sm.families.Gamma(sm.families.links.Log()), "u^2   [Gamma]", "Log"),
        ("visits", sm.families.NegativeBinomial(alpha=0.5), "u+(.5)u^2  [Neg. Binomial]", "Log"),
    ],
)
def test_glm_header_names_the_family_and_link(
    assert_agrees, survey, target, family, variance, link
):
    fit = smf.glm(f"{target} ~ x", survey, family=family).fit(method="newton")
    title = format_title("Generalized linear models")
    title += f"\nVariance function: V(u) = {variance}\nLink function    : g(u) = f(u)   [{link}]"
    assert_agrees(format_log(title, fit, PLAIN_ROWS, label="OIM"), formula=f"{target} ~ x")


@pytest.mark.parametrize(
    ("title", "footer", "message"),
    [
        (format_title("Random-effects GLS regression"), "", "Random-effects GLS regression has no"),
        (format_title("Fixed-effects (within) regression"), "", "fixed effects. Give --absorb"),
        ("", f"{INNER_RULE}     sigma_u |  .5\n", "the row 'sigma_u'"),
        ("Penalized log likelihood = -229.3", "", "Penalized log likelihood has no"),
        ("Prais\N{EN DASH}Winsten AR(1) regression\n", "", "Winsten has no"),
        ("", "", "names no family. Give --model"),
    ],
)
def test_other_model_is_not_judged_as_least_squares(verify_text, survey, title, footer, message):
    fit = smf.logit("sold ~ x", survey).fit(disp=False)
    with pytest.raises(InputError, match=message):
        verify_text(format_log(title, fit, PLAIN_ROWS, footer=footer), survey, formula="sold ~ x")


def format_esttab(rows, is_csv, legend="Standard errors in parentheses"):
    rows = [("", "(1)"), ("", "y"), *rows, ("N", "240"), ("AIC", "301.2")]
    footnotes = [legend, "* p<0.05, ** p<0.01, *** p<0.001"]
    if is_csv:
        lines = [f'="{name}",="{cell}"' for name, cell in rows] + [f'="{n}"' for n in footnotes]
        return "\n".join(lines)
    lines = [f"{name:<12}{cell:>16}" for name, cell in rows]
    return "\n".join(
        ["-" * 28, *lines[:2], "-" * 28, *lines[2:-2], "-" * 28, *lines[-2:], *footnotes]
    )


def list_esttab_rows(names, estimates, errors):
    pairs = zip(names, estimates, errors, strict=True)
    return [row for name, b, e in pairs for row in ((name, f"{b:.4g}**"), ("", f"({e:.3g})"))]


@pytest.mark.parametrize("is_csv", [True, False])
def test_esttab_codes_match_value_labels(survey, tmp_path, is_csv):
    fit = smf.logit("sold ~ x + C(tier)", survey).fit(disp=False)
    labels = {"tier": {1: "top", 2: "3", 3: "bottom"}}  # a label may be another level's code
    survey[["x", "tier", "sold"]].to_stata(
        tmp_path / "d.dta", write_index=False, value_labels=labels
    )
    order = [3, 1, 2, 0]

    def verify(factor=1.0, **options):
        names = ["x", "2.tier", "_Itier_3", "_cons"]
        rows = list_esttab_rows(names, fit.params.iloc[order], factor * fit.bse.iloc[order])
        text = format_esttab([("sold", ""), ("1.tier", "0"), ("", "(.)"), *rows], is_csv)
        (tmp_path / "t.csv").write_text(text)
        request = Request((str(tmp_path / "d.dta"),), coefficients=str(tmp_path / "t.csv"))
        return verify_coefficients(request.apply_options({"target": "sold", **options}))

    assert verify(model="logistic", cov_type="nonrobust").exit_status == 0
    assert verify(1.1, model="logistic", cov_type="nonrobust").exit_status == 1
    assert verify(1.1, model="logistic").exit_status == 0  # esttab does not print their type
    with pytest.raises(InputError, match="Give --model"):
        verify()


@pytest.mark.parametrize("is_csv", [True, False])
def test_esttab_other_equations(assert_agrees, verify_text, survey, is_csv):
    fit = smf.negativebinomial("visits ~ x", survey).fit(method="newton", disp=False)
    rows = list_esttab_rows(["x", "_cons"], fit.params.iloc[[1, 0]], fit.bse.iloc[[1, 0]])
    text = format_esttab(
        [("visits", ""), *rows, ("/", ""), ("lnalpha", "-0.5"), ("", "(1)")], is_csv
    )
    assert_agrees(text, has_stderr=False, formula="visits ~ x")
    inflated = [("visits", ""), *rows, ("inflate", ""), *rows]
    for extra in ([], [("/", ""), ("lnalpha", "-0.5"), ("", "(1)")]):
        with pytest.raises(InputError, match="'inflate' has no reference"):
            verify_text(format_esttab(inflated + extra, is_csv), survey, formula="visits ~ x")


def test_esttab_ratios_need_the_constant(assert_agrees, verify_text, survey):
    fit = smf.logit("sold ~ x", survey).fit(disp=False)
    table = pd.DataFrame({"ratio": np.exp(fit.params), "z": fit.tvalues})[::-1]
    rows = list_esttab_rows(["x", "_cons"], table.ratio, table.z)
    legend = "Exponentiated coefficients; t statistics in parentheses"
    options = {"formula": "sold ~ x", "model": "logistic"}
    assert_agrees(format_esttab(rows, True, legend), has_stderr=False, **options)
    with pytest.raises(InputError, match="ratios and no constant"):
        verify_text(format_esttab(rows[:2], True, legend), survey, **options)
