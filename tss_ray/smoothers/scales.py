"""The scales from which smoothers build the noises that `noise: auto` tries."""

from collections.abc import Iterable

import numpy as np

from tss_ray.threats.combinations import OFFSET
from tss_ray.threats.threat import Threat

PIXEL_SCALES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.04, 0.06, 0.09, 0.12, 0.18, 0.25, 0.35, 0.5, 1)
_OFFSET_SHARE = 1 / 2  # of its range
_LEAST_WIDTH = 0.02


def rounded(scale: float) -> float:
    """To two significant digits."""
    return float(f"{scale:.2g}")


def widest_range(threats: Iterable[Threat], key: str) -> float | None:
    """The largest width of a key's range among the threats, in the units of its noise; None if none has the key."""
    widths = [float(np.ptp(each.domains[key].extent(each[key]))) for each in threats if key in each.keys]
    return max(*widths, _LEAST_WIDTH) if widths else None


def offset_noise(threats: Iterable[Threat]) -> dict[str, float]:
    """The brightness noise to go beside pixel noise, if any of the threats needs it."""
    width = widest_range(threats, OFFSET)
    return {OFFSET: rounded(_OFFSET_SHARE * width)} if width else {}
