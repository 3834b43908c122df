"""Sentences on the verdicts of a run. They contain users' names, so each format escapes them."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from regbench.formatting import join_names
from regbench.reports.content import text
from regbench.reports.content.style import Style, get_result_style
from regbench.results.abridgement import abridge_problem
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import (
    FAILING_VERDICTS,
    FixedEffects,
    ProblemResult,
    Result,
    RunResults,
    Verdict,
)

INEXACT_VERDICTS = (Verdict.CLOSE, Verdict.DISAGREE)  # explained with the size of the error
# The singular and plural predicate for the backends or fits that have each style.
_PREDICATES = {
    Style.DISAGREE: ("is wrong", "are wrong"),
    Style.ERROR: ("failed", "failed"),
    Style.NEGLIGIBLE: (
        "misses the tolerance by a negligible amount",
        "miss the tolerance by a negligible amount",
    ),
    Style.CLOSE: ("is close to the exact answer", "are close to the exact answer"),
    Style.LIMITED: ("is limited by precision", "are limited by precision"),
    Style.AGREE: ("agrees with the exact answer", "agree with the exact answer"),
    Style.SKIPPED: ("was skipped", "were skipped"),
}
# The predicates for a `disagree` whose coefficients pass, by the kind of its cause.
_STATISTIC_PREDICATES: dict[str | None, tuple[str, str]] = {
    CauseKind.STANDARD_ERRORS: (
        "has the right coefficients but different standard errors or p-values",
        "have the right coefficients but different standard errors or p-values",
    ),
    CauseKind.REPORTED_R2: (
        "has the right coefficients but reports a different R²",
        "have the right coefficients but report a different R²",
    ),
    CauseKind.REPORTED_STATISTIC: (
        "has the right coefficients but reports a different statistic",
        "have the right coefficients but report a different statistic",
    ),
}


@dataclass(frozen=True)
class Finding:
    """A title and the paragraphs that explain it."""

    style: Style
    title: str
    paragraphs: tuple[str, ...]


@dataclass(frozen=True)
class _Outcome:
    """The key by which results are grouped into one sentence."""

    style: Style
    predicates: tuple[str, str]

    def get_predicate(self, subject_count: int) -> str:
        return self.predicates[subject_count != 1]


def fails_only_in_statistics(result: Result) -> bool:
    """Return True if the coefficients pass, but the reported R² or inference does not."""
    is_statistic = result.cause_kind in _STATISTIC_PREDICATES
    is_explained = CauseKind.UNKNOWN not in result.cause_kinds
    return result.verdict == Verdict.DISAGREE and is_statistic and is_explained


def _classify_outcome(result: Result) -> _Outcome:
    style = get_result_style(result)
    if style == Style.SKIPPED and result.coef:
        return _Outcome(style, ("could not be judged",) * 2)
    if fails_only_in_statistics(result):
        return _Outcome(style, _STATISTIC_PREDICATES[result.cause_kind])
    return _Outcome(style, _PREDICATES[style])


def format_headline(results: RunResults) -> str:
    counts = Counter(
        _classify_outcome(result) for _, result in results if result.verdict != Verdict.SKIPPED
    )
    fit_count = counts.total()
    if not fit_count:
        return "Nothing could be judged."
    if fit_count == 1:
        headline = f"The fit {next(iter(counts)).get_predicate(1)}."
    elif len(counts) == 1:
        subject = "Both" if fit_count == 2 else f"All {fit_count}"
        headline = f"{subject} fits {next(iter(counts)).get_predicate(fit_count)}."
    else:
        clauses = [
            f"{counts[outcome]} {outcome.get_predicate(counts[outcome])}"
            for outcome in sorted(counts, key=lambda outcome: outcome.style.display_order)
        ]
        headline = f"Of {fit_count} fits, {join_names(clauses)}."
    for problem in results.problems:
        headline = f"{headline} {describe_objective(problem)}".rstrip()
    if wrong_count := _count_wrong_alphas(results):
        headline += (
            f" The grid search chose the wrong alpha {text.format_count(wrong_count, 'time')}."
        )
    return headline if results.complete else f"The run was interrupted. {headline}"


def describe_objective(problem: ProblemResult) -> str:
    return problem.objective and text.format_sentence(f"Declared objective: {problem.objective}")


def _count_wrong_alphas(results: RunResults) -> int:
    return sum(not choice.agrees for search in results.searches for choice in search.choices)


def get_headline_style(results: RunResults) -> Style:
    """A run that fails only by negligible errors is not styled as wrong."""
    if not results.exit_status:
        return Style.AGREE
    failures = {get_result_style(r) for _, r in results if r.verdict in FAILING_VERDICTS}
    if failures == {Style.NEGLIGIBLE} and not _count_wrong_alphas(results):
        return Style.NEGLIGIBLE
    return Style.DISAGREE


def describe_error_size(result: Result) -> str:
    """State the largest prediction and coefficient errors, or return "" if neither is known."""
    clauses = []
    if result.max_prediction_error is not None:
        error = text.format_error(result.max_prediction_error)
        clauses.append(f"predictions differ by up to {error} in the target’s units")
    if result.max_stderr_distance is not None:
        distance = text.format_error(result.max_stderr_distance)
        clauses.append(f"coefficients differ by up to {distance} standard errors")
    return text.format_sentence(", and ".join(clauses).capitalize())


def explain_result(result: Result) -> tuple[str, ...]:
    """Return the cause of a result that is not `agree`, its error size and its warnings."""
    if result.verdict == Verdict.AGREE:
        return ()
    cause = text.format_sentence(result.cause or "")
    if result.verdict == Verdict.SKIPPED and not result.coef:
        # The cause is a clause, which may start with a module's name.
        return (f"Reason: {cause}",) if cause else ()
    if kinds := result.cause_kinds or tuple(filter(None, [result.cause_kind])):
        cause += f" [{', '.join(kinds)}]"
    paragraphs = [cause]
    if get_result_style(result) == Style.NEGLIGIBLE:
        option = f"{result.accepting_option} accepts it." if result.accepting_option else ""
        sentences = ("The error is negligible.", describe_error_size(result), option)
        paragraphs.insert(0, " ".join(filter(None, sentences)))
    elif result.verdict in INEXACT_VERDICTS and not fails_only_in_statistics(result):
        paragraphs.append(describe_error_size(result))
    paragraphs += [
        text.format_sentence(f"Warning during the fit: {' '.join(warning.split())}")
        for warning in result.warnings
    ]
    return tuple(filter(None, paragraphs))


def collect_run_findings(results: RunResults) -> list[Finding]:
    """Return a finding for each group of backends with the same failures, the most severe first.

    Each paragraph is one explanation, prefixed with its problems if there are several.
    """
    get_label = text.ResultLabeler(results)
    failures: dict[tuple[str, _Outcome], list[tuple[str, str]]] = defaultdict(list)
    for problem, result in results:
        if result.verdict != Verdict.AGREE:
            explanation = " ".join(explain_result(result))
            failures[get_label(result), _classify_outcome(result)].append(
                (problem.name, explanation)
            )
    groups: dict[tuple[_Outcome, tuple[tuple[str, str], ...]], list[str]] = defaultdict(list)
    for (label, outcome), explained_problems in failures.items():
        groups[outcome, tuple(explained_problems)].append(label)
    findings = [
        _build_run_finding(outcome, labels, dict(explained_problems), len(results.problems))
        for (outcome, explained_problems), labels in groups.items()
    ]
    return sorted(findings, key=lambda finding: finding.style.display_order)


def collect_cause_findings(results: RunResults) -> list[Finding]:
    """Return a finding for each outcome and first cause kind, the most severe first."""
    get_label = text.ResultLabeler(results)
    groups: dict[tuple[_Outcome, str], list[tuple[str, Result]]] = defaultdict(list)
    for problem, result in results:
        if result.verdict != Verdict.AGREE:
            key = _classify_outcome(result), result.cause_kind or ""
            groups[key].append((problem.name, result))
    findings = []
    for (outcome, kind), group in sorted(groups.items(), key=lambda item: -len(item[1])):
        subjects: dict[str, list[str]] = defaultdict(list)
        for problem_name, result in group:
            explanation = " ".join(explain_result(result))
            subjects[explanation].append(f"{get_label(result)} on {problem_name}")
        title = (
            f"{text.format_count(len(group), 'fit')} {outcome.get_predicate(len(group))}"
            f"{f' [{kind}]' * bool(kind)}: "
            f"{join_names(dict.fromkeys(result.backend for _, result in group))}"
        )
        paragraphs = (f"{join_names(names)}: {reason}" for reason, names in subjects.items())
        findings.append(Finding(outcome.style, title, tuple(paragraphs)))
    return sorted(findings, key=lambda finding: finding.style.display_order)


def _build_run_finding(
    outcome: _Outcome, labels: list[str], explanations: dict[str, str], problem_count: int
) -> Finding:
    """`explanations` maps the name of each affected problem to its explanation."""
    affects_all = 2 < problem_count == len(explanations)
    scope = f"all {problem_count} problems" if affects_all else join_names(explanations, 5)
    title = f"{join_names(labels)} {outcome.get_predicate(len(labels))} on {scope}."
    problems_by_explanation: dict[str, list[str]] = defaultdict(list)
    for problem_name, explanation in explanations.items():
        problems_by_explanation[explanation].append(problem_name)
    paragraphs = tuple(
        f"{join_names(names, 3)}: {explanation}" if len(names) < len(explanations) else explanation
        for explanation, names in problems_by_explanation.items()
        if explanation
    )
    return Finding(outcome.style, title, paragraphs)


def collect_problem_findings(
    problem: ProblemResult, get_label: text.ResultLabeler
) -> list[Finding]:
    """Return a finding for each distinct explanation on one problem, other than skips."""
    groups: dict[tuple[_Outcome, tuple[str, ...]], list[str]] = defaultdict(list)
    for result in problem.results:
        if result.verdict not in (Verdict.AGREE, Verdict.SKIPPED):
            groups[_classify_outcome(result), explain_result(result)].append(get_label(result))
    return [
        Finding(
            outcome.style, f"{join_names(labels)} {outcome.get_predicate(len(labels))}.", paragraphs
        )
        for (outcome, paragraphs), labels in groups.items()
    ]


def _describe_fixed_effects(effects: FixedEffects) -> str:
    factors = zip(effects.names, effects.level_counts, strict=True)
    levels = join_names([f"{name} ({text.format_count(n, 'level')})" for name, n in factors])
    note = (
        f"Fixed effects: {levels}, with {'at most ' * (not effects.is_rank_exact)}"
        f"{text.format_count(effects.rank, 'free parameter')}. R² is the within R², and the "
        f"reference’s error bound is {text.format_error(effects.error_bound)}."
    )
    if effects.absorbed_terms:
        note += f" Absorbed by the effects, and not judged: {join_names(effects.absorbed_terms)}."
    return note


def describe_guarantee(problem: ProblemResult) -> str:
    """State what a certified reference guarantees. Return "" for an exact one."""
    reference = problem.reference
    if reference.error_bound is None:
        return ""
    bound = f"to a relative error of {text.format_error(reference.error_bound)}"
    if reference.guarantee == "coefficients":
        return f"The reference’s coefficients are certified {bound}."
    return (
        f"The reference’s fitted values are certified {bound}. Without an L2 penalty the "
        "coefficients may not be unique, so fitted values are compared instead."
    )


def collect_problem_notes(problem: ProblemResult) -> list[str]:
    """Return the notes on the data and on the reference solution."""
    problem = abridge_problem(problem)
    notes, reference = list(problem.notes), problem.reference
    limits = zip(("the intercept", *problem.terms), reference.limits, strict=True)
    infinite = {term: text.format_number(limit) for term, limit in limits if math.isinf(limit)}
    if count := reference.separated_rows:
        values = join_names([f"{limit} for {term}" for term, limit in infinite.items()])
        consequence = f", so the estimate is {values}" if infinite else ""
        notes.append(
            f"Quasi-complete separation: {problem.target} is predicted perfectly in {count:,} of "
            f"{problem.rows:,} rows{consequence}. Predictions for those rows must be near their "
            "limits. The finite coefficients and the statistics are those of the other rows."
        )
    absorbed_terms = reference.fixed_effects.absorbed_terms if reference.fixed_effects else ()
    if reference.fixed_effects:
        notes.append(_describe_fixed_effects(reference.fixed_effects))
    if guarantee := describe_guarantee(problem):
        notes.append(guarantee)
    elif dependent := [t for t in reference.dependent if t not in (*infinite, *absorbed_terms)]:
        notes.append(
            f"The coefficients of {join_names(dependent)} are not unique, "
            "so fitted values are compared instead."
        )
    if reference.deviance is not None:
        notes.append(
            f"Deviance {text.format_number(reference.deviance, 7)}, "
            f"null deviance {text.format_number(reference.null_deviance, 7)}; "
            "pseudo-R² = 1 − deviance / null deviance."
        )
    return notes


def list_notes(result: Result) -> list[str]:
    """Return the result's notes, and a sentence on what its verdict does not cover."""
    unjudged = [f"Not judged: {'; '.join(result.unjudged)}."] if result.unjudged else []
    return [*result.notes, *unjudged]


def collect_result_notes(problem: ProblemResult, get_label: text.ResultLabeler) -> list[str]:
    """Return each distinct note, prefixed with the backends that have it."""
    labels_by_note: dict[str, list[str]] = defaultdict(list)
    for result in problem.results:
        for note in list_notes(result):
            labels_by_note[note].append(get_label(result))
    return [f"{join_names(labels)}: {note}" for note, labels in labels_by_note.items()]
