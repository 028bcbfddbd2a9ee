"""Long arrays handled without copies. Fresh memory costs more than the arithmetic in it, and most columns of dosing
records hold one value throughout.
"""

import numpy as np
from numpy.typing import ArrayLike


def uniform(value: ArrayLike, count: int) -> np.ndarray:
    """A read-only array with this value at every position, which takes no memory."""
    return np.broadcast_to(value, count)


def compact(values: np.ndarray) -> np.ndarray:
    """An array that `uniform` made as its one value, which broadcasts in arithmetic. Any other is left as it is."""
    return values[:1] if values.strides == (0,) else values


def is_uniform(values: np.ndarray) -> bool:
    """Whether all the values are equal. NaN equals nothing."""
    return bool(values[0] == values[-1] and (compact(values) == values[0]).all())


def taken(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The values at these positions. An array that takes no memory gives another."""
    return uniform(values[0], len(positions)) if values.strides == (0,) and len(values) else values[positions]


def repeated(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each value as many times as its count says. Equal values take no memory."""
    return uniform(values[0], counts.sum()) if is_uniform(values) else np.repeat(values, counts)


def changes(values: np.ndarray) -> np.ndarray:
    """Whether each value differs from the one before it, as the first does."""
    differs = np.ones(len(values), dtype=bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def is_sorted(values: np.ndarray) -> bool:
    return not (values[1:] < values[:-1]).any()
