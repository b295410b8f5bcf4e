"""`gaussian_view` in Numba.

A view is made one square tile at a time. The part of the frame that a tile reads is first copied into a patch, which
is already mirrored and fits in the CPU's cache. A patch is laid out as [rows, blocks, channels, LANES], where a block
is LANES adjacent columns. So one row of a point's taps, in all channels, is one run of aligned vectors.

The order of the float32 sums is part of the proof of `accuracy.relative_error`.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tss_kernels.geometry import Floats
from tss_kernels.ops.gaussian_view import vectors
from tss_kernels.ops.gaussian_view.accuracy import CUT_OFF, LANES
from tss_kernels.ops.gaussian_view.weight_table import TERMS, WeightTable, weight_table
from tss_kernels.shared.bilinear.cpu import apply_matrix

# These affect only the speed.
_LARGEST_TILE = 32  # a tile's side, in pixels of the view
_LARGEST_SPAN = 128  # how far apart a tile's points may lie on each axis, in pixels of the frame
_GROUP = 32  # the points whose weights are found together

# Unlike the other operations' decorators, these do not let the compiler reorder sums.
_kernel = njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
_helper = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _Axis(NamedTuple):
    """Where the taps of a tile's points lie along one axis."""

    lines: NDArray  # the frame's rows, or columns, that make up the patch
    firsts: NDArray  # for each point, the place of its first tap among those lines
    gaps: Floats  # for each point, from the cut-off to its first tap


def gaussian_view(frame: NDArray, matrix: Floats, deviation: float, out: NDArray) -> None:
    """Fill `out` [C, h, w] from the frame [C, H, W]. Both are contiguous."""
    step = np.abs(matrix[:, :2]).sum(axis=1).max()
    tile = min(1 + int(_LARGEST_SPAN / max(step, 1)), _LARGEST_TILE)
    _fill_tiles(frame, matrix, CUT_OFF * deviation, weight_table(deviation), tile, out)


@_kernel
def _fill_tiles(frame: NDArray, matrix: Floats, reach: float, table: WeightTable, tile: int, out: NDArray) -> None:
    channels, height, width = frame.shape
    _, view_height, view_width = out.shape
    # The top left corner of each point's cut-off square, and the point's index in a plane of `out`.
    tops = np.empty(tile * tile)
    lefts = np.empty(tile * tile)
    places = np.empty(tile * tile, np.uint64)
    for first_i in range(0, view_height, tile):
        for first_j in range(0, view_width, tile):
            count = np.uint64(0)
            for i in range(first_i, min(first_i + tile, view_height)):
                for j in range(first_j, min(first_j + tile, view_width)):
                    y, x = apply_matrix(matrix, i - (view_height - 1) / 2, j - (view_width - 1) / 2)
                    tops[count] = y + (height - 1) / 2 - reach
                    lefts[count] = x + (width - 1) / 2 - reach
                    places[count] = i * view_width + j
                    count += np.uint64(1)
            rows = _axis(tops[:count], table.taps, height)
            columns = _axis(lefts[:count], table.taps + LANES - 1, width)  # enough to fill the last block
            patch = _patch(frame, rows.lines, columns.lines)
            _gather(patch, rows, columns, table, places, out.reshape(channels, -1))


@_helper
def _axis(starts: Floats, taps: int, side: int) -> _Axis:
    """For points whose cut-off squares begin at `starts`, on an axis of the frame that has `side` pixels."""
    firsts = np.empty(len(starts), np.int32)
    gaps = np.empty(len(starts))
    least = most = math.ceil(starts[0])
    for point in range(len(starts)):
        first = np.ceil(starts[point])
        gaps[point] = first - starts[point]
        firsts[point] = np.int32(first)
        least = min(least, firsts[point])
        most = max(most, firsts[point])
    for point in range(len(starts)):
        firsts[point] -= least

    lines = np.empty(most - least + taps, np.int64)
    period = 2 * (side - 1)
    phase = least % period
    for k in range(len(lines)):
        lines[k] = min(phase, period - phase)
        phase = phase + 1 if phase + 1 < period else 0
    return _Axis(lines, firsts, gaps)


