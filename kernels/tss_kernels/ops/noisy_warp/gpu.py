"""`noisy_warp` in Triton."""

import torch
import triton
import triton.language as tl

from tss_kernels.shared.bilinear.gpu import BLOCK, centre_offsets, warped_pixels


def noisy_warp(
    images: torch.Tensor,
    poses: torch.Tensor,
    sources: torch.Tensor,
    shifts: torch.Tensor,
    noise: torch.Tensor,
    sigma: float,
    is_rotation: bool,
) -> torch.Tensor:
    """Launch the kernel, which overwrites the noise, and return that."""
    _, channels, height, width = images.shape
    sigmas = shifts.new_full((1,), sigma)  # a scalar argument would be narrowed to float32
    grid = (len(poses) * triton.cdiv(channels * height * width, BLOCK),)
    with torch.cuda.device_of(images):
        noisy_kernel[grid](images, poses, sources, shifts, sigmas, noise, channels, height, width, is_rotation, BLOCK)
    return noise


@triton.jit
def noisy_kernel(
    images: tl.tensor,
    poses: tl.tensor,
    sources: tl.tensor,
    shifts: tl.tensor,
    sigma: tl.tensor,
    noise: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    is_rotation: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One thread for each value of the channels-last noise, so that its loads and stores are contiguous."""
    values = height * width * channels
    blocks = tl.cdiv(values, block)
    n = (tl.program_id(0) // blocks).to(tl.int64)
    index = tl.program_id(0) % blocks * block + tl.arange(0, block)
    dy, dx, kept = centre_offsets(index // channels, height, width, is_rotation)
    image = images + tl.load(sources + n) * values
    plane = image + index % channels * height * width
    warped = warped_pixels(plane, poses + 4 * n, dy, dx, height, width)
    target = noise + n * values + index
    drawn = tl.load(target, mask=index < values, other=0.0).to(tl.float64)
    noisy = tl.where(kept, warped + tl.load(shifts + n) + tl.load(sigma) * drawn, 0.0)
    tl.store(target, noisy.to(tl.float32), mask=index < values)
