import copy
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor

import regbench
from regbench import InputError, verify_model
from tests.support.factories import make_problem
from tests.support.faulty_backends import fit_least_squares

PROBLEM = make_problem()
X, y = PROBLEM.X, PROBLEM.y
INTERCEPT, COEF = fit_least_squares(X, y)
FORMULA = "price ~ area + age + region + garden"
generator = np.random.default_rng(1)
LABELS = generator.binomial(1, 1 / (1 + np.exp(-X[:, 0] + X[:, 1]))).astype(float)
COUNTS = generator.poisson(np.exp(0.5 + 0.3 * X[:, 0])).astype(float)


def judge_model(model, /, *data, **options):
    ((_, result),) = verify_model(model, *(data or (X, y)), **options)
    return result


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: (INTERCEPT, COEF),
        lambda: {"x2": COEF[2], "const": INTERCEPT, "x0": COEF[0], "x1": COEF[1]},
        lambda: (INTERCEPT, pd.Series(COEF, ["x0", "x1", "x2"]).iloc[::-1]),
        lambda: lambda rows: rows @ COEF + INTERCEPT,
        lambda: LinearRegression().fit(X, y),
        lambda: LinearRegression().fit(X, y).predict,
        lambda: LinearRegression().fit(pd.DataFrame(X, columns=["c", "b", "a"]), y),
        lambda: make_pipeline(StandardScaler(), LinearRegression()).fit(X, y),
        lambda: PLSRegression(3).fit(X, y),  # its intercept_ is the mean of y
        lambda: sm.OLS(y, sm.add_constant(X)).fit(),
        lambda: sm.OLS(y, sm.add_constant(X, prepend=False)).fit(),
        lambda: sm.OLS(y, sm.add_constant(pd.DataFrame(X, columns=["x1", "x2", "x3"]))).fit(),
    ],
)
def test_correct_model_agrees_without_timing(build_model):
    result = judge_model(build_model())
    assert result.verdict == "agree"
    assert result.digits > 11
    assert result.seconds is None


def test_model_is_judged_as_it_is_and_left_unchanged():
    model = LinearRegression().fit(X, y)
    model.coef_[:] = 0
    assert judge_model(model).verdict == "disagree"
    assert not model.coef_.any()


def test_predictions_override_attributes_that_contradict_them():
    class BiasedRegression(LinearRegression):
        def predict(self, rows):
            return super().predict(rows) + 1

    result = judge_model(BiasedRegression().fit(X, y))
    assert result.verdict == "disagree"
    assert result.intercept == pytest.approx(INTERCEPT + 1)


def test_precision_is_the_models_own_unless_given():
    model = LinearRegression().fit(X.astype("float32"), y.astype("float32"))
    assert judge_model(model).dtype == "float32"
    assert judge_model(model).verdict == "agree"
    assert judge_model(model, dtype="float64").verdict == "close"


def test_single_precision_behind_a_float64_output_is_linear():
    result = judge_model(lambda rows: (rows @ COEF + INTERCEPT).astype("float32").astype(float))
    assert result.dtype == "float32"
    assert result.verdict == "agree"


def test_penalty_and_weights_define_the_reference():
    weights = np.linspace(0.5, 2, len(y))
    model = Ridge(alpha=10).fit(X, y, weights)
    assert judge_model(model, model="ridge", alpha=10, weights=weights).verdict == "agree"
    assert judge_model(model, model="ridge", alpha=10).verdict == "disagree"


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: DecisionTreeRegressor().fit(X, y),
        lambda: lambda rows: rows @ COEF + INTERCEPT + 0.01 * np.sin(rows[:, 0]),
        lambda: lambda rows: np.maximum(rows @ COEF + INTERCEPT, np.sort(X @ COEF + INTERCEPT)[1]),
    ],
)
def test_nonlinear_model_is_refused(build_model):
    with pytest.raises(InputError, match="not linear in X"):
        judge_model(build_model())


def test_nonlinear_model_is_refused_on_wide_data():
    with pytest.raises(InputError, match="not linear in X"):
        judge_model(DecisionTreeRegressor().fit(X[:4], y[:4]), X[:4], y[:4])


