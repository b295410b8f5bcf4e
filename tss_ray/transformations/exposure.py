"""Exposure: every pixel times one factor, clipped to [0, 1]. It is torchvision's `adjust_brightness`."""

import torch

from tss_ray.transformations.base import per_image
from tss_ray.transformations.domains import Factor, Range
from tss_ray.transformations.link import Link, Net


class Exposure(Link):
    key, domain, label = "exposure", Factor(least=0), "exposure factor"
    steps = 16

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return (images * per_image(values, images)).clamp(0, 1)

    def gain(self, allowed: Range, shape: tuple[int, ...]) -> float:
        return allowed[1]

    def net_speed(self, net: Net, low: float, high: float) -> float:
        """A pixel that stays clipped does not move."""
        return net.largest_norm(net.images * (low * (net.images - net.radius) <= 1)) + net.radius

    def limits(self, allowed: Range) -> str:
        return "Exposure in linear light and sensor noise are not covered."
