"""`regbench list`."""

from importlib.util import find_spec

from rich.console import Console
from rich.table import Table
from rich.text import Text

from regbench import plugins
from regbench.execution.backend_spec import format_install_advice
from regbench.inputs.request import DEFAULT_BACKENDS
from regbench.runner.cases import load_suites


def print_contents() -> None:
    backends = {}
    for name, entry in sorted(plugins.get_entry_points("backends").items()):
        missing_modules = [module for module in entry.extras if not find_spec(module)]
        usage = "runs by default" if name in DEFAULT_BACKENDS else "on request, with --backend"
        backends[name] = format_install_advice(missing_modules[0]) if missing_modules else usage
    sections = {"Backends": backends}
    for name, suite in load_suites().items():
        sections[f"Suite {name}"] = {key: dataset.description for key, dataset in suite.items()}
    console = Console(highlight=False)
    for title, rows in sections.items():
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        table.add_column(min_width=20)
        for row in rows.items():
            table.add_row(*map(Text, row))
        console.print(Text(title, "bold"), table, "")
