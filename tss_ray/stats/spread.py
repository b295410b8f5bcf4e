"""A sparse convolution: each cell's counts add a patch to the cells around it, within its own piece."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]


def piece_limits(piece_sizes: Counts) -> Counts:
    """[rows, 2]: for each row of cells, the first row of its piece and the row after the last."""
    stops = np.cumsum(piece_sizes)
    return np.repeat(np.column_stack([stops - piece_sizes, stops]), piece_sizes, axis=0).astype(np.int64)


@njit(cache=True, nogil=True)
def spread(field: Floats, limits: Counts, cells: Counts, counts: Counts, patch: Floats) -> None:
    """field[i, m] += count × patch[|i − row|, |m − column|] for each flat cell index (row, column)."""
    _, columns, layers = field.shape
    for n in range(len(cells)):
        if counts[n] == 0:
            continue
        row, column = divmod(cells[n], columns)
        count = float(counts[n])
        for i in range(max(limits[row, 0], row - len(patch) + 1), min(limits[row, 1], row + len(patch))):
            for m in range(max(0, column - patch.shape[1] + 1), min(columns, column + patch.shape[1])):
                for layer in range(layers):
                    field[i, m, layer] += count * patch[abs(i - row), abs(m - column), layer]
