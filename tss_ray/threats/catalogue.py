"""Every transformation, in the order in which they apply."""

from collections.abc import Mapping

import torch

from tss_kernels.geometry import Floats
from tss_ray.threats.base import Borders, Transformation
from tss_ray.threats.blur import Blur
from tss_ray.threats.brightness import Brightness
from tss_ray.threats.contrast import Contrast
from tss_ray.threats.perturbation import Perturbation
from tss_ray.threats.rotation import Rotation
from tss_ray.threats.scaling import Scaling
from tss_ray.threats.translation import Translation

TRANSFORMATIONS: dict[str, Transformation] = {
    each.key: each for each in (Rotation(), Scaling(), Blur(), Translation(), Brightness(), Contrast(), Perturbation())
}


def apply_all(images: torch.Tensor, points: Mapping[str, Floats | torch.Tensor], borders: Borders) -> torch.Tensor:
    for key, transformation in TRANSFORMATIONS.items():
        if key in points:
            images = transformation.apply(images, torch.as_tensor(points[key]), borders)
    return images
