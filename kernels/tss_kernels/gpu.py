"""The kernels in Triton, for CUDA devices.

All arithmetic is float64, so one rounding allowance serves every device. No atomics are used, so results repeat
bit for bit. Real numbers arrive in tensors, because Triton narrows scalar arguments to float32.
"""

import torch
import triton
import triton.language as tl

from tss_kernels.geometry import BOX_PADDING

PIXELS = 128  # a program's pixels at a time: one a thread with Triton's default four warps
POINTS = 4  # points of a track that share one pass over the anchors
_PADDING = tl.constexpr(BOX_PADDING)


@triton.jit
def _offsets(pixel: tl.tensor, height: tl.tensor, width: tl.tensor, turning: tl.constexpr) -> tuple:
    """Offsets from the centre, and whether the pixel exists and, for a turn, lies in the disk."""
    twice_y, twice_x = 2 * (pixel // width) - height + 1, 2 * (pixel % width) - width + 1
    dy, dx = twice_y.to(tl.float64) * 0.5, twice_x.to(tl.float64) * 0.5
    kept = pixel < height * width
    if turning:
        radius = _centre(tl.minimum(height, width))
        kept = kept & (dy * dy + dx * dx < radius * radius)  # quarters, so exact
    return dy, dx, kept


@triton.jit
def _centre(size: tl.tensor) -> tl.tensor:
    return (size - 1).to(tl.float64) * 0.5


@triton.jit
def _shown(pose: tl.tensor, dy: tl.tensor, dx: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    return (tl.abs(dy) <= _centre(height) - tl.load(pose + 2)) & (tl.abs(dx) <= _centre(width) - tl.load(pose + 3))


@triton.jit
def _source(a: tl.tensor, b: tl.tensor, dy: tl.tensor, dx: tl.tensor, height: tl.tensor, width: tl.tensor) -> tuple:
    return _centre(height) + a * dy + b * dx, _centre(width) + a * dx - b * dy


@triton.jit
def _cell(coordinate: tl.tensor, size: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(coordinate, 0.0), (size - 2).to(tl.float64)).to(tl.int32)


@triton.jit
def _unit(value: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, 0.0), 1.0)


@triton.jit
def _corners(plane: tl.tensor, row: tl.tensor, column: tl.tensor, width: tl.tensor) -> tuple:
    """Cells are clamped to the image, so these loads need no mask."""
    top = plane + row * width + column
    return (
        tl.load(top).to(tl.float64),
        tl.load(top + 1).to(tl.float64),
        tl.load(top + width).to(tl.float64),
        tl.load(top + width + 1).to(tl.float64),
    )


@triton.jit
def _sample(plane: tl.tensor, y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor) -> tl.tensor:
    row, column = _cell(y, height), _cell(x, width)
    down, right = _unit(y - row), _unit(x - column)
    top_left, top_right, low_left, low_right = _corners(plane, row, column, width)
    top = (1 - right) * top_left + right * top_right
    return (1 - down) * top + down * ((1 - right) * low_left + right * low_right)


@triton.jit
def _posed(
    plane: tl.tensor, pose: tl.tensor, dy: tl.tensor, dx: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tensor:
    y, x = _source(tl.load(pose), tl.load(pose + 1), dy, dx, height, width)
    return tl.where(_shown(pose, dy, dx, height, width), _sample(plane, y, x, height, width), 0.0)


@triton.jit
def _track(
    pose: tl.tensor,
    half: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    turning: tl.constexpr,
) -> tuple:
    """The source point and its velocity mid-step, how far that velocity strays, and its box's reach."""
    y, x = _source(tl.load(pose), tl.load(pose + 1), dy, dx, height, width)
    if turning:
        speed_y, speed_x, veer = x - _centre(width), _centre(height) - y, tl.sqrt(dy * dy + dx * dx) * half
    else:
        speed_y, speed_x, veer = dy, dx, tl.zeros_like(dy)
    box_y = (tl.abs(speed_y) + veer * 0.5) * half + _PADDING
    box_x = (tl.abs(speed_x) + veer * 0.5) * half + _PADDING
    return y, x, speed_y, speed_x, veer, box_y, box_x


@triton.jit
def _part(middle: tl.tensor, reach: tl.tensor, side: tl.constexpr, size: tl.tensor) -> tuple:
    cell = _cell(middle + (2 * side - 1) * reach, size)
    start, end = _unit(middle - reach - cell), _unit(middle + reach - cell)
    return cell, (start + end) * 0.5, (end - start) * 0.5


@triton.jit
def warp_kernel(
    images: tl.tensor,
    poses: tl.tensor,
    out: tl.tensor,
    image_stride: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    turning: tl.constexpr,
    block: tl.constexpr,
) -> None:
    blocks = tl.cdiv(height * width, block)
    n = (tl.program_id(0) // blocks).to(tl.int64)
    pixel = tl.program_id(0) % blocks * block + tl.arange(0, block)
    dy, dx, kept = _offsets(pixel, height, width, turning)
    plane, target = images + n * image_stride, out + n * channels * height * width
    for _ in range(channels):
        value = tl.where(kept, _posed(plane, poses + 4 * n, dy, dx, height, width), 0.0)
        tl.store(target + pixel, value.to(out.dtype.element_ty), mask=pixel < height * width)
        plane += height * width
        target += height * width


@triton.jit
def noisy_kernel(
    image: tl.tensor,
    poses: tl.tensor,
    shifts: tl.tensor,
    sigma: tl.tensor,
    noise: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    turning: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """One thread a value of the channels-last noise, so that its loads and stores are contiguous."""
    values = height * width * channels
    blocks = tl.cdiv(values, block)
    n = (tl.program_id(0) // blocks).to(tl.int64)
    place = tl.program_id(0) % blocks * block + tl.arange(0, block)
    dy, dx, kept = _offsets(place // channels, height, width, turning)
    warped = _posed(image + place % channels * height * width, poses + 4 * n, dy, dx, height, width)
    target = noise + n * values + place
    drawn = tl.load(target, mask=place < values, other=0.0).to(tl.float64)
    noisy = tl.where(kept, warped + tl.load(shifts + n) + tl.load(sigma) * drawn, 0.0)
    tl.store(target, noisy.to(tl.float32), mask=place < values)


@triton.jit
def speed_kernel(
    image: tl.tensor,
    middles: tl.tensor,
    half_lengths: tl.tensor,
    out: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    turning: tl.constexpr,
    varying: tl.constexpr,
    block: tl.constexpr,
) -> None:
    step = tl.program_id(0)
    pose, half = middles + 4 * step, tl.load(half_lengths + step)
    squares = tl.zeros([block], tl.float64)
    for start in range(0, height * width, block):
        dy, dx, kept = _offsets(start + tl.arange(0, block), height, width, turning)
        kept = kept & _shown(pose, dy, dx, height, width)
        y, x, speed_y, speed_x, veer, box_y, box_x = _track(pose, half, dy, dx, height, width, turning)
        plane = image
        for _ in range(channels):
            low, high = tl.full([block], float("inf"), tl.float64), tl.full([block], float("-inf"), tl.float64)
            for side in tl.static_range(4):
                row, down, reach_y = _part(y, box_y, side // 2, height)
                column, right, reach_x = _part(x, box_x, side % 2, width)
                top_left, top_right, low_left, low_right = _corners(plane, row, column, width)
                twist = top_left - top_right - low_left + low_right
                slope_y, slope_x = low_left - top_left + twist * right, top_right - top_left + twist * down
                spread = (tl.abs(speed_y) + veer) * reach_x + (tl.abs(speed_x) + veer) * reach_y
                middle = speed_y * slope_y + speed_x * slope_x
                leeway = tl.abs(twist) * spread + veer * (tl.abs(slope_y) + tl.abs(slope_x))
                low, high = tl.minimum(low, middle - leeway), tl.maximum(high, middle + leeway)
            worst = high - low if varying else tl.maximum(high, -low)
            squares += tl.where(kept, worst * worst, 0.0)
            plane += height * width
    tl.store(out + step, tl.sqrt(tl.sum(squares)))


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
    turning: tl.constexpr,
    block: tl.constexpr,
    point_block: tl.constexpr,
) -> None:
    blocks = tl.cdiv(points, point_block)
    step = (tl.program_id(0) // blocks).to(tl.int64)
    point = tl.program_id(0) % blocks * point_block + tl.arange(0, point_block)
    place, real = 2 * step * points + point, point < points
    a = tl.load(tracks + place, mask=real, other=1.0)[:, None]
    b = tl.load(tracks + place + points, mask=real, other=0.0)[:, None]
    to_left, to_right = tl.zeros([point_block, block], tl.float64), tl.zeros([point_block, block], tl.float64)
    for start in range(0, height * width, block):
        dy, dx, kept = _offsets(start + tl.arange(0, block)[None, :], height, width, turning)
        shown = _shown(middles + 4 * step, dy, dx, height, width)
        y, x = _source(a, b, dy, dx, height, width)
        plane = image
        for _ in range(channels):
            value = tl.where(shown, _sample(plane, y, x, height, width), 0.0)
            left = tl.where(kept, value - _posed(plane, anchors + 8 * step, dy, dx, height, width), 0.0)
            right = tl.where(kept, value - _posed(plane, anchors + 8 * step + 4, dy, dx, height, width), 0.0)
            to_left += left * left
            to_right += right * right
            plane += height * width
    tl.store(out + place, tl.sum(to_left, axis=1), mask=real)
    tl.store(out + place + points, tl.sum(to_right, axis=1), mask=real)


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
    turning: tl.constexpr,
    block: tl.constexpr,
) -> None:
    step = tl.program_id(0)
    pose, half = middles + 4 * step, tl.load(half_lengths + step)
    total = tl.zeros([block], tl.float64)
    for start in range(0, height * width, block):
        dy, dx, kept = _offsets(start + tl.arange(0, block), height, width, turning)
        radius = tl.where(kept & _shown(pose, dy, dx, height, width), tl.sqrt(dy * dy + dx * dx), 0.0)
        y, x, _speed_y, _speed_x, _veer, box_y, box_x = _track(pose, half, dy, dx, height, width, turning)
        plane = image
        for _ in range(channels):
            left = _posed(plane, anchors + 8 * step, dy, dx, height, width)
            right = _posed(plane, anchors + 8 * step + 4, dy, dx, height, width)
            least, most = tl.minimum(tl.minimum(left, right), 0.0), tl.maximum(tl.maximum(left, right), 0.0)
            contrast = tl.zeros([block], tl.float64)
            for side in tl.static_range(4):
                row = _cell(y + (side // 2 * 2 - 1) * box_y, height)
                p, q, r, s = _corners(plane, row, _cell(x + (side % 2 * 2 - 1) * box_x, width), width)
                low = tl.minimum(tl.minimum(p, q), tl.minimum(r, s))
                high = tl.maximum(tl.maximum(p, q), tl.maximum(r, s))
                contrast = tl.maximum(contrast, high - low)
                least, most = tl.minimum(least, low), tl.maximum(most, high)
            total += radius * contrast * (most - least)
            plane += height * width
    tl.store(out + step, tl.sum(total))


def warp(images: torch.Tensor, poses: torch.Tensor, turning: bool) -> torch.Tensor:
    _, channels, height, width = images.shape
    out = images.new_empty((len(poses), channels, height, width))
    stride = channels * height * width if len(images) > 1 else 0
    programs = len(poses) * triton.cdiv(height * width, PIXELS)
    warp_kernel[(programs,)](images, poses, out, stride, channels, height, width, turning, PIXELS)
    return out


def noisy_warp(
    image: torch.Tensor, poses: torch.Tensor, shifts: torch.Tensor, noise: torch.Tensor, sigma: float, turning: bool
) -> torch.Tensor:
    programs = len(poses) * triton.cdiv(image.numel(), PIXELS)
    noisy_kernel[(programs,)](image, poses, shifts, shifts.new_full((1,), sigma), noise, *image.shape, turning, PIXELS)
    return noise


def path_speeds(
    image: torch.Tensor, middles: torch.Tensor, half_lengths: torch.Tensor, turning: bool, varying: bool
) -> torch.Tensor:
    out = torch.empty_like(half_lengths)
    speed_kernel[(len(out),)](image, middles, half_lengths, out, *image.shape, turning, varying, PIXELS)
    return out


def interpolation_errors(
    image: torch.Tensor,
    middles: torch.Tensor,
    half_lengths: torch.Tensor,
    tracks: torch.Tensor,
    anchors: torch.Tensor,
    turning: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    errors, sums = torch.empty_like(tracks), torch.empty_like(half_lengths)
    steps, _, points = tracks.shape
    programs = steps * triton.cdiv(points, POINTS)
    error_kernel[(programs,)](image, middles, tracks, anchors, errors, points, *image.shape, turning, PIXELS, POINTS)
    lipschitz_kernel[(steps,)](image, middles, half_lengths, anchors, sums, *image.shape, turning, PIXELS)
    return errors, sums
