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
from tss_kernels.geometry import Steps
from tss_ray.bench import plain
from tss_ray.certificates.bounds import interpolation
from tss_ray.data import DataSpec, open_source
from tss_ray.models import InputForm
from tss_ray.transformations.rotation import Rotation

DEGREES = 50
ANCHORS = 556
STEPS = 1000


def plain_torch(image: torch.Tensor) -> float:
    """Computes the same warps and distances, one interval at a time, in float32 and without the Lipschitz term."""
    edges = np.deg2rad(np.linspace(-DEGREES, DEGREES, ANCHORS))
    errors = plain.interpolation_errors(image, Steps(True, edges[:-1], edges[1:], np.zeros((ANCHORS - 1, 2))), STEPS)
    return math.sqrt((errors[..., 1:] + errors[..., :-1]).amin(dim=1).max() / 2)


def median_seconds(work: Callable[[torch.Tensor], float], images: list[torch.Tensor]) -> float:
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
    fused_time = median_seconds(fused, images[:3])
    plain_time = median_seconds(plain_torch, images[:3])
    ratio = plain_time / fused_time
    print(f"interpolation bound: {fused_time:.2f} s; grid_sample: {plain_time:.1f} s; ratio {ratio:.0f}")


if __name__ == "__main__":
    main()
