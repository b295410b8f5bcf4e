"""`spline_coefficients` in NumPy. It solves the equations which say that the spline passes through every pixel."""

import numpy as np

from tss_kernels.geometry import Floats
from tss_kernels.spline import mirrored


def spline_coefficients(images: Floats) -> Floats:
    """[…, H, W]: the coefficients of the images […, H, W]."""
    height, width = images.shape[-2:]
    return np.linalg.inv(_sampling_matrix(height)) @ images @ np.linalg.inv(_sampling_matrix(width)).T


def _sampling_matrix(size: int) -> Floats:
    """[size, size]: takes a line's coefficients to the spline's values at its pixels."""
    pixels = np.arange(size)
    matrix = np.zeros((size, size))
    for offset, weight in enumerate([1, 26, 66, 26, 1], start=-2):
        matrix[pixels, mirrored(pixels + offset, size)] += weight / 120
    return matrix
