"""The options of a run, as plain data that is saved with its results."""

import math
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, get_args, get_origin

from regbench.errors import InputError, format_flag, format_option
from regbench.families import FAMILIES
from regbench.inputs.selection import Selection
from regbench.protocol import (
    COVARIANCE_TYPES,
    DEFAULT_TOLERANCES,
    MODEL_PRESETS,
    MODELS,
    Model,
    ModelPreset,
)

DEFAULT_BACKENDS = ("numpy", "sklearn", "statsmodels", "torch", "tensorflow")
DEFAULT_FOLD_COUNT = 5  # for a grid search, as in scikit-learn
OPTION_CHOICES = {
    "model": MODELS,
    "cov_type": COVARIANCE_TYPES,
    "device": ("cpu", "cuda", "all"),
    "solvers": ("auto", "all"),
    "dtype": (*DEFAULT_TOLERANCES, "all"),
}
_OPTION_RANGES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "test_size": (lambda size: 0 < size < 1, "must be in (0, 1)"),
    "seed": (lambda seed: 0 <= seed < 2**32, "must be from 0 to 4294967295"),
    "l1_ratio": (lambda ratio: 0 <= ratio <= 1, "must be from 0 to 1"),
    "power": (lambda power: 1 < power < 2, "is {}; it must be in (1, 2)"),
    "theta": (lambda theta: 0 < theta < math.inf, "must be positive"),
    "cv": (lambda count: count >= 2, "must be at least 2"),
    "threads": (lambda counts: all(0 < c <= 1024 for c in counts), "must be from 1 to 1024"),
    "rtol": (lambda rtol: 0 < rtol < 1, "must be in (0, 1)"),
    "stderr_tol": (lambda tolerance: 0 < tolerance < math.inf, "must be positive"),
    "timeout": (lambda seconds: 0 < seconds < 1e6, "must be from 0 to a million seconds"),
    "solver_budget": (lambda seconds: 0 < seconds < 1e6, "must be from 0 to a million"),
    "rounds": (lambda count: count >= 0, "cannot be negative"),
}


