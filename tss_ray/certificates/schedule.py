"""Where the pooled certificate votes next. It reads earlier rounds only, so no choice here can affect soundness."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from tss_ray.certificates.cells import Cells
from tss_ray.stats.confidence import hopeful_rate
from tss_ray.stats.evidence import Evidence, cheapest_bets
from tss_ray.stats.spread import Counts, Floats, piece_limits, spread

_NEAR, _WIDE = 0.3, 1.5  # in σ: the radii of the two windows over which the win rate is estimated
_BORROWED = 24  # how many votes' weight the wide window may lend to the near one
_LEVELS = 12
_AHEAD = 0.9  # the least share of its effect that a vote placed ahead of a cell must keep


@dataclass(frozen=True)
class Outlook:
    """What the votes so far suggest about some open cells."""

    cells: Counts
    losses: Floats  # in a window around each
    votes: Floats
    density: Floats  # votes a cell

    def __getitem__(self, chosen: np.ndarray | slice) -> "Outlook":
        return Outlook(self.cells[chosen], self.losses[chosen], self.votes[chosen], self.density[chosen])

    @property
    def loss_rate(self) -> Floats:
        return self.losses / (self.votes + 1)

    def hopeful(self, deviations: float) -> Floats:
        return hopeful_rate(self.losses, self.votes, deviations)


class Schedule:
    def __init__(self, cells: Cells) -> None:
        self._cells, self._limits = cells, piece_limits(cells.piece_sizes)
        rows, columns = cells.shape
        self.wins, self.losses = np.zeros(rows * columns, dtype=np.int64), np.zeros(rows * columns, dtype=np.int64)
        self._stride = [min(max(round(1 / max(axis.width, 1e-9)), 1), 16) for axis in (cells.path, cells.brightness)]
        down, across = np.ogrid[: int(_WIDE * self._stride[0]) + 1, : min(int(_WIDE * self._stride[1]) + 1, columns)]
        distance = np.hypot(down / self._stride[0], across / self._stride[1])
        self._window = np.maximum(1 - distance[..., None] / np.array([_NEAR, _WIDE]), 0)
        self._seen_votes, self._seen_losses = np.zeros((2, rows, columns, 2))

    def record(self, cells: Counts, wins: Counts, losses: Counts) -> None:
        self.wins[cells] += wins
        self.losses[cells] += losses
        spread(self._seen_votes, self._limits, cells, wins + losses, self._window)
        spread(self._seen_losses, self._limits, cells, losses, self._window)

    def first_pass(self, most: int) -> Counts:
        """About one vote a σ of path, in every piece, at both ends of the brightness range."""
        rows = np.concatenate(
            [
                start + np.unique(np.linspace(0, size - 1, (size - 2) // self._stride[0] + 2).astype(np.int64))
                for start, size in zip(np.unique(self._limits[:, 0]), self._cells.piece_sizes, strict=True)
            ]
        )
        columns = self._cells.shape[1]
        cells = np.unique(rows[:, None] * columns + np.array([0, columns - 1]))
        return cells[np.linspace(0, len(cells) - 1, min(len(cells), most)).astype(np.int64)]

    def outlook(self, cells: Counts) -> Outlook:
        votes, losses = self._seen_votes.reshape(-1, 2)[cells], self._seen_losses.reshape(-1, 2)[cells]
        lent = _BORROWED / np.maximum(votes[:, 1], _BORROWED)
        density = (votes / self._total(self._window)).max(axis=1)
        return Outlook(cells, losses[:, 0] + lent * losses[:, 1], votes[:, 0] + lent * votes[:, 1], density)

    def costs_alone(self, evidence: Evidence, outlook: Outlook, deviations: float) -> Floats:
        """At a hopeful win rate, the votes that would clear each cell if all were cast there."""
        drifts = _drifts(outlook.hopeful(deviations), evidence.on_win[0, 0], evidence.on_loss[0, 0])
        return cheapest_bets(evidence.shortfalls(outlook.cells), drifts)[1]

    def shares(self, evidence: Evidence, outlook: Outlook, deviations: float) -> Floats:
        """At a hopeful win rate, the votes that each cell needs if its neighbours get as many."""
        drifts = _drifts(outlook.hopeful(deviations), self._total(evidence.on_win), self._total(evidence.on_loss))
        return cheapest_bets(evidence.shortfalls(outlook.cells), drifts)[1]

    def plan(self, evidence: Evidence, outlook: Outlook) -> Counts:
        """Flat: votes that should clear these cells, but no more than multiply the votes around each."""
        rate = np.minimum(outlook.loss_rate, 0.88 * evidence.floor)
        drifts = _drifts(rate, self._total(evidence.on_win), self._total(evidence.on_loss))
        shortfalls = evidence.shortfalls(outlook.cells)
        bets, _ = cheapest_bets(shortfalls, drifts)
        own = np.arange(len(bets)), bets
        leading = shortfalls[own] <= shortfalls.min(axis=1)  # then the other bets' stakes help too
        missing = np.where(leading, evidence.goal - evidence.log_evidence[outlook.cells], shortfalls[own])
        growth = np.where(outlook.losses > 0, 1.0, 3.0)
        thinnest = 1 / self._total(self._window)[1]
        goals = np.minimum(missing, growth * np.maximum(outlook.density, thinnest) * drifts[own])
        plan = np.zeros(self._cells.shape, dtype=np.int64)
        _cover(
            plan, self._limits, outlook.cells, np.maximum(goals, 1e-6), rate, bets, evidence.on_win, evidence.on_loss
        )
        return plan.ravel()

    def _total(self, patch: Floats) -> Floats:
        """What one vote in every cell adds to a cell in the middle of the grid."""
        rows, columns = int(self._cells.piece_sizes.max()), self._cells.shape[1]
        offsets = [np.abs(np.arange(-(size // 2), size - size // 2)) for size in (min(rows, 2 * len(patch)), columns)]
        kept = [each[each < size] for each, size in zip(offsets, patch.shape, strict=False)]
        return patch[np.ix_(*kept)].sum(axis=(0, 1))


def _drifts(loss_rates: Floats, on_win: Floats, on_loss: Floats) -> Floats:
    return on_win + np.outer(loss_rates, on_loss - on_win)


@njit(cache=True, nogil=True)
def _cover(
    plan: Counts, limits: Counts, cells: Counts, goals: Floats, rates: Floats, bets: Counts, win: Floats, loss: Floats
) -> None:
    """Greedy covering. All shortfalls are lowered together, level by level, which spreads the votes evenly."""
    columns = plan.shape[1]
    slots = np.full(plan.size, -1, dtype=np.int32)
    slots[cells] = np.arange(len(cells)).astype(np.int32)
    left = goals.copy()
    for level in range(_LEVELS - 1, -1, -1):
        for n in range(len(cells)):
            excess = left[n] - goals[n] * level / _LEVELS
            if excess <= 0:
                continue
            row, column = divmod(cells[n], columns)
            gain = max((1 - rates[n]) * win[0, 0, bets[n]] + rates[n] * loss[0, 0, bets[n]], 1e-6)
            count = int(np.ceil(excess / gain))
            # Vote as far ahead as still serves this cell: the cells behind it are served already.
            for k in range(1, min(len(win), limits[row, 1] - row)):
                further = (1 - rates[n]) * win[k, 0, bets[n]] + rates[n] * loss[k, 0, bets[n]]
                if count * further < excess or further < _AHEAD * gain or slots[cells[n] + k * columns] < 0:
                    break
                row += 1
            plan[row, column] += count
            for i in range(max(limits[row, 0], row - len(win) + 1), min(limits[row, 1], row + len(win))):
                for m in range(max(0, column - win.shape[1] + 1), min(columns, column + win.shape[1])):
                    slot = slots[i * columns + m]
                    if slot >= 0:
                        place = abs(i - row), abs(m - column), bets[slot]
                        left[slot] -= count * max((1 - rates[slot]) * win[place] + rates[slot] * loss[place], 0.0)
