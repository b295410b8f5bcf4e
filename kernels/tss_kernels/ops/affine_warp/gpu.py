"""`affine_warp` in Triton. Images come with their black border, which `height` and `width` include."""

import torch
import triton
import triton.language as tl

from tss_kernels.affine import BORDER
from tss_kernels.shared.bilinear.gpu import BLOCK, apply_matrix, batch_stride, centre, centre_offsets, sample

_BOTH_BORDERS = tl.constexpr(2 * BORDER)


def affine_warp(images: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """Launch the kernel, and return [matrices, C, H, W] without the border."""
    _, channels, height, width = images.shape
    rows, columns = height - 2 * BORDER, width - 2 * BORDER
    out = images.new_empty((len(matrices), channels, rows, columns))
    grid = (len(matrices) * triton.cdiv(rows * columns, BLOCK),)
    with torch.cuda.device_of(images):
        affine_kernel[grid](images, matrices, out, batch_stride(images), channels, height, width, BLOCK)
    return out


@triton.jit
def affine_kernel(
    images: tl.tensor,
    matrices: tl.tensor,
    out: tl.tensor,
    image_stride: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    block: tl.constexpr,
) -> None:
    """One program for each matrix and block of output pixels."""
    rows, columns = height - _BOTH_BORDERS, width - _BOTH_BORDERS
    size = rows * columns
    blocks = tl.cdiv(size, block)
    n = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = tl.program_id(0) % blocks * block + tl.arange(0, block)
    dy, dx, kept = centre_offsets(pixel, rows, columns, False)
    y, x = apply_matrix(matrices + 6 * n, dy, dx)
    plane = images + n * image_stride
    target = out + n * channels * size
    for _ in range(channels):
        value = sample(plane, y + centre(height), x + centre(width), height, width)
        tl.store(target + pixel, value.to(out.dtype.element_ty), mask=kept)
        plane += height * width
        target += size