def test_model_that_is_linear_only_on_the_data_is_judged():
    assert judge_model(lambda rows: np.clip(rows, -50, 50) @ COEF + INTERCEPT).verdict == "agree"


def test_nan_predictions_are_not_finite():
    estimator = LinearRegression().fit(X, y)
    estimator.predict = lambda rows: rows[:, 0] * np.nan
    assert judge_model(estimator).cause_kind == "not-finite"
    assert judge_model(lambda rows: rows[:, 0] * np.nan).cause_kind == "not-finite"


@pytest.mark.parametrize(
    "formula",
    [
        FORMULA,
        "price ~ garden + C(region, Treatment(reference='west end')) + Q('age') + area",
        "price ~ 0 + region + area + age + garden",
        "price ~ C(region, Sum) + center(area) + age + garden",
    ],
)
def test_formula_results_agree_in_any_parametrisation(houses, formula):
    assert judge_model(smf.ols(formula, houses).fit(), houses, "price").verdict == "agree"


def test_interactions_convert_between_baselines(houses):
    model = smf.ols("price ~ area * C(region, Treatment('south'))", houses).fit()
    result = judge_model(model, houses, formula="price ~ region * area")
    assert result.verdict == "agree"
    assert result.stderr_digits > 8


def test_nonlinear_formula_names_the_option_that_judges_it(houses):
    model = smf.ols("price ~ np.log(area)", houses).fit()
    with pytest.raises(InputError, match=r"not linear.*'np.log\(area\)'.*'area'.*`formula`"):
        judge_model(model, houses, "price", features="area")
    assert judge_model(model, houses, formula="price ~ log(area)").verdict == "agree"


def test_covariance_type_is_the_results_own(houses):
    results = verify_model(smf.ols(FORMULA, houses).fit(cov_type="HC3"), houses, "price")
    assert results.request.cov_type == "HC3"
    assert results.exit_status == 0


def test_omitted_constant_is_a_missing_intercept():
    assert judge_model(sm.OLS(y, X).fit()).cause_kind == "intercept-missing"


@pytest.mark.parametrize("drop", [None, "first"])
def test_pipeline_receives_the_data_frame(houses, drop):
    encoder = make_column_transformer(
        (OneHotEncoder(drop=drop), ["region"]), (StandardScaler(), ["age", "area", "garden"])
    )
    model = make_pipeline(encoder, LinearRegression()).fit(houses, houses.price)
    result = judge_model(model, houses, "price")
    assert result.verdict == "agree"
    assert result.digits > 11


def test_pipeline_that_rejects_numbers_receives_the_source_columns(houses):
    encoder = make_column_transformer((OneHotEncoder(), [1]), remainder="passthrough")
    inverter = FunctionTransformer(lambda frame: frame.assign(garden=~frame.garden))
    for step, features in (
        (encoder, houses[["area", "region"]].to_numpy()),
        (inverter, houses[["area", "garden"]]),
    ):
        model = make_pipeline(step, LinearRegression()).fit(features, houses.price)
        assert judge_model(model, features, houses.price).verdict == "agree"


def test_estimator_fitted_on_dummies_is_matched_by_name(houses):
    dummies = pd.get_dummies(houses.drop(columns="price")).drop(columns="region_south")
    model = LinearRegression().fit(dummies, houses.price)
    assert judge_model(model, houses, "price").verdict == "agree"


def test_function_receives_the_frame_or_else_the_array():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    functions = [
        lambda rows: INTERCEPT + rows.a * COEF[0] + rows.b * COEF[1] + rows.c * COEF[2],
        lambda rows: INTERCEPT + rows[:, ::-1] @ COEF[::-1],
    ]
    assert [judge_model(function, frame, y).verdict for function in functions] == ["agree"] * 2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"x0": 1, "x1": 1, "z": 1}, "Only in the model: 'z'. Only in the data: 'x2'"),
        ((0.0, [1, 2]), "2 coefficient"),
        (LinearRegression(), "NotFittedError"),
        (LinearRegression, "a class"),
        (sm.OLS(y, X), r"result of its fit\(\)"),
        (COEF, "expected a pair"),
        (X, "model comes first"),
        (lambda rows: rows, "one value for each row"),
    ],
)
def test_unusable_model_is_refused_with_the_reason(model, message):
    with pytest.raises(InputError, match=message):
        judge_model(model)


