"""Remove the data from a backend's messages, by keeping only text that is part of a program.

No value is searched for, because it can be printed in any format. A message keeps the string
literals of the code that raised it, and the phrases in `_NATIVE_PHRASES`. The rest becomes "…".
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from types import CodeType

REDACTION_MARK = "…"
_MAX_SEARCHED_LENGTH = 100_000
_PLACEHOLDER_PATTERN = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[-+#0-9.]*[a-zA-Z]")
# Compiled code, R and a dead process have no literals to read. Each pattern matches fixed text.
_NATIVE_PHRASES = (
    r"(?:(?:did not|failed to) )?converge(?:d|nce)?|increase the number of iterations",
    r"(?:could not (?:be )?)?broadcast(?:ing| together with shapes)?",
    r"(?:CUDA )?out of memory|Unable to allocate|cannot allocate|bad_alloc|RESOURCE_EXHAUSTED",
    r"(?:overflow|underflow|divide by zero|invalid value) encountered"
    r"(?: in (?:exp|log|log1p|sqrt|square|power|divide|multiply|add|subtract|matmul|cast))?",
    r"division by zero|math (?:domain|range) error|maximum recursion depth exceeded",
    r"[Ss]ingular(?: matrix)?|not positive[- ]definite|ill-conditioned",
    r"has a mismatch in its core dimension|not aligned|shapes cannot be multiplied",
    r"must match the size of tensor|must have the same dtype|to be on the same device",
    r"is out of bounds for axis|index out of range|too many indices|cannot reshape array",
    r"(?:too many|not enough) values to unpack|could not convert string to float",
    r"unsupported operand type|object is not (?:callable|iterable|subscriptable)",
    r"(?:of type|it returned) (?:None|NoneType|ndarray|tuple|list|dict|float|int|str)",
    r"(?:asked for|ran on) (?:cpu|cuda)",
    r"is not defined|has no attribute|No module named|cannot import name",
    r"(?:[A-Za-z_][\w.]*\(\) )?got an unexpected keyword argument '[A-Za-z_]\w*'",
    r"required positional arguments?|The '[a-z_]\w*' parameter of [A-Za-z]\w*",
    r"No such file or directory|Permission denied|Broken pipe",
    r"fitted (?:probabilities|rates) numerically 0(?: or 1)? occurred|non-integer #successes",
    r"NA/NaN/Inf in|NaNs produced|essentially perfect fit|no valid set of coefficients",
    r"double free|invalid pointer|Segmentation fault",
)


def redact_message(
    message: str, code_objects: Sequence[CodeType] = (), constants: Iterable[object] = ()
) -> str:
    """Return `message` on one line, keeping only `constants` and the literals of `code_objects`."""
    message = " ".join(message[:_MAX_SEARCHED_LENGTH].split())
    literals = set(_iter_literals(chain(constants, *(code.co_consts for code in code_objects))))
    if message in map(str.strip, literals):
        return message
    # A literal of one word could equal a category's level, so it needs an adjacent space.
    phrases = (text for text in literals if " " in text and re.search(r"[^\W\d]{3}", text))
    patterns = [re.escape(text.strip()) for text in phrases if text in f" {message} "]
    patterns += _NATIVE_PHRASES
    # In quotes, a whole string constant or a name that the code reads is part of the program too.
    words = (word for code in code_objects for word in (*code.co_names, *code.co_consts))
    quoted = {re.escape(word) for word in words if isinstance(word, str) and word in message}
    patterns.append(rf"['`](?:np\.)?(?:{'|'.join(quoted)})['`]")
    spans = (
        match.span()
        for pattern in patterns
        for match in re.finditer(rf"(?:(?<!\w)|(?=\W))(?:{pattern})(?:(?!\w)|(?<=\W))", message)
    )
    return _keep_spans(message, spans)


def list_literals(function: object) -> tuple[str, ...]:
    """Return the string constants of `function`, for a message that has no traceback."""
    constants = getattr(getattr(function, "__code__", None), "co_consts", ())
    texts = (c.decode(errors="replace") if isinstance(c, bytes) else c for c in constants)
    return tuple(line for text in texts if isinstance(text, str) for line in text.splitlines())


def _iter_literals(constants: Iterable[object]) -> Iterator[str]:
    """Yield the fixed parts of each string constant. Tuples of constants can be data."""
    for constant in constants:
        if isinstance(constant, str):
            yield from _PLACEHOLDER_PATTERN.split(re.sub(r"\s+", " ", constant))


def _keep_spans(message: str, spans: Iterable[tuple[int, int]]) -> str:
    """Replace each gap between `spans` by one mark, unless it is only a separator."""
    parts, position = [], 0
    for start, end in [*sorted(spans), (len(message), len(message))]:
        gap = message[position:start]
        if not re.fullmatch(r"[.,:;]? ?", gap):
            prefix = re.findall(r"^[.,:;] |^ |^", gap)[0]
            gap = prefix + REDACTION_MARK + " " * gap.endswith(" ")
        parts += [gap, message[max(start, position) : end]]
        position = max(position, end)
    return "".join(parts)
