"""An attack set as rows of numbers: where attacks start, and where they may step. No row ever leaves the set."""

import numpy as np

from tss_ray.sampling.streams import NoiseStream
from tss_ray.stats.lattice import Floats
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points


class SearchSpace:
    """A row has the numbers of each key in turn."""

    def __init__(self, threat: Threat) -> None:
        self.threat, self._domains = threat, threat.domains
        self._widths = [np.size(domain.identity) for domain in self._domains.values()]
        sizes = np.hstack(
            [np.broadcast_to(each.step(threat[key]), np.size(each.identity)) for key, each in self._domains.items()]
        )
        self.steps = np.diag(sizes)[sizes > 0]

    def draw(self, stream: NoiseStream, count: int, towards_ends: bool) -> Floats:
        """Distinct rows from `count` draws: uniform, or from Beta(½, ½), which favours the ends."""
        chances = dict(zip(self._domains, stream.uniform(len(self._domains), count).cpu().numpy(), strict=True))
        drawn = [domain.sample(self.threat[key], chances[key], towards_ends) for key, domain in self._domains.items()]
        return np.unique(np.column_stack(drawn), axis=0)

    def neighbours(self, rows: Floats) -> Floats:
        """[rows, moves, columns]: a step up and a step down in each column that can move."""
        moves = np.vstack([self.steps, -self.steps])
        before = rows.repeat(len(moves), axis=0)
        moved, before_points = self.points(before + np.tile(moves, (len(rows), 1))), self.points(before)
        kept = [
            domain.project(self.threat[key], moved[key], before_points[key]) for key, domain in self._domains.items()
        ]
        return np.column_stack(kept).reshape(len(rows), *moves.shape)

    def points(self, rows: Floats) -> Points:
        parts = zip(self._domains.items(), np.hsplit(rows, np.cumsum(self._widths)[:-1]), strict=True)
        return {key: part.reshape(-1, *np.shape(domain.identity)).copy() for (key, domain), part in parts}
