"""`interpolation_errors` in Triton: one kernel for the squared errors, and one for the Lipschitz sums."""

import torch
import triton
import triton.language as tl

from tss_kernels.shared.bilinear.gpu import (
    BLOCK,
    cell_of,
    centre_offsets,
    corners,
    is_visible,
    sample,
    source_motion,
    source_point,
    warped_pixels,
)

POINT_BLOCK = 4  # the points of a step that share one warp of the anchors


def interpolation_errors(
    image: torch.Tensor,
    middles: torch.Tensor,
    half_lengths: torch.Tensor,
    tracks: torch.Tensor,
    anchors: torch.Tensor,
    is_rotation: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Launch both kernels, and return [steps, 2, points] and [steps]."""
    steps, _, points = tracks.shape
    errors = torch.empty_like(tracks)
    sums = torch.empty_like(half_lengths)
    grid = (steps * triton.cdiv(points, POINT_BLOCK),)
    with torch.cuda.device_of(image):
        error_kernel[grid](
            image, middles, tracks, anchors, errors, points, *image.shape, is_rotation, BLOCK, POINT_BLOCK
        )
        lipschitz_kernel[(steps,)](image, middles, half_lengths, anchors, sums, *image.shape, is_rotation, BLOCK)
    return errors, sums


@triton.jit
def error_kernel(
    image: tl.tensor,
    middles: tl.tensor,
    tracks: tl.tensor,
    anchors: tl.tensor,
    out: tl.tensor,
    points: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    is_rotation: tl.constexpr,
    block: tl.constexpr,
    point_block: tl.constexpr,
) -> None:
    """One program for each step and block of points, which loops over the whole image."""
    blocks = tl.cdiv(points, point_block)
    step = (tl.program_id(0) // blocks).to(tl.int64)
    point = tl.program_id(0) % blocks * point_block + tl.arange(0, point_block)
    index = 2 * step * points + point
    in_step = point < points
    a = tl.load(tracks + index, mask=in_step, other=1.0)[:, None]
    b = tl.load(tracks + index + points, mask=in_step, other=0.0)[:, None]
    to_left = tl.zeros([point_block, block], tl.float64)
    to_right = tl.zeros([point_block, block], tl.float64)
    for start in range(0, height * width, block):
        dy, dx, kept = centre_offsets(start + tl.arange(0, block)[None, :], height, width, is_rotation)
        visible = is_visible(middles + 4 * step, dy, dx, height, width)
        y, x = source_point(a, b, dy, dx, height, width)
        plane = image
        for _ in range(channels):
            value = tl.where(visible, sample(plane, y, x, height, width), 0.0)
            left = tl.where(kept, value - warped_pixels(plane, anchors + 8 * step, dy, dx, height, width), 0.0)
            right = tl.where(kept, value - warped_pixels(plane, anchors + 8 * step + 4, dy, dx, height, width), 0.0)
            to_left += left * left
            to_right += right * right
            plane += height * width
    tl.store(out + index, tl.sum(to_left, axis=1), mask=in_step)
    tl.store(out + index + points, tl.sum(to_right, axis=1), mask=in_step)


@triton.jit
def lipschitz_kernel(
    image: tl.tensor,
    middles: tl.tensor,
    half_lengths: tl.tensor,
    anchors: tl.tensor,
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
    total = tl.zeros([block], tl.float64)
    for start in range(0, height * width, block):
        dy, dx, kept = centre_offsets(start + tl.arange(0, block), height, width, is_rotation)
        radius = tl.where(kept & is_visible(pose, dy, dx, height, width), tl.sqrt(dy * dy + dx * dx), 0.0)
        motion = source_motion(pose, half_length, dy, dx, height, width, is_rotation)
        y, x, _speed_y, _speed_x, _speed_error, box_y, box_x = motion
        plane = image
        for _ in range(channels):
            left = warped_pixels(plane, anchors + 8 * step, dy, dx, height, width)
            right = warped_pixels(plane, anchors + 8 * step + 4, dy, dx, height, width)
            least = tl.minimum(tl.minimum(left, right), 0.0)
            most = tl.maximum(tl.maximum(left, right), 0.0)
            contrast = tl.zeros([block], tl.float64)
            for corner in tl.static_range(4):
                row = cell_of(y + (corner // 2 * 2 - 1) * box_y, height)
                column = cell_of(x + (corner % 2 * 2 - 1) * box_x, width)
                p, q, r, s = corners(plane, row, column, width)
                low = tl.minimum(tl.minimum(p, q), tl.minimum(r, s))
                high = tl.maximum(tl.maximum(p, q), tl.maximum(r, s))
                contrast = tl.maximum(contrast, high - low)
                least, most = tl.minimum(least, low), tl.maximum(most, high)
            total += radius * contrast * (most - least)
            plane += height * width
    tl.store(out + step, tl.sum(total))
