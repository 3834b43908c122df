"""The display styles of results. Each format maps a style to its own colour."""

from enum import StrEnum

from regbench.results.schema import Result, Verdict


class Style(StrEnum):
    """Members are in display order. Their values are also CSS class names."""

    DISAGREE = "disagree"
    ERROR = "error"
    NEGLIGIBLE = "negligible"
    CLOSE = "close"
    LIMITED = "limited"
    AGREE = "agree"
    SKIPPED = "skipped"

    @property
    def symbol(self) -> str:
        """A mark that distinguishes the style without colour."""
        return _SYMBOLS[self]

    @property
    def display_order(self) -> int:
        return list(Style).index(self)


_SYMBOLS = {
    Style.DISAGREE: "✗",
    Style.ERROR: "!",
    Style.NEGLIGIBLE: "△",
    Style.CLOSE: "○",
    Style.LIMITED: "≈",
    Style.AGREE: "✓",
    Style.SKIPPED: "–",
}


def get_result_style(result: Result) -> Style:
    if result.verdict == Verdict.DISAGREE and result.negligible:
        return Style.NEGLIGIBLE
    return Style(result.verdict)
