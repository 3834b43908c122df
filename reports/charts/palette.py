"""The colour, marker and line style of each series."""

from dataclasses import dataclass
from itertools import count

from regbench.inputs.request import DEFAULT_BACKENDS
from regbench.reports.content.text import ResultLabeler
from regbench.results.schema import Result, RunResults, Verdict

COLOR_COUNT = 12  # CSS classes c0 to c11

# SVG paths relative to the marker's centre. Shapes distinguish series without colour.
_MARKER_PATHS = (
    "m-3.6 0a3.6 3.6 0 1 0 7.2 0a3.6 3.6 0 1 0-7.2 0",
    "m-3.2-3.2h6.4v6.4h-6.4z",
    "m0-4.4l4.2 7.6h-8.4z",
    "m0-4.6l4.6 4.6-4.6 4.6-4.6-4.6z",
    "m0 4.4l4.2-7.6h-8.4z",
    "m-1.4-4.4h2.8v3h3v2.8h-3v3h-2.8v-3h-3v-2.8h3z",
    "m4.4 0l-7.6 4.2v-8.4z",
)


@dataclass(frozen=True)
class Series:
    """`index` selects the colour. The device and dtype vary only the marker and the dashes."""

    name: str
    index: int
    is_gpu: bool = False
    is_float32: bool = False

    @property
    def css_class(self) -> str:
        return f"c{self.index % COLOR_COUNT}{' gpu' * self.is_gpu}{' float32' * self.is_float32}"

    @property
    def marker_path(self) -> str:
        shape_index = self.index + 5 * self.is_float32 + 3 * self.is_gpu
        return _MARKER_PATHS[shape_index % len(_MARKER_PATHS)]


class Palette:
    """Gives each backend one colour on a page. The default backends keep theirs on every page."""

    def __init__(self, results: RunResults) -> None:
        self._get_label = ResultLabeler(results)
        backends = dict.fromkeys(r.backend for _, r in results if r.verdict != Verdict.SKIPPED)
        reserved = {name: i for i, name in enumerate(DEFAULT_BACKENDS) if name in backends}
        unused_indexes = (index for index in count() if index not in reserved.values())
        self._indexes = {
            name: reserved[name] if name in reserved else next(unused_indexes) for name in backends
        }

    def get_series(self, result: Result) -> Series:
        return Series(
            self._get_label(result),
            self._indexes.get(result.backend, 0),
            is_gpu=result.device != "cpu",
            is_float32=result.dtype == "float32",
        )
