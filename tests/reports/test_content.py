"""What the reports say about verdicts, errors, scores and models."""

import re
from dataclasses import replace

import pytest

from regbench.families import UnknownFamilyError
from regbench.inputs.request import Request
from regbench.protocol import Model
from regbench.reports.charts import data_plots
from regbench.reports.content import coefficients, findings, regression_summary, text
from regbench.reports.content.style import Style
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import CrossValidation, ReferenceSolution, Scores
from regbench.results.statistics import Scatter
from tests.reports.factories import (
    REFERENCE,
    make_problem_result,
    make_profiled_problem,
    make_run,
    make_run_with_markup,
    make_search_run,
    make_single_problem_run,
    make_skipped_result,
    make_timed_result,
    render_unwrapped,
)

READABLE_FORMATS = ["txt", "md", "html"]
NEGLIGIBLE_RESULT = make_timed_result(
    "adam",
    verdict="disagree",
    digits=7.0,
    negligible=True,
    accepting_option="--rtol 1e-6",
    max_prediction_error=3e-7,
    max_stderr_distance=2e-6,
)


@pytest.mark.parametrize("suffix", READABLE_FORMATS)
def test_skip_reason_is_a_sentence(suffix):
    skipped = make_skipped_result("b", "it takes no weights")
    results = make_single_problem_run(make_timed_result("a"), skipped)
    assert "Reason: it takes no weights." in results.render(suffix)


def test_backends_share_a_finding_only_if_they_share_its_cause():
    causes = {"a": "Truncated.", "b": "Truncated.", "c": "Diverged."}
    results = make_single_problem_run(
        *(make_timed_result(name, verdict="disagree", cause=causes[name]) for name in causes)
    )
    assert findings.collect_run_findings(results) == [
        findings.Finding(Style.DISAGREE, "a and b are wrong on table.", ("Truncated.",)),
        findings.Finding(Style.DISAGREE, "c is wrong on table.", ("Diverged.",)),
    ]


def test_headline_counts_only_judged_results():
    correct = make_problem_result(make_timed_result("a"))
    skipped = make_problem_result(make_skipped_result("b"))
    get_headline = findings.format_headline
    assert get_headline(make_run(correct, correct, correct, skipped)).startswith("All 3 fits agree")
    assert get_headline(make_run(skipped)) == "Nothing could be judged."
    assert get_headline(make_run(correct, complete=False)).startswith("The run was interrupted.")
    assert get_headline(make_run_with_markup()).startswith("Of 2 fits, 1 is wrong and 1 agrees")
    assert "wrong alpha" in get_headline(make_search_run())


@pytest.mark.parametrize("suffix", [*READABLE_FORMATS, "xml"])
def test_negligible_error_is_not_called_wrong_and_names_the_accepting_option(suffix):
    report = render_unwrapped(make_single_problem_run(NEGLIGIBLE_RESULT), suffix)
    assert "The error is negligible. Predictions differ by up to 3e-07" in report
    assert "2e-06 standard errors. --rtol 1e-6 accepts it." in report
    assert "wrong" not in report


def test_headline_is_styled_as_negligible_only_if_nothing_else_fails():
    wrong = make_timed_result("b", verdict="disagree")
    alone, both = (make_single_problem_run(NEGLIGIBLE_RESULT, *rest) for rest in ([], [wrong]))
    assert findings.get_headline_style(alone) == Style.NEGLIGIBLE
    assert findings.get_headline_style(both) == Style.DISAGREE
    assert findings.format_headline(both) == (
        "Of 2 fits, 1 is wrong and 1 misses the tolerance by a negligible amount."
    )


@pytest.mark.parametrize("suffix", [*READABLE_FORMATS, "xml", "csv"])
def test_failure_shows_its_cause_kinds_and_warnings(suffix):
    result = make_timed_result(
        "port",
        verdict="disagree",
        cause="Two faults.",
        cause_kinds=(CauseKind.ALPHA_SCALED, CauseKind.INTERCEPT_PENALIZED),
        warnings=("UserWarning: shapes differ",),
    )
    report = render_unwrapped(make_single_problem_run(result), suffix)
    assert re.search("alpha-scaled[,;] intercept-penalised", report)
    assert "UserWarning: shapes differ" in report


@pytest.mark.parametrize("suffix", [*READABLE_FORMATS, "xml", "csv"])
def test_agreeing_result_shows_its_errors_method_and_notes(suffix):
    result = make_timed_result(
        "a",
        method="Cholesky factorisation",
        notes=("Its R² is uncentred.",),
        max_prediction_error=0.0025,
        max_stderr_distance=0.0041,
    )
    report = render_unwrapped(make_single_problem_run(result), suffix)
    for expected in ("Cholesky factorisation", "Its R² is uncentred.", "0.0025", "0.0041"):
        assert expected in report


