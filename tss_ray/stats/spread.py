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
    down, across = len(patch) - 1, patch.shape[1] - 1
    mirrored = np.empty((2 * down + 1, 2 * across + 1, layers))
    for k in range(2 * down + 1):
        for m in range(2 * across + 1):
            for layer in range(layers):
                mirrored[k, m, layer] = patch[abs(k - down), abs(m - across), layer]
    target, source = field.reshape(-1), mirrored.reshape(-1)
    for n in range(len(cells)):
        if counts[n] == 0:
            continue
        row, column = divmod(cells[n], columns)
        top, bottom = max(limits[row, 0], row - down), min(limits[row, 1], row + down + 1)
        west, east = max(0, column - across), min(columns, column + across + 1)
        # With one column, all the rows are one run in memory.
        runs, length = (1, bottom - top) if columns == 1 and across == 0 else (bottom - top, east - west)
        for i in range(top, top + runs):
            to = (i * columns + west) * layers
            at = ((i - row + down) * (2 * across + 1) + west - column + across) * layers
            _add_multiple(target[to : to + length * layers], source[at : at + length * layers], float(counts[n]))


@njit(inline="always")
def _add_multiple(target: Floats, source: Floats, factor: float) -> None:
    for k in range(len(target)):
        target[k] += factor * source[k]
