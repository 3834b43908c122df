"""The reports of a regression check: terminal, Markdown and JUnit."""

from rich.console import Console

from regbench.reports.content import check_summary, text
from regbench.reports.content.style import Style
from regbench.reports.formats import junit, markdown
from regbench.reports.formats.console import print_finding, print_paragraph, print_table
from regbench.results.comparison import CheckResult, ResultComparison

_JUNIT_OUTCOMES: dict[Style, junit.Outcome] = {Style.DISAGREE: "failure", Style.AGREE: None}


def print_check(check: CheckResult, console: Console) -> None:
    for line in check_summary.describe_environment_changes(check):
        print_paragraph(console, line, "bold")
    console.print()
    for table in check_summary.build_comparison_tables(check):
        print_table(console, table)
        console.print()
    print_paragraph(console, check_summary.describe_own_solvers(check), "dim")
    for finding in check_summary.collect_findings(check):
        print_finding(console, finding)
    headline_style = "bold red" if check.exit_status else "bold"
    print_paragraph(console, check_summary.format_headline(check), headline_style)


def render_check_markdown(check: CheckResult) -> str:
    return markdown.render_comparison(
        f"regbench check: {check_summary.format_headline(check)}",
        markdown.render_list(check_summary.describe_environment_changes(check)),
        check_summary.collect_findings(check),
        check_summary.build_comparison_tables(check),
        check_summary.describe_own_solvers(check),
    )


def render_check_junit(check: CheckResult) -> str:
    """Write a test case for each aspect of each result. An undecided one is skipped, not passed."""
    sentences = (
        text.format_sentence("; ".join(check_summary.describe_environment_changes(check))),
        check_summary.format_headline(check),
        check_summary.describe_own_solvers(check),
    )
    outcome: junit.Outcome = "error" if check.exit_status == 3 else None
    summary_case = junit.Case("environments", outcome, " ".join(filter(None, sentences)))
    suites = {"regbench check": [summary_case]}
    for row in check.rows:
        suites.setdefault(row.key[0], []).extend(_build_junit_cases(row))
    return junit.render_suites("regbench check", suites.items())


def _build_junit_cases(row: ResultComparison) -> list[junit.Case]:
    return [
        junit.Case(
            f"{'-'.join(row.key[1:])}: {aspect}",
            _JUNIT_OUTCOMES.get(check_summary.get_status_style(change.status), "skipped"),
            f"{change.status}. {change.sentence or change.ratio or ''}".strip(),
        )
        for aspect, change in row.changes.items()
    ]
