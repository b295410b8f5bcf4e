"""The interpolation bound against a plain `grid_sample` version on one core, and the path length's tightness.

python benchmarks/geometry.py     (MNIST from $TSS_DATA, rotation ±50°)
"""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import tss_ray as tss
from tss_kernels.geometry import disk
from tss_ray.data import DataSpec, open_source
from tss_ray.models import InputForm
from tss_ray.threats import interpolation
from tss_ray.threats.rotation import Rotation

DEGREES, ANCHORS, STEPS = 50, 556, 1000


def plain_torch(image: torch.Tensor) -> float:
    """The same warps and distances, one interval a batch, in float32 and without the Lipschitz term."""
    mask, largest = torch.from_numpy(disk(*image.shape[1:])), 0.0
    edges = np.deg2rad(np.linspace(-DEGREES, DEGREES, ANCHORS))
    for index in range(ANCHORS - 1):
        angles = torch.linspace(edges[index], edges[index + 1], STEPS)
        cos, sin, zero = angles.cos(), angles.sin(), torch.zeros(STEPS)
        turns = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(-1, 2, 3)
        grid = torch.nn.functional.affine_grid(turns, [STEPS, *image.shape], align_corners=True)
        frames = torch.nn.functional.grid_sample(image.expand(STEPS, -1, -1, -1), grid, align_corners=True) * mask
        errors = torch.stack([(frames - frames[end]).square().sum(dim=(1, 2, 3)) for end in (0, -1)])
        largest = max(largest, float((errors[:, 1:] + errors[:, :-1]).amin(dim=0).max()) / 2)
    return math.sqrt(largest)


def seconds(work: Callable[[torch.Tensor], float], images: list[torch.Tensor]) -> float:
    times = []
    for image in images:
        started = time.process_time()
        work(image)
        times.append(time.process_time() - started)
    return statistics.median(times)


def true_length(image: torch.Tensor) -> float:
    angles = np.linspace(-DEGREES, DEGREES, 20_001)
    frames = tss.transform(image.double().expand(len(angles), -1, -1, -1), rotation=angles)
    return float(frames.diff(dim=0).flatten(1).norm(dim=1).sum())


def main() -> None:
    torch.set_num_threads(1)
    source = open_source(DataSpec(source="mnist").resolved(Path.cwd()))
    images = [source.read(index, InputForm()) for index in range(0, 400, 20)]
    ratios = [tss.path_length(image, {"rotation": DEGREES}) / true_length(image) for image in images]
    print(f"path length over true length, {len(images)} images: {min(ratios):.3f}–{max(ratios):.3f}")

    def fused(image: torch.Tensor) -> float:
        return interpolation.bound(image, Rotation(), (-DEGREES, DEGREES), ANCHORS, STEPS)  # past the cache

    fused(images[0])  # compiles
    ours, plain = seconds(fused, images[:3]), seconds(plain_torch, images[:3])
    print(f"interpolation bound: {ours:.2f} s; grid_sample: {plain:.1f} s; ratio {plain / ours:.0f}")


if __name__ == "__main__":
    main()
