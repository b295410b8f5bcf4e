"""`gaussian_view` in Triton."""

import math

import torch
import triton
import triton.language as tl

from tss_kernels.ops.gaussian_view.accuracy import CUT_OFF
from tss_kernels.shared.bilinear.gpu import BLOCK, apply_matrix, centre, centre_offsets

_CUT_OFF = tl.constexpr(CUT_OFF)


def gaussian_view(
    size: tuple[int, int], images: torch.Tensor, sources: torch.Tensor, matrices: torch.Tensor, deviations: torch.Tensor
) -> torch.Tensor:
    """Launch the kernel once for all the views, and return [views, C, *size]."""
    _, channels, height, width = images.shape
    out = images.new_empty((len(sources), channels, *size))
    peaks = 1 / (2 * math.pi * deviations**2)
    grid = (len(sources) * channels * triton.cdiv(math.prod(size), BLOCK),)
    with torch.cuda.device_of(images):
        view_kernel[grid](images, sources, matrices, deviations, peaks, out, channels, height, width, *size, BLOCK)
    return out


@triton.jit
def view_kernel(
    images: tl.tensor,
    sources: tl.tensor,
    matrices: tl.tensor,
    deviations: tl.tensor,
    peaks: tl.tensor,
    out: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    view_height: tl.tensor,
    view_width: tl.tensor,
    block: tl.constexpr,
) -> None:
    """One program for each view, channel and block of the view's pixels.

    The ratio of two neighbouring weights shrinks by one factor from tap to tap, so the loops need no exponential.
    """
    size = view_height * view_width
    blocks = tl.cdiv(size, block)
    out_plane = tl.program_id(0) // blocks
    n = out_plane // channels
    plane = images + (tl.load(sources + n) * channels + out_plane % channels) * height * width
    pixel = tl.program_id(0) % blocks * block + tl.arange(0, block)
    dy, dx, _ = centre_offsets(tl.minimum(pixel, size - 1), view_height, view_width, False)
    y, x = apply_matrix(matrices + 6 * n, dy, dx)

    deviation = tl.load(deviations + n)
    taps = (2 * deviation * _CUT_OFF).to(tl.int32) + 1
    shrink = tl.exp(-1 / (deviation * deviation))
    row, rows, row_weight, row_ratio = _first_tap(y, deviation, height)
    first_column, columns, first_weight, first_ratio = _first_tap(x, deviation, width)
    total = tl.zeros((block,), tl.float64)
    for down in range(taps):
        line = plane + _mirrored(row, height).to(tl.int64) * width
        column = first_column
        weight = first_weight
        ratio = first_ratio
        across = tl.zeros((block,), tl.float64)
        for right in range(taps):
            is_tap = (down < rows) & (right < columns)
            across += weight * tl.load(line + _mirrored(column, width), mask=is_tap, other=0.0).to(tl.float64)
            column = _next_phase(column, width)
            weight *= ratio
            ratio *= shrink
        total += row_weight * across
        row = _next_phase(row, height)
        row_weight *= row_ratio
        row_ratio *= shrink
    tl.store(
        out + out_plane.to(tl.int64) * size + pixel, (total * tl.load(peaks + n)).to(tl.float32), mask=pixel < size
    )


@triton.jit
def _first_tap(offset: tl.tensor, deviation: tl.tensor, side: tl.tensor) -> tuple:
    """For points at these offsets from the centre of an axis, the first tap's phase and the number of taps.

    Then come its weight, as a share of the peak, and the next tap's ratio to that. A phase is a place within one
    period of the mirrored axis.
    """
    point = offset + centre(side)
    first = tl.ceil(point - deviation * _CUT_OFF)
    count = (tl.floor(point + deviation * _CUT_OFF) - first).to(tl.int32) + 1
    period = 2 * (side - 1)
    phase = (first.to(tl.int32) % period + period) % period  # Triton's remainder keeps the dividend's sign
    distance = first - point
    spread = 2 * deviation * deviation
    return phase, count, tl.exp(-distance * distance / spread), tl.exp(-(2 * distance + 1) / spread)


@triton.jit
def _next_phase(phase: tl.tensor, side: tl.tensor) -> tl.tensor:
    return tl.where(phase + 1 < 2 * (side - 1), phase + 1, 0)


@triton.jit
def _mirrored(phase: tl.tensor, side: tl.tensor) -> tl.tensor:
    """The line of the frame that is seen at this phase."""
    return tl.minimum(phase, 2 * (side - 1) - phase)
