"""`regbench bisect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from regbench.checks import requirements
from regbench.checks.bisection import bisect_versions, select_versions
from regbench.checks.environments import EnvironmentBuilder
from regbench.checks.package_index import PackageIndex
from regbench.checks.releases import ReleaseRunner
from regbench.cli.common import INTERRUPTED_STATUS, list_input_paths
from regbench.cli.live_options import LiveOptions
from regbench.reports.formats.bisection import print_bisection
from regbench.reports.registry import BISECTION_RENDERERS
from regbench.results import output
from regbench.results.storage import save_results


def run_bisection(
    package: str,
    good: str,
    bad: str,
    options: Mapping[str, Any],
    live: LiveOptions,
    output_directory: Path | None,
) -> int:
    package = requirements.parse_package_name(package)
    ends = requirements.parse_version("--good", good), requirements.parse_version("--bad", bad)
    backends = options.get("backend") or requirements.choose_backends([package])
    supporting = requirements.list_supporting_requirements(backends, live.extra_requirements)
    comparison = live.build_comparison({**options, "backend": backends})
    filenames = [f"bisect.{suffix}" for suffix in ("json", *BISECTION_RENDERERS)]
    with output.lock_output_directory(output_directory) as directory:
        inputs = list_input_paths(comparison.plan.request, comparison.plan.specs)
        output.check_output_paths([directory / name for name in filenames], inputs)
        try:
            index = PackageIndex()
            versions = select_versions(package, index.list_releases(package), *ends)
            builder = EnvironmentBuilder(index, supporting)
            runner = ReleaseRunner(package, ends, builder, comparison)
            result = bisect_versions(runner, versions)
        except KeyboardInterrupt:
            print("Interrupted.")
            return INTERRUPTED_STATUS
        output.archive_previous_outputs(directory, filenames)
        save_results(result, directory / "bisect.json")
        for suffix, render_bisection in BISECTION_RENDERERS.items():
            output.write_text(directory / f"bisect.{suffix}", render_bisection(result))
    print_bisection(result, Console(highlight=False))
    print(f"\nReport: {directory / 'bisect.html'} (and .md, .json)")
    return INTERRUPTED_STATUS if result.interrupted else result.exit_status
