"""The kernels in Numba, for CPUs. Single-threaded and free of the GIL: the callers run one image a core."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tss_kernels.geometry import BOX_PADDING, Floats

# Reordering sums and fusing multiply-adds moves results by a few ulps; NaN and infinity keep their meaning.
_FAST = {"contract", "reassoc", "nsz"}
_STEPS = 256  # of the path at a time, so that a pixel's scratch stays in the first-level cache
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
def _whole_cell(coordinate: float, size: int) -> float:
    return np.floor(min(max(coordinate, 0.0), size - 2.0))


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
    planes = images.reshape(len(images), channels, -1)
    cells, downs, rights = np.zeros(width, np.uint32), np.zeros(width), np.zeros(width)
    for n in range(count):
        a, b, image = poses[n, 0], poses[n, 1], planes[n if len(images) > 1 else 0]
        for i in range(height):
            first, stop = _columns_shown(i, poses[n], height, width, turning)
            for k in range(stop - first):  # apart from the gathers, so that it vectorises
                dy, dx = i - centre_y, first + k - centre_x
                y, x = centre_y + a * dy + b * dx, centre_x + a * dx - b * dy
                row, column = _whole_cell(y, height), _whole_cell(x, width)
                cells[k], downs[k], rights[k] = np.int32(row * width + column), _unit(y - row), _unit(x - column)
            for channel in range(channels):
                plane, below, line = image[channel], image[channel, width:], out[n, channel, i, first:]
                for k in range(stop - first):
                    cell, next_cell, down, right = cells[k], cells[k] + np.uint32(1), downs[k], rights[k]
                    top = (1 - right) * plane[cell] + right * plane[next_cell]
                    line[k] = (1 - down) * top + down * ((1 - right) * below[cell] + right * below[next_cell])


@_kernel
def _sources(pose: Floats, offsets: Floats, size: tuple[int, int], cells: NDArray, parts: Floats) -> None:
    """For each pixel: its source's flat cell, how far down and right it lies in that, and 0 if it is hidden, else 1."""
    (height, width), a, b = size, pose[0], pose[1]
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    dys, dxs, downs, rights, shown = offsets[0], offsets[1], parts[0], parts[1], parts[2]
    reach_y, reach_x = centre_y - pose[2], centre_x - pose[3]
    for k in range(len(cells)):
        y, x = centre_y + a * dys[k] + b * dxs[k], centre_x + a * dxs[k] - b * dys[k]
        row, column = _whole_cell(y, height), _whole_cell(x, width)
        cells[k], downs[k], rights[k] = np.int32(row * width + column), _unit(y - row), _unit(x - column)
        shown[k] = 1.0 if (abs(dys[k]) <= reach_y) & (abs(dxs[k]) <= reach_x) else 0.0


@_kernel
def noisy_warp(image: Floats, poses: Floats, shifts: Floats, sigma: float, turning: bool, noise: NDArray) -> None:
    """Turn standard normal noise [N, H, W, C] into votes' inputs, in place. Equal neighbours share one warp."""
    channels, height, width = image.shape
    kept, whole = np.zeros((height, width), np.bool_), np.zeros(4)
    for i in range(height):
        first, stop = _columns_shown(i, whole, height, width, turning)
        kept[i, first:stop] = True
    rows, columns = np.nonzero(kept)
    offsets, places = (
        np.stack((rows - (height - 1) / 2, columns - (width - 1) / 2)),
        (rows * width + columns) * channels,
    )
    offsets, places, mask = np.ascontiguousarray(offsets), places.astype(np.uint64), np.repeat(kept.ravel(), channels)
    slopes, planes, inputs = _cell_slopes(image), image.reshape(channels, -1), noise.reshape(len(noise), -1)
    cells, parts, frame = np.zeros(len(rows), np.uint32), np.zeros((3, len(rows))), np.zeros(len(mask))
    for n in range(len(poses)):
        if n == 0 or (poses[n] != poses[n - 1]).any():
            _sources(poses[n], offsets, (height, width), cells, parts)
            for c in range(channels):
                plane, slope, target = planes[c], slopes[c], frame[c:]
                for k in range(len(cells)):
                    cell, down, right = cells[k], parts[0, k], parts[1, k]
                    rise = right * slope[cell, 1] + down * (slope[cell, 0] + right * slope[cell, 2])
                    target[places[k]] = (plane[cell] + rise) * parts[2, k]
        out, shift = inputs[n], shifts[n]
        for k in range(len(out)):
            out[k] = frame[k] + shift + sigma * out[k] if mask[k] else 0.0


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


@_inline
def _pixel_speed(
    slopes: Floats, cell: np.uint32, down: float, right: float, spread: float, motion: tuple[float, float, float]
) -> tuple[float, float]:
    """The least and the greatest derivative of a pixel whose source is in this cell."""
    speed_y, speed_x, veer = motion
    twist = slopes[cell, 2]
    slope_y, slope_x = slopes[cell, 0] + twist * right, slopes[cell, 1] + twist * down
    middle, leeway = speed_y * slope_y + speed_x * slope_x, abs(twist) * spread + veer * (abs(slope_y) + abs(slope_x))
    return middle - leeway, middle + leeway


