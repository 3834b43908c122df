"""The Jinja environment of the HTML reports, and the layout calculations of its templates."""

from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import jinja2
from markupsafe import Markup

from regbench.formatting import escape_control_characters, join_names
from regbench.reports import charts, content
from regbench.reports.charts.axis import Axis
from regbench.reports.charts.palette import Palette
from regbench.reports.content import ranking, tables
from regbench.reports.content.style import get_result_style
from regbench.reports.content.table import Table
from regbench.results.schema import FAILING_VERDICTS, ProblemResult, Verdict
from regbench.results.statistics import MIN_GROUP_SIZE

# In pixels, for the widest of the style sheet's fonts.
_CHARACTER_WIDTH, _CELL_PADDING = 8.4, 18
_MAX_UNWRAPPED_LENGTH = 24  # of a text cell


@cache
def get_template_environment() -> jinja2.Environment:
    """Return an environment that escapes every value written. Pages extend `base.html`.

    Every module of `charts` and `content` is a global.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_escape_value,
        trim_blocks=True,
    )
    for package in (charts, content):
        for _, name, _ in iter_modules(package.__path__):
            environment.globals[name] = import_module(f"{package.__name__}.{name}")
    environment.globals.update(
        FAILING_VERDICTS=FAILING_VERDICTS,
        MIN_GROUP_SIZE=MIN_GROUP_SIZE,
        Palette=Palette,
        Verdict=Verdict,
        build_time_axis=_build_time_axis,
        estimate_table_width=_estimate_table_width,
        get_result_style=get_result_style,
        join_names=join_names,
    )
    environment.filters["build_verdict_cell"] = tables.build_verdict_cell
    return environment


def _escape_value(value: object) -> str:
    return value if isinstance(value, Markup) else escape_control_characters(str(value))


def _build_time_axis(problem: ProblemResult) -> Axis:
    """Return the scale of the time bars, on which the shortest bar is still visible."""
    timings = filter(None, map(ranking.get_warm_timings, problem.results))
    return Axis("", (time for t in timings for time in (t.low / 2, t.high)), log=True)


def _estimate_table_width(table: Table) -> int:
    """Return the width in pixels below which the style sheet stacks each row's cells."""
    character_count = 0
    for index, column in enumerate(table.columns):
        cell_length = max(len(row[index].text) for row in table.rows)
        if not column.is_numeric:
            cell_length = min(cell_length, _MAX_UNWRAPPED_LENGTH)
        word_length = max(map(len, column.heading.split()), default=0)
        character_count += max(cell_length, min(word_length, _MAX_UNWRAPPED_LENGTH))
    return round(character_count * _CHARACTER_WIDTH + len(table.columns) * _CELL_PADDING)
