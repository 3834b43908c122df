import copy
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import regbench
from regbench import InputError, compare_models

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal([0, 5, -2], size=(120, 3))
COEF = np.array([1.5, -0.7, 0.3])
Y = 2 + X @ COEF + GENERATOR.normal(size=120)
LABELS = (np.median(Y) < Y).astype(int)
CLASSES = np.digitize(Y, np.quantile(Y, [0.33, 0.66]))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
MIXED = FRAME.assign(region=GENERATOR.choice(["north", "south", "west"], 120))
LINEAR = LinearRegression().fit(X, Y)
LOGISTIC = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-14).fit(X, LABELS)


def get_quantity(result, name):
    return next(quantity for quantity in result.quantities if quantity.quantity == name)


def assert_agreement(first, second, rows=X, **options):
    for pair in ((first, second), (second, first)):
        result = compare_models(*pair, rows, **options)
        assert result.exit_status == 0, result
    return result


@pytest.mark.parametrize(
    "rows",
    [X, X[:1], FRAME, X.tolist(), dict(FRAME)],
    ids=["array", "row", "frame", "list", "dict"],
)
def test_every_form_of_one_linear_model_agrees(rows):
    others = [
        sm.OLS(Y, sm.add_constant(X)).fit(),
        sm.OLS(Y, sm.add_constant(FRAME)).fit(),
        (LINEAR.intercept_, LINEAR.coef_),
        lambda rows: rows @ LINEAR.coef_ + LINEAR.intercept_,
        LINEAR.predict,
        make_pipeline(StandardScaler(), LinearRegression()).fit(X, Y),
        regbench.fit_linear_model(X, Y),
    ]
    for other in others:
        assert assert_agreement(LINEAR, other, rows).max_prediction_difference < 1e-12


def test_a_constant_column_is_the_intercept():
    design = sm.add_constant(X)
    assert_agreement(sm.OLS(Y, design).fit(), LinearRegression().fit(design, Y), design)


def test_every_form_of_one_classifier_agrees():
    others = [
        sm.Logit(LABELS, sm.add_constant(X)).fit(disp=0),
        sm.GLM(LABELS, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-13),
        (LOGISTIC.intercept_, LOGISTIC.coef_),
        LOGISTIC.predict_proba,
        LOGISTIC.predict,
        LOGISTIC.decision_function,
        lambda rows: expit(LOGISTIC.decision_function(rows)),
        lambda rows: LOGISTIC.decision_function(rows) > 0,
    ]
    for other in others:
        assert_agreement(LOGISTIC, other)
    assert_agreement(others[0], others[1])
    assert_agreement(others[2], LOGISTIC.decision_function)


def test_coefficients_take_the_link_of_the_other_model():
    counts = np.random.default_rng(1).poisson(np.exp(0.3 * X[:, 0]))
    poisson = PoissonRegressor().fit(X, counts)
    probit = sm.Probit(LABELS, sm.add_constant(X)).fit(disp=0)
    assert_agreement(poisson, (poisson.intercept_, poisson.coef_))
    assert_agreement(probit, (probit.params[0], probit.params[1:]))
    assert_agreement((1, COEF), lambda rows: expit(1 + rows @ COEF), model="logistic")


def test_models_without_a_reference():
    multiclass = LogisticRegression().fit(X, np.array(["x", "y", "z"])[CLASSES])
    targets = Ridge().fit(X, np.column_stack([Y, -Y + X[:, 0]]))
    quantile = sm.QuantReg(Y, sm.add_constant(X)).fit(0.9)
    forest = RandomForestClassifier(5, random_state=0).fit(X, CLASSES)
    counts = sm.NegativeBinomial(CLASSES**3, sm.add_constant(X)).fit(disp=0)
    assert_agreement(multiclass, lambda rows: softmax(multiclass.decision_function(rows), axis=1))
    assert_agreement(multiclass, (multiclass.intercept_, multiclass.coef_))
    assert_agreement(targets, (targets.intercept_, targets.coef_))
    assert_agreement(quantile, (quantile.params[0], quantile.params[1:]))
    assert_agreement(counts, lambda rows: np.exp(counts.params[0] + rows @ counts.params[1:4]))
    assert_agreement(forest, RandomForestClassifier(5, random_state=0).fit(X, CLASSES))
    assert_agreement(*[sm.MNLogit(CLASSES, sm.add_constant(X)).fit(disp=0)] * 2)
    other_forest = RandomForestClassifier(5, random_state=1).fit(X, CLASSES)
    assert compare_models(forest, other_forest, X, CLASSES).exit_status == 1
    assert "output columns" in repr(compare_models(targets, LINEAR, X))


