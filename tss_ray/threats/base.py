"""What every transformation provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch

from tss_kernels import sent, warp
from tss_kernels.geometry import Floats, Steps, fastest_source
from tss_ray.errors import InputError

Range = tuple[float, float]
Points = dict[str, Floats]  # attack parameters by threat key, one entry a point


@dataclass(frozen=True)
class Borders:
    """How the transformations that look past the image's edge treat it."""

    padding: str = "wrap"
    periodic_blur: bool = False


class Transformation(ABC):
    key: str
    identity: float | tuple[float, float] = 0.0

    @abstractmethod
    def apply(self, images: torch.Tensor, values: torch.Tensor, borders: Borders) -> torch.Tensor:
        """[N, C, H, W] from N float64 values and N images, or one. Never writes to `images`."""

    def from_noise(self, draws: torch.Tensor) -> torch.Tensor:
        """The values that draws of this key's noise stand for."""
        return draws


@dataclass(frozen=True)
class Piece:
    """A closed range of a geometric parameter on which the warp is continuous."""

    low: float
    high: float


class Geometric(Transformation):
    """An interpolating warp. It does not compose, so it is smoothed by pixel noise."""

    turning: bool

    @abstractmethod
    def poses(self, values: Floats, height: int, width: int) -> Floats: ...

    @abstractmethod
    def time(self, values: Floats) -> Floats:
        """The monotone change of parameter in which source points move at a steady speed."""

    @abstractmethod
    def value(self, times: Floats) -> Floats:
        """The inverse of `time`."""

    def pieces(self, span: Range, height: int, width: int) -> list[Piece]:
        """Ascending pieces that hold every float in the span."""
        return [Piece(*span)]

    def apply(self, images: torch.Tensor, values: torch.Tensor, borders: Borders) -> torch.Tensor:
        height, width = self.size(images)
        return warp(images, self.poses(values.cpu().numpy(), height, width), self.turning)

    def size(self, images: torch.Tensor) -> tuple[int, int]:
        height, width = images.shape[-2:]
        if min(height, width) < 2:
            raise InputError(f"{self.key} needs an image of at least 2 × 2 pixels, not {height} × {width}")
        return height, width

    def steps(self, piece: Piece, height: int, width: int, pixels: float, least: int) -> Steps:
        """At least `least` equal steps across a piece, in which no source point moves further than `pixels`."""
        start, end = self.time(np.array([piece.low, piece.high]))
        hidden = self.poses(np.array([piece.low]), height, width)[:, 2:]
        count = max(
            int(np.ceil(abs(end - start) * fastest_source(height, width, self.turning, hidden)[0] / pixels)), least
        )
        times = np.linspace(start, end, count + 1)
        return Steps(self.turning, times[:-1], times[1:], np.repeat(hidden, count, axis=0))


def per_image(values: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
    return sent(values.to(images.dtype), images.device).view(-1, 1, 1, 1)
