"""A library's own R², standard errors and p-values."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from regbench.evaluation.judgement import Judgement
from regbench.evaluation.objectives.least_squares import LeastSquares
from regbench.evaluation.rounding import PrintedRounding
from regbench.evaluation.verdict import Tolerance
from tests.support.factories import make_problem
from tests.support.judging import get_exact_fit, judge_fit

ROW_COUNT, PARAMETER_COUNT, CLUSTER_COUNT = 60, 4, 12
CLUSTERS = np.arange(ROW_COUNT) % CLUSTER_COUNT
PROBLEM = make_problem(ROW_COUNT, clusters=CLUSTERS[:, None])
EXACT = get_exact_fit(PROBLEM)
PARAMETERS = np.append(EXACT.intercept, EXACT.coef)


def compute_standard_errors():
    n, k, g = ROW_COUNT, PARAMETER_COUNT, CLUSTER_COUNT
    design = np.insert(PROBLEM.X, 0, 1, axis=1)
    residuals, inverse = PROBLEM.y - design @ PARAMETERS, np.linalg.pinv(design)
    leverages, influences = (design * inverse.T).sum(axis=1), inverse * residuals
    variances = {
        "nonrobust": (inverse**2).sum(axis=1) * (residuals @ residuals) / (n - k),
        "HC0": (influences**2).sum(axis=1),
        "HC1": (influences**2).sum(axis=1) * n / (n - k),
        "HC2": (influences**2 / (1 - leverages)).sum(axis=1),
        "HC3": ((influences / (1 - leverages)) ** 2).sum(axis=1),
        "cluster": ((influences @ np.eye(g)[CLUSTERS]) ** 2).sum(axis=1)
        * g
        / (g - 1)
        * (n - 1)
        / (n - k),
    }
    return {name: np.sqrt(variance) for name, variance in variances.items()}


STDERR = compute_standard_errors()


def judge_reported(cov_type="nonrobust", rounding=None, **fields):
    return judge_fit(
        PROBLEM, replace(EXACT, **fields), rounding=rounding, diagnose=True, cov_type=cov_type
    )


def compute_p_values(cov_type, distribution):
    return 2 * distribution.sf(np.abs(PARAMETERS / STDERR[cov_type]))


@pytest.mark.parametrize("cov_type", STDERR)
def test_standard_errors_of_the_requested_type_agree(cov_type):
    result = judge_reported(cov_type, stderr=STDERR[cov_type])
    assert result.verdict == "agree"
    assert result.stderr_digits > 12


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3", "cluster"])
def test_another_type_is_named_with_its_option(cov_type):
    result = judge_reported(stderr=STDERR[cov_type])
    assert result.verdict == "disagree"
    assert result.cause_kinds == ("standard-errors",)
    assert f"--cov-type {cov_type}" in result.cause


@pytest.mark.parametrize(
    ("cov_type", "variance_factor", "expected"),
    [("nonrobust", 56 / 60, "n − k"), ("cluster", 11 / 12, "G/(G − 1)")],
)
def test_missing_small_sample_correction_is_named(cov_type, variance_factor, expected):
    assert (
        expected in judge_reported(cov_type, stderr=STDERR[cov_type] * variance_factor**0.5).cause
    )


@pytest.mark.parametrize("factors", [[1, 1.3, 1, 1], [1, np.nan, 1, 1]])
def test_no_convention_is_named_for_arbitrary_standard_errors(factors):
    result = judge_reported(stderr=STDERR["nonrobust"] * factors)
    assert result.verdict == "disagree"
    assert "match" not in result.cause


def test_hc3_is_not_judged_at_a_leverage_of_one():
    X = np.column_stack([PROBLEM.X[:, :2], np.arange(ROW_COUNT) == 0])
    problem = replace(PROBLEM, X=X)
    result = judge_fit(problem, get_exact_fit(problem, stderr=np.full(4, np.nan)), cov_type="HC3")
    assert result.verdict == "agree"
    assert result.stderr_digits is None


def test_p_values_from_the_t_distribution_agree():
    result = judge_reported(p_values=compute_p_values("nonrobust", stats.t(56)))
    assert result.verdict == "agree"
    assert result.notes == ()


def test_normal_p_values_disagree_with_classical_standard_errors():
    result = judge_reported(p_values=compute_p_values("nonrobust", stats.norm))
    assert result.verdict == "disagree"
    assert "use the normal distribution" in result.cause


def test_normal_p_values_are_a_convention_with_robust_standard_errors():
    result = judge_reported(
        "HC1", stderr=STDERR["HC1"], p_values=compute_p_values("HC1", stats.norm)
    )
    assert result.verdict == "agree"
    assert "use the normal distribution" in result.notes[0]


def test_one_sided_p_values_disagree():
    assert (
        judge_reported(p_values=compute_p_values("nonrobust", stats.t(56)) / 2).verdict
        == "disagree"
    )


@pytest.mark.parametrize(("error", "expected"), [(0, "agree"), (1e-3, "disagree")])
def test_printed_standard_errors_are_judged_to_their_last_digit(error, expected):
    printed = np.round(STDERR["nonrobust"], 3) + error
    printed[1] = np.nan  # omitted from the table
    rounding = PrintedRounding(np.zeros(4), stderr=np.full(4, 5e-4))
    assert judge_reported(rounding=rounding, stderr=printed).verdict == expected


def test_wrong_standard_error_is_named_with_both_values():
    actual = STDERR["nonrobust"] * [1, 1.1, 1.3, 1]
    cause = judge_reported(stderr=actual).cause
    assert f"{PROBLEM.terms[1]!r} is given as {actual[2]:.7g}" in cause
    assert "another order" not in cause
    assert f"{STDERR['nonrobust'][2]:.7g}" in cause


def test_permuted_standard_errors_are_identified():
    assert "another order" in judge_reported(stderr=np.roll(STDERR["nonrobust"], -1)).cause


def test_exact_standard_error_of_a_tiny_private_table_is_withheld():
    problem = replace(make_problem(5), private=True)
    result = judge_fit(problem, get_exact_fit(problem, stderr=np.full(4, 99.0)), diagnose=True)
    assert "is not the exact value" in result.cause


@pytest.mark.parametrize(
    ("cov_type", "fields", "expected"),
    [
        ("nonrobust", {}, ()),
        ("HC1", {}, ("HC1 standard errors (none reported)",)),
        ("HC1", {"stderr": STDERR["HC1"]}, ()),
        ("HC1", {"stderr": STDERR["HC1"], "intercept": 1e3}, ("standard errors",)),
    ],
)
def test_requested_or_reported_values_without_a_check_are_listed(cov_type, fields, expected):
    objective, fit = LeastSquares(PROBLEM, cov_type), replace(EXACT, **fields)
    assert Judgement(objective, [fit], "float64", Tolerance(1e-8)).unjudged == expected


def test_uncentered_r2_agrees_with_a_note_only_if_it_is_declared():
    problem = replace(PROBLEM, y=PROBLEM.y + 50, intercept=False)
    fit = get_exact_fit(problem)
    fit = replace(
        fit, r2=1 - np.sum((problem.y - problem.X @ fit.coef) ** 2) / np.sum(problem.y**2)
    )
    declared = judge_fit(problem, replace(fit, r2_centred=False))
    assert declared.verdict == "agree"
    assert "uncentred" in declared.notes[0]
    assert f"{declared.r2:.4g}" in declared.notes[0]
    undeclared = judge_fit(problem, fit, diagnose=True)
    assert undeclared.cause_kinds == ("reported-r2",)
    assert "uncentred" in undeclared.cause


def test_r2_of_a_constant_target_gets_a_note():
    result = judge_fit(
        replace(PROBLEM, y=np.full(ROW_COUNT, 3.0)),
        replace(EXACT, intercept=3.0, coef=np.zeros(3), r2=1.0),
    )
    assert result.verdict == "agree"
    assert "undefined" in result.notes[0]


@pytest.mark.parametrize("r2", [0.5, np.nan])
def test_wrong_r2_disagrees(r2):
    assert judge_reported(r2=r2).cause_kind == "reported-r2"