def test_text_columns_and_other_baselines():
    table = MIXED.assign(y=Y)
    first = smf.ols("y ~ a + b + region", table).fit()
    second = smf.ols("y ~ b + a + C(region, Treatment('west'))", table).fit()
    encoder = make_column_transformer(("passthrough", ["a", "b"]), (OneHotEncoder(), ["region"]))
    pipeline = make_pipeline(encoder, LinearRegression()).fit(MIXED, Y)
    for other in (second, pipeline, dict(first.params), second.params):
        assert_agreement(first, other, MIXED)
    assert get_quantity(compare_models(first, second, MIXED), "standard errors").count == 3


def test_a_formula_gives_the_terms_of_coefficients():
    fit = smf.ols("y ~ a + a:b", FRAME.assign(y=Y)).fit()
    pair = fit.params.iloc[0], fit.params.to_numpy()[1:]
    assert_agreement(fit, pair, FRAME, formula="y ~ a + a:b")


def test_rows_with_missing_values_are_compared():
    frame = MIXED.assign(a=MIXED.a.mask(MIXED.index == 7), region=MIXED.region.shift())

    def fit_pipeline(fill_value):
        imputer = SimpleImputer(strategy="constant", fill_value=fill_value)
        steps = make_column_transformer((imputer, ["a", "b"]), (OneHotEncoder(), ["region"]))
        return make_pipeline(steps, Ridge()).fit(frame.drop(7), np.delete(Y, 7))

    assert_agreement(fit_pipeline(0), fit_pipeline(0), frame)
    predictions = compare_models(fit_pipeline(0), fit_pipeline(1), frame).quantities[0]
    assert (predictions.differing_count, predictions.worst_row) == (1, 7)
    boosted = HistGradientBoostingRegressor(max_iter=3).fit(frame[["a", "b"]], Y)
    assert_agreement(boosted, boosted, frame[["a", "b"]])
    assert_agreement({"b": 2.0}, lambda rows: 2 * rows.b, frame)


def test_the_worst_term_and_different_standard_errors_are_named():
    model = sm.OLS(Y, sm.add_constant(FRAME))
    result = compare_models(model.fit(), model.fit(cov_type="HC3"), FRAME)
    assert [quantity.verdict for quantity in result.quantities] == ["agree", "agree", "disagree"]
    changed = {**model.fit().params, "b": 1.001 * model.fit().params["b"]}
    function = lambda rows: changed["const"] + rows @ [changed[name] for name in "abc"]  # noqa: E731
    for second in (changed, function, model.fit().params.drop("b"), {**changed, "b": np.nan}):
        coefficients = get_quantity(compare_models(model.fit(), second, FRAME), "coefficients")
        assert (coefficients.worst_term, coefficients.differing_count) == ("b", 1)


def test_coefficients_differ_where_the_rows_do_not_show_it():
    result = compare_models((0, [1, 2, 3]), (0, [1, 2, 4]), X * [1, 1, 0])
    assert (result.exit_status, result.max_prediction_difference) == (1, 0)


def test_predictions_count_where_they_contradict_the_coefficients():
    class Clipped(LinearRegression):
        def predict(self, rows):
            return np.maximum(super().predict(rows), -4)

    assert (
        compare_models(Clipped().fit(X, Y), (LINEAR.intercept_, LINEAR.coef_), X).exit_status == 1
    )


@pytest.mark.parametrize(
    ("transform", "relation"),
    [
        (lambda rows: 1 - expit(rows @ COEF), "swapped-classes"),
        (lambda rows: expit(rows[:, [1, 0, 2]] @ COEF), "swapped-terms"),
        (lambda rows: rows @ COEF, "logits"),
        (lambda rows: (rows @ COEF).astype("float32"), "logits"),
        (lambda rows: np.log(expit(rows @ COEF)), "logarithm"),
        (lambda rows: 100 * expit(rows @ COEF), "scale"),
        (lambda rows: expit(rows @ COEF) + 0.25, "shift"),
        (lambda rows: 2 * expit(rows @ COEF) - 1, "affine"),
        (lambda rows: 100 * expit(rows @ COEF) + 1e-3 * (rows[:, 0] == X[3, 0]), None),
        (lambda rows: np.full(len(rows), 0.5), None),
    ],
)
def test_a_relation_is_named_only_if_it_reproduces_the_outputs(transform, relation):
    result = compare_models(lambda rows: expit(rows @ COEF), transform, X)
    assert (result.exit_status, result.quantities[0].relation) == (1, relation)


