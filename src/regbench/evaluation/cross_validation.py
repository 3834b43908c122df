"""Cross-validation scores and grid search, aggregated from the results of the folds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regbench.evaluation.accuracy import count_digits
from regbench.protocol import DEFAULT_TOLERANCES
from regbench.reference.solution import finite_or_none
from regbench.results.schema import (
    FAILING_VERDICTS,
    PASSING_VERDICTS,
    AlphaChoice,
    CrossValidation,
    GridSearch,
    ProblemResult,
    Result,
    Scores,
    Verdict,
)


def aggregate_fold_scores(folds: Sequence[Scores | None], itemized: bool) -> CrossValidation | None:
    """Return the folds' means and standard deviations, or None unless every fold has scores.

    Each fold's own scores are kept only if `itemized`.
    """
    scores = [fold for fold in folds if fold]
    if not scores or len(scores) < len(folds):
        return None
    return CrossValidation(
        tuple(scores) if itemized else (),
        *_compute_mean_and_std([fold.r2 for fold in scores]),
        *_compute_mean_and_std([fold.rmse for fold in scores]),
        log_loss_mean=_compute_mean_and_std([fold.log_loss for fold in scores])[0],
        unique=all(fold.unique for fold in scores),
    )


@np.errstate(over="ignore")
def _compute_mean_and_std(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    array = np.array(values, float)  # None becomes NaN
    return finite_or_none(array.mean()), finite_or_none(array.std())


def merge_fold_results(result: Result, folds: Sequence[Result], itemized: bool) -> Result:
    """Add the folds' scores to `result`. It fails if any fold does; a skipped fold is ignored."""
    result = replace(result, cv=aggregate_fold_scores([fold.test for fold in folds], itemized))
    failures = {
        number: fold for number, fold in enumerate(folds, 1) if fold.verdict in FAILING_VERDICTS
    }
    if not failures:
        return result
    tolerances = _merge_tolerances([result, *failures.values()])
    if result.verdict in PASSING_VERDICTS or (result.negligible and not tolerances):
        number, fold = min(failures.items(), key=lambda item: item[1].negligible)
        result = replace(
            result,
            verdict=fold.verdict,
            cause=f"On fold {number} of {len(folds)}: {fold.cause}",
            cause_kind=fold.cause_kind,
            cause_kinds=fold.cause_kinds,
            digits=fold.digits,
            worst_term=fold.worst_term,
            max_prediction_error=fold.max_prediction_error,
            max_stderr_distance=fold.max_stderr_distance,
            joint_distance=fold.joint_distance,
            warnings=fold.warnings,
        )
    return result.replace_tolerances(tolerances)


def _merge_tolerances(results: Sequence[Result]) -> dict[str, float]:
    """Return tolerances that accept every failing result, or {} if none accepts one of them."""
    accepting = [r.accepting_tolerances for r in results if r.verdict not in PASSING_VERDICTS]
    items = sorted(item for tolerances in accepting for item in tolerances.items())
    return dict(items) if all(accepting) else {}  # the last value of each name is the largest


def evaluate_grid_search(
    name: str, grid: Sequence[ProblemResult], rtol: float | None
) -> GridSearch:
    """Choose the first alpha with the best mean score, as `GridSearchCV` does.

    Where the folds' scores are not unique, no choice is exact and every backend's is accepted.
    """
    alphas = tuple(problem.model.alpha for problem in grid)
    exact_scores = _list_selection_scores([problem.reference.cv for problem in grid])
    problem_names = tuple(problem.name for problem in grid)
    if exact_scores is None:
        return GridSearch(name, alphas, problem_names, None, ())
    is_unique = all(problem.reference.cv and problem.reference.cv.unique for problem in grid)
    best_score, choices = max(exact_scores), []
    for results in zip(*(problem.results for problem in grid), strict=False):
        first: Result = results[0]
        verdicts = {result.verdict for result in results}
        if Verdict.SKIPPED in verdicts:
            continue
        scores = _list_selection_scores([result.cv for result in results])
        if scores is None:
            choices.append(AlphaChoice(*first.key, None, agrees=False))
            continue
        index = int(np.argmax(scores))
        tolerance = rtol or DEFAULT_TOLERANCES[first.dtype]
        # Fits that pass with errors above `rtol`, as `limited` or by --stderr-tol, can rank two
        # close alphas in either order.
        is_approximate = Verdict.LIMITED in verdicts or any(
            result.verdict == Verdict.AGREE
            and result.digits is not None
            and result.digits < count_digits(tolerance)
            for result in results
        )
        is_best = exact_scores[index] >= best_score - tolerance * max(1.0, abs(best_score))
        agrees = is_best or is_approximate or not is_unique
        choices.append(AlphaChoice(*first.key, alphas[index], agrees))
    alpha = alphas[exact_scores.index(best_score)] if is_unique else None
    return GridSearch(name, alphas, problem_names, alpha, tuple(choices))


def _list_selection_scores(grid: Sequence[CrossValidation | None]) -> list[float] | None:
    """Return each alpha's mean R², or its negated mean log loss if the model has one."""
    scores = [cv.r2_mean if cv.log_loss_mean is None else -cv.log_loss_mean for cv in grid if cv]
    defined = [score for score in scores if score is not None]
    return defined if len(defined) == len(grid) else None
