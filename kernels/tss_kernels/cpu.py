"""The kernels in Numba, for CPUs. Single-threaded and free of the GIL: the callers run one image a core."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tss_kernels.geometry import BOX_PADDING, Floats

# Reordering sums and fusing multiply-adds moves results by a few ulps; NaN and infinity keep their meaning.
_FAST = {"contract", "reassoc", "nsz"}
_kernel = njit(cache=True, nogil=True, fastmath=_FAST, error_model="numpy")
_inline = njit(inline="always", fastmath=_FAST, error_model="numpy")


@_inline
def _columns_shown(row: int, pose: Floats, height: int, width: int, turning: bool) -> tuple[int, int]:
    first = int(pose[3])
    if row < pose[2] or row >= height - pose[2]:
        return 0, 0
    if turning:
        room = (min(height, width) - 1) ** 2 - (2 * row - height + 1) ** 2
        while 2 * first < width and (2 * first - width + 1) ** 2 >= room:
            first += 1
    return first, width - first


@_inline
def _cell(coordinate: float, size: int) -> int:
    return int(min(max(coordinate, 0.0), size - 2.0))


@_inline
def _unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)


@_inline
def _sample(plane: NDArray, y: float, x: float) -> float:
    row, column = _cell(y, plane.shape[0]), _cell(x, plane.shape[1])
    down, right = _unit(y - row), _unit(x - column)
    top = (1 - right) * plane[row, column] + right * plane[row, column + 1]
    low = (1 - right) * plane[row + 1, column] + right * plane[row + 1, column + 1]
    return (1 - down) * top + down * low


@_kernel
def warp(images: NDArray, poses: Floats, turning: bool, out: NDArray) -> None:
    """Fill the zeroed `out` from one image, or from one image a pose."""
    count, channels, height, width = out.shape
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    for n in range(count):
        a, b = poses[n, 0], poses[n, 1]
        for channel in range(channels):
            plane = images[n if len(images) > 1 else 0, channel]
            for i in range(height):
                first, stop = _columns_shown(i, poses[n], height, width, turning)
                for j in range(first, stop):
                    dy, dx = i - centre_y, j - centre_x
                    out[n, channel, i, j] = _sample(plane, centre_y + a * dy + b * dx, centre_x + a * dx - b * dy)


@_inline
def _track(a: float, b: float, dy: float, dx: float, half: float, turning: bool) -> tuple[float, ...]:
    """The source point's offset and velocity mid-step, how far that velocity strays, and its box's reach."""
    y, x = a * dy + b * dx, a * dx - b * dy
    speed_y, speed_x, veer = (x, -y, math.sqrt(dy * dy + dx * dx) * half) if turning else (dy, dx, 0.0)
    reach_y = (abs(speed_y) + veer / 2) * half + BOX_PADDING
    reach_x = (abs(speed_x) + veer / 2) * half + BOX_PADDING
    return y, x, speed_y, speed_x, veer, reach_y, reach_x


@_inline
def _part(middle: float, reach: float, cell: int) -> tuple[float, float]:
    start, end = _unit(middle - reach - cell), _unit(middle + reach - cell)
    return (start + end) / 2, (end - start) / 2


@_kernel
def path_speeds(image: Floats, middles: Floats, half_lengths: Floats, turning: bool) -> Floats:
    channels, height, width = image.shape
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    squares, worst = np.zeros(len(middles)), np.zeros(channels)
    for i in range(height):  # rows outermost: neighbouring steps then read the same cache lines
        for step in range(len(middles)):
            first, stop = _columns_shown(i, middles[step], height, width, turning)
            a, b, half, total = middles[step, 0], middles[step, 1], half_lengths[step], 0.0
            for j in range(first, stop):
                y, x, speed_y, speed_x, veer, box_y, box_x = _track(a, b, i - centre_y, j - centre_x, half, turning)
                y, x = y + centre_y, x + centre_x
                for row in range(_cell(y - box_y, height), _cell(y + box_y, height) + 1):
                    down, reach_y = _part(y, box_y, row)
                    for column in range(_cell(x - box_x, width), _cell(x + box_x, width) + 1):
                        right, reach_x = _part(x, box_x, column)
                        spread = (abs(speed_y) + veer) * reach_x + (abs(speed_x) + veer) * reach_y
                        for c in range(channels):
                            corner, beside, below = image[c, row, column], image[c, row, column + 1], image[c, row + 1]
                            twist = corner - beside - below[column] + below[column + 1]
                            slope_y, slope_x = below[column] - corner + twist * right, beside - corner + twist * down
                            bound = abs(speed_y * slope_y + speed_x * slope_x) + abs(twist) * spread
                            worst[c] = max(worst[c], bound + veer * (abs(slope_y) + abs(slope_x)))
                for c in range(channels):
                    total += worst[c] * worst[c]
                    worst[c] = 0.0
            squares[step] += total
    return np.sqrt(squares)


@_inline
def _posed_pixel(plane: Floats, pose: Floats, i: int, j: int) -> float:
    """One pixel of an anchor. The disk is the same for all poses, so the caller has applied it."""
    height, width = plane.shape
    if min(i, height - 1 - i) < pose[2] or min(j, width - 1 - j) < pose[3]:
        return 0.0
    dy, dx = i - (height - 1) / 2, j - (width - 1) / 2
    return _sample(plane, (height - 1) / 2 + pose[0] * dy + pose[1] * dx, (width - 1) / 2 + pose[0] * dx - pose[1] * dy)


@_inline
def _surface(plane: Floats, row: int, column: int, down: int, right: int) -> tuple[float, float, float, float]:
    """A cell's bilinear polynomial (1, y, x, xy), about the grid point `down` rows and `right` columns before it."""
    base = plane[row, column]
    slope_y, slope_x = plane[row + 1, column] - base, plane[row, column + 1] - base
    twist = plane[row + 1, column + 1] - plane[row + 1, column] - slope_x
    base += twist * down * right - slope_y * down - slope_x * right
    return base, slope_y - twist * right, slope_x - twist * down, twist


