"""Where the pooled certificate votes next. It reads earlier rounds only, so no choice here can affect soundness."""

import numpy as np
from numba import njit

from tss_ray.certificates.cells import Cells
from tss_ray.certificates.outlook import Outlook, Record
from tss_ray.stats.evidence import Evidence
from tss_ray.stats.spread import Counts, Floats

_RATES = 256  # forecasts are tabulated at this many loss rates
_LEVELS = 12
_AHEAD = 0.9  # the least share of its effect that a vote placed ahead of a cell must keep
_SPARE = 1.003  # the hedged part of a stake gains less than the best bet does
_EVEN = 1.045  # evenly laid votes leave ripples, and mending one costs a whole vote
_GROWTH, _SURE_GROWTH = 1.0, 3.0


def first_pass(cells: Cells, record: Record, most: int) -> Counts:
    """Flat: about one vote a σ of path, in every piece, at both ends of the brightness range."""
    rows = np.concatenate(
        [
            start + np.unique(np.linspace(0, size - 1, (size - 2) // record.cells_a_sigma[0] + 2).astype(np.int64))
            for start, size in zip(np.unique(record.limits[:, 0]), cells.piece_sizes, strict=True)
        ]
    )
    columns = cells.shape[1]
    chosen = np.unique(rows[:, None] * columns + np.array([0, columns - 1]))
    chosen = chosen[np.linspace(0, len(chosen) - 1, min(len(chosen), most)).astype(np.int64)]
    return np.bincount(chosen, minlength=len(record.wins))


class Schedule:
    def __init__(self, cells: Cells, record: Record, evidence: Evidence) -> None:
        self._cells, self._evidence = cells, evidence
        rows, columns = (min(pair) for pair in zip(record.cells_a_sigma, cells.shape, strict=True))
        self._thinnest = 1 / (1.5 * rows * columns)
        rates = np.linspace(0, evidence.floor, _RATES)
        own = _drifts(rates, evidence.on_win[0, 0], evidence.on_loss[0, 0])
        pooled = _drifts(rates, self._total(evidence.on_win), self._total(evidence.on_loss))
        self._bets = pooled.argmax(axis=1)
        self._own_drift, self._pooled_drift = (np.maximum(each.max(axis=1), 1e-300) for each in (own, pooled))

    def costs_alone(self, cells: Counts, loss_rates: Floats) -> Floats:
        """The votes that would clear each cell if all were cast there."""
        return self._missing(cells) / self._own_drift[self._entries(loss_rates)]

    def shares(self, cells: Counts, loss_rates: Floats) -> Floats:
        """The votes that each cell needs if its neighbours get as many."""
        return self._missing(cells) / self._pooled_drift[self._entries(loss_rates)]

    def plan(self, outlook: Outlook) -> Counts:
        """Flat: votes that should clear these cells, but no more than multiply the votes around each."""
        evidence, cells = self._evidence, outlook.cells
        rates = np.minimum(outlook.loss_rate, 0.88 * evidence.floor)
        entries = self._entries(rates)
        drifts, growth = self._pooled_drift[entries], np.where(outlook.broad_losses > 0, _GROWTH, _SURE_GROWTH)
        allowed = growth * np.maximum(outlook.density, self._thinnest) * drifts
        missing = self._missing(cells) * _SPARE
        goals = np.maximum(np.minimum(missing, allowed), 1e-6)
        plan = np.zeros(self._cells.shape, dtype=np.int64)
        if plan.shape[1] == 1:  # along a line, even spacing is cheapest, and only gaps are left to cover
            plan[cells, 0] = np.diff(np.floor(np.cumsum(goals / drifts * _EVEN)), prepend=0)
            goals = np.where(missing <= allowed, goals, goals / 2)
        _cover(plan, evidence.limits, cells, goals, rates, self._bets[entries], evidence.on_win, evidence.on_loss)
        return plan.ravel()

    def _missing(self, cells: Counts) -> Floats:
        return self._evidence.goal - self._evidence.log_evidence[cells]

    def _entries(self, loss_rates: Floats) -> Counts:
        return np.minimum(loss_rates / self._evidence.floor * (_RATES - 1) + 0.5, _RATES - 1).astype(np.int64)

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
    """Add to the plan until it meets the goals. All are approached together, level by level, to spread the votes."""
    columns = plan.shape[1]
    slots = np.full(plan.size, -1, dtype=np.int32)
    slots[cells] = np.arange(len(cells)).astype(np.int32)
    left = goals.copy()

    def credit(row: int, column: int, count: int) -> None:
        for i in range(max(limits[row, 0], row - len(win) + 1), min(limits[row, 1], row + len(win))):
            for m in range(max(0, column - win.shape[1] + 1), min(columns, column + win.shape[1])):
                slot = slots[i * columns + m]
                if slot >= 0:
                    place = abs(i - row), abs(m - column), bets[slot]
                    left[slot] -= count * max((1 - rates[slot]) * win[place] + rates[slot] * loss[place], 0.0)

    for cell in cells:
        row, column = divmod(cell, columns)
        if plan[row, column]:
            credit(row, column, plan[row, column])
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
            credit(row, column, count)
