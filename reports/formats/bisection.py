"""The reports of a bisection: terminal and Markdown."""

from rich.console import Console
from rich.text import Text

from regbench.reports.content import bisection_summary, text
from regbench.reports.formats import markdown
from regbench.reports.formats.console import INDENT, print_finding, print_paragraph, print_table
from regbench.results.bisection import BisectionResult


def print_bisection(bisection: BisectionResult, console: Console) -> None:
    for title, table in bisection_summary.build_release_tables(bisection).items():
        print_paragraph(console, title, "bold")
        print_table(console, table, INDENT)
        console.print()
    print_paragraph(console, bisection_summary.describe_measurements(bisection), "dim")
    print_paragraph(console, bisection_summary.describe_coverage(bisection), "dim")
    for finding in bisection_summary.collect_findings(bisection):
        print_finding(console, finding)
    print_paragraph(console, bisection_summary.format_headline(bisection), "bold")
    if command := bisection_summary.format_pin_command(bisection):
        # Unwrapped, so that the command can be copied.
        console.print(Text(f"To avoid it: {text.escape_line(command)}"), soft_wrap=True)


def render_bisection_markdown(bisection: BisectionResult) -> str:
    escape_text = markdown.escape_text
    blocks = [f"### regbench bisect: {escape_text(bisection_summary.format_headline(bisection))}"]
    blocks += map(markdown.render_finding, reversed(bisection_summary.collect_findings(bisection)))
    if command := bisection_summary.format_pin_command(bisection):
        blocks += ["To avoid the regression:", markdown.render_code(command, "sh")]
    blocks.append(escape_text(bisection_summary.describe_coverage(bisection)))
    for title, table in bisection_summary.build_release_tables(bisection).items():
        blocks += [f"**{escape_text(title)}**", markdown.render_table(table)]
    blocks.append(escape_text(bisection_summary.describe_measurements(bisection)))
    blocks.append(markdown.render_table(bisection_summary.build_package_table(bisection)))
    return markdown.join_blocks(blocks)
