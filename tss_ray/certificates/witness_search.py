"""Looking for a witness where the votes for a certificate found none. It may guess, since a test confirms each."""

import itertools
import math
from dataclasses import replace

import numpy as np

from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.result import Finding, Verdict
from tss_ray.sampling.descent import descend
from tss_ray.sampling.model_voter import ModelVoter
from tss_ray.sampling.votes import Voter, pick, size_of
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points

SEARCH_VOTES = 5000  # what a search and its challenge can use
_DESCENT_STEPS, _DESCENT_COPIES = 8, 16
_LEVELS = {1: 9, 2: 5}  # of each key, by their number; more keys get their ends only
_FIRST_VOTES, _MOST_VOTES = 8, 64  # at each point, in a round
_WEAK, _SAFE = 0.55, 0.9  # win rates


async def find_witness(voter: Voter, counterexamples: CounterexampleTest, threat: Threat, label: int) -> Finding | None:
    point, win_rate = await _weakest(voter, grid(threat, _LEVELS.get(len(threat.keys), 2)), label)
    model = counterexamples.voter
    if threat.ball and isinstance(model, ModelVoter) and voter.remaining >= 2 * _DESCENT_STEPS * _DESCENT_COPIES:
        point = await descend(model, point, threat, label, _DESCENT_STEPS, _DESCENT_COPIES)
        point, win_rate = await _weakest(voter, point, label)
    return (await counterexamples.challenge(point)).finding if win_rate < _WEAK else None


async def or_witness(
    found: Finding, voter: Voter, counterexamples: CounterexampleTest, threat: Threat, label: int
) -> Finding:
    """A refutation in place of an undecided verdict, if a search finds one."""
    attack = await find_witness(voter, counterexamples, threat, label) if found.verdict == Verdict.UNDECIDED else None
    if attack and attack.verdict == Verdict.REFUTED:
        return replace(attack, radius=found.radius, win_rates=found.win_rates)
    return found


def grid(threat: Threat, levels: int) -> Points:
    axes = [domain.grid(threat[key], levels) for key, domain in threat.domains.items()]
    return dict(zip(threat.keys, map(np.array, zip(*itertools.product(*axes), strict=True)), strict=True))


async def _weakest(voter: Voter, points: Points, label: int) -> tuple[Points, float]:
    """Successive halving: the point with the lowest win rate, and that rate."""
    alive = np.arange(size_of(points))
    wins, votes, each = np.zeros(len(alive)), 0, _FIRST_VOTES
    while len(alive) * each <= voter.remaining // 2:
        wins += (await voter.take({key: points[key][alive] for key in points}, np.full(len(alive), each), label)).wins
        votes += each
        kept = np.argsort(wins, kind="stable")[: math.ceil(len(alive) / 2)]
        alive, wins, each = alive[kept], wins[kept], min(2 * each, _MOST_VOTES)
        if len(alive) == 1 or wins[0] > _SAFE * votes:
            break
    return pick(points, int(alive[0])), float(wins[0] / votes) if votes else 0.0
