"""libsvm (svmlight) files, through scikit-learn's loader."""

from io import BytesIO
from pathlib import Path

from regbench.datasets import limits
from regbench.datasets.sparse_columns import separate_sparse_columns
from regbench.datasets.table import Table
from regbench.errors import InputError
from regbench.inputs.selection import Selection
from regbench.protocol import MAX_NONZEROS, MAX_SPARSE_TERMS, MAX_TERMS

_SAMPLE_BYTES = 1 << 20


def read_libsvm(source: str, path: Path, selection: Selection) -> Table:
    """Index j becomes the column `xj`, and the label becomes `y`.

    The features stay sparse, unless most are non-zero and they fit a dense table.
    """
    from sklearn.datasets import load_svmlight_file

    size = path.stat().st_size
    limits.check_limit(source, size, limits.MAX_TEXT_BYTES, "bytes")
    for length in (min(_SAMPLE_BYTES, size), size):  # the sample refuses a large file early
        try:
            with path.open("rb") as file:
                stream = file if length == size else BytesIO(file.read(length) + file.readline())
                X, y = load_svmlight_file(stream, zero_based=True)
        except (ValueError, OverflowError) as error:
            raise InputError(f"{source}: invalid libsvm file ({str(error)[:200]}).") from None
        indexes = range(int(X.indices.all()), X.shape[1])  # from 0 only if the file has index 0
        limits.check_limit(source, len(indexes), MAX_SPARSE_TERMS, "features in a libsvm file")
        limits.check_limit(source, X.nnz * size // length, MAX_NONZEROS, "non-zeros")
    names, X = [f"x{index}" for index in indexes], X[:, indexes.start :]
    if len(names) <= MAX_TERMS and 2 * X.nnz > len(y) * len(names):
        return Table.create([*names, "y"], [*X.toarray(order="F").T, y])
    columns, sparse = separate_sparse_columns(source, names, X, selection, order=names)
    return Table.create([*columns, "y"], [*columns.values(), y], sparse_columns=sparse)
