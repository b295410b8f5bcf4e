"""`spline_warp` in NumPy."""

from math import comb

import numpy as np

from tss_kernels.geometry import Floats
from tss_kernels.ops.spline_coefficients.reference import spline_coefficients
from tss_kernels.shared.bilinear.reference import homogeneous_offsets
from tss_kernels.spline import mirrored


def spline_warp(image: Floats, matrices: Floats) -> Floats:
    """[matrices, C, H, W]: the image [C, H, W] under each matrix."""
    _, height, width = image.shape
    sources = matrices @ homogeneous_offsets(height, width)
    y = sources[:, 0] + (height - 1) / 2
    x = sources[:, 1] + (width - 1) / 2
    coefficients = spline_coefficients(image)
    warped = np.zeros((len(image), *y.shape))
    for row in _nearest_six(y):
        for column in _nearest_six(x):
            weights = _b_spline(y - row) * _b_spline(x - column)
            warped += weights * coefficients[:, mirrored(row, height), mirrored(column, width)]
    return warped.swapaxes(0, 1).reshape(-1, *image.shape)


def _nearest_six(coordinates: Floats) -> list[np.ndarray]:
    """The lines of pixels whose B-splines reach each coordinate."""
    return [np.floor(coordinates).astype(np.int64) + offset for offset in range(-2, 4)]


def _b_spline(offsets: Floats) -> Floats:
    """The quintic B-spline, as a sum of truncated powers."""
    powers = [(-1) ** k * comb(6, k) * np.maximum(3 - k - abs(offsets), 0) ** 5 for k in range(3)]
    return np.sum(powers, axis=0) / 120
