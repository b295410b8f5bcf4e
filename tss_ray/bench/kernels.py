"""Each kernel against plain torch, on random pixels."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import tss_kernels
from tss_kernels import affine
from tss_kernels.geometry import Steps, rotation_poses
from tss_ray.api import path_length
from tss_ray.bench import plain
from tss_ray.bench.figures import Figure, timed
from tss_ray.smoothers.camera import DEFAULT_BLUR

SHAPES = ((1, 28, 28), (3, 32, 32), (3, 224, 224))
_SIGMA = 0.12
_STEP_PIXELS = 0.1  # how far a step moves the image's edge
_MAX_COUNT = 1000
_FRAME_MULTIPLE = 4  # of the view, on each side
_VIEW_SHARE = 0.7  # of the frame's side
_VIEW_DEGREES = 5

Pair = tuple[Callable[[], Any], Callable[[], Any]]


def pairs(image: torch.Tensor, count: int) -> dict[str, Pair]:
    """Returns, for each kernel, a call of it and a call of its plain version, on `count` poses or steps."""
    poses = rotation_poses(np.linspace(-30, 30, count))
    shifts = image.new_zeros(count, dtype=torch.float64)
    noise = torch.randn(count, *image.shape, generator=torch.Generator().manual_seed(0))
    noise = noise.permute(0, 2, 3, 1).contiguous().to(image.device).permute(0, 3, 1, 2)  # channels last
    times = 0.3 + np.arange(count + 1) * _STEP_PIXELS / (image.shape[-1] / 2)
    steps = Steps(True, times[:-1], times[1:], np.zeros((count, 2)))
    two_steps = steps[:2]
    their_ends = rotation_poses(np.rad2deg(times[[0, 1, 1, 2]])).reshape(2, 2, 4)
    return {
        "warp": (lambda: tss_kernels.warp(image[None], poses, True), lambda: plain.warp(image, poses)),
        "warp, noise and mask": (
            lambda: tss_kernels.noisy_warp(image, poses, shifts, noise, _SIGMA, True),
            lambda: plain.noisy_warp(image, poses, shifts, noise, _SIGMA),
        ),
        "path speed": (lambda: tss_kernels.path_speeds(image, steps), lambda: plain.path_speeds(image, steps)),
        "interpolation error": (
            lambda: tss_kernels.interpolation_errors(image, two_steps, their_ends, count)[0],
            lambda: plain.interpolation_errors(image, two_steps, count),
        ),
    }


def view_pair(frame: torch.Tensor, size: tuple[int, int], count: int) -> Pair:
    """Returns a call of the camera classifier's kernel and one of its plain version, on `count` views of a frame."""
    scale = _VIEW_SHARE * frame.shape[-1] / size[-1]
    angles = np.linspace(-_VIEW_DEGREES, _VIEW_DEGREES, count)
    matrices = affine.matrices({"scaling": np.full(count, 1 / scale), "rotation": angles})
    deviation = DEFAULT_BLUR * scale
    sources = np.zeros(count, dtype=np.int64)
    return (
        lambda: tss_kernels.gaussian_view(frame[None], sources, matrices, np.full(count, deviation), size),
        lambda: plain.gaussian_view(frame, matrices, deviation, size),
    )


def measure(device: torch.device, repeats: int) -> Iterator[Figure]:
    images = [torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device) for shape in SHAPES]
    values_at_once = 2**22 if device.type == "cpu" else 2**26
    for image in images:
        count = min(max(values_at_once // image.numel(), 2), _MAX_COUNT)
        for name, pair in pairs(image, count).items():
            kernel_times, plain_times = _time_in_turns(pair, device, repeats)
            yield Figure(f"{name}, {_size_of(image)}, {count} at once", "s", kernel_times, "plain torch", plain_times)
        yield _view_figure(image, count // _FRAME_MULTIPLE**2 + 1, repeats)
    largest = images[-1]
    seconds = [timed(lambda: path_length(largest, {"rotation": 30}), device)[0] for _ in range(repeats)]
    yield Figure(f"path length, {_size_of(largest)}, ±30°", "s", seconds)


def _view_figure(image: torch.Tensor, count: int, repeats: int) -> Figure:
    """Times views of the image's size, of a frame that is tiled with it."""
    _, height, width = image.shape
    frame = image.repeat(1, _FRAME_MULTIPLE, _FRAME_MULTIPLE)
    kernel_times, plain_times = _time_in_turns(view_pair(frame, (height, width), count), image.device, repeats)
    return Figure(f"camera view, {_size_of(image)}, {count} at once", "s", kernel_times, "plain torch", plain_times)


def _time_in_turns(pair: Pair, device: torch.device, repeats: int) -> tuple[list[float], list[float]]:
    kernel, plain_version = pair
    kernel_times = []
    plain_times = []
    for _ in range(repeats + 1):
        kernel_times.append(timed(kernel, device)[0])
        plain_times.append(timed(plain_version, device)[0])
    return kernel_times[1:], plain_times[1:]  # the first turn warms up


def _size_of(image: torch.Tensor) -> str:
    return "×".join(map(str, image.shape))
