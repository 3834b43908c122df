from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import regbench

_RNG = np.random.default_rng(0)
X = _RNG.normal(size=(200, 3)).astype("float32")
TARGET = 1 + X @ [1.0, -2.0, 0.5] + _RNG.normal(size=200)
LABELS = (TARGET + 2 * _RNG.normal(size=200) > 1).astype(int)
REGRESSOR = regbench.fit_linear_model(X.astype(float), TARGET)
CLASSIFIER = regbench.fit_linear_model(X.astype(float), LABELS, loss="logistic")


class Session:
    """The interface of `InferenceSession`. `outputs` maps a name to its type and its function."""

    def __init__(self, outputs, batch_size=None):
        self.outputs, self.batch_size = outputs, batch_size

    def get_inputs(self):
        return [SimpleNamespace(name="input", type="tensor(float)", shape=[self.batch_size, 3])]

    def get_outputs(self):
        return [SimpleNamespace(name=k, type=v[0]) for k, v in self.outputs.items()]

    def run(self, names, feed):
        assert feed["input"].dtype == "float32"
        assert self.batch_size in (None, len(feed["input"]))
        return [self.outputs[name][1](feed["input"]) for name in names]


def get_result(model, /, *data, **options):
    ((_, result),) = regbench.verify_model(model, *data, **options)
    return result


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "agree"), (1.5, "disagree")])
def test_regressor_session(batch_size, factor, verdict):
    def predict(rows):
        return (factor * REGRESSOR.predict(rows)).astype("float32")[:, None]

    result = get_result(Session({"variable": ("tensor(float)", predict)}, batch_size), X, TARGET)
    assert (result.verdict, result.dtype) == (verdict, "float32")


@pytest.mark.parametrize(
    ("classes", "verdict", "unjudged"),
    [((0, 1), "agree", ()), ((1, 0), "disagree", ()), ((1, 2), "agree", ("label(X)",))],
)
def test_classifier_session_has_its_labels_checked(classes, verdict, unjudged):
    def predict_labels(rows):
        return np.take(classes, CLASSIFIER.predict(rows) > 0.5)

    def predict_probabilities(rows):
        return [{0: 1 - value, 1: value} for value in CLASSIFIER.predict(rows)]

    outputs = {
        "label": ("tensor(int64)", predict_labels),
        "probabilities": ("seq(map(int64,tensor(float)))", predict_probabilities),
    }
    result = get_result(Session(outputs), X, LABELS)
    assert (result.verdict, result.unjudged) == (verdict, unjudged)


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize("zipmap", [None, False, True])
@pytest.mark.filterwarnings("ignore")
def test_sessions_converted_from_scikit_learn_agree(zipmap, as_frame):
    onnxruntime, skl2onnx = map(pytest.importorskip, ("onnxruntime", "skl2onnx"))
    rows = pd.DataFrame(X, columns=["a", "b", "c"]) if as_frame else X
    model, y, options = LinearRegression(), TARGET, {}
    if zipmap is not None:
        model, y = LogisticRegression(solver="newton-cholesky"), LABELS
        options = {"model": "logistic", "alpha": 1}
    model.fit(rows, y)
    if as_frame:  # only a ColumnTransformer converts to one input for each column
        selector = make_column_transformer(("passthrough", list(rows)))
        model = make_pipeline(selector, model).fit(rows, y)
    settings = None if zipmap is None else {"zipmap": zipmap}
    graph = skl2onnx.to_onnx(model, rows[:1], options=settings).SerializeToString()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    result = get_result(session, rows, y, **options)
    assert (result.verdict, result.unjudged) == ("agree", ())


def test_result_of_fit_linear_model_is_a_model():
    assert get_result(REGRESSOR, X.astype(float), TARGET).verdict == "agree"
    assert get_result(REGRESSOR, X.astype(float), 2 * TARGET).verdict == "disagree"
    assert get_result(CLASSIFIER, X.astype(float), LABELS, model="logistic").verdict == "agree"
    assert CLASSIFIER.model.kind == "logistic"
    expected = expit(CLASSIFIER.intercept + X @ CLASSIFIER.coef + 1)
    assert CLASSIFIER.predict(X, offset=1) == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
@pytest.mark.parametrize("options", [{}, {"alpha": 30.0}, {"fit_intercept": False}])
def test_result_of_fit_linear_model_declares_its_objective(loss, options):
    model = regbench.fit_linear_model(X, LABELS, loss=loss, **options)
    assert get_result(model, X, LABELS).verdict == "agree"
