"""Rotation and scaling of images, by bilinear interpolation."""

import numpy as np
import torch

from tss_kernels.backends import Backend, check_indexable, triton_arguments, uses_triton
from tss_kernels.geometry import Floats
from tss_kernels.ops.warp import cpu


def warp(images: torch.Tensor, poses: Floats, is_rotation: bool, backend: Backend | None = None) -> torch.Tensor:
    """[N, C, H, W]: the images under the poses [N, 4], computed in float64 and rounded once to the images' type.

    `images` is [N, C, H, W], or [1, C, H, W] for one image under every pose.
    """
    if len(images) not in (1, len(poses)) or images.dtype not in (torch.float32, torch.float64):
        raise ValueError("warp takes float32 or float64 images: one in all, or one for each pose")
    check_indexable(images, poses)
    if uses_triton(images, backend):
        from tss_kernels.ops.warp import gpu

        images, pose_tensor = triton_arguments(images, poses)
        return gpu.warp(images, pose_tensor, is_rotation)
    pixels = images.detach().contiguous().cpu().numpy()
    out = np.zeros((len(poses), *pixels.shape[1:]), pixels.dtype)
    cpu.warp(pixels, np.ascontiguousarray(poses), is_rotation, out)
    return torch.from_numpy(out).to(images.device)
