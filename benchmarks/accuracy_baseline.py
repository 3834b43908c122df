"""Rewrite baseline.json, after a change that is meant to alter an answer.

It keeps verdicts and digits, and leaves out what depends on the machine: times and memory.
"""

from dataclasses import replace
from pathlib import Path

import regbench
from regbench.results.schema import Result

DATA = ["line", "diabetes", "longley", "mixed-units", "epoch-seconds", "no-intercept"]

if __name__ == "__main__":
    results = regbench.compare(DATA, device="cpu", threads=1, rounds=0)
    problems = tuple(
        replace(
            problem,
            results=tuple(Result(*r.key, r.verdict, digits=r.digits) for r in problem.results),
            summary=None,
            profile=None,
        )
        for problem in results.problems
    )
    system = results.environment.system.split()
    environment = replace(results.environment, system=f"{system[0]} {system[-1]}")
    without_times = replace(results, environment=environment, problems=problems)
    regbench.save(without_times, Path(__file__).with_name("baseline.json"))
