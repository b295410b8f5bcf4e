"""Brightness: one number added to every pixel, padding too. Nothing is clipped."""

import torch

from tss_ray.transformations.base import Transformation, per_image
from tss_ray.transformations.domains import Interval, Range


class Brightness(Transformation):
    key, domain, spellings = "brightness", Interval(-10, 10), ("%",)
    composes = adds_a_constant = True

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return images + per_image(values, images)

    def reach(self, allowed: Range, low: float, high: float) -> Range:
        return low + allowed[0], high + allowed[1]
