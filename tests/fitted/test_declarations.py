import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import ElasticNetCV, Lasso, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from regbench.execution.problem_description import build_term_structure
from regbench.families import UnknownFamilyError
from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.extraction import extract_fit
from regbench.fitted.identification import identify_estimator
from regbench.fitted.objectives import read_declaration
from regbench.fitted.prediction_methods import ExtractionContext
from regbench.penalties import Penalty
from regbench.porting.problems import resolve_model_kind
from tests.support.factories import make_problem

PROBLEM = make_problem()
X, y = PROBLEM.X, PROBLEM.y
COUNTS = np.random.default_rng(0).poisson(2, len(y))


class RidgeSubclass(Ridge):
    pass


@pytest.mark.parametrize(
    ("build_model", "expected_name", "expected_parameters"),
    [
        (lambda: Lasso(alpha=1, positive=True), "sklearn.Lasso", {"positive": True}),
        (lambda: RidgeSubclass(alpha=np.float32(2)), "sklearn.Ridge", {"alpha": 2.0}),
        (
            lambda: make_pipeline(StandardScaler(), LogisticRegression(class_weight={0: 2})),
            "sklearn.LogisticRegression",
            {"class_weight": "dict"},
        ),
        (lambda: sm.OLS(y, X).fit(), "statsmodels.OLS", {}),
        (lambda: sm.OLS(y, X).fit_regularized(refit=True), "statsmodels.OLS.fit_regularized", {}),
        (lambda: sm.GLM(y, X).fit(), "statsmodels.GLM", {}),
        (lambda: sm.Poisson(COUNTS, X).fit(), "statsmodels.Poisson", {}),
        (
            lambda: sm.Poisson(COUNTS, X).fit(method="bfgs"),
            "statsmodels.Poisson",
            {"method": "bfgs"},
        ),
        (
            lambda: sm.Poisson(COUNTS, X).fit_regularized(),
            "statsmodels.Poisson.fit_regularized",
            {},
        ),
        (
            lambda: pytest.importorskip("glum").GeneralizedLinearRegressor(family="poisson"),
            "glum.GeneralizedLinearRegressor",
            {"family": "poisson"},
        ),
        (lambda: (0.0, X[0]), "", {}),
    ],
)
def test_estimator_is_identified(build_model, expected_name, expected_parameters):
    name, parameters = identify_estimator(build_model())
    assert (name, parameters) == (expected_name, expected_parameters)
    assert list(map(type, parameters.values())) == list(map(type, expected_parameters.values()))


def test_cross_validated_estimator_declares_the_selected_penalty():
    model = ElasticNetCV(l1_ratio=[0.2, 0.9], alphas=[0.1, 1], cv=2).fit(X, y)
    assert read_declaration(model).penalty == Penalty(model.alpha_, model.l1_ratio_, False)


def test_link_without_a_preset_is_resolved_to_its_family():
    assert resolve_model_kind(ModelDeclaration("gamma", "inverse"), None) == "gamma"


def test_mean_of_an_unknown_link_is_not_interpreted(unknown_model):
    context = ExtractionContext(X, build_term_structure(PROBLEM), unknown_model.family, "nonrobust")
    with pytest.raises(UnknownFamilyError):
        extract_fit(lambda rows: np.exp(rows[:, 0]), context)
