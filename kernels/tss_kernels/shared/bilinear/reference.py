"""Bilinear sampling in NumPy. Each function handles all the pixels of an image at once."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import BOX_PADDING, Floats, disk

Indexes = NDArray[np.int64]


class Overlap(NamedTuple):
    """Along one axis, the part of a box that lies in one cell: within `reach` of `middle`, in the cell's own terms."""

    cell: Indexes
    middle: Floats
    reach: Floats


def centre_offsets(height: int, width: int) -> tuple[Floats, Floats]:
    """dy and dx, each [H, W]: every pixel's offset from the centre."""
    rows, columns = np.mgrid[:height, :width]
    return rows - (height - 1) / 2, columns - (width - 1) / 2


def homogeneous_offsets(height: int, width: int) -> Floats:
    """[3, H·W]: (dy, dx, 1) for every pixel."""
    dy, dx = centre_offsets(height, width)
    return np.stack([dy, dx, np.ones((height, width))]).reshape(3, -1)


def source_points(pose: Floats, height: int, width: int) -> tuple[Floats, Floats]:
    """y and x, each [H, W]: the point that every output pixel reads."""
    dy, dx = centre_offsets(height, width)
    a, b = pose[:2]
    return (height - 1) / 2 + a * dy + b * dx, (width - 1) / 2 + a * dx - b * dy


def visible(pose: Floats, height: int, width: int, is_rotation: bool) -> NDArray[np.bool_]:
    """[H, W]: the output pixels that the pose does not black out."""
    dy, dx = centre_offsets(height, width)
    hidden_rows, hidden_columns = pose[2:]
    shown = (abs(dy) <= (height - 1) / 2 - hidden_rows) & (abs(dx) <= (width - 1) / 2 - hidden_columns)
    return shown & disk(height, width) if is_rotation else shown


def cell_of(coordinate: Floats, size: int) -> Indexes:
    """The cell that holds each coordinate, or the nearest one in the image."""
    return np.clip(np.floor(coordinate), 0, size - 2).astype(np.int64)


def corners(image: Floats, row: Indexes, column: Indexes) -> list[Floats]:
    """The top left, top right, bottom left and bottom right values of these cells, channels first."""
    return [image[:, row + down, column + right] for down in (0, 1) for right in (0, 1)]


def source_velocities(
    pose: Floats, half_length: float, height: int, width: int, is_rotation: bool
) -> tuple[Floats, Floats, Floats]:
    """Each source point's velocity in y and x at a step's middle, and the most that it changes within the step."""
    dy, dx = centre_offsets(height, width)
    if not is_rotation:
        return dy, dx, np.zeros_like(dy)
    y, x = source_points(pose, height, width)
    return x - (width - 1) / 2, (height - 1) / 2 - y, np.hypot(dy, dx) * half_length


def cells_met(
    pose: Floats, half_length: float, height: int, width: int, is_rotation: bool
) -> Iterator[tuple[Overlap, Overlap]]:
    """The 2 × 2 cells under the box in which each source point stays during a step, as overlaps in y and x."""
    y, x = source_points(pose, height, width)
    speed_y, speed_x, speed_error = source_velocities(pose, half_length, height, width, is_rotation)
    box_y = (abs(speed_y) + speed_error / 2) * half_length + BOX_PADDING
    box_x = (abs(speed_x) + speed_error / 2) * half_length + BOX_PADDING
    return product(_overlaps(y - box_y, y + box_y, height), _overlaps(x - box_x, x + box_x, width))


def _overlaps(low: Floats, high: Floats, size: int) -> Iterator[Overlap]:
    for cell in (cell_of(low, size), cell_of(high, size)):
        start = np.clip(low - cell, 0, 1)
        end = np.clip(high - cell, 0, 1)
        yield Overlap(cell, (start + end) / 2, (end - start) / 2)
