"""`Results`: the saved schema together with its rendered views, for use from Python."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from regbench.errors import InputError
from regbench.results import storage
from regbench.results.schema import Result, RunResults

if TYPE_CHECKING:
    import pandas as pd


class Results(RunResults):
    """The results of a run. Iteration yields (problem, result) pairs."""

    @classmethod
    def from_run(cls, results: RunResults) -> Self:
        return cls(**vars(results))

    def render(self, suffix: str) -> str:
        """Return the report in one format: txt, html, md, csv or xml."""
        from regbench.reports.registry import REPORT_RENDERERS

        if suffix not in REPORT_RENDERERS:
            raise InputError(
                f"suffix is {suffix!r}; expected one of {', '.join(REPORT_RENDERERS)}."
            )
        return REPORT_RENDERERS[suffix](self)

    def to_frame(self) -> "pd.DataFrame":
        """Return one row for each problem, backend, device and precision."""
        from regbench.reports.formats.csv import build_frame

        return build_frame(self)

    def __repr__(self) -> str:
        return self.from_run(convert_accepting_options(self)).render("txt")

    def _repr_html_(self) -> str:
        from regbench.reports.formats.notebook import render_notebook

        return render_notebook(convert_accepting_options(self))


def convert_accepting_options(results: RunResults) -> RunResults:
    """Return a copy for display in Python: the saved `--rtol 1e-6` becomes `rtol=1e-6`."""

    def convert_option(result: Result) -> Result:
        tolerances = result.accepting_tolerances
        return result.replace_tolerances(tolerances, as_keywords=True) if tolerances else result

    problems = (replace(p, results=tuple(map(convert_option, p.results))) for p in results.problems)
    return replace(results, problems=tuple(problems))


def load(path: str | Path) -> Results:
    """Read a `results.json`. No file or code that it names is read or executed."""
    return Results.from_run(storage.load_results(path))


def save(results: RunResults, path: str | Path) -> None:
    """Write `results` to `path` as JSON, atomically."""
    storage.save_results(results, path)