@pytest.mark.parametrize("suffix", [*READABLE_FORMATS, "xml"])
@pytest.mark.parametrize("own_solver", [True, False])
def test_own_solver_is_labeled_even_if_untimed(suffix, own_solver):
    result = make_timed_result("numpy", seconds=None, own_solver=own_solver)
    report = render_unwrapped(make_single_problem_run(result), suffix)
    assert ("regbench’s own solver" in report) == own_solver


@pytest.mark.parametrize("suffix", READABLE_FORMATS)
def test_untimed_result_has_no_timing_text(suffix):
    results = make_single_problem_run(make_timed_result("model", seconds=None, memory=None))
    report = results.render(suffix).rpartition("</style>")[2]
    assert "The fit agrees with the exact answer." in report
    assert not re.search(r"\btimes?\b|fastest|first fit|ranked", report, re.IGNORECASE)


@pytest.mark.parametrize("suffix", ["md", "html"])
def test_code_keeps_its_lines(suffix):
    code = "for step in range(3):\n    coef = step"
    assert code in make_single_problem_run(make_timed_result("a", code=code)).render(suffix)


@pytest.mark.parametrize("suffix", READABLE_FORMATS)
def test_grid_search_and_scores_are_shown(suffix):
    report = render_unwrapped(make_search_run(), suffix)
    for expected in ("sklearn chose alpha 10, which is wrong", "0.777000", "3-fold CV", "0.600000"):
        assert expected in report


@pytest.mark.parametrize("suffix", READABLE_FORMATS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [({"cv": 4}, "4-fold CV"), ({"model": "ridge", "alpha": (1.0, 2.0)}, "5-fold CV")],
)
def test_fold_count_does_not_depend_on_itemized_folds(suffix, options, expected):
    cv = CrossValidation((), 0.5, 0.1, 1.0, 0.1)
    problem = make_problem_result(make_timed_result("a", cv=cv))
    assert expected in make_run(problem, request=Request(**options)).render(suffix)


@pytest.mark.parametrize("suffix", READABLE_FORMATS)
def test_scores_that_are_not_unique_have_no_exact_row(suffix):
    reference = replace(
        REFERENCE,
        test=Scores(-171.0, 1.0, 1.0, unique=False),
        cv=CrossValidation((), -183.0, 0.1, 1.0, 0.1, unique=False),
    )
    result = make_timed_result("a", cv=CrossValidation((), -97.5, 0.1, 1.0, 0.1))
    problem = make_problem_result(result, reference=reference)
    report = render_unwrapped(make_run(problem, request=Request(cv=5)), suffix)
    assert "rows are rank-deficient, so the held-out scores are not unique" in report
    assert "folds are rank-deficient, so the cross-validation scores are not unique" in report
    assert "-97.5" in report
    assert not re.search("-171|-183", report)


@pytest.mark.parametrize("suffix", [*READABLE_FORMATS, "xml"])
def test_grid_search_with_scores_that_are_not_unique_has_no_exact_choice(suffix):
    report = render_unwrapped(make_search_run(unique=False), suffix)
    assert "the scores and the best alpha are not unique" in report
    assert "exact search" not in report
    assert "The line is exact" not in report


@pytest.mark.parametrize("suffix", READABLE_FORMATS)
@pytest.mark.parametrize("kind", ["logistic", "poisson"])
def test_glm_report_has_no_least_squares_terms(suffix, kind):
    problem = make_profiled_problem(name="table", kind=kind)
    test_scores = Scores(0.25, 1.0, 1.0, log_loss=0.4321)
    problem = replace(problem, reference=replace(problem.reference, test=test_scores))
    report = render_unwrapped(make_run(problem), suffix)
    assert f"Deviance {problem.reference.deviance:.7g}" in report
    assert "pseudo-R² = 1 − deviance / null deviance" in report
    assert "log loss" in report
    assert "0.4321" in report
    assert not re.search(r"(?<!seudo-)R²|least.squares|SSE|Durbin|alpha 0", report)


def test_summary_names_the_covariance_type():
    problem = make_profiled_problem(name="table", cov_type="HC1")
    assert "Covariance type: HC1 (heteroskedasticity-consistent)" in make_run(problem).render(
        "html"
    )
    summary = replace(problem.summary, cov_type="cluster", cluster_counts=(12, 7), df_inference=6)
    assert regression_summary.describe_covariance(summary) == (
        "Covariance type: cluster (cluster-robust, 12 and 7 clusters). "
        "Tests use the t distribution with 6 degrees of freedom."
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Model("ridge", 2.0), "Σ r² + 2 ‖b‖²"),
        (Model("elastic-net", 2.0, 0.25), "Σ r² / (2 n) + 0.5 ‖b‖₁ + 1.5 ‖b‖² / 2"),
        (Model("logistic"), "Σ (log(1 + exp η) − y η)"),
        (Model("poisson", 3.0), "Σ (exp η − y η) + 3 ‖b‖² / 2"),
    ],
)
def test_objective_matches_the_model(model, expected):
    assert text.format_objective(make_problem_result(model=model)) == expected


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (Model(), "least squares"),
        (Model("lasso", 2.0, 1.0), "lasso, alpha 2"),
        (Model("elastic-net", 2.0, 0.5), "elastic-net, alpha 2, l1 ratio 0.5"),
        (Model("poisson", 3.0), "Poisson regression, alpha 3"),
    ],
)
def test_model_is_named_with_its_penalty(model, expected):
    assert text.format_model(model) == expected


