"""Held-out scores, cross-validation scores and grid-search choices."""

from collections import defaultdict

from regbench.formatting import join_names
from regbench.reports.content import text
from regbench.reports.content.table import Table, build_table
from regbench.results.schema import CrossValidation, GridSearch, ProblemResult, RunResults, Scores

_NOT_UNIQUE_NOTE = (
    "The {} are rank-deficient, so the {} scores are not unique: "
    "equally optimal fits score differently, and there is no exact score."
)


def build_score_tables(problem: ProblemResult, results: RunResults) -> list[Table]:
    """Return the held-out and cross-validation tables, for those scores that the run has."""
    tables = (_build_held_out_table(problem, results), _build_cv_table(problem, results))
    return [table for table in tables if table.rows or table.note]


def _select_scores[S: (Scores, CrossValidation)](
    reference_scores: S | None, backend_scores: list[tuple[str, S | None]]
) -> tuple[list[tuple[str, S]], bool]:
    """Return the labelled scores and whether they are unique. If not, omit the reference's."""
    labeled = [(label, scores) for label, scores in backend_scores if scores]
    exact = [("exact", reference_scores)] if reference_scores else []
    is_unique = all(scores.unique for _, scores in exact + labeled)
    return exact + labeled if is_unique else labeled, is_unique


def _build_held_out_table(problem: ProblemResult, results: RunResults) -> Table:
    get_label = text.ResultLabeler(results)
    labeled_scores, is_unique = _select_scores(
        problem.reference.test, [(get_label(result), result.test) for result in problem.results]
    )
    rows = [
        [
            label,
            text.format_number(scores.log_loss),
            text.format_r2(scores.r2),
            text.format_number(scores.rmse),
            text.format_number(scores.mae),
        ]
        for label, scores in labeled_scores
    ]
    model = problem.model
    headings = ["held out", text.get_loss_label(model), text.get_r2_label(model), "RMSE", "MAE"]
    note = "" if is_unique else _NOT_UNIQUE_NOTE.format("training rows", "held-out")
    return build_table(headings, rows, note=note)


def _build_cv_table(problem: ProblemResult, results: RunResults) -> Table:
    get_label = text.ResultLabeler(results)
    labeled_scores, is_unique = _select_scores(
        problem.reference.cv, [(get_label(result), result.cv) for result in problem.results]
    )
    # `CrossValidation.folds` is empty for small private tables, so the count is the request's.
    title = f"{results.request.fold_count}-fold CV"
    r2_heading = f"mean {text.get_r2_label(problem.model)}"
    rows = [
        [
            label,
            text.format_number(cv.log_loss_mean),
            text.format_r2(cv.r2_mean),
            text.format_number(cv.r2_sd, 3),
            text.format_number(cv.rmse_mean),
            text.format_number(cv.rmse_sd, 3),
        ]
        for label, cv in labeled_scores
    ]
    loss_heading = f"mean {text.get_loss_label(problem.model)}"
    headings = [title, loss_heading, r2_heading, "sd", "mean RMSE", "sd"]
    note = "" if is_unique else _NOT_UNIQUE_NOTE.format("training folds", "cross-validation")
    return build_table(headings, rows, note=note)


def get_search_problems(search: GridSearch, results: RunResults) -> list[ProblemResult]:
    """Return the problems of `search`, in ascending order of alpha."""
    problems = (problem for problem in results.problems if problem.name in search.problems)
    return sorted(problems, key=lambda problem: problem.model.alpha)


def has_unique_scores(search: GridSearch, results: RunResults) -> bool:
    problems = get_search_problems(search, results)
    return all(problem.reference.cv.unique for problem in problems if problem.reference.cv)


def describe_reference_choice(search: GridSearch, results: RunResults) -> str:
    if not has_unique_scores(search, results):
        return (
            "The training folds are rank-deficient, so the scores and the best alpha are not "
            "unique, and no choice is judged."
        )
    if search.alpha is None:
        return "The exact search has no score by which to choose an alpha."
    return f"The exact search chooses alpha {search.alpha:g}."


def describe_grid_search(search: GridSearch, results: RunResults) -> str:
    """Say which alpha the reference and each backend chose."""
    get_label = text.ResultLabeler(results)
    labels_by_choice: dict[tuple[float | None, bool], list[str]] = defaultdict(list)
    for choice in search.choices:
        labels_by_choice[choice.alpha, choice.agrees].append(get_label(choice))
    sentences = [describe_reference_choice(search, results)]
    for (alpha, agrees), labels in labels_by_choice.items():
        if alpha is None:
            outcome = "no alpha"
        elif alpha == search.alpha:
            outcome = "the same"
        elif search.alpha is None:
            outcome = f"alpha {alpha:g}"
        else:
            outcome = f"alpha {alpha:g}, which is {'also accepted' if agrees else 'wrong'}"
        sentences.append(f"{join_names(labels)} chose {outcome}.")
    return " ".join(sentences)
