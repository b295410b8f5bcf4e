"""What rotation and scaling share: an interpolating warp, whose speed a kernel bounds."""

import math
from abc import abstractmethod

import numpy as np
import torch

from tss_kernels import path_speeds, warp
from tss_kernels.geometry import Floats, Steps, fastest_source
from tss_ray.errors import InputError
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.domains import Range
from tss_ray.transformations.path import Arc, distances_along

_LEAST_STEPS = 100
# Pixels. Shorter steps tighten the bound, which saves more votes than it costs on small images.
_STEP, _SHORT_STEP, _SMALL_IMAGE = 0.1, 0.03, 64 * 64


class Warp(Transformation):
    turning: bool

    @abstractmethod
    def poses(self, values: Floats, height: int, width: int) -> Floats: ...

    @abstractmethod
    def time(self, values: Floats) -> Floats:
        """The monotone change of parameter in which source points move at a steady speed."""

    @abstractmethod
    def value(self, times: Floats) -> Floats:
        """The inverse of `time`."""

    def pieces(self, span: Range, height: int, width: int) -> list[Range]:
        """Ascending closed ranges that hold every float in the span, and on each of which the warp is continuous."""
        return [span]

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return warp(images, self.poses(values.cpu().numpy(), *self.size(images)), self.turning)

    def reach(self, allowed: Range, low: float, high: float) -> Range:
        return min(low, 0), high

    def size(self, images: torch.Tensor) -> tuple[int, int]:
        height, width = images.shape[-2:]
        if min(height, width) < 2:
            raise InputError(f"{self.key} needs an image of at least 2 × 2 pixels, not {height} × {width}")
        return height, width

    def arcs(self, image: torch.Tensor, span: Range) -> list[Arc]:
        size = self.size(image)
        pieces = self.pieces(span, *size)
        parts = [self._steps(piece, *size, math.ceil(_LEAST_STEPS / len(pieces))) for piece in pieces]
        speeds = np.split(path_speeds(image, Steps.joined(parts)), np.cumsum(list(map(len, parts)))[:-1])
        knots = [np.append(steps.starts, steps.ends[-1]) for steps in parts]
        return [
            Arc(piece, times, distances_along(times, own), self.value, peak=1)
            for piece, times, own in zip(pieces, knots, speeds, strict=True)
        ]

    def _steps(self, piece: Range, height: int, width: int, least: int) -> Steps:
        """At least `least` equal steps across a piece, in which no source point moves far."""
        start, end = self.time(np.array(piece))
        hidden = self.poses(np.array(piece[:1]), height, width)[:, 2:]
        moved = abs(end - start) * fastest_source(height, width, self.turning, hidden)[0]
        count = max(math.ceil(moved / (_SHORT_STEP if height * width <= _SMALL_IMAGE else _STEP)), least)
        times = np.linspace(start, end, count + 1)
        return Steps(self.turning, times[:-1], times[1:], np.repeat(hidden, count, axis=0))
