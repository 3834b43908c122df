"""A float64 Gram matrix, for a GLM on a large, well-conditioned design.

The gradient defines a GLM's optimum, and the error bound measures the Hessian's error separately.
Centring leaves each correlation with an error of about eps, as rounding the exact matrix does.
"""

from functools import reduce

import numpy as np

from regbench.protocol import Array
from regbench.reference.digits import DIGIT_BITS, is_sparse, split_integers
from regbench.reference.double_double import add_pairs
from regbench.reference.fixed_point import to_integers
from regbench.reference.gram import Gram
from regbench.reference.row_blocks import BLOCK_CELLS, map_row_blocks

_MIN_BLOCK_ROWS = 2048
_MIN_ROW_COUNT = 5000  # the exact matrix of fewer rows costs little
_MIN_EIGENVALUE = 1e-4  # of the correlations; below it, the rank rule needs exact entries
_MIN_NORM = 1e-100  # products that underflow are negligible beside its square
_BITS = 64  # kept below a column's norm


@np.errstate(all="ignore")
def compute_rounded_gram(X: Array, y: Array, weights: Array) -> Gram | None:
    """Return the matrix of [X, y, 1]; None if that is small, sparse or nearly rank-deficient."""
    width = X.shape[1] + 2
    if len(y) < max(_MIN_ROW_COUNT, 2 * width) or is_sparse(X):
        return None
    centers = np.append(weights @ X, [weights @ y, 0.0]) / weights.sum()

    def multiply_block(rows: slice) -> tuple[Array, float]:
        block = np.empty((width, len(y[rows])))
        np.subtract(X[rows].T, centers[:-2, None], out=block[:-2])
        block[-2], block[-1] = y[rows] - centers[-2], 1.0
        block *= np.sqrt(weights[rows])
        return block @ block.T, 0.0

    block_rows = max(BLOCK_CELLS // width, _MIN_BLOCK_ROWS)
    total = reduce(add_pairs, map_row_blocks(multiply_block, len(y), block_rows))
    products, norms = total[0], np.sqrt(total[0].diagonal())
    correlation = products / norms / norms[:, None]
    is_in_range = np.isfinite(correlation).all() and norms.min() > _MIN_NORM
    if not (is_in_range and np.linalg.eigvalsh(correlation)[0] > _MIN_EIGENVALUE):
        return None

    exponents = np.frexp(norms)[1].astype(np.int64)
    shifts = to_integers(np.ldexp(centers, _BITS - exponents + exponents[-1]))
    integers = to_integers(np.ldexp(products, _BITS - exponents - exponents[:, None]))
    for _ in range(2):  # add the centres back exactly, to the rows and then to the columns
        integers = ((integers << _BITS) + np.outer(shifts, integers[-1])).T
    digits = split_integers(integers).astype(np.int32)
    weight_exponent = 2 * int(exponents[-1]) - 3 * _BITS + DIGIT_BITS * (len(digits) - 1)
    return Gram(dict(enumerate(digits)), exponents - exponents[-1], weight_exponent)
