import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from typer.testing import CliRunner

from regbench import InputError
from regbench.cli.app import app
from regbench.inputs.request import Request
from regbench.porting.coefficients import verify_coefficients
from regbench.porting.printed_numbers import detect_decimal_separator, parse_printed_column

FORMULA = "price ~ area + age + region + garden"
R_NAMES = ["(Intercept)", "regionsouth", "regionwest end", "gardenTRUE", "area", "age"]


@pytest.fixture(scope="module")
def fitted(houses):
    return smf.ols(FORMULA, houses).fit()


def format_rows(template, *columns):
    return "".join(template.format(*row) + "\n" for row in zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("", "{},{!r}"),
        (",0\n", "{},{:.3f}"),
        ("term,estimate,std.error\n", "{},{:.4g},{:.3g}"),
        ('"","term","estimate","std.error"\n', '"1","{}",{:.15g},{:.15g}'),
        ("Estimate\tStd. Error\n", "{}\t{:.3e}\t{:.3e}"),
        ("SUMMARY OUTPUT,,\nR Square,0.995,\n,Coefficients,Standard Error\n", "{},{:.5f},{:.5f}"),
        ('="",="(1)"\n="",="price"\n', '="{}",="{:.3f}***"\n="",="({:.2f})"'),
        ("variable,b,se\n", "{},{:.2f}***,({:.2f})"),
    ],
)
def test_csv_layouts_agree_and_detect_a_wrong_digit(verify_text, fitted, header, template):
    estimates = fitted.params.to_numpy()
    text = header + format_rows(template, R_NAMES, estimates.tolist(), fitted.bse)
    assert verify_text(text).exit_status == 0
    wrong = estimates + np.array([0, 0, 0, 0, 0, 0.02])
    assert (
        verify_text(header + format_rows(template, R_NAMES, wrong.tolist(), fitted.bse)).exit_status
        == 1
    )


def test_decimal_commas_agree(verify_text, fitted):
    text = format_rows("{};{:.4f}", R_NAMES, fitted.params).replace(".", ",")
    assert verify_text("Term;Estimate\n" + text).exit_status == 0


def test_wrong_standard_error_disagrees(verify_text, fitted):
    rows = format_rows("{},{:.4f},{:.4f}", R_NAMES, fitted.params, fitted.bse * 1.05)
    ((_, result),) = verify_text("term,coef,se\n" + rows)
    assert result.cause_kind == "standard-errors"


def test_stata_base_level_row_is_accepted(verify_text, houses):
    frame = houses.assign(region=houses.region.map({"north": 1, "south": 2, "west end": 3}))
    fit = smf.ols("price ~ C(region, Treatment(2)) + garden + area + age", frame).fit()
    names = ["_cons", "1.region", "3.region", "1.garden", "area", "age"]
    text = "parm,estimate,stderr\n2b.region,0,.\n"
    text += format_rows("{},{:.7g},{:.7g}", names, fit.params, fit.bse)
    results = verify_text(text, frame, formula="price ~ C(region) + garden + area + age")
    assert results.exit_status == 0
    assert "other baseline levels" in results.problems[0].notes[-1]


@pytest.mark.parametrize("method", ["summary", "summary2"])
def test_statsmodels_summary_agrees_with_its_covariance_type(verify_text, houses, method):
    formula = "price ~ area + age + C(region, Treatment('south')) + garden"
    fit = smf.ols(formula, houses).fit(cov_type="HC1")
    results = verify_text(str(getattr(fit, method)()), cov_type="HC1")
    assert results.exit_status == 0
    assert verify_text(str(fit.summary())).request.cov_type == "HC1"
    assert verify_text(str(fit.summary()), cov_type="nonrobust").exit_status == 1


