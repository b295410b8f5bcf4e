"""Planning once for all the images that win every vote.

Without a path, a certificate sees nothing of an image but its tallies. Equal tallies lead to equal rounds and an equal
finding, so an image that follows the rounds of an earlier one, and wins them all as that did, shares its finding.
"""

from typing import NamedTuple

import numpy as np

from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.method import Method
from tss_ray.certificates.result import Finding, Verdict
from tss_ray.sampling.votes import Anchors, Tally, Voter
from tss_ray.stats.lattice import Counts
from tss_ray.transformations.base import Points


class _Round(NamedTuple):
    points: Points
    repeats: Counts
    remaining: int  # before it
    tally: Tally

    @property
    def all_won(self) -> bool:
        return bool((self.tally.wins == self.repeats).all())


class PlanCache:
    """Of one method, which serves all images of a shape."""

    def __init__(self, method: Method) -> None:
        self.method = method
        self._by_budget: dict[int, tuple[list[_Round], Finding]] = {}

    async def prove(self, voter: Voter, counterexamples: CounterexampleTest, label: int) -> Finding:
        budget, cast = voter.remaining, list[_Round]()
        if budget in self._by_budget:
            rounds, finding = self._by_budget[budget]
            for points, repeats, _, _ in rounds:
                cast.append(_Round(points, repeats, voter.remaining, await voter.take(points, repeats, label)))
                if not cast[-1].all_won:
                    break
            else:
                return finding
        finding = await self.method.prove(_Retelling(voter, cast), counterexamples, label)
        if finding.verdict == Verdict.CERTIFIED and all(each.all_won for each in cast):
            self._by_budget[budget] = cast, finding
        return finding


class _Retelling:
    """A voter that first hands over the rounds that are cast already, so no vote is dropped. It adds the later ones."""

    def __init__(self, voter: Voter, cast: list[_Round]) -> None:
        self._voter, self._cast, self._told = voter, cast, 0

    @property
    def remaining(self) -> int:
        return self._cast[self._told].remaining if self._told < len(self._cast) else self._voter.remaining

    async def take(self, points: Points, repeats: Counts, label: int, anchors: Anchors = None) -> Tally:
        if anchors is not None:
            raise ValueError("anchors depend on the pixels, so their plans cannot be shared")
        if self._told == len(self._cast):
            self._cast.append(_Round(points, repeats, self.remaining, await self._voter.take(points, repeats, label)))
        told, self._told = self._cast[self._told], self._told + 1
        pairs = [(repeats, told.repeats), *((points[key], told.points[key]) for key in points)]
        if not all(np.array_equal(*pair) for pair in pairs):
            raise ValueError("the votes were cast elsewhere than the certificate asks")
        return told.tally
