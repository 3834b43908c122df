"""The results of a run, as frozen values. `results.json` is this tree, key for key.

Saved results must open in every later release: give a new field a default. For any other change,
increment `FORMAT_VERSION` and add a migration to `storage`.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import zip_longest
from typing import Literal, Self

import numpy as np

from regbench.errors import format_flag
from regbench.inputs.request import Request
from regbench.protocol import Model, SolverControl
from regbench.results.cause_kinds import CauseKind
from regbench.results.statistics import Profile, Summary

FORMAT_VERSION = 2  # adds the verdict `close`, and the problems that `_needs_format_2` tests for

DIGIT_TARGETS = (3, 6, 8)

# What `error_bound` covers: every parameter, the coefficients in the maximum norm, or only η.
type Guarantee = Literal["exact", "coefficients", "fitted-values"]


class Verdict(StrEnum):
    """The outcome of one fit. Members are in order of increasing severity."""

    SKIPPED = "skipped"
    AGREE = "agree"
    LIMITED = "limited"
    CLOSE = "close"  # only for a fitted model or a table
    DISAGREE = "disagree"
    ERROR = "error"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


PASSING_VERDICTS = (Verdict.AGREE, Verdict.LIMITED, Verdict.CLOSE)
FAILING_VERDICTS = (Verdict.DISAGREE, Verdict.ERROR)


@dataclass(frozen=True)
class Timings:
    """Times in seconds."""

    first: float  # the first fit of this problem
    median: float  # of the samples; the first fit's time if there are none
    samples: tuple[float, ...]  # one warm time for each round
    low: float  # a 95% interval for the median; the samples' range if there are too few
    high: float
    transfer: float  # conversion of the data to the library's types, on the device
    imports: float  # processor time to import the library, once for each run


@dataclass(frozen=True)
class MemoryUsage:
    host: int  # peak bytes that loading and fitting added
    device: int | None = None
    kept: int = 0  # the part of `host` that the library retained


@dataclass(frozen=True)
class Scores:
    """On held-out rows; weighted if the problem is."""

    r2: float | None
    rmse: float | None
    mae: float | None
    log_loss: float | None = None  # the mean negative log-likelihood, for a GLM
    unique: bool = True  # False if optimal fits of the training rows score differently here


@dataclass(frozen=True)
class CrossValidation:
    folds: tuple[Scores, ...]
    r2_mean: float | None
    r2_sd: float | None
    rmse_mean: float | None
    rmse_sd: float | None
    log_loss_mean: float | None = None
    unique: bool = True  # False if the scores of any fold are not unique


@dataclass(frozen=True)
class Trace:
    """An iterative solver's path, thinned to about a hundred steps. None marks an overflow."""

    steps: tuple[int, ...]
    loss: tuple[float | None, ...]
    distance: tuple[float | None, ...]  # the verdict's error at each step
    lines: tuple[tuple[float | None, float | None], ...] = ()  # (intercept, slope), for one term
    seconds: tuple[float, ...] = ()  # elapsed time at each step


