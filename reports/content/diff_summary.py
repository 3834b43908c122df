"""The sentences and the tables of a comparison of two models, which every format shares."""

from regbench.formatting import join_names
from regbench.reports.content import text
from regbench.reports.content.findings import Finding
from regbench.reports.content.style import Style
from regbench.reports.content.table import Cell, Table, build_table
from regbench.results.difference import DiffResult, QuantityDifference
from regbench.results.schema import FAILING_VERDICTS, PASSING_VERDICTS, Verdict

_MAX_TABLE_ROWS = 20
_TERM_QUANTITIES = ("coefficients", "standard errors")


def format_title(diff: DiffResult) -> str:
    first, second = diff.first, diff.second
    return f"First: {first.name} ({first.dtype}). Second: {second.name} ({second.dtype})."


def format_headline(diff: DiffResult) -> str:
    verdict, predicate = {
        0: (Verdict.AGREE, "agree in their"),
        1: (Verdict.DISAGREE, "differ in their"),
        3: (Verdict.SKIPPED, "could not be compared by their"),
    }[diff.exit_status]
    quantities = join_names(q.quantity for q in diff.quantities if q.verdict == verdict)
    headline = f"The models {predicate} {quantities}."
    for position, own, other in (
        ("first", diff.first, diff.second),
        ("second", diff.second, diff.first),
    ):
        if (
            diff.exit_status
            and own.verdict in PASSING_VERDICTS
            and other.verdict in FAILING_VERDICTS
        ):
            return f"{headline} The {position} is right."
    return headline


def describe_quantity(result: QuantityDifference) -> Finding:
    count = text.format_count(
        result.count, "term" if result.quantity in _TERM_QUANTITIES else "row"
    )
    title = {
        Verdict.AGREE: f"agree in {count}",
        Verdict.DISAGREE: f"differ in {result.differing_count:,} of {count}"
        if result.count
        else "differ",
    }.get(result.verdict, "could not be compared")
    if result.max_difference is not None and result.verdict != Verdict.SKIPPED:
        title += f"; the largest difference is {result.max_difference:g}"
    return Finding(Style(result.verdict), f"The {result.quantity} {title}.", result.sentences)


def collect_findings(diff: DiffResult) -> list[Finding]:
    findings = list(map(describe_quantity, diff.quantities))
    for position, model in (("first", diff.first), ("second", diff.second)):
        if model.verdict:
            outcome = "not judged" if model.verdict == Verdict.SKIPPED else model.verdict
            title = f"The {position} against the exact solution: {outcome}."
            findings.append(Finding(Style(model.verdict), title, model.explanation))
    return findings


def build_term_tables(diff: DiffResult) -> list[Table]:
    """Return a table of coefficients and one of standard errors, with the differing terms first."""
    tables = []
    for quantity in _TERM_QUANTITIES:
        terms = sorted((t for t in diff.terms if t.quantity == quantity), key=lambda t: t.agrees)
        rows: list[list[str | Cell]] = [
            [
                term.term,
                *(text.format_number(value, 10) for value in (term.first, term.second)),
                Cell("agrees", Style.AGREE) if term.agrees else Cell("differs", Style.DISAGREE),
            ]
            for term in terms[:_MAX_TABLE_ROWS]
        ]
        note = f"The JSON report has all {len(terms):,}." if len(terms) > len(rows) else ""
        if rows:
            tables.append(build_table([quantity, "first", "second", "result"], rows, note=note))
    return tables
