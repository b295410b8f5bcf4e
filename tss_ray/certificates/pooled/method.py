"""When the pooled certificate is used, and at what cost."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import ClassVar

import torch

from tss_ray.certificates.bounds.threshold import anchor_loss_lower_bound
from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.method import DEFAULT_VOTES, Method
from tss_ray.certificates.options import MAX_VOTES
from tss_ray.certificates.pooled.cells import Cells, TooManyCells
from tss_ray.certificates.pooled.pool import LatticePool, Pool
from tss_ray.certificates.result import Finding
from tss_ray.certificates.witness_search import SEARCH_VOTES, or_witness
from tss_ray.sampling.votes import Sparing, Voter
from tss_ray.smoothers import Smoother
from tss_ray.stats.evidence import min_votes_to_clear
from tss_ray.threats.combinations import composing_keys

_LONG_PATH_FACTOR = 10  # a long path's default budget, over its cost when every vote wins
_MOST_FOR_SEVERAL = 1_000_000  # axes multiply, so their cost is no guide to what a user would spend
_SEARCH_SHARE = 8
_CLEAR_GAIN = 1.25  # one anchor votes where the model is surest, so many must promise this much less


class Pooled(Method):
    name = "pooled"
    smoothers: ClassVar[tuple[str, ...]] = ("additive",)
    priority = 1
    pool: ClassVar[type[Pool]] = LatticePool

    @property
    def depends_on_pixels(self) -> bool:
        return bool(self.smoother.paths)

    @cached_property
    def cells(self) -> Cells:
        paths = self.smoother.paths
        return Cells.of(self.image, self.smoother) if paths else _cells_for_all(self.image.shape, self.smoother)

    def applies(self) -> bool:
        threat, noise, options = self.smoother.threat, self.smoother.noise, self.options
        if self.smoother.paths:
            return True
        if not composing_keys(threat, noise):  # a ball cannot be cut into cells
            return False
        one_anchor = min_votes_to_clear(anchor_loss_lower_bound(threat, noise), options.alpha)
        if options.radius and one_anchor <= self.budget():  # its radius can pass the threat's size
            return False
        try:
            return self.forecast() <= min(one_anchor / _CLEAR_GAIN, self.budget())
        except TooManyCells:
            return False

    def forecast(self) -> float:
        return self._forecast_cells().least_votes(self.options.alpha)

    def default_budget(self) -> int:
        if not self.smoother.paths:
            return DEFAULT_VOTES
        usual, axes = self._without_ball().least_votes(self.options.alpha), self.cells.long_paths
        return round(min(max(DEFAULT_VOTES, _LONG_PATH_FACTOR * usual), MAX_VOTES if axes < 2 else _MOST_FOR_SEVERAL))

    async def prove(self, voter: Voter, counterexamples: CounterexampleTest, label: int) -> Finding:
        threat, options = self.smoother.threat, self.options
        # A ladder climbs until its votes run out, which would leave none to look for a witness.
        sparing = Sparing(voter, min(SEARCH_VOTES, voter.remaining // _SEARCH_SHARE) if self._ladder else 0)
        found = await self.pool(sparing, counterexamples, self.cells, label, options.alpha).settle(options.radius)
        # The first pass along a lone path has covered all that a grid would.
        searched = threat.keys == self.smoother.paths == [threat.plotted]
        return found if searched else await or_witness(found, voter, counterexamples, threat, label)

    @property
    def _ladder(self) -> bool:
        return self.options.radius is not None and self.options.radius == self.smoother.threat.ball

    def _forecast_cells(self) -> Cells:
        """A ladder of radii is worth climbing if its first rung is."""
        return self._without_ball() if self._ladder else self.cells

    def _without_ball(self) -> Cells:
        threat = self.smoother.threat
        return replace(self.cells, threat=threat.resized(threat.ball, 0.0)) if threat.ball else self.cells


@lru_cache(maxsize=8)
def _cells_for_all(shape: tuple[int, ...], smoother: Smoother) -> Cells:
    """Only a path depends on the pixels."""
    return Cells.of(torch.empty(shape, device="meta"), smoother)
