"""One image's votes so far, by cell. A restarted `LatticeTest` bets on them again, so the counts must be exact."""

import numpy as np

from tss_ray.certificates.pooled.cells import Cells
from tss_ray.certificates.result import WinRate
from tss_ray.stats.lattice import Counts

_WIN_RATE_BINS = 40


class VoteHistory:
    """The wins and losses in each cell."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        self.wins = np.zeros(cells.count, dtype=np.int64)
        self.losses = np.zeros(cells.count, dtype=np.int64)

    def add(self, cells: Counts, wins: Counts, losses: Counts) -> None:
        np.add.at(self.wins, cells, wins)
        np.add.at(self.losses, cells, losses)

    @property
    def votes(self) -> Counts:
        return self.wins + self.losses

    @property
    def total(self) -> int:
        return int(self.wins.sum() + self.losses.sum())

    def win_rates(self) -> tuple[WinRate, ...]:
        """For the report: the votes in equal bins along the threat's plotted key."""
        key = self._cells.threat.plotted
        if key is None:
            return ()
        centres = self._cells.axes[key][0].centres
        edges = np.linspace(centres[0] - 1e-6, centres[-1] + 1e-6, _WIN_RATE_BINS + 1)
        middles = (edges[1:] + edges[:-1]) / 2
        voted = np.flatnonzero(self.votes)
        values = self._cells.points(voted)[key]
        wins, _ = np.histogram(values, edges, weights=self.wins[voted])
        votes, _ = np.histogram(values, edges, weights=self.votes[voted])
        return tuple(WinRate(float(middles[n]), int(wins[n]), int(votes[n])) for n in np.flatnonzero(votes))
