"""The result of `regbench bisect`. `bisect.json` is this tree, key for key."""

from dataclasses import dataclass, field
from enum import StrEnum

from regbench.inputs.request import Request
from regbench.results.comparison import Aspect, TimeRatio
from regbench.results.schema import Verdict


class ReleaseStatus(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"  # it could not be installed or imported
    INCONCLUSIVE = "inconclusive"  # its measurements were too noisy to classify


class Attribution(StrEnum):
    """The outcome of changing one package at a time between the two boundary releases."""

    PACKAGE = "package"  # changing only the bisected package reproduces the regression
    DEPENDENCY = "dependency"  # the regression comes from another package or the interpreter
    UNCONFIRMED = "unconfirmed"  # no such experiment could be run or decided


@dataclass(frozen=True)
class ReleaseMeasurement:
    """One backend's result on one problem, with one release."""

    problem: str
    backend: str
    device: str
    dtype: str
    verdict: Verdict
    digits: float | None = None
    seconds: float | None = None  # the median of one process, so not a basis for the status
    memory: int | None = None  # peak host bytes
    time_ratio: TimeRatio | None = None  # against the `--good` release, from paired processes
    own_solver: bool = False


@dataclass(frozen=True)
class ReleaseResult:
    version: str
    status: ReleaseStatus
    reason: str = ""  # the regression, or why the release was skipped or inconclusive
    python: str | None = None
    packages: dict[str, str] = field(default_factory=dict)  # every installed version
    measurements: tuple[ReleaseMeasurement, ...] = ()


@dataclass(frozen=True)
class BisectionResult:
    package: str
    request: Request
    releases: tuple[ReleaseResult, ...]  # those tried, in order from `--good` to `--bad`
    release_count: int  # in the range, both ends included
    last_good: str | None = None  # None if the two ends show no regression
    first_bad: str | None = None
    unresolved: tuple[str, ...] = ()  # between those two; any of them may be the first bad release
    aspect: Aspect | None = None  # what regressed
    cause: str = ""  # the regression at `first_bad`, or why none was located
    attribution: Attribution | None = None
    attribution_detail: str = ""  # the experiment and its outcome, as sentences
    pin: str | None = None  # requirements that avoid the regression, such as "numpy==2.1.3"
    interrupted: bool = False  # True if Ctrl-C stopped the search
    error: str | None = None  # a failure of uv or the network that stopped the search

    @property
    def is_partial(self) -> bool:
        return self.interrupted or self.error is not None

    @property
    def exit_status(self) -> int:
        """0 if the change is located at one release, 2 after an `error`, otherwise 3."""
        if self.error:
            return 2
        return 0 if self.first_bad and not self.unresolved else 3
