"""`regbench report`."""

from dataclasses import replace
from pathlib import Path

from rich.console import Console

from regbench.cli.common import find_results_file, list_input_paths
from regbench.errors import InputError
from regbench.reports.formats.terminal import print_results
from regbench.reports.registry import REPORT_RENDERERS
from regbench.results import output
from regbench.results.storage import load_results


def write_report(source: Path, output_path: Path | None, title: str | None = None) -> None:
    """Render saved results in the format of `output_path`'s suffix, or print them."""
    results_path = find_results_file(source)
    results = load_results(results_path)
    if title is not None:
        results = replace(results, request=replace(results.request, title=title))
    if output_path is None:
        print_results(results, Console(highlight=False))
        return
    suffix = output_path.suffix[1:].lower()
    if suffix not in REPORT_RENDERERS:
        suffixes = ", .".join(sorted(REPORT_RENDERERS))
        raise InputError(f"--out {output_path}: end it with one of .{suffixes}.")
    output.check_output_paths([output_path], [results_path, *list_input_paths(results.request)])
    output.write_text(output_path, REPORT_RENDERERS[suffix](results))
