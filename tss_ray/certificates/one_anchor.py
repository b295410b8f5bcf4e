"""One anchor: one win rate, at one point, against the whole set's threshold (docs/methods.md, "One anchor")."""

import math
from dataclasses import replace
from functools import cached_property

from tss_ray.certificates.bounds.threshold import anchor, anchor_loss_lower_bound, largest_size
from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.method import DEFAULT_VOTES, Method
from tss_ray.certificates.prediction import PREDICTION_VOTES
from tss_ray.certificates.result import TOO_LITTLE_NOISE, Finding, Verdict
from tss_ray.certificates.witness_search import SEARCH_VOTES, find_witness
from tss_ray.sampling.votes import Voter, votes_at
from tss_ray.stats.confidence import rate_upper_bound, wilson_lower_bound
from tss_ray.stats.evidence import MIN_LOSS_LOWER_BOUND, SequentialTest, min_votes_to_clear

_RADIUS_VOTES, _PAPER_VOTES = 10_000, 100_000
_LEAST_ROUND, _FIRST_ROUND = 4, 64  # later ones may double the votes so far
_DOUBT = 3  # standard deviations of benefit of the doubt before giving up


class OneAnchor(Method):
    name = "one anchor"
    smoothers = ("additive",)
    methods = ("auto", "paper")

    @property
    def depends_on_pixels(self) -> bool:
        return False

    @property
    def _paper(self) -> bool:
        return self.options.method == "paper"

    @cached_property
    def _floor(self) -> float:
        return anchor_loss_lower_bound(self.smoother.threat, self.smoother.noise, self._paper)

    def applies(self) -> bool:
        return not self.smoother.paths

    def forecast(self) -> float:
        if self.options.radius:
            return self._fixed_votes()
        votes = min_votes_to_clear(self._floor, self.options.alpha)
        return max(votes, min(_PAPER_VOTES, self.budget())) if self._paper else votes

    def default_budget(self) -> int:
        return DEFAULT_VOTES + (SEARCH_VOTES + 2 * PREDICTION_VOTES if self._paper or self.options.radius else 0)

    async def prove(self, voter: Voter, counterexamples: CounterexampleTest, label: int) -> Finding:
        threat, options, floor, radius = self.smoother.threat, self.options, self._floor, None
        if self._paper or options.radius:
            trials = min(self._fixed_votes(), voter.remaining - min(SEARCH_VOTES, voter.remaining // 10))
            wins = int((await votes_at(voter, anchor(threat), trials, label)).wins[0]) if trials else 0
            losing = rate_upper_bound(trials - wins, trials, options.alpha)
            passed, reachable = losing < floor, rate_upper_bound(0, trials, options.alpha) < floor
            if options.radius:
                radius = largest_size(threat, self.smoother.noise, options.radius, losing, self._paper)
                if passed:  # the search rounds down, but the threat's own size has just been shown
                    radius = max(radius or 0.0, threat.size(options.radius) or 0.0)
        else:
            reachable = min_votes_to_clear(floor, options.alpha) <= voter.remaining
            passed = reachable and await self._bet(voter, label)
        if passed:
            return Finding(Verdict.CERTIFIED, radius=radius)
        unmet = Finding(Verdict.UNDECIDED, f"the win rate was not shown to be above the threshold {1 - floor:.6g}")
        found = await find_witness(voter, counterexamples, threat, label) or (unmet if reachable else TOO_LITTLE_NOISE)
        return replace(found, radius=radius)

    def _fixed_votes(self) -> int:
        """Chosen before any vote. More votes give a larger radius, so a radius gets all of `max_samples`."""
        if self.options.radius and self.options.max_samples:
            return self.options.max_samples
        ample = -4 * math.log(self.options.alpha) / max(self._floor, MIN_LOSS_LOWER_BOUND)
        return _PAPER_VOTES if self._paper else math.ceil(min(max(ample, _RADIUS_VOTES), _PAPER_VOTES))

    async def _bet(self, voter: Voter, label: int) -> bool:
        test, point = SequentialTest(self._floor, self.options.alpha), anchor(self.smoother.threat)
        while not test.passed:
            votes = test.wins + test.losses
            forecast = test.votes_needed(test.losses / max(votes, 1))
            size = min(math.ceil(min(max(forecast, _LEAST_ROUND), max(votes, _FIRST_ROUND))), voter.remaining)
            if not size or test.votes_needed(float(wilson_lower_bound(test.losses, votes, _DOUBT))) > voter.remaining:
                return False
            wins = int((await votes_at(voter, point, size, label)).wins[0])
            test.add(wins, size - wins)
        return True
