"""What rotation and scaling share: an interpolating warp, whose speed a kernel bounds."""

import math
from abc import abstractmethod

import numpy as np
import torch

from tss_kernels import path_speeds, warp
from tss_kernels.geometry import Floats, Steps, max_source_speed
from tss_ray.errors import InputError
from tss_ray.transformations.affine import AffinePart, sag_speeds, warp_gain
from tss_ray.transformations.base import Borders, Transformation
from tss_ray.transformations.domains import Range
from tss_ray.transformations.link import Link, Net
from tss_ray.transformations.path import Arc, Patch, distances_along

_LEAST_STEPS = 100
_PACE_MARGIN = 2  # within a step, the parameter moves at under twice its mean pace
# Pixels. Shorter steps tighten the bound, which saves more votes than it costs on small images.
_STEP, _SHORT_STEP, _SMALL_IMAGE = 0.1, 0.03, 64 * 64


class Warp(Link):
    is_rotation: bool

    def within(self, borders: Borders) -> Transformation:
        if not borders.affine:
            return self
        part = AffinePart()
        part.key, part.domain, part.unit, part.label = self.key, self.domain, self.unit, self.label
        return part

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
        return warp(images, self.poses(values.cpu().numpy(), *self.size(images)), self.is_rotation)

    def reach(self, allowed: Range, low: float, high: float) -> Range:
        return min(low, 0), max(high, 0)

    def size(self, images: torch.Tensor) -> tuple[int, int]:
        height, width = images.shape[-2:]
        if min(height, width) < 2:
            raise InputError(f"{self.key} needs an image of at least 2 × 2 pixels, not {height} × {width}")
        return height, width

    def gain(self, allowed: Range, shape: tuple[int, ...]) -> float:
        """Where it is not black, it is the affine warp."""
        return warp_gain(((self.key, allowed),))

    def arcs(self, image: torch.Tensor, span: Range) -> list[Arc]:
        return self.measure(Net(image[None]), span).axes[0]

    def measure(self, net: Net, allowed: Range) -> Patch:
        size, arcs = self.size(net.images), []
        pieces = self.pieces(allowed, *size)
        parts = [self._steps(piece, *size, math.ceil(_LEAST_STEPS / len(pieces))) for piece in pieces]
        speeds = np.max([path_speeds(image, Steps.joined(parts)) for image in net.images], axis=0)
        (beyond,) = sag_speeds(((self.key, (pieces[0][0], pieces[-1][1])),), net.images.shape[1:], net.sag)
        for piece, steps, own in zip(
            pieces, parts, np.split(speeds, np.cumsum(list(map(len, parts)))[:-1]), strict=True
        ):
            times = np.append(steps.starts, steps.ends[-1])
            paces = np.abs(np.diff(self.value(times))) / np.maximum(np.abs(np.diff(times)), 1e-300)
            arcs.append(Arc(piece, times, distances_along(times, own + beyond * paces * _PACE_MARGIN), self.value))
        return Patch([arcs])

    def _steps(self, piece: Range, height: int, width: int, least: int) -> Steps:
        """At least `least` equal steps across a piece, in which no source point moves far."""
        start, end = self.time(np.array(piece))
        hidden = self.poses(np.array(piece[:1]), height, width)[:, 2:]
        moved = abs(end - start) * max_source_speed(height, width, self.is_rotation, hidden)[0]
        count = max(math.ceil(moved / (_SHORT_STEP if height * width <= _SMALL_IMAGE else _STEP)), least)
        times = np.linspace(start, end, count + 1)
        return Steps(self.is_rotation, times[:-1], times[1:], np.repeat(hidden, count, axis=0))
