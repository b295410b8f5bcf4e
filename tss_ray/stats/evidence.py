"""Anytime-valid tests by betting (docs/pooled-certificate.md, "The proof").

Each cell has its own null hypothesis, under which a vote at a given offset from it loses with probability at least
`floors[offset]`. A bet that hopes for a loss rate h < floor multiplies the stake by (1 − h) / (1 − floor) on a win
and by h / floor on a loss, whose mean is at most 1 under the null. A weighted sum of such stakes is a non-negative
supermartingale from 1, so by Ville's inequality it ever reaches 1 / alpha with probability at most alpha. It stays one
when, between rounds, a cell's total is shared out afresh among its bets.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from tss_ray.stats.spread import Counts, Floats, piece_limits, spread

# The loss rates that the bets hope for, as shares of the floor in a cell's own place.
HOPES = np.array([0.002, 0.04, 0.14, 0.30, 0.50, 0.68, 0.80, 0.88, 0.94])
WEIGHTS = np.array([0.72, 0.08, 0.05, 0.04, 0.03, 0.03, 0.02, 0.02, 0.01])
LEAST_FLOOR = 1e-12
_HEDGE = 0.02  # the part of a cell's total that is shared out by WEIGHTS, whatever the votes suggest
_MOST_TRUSTED = 400  # votes; the rate in a cell is never quite that of its surroundings
_FLOOR_MARGIN = 1 - 1e-9  # both margins are far above float64's rounding
_GOAL_MARGIN = 1e-6


class Evidence:
    """The stakes of a grid of cells: rows along a path, cut into pieces, and columns along brightness."""

    def __init__(self, floors: Floats, alpha: float, piece_sizes: ArrayLike = (1,), columns: int = 1) -> None:
        sizes = np.asarray(piece_sizes, dtype=np.int64)
        if not (0 < alpha < 1 and floors[0, 0] > 0 and np.all((floors >= 0) & (floors < 1))):
            raise ValueError("alpha and the floors must be probabilities")
        if sizes.size == 0 or sizes.min() < 1 or columns < 1:
            raise ValueError("there must be cells to clear")
        self.floor = float(floors[0, 0])
        self.on_win, self.on_loss = log_bets(floors * _FLOOR_MARGIN)
        self.goal = -math.log(alpha) + _GOAL_MARGIN
        self.limits = piece_limits(sizes)
        self.log_stakes = np.zeros((len(self.limits), columns, len(HOPES)))
        self.log_evidence = np.zeros(len(self.limits) * columns)  # flat, and frozen once a cell is cleared
        self.cleared = np.zeros(len(self.log_evidence), dtype=bool)

    def add(self, cells: Counts, wins: Counts, losses: Counts) -> None:
        """Count one whole round. Wins and losses go in together: a look between them would not be valid."""
        if not len(cells) == len(wins) == len(losses) or np.any((cells < 0) | (cells >= len(self.cleared))):
            raise ValueError("votes must name existing cells")
        if not (np.all(wins >= 0) and np.all(losses >= 0)):
            raise ValueError("vote counts cannot be negative or NaN")
        spread(self.log_stakes, self.limits, cells, wins, self.on_win)
        spread(self.log_stakes, self.limits, cells, losses, self.on_loss)
        _mix(self.log_stakes.reshape(-1, len(HOPES)), WEIGHTS, self.cleared, self.log_evidence)
        if not np.isfinite(self.log_evidence).all():
            raise FloatingPointError("the evidence is not a number")
        self.cleared |= self.log_evidence >= self.goal

    def refit(self, cells: Counts, losses: Floats, votes: Floats) -> None:
        """Move each open cell's total onto the bets that suit these counts, which must be from earlier rounds."""
        if not len(cells) == len(losses) == len(votes) or self.cleared[cells].any():
            raise ValueError("only open cells can be refitted")
        hopes, stakes = HOPES * self.floor, self.log_stakes.reshape(-1, len(HOPES))
        _share_out(stakes, self.log_evidence, cells, losses, votes, np.log1p(-hopes), np.log(hopes), WEIGHTS)

    def shortfalls(self, cells: Counts) -> Floats:
        """[cells, bets]: the log-stake that each bet lacks to clear the cell on its own."""
        return self.goal - np.log(WEIGHTS) - self.log_stakes.reshape(-1, len(HOPES))[cells]