def test_no_relation_is_named_for_a_difference_near_the_tolerance():
    def predict(rows):
        return rows @ COEF + 1.2 * (rows[:, 0] == X[3, 0])

    predictions = compare_models((0, COEF), predict, X, atol=1).quantities[0]
    assert (predictions.worst_row, predictions.relation) == (3, None)


def test_swapped_classes():
    model = LogisticRegression().fit(X, CLASSES)
    for second in (
        lambda rows: model.predict_proba(rows)[:, ::-1],
        lambda rows: 2 - model.predict(rows),
    ):
        assert compare_models(model, second, X).quantities[0].relation == "swapped-classes"

    class Reversed:
        classes_ = model.classes_[::-1]
        predict = staticmethod(model.predict)

        def predict_proba(self, rows):
            return model.predict_proba(rows)[:, ::-1]

    assert_agreement(model, Reversed())


def test_a_cycle_of_terms_is_named_by_the_coefficients():
    result = compare_models((0, COEF), lambda rows: rows[:, [1, 2, 0]] @ COEF, X)
    assert get_quantity(result, "coefficients").relation == "swapped-terms"


def test_log_probabilities_are_not_called_logits():
    result = compare_models(LOGISTIC, LOGISTIC.predict_log_proba, X)
    assert result.quantities[0].relation == "logarithm"


def test_a_multiclass_model_with_a_baseline_class_agrees():
    model = LogisticRegression().fit(X, CLASSES)
    port = copy.deepcopy(model)
    port.coef_, port.intercept_ = model.coef_ - model.coef_[0], model.intercept_ - 1
    assert_agreement(model, port)
    assert_agreement(model, (port.intercept_, port.coef_))
    port.coef_[1, 2] += 0.01  # the rows do not show it
    result = compare_models(model, port, X * [1, 1, 0])
    assert get_quantity(result, "coefficients").differing_count == 1


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_a_full_set_of_indicators_agrees_with_any_intercept():
    frame = pd.get_dummies(MIXED, dtype=float)
    first, second = LinearRegression().fit(frame, Y), sm.OLS(Y, sm.add_constant(frame)).fit()
    assert "offsets" in " ".join(assert_agreement(first, second, frame).notes)
    assert "offsets" not in " ".join(assert_agreement(first, first, frame).notes)
    changed = {**second.params, "region_south": 9.0}
    assert compare_models(first, changed, frame[frame.region_south == 0]).exit_status == 1
    assert compare_models((0, [1, 2]), (1, [0, 1]), np.eye(2)).exit_status == 1


def test_a_classifier_may_return_only_the_positive_class():
    class Port:
        predict = staticmethod(LOGISTIC.predict)

        def predict_proba(self, rows):
            return LOGISTIC.predict_proba(rows)[:, 1]

    assert_agreement(LOGISTIC, Port())


def test_a_comparison_of_labels_alone_says_so():
    assert (
        "probabilities were not compared" in compare_models(LOGISTIC, LOGISTIC.predict, X).notes[0]
    )


def test_reports_omit_the_levels_of_a_column_that_neither_model_uses():
    model = LinearRegression().fit(FRAME, Y)
    for second in (model, lambda rows: model.predict(rows[FRAME.columns]) + 1):
        result = compare_models(model, second, MIXED)
        assert len(result.terms) == 4
        assert "south" not in result.render("json")


def test_a_jump_does_not_widen_the_tolerance():
    rows = np.repeat(np.arange(10.0), 3)[:, None]
    tree = DecisionTreeRegressor().fit(rows, rows[:, 0] > 4)
    result = compare_models(lambda x: 1.0 * (x >= 4), lambda x: np.float32(x > 4), rows)
    assert result.quantities[0].differing_count == 3
    assert_agreement(tree, lambda x: np.float32(x > 4), rows)


@pytest.mark.parametrize("intercept", [-120, 20])
def test_probabilities_that_are_all_saturated_agree(intercept):
    assert_agreement(
        lambda rows: expit(rows[:, 0] + intercept),
        lambda rows: expit(np.float32(rows[:, 0] + intercept)),
    )


def test_exact_fractions_are_not_mistaken_for_float32():
    def predict(rows):
        return np.round(4 * rows @ COEF) / 4

    result = compare_models(predict, lambda rows: predict(rows) * (1 + 1e-6), X)
    assert (result.exit_status, result.first.dtype) == (1, "float64")


def test_a_small_term_counts_in_float32():
    port = lambda rows: np.float32(rows @ [100, 1, -0.01])  # noqa: E731
    assert compare_models((0, [100, 1, 0.01]), port, X).exit_status == 1


