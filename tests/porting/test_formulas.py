"""A statsmodels result is judged on the regression that its formula means to statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from regbench import InputError, verify_model
from tests.support.judging import judge_model


@pytest.mark.parametrize(
    "formula",
    [
        "price ~ scale(area) + age",
        "scale(price) ~ area",
        "np.cbrt(price) ~ area + region",
        "np.power(price, .5) ~ np.log(area)",
        "price ~ area + area.shift(1)",
        "price ~ area + price.shift(1) + age.rolling(5).mean()",
        "price.diff() ~ area.diff()",
        "price ~ I(age > 20) * region",
        "price ~ 0 + garden + area",
        "price ~ garden - 1",
        "price ~ area + area:garden:region",
        "price ~ region + area:garden",
    ],
)
@pytest.mark.parametrize("y", [None, "price"])
def test_correct_fit_agrees_and_a_wrong_one_does_not(houses, formula, y):
    frame = houses.sample(frac=1, random_state=0)
    frame.loc[[7, 40], "age"] = np.nan
    fit = smf.ols(formula, frame).fit()
    assert judge_model(fit, frame, y).verdict == "agree"
    fit._results.params[-1] += 3 * fit.bse.iloc[-1]
    assert judge_model(fit, frame, y).verdict == "disagree"


@pytest.mark.parametrize(
    "term", ["I(area - area.mean())", "I(area / max(area))", "I(area - area.min())"]
)
@pytest.mark.parametrize("ascending", [True, False])
def test_batch_statistic_fails_only_in_the_predictions(houses, term, ascending):
    houses = houses.sort_values("area", ascending=ascending)
    result = judge_model(smf.ols(f"price ~ {term} + age", houses).fit(), houses)
    assert (result.verdict, result.cause_kinds) == ("disagree", ("predictions",))
    assert "other rows" in result.cause


def test_target_of_other_data_is_not_taken_from_the_model(houses):
    fit, other = smf.ols("np.cbrt(price) ~ area", houses).fit(), houses.assign(price=houses.age)
    with pytest.raises(InputError, match="Pass its values as y"):
        verify_model(fit, other)
    assert judge_model(fit, other, np.cbrt(other.price)).verdict == "disagree"


def test_file_supplies_only_the_formulas_columns(houses, tmp_path):
    houses.to_csv(path := tmp_path / "houses.csv", index=False)
    assert (
        judge_model(smf.ols("price ~ C(region, Sum) + age", houses).fit(), path).verdict == "agree"
    )
    with pytest.raises(InputError, match="Pass the data frame of the fit"):
        verify_model(smf.ols("price ~ area.shift(1)", houses).fit(), path)


def test_model_with_more_rows_is_not_said_to_omit_some(houses):
    frame = houses.assign(price=houses.price.where(houses.age > 5, 900))
    result = judge_model(smf.ols("price ~ area * garden", frame).fit(), frame[frame.age > 5])
    assert f"fitted to {len(frame)} rows" in result.cause


@pytest.mark.parametrize("transform", [np.log, np.positive])
def test_named_y_may_be_transformed_or_raw(houses, transform):
    fit = smf.ols("np.log(price) ~ area + age", houses).fit()
    assert judge_model(fit, houses[["area", "age"]], transform(houses.price)).verdict == "agree"
    other = transform(houses.price[::-1].set_axis(houses.index))
    assert judge_model(fit, houses[["area", "age"]], other).verdict == "disagree"


def test_y_is_not_replaced_by_a_target_with_a_longer_name(houses):
    frame = houses.assign(price_capped=houses.price.clip(upper=300))
    fit = smf.ols("np.log1p(price_capped) ~ area", frame).fit()
    assert judge_model(fit, frame, "price").verdict == "disagree"


def test_categorical_target_keeps_its_positive_class(houses):
    frame = houses.assign(label=np.where(houses.garden, "yes", "no"))
    fit = smf.glm("C(label) ~ area + age", frame, family=sm.families.Binomial()).fit()
    assert judge_model(fit, frame).verdict == "agree"


def test_scale_on_a_file_is_not_read_as_in_r(houses, tmp_path):
    houses.to_csv(path := tmp_path / "houses.csv", index=False)
    assert judge_model(smf.ols("price ~ scale(age)", houses).fit(), path).verdict == "agree"


def test_series_from_the_calling_scope_is_aligned(houses):
    frame = houses[houses.age > 10]
    log_area = np.log(frame.area)  # noqa: F841
    assert judge_model(smf.ols("price ~ log_area + age", frame).fit(), frame).verdict == "agree"


@pytest.mark.parametrize("target", ["garden", "C(garden)"])
def test_boolean_target_keeps_its_positive_class_in_any_input(houses, tmp_path, target):
    houses.to_csv(path := tmp_path / "houses.csv", index=False)
    fit = smf.glm(f"{target} ~ area + age", houses, family=sm.families.Binomial()).fit()
    for data in ((houses,), (path,), (houses[["area", "age"]], houses.garden.to_numpy())):
        assert judge_model(fit, *data).verdict == "agree"


@pytest.mark.parametrize("levels", [["NA", "EU", "US"], ["1", "2", "7"]])
def test_text_levels_are_those_of_statsmodels(houses, levels):
    frame = houses.assign(code=np.resize(levels, len(houses)))
    assert judge_model(smf.ols("price ~ code + area", frame).fit(), frame).verdict == "agree"


def test_quoted_name_is_not_a_call(houses, tmp_path):
    frame = houses.rename(columns={"price": "cost (usd)", "area": "scale(m2)"})
    frame.to_csv(path := tmp_path / "houses.csv", index=False)
    fit = smf.ols('Q("cost (usd)") ~ Q("scale(m2)") + C(region, Sum)', frame).fit()
    assert judge_model(fit, path, "cost (usd)").verdict == "agree"


@pytest.mark.parametrize(
    ("column", "kind"), [("area", "features-transformed"), ("price", "target-transformed")]
)
def test_fit_to_other_values_names_the_column(houses, column, kind):
    noisy = houses.assign(**{column: houses[column] * (1 + np.sin(houses.index) ** 2)})
    result = judge_model(smf.ols("price ~ area + age + region", noisy).fit(), houses)
    assert (result.verdict, result.cause_kind) == ("disagree", kind)
    assert repr(column) in result.cause
    assert "'age'" not in result.cause


def test_wrong_fit_to_the_same_values_does_not_blame_the_data(houses):
    fit = smf.ols("price ~ area + age + region", houses.sample(frac=1, random_state=0)).fit()
    fit._results.params[:] += 3 * np.sin(np.arange(len(fit.bse))) * fit.bse.to_numpy()
    assert judge_model(fit, houses).cause_kind == "unknown"
