"""Resolvable threats: the loss rate at one point that settles the whole set (docs/methods.md, "Thresholds")."""

import math

import numpy as np

from tss_ray.stats import stretch
from tss_ray.stats.shifts import GAUSSIAN
from tss_ray.threats.base import Points
from tss_ray.threats.noise import Noise
from tss_ray.threats.threat import Threat

_MARGIN = 1 - 1e-9


def anchor(threat: Threat) -> Points:
    """Where the votes are taken: the middle of a lopsided range, the low end of blur's, otherwise the identity."""
    point = threat.identity
    if threat.brightness and threat.size("brightness") is None:
        point["brightness"] = np.array([sum(threat.brightness) / 2])
    if threat.contrast and threat.size("contrast") is None:  # its noise is in the logarithm
        point["contrast"] = np.clip([math.sqrt(math.prod(threat.contrast))], *threat.contrast)
    if threat.blur:
        point["blur"] = np.array([threat.blur[0]])
    return point


def loss_floor(threat: Threat, noise: Noise, paper: bool = False) -> float:
    """If some attack loses half its votes, then votes at the anchor lose with at least this probability."""
    centre = {key: float(values[0]) for key, values in anchor(threat).items() if key in ("brightness", "contrast")}
    factor = centre.get("contrast", 1.0)
    shift = math.hypot(_in_units(threat.translation, noise.translation), _in_units(threat.l2, noise.pixel))
    brightness = 0.0
    if threat.brightness and noise.brightness:
        reach = max(abs(end - centre["brightness"]) for end in threat.brightness)
        brightness = factor * reach / noise.brightness.scale
    low, high = (math.log(end / factor) for end in threat.contrast or (1.0, 1.0))

    def through_blur(mass: float) -> float:
        if threat.blur and noise.blur:
            return noise.blur.family.least_mass(mass, (threat.blur[1] - threat.blur[0]) / noise.blur.scale)
        return mass

    if low < high and noise.contrast and noise.brightness:
        if paper:
            shifts = {k: stretch.paper_shift(k, noise.contrast, brightness, shift) for k in (low, high)}
            masses = {k: through_blur(GAUSSIAN.least_mass(0.5, each)) for k, each in shifts.items()}
            return _MARGIN * min(stretch.paper_unstretched_mass(k, mass) for k, mass in masses.items())
        return _MARGIN * through_blur(stretch.one_step_mass(low, high, noise.contrast, brightness, shift))

    shift = math.hypot(shift, _in_units(max(-low, high), noise.contrast))
    if noise.brightness and noise.brightness.distribution != "gaussian":
        mass = noise.brightness.family.least_mass(GAUSSIAN.least_mass(0.5, shift), brightness)
    else:
        mass = GAUSSIAN.least_mass(0.5, math.hypot(shift, brightness))
    return _MARGIN * through_blur(mass)


def largest_size(threat: Threat, noise: Noise, key: str, loss_bound: float, paper: bool = False) -> float | None:
    """The largest size of one key whose floor is above `loss_bound`, rounded down; None if not even size 0 is."""

    def holds(size: float) -> bool:
        return loss_floor(threat.resized(key, size), noise, paper) > loss_bound

    if not (loss_bound > 0 and holds(0.0)):
        return None
    good, bad = 0.0, 0.99 if key == "contrast" else 1.0
    while key != "contrast" and holds(bad):
        good, bad = bad, 2 * bad
    for _ in range(12 if threat.contrast and noise.brightness and not paper else 40):  # that floor takes 0.1 s
        middle = (good + bad) / 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good


def _in_units(size: float | None, sigma: float | None) -> float:
    if not size:
        return 0.0
    return size / sigma if sigma else math.inf
