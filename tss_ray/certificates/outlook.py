"""Estimates of the loss rate around each cell. They steer the votes and the bets, and prove nothing."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from tss_ray.certificates.cells import Cells
from tss_ray.stats.confidence import hopeful_rate
from tss_ray.stats.spread import Counts, Floats, piece_limits

_RADII = np.array([0.12, 1.0, 3.0, 9.0])  # of the windows, in σ
_BORROWED = 24  # how many votes' weight the second window may lend to the first
_TELLING = 3  # losses
_BETTER_INFORMED = 2.5
_AGREEMENT = 2.0  # standard deviations by which a window may differ from a narrower one


@dataclass(frozen=True)
class Outlook:
    """What the votes so far suggest about some open cells."""

    cells: Counts
    losses: Floats  # close by, which shows a narrow dip
    votes: Floats
    broad_losses: Floats  # in the widest window that the narrower ones agree with
    broad_votes: Floats
    density: Floats  # votes a cell
    own_votes: Floats  # within a σ, which is about what the cell's stakes have seen

    def __getitem__(self, chosen: np.ndarray | slice) -> "Outlook":
        return Outlook(*(column[chosen] for column in vars(self).values()))

    @property
    def loss_rate(self) -> Floats:
        return self.broad_losses / (self.broad_votes + 1)

    @property
    def well_surrounded(self) -> np.ndarray:
        """Where the neighbours know so much more than the cell's own stakes that they should choose its bets."""
        return self.broad_votes > _BETTER_INFORMED * self.own_votes

    def hopeful(self, deviations: float) -> Floats:
        """A stray loss or two is no reason to give up, however few votes surround it."""
        return np.where(self.losses >= _TELLING, hopeful_rate(self.losses, self.votes, deviations), 0.0)

    def broadly_hopeful(self, deviations: float) -> Floats:
        return hopeful_rate(self.broad_losses, self.broad_votes, deviations)


class Record:
    """Every vote so far, by cell."""

    def __init__(self, cells: Cells) -> None:
        self.limits, self._shape = piece_limits(cells.piece_sizes), cells.shape
        self.wins, self.losses = np.zeros((2, math.prod(cells.shape)), dtype=np.int64)
        self.cells_a_sigma = [min(max(round(1 / max(a.width, 1e-9)), 1), 64) for a in (cells.path, cells.brightness)]
        self._radii = np.outer(_RADII, self.cells_a_sigma).astype(np.int64)

    def add(self, cells: Counts, wins: Counts, losses: Counts) -> None:
        self.wins[cells] += wins
        self.losses[cells] += losses

    def outlook(self, cells: Counts) -> Outlook:
        wins, losses = self.wins.reshape(self._shape), self.losses.reshape(self._shape)
        return Outlook(cells, *_estimates(wins, losses, self.limits, cells, self._radii))


@njit(cache=True, nogil=True)
def _running_sums(counts: Counts) -> Floats:
    sums = np.zeros((counts.shape[0] + 1, counts.shape[1] + 1))
    for row in range(counts.shape[0]):
        along = 0
        for column in range(counts.shape[1]):
            along += counts[row, column]
            sums[row + 1, column + 1] = sums[row, column + 1] + along
    return sums


@njit(cache=True, nogil=True, error_model="numpy")
def _estimates(wins: Counts, losses: Counts, limits: Counts, cells: Counts, radii: Counts) -> Floats:
    """Outlook's columns. The broad window is chosen by Lepski's rule."""
    cast, lost = _running_sums(wins + losses), _running_sums(losses)
    found = np.zeros((6, len(cells)))
    for n in range(len(cells)):
        row, column = divmod(cells[n], wins.shape[1])
        least, most = 0.0, 1.0
        for window in range(len(radii)):
            down, across = radii[window, 0], radii[window, 1]
            top, bottom = max(row - down, limits[row, 0]), min(row + down + 1, limits[row, 1])
            west, east = max(column - across, 0), min(column + across + 1, wins.shape[1])
            votes = cast[bottom, east] - cast[top, east] - cast[bottom, west] + cast[top, west]
            against = lost[bottom, east] - lost[top, east] - lost[bottom, west] + lost[top, west]
            if window < 2:
                weight = _BORROWED / max(votes - found[1, n], _BORROWED) if window else 1.0
                found[0, n] += weight * (against - found[0, n])
                found[1, n] += weight * (votes - found[1, n])
                found[4, n] = max(found[4, n], (votes - 1) / ((bottom - top) * (east - west)))
                found[5, n] = votes
            if votes > 0:
                rate = against / votes
                if not least <= rate <= most:
                    break
                found[2, n], found[3, n] = against, votes
                leeway = _AGREEMENT * math.sqrt((against + 1) * (votes - against + 1) / (votes + 2)) / votes
                least, most = max(least, rate - leeway), min(most, rate + leeway)
    return found
