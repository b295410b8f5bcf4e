"""Motion blur: the mean over a centred streak, one pixel wide. Its angle is counter-clockwise from the horizontal."""

import math
from functools import cache

import numpy as np

from tss_ray.stats.lattice import Floats
from tss_ray.transformations.compound_domains import Box, Ranges
from tss_ray.transformations.domains import Amount, Interval
from tss_ray.transformations.filters import GRAIN, Filter

_LONGEST, _SPACING, _DIRECTIONS = 16, 1 / 4, 96
_ANY_DIRECTION = (-90.0, 90.0)


class MotionBlur(Filter):
    key, label, noun = "motion_blur", "motion blur (length in pixels)", "motion blur (length, angle)"
    unit, spellings = "px", ("°", "º", "degrees", "deg")
    domain = Box(
        {"length": Amount(most=_LONGEST), "angle": Interval(-360, 360)},
        f"(length, angle), with a length from 0 to {_LONGEST} pixels",
        defaults={"angle": _ANY_DIRECTION},
    )
    spacings = (_SPACING, 180 / _DIRECTIONS)

    def entry(self, *places: int) -> Floats:
        return _streak(places[0] * _SPACING, places[1] % _DIRECTIONS * math.pi / _DIRECTIONS)

    def gain(self, allowed: Ranges, shape: tuple[int, ...]) -> float:
        """It is a periodic mean over the image's four mirror images, and keeps only opposite ones alike."""
        return math.sqrt(2)

    def in_words(self, allowed: Ranges) -> str:
        (shortest, longest), (low, high) = allowed.values()
        angles = f"{low:zg}°" if low == high else f"{low:zg}° to {high:zg}°"
        direction = "in any direction" if high - low >= 180 else f"at {angles}"
        return f"motion blur from {shortest:zg}px to {longest:g}px {direction}"

    def limits(self, allowed: Ranges) -> str:
        return "Motion blur is one straight, even streak everywhere, with a mirrored border."


@cache
def _streak(length: float, radians: float) -> Floats:
    """Small squares tile the streak. Each is shared among the pixels that it overlaps."""
    counts = (max(round(GRAIN * each), 1) for each in (length, min(length, 1)))
    along, aside = (each.ravel() for each in np.meshgrid(*((np.arange(n) - (n - 1) / 2) / GRAIN for n in counts)))
    reach = math.ceil((math.hypot(length, min(length, 1)) + 1 / GRAIN - 1) / 2)
    cosine, sine = math.cos(radians), math.sin(radians)
    down, across = (
        np.clip((0.5 - np.abs(places[:, None] - np.arange(-reach, reach + 1))) * GRAIN + 0.5, 0, 1)
        for places in (aside * cosine - along * sine, along * cosine + aside * sine)
    )
    kernel = down.T @ across
    return kernel / kernel.sum()
