"""`fold_quadrants` in NumPy."""

import numpy as np

from tss_kernels.geometry import Floats
from tss_kernels.ops.warp.reference import warp


def fold_quadrants(image: Floats, poses: Floats) -> Floats:
    """[2, 2, ⌈H/2⌉, poses·C, ⌈W/2⌉]: the image [C, H, W] under each rotation, folded along both axes."""
    _, height, width = image.shape
    planes = warp(image, poses, is_rotation=True).reshape(-1, height, width)
    return np.einsum("piy,nyx,qjx->pqinj", folding_matrices(height), planes, folding_matrices(width), optimize=True)


def folding_matrices(side: int) -> Floats:
    """[2, ⌈side/2⌉, side]: the matrices that add a line's mirror image to its second half, and that subtract it."""
    second_half = np.eye(side)[side // 2 :]
    mirrored = np.eye(side)[::-1][side // 2 :]
    return np.stack([second_half + mirrored, second_half - mirrored])
