"""Which stations to vote at. It reads earlier rounds only, so no choice here can affect soundness."""

import numpy as np
from numba import njit
from scipy.special import ndtr, ndtri

from tss_ray.certificates.pooled.estimates import LossRateEstimates, Record
from tss_ray.certificates.steered.anchors import Places, Stations, SteeredCells
from tss_ray.stats.evidence import AdaptiveEProcess
from tss_ray.stats.lattice import Counts, Floats
from tss_ray.threats.noise import PIXEL

_PRIOR_LOSSES, _PRIOR_VOTES = 0.1, 2.5  # the votes in units of 1 / floor
_WORST_PLANNED = 0.9  # loss rate, as a share of the best floor on offer
_PROBES, _TARGETS = 96, 640  # open cells that are offered stations, and that a round is planned for
_GOOD_ENOUGH = 0.7  # of a perfect station's gain; a cell that gets less is offered narrower windows
_SERVED = 0.2  # the same share, under which a cell waits for a round in which it is offered stations itself
_FIRST_ROUND, _GROWTH, _SURE_GROWTH = 24, 0.6, 3.0  # a round's most votes, over all so far
_SHARPNESS, _PICKS = 12.0, 16  # of the weights on cells that lag; and the least picks that meet a goal
_SAMPLES, _RATES = 3, 48  # stations of each level, and loss rates, from which costs are forecast


def hopes(record: Record, floor: float, places: Places) -> Floats:
    """The loss rate that each station's bet hopes for."""
    estimates = record.estimates(places.cells)
    return (estimates.broad_losses + _PRIOR_LOSSES) / (estimates.broad_votes + _PRIOR_VOTES / floor)


def gains(loss_rates: Floats, floors: Floats) -> Floats:
    """What a vote adds to a log-stake on average, when its hope is right."""
    rates = np.maximum(loss_rates, 1e-12)
    floor = np.maximum(floors, rates)
    return rates * np.log(rates / floor) + (1 - rates) * (np.log1p(-rates) - np.log1p(-floor))


class StationSchedule:
    def __init__(self, cells: SteeredCells, stations: Stations, record: Record, wagers: AdaptiveEProcess) -> None:
        self._cells, self._stations, self._record, self._wagers = cells, stations, record, wagers
        own = ndtr(ndtri(wagers.loss_lower_bound) - cells.orbit.spreads / cells.noise.scale(PIXEL))
        self._own_floors = own.repeat(cells.columns)
        # What one vote adds to all cells together, at the best level for each loss rate.
        rows = (np.arange(_SAMPLES) + 0.4) / _SAMPLES * cells.shape[0]
        samples = rows.astype(np.int64) * cells.columns + cells.columns // 2
        places = _joined([stations.near(samples, level) for level in range(len(stations.reaches))])
        stride = len(self._own_floors) // (8 * _TARGETS) | 1
        floors = stations.floors(cells, places, np.arange(0, len(self._own_floors), stride))
        self._rates = np.linspace(0, wagers.loss_lower_bound, _RATES)
        bins = (
            np.minimum(floors / wagers.loss_lower_bound * _RATES, _RATES - 1)
            .astype(np.int64)
            .reshape(-1, _SAMPLES * floors.shape[1])
        )
        counts = np.stack([np.bincount(each, minlength=_RATES) for each in bins]) * stride / _SAMPLES
        worths = gains(self._rates[:, None], (np.arange(_RATES) + 0.5) / _RATES * wagers.loss_lower_bound) @ counts.T
        self._worths = np.maximum(worths.max(axis=1), 1e-12)

    def costs_alone(self, cells: Counts, loss_rates: Floats) -> Floats:
        return self._missing(cells) / np.maximum(gains(loss_rates, self._own_floors[cells]), 1e-300)

    def shares(self, cells: Counts, loss_rates: Floats) -> Floats:
        return self._missing(cells) / np.interp(loss_rates, self._rates, self._worths)

    def plan(self, estimates: LossRateEstimates) -> tuple[Places, Counts]:
        """Votes that should clear these cells, but no more than multiply the votes so far."""
        targets = estimates[_spread(len(estimates.cells), _TARGETS)]
        probes = _spread(len(targets.cells), _PROBES)
        ideal = gains(
            np.minimum(targets.loss_rate, _WORST_PLANNED * self._wagers.loss_lower_bound),
            np.array(self._wagers.loss_lower_bound),
        )
        places, floors = self._offers(targets, probes, ideal)
        rates = np.minimum(hopes(self._record, self._wagers.loss_lower_bound, places), _WORST_PLANNED * floors.max())
        worth = gains(rates[:, None], floors)
        best = worth.max(axis=0)
        served = best > _SERVED * ideal
        served[probes] = True
        cast = self._record.wins.sum() + self._record.losses.sum()
        most = max(cast, _FIRST_ROUND) * (_GROWTH if targets.broad_losses.any() else _SURE_GROWTH)
        goals = np.minimum(self._missing(targets.cells), best * most) * served
        return places, _cover(worth.astype(np.float32), goals.astype(np.float32), int(most))

    def _offers(self, targets: LossRateEstimates, probes: Counts, ideal: Floats) -> tuple[Places, Floats]:
        """The widest station for each probe, and ever narrower ones for those that it serves badly."""
        offers, floors = [], []
        for level in range(len(self._stations.reaches)):
            nearest = self._stations.near(targets.cells[probes], level)
            _, distinct, own = np.unique(nearest.cells, return_index=True, return_inverse=True)
            offers.append(nearest.pick(distinct))
            floors.append(self._stations.floors(self._cells, offers[-1], targets.cells))
            probes = probes[gains(targets.loss_rate[probes], floors[-1][own, probes]) < _GOOD_ENOUGH * ideal[probes]]
            if not len(probes):
                break
        return _joined(offers), np.concatenate(floors)

    def _missing(self, cells: Counts) -> Floats:
        return self._wagers.log_threshold - self._wagers.log_evidence[cells]


def _joined(parts: list[Places]) -> Places:
    return Places(*map(np.concatenate, zip(*parts, strict=True)))


def _spread(count: int, most: int) -> Counts:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


@njit(cache=True, nogil=True, fastmath=True)
def _cover(worth: np.ndarray, goals: np.ndarray, most: int) -> Counts:
    """Multiplicative weights: vote where the cells that lag most gain most, until all goals are met."""
    plan, left, scale = np.zeros(len(worth), dtype=np.int64), goals.copy(), max(goals.max(), 1e-30)
    while most > 0 and (left.max() > 0 or not plan.any()):
        weights = (np.exp((left - left.max()) * (_SHARPNESS / scale)) * (left > 0)).astype(np.float32)
        station = np.argmax(worth @ weights)
        count = int(min(max(scale / _PICKS / max(worth[station].max(), 1e-30), 1), most))
        plan[station], most = plan[station] + count, most - count
        left -= np.float32(count) * worth[station]
    return plan
