"""`spline_warp` in Numba. It finds a row's weights in one loop, which vectorises, and reads coefficients in another."""

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.cpu import apply_matrix, float_cell_of, helper, kernel


@kernel
def spline_warp(coefficients: Floats, matrix: Floats, rows: NDArray, columns: NDArray, out: NDArray) -> None:
    """Fill `out` [C, H, W]. `rows` and `columns` are mirrored indexes, from two before the image to two after it."""
    channels, height, width = out.shape
    y = np.empty(width)
    x = np.empty(width)
    row_cells = np.empty(width, np.uint32)
    column_cells = np.empty(width, np.uint32)
    row_weights = np.empty((6, width))
    column_weights = np.empty((6, width))
    for i in range(height):
        for j in range(width):
            y[j], x[j] = apply_matrix(matrix, i - (height - 1) / 2, j - (width - 1) / 2)
        _fill_weights(y, height, row_cells, row_weights)
        _fill_weights(x, width, column_cells, column_weights)
        for channel in range(channels):
            plane = coefficients[channel]
            for j in range(width):
                total = 0.0
                for down in range(6):
                    row = rows[row_cells[j] + down]
                    across = 0.0
                    for right in range(6):
                        across += column_weights[right, j] * plane[row, columns[column_cells[j] + right]]
                    total += row_weights[down, j] * across
                out[channel, i, j] = total


@helper
def _fill_weights(offsets: Floats, size: int, cells: NDArray, weights: Floats) -> None:
    """For points at these offsets from the centre of an axis: each one's cell, and the six weights around that cell."""
    period = 2.0 * (size - 1)
    for j in range(len(offsets)):
        coordinate = offsets[j] + (size - 1) / 2
        inside = abs(coordinate - period * np.rint(coordinate * (1 / period)))
        cell = float_cell_of(inside, size)
        cells[j] = np.int32(cell)
        fraction = inside - cell
        weights[2, j], weights[1, j], weights[0, j] = _b_spline(fraction)
        weights[3, j], weights[4, j], weights[5, j] = _b_spline(1 - fraction)


@helper
def _b_spline(t: float) -> tuple[float, float, float]:
    """The quintic B-spline at t, t + 1 and t + 2, for t in [0, 1]."""
    near = 66 + t * t * (-60 + t * t * (30 - 10 * t))
    middle = 26 + t * (-50 + t * (20 + t * (20 + t * (-20 + 5 * t))))
    far = (1 - t) ** 5
    return near * (1 / 120), middle * (1 / 120), far * (1 / 120)
