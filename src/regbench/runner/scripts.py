"""The first lines of each result's script, which load the data of the run."""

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
    lines = [
        "import regbench",
        f"problem = {format_call('regbench.load_problem', arguments, **options)}",
        "X, y = problem.X, problem.y"
        + "  # problem.test has the held-out rows" * bool(problem.test),
        *(
            f"{variable} = problem.{name}"
            for variable, name in _FIELD_BY_VARIABLE.items()
            if getattr(problem, name) is not None
        ),
    ]
    marker = _R_MARKER * result.code.startswith(_R_MARKER)
    comments = ["First set R variables to the arrays of the same names from this Python code."]
    comments *= bool(marker)
    if not data_argument:
        comments.append("The data were in memory. Pass the arrays or frame of the run again:")
    if comments:
        lines = [*(f"# {line}" for line in comments), *(f"#   {line}" for line in lines)]
    code = result.code.removeprefix(marker).lstrip("\n")
    return replace(result, code=marker + "\n".join([*lines, "", code]))
