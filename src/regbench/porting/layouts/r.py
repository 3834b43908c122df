"""R's `summary` of `lm`, `glm` and `glm.nb`, and `coef` of `glmnet`."""

import re
from collections.abc import Sequence
from itertools import takewhile

from regbench.errors import InputError
from regbench.evaluation.rounding import StatisticKind
from regbench.fitted.declarations import ModelDeclaration
from regbench.porting.layouts.table import (
    CELL_PATTERN,
    QUASI_LIKELIHOOD,
    CoefficientTable,
    find_table_header,
    normalize_family,
    parse_positive,
    search_group,
)
from regbench.porting.printed_statistics import read_summary_statistics

GLMNET = "r.glmnet"
_BLOCK_HEADER = re.compile(r"^ *+(?:Estimate|Std\. Error|[tz] value|Pr\().*\n", re.MULTILINE)
_COLUMNS = ("Estimate", "Std. Error", " value", "Pr(")  # a part of each column's header
_QUASI_FAMILIES = {"constant": "gaussian", "mu": "poisson", "mu(1-mu)": "binomial", "mu^2": "gamma"}
_FAMILY_CALL = re.compile(
    r"""\bfamily=["']?(?:\w+::)?(?P<function>[\w.]+)(?:\((?P<arguments>(?:[^()]|\([^()]*+\))*+)\))?"""
)
# The parameters of each family function that does not take `link` first.
_FAMILY_PARAMETERS = {
    "tweedie": ("var.power", "link.power"),
    "Tweedie": ("p", "link"),
    "negative.binomial": ("theta", "link"),
}


def parse_summary(text: str) -> CoefficientTable | None:
    if not (header := find_table_header(r"^ *+Estimate(?: ++Std\. Error\b.*)?\n", text)):
        return None
    if re.search(r"(?:error:|taken to be) \d++,\d", text):
        raise InputError('it has decimal commas; print it with options(OutDec = ".")')
    columns = _parse_block(text[header.end() :], header[0])
    blocks = _BLOCK_HEADER.split(text[header.end() :], maxsplit=len(_COLUMNS))[1:]
    for wrapped_header, body in zip(
        _BLOCK_HEADER.findall(text, header.end()), blocks, strict=False
    ):
        if len((block := _parse_block(body, wrapped_header))["term"]) == len(columns["term"]):
            columns = block | columns
    if " value" in columns:
        columns[" value"] = [_remove_padding(cell) for cell in columns[" value"]]
    declaration = _parse_declaration(text)
    test_keys = {StatisticKind.T: " value", StatisticKind.P: "Pr("}
    statistics, unjudged = read_summary_statistics(text, declaration.family)
    return CoefficientTable(
        columns["term"],
        columns["Estimate"],
        columns.get("Std. Error"),
        declaration,
        is_r_summary=True,
        tests={kind: columns[key] for kind, key in test_keys.items() if key in columns},
        distribution=search_group(r"Pr\(>\|([tz])", text) or "",
        statistics=statistics,
        unjudged=unjudged,
        theta=parse_positive(search_group(r"Theta: *+(\S++)", text)),
    )


def parse_glmnet(text: str) -> CoefficientTable | None:
    """Parse a printed sparse matrix, in which a full stop is an exact zero."""
    if not (header := find_table_header(r"^ *+\d++ x (\d++) sparse Matrix of class.*\n.*\n", text)):
        return None
    if header[1] != "1":
        raise InputError(f"it has {header[1]} values of lambda; print coef(fit, s = LAMBDA)")
    columns = _parse_block(text[header.end() :], "Estimate")
    printed = zip(columns["term"], columns["Estimate"], strict=True)
    # The constant column of `model.matrix` is a second "(Intercept)", which is always zero.
    rows = [row for index, row in enumerate(printed) if not (index and row == ("(Intercept)", "."))]
    estimates = ["0" if cell == "." else cell for _, cell in rows]
    return CoefficientTable([name for name, _ in rows], estimates, estimator=GLMNET)


