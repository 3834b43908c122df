"""Each text is printed by the installed R."""

import re
import shutil
import subprocess

import pytest

from regbench import InputError
from regbench.diff.tables import compare_tables
from regbench.inputs.request import Request

pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")

TIGHT = "data = d, epsilon = 1e-13"
# Each R expression, with the options that its summary needs.
AGREEING = {
    f'glm(sold ~ x, binomial("probit"), {TIGHT})': {"formula": "sold ~ x"},
    f"glm(sold ~ x, binomial(link = cloglog), {TIGHT})": {"formula": "sold ~ x"},
    f"glm(sold ~ x, family_variable, {TIGHT})": {"formula": "sold ~ x", "model": "probit"},
    f"glm(cost ~ x, Gamma, {TIGHT})": {"formula": "cost ~ x"},
    f"glm(cost ~ x, Gamma(log), {TIGHT})": {"formula": "cost ~ x"},
    f'glm(cost ~ x, quasi("log", "mu^2"), {TIGHT})': {"formula": "cost ~ x"},
    f"glm(cost ~ x, statmod::tweedie(1.3, link.power = 0), {TIGHT})": {"formula": "cost ~ x"},
    "MASS::glm.nb(visits ~ x + dose, d)": {"formula": "visits ~ x + dose"},
    "lm(y ~ x * ordered(tier), d)": {"formula": "y ~ x * C(tier)"},
    "lm(y ~ x + dose * tier, ordered_doses)": {"formula": "y ~ x + dose * C(tier)"},
    "lm(y ~ dose * tier, factors, contrasts = sums)": {"formula": "y ~ dose * C(tier)"},
    "lm(y ~ dose * tier, factors, contrasts = helmerts)": {"formula": "y ~ dose * C(tier)"},
    "lm(y ~ x + offset(cost), d)": {"formula": "y ~ x + offset(cost)"},
    'lm(y ~ tier, factors, contrasts = list(tier = "contr.SAS"))': {"formula": "y ~ C(tier)"},
}
SCALED = [
    f"glm(visits ~ x, quasipoisson, {TIGHT})",
    f"glm(visits ~ x, MASS::negative.binomial(2), {TIGHT})",
]
REFUSED = {
    'glm(visits ~ x, poisson("sqrt"), d)': "link sqrt",
    "glm(cost ~ x, gaussian(log), d)": "link log",
    "glm(cost ~ x, inverse.gaussian, d)": "family inverse.gaussian",
    "glm(cost ~ x, statmod::tweedie(1.3), d)": "1 - var.power",
    "MASS::glm.nb(visits ~ x, d, link = sqrt)": "link sqrt",
    "MASS::rlm(y ~ x, d)": "rlm",
    "MASS::polr(factor(tier) ~ x, d, Hess = TRUE)": "polr",
    "survival::survreg(survival::Surv(cost) ~ x, d)": "survreg",
    "nls(y ~ a + b * x, d, list(a = 0, b = 1))": "nls",
    "lm(y ~ x + dose, reversed_doses)": r"levels=c\('medium', 'low', 'high'\)",
}
GLMNET = "coef(glmnet::glmnet(model.matrix(~ x + tier, d), d$y, lambda = {}, thresh = 1e-20))"
PRELUDE = """d <- read.csv("d.csv"); factors <- transform(d, tier = factor(tier))
    ordered_doses <- transform(factors, dose = ordered(dose, c("low", "medium", "high")))
    reversed_doses <- transform(d, dose = ordered(dose, c("medium", "low", "high")))
    sums <- list(dose = "contr.sum", tier = "contr.sum"); family_variable <- binomial("probit")
    helmerts <- list(dose = "contr.helmert", tier = "contr.helmert")
"""


