"""`spline_warp` in Numba. It finds a row's weights in one loop, which vectorises, and reads coefficients in another."""

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.cpu import apply_matrix, float_cell_of, helper, kernel

_STRIP = 64  # the output's columns at a time, so that the coefficients under a slanted row are cached for the next


@kernel
def spline_warp(coefficients: Floats, matrix: Floats, out: NDArray) -> None:
    """Fill `out` [C, H, W] from one image's coefficients."""
    channels, height, width = out.shape
    y = np.empty(_STRIP)
    x = np.empty(_STRIP)
    rows = np.empty(_STRIP, np.int32)
    columns = np.empty(_STRIP, np.int32)
    row_weights = np.empty((6, _STRIP))
    column_weights = np.empty((6, _STRIP))
    for left in range(0, width, _STRIP):
        for i in range(height):
            for j in range(_STRIP):
                y[j], x[j] = apply_matrix(matrix, i - (height - 1) / 2, left + j - (width - 1) / 2)
            _fill_weights(y, height, rows, row_weights)
            _fill_weights(x, width, columns, column_weights)
            for channel in range(channels):
                line = out[channel, i, left : left + _STRIP]
                _fill_line(coefficients[channel], rows, columns, row_weights, column_weights, line)


@helper
def _fill_line(
    plane: Floats, rows: NDArray, columns: NDArray, row_weights: Floats, column_weights: Floats, line: NDArray
) -> None:
    """Sum the 6 × 6 weighted coefficients around each point's cell. Most cells need no mirroring, and skip it."""
    height, width = plane.shape
    for j in range(len(line)):
        top = rows[j] - 2
        left = columns[j] - 2
        total = 0.0
        if 0 <= top <= height - 6 and 0 <= left <= width - 6:
            for down in range(6):
                row = np.uint64(top + down)
                across = 0.0
                for right in range(6):
                    across += column_weights[right, j] * plane[row, np.uint64(left + right)]
                total += row_weights[down, j] * across
        else:
            for down in range(6):
                row = _mirrored(top + down, height)
                across = 0.0
                for right in range(6):
                    across += column_weights[right, j] * plane[row, _mirrored(left + right, width)]
                total += row_weights[down, j] * across
        line[j] = total


@helper
def _mirrored(index: int, size: int) -> np.uint64:
    """`spline.mirrored`, for an index that is at most two beyond the line."""
    return np.uint64(abs(size - 1 - abs(size - 1 - abs(index))))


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
