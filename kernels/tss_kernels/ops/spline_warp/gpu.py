"""`spline_warp` in Triton."""

import torch
import triton
import triton.language as tl

from tss_kernels.shared.bilinear.gpu import BLOCK, apply_matrix, batch_stride, cell_of, centre, centre_offsets


def spline_warp(coefficients: torch.Tensor, matrices: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Launch the kernel, and return [matrices, C, H, W] in that type."""
    _, channels, height, width = coefficients.shape
    out = coefficients.new_empty((len(matrices), channels, height, width), dtype=dtype)
    grid = (len(matrices) * triton.cdiv(height * width, BLOCK),)
    with torch.cuda.device_of(coefficients):
        spline_kernel[grid](coefficients, matrices, out, batch_stride(coefficients), channels, height, width, BLOCK)
    return out


@triton.jit
def spline_kernel(
    coefficients: tl.tensor,
    matrices: tl.tensor,
    out: tl.tensor,
    image_stride: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    block: tl.constexpr,
) -> None:
    """One program for each matrix and block of output pixels."""
    size = height * width
    blocks = tl.cdiv(size, block)
    n = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = tl.program_id(0) % blocks * block + tl.arange(0, block)
    dy, dx, kept = centre_offsets(pixel, height, width, False)
    y, x = apply_matrix(matrices + 6 * n, dy, dx)
    rows, row_weights = _lines_and_weights(y, height)
    columns, column_weights = _lines_and_weights(x, width)
    plane = coefficients + n * image_stride
    target = out + n * channels * size
    for _ in range(channels):
        total = tl.zeros((block,), tl.float64)
        for down in tl.static_range(6):
            row = plane + rows[down] * width
            across = tl.zeros((block,), tl.float64)
            for right in tl.static_range(6):
                across += column_weights[right] * tl.load(row + columns[right])
            total += row_weights[down] * across
        tl.store(target + pixel, (total / (120 * 120)).to(out.dtype.element_ty), mask=kept)
        plane += size
        target += size


@triton.jit
def _lines_and_weights(offset: tl.tensor, size: tl.tensor) -> tuple:
    """For points at these offsets from the centre of an axis: the six lines around each, and 120 times their weights.

    The lines are in the image, so loads need no mask.
    """
    period = 4 * centre(size)
    coordinate = offset + centre(size)
    inside = tl.abs(coordinate - period * tl.floor(coordinate / period + 0.5))
    cell = cell_of(inside, size)
    near, middle, far = _b_spline(inside - cell)
    next_near, next_middle, next_far = _b_spline(cell + 1 - inside)
    lines = (
        _mirrored(cell - 2, size),
        _mirrored(cell - 1, size),
        cell,
        cell + 1,
        _mirrored(cell + 2, size),
        _mirrored(cell + 3, size),
    )
    return lines, (far, middle, near, next_near, next_middle, next_far)


@triton.jit
def _mirrored(index: tl.tensor, size: tl.tensor) -> tl.tensor:
    """`spline.mirrored`, for an index that is at most two beyond the line."""
    return tl.abs(size - 1 - tl.abs(size - 1 - tl.abs(index)))


@triton.jit
def _b_spline(t: tl.tensor) -> tuple:
    """120 times the quintic B-spline at t, t + 1 and t + 2, for t in [0, 1]."""
    near = 66 + t * t * (-60 + t * t * (30 - 10 * t))
    middle = 26 + t * (-50 + t * (20 + t * (20 + t * (-20 + 5 * t))))
    rest = 1 - t
    return near, middle, rest * rest * rest * rest * rest