@_helper
def _patch(frame: NDArray, rows: NDArray, columns: NDArray) -> NDArray:
    """[rows, blocks, C, LANES]: these rows of the frame, and as many of these columns as fill whole blocks."""
    channels, height, width = frame.shape
    blocks = len(columns) // LANES
    patch = np.empty((len(rows), blocks, channels, LANES), np.float32)
    pixels = frame.reshape(-1)
    values = patch.reshape(-1)
    for i in range(len(rows)):
        for block in range(blocks):
            first = columns[block * LANES]
            last = columns[block * LANES + LANES - 1]
            for channel in range(channels):
                line = (channel * height + rows[i]) * width
                target = ((i * blocks + block) * channels + channel) * LANES
                if last - first == LANES - 1:
                    vectors.store(values, target, vectors.load(pixels, line + first))
                elif first - last == LANES - 1:
                    vectors.store(values, target, vectors.reverse(vectors.load(pixels, line + last)))
                else:  # the block crosses an edge of the frame
                    for lane in range(LANES):
                        values[target + lane] = pixels[line + columns[block * LANES + lane]]
    return patch


@_helper
def _gather(patch: NDArray, rows: _Axis, columns: _Axis, table: WeightTable, places: NDArray, out: NDArray) -> None:
    """Fill `out` [C, h·w] at these places. Each point sums down its columns, and then across them."""
    _, patch_blocks, channels, _ = patch.shape
    values = patch.reshape(-1)
    stride = patch_blocks * channels * LANES
    taps = table.taps
    # Each point's weights have a block of zeros on both sides, so they can be read from any lane.
    pitch = (table.coefficients.shape[1] + 1) * LANES
    row_weights = np.zeros(_GROUP * pitch + LANES, np.float32)
    column_weights = np.zeros(_GROUP * pitch + LANES, np.float32)
    column_sums = np.empty(pitch * channels, np.float32)
    for first in range(0, len(rows.gaps), _GROUP):
        last = min(first + _GROUP, len(rows.gaps))
        _find_weights(table, rows.gaps[first:last], row_weights, pitch)
        _find_weights(table, columns.gaps[first:last], column_weights, pitch)
        for point in range(np.uint64(first), np.uint64(last)):
            weights_at = (np.int64(point) - first) * pitch + LANES
            lane = columns.firsts[point] % LANES
            blocks = (lane + taps + LANES - 1) // LANES
            corner = rows.firsts[point] * stride + (columns.firsts[point] - lane) * channels
            vectors.sum_rows(values, corner, stride, blocks * channels, row_weights, weights_at, taps, column_sums)
            for channel in range(channels):
                total = vectors.broadcast(0)
                for block in range(blocks):
                    sums = vectors.load(column_sums, (block * channels + channel) * LANES)
                    weights = vectors.load(column_weights, weights_at - lane + block * LANES)
                    total = vectors.multiply_add(sums, weights, total)
                out[channel, places[point]] = vectors.pairwise_sum(total)


@_helper
def _find_weights(table: WeightTable, gaps: Floats, weights: NDArray, pitch: int) -> None:
    """Write each point's weights along one axis, one point every `pitch` values, after a first block of zeros."""
    blocks = table.coefficients.shape[1]
    coefficients = table.coefficients.reshape(-1)
    one = vectors.broadcast(1)
    for point in range(len(gaps)):
        position = (gaps[point] - table.origin) * table.pieces_per_pixel
        piece = np.floor(position)
        offset = vectors.broadcast(position - piece - 0.5)
        for block in range(blocks):
            index = (int(piece) * blocks + block) * TERMS * LANES
            value = vectors.load(coefficients, index)
            for term in range(1, TERMS - 1):
                value = vectors.multiply_add(value, offset, vectors.load(coefficients, index + term * LANES))
            value = vectors.multiply_add(value, one, vectors.load(coefficients, index + (TERMS - 1) * LANES))
            vectors.store(weights, point * pitch + (1 + block) * LANES, value)
