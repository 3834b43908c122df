"""A statsmodels result's weights, trials and offset, in each form that expresses them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

from tests.support.judging import judge_model

pytestmark = pytest.mark.filterwarnings("ignore")

generator = np.random.default_rng(0)
X = generator.normal(size=(150, 3)) * [1, 2, 0.5] + [0, 1, 2]
DESIGN = sm.add_constant(X)
y = 3 + X @ [1, -0.5, 2] + generator.normal(size=len(X))
LABELS = generator.binomial(1, expit(X[:, 0] - 0.5 * X[:, 1] - 0.5))
COUNTS = generator.poisson(np.exp(0.5 + 0.3 * X[:, 0])).astype(float)
WEIGHTS = generator.uniform(1, 4, len(X))


def test_rate_weighted_by_its_exposure_is_the_model_with_an_offset():
    fit = sm.GLM(COUNTS / WEIGHTS, DESIGN, sm.families.Poisson(), var_weights=WEIGHTS).fit(
        tol=1e-13
    )
    assert judge_model(fit, X, COUNTS, offset=np.log(WEIGHTS)).verdict == "agree"
    assert judge_model(fit, X, COUNTS, offset=2 * np.log(WEIGHTS)).verdict == "disagree"


def test_target_less_its_offset_is_not_another_target():
    frame = pd.DataFrame(X, columns=list("abc"))
    fit = sm.OLS(y - WEIGHTS, sm.add_constant(frame)).fit()
    assert judge_model(fit, frame, y, offset=WEIGHTS).verdict == "agree"
    fit._results.params[:] += 3 * np.sin(1 + np.arange(4)) * fit.bse.to_numpy()
    assert judge_model(fit, frame, y, offset=WEIGHTS).cause_kind == "unknown"


FRAME = pd.DataFrame(X, columns=list("abc")).assign(
    claims=COUNTS, exposure=WEIGHTS, log_exposure=np.log(WEIGHTS), sick=LABELS
)


def test_proportions_without_their_trials_are_wrong_for_counts():
    trials = np.tile([2, 5, 200], 50)
    successes = np.random.default_rng(0).binomial(trials, expit(X[:, 0]))
    counts = np.column_stack([successes, trials - successes])
    for weights, kind in ((trials, None), (None, "weights-ignored")):
        fit = sm.GLM(successes / trials, DESIGN, sm.families.Binomial(), var_weights=weights).fit()
        assert judge_model(fit, X, counts).cause_kind == kind


def test_rate_formula_is_judged_on_the_named_count_and_offset():
    def judge_rate(**keywords):
        family = sm.families.Poisson()
        fit = smf.glm("I(claims / exposure) ~ a + b", FRAME, family=family, **keywords).fit()
        return judge_model(fit, FRAME, "claims", offset="log_exposure").verdict

    assert judge_rate(var_weights=WEIGHTS) in ("agree", "close")
    assert judge_rate(offset=FRAME.log_exposure) == "disagree"
    fit = sm.GLM(COUNTS, DESIGN, sm.families.Poisson(), exposure=WEIGHTS).fit(tol=1e-13)
    assert judge_model(fit, X, COUNTS / WEIGHTS, weights=WEIGHTS).verdict == "agree"


@pytest.mark.parametrize("link", ["Logit", "CLogLog"])
@pytest.mark.parametrize("offset", [None, FRAME.log_exposure])
def test_first_level_as_the_event_with_an_asymmetric_objective(link, offset):
    frame = FRAME.assign(status=np.where(LABELS, "case", "control"))
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    fit = smf.glm("status ~ a + b", frame, family=family, offset=offset).fit(tol=1e-14)
    assert judge_model(fit, frame, "status").verdict in ("agree", "close")
    fit._results.params[:] *= -1
    assert judge_model(fit, frame, "status").verdict == "disagree"


@pytest.mark.parametrize("offset", [pd.Series(np.log(WEIGHTS)), 0.5])
def test_offset_of_a_discrete_model_may_be_a_series_or_a_scalar(offset):
    fit = sm.Logit(LABELS, DESIGN, offset=offset).fit(disp=0)
    assert judge_model(fit, X, LABELS).verdict == "agree"


def test_fractional_frequency_weights_have_another_covariance_type():
    family = sm.families.Gamma(sm.families.links.Log())
    fit = sm.GLM(COUNTS + 1, DESIGN, family, freq_weights=WEIGHTS / 4).fit(tol=1e-14)
    assert judge_model(fit, X, COUNTS + 1).verdict in ("agree", "close")


def test_glm_of_a_slightly_other_target_is_not_close():
    other = FRAME.assign(claims=COUNTS + np.isin(FRAME.index, [3, 50, 99]))
    family = sm.families.Poisson()
    fit = smf.glm("claims ~ a + b + c", other, family=family, exposure=WEIGHTS).fit()
    result = judge_model(fit, FRAME)
    assert (result.verdict, result.cause_kind) == ("disagree", "target-transformed")
