"""Brightness: one number added to every pixel, padding too. Nothing is clipped."""

import torch

from tss_ray.threats.base import Borders, Transformation, per_image


class Brightness(Transformation):
    key = "brightness"

    def apply(self, images: torch.Tensor, values: torch.Tensor, borders: Borders) -> torch.Tensor:
        return images + per_image(values, images)