def test_useless_outputs_do_not_pass():
    def predict_nan(rows):
        return np.full(len(rows), np.nan)

    assert compare_models(predict_nan, predict_nan, X).exit_status == 3
    seconds = 1.7e9 + np.arange(50.0)[:, None]
    result = compare_models((-1.7e9, [1.0]), lambda rows: np.zeros(len(rows), "float32"), seconds)
    assert result.exit_status == 3


def test_options_set_the_tolerance():
    rounded = LINEAR.coef_.astype("float32").astype(float)
    port = lambda rows: rows @ (rounded + 1e-7) + LINEAR.intercept_  # noqa: E731
    assert "dtype='float32'" in " ".join(compare_models(LINEAR, port, X).quantities[0].sentences)
    with pytest.raises(InputError, match="`atol` is '1'"):
        compare_models(LINEAR, port, X, atol="1")
    for options in ({"dtype": "float32"}, {"rtol": 1e-4}, {"atol": 1e-4}):
        assert_agreement(LINEAR, port, **options)


def test_y_says_which_model_is_right():
    ridge = Ridge(30).fit(X, Y)
    result = compare_models((ridge.intercept_, ridge.coef_), LINEAR, X, Y)
    assert (result.first.verdict, result.second.verdict) == ("disagree", "agree")
    assert "The second is right." in result.render("md")
    result = compare_models(ridge, (ridge.intercept_, ridge.coef_), X, Y, model="ridge", alpha=30)
    assert (result.first.verdict, result.second.verdict) == ("agree", "agree")
    result = compare_models(LINEAR, DecisionTreeRegressor().fit(X, Y), FRAME.assign(y=Y), "y")
    assert (result.first.verdict, result.second.verdict) == ("agree", "skipped")


def test_a_port_is_judged_only_on_the_objective_of_its_original():
    ridge, quantile = Ridge(30).fit(X, Y), sm.QuantReg(Y, sm.add_constant(X)).fit(0.9)
    scaled = [
        make_pipeline(StandardScaler(), model).fit(X, Y)
        for model in (Ridge(30), LinearRegression())
    ]
    for original, port, expected in [
        (ridge, (ridge.intercept_, ridge.coef_), ("agree", "agree")),
        (ridge, (LINEAR.intercept_, LINEAR.coef_), ("agree", "disagree")),
        (LOGISTIC, lambda rows: LOGISTIC.predict_proba(rows)[:, 1], ("agree", "agree")),
        (quantile, (quantile.params[0], quantile.params[1:]), ("skipped", "skipped")),
        (scaled[0], lambda rows: scaled[0].predict(rows), ("agree", "skipped")),
        (scaled[1], (2, COEF), ("agree", "disagree")),
    ]:
        result = compare_models(original, port, X, LABELS if original is LOGISTIC else Y)
        assert (result.first.verdict, result.second.verdict) == expected


def test_reports_hold_no_private_value(tmp_path):
    def predict(rows):
        return LINEAR.predict(rows) + 0.123456789 * (rows[:, 0] == X[17, 0])

    predict.__name__ = "<b>port</b>"
    result = compare_models(LINEAR, predict, X, Y)
    assert result.max_prediction_difference == pytest.approx(0.123456789)
    regbench.save(result, tmp_path / "diff.json")
    saved = (tmp_path / "diff.json").read_text()
    assert json.loads(saved)["quantities"][0]["worst_row"] == 17
    reports = [saved, result._repr_html_(), *map(result.render, ("txt", "html", "md", "xml"))]
    for value in (0.123456789, *X[17], Y[17], LINEAR.predict(X)[17]):
        assert not any(f"{abs(value):.10f}"[:6] in report for report in reports)
    assert "<b>port" not in result.render("html") + result._repr_html_()
    assert ElementTree.fromstring(result.render("xml")).get("failures") == "1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, LINEAR, LINEAR), "Write compare_models"),
        ((LINEAR, Ridge(), X), "second model, Ridge: predict raised NotFittedError"),
        ((Ridge, LINEAR, X), "it is a class"),
        ((sm.OLS(Y, X), LINEAR, X), "pass the result of its fit"),
        ((LINEAR, (0, [1, 2]), X), "2 coefficient"),
        ((LINEAR, {"z": 1}, X), "'z'"),
        ((LINEAR, lambda rows: None, X), "expected 120 rows"),
        ((LINEAR, LINEAR, X[:0]), "at least one row"),
        ((LINEAR, LINEAR, X, Y[1:]), r"y has shape \(119,\)"),
        ((LINEAR, LINEAR, X, 3), "y has shape"),
        ((LINEAR, LINEAR, FRAME, "price"), "no such column"),
        ((LINEAR, LINEAR, [[1, 2], [3]]), "Cannot use X"),
        ((LINEAR, ("a", "b"), X), "second model"),
        ((LINEAR, ([1, 2], COEF), X), "second model"),
        ((LINEAR, {"a:b": 1}, FRAME), "`formula`"),
    ],
)
def test_invalid_input(arguments, message):
    with pytest.raises(InputError, match=message):
        compare_models(*arguments)


