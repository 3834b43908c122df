"""Number and name formatting that every report format shares."""

import math
from itertools import accumulate

from regbench.formatting import escape_control_characters
from regbench.protocol import MODEL_PRESETS, Model
from regbench.results.abridgement import abridge_problem
from regbench.results.schema import AlphaChoice, ProblemResult, Result, RunResults, Timings

MISSING = "–"
OWN_SOLVER = "regbench’s own solver"
_MAX_FORMULA_LENGTH = 280  # about four terminal lines


def escape_line(text: str) -> str:
    """Escape control characters and newlines, so that `text` occupies one line."""
    return escape_control_characters(text).replace("\n", r"\n")


def format_number(value: float | None, significant_digits: int = 6) -> str:
    if value is None:
        return MISSING
    return f"{value + 0.0:.{significant_digits}g}".replace("inf", "+∞" if value > 0 else "∞")


def format_column_statistic(value: float | None, std: float | None) -> str:
    """Use more significant digits where `value` is large relative to the column's `std`."""
    ratio = min(abs(value) / std, 1e14) if value and std else 1
    return format_number(value, 3 + int(math.log10(max(ratio, 100))) + (ratio > 1000))


def format_error(value: float | None) -> str:
    """Use two significant digits, or one in scientific notation."""
    if value is None:
        return MISSING
    if value and not 1e-3 <= value < 1e5:
        return f"{value:.0e}"
    return f"{value:.2g}" if value < 10 else f"{value:.0f}"


def format_r2(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:z.6f}" if abs(value) < 10 else f"{value:.4g}"


def format_digits(value: float | None) -> str:
    """Round down, so that 7.97 digits is not displayed as meeting a tolerance of 8."""
    return MISSING if value is None else f"{math.floor(value * 10) / 10:.1f}"


def format_p_value(value: float | None) -> str:
    return "< 1e-300" if value is not None and value < 1e-300 else format_number(value, 3)


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    for scale, unit in ((1e6, "µs"), (1e3, "ms"), (1, "s")):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}" if seconds >= 1e-8 else "0"
    return f"{seconds:,.0f} s"


def format_bytes(byte_count: float | None) -> str:
    if byte_count is None:
        return MISSING
    for scale, unit in ((1, "B"), (1e3, "kB"), (1e6, "MB")):
        if byte_count / scale < 999.5:
            return f"{byte_count / scale:.3g} {unit}"
    return f"{byte_count / 1e9:.3g} GB"


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 9.95 else f"{ratio:.1f}×"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_fit_time(timings: Timings | None) -> str:
    """Return the warm median or, labelled as such, the time of the first fit."""
    if not timings:
        return MISSING
    return format_duration(timings.median) + ("" if timings.samples else " (first fit)")


def format_sentence(text: str) -> str:
    """Terminate `text` with a full stop, unless it is empty or already terminated."""
    return text if not text or text.endswith((".", "?", "!", ".)")) else f"{text}."


def is_glm(model: Model) -> bool:
    return not model.family.is_least_squares


def get_r2_label(model: Model) -> str:
    return "pseudo-R²" if is_glm(model) else "R²"


def get_loss_label(model: Model) -> str:
    """Name `Scores.log_loss`, which omits any dispersion."""
    return "deviance / 2" if model.family.has_dispersion else "log loss"


def get_fit_r2_label(problem: ProblemResult) -> str:
    return "within " * bool(problem.reference.fixed_effects) + get_r2_label(problem.model)


def format_model(model: Model) -> str:
    """Name a penalised preset by its kind, and any other model by its family."""
    family, default = model.family, MODEL_PRESETS[model.kind].default_penalty
    is_ratio_implied = model.l1_ratio == default.l1_ratio and default.l1_ratio in (0, 1)
    parts = [
        model.kind if default else family.label,
        f"{family.parameter_name} {family.parameter:g}{' (estimated)' * model.estimates_theta}"
        if family.parameter
        else "",
        f"alpha {model.alpha:g}" if model.alpha else "",
        "" if is_ratio_implied else f"l1 ratio {model.l1_ratio:g}",
        "standardised" if model.standardize else "",
    ]
    return ", ".join(filter(None, parts))


def format_problem_description(problem: ProblemResult) -> str:
    effects = problem.reference.fixed_effects
    parts = [
        f"{format_count(problem.rows, 'row')} × {format_count(problem.term_count, 'term')}",
        "" if problem.nonzeros is None else format_count(problem.nonzeros, "non-zero"),
        format_model(problem.model),
        "weighted" if problem.weighted else "",
        "with an offset" if problem.has_offset else "",
        f"absorbing {' + '.join(effects.names)}" if effects else "",
        "" if problem.fit_intercept or effects else "no intercept",
    ]
    return ", ".join(filter(None, parts))


def format_formula(problem: ProblemResult) -> str:
    """Return "target ~ a + b", truncated to about `_MAX_FORMULA_LENGTH` characters."""
    terms = list(abridge_problem(problem).terms)
    line_lengths = accumulate(len(term) + len(" + ") for term in terms)
    shown_count = max(1, sum(length < _MAX_FORMULA_LENGTH for length in line_lengths))
    if problem.term_count > shown_count + 1:
        terms[shown_count:] = [f"{problem.term_count - shown_count:,} more terms"]
    effects = problem.reference.fixed_effects
    absorbed = f" | {' + '.join(effects.names)}" if effects else ""
    return f"{problem.target} ~ {' + '.join(terms)}{absorbed}"


def format_objective(problem: ProblemResult) -> str:
    """Return the function that every backend minimises, in the notation of `Model`."""
    family, penalty = problem.model.family, problem.model.penalty
    row_loss = family.loss_formula if family.is_least_squares else f"({family.loss_formula})"
    loss, total_weight = (
        f"Σ {'w ' * problem.weighted}{row_loss}",
        "Σ w" if problem.weighted else "n",
    )
    if not penalty.is_summed:
        loss += f" / ({'2 ' * family.is_least_squares}{total_weight})"
    is_doubled = family.is_least_squares and penalty.is_summed  # Σ r² is twice the loss
    norm = "‖s b‖" if problem.model.standardize else "‖b‖"
    l1_term = f" + {penalty.l1 * (2 if is_doubled else 1):g} {norm}₁" if penalty.l1 else ""
    l2_term = f" + {penalty.l2:g} {norm}²{'' if is_doubled else ' / 2'}" if penalty.l2 else ""
    return loss + l1_term + l2_term


def format_repeat_command(results: RunResults) -> str:
    """Return the command that repeats the run, or "" if its data was passed in from Python."""
    is_in_memory = not results.request.data and any(p.private for p in results.problems)
    return "" if is_in_memory else results.request.format_command()


def format_backend(result: Result | AlphaChoice) -> str:
    return result.backend if result.device == "cpu" else f"{result.backend} {result.device}"


def format_method(result: Result) -> str:
    """Return what ran, with an attribution if it is regbench's own solver."""
    return "; ".join(filter(None, (OWN_SOLVER if result.own_solver else "", result.method)))


class ResultLabeler:
    """Labels a result by its backend, adding the dtype only if the run has several."""

    def __init__(self, results: RunResults) -> None:
        self._has_several_dtypes = len({result.dtype for _, result in results}) > 1

    def __call__(self, result: Result | AlphaChoice) -> str:
        backend = format_backend(result)
        return f"{backend} {result.dtype}" if self._has_several_dtypes else backend
