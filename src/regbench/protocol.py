"""The `Backend` protocol and the values that it exchanges. Runs on Python 3.9 with only NumPy."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from regbench import families
from regbench.families import GAUSSIAN, Family
from regbench.penalties import Penalty

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any


class ModelPreset(NamedTuple):
    """What a model's name stands for: a family, and the penalty that applies by default."""

    family: Family
    default_penalty: Penalty


MODEL_PRESETS = {
    "ols": ModelPreset(GAUSSIAN, Penalty()),
    "ridge": ModelPreset(GAUSSIAN, Penalty(1.0)),
    "lasso": ModelPreset(GAUSSIAN, Penalty(1.0, 1.0, is_summed=False)),
    "elastic-net": ModelPreset(GAUSSIAN, Penalty(1.0, 0.5, is_summed=False)),
    "logistic": ModelPreset(families.LOGISTIC, Penalty()),
    "probit": ModelPreset(families.PROBIT, Penalty()),
    "cloglog": ModelPreset(families.CLOGLOG, Penalty()),
    "poisson": ModelPreset(families.POISSON, Penalty()),
    "gamma": ModelPreset(families.GAMMA, Penalty()),
    "tweedie": ModelPreset(families.TWEEDIE, Penalty()),
    "negative-binomial": ModelPreset(families.NEGATIVE_BINOMIAL, Penalty()),
}
MODELS = tuple(MODEL_PRESETS)
DEFAULT_TWEEDIE_POWER = 1.5
COVARIANCE_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster")
DEFAULT_TOLERANCES = {"float64": 1e-8, "float32": 1e-3}
MAX_TERMS = 3_000  # the exact reference holds a Gram matrix of MAX_TERMS² entries
MAX_CELLS = 2_000_000_000  # 16 GB of float64
MAX_SPARSE_TERMS = 2_000_000
MAX_NONZEROS = 200_000_000  # 2.4 GB of float64 values and int32 indexes
MAX_DENSIFIED_CELLS = 32_000_000  # 256 MB: the largest dense copy of a sparse X
# Residuals below this fraction of the target's standard deviation are what remains of a formula
# with no noise once its values pass through float32, or through six printed digits.
EXACT_FIT_RESIDUAL = 1e-5


class Unsupported(Exception):
    """Raised by a backend for a task or device that it cannot handle. The result is `skipped`."""


@dataclass(frozen=True)
class Model:
    """An objective, with r = y - η and η = intercept + X b + offset. The intercept is unpenalised.

    ols, ridge:          Σ w r² + alpha ‖b‖²
    lasso, elastic-net:  Σ w r² / (2 Σ w) + alpha l1_ratio ‖b‖₁ + alpha (1 - l1_ratio) ‖b‖² / 2
    a GLM:               Σ w d(y, μ) / 2 + alpha l1_ratio ‖b‖₁ + alpha (1 - l1_ratio) ‖b‖² / 2

    d is the family's unit deviance. With `standardize`, the penalty applies to each coefficient
    times its column's weighted standard deviation, with the divisor Σ w.
    """

    kind: str = "ols"
    alpha: float = 0.0
    l1_ratio: float = 0.0  # 1 for the lasso
    link: str | None = None  # None for the link of the preset's family
    power: float | None = None  # tweedie; None for DEFAULT_TWEEDIE_POWER
    theta: float | None = None  # negative-binomial; None if it is estimated with the coefficients
    standardize: bool = False
    # Set by the reference; a backend never receives it. It is a result, so == ignores it.
    estimated_theta: float | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.kind not in MODEL_PRESETS:
            raise ValueError(f"model kind is {self.kind!r}; expected one of {', '.join(MODELS)}")

    @property
    def family(self) -> Family:
        family = MODEL_PRESETS[self.kind].family
        if self.link not in (None, family.link):
            if not (linked := families.find_family(family.name, self.link)):
                raise families.UnknownFamilyError(f"{self.kind} has no {self.link} link")
            family = linked
        if not family.parameter_name:
            return family
        parameters = {
            "power": self.power or DEFAULT_TWEEDIE_POWER,
            "theta": self.theta or self.estimated_theta,
        }
        return family.with_parameter(parameters.get(family.parameter_name))

    @property
    def estimates_theta(self) -> bool:
        return self.family.parameter_name == "theta" and self.theta is None

    @property
    def penalty(self) -> Penalty:
        is_summed = MODEL_PRESETS[self.kind].default_penalty.is_summed
        return Penalty(self.alpha, self.l1_ratio, is_summed)


# What determines a solver's accuracy: a tolerance, only an iteration limit, or nothing.
SolverControl = Literal["tol", "max_iter", "none"]


@dataclass(frozen=True)
class SolverSettings:
    """One of `Backend.solvers`, with its stopping rule. None stands for the library's default."""

    name: str
    tol: float | None = None
    max_iter: int | None = None

    def to_keywords(self, tol: str = "tol", max_iter: str = "max_iter") -> dict[str, Any]:
        """Return the settings that are given, under the library's names for them."""
        values = {tol: self.tol, max_iter: self.max_iter}
        return {name: value for name, value in values.items() if name and value is not None}