class SequentialTest:
    """One cell. Rejects "votes lose with probability ≥ floor" at level alpha, however often it is consulted."""

    def __init__(self, floor: float, alpha: float) -> None:
        self._evidence = Evidence(np.array([[floor]]), alpha)
        self.wins = self.losses = 0

    def add(self, wins: int, losses: int) -> None:
        self._evidence.add(np.array([0]), np.array([wins]), np.array([losses]))
        self.wins, self.losses = self.wins + wins, self.losses + losses

    @property
    def passed(self) -> bool:
        return bool(self._evidence.cleared[0])

    def votes_needed(self, loss_rate: float) -> float:
        """A forecast, infinite where no bet gains at that rate."""
        evidence = self._evidence
        drifts = (1 - loss_rate) * evidence.on_win[0, 0] + loss_rate * evidence.on_loss[0, 0]
        return float(cheapest_bets(evidence.shortfalls(np.array([0])), drifts[None])[1][0])


def sure_votes(floor: float, alpha: float) -> float:
    """The votes that clear one cell when all win; infinite for a floor that no permitted budget can clear."""
    return SequentialTest(floor, alpha).votes_needed(0) if floor > LEAST_FLOOR else math.inf


def log_bets(floors: Floats) -> tuple[Floats, Floats]:
    """[row offset, column offset, bet]: the logarithms of what a win and a loss multiply a stake by."""
    hopes = HOPES * floors[0, 0]
    useful = floors > hopes[0]
    floors = floors[: np.flatnonzero(useful.any(axis=1))[-1] + 1, : np.flatnonzero(useful.any(axis=0))[-1] + 1]
    floor = np.maximum(floors[..., None], hopes)  # no bet is placed where the floor is below the hope
    return np.log1p(-hopes) - np.log1p(-floor), np.log(hopes) - np.log(floor)


def cheapest_bets(shortfalls: Floats, drifts: Floats) -> tuple[Counts, Floats]:
    """For each cell, the bet that makes up its shortfall soonest, and how soon."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        costs = np.where(drifts > 0, np.maximum(shortfalls, 0) / drifts, np.inf)
    bets = costs.argmin(axis=1)
    return bets, costs[np.arange(len(bets)), bets]


@njit(cache=True, nogil=True)
def _mix(log_stakes: Floats, weights: Floats, cleared: NDArray[np.bool_], out: Floats) -> None:
    for cell in range(len(out)):
        if not cleared[cell]:
            top, total = log_stakes[cell, 0], 0.0
            for bet in range(1, len(weights)):
                top = max(top, log_stakes[cell, bet])
            for bet in range(len(weights)):
                total += weights[bet] * math.exp(log_stakes[cell, bet] - top)
            out[cell] = top + np.log(total)


@njit(cache=True, nogil=True)
def _share_out(
    log_stakes: Floats,
    log_totals: Floats,
    cells: Counts,
    losses: Floats,
    votes: Floats,
    log_wins: Floats,
    log_losses: Floats,
    weights: Floats,
) -> None:
    """The shares follow each bet's likelihood. They add up to 1, so the weighted sum of the stakes is unchanged."""
    factors = np.empty(len(weights))
    for n in range(len(cells)):
        if n == 0 or losses[n] != losses[n - 1] or votes[n] != votes[n - 1]:
            trust = _MOST_TRUSTED / max(votes[n], _MOST_TRUSTED)
            for bet in range(len(weights)):
                factors[bet] = trust * (losses[n] * log_losses[bet] + (votes[n] - losses[n]) * log_wins[bet])
            top, total = factors.max(), 0.0
            for bet in range(len(weights)):
                factors[bet] = math.exp(factors[bet] - top)
                total += weights[bet] * factors[bet]
            for bet in range(len(weights)):
                factors[bet] = math.log((1 - _HEDGE) * factors[bet] / total + _HEDGE)
        for bet in range(len(weights)):
            log_stakes[cells[n], bet] = log_totals[cells[n]] + factors[bet]