@_kernel
def _cell_slopes(image: Floats) -> Floats:
    """[channel, flat cell]: the slopes down and across at the cell's first corner, and its twist."""
    channels, height, width = image.shape
    slopes = np.zeros((channels, height * width, 3))
    for c in range(channels):
        for row in range(height - 1):
            for column in range(width - 1):
                _, slope_y, slope_x, twist = _surface(image[c], row, column, 0, 0)
                cell = slopes[c, row * width + column]
                cell[0], cell[1], cell[2] = slope_y, slope_x, twist
    return slopes


@_kernel
def _first_cells(steps: Floats, pixel: tuple, turning: bool, cells: NDArray, crossing: NDArray, parts: Floats) -> None:
    """For one pixel at each step: the first cell that its box meets, its part in it, and if it meets more."""
    dy, dx, height, width = pixel
    a, b, halves = steps[0], steps[1], steps[2]
    for k in range(len(a)):
        y, x, speed_y, speed_x, veer, box_y, box_x = _track(a[k], b[k], dy, dx, halves[k], turning)
        y, x = y + (height - 1) / 2, x + (width - 1) / 2
        row, column = _whole_cell(y - box_y, height), _whole_cell(x - box_x, width)
        (down, reach_y), (right, reach_x) = _part(y, box_y, row), _part(x, box_x, column)
        cells[k] = np.int32(row * width + column)
        crossing[k] = _whole_cell(y + box_y, height) + _whole_cell(x + box_x, width) > row + column
        # One flat array, so that the compiler can tell its rows apart and vectorise.
        parts[k], parts[_STEPS + k] = down, right
        parts[2 * _STEPS + k] = (abs(speed_y) + veer) * reach_x + (abs(speed_x) + veer) * reach_y
        parts[3 * _STEPS + k], parts[4 * _STEPS + k], parts[5 * _STEPS + k] = speed_y, speed_x, veer


@_inline
def _other_cells(slopes: Floats, steps: Floats, k: int, pixel: tuple, turning: bool, ends: Floats) -> None:
    dy, dx, height, width = pixel
    y, x, speed_y, speed_x, veer, box_y, box_x = _track(steps[0, k], steps[1, k], dy, dx, steps[2, k], turning)
    y, x = y + (height - 1) / 2, x + (width - 1) / 2
    for row in range(_cell(y - box_y, height), _cell(y + box_y, height) + 1):
        down, reach_y = _part(y, box_y, row)
        for column in range(_cell(x - box_x, width), _cell(x + box_x, width) + 1):
            right, reach_x = _part(x, box_x, column)
            spread = (abs(speed_y) + veer) * reach_x + (abs(speed_x) + veer) * reach_y
            for c in range(len(slopes)):
                cell = np.uint32(row * width + column)
                low, high = _pixel_speed(slopes[c], cell, down, right, spread, (speed_y, speed_x, veer))
                ends[c, 0, k], ends[c, 1, k] = min(ends[c, 0, k], low), max(ends[c, 1, k], high)


@_kernel
def path_speeds(image: Floats, middles: Floats, half_lengths: Floats, turning: bool, varying: bool) -> Floats:
    """Pixel by pixel, a run of steps at a time. Most boxes lie in one cell, and those take no branch.

    Both motions commute with a half turn. So only the upper half is visited, with the turned image as more channels.
    """
    image = np.concatenate((image, image[:, ::-1, ::-1]))
    channels, height, width = image.shape
    slopes, squares, whole = _cell_slopes(image), np.zeros(len(middles)), np.zeros(4)
    cells, crossing = np.zeros(_STEPS, np.uint32), np.zeros(_STEPS, np.int32)
    parts, ends = np.zeros(6 * _STEPS), np.zeros((channels, 2, _STEPS))
    for start in range(0, len(middles), _STEPS):
        poses, sums = middles[start : start + _STEPS], squares[start : start + _STEPS]
        steps = np.stack((poses[:, 0], poses[:, 1], half_lengths[start : start + _STEPS], poses[:, 2], poses[:, 3]))
        steps, count = np.ascontiguousarray(steps), len(poses)
        for i in range((height + 1) // 2):
            first, stop = _columns_shown(i, whole, height, width, turning)
            for j in range(first, stop if 2 * i + 1 < height else width // 2):  # the very centre never moves
                pixel = (i - (height - 1) / 2, j - (width - 1) / 2, height, width)
                _first_cells(steps, pixel, turning, cells, crossing, parts)
                for c in range(channels):
                    for k in range(count):
                        motion = parts[3 * _STEPS + k], parts[4 * _STEPS + k], parts[5 * _STEPS + k]
                        down, right, spread = parts[k], parts[_STEPS + k], parts[2 * _STEPS + k]
                        ends[c, 0, k], ends[c, 1, k] = _pixel_speed(slopes[c], cells[k], down, right, spread, motion)
                for k in range(count):
                    if crossing[k]:
                        _other_cells(slopes, steps, k, pixel, turning, ends)
                row_margin, column_margin = min(i, height - 1 - i), min(j, width - 1 - j)
                for c in range(channels):
                    for k in range(count):
                        shown = (steps[3, k] <= row_margin) & (steps[4, k] <= column_margin)
                        low, high = ends[c, 0, k], ends[c, 1, k]
                        worst = high - low if varying else max(high, -low)
                        sums[k] += worst * worst if shown else 0.0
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
