"""Any affine resampling of images, by bilinear interpolation, with black outside the image."""

import numpy as np
import torch

from tss_kernels.affine import with_border
from tss_kernels.backends import Backend, check_indexable, triton_arguments, uses_triton
from tss_kernels.geometry import Floats
from tss_kernels.ops.affine_warp import cpu


def affine_warp(images: torch.Tensor, matrices: Floats, backend: Backend | None = None) -> torch.Tensor:
    """[N, C, H, W]: the images under `affine.matrices` [N, 2, 3], computed in float64 and rounded once to their type.

    `images` is [N, C, H, W], or [1, C, H, W] for one image under every matrix.
    """
    if len(images) not in (1, len(matrices)) or images.dtype not in (torch.float32, torch.float64):
        raise ValueError("affine_warp takes float32 or float64 images: one in all, or one for each matrix")
    bordered = with_border(images)
    check_indexable(bordered, matrices)
    if uses_triton(images, backend):
        from tss_kernels.ops.affine_warp import gpu

        return gpu.affine_warp(*triton_arguments(bordered, matrices))
    pixels = bordered.cpu().numpy()
    out = np.empty((len(matrices), *images.shape[1:]), pixels.dtype)
    cpu.affine_warp(pixels, np.ascontiguousarray(matrices), out)
    return torch.from_numpy(out).to(images.device)
