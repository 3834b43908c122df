from dataclasses import replace

import numpy as np
import pytest

from regbench.evaluation.cross_validation import (
    aggregate_fold_scores,
    evaluate_grid_search,
    merge_fold_results,
)
from regbench.protocol import Model
from regbench.results.schema import CrossValidation, Scores
from tests.support.factories import make_problem, make_result, make_results
from tests.support.judging import build_problem, get_exact_fit, judge_fit


def make_cv(r2, **fields):
    return CrossValidation((), r2, 0.0, 1.0, 0.0, **fields)


def search_grid(exact_cvs, backend_cvs, **result_fields):
    grid = []
    for alpha, (exact_cv, cv) in enumerate(zip(exact_cvs, backend_cvs, strict=True), 1):
        problem = make_results(
            make_result(cv=cv, **result_fields), model=Model("ridge", alpha)
        ).problems[0]
        grid.append(replace(problem, reference=replace(problem.reference, cv=exact_cv)))
    return evaluate_grid_search("p", grid, None)


def make_failure(**tolerances):
    return make_result("disagree", cause="Wrong.").replace_tolerances(tolerances)


def test_scores_are_averaged():
    cv = aggregate_fold_scores([Scores(0.2, 1.0, 1.0, 0.5), Scores(0.4, 3.0, 1.0, 0.7)], False)
    assert cv.r2_mean == pytest.approx(0.3)
    assert cv.rmse_sd == 1
    assert cv.log_loss_mean == pytest.approx(0.6)
    assert cv.folds == ()
    assert cv.unique


def test_fold_without_scores_leaves_no_mean():
    assert aggregate_fold_scores([Scores(0.2, 1.0, 1.0), None], True) is None


def test_level_that_only_a_held_out_fold_has_makes_the_scores_not_unique():
    base = make_problem(40)
    problem = build_problem(np.column_stack([base.X, np.arange(40) < 8]), base.y)
    scores = [judge_fit(fold, get_exact_fit(fold)).test for fold in problem.iter_folds(4)]
    assert [fold.unique for fold in scores] == [False, True, True, True]
    assert not aggregate_fold_scores(scores, True).unique


def test_failing_fold_fails_the_result_and_skipped_fold_does_not():
    folds = [make_result("skipped"), make_failure()]
    assert merge_fold_results(make_result(), folds, True).cause == "On fold 2 of 2: Wrong."
    assert merge_fold_results(make_result(), folds[:1], True).verdict == "agree"


def test_accepting_option_covers_every_fold():
    folds = [make_failure(rtol=1e-5), make_failure(stderr_tol=0.1), make_result()]
    result = merge_fold_results(make_failure(rtol=1e-6), folds, True)
    assert result.accepting_option == "--rtol 1e-5 --stderr-tol 0.1"


def test_material_error_on_one_fold_is_not_negligible():
    folds = [make_failure(rtol=1e-5), make_failure()]
    result = merge_fold_results(make_failure(rtol=1e-6), folds, True)
    assert not result.negligible
    assert result.accepting_option is None
    assert result.cause.startswith("On fold 2")


@pytest.mark.parametrize("unique", [True, False])
def test_other_choice_fails_only_if_the_scores_are_unique(unique):
    search = search_grid([make_cv(0.5, unique=unique), make_cv(0.4)], [make_cv(0.3), make_cv(0.4)])
    assert search.alpha == (1 if unique else None)
    assert search.choices[0].alpha == 2
    assert search.choices[0].agrees != unique


@pytest.mark.parametrize("fields", [{"verdict": "limited"}, {"digits": 2.0}])
def test_accepted_approximate_fits_may_choose_another_alpha(fields):
    search = search_grid([make_cv(0.5), make_cv(0.499)], [make_cv(0.498), make_cv(0.499)], **fields)
    assert search.choices[0].agrees


def test_glm_grid_chooses_by_log_loss():
    cvs = [make_cv(None, log_loss_mean=0.6), make_cv(None, log_loss_mean=0.5)]
    search = search_grid(cvs, cvs)
    assert search.alpha == 2
    assert search.choices[0].agrees
