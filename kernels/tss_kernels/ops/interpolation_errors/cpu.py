"""`interpolation_errors` in Numba. It goes pixel by pixel, and evaluates a cell's polynomial at all points at once."""

import math

import numpy as np

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.cpu import cell_of, helper, kernel, sample, source_motion, visible_columns


@kernel
def interpolation_errors(
    image: Floats, middles: Floats, half_lengths: Floats, tracks: Floats, anchors: Floats, is_rotation: bool
) -> tuple[Floats, Floats]:
    """The squared errors, shaped as `tracks` [steps, 2, points], and the Lipschitz sums [steps]."""
    _, height, width = image.shape
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    errors = np.zeros(tracks.shape)
    sums = np.zeros(len(middles))
    nothing_hidden = np.zeros(4)
    for step in range(len(middles)):
        pose = middles[step]
        constant_left = constant_right = 0.0  # the errors of the pixels that do not change during the step
        for i in range(height):
            first_visible, stop_visible = visible_columns(i, pose, height, width, is_rotation)
            first, stop = visible_columns(i, nothing_hidden, height, width, is_rotation)
            for j in range(first, stop):
                dy, dx = i - centre_y, j - centre_x
                y, x, _, _, _, box_y, box_x = source_motion(pose[0], pose[1], dy, dx, half_lengths[step], is_rotation)
                top, bottom = cell_of(centre_y + y - box_y, height), cell_of(centre_y + y + box_y, height)
                west, east = cell_of(centre_x + x - box_x, width), cell_of(centre_x + x + box_x, width)
                for plane in image:
                    left = _anchor_pixel(plane, anchors[step, 0], i, j)
                    right = _anchor_pixel(plane, anchors[step, 1], i, j)
                    least, most = min(left, right, 0.0), max(left, right, 0.0)
                    contrast = value = 0.0
                    if first_visible <= j < stop_visible:
                        value = plane[top, west]
                        for row in range(top, bottom + 1):
                            for column in range(west, east + 1):
                                p, q = plane[row, column], plane[row, column + 1]
                                r, s = plane[row + 1, column], plane[row + 1, column + 1]
                                contrast = max(contrast, max(p, q, r, s) - min(p, q, r, s))
                                least, most = min(least, p, q, r, s), max(most, p, q, r, s)
                    if contrast == 0:  # hidden or flat, so it has this value at every point
                        constant_left += (value - left) ** 2
                        constant_right += (value - right) ** 2
                        continue
                    sums[step] += math.sqrt(dy * dy + dx * dx) * contrast * (most - least)
                    pixel = (centre_y - top, centre_x - west, dy, dx, left, right)
                    for row in range(top, bottom + 1):
                        for column in range(west, east + 1):
                            # The cells share one origin, so rounding cannot put a point in two of them or in none.
                            limits = (
                                -np.inf if row == top else 1.0,
                                np.inf if row == bottom else 1.0,
                                -np.inf if column == west else 1.0,
                                np.inf if column == east else 1.0,
                            )
                            polynomial = _cell_polynomial(plane, row, column, row - top, column - west)
                            _add_errors_in_cell(polynomial, pixel, limits, tracks[step], errors[step])
        errors[step, 0] += constant_left
        errors[step, 1] += constant_right
    return errors, sums


@helper
def _anchor_pixel(plane: Floats, pose: Floats, i: int, j: int) -> float:
    """One pixel of an anchor. The disk is the same for all poses, so the caller has applied it."""
    height, width = plane.shape
    if min(i, height - 1 - i) < pose[2] or min(j, width - 1 - j) < pose[3]:
        return 0.0
    dy, dx = i - (height - 1) / 2, j - (width - 1) / 2
    y = (height - 1) / 2 + pose[0] * dy + pose[1] * dx
    x = (width - 1) / 2 + pose[0] * dx - pose[1] * dy
    return sample(plane, y, x)


@helper
def _cell_polynomial(plane: Floats, row: int, column: int, down: int, right: int) -> tuple[float, float, float, float]:
    """A cell's coefficients of 1, y, x and xy, about the origin that is `down` rows and `right` columns before it."""
    base = plane[row, column]
    slope_y = plane[row + 1, column] - base
    slope_x = plane[row, column + 1] - base
    twist = plane[row + 1, column + 1] - plane[row + 1, column] - slope_x
    base += twist * down * right - slope_y * down - slope_x * right
    return base, slope_y - twist * right, slope_x - twist * down, twist


@kernel
def _add_errors_in_cell(polynomial: tuple, pixel: tuple, limits: tuple, track: Floats, errors: Floats) -> None:
    """Add one pixel's errors at the points whose source lies in one cell. It reads no pixels, so it vectorises."""
    base, slope_y, slope_x, twist = polynomial
    centre_y, centre_x, dy, dx, left, right = pixel
    top, bottom, west, east = limits
    a, b = track[0], track[1]
    to_left, to_right = errors[0], errors[1]
    for k in range(len(a)):
        y, x = centre_y + a[k] * dy + b[k] * dx, centre_x + a[k] * dx - b[k] * dy
        value = base + slope_x * x + y * (slope_y + twist * x)
        inside = (y >= top) & (y < bottom) & (x >= west) & (x < east)
        to_left[k] += (value - left) ** 2 if inside else 0.0
        to_right[k] += (value - right) ** 2 if inside else 0.0
