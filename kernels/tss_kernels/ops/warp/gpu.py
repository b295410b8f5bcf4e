"""`warp` in Triton."""

import torch
import triton
import triton.language as tl

from tss_kernels.shared.bilinear.gpu import BLOCK, batch_stride, centre_offsets, warped_pixels


def warp(images: torch.Tensor, poses: torch.Tensor, is_rotation: bool) -> torch.Tensor:
    """Launch the kernel, and return [poses, C, H, W]."""
    _, channels, height, width = images.shape
    out = images.new_empty((len(poses), channels, height, width))
    grid = (len(poses) * triton.cdiv(height * width, BLOCK),)
    with torch.cuda.device_of(images):
        warp_kernel[grid](images, poses, out, batch_stride(images), channels, height, width, is_rotation, BLOCK)
    return out


@triton.jit
def warp_kernel(
    images: tl.tensor,
    poses: tl.tensor,
    out: tl.tensor,
    image_stride: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    is_rotation: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program for each pose and block of pixels."""
    blocks = tl.cdiv(height * width, block)
    n = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = tl.program_id(0) % blocks * block + tl.arange(0, block)
    dy, dx, kept = centre_offsets(pixel, height, width, is_rotation)
    plane = images + n * image_stride
    target = out + n * channels * height * width
    for _ in range(channels):
        value = tl.where(kept, warped_pixels(plane, poses + 4 * n, dy, dx, height, width), 0.0)
        tl.store(target + pixel, value.to(out.dtype.element_ty), mask=pixel < height * width)
        plane += height * width
        target += height * width
