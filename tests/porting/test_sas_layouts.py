import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from regbench import InputError

LOGISTIC_HEADER = "  Parameter      DF    Estimate       Error    Chi-Square    Pr > ChiSq\n\n"
GENMOD_HEADER = "  Parameter   DF   Estimate   Error   Limits   Chi-Square   Pr > ChiSq\n\n"
NAMES = ["Intercept", "tier 1", "tier 2", "x", "x*tier 1", "x*tier 2"]


def format_rows(template, names, fit, sign=1):
    """`template` has the fields name, b, se, t, chi and p."""
    rows = zip(names, fit.params, fit.bse, fit.tvalues, fit.pvalues, strict=False)
    return "".join(
        template.format(
            name=name, b=sign * b, se=se, t=t, chi=t * t, p=f"{p:.4f}" if p > 1e-4 else "<.0001"
        )
        + "\n"
        for name, b, se, t, p in rows
    )


@pytest.mark.parametrize("coding", ["Sum", "Treatment(3)"])
@pytest.mark.parametrize(("event", "sign"), [("0", -1), ("'1'", 1)])
def test_logistic_listing(assert_agrees, survey, coding, event, sign):
    fit = smf.logit(f"sold ~ C(tier, {coding}) * x", survey).fit(disp=False)
    text = "    The LOGISTIC Procedure\n\n  Model                 binary logit\n\n"
    text += f"  Probability modeled is sold={event}.\n\n{LOGISTIC_HEADER}"
    text += format_rows("  {name:<14} 1 {b:10.4f} {se:10.4f} {chi:10.4f} {p:>9}", NAMES, fit, sign)
    text += "\n      Odds Ratio Estimates\n\n  x   1.5   1.2   1.9\n"
    assert_agrees(text, formula="sold ~ C(tier) * x")


def test_logistic_data_set_does_not_name_its_event(assert_agrees, verify_text, survey):
    fit = smf.logit("sold ~ C(tier, Sum) + x", survey).fit(disp=False)
    names = ["Intercept,", "tier,1", "tier,2", "x,"]
    texts = [
        "Variable,ClassVal0,DF,Estimate,StdErr\n"
        + format_rows("{name},1,{b:.5f},{se:.5f}", names, fit, sign)
        for sign in (1, -1)
    ]
    assert_agrees(texts[0], formula="sold ~ C(tier) + x")
    ((_, result),) = verify_text(texts[1], survey, formula="sold ~ C(tier) + x")
    assert result.cause_kind == "labels-flipped"
    with pytest.raises(InputError, match="--categorical tier"):
        verify_text(texts[0], survey, formula="sold ~ tier + x")


def test_reg_listing_with_its_statistics(assert_agrees, verify_text, survey):
    fit = smf.ols("y ~ x", survey).fit()
    text = f"""The REG Procedure
      Model                1     61.2     61.2   {fit.fvalue:.2f}    <.0001
      Root MSE         1.1    R-Square     {fit.rsquared:.4f}
      Dependent Mean   0.3    Adj R-Sq     {fit.rsquared_adj:.4f}

      Variable   Label   DF   Estimate   Error   t Value   Pr > |t|\n\n"""
    names = ["Intercept  Intercept", "x   Score in 2020"]
    text += format_rows("  {name}  1 {b:10.5f} {se:10.5f} {t:8.2f} {p:>9}", names, fit)
    assert_agrees(text, formula="y ~ x")
    for cell in (f"{fit.fvalue:.2f}", f"{fit.rsquared:.4f}", f"{fit.rsquared_adj:.4f}"):
        assert verify_text(text.replace(cell, "0.5000"), survey, formula="y ~ x").exit_status == 1


def test_glm_listing_has_the_last_level_as_its_baseline(assert_agrees, survey):
    fit = smf.ols("y ~ C(tier, Treatment(3)) + x", survey).fit()
    text = "The GLM Procedure\n\nParameter   Estimate   Error   t Value   Pr > |t|\n\n"
    rows = format_rows("{name} {b:12.8f} B {se:12.8f} {t:8.2f} {p:>9}", NAMES[:4], fit).splitlines()
    rows[3:] = ["tier 3   0.00000000 B    .    .    .", rows[3].replace(" B ", "   ")]
    assert_agrees(text + "\n".join(rows) + "\n\nNOTE: X'X is singular.", formula="y ~ C(tier) + x")


@pytest.mark.parametrize(
    ("target", "family", "distribution", "link", "last_row", "has_stderr"),
    [
        ("visits", sm.families.Poisson(), "Poisson", "Log", "Scale 0 1.0000 0.0000", True),
        ("y", sm.families.Gaussian(), "Normal", "Identity", "Scale 1 1.1000 0.0500", False),
        (
            *("visits", sm.families.NegativeBinomial(alpha=0.5), "Negative Binomial", "Log"),
            *("Dispersion 0 0.5000 0.0000", True),
        ),
    ],
)
def test_genmod(assert_agrees, survey, target, family, distribution, link, last_row, has_stderr):
    fit = smf.glm(f"{target} ~ C(tier, Treatment(3)) + x", survey, family=family).fit(
        method="newton"
    )
    text = f"The GENMOD Procedure\n  Distribution   {distribution}\n  Link Function   {link}\n"
    template = "  {name}  1 {b:9.4f} {se:9.4f}  -1.0000  1.0000 {chi:9.2f} {p:>9}"
    text += GENMOD_HEADER + format_rows(template, NAMES[:4], fit)
    text += f"  tier 3  0  0.0000  0.0000  0.0000  0.0000  .  .\n  {last_row}  1.0000  1.0000\n"
    formula = f"{target} ~ C(tier) + x"
    model = assert_agrees(text, has_stderr=has_stderr, formula=formula).problems[0].model
    names = ["Intercept,", "tier,1", "tier,2", "x,"]
    text = "Parameter,Level1,DF,Estimate,StdErr\n" + format_rows(
        "{name},1,{b:.4f},{se:.4f}", names, fit
    )
    text += "tier,3,0,0,0\n" + last_row.replace(" ", ",").replace(",", ",,", 1)
    assert_agrees(text, has_stderr=has_stderr, formula=formula, model=model.kind)


@pytest.mark.parametrize(
    ("preamble", "name"),
    [
        ("The PHREG Procedure", "PROC PHREG"),
        ("The LOGISTIC Procedure\n  Model   cumulative logit", "cumulative logit"),
        ("The GENMOD Procedure\n  Analysis Of GEE Parameter Estimates", "GEE"),
        ("The GENMOD Procedure\n Distribution   Inverse Gaussian", "inverse gaussian"),
    ],
)
def test_other_model_is_refused_by_name(verify_text, survey, preamble, name):
    text = f"{preamble}\n{LOGISTIC_HEADER}  x  1  0.5000  0.1000  25.0  <.0001\n"
    with pytest.raises(InputError, match=f"{name}.*Export"):
        verify_text(text, survey, formula="sold ~ x")
