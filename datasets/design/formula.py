"""Parse a formula. Formulaic expands its terms; `expressions` evaluates their factors."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import formulaic
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from regbench.datasets.design.expressions import Expression, Placeholders, build_formula_error
from regbench.errors import InputError, format_option
from regbench.protocol import MAX_TERMS

_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
# Names that are not columns, each in the only context where it is a constant.
_CONSTANT = (
    r"(?<=[\w ]=)\s*[TF](?=\s*[,)])|\bc\((?:[-+\d\s.,e]|Inf)*\)"
    r"|(?<=[,=])\s*(?:contr\.)?(?:[Ss]um|[Pp]oly|[Tt]reatment)(?=\s*\))"
)
# Every name but a function's or a keyword's is replaced, so a column can be called "class".
_NAME_OR_STRING = re.compile(
    rf"(?P<constant>{_CONSTANT})|(?P<prefix>\bsplines::)|{_QUOTED}|"
    r"(?<![\w.])(?!(?i:true|false)\b|(?:and|or|not)\s+[\w(`])[^\W\d][\w.]*+(?!\s*(?:\(|=(?!=)))"
)
_ABSORBED_NAME = re.compile(r"((?:C|(?:as\.)?factor)\()?(?P<name>`[^`]*`|[\w.]+)(?(1)\))")
_DOT = re.compile(r"(?<![\w.])\.(?![\w.])")
_MAX_EXPANSION = 100 * MAX_TERMS
_UNSUPPORTED_SYNTAX = {
    r"%\w*%": "R's % operators are not supported. For nesting, write a / b",
    r"\$": "$ is not supported. Name the column alone",
    r"[\[\]]": "indexing is not supported. Put a name that has brackets in backticks",
    r"\bcontr\.(?!treatment|sum|poly)|\bC\([^,()]*,\s*(Helmert|helmert|Diff)\b": (
        "only treatment, sum and polynomial contrasts are supported, as in C(g, contr.sum)"
    ),
}
_UNSUPPORTED_OPERATORS = {
    "|": "random effects and instruments are not supported. "
    "For fixed effects, write y ~ x | firm + year",
    "~": "it has more than one ~",
    "<>=!&": "a comparison must be inside I(), as in I(x > 30)",
}


@dataclass(frozen=True)
class Formula:
    target: Expression
    terms: list[tuple[Expression, ...]]
    offsets: list[Expression]
    intercept: bool


def _build_syntax_error(text: str, reason: str) -> InputError:
    return build_formula_error(f"{text!r} cannot be read: {reason}.")


def _check_operators(text: str, left: str, right: str) -> None:
    """Reject operators between terms that Formulaic would misread or report obscurely."""
    tokens = list(tokenize(f"{left} + {right}"))
    operators = "".join(str(token) for token in tokens if token.kind.value == "operator")
    for characters, reason in _UNSUPPORTED_OPERATORS.items():
        if set(characters) & set(operators):
            raise _build_syntax_error(text, reason)
    if "-" in map(str, tokenize(left)):
        raise _build_syntax_error(
            text, "arithmetic on the target must be inside I(), as in I(y - x)"
        )
    for operand, operator in pairwise(tokens):
        if str(operator) == "**" and operand.kind.value in ("name", "python"):
            reason = "^ crosses terms, so x^2 is x. For a power, write I(x^2) or poly(x, 2)"
            raise _build_syntax_error(text, reason)


def _check_expansion(code: str, dot_term_count: int) -> None:
    """Bound the number of terms first: products and powers grow exponentially when expanded."""
    stack: list[list[float]] = [[0, 1]]  # per open parenthesis: its sum, and its last product
    operand_size, operator = 1.0, "+"
    for token in map(str, tokenize(code)):
        if token == "(":
            stack.append([0, 1])
        elif token[0] in "+-~":
            stack[-1] = [sum(stack[-1]), 1]
        if token in ("(", "*", "**", ":", "/") or token[0] in "+-~":
            operator = token
            continue
        if operator == "**" and token.isdigit():
            stack[-1][1] *= max(2, operand_size) ** min(int(token) - 1, 40)
        else:
            operand_size = sum(stack.pop()) if token == ")" and len(stack) > 1 else 1
            operand_size = dot_term_count if token == "." else operand_size
            stack[-1][1] *= operand_size + (operator == "*")
        operator = "+"
        if sum(stack[-1]) > _MAX_EXPANSION or stack[-1][1] / max(operand_size, 2) > 2 * MAX_TERMS:
            raise build_formula_error(f"expands to too many terms: the limit is {MAX_TERMS:,}.")


def _translate_logical_operators(code: str) -> str:
    """Replace R's &, | and ! with keywords, which bind more loosely than comparisons, as in R."""
    for pattern, keyword in ((r"&&?", " and "), (r"\|\|?", " or "), (r"!(?!=)|~", " not ")):
        code = re.sub(pattern, keyword, code)
    return code


