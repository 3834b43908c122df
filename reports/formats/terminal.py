"""The terminal report of a run."""

from rich.console import Console

from regbench.reports.content import findings, scores, speed, tables, text, timing_tables
from regbench.reports.content.scoreboard import build_scoreboard
from regbench.reports.content.style import Style
from regbench.reports.formats.console import (
    COLORS,
    INDENT,
    print_definitions,
    print_finding,
    print_paragraph,
    print_table,
)
from regbench.results.schema import ProblemResult, RunResults


def print_results(results: RunResults, console: Console) -> None:
    print_paragraph(console, results.request.title or "", "bold underline")
    for problem in results.problems:
        _print_problem(problem, results, console)
    for search in results.searches:
        print_paragraph(console, f"{search.name}: grid search", "bold")
        print_paragraph(console, scores.describe_grid_search(search, results), indent=INDENT)
        console.print()
    print_paragraph(console, tables.get_error_legend(results), "dim")
    if (scoreboard := build_scoreboard(results)).rows:
        console.print()
        print_table(console, scoreboard)
        console.print()
    skip_style = "" if results.exit_status == 3 else "dim"
    for finding in findings.collect_run_findings(results):
        if finding.style == Style.SKIPPED:
            print_paragraph(console, " ".join([finding.title, *finding.paragraphs]), skip_style)
    print_paragraph(console, speed.describe_busy_machine(results), "bold yellow")
    headline_color = COLORS[findings.get_headline_style(results)]
    print_paragraph(console, findings.format_headline(results), f"bold {headline_color}")
    for sentence in speed.describe_fastest_backends(results, limit=2):
        print_paragraph(console, sentence)


def _print_problem(problem: ProblemResult, results: RunResults, console: Console) -> None:
    get_label = text.ResultLabeler(results)
    print_paragraph(console, f"{problem.name}: {text.format_problem_description(problem)}", "bold")
    for note in (text.format_formula(problem), *findings.collect_problem_notes(problem)):
        print_paragraph(console, note, "dim", INDENT)
    for table in tables.build_compact_tables(problem):
        print_table(console, table, INDENT)
    print_definitions(console, tables.list_methods(problem, get_label), INDENT)
    for finding in findings.collect_problem_findings(problem, get_label):
        print_finding(console, finding, INDENT)
    for note in findings.collect_result_notes(problem, get_label):
        print_paragraph(console, note, indent=INDENT)
    if problem.solvers:
        console.print()
        print_table(console, timing_tables.build_time_to_digits_table(problem, get_label), INDENT)
    for table in scores.build_score_tables(problem, results):
        console.print()
        print_table(console, table, INDENT)
    console.print()