def test_statsmodels_csv_and_summary2_declare_their_covariance_type(verify_text, houses):
    fit = smf.ols(FORMULA, houses).fit(cov_type="HC3")
    for text in (fit.summary().as_csv(), str(fit.summary2())):
        results = verify_text(text)
        assert results.request.cov_type == "HC3"
        assert results.exit_status == 0


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, {"scale": 2.0}])
def test_glm_summary_with_a_text_target_agrees(verify_text, houses, options):
    frame = houses[["area", "age"]].assign(status=np.where(houses.garden, "sold", "kept"))
    fit = smf.glm("status ~ area + age", frame, family=sm.families.Binomial()).fit(**options)
    assert verify_text(str(fit.summary()), frame, target="status").exit_status == 0


def test_stata_statistics_below_the_terms_are_ignored(verify_text, fitted):
    names, estimates = [*R_NAMES[1:], "_cons"], np.roll(fitted.params, -1)
    text = ",(1)\n" + format_rows("{},{:.4f}", names, estimates) + "N,90\nadj. R-sq,0.99\n"
    assert verify_text(text).exit_status == 0


def test_statsmodels_summary_of_arrays_is_matched_by_position(verify_text, houses):
    frame = houses[["area", "age", "price"]].assign(price=houses.price * 1e4)
    fit = sm.OLS(frame.price, sm.add_constant(frame[["area", "age"]].to_numpy())).fit()
    assert verify_text(str(fit.summary()), frame).exit_status == 0


def test_unsupported_covariance_type_is_listed_as_unjudged(verify_text, houses):
    fit = smf.ols(FORMULA, houses).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    results = verify_text(str(fit.summary()))
    assert results.exit_status == 0
    assert "standard errors of type HAC" in results.problems[0].results[0].unjudged


@pytest.mark.parametrize("options", [{"cov_type": "HC3"}, {"cluster": ("region",)}])
def test_summary_without_the_requested_covariance_type_disagrees(verify_text, fitted, options):
    ((_, result),) = verify_text(str(fitted.summary()), formula=FORMULA, **options)
    assert (result.verdict, result.cause_kinds) == ("disagree", ("standard-errors",))
    assert "of type nonrobust" in result.cause


@pytest.mark.parametrize("method", ["summary", "summary2"])
def test_clustered_summary_agrees(verify_text, houses, method):
    frame = houses.assign(street=np.arange(len(houses)) % 9)
    fit = smf.ols(FORMULA, frame).fit(cov_type="cluster", cov_kwds={"groups": frame.street})
    text = str(getattr(fit, method)())
    assert verify_text(text, frame, formula=FORMULA, cluster=("street",)).exit_status == 0


def test_small_term_printed_as_zero_is_not_a_base_level(verify_text, houses):
    frame = houses[["area", "price"]].assign(noise=1e6 * np.cos(np.arange(len(houses))))
    text = str(smf.ols("price ~ area + noise", frame).fit().summary2())
    assert verify_text(text, frame, target="price").exit_status == 0


def test_requested_covariance_type_needs_standard_errors(verify_text, fitted):
    results = verify_text(format_rows("{},{:.8f}", R_NAMES, fitted.params), cov_type="HC1")
    ((_, result),) = results
    assert (results.exit_status, result.verdict) == (3, "skipped")
    assert "has none" in result.cause
    assert result.digits > 7
    wrong = format_rows("{},{:.8f}", R_NAMES, 2 * fitted.params)
    assert verify_text(wrong, cov_type="HC1").exit_status == 1


def test_logit_summary_selects_the_model(verify_text, houses):
    frame = houses[["area", "age"]].assign(sold=houses.garden.astype(int))
    text = str(smf.logit("sold ~ area + age", frame).fit().summary())
    results = verify_text(text, frame)
    assert results.problems[0].model.kind == "logistic"
    assert results.exit_status == 0
    with pytest.raises(InputError, match="family binomial"):
        verify_text(text, frame, model="poisson")


