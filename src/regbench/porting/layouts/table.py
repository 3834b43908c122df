"""The result of every parser, and the helpers that they share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from regbench.errors import InputError
from regbench.evaluation.rounding import StatisticKind
from regbench.fitted.declarations import ModelDeclaration
from regbench.porting.printed_numbers import is_numeric_cell, parse_printed_column
from regbench.protocol import Array

MAX_LINE_LENGTH = 1_000
CELL_PATTERN = r"(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?|NA|NaN|nan|-?[Ii]nf)"
QUASI_LIKELIHOOD = "quasi-likelihood"  # the covariance type of a count or binomial with a scale
# Each program's names, in lower case and with letters only, where they differ from `Family`'s.
_FAMILY_NAMES = {
    **dict.fromkeys(("negativebinomial", "negbinomial"), "negative-binomial"),
    "bernoulli": "binomial",
    "normal": "gaussian",
}
_LINK_NAMES = {
    **dict.fromkeys(("complementaryloglog", "cll"), "cloglog"),
    **dict.fromkeys(("inversepower", "reciprocal"), "inverse"),
}


@dataclass(frozen=True)
class CoefficientTable:
    """The cells as they were printed."""

    names: Sequence[str]
    estimates: Sequence[str]
    standard_errors: Sequence[str] | None = None
    declaration: ModelDeclaration = field(default_factory=ModelDeclaration)
    estimator: str = ""  # as in `Fit.estimator`: "r.lm", "sas.LOGISTIC", "stata" and so on
    exponent_digits: tuple[int, int] = (1, 1)  # of estimates and standard errors printed with %g
    is_r_summary: bool = False
    is_exponentiated: bool = False  # odds or rate ratios, with delta-method standard errors
    suggests_glm: bool = False  # True if the layout is usual for a GLM, though it names no family
    has_optional_inference: bool = False  # its errors and tests are judged only on request
    notes: tuple[str, ...] = ()
    tests: Mapping[StatisticKind, Sequence[str]] = field(default_factory=dict)  # t and p columns
    distribution: str = ""  # "t" or "z", if the column headers name one
    statistics: Mapping[StatisticKind, str] = field(default_factory=dict)  # of the whole model
    unjudged: Sequence[str] = ()  # the names of the other printed values
    absorbed: str = ""  # a value for `--absorb`, if the model has fixed effects
    theta: float | None = None  # the estimate, for a negative binomial model
    target: str = ""  # the dependent variable, if the text names it

    def remove_alpha_row(self) -> "CoefficientTable":
        """Read a last row `alpha` as the negative binomial's 1 / θ, as statsmodels lists it."""
        if list(self.names[-1:]) != ["alpha"] or self.theta:
            return self
        return replace(
            self,
            names=self.names[:-1],
            estimates=self.estimates[:-1],
            standard_errors=self.standard_errors and self.standard_errors[:-1],
            tests={kind: column[:-1] for kind, column in self.tests.items()},
            theta=convert_to_theta(self.estimates[-1]),
        )

    @np.errstate(all="ignore")
    def parse_columns(self, decimal_separator: str) -> tuple[Array, Array, Array, Array]:
        """Return the coefficients, their half-units, the standard errors and their half-units."""
        # Parentheses negate an estimate, and only decorate a standard error.
        cells = [cell.strip("()[] ") for cell in self.standard_errors or [""] * len(self.names)]
        errors, error_units = parse_printed_column(
            cells, decimal_separator, self.exponent_digits[1]
        )
        values, units = parse_printed_column(
            self.estimates, decimal_separator, self.exponent_digits[0]
        )
        if not (errors > 0).any() and units.any():  # a column of zeros shows no precision
            error_units = np.minimum(error_units, units[units > 0].min())
        # broom's `exponentiate = TRUE` transforms only the estimates, under the same header.
        cells = [c if is_numeric_cell(c) else "" for c in self.tests.get(StatisticKind.T, [""])]
        t, _ = parse_printed_column(cells, decimal_separator)
        has_log_errors = np.isclose(np.log(values) / errors, t, rtol=0.05, atol=0).mean() > 0.5
        if not (self.is_exponentiated or has_log_errors):
            return values, units, errors, error_units
        if (values <= units).any():
            cell = self.estimates[int(np.argmax(values <= units))]
            raise InputError(f"the ratio {cell!r} has no logarithm; export the coefficients")
        if not has_log_errors:
            error_units = np.nan_to_num((errors + error_units) / (values - units) - errors / values)
            errors = errors / values
        return np.log(values), np.nan_to_num(-np.log1p(-units / values)), errors, error_units


def search_group(pattern: str, text: str) -> str | None:
    """Return the first group of the first match."""
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def parse_positive(text: str | None) -> float | None:
    """Return a family's printed parameter, or None if `text` is not a positive number."""
    is_number = text and re.fullmatch(r"(?:\d++[.,]?|[.,]\d)\d*+(?:[eE][-+]?\d\d?)?", text)
    return (float(text.replace(",", ".")) or None) if text and is_number else None


def convert_to_theta(alpha_text: str | None) -> float | None:
    """Return θ = 1 / α, for a negative binomial variance that is printed as μ + α μ²."""
    alpha = parse_positive(alpha_text)
    return alpha and 1 / alpha


def find_table_header(pattern: str, text: str) -> re.Match[str] | None:
    """Return the only match of `pattern`, or None. Raise `InputError` if there are several."""
    headers = list(re.finditer(pattern, text, re.MULTILINE))
    if len(headers) > 1:
        raise InputError(f"it holds {len(headers)} tables of coefficients; keep one")
    return headers[0] if headers else None


def normalize_family(name: str | None, link: str | None) -> tuple[str | None, str | None]:
    """Return a printed family and link as `Family.name` and `Family.link`."""
    name, link = (
        text and names.get(re.sub(r"[^a-z]", "", text.lower()), text.lower())
        for text, names in ((name, _FAMILY_NAMES), (link, _LINK_NAMES))
    )
    return name, "inverse" if link == "power(-1)" else link