@_kernel
def _add_in_cell(surface: tuple, pixel: tuple, limits: tuple, track: Floats, errors: Floats) -> None:
    """Add one pixel's errors at the points of its track that lie in one cell. No gathers, so it vectorises."""
    base, slope_y, slope_x, twist = surface
    origin_y, origin_x, dy, dx, left, right = pixel
    top, bottom, west, east = limits
    a, b, to_left, to_right = track[0], track[1], errors[0], errors[1]
    for k in range(len(a)):
        y, x = origin_y + a[k] * dy + b[k] * dx, origin_x + a[k] * dx - b[k] * dy
        value = base + slope_x * x + y * (slope_y + twist * x)
        inside = (y >= top) & (y < bottom) & (x >= west) & (x < east)
        to_left[k] += (value - left) ** 2 if inside else 0.0
        to_right[k] += (value - right) ** 2 if inside else 0.0


@_kernel
def interpolation_errors(
    image: Floats, middles: Floats, half_lengths: Floats, tracks: Floats, anchors: Floats, turning: bool
) -> tuple[Floats, Floats]:
    _, height, width = image.shape
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    errors, sums = np.zeros(tracks.shape), np.zeros(len(middles))
    whole = np.zeros(4)
    for step in range(len(middles)):
        pose, still_left, still_right = middles[step], 0.0, 0.0
        for i in range(height):
            shown = _columns_shown(i, pose, height, width, turning)
            first, stop = _columns_shown(i, whole, height, width, turning)
            for j in range(first, stop):
                dy, dx = i - centre_y, j - centre_x
                y, x, _, _, _, box_y, box_x = _track(pose[0], pose[1], dy, dx, half_lengths[step], turning)
                top, bottom = _cell(centre_y + y - box_y, height), _cell(centre_y + y + box_y, height)
                west, east = _cell(centre_x + x - box_x, width), _cell(centre_x + x + box_x, width)
                for plane in image:
                    left, right = (
                        _posed_pixel(plane, anchors[step, 0], i, j),
                        _posed_pixel(plane, anchors[step, 1], i, j),
                    )
                    contrast, least, most, value = 0.0, min(left, right, 0.0), max(left, right, 0.0), 0.0
                    if shown[0] <= j < shown[1]:
                        value = plane[top, west]
                        for row in range(top, bottom + 1):
                            for column in range(west, east + 1):
                                p, q = plane[row, column], plane[row, column + 1]
                                r, s = plane[row + 1, column], plane[row + 1, column + 1]
                                contrast = max(contrast, max(p, q, r, s) - min(p, q, r, s))
                                least, most = min(least, p, q, r, s), max(most, p, q, r, s)
                    if contrast == 0:  # hidden or flat: the same value along the whole track
                        still_left += (value - left) ** 2
                        still_right += (value - right) ** 2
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
                            surface = _surface(plane, row, column, row - top, column - west)
                            _add_in_cell(surface, pixel, limits, tracks[step], errors[step])
        errors[step, 0] += still_left
        errors[step, 1] += still_right
    return errors, sums
