"""`affine_warp` in Numba."""

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.cpu import apply_matrix, clamp01, float_cell_of, kernel


@kernel
def affine_warp(images: NDArray, matrices: Floats, out: NDArray) -> None:
    """Fill `out` [matrices, C, H, W] from images that have their black border."""
    count, channels, rows, columns = out.shape
    height, width = images.shape[2:]
    planes = images.reshape(len(images), channels, -1)
    cells = np.zeros(columns, np.uint32)
    downs, rights = np.zeros(columns), np.zeros(columns)
    for n in range(count):
        matrix = matrices[n]
        image = planes[n if len(images) > 1 else 0]
        for i in range(rows):
            for j in range(columns):
                y, x = apply_matrix(matrix, i - (rows - 1) / 2, j - (columns - 1) / 2)
                y, x = y + (height - 1) / 2, x + (width - 1) / 2
                row, column = float_cell_of(y, height), float_cell_of(x, width)
                cells[j] = np.int32(row * width + column)
                downs[j], rights[j] = clamp01(y - row), clamp01(x - column)
            for channel in range(channels):
                plane = image[channel]
                below = image[channel, width:]
                line = out[n, channel, i]
                for j in range(columns):
                    cell, next_cell = cells[j], cells[j] + np.uint32(1)
                    down, right = downs[j], rights[j]
                    top = (1 - right) * plane[cell] + right * plane[next_cell]
                    line[j] = (1 - down) * top + down * ((1 - right) * below[cell] + right * below[next_cell])
