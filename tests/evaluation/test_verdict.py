"""The rules for `agree`, `limited` and `disagree`, on constructed answers."""

from dataclasses import replace
from pathlib import Path

import false_verdicts
import numpy as np
import pytest
import verdict_problems

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.families import UnknownFamilyError
from regbench.inputs.request import Request
from regbench.protocol import Fit, Model
from tests.support.factories import make_problem
from tests.support.judging import build_problem, get_exact_fit, judge_fit, replace_coef

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "verdicts"
BASE = make_problem(200)
GENERATOR = np.random.default_rng(1)
FEATURES, NOISE = GENERATOR.normal(size=(200, 3)), GENERATOR.normal(size=200)


def fit_rounded_data(problem):
    """The best that a solver can do when it receives the data in float32."""
    X, y = (values.astype("float32").astype(float) for values in (problem.X, problem.y))
    return get_exact_fit(replace(problem, X=X, y=y))


def make_shares_problem(digit_count):
    shares = np.random.default_rng(2).dirichlet([2, 2, 2], 200)
    X = verdict_problems.round_to_digits(shares, digit_count)
    return build_problem(X, shares @ [10.0, 20.0, 30.0] + NOISE)


def make_timestamps_problem():
    seconds = np.arange(200.0) * 3
    X = np.column_stack([1.7e9 + seconds, FEATURES[:, 0]])
    return build_problem(X, 20 + 0.01 * seconds + 2 * FEATURES[:, 0] + 0.1 * NOISE)


def make_small_effect_problem(effect):
    X = np.column_stack([3e5 + 1e5 * FEATURES[:, 0], FEATURES[:, 1] > 0])
    return build_problem(X, 5000 + 1.02 * X[:, 0] + effect * (X[:, 1] + 0.1 * NOISE))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "problem",
    [*map(make_shares_problem, (6, 12, 14, 15)), make_timestamps_problem()],
    ids=["6-digits", "12-digits", "14-digits", "15-digits", "timestamps"],
)
def test_gross_errors_disagree_on_ill_conditioned_data(problem, dtype):
    evaluator, exact = ProblemEvaluator(problem, Request()), get_exact_fit(problem)
    fits = [replace_coef(problem, exact, factor * exact.coef) for factor in (0, 0.5, -1)]
    for fit in [*fits, Fit(0.0, 0 * exact.coef)]:
        assert (
            evaluator.judge_fits(("a", "cpu", dtype), [fit], diagnose=False).verdict == "disagree"
        )


def test_rounding_of_the_data_is_limited():
    problem = make_timestamps_problem()
    result = judge_fit(problem, fit_rounded_data(problem), "float32", diagnose=True)
    assert result.verdict == "limited"
    assert result.cause_kinds == ("offset",)


@pytest.mark.parametrize(("r2_loss", "expected"), [(0.03, "limited"), (0.07, "disagree")])
def test_r2_may_be_at_most_005_below_the_stable_solver(r2_loss, expected):
    problem = make_timestamps_problem()
    fit = fit_rounded_data(problem)
    shifted = replace(fit, intercept=fit.intercept + problem.y.std() * r2_loss**0.5)
    assert judge_fit(problem, shifted, "float32").verdict == expected


def test_error_that_centering_avoids_disagrees():
    problem = replace(BASE, X=np.round(BASE.X * 8) + np.array([2.0**40, 0, 0]))
    exact = get_exact_fit(problem)
    assert (
        judge_fit(problem, replace_coef(problem, exact, exact.coef * (1 + 1e-6))).verdict
        == "disagree"
    )


def test_unresolved_direction_permits_coefficient_errors_but_no_other():
    X = np.column_stack([FEATURES[:, 0], FEATURES[:, 0] + 1e-8 * FEATURES[:, 1], FEATURES[:, 2]])
    problem = build_problem(X, 1 + X.sum(axis=1))
    assert judge_fit(problem, Fit(1.0, np.array([2, 0, 1.0])), "float32").verdict == "limited"
    assert judge_fit(problem, Fit(1.01, np.array([2, 0, 1.0])), "float32").verdict == "disagree"
    assert judge_fit(problem, Fit(1.0, np.array([2, 0, 1.01])), "float32").verdict == "disagree"


@pytest.mark.parametrize(
    "model",
    [Model("ridge", 2.0), Model("lasso", 0.1, 1.0), Model("elastic-net", 0.1, 0.5)],
    ids=str,
)
def test_stability_bound_follows_penalty_and_weights(model):
    problem = replace(BASE, X=BASE.X + np.array([1e6, 0, 0]), model=model, weights=np.exp(NOISE))
    fit = fit_rounded_data(problem)
    assert judge_fit(problem, fit, "float32", rtol=1e-5).verdict == "limited"
    unweighted = fit_rounded_data(replace(problem, weights=None))
    assert judge_fit(problem, unweighted, "float32").verdict == "disagree"


