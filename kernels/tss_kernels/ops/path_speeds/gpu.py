"""`path_speeds` in Triton."""

import torch
import triton
import triton.language as tl

from tss_kernels.shared.bilinear.gpu import BLOCK, centre_offsets, is_visible, source_motion
from tss_kernels.shared.derivatives.gpu import derivative_bounds


def path_speeds(
    image: torch.Tensor, middles: torch.Tensor, half_lengths: torch.Tensor, is_rotation: bool
) -> torch.Tensor:
    """Launch the kernel, and return [steps]."""
    out = torch.empty_like(half_lengths)
    with torch.cuda.device_of(image):
        speed_kernel[(len(out),)](image, middles, half_lengths, out, *image.shape, is_rotation, BLOCK)
    return out


@triton.jit
def speed_kernel(
    image: tl.tensor,
    middles: tl.tensor,
    half_lengths: tl.tensor,
    out: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    is_rotation: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One program for each step, which loops over the whole image."""
    step = tl.program_id(0)
    pose = middles + 4 * step
    half_length = tl.load(half_lengths + step)
    squares = tl.zeros([block], tl.float64)
    for start in range(0, height * width, block):
        dy, dx, kept = centre_offsets(start + tl.arange(0, block), height, width, is_rotation)
        kept = kept & is_visible(pose, dy, dx, height, width)
        motion = source_motion(pose, half_length, dy, dx, height, width, is_rotation)
        plane = image
        for _ in range(channels):
            low, high = derivative_bounds(plane, motion, height, width)
            largest = tl.maximum(high, -low)
            squares += tl.where(kept, largest * largest, 0.0)
            plane += height * width
    tl.store(out + step, tl.sqrt(tl.sum(squares)))
