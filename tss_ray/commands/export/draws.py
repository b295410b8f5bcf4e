"""The random numbers that an export hands to `Smoother.add_noise`."""

import math

import torch

from tss_ray.threats.noise import Draws


class GivenDraws(Draws):
    """Makes every distribution from one vector of standard normal numbers, which each format draws in its own way.

    Without that vector it returns zeros, and only counts how many numbers are `used`.
    """

    def __init__(self, normals: torch.Tensor | None) -> None:
        self._normals = normals
        self.used = 0

    def pixels(self, *shape: int) -> torch.Tensor:
        start = self.used
        self.used += math.prod(shape)
        if self._normals is None:
            return torch.zeros(shape)
        return self._normals[start : self.used].view(shape)

    def normal(self, *shape: int) -> torch.Tensor:
        return self.pixels(*shape).double()

    def uniform(self, *shape: int) -> torch.Tensor:
        normal_cdf = (1 + torch.erf(self.pixels(*shape) / math.sqrt(2))) / 2
        return normal_cdf.clamp(0.0, 1 - 2**-24).double()  # the largest float32 below 1
