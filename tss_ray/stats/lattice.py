"""A grid of cells with any number of axes, and the sparse convolution by which a vote reaches the cells around it."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]


class Lattice(NamedTuple):
    """Cells are numbered in C order. The first axis is cut into pieces, and nothing spreads from one to another."""

    shape: Counts
    limits: Counts  # [shape[0], 2]: for each row, the first row of its piece and the row after the last


def lattice_of(piece_sizes: ArrayLike, *other_sides: int) -> Lattice:
    sizes = np.asarray(piece_sizes, dtype=np.int64)
    if sizes.size == 0 or min([sizes.min(), *other_sides]) < 1:
        raise ValueError("there must be cells to clear")
    stops = np.cumsum(sizes)
    limits = np.repeat(np.column_stack([stops - sizes, stops]), sizes, axis=0)
    return Lattice(np.array([stops[-1], *other_sides], dtype=np.int64), limits)


def centre_of(patch_shape: tuple[int, ...]) -> tuple[int, ...]:
    """A patch has odd sides. Its entry at the centre plus k is for the cell k further along than the vote."""
    return tuple(side // 2 for side in patch_shape)


@njit(cache=True, nogil=True)
def overlap(lattice: Lattice, cell: int, reach: Counts, starts: Counts) -> tuple[int, int]:
    """Where a patch around `cell` meets the cell's piece: the number of runs along the last axis, and their length.

    `starts[n]` gets the n-th run's first flat index in the lattice and in the patch, whose sides are 2·reach + 1.
    """
    count, length, cell_stride, patch_stride = 1, 0, 1, 1
    starts[0] = 0
    for axis in range(len(reach) - 1, -1, -1):
        side = lattice.shape[axis]
        at = cell // cell_stride % side
        low = max(at - reach[axis], lattice.limits[at, 0] if axis == 0 else 0)
        high = min(at + reach[axis] + 1, lattice.limits[at, 1] if axis == 0 else side)
        copies, length = (high - low, length) if length else (1, high - low)
        for copy in range(copies - 1, -1, -1):  # the first is read by all, so it is written last
            for run in range(count):
                starts[copy * count + run, 0] = starts[run, 0] + (low + copy) * cell_stride
                starts[copy * count + run, 1] = starts[run, 1] + (low + copy - at + reach[axis]) * patch_stride
        count, cell_stride, patch_stride = count * copies, cell_stride * side, patch_stride * (2 * reach[axis] + 1)
    return count, length


@njit(cache=True, nogil=True)
def spread(field: Floats, lattice: Lattice, cells: Counts, counts: Counts, patch: Floats, reach: Counts) -> None:
    """Add count × `patch`, centred on each cell, to `field`. Both are flat, with a last axis of layers."""
    layers, target, source = field.shape[1], field.reshape(-1), patch.reshape(-1)
    starts = np.empty((len(patch), 2), dtype=np.int64)
    for n in np.flatnonzero(counts):
        runs, length = overlap(lattice, cells[n], reach, starts)
        for run in range(runs):
            to, at = starts[run, 0] * layers, starts[run, 1] * layers
            _add_multiple(target[to : to + length * layers], source[at : at + length * layers], float(counts[n]))


@njit(inline="always")
def _add_multiple(target: Floats, source: Floats, factor: float) -> None:
    for k in range(len(target)):
        target[k] += factor * source[k]
