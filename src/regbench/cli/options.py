"""The options that `run`, `check` and `bisect` share. Their types and defaults are `Request`'s."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import typer

from regbench.errors import InputError, format_flag
from regbench.inputs.request import OPTION_CHOICES, OPTION_TYPES, Request, get_item_type

_DEFAULTS = Request()
# Values of these options may contain commas, so the option is repeated instead.
_UNSPLIT_OPTIONS = ("data", "backend", "na")


def _list_choices(name: str) -> str:
    return f"{', '.join(OPTION_CHOICES[name])}. Default: {getattr(_DEFAULTS, name)}."


# The metavariable and help text of each option, by help panel.
_HELP = {
    "Data": {
        "target": ("COL", "The column to predict."),
        "features": ("A,B", "The columns to use. Default: all usable ones."),
        "formula": ("F", 'For example "y ~ a + b + a:b".'),
        "categorical": ("A,B", "Read these columns as categories, with their values as written."),
        "na": ("VALUE", "Marks a missing value. Repeatable."),
        "decimal": (".|,", "The decimal separator, if it is ambiguous."),
        "header_row": ("N|none", "The row that holds the column names."),
        "drop_rows": ("N,M-K", "Leave out these rows and ranges of rows."),
        "keep_rows": ("N,M-K", "Treat these rows and ranges of rows as data."),
        "encoding": ("NAME", "The text encoding, such as cp1252."),
        "sheet": ("NAME", "The sheet of a workbook."),
        "test_size": ("F", "Hold out this fraction of the rows."),
        "seed": ("N", f"Seeds the choice of held-out rows. Default: {_DEFAULTS.seed}."),
    },
    "Model": {
        "model": ("NAME", _list_choices("model")),
        "alpha": ("A,B", "The penalty. Default: 1, or 0 for a GLM. Several: a grid search."),
        "l1_ratio": (
            "R",
            "The L1 share. Default: 0.5 for elastic-net, 0 for a GLM.",
        ),
        "standardize": ("", "Penalise the coefficients of standardised columns, as glmnet does."),
        "link": ("log|inverse", "For gamma. Default: log."),
        "power": ("P", "For tweedie: between 1 and 2. Default: 1.5."),
        "theta": ("T", "For negative-binomial: the variance is μ + μ² / T. Default: estimated."),
        "no_intercept": ("", "Fit through the origin."),
        "weights": ("COL", "A column of row weights."),
        "offset": ("COL", "A column added to the linear predictor."),
        "absorb": ("A,B", 'Up to three columns of fixed effects, as in "y ~ x | A + B".'),
        "cov_type": ("NAME", f"Standard errors: {_list_choices('cov_type')}"),
        "cluster": ("COL,COL", "One or two columns that define clusters for standard errors."),
        "cv": ("K", "Cross-validate on K folds."),
    },
    "Backends": {
        "backend": (
            "SPEC",
            r"NAME, NAME\[option=value], file.py:object or module:object. Repeatable.",
        ),
        "solvers": ("auto|all", "all: also time every solver, at a series of tolerances."),
        "solver_budget": ("SECONDS", "For each solver's series. Default: 2, or more if slow."),
        "coefficients": ("FILE", "Judge this table of estimates; nothing is fitted."),
        "device": ("NAME", _list_choices("device")),
        "dtype": ("NAME", _list_choices("dtype")),
        "threads": ("N,M", "Default: one for each core. Several: a sweep."),
        "rtol": (
            "X",
            f"The relative tolerance. Default: {_DEFAULTS.get_tolerance('float64'):g}, "
            f"or {_DEFAULTS.get_tolerance('float32'):g} in float32.",
        ),
        "stderr_tol": ("S", "Also accept coefficients within S standard errors."),
        "timeout": ("SECONDS", f"For one fit. Default: {_DEFAULTS.timeout:g}."),
        "rounds": ("N", f"Timing rounds; 0 for none. Default: {_DEFAULTS.rounds}, or 5 in a pair."),
    },
    "Output": {
        "points": ("", "Let the report show your rows."),
        "title": ("TEXT", "The report's title."),
    },
}


def declare_option(panel: str, metavar: str, help_text: str, *flags: str) -> Any:
    return typer.Option(
        *flags, help=help_text, metavar=metavar, rich_help_panel=panel, show_default=False
    )


def _build_parameter(name: str, panel: str, metavar: str, help_text: str) -> inspect.Parameter:
    value_type: Any
    if not metavar:
        value_type = bool
    elif get_item_type(name):
        value_type = list[str] | None
    else:
        value_type = (str if name == "header_row" else OPTION_TYPES[name]) | None
    option = declare_option(panel, metavar, help_text, format_flag(name))
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if metavar else False,
        annotation=Annotated[value_type, option],
    )


def add_request_options[F: Callable[..., None]](exclude: Collection[str] = ()) -> Callable[[F], F]:
    """Declare the shared options on a command, which receives them in its `**values`."""

    def extend_signature(command: F) -> F:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            _build_parameter(name, panel, *texts)
            for panel, options in _HELP.items()
            for name, texts in options.items()
            if name not in exclude
        ]
        own = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in own]
        command.__signature__ = inspect.Signature([*shared, *own])  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in (*shared, *own)}
        return command

    return extend_signature


def parse_options(values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the request options that were given, among a command's `values`, to their types."""
    options: dict[str, Any] = {"intercept": False} if values.get("no_intercept") else {}
    for name, value in values.items():
        if name not in OPTION_TYPES or value is None or value is False or value in ([], ()):
            continue
        try:
            options[name] = _parse_value(name, value)
        except ValueError:
            expected = "a row number or `none`" if name == "header_row" else "numbers, as in 1,2"
            shown = value if isinstance(value, str) else ",".join(value)
            raise InputError(f"{format_flag(name)} is {shown!r}; it takes {expected}.") from None
    return options


def _parse_value(name: str, value: Any) -> Any:
    if name == "header_row":
        return "none" if value.lower() == "none" else int(value)
    if name in _UNSPLIT_OPTIONS:
        return tuple(value)
    if item_type := get_item_type(name):
        items = (item.strip() for text in value for item in text.split(","))
        if item_type == int | str:  # row numbers and ranges, which `Selection` validates
            return tuple(int(item) if item.isdecimal() else item for item in items)
        return tuple(item_type(item) for item in items if item or item_type is not str)
    return value


def build_request(values: Mapping[str, Any]) -> Request:
    return _DEFAULTS.apply_options(parse_options(values))
