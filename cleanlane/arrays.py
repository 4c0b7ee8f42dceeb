"""Type aliases for the kinds of NumPy array that the library passes around."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


def true_cells(matrix: Mask) -> tuple[Ints, Ints]:
    """Return the row indices and the column indices of the true cells of a matrix.

    The result equals that of `np.nonzero`, which is slower on a matrix than on the flattened matrix.
    """
    return np.divmod(np.flatnonzero(matrix), matrix.shape[1])
