import copy

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from regbench import InputError, compare, verify_model

CONVERGED = {"solver": "newton-cholesky", "tol": 1e-13}
generator = np.random.default_rng(0)
X = generator.normal(size=(300, 3))
y = 4 + X @ [1.5, -2, 0.5] + generator.normal(size=300)
LABELS = generator.binomial(1, expit(0.3 + X @ [1, -1, 0.5])).astype(float)
COUNTS = generator.poisson(np.exp(0.5 + 0.3 * X[:, 0])).astype(float)
REGRESSOR = LinearRegression().fit(X, y)
CLASSIFIER = LogisticRegression(alpha=0, **CONVERGED).fit(X, LABELS)


def judge_model(model, /, *data, **options):
    ((_, result),) = verify_model(model, *data, points=True, **options)
    return result


def assert_rejected(model, /, *data, **options):
    try:
        verdict = judge_model(model, *data, **options).verdict
    except InputError as error:
        verdict = str(error)
    assert verdict == "disagree" or "not linear in X" in verdict


def override_method(estimator, name, transform):
    """Return a copy of `estimator` whose method `name` returns transform(output, rows)."""
    modified = copy.deepcopy(estimator)
    setattr(modified, name, lambda rows: transform(getattr(estimator, name)(rows), rows))
    return modified


def generate_timestamps(seed, range_seconds):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([1.7e9 + rng.uniform(0, range_seconds, 400), rng.normal(size=400)])
    centered = rows - rows.mean(0)
    target = 20 + centered @ [8 / range_seconds, 1] + 0.2 * rng.normal(size=400)
    coef = np.linalg.lstsq(centered, target - target.mean())[0]
    return rows, target, lambda new: target.mean() + (new - rows.mean(0)) @ coef


def build_sigmoid_module(estimator):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(estimator.coef_.size, 1)
    state = {"weight": estimator.coef_, "bias": estimator.intercept_}
    layer.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    return torch.nn.Sequential(layer, torch.nn.Sigmoid())


@pytest.mark.parametrize("wrong_row_count", [1, 200])
@pytest.mark.parametrize("saturated_value", [0, 1])
def test_saturated_rows_disagree_with_their_real_error(wrong_row_count, saturated_value):
    threshold = np.sort(X[:, 2])[-wrong_row_count]

    def predict(rows):
        probabilities = CLASSIFIER.predict_proba(rows)[:, 1]
        return np.where(rows[:, 2] >= threshold, saturated_value, probabilities)

    result = judge_model(predict, X, LABELS, model="logistic")
    assert (result.verdict, result.cause_kinds) == ("disagree", ("predictions",))
    assert f"on {wrong_row_count} of 300" in result.cause
    assert result.digits < 2
    errors = predict(X) - CLASSIFIER.predict_proba(X)[:, 1]
    assert result.max_prediction_error == pytest.approx(np.abs(errors).max())


@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("predict_proba", lambda output, rows: output[:, ::-1]),
        ("predict_proba", lambda output, rows: output.round(4)),
        ("predict_proba", lambda output, rows: output.clip(0.02, 0.98)),
        ("predict_proba", lambda output, rows: output[:, [1, 1]]),
        ("predict_proba", lambda output, rows: output.astype("float16")),
        ("predict_proba", lambda output, rows: np.where(rows[:, :1] > 2, np.nan, output)),
        ("predict_proba", lambda output, rows: CLASSIFIER.decision_function(rows)),
        ("predict_log_proba", lambda output, rows: output / np.log(2)),
        ("predict", lambda output, rows: 1 - output),
        ("predict", lambda output, rows: CLASSIFIER.decision_function(rows) > 0.5),
        ("predict", lambda output, rows: np.where(rows[:, 0] == X[7, 0], 1 - output, output)),
    ],
)
def test_each_method_of_a_classifier_is_checked(name, transform):
    result = judge_model(override_method(CLASSIFIER, name, transform), X, LABELS)
    assert (result.verdict, result.cause_kind) == ("disagree", "predictions")
    assert f"{name}(X)" in result.cause or "predict_log_proba(X)" in result.cause
    assert not result.negligible
    assert result.max_prediction_error is None or result.max_prediction_error > 1e-5


