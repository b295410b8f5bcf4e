"""Gamma: every pixel to one power. It is torchvision's `adjust_gamma`."""

import math

import torch

from tss_ray.transformations.base import per_image
from tss_ray.transformations.domains import Factor, Range
from tss_ray.transformations.link import Link, Net


class Gamma(Link):
    key, domain = "gamma", Factor()
    steps = 128

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        pixels = images.double().clamp(0, 1)
        return (pixels ** per_image(values, pixels)).to(images.dtype)

    def gain(self, allowed: Range, shape: tuple[int, ...]) -> float:
        return math.inf if self.must_lead(allowed) else allowed[1]

    def must_lead(self, allowed: Range) -> bool:
        """A root is infinitely steep at black."""
        return allowed[0] < 1

    def net_speed(self, net: Net, low: float, high: float) -> float:
        """|x^γ ln x| falls as γ grows, and is at most 1 / (eγ)."""
        if net.radius:
            return math.sqrt(net.images[0].numel()) / (math.e * low)
        pixels = net.images.clamp(0, 1)
        return net.largest_norm(torch.xlogy(pixels**low, pixels))

    def limits(self, allowed: Range) -> str:
        return "Gamma after a warp or a blur is not covered."