@dataclass(frozen=True)
class Request:
    """Each field in `OPTION_TYPES` is the command-line option of the same name."""

    data: tuple[str, ...] = ()
    selection: Selection = field(default_factory=Selection)
    test_size: float | None = None
    seed: int = 0
    model: str = "ols"
    alpha: tuple[float, ...] = ()
    l1_ratio: float | None = None
    cv: int | None = None
    backend: tuple[str, ...] = ()
    device: str = "all"
    dtype: str = "float64"
    threads: tuple[int, ...] = ()
    rtol: float | None = None
    timeout: float = 300.0
    rounds: int = 10
    points: bool = False
    stderr_tol: float | None = None
    cov_type: str = "nonrobust"
    coefficients: str | None = None
    explicit_model: bool = False  # if False, "ols" yields to a built-in dataset's own model
    explicit_cov_type: bool = False  # if False, "nonrobust" yields to a fitted model's own type
    link: str | None = None
    power: float | None = None
    theta: float | None = None
    standardize: bool = False
    solvers: str = "auto"
    solver_budget: float | None = None
    title: str | None = field(default=None, compare=False)  # a resumed run may change it

    def __post_init__(self) -> None:
        for name, choices in OPTION_CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(
                    f"{format_option(name)} is {value!r}; it must be one of {', '.join(choices)}."
                )
        for name, (is_valid, requirement) in _OPTION_RANGES.items():
            if (value := getattr(self, name)) is not None and not is_valid(value):
                raise InputError(f"{format_option(name)} {requirement.format(value)}.")
        self._check_combinations()

    def _check_combinations(self) -> None:
        family, default = self.preset
        if not all(0 < alpha < math.inf for alpha in self.alpha if alpha or default.alpha):
            raise InputError(f"{format_option('alpha')} must be positive.")  # 0 can be the default
        links = [other.link for other in FAMILIES if other.name == family.name]
        is_glm, is_penalized = not family.is_least_squares, default.alpha or any(self.alpha)
        takes_l1_ratio, parameter = is_glm or 0 < default.l1_ratio < 1, family.parameter_name
        link_requirement = f"is {self.link!r}, and {self.model} takes only {' or '.join(links)}"
        requirements = (  # each applies only if its option differs from the default
            ("alpha", is_glm or default.alpha, f"needs a {format_option('model')} other than ols"),
            ("l1_ratio", takes_l1_ratio, f"needs {format_option('model', 'elastic-net')} or a GLM"),
            ("l1_ratio", is_penalized or not self.l1_ratio, f"needs {format_option('alpha')}"),
            ("standardize", is_penalized, "needs a model with a penalty"),
            ("link", self.link in links, link_requirement),
            ("power", parameter == "power", f"needs {format_option('model', 'tweedie')}"),
            ("theta", parameter == "theta", f"needs {format_option('model', 'negative-binomial')}"),
            ("cov_type", not is_penalized, "needs a model without a penalty"),
            ("solver_budget", self.solvers == "all", f"needs {format_option('solvers', 'all')}"),
        )
        for name, is_satisfied, requirement in requirements:
            if not is_satisfied and getattr(self, name) != getattr(Request, name):
                raise InputError(f"{format_option(name)} {requirement}.")

    @property
    def preset(self) -> ModelPreset:
        return MODEL_PRESETS[self.model]

    def list_models(self, default_model: Model) -> list[Model]:
        """Return a model for each alpha. `default_model` applies unless the request names one."""
        if self.explicit_model or self.model != "ols":
            penalty = self.preset.default_penalty
            l1_ratio = penalty.l1_ratio if self.l1_ratio is None else self.l1_ratio
            link = None if self.link == self.preset.family.link else self.link
            default_model = Model(
                self.model, penalty.alpha, l1_ratio, link, self.power, self.theta, self.standardize
            )
        alphas = dict.fromkeys(self.alpha or [default_model.alpha])
        return [replace(default_model, alpha=alpha) for alpha in alphas]

    def check_absorbed_effects(self, model: Model) -> None:
        """Raise `InputError` unless this request can fit `model` with fixed effects."""
        if model.kind not in ("ols", "poisson") or model.alpha:
            raise InputError(
                "Fixed effects are absorbed only in ols and poisson without a penalty, and the "
                f"model is {model.kind}{' with a penalty' * bool(model.alpha)}. Make their columns "
                f"features instead, with {format_option('categorical')} or C() in a formula."
            )
        for name in ("test_size", "cv"):
            if getattr(self, name):
                raise InputError(
                    f"{format_option(name)} cannot be used with absorbed fixed effects: only the "
                    "slopes are estimated, so held-out rows have no prediction. Leave it out."
                )

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(DEFAULT_TOLERANCES) if self.dtype == "all" else (self.dtype,)

    @property
    def fold_count(self) -> int:
        """The number of cross-validation folds; 0 for none."""
        return self.cv or (DEFAULT_FOLD_COUNT if len(set(self.alpha)) > 1 else 0)

    @property
    def names_cov_type(self) -> bool:
        """Whether the user asked for standard errors of the type `cov_type`."""
        return self.explicit_cov_type or self.cov_type != "nonrobust"

    def get_tolerance(self, dtype: str) -> float:
        return self.rtol or DEFAULT_TOLERANCES[dtype]

    def apply_options(self, options: Mapping[str, Any]) -> Self:
        """Return a copy with `options`, which are named and typed as in `OPTION_TYPES`."""
        if options.get("cluster"):
            options = {"cov_type": "cluster", **options}
        selection_options = {k: v for k, v in options.items() if hasattr(self.selection, k)}
        changes = {k: v for k, v in options.items() if k not in selection_options}
        changes |= {f"explicit_{name}": True for name in ("model", "cov_type") if name in options}
        return replace(self, selection=replace(self.selection, **selection_options), **changes)

    def format_command(self) -> str:
        """Return the shell command that repeats this run."""
        arguments = ["regbench", "run", *(f"./{d}" if d.startswith("-") else d for d in self.data)]
        for options in (self.selection, self):
            for option in fields(options):
                name, value = option.name, getattr(options, option.name)
                is_given = value != option.default or getattr(self, f"explicit_{name}", False)
                if name == "data" or name not in OPTION_TYPES or not is_given:
                    continue
                if isinstance(value, bool):
                    arguments.append(format_flag(name if value else f"no_{name}"))
                    continue
                for item in value if isinstance(value, tuple) else (value,):
                    arguments += [format_flag(name), str(item)]
        return shlex.join(arguments)


OPTION_TYPES: dict[str, Any] = {
    option.name: option.type
    for option in (*fields(Selection), *fields(Request))
    if option.name not in ("selection", "codings", "explicit_model", "explicit_cov_type")
}


def get_item_type(option_name: str) -> Any:
    """Return the element type of an option that takes several values, or None for any other."""
    option_type = OPTION_TYPES[option_name]
    return get_args(option_type)[0] if get_origin(option_type) is tuple else None
