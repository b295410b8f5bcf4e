"""The paper's TSS-DR: anchors, an interpolation bound, and progressive sampling (docs/methods.md, "TSS-DR")."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from tss_ray.certificates.bounds import interpolation
from tss_ray.certificates.bounds.interpolation_cache import cached_bound
from tss_ray.certificates.bounds.loss_rates import Gap, floors, path_allowance
from tss_ray.certificates.bounds.threshold import anchor, anchor_gaps
from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.method import Method
from tss_ray.certificates.options import MAX_VOTES
from tss_ray.certificates.result import OUT_OF_VOTES, TOO_LITTLE_NOISE, Finding, Verdict
from tss_ray.certificates.witness_search import or_witness
from tss_ray.sampling.votes import Voter, pick, size_of, votes_at
from tss_ray.stats.confidence import rate_upper_bound
from tss_ray.threats.combinations import lone_warp
from tss_ray.threats.noise import PIXEL
from tss_ray.transformations.base import Points
from tss_ray.transformations.warp import Warp

_VOTES_AN_ANCHOR = 10_000
_BATCHES = (400, 256, 128)


@dataclass(frozen=True)
class Anchors:
    points: Points
    floor: float  # if some attack loses half its votes, its nearest anchor loses at least this share
    batch: int

    async def prove(self, voter: Voter, counterexamples: CounterexampleTest, alpha: float, label: int) -> Finding:
        """A false verdict needs one fixed anchor to pass at one of its looks, so alpha / looks would do (the
        intersection–union test). The paper divides by the number of anchors, so the larger of the two is used."""
        looks = _VOTES_AN_ANCHOR // self.batch
        level = alpha / max(size_of(self.points), looks)
        if not rate_upper_bound(0, looks * self.batch, level) < self.floor:
            return Finding(Verdict.UNDECIDED, f"{TOO_LITTLE_NOISE.reason}, or the anchors are too few")
        for index in range(size_of(self.points)):
            point, losses = pick(self.points, index), 0
            for look in range(1, looks + 1):
                if voter.remaining < self.batch:
                    return OUT_OF_VOTES
                losses += self.batch - int((await votes_at(voter, point, self.batch, label)).wins[0])
                if rate_upper_bound(losses, look * self.batch, level) < self.floor:
                    break
            else:
                unmet = f"an anchor's win rate was not shown to be above {1 - self.floor:.6g}"
                return (await counterexamples.challenge(point)).finding or Finding(Verdict.UNDECIDED, unmet)
        return Finding(Verdict.CERTIFIED)


class TssDr(Method):
    name = "tss-dr"
    smoothers = ("additive",)
    methods = ("paper",)

    def applies(self) -> bool:
        return lone_warp(self.smoother.threat, self.smoother.noise) is not None

    def forecast(self) -> float:
        """One batch an anchor; infinite where even an anchor with no gap around it could not pass."""
        count, _ = self._grid()
        can_pass = rate_upper_bound(0, _VOTES_AN_ANCHOR, self.options.alpha / count) < self._floor(0.0)
        return count * _BATCHES[interpolation.size_class(*self._warp.size(self.image))] if can_pass else math.inf

    def default_budget(self) -> int:
        return MAX_VOTES

    def most_votes(self) -> int:
        return min(self.budget(), self._grid()[0] * _VOTES_AN_ANCHOR)

    async def prove(self, voter: Voter, counterexamples: CounterexampleTest, label: int) -> Finding:
        found = await self.anchors().prove(voter, counterexamples, self.options.alpha, label)
        return await or_witness(found, voter, counterexamples, self.smoother.threat, label)

    def anchors(self) -> Anchors:
        threat, warp, (count, steps) = self.smoother.threat, self._warp, self._grid()
        span, size = threat[warp.key], warp.size(self.image)
        reach = cached_bound(self.image, warp, span, count, steps) + path_allowance(threat, self.image, peak=1)
        points = {key: np.repeat(values, count) for key, values in anchor(threat).items()}
        points[warp.key] = interpolation.anchor_values(warp, span, *size, count)
        return Anchors(points, self._floor(reach), _BATCHES[interpolation.size_class(*size)])

    @property
    def _warp(self) -> Warp:
        return cast(Warp, lone_warp(self.smoother.threat, self.smoother.noise))

    def _grid(self) -> tuple[int, int]:
        span, size = self.smoother.threat[self._warp.key], self._warp.size(self.image)
        return interpolation.grid(self._warp, span, *size, self.options.anchors, self.options.steps)

    def _floor(self, reach: float) -> float:
        threat, noise = self.smoother.threat, self.smoother.noise
        along = Gap(self._warp.key, 0, reach / noise.scale(PIXEL))
        return float(floors(threat, noise, [along, *anchor_gaps(threat, noise)]))
