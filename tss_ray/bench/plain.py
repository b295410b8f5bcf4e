"""The kernels as one would write them in torch alone, for rotation. They are baselines, and certify nothing."""

import itertools

import torch
from torch.nn import functional

from tss_kernels.geometry import Floats, Steps
from tss_ray.transformations.rotation import disk_mask


def warp(image: torch.Tensor, poses: Floats) -> torch.Tensor:
    """In float32, for a square image."""
    cos, sin = torch.from_numpy(poses[:, :2]).to(image).T
    turns = torch.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(turns, [len(poses), *image.shape], align_corners=True)
    frames = functional.grid_sample(image.expand(len(poses), -1, -1, -1), grid, align_corners=True)
    return frames * disk_mask(*image.shape[1:], image.device)


def noisy_warp(
    image: torch.Tensor, poses: Floats, shifts: torch.Tensor, noise: torch.Tensor, sigma: float
) -> torch.Tensor:
    noisy = torch.add(warp(image, poses) + shifts.float().view(-1, 1, 1, 1), noise, alpha=sigma)
    return (noisy * disk_mask(*image.shape[1:], image.device)).contiguous(memory_format=torch.channels_last)


def path_speeds(image: torch.Tensor, steps: Steps) -> torch.Tensor:
    """The same bound, in float64."""
    image, size = image.double(), image.shape[-1]
    centre = (size - 1) / 2
    dy, dx = (each - centre for each in disk_mask(size, size, image.device).nonzero().double().T)
    a, b = torch.from_numpy(steps.middles[:, :2]).to(image).T[..., None]
    half = torch.from_numpy(steps.half_lengths).to(image)[:, None]
    y, x, veer = a * dy + b * dx, a * dx - b * dy, dy.hypot(dx) * half

    def parts(middle: torch.Tensor, speed: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        reach, found = (speed.abs() + veer / 2) * half, []
        for cell in ((middle + side * reach).floor().clamp(0, size - 2) for side in (-1, 1)):
            start, end = ((middle + side * reach - cell).clamp(0, 1) for side in (-1, 1))
            found.append((cell.long(), (start + end) / 2, (end - start) / 2))
        return found

    worst = image.new_zeros(())
    for (row, down, reach_y), (column, right, reach_x) in itertools.product(parts(y + centre, x), parts(x + centre, y)):
        corner, beside, below, across = (image[:, row + i, column + j] for i in (0, 1) for j in (0, 1))
        twist = corner - beside - below + across
        slope_y, slope_x = below - corner + twist * right, beside - corner + twist * down
        spread = (x.abs() + veer) * reach_x + (y.abs() + veer) * reach_y
        bound = (x * slope_y - y * slope_x).abs() + twist.abs() * spread + veer * (slope_y.abs() + slope_x.abs())
        worst = worst.maximum(bound)
    return worst.square().sum(dim=(0, 2)).sqrt()


def interpolation_errors(image: torch.Tensor, steps: Steps, points: int) -> torch.Tensor:
    """[steps, 2, points]: squared distances to each step's two ends, without the Lipschitz term."""
    errors = []
    for track in steps.tracks(points):
        frames = warp(image, track.T)
        errors.append(torch.stack([(frames - frames[end]).square().sum(dim=(1, 2, 3)) for end in (0, -1)]))
    return torch.stack(errors)
