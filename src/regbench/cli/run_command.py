"""`regbench run`: progress, output files and interruption."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from regbench.cli.common import (
    INTERRUPTED_STATUS,
    list_input_paths,
    print_progress,
    show_unredacted_messages,
)
from regbench.errors import InputError
from regbench.execution.backend_spec import resolve_backends
from regbench.inputs.request import Request
from regbench.reports.formats.terminal import print_results
from regbench.results import output
from regbench.results.schema import ProblemResult, RunResults
from regbench.results.storage import RESULTS_FILENAME, load_results, save_results
from regbench.runner.run import RunPlan, execute_run, iter_problems

REPORT_FILENAME = "report.html"


class RunWriter:
    """Writes a run's files to `directory`, after archiving those of an earlier run."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.results_path = directory / RESULTS_FILENAME
        self.report_path = directory / REPORT_FILENAME
        self.saved_problem_count = 0

    def write_results(self, results: RunResults) -> None:
        if not self.saved_problem_count:
            output.archive_previous_outputs(self.directory, (RESULTS_FILENAME, REPORT_FILENAME))
        save_results(results, self.results_path)
        self.saved_problem_count = len(results.problems)

    def write_report(self, results: RunResults) -> None:
        from regbench.reports.formats.html import render_html

        output.write_text(self.report_path, render_html(results))


def run_request(
    request: Request,
    output_directory: Path | None,
    predictions_path: Path | None,
    with_report: bool,
    resume: bool,
    scheduler: str | None,
) -> int:
    """Run `request`, write its files, print its table and return the exit status."""
    plan = RunPlan(request, resolve_backends(request.backend, request.selection.has_effects))
    if predictions_path and request.selection.has_effects:
        raise InputError(
            "--predictions needs the values of the fixed effects, and regbench estimates only the "
            "slopes. Omit it, or pass the factors with --categorical instead of absorbing them."
        )
    if request.coefficients and (resume or scheduler):
        raise InputError("--coefficients fits nothing, so --resume and --scheduler do not apply.")
    if resume:
        output_directory = output_directory or output.find_latest_directory(RESULTS_FILENAME)
        if not output_directory:
            raise InputError(
                "--resume: there is no earlier run here. Name its directory with --out."
            )
    with output.lock_output_directory(output_directory) as directory, show_unredacted_messages():
        writer = RunWriter(directory)
        paths = [writer.results_path, writer.report_path, *filter(None, [predictions_path])]
        output.check_output_paths(paths, list_input_paths(request, plan.specs))
        problem_counts = set[int]()  # one for each finished case, which may add several problems

        def record_problem(problem: ProblemResult, results: RunResults) -> None:
            if results.complete or not output.is_stream(writer.results_path):
                writer.write_results(results)
            problem_counts.add(len(results.problems))
            position = f"[{len(problem_counts)}/{len(plan.cases)}]"
            print_progress(f"{position} {problem.name}: {_format_verdict_counts(problem)}")

        try:
            if request.coefficients:
                from regbench.porting.coefficients import judge_coefficients

                results, coded_problem = judge_coefficients(request)
                writer.write_results(results)
            else:
                resumed = load_results(writer.results_path) if resume else None
                if resumed and predictions_path:  # predictions need every coefficient
                    complete = tuple(p for p in resumed.problems if not p.omitted_terms)
                    resumed = replace(resumed, problems=complete)
                results = execute_run(
                    plan, resumed=resumed, scheduler=scheduler, on_problem_finished=record_problem
                )
        except KeyboardInterrupt:
            count = writer.saved_problem_count
            advice = f" {count} finished problem(s) are in {directory}; continue with --resume."
            print(f"Interrupted.{advice if count else ''}")
            return INTERRUPTED_STATUS
        # Files are written before the table, whose reader may close the pipe early.
        if with_report:
            writer.write_report(results)
    if predictions_path:
        from regbench.reports.formats.csv import write_predictions

        problems = [coded_problem] if request.coefficients else iter_problems(plan, results)
        keys = [result.key for _, result in results]
        with output.open_output(predictions_path) as file:
            write_predictions(file, zip(problems, results.problems, strict=True), keys)
    is_stdout_in_use = any(map(output.is_standard_output, paths))
    console = Console(highlight=False, stderr=is_stdout_in_use)
    print_results(results, console)
    console.out(f"\nResults: {writer.results_path}")
    if with_report:
        console.out(f"Report:  {writer.report_path}")
    return results.exit_status


def _format_verdict_counts(problem: ProblemResult) -> str:
    counts = Counter(result.verdict for result in problem.results)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
