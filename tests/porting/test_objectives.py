import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model as lm
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import SVR, LinearSVC
from statsmodels.sandbox.regression.gmm import IV2SLS

from regbench import InputError, verify_model
from tests.support.judging import judge_model

pytestmark = pytest.mark.filterwarnings("ignore")

generator = np.random.default_rng(0)
X = generator.normal(size=(150, 3)) * [1, 2, 0.5] + [0, 1, 2]
DESIGN = sm.add_constant(X)
y = 3 + X @ [1, -0.5, 2] + generator.normal(size=len(X))
LABELS = generator.binomial(1, expit(X[:, 0] - 0.5 * X[:, 1] - 0.5))
COUNTS = generator.poisson(np.exp(0.5 + 0.3 * X[:, 0])).astype(float)
WEIGHTS = generator.uniform(1, 4, len(X))
NEWTON = {"solver": "newton-cholesky", "tol": 1e-13}


def parse_accepting_keywords(result):
    return eval(f"dict({re.search('pass (model=.*) to verify_model', result.cause)[1]})")


def build_glum(name="GeneralizedLinearRegressor", **parameters):
    return getattr(pytest.importorskip("glum"), name)(gradient_tol=1e-12, **parameters)


def build_skglm(name, *arguments):
    return getattr(pytest.importorskip("skglm"), name)(*arguments, tol=1e-13)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (lm.LinearRegression(fit_intercept=False), y),
        (lm.Ridge(), y),
        (lm.Ridge(0), y),
        (lm.Ridge(7, fit_intercept=False), y),
        (lm.RidgeCV([5, 50]), y),
        (lm.BayesianRidge(), y),
        (lm.Lasso(0.1, tol=1e-14), y),
        (lm.LassoCV(alphas=[0.1, 1], cv=2, tol=1e-14), y),
        (lm.ElasticNet(0.1, l1_ratio=0.3, tol=1e-14), y),
        (lm.ElasticNet(0.1, l1_ratio=0, tol=1e-14), y),
        (lm.ElasticNetCV(l1_ratio=[0.2, 0.9], alphas=[0.1, 1], cv=2, tol=1e-14), y),
        (lm.TweedieRegressor(alpha=0.1, **NEWTON), y),
        (lm.TweedieRegressor(power=1, alpha=0.1, **NEWTON), COUNTS),
        (lm.PoissonRegressor(alpha=0.1, **NEWTON), COUNTS),
        (lm.LogisticRegression(C=0.1, **NEWTON), LABELS),
        (lm.LogisticRegression(alpha=3, class_weight="balanced", **NEWTON), LABELS),
        (lm.LogisticRegression(alpha=3, class_weight={1: 4}, **NEWTON), LABELS),
        (lm.LogisticRegressionCV(alphas=[1.0], cv=2, **NEWTON), LABELS),
        (GridSearchCV(lm.LogisticRegression(**NEWTON), {"alpha": [1]}, cv=2), LABELS),
        (RandomizedSearchCV(lm.Ridge(), {"alpha": [3, 30]}, n_iter=2, cv=2), y),
    ],
    ids=lambda value: type(value).__name__,
)
def test_estimator_agrees_with_its_declared_objective(estimator, target, weights):
    estimator.fit(X, target, **({} if weights is None else {"sample_weight": weights}))
    assert judge_model(estimator, X, target, weights=weights).verdict == "agree"


@pytest.mark.parametrize(
    ("build_estimator", "target"),
    [
        (lambda: lm.Lars(), y),
        (lambda: lm.LassoLarsIC(), y),
        (lambda: lm.LassoLars(0.1), y),
        (lambda: FixedThresholdClassifier(lm.LogisticRegression(alpha=2, **NEWTON)), LABELS),
        (lambda: build_glum(), y),
        (lambda: build_glum(alpha=0.1, l1_ratio=0.4), y),
        (lambda: build_glum(alpha=[1, 0.1], alpha_search=True), y),
        (lambda: build_glum(alpha=0.1, family="poisson"), COUNTS),
        (lambda: build_glum("GeneralizedLinearRegressorCV", family="binomial", n_alphas=3), LABELS),
        pytest.param(lambda: build_skglm("Lasso", 0.1), y, marks=pytest.mark.slow),
        pytest.param(lambda: build_skglm("ElasticNet", 0.1), y, marks=pytest.mark.slow),
    ],
)
def test_other_estimators_agree_with_their_declared_objective(build_estimator, target):
    assert judge_model(build_estimator().fit(X, target), X, target).verdict == "agree"


