"""Fragments of the scripts in `Fit.code`.

A script reads X and y, and w, offset and clusters if the task has them. It sets intercept and coef.
"""

from __future__ import annotations

from typing import Any

from regbench.protocol import Task


def format_call(function: str, *arguments: str, **keywords: Any) -> str:
    """Format a call. `arguments` are source text, and `keywords` are values."""
    items = [*arguments, *(f"{name}={value!r}" for name, value in keywords.items())]
    return f"{function}({', '.join(items)})"


def join_script(imports: list[str], *sections: list[str]) -> str:
    """Join sections of lines with blank lines. Empty lines and sections are omitted."""
    texts = ("\n".join(filter(None, lines)) for lines in (imports, *sections))
    return "\n\n".join(filter(None, texts)) + "\n"


def format_dtype_conversion(task: Task) -> str:
    """Return the statement that converts the inputs to float32, or "" for a float64 task."""
    if task.X.dtype == "float64":
        return ""
    arrays = {"X": task.X, "y": task.y, "w": task.weights, "offset": task.offset}
    names = ", ".join(name for name, values in arrays.items() if values is not None)
    return f'{names} = (values.astype("{task.X.dtype}") for values in ({names}))'


def format_design_matrix(task: Task) -> str:
    """Return the statement that sets A to the design matrix."""
    return "A = np.insert(X, 0, 1, axis=1)" if task.intercept else "A = X"


def format_solution_split(task: Task, solution: str) -> str:
    """Return the statement that sets intercept and coef from a solution for A."""
    values = f"{solution}[0], {solution}[1:]" if task.intercept else f"0.0, {solution}"
    return f"intercept, coef = {values}"
