"""The report formats, by file suffix."""

from collections.abc import Callable

from regbench.reports.formats import bisection, check, csv, html, junit, markdown, terminal
from regbench.results.bisection import BisectionResult
from regbench.results.comparison import CheckResult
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
