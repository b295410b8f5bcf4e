"""Estimates of the loss rate around each cell. They steer the votes and the bets, and prove nothing."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from tss_ray.certificates.pooled.cells import Cells
from tss_ray.stats.confidence import wilson_lower_bound
from tss_ray.stats.lattice import Counts, Floats, Lattice

_RADII = np.array([0.12, 1.0, 3.0, 9.0])  # of the windows, in σ
_MOST_CELLS_A_SIGMA = 256
_BORROWED = 24  # how many votes' weight the second window may lend to the first
_TELLING = 3  # losses
_BETTER_INFORMED = 2.5
_AGREEMENT = 2.0  # standard deviations by which a window may differ from a narrower one


@dataclass(frozen=True)
class LossRateEstimates:
    """What the votes so far suggest about some open cells."""

    cells: Counts
    losses: Floats  # close by, which shows a narrow dip
    votes: Floats
    broad_losses: Floats  # in the widest window that the narrower ones agree with
    broad_votes: Floats
    density: Floats  # votes a cell
    own_votes: Floats  # within a σ, which is about what the cell's stakes have seen

    def __getitem__(self, chosen: np.ndarray | slice) -> "LossRateEstimates":
        if not isinstance(chosen, slice) and chosen.dtype == bool:
            chosen = slice(None) if chosen.all() else np.flatnonzero(chosen)
        return LossRateEstimates(*(getattr(self, column)[chosen] for column in self.__match_args__))

    @cached_property
    def loss_rate(self) -> Floats:
        return self.broad_losses / (self.broad_votes + 1)

    @property
    def well_surrounded(self) -> np.ndarray:
        """Where the neighbours know so much more than the cell's own stakes that they should choose its bets."""
        return self.broad_votes > _BETTER_INFORMED * self.own_votes

    def hopeful(self, deviations: float) -> Floats:
        """A stray loss or two is no reason to give up, however few votes surround it."""
        rates, telling = np.zeros(len(self.cells)), np.flatnonzero(self.losses >= _TELLING)
        rates[telling] = wilson_lower_bound(self.losses[telling], self.votes[telling], deviations)
        return rates

    def broadly_hopeful(self, deviations: float) -> Floats:
        return wilson_lower_bound(self.broad_losses, self.broad_votes, deviations)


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

    def estimates(self, cells: Counts) -> LossRateEstimates:
        cast, lost = self._running_sums(self.wins + self.losses), self._running_sums(self.losses)
        found, corners = np.zeros((6, len(cells))), np.empty((2, 2 ** len(self.lattice.shape)), dtype=np.int64)
        _estimate(found, cast, lost, self.lattice, cells, self._radii, corners)
        return LossRateEstimates(cells, *found)

    def _running_sums(self, counts: Counts) -> Counts:
        """With a row of zeros in front, along each axis."""
        sums = np.zeros(self.lattice.shape + 1, dtype=np.int64)
        if counts.any():
            inner = sums[(slice(1, None),) * sums.ndim]
            for axis in range(sums.ndim):
                np.cumsum(inner if axis else counts.reshape(inner.shape), axis, out=inner)
        return sums.ravel()


@njit(cache=True, nogil=True, error_model="numpy")
def _estimate(
    found: Floats, cast: Counts, lost: Counts, lattice: Lattice, cells: Counts, radii: Counts, corners: Counts
) -> None:
    """Outlook's columns. The broad window is chosen by Lepski's rule."""
    shape, limits = lattice
    for n in range(len(cells)):
        cell, least, most = cells[n], 0.0, 1.0
        near_losses = near_votes = broad_losses = broad_votes = density = own_votes = 0.0
        for window in range(len(radii)):
            if len(shape) == 1:
                low, high = (
                    max(cell - radii[window, 0], limits[cell, 0]),
                    min(cell + radii[window, 0] + 1, limits[cell, 1]),
                )
                votes, against, size = cast[high] - cast[low], lost[high] - lost[low], high - low
            else:
                votes, against, size = _in_box(cast, lost, lattice, cell, radii, window, corners)
            if window < 2:
                weight = _BORROWED / max(votes - near_votes, _BORROWED) if window else 1.0
                near_losses += weight * (against - near_losses)
                near_votes += weight * (votes - near_votes)
                density, own_votes = max(density, (votes - 1) / size), votes
            if votes > 0:
                if not least * votes <= against <= most * votes:
                    break
                broad_losses, broad_votes = against, votes
                if lost[-1]:  # with no loss anywhere, all windows agree
                    leeway = _AGREEMENT * math.sqrt((against + 1) * (votes - against + 1) / (votes + 2))
                    least, most = max(least, (against - leeway) / votes), min(most, (against + leeway) / votes)
        found[0, n], found[1, n], found[2, n] = near_losses, near_votes, broad_losses
        found[3, n], found[4, n], found[5, n] = broad_votes, density, own_votes


@njit(cache=True, nogil=True, error_model="numpy", no_cpython_wrapper=True)
def _in_box(
    cast: Counts, lost: Counts, lattice: Lattice, cell: int, radii: Counts, window: int, corners: Counts
) -> tuple[int, int, int]:
    """Its votes, losses and cells. A box's sum is that of the running sums at its corners, with alternating signs."""
    corners[0, 0], corners[1, 0], count, size, stride, votes, against = 0, 1, 1, 1, 1, 0, 0
    for axis in range(len(lattice.shape) - 1, -1, -1):
        side = lattice.shape[axis]
        cell, at = cell // side, cell % side
        low = max(at - radii[window, axis], 0 if axis else lattice.limits[at, 0])
        high = min(at + radii[window, axis] + 1, side if axis else lattice.limits[at, 1])
        for corner in range(count):
            corners[0, count + corner], corners[1, count + corner] = (
                corners[0, corner] + low * stride,
                -corners[1, corner],
            )
            corners[0, corner] += high * stride
        count, size, stride = count * (2 if low else 1), size * (high - low), stride * (side + 1)
    for corner in range(count):
        votes += corners[1, corner] * cast[corners[0, corner]]
        against += corners[1, corner] * lost[corners[0, corner]]
    return votes, against, size
