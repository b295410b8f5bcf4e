"""Check `interpolation_bound` against brute force from below and the paper's authors' logged values from above.

python benchmarks/published_bounds.py BOUNDS.csv MNIST_ROOT CIFAR10_ROOT
BOUNDS.csv has the columns dataset, transformation, low, high, anchors, steps, index, bound.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import tss_ray as tss
from tss_kernels import reference
from tss_ray.certificates.bounds.interpolation import anchor_values
from tss_ray.data import DataSpec, open_source
from tss_ray.models import InputForm
from tss_ray.transformations.domains import Range
from tss_ray.transformations.registry import BUILT_IN
from tss_ray.transformations.warp import Warp


def brute_force(image: torch.Tensor, transformation: Warp, span: Range, anchors: int) -> float:
    """Finds the furthest that a midpoint between anchors, or either side of a jump, lies from the anchors around it."""
    size = transformation.size(image)
    values = anchor_values(transformation, span, *size, anchors)
    edges = [end for piece in transformation.pieces(span, *size) for end in piece]
    probes = np.concatenate([(values[1:] + values[:-1]) / 2, edges])
    fixed, warped = (
        reference.warp(image.double().numpy(), transformation.poses(parameters, *size), transformation.is_rotation)
        for parameters in (values, probes)
    )
    right = np.searchsorted(values, probes).clip(1, anchors - 1)
    distances = [np.sqrt(((warped - fixed[side]) ** 2).sum(axis=(1, 2, 3))) for side in (right - 1, right)]
    return float(np.minimum(*distances).max())


def main(table: str, mnist: str, cifar: str) -> int:
    roots = {"mnist": mnist, "cifar10": cifar}
    sources = {name: open_source(DataSpec(source=name, root=Path(root))) for name, root in roots.items()}
    ratios = defaultdict(list)
    for row in csv.DictReader(Path(table).read_text().splitlines()):
        image = sources[row["dataset"]].read(int(row["index"]), InputForm())
        key = row["transformation"]
        span = (float(row["low"]), float(row["high"]))
        anchors = int(row["anchors"])
        bound = tss.interpolation_bound(image, {key: span}, anchors, int(row["steps"]))
        lower = brute_force(image, BUILT_IN[key], span, anchors)
        ratios[row["dataset"], key].append((bound / lower, bound / float(row["bound"])))
    for (dataset, key), pairs in ratios.items():
        above, below = np.array(pairs).T
        print(f"{dataset} {key}, {len(pairs)} images: {above.min():.2f}–{above.max():.2f} × brute force, ", end="")
        print(f"{below.min():.2f}–{below.max():.2f} × the authors' value")
    return int(not all(above >= 1 >= below for pairs in ratios.values() for above, below in pairs))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
