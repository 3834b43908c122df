"""The report as GitHub Markdown that fits in a pull request comment."""

import html
import re
from collections.abc import Iterable, Iterator

from regbench.formatting import escape_control_characters
from regbench.reports.content import findings, scores, speed, sweeps, tables, text, timing_tables
from regbench.reports.content.ranking import build_rank_cell
from regbench.reports.content.scoreboard import build_scoreboard
from regbench.reports.content.table import Table, build_table
from regbench.results.schema import ProblemResult, Result, RunResults

MAX_LENGTH = 60_000  # GitHub refuses a comment of more than 65,536 characters
_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&#!]|^[-+=]|(?<=\d)[.)](?= )|:(?=\S)|(?<=www)\.", re.I)


def escape_text(unescaped: str) -> str:
    """Prevent text from being parsed as markup, a link, a formula or a mention."""
    escaped = _MARKUP.sub(r"\\\g<0>", text.escape_line(unescaped).strip())
    # GitHub finds mentions and issue numbers after it unescapes; a word joiner hides them.
    return re.sub(r"[@#](?=\w)", r"\g<0>&#8288;", escaped)


def render_table(table: Table) -> str:
    rows = [
        [escape_text(column.heading) for column in table.columns],
        ["--:" if column.is_numeric else ":--" for column in table.columns],
        *([escape_text(cell.text) for cell in row] for row in table.rows),
    ]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows) if table.rows else ""
    return "\n\n".join(filter(None, (body, escape_text(table.note))))


def render_list(items: Iterable[str], indent: str = "") -> str:
    return "\n".join(f"{indent}- {escape_text(item)}" for item in items)


def render_finding(finding: findings.Finding) -> str:
    title = f"- {finding.style.symbol} **{escape_text(finding.title)}**"
    return f"{title}\n{render_list(finding.paragraphs, '  ')}".rstrip()


def render_code(code: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", code))])
    return f"{fence}{language}\n{escape_control_characters(code)}\n{fence}"


def _render_details(name: str, description: str, blocks: Iterable[str]) -> str:
    """Return a collapsed section. Its title is HTML, in which only `name` may be users' text."""
    title = f"<code>{html.escape(text.escape_line(name))}</code>: " * bool(name) + description
    return "\n\n".join(
        [f"<details><summary>{title}</summary>", *filter(None, blocks), "</details>"]
    )


def join_blocks(blocks: Iterable[str]) -> str:
    """Join the non-empty blocks, omitting those that would exceed `MAX_LENGTH`."""
    included, remaining_length, is_truncated = [], MAX_LENGTH, False
    for block in filter(None, blocks):
        if len(block) + 2 > remaining_length:
            is_truncated = True
            continue
        included.append(block)
        remaining_length -= len(block) + 2
    if is_truncated:
        included.append("Truncated to fit a comment. The HTML report has the rest.")
    return "\n\n".join(included) + "\n"


def render_comparison(
    title: str,
    introduction: str,
    all_findings: Iterable[findings.Finding],
    all_tables: Iterable[Table],
    note: str,
) -> str:
    """Render the report of a check or a diff. Only `introduction` is Markdown."""
    blocks = [*map(render_finding, all_findings), *map(render_table, all_tables)]
    return join_blocks([f"### {escape_text(title)}", introduction, *blocks, escape_text(note)])


def render_markdown(results: RunResults) -> str:
    return join_blocks(_iter_blocks(results))


def _iter_blocks(results: RunResults) -> Iterator[str]:
    """Yield the blocks in descending order of importance."""
    get_label = text.ResultLabeler(results)
    title = escape_text(results.request.title or "regbench")
    yield f"### {title}: {escape_text(findings.format_headline(results))}"
    if warning := speed.describe_busy_machine(results):
        yield f"> **Warning.** {escape_text(warning)}"
    scoreboard = render_table(build_scoreboard(results))
    yield scoreboard
    if not scoreboard:
        yield from map(render_finding, findings.collect_run_findings(results))
    yield from map(escape_text, speed.describe_fastest_backends(results))
    for search in results.searches:
        description = scores.describe_grid_search(search, results)
        yield f"**{escape_text(search.name)}**: {escape_text(description)}"
    for sweep in sweeps.find_sweeps(results):
        description = sweeps.describe_sweep(sweep, get_label)
        yield f"**{escape_text(sweep.title)}**: {escape_text(description)}"
        yield render_table(sweeps.build_crossover_table(sweep))
    yield _render_result_grid(results)
    for finding in findings.collect_cause_findings(results) if scoreboard else ():
        yield _render_details(finding.title, "explanations", [render_list(finding.paragraphs)])
    environment = build_table(["Environment", ""], tables.list_environment(results.environment), 2)
    command = text.format_repeat_command(results)
    blocks = [command and render_code(command, "sh"), render_table(environment)]
    yield _render_details("", "How to repeat this run" if command else "Environment", blocks)
    for problem in results.problems:
        yield _render_problem(problem, results)
    for problem in results.problems:
        scripts = [
            f"**{escape_text(label)}**\n\n{render_code(script)}"
            for label, script in tables.list_scripts(problem, get_label)
        ]
        if scripts:
            yield _render_details(problem.name, "code that reproduces each fit", scripts)


def _render_result_grid(results: RunResults) -> str:
    labels, grid_rows = tables.build_result_grid(results)
    if not labels:
        return ""
    rows = [
        [problem.name, *(_format_grid_cell(problem, result) if result else "" for result in row)]
        for problem, row in grid_rows
    ]
    note = speed.describe_own_solvers(result for _, result in results)
    return render_table(build_table(["problem", *labels], rows, len(labels) + 1, note))


def _format_grid_cell(problem: ProblemResult, result: Result) -> str:
    parts = [tables.build_verdict_cell(result).text]
    if result.digits is not None:
        parts.append(f"{text.format_digits(result.digits)} digits")
    if (rank := build_rank_cell(problem, result)).bold:
        parts.append(rank.text)
    return ", ".join(parts)


def _render_problem(problem: ProblemResult, results: RunResults) -> str:
    get_label = text.ResultLabeler(results)
    notes = [
        text.format_formula(problem),
        *findings.collect_problem_notes(problem),
        *findings.collect_result_notes(problem, get_label),
    ]
    problem_tables = [
        tables.build_accuracy_table(problem, get_label),
        build_table(["backend", "method"], tables.list_methods(problem, get_label), 2),
        timing_tables.build_cost_table(problem, get_label),
        timing_tables.build_time_to_digits_table(problem, get_label),
        timing_tables.build_device_table(problem),
        *scores.build_score_tables(problem, results),
        build_table(["backend", "library call"], tables.list_translations(problem, get_label), 2),
    ]
    return _render_details(
        problem.name,
        text.format_problem_description(problem),
        [*map(escape_text, notes), *map(render_table, problem_tables)],
    )
