"""`affine_grams` in Triton. The image comes with its black border, which `height` and `width` include."""

import torch
import triton
import triton.language as tl

from tss_kernels.affine import BORDER
from tss_kernels.geometry import BOX_PADDING
from tss_kernels.shared.bilinear.gpu import BLOCK, apply_matrix, cell_of, centre, centre_offsets, clamp01, corners

_BOTH_BORDERS = tl.constexpr(2 * BORDER)
_PADDING = tl.constexpr(BOX_PADDING)


def affine_grams(image: torch.Tensor, middles: torch.Tensor, radii: torch.Tensor) -> torch.Tensor:
    """Launch the kernel, and return [boxes, axes, axes]."""
    axes = middles.shape[1] - 1
    lower_triangles = middles.new_empty((len(middles), axes, axes))
    with torch.cuda.device_of(image):
        gram_kernel[(lower_triangles.numel(),)](image, middles, radii, lower_triangles, axes, *image.shape, BLOCK)
    return torch.maximum(lower_triangles, lower_triangles.mT)


@triton.jit
def gram_kernel(
    image: tl.tensor,
    middles: tl.tensor,
    radii: tl.tensor,
    out: tl.tensor,
    axes: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    block: tl.constexpr,
) -> None:
    """One program for each entry, which loops over the whole image. Entries above the diagonal are set to 0."""
    entry = tl.program_id(0)
    # Where three matrices start in `middles` and `radii`: the box's own, and its derivatives along the entry's axes.
    own = (entry // (axes * axes)).to(tl.int64) * (1 + axes) * 6
    first = own + (1 + entry // axes % axes) * 6
    second = own + (1 + entry % axes) * 6
    rows, columns = height - _BOTH_BORDERS, width - _BOTH_BORDERS
    inner_product = tl.zeros([block], tl.float64)
    slack = tl.zeros([block], tl.float64)
    for start in range(0, tl.where(second <= first, rows * columns, 0), block):
        dy, dx, kept = centre_offsets(start + tl.arange(0, block), rows, columns, False)
        y, x = apply_matrix(middles + own, dy, dx)
        reach_y, reach_x = apply_matrix(radii + own, tl.abs(dy), tl.abs(dx))
        y, x = y + centre(height), x + centre(width)
        reach_y, reach_x = reach_y + _PADDING, reach_x + _PADDING
        plane = image
        for _ in range(channels):
            gradient = _enclose_gradient(plane, (y - reach_y, y + reach_y, x - reach_x, x + reach_x), height, width)
            one, one_largest = _derivative(middles + first, radii + first, dy, dx, gradient)
            other, other_largest = _derivative(middles + second, radii + second, dy, dx, gradient)
            inner_product += tl.where(kept, one * other, 0.0)
            slack += tl.where(kept, one_largest * other_largest - tl.abs(one * other), 0.0)
            plane += height * width
    tl.store(out + entry, tl.abs(tl.sum(inner_product)) + tl.sum(slack))


@triton.jit
def _enclose_gradient(plane: tl.tensor, box: tl.tuple, height: tl.tensor, width: tl.tensor) -> tuple:
    """The plane's gradient over each box: its middle in y and x, and then its radius in y and x."""
    top, bottom, west, east = box
    low_y = tl.full(top.shape, float("inf"), tl.float64)
    high_y = tl.full(top.shape, float("-inf"), tl.float64)
    low_x, high_x = low_y, high_y
    for corner in tl.static_range(4):
        row = cell_of(bottom if corner // 2 else top, height)
        column = cell_of(east if corner % 2 else west, width)
        top_left, top_right, bottom_left, bottom_right = corners(plane, row, column, width)
        twist = top_left - top_right - bottom_left + bottom_right
        for side in tl.static_range(2):
            along_y = bottom_left - top_left + twist * clamp01((east if side else west) - column)
            along_x = top_right - top_left + twist * clamp01((bottom if side else top) - row)
            low_y, high_y = tl.minimum(low_y, along_y), tl.maximum(high_y, along_y)
            low_x, high_x = tl.minimum(low_x, along_x), tl.maximum(high_x, along_x)
    return (high_y + low_y) * 0.5, (high_x + low_x) * 0.5, (high_y - low_y) * 0.5, (high_x - low_x) * 0.5


@triton.jit
def _derivative(
    velocity: tl.tensor, velocity_radius: tl.tensor, dy: tl.tensor, dx: tl.tensor, gradient: tl.tuple
) -> tuple:
    """Each pixel's derivative along one axis: its middle, and the largest size that it can have."""
    slope_y, slope_x, slope_error_y, slope_error_x = gradient
    speed_y, speed_x = apply_matrix(velocity, dy, dx)
    error_y, error_x = apply_matrix(velocity_radius, tl.abs(dy), tl.abs(dx))
    middle = speed_y * slope_y + speed_x * slope_x
    error = (tl.abs(speed_y) + error_y) * slope_error_y + (tl.abs(speed_x) + error_x) * slope_error_x
    return middle, tl.abs(middle) + error + error_y * tl.abs(slope_y) + error_x * tl.abs(slope_x)
