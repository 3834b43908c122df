"""Time the CSV reader: python benchmarks/reading.py [GIGABYTES].

Compares a large numeric file with pyarrow's own reader, and currency cells with plain numbers.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from regbench.datasets.loading import load_file
from regbench.inputs.selection import Selection

ROUND_COUNT = 3
BLOCK_ROW_COUNT = 10_000
CURRENCY_SHAPE = (500_000, 6)


def write_csv(path: Path, values: np.ndarray, template: str, repeat_count: int) -> None:
    """Write `values` `repeat_count` times, with each cell formatted by `template`."""
    block = "".join(",".join(map(template.format, row)) + "\n" for row in values.tolist())
    with path.open("w") as file:
        file.write(",".join([*(f"x{j}" for j in range(values.shape[1] - 1)), "y\n"]))
        file.writelines([block] * repeat_count)


def compare_readers(title: str, readers: dict[str, Callable[[], object]]) -> None:
    """Print the median time of each of two readers, and the second's ratio to the first."""
    samples: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(ROUND_COUNT):
        for name, read_file in readers.items():
            pa.default_memory_pool().release_unused()  # as in a new process
            start = time.perf_counter()
            read_file()
            samples[name].append(time.perf_counter() - start)
    medians = [statistics.median(each) for each in samples.values()]
    print(f"{title}, {pa.cpu_count()} threads")
    for name, median in zip(readers, medians, strict=True):
        print(f"  {name:24}{median:6.2f} s")
    print(f"  {'ratio':24}{medians[1] / medians[0]:6.2f}")


def main(gigabytes: float) -> None:
    rng, selection = np.random.default_rng(0), Selection(target="y")
    with tempfile.TemporaryDirectory() as directory:
        plain_path, currency_path = Path(directory, "plain.csv"), Path(directory, "currency.csv")
        load_plain = partial(load_file, plain_path, selection)
        row_count, column_count = CURRENCY_SHAPE
        values = rng.uniform(1, 1e5, (BLOCK_ROW_COUNT, column_count))
        write_csv(plain_path, values, "{:.2f}", row_count // BLOCK_ROW_COUNT)
        write_csv(currency_path, values, '"${:,.2f}"', row_count // BLOCK_ROW_COUNT)
        compare_readers(
            f"{row_count:,} rows x {column_count} columns",
            {"1234.56": load_plain, "$1,234.56": partial(load_file, currency_path, selection)},
        )
        values = rng.standard_normal((BLOCK_ROW_COUNT, 51))
        for decimals in (16, 3):
            block_bytes = values.size * (decimals + 3.5)
            write_csv(
                plain_path,
                values,
                f"{{:.{decimals}f}}",
                max(1, round(gigabytes * 1e9 / block_bytes)),
            )
            compare_readers(
                f"{plain_path.stat().st_size / 1e9:.2f} GB, {decimals} decimals",
                {
                    "pyarrow.csv.read_csv": partial(pa.csv.read_csv, plain_path),
                    "regbench": load_plain,
                },
            )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1.0)