@pytest.mark.slow
def test_skglm_datafit_and_penalty_are_read():
    skglm = pytest.importorskip("skglm")
    datafit, penalty = skglm.datafits.Quadratic(), skglm.penalties.L1_plus_L2(0.1, 0.3)
    model = skglm.GeneralizedLinearEstimator(datafit, penalty, skglm.solvers.AndersonCD(tol=1e-13))
    assert judge_model(model.fit(X, y), X, y).verdict == "agree"
    model.penalty = skglm.penalties.MCPenalty(0.1, 3)
    with pytest.raises(InputError, match="GeneralizedLinearEstimator has no reference"):
        verify_model(model, X, y)


def test_sgd_penalty_is_relative_to_the_row_count():
    model = lm.SGDRegressor(alpha=1, tol=None, max_iter=300, eta0=1e-3, random_state=0)
    results = verify_model(model.fit(X, y, sample_weight=WEIGHTS), X, y, weights=WEIGHTS)
    assert results.problems[0].objective == "ridge with alpha 150"


@pytest.mark.parametrize(
    ("estimator", "features", "target", "options", "expected_kinds"),
    [
        (lm.Ridge(10), X, y, {"model": "ols"}, ("shrunk",)),
        (lm.Ridge(10), X, y, {"model": "ridge"}, ("alpha-scaled",)),
        (lm.Ridge(10), X, y, {"alpha": 3}, ("alpha-scaled",)),
        (lm.Ridge(10), X, y, {"intercept": False}, ("other-model",)),
        (lm.LinearRegression(), X, y, {"model": "ridge"}, ("alpha-scaled",)),
        (lm.Lasso(0.1, tol=1e-14), X, y, {"model": "ridge"}, ("other-model",)),
        (lm.ElasticNet(0.1, l1_ratio=0.3, tol=1e-14), X, y, {"l1_ratio": 0.6}, ("other-model",)),
        (lm.LogisticRegression(**NEWTON), X, LABELS, {}, ("default-penalty",)),
        (lm.PoissonRegressor(**NEWTON), X, COUNTS, {}, ("default-penalty",)),
        (lm.PoissonRegressor(**NEWTON), X, COUNTS, {"alpha": 1}, ("default-penalty",)),
        (lm.TweedieRegressor(**NEWTON), X, y, {}, ("default-penalty",)),
        (lm.Ridge(fit_intercept=False), X, y, {"alpha": 1}, ("intercept-missing",)),
        (lm.Ridge(fit_intercept=False), DESIGN, y, {"alpha": 1}, ("intercept-penalised",)),
        (
            lm.LogisticRegression(fit_intercept=False, **NEWTON),
            DESIGN,
            LABELS,
            {},
            ("default-penalty", "intercept-penalised"),
        ),
        (
            GridSearchCV(lm.LogisticRegression(**NEWTON), {"max_iter": [50]}, cv=2),
            X,
            LABELS,
            {},
            ("default-penalty",),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_declared_difference_gives_keywords_that_pass(
    estimator, features, target, options, expected_kinds
):
    result = judge_model(estimator.fit(features, target), features, target, **options)
    assert (result.verdict, result.cause_kinds) == ("disagree", expected_kinds)
    keywords = parse_accepting_keywords(result)
    assert judge_model(estimator, features, target, **keywords).verdict == "agree"


def test_declared_difference_gives_parameters_that_pass():
    model = lm.PoissonRegressor(alpha=2, **NEWTON).fit(X, COUNTS)
    cause = judge_model(model, X, COUNTS, alpha=2).cause
    model.set_params(**eval(f"dict({re.search(r'refit it with (\S+)\. ', cause)[1]})"))
    assert judge_model(model.fit(X, COUNTS), X, COUNTS, alpha=2).verdict == "agree"


def test_small_declared_difference_is_not_close():
    result = judge_model(lm.Ridge(0.01).fit(X, y), X, y, model="ols")
    assert (result.verdict, result.cause_kinds) == ("disagree", ("shrunk",))


@pytest.mark.parametrize(("alpha", "options"), [(1e-9, {"alpha": 0}), (10 / 3, {"alpha": 3.33333})])
def test_difference_without_effect_is_not_the_cause(alpha, options):
    model = lm.LogisticRegression(alpha=alpha).fit(X, LABELS)
    assert judge_model(model, X, LABELS, **options).verdict == "close"


def test_declared_difference_does_not_hide_another_fault():
    model = lm.LogisticRegression(max_iter=1).fit(X, LABELS)
    assert judge_model(model, X, LABELS).cause_kinds == ("default-penalty", "not-converged")


def test_default_penalty_on_separated_classes_names_the_keywords():
    labels = X[:, 0] > 0
    with pytest.raises(InputError, match=r"pass model='logistic', alpha=1\.0 to verify_model"):
        verify_model(lm.LogisticRegression().fit(X, labels), X, labels)


def test_liblinear_declares_a_penalized_intercept():
    model = lm.LogisticRegression(solver="liblinear").fit(X, LABELS)
    assert judge_model(model, X, LABELS, alpha=1).cause_kinds == ("intercept-penalised",)


def test_omitted_constant_in_statsmodels_is_a_finding():
    result = judge_model(sm.OLS(y, X).fit(), X, y)
    assert result.cause_kinds == ("intercept-missing",)
    keywords = parse_accepting_keywords(result)
    assert judge_model(sm.OLS(y, X).fit(), X, y, **keywords).verdict == "agree"


def test_constant_column_is_an_intercept():
    model = lm.LinearRegression(fit_intercept=False).fit(DESIGN, y)
    assert judge_model(model, DESIGN, y, model="ols").verdict == "agree"
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    assert judge_model(model.fit(sm.add_constant(frame), y), frame, y).verdict == "agree"


def test_class_weights_follow_the_labels_and_are_applied_once():
    labels = np.where(LABELS, "Yes", "no")  # scikit-learn's positive class is "no"
    model = lm.LogisticRegression(alpha=2, class_weight={"Yes": 5}, **NEWTON).fit(X, labels)
    assert judge_model(model, X, labels).verdict == "agree"
    assert judge_model(model, X, labels, weights=1.0 + 4 * LABELS).verdict == "agree"


@pytest.mark.parametrize(
    "model",
    [
        sm.WLS(COUNTS, DESIGN, WEIGHTS),
        sm.WLS(COUNTS, DESIGN, WEIGHTS * LABELS),
        sm.GLM(COUNTS, DESIGN, sm.families.Poisson(), var_weights=WEIGHTS),
        sm.GLM(COUNTS, DESIGN, sm.families.Poisson(), exposure=WEIGHTS, offset=X[:, 0] ** 2 / 9),
        sm.Poisson(COUNTS, DESIGN, exposure=np.full(len(X), 2.0)),
    ],
)
def test_statsmodels_weights_and_offsets_are_adopted(model):
    result = model.fit(**({} if isinstance(model, sm.WLS) else {"tol": 1e-13}))
    assert judge_model(result, X, COUNTS).verdict == "agree"
    for rows in (slice(None, None, -1), slice(100)):
        with pytest.raises(InputError, match="150 rows of the fit in their order"):
            verify_model(result, X[rows], COUNTS[rows])


@pytest.mark.parametrize(
    "formula", ["np.log(price) ~ np.log(area) + region", "price ~ 0 + area", "area ~ age * garden"]
)
def test_formula_is_adopted(houses, formula):
    result = smf.ols(formula, houses).fit()
    assert judge_model(result, houses).verdict == "agree"
    assert judge_model(result, houses, result.model.endog).verdict == "agree"
    assert judge_model(result, houses, result.model.endog[::-1]).verdict == "disagree"


def test_penalized_estimator_is_judged_in_its_own_coding(houses):
    features = houses[["area", "region"]].astype({"region": "category"})
    ridge = lm.Ridge(10).fit(pd.get_dummies(features), houses.price)
    assert judge_model(ridge, features, houses.price).verdict == "agree"
    model = build_glum(alpha=0.1).fit(features, houses.price)
    assert judge_model(model, features, houses.price).verdict == "agree"


def test_deleted_weights_must_be_given():
    result = sm.WLS(y, DESIGN, WEIGHTS).fit()
    result.remove_data()
    with pytest.raises(InputError, match="deleted its weights"):
        verify_model(result, X, y)
    assert judge_model(result, X, y, weights=WEIGHTS).verdict == "agree"


def test_method_of_a_pipeline_has_its_objective():
    model = make_pipeline(StandardScaler(), lm.LogisticRegression(alpha=9, **NEWTON)).fit(X, LABELS)
    assert judge_model(model.predict_proba, X, LABELS).verdict == "agree"


def test_unrecorded_penalty_must_be_named():
    result = sm.OLS(y, DESIGN).fit_regularized(alpha=np.array([0, 1, 1, 1]) / len(y), L1_wt=0)
    with pytest.raises(InputError, match=r"does not declare its objective.*`alpha`"):
        verify_model(result, X, y)
    assert judge_model(result, X, y, model="ridge", alpha=1).verdict == "agree"


@pytest.mark.parametrize(
    ("build_model", "target"),
    [
        (lambda: lm.LogisticRegression(alpha=2, max_iter=2).fit(X, LABELS), LABELS),
        (lambda: lm.Lasso(0.01, max_iter=1).fit(X + 3 * X[:, :1], y), y),
        (lambda: sm.Logit(LABELS, DESIGN).fit(method="bfgs", maxiter=2, disp=0), LABELS),
        (lambda: sm.GLM(COUNTS, DESIGN, sm.families.Poisson()).fit(maxiter=1), COUNTS),
    ],
)
def test_iteration_limit_is_the_cause(build_model, target):
    features = X + 3 * X[:, :1] if target is y else X
    assert judge_model(build_model(), features, target, rtol=1e-8).cause_kind == "not-converged"


def test_pipeline_is_judged_on_its_transformed_columns(houses):
    frame = houses.assign(age=houses.age.mask(houses.index % 9 == 0), w=np.linspace(1, 2, 90))
    frame.index = frame.index[::-1]
    numeric = make_pipeline(SimpleImputer(), StandardScaler(), PolynomialFeatures())
    columns = make_column_transformer((numeric, ["area", "age"]), (OneHotEncoder(), ["region"]))
    model = make_pipeline(columns, lm.Ridge(10))
    model.fit(frame[["area", "age", "region"]], frame.price, ridge__sample_weight=frame.w)
    results = verify_model(model, frame, "price", weights="w")
    ((problem, result),) = results
    assert (result.verdict, result.unjudged) == ("agree", ())
    assert "onehotencoder__region_south" in problem.terms
    assert "ridge with alpha 10, on the pipeline's 9 transformed" in problem.objective
    assert judge_model(model, frame, "price").verdict == "disagree"


@pytest.mark.parametrize("features", [X, pd.DataFrame(X, columns=["a", "b", "c"])], ids=type)
def test_whole_pipelines_predictions_are_checked(features):
    class ClippedPipeline(Pipeline):
        def predict(self, rows):
            return np.minimum(super().predict(rows), 8)

    steps = [("scale", StandardScaler()), ("ridge", lm.Ridge())]
    search = GridSearchCV(Pipeline(steps), {"ridge__alpha": [3, 30]}, cv=2).fit(features, y)
    result = judge_model(search, features, y)
    assert (result.verdict, result.unjudged) == ("agree", ())
    clipped = ClippedPipeline(steps).fit(features, y)
    assert judge_model(clipped, features, y).cause_kind == "predictions"


def build_spark_model():
    namespace = {"__module__": "pyspark.ml.regression", "__init__": lambda self: None}
    return type("LinearRegressionModel", (), namespace)()


LOG_BINOMIAL = sm.families.Binomial(sm.families.links.Log())


@pytest.mark.parametrize(
    ("build_model", "expected_text"),
    [
        (lambda: sm.QuantReg(y, DESIGN).fit(), "QuantReg"),
        (lambda: sm.OLS(X, DESIGN).fit(), "several targets"),
        (lambda: sm.RLM(y, DESIGN).fit(), "RLM"),
        (lambda: sm.GLS(y, DESIGN, WEIGHTS).fit(), "GLS"),
        (lambda: IV2SLS(y, DESIGN, DESIGN**3).fit(), "IV2SLS"),
        (lambda: sm.MixedLM(y, DESIGN, np.arange(150) % 5).fit(), "MixedLM"),
        (lambda: sm.GEE(y, DESIGN, np.arange(150) % 5).fit(), "GEE"),
        (lambda: sm.GLM(LABELS, DESIGN[:, :1], LOG_BINOMIAL).fit(), "binomial and link log"),
        (lambda: sm.GLM(y, DESIGN).fit_constrained("x1 = 0"), "fit_constrained"),
        (lambda: lm.HuberRegressor().fit(X, y), "HuberRegressor"),
        (lambda: lm.QuantileRegressor().fit(X, y), "QuantileRegressor"),
        (lambda: lm.RidgeClassifier().fit(X, LABELS), "RidgeClassifier"),
        (lambda: lm.SGDClassifier(random_state=0).fit(X, LABELS), "loss=hinge"),
        (lambda: lm.Lasso(positive=True).fit(X, y), "positive=True"),
        (lambda: lm.LogisticRegression().fit(X, np.arange(150) % 3), "multinomial"),
        (lambda: lm.TweedieRegressor(power=2.5).fit(X, COUNTS + 1), "tweedie"),
        (lambda: lm.Ridge().fit(X, X), "several targets"),
        (lambda: make_pipeline(StandardScaler(), SVR(kernel="linear")).fit(X, y), "SVR"),
        (lambda: LinearSVC().fit(X, LABELS), "LinearSVC"),
        (lambda: PLSRegression(1).fit(X, y), "PLSRegression"),
        (lambda: build_glum(lower_bounds=np.zeros(3)).fit(X, y), "lower_bounds"),
        (build_spark_model, "LinearRegressionModel"),
    ],
)
def test_objective_without_a_reference_is_refused_by_name(build_model, expected_text):
    with pytest.raises(InputError, match=f"{expected_text}.*regbench.compare_models"):
        verify_model(build_model(), X, y)


IS_FITTED = ~np.isin(np.arange(len(X)), [40, 97])
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y, label=LABELS, g=list("pqr") * 50)


@pytest.mark.parametrize("estimator", [lm.LinearRegression(), lm.Ridge(), lm.RidgeCV()], ids=repr)
def test_direct_solver_on_other_data_is_not_close(estimator):
    result = judge_model(estimator.fit(X, y, 1 + WEIGHTS / 50), X, y)
    assert (result.verdict, result.cause_kind) == ("disagree", "unknown")
    assert "sample_weight" in result.notes[-1]


def test_rounding_of_a_direct_solver_passes():
    longley = sm.datasets.longley.load()
    estimator = lm.RidgeCV().fit(longley.exog, longley.endog)
    assert verify_model(estimator, longley.exog, longley.endog).exit_status == 0


@pytest.mark.parametrize(("build", "target"), [(smf.ols, "y"), (smf.logit, "label")])
def test_statsmodels_result_on_other_rows_states_its_row_count(build, target):
    result = judge_model(build(f"{target} ~ a + b", TABLE[IS_FITTED]).fit(), TABLE)
    assert (result.verdict, result.cause_kind) == ("disagree", "rows-missing")
    assert "fitted to 148 rows" in result.cause


@pytest.mark.parametrize(
    "formula", ["y ~ a + C(g, Sum)", "np.exp(y / 9) ~ bs(a, df=4) + center(b)"]
)
def test_formula_that_only_statsmodels_parses_is_judged_on_its_columns(formula):
    table = TABLE.assign(a=TABLE.a.where(IS_FITTED) if "Sum" in formula else TABLE.a)
    assert judge_model(smf.ols(formula, table).fit(), table).verdict == "agree"
    other_fit = smf.ols(formula, table.assign(y=y[::-1])).fit()
    assert judge_model(other_fit, table).verdict == "disagree"


def test_rare_words_of_a_pipeline_are_not_reported():
    notes = [f"{'garden' if index % 3 else 'garage'} owner{index}" for index in range(len(y))]
    pipeline = make_pipeline(CountVectorizer(), lm.Ridge(tol=1e-12)).fit(notes, y)
    results = verify_model(pipeline, notes, y)
    assert results.exit_status == 0
    assert "garden" in results.problems[0].terms
    assert "owner" not in repr(results.problems)


def test_sgd_balances_row_counts_and_reports_no_limit_without_tol():
    weights = WEIGHTS * (1 + 3 * LABELS) / 6
    options = {"alpha": 0.05, "tol": None, "max_iter": 2000, "random_state": 0}
    model = lm.SGDClassifier("log_loss", class_weight="balanced", **options)
    model.fit(X - X.mean(axis=0), LABELS, sample_weight=weights)
    assert judge_model(model, X - X.mean(axis=0), LABELS, weights=weights).verdict == "close"
    unweighted = judge_model(model, X - X.mean(axis=0), LABELS)
    assert unweighted.verdict == "disagree"
    assert "reported" not in unweighted.cause
    assert "sample_weight" in " ".join(unweighted.notes)


def test_pipeline_inside_a_threshold_classifier_is_split():
    pipeline = make_pipeline(StandardScaler(), lm.LogisticRegression(alpha=30, **NEWTON))
    model = FixedThresholdClassifier(pipeline, threshold=0.3).fit(X, LABELS)
    assert judge_model(model, X, LABELS).verdict == "agree"


@pytest.mark.parametrize("form", ["array", "sparse", "series", "column", "categorical"])
def test_classifier_with_labels_1_and_2(form):
    frame = pd.DataFrame(X, columns=list("abc")).assign(label=1 + LABELS)
    rows = {"array": X, "sparse": sparse.csr_array(X)}.get(form, frame[list("abc")])
    classifier = lm.LogisticRegression(alpha=30, **NEWTON)
    model = make_pipeline(StandardScaler(with_mean=False), classifier).fit(rows, frame.label)
    arguments = (rows, frame.label if hasattr(rows, "columns") else 1 + LABELS)
    arguments = (frame, "label") if form == "column" else arguments
    options = {"categorical": "label"} if form == "categorical" else {}
    assert judge_model(model, *arguments, **options).verdict == "agree"
    classifier.coef_ *= -1
    assert judge_model(model, *arguments, **options).verdict == "disagree"


@pytest.mark.parametrize("seed", [4, 5, 8])
def test_rounded_ridge_is_not_an_elastic_net(seed):
    rng = np.random.default_rng(seed)
    columns = rng.normal(40, 14, 1000), rng.normal(30, 6, 1000), rng.random((1000, 4)) < 0.3
    rows = np.column_stack(columns)
    labels = rng.binomial(1, expit((rows[:, 0] - 40) / 10 + 5 * rows[:, 2] - 2))
    model = make_pipeline(StandardScaler(), lm.LogisticRegression(**NEWTON)).fit(rows, labels)
    coef = np.float32(model[1].coef_[0] / model[0].scale_)
    pair = np.float32(model[1].intercept_[0] - coef @ model[0].mean_), coef
    result = judge_model(pair, rows, labels, model="logistic")
    assert result.cause_kinds == ("default-penalty", "units")


def test_row_counts_of_a_cause_name_the_separated_rows():
    rows = np.column_stack([X, (np.arange(len(X)) < 40) & (LABELS == 1)])
    options = {"alpha": 0, "class_weight": {1: 3}, **NEWTON}
    model = lm.LogisticRegression(**options).fit(rows, LABELS)
    result = judge_model((model.intercept_[0], model.coef_[0]), rows, LABELS, model="logistic")
    assert result.cause_kind == "weights-added"
    assert f"exclude the {rows[:, 3].sum():.0f} separated" in result.cause


def test_chance_digits_in_float32_are_not_other_units():
    rows = X[:, :1] + 3e-8 * (X[:, 1:] - X[:, 1:].mean(axis=0)) * [0, 1]
    pair = np.float32(1), np.float32([3.25, 5])
    result = judge_model(pair, rows, 1 + rows @ [2, 5])
    assert result.verdict == "disagree"
    assert "other units" not in result.cause


@pytest.mark.parametrize("classes", [[-9, 1], ["1", "2"]])
def test_other_pairs_of_labels(classes):
    labels = np.array(classes)[LABELS]
    assert (
        judge_model(lm.LogisticRegression(alpha=2, **NEWTON).fit(X, labels), X, labels).verdict
        == "agree"
    )
