"""An attack set as rows of numbers: where attacks start, and where they may step. No row ever leaves the set."""

from functools import lru_cache

import numpy as np

from tss_ray.stats.spread import Floats
from tss_ray.threats.base import Points
from tss_ray.threats.stream import NoiseStream
from tss_ray.threats.threat import Threat
from tss_ray.threats.translation import shifts_within

_STEPS_ACROSS = 10  # PGD's step is a tenth of each range


class Space:
    """A row has a column for each range, then two for the shift. The ℓ₂ change is not in it, and starts as none."""

    def __init__(self, threat: Threat) -> None:
        self.threat = threat
        self._keys = [key for key in threat.keys if isinstance(getattr(threat, key), tuple)]
        self._low, self._high = np.array([getattr(threat, key) for key in self._keys]).reshape(-1, 2).T

    def draw(self, stream: NoiseStream, count: int, towards_ends: bool) -> Floats:
        """Distinct rows from `count` draws: uniform, or from Beta(½, ½), which favours the ends."""
        chances = stream.uniform(count, len(self._keys) + 1).cpu().numpy()
        shares = np.sin(np.pi / 2 * chances[:, 1:]) ** 2 if towards_ends else chances[:, 1:]
        shifts, cumulative = _shift_chances(self.threat.translation or 0.0, towards_ends)
        ranges = np.clip(self._low + shares * (self._high - self._low), self._low, self._high)
        return np.unique(np.hstack([ranges, shifts[np.searchsorted(cumulative, chances[:, 0])]]), axis=0)

    def neighbours(self, rows: Floats) -> Floats:
        """[rows, moves, columns]: a step up and a step down in each column. A shift that would leave the disk stays."""
        norm, ranges = self.threat.translation or 0.0, len(self._keys)
        pixels = max(round(2 * norm / _STEPS_ACROSS), 1) if norm >= 1 else 0
        sizes = np.array([*(self._high - self._low) / _STEPS_ACROSS, pixels, pixels])
        steps = np.diag(sizes)[sizes > 0]
        moved = rows[:, None] + np.vstack([steps, -steps])
        moved[..., :ranges] = np.clip(moved[..., :ranges], self._low, self._high)
        inside = np.sqrt((moved[..., ranges:] ** 2).sum(axis=-1, keepdims=True)) <= norm
        return np.where(inside, moved, rows[:, None])

    def points(self, rows: Floats) -> Points:
        columns = dict(zip(self._keys, rows.T, strict=False)) | {"translation": rows[:, -2:], "l2": np.zeros(len(rows))}
        return {key: np.ascontiguousarray(columns[key]) for key in self.threat.keys}


@lru_cache(maxsize=8)
def _shift_chances(norm: float, towards_rim: bool) -> tuple[Floats, Floats]:
    """Every shift, and their cumulative chances. Towards the rim they follow Beta(½, ½)'s density along a diameter."""
    shifts = shifts_within(norm)
    weights = (1 - (shifts**2).sum(axis=1) / (norm + 0.5) ** 2) ** -0.5 if towards_rim else np.ones(len(shifts))
    cumulative = np.cumsum(weights)
    return shifts, cumulative / cumulative[-1]


def hull(threats: list[Threat]) -> Threat:
    """The smallest set that holds all of these, which have the same keys."""
    widest: dict[str, object] = {}
    for key in threats[0].keys:
        allowed = np.array([getattr(each, key) for each in threats])
        widest[key] = (float(allowed.min()), float(allowed.max())) if allowed.ndim == 2 else float(allowed.max())
    return threats[0].model_copy(update=widest)
