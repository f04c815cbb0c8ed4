"""Arrays with one entry for each row of the node table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Vector = NDArray[Any]

# Amounts are cut to this, which is 8 PiB. Sums of them then fit an int64, and each is exact as a float.
AMOUNT_MAX = 2**53


def grown(vector: Vector, size: int) -> Vector:
    return np.concatenate([vector, np.zeros(size - len(vector), vector.dtype)])


def level(score: float, size: int) -> Vector:
    """The same score for every row. Its stride is 0, which tells the caller that it cannot break a tie."""
    return np.broadcast_to(float(score), size)


def share_of_max(raw: Vector, among: Mask) -> Vector:
    """Scale to 0..100, where 100 is the highest value among these rows."""
    scaled: Vector = 100 * raw // max(raw[among].max(), 1)
    return scaled
