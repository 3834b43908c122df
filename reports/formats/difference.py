"""The reports of a comparison of two models: terminal, JSON, HTML, Markdown and JUnit."""

import io

import msgspec
from rich.console import Console

from regbench.reports.content import diff_summary
from regbench.reports.formats import junit, markdown
from regbench.reports.formats.console import print_finding, print_paragraph, print_table
from regbench.reports.formats.html import render_template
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


def render_diff_text(diff: DiffResult) -> str:
    file = io.StringIO()
    print_diff(diff, Console(file=file, width=80, color_system=None, force_jupyter=False))
    return file.getvalue()


def render_diff_json(diff: DiffResult) -> str:
    return msgspec.json.encode(diff).decode() + "\n"


def render_diff_html(diff: DiffResult) -> str:
    return render_template("diff.html", diff=diff, diff_summary=diff_summary)


def render_diff_notebook(diff: DiffResult) -> str:
    return render_template("diff_notebook.html", diff=diff, diff_summary=diff_summary)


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
