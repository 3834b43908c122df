"""The reports of a comparison of two models: terminal, Markdown and JUnit."""

from rich.console import Console

from regbench.reports.content import diff_summary
from regbench.reports.formats import junit, markdown
from regbench.reports.formats.console import print_finding, print_paragraph, print_table
from regbench.results.difference import DiffResult
from regbench.results.schema import Verdict

_JUNIT_OUTCOMES: dict[Verdict, junit.Outcome] = {Verdict.DISAGREE: "failure", Verdict.AGREE: None}


def print_diff(diff: DiffResult, console: Console) -> None:
    print_paragraph(console, diff_summary.format_title(diff), "bold")
    print_paragraph(console, " ".join(diff.notes), "dim")
    console.print()
    for table in diff_summary.build_term_tables(diff):
        print_table(console, table)
        console.print()
    for finding in diff_summary.collect_findings(diff):
        print_finding(console, finding)
    style = "bold red" if diff.exit_status else "bold"
    print_paragraph(console, diff_summary.format_headline(diff), style)


def render_diff_markdown(diff: DiffResult) -> str:
    return markdown.render_comparison(
        f"regbench diff: {diff_summary.format_headline(diff)}",
        markdown.escape_text(diff_summary.format_title(diff)),
        diff_summary.collect_findings(diff),
        diff_summary.build_term_tables(diff),
        " ".join(diff.notes),
    )


def render_diff_junit(diff: DiffResult) -> str:
    """Write a test case for each quantity. One that could not be compared is an error."""
    findings = map(diff_summary.describe_quantity, diff.quantities)
    cases = [
        junit.Case(
            result.quantity,
            _JUNIT_OUTCOMES.get(result.verdict, "error"),
            " ".join([finding.title, *finding.paragraphs]),
        )
        for result, finding in zip(diff.quantities, findings, strict=True)
    ]
    return junit.render_suites("regbench diff", [(diff_summary.format_title(diff), cases)])
