"""`derivative_ranges` in Numba. `shared.derivatives.cpu` explains its chunks and why it visits half of the pixels.

The widths are never stored. Each is blurred along x into one row, and each finished row along y into the result.
"""

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.cpu import helper, kernel
from tss_kernels.shared.derivatives.cpu import (
    CHUNK,
    chunks,
    derivative_bounds,
    new_buffers,
    slopes_of_both_halves,
    upper_half,
)


def derivative_ranges(
    image: Floats, middles: Floats, half_lengths: Floats, filter_y: Floats, filter_x: Floats
) -> Floats:
    """[2, steps]: the two norms, from the steps' middle poses [steps, 4] and half-lengths."""
    channels, height, width = image.shape
    slopes = slopes_of_both_halves(image)
    pixels = upper_half(height, width, True)
    scratch, bounds = new_buffers(len(slopes))

    # Each column of the image goes into two neighbouring outputs of the filter. This is the first of them.
    first_outputs = np.minimum((filter_x > 0).argmax(axis=0), len(filter_x) - 2)
    filters = filter_y, filter_x, first_outputs
    blurred = np.zeros((channels, len(filter_y), len(filter_x), CHUNK))
    blurred_row = np.zeros((len(slopes), len(filter_x), CHUNK))
    sums = blurred, blurred_row

    squares = np.zeros((2, len(middles)))
    for part, chunk in chunks(middles, half_lengths):
        out = squares[0, part], squares[1, part]
        _add_squares(out, slopes, chunk, pixels, (height, width), True, scratch, bounds, filters, sums)
    return np.sqrt(squares)


@kernel
def _add_squares(
    out: tuple[Floats, Floats],
    slopes: Floats,
    chunk: Floats,
    pixels: NDArray,
    size: tuple[int, int],
    is_rotation: bool,
    scratch: tuple,
    bounds: Floats,
    filters: tuple,
    sums: tuple[Floats, Floats],
) -> None:
    """Add both squared norms of each step to `out`. The arrays in `sums` hold zeros before and after."""
    plain_squares, blurred_squares = out
    height, width = size
    filter_y, filter_x, first_outputs = filters
    blurred, blurred_row = sums
    channels, rows, columns, _ = blurred.shape
    for n in range(len(pixels)):
        i, j = pixels[n, 0], pixels[n, 1]
        pixel = i - (height - 1) / 2, j - (width - 1) / 2, height, width
        derivative_bounds(slopes, chunk, pixel, is_rotation, scratch, bounds)
        column = first_outputs[j]
        weight, next_weight = filter_x[column, j], filter_x[column + 1, j]
        for c in range(2 * channels):
            for k in range(len(plain_squares)):
                range_width = bounds[c, 1, k] - bounds[c, 0, k]
                plain_squares[k] += range_width * range_width
                blurred_row[c, column, k] += weight * range_width
                blurred_row[c, column + 1, k] += next_weight * range_width
        if n + 1 == len(pixels) or pixels[n + 1, 0] > i:
            _flush_row(blurred, blurred_row, filter_y, i, len(plain_squares))
    for c in range(channels):
        for row in range(rows):
            for column in range(columns):
                for k in range(len(blurred_squares)):
                    blurred_squares[k] += blurred[c, row, column, k] * blurred[c, row, column, k]
                    blurred[c, row, column, k] = 0


@helper
def _flush_row(blurred: Floats, blurred_row: Floats, filter_y: Floats, i: int, steps: int) -> None:
    """Blur row i along y into `blurred`, with the lower half's channels rotated back, and clear the row."""
    channels, rows, columns, _ = blurred.shape
    for c in range(channels):
        for column in range(columns):
            for row in range(rows):
                opposite_row, opposite_column = rows - 1 - row, columns - 1 - column
                for k in range(steps if filter_y[row, i] else 0):
                    blurred[c, row, column, k] += filter_y[row, i] * blurred_row[c, column, k]
                    opposite = filter_y[row, i] * blurred_row[channels + c, column, k]
                    blurred[c, opposite_row, opposite_column, k] += opposite
            for k in range(steps):
                blurred_row[c, column, k] = blurred_row[channels + c, column, k] = 0