@pytest.mark.parametrize(
    "transform",
    [
        lambda output, rows: output.round(6),
        lambda output, rows: output.astype("float16"),
        lambda output, rows: output.round(1).astype("float32"),
        lambda output, rows: np.where(rows[:, 0] == X[5, 0], output + 1e-4, output),
        lambda output, rows: np.where(rows[:, 0] == X[5, 0], np.nan, output),
        lambda output, rows: np.where(rows[:, 0] == X[5, 0], np.inf, output),
        lambda output, rows: output - output.mean() + y.mean(),
        lambda output, rows: REGRESSOR.predict(X),
        lambda output, rows: output * (len(rows) > 1),
    ],
)
def test_wrong_predictions_of_a_regressor_never_pass(transform):
    model = override_method(REGRESSOR, "predict", transform)
    assert_rejected(model, X, y)
    assert_rejected(model.predict, X, y)


def test_scaling_by_the_batchs_own_statistics_disagrees():
    estimator = LinearRegression().fit(StandardScaler().fit_transform(X), y)
    result = judge_model(lambda rows: estimator.predict(StandardScaler().fit_transform(rows)), X, y)
    assert result.cause_kind == "predictions"
    assert "other rows" in result.cause
    frame = pd.DataFrame({"x": X[:, 0], "y": y})
    assert (
        judge_model(smf.ols("y ~ I(x - x.mean())", frame).fit(), frame, "y").verdict == "disagree"
    )


@pytest.mark.parametrize("range_seconds", [600, 86400, 3e7])
@pytest.mark.parametrize("seed", range(3))
def test_large_column_mean_excuses_no_rounding_of_the_output(seed, range_seconds):
    rows, target, predict = generate_timestamps(seed, range_seconds)
    assert_rejected(lambda new: predict(new).round().astype("float32"), rows, target)
    assert_rejected(lambda new: predict(new).round(), rows, target)
    assert judge_model(predict, rows, target).verdict == "agree"
    assert judge_model(lambda new: predict(new).astype("float32"), rows, target).verdict == "agree"
    pipeline = make_pipeline(StandardScaler(), LinearRegression()).fit(rows, target)
    assert judge_model(pipeline, rows, target).verdict == "agree"


def test_rounding_of_float32_arithmetic_is_limited():
    rows, target, predict = generate_timestamps(0, 86400)
    result = judge_model(lambda new: predict(new.astype("float32")).astype("float32"), rows, target)
    assert (result.verdict, result.cause_kind) == ("limited", "precision")
    assert result.max_prediction_error > 1e-3


def test_dominant_effect_hides_no_error_above_a_standard_error():
    target = X @ [1000, 1, 0] + 0.05 * np.sin(np.arange(300))
    rows = X.astype("float32")
    estimator = LinearRegression().fit(rows, target.astype("float32"))
    assert judge_model(estimator, rows, target).verdict == "agree"
    model = override_method(estimator, "predict", lambda output, _: (output * 50).round() / 50)
    assert_rejected(model, rows, target)


def test_tolerance_options_apply_to_predictions():
    model = override_method(CLASSIFIER, "predict_proba", lambda output, rows: output.round(6))
    assert judge_model(model, X, LABELS).verdict == "disagree"
    assert judge_model(model, X, LABELS, rtol=1e-4).verdict == "agree"
    assert judge_model(model, X, LABELS, stderr_tol=0.1).verdict == "agree"


def test_estimator_fitted_on_dummy_columns_is_checked():
    frame = pd.DataFrame({"x": X[:, 0], "group": np.where(X[:, 1] > 0, "u", "v")})
    dummies = pd.get_dummies(frame).drop(columns="group_v")
    estimator = LogisticRegression(alpha=0, **CONVERGED).fit(dummies, LABELS)
    result = judge_model(estimator, frame, LABELS)
    assert (result.verdict, result.unjudged) == ("agree", ())
    model = override_method(estimator, "predict_proba", lambda output, rows: output[:, ::-1])
    assert judge_model(model, frame, LABELS).cause_kind == "predictions"


