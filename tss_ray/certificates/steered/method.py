"""The steered certificate: pooled votes, taken at stations."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from tss_ray.certificates.options import MAX_VOTES
from tss_ray.certificates.pooled.cells import Cells
from tss_ray.certificates.pooled.estimates import LossRateEstimates, Record
from tss_ray.certificates.pooled.method import Pooled
from tss_ray.certificates.pooled.pool import Pool
from tss_ray.certificates.steered.anchors import Places, Stations, SteeredCells
from tss_ray.certificates.steered.schedule import StationSchedule, hopes
from tss_ray.stats.evidence import MIN_LOSS_LOWER_BOUND, AdaptiveEProcess
from tss_ray.stats.lattice import Counts, Floats

_DEFAULT_VOTES, _LONG_FACTOR = 20_000, 100  # the default budget: at least this, and that many times the least cost
_FLOORS_AT_ONCE = 2**21
_REACH = 6.5  # in σ; further cells get no bet


class _Round(NamedTuple):
    places: Places
    hopes: Floats
    wins: Counts
    losses: Counts


class StationPool(Pool):
    """A challenge's votes are at a real attack and at no station, so they steer and are not bet on."""

    _evidence: AdaptiveEProcess
    _schedule: StationSchedule

    @cached_property
    def _stations(self) -> Stations:
        return Stations(cast(SteeredCells, self._cells))

    @cached_property
    def _rounds(self) -> list[_Round]:
        return []

    def _stake(self, cells: Cells, reachable: bool) -> None:
        self._staked = cast(SteeredCells, cells)
        self._evidence = AdaptiveEProcess(
            len(self._record.wins), max(cells.own_floor, MIN_LOSS_LOWER_BOUND), self._alpha
        )
        self._schedule = StationSchedule(self._staked, self._stations, self._record, self._evidence)
        for each in self._rounds:
            self._evidence.add(self._parts(each))

    async def _advance(self, estimates: LossRateEstimates, priority: Floats | None = None) -> None:
        places, repeats = self._schedule.plan(estimates)
        order = slice(None) if priority is None else np.argsort(priority[places.cells], kind="stable")
        await self._cast(places.pick(order), repeats[order])

    async def _vote(self, plan: Counts) -> None:
        await self._cast(self._stations.near(np.flatnonzero(plan), level=0), plan[plan > 0])

    async def _cast(self, places: Places, repeats: Counts) -> None:
        repeats = self._trimmed(repeats)
        if repeats.any():
            places, repeats = places.pick(repeats > 0), repeats[repeats > 0]
            hoped = hopes(self._record, self._evidence.loss_lower_bound, places)
            points = self._cells.points(places.cells)
            wins = (await self._voter.take(points, repeats, self._label, self._stations.values(places))).wins
            self._rounds.append(_Round(places, hoped, wins, repeats - wins))
            self._evidence.add(self._parts(self._rounds[-1]))
            self._record.add(places.cells, wins, repeats - wins)

    def _parts(self, votes: _Round) -> Iterator[tuple[Counts, Floats, Floats, Counts, Counts]]:
        cells, open_cells = self._staked, np.flatnonzero(~self._evidence.cleared)
        order, reach = np.argsort(votes.places.cells), _REACH / max(cells.widths[0], 1e-9) * cells.columns
        for part in np.array_split(order, min(len(order) * len(open_cells) // _FLOORS_AT_ONCE + 1, len(order))):
            places = votes.places.pick(part)
            near = open_cells[(open_cells > places.cells[0] - reach) & (open_cells < places.cells[-1] + reach)]
            floors = self._stations.floors(cells, places, near)
            yield near, floors, votes.hopes[part], votes.wins[part], votes.losses[part]


class Steered(Pooled):
    name = "steered"
    smoothers = ("steered",)
    pool = StationPool

    @cached_property
    def cells(self) -> Cells:
        return SteeredCells.of(self.image, self.smoother)

    def applies(self) -> bool:
        """Its smoother has refused every threat that it does not cover."""
        return True

    def forecast(self) -> float:
        """At the best width of station, and no less than with a perfect interpolation."""
        cells, alpha = cast(SteeredCells, self._forecast_cells()), self.options.alpha
        if math.isinf(least := cells.least_votes(alpha)):
            return least
        record = Record(cells)
        schedule = StationSchedule(
            cells, Stations(cells), record, AdaptiveEProcess(len(record.wins), cells.own_floor, alpha)
        )
        every, sure = np.arange(len(record.wins)), np.zeros(len(record.wins))
        return max(least, float(schedule.shares(every, sure).sum()), float(schedule.costs_alone(every, sure).max()))

    def default_budget(self) -> int:
        usual = self._without_ball().least_votes(self.options.alpha)
        return round(min(max(_DEFAULT_VOTES, _LONG_FACTOR * usual), MAX_VOTES))