@pytest.mark.parametrize("row", ["", "double_age,NA\n", "double_age,\n"])
def test_dependent_term_may_be_dropped(verify_text, houses, fitted, row):
    text = "term,estimate\n" + format_rows("{},{:.6g}", R_NAMES, fitted.params) + row
    frame = houses.assign(double_age=2 * houses.age)
    assert verify_text(text, frame, target="price").exit_status == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "const,1\narea,2\nsize,3\n",
            r"model: 'size'\. Only in the data: 'age', 'region\[south\]'",
        ),
        ("area,1\nAREA,2\n", "name the same term"),
        ("term,estimate\narea,high\n", "'high' is not a number"),
        (",(1),(2)\narea,1,2\n", "several models"),
        ("no table here\n", "holds no coefficients"),
        ('area,"1,234"\nage,"2,345"\n', "two readings"),
    ],
)
def test_unusable_table_is_refused_with_the_reason(verify_text, text, message):
    with pytest.raises(InputError, match=message):
        verify_text(text)


def test_name_that_starts_with_a_tilde_is_a_missing_file():
    with pytest.raises(InputError, match="no such file"):
        verify_coefficients(Request(("line",), coefficients="~$table.csv"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_r_summaries_agree(verify_text, houses, tmp_path):
    frame = houses.assign(twice=2 * houses.age, visits=np.round(houses.price / 50))
    frame.to_csv(tmp_path / "r.csv", index=False)
    formulas = {
        "lm": "price ~ area + age + twice + region + garden",
        "glm": "visits ~ area * region",
    }
    script = f"""d <- read.csv("r.csv"); d$region <- relevel(factor(d$region), "south")
        for (width in c(80, 45, 30)) {{
            options(width = width)
            print(summary(lm({formulas["lm"]}, d)))
            print(summary(glm({formulas["glm"]}, poisson, d)))
        }}"""
    output = subprocess.check_output(["Rscript", "-e", script], cwd=tmp_path, text=True)
    summaries = output.split("Call:")[1:]
    for summary, formula in zip(summaries, [*formulas.values()] * 3, strict=True):
        results = verify_text(summary, frame, formula=formula)
        assert results.exit_status == 0, results.problems[0].results[0].cause
    with pytest.raises(InputError, match="6 tables"):
        verify_text(output, frame)


@pytest.mark.parametrize(
    ("cells", "min_digits", "expected_half_units"),
    [
        (["1.50", "-2e-03", "120"], 1, [0.005, 0.0005, 0.5]),
        (["1e+04", "0.9949"], 4, [5, 0.00005]),
        (["0", "1.234"], 1, [0.0005, 0.0005]),
        (["0.000", "4.84e-05"], 1, [0.0005, 5e-8]),
        (["66460", "-93.38"], 1, [5, 0.005]),
        (["2", "0.123456789012345"], 1, [1e-9, 5e-16]),
    ],
)
def test_half_units_follow_the_printed_digits(cells, min_digits, expected_half_units):
    half_units = parse_printed_column(cells, ".", min_digits)[1]
    assert half_units == pytest.approx(expected_half_units, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("cells", "expected"), [(["1,234", "0,5"], ","), (["1,234", "0.5"], "."), (["1.234,5"], ",")]
)
def test_decimal_separator_is_detected(cells, expected):
    assert detect_decimal_separator(cells) == expected


@pytest.mark.parametrize("method", ["summary", "summary2"])
@pytest.mark.parametrize("name", ["QuantReg", "RLM"])
def test_the_summary_of_a_model_with_no_reference_is_refused(houses, verify_text, name, method):
    summary = getattr(getattr(smf, name.lower())("price ~ area", houses).fit(), method)()
    with pytest.raises(InputError, match=f"the objective of {name} has no reference"):
        verify_text(str(summary), formula="price ~ area")


@pytest.mark.parametrize("target", ["np.log(price)", "age"])
def test_summary_of_another_target_is_not_wrong_for_the_default_one(houses, verify_text, target):
    frame = houses[["area", "age", "price"]]
    terms = "area + age" if "price" in target else "area + price"
    text = str(smf.ols(f"{target} ~ {terms}", frame).fit().summary())
    assert verify_text(text, frame, formula=f"{target} ~ {terms}").exit_status == 0
    if "price" in target:
        assert verify_text(text, frame, target="price").exit_status == 1
    frame = frame if "price" in target else frame.assign(other=frame.area**2)
    with pytest.raises(InputError, match=r"dependent variable is .*--target"):
        verify_text(text, frame, features=tuple(terms.split(" + ")))


def test_summary_with_patsys_scale_is_refused_and_not_wrong(houses, verify_text):
    frame, formula = houses[:12], "price ~ scale(area)"
    frame = frame.assign(price=3 * frame.area + np.sin(frame.age))
    with pytest.raises(InputError, match=r"patsy's scale\(\) has the divisor n"):
        verify_text(str(smf.ols(formula, frame).fit().summary()), frame, formula=formula)


def export_estimates(fit):
    return pd.DataFrame({"coef": fit.params, "se": fit.bse})


def get_result(run):
    return run.problems[0].results[0]


def test_zero_and_empty_standard_errors_do_not_pass_silently(houses, verify_text):
    frame, formula = houses.assign(price=houses.price / 1e6), "price ~ area + age"
    table = export_estimates(smf.ols(formula, frame).fit())
    zeros = get_result(verify_text(table.assign(se=0).to_csv(), frame, formula=formula))
    assert (zeros.verdict, zeros.cause_kind) == ("disagree", "standard-errors")
    table.loc["age", "se"] = np.nan
    empty = get_result(verify_text(table.to_csv(), frame, formula=formula))
    assert (empty.verdict, empty.unjudged) == ("agree", ("standard errors of 'age' (none given)",))


@pytest.mark.parametrize("formula", ["price ~ area + age + region", "age ~ area", "area ~ region"])
def test_table_in_float32_passes_and_a_wrong_one_does_not(houses, verify_text, formula):
    table = export_estimates(smf.ols(formula, houses).fit())
    assert verify_text(table.astype("float32").to_csv(), formula=formula).exit_status == 0
    wrong = table.assign(se=table.se * (1 + 1e-5))
    assert verify_text(wrong.to_csv(), formula=formula).exit_status == 1


def test_exported_alpha_of_a_negative_binomial_is_its_dispersion(houses, verify_text):
    counts = np.random.default_rng(0).negative_binomial(3, 0.4, len(houses))
    frame = houses.assign(visits=counts)
    fit = smf.negativebinomial("visits ~ age", frame).fit(method="newton", disp=0)
    options = {"formula": "visits ~ age", "model": "negative-binomial"}
    table = export_estimates(fit)
    assert verify_text(table.to_csv(), frame, **options).exit_status == 0
    table.loc["alpha", "coef"] *= 2
    assert verify_text(table.to_csv(), frame, **options).exit_status == 1


def test_numeric_column_named_parameter_holds_the_estimates(houses, verify_text):
    table = export_estimates(smf.ols("price ~ area", houses).fit())
    text = table.set_axis(["parameter", "std_error"], axis=1).to_csv()
    assert get_result(verify_text(text, formula="price ~ area")).stderr_digits > 9


def test_patsy_numbers_spline_columns_from_zero(houses, verify_text):
    formula = "price ~ bs(area, df=4) + region"
    text = str(smf.ols(formula, houses).fit().summary())
    assert get_result(verify_text(text, formula=formula)).verdict == "agree"


@pytest.mark.parametrize("factor", ["C(region, Treatment('south'))", "C(region, Sum)"])
def test_predictions_use_the_coding_of_the_table(houses, tmp_path, monkeypatch, factor):
    monkeypatch.chdir(tmp_path)
    fit = smf.ols(f"price ~ area + {factor}", houses).fit()
    houses.to_csv("houses.csv", index=False)
    export_estimates(fit).to_csv("table.csv")
    arguments = "run houses.csv --formula price~area+region --coefficients table.csv"
    assert CliRunner().invoke(app, f"{arguments} --predictions rows.csv").exit_code == 0
    for _, column in pd.read_csv("rows.csv").iloc[:, -2:].items():
        np.testing.assert_allclose(column, fit.fittedvalues)
