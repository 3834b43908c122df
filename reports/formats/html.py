"""The report as one HTML page, with no script and no external resource."""

from typing import Any

from regbench.reports.content.text import ResultLabeler
from regbench.results.schema import RunResults


def render_template(name: str, **context: Any) -> str:
    # Imported here, so that Jinja and the charts do not add to the command's start-up time.
    from regbench.reports.formats.templating import get_template_environment

    return get_template_environment().get_template(name).render(context)


def render_html(results: RunResults) -> str:
    return render_template(
        "report.html",
        results=results,
        get_label=ResultLabeler(results),
        profiled_names=_select_profiled_problems(results),
    )


def _select_profiled_problems(results: RunResults) -> set[str]:
    """Name the problems whose data is shown: one thread count, and a search's chosen alpha."""
    rejected_names = {
        name
        for search in results.searches
        for alpha, name in zip(search.alphas, search.problems, strict=True)
        if alpha != (search.alphas[0] if search.alpha is None else search.alpha)
    }
    candidates = (p for p in reversed(results.problems) if p.name not in rejected_names)
    return set({(p.dataset, p.fingerprint, p.model): p.name for p in candidates}.values())