def test_statsmodels_predict_is_checked():
    result = sm.OLS(y, sm.add_constant(X)).fit()
    result.model.predict = lambda params, exog: np.maximum(exog @ params, 0)
    assert judge_model(result, X, y).cause_kind == "predictions"


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("seed", range(4))
def test_correct_models_agree_with_saturated_probabilities(seed, dtype):
    rng = np.random.default_rng(seed)
    rows = rng.standard_t(2, size=(400, 2)) * [10, 1]
    labels = rng.binomial(1, expit(rows @ [1, -1]))
    estimator = LogisticRegression(alpha=0, **CONVERGED).fit(rows, labels)
    assert (estimator.predict_proba(rows) == 1).any()

    def predict(new):
        return (1 + np.tanh(estimator.decision_function(new).astype(dtype) / 2)) / 2

    for model in (estimator, predict):
        result = judge_model(model, rows, labels, model="logistic")
        assert (result.verdict, result.notes, result.unjudged) == ("agree", (), ())
        assert result.max_prediction_error < 1e-5


def test_linear_predictor_output_is_noted():
    result = judge_model(CLASSIFIER.decision_function, X, LABELS, model="logistic")
    assert result.verdict == "agree"
    assert "linear predictor η, not the mean" in result.notes[0]


def test_prediction_error_includes_the_offset():
    offset = X[:, 1] ** 2 / 5
    model = sm.GLM(COUNTS, sm.add_constant(X), sm.families.Poisson(), offset=offset).fit()
    result = judge_model(model, X, COUNTS, offset=offset)
    assert result.verdict == "agree"
    assert result.max_prediction_error < 1e-7
    estimator = PoissonRegressor(alpha=0, **CONVERGED).fit(X, COUNTS)
    errors = estimator.predict(X) * np.exp(offset) - model.fittedvalues
    result = judge_model(estimator, X, COUNTS, offset=offset)
    assert result.max_prediction_error == pytest.approx(np.abs(errors).max())


def test_classifier_that_predicts_only_labels_is_judged_by_its_attributes():
    class LabelClassifier:
        coef_, intercept_, classes_ = CLASSIFIER.coef_, CLASSIFIER.intercept_, ("no", "yes")

        def predict(self, rows):
            return np.where(CLASSIFIER.predict(rows), "yes", "no")

    assert judge_model(LabelClassifier(), X, LABELS).verdict == "agree"


def raise_not_implemented(rows):
    raise NotImplementedError


@pytest.mark.parametrize(
    "method", [raise_not_implemented, lambda rows, batch_size: rows, lambda rows: rows]
)
def test_method_that_cannot_be_checked_is_listed(method):
    model = copy.deepcopy(CLASSIFIER)
    model.predict_log_proba = method
    result = judge_model(model, X, LABELS)
    assert (result.verdict, result.unjudged) == ("agree", ("predict_log_proba(X)",))


@pytest.mark.parametrize("name", ["predict", "predict_proba", "predict_log_proba"])
def test_method_that_raises_never_passes(name):
    model = override_method(CLASSIFIER, name, lambda output, rows: {}["private value"])
    result = judge_model(model, X, LABELS, rtol=0.1)
    assert (result.verdict, result.cause_kinds) == ("disagree", ("predictions",))
    assert f"{name}(X) raises KeyError" in result.cause
    assert "private value" not in result.cause
    assert not result.negligible
    result = judge_model(model, X, LABELS, alpha=100)
    assert result.cause_kind != "predictions"
    assert any(f"{name}(X) raises KeyError" in note for note in result.notes)


