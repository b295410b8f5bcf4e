"""One image's pooled votes: where to cast them, and when to stop (docs/pooled-certificate.md)."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Protocol

import numpy as np

from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.pooled.cells import Cells
from tss_ray.certificates.pooled.estimates import LossRateEstimates, Record
from tss_ray.certificates.pooled.schedule import Schedule, first_pass
from tss_ray.certificates.result import OUT_OF_VOTES, TOO_CLOSE, TOO_LITTLE_NOISE, Finding, Verdict, WinRate
from tss_ray.sampling.votes import Voter
from tss_ray.stats.confidence import wilson_lower_bound
from tss_ray.stats.evidence import LatticeEProcess, min_votes_to_clear
from tss_ray.stats.lattice import Counts, Floats
from tss_ray.threats.noise import PIXEL

_HARD = 0.4  # a cell is hard when its loss rate is above this share of the most that it may lose
_DOUBT = 2.5  # standard deviations of benefit of the doubt before a cell is given up
_SUM_DOUBT = 1.0  # the same for the cost of all cells together, in which errors average out
_MOST_A_SIGMA = 6400  # votes, or a square σ and so on; a forecast above this is too unsure to add in full
_FRONTIER_VOTES = 1000  # what one more cell of radius is worth, once the whole threat is lost
_WIN_RATE_BINS = 40
_SUSPECT_LEAD = 1.2  # standard deviations by which losses must outnumber wins before a cell is challenged
_FORECAST_CELLS = 2000
_RUNGS_A_SIGMA, _LEAST_RUNGS, _MOST_RUNGS = 16, 8, 64


class Stakes(Protocol):
    cleared: np.ndarray
    loss_lower_bound: float  # of a vote in a cell's own place


class Costs(Protocol):
    def costs_alone(self, cells: Counts, loss_rates: Floats) -> Floats:
        """The votes that would clear each cell if all were cast there."""

    def shares(self, cells: Counts, loss_rates: Floats) -> Floats:
        """The votes that each cell needs if its neighbours get as many."""


class Pool(ABC):
    """One image's votes. Only `Stakes.cleared` can certify; all else here decides where to vote and when to stop."""

    _evidence: Stakes
    _schedule: Costs

    def __init__(
        self, voter: Voter, counterexamples: CounterexampleTest, cells: Cells, label: int, alpha: float
    ) -> None:
        self._voter, self._counterexamples, self._cells, self._label, self._alpha = (
            voter,
            counterexamples,
            cells,
            label,
            alpha,
        )
        self._record = Record(cells)
        self._challenged = np.zeros(len(self._record.wins), dtype=bool)

    async def settle(self, radius: str | None) -> Finding:
        if radius is None:
            finding = await self._clear(self._cells)
        else:
            finding = await (self._climb if radius == self._cells.threat.ball else self._clear_outwards)(radius)
        return replace(finding, win_rates=self._win_rates())

    async def _climb(self, ball: str) -> Finding:
        """A fixed ladder that stops at its first failure: a false claim needs the lowest false rung cleared."""
        cells, threat, radius = self._cells, self._cells.threat, None
        rungs = math.ceil(_RUNGS_A_SIGMA * threat[ball] / cells.noise.scale(PIXEL))
        for rung in np.linspace(0, threat[ball], min(max(rungs, _LEAST_RUNGS), _MOST_RUNGS) + 1).tolist():
            finding = await self._clear(replace(cells, threat=threat.resized(ball, rung)))
            if finding.verdict != Verdict.CERTIFIED:
                break
            radius = rung
        return replace(finding, radius=radius)

    async def _clear(self, cells: Cells) -> Finding:
        """Settle the weakest stretch first: if it fails, the votes for the rest are saved."""
        reachable = await self._begin(cells)
        while len((estimates := self._open()).cells):
            if (cell := self._suspect(estimates)) is not None:
                if finding := await self._challenge(cell):
                    return finding
                continue
            if not reachable:
                return TOO_LITTLE_NOISE
            hard = estimates[self._hard(estimates)]
            weakest = self._weakest(hard) if len(hard.cells) else estimates
            if not self._affordable(estimates, weakest):
                if (last := self._suspect(weakest, lead=0)) is not None and (finding := await self._challenge(last)):
                    return finding
                return self._unaffordable(cells, estimates)
            await self._advance(weakest)
        return Finding(Verdict.CERTIFIED) if reachable else TOO_LITTLE_NOISE

    async def _clear_outwards(self, key: str) -> Finding:
        """Clear the widest symmetric range that the budget allows, easy cells first."""
        reachable = await self._begin(self._cells)
        sizes, whole = self._cells.inner_sizes(key), self._cells.threat.size(key) or 0.0
        frontier, finding, disproved = np.inf, None if reachable else TOO_LITTLE_NOISE, False
        while len((estimates := self._open(sizes < frontier)).cells):
            decided = finding is not None and finding.verdict == Verdict.REFUTED
            if not decided and (cell := self._suspect(estimates)) is not None:
                if found := await self._challenge(cell):
                    frontier, finding, disproved = sizes[cell], found, True
                continue
            if not reachable or not self._voter.remaining:
                break
            alone = self._schedule.costs_alone(estimates.cells, estimates.hopeful(_DOUBT))
            shares = self._schedule.shares(estimates.cells, estimates.hopeful(_DOUBT))
            own, worth = sizes[estimates.cells], _FRONTIER_VOTES if finding else np.inf
            order = np.argsort(own, kind="stable")
            lost = (alone > min(self._voter.remaining, worth)) & self._hard(estimates)
            lost[order] |= np.cumsum(shares[order]) * (1.1 if finding else 1) > self._voter.remaining
            if lost.any():
                frontier = own[lost].min()
                finding = finding or self._unaffordable(self._cells, estimates)
                continue
            # A hard cell may fail, and then votes on any cell beyond it were wasted.
            reach = own[self._hard(estimates)].min(initial=np.inf)
            inner = own < reach if own.min() < reach else own <= reach + (own.max() - reach) / 4
            await self._advance(estimates[inner], sizes)
        if not reachable:
            return finding or TOO_LITTLE_NOISE
        if self._evidence.cleared.all() and disproved:  # one of two tests erred, and there is no telling which
            return Finding(Verdict.UNDECIDED, "the votes contradict each other")
        if self._evidence.cleared.all():
            return Finding(Verdict.CERTIFIED, radius=whole)
        radius = min(float(sizes[~self._evidence.cleared].min()), whole * (1 - 1e-9))
        return replace(finding or OUT_OF_VOTES, radius=radius or None)

    def _win_rates(self) -> tuple[WinRate, ...]:
        if (key := self._cells.threat.plotted) is None:
            return ()
        wins, losses, centres = self._record.wins, self._record.losses, self._cells.axes[key][0].centres
        voted = np.flatnonzero(wins + losses)
        edges, values = (
            np.linspace(centres[0] - 1e-6, centres[-1] + 1e-6, _WIN_RATE_BINS + 1),
            self._cells.points(voted),
        )
        won, cast = (np.histogram(values[key], edges, weights=each[voted])[0] for each in (wins, wins + losses))
        middles = (edges[1:] + edges[:-1]) / 2
        return tuple(WinRate(float(middles[n]), int(won[n]), int(cast[n])) for n in np.flatnonzero(cast))

    async def _begin(self, cells: Cells) -> bool:
        """False where the budget cannot clear even one cell."""
        wins, losses = self._record.wins.sum(), self._record.losses.sum()
        reachable = bool(min_votes_to_clear(cells.own_floor, self._alpha) <= self._voter.remaining + wins)
        self._stake(cells, reachable)
        if not wins + losses:
            await self._vote(first_pass(cells, self._record, self._voter.remaining // 4))
        return reachable

    def _open(self, wanted: np.ndarray | bool = True) -> LossRateEstimates:
        return self._record.estimates(np.flatnonzero(~self._evidence.cleared & wanted))

    def _hard(self, estimates: LossRateEstimates) -> np.ndarray:
        return estimates.loss_rate > _HARD * self._evidence.loss_lower_bound

    def _weakest(self, hard: LossRateEstimates) -> LossRateEstimates:
        """The nearer the worst cell is to failing, the fewer cells are worth votes before it is settled."""
        rates = hard.broadly_hopeful(1)
        room = max(self._evidence.loss_lower_bound - rates.max(), 0.02 * self._evidence.loss_lower_bound)
        return hard[rates >= rates.max() - room / 2]

    def _affordable(self, estimates: LossRateEstimates, weakest: LossRateEstimates) -> bool:
        stride = len(estimates.cells) // _FORECAST_CELLS | 1  # odd, so that it does not follow an axis
        some = estimates[::stride]
        shares = self._schedule.shares(some.cells, some.broadly_hopeful(_SUM_DOUBT))
        along, *across = self._record.cells_a_sigma
        cells_a_sigma = along * np.minimum(across, self._record.lattice.shape[1:]).prod()
        whole = shares.clip(max=_MOST_A_SIGMA / cells_a_sigma).sum() * stride
        alone = self._schedule.costs_alone(weakest.cells, weakest.hopeful(_DOUBT)).max()
        return bool(max(whole, alone) <= self._voter.remaining)

    def _unaffordable(self, cells: Cells, estimates: LossRateEstimates) -> Finding:
        """Why the rest would cost too much: the votes that were lost, or a budget too small even without them."""
        if not self._voter.remaining:
            return OUT_OF_VOTES
        losses = self._record.losses.sum()
        budget = self._record.wins.sum() + losses + self._voter.remaining
        if self._hard(estimates).any() or (losses and cells.least_votes(self._alpha) <= budget):
            return TOO_CLOSE
        return OUT_OF_VOTES

    def _suspect(self, estimates: LossRateEstimates, lead: float = _SUSPECT_LEAD) -> int | None:
        """The cell where losses outnumber wins most clearly, if there is one; a possible witness if there is one."""
        if not (estimates.losses.any() and self._voter.remaining):
            return None
        leads = (2 * estimates.losses - estimates.votes) / np.sqrt(estimates.votes + 1e-9)
        if not len((suspects := estimates[(leads > lead) & ~self._challenged[estimates.cells]]).cells):
            return None
        inside = self._cells.threat.holding(self._cells.points(suspects.cells))
        return int(suspects.cells[(wilson_lower_bound(suspects.losses, suspects.votes, 1) + inside).argmax()])

    async def _challenge(self, cell: int) -> Finding | None:
        cells = np.array([cell])
        outcome = await self._counterexamples.challenge(self._cells.points(cells))
        self._challenged[cell] = True
        self._count(cells, np.array([outcome.wins]), np.array([outcome.losses]))
        return outcome.finding

    def _trimmed(self, repeats: Counts) -> Counts:
        return np.diff(np.minimum(np.cumsum(repeats), self._voter.remaining), prepend=0)

    @abstractmethod
    def _stake(self, cells: Cells, reachable: bool) -> None:
        """Set the evidence and the schedule afresh, counting every vote so far."""

    @abstractmethod
    async def _advance(self, estimates: LossRateEstimates, priority: Floats | None = None) -> None:
        """One round for these cells. Its bets are fixed before its votes are drawn."""

    @abstractmethod
    async def _vote(self, plan: Counts) -> None:
        """That many votes for each cell."""

    def _count(self, cells: Counts, wins: Counts, losses: Counts) -> None:
        """Votes at the cells' centres."""
        self._record.add(cells, wins, losses)


class LatticePool(Pool):
    """Votes are taken at the centres of cells, so one patch of floors serves them all."""

    _evidence: LatticeEProcess
    _schedule: Schedule

    def _stake(self, cells: Cells, reachable: bool) -> None:
        self._evidence = cells.evidence(self._alpha) if reachable else cells.stand_in(self._alpha)
        self._schedule = Schedule(self._record, self._evidence)
        if len(voted := np.flatnonzero(self._record.wins + self._record.losses)):
            self._evidence.add(voted, self._record.wins[voted], self._record.losses[voted])

    async def _advance(self, estimates: LossRateEstimates, priority: Floats | None = None) -> None:
        advised = estimates[estimates.well_surrounded]
        self._evidence.refit(advised.cells, advised.broad_losses, advised.broad_votes)
        await self._vote(self._schedule.plan(estimates), priority)

    async def _vote(self, plan: Counts, priority: Floats | None = None) -> None:
        cells = np.flatnonzero(plan)
        if priority is not None:
            cells = cells[np.argsort(priority[cells], kind="stable")]
        repeats = self._trimmed(plan[cells])
        cells, repeats = cells[repeats > 0], repeats[repeats > 0]
        if len(cells):
            wins = (await self._voter.take(self._cells.points(cells), repeats, self._label)).wins
            self._count(cells, wins, repeats - wins)

    def _count(self, cells: Counts, wins: Counts, losses: Counts) -> None:
        self._evidence.add(cells, wins, losses)
        super()._count(cells, wins, losses)
