"""A chart's scale and ticks."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

type Value = float | None
type Tick = tuple[float, str]  # (fraction of the axis, label)

CHARACTER_WIDTH = 6.4  # of a digit in a tick label, in pixels
_MIN_TICK_SPACING = 42  # pixels
_MIN_SPAN = 1e-290


def format_tick(value: float) -> str:
    for scale, suffix in ((1e6, "M"), (1e3, "k")):
        if 10_000 <= abs(value) < 1e9 and abs(value) >= scale:
            return f"{value / scale:.6g}{suffix}"
    return f"{value + 0.0:.6g}".replace("e-0", "e-").replace("e+", "e")


def format_integer_tick(value: float) -> str:
    return "" if value % 1 else format_tick(value)


class Axis:
    """A linear or logarithmic scale that covers the finite `values`, with a margin."""

    def __init__(
        self,
        title: str,
        values: Iterable[Value],
        log: bool = False,
        format_label: Callable[[float], str] = format_tick,
        tick_values: Sequence[float] = (),
    ) -> None:
        self.title = title
        self._is_log, self._format_label, self._tick_values = log, format_label, tick_values
        coordinates = [c for c in map(self._to_coordinate, values) if c is not None] or [0.0]
        low, high = min(coordinates), max(coordinates)
        margin = (high - low) * 0.05 if high - low > _MIN_SPAN else abs(low) * 0.1
        min_margin = 0.16 if log else 4 * math.ulp(max(-low, high))
        margin = max(margin, min_margin, _MIN_SPAN) if margin else 0.5
        self._low, self._high = low - margin, high + margin

    def _to_coordinate(self, value: Value) -> Value:
        if value is None or not abs(value) < 1e300 or (self._is_log and value <= 0):
            return None
        return math.log10(value) if self._is_log else value

    def to_fraction(self, value: Value) -> Value:
        """Return the position of `value` from 0 to 1, or None if it cannot be drawn."""
        coordinate = self._to_coordinate(value)
        return None if coordinate is None else (coordinate - self._low) / (self._high - self._low)

    def compute_ticks(self, max_count: int) -> list[Tick]:
        if 0 < len(self._tick_values) <= max_count:
            values = list(self._tick_values)
        elif self._is_log:
            values = self._choose_log_ticks(max_count)
        else:
            values = self._choose_linear_ticks(max_count)
        labels = [self._format_label(value) for value in values]
        visible_labels = list(filter(None, labels))
        if len(set(visible_labels)) < len(visible_labels):  # a narrow range far from zero
            values = [values[0], values[-1]]
            labels = [f"{value:.13g}" for value in values]
        return [
            (self.to_fraction(value) or 0.0, label)
            for value, label in zip(values, labels, strict=True)
            if label
        ]

    def _choose_log_ticks(self, max_count: int) -> list[float]:
        exponents = range(max(math.floor(self._low), -300), min(math.ceil(self._high), 300) + 1)
        for mantissas in ((1, 2, 5), (1, 3), (1,)):
            candidates = (m * 10.0**exponent for exponent in exponents for m in mantissas)
            values = [value for value in candidates if 0 <= (self.to_fraction(value) or 0) <= 1]
            if len(values) <= max_count:
                break
        stride = math.ceil(len(values) / max_count) or 1
        return values[::-stride][::-1]

    def _choose_linear_ticks(self, max_count: int) -> list[float]:
        decade = 10.0 ** math.floor(math.log10((self._high - self._low) / max_count))
        values: list[float] = []
        for step in (decade * mantissa for mantissa in (10, 5, 2, 1, 0.5)):
            multiples = range(math.ceil(self._low / step), math.floor(self._high / step) + 1)
            if len(multiples) <= max_count or len(values) < 2:
                values = [multiple * step for multiple in multiples]
        return values[:: math.ceil(len(values) / max_count)]

    def compute_horizontal_ticks(self, width: int) -> list[Tick]:
        """Return as many ticks as fit in `width` pixels without overlapping labels."""
        for max_count in range(max(4, width // _MIN_TICK_SPACING), 1, -1):
            ticks = self.compute_ticks(max_count)
            if all(
                (right - left) * width >= (len(left_label + right_label) / 2 + 2) * CHARACTER_WIDTH
                for (left, left_label), (right, right_label) in pairwise(ticks)
            ):
                break
        return ticks
