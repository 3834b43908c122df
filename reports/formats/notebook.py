"""A compact HTML fragment for notebooks, which supply its style sheet."""

from regbench.reports.content.text import ResultLabeler
from regbench.reports.formats.html import render_template
from regbench.results.schema import RunResults


def render_notebook(results: RunResults) -> str:
    return render_template("notebook.html", results=results, get_label=ResultLabeler(results))
