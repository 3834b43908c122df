"""Three tables that regression tutorials often use."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from regbench.datasets.suites.builtin import build_public_problem
from regbench.datasets.suites.download import PublicFile
from regbench.inputs.problem import Dataset, Problem
from regbench.inputs.selection import Selection

if TYPE_CHECKING:
    from regbench.datasets.table import Table

_ADVERTISING = PublicFile(
    "Advertising.csv",
    "JWarmenhoven/ISLR-python/"
    "4100e941914519eea18385daadc9b3dab99ca8e2/Notebooks/Data/Advertising.csv",
    "69104adc017e75d7019f61fe66ca2eb4ab014ee6f2a9b39b452943f209352010",
)
_HOUSING = PublicFile(
    "USA_Housing.csv",
    "bcbarsness/machine-learning/2e7271a247dd26644fea33b7b7bcf1e90354c129/USA_Housing.csv",
    "e82882cdc7e74d4f5ac685f2bffbdb34a0e2fc07c0d5b3a576e0bc9a04af60dd",
)
_AIR_QUALITY = PublicFile(
    "AirQualityUCI.csv",
    "asharvi1/UCI-Air-Quality-Data/b2f7177dec8e2131df77f45c7726678afe46cf1c/AirQualityUCI.csv",
    "13277ae5d8581e80b7be09d47c7d3d06fe9b8e957078f2cf6e859f955e62f996",
)


def _read_table(file: PublicFile, selection: Selection) -> "Table":
    from regbench.datasets.readers.formats import read_table

    # Options that describe a user's file do not apply to these.
    selection = replace(selection, decimal=None, encoding=None, header_row=None)
    return read_table(file.fetch_path(), selection)


def _load_unchanged(name: str, file: PublicFile, target: str, selection: Selection) -> Problem:
    return build_public_problem(name, _read_table(file, selection), target, selection)


def _load_air_quality(selection: Selection) -> Problem:
    table = _read_table(_AIR_QUALITY, selection)
    columns = dict(zip(table.names, table.arrays, strict=True))
    timestamps = zip(columns.pop("Date").to_pylist(), columns.pop("Time").to_pylist(), strict=True)
    times = [
        datetime.strptime(" ".join(timestamp), "%d/%m/%Y %H.%M.%S") for timestamp in timestamps
    ]
    columns = {n: v for n, v in columns.items() if not n.startswith(("NMHC", "Unnamed"))}
    calendar = np.array([(time.month, time.weekday(), time.hour) for time in times], dtype=float)
    columns |= zip(("month", "weekday", "hour"), calendar.T, strict=True)
    notes = (
        "Left out 'NMHC(GT)', which is mostly missing.",
        "The date and time became 'month', 'weekday' (Monday is 0) and 'hour'.",
    )
    table = replace(table, names=list(columns), arrays=list(columns.values()), notes=notes)
    selection = replace(selection, na=("-200", *selection.na), decimal=",")
    return build_public_problem("air-quality", table, "CO(GT)", selection)


SUITE = {
    "advertising": Dataset(
        "Sales against three advertising budgets (James et al.)",
        partial(_load_unchanged, "advertising", _ADVERTISING, "Sales"),
    ),
    "usa-housing": Dataset(
        "5,000 house prices against five area averages",
        partial(_load_unchanged, "usa-housing", _HOUSING, "Price"),
    ),
    "air-quality": Dataset("Hourly carbon monoxide in a city (De Vito et al.)", _load_air_quality),
}
