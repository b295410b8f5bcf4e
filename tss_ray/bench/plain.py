"""The kernels in torch alone, with the warps for rotation only. They are baselines, and certify nothing."""

import itertools
import math

import torch
from torch.nn import functional

from tss_kernels.geometry import Floats, Steps
from tss_kernels.ops.gaussian_view import CUT_OFF
from tss_ray.transformations.rotation import disk_mask

_PIXELS_AT_ONCE = 1024  # of a view, so that their squares of the frame stay in the cache


def warp(image: torch.Tensor, poses: Floats) -> torch.Tensor:
    """Rotates a square image, in float32."""
    cos, sin = torch.from_numpy(poses[:, :2]).to(image).T
    matrices = torch.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, [len(poses), *image.shape], align_corners=True)
    frames = functional.grid_sample(image.expand(len(poses), -1, -1, -1), grid, align_corners=True)
    return frames * disk_mask(*image.shape[1:], image.device)


def noisy_warp(
    image: torch.Tensor, poses: Floats, shifts: torch.Tensor, noise: torch.Tensor, sigma: float
) -> torch.Tensor:
    noisy = torch.add(warp(image, poses) + shifts.float().view(-1, 1, 1, 1), noise, alpha=sigma)
    return (noisy * disk_mask(*image.shape[1:], image.device)).contiguous(memory_format=torch.channels_last)


def gaussian_view(frame: torch.Tensor, matrices: Floats, deviation: float, size: tuple[int, int]) -> torch.Tensor:
    """Weighs the square of the frame around each pixel of each view. The views must stay inside the frame."""
    reach = math.ceil(CUT_OFF * deviation)
    squares = frame.unfold(1, 2 * reach, 1).unfold(2, 2 * reach, 1)
    axes = [torch.arange(side, dtype=torch.float64, device=frame.device) - (side - 1) / 2 for side in size]
    maps = torch.from_numpy(matrices).to(frame.device)
    centre = (maps.new_tensor(frame.shape[1:]) - 1) / 2
    points = torch.cartesian_prod(*axes) @ maps[:, :, :2].mT + maps[:, None, :, 2] + centre
    taps = torch.arange(2 * reach, device=frame.device)
    pixels = []
    for part in points.flatten(0, 1).split(_PIXELS_AT_ONCE if frame.is_cpu else 64 * _PIXELS_AT_ONCE):
        corners = part.floor().long() - reach + 1
        distances = ((corners - part).float()[:, :, None] + taps) / deviation
        weights = (-(distances**2) / 2).exp() * (distances.abs() <= CUT_OFF) / (deviation * math.sqrt(2 * math.pi))
        around = squares[:, corners[:, 0], corners[:, 1]]
        pixels.append(torch.einsum("cpyx,py,px->cp", around, weights[:, 0], weights[:, 1]))
    return torch.cat(pixels, dim=1).view(len(frame), len(matrices), *size).transpose(0, 1)


def path_speeds(image: torch.Tensor, steps: Steps) -> torch.Tensor:
    """Computes the bound of `tss_kernels.path_speeds`, in float64. Arrays are [steps, pixels inside the disk]."""
    image = image.double()
    size = image.shape[-1]
    centre = (size - 1) / 2
    dy, dx = disk_mask(size, size, image.device).nonzero().double().T - centre
    cos, sin = torch.from_numpy(steps.middles[:, :2]).to(image).T[..., None]
    half_step = torch.from_numpy(steps.half_lengths).to(image)[:, None]
    # Where each pixel reads from in the middle of a step. That place moves with the velocity (x, −y).
    y = cos * dy + sin * dx
    x = cos * dx - sin * dy
    velocity_change = dy.hypot(dx) * half_step  # at most, within the step

    def cells(middle: torch.Tensor, speed: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Returns the two cells that a step may visit on one axis, with the middle and radius of its stay in each."""
        reach = (speed.abs() + velocity_change / 2) * half_step
        low = middle - reach
        high = middle + reach
        visits = []
        for edge in (low, high):
            cell = edge.floor().clamp(0, size - 2)
            start = (low - cell).clamp(0, 1)
            end = (high - cell).clamp(0, 1)
            visits.append((cell.long(), (start + end) / 2, (end - start) / 2))
        return visits

    worst = image.new_zeros(())
    visits = itertools.product(cells(y + centre, x), cells(x + centre, y))
    for (row, down, radius_y), (column, right, radius_x) in visits:
        top_left = image[:, row, column]
        top_right = image[:, row, column + 1]
        bottom_left = image[:, row + 1, column]
        bottom_right = image[:, row + 1, column + 1]
        mixed_derivative = top_left - top_right - bottom_left + bottom_right
        slope_y = bottom_left - top_left + mixed_derivative * right
        slope_x = top_right - top_left + mixed_derivative * down
        spread = (x.abs() + velocity_change) * radius_x + (y.abs() + velocity_change) * radius_y
        at_the_middle = (x * slope_y - y * slope_x).abs()
        bound = at_the_middle + mixed_derivative.abs() * spread + velocity_change * (slope_y.abs() + slope_x.abs())
        worst = worst.maximum(bound)
    return worst.square().sum(dim=(0, 2)).sqrt()


def interpolation_errors(image: torch.Tensor, steps: Steps, points: int) -> torch.Tensor:
    """Returns [steps, 2, points]: the squared distances to each step's two ends, without the Lipschitz term."""
    errors = []
    for track in steps.tracks(points):
        frames = warp(image, track.T)
        errors.append(torch.stack([(frames - frames[end]).square().sum(dim=(1, 2, 3)) for end in (0, -1)]))
    return torch.stack(errors)
