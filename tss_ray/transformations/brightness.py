"""Brightness: one number added to every pixel, padding too. Nothing is clipped."""

import math

import torch

from tss_ray.transformations.base import per_image
from tss_ray.transformations.domains import Interval, Range
from tss_ray.transformations.link import Link, Net


class Brightness(Link):
    key, domain, spellings = "brightness", Interval(-10, 10), ("%",)
    composes = True

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return images + per_image(values, images)

    def gain(self, allowed: Range, shape: tuple[int, ...]) -> float:
        return 1.0

    def net_speed(self, net: Net, low: float, high: float) -> float:
        return math.sqrt(net.images[0].numel())

    def reach(self, allowed: Range, low: float, high: float) -> Range:
        return low + allowed[0], high + allowed[1]
