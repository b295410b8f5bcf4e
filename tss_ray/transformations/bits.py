"""Rounding to the nearest of 2^bits levels in [0, 1]. It comes last, and is covered as a ball."""

import math

import torch

from tss_ray.transformations.base import per_image
from tss_ray.transformations.compound_domains import Switch
from tss_ray.transformations.domains import Range
from tss_ray.transformations.link import Link, Net
from tss_ray.transformations.path import Patch, patch_at


class Bits(Link):
    key, domain = "bits", Switch(16, "a whole number from 1 to 16", optional=True)

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        pixels = images.double()
        steps = 2 ** per_image(values, pixels) - 1
        return torch.where(steps > 0, (pixels * steps).round() / steps.clamp(min=1), pixels).to(images.dtype)

    def gain(self, allowed: int, shape: tuple[int, ...]) -> float:
        """Votes are taken on images that are not rounded."""
        return 1.0

    def measure(self, net: Net, allowed: int) -> Patch:
        return patch_at(self.domain.identity, jump=math.sqrt(net.images[0].numel()) * _half_step(allowed))

    def reach(self, allowed: int, low: float, high: float) -> Range:
        return low - _half_step(allowed), high + _half_step(allowed)

    def in_words(self, allowed: int) -> str:
        return f"rounded to {allowed} bits or not"

    def limits(self, allowed: int) -> str:
        return "Truncation and lossy compression are not covered."


def _half_step(bits: int) -> float:
    return 0.5 / (2**bits - 1)
