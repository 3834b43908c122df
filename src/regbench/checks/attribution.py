"""Whether the bisected package or something that changed with it causes a regression."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from regbench.checks.environments import BuiltEnvironment
from regbench.formatting import join_names
from regbench.results.bisection import Attribution, ReleaseStatus

# Runs exactly these packages on this Python version, and classifies the result.
type ClassifyPackages = Callable[[Mapping[str, str], str], ReleaseStatus]


@dataclass(frozen=True)
class AttributionResult:
    attribution: Attribution
    detail: str
    pins: Mapping[str, str]  # versions that avoid the regression


def attribute_regression(
    package: str, good: BuiltEnvironment, bad: BuiltEnvironment, classify: ClassifyPackages
) -> AttributionResult:
    """Change only `package` in the last good or the first bad environment, and rerun."""
    good_version, bad_version = good.packages[package], bad.packages[package]
    package_pin = {package: good_version}
    changed = [
        name
        for name in good.packages
        if name != package and bad.packages.get(name) not in (None, good.packages[name])
    ]
    changes = [f"{name} {good.packages[name]} → {bad.packages[name]}" for name in changed]
    added = {name: version for name, version in bad.packages.items() if name not in good.packages}
    changes += [f"{name} {version} (added)" for name, version in added.items()]
    if good.python_version != bad.python_version:
        changes.append(f"Python {good.python_version} → {bad.python_version}")
    if not changes:
        detail = f"Only {package} differs between the two environments."
        return AttributionResult(Attribution.PACKAGE, detail, package_pin)

    status = classify({**good.packages, package: bad_version}, good.python_version)
    experiment = f"Changing only {package} to {bad_version} in the last good environment"
    if status == ReleaseStatus.BAD:
        detail = f"{experiment} reproduces the regression."
        return AttributionResult(Attribution.PACKAGE, detail, package_pin)
    detail = f"{experiment} does not reproduce the regression."
    if status != ReleaseStatus.GOOD:
        removed = {k: v for k, v in good.packages.items() if k not in bad.packages}
        status = classify({**bad.packages, **removed, **package_pin}, bad.python_version)
        experiment = f"Changing only {package} to {good_version} in the first bad environment"
        if status == ReleaseStatus.GOOD:
            detail = f"{experiment} removes the regression."
            return AttributionResult(Attribution.PACKAGE, detail, package_pin)
        if status != ReleaseStatus.BAD:
            detail = f"{package} could not be changed alone. Also changed: {join_names(changes)}."
            return AttributionResult(Attribution.UNCONFIRMED, detail, package_pin)
        detail = f"{experiment} does not remove the regression."

    for name in changed:
        reverted = {name: good.packages[name]}
        if classify({**bad.packages, **reverted}, bad.python_version) == ReleaseStatus.GOOD:
            detail += (
                f" The cause is the dependency {name} {bad.packages[name]}: changing only it back "
                f"to {reverted[name]} removes the regression."
            )
            return AttributionResult(Attribution.DEPENDENCY, detail, package_pin | reverted)
    detail += f" The cause is among the other changes: {join_names(changes)}."
    pins = package_pin | {name: good.packages[name] for name in changed}
    return AttributionResult(Attribution.DEPENDENCY, detail, pins)
