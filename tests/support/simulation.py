"""Certificates without a network: votes are drawn from a known win rate."""

import numpy as np

from tss_ray.certificates import pooled
from tss_ray.certificates.cells import Axis, Cells
from tss_ray.certificates.options import Options
from tss_ray.certificates.votes import Tally
from tss_ray.certificates.witness import Challenger
from tss_ray.threats.threat import Threat


class SimulatedVoter:
    """Class 0 wins at `win_rate(**point)`; the other votes are split evenly among `rivals` classes."""

    def __init__(self, win_rate, seed=0, budget=100_000, rivals=1):
        self.win_rate, self.remaining, self.rivals = win_rate, budget, rivals
        self.random = np.random.default_rng(seed)
        self.samples = self.rounds = 0

    def take(self, points, repeats, label):
        total = int(repeats.sum())
        assert label == 0 and 0 < total <= self.remaining
        self.remaining, self.samples, self.rounds = self.remaining - total, self.samples + total, self.rounds + 1
        wins = self.random.binomial(repeats, self.win_rate(**points))
        others = self.random.multinomial(total - wins.sum(), np.full(self.rivals, 1 / self.rivals))
        return Tally(wins, np.array([wins.sum(), *others]))


def straight_path(reach, brightness=0.0, l2=None):
    """Cells for rotation ±reach along a straight path of one σ a degree, with brightness in units of its σ."""

    def axis(key, half, per_sigma):
        count = max(round(2 * half * per_sigma), 1)
        marks = np.linspace(-half, half, 2 * count + 1)
        return Axis(key, marks[:-1:2], marks[1::2], marks[2::2], 2 * half / count)

    keys = {"rotation": reach, "brightness": brightness, "l2": l2}
    threat = Threat.parse({key: size for key, size in keys.items() if size})
    path = axis("rotation", reach, 16)
    return Cells(threat, path, axis("brightness", brightness, 8), np.array([len(path.centres)]), 1.0, 0.0)


def run_pooled(cells, voter, **options):
    options = Options(**options)
    return pooled.prove(voter, Challenger(voter, cells.threat, 0, options.alpha), cells, options, 0)
