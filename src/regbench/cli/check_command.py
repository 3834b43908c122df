"""`regbench check`: against a baseline, between two saved runs, or between two environments."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from regbench.checks import baseline, repeat
from regbench.checks.sides import CheckSides
from regbench.cli.common import (
    INTERRUPTED_STATUS,
    find_results_file,
    list_input_paths,
    print_progress,
)
from regbench.cli.live_options import LiveOptions, plan_checked_run
from regbench.errors import InputError, format_flag
from regbench.formatting import join_names
from regbench.reports.formats.check import print_check
from regbench.reports.registry import CHECK_RENDERERS
from regbench.results import output
from regbench.results.comparison import CheckResult
from regbench.results.schema import RunResults
from regbench.results.storage import load_results, save_results
from regbench.runner.run import RunPlan, execute_run

type _RunsByFilename = dict[str, RunResults]


def check_environments(
    old: str | None,
    new: str | None,
    data: Sequence[str],
    options: Mapping[str, Any],
    live: LiveOptions,
    output_directory: Path | None,
) -> int:
    """`old` and `new` are each an interpreter or a list of requirements."""
    if old is None or new is None:
        missing_side = "old" if old is None else "new"
        raise InputError(f"--old and --new go together. Add --{missing_side} PYTHON.")
    sides = CheckSides({"--old": old, "--new": new}, live.extra_requirements)
    backends = options.get("backend") or sides.choose_backends()
    comparison = live.build_comparison({**options, "data": tuple(data), "backend": backends})

    def run_check(runs: _RunsByFilename) -> CheckResult:
        pythons = sides.prepare_interpreters(backends)
        for side, python in zip(("old", "new"), pythons, strict=True):
            print_progress(f"Fitting in the {side} environment")
            _record_run(runs, f"{side}.json", comparison.plan, python)
        return comparison.compare_runs(runs["old.json"], runs["new.json"], pythons)

    inputs = list_input_paths(comparison.plan.request, comparison.plan.specs)
    return _write_check(run_check, ("old.json", "new.json"), inputs, output_directory)


def check_baseline(
    arguments: Sequence[str],
    options: Mapping[str, Any],
    live: LiveOptions,
    output_directory: Path | None,
) -> int:
    """`arguments` is a baseline, followed by a second results file or by DATA."""
    if not arguments:
        raise InputError("Name a baseline (any results.json), or give --old PYTHON --new PYTHON.")
    if live.max_pairs is not None or live.extra_requirements:
        flag = "--with" if live.extra_requirements else "--pairs"
        raise InputError(f"{flag} needs --old and --new.")
    baseline_path, data = find_results_file(arguments[0]), tuple(arguments[1:])
    saved = load_results(baseline_path)
    effects = live.parse_effects(result.backend for _, result in saved)
    if data and (current_path := find_results_file(data[0])).suffix.lower() == ".json":
        if unused := [*data[1:], *map(format_flag, options)]:
            raise InputError(f"{unused[0]} has no use when two results files are compared.")
        check = baseline.compare_runs(saved, load_results(current_path), effects)
        inputs = [baseline_path, current_path]
        return _write_check(lambda _: check, (), inputs, output_directory)
    plan = plan_checked_run(repeat.rebuild_request(saved, {**options, "data": data}))

    def run_check(runs: _RunsByFilename) -> CheckResult:
        _record_run(runs, "current.json", plan)
        return baseline.compare_runs(saved, runs["current.json"], effects)

    inputs = [baseline_path, *list_input_paths(plan.request, plan.specs)]
    return _write_check(run_check, ("current.json",), inputs, output_directory)


def _record_run(
    runs: _RunsByFilename, filename: str, plan: RunPlan, python: str | None = None
) -> None:
    """Update `runs[filename]` after each problem, so that Ctrl-C loses only the current one."""
    runs[filename] = execute_run(
        plan, python=python, on_problem_finished=lambda _, run: runs.update({filename: run})
    )


def _write_check(
    run_check: Callable[[_RunsByFilename], CheckResult],
    results_filenames: Sequence[str],
    inputs: Sequence[Path],
    output_directory: Path | None,
) -> int:
    """Run the check, save its runs as `results_filenames`, and write and print its reports."""
    filenames = [*results_filenames, *(f"check.{suffix}" for suffix in CHECK_RENDERERS)]
    with output.lock_output_directory(output_directory) as directory:
        output.check_output_paths([directory / name for name in filenames], inputs)
        runs: _RunsByFilename = {}
        try:
            check = run_check(runs)
        except KeyboardInterrupt:
            check = None
        if check or runs:
            output.archive_previous_outputs(directory, filenames)
        for filename, results in runs.items():
            save_results(results, directory / filename)
        if not check:
            paths = join_names(str(directory / filename) for filename in runs)
            print(f"Interrupted. The finished problems are in {paths}." if runs else "Interrupted.")
            return INTERRUPTED_STATUS
        for suffix, render_check in CHECK_RENDERERS.items():
            output.write_text(directory / f"check.{suffix}", render_check(check))
    print_check(check, Console(highlight=False))
    print(f"\nReport: {directory / 'check.html'} (and .md, .xml)")
    return check.exit_status