def _parse_block(body: str, header: str) -> dict[str, Sequence[str]]:
    """Return the columns that `header` names, by their keys in `_COLUMNS`, and the terms by "term".

    A narrow console wraps the columns into several blocks, so any may be absent. Rows are split
    from the right, because a name may contain spaces and digits.
    """
    keys = [key for key in _COLUMNS if key in header]

    def split_row(line: str) -> list[str]:
        row = re.sub(r"< (?=\d)", "<", line.strip())
        if "Pr(" in keys:  # significance codes
            row = re.sub(r" (?:\*{1,3}|\.)$", "", row)
        cells = row.rsplit(maxsplit=len(keys))
        is_numeric = all(re.fullmatch(f"<?{CELL_PATTERN}", cell) for cell in cells[1:])
        return cells if is_numeric and len(cells) > len(keys) else []

    rows = list(takewhile(bool, map(split_row, body.splitlines())))
    return {key: [row[index] for row in rows] for index, key in enumerate(["term", *keys])}


def _remove_padding(cell: str) -> str:
    """Turn 9.700e-02 into 0.097: R rounds t to a number of decimals before it picks a notation."""
    match = re.fullmatch(r"-?\d\.(\d+)e-\d+", cell)
    return f"{float(cell):.{len(match[1])}f}" if match else cell


def _parse_declaration(text: str) -> ModelDeclaration:
    """Read the family from the line on the dispersion, and its arguments from the call."""
    if "Residual standard error" in text:
        return ModelDeclaration("gaussian")
    call = re.sub(r"\s", "", text.partition("Call:")[2].partition("Estimate")[0])
    printed = search_group(r"Dispersion parameter for ([A-Za-z. ]+?)(?:\(\S*\))? family", text)
    arguments, function = {}, ""
    if family_call := _FAMILY_CALL.search(call):
        function = family_call["function"]
        items = re.sub(r"""["']""", "", family_call["arguments"] or "").split(",")
        arguments = dict(item.split("=", 1) for item in items if "=" in item)
        parameters = _FAMILY_PARAMETERS.get(function, ("link", "variance"))
        positional = (item for item in items if item and "=" not in item)
        unnamed = [name for name in parameters if name not in arguments]
        arguments.update(zip(unnamed, positional, strict=False))
    name = normalize_family(printed or function or None, None)[0]
    is_glm_nb = "glm.nb(" in call or "Theta:" in text
    link = search_group(r"""\blink=["']?(\w+)""", call) if is_glm_nb else arguments.get("link")
    if link is None and normalize_family(function, None)[0] != name and (function or not call):
        link = ""  # the call is absent, or its family is a variable
    if link is None and name == "gamma":
        link = "inverse"  # R's default, unlike regbench's
    parameter, is_scaled = None, bool(name and name.startswith("quasi"))
    if name == "quasi":
        variance = arguments.get("variance", "constant")
        name, link = _QUASI_FAMILIES.get(variance, f"quasi({variance})"), link or "identity"
    elif name == "tweedie":
        parameter = parse_positive(arguments.get("var.power") or arguments.get("p"))
        if function == "tweedie":  # statmod's default link is not the logarithm
            exponent = arguments.get("link.power", "1 - var.power")
            link = "log" if exponent == "0" else f"μ^({exponent})"
    elif is_glm_nb:
        name = "negative-binomial"
    elif name == "negative-binomial":
        rounded = search_group(r"Binomial\(([\d.]++)\)", text)
        parameter = parse_positive(arguments.get("theta")) or parse_positive(rounded)
        is_scaled = "taken to be 1)" not in text
    name = name and name.removeprefix("quasi")
    is_scaled &= name not in ("gaussian", "gamma")
    cov_type = QUASI_LIKELIHOOD if is_scaled else None
    return ModelDeclaration(name, link, cov_type, family_parameter=parameter)