def test_options_that_need_a_refit_are_refused():
    with pytest.raises(InputError, match="cannot be cross-validated"):
        judge_model((INTERCEPT, COEF), cv=3)


def test_logistic_models_agree():
    estimator = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-14)
    pipeline = make_pipeline(StandardScaler(), copy.copy(estimator)).fit(X, LABELS)
    for model in (estimator.fit(X, LABELS), pipeline, sm.Logit(LABELS, sm.add_constant(X)).fit()):
        assert judge_model(model, X, LABELS).verdict == "agree"
    for predict in (estimator.predict_proba, estimator.decision_function):
        assert judge_model(predict, X, LABELS, model="logistic").verdict == "agree"
    assert judge_model(LogisticRegression().fit(X, LABELS), X, LABELS).verdict == "disagree"


def test_poisson_models_agree():
    estimator = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-14)
    pipeline = make_pipeline(StandardScaler(), estimator).fit(X, COUNTS)
    assert judge_model(pipeline, X, COUNTS).verdict == "agree"
    offset = X[:, 2] ** 2 / 10
    result = sm.GLM(COUNTS, sm.add_constant(X), sm.families.Poisson(), offset=offset).fit()
    assert judge_model(result, X, COUNTS, offset=offset).verdict == "agree"
    result.remove_data()
    assert judge_model(result, X, COUNTS, offset=offset).verdict == "agree"


def test_other_family_or_link_is_refused():
    with pytest.raises(InputError, match="link probit"):
        judge_model(sm.Probit(LABELS, sm.add_constant(X)).fit(), X, LABELS, model="logistic")
    with pytest.raises(InputError, match="family gamma and link log"):
        judge_model(GammaRegressor().fit(X, COUNTS + 1), X, COUNTS + 1, model="poisson")
    with pytest.raises(InputError, match="family binomial, but the request has model='poisson'"):
        judge_model(LogisticRegression().fit(X, LABELS), X, LABELS, model="poisson")


@pytest.mark.parametrize(
    "labels",
    [
        np.where(LABELS, "Yes", "no"),  # scikit-learn sorts upper case first
        pd.Categorical(np.where(LABELS, "a", "b"), ["b", "a"]),
        LABELS.astype(bool),
    ],
)
def test_positive_class_is_the_models_own(labels):
    frame = pd.DataFrame({"x": X[:, 0], "label": labels})
    estimator = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-14)
    estimator.fit(frame[["x"]], frame.label)
    result = smf.glm("label ~ x", frame, family=sm.families.Binomial()).fit()
    for model in (estimator, estimator.predict_proba, result):
        assert judge_model(model, frame, "label").verdict == "agree"
    estimator.coef_, estimator.intercept_ = -estimator.coef_, -estimator.intercept_
    assert judge_model(estimator, frame, "label").cause_kind == "labels-flipped"


def test_statsmodels_names_are_used_only_if_the_features_had_them():
    frame = pd.DataFrame(X, columns=["x3", "x1", "x2"])
    unnamed = sm.OLS(pd.Series(y), sm.add_constant(X)).fit()
    assert judge_model(unnamed, frame, y).verdict == "agree"
    assert judge_model(unnamed.params).verdict == "agree"
    named = sm.OLS(y, sm.add_constant(frame)).fit()
    assert judge_model(named.get_robustcov_results(), frame.iloc[:, ::-1], y).verdict == "agree"
    named.remove_data()
    assert judge_model(named, frame.iloc[:, ::-1], y).verdict == "agree"


