"""Where the pooled certificate votes next. It reads earlier rounds only, so no choice here can affect soundness."""

import math
from itertools import accumulate

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tss_ray.certificates.pooled.cells import Cells
from tss_ray.certificates.pooled.estimates import LossRateEstimates, Record
from tss_ray.stats.evidence import LatticeEProcess
from tss_ray.stats.lattice import SHARED_VALUES, Counts, Floats, Lattice, add_patch, stencil_of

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
    sizes = cells.piece_sizes.tolist()
    counts = [min((size - 2) // int(record.cells_a_sigma[0]) + 2, size) for size in sizes]
    pieces = zip(accumulate(sizes, initial=0), sizes, counts, strict=False)
    chosen = np.concatenate([start + np.linspace(0, size - 1, count).astype(np.int64) for start, size, count in pieces])
    for side in cells.lattice.shape[1:]:
        chosen = np.unique(chosen[:, None] * side + np.array([0, side - 1]))
    chosen = chosen[cells.needed[chosen]]
    chosen = chosen[np.linspace(0, len(chosen) - 1, min(len(chosen), most)).astype(np.int64)]
    return np.bincount(chosen, minlength=len(record.wins))


class Schedule:
    def __init__(self, record: Record, evidence: LatticeEProcess) -> None:
        self._evidence = evidence
        self._thinnest = 1 / (_THINNEST * np.minimum(record.cells_a_sigma, evidence.lattice.shape).prod())
        self._rates = rates = np.linspace(0, evidence.loss_lower_bound, _RATES)
        self._stencil, centre = (
            stencil_of(evidence.log_win_factors[None, ..., 0] > 0, evidence.lattice),
            tuple(evidence.reach),
        )
        own = _drifts(rates, evidence.log_win_factors[centre], evidence.log_loss_factors[centre])
        pooled = _drifts(rates, self._total(evidence.log_win_factors), self._total(evidence.log_loss_factors))
        self._bets = pooled.argmax(axis=1)
        self._own_drift, self._pooled_drift = (np.maximum(each.max(axis=1), 1e-300) for each in (own, pooled))

    def costs_alone(self, cells: Counts, loss_rates: Floats) -> Floats:
        return self._missing(cells) / self._own_drift[self._entries(loss_rates)]

    def shares(self, cells: Counts, loss_rates: Floats) -> Floats:
        return self._missing(cells) / self._pooled_drift[self._entries(loss_rates)]

    def plan(self, estimates: LossRateEstimates) -> Counts:
        """Votes that should clear these cells, but no more than multiply the votes around each."""
        evidence, cells = self._evidence, estimates.cells
        entries = self._entries(np.minimum(estimates.loss_rate, _WORST_PLANNED * evidence.loss_lower_bound))
        drifts, growth = self._pooled_drift[entries], np.where(estimates.broad_losses > 0, _GROWTH, _SURE_GROWTH)
        allowed = growth * np.maximum(estimates.density, self._thinnest) * drifts
        missing = self._missing(cells) * _SPARE
        goals = np.maximum(np.minimum(missing, allowed), 1e-6)
        plan = np.zeros(len(evidence.cleared), dtype=np.int64)
        if len(evidence.reach) == 1:  # along a line, even spacing is cheapest, and only gaps are left to cover
            plan[cells] = np.diff(np.floor(np.cumsum(goals / drifts * _EVEN)), prepend=0)
            goals = np.where(missing <= allowed, goals, goals / 2)
        self._fill(plan, cells, goals, entries)
        return plan

    def _fill(self, plan: Counts, cells: Counts, goals: Floats, entries: Counts) -> None:
        """Cells with the same entry of the table of rates are of one kind, and gain alike."""
        evidence, present = self._evidence, np.bincount(entries) > 0
        rates, bets = self._rates[: len(present)][present, None], self._bets[: len(present)][present]
        kinds = (np.cumsum(present) - 1)[entries]

        def gains(places: Counts) -> Floats:
            win, loss = (
                each.reshape(-1, each.shape[-1])[places].T[bets]
                for each in (evidence.log_win_factors, evidence.log_loss_factors)
            )
            return np.maximum(win + rates * (loss - win), 0)

        size = evidence.log_win_factors[..., 0].size
        around = gains(self._stencil.places)
        behind = gains(size // 2 - np.arange(evidence.reach[0] + 1) * (size // len(evidence.log_win_factors)))
        left, starts = (
            np.full(len(plan), -np.inf),
            SHARED_VALUES if len(bets) == 1 else np.zeros(len(plan), dtype=np.uint32),
        )
        left[cells] = goals
        if len(starts):
            starts[cells] = kinds * around.shape[1]
        patch = self._stencil.runs, around.reshape(-1), starts, np.empty((len(evidence.reach), 2), dtype=np.int64)
        _cover(plan, left, evidence.lattice, cells, goals, kinds, np.ascontiguousarray(behind), patch)

    def _missing(self, cells: Counts) -> Floats:
        return self._evidence.log_threshold - self._evidence.log_evidence[cells]

    def _entries(self, loss_rates: Floats) -> Counts:
        return np.minimum(loss_rates / self._evidence.loss_lower_bound * (_RATES - 1) + 0.5, _RATES - 1).astype(
            np.int64
        )

    def _total(self, patch: Floats) -> Floats:
        """What one vote in every cell adds to a cell in the middle of the lattice."""
        lattice = self._evidence.lattice
        for side, centre in zip([np.diff(lattice.limits).max(), *lattice.shape[1:]], self._evidence.reach, strict=True):
            patch = patch[max(centre - side // 2, 0) : centre + side - side // 2].sum(axis=0)
        return patch


def _drifts(loss_rates: Floats, on_win: Floats, on_loss: Floats) -> Floats:
    return on_win + np.outer(loss_rates, on_loss - on_win)


@njit(cache=True, nogil=True, error_model="numpy")
def _cover(
    plan: Counts,
    left: Floats,
    lattice: Lattice,
    cells: Counts,
    goals: Floats,
    kinds: Counts,
    behind: Floats,
    patch: tuple[Counts, Floats, NDArray, Counts],
) -> None:
    """Add to the plan until it meets the goals. All are approached together, level by level, to spread the votes.

    `left` is what each cell still lacks, and −∞ where it is not wanted. `behind[kind, k]` is what a cell gains from a
    vote k rows further on.
    """
    (runs, gains, starts, box), row_cells = patch, len(plan) // lattice.shape[0]
    for n in range(len(cells)):
        if plan[cells[n]]:
            add_patch(left, lattice, runs, gains, starts, cells[n], -float(plan[cells[n]]), box)
    for level in range(_LEVELS - 1, -1, -1):
        share = level / _LEVELS
        for n in range(len(cells)):
            cell, excess = cells[n], left[cells[n]] - goals[n] * share
            if excess <= 0:
                continue
            row, best = cell // row_cells, max(behind[kinds[n], 0], 1e-6)
            count = math.ceil(excess / best)
            # Vote as far ahead as still serves this cell: the cells behind it are served already.
            for k in range(1, min(behind.shape[1], lattice.limits[row, 1] - row)):
                further = behind[kinds[n], k]
                if count * further < excess or further < _AHEAD * best or left[cell + row_cells] == -math.inf:
                    break
                cell += row_cells
            plan[cell] += count
            add_patch(left, lattice, runs, gains, starts, cell, -float(count), box)
