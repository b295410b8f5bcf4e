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
_DESCENT_STEPS = 8
_DESCENT_COPIES = 16  # noisy ones, in each step
_GRID_LEVELS = {1: 9, 2: 5}  # the values of each key, by the number of keys; more keys get their ends only
_FIRST_REPEATS = 8  # the votes at each point in the first round
_MAX_REPEATS = 64
_WEAK_WIN_RATE = 0.55  # under this, a point is challenged
_SAFE_WIN_RATE = 0.9  # over this at the weakest point, the search ends


async def find_witness(voter: Voter, counterexamples: CounterexampleTest, threat: Threat, label: int) -> Finding | None:
    """Challenge the weakest point of a grid, with an ℓ₂ change from gradient steps if the threat allows one."""
    levels = _GRID_LEVELS.get(len(threat.keys), 2)
    point, win_rate = await _weakest(voter, grid(threat, levels), label)
    model_voter = counterexamples.voter
    can_afford_descent = voter.remaining >= 2 * _DESCENT_STEPS * _DESCENT_COPIES
    if threat.ball and isinstance(model_voter, ModelVoter) and can_afford_descent:
        point = await descend(model_voter, point, threat, label, _DESCENT_STEPS, _DESCENT_COPIES)
        point, win_rate = await _weakest(voter, point, label)
    if win_rate >= _WEAK_WIN_RATE:
        return None
    return (await counterexamples.challenge(point)).finding


async def or_witness(
    finding: Finding, voter: Voter, counterexamples: CounterexampleTest, threat: Threat, label: int
) -> Finding:
    """The finding itself, or a refutation in place of an undecided one if a search finds a witness."""
    if finding.verdict != Verdict.UNDECIDED:
        return finding
    searched = await find_witness(voter, counterexamples, threat, label)
    if searched and searched.verdict == Verdict.REFUTED:
        return replace(searched, radius=finding.radius, win_rates=finding.win_rates)
    return finding


def grid(threat: Threat, levels: int) -> Points:
    """Every combination of about `levels` values of each key."""
    values_by_key = [domain.grid(threat[key], levels) for key, domain in threat.domains.items()]
    combinations = list(itertools.product(*values_by_key))
    return {key: np.array([values[column] for values in combinations]) for column, key in enumerate(threat.keys)}


async def _weakest(voter: Voter, points: Points, label: int) -> tuple[Points, float]:
    """The point with the lowest win rate, and that rate, by successive halving."""
    candidates = np.arange(size_of(points))
    wins = np.zeros(len(candidates))
    votes = 0  # so far, at each candidate
    repeats = _FIRST_REPEATS
    while len(candidates) * repeats <= voter.remaining // 2:
        candidate_points = {key: values[candidates] for key, values in points.items()}
        tally = await voter.take(candidate_points, np.full(len(candidates), repeats), label)
        wins += tally.wins
        votes += repeats
        weaker_half = np.argsort(wins, kind="stable")[: math.ceil(len(candidates) / 2)]
        candidates = candidates[weaker_half]
        wins = wins[weaker_half]
        repeats = min(2 * repeats, _MAX_REPEATS)
        if len(candidates) == 1 or wins[0] > _SAFE_WIN_RATE * votes:
            break
    win_rate = float(wins[0] / votes) if votes else 0.0
    return pick(points, int(candidates[0])), win_rate