def test_standard_errors_of_another_convention_are_listed_as_not_judged():
    design, weights = sm.add_constant(X), np.arange(len(y)) % 3
    for model, target, options in (
        (sm.WLS(y, design, weights).fit(), y, {"weights": weights}),
        (sm.GLM(y, design, freq_weights=weights + 1).fit(), y, {"weights": weights + 1}),
        (sm.GLM(COUNTS, design, sm.families.Poisson()).fit(scale="X2"), COUNTS, {}),
    ):
        results = verify_model(model, X, target, **options)
        assert results.exit_status == 0
        assert results.problems[0].results[0].unjudged[0].startswith("standard errors of type")


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
@pytest.mark.parametrize("name", ["tvalues", "pvalues", "fvalue", "f_pvalue", "rsquared_adj"])
def test_reported_statistics_are_judged(name, cov_type):
    model = sm.OLS(COUNTS, sm.add_constant(X, prepend=False)).fit(cov_type=cov_type)
    result = judge_model(model, X, COUNTS)
    assert result.verdict == "agree"
    assert result.unjudged == ("confidence intervals", "log-likelihood", "AIC", "BIC")
    setattr(model, name, 0.9 * getattr(model, name))
    expected_kind = "reported-r2" if name == "rsquared_adj" else "reported-statistic"
    assert judge_model(model, X, COUNTS).cause_kind == expected_kind


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_result_without_its_data_is_judged(cov_type):
    model = sm.OLS(y, sm.add_constant(X)).fit(cov_type=cov_type)
    model.remove_data()
    assert judge_model(model).verdict == "agree"


def test_statistics_of_recoded_terms_are_listed_as_not_judged(houses):
    model = smf.ols("price ~ area + C(region, Treatment('south'))", houses).fit()
    result = judge_model(model, houses, formula="price ~ area + region")
    assert result.verdict == "agree"
    assert "some p-values" in result.unjudged


def test_requested_covariance_type_must_be_the_models():
    options = {"cov_type": "cluster", "cluster": np.arange(len(y)) % 6}
    model = sm.OLS(y, sm.add_constant(X))
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": options["cluster"]})
    assert judge_model(clustered, **options).verdict == "agree"
    for result in (
        judge_model(model.fit(), **options),
        judge_model(clustered, cov_type="nonrobust"),
    ):
        assert (result.verdict, result.cause_kind) == ("disagree", "standard-errors")
    assert verify_model(LinearRegression().fit(X, y), X, y, **options).exit_status == 3


def test_glm_labeled_hc1_is_judged_as_hc0_unless_hc1_is_requested():
    model = sm.Logit(LABELS, sm.add_constant(X)).fit(cov_type="HC1")
    assert judge_model(model, X, LABELS).stderr_digits > 8
    assert judge_model(model, X, LABELS, cov_type="HC1").cause_kind == "standard-errors"


def test_pipeline_with_named_terms_is_judged_whole(houses):
    model = make_pipeline(StandardScaler(), LinearRegression()).fit(houses[["area"]], houses.price)
    result = judge_model(model, houses, formula=FORMULA)
    assert "without 'age', 'region' and 'garden'" in result.notes[-1]
    model = make_pipeline(StandardScaler(), Ridge(10)).fit(houses[["area"]], houses.price)
    with pytest.raises(InputError, match="does not declare its objective for X"):
        verify_model(model, houses, formula="price ~ area")


def test_unnamed_model_is_not_blamed_for_the_order_of_coded_terms(houses):
    dummies = pd.get_dummies(houses.drop(columns="price"), drop_first=True).astype(float)
    model = LinearRegression().fit(dummies.to_numpy(), houses.price)
    with pytest.raises(InputError, match="numeric matrix that it was fitted to"):
        judge_model(model, houses, "price")
    assert judge_model(model, dummies, houses.price).verdict == "agree"


