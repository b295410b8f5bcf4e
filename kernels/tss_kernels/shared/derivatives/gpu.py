"""The derivative bounds in Triton, for one step and a block of pixels at a time."""

import triton
import triton.language as tl

from tss_kernels.shared.bilinear.gpu import cell_of, clamp01, corners


@triton.jit
def derivative_bounds(plane: tl.tensor, motion: tl.tuple, height: tl.tensor, width: tl.tensor) -> tuple:
    """Each pixel's least and greatest derivative. `motion` is the result of `source_motion`."""
    y, x, speed_y, speed_x, speed_error, box_y, box_x = motion
    low = tl.full(y.shape, float("inf"), tl.float64)
    high = tl.full(y.shape, float("-inf"), tl.float64)
    for corner in tl.static_range(4):
        row, down, reach_y = _overlap(y, box_y, corner // 2, height)
        column, right, reach_x = _overlap(x, box_x, corner % 2, width)
        top_left, top_right, bottom_left, bottom_right = corners(plane, row, column, width)
        twist = top_left - top_right - bottom_left + bottom_right
        slope_y = bottom_left - top_left + twist * right
        slope_x = top_right - top_left + twist * down
        twist_weight = (tl.abs(speed_y) + speed_error) * reach_x + (tl.abs(speed_x) + speed_error) * reach_y
        middle = speed_y * slope_y + speed_x * slope_x
        error = tl.abs(twist) * twist_weight + speed_error * (tl.abs(slope_y) + tl.abs(slope_x))
        low = tl.minimum(low, middle - error)
        high = tl.maximum(high, middle + error)
    return low, high


@triton.jit
def _overlap(middle: tl.tensor, reach: tl.tensor, side: tl.constexpr, size: tl.tensor) -> tuple:
    """The cell at the low (0) or high (1) side of middle ± reach, and the middle and reach of the part in that cell."""
    cell = cell_of(middle + (2 * side - 1) * reach, size)
    start = clamp01(middle - reach - cell)
    end = clamp01(middle + reach - cell)
    return cell, (start + end) * 0.5, (end - start) * 0.5
