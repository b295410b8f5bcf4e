"""Contrast: every pixel times one factor, after brightness. Its noise is Gaussian in the factor's logarithm."""

import torch

from tss_ray.threats.base import Borders, Transformation, per_image


class Contrast(Transformation):
    key = "contrast"
    identity = 1.0

    def apply(self, images: torch.Tensor, values: torch.Tensor, borders: Borders) -> torch.Tensor:
        return images * per_image(values, images)

    def from_noise(self, draws: torch.Tensor) -> torch.Tensor:
        return draws.exp()