@dataclass(frozen=True)
class Task:
    """The input of a fit. `X`, `y`, `weights` and `offset` have the run's dtype."""

    X: Array  # (row_count, term_count), without a column of ones
    y: Array  # (row_count,)
    intercept: bool = True
    weights: Array | None = None  # (row_count,), all positive
    model: Model = Model()
    rtol: float = DEFAULT_TOLERANCES["float64"]  # for stopping rules
    offset: Array | None = None  # (row_count,), added to η
    cov_type: str = "nonrobust"  # the type of standard errors to report
    clusters: Array | None = None  # (row_count, 1 or 2) int64 codes from 0, for "cluster"
    terms: tuple[str, ...] = ()  # the names of X's columns
    absorbed: Array | None = None  # (row_count, 1 to 3) int64 codes of fixed effects, from 0
    solver: SolverSettings | None = None  # None lets the backend choose

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.X, "tocsr")

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum(dtype="float64"))


@dataclass(frozen=True)
class Step:
    """The state of an iterative solver after `number` steps."""

    number: int
    loss: float
    intercept: float
    coef: Array
    seconds: float | None = None  # elapsed time since the start of the fit


@dataclass(frozen=True)
class Fit:
    """A backend's answer. Only `intercept` and `coef` are required."""

    intercept: float
    coef: Array
    converged: bool = True
    device: str | None = None  # the device that held the parameters; None means "cpu"
    native: Any = None  # the library's fitted object, for `Backend.describe`
    r2: float | None = None  # the R² that the library reports
    r2_centred: bool = True  # False if `r2` uses the uncentred total sum of squares
    stderr: Array | None = None  # of type `Task.cov_type`; the intercept's first, if there is one
    steps: tuple[Step, ...] = ()
    translation: str = ""  # how the model's parameters were translated for the library
    method: str = ""  # what ran, such as "Model.fit, SGD with momentum, full batch, 333 steps"
    code: str = ""  # a script that reproduces the fit: from X, y and w to intercept and coef
    p_values: Array | None = None  # in the order of `stderr`
    warnings: tuple[str, ...] = ()  # raised during the fit; the worker sets this
    seconds: float | None = None  # the backend's own timing, if the fit ran in another process
    standardized: bool = False  # True if the solver centres and scales the columns itself
    predictions: tuple[Any, ...] = ()  # of a returned model; the worker sets this
    estimator: str = ""  # the class or function that ran, as "sklearn.Lasso", for the diagnosis
    parameters: dict[str, Any] = field(default_factory=dict)  # its arguments, as plain values
    theta: float | None = None  # the estimate, if `Task.model.estimates_theta`


class Backend(Protocol):
    """One way to fit a regression. Subclass it and implement `fit`; the rest has defaults.

    Options (`NAME[option=value]`) are keyword arguments of the constructor.
    """

    libraries: tuple[str, ...] = ()  # distributions whose versions are recorded
    models: tuple[str, ...] = ("ols",)
    weighted: bool = False
    supports_offset: bool = False  # in a GLM
    supports_sparse: bool = False  # `Task.X` may be a `scipy.sparse.csr_array`
    supports_absorbed: bool = False  # if False, the worker adds an indicator for each level to X
    supports_glm_l1: bool = False  # an `l1_ratio` above 0 in a GLM
    # If True, the worker subtracts a least-squares offset from y and scales the columns for
    # `Model.standardize`, so that `load` receives a task with neither.
    uses_preprocessing: bool = True
    devices: tuple[str, ...] = ("cpu",)
    dtypes: tuple[str, ...] = ("float64", "float32")
    copies: float = 0.0  # peak host memory of a fit, in multiples of X
    own_solver: bool = False  # True for regbench's own solver, which reports label as such
    solvers: Mapping[str, SolverControl] = {}  # the values of the option `solver`

    def list_solvers(self, task: Task) -> Collection[str]:
        """Return the names in `solvers` that can fit `task`."""
        return self.solvers

    def start(self, device: str, threads: int) -> None:
        """Configure the library, once. Raise `Unsupported` if `device` is unavailable."""
        return

    def load(self, task: Task) -> Any:
        """Convert the data to the library's types, on the device. Compute nothing from it."""
        return task

    def fit(self, data: Any) -> Fit:
        """Compute the coefficients from the value that `load` returned. This call is timed."""

    def describe(self, data: Any, fit: Fit) -> Fit:
        """Add untimed details to `fit`: the library's R², standard errors, steps, method, code."""
        return fit

    def synchronize(self) -> None:
        """Block until the device has finished its queued work."""
        return

    def device_memory(self) -> int | None:
        """Return the peak bytes allocated on the device since the previous call."""
        return None

    def release_device_memory(self) -> None:
        """Return cached device memory to the driver, so that other workers can use it."""
        return
