"""`gaussian_view` in Numba."""

import math

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import Floats
from tss_kernels.ops.gaussian_view.accuracy import CUT_OFF
from tss_kernels.shared.bilinear.cpu import apply_matrix, kernel


@kernel
def gaussian_view(frame: NDArray, matrix: Floats, deviation: float, out: NDArray) -> None:
    """Fill `out` [C, h, w] from the frame [C, H, W]."""
    channels, height, width = frame.shape
    _, rows, columns = out.shape
    for i in range(rows):
        for j in range(columns):
            y, x = apply_matrix(matrix, i - (rows - 1) / 2, j - (columns - 1) / 2)
            ys, y_weights = _taps(y + (height - 1) / 2, deviation, height)
            xs, x_weights = _taps(x + (width - 1) / 2, deviation, width)
            for channel in range(channels):
                total = 0.0
                for a in range(len(ys)):
                    line = frame[channel, ys[a]]
                    across = 0.0
                    for b in range(len(xs)):
                        across += line[xs[b]] * x_weights[b]
                    total += across * y_weights[a]
                out[channel, i, j] = total


@kernel
def _taps(point: float, deviation: float, side: int) -> tuple[NDArray, Floats]:
    first = math.ceil(point - CUT_OFF * deviation)
    count = math.floor(point + CUT_OFF * deviation) - first + 1
    lines = np.empty(count, np.uint32)
    weights = np.empty(count)
    period = 2 * (side - 1)
    for k in range(count):
        line = (first + k) % period
        lines[k] = min(line, period - line)
        weights[k] = math.exp(-0.5 * ((first + k - point) / deviation) ** 2) / (deviation * math.sqrt(2 * math.pi))
    return lines, weights
