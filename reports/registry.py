"""The report formats, by file suffix."""

from collections.abc import Callable
from functools import partial

import msgspec

from regbench.reports.formats import bisection, check, csv, difference, junit, markdown, terminal
from regbench.reports.formats.console import render_text
from regbench.reports.formats.html import render_html, render_template
from regbench.results.bisection import BisectionResult
from regbench.results.comparison import CheckResult
from regbench.results.difference import DiffResult
from regbench.results.schema import RunResults

REPORT_RENDERERS: dict[str, Callable[[RunResults], str]] = {
    "txt": partial(render_text, terminal.print_results),
    "html": render_html,
    "md": markdown.render_markdown,
    "csv": csv.render_csv,
    "xml": junit.render_junit,
}
CHECK_RENDERERS: dict[str, Callable[[CheckResult], str]] = {
    "html": lambda result: render_template("check.html", check=result),
    "md": check.render_check_markdown,
    "xml": check.render_check_junit,
}
BISECTION_RENDERERS: dict[str, Callable[[BisectionResult], str]] = {
    "html": lambda result: render_template("bisection.html", bisection=result),
    "md": bisection.render_bisection_markdown,
}
DIFF_RENDERERS: dict[str, Callable[[DiffResult], str]] = {
    "txt": partial(render_text, difference.print_diff),
    "json": lambda result: msgspec.json.encode(result).decode() + "\n",
    "html": lambda result: render_template("diff.html", diff=result),
    "md": difference.render_diff_markdown,
    "xml": difference.render_diff_junit,
}
