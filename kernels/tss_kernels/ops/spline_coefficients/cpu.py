"""`spline_coefficients` in Numba, by recursive filters (Unser, Aldroubi and Eden, 1993).

A recursion cannot vectorise along its own line, so each one runs down many columns side by side. Rows are filtered
as the columns of a transposed strip.
"""

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.cpu import helper, kernel
from tss_kernels.spline import POLES, REACH

_STRIP = 32  # the rows that are transposed at a time, few enough to stay in the cache
_GAIN = ((1 - POLES[0]) * (1 - POLES[1])) ** 4  # with which the recursions of both axes leave a constant as it is


@kernel
def spline_coefficients(planes: NDArray, out: Floats) -> None:
    """Fill `out` [planes, H, W]."""
    count, height, width = planes.shape
    strip = np.zeros((width, _STRIP))
    for n in range(count):
        for top in range(0, height, _STRIP):
            rows = min(_STRIP, height - top)
            source = planes[n, top:]
            target = out[n, top:]
            strip[:, rows:] = 0
            for i in range(rows):
                for j in range(width):
                    strip[j, i] = _GAIN * source[i, j]
            _filter_columns(strip)
            for i in range(rows):
                for j in range(width):
                    target[i, j] = strip[j, i]
        _filter_columns(out[n])


@helper
def _filter_columns(values: Floats) -> None:
    """Filter each column of `values` in place: for each pole, one recursion downwards and one upwards."""
    height, width = values.shape
    period = 2 * (height - 1)
    above = np.empty(width)
    for pole in POLES:
        # The recursion starts in the mirror image above the first row.
        above[:] = 0
        for distance in range(REACH + 1, 0, -1):
            phase = distance % period
            row = values[min(phase, period - phase)]
            for j in range(width):
                above[j] = row[j] + pole * above[j]
        _add_multiple(values[0], pole, above)
        for i in range(1, height):
            _add_multiple(values[i], pole, values[i - 1])

        # The result is symmetric about the last row, which gives that row in closed form.
        for j in range(width):
            values[-1, j] = (values[-1, j] + pole * values[-2, j]) / (1 - pole * pole)
        for i in range(height - 2, -1, -1):
            _add_multiple(values[i], pole, values[i + 1])


@helper
def _add_multiple(row: Floats, factor: float, other: Floats) -> None:
    for j in range(len(row)):
        row[j] += factor * other[j]
