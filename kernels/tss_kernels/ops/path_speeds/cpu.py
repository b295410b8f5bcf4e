"""`path_speeds` in Numba. `shared.derivatives.cpu` explains its chunks and why it visits half of the pixels."""

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.cpu import kernel
from tss_kernels.shared.derivatives.cpu import chunks, derivative_bounds, new_buffers, slopes_of_both_halves, upper_half


def path_speeds(image: Floats, middles: Floats, half_lengths: Floats, is_rotation: bool) -> Floats:
    """[steps]: the speed bounds, from the steps' middle poses [steps, 4] and half-lengths."""
    _, height, width = image.shape
    slopes = slopes_of_both_halves(image)
    pixels = upper_half(height, width, is_rotation)
    scratch, bounds = new_buffers(len(slopes))
    squares = np.zeros(len(middles))
    for part, chunk in chunks(middles, half_lengths):
        _add_squares(squares[part], slopes, chunk, pixels, (height, width), is_rotation, scratch, bounds)
    return np.sqrt(squares)


@kernel
def _add_squares(
    squares: Floats,
    slopes: Floats,
    chunk: Floats,
    pixels: NDArray,
    size: tuple[int, int],
    is_rotation: bool,
    scratch: tuple,
    bounds: Floats,
) -> None:
    """Add each visible pixel's largest squared derivative to its step's entry of `squares`."""
    height, width = size
    for n in range(len(pixels)):
        i, j = pixels[n, 0], pixels[n, 1]
        pixel = i - (height - 1) / 2, j - (width - 1) / 2, height, width
        derivative_bounds(slopes, chunk, pixel, is_rotation, scratch, bounds)
        row_margin, column_margin = min(i, height - 1 - i), min(j, width - 1 - j)
        for c in range(len(slopes)):
            for k in range(len(squares)):
                visible = (chunk[3, k] <= row_margin) & (chunk[4, k] <= column_margin)
                largest = max(bounds[c, 1, k], -bounds[c, 0, k])
                squares[k] += largest * largest if visible else 0.0
