"""The model's input for a vote, in one pass: a warp, a brightness shift and Gaussian pixel noise."""

import numpy as np
import torch

from tss_kernels.backends import Backend, check_indexable, to_device, triton_arguments, uses_triton
from tss_kernels.geometry import Floats
from tss_kernels.ops.noisy_warp import cpu


def noisy_warp(
    image: torch.Tensor,
    poses: Floats,
    shifts: torch.Tensor,
    noise: torch.Tensor,
    sigma: float,
    is_rotation: bool,
    backend: Backend | None = None,
    sources: np.ndarray | None = None,
) -> torch.Tensor:
    """[N, C, H, W] in float32: warp(image, poses) + shifts + sigma · noise, and under rotation black outside the disk.

    `image` is [C, H, W], `poses` [N, 4], and `shifts` [N] in float64. `noise` is [N, C, H, W] in float32, with channels
    last in memory, and may be overwritten by the result. With `sources` [N], `image` is a stack of images, and pose n
    is applied to `image[sources[n]]`.
    """
    images = image
    if sources is None:
        images = image[None]
        sources = np.zeros(len(poses), dtype=np.int64)
    channels_last = noise.permute(0, 2, 3, 1)
    shapes_fit = noise.shape == (len(poses), *images.shape[1:]) and shifts.shape == sources.shape == (len(poses),)
    types_fit = noise.dtype == torch.float32 and shifts.dtype == torch.float64
    if not (shapes_fit and types_fit and channels_last.is_contiguous()):
        raise ValueError("noisy_warp takes, for each pose, float32 noise with channels last and a float64 shift")
    if ((sources < 0) | (sources >= len(images))).any():
        raise ValueError("noisy_warp's sources must be among its images")
    check_indexable(images, poses)

    if uses_triton(images, backend):
        from tss_kernels.ops.noisy_warp import gpu

        shifts = to_device(shifts, images.device).contiguous()
        images, pose_tensor, source_tensor = triton_arguments(images, poses, sources.astype(np.int64))
        return gpu.noisy_warp(images, pose_tensor, source_tensor, shifts, noise, sigma, is_rotation)
    pixels = np.ascontiguousarray(images.detach().cpu().numpy(), dtype=np.float64)
    out = channels_last.cpu()
    cpu.noisy_warp(pixels, poses, sources, shifts.cpu().numpy(), sigma, is_rotation, out.numpy())
    return out.permute(0, 3, 1, 2).to(images.device)
