"""Bilinear sampling in Triton. Each function handles a block of pixels; `plane`, `pose` and `matrix` are pointers."""

import torch
import triton
import triton.language as tl

from tss_kernels.geometry import BOX_PADDING

BLOCK = 128  # the pixels that a program handles at a time: one a thread, with Triton's default of four warps
_PADDING = tl.constexpr(BOX_PADDING)


def batch_stride(images: torch.Tensor) -> int:
    """The values from one of the images [N, C, H, W] to the next; 0 where a single image serves every pose."""
    return images[0].numel() if len(images) > 1 else 0


@triton.jit
def centre_offsets(pixel: tl.tensor, height: tl.tensor, width: tl.tensor, is_rotation: tl.constexpr) -> tuple:
    """dy and dx of these flat indexes, and whether each is in the image and, under rotation, in the disk."""
    twice_y = 2 * (pixel // width) - height + 1
    twice_x = 2 * (pixel % width) - width + 1
    dy, dx = twice_y.to(tl.float64) * 0.5, twice_x.to(tl.float64) * 0.5
    kept = pixel < height * width
    if is_rotation:
        radius = centre(tl.minimum(height, width))
        kept = kept & (dy * dy + dx * dx < radius * radius)  # multiples of ¼, so exact
    return dy, dx, kept


@triton.jit
def centre(size: tl.tensor) -> tl.tensor:
    """The coordinate of the middle of a side."""
    return (size - 1).to(tl.float64) * 0.5


@triton.jit
def is_visible(pose: tl.tensor, dy: tl.tensor, dx: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Whether each pixel is outside the pose's hidden rows and columns. `centre_offsets` tests for the disk."""
    row_visible = tl.abs(dy) <= centre(height) - tl.load(pose + 2)
    column_visible = tl.abs(dx) <= centre(width) - tl.load(pose + 3)
    return row_visible & column_visible


@triton.jit
def source_point(
    a: tl.tensor, b: tl.tensor, dy: tl.tensor, dx: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tuple:
    """y and x of the point that each pixel reads under the pose (a, b)."""
    return centre(height) + a * dy + b * dx, centre(width) + a * dx - b * dy


@triton.jit
def apply_matrix(matrix: tl.tensor, dy: tl.tensor, dx: tl.tensor) -> tuple:
    """The matrix [2, 3] times (dy, dx, 1)."""
    y = tl.load(matrix) * dy + tl.load(matrix + 1) * dx + tl.load(matrix + 2)
    x = tl.load(matrix + 3) * dy + tl.load(matrix + 4) * dx + tl.load(matrix + 5)
    return y, x


@triton.jit
def cell_of(coordinate: tl.tensor, size: tl.tensor) -> tl.tensor:
    """The cell that holds each coordinate, or the nearest one in the image."""
    return tl.minimum(tl.maximum(coordinate, 0.0), (size - 2).to(tl.float64)).to(tl.int32)


@triton.jit
def clamp01(value: tl.tensor) -> tl.tensor:
    """The nearest value in [0, 1]."""
    return tl.minimum(tl.maximum(value, 0.0), 1.0)


@triton.jit
def corners(plane: tl.tensor, row: tl.tensor, column: tl.tensor, width: tl.tensor) -> tuple:
    """The top left, top right, bottom left and bottom right values. Cells are in the image, so loads need no mask."""
    top_left = plane + row * width + column
    return (
        tl.load(top_left).to(tl.float64),
        tl.load(top_left + 1).to(tl.float64),
        tl.load(top_left + width).to(tl.float64),
        tl.load(top_left + width + 1).to(tl.float64),
    )


@triton.jit
def sample(plane: tl.tensor, y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    """The plane [H, W], interpolated at these points."""
    row, column = cell_of(y, height), cell_of(x, width)
    down, right = clamp01(y - row), clamp01(x - column)
    top_left, top_right, bottom_left, bottom_right = corners(plane, row, column, width)
    top = (1 - right) * top_left + right * top_right
    return (1 - down) * top + down * ((1 - right) * bottom_left + right * bottom_right)


@triton.jit
def warped_pixels(
    plane: tl.tensor, pose: tl.tensor, dy: tl.tensor, dx: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """These pixels of the plane under the pose. The caller applies the disk."""
    y, x = source_point(tl.load(pose), tl.load(pose + 1), dy, dx, height, width)
    return tl.where(is_visible(pose, dy, dx, height, width), sample(plane, y, x, height, width), 0.0)


@triton.jit
def source_motion(
    pose: tl.tensor,
    half_length: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    is_rotation: tl.constexpr,
) -> tuple:
    """How each pixel's source point moves during a step with this middle pose.

    Returns the point (y, x) and its velocity (speed_y, speed_x), both mid-step; the most that the velocity changes
    (speed_error); and the half-sides of a box that the point stays in (box_y, box_x).
    """
    y, x = source_point(tl.load(pose), tl.load(pose + 1), dy, dx, height, width)
    if is_rotation:
        speed_y, speed_x = x - centre(width), centre(height) - y
        speed_error = tl.sqrt(dy * dy + dx * dx) * half_length
    else:
        speed_y, speed_x = dy, dx
        speed_error = tl.zeros_like(dy)
    box_y = (tl.abs(speed_y) + speed_error * 0.5) * half_length + _PADDING
    box_x = (tl.abs(speed_x) + speed_error * 0.5) * half_length + _PADDING
    return y, x, speed_y, speed_x, speed_error, box_y, box_x
