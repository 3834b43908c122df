"""The first lines of each result's script, which load the data of the run."""

import json
from dataclasses import fields, replace

from regbench.backends.scripts import format_call
from regbench.inputs.problem import Problem
from regbench.inputs.request import OPTION_TYPES, Request
from regbench.results.schema import Result

_R_MARKER = "# R\n"  # the first line of a script in R
_FIELD_BY_VARIABLE = {"w": "weights"} | {name: name for name in ("offset", "clusters", "absorbed")}
_REQUEST_OPTIONS = ("model", "test_size", "seed")  # a binary model recodes the target


def add_data_preamble(
    result: Result, data_argument: str | None, request: Request, problem: Problem
) -> Result:
    """Start `result.code` with a call to `load_problem`. `data_argument` is None for memory."""
    if not result.code or problem.inputs:
        return result
    options = {
        option.name: value
        for source in (request.selection, request)
        for option in fields(source)
        if option.name in (_REQUEST_OPTIONS if source is request else OPTION_TYPES)
        if (value := getattr(source, option.name)) != option.default
        or (option.name == "model" and request.explicit_model)
    }
    arguments = repr(data_argument) if data_argument else "X, y"
    variables = [v for v, name in _FIELD_BY_VARIABLE.items() if getattr(problem, name) is not None]
    lines = [
        "import regbench",
        f"problem = {format_call('regbench.load_problem', arguments, **options)}",
        "X, y = problem.X, problem.y"
        + "  # problem.test has the held-out rows" * bool(problem.test),
        *(f"{variable} = problem.{_FIELD_BY_VARIABLE[variable]}" for variable in variables),
    ]
    marker = _R_MARKER * result.code.startswith(_R_MARKER)
    if not data_argument:
        comments = ["First set R variables to the arrays of the same names from this Python code."]
        comments *= bool(marker)
        comments.append("The data were in memory. Pass the arrays or frame of the run again:")
        lines = [*(f"# {line}" for line in comments), *(f"#   {line}" for line in lines)]
    elif marker:
        lines += ["X = X.toarray()"] * problem.design.is_sparse
        lines = _format_r_loader(lines, ["y", "X", *variables])
    code = result.code.removeprefix(marker).lstrip("\n")
    return replace(result, code=marker + "\n".join([*lines, "", code]))


def _format_r_loader(python_lines: list[str], variables: list[str]) -> list[str]:
    """Return R statements that run `python_lines` and copy `variables`, of which y is the first."""
    exports = [f"{name}.astype(float).tofile(sys.argv[1] + {name!r})" for name in variables]
    source = (json.dumps(line, ensure_ascii=False) for line in [*python_lines, *exports])
    lines = [
        "prefix <- tempfile()  # the next statement needs a `python` that has regbench",
        'stopifnot(system2("python", c("-", shQuote(prefix)), input = c(',
        ",\n".join(f"  {line}" for line in ['"import sys"', *source]),
        ")) == 0)",
        'read_array <- function(path) readBin(path, "double", file.size(path) / 8)',
    ]
    for name in variables:
        values = f'read_array(paste0(prefix, "{name}"))'
        is_matrix = name in ("X", "clusters", "absorbed")
        values = f"matrix({values}, length(y), byrow = TRUE)" if is_matrix else values
        lines.append(f"{name} <- {values}")
    return lines
