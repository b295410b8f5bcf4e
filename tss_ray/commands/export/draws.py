"""The random numbers that an export hands to `Smoother.add_noise`."""

import math

import torch

from tss_ray.threats.noise import Draws


class GivenDraws(Draws):
    """Every law, from one vector of standard normal numbers, which each format makes in its own way."""

    def __init__(self, normals: torch.Tensor | None) -> None:
        """None only counts what is used."""
        self._normals, self.used = normals, 0

    def pixels(self, *shape: int) -> torch.Tensor:
        start, self.used = self.used, self.used + math.prod(shape)
        return torch.zeros(shape) if self._normals is None else self._normals[start : self.used].view(shape)

    def normal(self, *shape: int) -> torch.Tensor:
        return self.pixels(*shape).double()

    def uniform(self, *shape: int) -> torch.Tensor:
        return ((1 + torch.erf(self.pixels(*shape) / math.sqrt(2))) / 2).clamp(0.0, 1 - 2**-24).double()
