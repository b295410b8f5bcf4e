"""What a transformation provides to stand anywhere in a chain under pixel noise (docs/camera-proofs.md)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from tss_ray.errors import InputError
from tss_ray.stats.lattice import Floats
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.path import Patch, patch_along


@dataclass(frozen=True)
class Net:
    """Every image that can reach a link is within `radius` of one of these, and within `sag` of a mixture of them."""

    images: torch.Tensor  # [N, C, H, W], in float64
    radius: float = 0
    sag: float = 0

    def largest_norm(self, values: torch.Tensor) -> float:
        """`values` has a row for each image."""
        return float(torch.linalg.vector_norm(values.flatten(1), dim=1).max())


class Link(Transformation):
    steps = 1  # of its range, in each of which `net_speed` is asked
    rounding = 1.0  # how far its float32 form errs, in units of `rounding_allowance`

    def gain(self, allowed: Any, shape: tuple[int, ...]) -> float:
        """For all allowed values, the most by which it multiplies the distance between two images."""
        raise NotImplementedError

    def must_lead(self, allowed: Any) -> bool:
        """True where it has no finite gain."""
        return False

    def net_speed(self, net: Net, low: float, high: float) -> float:
        """As `speed`, for every image that can reach it."""
        raise NotImplementedError

    def measure(self, net: Net, allowed: Any) -> Patch:
        knots = self.knots(allowed)
        speeds = [self.net_speed(net, *step) for step in pairwise(knots.tolist())]
        return patch_along(knots, np.array(speeds))

    def knots(self, allowed: Any) -> Floats:
        return np.linspace(allowed[0], allowed[1], self.steps + 1)

    def reach(self, allowed: Any, low: float, high: float) -> tuple[float, float]:
        return min(low, 0), max(high, 1)


def is_colour(images: torch.Tensor, key: str) -> bool:
    if images.shape[1] not in (1, 3):
        raise InputError(f"{key} needs images of 1 or 3 channels, not {images.shape[1]}")
    return images.shape[1] == 3
