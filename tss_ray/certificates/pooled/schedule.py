"""Where the pooled certificate votes next. It reads earlier rounds only, so no choice here can affect soundness."""

import numpy as np
from numba import njit

from tss_ray.certificates.pooled.cells import Cells
from tss_ray.certificates.pooled.outlook import Outlook, Record
from tss_ray.stats.evidence import Evidence
from tss_ray.stats.lattice import Counts, Floats, Lattice, overlap

_RATES = 256  # forecasts are tabulated at this many loss rates
_WORST_PLANNED = 0.88  # loss rate, as a share of the floor
_THINNEST = 1.5  # σ, or square σ and so on, for one vote
_LEVELS = 12
_AHEAD = 0.9  # the least share of its effect that a vote placed ahead of a cell must keep
_SPARE = 1.003  # the hedged part of a stake gains less than the best bet does
_EVEN = 1.045  # evenly laid votes leave ripples, and mending one costs a whole vote
_GROWTH, _SURE_GROWTH = 1.0, 3.0


def first_pass(cells: Cells, record: Record, most: int) -> Counts:
    """About one vote a σ of the first axis, in every piece, at both ends of each other axis."""
    chosen = np.concatenate(
        [
            start + np.unique(np.linspace(0, size - 1, (size - 2) // record.cells_a_sigma[0] + 2).astype(np.int64))
            for start, size in zip(np.unique(cells.lattice.limits[:, 0]), cells.piece_sizes, strict=True)
        ]
    )
    for side in cells.lattice.shape[1:]:
        chosen = np.unique(chosen[:, None] * side + np.array([0, side - 1]))
    chosen = chosen[cells.needed[chosen]]
    chosen = chosen[np.linspace(0, len(chosen) - 1, min(len(chosen), most)).astype(np.int64)]
    return np.bincount(chosen, minlength=len(record.wins))


class Schedule:
    def __init__(self, record: Record, evidence: Evidence) -> None:
        self._evidence = evidence
        self._thinnest = 1 / (_THINNEST * np.minimum(record.cells_a_sigma, evidence.lattice.shape).prod())
        rates, centre = np.linspace(0, evidence.floor, _RATES), tuple(evidence.reach)
        own = _drifts(rates, evidence.on_win[centre], evidence.on_loss[centre])
        pooled = _drifts(rates, self._total(evidence.on_win), self._total(evidence.on_loss))
        self._bets = pooled.argmax(axis=1)
        self._own_drift, self._pooled_drift = (np.maximum(each.max(axis=1), 1e-300) for each in (own, pooled))

    def costs_alone(self, cells: Counts, loss_rates: Floats) -> Floats:
        return self._missing(cells) / self._own_drift[self._entries(loss_rates)]

    def shares(self, cells: Counts, loss_rates: Floats) -> Floats:
        return self._missing(cells) / self._pooled_drift[self._entries(loss_rates)]

    def plan(self, outlook: Outlook) -> Counts:
        """Votes that should clear these cells, but no more than multiply the votes around each."""
        evidence, cells = self._evidence, outlook.cells
        rates = np.minimum(outlook.loss_rate, _WORST_PLANNED * evidence.floor)
        entries = self._entries(rates)
        drifts, growth = self._pooled_drift[entries], np.where(outlook.broad_losses > 0, _GROWTH, _SURE_GROWTH)
        allowed = growth * np.maximum(outlook.density, self._thinnest) * drifts
        missing = self._missing(cells) * _SPARE
        goals = np.maximum(np.minimum(missing, allowed), 1e-6)
        plan = np.zeros(len(evidence.cleared), dtype=np.int64)
        if len(evidence.reach) == 1:  # along a line, even spacing is cheapest, and only gaps are left to cover
            plan[cells] = np.diff(np.floor(np.cumsum(goals / drifts * _EVEN)), prepend=0)
            goals = np.where(missing <= allowed, goals, goals / 2)
        win, loss = (each.reshape(-1, each.shape[-1]) for each in (evidence.on_win, evidence.on_loss))
        _cover(plan, evidence.lattice, evidence.reach, cells, goals, rates, self._bets[entries], win, loss)
        return plan

    def _missing(self, cells: Counts) -> Floats:
        return self._evidence.goal - self._evidence.log_evidence[cells]

    def _entries(self, loss_rates: Floats) -> Counts:
        return np.minimum(loss_rates / self._evidence.floor * (_RATES - 1) + 0.5, _RATES - 1).astype(np.int64)

    def _total(self, patch: Floats) -> Floats:
        """What one vote in every cell adds to a cell in the middle of the lattice."""
        lattice = self._evidence.lattice
        for side, centre in zip([np.diff(lattice.limits).max(), *lattice.shape[1:]], self._evidence.reach, strict=True):
            patch = patch[max(centre - side // 2, 0) : centre + side - side // 2].sum(axis=0)
        return patch


def _drifts(loss_rates: Floats, on_win: Floats, on_loss: Floats) -> Floats:
    return on_win + np.outer(loss_rates, on_loss - on_win)


@njit(inline="always")
def _gain(win: Floats, loss: Floats, place: int, bet: int, loss_rate: float) -> float:
    return (1 - loss_rate) * win[place, bet] + loss_rate * loss[place, bet]


@njit(cache=True, nogil=True)
def _cover(
    plan: Counts,
    lattice: Lattice,
    reach: Counts,
    cells: Counts,
    goals: Floats,
    rates: Floats,
    bets: Counts,
    win: Floats,
    loss: Floats,
) -> None:
    """Add to the plan until it meets the goals. All are approached together, level by level, to spread the votes."""
    slots = np.full(len(plan), -1, dtype=np.int32)
    slots[cells] = np.arange(len(cells)).astype(np.int32)
    left = goals.copy()
    starts = np.empty((len(win), 2), dtype=np.int64)
    row_cells, row_places, centre = len(plan) // lattice.shape[0], len(win) // (2 * reach[0] + 1), len(win) // 2

    def credit(cell: int, count: int) -> None:
        runs, length = overlap(lattice, cell, reach, starts)
        for run in range(runs):
            for k in range(length):
                slot, place = slots[starts[run, 0] + k], starts[run, 1] + k
                if slot >= 0:
                    left[slot] -= count * max(_gain(win, loss, place, bets[slot], rates[slot]), 0.0)

    for cell in cells:
        if plan[cell]:
            credit(cell, plan[cell])
    for level in range(_LEVELS - 1, -1, -1):
        for n in range(len(cells)):
            cell, excess = cells[n], left[n] - goals[n] * level / _LEVELS
            if excess <= 0:
                continue
            row, best = cell // row_cells, max(_gain(win, loss, centre, bets[n], rates[n]), 1e-6)
            count = int(np.ceil(excess / best))
            # Vote as far ahead as still serves this cell: the cells behind it are served already.
            for k in range(1, min(reach[0] + 1, lattice.limits[row, 1] - row)):
                further = _gain(win, loss, centre - k * row_places, bets[n], rates[n])
                if count * further < excess or further < _AHEAD * best or slots[cell + row_cells] < 0:
                    break
                cell += row_cells
            plan[cell] += count
            credit(cell, count)