@pytest.mark.slow
def test_batch_norm_statistics_survive_any_predict_function():
    torch = pytest.importorskip("torch")

    class Network(torch.nn.Sequential):
        def predict(self, rows):
            return self(rows)

    layer = torch.nn.Linear(3, 1)
    layer.weight.data, layer.bias.data = torch.tensor(COEF[None]), torch.tensor([INTERCEPT])
    network = Network(torch.nn.BatchNorm1d(3, eps=1e-30), layer).double()
    state = copy.deepcopy(network.state_dict())
    assert judge_model(network).verdict == "agree"
    assert judge_model(layer.state_dict()).verdict == "agree"
    assert judge_model(lambda rows: network(torch.tensor(rows))).verdict == "disagree"
    assert network.training
    assert all(torch.equal(value, state[name]) for name, value in network.state_dict().items())


@pytest.mark.slow
def test_torch_modules_are_read_in_evaluation_mode():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 1)
    layer.weight.data, layer.bias.data = torch.tensor(COEF[None]), torch.tensor([INTERCEPT])
    network = torch.nn.Sequential(torch.nn.Dropout(0.5), layer)
    assert judge_model(network).digits > 13
    assert all(module.training for module in network.modules())
    result = judge_model(network.float())
    assert result.dtype == "float32"
    assert result.verdict == "agree"
    assert judge_model(copy.deepcopy(network).bfloat16()).digits < 4
    with pytest.raises(InputError, match="not linear"):
        judge_model(torch.nn.Sequential(layer, torch.nn.ReLU()))
    with pytest.raises(InputError, match=r"def fit\(X, y\):\n.*\n +return model"):
        regbench.compare(X, y, backends=[layer])


KERAS_SCRIPT = """
import sys
import numpy as np, pytest, regbench
from regbench import verify_model

X = np.random.default_rng(0).normal(5, 2, (50, 2))
y = 1 + X @ [2, -3]
assert verify_model((1, [2, -3]), X, y).exit_status == 0
assert not {"torch", "tensorflow", "keras"} & set(sys.modules)
import keras

normalization = keras.layers.Normalization(mean=[5, 5], variance=[4, 4])
model = keras.Sequential([normalization, keras.layers.Dropout(0.5), keras.layers.Dense(1)])
with pytest.raises(regbench.InputError, match="not been built"):
    verify_model(model, X, y)
with pytest.raises(regbench.InputError, match="return model"):
    regbench.compare(X, y, backends=[model])
model.build((None, 2))
assert verify_model(model, X, y).exit_status == 1
model.layers[-1].set_weights([np.array([[4], [-6]]), np.array([-4])])
((_, result),) = verify_model(model, X, y)
assert result.dtype == "float32"
assert result.verdict == "agree"
model.predict = lambda rows: np.round(model(rows))
((_, result),) = verify_model(model, X, y)
assert result.cause_kind == "predictions"

import pandas as pd

inputs, dense = {name: keras.Input((1,), name=name) for name in "ab"}, keras.layers.Dense(1)
named = keras.Model(inputs, dense(keras.layers.Concatenate()([inputs["a"], inputs["b"]])))
dense.set_weights([np.array([[2], [-3]]), np.array([1])])
frame = pd.DataFrame(X, columns=["a", "b"])[["b", "a"]]
assert verify_model(named, frame, y).exit_status == 0
assert verify_model(named, frame, -y).exit_status == 1
assert regbench.compare_models(named, (1, [-3, 2]), frame).exit_status == 0
"""


@pytest.mark.slow
def test_keras_model_is_read_and_no_framework_is_imported_otherwise():
    if not find_spec("tensorflow"):
        pytest.skip("TensorFlow is not installed")
    process = subprocess.run([sys.executable, "-c", KERAS_SCRIPT], capture_output=True, check=False)
    assert process.returncode == 0, process.stderr.decode()


@pytest.mark.slow
def test_exported_program_is_judged_in_its_fixed_mode():
    torch = pytest.importorskip("torch")
    layer, rows = torch.nn.Linear(X.shape[1], 1).double(), torch.tensor(X)
    layer.weight.data, layer.bias.data = torch.tensor(COEF[None]), torch.tensor([INTERCEPT])
    shapes = ({0: torch.export.Dim.AUTO},)
    exported = torch.export.export(layer, (rows,), dynamic_shapes=shapes).module()
    assert judge_model(exported).verdict == "agree"
