"""Messages name command-line flags. From Python, they name keyword arguments instead."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from regbench.errors import InputError, spell_options_as_keywords
from regbench.inputs.request import OPTION_CHOICES, OPTION_TYPES

KEYWORDS = OPTION_TYPES.keys() - {"data", "backend", "coefficients"}

_CHOICES = "|".join(["none", *(c for choices in OPTION_CHOICES.values() for c in choices)])
_FLAG_PATTERN = re.compile(
    rf"""(?<![\w'-])--(?P<name>[a-z][a-z0-9-]*)
    (?:[ =](?:
        (?P<numbers>-?\d(?:[\d.e,-]*\d)?)\b
        | '(?P<quoted>[^']*)'
        | (?P<text>
            (?:{_CHOICES}|[A-Z]+)\b
            | (?<=--decimal\ )[.,]
            | (?<=--categorical\ )(?!or\b|made\b)\S*[^\s.,;:]
        )
    ))?""",
    re.VERBOSE,
)
_MARKER = r"""--na=(?:'[^']*'|"'"|[^\s'"]*[^\s'".,;:])+"""  # shell-quoted
_MARKERS_PATTERN = re.compile(rf"{_MARKER}(?: {_MARKER})*")


def replace_flags_with_keywords(message: str) -> str:
    """Rewrite `--cv 5` as `cv=5`, `--na NA` as `na='NA'`, and `--cv` as "`cv`"."""
    return _FLAG_PATTERN.sub(_format_keyword, _MARKERS_PATTERN.sub(_format_markers, message))


def _format_markers(match: re.Match[str]) -> str:
    return f"na={[flag.removeprefix('--na=') for flag in shlex.split(match[0])]}"


def _format_keyword(match: re.Match[str]) -> str:
    name = match["name"].replace("-", "_")
    if name == "no_intercept":
        return "intercept=False" + match[0].removeprefix("--no-intercept")
    if name not in KEYWORDS:
        return match[0].removeprefix("--") if name == "backend" else match[0]
    if numbers := match["numbers"]:
        return f"{name}=[{numbers}]" if "," in numbers else f"{name}={numbers}"
    text = match["quoted"] or match["text"]
    return f"{name}={text!r}" if text else f"`{name}`"


@contextmanager
def name_keywords_in_errors() -> Iterator[None]:
    try:
        with spell_options_as_keywords():
            yield
    except InputError as error:
        error.args = (replace_flags_with_keywords(str(error)),)
        raise
