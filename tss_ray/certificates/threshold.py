"""Resolvable threats: one win rate, at one point, against the whole set's threshold."""

import math
from dataclasses import replace

from tss_ray.certificates.options import Options
from tss_ray.certificates.result import TOO_LITTLE_NOISE, Finding, Verdict
from tss_ray.certificates.search import SEARCH_VOTES, find_witness
from tss_ray.certificates.votes import Voter, votes_at
from tss_ray.certificates.witness import Challenger
from tss_ray.stats.confidence import hopeful_rate, rate_upper_bound
from tss_ray.stats.evidence import LEAST_FLOOR, SequentialTest, sure_votes
from tss_ray.threats.base import Points
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.threshold import anchor, largest_size, loss_floor

_RADIUS_VOTES, _PAPER_VOTES = 10_000, 100_000


def prove(voter: Voter, challenger: Challenger, smoothing: Smoothing, options: Options, label: int) -> Finding:
    threat, noise, paper = smoothing.threat, smoothing.noise, options.method == "paper"
    floor, radius = loss_floor(threat, noise, paper), None
    if paper or options.radius:
        spare = voter.remaining - min(SEARCH_VOTES, voter.remaining // 10)
        trials = min(_fixed_votes(floor, options), spare)
        wins = int(votes_at(voter, anchor(threat), trials, label).wins[0]) if trials else 0
        losing = rate_upper_bound(trials - wins, trials, options.alpha)
        passed, reachable = losing < floor, rate_upper_bound(0, trials, options.alpha) < floor
        if options.radius:
            radius = largest_size(threat, noise, options.radius, losing, paper)
            if passed:  # the search rounds down, but the threat's own size has just been shown
                radius = max(radius or 0.0, threat.size(options.radius) or 0.0)
    else:
        reachable = sure_votes(floor, options.alpha) <= voter.remaining
        passed = reachable and _bet(voter, anchor(threat), floor, options.alpha, label)
    if passed:
        return Finding(Verdict.CERTIFIED, radius=radius)
    unmet = Finding(Verdict.UNDECIDED, f"the win rate was not shown to be above the threshold {1 - floor:.6g}")
    found = find_witness(voter, challenger, threat, label) or (unmet if reachable else TOO_LITTLE_NOISE)
    return replace(found, radius=radius)


def least_votes(smoothing: Smoothing, options: Options) -> float:
    """The cost when every vote wins."""
    floor = loss_floor(smoothing.threat, smoothing.noise, options.method == "paper")
    if options.radius:
        return _fixed_votes(floor, options)
    votes = sure_votes(floor, options.alpha)
    return max(votes, min(_PAPER_VOTES, options.max_samples or math.inf)) if options.method == "paper" else votes


def _fixed_votes(floor: float, options: Options) -> int:
    """Chosen before any vote. More votes give a larger radius, so a radius gets all of `max_samples`."""
    if options.radius and options.max_samples:
        return options.max_samples
    if options.method == "paper":
        return _PAPER_VOTES
    return math.ceil(min(max(-4 * math.log(options.alpha) / max(floor, LEAST_FLOOR), _RADIUS_VOTES), _PAPER_VOTES))


def _bet(voter: Voter, point: Points, floor: float, alpha: float, label: int) -> bool:
    test = SequentialTest(floor, alpha)
    while not test.passed:
        votes = test.wins + test.losses
        if test.votes_needed(float(hopeful_rate(test.losses, votes, deviations=3))) > voter.remaining:
            return False
        forecast = test.votes_needed(test.losses / max(votes, 1))
        size = min(math.ceil(min(max(forecast, 4), max(votes, 64))), voter.remaining)
        if size == 0:
            return False
        wins = int(votes_at(voter, point, size, label).wins[0])
        test.add(wins, size - wins)
    return True