@pytest.mark.slow
def test_a_keras_model():
    if not all(map(find_spec, ("keras", "torch"))):
        pytest.skip("needs Keras and PyTorch")
    script = """
import keras, numpy as np, regbench
X, coef = np.random.default_rng(0).normal(size=(30, 2)), np.array([[1.0], [-2.0]])
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, activation="sigmoid")])
model.set_weights([coef, np.ones(1)])
for second in (model, model.predict):
    assert regbench.compare_models((1, coef), second, X).exit_status == 0
    assert regbench.compare_models((1, coef[::-1]), second, X).quantities[1].worst_term
"""
    environment = {**os.environ, "KERAS_BACKEND": "torch"}
    assert not subprocess.check_output([sys.executable, "-c", script], env=environment)


@pytest.mark.slow
def test_torch_modules():
    torch = pytest.importorskip("torch")

    def copy_to_layer(model):
        layer = torch.nn.Linear(3, len(model.coef_))
        weights = {"weight": model.coef_, "bias": model.intercept_}
        layer.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
        return layer

    multiclass, layer = LogisticRegression().fit(X, CLASSES), copy_to_layer(LOGISTIC)
    module = torch.nn.Sequential(torch.nn.Dropout(), layer, torch.nn.Sigmoid())
    for rows in (X, FRAME, torch.tensor(X).float()):
        assert assert_agreement(LOGISTIC, module, rows).terms
        assert "logits" in " ".join(assert_agreement(LOGISTIC, layer, rows).notes)
        assert_agreement(multiclass, copy_to_layer(multiclass), rows)
    assert module.training
    assert_agreement(layer, lambda rows: layer(rows), torch.tensor(X).float())
    assert_agreement(LOGISTIC, layer.state_dict())
    assert compare_models(layer, module, X).quantities[0].relation == "logits"
    assert compare_models(LogisticRegression().fit(X, LABELS), module, X).exit_status == 1


def test_exact_port_is_not_judged_on_another_problem():
    incomplete = np.where(np.arange(X.size).reshape(X.shape) % 20, X, np.nan)
    imputing = make_pipeline(SimpleImputer(), LinearRegression()).fit(incomplete, Y)
    result = compare_models(imputing, lambda rows: imputing.predict(rows), incomplete, Y)
    assert (result.first.verdict, result.second.verdict) == ("agree", "skipped")
    assert "declares no objective" in result.second.explanation[0]

    origin = LinearRegression(fit_intercept=False).fit(X, Y)
    assert compare_models(origin, lambda rows: origin.predict(rows), X, Y).second.verdict == "agree"


@pytest.mark.parametrize("is_flipped", [False, True])
def test_port_has_the_positive_class_of_its_original(is_flipped):
    y = pd.Series(pd.Categorical.from_codes(LABELS, ["low", "high"]), name="level")
    original = LogisticRegression(alpha=2, solver="newton-cholesky", tol=1e-12).fit(X, y)
    result = compare_models(
        original, lambda rows: original.predict_proba(rows)[:, int(not is_flipped)], X, y
    )
    assert result.second.verdict == ("disagree" if is_flipped else "agree")


def test_port_of_a_classifier_with_labels_1_and_2_is_judged():
    y = (1 + LABELS)[:, None]
    original = LogisticRegression(alpha=2, solver="newton-cholesky", tol=1e-12).fit(X, y.ravel())
    result = compare_models(original, lambda rows: original.predict_proba(rows), X, y)
    assert (result.first.verdict, result.second.verdict) == ("agree", "agree")


def test_model_that_does_not_record_the_others_offset_is_not_judged():
    offset = X[:, 0] ** 2 / 4
    counts = np.random.default_rng(1).poisson(np.exp(offset + 0.3 * X[:, 1]))
    first = sm.GLM(counts, sm.add_constant(X), sm.families.Poisson(), offset=offset).fit(tol=1e-13)
    second = regbench.fit_linear_model(X, counts, loss="poisson", offset=offset)
    assert compare_models(first, second, X, counts).second.verdict == "skipped"
    assert compare_models(first, second, X, counts, offset=offset).second.verdict == "agree"
