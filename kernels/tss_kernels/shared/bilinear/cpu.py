"""Bilinear sampling in Numba, and the two decorators that every Numba form uses.

Hot loops work on flattened planes with unsigned indexes, which spares Numba its check for negative ones. They find a
row's cells in one loop and read the pixels in another, so that the first loop vectorises.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tss_kernels.geometry import BOX_PADDING, Floats

# Reordering sums and fusing multiply-adds moves results by a few ulps; NaN and infinity keep their meaning.
_FAST = {"contract", "reassoc", "nsz"}
# For functions that Python calls. They are cached on disk.
kernel = njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy", no_cfunc_wrapper=True)
# For functions that only kernels call. LLVM inlines them, where Numba's own inlining would compile them at each use.
helper = njit(fastmath=_FAST, error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@helper
def visible_columns(row: int, pose: Floats, height: int, width: int, is_rotation: bool) -> tuple[int, int]:
    """The start and stop of the columns that the pose does not black out in this row."""
    first = int(pose[3])
    if row < pose[2] or row >= height - pose[2]:
        return 0, 0
    if is_rotation:  # the test in `geometry.disk`
        room = (min(height, width) - 1) ** 2 - (2 * row - height + 1) ** 2
        while 2 * first < width and (2 * first - width + 1) ** 2 >= room:
            first += 1
    return first, width - first


@helper
def cell_of(coordinate: float, size: int) -> int:
    """The cell that holds the coordinate, or the nearest one in the image."""
    return int(min(max(coordinate, 0.0), size - 2.0))


@helper
def float_cell_of(coordinate: float, size: int) -> float:
    """`cell_of` as a float, for loops that should vectorise."""
    return np.floor(min(max(coordinate, 0.0), size - 2.0))


@helper
def clamp01(value: float) -> float:
    """The nearest value in [0, 1]."""
    return min(max(value, 0.0), 1.0)


@helper
def sample(plane: NDArray, y: float, x: float) -> float:
    """The plane [H, W], interpolated at one point."""
    row, column = cell_of(y, plane.shape[0]), cell_of(x, plane.shape[1])
    down, right = clamp01(y - row), clamp01(x - column)
    top = (1 - right) * plane[row, column] + right * plane[row, column + 1]
    bottom = (1 - right) * plane[row + 1, column] + right * plane[row + 1, column + 1]
    return (1 - down) * top + down * bottom


@helper
def apply_matrix(matrix: Floats, dy: float, dx: float) -> tuple[float, float]:
    """The matrix [2, 3] times (dy, dx, 1)."""
    y = matrix[0, 0] * dy + matrix[0, 1] * dx + matrix[0, 2]
    x = matrix[1, 0] * dy + matrix[1, 1] * dx + matrix[1, 2]
    return y, x


def cell_slopes(images: Floats) -> Floats:
    """[…, H·W, 3] from […, H, W]: each cell's slope_y, slope_x and twist, at the index of its top left pixel."""
    slopes = np.zeros((*images.shape, 3))
    across = np.diff(images, axis=-1)
    slopes[..., :-1, :-1, 0] = np.diff(images[..., :-1], axis=-2)
    slopes[..., :-1, :-1, 1] = across[..., :-1, :]
    slopes[..., :-1, :-1, 2] = np.diff(across, axis=-2)
    return slopes.reshape(*images.shape[:-2], -1, 3)


@helper
def source_motion(a: float, b: float, dy: float, dx: float, half_length: float, is_rotation: bool) -> tuple[float, ...]:
    """How one pixel's source point moves during a step whose middle pose is (a, b).

    Returns its offset from the centre (y, x) and its velocity (speed_y, speed_x), both mid-step; the most that the
    velocity changes (speed_error); and the half-sides of a box that the point stays in (box_y, box_x).
    """
    y, x = a * dy + b * dx, a * dx - b * dy
    speed_y, speed_x, speed_error = (
        (x, -y, math.sqrt(dy * dy + dx * dx) * half_length) if is_rotation else (dy, dx, 0.0)
    )
    box_y = (abs(speed_y) + speed_error / 2) * half_length + BOX_PADDING
    box_x = (abs(speed_x) + speed_error / 2) * half_length + BOX_PADDING
    return y, x, speed_y, speed_x, speed_error, box_y, box_x
