"""Parse the term names of R, patsy, formulaic, pandas, scikit-learn, Stata and SAS."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping

from regbench.terms import Factor

_INTERCEPT_KEYS = frozenset({"intercept", "const", "constant", "cons", "bias"})
_WRAPPER_CALL = re.compile(r"(?<![\w.])(?:C|I|Q|factor|as\.factor|(?:as\.)?ordered|relevel)\(")
_TOKEN = re.compile(r"""`[^`]*`|"[^"]*"|(?<!\w)'[^']*'|.""", re.DOTALL)
_ARITHMETIC = re.compile(r"[\^*/+<>]|\bI\(")
_BINARY_LEVELS = {"1": ("1", "1.0", "true", "yes"), "0": ("0", "0.0", "false", "no")}


def _iter_top_level_tokens(text: str) -> Iterator[re.Match[str]]:
    """Yield the characters and quoted strings outside brackets, and any unmatched bracket."""
    depth = 0
    for token in _TOKEN.finditer(text):
        if depth == 0:
            yield token
        depth = max(0, depth + (token[0] in ("(", "[")) - (token[0] in (")", "]")))


def _strip_wrappers(name: str) -> str:
    """Replace calls such as `C(x, Treatment)`, `factor(x)` and `Q("x")` by their first argument."""
    while call := _WRAPPER_CALL.search(name):
        rest = name[call.end() :]
        ends = [token for token in _iter_top_level_tokens(rest) if token[0] in (",", ")")]
        closing = next((token for token in ends if token[0] == ")"), None)
        if closing is None:
            break
        name = name[: call.start()] + rest[: ends[0].start()] + rest[closing.end() :]
    return name


def _compute_keys(name: str) -> tuple[str, str, str, str]:
    """Return the keys by which `name` is compared, from the strictest to the loosest."""
    text = re.sub(r"\b(?:np|numpy)\.", "", _strip_wrappers(name)).replace("[T.", "[")
    text = re.sub(r"""[\s\[\]_=:`'"]""", "", text.replace("**", "^"))
    return name, text, text.casefold(), re.sub(r"\W", "", text.casefold()) or text


def _list_spellings(name: str) -> list[str]:
    """Return `name`, and then its forms without the prefixes that other programs add."""
    spellings = [name, name.rpartition("__")[2]]  # ColumnTransformer's "step__column"
    if stata_factor := re.fullmatch(r"(\d+)(?:bn?|o)?\.(\w+)", name):
        spellings.append(f"{stata_factor[2]}[{stata_factor[1]}]")
    # Stata's "c.x" and "o.x"; R's "data$x", and its "X2020" for a column that starts with a digit.
    return [*spellings, re.sub(r"^(?:(?:c|o|co)\.|[\w.]+\$|X(?=[\d.]))", "", name)]


class TermNameParser:
    """Resolves a term name to the problem's factors whose product it denotes."""

    def __init__(
        self,
        numeric_expressions: Collection[str],
        binary_expressions: Collection[str],
        levels: Mapping[str, tuple[str, ...]],
    ) -> None:
        self._indexes: list[dict[str, set[Factor]]] = [{}, {}, {}, {}]
        for expression in numeric_expressions:
            self._add_name(expression, Factor(expression))
        for expression, expression_levels in levels.items():
            for level in expression_levels:
                # pandas reads an integer column that has missing values as floats.
                for spelling in (level, f"{level}.0") if level.isdecimal() else (level,):
                    self._add_name(f"{expression}[{spelling}]", Factor(expression, level))
        for expression in binary_expressions:
            for level, spellings in _BINARY_LEVELS.items():
                factor = Factor(expression, None if level == "1" else level)
                for spelling in spellings:
                    self._add_name(f"{expression}[{spelling}]", factor)

    def _add_name(self, name: str, factor: Factor) -> None:
        for index, key in zip(self._indexes, _compute_keys(name)):
            index.setdefault(key, set()).add(factor)

    def _find_factor(self, name: str, key_count: int = 4) -> Factor | None:
        """Return the only factor that matches at the strictest matching key, if there is one."""
        if _ARITHMETIC.search(name):  # the loosest key would equate "I(x^2)" and "x2"
            key_count = min(key_count, 3)
        for spelling in _list_spellings(name.strip()):
            for index, key in zip(self._indexes[:key_count], _compute_keys(spelling)):
                if factors := index.get(key):
                    return next(iter(factors)) if len(factors) == 1 else None
        return None

    def parse_name(self, name: str) -> tuple[Factor, ...] | None:
        """Return the factors of `name`: none for the intercept. None if it is unknown."""
        if factor := self._find_factor(name, key_count=1):
            return (factor,)
        if _compute_keys(name)[-1] in _INTERCEPT_KEYS or name == "1":
            return ()
        name = name.replace("splines::", "")
        # Splitting comes first, because the loose keys do not distinguish "a:b" from "ab".
        cuts = [t.start() for t in _iter_top_level_tokens(name) if t[0] in (":", "#", "*")]
        parts = [name[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(name)])]
        for candidates in (parts, [name]):
            factors = tuple(filter(None, map(self._find_factor, candidates)))
            if len(factors) == len(candidates):
                return factors
        return None
