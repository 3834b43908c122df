"""Fitted models and unfitted estimators of each GLM family and penalty."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import ndtr
from sklearn import linear_model as lm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from regbench import InputError, compare, compare_models, fit_linear_model, verify_model
from regbench.protocol import Model, Task, Unsupported
from regbench.worker.adapters import build_backend

pytestmark = pytest.mark.filterwarnings("ignore")

ROW_COUNT = 160
generator = np.random.default_rng(0)
X = generator.normal(size=(ROW_COUNT, 3)) * [1, 2, 0.5] + [0, 1, 2]
DESIGN = sm.add_constant(X)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
ETA = X @ [0.4, -0.15, 0.2]
LABELS = generator.binomial(1, ndtr(ETA))
AMOUNTS = generator.gamma(4, np.exp(ETA) / 4)
COUNTS = generator.poisson(generator.gamma(2, np.exp(ETA + 1) / 2)).astype(float)
CLAIMS = AMOUNTS * (COUNTS > 1)
TRIALS = generator.integers(1, 9, ROW_COUNT)
SUCCESSES = generator.binomial(TRIALS, ndtr(ETA))
OUTCOMES = np.column_stack([SUCCESSES, TRIALS - SUCCESSES])
WEIGHTS, EXPOSURE = generator.uniform(1, 3, (2, ROW_COUNT))
families, links = sm.families, sm.families.links
NEWTON = {"solver": "newton-cholesky", "tol": 1e-13}


def judge_model(model, /, *data, **options):
    ((problem, result),) = verify_model(model, *data, **options)
    return problem, result


def fit_glm(y, family, **options):
    return sm.GLM(y, DESIGN, family, **options).fit()


def build_glum(**parameters):
    return pytest.importorskip("glum").GeneralizedLinearRegressor(gradient_tol=1e-10, **parameters)


def fit_l1(model, alpha):
    return model.fit_regularized(alpha=alpha, disp=0, acc=1e-12)


THETA = "negative-binomial"
DECLARED_MODELS = {
    "probit GLM": (
        lambda y: fit_glm(y, families.Binomial(links.Probit())),
        LABELS,
        Model("probit"),
    ),
    "Probit": (lambda y: sm.Probit(y, DESIGN).fit(disp=0), LABELS, Model("probit")),
    "cloglog counts": (
        lambda y: fit_glm(y, families.Binomial(links.CLogLog()), var_weights=WEIGHTS),
        OUTCOMES,
        Model("cloglog"),
    ),
    "gamma": (
        lambda y: fit_glm(y, families.Gamma(links.Log()), exposure=EXPOSURE),
        AMOUNTS,
        Model("gamma"),
    ),
    "inverse": (lambda y: fit_glm(y, families.Gamma()), AMOUNTS, Model("gamma", link="inverse")),
    "tweedie": (
        lambda y: fit_glm(y, families.Tweedie(var_power=1.3), var_weights=WEIGHTS),
        CLAIMS,
        Model("tweedie", power=1.3),
    ),
    "power 1": (lambda y: fit_glm(y, families.Tweedie()), COUNTS, Model("poisson")),
    "fixed theta": (
        lambda y: fit_glm(y, families.NegativeBinomial(alpha=0.25)),
        COUNTS,
        Model(THETA, theta=4),
    ),
    "NB2": (lambda y: sm.NegativeBinomial(y, DESIGN).fit(disp=0), COUNTS, Model(THETA)),
    "NBP": (
        lambda y: sm.NegativeBinomialP(y, DESIGN, exposure=EXPOSURE).fit(disp=0),
        COUNTS,
        Model(THETA),
    ),
    "geometric": (
        lambda y: sm.NegativeBinomial(y, DESIGN, "geometric").fit(disp=0),
        COUNTS,
        Model(THETA, theta=1),
    ),
    "L1 Probit": (
        lambda y: fit_l1(sm.Probit(y, DESIGN), [0, 4, 4, 4]),
        LABELS,
        Model("probit", 4, 1),
    ),
    "L1 NB2": (
        lambda y: fit_l1(sm.NegativeBinomial(y, DESIGN), np.array([0, 4, 4, 4, 0])),
        COUNTS,
        Model(THETA, 4, 1),
    ),
    "GammaRegressor": (
        lambda y: lm.GammaRegressor(alpha=0.125).fit(X, y),
        AMOUNTS,
        Model("gamma", 20),
    ),
    "power 2": (lambda y: lm.TweedieRegressor(power=2, alpha=0).fit(X, y), AMOUNTS, Model("gamma")),
    "TweedieRegressor": (
        lambda y: lm.TweedieRegressor(power=1.7, alpha=0.125, l1_ratio=0.25).fit(X, y),
        CLAIMS,
        Model("tweedie", 20, 0.25, power=1.7),
    ),
    "saga": (
        lambda y: lm.LogisticRegression(l1_ratio=1, solver="saga", random_state=0).fit(X, y),
        LABELS,
        Model("logistic", 1, 1),
    ),
    "glum theta": (
        lambda y: build_glum(family="negative.binomial(0.25)").fit(X, y),
        COUNTS,
        Model(THETA, theta=4),
    ),
    "glum scaled": (
        lambda y: build_glum(
            family="tweedie(1.3)", alpha=0.125, l1_ratio=0.5, scale_predictors=True
        ).fit(X, y),
        CLAIMS,
        Model("tweedie", 20, 0.5, power=1.3, standardize=True),
    ),
    "own": (lambda y: fit_linear_model(X, y, loss=THETA), COUNTS, Model(THETA)),
}


@pytest.mark.parametrize("name", DECLARED_MODELS)
def test_model_passes_on_its_declared_objective(name):
    fit_model, y, expected = DECLARED_MODELS[name]
    model = fit_model(y)
    problem, result = judge_model(model, X, y)
    assert problem.model == expected
    assert result.verdict in ("agree", "close"), result.cause
    if hasattr(model, "bse") and not expected.alpha and name != "power 1":
        assert not any("standard errors" in name for name in result.unjudged)
    assert (result.theta is not None) == expected.estimates_theta


def test_formulas_with_counts_and_with_an_estimated_theta():
    frame = FRAME.assign(s=SUCCESSES, f=TRIALS - SUCCESSES, n=COUNTS)
    binomial = smf.glm("s + f ~ a + b", frame, family=families.Binomial()).fit()
    for model in (binomial, smf.negativebinomial("n ~ a + b", frame).fit(disp=0)):
        problem, result = judge_model(model, frame)
        assert problem.terms == ("a", "b")
        assert result.verdict in ("agree", "close"), result.cause


def test_wrong_theta_and_wrong_standard_errors_fail():
    wrong_theta = sm.NegativeBinomial(COUNTS, DESIGN).fit(disp=0)
    wrong_theta.params[-1] *= 3
    assert "theta is given as" in judge_model(wrong_theta, X, COUNTS)[1].cause
    wrong_stderr = fit_glm(AMOUNTS, families.Gamma(links.Log()))
    wrong_stderr._results.normalized_cov_params *= 2
    assert judge_model(wrong_stderr, X, AMOUNTS)[1].cause_kind == "standard-errors"


def test_another_dispersion_is_another_covariance_type():
    model = sm.GLM(AMOUNTS, DESIGN, families.Gamma(links.Log())).fit(scale="dev")
    result = judge_model(model, X, AMOUNTS)[1]
    assert result.verdict in ("agree", "close")
    assert "scale=dev" in result.unjudged[0]


@pytest.mark.parametrize(
    ("fit_model", "name"),
    [
        (lambda: sm.NegativeBinomial(COUNTS, DESIGN, "nb1").fit(disp=0), "nb1"),
        (lambda: sm.NegativeBinomialP(COUNTS, DESIGN, p=1).fit(disp=0), "p=1"),
        (lambda: sm.ZeroInflatedPoisson(COUNTS, DESIGN).fit(disp=0), "ZeroInflatedPoisson"),
        (lambda: fit_glm(AMOUNTS, families.InverseGaussian(links.Log())), "inversegaussian"),
        (lambda: fit_glm(AMOUNTS, families.Gaussian(links.Log())), "gaussian and link log"),
        (lambda: fit_glm(LABELS, families.Binomial(links.LogLog())), "link loglog"),
        (lambda: lm.TweedieRegressor(power=3).fit(X, AMOUNTS), "power 3"),
        (lambda: lm.TweedieRegressor(power=2, link="identity").fit(X, AMOUNTS), "link identity"),
        (lambda: fit_l1(sm.Logit(LABELS, DESIGN), [0, 1, 2, 3]), "an alpha for each parameter"),
    ],
)
def test_inexpressible_objective_is_refused_by_name(fit_model, name):
    with pytest.raises(InputError, match=name):
        verify_model(fit_model(), X, AMOUNTS)


@pytest.mark.parametrize(
    ("name", "options", "text"),
    [
        ("inverse", {"link": "log"}, "has the inverse link, and the problem has the log link"),
        ("GammaRegressor", {"link": "inverse"}, "has the log link"),
        ("tweedie", {"power": 1.6}, "has power 1.3, and the problem has power 1.6"),
        ("fixed theta", {"theta": 0.25}, "has theta 4, and the problem has theta 0.25"),
        ("NB2", {"theta": 20}, "has an estimated theta"),
        ("saga", {"l1_ratio": 0.5}, "has an L1 penalty"),
        ("glum scaled", {"standardize": False}, "standardises the columns"),
        ("GammaRegressor", {"standardize": True}, "does not standardise"),
    ],
)
def test_difference_from_the_named_objective_is_stated(name, options, text):
    fit_model, y, _ = DECLARED_MODELS[name]
    result = judge_model(model := fit_model(y), X, y, **options)[1]
    assert result.verdict == "disagree"
    assert text in result.cause
    assert "own objective" not in result.cause
    keywords = eval(f"dict({re.search('pass (model=.*) to verify_model', result.cause)[1]})")
    assert verify_model(model, X, y, **keywords).exit_status == 0


@pytest.mark.parametrize(
    ("estimator", "y"),
    [(lm.Lasso(0.1, tol=1e-13), AMOUNTS), (lm.GammaRegressor(alpha=0.1, **NEWTON), AMOUNTS)],
)
def test_standard_scaler_is_the_standardize_option(estimator, y):
    pipeline = make_pipeline(StandardScaler(), estimator).fit(X, y)
    problem, result = judge_model(pipeline, X, y, standardize=True)
    assert result.verdict == "agree"
    assert problem.model.standardize
    np.testing.assert_allclose(result.coef, estimator.coef_ / X.std(axis=0), atol=1e-12)
    assert judge_model(pipeline, X, y, standardize=False)[1].cause_kinds == ("units",)
    other = make_pipeline(MinMaxScaler(), estimator).fit(X, y)
    assert judge_model(other, X, y, standardize=True)[1].cause_kinds == ("units",)


@pytest.mark.parametrize("name", ["Probit", "inverse", "fixed theta", "TweedieRegressor"])
def test_port_that_predicts_the_mean_is_judged_on_the_original_objective(name):
    fit_model, y, _ = DECLARED_MODELS[name]
    model = fit_model(y)

    def predict(rows):
        return model.predict(rows if hasattr(model, "coef_") else np.insert(rows, 0, 1, axis=1))

    comparison = compare_models(model, predict, X, y)
    assert comparison.exit_status == 0
    assert {comparison.first.verdict, comparison.second.verdict} <= {"agree", "close"}


def test_negative_binomial_alpha_is_not_compared_as_a_coefficient():
    model = sm.NegativeBinomialP(COUNTS, DESIGN, exposure=EXPOSURE).fit(disp=0)
    comparison = compare_models(model, (model.params[0], model.params[1:-1]), X)
    assert comparison.exit_status == 0
    assert "Coefficients were not compared." not in comparison.notes


@pytest.mark.parametrize(
    ("estimator", "models"),
    [
        (lm.LinearRegression(), "ols"),
        (lm.Ridge(), "ols ridge"),
        (lm.LassoCV(), "ols lasso"),
        (lm.ElasticNet(), "ols ridge lasso elastic-net"),
        (lm.LogisticRegression(), "logistic"),
        (lm.TweedieRegressor(power=1.2), "tweedie"),
        (lm.TweedieRegressor, "ols ridge lasso elastic-net poisson gamma tweedie"),
        (make_pipeline(StandardScaler(), lm.GammaRegressor()), "gamma"),
    ],
)
def test_estimator_declares_only_the_models_that_it_fits(estimator, models):
    assert build_backend(estimator, {}).models == tuple(models.split())


@pytest.mark.parametrize(
    ("build_estimator", "model", "reason"),
    [
        (lm.GammaRegressor, Model("gamma", link="inverse"), "not gamma regression with"),
        (lm.Ridge, Model("ridge", 1, standardize=True), "StandardScaler"),
        (lambda: lm.LogisticRegression(**NEWTON), Model("logistic", 1, 1), "takes no L1"),
        (build_glum, Model(THETA), "does not estimate theta"),
    ],
)
def test_estimator_is_skipped_with_the_reason(build_estimator, model, reason):
    with pytest.raises(Unsupported, match=reason):
        build_backend(build_estimator(), {}).load(Task(X, AMOUNTS, model=model))


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (COUNTS, {"model": THETA, "theta": 4.0, "alpha": 9.0, "standardize": True}),
        (LABELS, {"model": "cloglog", "alpha": 3.0, "l1_ratio": 0.5}),
    ],
)
def test_glum_estimator_gets_the_objective(y, options):
    backend = build_backend(build_glum(), {})
    backend.source_columns = None
    model = Model(options["model"], **{k: v for k, v in options.items() if k != "model"})
    fitted = backend.fit(backend.load(Task(X, y, model=model))).native
    problem, result = judge_model(fitted, X, y)
    assert result.verdict in ("agree", "close")
    assert problem.model.family == model.family
    assert problem.model.standardize == model.standardize
    assert problem.model.penalty.l2 == pytest.approx(model.penalty.l2)


def test_estimator_and_pipeline_run_as_tweedie_backends():
    estimator = lm.TweedieRegressor(tol=1e-12)
    backends = [estimator, make_pipeline(StandardScaler(), estimator)]
    options = {"model": "tweedie", "power": 1.3, "alpha": 5, "l1_ratio": 0.5, "rtol": 1e-5}
    results = compare(X, CLAIMS, backends=backends, rounds=0, **options)
    assert [result.verdict for _, result in results] == ["agree", "agree"]


@pytest.mark.parametrize(
    ("name", "options"),
    [("tweedie", {"power": 1.3}), ("Probit", {}), ("inverse", {"link": "inverse"})],
)
def test_torch_module_that_returns_the_mean_is_judged_on_the_named_model(name, options):
    torch = pytest.importorskip("torch")
    fit_model, y, expected = DECLARED_MODELS[name]
    inverse_link = {"tweedie": torch.exp, "Probit": torch.special.ndtr}.get(name, torch.reciprocal)

    class Network(torch.nn.Linear):
        def forward(self, rows):
            return inverse_link(super().forward(rows))

    network, parameters = Network(3, 1), torch.tensor(fit_model(y).params)
    network.load_state_dict({"bias": parameters[:1], "weight": parameters[None, 1:]})
    options = {**options, "model": expected.kind, "weights": WEIGHTS if name == "tweedie" else None}
    assert judge_model(network, X, y, **options)[1].verdict == "agree"
    network.weight.data *= 1.3
    assert judge_model(network, X, y, **options)[1].verdict == "disagree"


@pytest.mark.parametrize(
    ("model", "y", "kind"),
    [
        (fit_l1(sm.Poisson(COUNTS, DESIGN), 20), COUNTS, "poisson"),
        (fit_l1(sm.Poisson(COUNTS, DESIGN), [5, 20, 20, 20]), COUNTS, "poisson"),
        (
            lm.LogisticRegression(alpha=2, l1_ratio=1, solver="liblinear"),
            1 - LABELS * (ETA > 0.5),
            "logistic",
        ),
    ],
)
def test_l1_penalty_on_the_intercept_is_a_finding_only_for_a_named_objective(model, y, kind):
    model = model.fit(X, y) if hasattr(model, "fit") else model
    problem, result = judge_model(model, X, y)
    assert result.verdict in ("agree", "close"), result.cause
    assert "a penalised intercept" in problem.objective
    result = judge_model(model, X, y, model=kind, alpha=problem.model.alpha, l1_ratio=1)[1]
    assert result.cause_kinds == ("intercept-penalised",)


def test_result_without_a_covariance_is_judged_on_its_coefficients():
    result = judge_model(
        sm.Probit(LABELS, DESIGN).fit(method="bfgs", skip_hessian=True), X, LABELS
    )[1]
    assert result.verdict in ("agree", "close")
    assert any("standard errors" in name for name in result.unjudged)
