"""The loss rate at one anchor that settles a whole threat (docs/methods.md, "One anchor")."""

import numpy as np

from tss_ray.certificates.bounds.loss_rates import Gap, floors, noise_unit
from tss_ray.threats.combinations import gain_divides_noise, path_keys
from tss_ray.threats.noise import Noise
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points
from tss_ray.transformations.domains import Factor

_LARGEST_FACTOR_SIZE = 0.99
_HALVINGS, _SLOW_HALVINGS = 40, 12  # the one-step bound takes 0.1 s


def anchor(threat: Threat) -> Points:
    return {key: np.array([domain.anchor(threat[key])]) for key, domain in threat.domains.items()}


def anchor_gaps(threat: Threat, noise: Noise) -> list[Gap]:
    """For every key but a path, whose gap depends on the image."""
    centre, gaps = {key: float(values.flat[0]) for key, values in anchor(threat).items()}, []
    for key, each in threat.transformations.items():
        if key not in path_keys(threat, noise.keys):
            offsets = each.domain.extent(threat[key]) - each.domain.coordinate(centre[key])
            gaps.append(Gap(key, *(offsets / noise_unit(threat, noise, key, centre)).tolist()))
    return gaps


def anchor_loss_lower_bound(threat: Threat, noise: Noise, paper: bool = False) -> float:
    """If some attack loses half its votes, then votes at the anchor lose with at least this probability."""
    return float(floors(threat, noise, anchor_gaps(threat, noise), one_step=not paper))


def largest_size(threat: Threat, noise: Noise, key: str, loss_bound: float, paper: bool = False) -> float | None:
    """The largest size of one key whose floor is above `loss_bound`, rounded down; None if not even size 0 is."""

    def holds(size: float) -> bool:
        return anchor_loss_lower_bound(threat.resized(key, size), noise, paper) > loss_bound

    if not (loss_bound > 0 and holds(0.0)):
        return None
    most = _LARGEST_FACTOR_SIZE if isinstance(threat.domains[key], Factor) else np.inf
    if threat.plugins or noise.plugins:  # they are checked within the threat only
        most = min(most, threat.size(key) or 0.0)
    good, bad = 0.0, min(1.0, most)
    while bad < most and holds(bad):
        good, bad = bad, min(2 * bad, most)
    slow = not paper and gain_divides_noise(threat, noise)
    for _ in range(_SLOW_HALVINGS if slow else _HALVINGS):
        middle = (good + bad) / 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good
