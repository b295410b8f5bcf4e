"""Each kernel against plain torch, on random pixels."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import tss_kernels
from tss_kernels.geometry import Steps, rotation_poses
from tss_ray.api import path_length
from tss_ray.bench import plain
from tss_ray.bench.figures import Figure, timed

SHAPES = ((1, 28, 28), (3, 32, 32), (3, 224, 224))
_SIGMA, _STEP_PIXELS = 0.12, 0.1

Pair = tuple[Callable[[], Any], Callable[[], Any]]


def pairs(image: torch.Tensor, count: int) -> dict[str, Pair]:
    """For each kernel: ours and the plain one, on `count` poses or steps."""
    poses, shifts = rotation_poses(np.linspace(-30, 30, count)), image.new_zeros(count, dtype=torch.float64)
    noise = torch.randn(count, *image.shape, generator=torch.Generator().manual_seed(0))
    noise = noise.permute(0, 2, 3, 1).contiguous().to(image.device).permute(0, 3, 1, 2)
    times = 0.3 + np.arange(count + 1) * _STEP_PIXELS / (image.shape[-1] / 2)
    steps = Steps(True, times[:-1], times[1:], np.zeros((count, 2)))
    few, ends = steps[:2], rotation_poses(np.rad2deg(times[[0, 1, 1, 2]])).reshape(2, 2, 4)
    return {
        "warp": (lambda: tss_kernels.warp(image[None], poses, True), lambda: plain.warp(image, poses)),
        "warp, noise and mask": (
            lambda: tss_kernels.noisy_warp(image, poses, shifts, noise, _SIGMA, True),
            lambda: plain.noisy_warp(image, poses, shifts, noise, _SIGMA),
        ),
        "path speed": (lambda: tss_kernels.path_speeds(image, steps), lambda: plain.path_speeds(image, steps)),
        "interpolation error": (
            lambda: tss_kernels.interpolation_errors(image, few, ends, count)[0],
            lambda: plain.interpolation_errors(image, few, count),
        ),
    }


def measure(device: torch.device, repeats: int) -> Iterator[Figure]:
    images = [torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device) for shape in SHAPES]
    for image in images:
        size = "×".join(map(str, image.shape))
        count = min(max(2 ** (22 if device.type == "cpu" else 26) // image.numel(), 2), 1000)
        for name, pair in pairs(image, count).items():
            ours, theirs = np.array([[timed(work, device)[0] for work in pair] for _ in range(repeats + 1)])[1:].T
            yield Figure(f"{name}, {size}, {count} at once", "s", ours.tolist(), "plain torch", theirs.tolist())
    seconds = [timed(lambda: path_length(images[-1], {"rotation": 30}), device)[0] for _ in range(repeats)]
    yield Figure(f"path length, {size}, ±30°", "s", seconds)
