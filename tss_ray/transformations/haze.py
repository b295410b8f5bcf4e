"""Haze: each pixel moves the share t of the way to white."""

import torch

from tss_ray.transformations.base import per_image
from tss_ray.transformations.domains import Amount, Range
from tss_ray.transformations.link import Link, Net


class Haze(Link):
    key, domain, spellings = "haze", Amount(most=1), ("%",)

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return images + per_image(values, images) * (1 - images)

    def gain(self, allowed: Range, shape: tuple[int, ...]) -> float:
        return 1 - allowed[0]

    def net_speed(self, net: Net, low: float, high: float) -> float:
        return net.largest_norm(1 - net.images) + net.radius

    def limits(self, allowed: Range) -> str:
        return "Uneven or coloured haze is not covered."
