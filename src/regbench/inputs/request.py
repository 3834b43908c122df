"""The options of a run, as plain data that is saved with its results."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, get_args, get_origin

from regbench.errors import InputError
from regbench.inputs.selection import Selection
from regbench.protocol import COVARIANCE_TYPES, DEFAULT_TOLERANCES, GLM_MODELS, MODELS

DEFAULT_BACKENDS = ("numpy", "sklearn", "statsmodels", "torch", "tensorflow")
DEFAULT_FOLD_COUNT = 5  # for a grid search, as in scikit-learn
OPTION_CHOICES = {
    "model": MODELS,
    "cov_type": COVARIANCE_TYPES,
    "device": ("cpu", "cuda", "all"),
    "dtype": (*DEFAULT_TOLERANCES, "all"),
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

    def __post_init__(self) -> None:
        for name, choices in OPTION_CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(
                    f"{format_flag(name)} is {value!r}; it must be one of {', '.join(choices)}."
                )
        is_glm = self.model in GLM_MODELS
        is_penalized = any(self.alpha) if is_glm else self.model != "ols"
        constraints = (
            (self.test_size is None or 0 < self.test_size < 1, "--test-size must be in (0, 1)"),
            (0 <= self.seed < 2**32, "--seed must be from 0 to 4294967295"),
            (
                all(0 < alpha < math.inf or (is_glm and alpha == 0) for alpha in self.alpha),
                "--alpha must be positive",
            ),
            (self.model != "ols" or not self.alpha, "--alpha needs a --model other than ols"),
            (self.l1_ratio is None or 0 <= self.l1_ratio <= 1, "--l1-ratio must be from 0 to 1"),
            (
                self.l1_ratio is None or self.model == "elastic-net",
                "--l1-ratio needs --model elastic-net",
            ),
            (
                self.cov_type == "nonrobust" or not is_penalized,
                "--cov-type needs a model without a penalty",
            ),
            (self.cv is None or self.cv >= 2, "--cv must be at least 2"),
            (all(0 < count <= 1024 for count in self.threads), "--threads must be from 1 to 1024"),
            (self.rtol is None or 0 < self.rtol < 1, "--rtol must be in (0, 1)"),
            (
                self.stderr_tol is None or 0 < self.stderr_tol < math.inf,
                "--stderr-tol must be positive",
            ),
            (0 < self.timeout < 1e6, "--timeout must be from 0 to a million seconds"),
            (self.rounds >= 0, "--rounds cannot be negative"),
        )
        for is_satisfied, message in constraints:
            if not is_satisfied:
                raise InputError(f"{message}.")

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
        selection_options = {k: v for k, v in options.items() if hasattr(self.selection, k)}
        changes = {k: v for k, v in options.items() if k not in selection_options}
        changes |= {f"explicit_{name}": True for name in ("model", "cov_type") if name in options}
        if options.get("cluster"):
            changes.setdefault("cov_type", "cluster")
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
    if option.name not in ("selection", "explicit_model", "explicit_cov_type")
}


def get_item_type(option_name: str) -> Any:
    """Return the element type of an option that takes several values, or None for any other."""
    option_type = OPTION_TYPES[option_name]
    return get_args(option_type)[0] if get_origin(option_type) is tuple else None


def format_flag(option_name: str) -> str:
    return f"--{option_name.replace('_', '-')}"
