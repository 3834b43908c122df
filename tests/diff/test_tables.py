import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from regbench import InputError
from regbench.cli.app import app
from regbench.diff.tables import compare_tables
from regbench.inputs.request import Request


@pytest.fixture(scope="module")
def diff_texts(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")

    def compare_texts(*texts, data=None, **options):
        paths = [directory / "first.txt", directory / "second.txt"]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        if data is not None:
            data.to_csv(directory / "data.csv", index=False)
            options["data"] = (str(directory / "data.csv"),)
        return compare_tables(*paths, Request().apply_options(options))

    return compare_texts


@pytest.fixture(scope="module")
def data():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(60, 2)), columns=["a", "b"])
    frame["region"] = generator.choice(["north", "south", "west"], 60)
    return frame.assign(y=1 + 2 * frame.a - frame.b + generator.normal(size=60))


def format_table(names, values, number_format=".4f"):
    rows = (f"{name},{value:{number_format}}\n" for name, value in zip(names, values, strict=True))
    return "term,estimate\n" + "".join(rows)


def test_formats_and_spellings_of_one_model_agree(diff_texts, data):
    fit = smf.ols("y ~ a * b + region", data).fit()
    names = ["(Intercept)", "regionsouth", "regionwest", "a", "b", "b:a"]
    table = pd.DataFrame({"term": names, "estimate": fit.params, "std.error": fit.bse})[::-1]
    texts = str(fit.summary()), table.to_csv(index=False)
    for pair in (texts, texts[::-1]):
        result = diff_texts(*pair)
        assert [(q.verdict, q.count) for q in result.quantities] == [("agree", 6)] * 2
    robust = str(fit.model.fit(cov_type="HC3").summary())
    assert [q.verdict for q in diff_texts(robust, texts[1]).quantities] == ["agree", "disagree"]


def test_other_baselines_need_the_data(diff_texts, data):
    formulas = "y ~ a + b + region", "y ~ a + b + C(region, Treatment('west'))"
    texts = [str(smf.ols(formula, data).fit().summary()) for formula in formulas]
    with pytest.raises(InputError, match="name the DATA"):
        diff_texts(*texts)
    result = diff_texts(*texts, data=data, target="y")
    assert (result.exit_status, result.first.verdict, result.second.verdict) == (
        0,
        "agree",
        "agree",
    )


def test_the_data_say_which_table_is_right(diff_texts, data):
    params = smf.ols("y ~ a + b", data).fit().params
    texts = [format_table(params.index, params.iloc[order]) for order in ([0, 2, 1], [0, 1, 2])]
    result = diff_texts(*texts, data=data, formula="y ~ a + b")
    assert (result.first.verdict, result.second.verdict) == ("disagree", "agree")
    assert [quantity.relation for quantity in result.quantities] == ["swapped-terms"]


@pytest.mark.parametrize(
    ("values", "relation"),
    [
        ([-0.5, 1.25, -2.0, -0.75], "scale"),
        (np.exp([0.5, -1.25, 2.0, 0.75]), "logarithm"),
        ([0.5, 2.0, -1.25, 0.75], "swapped-terms"),
        ([0.5, -1.25, 2.0001, 0.75], None),
        ([0.5, np.nan, 2.0, 0.75], None),
    ],
)
def test_differences(diff_texts, values, relation):
    names = ["const", "a", "b", "c"]
    result = diff_texts(format_table(names, [0.5, -1.25, 2.0, 0.75]), format_table(names, values))
    assert (result.exit_status, result.quantities[0].relation) == (1, relation)


def test_equal_estimates_with_different_links_differ(diff_texts, data):
    text = str(smf.logit("z ~ b", data.assign(z=1 * (data.y > 1))).fit(disp=0).summary())
    assert diff_texts(text, text).exit_status == 0
    result = diff_texts(text, text.replace(" Logit", "Probit"))
    assert (result.exit_status, result.quantities[-1].quantity) == (1, "links")


def test_a_table_without_estimates_is_refused(diff_texts):
    with pytest.raises(InputError, match="every estimate is missing"):
        diff_texts("a,NA\nb,NA\n", "a,NA\nb,NA\n")


def test_an_absent_term_is_zero(diff_texts):
    assert diff_texts("a,1.5\n", "a,1.5\nb,0.25\n").quantities[0].worst_term == "b"
    assert diff_texts("a,1.5\nb,NA\n", "a,1.5\n").exit_status == 0
    assert diff_texts("a,0.00\nb,0.00\n", "a,0.001\nb,0.002\n").exit_status == 3
    with pytest.raises(InputError, match="'a' is in several rows"):
        diff_texts("a,1\na,2\n", "a,1\n")


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 2**32 - 1),
    st.lists(st.sampled_from([".3f", ".6f", ".2e", ".5g", ".17g"]), min_size=2, max_size=2),
)
def test_any_two_roundings_agree(diff_texts, seed, formats):
    generator = np.random.default_rng(seed)
    values = generator.choice([-1, 1], 5) * 10 ** generator.uniform(-1, 4, 5)
    first = format_table("abcde", values, formats[0])
    assert diff_texts(first, format_table("abcde", values, formats[1])).exit_status == 0
    changed = format_table("abcde", values * [1, 1, 1.05, 1, 1], formats[1])
    assert diff_texts(first, changed).quantities[0].worst_term == "c"


def test_the_command_writes_its_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("first.csv").write_text("a,1.50\nb,2.25\n")
    Path("second.csv").write_text("a,1.50\nb,2.75\n")
    for second, status in (("first.csv", 0), ("second.csv", 1)):
        process = CliRunner().invoke(app, ["diff", "first.csv", second, "--out", "out"])
        assert process.exit_code == status, process.output
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"diff.json", "diff.html", "diff.md", "diff.xml", "earlier"}
    assert json.loads(Path("out/diff.json").read_text())["quantities"][0]["worst_term"] == "b"
    process = CliRunner().invoke(app, ["diff", "first.csv", "absent.csv"])
    assert str(process.exception) == "Cannot use absent.csv: there is no such file."


def test_zero_standard_errors_differ(diff_texts, data):
    fit = smf.ols("y ~ a + b", data).fit()
    table = pd.DataFrame({"coef": fit.params, "se": fit.bse})
    result = diff_texts(table.to_csv(), table.assign(se=0).to_csv())
    assert [quantity.verdict for quantity in result.quantities] == ["agree", "disagree"]


def test_exported_alpha_is_not_a_term_beside_a_negative_binomial_summary(diff_texts, data):
    counts = np.random.default_rng(1).negative_binomial(2, 0.3, len(data))
    fit = smf.negativebinomial("count ~ a", data.assign(count=counts)).fit(disp=0)
    table = pd.DataFrame({"coef": fit.params, "se": fit.bse})
    assert diff_texts(str(fit.summary()), table.to_csv()).exit_status == 0


def test_alpha_is_a_term_unless_the_data_or_a_summary_shows_otherwise(diff_texts):
    texts = [f"term,coef\nIntercept,1.500\nalpha,{value}\n" for value in (0.041, 0.119)]
    assert diff_texts(*texts, model="negative-binomial").exit_status == 1
