"""Every published figure, in about an hour on two cores: python benchmarks/figures.py.

It needs the extras `dev` and `peers`, 24 GiB of memory, and an otherwise idle machine.
"""

import subprocess
import sys
from pathlib import Path

COMMANDS = (
    "peers.py",
    "targets.py",
    "targets.py largest",
    "reference_cost.py",
    "reading.py",
    "sparse.py",
    "fixed_effects.py",
    "solver_plot.py",
    "false_verdicts.py",
    "false_causes.py",
    "false_alarms.py",
)


def run_commands(commands):
    """Run every command, and return those that exit with a non-zero status."""
    failed_commands = []
    for command in commands:
        print(f"\n## python benchmarks/{command}\n", flush=True)
        script, *arguments = command.split()
        if subprocess.call([sys.executable, Path(__file__).parent / script, *arguments]):
            failed_commands.append(command)
    return failed_commands


if __name__ == "__main__":
    if failed_commands := run_commands(COMMANDS):
        sys.exit(f"These commands failed: {', '.join(failed_commands)}")