@pytest.mark.parametrize(
    "options", [{"threshold": 0.3}, {"threshold": 1, "response_method": "decision_function"}]
)
def test_labels_of_a_classifier_with_a_threshold_are_not_judged(options):
    classifier = FixedThresholdClassifier(CLASSIFIER, **options)
    pipeline = make_pipeline(StandardScaler(), classifier)
    for model in (classifier, pipeline, GridSearchCV(pipeline, {}, cv=2)):
        result = judge_model(model.fit(X, LABELS), X, LABELS)
        assert (result.verdict, result.unjudged) == ("agree", ("predict(X)",))


@pytest.mark.parametrize(
    "transform",
    [
        lambda output, rows: np.maximum(output, 0),
        lambda output, rows: np.maximum(output, np.quantile(y, 0.7)),
        lambda output, rows: output.round(),
    ],
)
def test_postprocessed_predictions_disagree(transform):
    result = judge_model(override_method(REGRESSOR, "predict", transform), X, y)
    assert (result.verdict, result.cause_kinds) == ("disagree", ("predictions",))
    assert result.coef == pytest.approx(REGRESSOR.coef_)


@pytest.mark.parametrize(
    "transform", [lambda output, rows: np.exp(output), lambda _, rows: REGRESSOR.predict(rows**2)]
)
def test_estimator_with_its_own_link_or_features_is_refused(transform):
    with pytest.raises(InputError, match="not linear in X"):
        judge_model(override_method(REGRESSOR, "predict", transform), X, y)


def test_wrong_method_is_named_if_another_is_correct():
    class NegatedScores:
        predict_proba = CLASSIFIER.predict_proba

        def decision_function(self, rows):
            return -CLASSIFIER.decision_function(rows)

    result = judge_model(NegatedScores(), X, LABELS, model="logistic")
    assert result.cause_kinds == ("predictions",)
    assert result.cause.startswith("The output of decision_function(X)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sign", "is_swapped", "expected_kind"),
    [(1, True, "predictions"), (-1, False, "labels-flipped"), (-1, True, None), (1, False, None)],
)
def test_swapped_probabilities_of_a_module_are_not_blamed_on_its_training(
    sign, is_swapped, expected_kind
):
    torch = pytest.importorskip("torch")

    class Classifier(torch.nn.Sequential):
        def forward(self, rows):
            return sign * super().forward(rows)

        def predict_proba(self, rows):
            probabilities = torch.sigmoid(self(rows))
            columns = torch.hstack([1 - probabilities, probabilities])
            return columns.flip(1) if is_swapped else columns

    module = Classifier(build_sigmoid_module(CLASSIFIER)[0])
    result = judge_model(module, X, LABELS, model="logistic")
    assert result.cause_kind == expected_kind
    assert expected_kind != "predictions" or "output of predict_proba(X)" in result.cause


@pytest.mark.slow
def test_model_that_a_backend_returns_is_checked():
    class SwappedClassifier(LogisticRegression):
        def predict_proba(self, rows):
            return super().predict_proba(rows)[:, ::-1]

    def fit_saturated(rows, target):
        model = LogisticRegression(alpha=0, **CONVERGED).fit(rows, target)
        return lambda new: np.where(new[:, 0] > 0, 1, model.predict_proba(new)[:, 1])

    def fit_probit(rows, target):
        return sm.Probit(target, sm.add_constant(rows)).fit(disp=0)

    estimators = [LogisticRegression(**CONVERGED), SwappedClassifier(**CONVERGED)]
    results = compare(
        X, LABELS, backends=[*estimators, fit_saturated, fit_probit], model="logistic", rounds=1
    )
    causes = [result.cause_kind for _, result in results]
    assert causes == [None, "predictions", "predictions", "other-model"]


