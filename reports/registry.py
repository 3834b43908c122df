"""The report formats, by file suffix."""

from collections.abc import Callable

from regbench.reports.formats import (
    bisection,
    check,
    csv,
    difference,
    html,
    junit,
    markdown,
    terminal,
)
from regbench.results.bisection import BisectionResult
from regbench.results.comparison import CheckResult
from regbench.results.difference import DiffResult
from regbench.results.schema import RunResults

REPORT_RENDERERS: dict[str, Callable[[RunResults], str]] = {
    "txt": terminal.render_text,
    "html": html.render_html,
    "md": markdown.render_markdown,
    "csv": csv.render_csv,
    "xml": junit.render_junit,
}
CHECK_RENDERERS: dict[str, Callable[[CheckResult], str]] = {
    "html": check.render_check_html,
    "md": check.render_check_markdown,
    "xml": check.render_check_junit,
}
BISECTION_RENDERERS: dict[str, Callable[[BisectionResult], str]] = {
    "html": bisection.render_bisection_html,
    "md": bisection.render_bisection_markdown,
}
DIFF_RENDERERS: dict[str, Callable[[DiffResult], str]] = {
    "txt": difference.render_diff_text,
    "json": difference.render_diff_json,
    "html": difference.render_diff_html,
    "md": difference.render_diff_markdown,
    "xml": difference.render_diff_junit,
}
