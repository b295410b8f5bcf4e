"""The points of a threat as vectors of numbers: where attacks start, and where they may step."""

from itertools import product

import numpy as np

from tss_ray.sampling.streams import NoiseStream
from tss_ray.stats.lattice import Floats
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points


class SearchSpace:
    """A vector has the numbers of each of the threat's keys in turn. No vector ever leaves the threat."""

    def __init__(self, threat: Threat) -> None:
        self.threat = threat
        self._domains = threat.domains
        self._widths = [np.size(domain.identity) for domain in self._domains.values()]
        step_sizes = np.hstack(
            [
                np.broadcast_to(domain.step(threat[key]), np.size(domain.identity))
                for key, domain in self._domains.items()
            ]
        )
        self.steps = np.diag(step_sizes)[step_sizes > 0]  # one for each coordinate that can move

    def draw(self, stream: NoiseStream, count: int, towards_ends: bool) -> Floats:
        """Returns the distinct vectors among `count` draws: uniform, or from Beta(½, ½), which favours the ends."""
        quantiles = stream.uniform(len(self._domains), count).cpu().numpy()
        values = [
            domain.sample(self.threat[key], key_quantiles, towards_ends)
            for (key, domain), key_quantiles in zip(self._domains.items(), quantiles, strict=True)
        ]
        return np.unique(np.column_stack(values), axis=0)

    def corners(self) -> Floats:
        """Returns the vectors at which every key is at an end of its set."""
        ends = [domain.grid(self.threat[key], 2) for key, domain in self._domains.items()]
        return np.array([np.hstack(values) for values in product(*ends)])

    def neighbours(self, vectors: Floats) -> Floats:
        """Returns [vectors, moves, coordinates]: a step up and a step down in each coordinate that can move."""
        moves = np.vstack([self.steps, -self.steps])
        repeated = vectors.repeat(len(moves), axis=0)
        before = self.points(repeated)
        after = self.points(repeated + np.tile(moves, (len(vectors), 1)))
        projected = [domain.project(self.threat[key], after[key], before[key]) for key, domain in self._domains.items()]
        return np.column_stack(projected).reshape(len(vectors), *moves.shape)

    def points(self, vectors: Floats) -> Points:
        """Splits vectors into each key's values."""
        parts = np.hsplit(vectors, np.cumsum(self._widths)[:-1])
        return {
            key: part.reshape(-1, *np.shape(domain.identity)).copy()
            for (key, domain), part in zip(self._domains.items(), parts, strict=True)
        }
