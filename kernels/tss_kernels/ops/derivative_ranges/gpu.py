"""`derivative_ranges` in Triton. The kernel writes the widths, and torch blurs them and takes the norms."""

import torch
import triton
import triton.language as tl

from tss_kernels.shared.bilinear.gpu import BLOCK, centre_offsets, source_motion
from tss_kernels.shared.derivatives.gpu import derivative_bounds

_VALUES_AT_ONCE = 2**25  # limits the memory that the widths take


def derivative_ranges(
    image: torch.Tensor,
    middles: torch.Tensor,
    half_lengths: torch.Tensor,
    filter_y: torch.Tensor,
    filter_x: torch.Tensor,
) -> torch.Tensor:
    """Launch the kernel for some of the steps at a time, and return [2, steps]."""
    steps_at_once = max(_VALUES_AT_ONCE // image.numel(), 1)
    norms = []
    for poses, halves in zip(middles.split(steps_at_once), half_lengths.split(steps_at_once), strict=True):
        widths = halves.new_empty((len(halves), *image.shape))
        grid = (len(halves) * triton.cdiv(image[0].numel(), BLOCK),)
        with torch.cuda.device_of(image):
            range_kernel[grid](image, poses, halves, widths, *image.shape, BLOCK)
        blurred = filter_y @ (widths @ filter_x.T)
        norms.append(torch.stack([widths.flatten(1).norm(dim=1), blurred.flatten(1).norm(dim=1)]))
    return torch.cat(norms, dim=1)


@triton.jit
def range_kernel(
    image: tl.tensor,
    middles: tl.tensor,
    half_lengths: tl.tensor,
    out: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    block: tl.constexpr,
) -> None:
    """One program for each step and block of pixels. `out` is [steps, C, H, W]."""
    blocks = tl.cdiv(height * width, block)
    step = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = tl.program_id(0) % blocks * block + tl.arange(0, block)
    dy, dx, kept = centre_offsets(pixel, height, width, True)
    motion = source_motion(middles + 4 * step, tl.load(half_lengths + step), dy, dx, height, width, True)
    plane = image
    target = out + step * channels * height * width
    for _ in range(channels):
        low, high = derivative_bounds(plane, motion, height, width)
        tl.store(target + pixel, tl.where(kept, high - low, 0.0), mask=pixel < height * width)
        plane += height * width
        target += height * width
