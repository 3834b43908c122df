"""`regbench diff`."""

from pathlib import Path

from rich.console import Console

from regbench.cli.common import list_input_paths
from regbench.diff.tables import compare_tables
from regbench.inputs.request import Request
from regbench.reports.formats.difference import print_diff
from regbench.reports.registry import DIFF_RENDERERS
from regbench.results import output


def run_diff(first: Path, second: Path, request: Request, output_directory: Path | None) -> int:
    first, second = output.expand_home(first), output.expand_home(second)
    renderers = {f"diff.{k}": render for k, render in DIFF_RENDERERS.items() if k != "txt"}
    with output.lock_output_directory(output_directory) as directory:
        inputs = [first, second, *list_input_paths(request)]
        output.check_output_paths([directory / name for name in renderers], inputs)
        result = compare_tables(first, second, request)
        output.archive_previous_outputs(directory, list(renderers))
        for name, render in renderers.items():
            output.write_text(directory / name, render(result))
    print_diff(result, Console(highlight=False))
    print(f"\nReport: {directory / 'diff.html'} (and .md, .xml, .json)")
    return result.exit_status
