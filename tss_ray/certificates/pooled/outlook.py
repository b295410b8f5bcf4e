"""Estimates of the loss rate around each cell. They steer the votes and the bets, and prove nothing."""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit

from tss_ray.certificates.pooled.cells import Cells
from tss_ray.stats.confidence import hopeful_rate
from tss_ray.stats.lattice import Counts, Floats, Lattice

_RADII = np.array([0.12, 1.0, 3.0, 9.0])  # of the windows, in σ
_MOST_CELLS_A_SIGMA = 256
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
        self.lattice = cells.lattice
        self.wins, self.losses = np.zeros((2, self.lattice.shape.prod()), dtype=np.int64)
        self.cells_a_sigma = np.rint(1 / np.clip(cells.widths, 1 / _MOST_CELLS_A_SIGMA, 1)).astype(np.int64)
        self._radii = np.outer(_RADII, self.cells_a_sigma).astype(np.int64)

    def add(self, cells: Counts, wins: Counts, losses: Counts) -> None:
        np.add.at(self.wins, cells, wins)
        np.add.at(self.losses, cells, losses)

    def outlook(self, cells: Counts) -> Outlook:
        cast, lost = self._running_sums(self.wins + self.losses), self._running_sums(self.losses)
        return Outlook(cells, *_estimates(cast, lost, self.lattice, cells, self._radii))

    def _running_sums(self, counts: Counts) -> Counts:
        sums = counts.reshape(self.lattice.shape)
        for axis in range(sums.ndim):
            sums = sums.cumsum(axis)
        return sums.ravel()


@njit(cache=True, nogil=True, error_model="numpy")
def _estimates(cast: Counts, lost: Counts, lattice: Lattice, cells: Counts, radii: Counts) -> Floats:
    """Outlook's columns. The broad window is chosen by Lepski's rule."""
    found = np.zeros((6, len(cells)))
    near_losses, near_votes, broad_losses, broad_votes, density, own_votes = found
    corners, signs = np.empty((2, 2 ** len(lattice.shape)), dtype=np.int64)
    at = np.empty_like(lattice.shape)
    for n, cell in enumerate(cells):
        for axis in range(len(at) - 1, 0, -1):
            cell, at[axis] = divmod(cell, lattice.shape[axis])
        at[0], least, most = cell, 0.0, 1.0
        for window in range(len(radii)):
            # A box's sum is that of the running sums at its corners, with alternating signs.
            corners[0], signs[0], count, size, votes, against = 0, 1, 1, 1, 0, 0
            for axis, side in enumerate(lattice.shape):
                low = max(at[axis] - radii[window, axis], 0 if axis else lattice.limits[cell, 0])
                high = min(at[axis] + radii[window, axis] + 1, side if axis else lattice.limits[cell, 1])
                for corner in range(count):
                    corners[count + corner], signs[count + corner] = corners[corner] * side + low - 1, -signs[corner]
                    corners[corner] = corners[corner] * side + high - 1
                count, size = count * (2 if low else 1), size * (high - low)
            for corner in range(count):
                votes += signs[corner] * cast[corners[corner]]
                against += signs[corner] * lost[corners[corner]]
            if window < 2:
                weight = _BORROWED / max(votes - near_votes[n], _BORROWED) if window else 1.0
                near_losses[n] += weight * (against - near_losses[n])
                near_votes[n] += weight * (votes - near_votes[n])
                density[n], own_votes[n] = max(density[n], (votes - 1) / size), votes
            if votes > 0:
                rate = against / votes
                if not least <= rate <= most:
                    break
                broad_losses[n], broad_votes[n] = against, votes
                leeway = _AGREEMENT * math.sqrt((against + 1) * (votes - against + 1) / (votes + 2)) / votes
                least, most = max(least, rate - leeway), min(most, rate + leeway)
    return found