@pytest.fixture(scope="module")
def outputs(survey, tmp_path_factory):
    directory = tmp_path_factory.mktemp("r")
    survey.to_csv(directory / "d.csv", index=False)
    commands = {call: f"summary({call})" for call in (*AGREEING, *SCALED, *REFUSED)}
    commands |= {"glmnet": GLMNET.format(0.3), "path": GLMNET.format("c(0.3, 0.1)")}
    commands["treatment"] = "summary(lm(y ~ dose * tier, factors))"
    # A missing package leaves its output empty.
    lines = (f'try(print({command})); cat("@@\\n")' for command in commands.values())
    (directory / "print.R").write_text(PRELUDE + "\n".join(lines))
    output = subprocess.check_output(["Rscript", "print.R"], cwd=directory, text=True)
    texts = dict(zip(commands, output.split("@@\n"), strict=False))
    return lambda key: texts[key] or pytest.skip(f"R cannot run {key}")


@pytest.mark.parametrize("call", AGREEING)
def test_summary_agrees(assert_agrees, outputs, call):
    assert_agrees(outputs(call), **AGREEING[call])


@pytest.mark.parametrize("call", SCALED)
def test_estimated_scale_leaves_the_standard_errors_unjudged(assert_agrees, outputs, call):
    assert_agrees(outputs(call), has_stderr=False, formula="visits ~ x")


@pytest.mark.parametrize("call", REFUSED)
def test_other_model_is_refused_by_name(verify_text, survey, outputs, call):
    with pytest.raises(InputError, match=REFUSED[call]):
        verify_text(outputs(call), survey, formula="y ~ x + dose")


def test_reverse_order_agrees_once_the_formula_gives_it(assert_agrees, outputs):
    formula = "y ~ x + factor(dose, levels=c('medium', 'low', 'high'))"
    assert_agrees(outputs("lm(y ~ x + dose, reversed_doses)"), formula=formula)


def test_wrong_helmert_estimate_fails(verify_text, survey, outputs):
    text = outputs("lm(y ~ dose * tier, factors, contrasts = helmerts)")
    text = re.sub(r"(?m)^(dose2 +-?)0", r"\g<1>1", text)
    assert verify_text(text, survey, formula="y ~ dose * C(tier)").exit_status == 1


def test_decimal_commas_are_refused_by_name(verify_text, survey, outputs):
    with pytest.raises(InputError, match="decimal commas"):
        verify_text(re.sub(r"\.(?=\d)", ",", outputs("treatment")), survey)


def test_request_that_contradicts_the_summary_is_refused(verify_text, survey, outputs):
    text = outputs(f"glm(cost ~ x, Gamma, {TIGHT})")
    with pytest.raises(InputError, match="has link inverse, but the request has --link log"):
        verify_text(text, survey, formula="cost ~ x", model="gamma", link="log")


def test_glmnet_needs_its_penalty(assert_agrees, verify_text, survey, outputs):
    options = {"formula": "y ~ x + tier", "model": "lasso", "standardize": True}
    assert "." in outputs("glmnet").split()
    assert_agrees(outputs("glmnet"), has_stderr=False, alpha=(0.3,), **options)
    assert verify_text(outputs("glmnet"), survey, alpha=(0.1,), **options).exit_status == 1
    with pytest.raises(InputError, match="neither its family nor its penalty"):
        verify_text(outputs("glmnet"), survey, formula="y ~ x + tier")
    with pytest.raises(InputError, match="2 values of lambda"):
        verify_text(outputs("path"), survey, alpha=(0.3,), **options)


def test_diff_converts_contrasts(survey, outputs, tmp_path):
    survey.to_csv(tmp_path / "d.csv", index=False)
    first, second = tmp_path / "first.txt", tmp_path / "second.txt"
    first.write_text(outputs("lm(y ~ dose * tier, factors, contrasts = sums)"))
    second.write_text(outputs("treatment"))
    request = Request((str(tmp_path / "d.csv"),)).apply_options({"formula": "y ~ dose * C(tier)"})
    assert compare_tables(first, second, request).exit_status == 0
    second.write_text(outputs("treatment").replace("-", " "))
    assert compare_tables(first, second, request).exit_status == 1
