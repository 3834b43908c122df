"""The diagnosis takes each family's loss from the reference, and its target range from `Family`."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import TweedieRegressor

from regbench import families
from regbench.datasets.suites.glm import SUITE
from regbench.evaluation.diagnosis import diagnose_glm_fit, losses
from regbench.evaluation.diagnosis.probe import build_probe_problem, run_probe
from regbench.evaluation.diagnosis.remedies import get_convergence_remedy
from regbench.evaluation.rounding import PrintedRounding
from regbench.families import LOGISTIC, Interval, UnknownFamilyError
from regbench.inputs.request import Request
from regbench.protocol import MODEL_PRESETS, Fit, Model, ModelPreset
from regbench.reference.glm import solve_glm_reference
from tests.support import judging
from tests.support.diagnosis import judge_fit, solve_problem
from tests.support.factories import make_problem
from tests.support.family_problems import GLM_MODELS, make_family_problem
from tests.support.judging import get_exact_fit

LABELS = np.array([0.0, 1.0])


def test_unknown_family_raises(unknown_model):
    fit = solve_problem(make_problem())
    problem = replace(make_problem(), model=unknown_model)
    with pytest.raises(UnknownFamilyError, match="wald"):
        diagnose_glm_fit(replace(fit, intercept=0.5), problem, fit, "float64")
    with pytest.raises(UnknownFamilyError, match="wald"):
        solve_problem(problem)


def test_probe_target_is_in_the_range_of_a_new_family(unknown_model, monkeypatch):
    family = replace(unknown_model.family, target_range=Interval(1e-300, np.inf, "positive"))
    monkeypatch.setitem(MODEL_PRESETS, "wald", ModelPreset(family, unknown_model.penalty))
    build_probe_problem(replace(make_problem(), model=unknown_model), 8).check_target_range()


@pytest.mark.parametrize(("y", "expected_count"), [(LABELS, 3), (LABELS + 1, 3), (-LABELS, 1)])
def test_relinked_models_accept_the_target(y, expected_count):
    assert len(list(losses.iter_relinked_models(y))) == expected_count


def test_new_family_replaces_the_relinked_model_with_its_name_and_link(monkeypatch):
    label = "a binomial model with a log link"
    assert label in dict(losses.iter_relinked_models(LABELS))
    monkeypatch.setattr(families, "FAMILIES", (*families.FAMILIES, replace(LOGISTIC, link="log")))
    assert label not in dict(losses.iter_relinked_models(LABELS))


@pytest.mark.parametrize(
    "family", [model.family for model in GLM_MODELS.values()], ids=list(GLM_MODELS)
)
def test_family_loss_has_the_curvature_of_its_derivative(family):
    generator, step = np.random.default_rng(0), 1e-5
    eta, y = generator.uniform(0.2, 2, 50), generator.uniform(size=50)
    loss = losses.get_family_loss(family)
    difference = (loss(eta + step, y)[0] - loss(eta - step, y)[0]) / (2 * step)
    np.testing.assert_allclose(loss(eta, y)[1], difference, rtol=1e-7)


NEGATIVE_BINOMIAL = Model("negative-binomial")


def with_theta(theta):
    return replace(NEGATIVE_BINOMIAL, theta=theta)


def judge_other_model(problem, model, **changes):
    """Judge the exact fit of `model` as an answer to `problem`."""
    return judge_fit(problem, get_exact_fit(replace(problem, model=model, **changes)))


@pytest.mark.parametrize(
    ("requested", "actual", "expected_text"),
    [
        (Model("logistic"), Model("probit"), "The model is probit regression."),
        (Model("probit"), Model("cloglog"), "The model is complementary log-log regression."),
        (Model("cloglog"), Model("logistic"), "The model is logistic regression."),
        (Model("gamma"), Model("gamma", link="inverse"), "with the inverse link. Fit gamma"),
        (Model("gamma", link="inverse"), Model("gamma"), "The model is gamma regression."),
        (Model("gamma"), Model("tweedie", power=1.7), "Tweedie regression with power 1.7."),
        (Model("tweedie"), Model("poisson"), "The model is Poisson regression."),
        (Model("tweedie"), Model("tweedie", power=1.2), "power = 1.2, in place of 1.5"),
        (NEGATIVE_BINOMIAL, Model("poisson"), "The model is Poisson regression."),
        (NEGATIVE_BINOMIAL, with_theta(1.0), "the usual default. Estimate"),
        (with_theta(4.0), with_theta(0.25), "1 / theta"),
        (with_theta(4.0), with_theta(7.0), "theta = 7,"),
        (Model("probit", 5.0, 1.0), Model("logistic", 5.0, 1.0), "The model is logistic"),
    ],
)
def test_other_family_link_or_parameter_is_named(requested, actual, expected_text):
    result = judge_other_model(make_family_problem(requested), actual)
    assert result.cause_kinds == ("other-model",)
    assert expected_text in result.cause
    assert "reproduces the answer" in result.cause


def test_nearly_exact_theta_is_an_unconverged_estimate():
    problem = make_family_problem(NEGATIVE_BINOMIAL)
    theta = 1.002 * solve_glm_reference(problem).problem.model.estimated_theta
    assert judge_other_model(problem, with_theta(theta)).cause_kinds == ("not-converged",)


@pytest.mark.parametrize("name", GLM_MODELS)
def test_random_error_has_no_cause(name):
    problem = make_family_problem(GLM_MODELS[name])
    exact = get_exact_fit(problem)
    factors = 1 + 0.01 * np.random.default_rng(1).normal(size=len(exact.coef))
    assert judge_fit(problem, Fit(exact.intercept, exact.coef * factors)).cause_kind == "unknown"


@pytest.mark.parametrize(
    "model", [Model("ridge", 30.0), Model("lasso", 0.05, 1.0), Model("gamma", 5.0, 0.5)]
)
@pytest.mark.parametrize(
    ("is_requested", "expected_text"),
    [(True, "the unstandardised columns"), (False, "pass --standardize")],
)
def test_wrong_column_scales_are_named(model, is_requested, expected_text):
    problem = make_family_problem(replace(model, standardize=is_requested))
    result = judge_other_model(problem, replace(model, standardize=not is_requested))
    assert result.cause_kinds == ("units",)
    assert expected_text in result.cause


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("kind", "l1_ratio"), [("ridge", 0.0), ("elastic-net", 0.5)])
def test_glmnet_l2_term_is_named(kind, l1_ratio, standardize):
    problem = make_family_problem(Model(kind, 0.1, l1_ratio, standardize=standardize))
    problem = replace(problem, y=5 * problem.y)
    l1, l2 = 0.1 * l1_ratio, 0.1 * (1 - l1_ratio) / problem.y.std()
    actual = Model("elastic-net", l1 + l2, l1 / (l1 + l2), standardize=standardize)
    result = judge_other_model(problem, actual)
    assert result.cause_kinds == ("alpha-scaled",)
    assert "as glmnet does" in result.cause


def test_l1_penalty_of_a_glm_is_given_as_options():
    problem = make_family_problem(Model("probit"))
    result = judge_other_model(problem, Model("probit", 3.0, 1.0))
    assert "pass --model probit --alpha 3.0 --l1-ratio 1.0" in result.cause


@pytest.mark.parametrize("model", [Model(), Model("lasso", 0.05, 1.0), Model("tweedie")])
def test_ignored_offset_is_named(model):
    problem = make_family_problem(model, has_offset=True)
    result = judge_other_model(problem, model, offset=None)
    assert result.cause_kinds == ("offset-ignored",)
    assert "The offset was omitted" in result.cause


def test_other_faults_are_found_beside_a_least_squares_offset():
    problem = make_family_problem(Model(), has_offset=True)
    assert judge_other_model(problem, Model("ridge", 40.0)).cause_kinds == ("shrunk",)


@pytest.mark.parametrize("model", [*GLM_MODELS.values(), NEGATIVE_BINOMIAL])
def test_exact_solver_is_correct_on_the_probe(model):
    assert run_probe(make_family_problem(model), "float64", get_exact_fit).is_correct


def test_model_that_is_not_simulated_is_not_called_a_similar_one():
    """With little noise, every family with a log link is within 0.5% of the inverse Gaussian."""
    problem = make_family_problem(Model("gamma", link="inverse"))
    noise = 1 + 0.01 * np.random.default_rng(0).normal(size=len(problem.y))
    problem = replace(problem, y=np.exp(1 + problem.X @ [0.3, 0.1, -0.5, 0.2]) * noise)
    estimator = TweedieRegressor(power=3, alpha=0, solver="newton-cholesky", tol=1e-12)
    estimator.fit(problem.X, problem.y)
    assert judge_fit(problem, Fit(estimator.intercept_, estimator.coef_)).cause_kind == "unknown"


def test_print_rounding_does_not_favour_a_fitted_parameter():
    problem = make_family_problem(Model("logistic"))
    problem = replace(problem, X=problem.X * [300, 1, 1, 1] + [600, 0, 0, 0])
    exact = get_exact_fit(problem)
    fit = Fit(-round(exact.intercept, 6), -exact.coef.round(6), estimator="sas.LOGISTIC")
    rounding = PrintedRounding(np.full(5, 5e-7))
    result = judging.judge_fit(problem, fit, rounding=rounding, diagnose=True)
    assert result.cause_kinds == ("labels-flipped",)
    assert "SAS models the lower level" in result.cause


@pytest.mark.filterwarnings("ignore:The InversePower link")
@pytest.mark.parametrize(
    ("name", "family", "expected"),
    [
        ("probit-outlier", sm.families.Binomial(sm.families.links.Probit()), "clipped at 2e-16"),
        ("gamma-inverse-boundary", None, "a negative mean on 1 row"),
    ],
)
def test_statsmodels_at_the_bounds_of_the_mean(name, family, expected):
    problem = replace(SUITE[name].load(Request().selection), model=SUITE[name].model)
    model = sm.GLM(problem.y, sm.add_constant(problem.X), family or sm.families.Gamma())
    parameters = model.fit(tol_criterion="params", tol=1e-12).params
    result = judge_fit(problem, Fit(parameters[0], parameters[1:]))
    assert result.cause_kinds == ("other-loss",)
    assert expected in result.cause


def test_a_wrong_theta_is_not_negligible():
    problem = make_family_problem(Model("negative-binomial"))
    theta = 1.1 * solve_glm_reference(problem).problem.model.estimated_theta
    fit = get_exact_fit(replace(problem, model=Model("negative-binomial", theta=theta)))
    result = judge_fit(problem, fit)
    assert result.max_stderr_distance < 0.1
    assert (result.cause_kind, result.negligible) == ("other-model", False)


@pytest.mark.parametrize(
    ("estimator", "parameters", "expected_text"),
    [
        ("sklearn.LogisticRegression", {"l1_ratio": 1, "solver": "saga"}, "Pass tol=1e-12"),
        ("statsmodels.Logit.fit_regularized", {}, "Pass acc=1e-12"),
    ],
)
def test_remedy_for_an_l1_glm_has_arguments_that_it_takes(estimator, parameters, expected_text):
    fit = Fit(0.0, np.zeros(1), estimator=estimator, parameters=parameters)
    assert get_convergence_remedy(fit, "float64").startswith(expected_text)


@pytest.mark.parametrize(
    ("parameters", "dtype", "needs_standardizing"),
    [
        ({}, "float64", False),
        ({}, "float32", True),
        ({"solver": "newton-cholesky", "tol": 1e-12}, "float64", True),
    ],
)
def test_remedy_covers_a_hessian_that_cannot_be_factorized(parameters, dtype, needs_standardizing):
    fit = Fit(0.0, np.zeros(1), estimator="sklearn.PoissonRegressor", parameters=parameters)
    assert ("standardise" in get_convergence_remedy(fit, dtype)) == needs_standardizing
