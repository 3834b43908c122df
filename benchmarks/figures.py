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
    "false_verdicts.py",
    "false_causes.py",
    "false_alarms.py",
)

if __name__ == "__main__":
    for command in COMMANDS:
        print(f"\n## python benchmarks/{command}\n", flush=True)
        script, *arguments = command.split()
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=False)
