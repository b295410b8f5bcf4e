"""Planning once for all the images that win every vote.

Some certificates see nothing of an image but its `plan_key` and its tallies. Equal tallies then lead to equal rounds
and an equal finding, so an image that follows the rounds of an earlier one, and wins them all as that did, shares its
finding.
"""

from typing import NamedTuple

import numpy as np

from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.method import Method
from tss_ray.certificates.result import Finding, Verdict
from tss_ray.sampling.votes import AnchorValues, Tally, Voter
from tss_ray.stats.lattice import Counts
from tss_ray.transformations.base import Points


class _Round(NamedTuple):
    points: Points
    repeats: Counts
    anchors: AnchorValues
    remaining: int  # the budget before the round
    tally: Tally

    @property
    def all_won(self) -> bool:
        return bool((self.tally.wins == self.repeats).all())

    def is_at(self, points: Points, repeats: Counts, anchors: AnchorValues) -> bool:
        same_points = all(np.array_equal(points[key], self.points[key]) for key in points)
        if anchors is None or self.anchors is None:
            same_anchors = anchors is self.anchors
        else:
            same_anchors = anchors.equal(self.anchors)
        return same_points and same_anchors and np.array_equal(repeats, self.repeats)


class PlanCache:
    """Proves as the methods with one `plan_key` do, but plans a flawless image's rounds only once."""

    def __init__(self) -> None:
        self._flawless_by_budget: dict[int, tuple[list[_Round], Finding]] = {}

    async def prove(self, method: Method, voter: Voter, counterexamples: CounterexampleTest, label: int) -> Finding:
        budget = voter.remaining
        rounds: list[_Round] = []
        if budget in self._flawless_by_budget:
            known_rounds, known_finding = self._flawless_by_budget[budget]
            for known in known_rounds:
                rounds.append(await _take_round(voter, known.points, known.repeats, label, known.anchors))
                if not rounds[-1].all_won:
                    break
            else:
                return known_finding

        finding = await method.prove(_ReplayingVoter(voter, rounds), counterexamples, label)
        if finding.verdict == Verdict.CERTIFIED and all(taken.all_won for taken in rounds):
            self._flawless_by_budget[budget] = (rounds, finding)
        return finding


class _ReplayingVoter:
    """A voter that first hands over the rounds that are taken already, so no vote is dropped. It appends later ones."""

    def __init__(self, voter: Voter, rounds: list[_Round]) -> None:
        self._voter = voter
        self._rounds = rounds
        self._handed_over = 0

    @property
    def remaining(self) -> int:
        if self._handed_over < len(self._rounds):
            return self._rounds[self._handed_over].remaining
        return self._voter.remaining

    async def take(self, points: Points, repeats: Counts, label: int, anchors: AnchorValues = None) -> Tally:
        if self._handed_over == len(self._rounds):
            self._rounds.append(await _take_round(self._voter, points, repeats, label, anchors))
        taken = self._rounds[self._handed_over]
        self._handed_over += 1
        if not taken.is_at(points, repeats, anchors):
            raise ValueError("the votes were taken elsewhere than the certificate asks")
        return taken.tally


async def _take_round(voter: Voter, points: Points, repeats: Counts, label: int, anchors: AnchorValues) -> _Round:
    remaining = voter.remaining
    return _Round(points, repeats, anchors, remaining, await voter.take(points, repeats, label, anchors))