@dataclass(frozen=True)
class Result:
    """One backend on one problem. If its answers varied, this is the worst of them."""

    backend: str
    device: str
    dtype: str
    verdict: Verdict
    cause: str | None = None  # why it is not `agree`, and the remedy
    cause_kind: CauseKind | None = None  # the first of `cause_kinds`
    intercept: float | None = None
    coef: tuple[float | None, ...] = ()  # None represents NaN or infinity
    r2: float | None = None
    digits: float | None = None  # from 0 to 16
    seconds: Timings | None = None
    memory: MemoryUsage | None = None
    test: Scores | None = None
    cv: CrossValidation | None = None
    trace: Trace | None = None
    reported_r2: float | None = None  # the R² that the library reports
    stderr_digits: float | None = None  # of the library's standard errors, if it gives any
    worst_term: int | None = None  # index of the least accurate term; None for the intercept
    translation: str = ""  # how the model's parameters were translated for the library
    method: str = ""  # what ran
    code: str = ""  # a script that reproduces the fit
    own_solver: bool = False  # True for regbench's own solver
    cause_kinds: tuple[CauseKind, ...] = ()  # every fault that the diagnosis identified
    max_prediction_error: float | None = None  # over the fitted rows, in the target's units
    max_stderr_distance: float | None = None  # the largest coefficient error, in standard errors
    negligible: bool = False  # a `disagree` whose error is too small to affect any conclusion
    accepting_option: str | None = None  # if `negligible`, an option such as "--rtol 1e-6"
    warnings: tuple[str, ...] = ()  # raised by the backend during the fit
    notes: tuple[str, ...] = ()  # such as a library's different convention for R²
    deviance: float | None = None  # for a GLM
    varies: bool | None = None  # for a `disagree`: whether repeated fits differ; None if unknown
    joint_distance: float | None = None  # D = ‖√W (η − η*)‖ / σ
    unjudged: tuple[str, ...] = ()  # reported values that the verdict does not cover
    theta: float | None = None  # the backend's estimate, for a negative binomial model
    sketch: tuple[float, ...] = ()  # random projections of √W (η − η*) / σ; certified only
    # `accepting_option` as data, such as {"rtol": 1e-6}
    accepting_tolerances: dict[str, float] = field(default_factory=dict, hash=False)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.backend, self.device, self.dtype

    def replace_tolerances(
        self, tolerances: Mapping[str, float], as_keywords: bool = False
    ) -> Self:
        """Return a copy that `tolerances` accept. With none, its error is not negligible."""
        options = []
        for name, value in sorted(tolerances.items()):
            text = min(
                str(value), np.format_float_scientific(value, trim="-", exp_digits=1), key=len
            )
            options.append(f"{name}={text}" if as_keywords else f"{format_flag(name)} {text}")
        option = (", " if as_keywords else " ").join(options) or None
        return replace(
            self,
            negligible=bool(option),
            accepting_option=option,
            accepting_tolerances={**tolerances},
        )


class SolverStatus(StrEnum):
    """Why a series of calls ended."""

    FINISHED = "finished"  # it is accurate enough, or the solver has no setting to vary
    STALLED = "stalled"  # the tolerance reached the machine epsilon
    OUT_OF_BUDGET = "out-of-budget"
    ERROR = "error"


@dataclass(frozen=True)
class SolverSeries:
    """One solver's calls, for `--solvers all`. They do not affect the exit status or checks."""

    backend: str
    device: str
    dtype: str
    solver: str
    control: SolverControl
    budget: float  # seconds
    # The default call first. Each `backend` is the spec that repeats it, and `coef` is omitted.
    calls: tuple[Result, ...] = ()
    status: SolverStatus = SolverStatus.FINISHED
    message: str = ""  # for an error

    @property
    def has_default(self) -> bool:
        """False for an optimiser such as Adam, which has no stopping rule."""
        return self.control != "max_iter"

    @property
    def default_call(self) -> Result | None:
        return self.calls[0] if self.calls and self.has_default else None


@dataclass(frozen=True)
class FixedEffects:
    """The absorbed factors. With them, `r2` is the within R², and `rank` counts only the slopes."""

    names: tuple[str, ...]
    level_counts: tuple[int, ...]  # in the rows that are not separated
    rank: int  # of their indicators
    is_rank_exact: bool  # False if it is an upper bound, as for three large factors
    absorbed_terms: tuple[str, ...]  # the terms that they span; these are not judged
    error_bound: float  # on the slopes' relative error, to first order


@dataclass(frozen=True)
class ReferenceSolution:
    """The exact solution, rounded once, or one that is certified to within `error_bound`."""

    intercept: float
    coef: tuple[float, ...]
    r2: float | None
    rank: int  # counts the intercept; if certified, a bound on the effective number of parameters
    dependent: tuple[str, ...] = ()  # terms whose coefficients are not unique
    test: Scores | None = None
    cv: CrossValidation | None = None
    stderr: tuple[float | None, ...] = ()  # of type `request.cov_type`; the intercept's first
    deviance: float | None = None  # for a GLM, whose `r2` is 1 - deviance / null_deviance
    null_deviance: float | None = None
    dispersion: float | None = None  # Pearson's estimate, for a GLM family that has a dispersion
    # Under quasi-complete separation, the statistics above describe the other rows, and `intercept`
    # and `coef` are finite values whose predictions equal their limits in float64.
    separated_rows: int = 0
    infinite_signs: tuple[int, ...] = ()  # for [intercept, *coef]: ±1 for a limit of ±∞, or 0
    fixed_effects: FixedEffects | None = None
    guarantee: Guarantee = "exact"
    error_bound: float | None = None  # relative; None if `guarantee` is "exact"

    @property
    def limits(self) -> list[float]:
        """[intercept, *coef], with ±inf for each infinite parameter."""
        parameters = [self.intercept, *self.coef]
        pairs = zip_longest(parameters, self.infinite_signs)
        return [sign * math.inf if sign else value for value, sign in pairs]