def generate_dependent_columns(seed):
    rng = np.random.default_rng(seed)
    numeric = rng.normal(size=(300, 2)) * [1, 10]
    indicators = np.eye(4)[rng.choice(4, 300, p=[0.5, 0.3, 0.1, 0.1])]
    rows = np.column_stack([numeric, indicators, numeric @ [2, 1], np.ones(300), np.zeros(300)])
    return rows, rng.binomial(1, expit(rows[:, :6] @ [1, 0.2, 1, -1, 0, 0.5]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_mean_function_on_dependent_columns_agrees(seed, alpha):
    rows, labels = generate_dependent_columns(seed)
    for kind, family, inverse_link in (("logistic", 0, expit), ("poisson", 1, np.exp)):
        design = sm.add_constant(rows, has_constant="add")
        parameters = np.zeros(design.shape[1])
        penalty = np.diag(np.append(0, np.full(rows.shape[1], alpha)))
        for _ in range(30):
            mean = inverse_link(design @ parameters)
            hessian = (design.T * mean * (1 if family else 1 - mean)) @ design + penalty
            gradient = design.T @ (mean - labels) + penalty @ parameters
            parameters -= np.linalg.lstsq(hessian, gradient, rcond=1e-11)[0]
        for dtype in ("float64", "float32"):

            def predict(new, b=parameters, dtype=dtype, inverse_link=inverse_link):
                return inverse_link((b[0] + new @ b[1:]).astype(dtype))

            result = judge_model(predict, rows, labels, model=kind, alpha=alpha)
            assert result.verdict == "agree"
            assert result.coef == pytest.approx(parameters[1:], abs=1e-5)


def test_penalized_pipeline_on_dependent_columns_agrees():
    frame = pd.DataFrame(
        {"a": X[:, 0], "b": 10 * X[:, 0], "group": np.where(X[:, 1] > 0, "u", "v")}
    )
    encoder = make_column_transformer(
        (OneHotEncoder(drop="first"), ["group"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, Ridge(5)).fit(frame, y)
    assert judge_model(model, frame, y, model="ridge", alpha=5).verdict == "agree"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_sigmoid_module_on_dependent_columns_agrees(seed):
    rows, labels = generate_dependent_columns(seed)
    estimator = LogisticRegression(alpha=1, **CONVERGED).fit(rows, labels)
    module = build_sigmoid_module(estimator)
    result = judge_model(module, rows, labels, model="logistic", alpha=1)
    assert result.verdict == "agree"
    assert result.coef == pytest.approx(estimator.coef_[0], abs=1e-5)
    assert judge_model(module, rows, labels, model="logistic", alpha=20).verdict == "disagree"


@pytest.mark.slow
def test_forward_is_checked_unless_predict_wraps_it():
    torch = pytest.importorskip("torch")

    class IndependentForward(torch.nn.Sequential):
        def forward(self, rows):
            return 1 - self.predict(rows)

        def predict(self, rows):
            return self[1](self[0](rows))

    class WrappedForward(torch.nn.Sequential):
        def forward(self, rows):
            return super().forward(rows / 2)

        def predict(self, rows):
            return self.forward(2 * rows)

    layers, options = build_sigmoid_module(CLASSIFIER), {"model": "logistic"}
    independent, wrapped = IndependentForward(*layers), WrappedForward(*layers)
    assert "forward(X)" in judge_model(independent, X, LABELS, **options).cause
    assert judge_model(independent.predict, X, LABELS, **options).verdict == "agree"
    assert judge_model(wrapped, X, LABELS, **options).verdict == "agree"
    assert judge_model(wrapped.forward, X, LABELS, **options).verdict == "disagree"
    assert "forward" not in vars(wrapped)


@pytest.mark.slow
def test_half_precision_and_training_mode_of_a_module():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 1)
    layer.weight.data, layer.bias.data = torch.tensor([[1.5, -2, 0.5]]), torch.tensor([4.0])
    target = 4 + X @ [1.5, -2, 0.5] + (y - REGRESSOR.predict(X))
    assert judge_model(copy.deepcopy(layer).bfloat16(), X, target).cause_kind == "predictions"
    network = torch.nn.Sequential(torch.nn.Dropout(0.01), layer)
    result = judge_model(network, X, target)
    assert (result.verdict, result.unjudged) == ("agree", ("predictions in training mode",))
    assert_rejected(lambda rows: network(torch.tensor(rows).float()), X, target)
    assert not judge_model(network.eval(), X, target).notes
