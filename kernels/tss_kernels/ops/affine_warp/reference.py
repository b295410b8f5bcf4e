"""`affine_warp` in NumPy. It weighs every source pixel, so unlike the fast forms it needs no border."""

import numpy as np

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.reference import homogeneous_offsets


def affine_warp(image: Floats, matrices: Floats) -> Floats:
    """[matrices, C, H, W]: the image [C, H, W] under each matrix."""
    _, height, width = image.shape
    sources = matrices @ homogeneous_offsets(height, width)
    row_weights = _linear_weights(sources[:, 0], height)
    column_weights = _linear_weights(sources[:, 1], width)
    planes = [((row_weights @ plane) * column_weights).sum(axis=-1) for plane in image]
    return np.stack(planes, axis=1).reshape(-1, *image.shape)


def _linear_weights(offsets: Floats, side: int) -> Floats:
    """[…, side]: the weight of each line of the image, for points at these offsets from the centre."""
    distances = abs(offsets[..., None] + (side - 1) / 2 - np.arange(side))
    return np.maximum(1 - distances, 0)
