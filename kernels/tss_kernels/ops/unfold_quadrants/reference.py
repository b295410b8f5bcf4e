"""`unfold_quadrants` in NumPy."""

import numpy as np

from tss_kernels.geometry import Floats, disk
from tss_kernels.ops.fold_quadrants.reference import folding_matrices


def unfold_quadrants(parts: Floats, height: int, width: int) -> Floats:
    """[planes, H, W]: the transposed folds along both axes, and then the disk's mask."""
    planes = np.einsum("piy,pqinj,qjx->nyx", folding_matrices(height), parts, folding_matrices(width), optimize=True)
    return planes * disk(height, width)
