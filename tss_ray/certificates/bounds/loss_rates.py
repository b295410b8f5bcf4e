"""If some attack loses half its votes, how often must a vote elsewhere lose? (docs/methods.md, "Floors")"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tss_ray.stats import contrast_bounds
from tss_ray.stats.laws import GAUSSIAN
from tss_ray.threats import combinations
from tss_ray.threats.combinations import GAIN, OFFSET
from tss_ray.threats.noise import PIXEL, Noise
from tss_ray.threats.threat import Threat
from tss_ray.transformations.path import rounding_allowance

_RELATIVE_MARGIN, _ABSOLUTE_MARGIN = 1e-9, 1e-14  # both far above float64's rounding


class Gap(NamedTuple):
    """Bounds on the attack less the vote along one axis of a key, in units of the noise. Arrays broadcast."""

    key: str
    low: Any
    high: Any

    @property
    def size(self) -> Any:
        return np.maximum(np.abs(self.low), np.abs(self.high))


def noise_unit(threat: Threat, noise: Noise, key: str, largest_votes: Mapping[str, float]) -> float:
    """The least scale that a key's noise has at any vote. A vote under a factor has that much less brightness noise."""
    factors = [largest_votes[other] for other in combinations.noise_divisors(threat, key)]
    return noise.scale(key if key in noise.keys else PIXEL) / float(np.prod(factors))


def path_allowance(threat: Threat, image: torch.Tensor, peak: float) -> float:
    """What rounding may add to a distance along a path whose pixels stay under `peak`, before constants are added."""
    return rounding_allowance(image, peak + combinations.largest_offset(threat))


def floors(threat: Threat, noise: Noise, gaps: list[Gap], one_step: bool = False) -> Any:
    """The least loss rate of a vote at these gaps. `one_step` is tighter under contrast, for gaps of one number."""
    if {gap.key for gap in gaps} - {PIXEL} != set(threat.keys):
        raise ValueError("a floor must account for every key of the threat")
    composing = combinations.keys_hidden_by_own_noise(threat, noise)
    own = [gap for gap in gaps if gap.key in composing]
    factor = next((gap for gap in own if gap.key == GAIN and combinations.gain_divides_noise(threat, noise)), None)
    stretched = next((gap for gap in own if factor and gap.key == OFFSET), None)
    shifts = [gap for gap in own if gap is not factor and gap is not stretched]
    in_pixels = sum(gap.size for gap in gaps if gap.key not in composing)
    shift = np.sqrt(sum((gap.size**2 for gap in shifts if noise.law(gap.key) is GAUSSIAN), np.square(in_pixels)))

    def chained(mass: Any) -> Any:
        """Each step is valid because the other parameters keep their distribution during it."""
        for gap in shifts:
            if (law := noise.law(gap.key)) is not GAUSSIAN:
                mass = np.minimum(law.least_mass(mass, gap.low), law.least_mass(mass, gap.high))
        return mass

    if factor is None:
        mass = chained(GAUSSIAN.least_mass(0.5, shift))
    else:
        sigma, brightness = noise.scale(factor.key), stretched.size if stretched else 0.0
        low, high = factor.low * sigma, factor.high * sigma
        if one_step and low < high:
            mass = chained(contrast_bounds.one_step_mass(low, high, sigma, float(brightness), float(shift)))
        else:  # it falls as k moves away from 0, so the ends are the worst
            first = [
                (k, GAUSSIAN.least_mass(0.5, contrast_bounds.paper_shift(k, sigma, brightness, shift)))
                for k in (low, high)
            ]
            mass = np.minimum(*(contrast_bounds.paper_unstretched_mass(k, chained(each)) for k, each in first))
    return np.maximum(mass * (1 - _RELATIVE_MARGIN) - _ABSOLUTE_MARGIN, 0)