def test_lasso_with_no_active_term_is_judged():
    problem = replace(BASE, X=BASE.X[:, [0, 0, 1]], model=Model("lasso", 1e3, 1.0))
    exact = get_exact_fit(problem)
    assert judge_fit(problem, exact).verdict == "agree"
    assert (
        judge_fit(problem, replace(exact, intercept=exact.intercept + 2e-13), rtol=1e-16).verdict
        == "disagree"
    )


def test_target_offset_hides_no_slope_error():
    problem = replace(BASE, y=BASE.y + 1e5)
    fit = get_exact_fit(problem)
    assert judge_fit(problem, replace(fit, coef=fit.coef * (1 + 1e-6))).verdict == "disagree"


@pytest.mark.parametrize(("step", "expected"), [(40, "agree"), (1e13, "disagree")])
def test_dependent_terms_are_judged_by_fitted_values(step, expected):
    problem = replace(BASE, X=BASE.X[:, [0, 1, 0]])
    fit = get_exact_fit(problem)
    assert (
        judge_fit(problem, replace(fit, coef=fit.coef + step * np.array([1, 0, -1]))).verdict
        == expected
    )


def test_missed_dummy_dependency_disagrees_with_many_rows():
    levels = np.repeat(np.arange(3), 2000)
    problem = build_problem(np.eye(3)[levels], levels + np.resize(NOISE, 6000))
    fit = get_exact_fit(problem)
    assert judge_fit(problem, Fit(fit.intercept - 1e13, fit.coef + 1e13)).verdict == "disagree"


@pytest.mark.parametrize(("step", "expected"), [(0.1, "agree"), (5, "disagree")])
def test_non_unique_lasso_is_judged_by_its_objective(step, expected):
    problem = replace(BASE, X=BASE.X[:, [0, 1, 0]], model=Model("lasso", 0.1, 1.0))
    fit = get_exact_fit(problem)
    along = np.array([1, 0, -1]) * (1 if fit.coef[2] else -1)
    assert judge_fit(problem, replace(fit, coef=fit.coef + step * along)).verdict == expected


def test_small_effect_with_the_wrong_sign_disagrees():
    problem = make_small_effect_problem(20)
    exact = get_exact_fit(problem)
    result = judge_fit(
        problem, replace_coef(problem, exact, exact.coef * [1, -1]), "float32", diagnose=True
    )
    assert result.digits > 3
    assert result.verdict == "disagree"
    assert result.worst_term == 1
    assert result.cause.startswith("The coefficient of 'x1' is -")
    assert not result.negligible
    assert judge_fit(problem, fit_rounded_data(problem), "float32").verdict == "agree"


def test_effect_below_the_precision_is_limited():
    problem = make_small_effect_problem(1e-4)
    result = judge_fit(problem, fit_rounded_data(problem), "float32", diagnose=True)
    assert result.verdict == "limited"
    assert "too small for float32" in result.cause


def test_small_intercept_with_the_wrong_sign_disagrees():
    problem = build_problem(1e5 * FEATURES, 20 + 1e5 * FEATURES.sum(axis=1) + 5 * NOISE)
    exact = get_exact_fit(problem)
    assert (
        judge_fit(problem, replace(exact, intercept=-exact.intercept), "float32").verdict
        == "disagree"
    )


def test_intercept_near_zero_may_carry_the_rounding_of_the_means():
    X = 3e5 + 1e5 * FEATURES
    problem = build_problem(X, X.sum(axis=1) + 0.5 * NOISE + 3 * np.sin(NOISE))
    exact = get_exact_fit(problem)
    rounded = replace(exact, intercept=exact.intercept + 4 * float(np.spacing(np.float32(9e5))))
    result = judge_fit(problem, rounded, "float32")
    assert result.max_stderr_distance > 0.1
    assert result.verdict == "agree"


@pytest.mark.parametrize("data_dtype", ["float64", "float32"])
def test_zero_coefficient_of_a_noiseless_formula_needs_only_the_tolerance(data_dtype):
    X = FEATURES.astype(data_dtype)
    problem = build_problem(
        X.astype(float), (X @ np.array([0.1, 0.3, 0], data_dtype)).astype(float)
    )
    assert judge_fit(problem, Fit(1e-6, np.array([0.1, 0.3, 1e-6])), "float32").verdict == "agree"


def test_most_severe_answer_decides_although_another_has_a_larger_error():
    problem = make_small_effect_problem(20)
    exact = get_exact_fit(problem)
    wrong_sign = replace_coef(problem, exact, exact.coef * [1, -1])
    fits = [replace(exact, coef=exact.coef * [1 + 2.5e-4, 1]), wrong_sign]
    result = ProblemEvaluator(problem, Request(rtol=1e-3)).judge_fits(
        ("a", "cpu", "float32"), fits, diagnose=False
    )
    assert result.verdict == "disagree"
    assert result.coef == tuple(wrong_sign.coef)


