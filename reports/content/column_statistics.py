"""The descriptive statistics of the target and the terms."""

from regbench.reports.content import text
from regbench.reports.content.table import Table, build_table
from regbench.results.statistics import ColumnProfile, Profile

_HEADINGS = (
    "mean",
    "sd",
    "min",
    "25%",
    "median",
    "75%",
    "max",
    "correlation with the target",
    "VIF",
)


def build_column_table(profile: Profile) -> Table:
    columns = [column for column in (profile.target, *profile.terms) if column]
    rows = [_build_column_row(column, column is profile.target) for column in columns]
    has_withheld = any(column.mean is None for column in columns)
    note = "A column is withheld if a few rows account for most of its variance." * has_withheld
    return build_table(["column", *_HEADINGS], rows, note=note)


def _build_column_row(column: ColumnProfile, is_target: bool) -> list[str]:
    name = f"{column.name} (target)" if is_target else column.name
    if column.mean is None:
        return [name, "withheld", *[text.MISSING] * (len(_HEADINGS) - 1)]
    quartiles = column.quartiles or (None, None, None)
    values = (column.mean, column.sd, column.minimum, *quartiles, column.maximum)
    statistics = [text.format_column_statistic(value, column.sd) for value in values]
    if is_target:
        return [name, *statistics, text.MISSING, text.MISSING]
    correlation = text.MISSING if column.correlation is None else f"{column.correlation:.3f}"
    vif = "∞" if column.vif is None else text.format_number(column.vif, 3)
    return [name, *statistics, correlation, vif]
