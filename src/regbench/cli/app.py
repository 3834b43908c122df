"""The commands' signatures. Their implementations are imported on use, to keep `--help` fast."""

import atexit
import errno
import gc
import os
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from regbench.cli.options import add_request_options, build_request, declare_option, parse_options
from regbench.errors import InputError
from regbench.formatting import escape_control_characters

INPUT_ERROR_STATUS = 2
_FITTING_OPTIONS = (
    *("backend", "coefficients", "cv", "device", "points"),
    *("rounds", "seed", "test_size", "threads", "timeout", "title"),
)

app = typer.Typer(
    help="Fit one regression with several libraries: which are correct, why not, and how fast.",
    epilog="Exit status: 0 success; 1 a disagreement, an error or a regression; "
    "2 invalid input; 3 nothing could be judged.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"regbench {version('regbench')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version)
    ] = False,
) -> None:
    pass


class StrictCommand(TyperCommand):
    """Refuses a repeated single-valued option, of which the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        occurrences: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option, count in Counter(occurrences).items():
            if count > 1 and not option.multiple and not option.is_flag:
                raise InputError(f"{option.opts[0]} is given {count} times; it takes one value.")
        return super().parse_args(ctx, args)


DataArguments = Annotated[
    list[str] | None,
    typer.Argument(
        help="Files, datasets, suites, or sizes such as 100000x20. Default: the standard suite.",
        show_default=False,
    ),
]
OutputDirectory = Annotated[
    Path | None, declare_option("Output", "DIR", "Default: a new directory in regbench-results/.")
]
MinimumEffects = Annotated[
    list[str] | None,
    declare_option("Check", "[NAME=]N%", "The least change in time that counts. Default: 5%."),
]
PairLimit = Annotated[
    int | None, declare_option("Check", "N", "The maximum number of process pairs. Default: 20.")
]
ExtraRequirements = Annotated[
    list[str] | None,
    declare_option("Check", "REQUIREMENT", "Also install this. Repeatable.", "--with"),
]


@app.command("run", cls=StrictCommand)
@add_request_options()
def run_backends(
    data: DataArguments = None,
    scheduler: Annotated[
        str | None, declare_option("Backends", "ADDRESS", "Run the problems on a Dask cluster.")
    ] = None,
    out: OutputDirectory = None,
    predictions: Annotated[
        Path | None,
        declare_option("Output", "FILE", "Write each row's actual and predicted values as CSV."),
    ] = None,
    no_report: Annotated[
        bool, declare_option("Output", "", "Write only results.json.", "--no-report")
    ] = False,
    resume: Annotated[
        bool, declare_option("Output", "", "Continue an interrupted run.", "--resume")
    ] = False,
    **values: Any,
) -> None:
    """Fit, judge and time each backend. Writes results.json and report.html."""
    request = build_request({**values, "data": data})
    from regbench.cli.run_command import run_request

    raise typer.Exit(run_request(request, out, predictions, not no_report, resume, scheduler))


@app.command("report", cls=StrictCommand)
def rebuild_report(
    results: Annotated[Path, typer.Argument(help="A results.json.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Ends in .html, .md, .csv or .xml. Default: print it."),
    ] = None,
    title: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Replaces the run's title.")
    ] = None,
) -> None:
    """Rebuild a report from saved results."""
    from regbench.cli.report_command import write_report

    write_report(results, out, title)


@app.command("check", cls=StrictCommand)
@add_request_options(exclude=("points", "coefficients", "title"))
def check_regressions(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[BASELINE.json [CURRENT.json]] [DATA]...",
            help="Saved results; or, with --old and --new, what `regbench run` takes.",
            show_default=False,
        ),
    ] = None,
    old: Annotated[
        str | None,
        declare_option("Check", "ENV", "An interpreter, or requirements such as numpy==2.3.0."),
    ] = None,
    new: Annotated[
        str | None, declare_option("Check", "ENV", "The same, for the new side.")
    ] = None,
    extra_requirements: ExtraRequirements = None,
    min_effect: MinimumEffects = None,
    pairs: PairLimit = None,
    out: OutputDirectory = None,
    **values: Any,
) -> None:
    """Find changed answers, slowdowns and memory growth: against a baseline, or live."""
    options = parse_options(values)
    from regbench.cli import check_command, live_options

    live = live_options.LiveOptions(min_effect or (), pairs, extra_requirements or ())
    if old is None and new is None:
        status = check_command.check_baseline(arguments or [], options, live, out)
    else:
        status = check_command.check_environments(old, new, arguments or [], options, live, out)
    raise typer.Exit(status)


@app.command("bisect", cls=StrictCommand)
@add_request_options(exclude=("points", "coefficients", "title"))
def bisect_releases(
    package: Annotated[str, typer.Argument(help="The package's name on your index.")],
    good: Annotated[str, declare_option("Check", "VERSION", "A release without the regression.")],
    bad: Annotated[str, declare_option("Check", "VERSION", "A release with the regression.")],
    data: DataArguments = None,
    extra_requirements: ExtraRequirements = None,
    min_effect: MinimumEffects = None,
    pairs: PairLimit = None,
    out: OutputDirectory = None,
    **values: Any,
) -> None:
    """Find the release that changed an answer, slowed a fit or increased its memory."""
    options = parse_options({**values, "data": data})
    from regbench.cli import bisect_command, live_options

    live = live_options.LiveOptions(min_effect or (), pairs, extra_requirements or ())
    raise typer.Exit(bisect_command.run_bisection(package, good, bad, options, live, out))


@app.command("diff", cls=StrictCommand)
@add_request_options(exclude=_FITTING_OPTIONS)
def diff_tables(
    first: Annotated[Path, typer.Argument(help="A printed table of estimates.")],
    second: Annotated[Path, typer.Argument(help="Another, in any format.")],
    data: Annotated[
        list[str] | None,
        typer.Argument(help="The data that they were fitted to, to say which one is right."),
    ] = None,
    out: OutputDirectory = None,
    **values: Any,
) -> None:
    """Compare two printed tables of estimates with each other."""
    request = build_request({**values, "data": data})
    from regbench.cli.diff_command import run_diff

    raise typer.Exit(run_diff(first, second, request, out))


@app.command("list")
def list_contents() -> None:
    """Show the backends, suites and datasets."""
    from regbench.cli.list_command import print_contents

    print_contents()


def _format_system_error(error: MemoryError | OSError) -> str:
    if isinstance(error, OSError) and error.errno != errno.ENOMEM:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    detail = f" ({error})" if str(error) else ""
    return f"out of memory{detail}. Use fewer rows or terms, or a machine with more memory."


def main() -> None:
    if os.name != "posix":
        sys.exit("regbench suspends idle workers with POSIX signals. On Windows, run it in WSL.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    atexit.register(gc.freeze)  # skips the final collections, which traverse every library
    try:
        app()
    except InputError as error:
        message = str(error)
    except (MemoryError, OSError) as error:  # a traceback's exit status would mean a regression
        message = _format_system_error(error)
    print(f"regbench: {escape_control_characters(message)}", file=sys.stderr)
    sys.exit(INPUT_ERROR_STATUS)