@dataclass(frozen=True)
class ProblemResult:
    name: str  # unique in a run: the dataset, with the alpha and thread count if those vary
    dataset: str
    rows: int
    terms: tuple[str, ...]
    target: str
    fit_intercept: bool
    weighted: bool
    model: Model
    fingerprint: str
    threads: int
    reference: ReferenceSolution
    results: tuple[Result, ...]
    notes: tuple[str, ...] = ()
    private: bool = True
    scaling: bool = False  # part of a scaling study
    host: str | None = None  # a key of `Results.hosts`, for a run on a cluster
    summary: Summary | None = None
    profile: Profile | None = None
    pace: float | None = None  # seconds for a fixed calibration task, just before the fits
    input_fingerprint: str | None = None  # also covers held-out rows and clusters
    other_load: float | None = None  # mean cores that other processes used during timing
    busy: bool = False  # True if `other_load` makes the timings unreliable
    has_offset: bool = False
    sketch: tuple[float, ...] = ()  # random projections of a pipeline's transformed columns
    objective: str = ""  # a phrase for the objective that a fitted model declares
    solvers: tuple[SolverSeries, ...] = ()
    omitted_terms: int = 0  # left out of `terms` and each `coef` by `abridge_problem`
    nonzeros: int | None = None  # of a sparse X

    @property
    def term_count(self) -> int:
        return len(self.terms) + self.omitted_terms


def select_format_version(problems: Iterable[ProblemResult]) -> int:
    """Return the lowest format that can hold `problems`, so that earlier readers open most runs."""
    return FORMAT_VERSION if any(map(_needs_format_2, problems)) else 1


def _needs_format_2(problem: ProblemResult) -> bool:
    """Whether a reader of format 1 would refuse `problem`, or take it for another model."""
    model = problem.model
    return (
        model.kind not in ("ols", "ridge", "lasso", "elastic-net", "logistic", "poisson")
        or model.standardize
        or problem.reference.separated_rows > 0
        or problem.reference.guarantee != "exact"
        or problem.reference.fixed_effects is not None
        or (problem.has_offset if model.family.is_least_squares else model.l1_ratio > 0)
        or any(result.verdict == Verdict.CLOSE for result in problem.results)
    )


@dataclass(frozen=True)
class AlphaChoice:
    backend: str
    device: str
    dtype: str
    alpha: float | None
    agrees: bool  # with the reference's choice, or with an alpha that scores as well


@dataclass(frozen=True)
class GridSearch:
    """A grid search. `problems[i]` names the problem that was fitted with `alphas[i]`."""

    name: str
    alphas: tuple[float, ...]
    problems: tuple[str, ...]
    alpha: float | None  # best mean R² (log loss for a GLM); None if the scores are not unique
    choices: tuple[AlphaChoice, ...]


@dataclass(frozen=True)
class Environment:
    python: str
    system: str
    cpu: str
    cores: int
    memory: int
    gpu: str | None = None
    blas: tuple[str, ...] = ()  # each build, with its kernel
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class RunResults:
    format: int
    created: str  # ISO 8601, UTC
    environment: Environment
    request: Request
    problems: tuple[ProblemResult, ...]
    searches: tuple[GridSearch, ...] = ()
    hosts: dict[str, Environment] = field(default_factory=dict)
    complete: bool = True  # False if the run was interrupted

    def __iter__(self) -> Iterator[tuple[ProblemResult, Result]]:
        return ((problem, result) for problem in self.problems for result in problem.results)

    @property
    def exit_status(self) -> int:
        """0 on success, 1 for a disagreement or an error, 3 if nothing could be judged."""
        verdicts = {result.verdict for _, result in self}
        has_wrong_choice = any(not c.agrees for search in self.searches for c in search.choices)
        if has_wrong_choice or verdicts.intersection(FAILING_VERDICTS):
            return 1
        return 0 if verdicts - {Verdict.SKIPPED} else 3
