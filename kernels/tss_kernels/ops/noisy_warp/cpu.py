"""`noisy_warp` in Numba. Votes in a row with the same image and pose share one warp."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tss_kernels.geometry import Floats, disk
from tss_kernels.shared.bilinear.cpu import cell_slopes, clamp01, float_cell_of, helper, kernel


def noisy_warp(
    images: Floats, poses: Floats, sources: NDArray, shifts: Floats, sigma: float, is_rotation: bool, noise: NDArray
) -> None:
    """Turn standard normal noise [N, H, W, C] into the model's inputs, in place."""
    count, channels, height, width = images.shape
    surfaces = images.reshape(count, channels, -1), cell_slopes(images)
    layout = _layout(channels, height, width, is_rotation)

    differs = (poses[1:] != poses[:-1]).any(axis=1) | (sources[1:] != sources[:-1])
    needs_warp = np.append(True, differs)
    votes = (*map(np.ascontiguousarray, (poses, sources, shifts)), needs_warp)

    kept_pixels = layout[0].shape[1]
    cells = np.zeros(kept_pixels, np.uint32)
    positions = np.zeros((3, kept_pixels))
    warped = np.zeros(channels * height * width)
    scratch = cells, positions, warped
    _noisy_warp(surfaces, (height, width), layout, votes, float(sigma), scratch, noise.reshape(len(noise), -1))


@lru_cache(maxsize=8)
def _layout(channels: int, height: int, width: int, is_rotation: bool) -> tuple[Floats, NDArray, NDArray]:
    """The kept pixels' offsets [2, pixels] and first indexes in a flat input, and the mask [H·W·C] of that input."""
    kept = disk(height, width) if is_rotation else np.ones((height, width), dtype=bool)
    rows, columns = np.nonzero(kept)
    offsets = np.stack((rows - (height - 1) / 2, columns - (width - 1) / 2))
    indexes = ((rows * width + columns) * channels).astype(np.uint64)
    return offsets, indexes, kept.ravel().repeat(channels)


@kernel
def _noisy_warp(
    surfaces: tuple, size: tuple[int, int], layout: tuple, votes: tuple, sigma: float, scratch: tuple, inputs: NDArray
) -> None:
    planes, slopes = surfaces
    offsets, indexes, mask = layout
    poses, sources, shifts, needs_warp = votes
    cells, positions, warped = scratch
    for n in range(len(poses)):
        if needs_warp[n]:
            _locate_sources(poses[n], offsets, size, cells, positions)
            for c in range(planes.shape[1]):
                plane, slope = planes[sources[n], c], slopes[sources[n], c]
                channel = np.uint64(c)
                for k in range(len(cells)):
                    cell = cells[k]
                    down, right = positions[0, k], positions[1, k]
                    rise = right * slope[cell, 1] + down * (slope[cell, 0] + right * slope[cell, 2])
                    warped[indexes[k] + channel] = (plane[cell] + rise) * positions[2, k]
        values = inputs[n]
        shift = shifts[n]
        for k in range(len(values)):
            values[k] = warped[k] + shift + sigma * values[k] if mask[k] else 0.0


@helper
def _locate_sources(pose: Floats, offsets: Floats, size: tuple[int, int], cells: NDArray, positions: Floats) -> None:
    """Fill in each pixel's source cell, and the rows of `positions`: down, right, and 1 if it is visible or else 0."""
    height, width = size
    a, b = pose[0], pose[1]
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    dys, dxs = offsets[0], offsets[1]
    downs, rights, visible = positions[0], positions[1], positions[2]
    max_dy, max_dx = centre_y - pose[2], centre_x - pose[3]
    for k in range(len(cells)):
        y, x = centre_y + a * dys[k] + b * dxs[k], centre_x + a * dxs[k] - b * dys[k]
        row, column = float_cell_of(y, height), float_cell_of(x, width)
        cells[k] = np.int32(row * width + column)
        downs[k], rights[k] = clamp01(y - row), clamp01(x - column)
        visible[k] = 1.0 if (abs(dys[k]) <= max_dy) & (abs(dxs[k]) <= max_dx) else 0.0
