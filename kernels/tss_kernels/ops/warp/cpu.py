"""`warp` in Numba."""

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.cpu import clamp01, float_cell_of, kernel, visible_columns


@kernel
def warp(images: NDArray, poses: Floats, is_rotation: bool, out: NDArray) -> None:
    """Write the visible pixels to `out` [poses, C, H, W], which must hold zeros."""
    count, channels, height, width = out.shape
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    planes = images.reshape(len(images), channels, -1)
    cells = np.zeros(width, np.uint32)
    downs, rights = np.zeros(width), np.zeros(width)
    for n in range(count):
        a, b = poses[n, 0], poses[n, 1]
        image = planes[n if len(images) > 1 else 0]
        for i in range(height):
            first, stop = visible_columns(i, poses[n], height, width, is_rotation)
            for k in range(stop - first):
                dy, dx = i - centre_y, first + k - centre_x
                y, x = centre_y + a * dy + b * dx, centre_x + a * dx - b * dy
                row, column = float_cell_of(y, height), float_cell_of(x, width)
                cells[k] = np.int32(row * width + column)
                downs[k], rights[k] = clamp01(y - row), clamp01(x - column)
            for channel in range(channels):
                plane = image[channel]
                below = image[channel, width:]
                line = out[n, channel, i, first:]
                for k in range(stop - first):
                    cell, next_cell = cells[k], cells[k] + np.uint32(1)
                    down, right = downs[k], rights[k]
                    top = (1 - right) * plane[cell] + right * plane[next_cell]
                    line[k] = (1 - down) * top + down * ((1 - right) * below[cell] + right * below[next_cell])
