"""Certificates without a network: votes are drawn from a known win rate."""

import numpy as np

from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.pooled.cells import Cells
from tss_ray.certificates.pooled.pooled_test import LatticeTest
from tss_ray.certificates.pooled.proof import prove_by_cells
from tss_ray.certificates.pooled.schedule import LatticeSchedule
from tss_ray.certificates.pooled.strategy import Strategy
from tss_ray.sampling.votes import Tally
from tss_ray.threats.noise import Noise
from tss_ray.threats.threat import Threat
from tss_ray.transformations.domains import Axis


class SimulatedVoter:
    """Class 0 wins at `win_rate(**point)`; the other votes are split evenly among `rivals` classes."""

    def __init__(self, win_rate, seed=0, budget=100_000, rivals=1):
        self.win_rate, self.remaining, self.rivals = win_rate, budget, rivals
        self.random = np.random.default_rng(seed)
        self.samples = self.rounds = 0

    async def take(self, points, repeats, label, anchors=None):
        total = int(repeats.sum())
        assert label == 0 and 0 < total <= self.remaining
        self.remaining, self.samples, self.rounds = self.remaining - total, self.samples + total, self.rounds + 1
        wins = self.random.binomial(
            repeats, self.win_rate(**points, **({} if anchors is None else {"anchors": anchors}))
        )
        others = self.random.multinomial(total - wins.sum(), np.full(self.rivals, 1 / self.rivals))
        return Tally(wins, np.array([wins.sum(), *others]))


def settled(work):
    """Simulated votes wait for no device, so the work ends at its first step."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("it asked for a device")


def straight_path(reach, brightness=0.0, l2=None):
    """Cells for rotation ±reach along a straight path of one σ a degree, with brightness in units of its σ."""

    def axis(half, per_sigma):
        count = max(round(2 * half * per_sigma), 1)
        marks = np.linspace(-half, half, 2 * count + 1)
        return [Axis(marks[:-1:2], marks[1::2], marks[2::2], 2 * half / count, half / count)]

    keys = {"rotation": reach, "brightness": brightness, "l2": l2}
    threat = Threat.parse({key: size for key, size in keys.items() if size})
    axes = {"rotation": axis(reach, 16)} | ({"brightness": axis(brightness, 8)} if brightness else {})
    return Cells(threat, Noise.parse({"pixel": 1, "brightness": 1}), axes, np.array([len(axes["rotation"][0].centres)]))


def run_pooled(cells, voter, alpha=0.001, radius=None):
    test = LatticeTest(voter, cells, 0, alpha)
    strategy = Strategy(test, LatticeSchedule, CounterexampleTest(voter, cells.threat, 0, alpha))
    return settled(prove_by_cells(test, strategy, radius))
