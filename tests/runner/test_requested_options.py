"""A user's backend is judged on the options that it receives, and input errors precede fits."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import regbench

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(120, 2)) * [1, 5]
Y = 2 + X @ [1, -0.3] + GENERATOR.normal(size=120) * (1 + X[:, 0] ** 2)

pytestmark = pytest.mark.slow


def test_function_that_takes_cov_type_must_use_it():
    def fit_requested(X, y, cov_type):
        import statsmodels.api as sm

        return sm.OLS(y, sm.add_constant(X)).fit(cov_type=cov_type)

    def fit_ignoring(X, y, cov_type):
        return fit_requested(X, y, "nonrobust")

    def fit_classical(X, y):
        return fit_requested(X, y, "nonrobust")

    backends = [fit_requested, fit_ignoring, fit_classical]
    run = regbench.compare(X, Y, backends=backends, cov_type="HC1", rounds=0)
    requested, ignoring, classical = (result for _, result in run)
    assert (requested.verdict, requested.unjudged) == ("agree", ())
    assert (ignoring.verdict, ignoring.cause_kind) == ("disagree", "standard-errors")
    assert "They match nonrobust" in ignoring.cause
    assert (classical.verdict, classical.stderr_digits) == ("agree", None)


@pytest.mark.parametrize("scaler", [StandardScaler(), make_pipeline(StandardScaler())])
def test_scaler_gets_the_weights_of_a_standardized_problem(scaler):
    pipeline = make_pipeline(scaler, Ridge())
    options = {"model": "ridge", "alpha": 100, "standardize": True, "rounds": 0}
    ((_, result),) = regbench.compare(X, Y, weights=np.exp(X[:, 0]), backends=[pipeline], **options)
    assert result.verdict == "agree"


def test_theta_without_an_estimate_is_refused_before_any_fit(tmp_path):
    marker = tmp_path / "fitted"

    def fit(X, y):
        marker.touch()
        return 0.0, np.zeros(2)

    with pytest.raises(regbench.InputError, match="not overdispersed"):
        regbench.compare(X, 5.0 + (Y > 2), backends=[fit], model="negative-binomial", rounds=0)
    assert not marker.exists()
