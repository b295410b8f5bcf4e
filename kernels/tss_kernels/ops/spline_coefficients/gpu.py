"""`spline_coefficients` in Triton. A recursion would leave most threads idle, so it convolves with the response."""

import numpy as np
import torch
import triton
import triton.language as tl

from tss_kernels.backends import to_device
from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.gpu import BLOCK
from tss_kernels.spline import POLES, REACH

_REACH = tl.constexpr(REACH)
_TAPS = tl.constexpr(2 * REACH + 1)
_TAP_BLOCK = tl.constexpr(16)


def spline_coefficients(planes: torch.Tensor) -> torch.Tensor:
    """Launch the kernel once for each axis of the planes [N, H, W]."""
    count, height, width = planes.shape
    response = to_device(_impulse_response(), planes.device)
    grid = (count * triton.cdiv(height * width, BLOCK),)
    with torch.cuda.device_of(planes):
        filtered_rows = torch.empty_like(planes, dtype=torch.float64)
        filter_kernel[grid](planes, response, filtered_rows, height * width, width, 1, BLOCK)
        out = torch.empty_like(filtered_rows)
        filter_kernel[grid](filtered_rows, response, out, height * width, height, width, BLOCK)
    return out


def _impulse_response() -> Floats:
    """The coefficients of a line with one lit pixel, from -REACH to REACH, by partial fractions."""
    distances = abs(np.arange(-REACH, REACH + 1))
    return np.sum([120 * z ** (distances + 1) / (4 * z**3 + 78 * z**2 + 132 * z + 26) for z in POLES], axis=0)


@triton.jit
def filter_kernel(
    images: tl.tensor,
    response: tl.tensor,
    out: tl.tensor,
    size: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    block: tl.constexpr,
) -> None:
    """One program for each plane of `size` pixels and block of them. The axis has `length` pixels, `stride` apart."""
    blocks = tl.cdiv(size, block)
    plane = (tl.program_id(0) // blocks).to(tl.int64) * size
    pixel = tl.program_id(0) % blocks * block + tl.arange(0, block)
    kept = pixel < size
    position = pixel // stride % length
    line = images + plane + (pixel - position * stride)
    period = 2 * (length - 1)
    total = tl.zeros((block,), tl.float64)
    for first in range(0, _TAPS, _TAP_BLOCK):
        tap = first + tl.arange(0, _TAP_BLOCK)[:, None]
        weights = tl.load(response + tap, mask=tap < _TAPS, other=0.0)
        phase = tl.abs(position[None, :] + tap - _REACH) % period
        source = tl.minimum(phase, period - phase)
        values = tl.load(line[None, :] + source * stride, mask=kept[None, :], other=0.0)
        total += tl.sum(weights * values.to(tl.float64), axis=0)
    tl.store(out + plane + pixel, total, mask=kept)
