"""A chart as inline SVG. Its colours and fonts come from the page's style sheet."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from markupsafe import Markup

from regbench.reports.charts.axis import CHARACTER_WIDTH, Axis, Value
from regbench.reports.charts.palette import Series
from regbench.reports.content.text import escape_line

type Point = tuple[Value, Value]

_MAX_FRACTION = 500  # clips the y coordinate of a diverging series


class Chart:
    """Elements are drawn in the order that they are added. `Markup.format` escapes every name."""

    def __init__(
        self, title: str, x_axis: Axis, y_axis: Axis, size: tuple[int, int] = (360, 240)
    ) -> None:
        self.title, self.caption = title, ""
        self.legend: dict[Series, None] = {}
        self._x_axis, self._y_axis = x_axis, y_axis
        self._width, self._height = size
        self._y_ticks = y_axis.compute_ticks(max(4, self._height // 38))
        max_label_length = max((len(label) for _, label in self._y_ticks), default=0)
        self._left = round(max_label_length * CHARACTER_WIDTH) + (26 if y_axis.title else 9)
        self._right, self._top = self._width - 10, 6
        self._bottom = self._height - (36 if x_axis.title else 20)
        self._elements: list[Markup] = []

    def _to_pixel_x(self, fraction: float) -> float:
        return self._left + fraction * (self._right - self._left)

    def _to_pixel_y(self, fraction: float) -> float:
        clipped = min(max(fraction, -_MAX_FRACTION), _MAX_FRACTION)
        return self._bottom - clipped * (self._bottom - self._top)

    def _format_points(self, points: Iterable[Point]) -> list[str]:
        """Return "x y" in pixels for each point that can be drawn."""
        fractions = ((self._x_axis.to_fraction(x), self._y_axis.to_fraction(y)) for x, y in points)
        return [
            f"{round(self._to_pixel_x(x), 1):g} {round(self._to_pixel_y(y), 1):g}"
            for x, y in fractions
            if x is not None and y is not None
        ]

    def _format_polyline(self, points: Iterable[Point]) -> str:
        return "L".join(self._format_points(points))

    def _add_path(self, css_class: str, path_data: str, children: str = "") -> None:
        if path_data:
            element = Markup('<path class="{}" d="M{}">{}</path>')
            self._elements.append(element.format(css_class, path_data, children))

    def add_line(self, points: Iterable[Point], css_class: str) -> None:
        self.add_lines([points], css_class)

    def add_lines(self, lines: Iterable[Iterable[Point]], css_class: str) -> None:
        polylines = filter(None, map(self._format_polyline, lines))
        self._add_path(f"line {css_class}", "M".join(polylines))

    def add_polygons(self, polygons: Iterable[Sequence[Point]], css_class: str) -> None:
        self._add_path(css_class, "zM".join(filter(None, map(self._format_polyline, polygons))))

    def add_dots(self, points: Iterable[Point], css_class: str) -> None:
        self._add_path(css_class, "M".join(f"{point}h0" for point in self._format_points(points)))

    def add_markers(self, series: Series, points: Iterable[Point], hollow: bool = False) -> None:
        self.legend[series] = None
        path_data = "M".join(point + series.marker_path for point in self._format_points(points))
        tooltip = Markup("<title>{}</title>").format(escape_line(series.name))
        self._add_path(f"marker {series.css_class}{' hollow' * hollow}", path_data, tooltip)

    def add_steps(self, points: Sequence[Point], css_class: str) -> None:
        """Add a line that holds each y until the next x, so that it interpolates nothing."""
        corners = (point for (_, y), end in pairwise(points) for point in ((end[0], y), end))
        self.add_line([*points[:1], *corners], css_class)

    def add_animation(
        self, series: Series, frames: Sequence[Sequence[Point]], duration_seconds: float
    ) -> None:
        """Add a line that loops through `frames` and pauses on the last."""
        self.legend[series] = None
        polylines = [
            self._format_polyline(frame)
            for frame in frames
            if len(self._format_points(frame)) == len(frame)
        ]
        if not polylines:
            return
        pause = polylines[-1:] * (len(polylines) // 3 + 1)
        animation = Markup(
            '<animate attributeName="d" dur="{}s" repeatCount="indefinite" values="{}"/>'
        ).format(duration_seconds, ";".join(f"M{polyline}" for polyline in polylines + pause))
        self.add_lines(frames[:: max(1, len(frames) // 8)], f"earlier-step {series.css_class}")
        self._add_path(f"line static {series.css_class}", polylines[-1])
        self._add_path(f"line animated {series.css_class}", polylines[-1], animation)

    def add_vertical_rule(self, label: str, x: Value, label_row: int = 0) -> None:
        if (fraction := self._x_axis.to_fraction(x)) is None:
            return
        pixel_x = self._to_pixel_x(fraction)
        self._add_path("line rule", f"{pixel_x:.1f} {self._top}V{self._bottom}")
        anchor, label_x = ("end", pixel_x - 4) if fraction > 0.5 else ("start", pixel_x + 4)
        label_y = self._top + 11 + 13 * label_row
        self._elements.append(_render_text(label, label_x, label_y, f"{anchor} outlined"))

    def add_horizontal_rule(self, label: str, y: Value) -> None:
        if (fraction := self._y_axis.to_fraction(y)) is None:
            return
        pixel_y = self._to_pixel_y(fraction)
        self._add_path("line rule", f"{self._left} {pixel_y:.1f}H{self._right}")
        self._elements.append(_render_text(label, self._left + 4, pixel_y - 4, "start outlined"))

    def render_svg(self) -> Markup:
        left, right, top, bottom = self._left, self._right, self._top, self._bottom
        grid_lines, labels = [], []
        for fraction, label in self._y_ticks:
            pixel_y = self._to_pixel_y(fraction)
            grid_lines.append(f"M{left} {pixel_y:.1f}H{right}")
            labels.append(_render_text(label, left - 5, pixel_y + 4, "end"))
        for fraction, label in self._x_axis.compute_horizontal_ticks(right - left):
            pixel_x, half_width = self._to_pixel_x(fraction), len(label) * CHARACTER_WIDTH / 2 + 3
            grid_lines.append(f"M{pixel_x:.1f} {top}V{bottom}")
            label_x = min(max(pixel_x, half_width), self._width - half_width)
            labels.append(_render_text(label, label_x, bottom + 14))
        x_title = _truncate_title(self._x_axis.title, right - left)
        y_title = _truncate_title(self._y_axis.title, bottom - top)
        labels.append(_render_text(x_title, (left + right) / 2, bottom + 31))
        # The inner <svg> clips the elements to the plot area.
        return Markup(
            '<svg class="chart" viewBox="0 0 {width} {height}" role="img" aria-label="{title}">'
            '<path class="grid" d="{grid}"/><path class="axis" d="M{left} {top}V{bottom}H{right}"/>'
            '{labels}<g transform="rotate(-90)">{y_title}</g>'
            '<svg x="{left}" y="{top}" width="{plot_width}" height="{plot_height}" '
            'viewBox="{left} {top} {plot_width} {plot_height}">{elements}</svg></svg>'
        ).format(
            width=self._width,
            height=self._height,
            title=escape_line(self.title),
            grid="".join(grid_lines),
            left=left,
            right=right,
            top=top,
            bottom=bottom,
            labels=Markup().join(labels),
            y_title=_render_text(y_title, -(top + bottom) / 2, 11),
            plot_width=right - left,
            plot_height=bottom - top,
            elements=Markup().join(self._elements),
        )


def _truncate_title(title: str, width: float) -> str:
    max_length = int(width / CHARACTER_WIDTH)
    return title if len(title) <= max_length else f"{title[: max_length - 1]}…"


def _render_text(text: str, x: float, y: float, css_class: str = "middle") -> Markup:
    element = Markup('<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>')
    return element.format(css_class, x, y, escape_line(text)) if text else Markup()
