"""Confirming that an attack works, on fresh votes."""

from dataclasses import dataclass

import numpy as np

from tss_ray.certificates.result import NO_CLEAN_MAJORITY, NO_MAJORITY, NOT_THE_THREAT, Finding, Verdict
from tss_ray.sampling.votes import Voter, votes_at
from tss_ray.stats.evidence import SequentialTest
from tss_ray.stats.lattice import Counts
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points

_FIRST_VOTES, _MOST_VOTES = 16, 2048
_NEW_RIVAL = 1.2  # times the votes of the rival so far
_PATIENCE = 128  # with fewer votes, a narrow lead for the label does not end a challenge


@dataclass(frozen=True)
class Challenge:
    finding: Finding | None  # None where the label held, or nothing was shown
    wins: int
    losses: int


class CounterexampleTest:
    """Runs all of one image's sign tests. The t-th has level alpha / (t (t + 1)), and those add up to under alpha."""

    def __init__(self, voter: Voter, threat: Threat, label: int, alpha: float) -> None:
        self.voter, self._threat, self._label, self._alpha = voter, threat, label, alpha
        self._tests = 0

    async def challenge(self, point: Points) -> Challenge:
        """Vote at one point until a rival is shown to beat the label there, or the label holds."""
        counts = np.zeros(1, dtype=np.int64)
        minority = SequentialTest(0.5, self._alpha)
        rival, duel, wins, total = -1, None, 0, 0
        while size := min(max(_FIRST_VOTES, total // 2), _MOST_VOTES - total, self.voter.remaining):
            fresh = (await votes_at(self.voter, point, size, self._label)).classes
            won = int(fresh[self._label])
            counts, wins, total = counts + fresh, wins + won, total + size
            minority.add(size - won, won)
            if duel is not None:  # its rival was named before these votes were drawn
                duel.add(int(fresh[rival]), won)
                if duel.passed:
                    return Challenge(self._refutation(point, rival), wins, total - wins)
            leader = _strongest_rival(counts, self._label)
            holds = 2 * wins - total > (np.sqrt(total) if total < _PATIENCE else 0)
            if holds or (minority.passed and wins - counts[leader] > 2 * np.sqrt(wins + counts[leader])):
                break
            if duel is None or counts[leader] > _NEW_RIVAL * counts[rival]:
                self._tests += 1
                rival, duel = leader, SequentialTest(0.5, self._alpha / (self._tests * (self._tests + 1)))
        no_majority = NO_CLEAN_MAJORITY if _changes_nothing(self._threat, point) else NO_MAJORITY
        return Challenge(no_majority if minority.passed else None, wins, total - wins)

    def _refutation(self, point: Points, rival: int) -> Finding:
        if not self._threat.holds(point):  # a sliver across a jump, or a cell on the rim of a disk
            return Finding(Verdict.UNDECIDED, "the class loses just outside the threat, across a jump or its rim")
        return refuted(self._threat, point, rival)


def refuted(threat: Threat, point: Points, rival: int) -> Finding:
    where = NOT_THE_THREAT if _changes_nothing(threat, point) else "at the witness"
    return Finding(Verdict.REFUTED, f"class {rival} beats it {where}", threat.witness(point))


def _changes_nothing(threat: Threat, point: Points) -> bool:
    return all(np.all(point[key] == identity) for key, identity in threat.identity.items())


def _strongest_rival(counts: Counts, label: int) -> int:
    return int(np.where(np.arange(len(counts)) == label, -1, counts).argmax())