def test_new_family_is_described_by_its_own_data(unknown_model):
    model = replace(unknown_model, alpha=2.0, l1_ratio=0.25)
    assert text.format_model(model) == "Wald regression, alpha 2, l1 ratio 0.25"
    objective = text.format_objective(make_problem_result(model=model))
    assert objective == "Σ (y / η⁴ − 2 / η²) + 0.5 ‖b‖₁ + 1.5 ‖b‖² / 2"


def test_unknown_link_is_not_plotted(unknown_model):
    problem = make_problem_result(model=unknown_model)
    with pytest.raises(UnknownFamilyError, match="sqrt link"):
        data_plots.compute_fitted_curve(problem, 0.0, 1.0, Scatter((1.0, 2.0), (1.0, 2.0)))


@pytest.mark.parametrize(
    ("value", "reference", "expected"),
    [
        (1.23456, 1.23456, ("1.23456", "", "")),
        (1.23756, 1.23456, ("1.23", "756", "")),
        (-1237.56, -1234.56, ("-123", "7.56", "")),
        (0.999999, 1.0000001, ("0.99999", "9", "")),
        (1.23756e-9, 1.23456e-9, ("1.23", "756", "e-09")),
        (-0.00123, 0.00123, ("", "-0.00123000", "")),
        (0.0, 5.0, ("", "0", "")),
        (0.0, 0.05, ("", "0", "")),
        (1e-12, 5.0, ("", "1.00000", "e-12")),
        (None, 1.0, ("", "not finite", "")),
    ],
)
def test_number_is_split_at_its_first_incorrect_digit(value, reference, expected):
    actual = coefficients.split_at_first_error(value, reference, 6)
    assert actual == coefficients.SplitNumber(*expected)


def test_column_with_a_large_mean_keeps_its_significant_digits():
    assert text.format_column_statistic(1750000705.0, 420.0) == "1750000705"
    assert text.format_column_statistic(1 / 3, 1.0) == "0.33333"


def test_truncated_coefficient_table_includes_the_worst_term():
    result = make_timed_result("a", verdict="disagree", coef=(2.0,) * 199 + (3.0,), worst_term=199)
    problem = make_problem_result(
        result,
        terms=tuple(f"x{index}" for index in range(200)),
        reference=ReferenceSolution(1.0, (2.0,) * 200, 0.9, 201),
    )
    rows = coefficients.build_coefficient_rows(problem)
    assert [row.term for row in rows if row.values[0][1].incorrect] == ["x199"]
    assert len(rows) == coefficients.MAX_DISPLAYED_TERMS + 1


@pytest.mark.parametrize("suffix", ["md", "html"])
def test_data_from_python_has_no_repeat_command(suffix):
    problem = make_problem_result(make_timed_result("a"))
    assert "regbench run" not in make_run(problem).render(suffix)
    assert "regbench run" in make_run(replace(problem, private=False)).render(suffix)
    assert "regbench run t.csv" in make_run(problem, request=Request(("t.csv",))).render(suffix)


@pytest.mark.parametrize("suffix", READABLE_FORMATS)
@pytest.mark.parametrize("kind", [CauseKind.STANDARD_ERRORS, CauseKind.REPORTED_R2])
def test_failure_in_a_reported_statistic_is_not_called_a_wrong_fit(kind, suffix):
    result = make_timed_result(
        "library", verdict="disagree", cause="Differs.", cause_kind=kind, max_prediction_error=1e-13
    )
    output = render_unwrapped(make_single_problem_run(result), suffix)
    assert "library has the right coefficients but" in output
    assert "The fit has the right coefficients but" in output
    assert "is wrong" not in output
    assert "Predictions differ" not in output


def test_r2_that_rounds_to_zero_has_no_sign():
    assert text.format_r2(-1e-16) == "0.000000"


def test_estimated_theta_and_standardisation_are_shown():
    model = Model("negative-binomial", 2.0, 1.0, standardize=True, estimated_theta=4.5)
    results = make_timed_result("a", theta=4.6), make_timed_result("b")
    problem = make_problem_result(*results, model=model)
    assert text.format_model(model) == (
        "negative binomial regression, theta 4.5 (estimated), alpha 2, l1 ratio 1, standardised"
    )
    assert text.format_objective(problem).endswith(" + 2 ‖s b‖₁")
    (_, wrong), (_, missing) = coefficients.build_coefficient_rows(problem)[-1].values
    assert wrong.incorrect
    assert missing.correct == text.MISSING
