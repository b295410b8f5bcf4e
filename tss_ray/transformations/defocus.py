"""Defocus: the mean over a disk, in which each pixel counts by the area that the disk covers of it."""

import math
from functools import cache

import numpy as np

from tss_ray.stats.lattice import Floats
from tss_ray.transformations.domains import Amount, Range
from tss_ray.transformations.filters import GRAIN, Filter

_SPACING = 1 / 8


class Defocus(Filter):
    key, domain, unit, label = "defocus", Amount(most=8), "px", "defocus (radius in pixels)"
    spacings = (_SPACING,)

    def entry(self, *places: int) -> Floats:
        return _disk(places[0] * _SPACING)

    def gain(self, allowed: Range, shape: tuple[int, ...]) -> float:
        """It is a periodic mean over the image's four mirror images, and keeps them alike."""
        return 1.0

    def limits(self, allowed: Range) -> str:
        return "Defocus is one even disk everywhere, with a mirrored border."


@cache
def _disk(radius: float) -> Floats:
    side = 2 * max(math.ceil(radius - 0.5), 0) + 1
    places = (np.arange(side * GRAIN) + 0.5) / GRAIN - side / 2
    covered = np.clip((max(radius, 0.5) - np.hypot(places[:, None], places)) * GRAIN + 0.5, 0, 1)
    return covered.reshape(side, GRAIN, side, GRAIN).sum(axis=(1, 3)) / covered.sum()
