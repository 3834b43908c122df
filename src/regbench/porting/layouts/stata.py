"""The table that Stata prints in its log."""

import re
from collections.abc import Iterator, Sequence

from regbench.errors import InputError
from regbench.evaluation.rounding import StatisticKind
from regbench.fitted.declarations import ModelDeclaration
from regbench.porting.layouts.table import (
    MAX_LINE_LENGTH,
    QUASI_LIKELIHOOD,
    CoefficientTable,
    convert_to_theta,
    find_table_header,
    normalize_family,
    search_group,
)
from regbench.porting.printed_statistics import search_statistics

_HEADER = r"(?i)^[^|\n]*+\| *+([^|\n]{1,20}?) ++std\. err\. ++([tz]) ++P>\|[tz]\|.*\n"
_EXPONENTIATED_HEADERS = ("odds ratio", "irr", "exp(b)")
_EFFECTS_TITLES = {  # of areg, xtreg with fe, reghdfe and ppmlhdfe
    "Linear regression, absorbing indicators": ("gaussian", None),
    "Fixed-effects (within) regression": ("gaussian", None),
    "HDFE Linear regression": ("gaussian", None),
    "HDFE PPML regression": ("poisson", "log"),
}
_TITLES = {
    **_EFFECTS_TITLES,
    "Linear regression": ("gaussian", None),
    "Logistic regression": ("binomial", "logit"),
    "Probit regression": ("binomial", "probit"),
    "Complementary log-log regression": ("binomial", "cloglog"),
    "Poisson regression": ("poisson", "log"),
    "Negative binomial regression": ("negative-binomial", "log"),
    "Generalized linear models": (None, ""),  # its header names the family and the link
}
_TITLE = r"^[ \t]*+([A-Z](?:[^\s=|]++ ?)++) ++(?:Number|No\.) of (?:obs|strata)"
_STATISTIC_PATTERNS = {
    StatisticKind.R2: r"(?:(?<!Adj )R-squared|Pseudo R2)",
    StatisticKind.ADJUSTED_R2: r"Adj R-squared",
    StatisticKind.F: r"F\([ \d,]++\)",
    StatisticKind.F_P: r"Prob > F",
    StatisticKind.DEVIANCE: r"(?<!\) )Deviance",
}


def parse_log(text: str) -> CoefficientTable | None:
    text = text.replace("\n> ", "")  # a line that is longer than `linesize` is wrapped
    if not (header := find_table_header(_HEADER, text)):
        return None
    column, preamble = header[1].lower(), text[: header.start()].rpartition("\n. ")[2]
    if column not in ("coef.", "coefficient", *_EXPONENTIATED_HEADERS):
        raise InputError(f"its table holds {header[1]!r}; print the coefficients")
    # Rules separate the terms from the header, and from other equations and parameters.
    body = re.split(r"(?m)^(?![^|\n]*+\||[ \t]*+-++\+)", text[header.end() :], maxsplit=1)[0]
    sections = re.split(r"(?m)^[ \t]*+-++\+.*\n", body)
    term_lines, *extras = [section.splitlines() for section in sections if section] or [[]]
    extra_names = [line.partition("|")[0].strip() for lines in extras for line in lines]
    absorbed = ""
    if any(title in preamble for title in _EFFECTS_TITLES):  # the other rows describe the effects
        absorbed = search_group(r"(?:Absorbed|Group) variable: (\S++)", preamble) or "COLUMNS"
        extra_names = []
    declaration = _parse_declaration(text, preamble, column, header[2], extra_names)
    rows = list(_iter_term_rows(term_lines))
    names, estimates, errors, t, p = ([row[index] for row in rows] for index in range(5))
    return CoefficientTable(
        names,
        estimates,
        errors,
        declaration,
        estimator="stata",
        absorbed=absorbed,
        is_exponentiated=column in _EXPONENTIATED_HEADERS,
        tests={StatisticKind.T: t, StatisticKind.P: p},
        distribution=header[2],
        statistics=search_statistics(_STATISTIC_PATTERNS, preamble, r" *+= *+(\S++)"),
        unjudged=["confidence intervals"],
        theta=convert_to_theta(
            search_group(r"^[ \t]*+alpha \| *+(\S++)", sections[-1]) if extras else None
        ),
    )


def _iter_term_rows(lines: Sequence[str]) -> Iterator[list[str]]:
    """Yield the name, estimate, standard error, t and p of each row.

    A factor or an interaction has a row with its name, and then a row for each level.
    """
    factor, indent = "", None
    for line in lines:
        stub, _, values = line.partition("|")
        label, cells = stub.strip(), values.split()
        if len(factor) + len(line) > MAX_LINE_LENGTH:
            raise InputError(f"a wrapped row is over the limit of {MAX_LINE_LENGTH:,} characters")
        if not cells:  # a long interaction is wrapped after a "#"
            factor, indent = factor * factor.endswith("#") + label, None
            continue
        if {"(exposure)", "(offset)"} & set(cells):
            continue
        if indent is None:  # a level is further from the bar than a variable is
            indent = len(stub) - len(stub.rstrip())
        if factor.endswith("#"):
            label, factor = factor + label, ""
        elif factor and label != "_cons" and indent == len(stub) - len(stub.rstrip()):
            levels = label.split("#") if "#" in label else label.split()
            parts = factor.split("#")
            is_single = sum(not part.startswith("c.") for part in parts) == 1
            remaining = iter([label] if is_single else map(str.strip, levels))
            label = "#".join(
                p if p.startswith("c.") else f"{p}[{next(remaining, '')}]" for p in parts
            )
        else:
            factor = ""
        # A base, omitted or empty level has that word for its standard error.
        yield [label, *cells, "", "", ""][:5]


def _parse_declaration(
    text: str, preamble: str, column: str, distribution: str, extra_names: Sequence[str]
) -> ModelDeclaration:
    title = (search_group(_TITLE, preamble) or "").strip().replace("\N{EN DASH}", "-")
    if title and title not in _TITLES:
        return ModelDeclaration(unsupported=title)
    if others := [name for name in extra_names if name not in ("/lnalpha", "alpha")]:
        return ModelDeclaration(unsupported=f"a Stata model with the row {others[0]!r}")
    family, link = _TITLES.get(title, ("binomial" if column == "odds ratio" else None, None))
    if extra_names:
        family, link = "negative-binomial", "log"
    elif re.search(r"Source \| +SS", preamble):
        family = "gaussian"
    elif printed_family := search_group(r"Variance function.{0,80}\[(.{1,40})\]", preamble):
        printed_link = search_group(r"Link function.{0,80}\[(.{1,40})\]", preamble)
        family, link = normalize_family(printed_family, printed_link or "")
    theta = convert_to_theta(search_group(r"V\(u\) = u\+\(([\d.]++)\)u\^2", preamble))
    label = (search_group(r"\| ++([A-Za-z][\w *-]*+)\n\Z", preamble) or "").strip()
    cov_type = label or "nonrobust"
    if "clusters in" in preamble:
        cov_type = "cluster"
    elif label.startswith("Robust"):
        cov_type = label.removeprefix("Robust").strip() or ("HC1" if distribution == "t" else "HC0")
    elif label in ("OIM", "EIM"):
        cov_type = "nonrobust"
    if "Standard errors scaled" in text:
        cov_type = QUASI_LIKELIHOOD
    return ModelDeclaration(family, link, cov_type, family_parameter=theta)