def split_absorbed(text: str) -> tuple[str, list[str]]:
    """Split "y ~ x | firm + year" into "y ~ x" and the names of the absorbed columns."""
    masked, count = re.sub(_QUOTED, lambda match: "x" * len(match[0]), text), 1
    while count:
        masked, count = re.subn(r"\([^()]*\)", lambda match: "x" * len(match[0]), masked)
    if (index := masked.find("|")) < 0:
        return text, []
    if "~" in masked[index:] or masked.count("|") > 1:
        raise _build_syntax_error(text, _UNSUPPORTED_OPERATORS["|"])
    bounds = [index, *(i for i in range(index, len(text)) if masked[i] == "+"), len(text)]
    matches = [_ABSORBED_NAME.fullmatch(text[i + 1 : j].strip()) for i, j in pairwise(bounds)]
    if not all(matches):
        reason = "only column names can follow |. For an interaction, combine them in one column"
        raise _build_syntax_error(text, reason)
    return text[:index], [match["name"].strip("`") for match in matches if match]


def parse_formula(
    text: str,
    target: str | None,
    resolve_name: Callable[[str], str],
    select_default_features: Callable[[list[str]], list[str]],
) -> Formula:
    """Parse `text`. `select_default_features(target_columns)` gives the columns that . means."""
    for pattern, reason in _UNSUPPORTED_SYNTAX.items():
        if re.search(pattern, re.sub(_QUOTED, "x", text)):
            raise _build_syntax_error(text, reason)
    placeholders = Placeholders()

    def replace_token(match: re.Match[str]) -> str:
        if match.lastgroup:
            return match["constant"] or ""
        if match[0][0] in "\"'":
            return placeholders.add_string(match[0][1:-1])
        return placeholders.add_column(resolve_name(match[0].strip("`")))

    code = _NAME_OR_STRING.sub(replace_token, text)
    code = re.sub(r"as\.(?=(factor|ordered)\()", "", code.replace("^", "**"))
    code = re.sub(r"\.(?=[a-z]+\s*=(?!=))", "__", code)  # Boundary.knots= is not valid Python
    left, right = code.split("~", 1) if "~" in code else ("", code)
    if not left.strip() and target is None:
        raise build_formula_error('needs a target, as in "y ~ a + b".')
    left = left.strip() or placeholders.add_column(str(target))
    target_columns = placeholders.find_columns(left)
    if target not in (None, *target_columns):
        raise build_formula_error(
            f"has another target than {format_option('target', target)}. Give only one."
        )
    dot_names = select_default_features(target_columns) if _DOT.search(right) else []
    context = {"__formulaic_variables_available__": [*map(placeholders.add_column, dot_names)]}
    try:
        _check_operators(text, left, right)
        code = " ~ ".join(map(_translate_logical_operators, (left, right)))
        _check_expansion(code, len(dot_names))
        parsed = formulaic.Formula(code, _context=context)
    except (FormulaicError, SyntaxError, RecursionError, IndexError) as error:
        reason = placeholders.restore_text(str(error).partition("\n")[0].rstrip("."))
        advice = 'Write it like "y ~ a + b + a:b", with backticks around names that have spaces'
        raise _build_syntax_error(text, f"{reason}. {advice}") from None
    targets, terms = (
        [
            tuple(Expression.parse(f.expr, placeholders) for f in term.factors)
            for term in side
            if str(term) != "1"
        ]
        for side in (parsed.lhs, parsed.rhs)
    )
    if sum(map(len, targets)) != 1:
        raise build_formula_error("needs one target before the ~. For a sum, write I(a + b).")
    if any(factor.is_counts for term in terms for factor in term):
        raise _build_syntax_error(text, "cbind() can only be the target")
    offsets = [term for term in terms if any(factor.is_offset for factor in term)]
    if any(len(term) > 1 for term in offsets):
        raise _build_syntax_error(text, "offset() cannot be part of an interaction")
    intercept = any(str(term) == "1" for term in parsed.rhs)
    terms = [term for term in terms if not term[0].is_offset]
    return Formula(targets[0][0], terms, [term[0] for term in offsets], intercept)