def test_least_squares_is_judged_with_its_offset():
    problem = replace(BASE, y=BASE.y + 50 * NOISE, offset=50 * NOISE)
    assert judge_fit(problem, get_exact_fit(BASE)).verdict == "agree"
    assert judge_fit(problem, get_exact_fit(replace(problem, offset=None))).verdict == "disagree"


def test_unknown_family_is_not_judged(unknown_model):
    with pytest.raises(UnknownFamilyError, match="wald"):
        ProblemEvaluator(replace(BASE, y=np.exp(NOISE), model=unknown_model), Request())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generate_problem", "count"),
    [
        (verdict_problems.generate_least_squares_problem, 120),
        (verdict_problems.generate_glm_problem, 40),
    ],
)
def test_no_good_solver_fails_and_no_gross_error_passes(generate_problem, count):
    outcomes = [
        outcome
        for seed in range(count)
        for outcome in false_verdicts.iter_outcomes(generate_problem(seed), seed)
    ]
    injected = [o for o in outcomes if o.kind == false_verdicts.AnswerKind.INJECTED]
    assert len(injected) > 2 * count
    assert [o for o in outcomes if o.is_false and o not in injected] == []
    # The rate that docs/verdicts.md reports for injected errors is under 0.2%.
    assert sum(o.is_false for o in injected) < 0.01 * len(injected)


@pytest.mark.slow
def test_no_verdict_is_false_beside_a_dominant_effect():
    outcomes = [
        outcome
        for seed in range(30)
        for outcome in false_verdicts.iter_outcomes(
            verdict_problems.generate_dominant_effect_problem(seed), seed, "float32"
        )
    ]
    assert sum(o.kind == false_verdicts.AnswerKind.STDERR for o in outcomes) == 90
    assert [outcome for outcome in outcomes if outcome.is_false] == []


def list_stored_outcomes(path):
    """Judge the benchmark's answers to a stored problem that is close to a rank cut-off."""
    with np.load(path) as stored:
        problem = build_problem(
            stored["X"],
            stored["y"],
            intercept=stored["intercept"].item(),
            model=Model(stored["kind"].item()),
            offset=stored.get("offset"),
        )
        return list(false_verdicts.iter_outcomes(problem, 0, stored["dtype"].item()))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_fitting_the_noise_of_a_dependency_does_not_raise_the_required_r2(dtype):
    outcomes = list_stored_outcomes(FIXTURE_DIRECTORY / f"noise-raises-r2-{dtype}.npz")
    verdicts = {o.verdict for o in outcomes if o.kind == false_verdicts.AnswerKind.GOOD}
    assert "limited" in verdicts
    assert "disagree" not in verdicts


def test_noise_in_a_dependency_excuses_no_error_in_an_ordinary_answer():
    area = 100 + 15 * FEATURES[:, 0]
    X = verdict_problems.round_to_digits(np.column_stack([area, 2 * area]), 15)
    problem = build_problem(X, 60 + 3 * area + 5 * NOISE)
    exact = get_exact_fit(problem)
    assert judge_fit(problem, replace(exact, coef=exact.coef * (1 + 1e-5))).verdict == "disagree"


@pytest.mark.parametrize("path", sorted(FIXTURE_DIRECTORY.glob("*.npz")), ids=lambda p: p.stem)
def test_verdicts_near_the_rank_cutoff(path):
    false_outcomes = [o for o in list_stored_outcomes(path) if o.is_false]
    assert [o for o in false_outcomes if o.kind != false_verdicts.AnswerKind.INJECTED] == []


@pytest.mark.parametrize("seed", [1001085, 1001682, 1002906])
def test_dropping_another_nearly_dependent_column_passes_and_excuses_no_error(seed):
    problem = verdict_problems.generate_least_squares_problem(seed)
    outcomes = list(false_verdicts.iter_outcomes(problem, seed))
    assert [o for o in outcomes if o.is_false] == []
    assert all(o.verdict == "disagree" for o in outcomes if o.kind.name == "SIGN")


@pytest.mark.parametrize("kind", ["lasso", "logistic", "poisson"])
def test_a_penalized_constant_column_cannot_hold_part_of_the_intercept(kind):
    model = Model(kind, 0.01 if kind == "lasso" else 2.0, 1.0)
    X, y = np.c_[FEATURES, np.full(200, 3.0)], 1.0 * (FEATURES[:, 0] + NOISE > 0)
    problem = build_problem(X, y, model=model)
    exact = get_exact_fit(problem)
    assert judge_fit(problem, exact).verdict == "agree"
    fit = replace_coef(problem, exact, np.append(exact.coef[:-1], 1.0))
    result = judge_fit(problem, fit, diagnose=True)
    assert result.verdict == "disagree"
    assert "coefficients are correct" not in result.cause
