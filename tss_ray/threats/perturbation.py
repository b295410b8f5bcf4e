"""An ℓ₂ attack: any change to the pixels, added after every other transformation."""

import torch

from tss_ray.threats.base import Borders, Transformation, per_image


class Perturbation(Transformation):
    key = "l2"

    def apply(self, images: torch.Tensor, values: torch.Tensor, borders: Borders) -> torch.Tensor:
        """A value is a whole [C, H, W] change, or one number for every pixel (0 is no change)."""
        return images + (per_image(values, images) if values.ndim == 1 else values.to(images.dtype).to(images.device))
