"""`gaussian_view` in NumPy."""

import math

import numpy as np

from tss_kernels.geometry import Floats
from tss_kernels.ops.gaussian_view.accuracy import CUT_OFF
from tss_kernels.shared.bilinear.reference import Indexes, homogeneous_offsets


def gaussian_view(
    images: Floats, sources: Indexes, matrices: Floats, deviations: Floats, size: tuple[int, int]
) -> Floats:
    """[N, C, h, w]: the frame `images[sources[n]]`, seen through `matrices[n]` and a Gaussian of `deviations[n]`."""
    _, channels, height, width = images.shape
    out = np.zeros((len(matrices), channels, size[0] * size[1]))
    for view, source, matrix, deviation in zip(out, sources, matrices, deviations, strict=True):
        y, x = matrix @ homogeneous_offsets(*size)
        rows, row_weights = _taps(y, deviation, height)
        columns, column_weights = _taps(x, deviation, width)
        for row, row_weight in zip(rows, row_weights, strict=True):
            view += row_weight * (images[source][:, row, columns] * column_weights).sum(axis=1)
    return out.reshape(len(matrices), channels, *size)


def _taps(offsets: Floats, deviation: float, side: int) -> tuple[Indexes, Floats]:
    """Each [taps, points]: the frame's lines around points at these offsets from its centre, and their weights."""
    points = offsets + (side - 1) / 2
    reach = math.ceil(CUT_OFF * deviation)
    lines = np.floor(points).astype(np.int64) + np.arange(-reach, reach + 1)[:, None]
    distances = abs(lines - points)
    weights = np.exp(-(distances**2) / (2 * deviation**2)) / (deviation * math.sqrt(2 * math.pi))
    period = 2 * (side - 1)
    mirrored = np.minimum(lines % period, -lines % period)
    return mirrored, np.where(distances <= CUT_OFF * deviation, weights, 0)
