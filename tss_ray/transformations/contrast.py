"""Contrast: every pixel times one factor, after brightness. Its noise is Gaussian in the factor's logarithm."""

import numpy as np
import torch

from tss_ray.transformations.base import per_image
from tss_ray.transformations.domains import Factor, Range
from tss_ray.transformations.link import Link, Net


class Contrast(Link):
    key, domain = "contrast", Factor()
    composes = True
    largest_noise = 5

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return images * per_image(values, images)

    def gain(self, allowed: Range, shape: tuple[int, ...]) -> float:
        return allowed[1]

    def net_speed(self, net: Net, low: float, high: float) -> float:
        return net.largest_norm(net.images) + net.radius

    def reach(self, allowed: Range, low: float, high: float) -> Range:
        ends = np.outer([low, high], allowed)
        return float(ends.min()), float(ends.max())

    def limits(self, allowed: Range) -> str:
        return "Contrast scales pixels about black, not about their mean."
