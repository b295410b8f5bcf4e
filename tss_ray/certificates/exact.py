"""Translation, settled without chance by classifying every shift once (docs/methods.md, "Translation")."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from tss_ray.certificates.counterexample import CounterexampleTest, refuted
from tss_ray.certificates.method import Method
from tss_ray.certificates.options import MAX_VOTES
from tss_ray.certificates.result import NEAR_TIE, NO_MAJORITY, Finding, Verdict
from tss_ray.sampling.model_voter import CHECK_PASSES, ModelVoter
from tss_ray.sampling.votes import Voter
from tss_ray.stats.lattice import Counts, Floats
from tss_ray.threats.combinations import only_shifts
from tss_ray.transformations.domains import shifts_within

_MARGIN = 1e-9  # far above the rounding of the sums, and the mass that `landing_chances` leaves out
_SUSPECTS = 256


class Exact(Method):
    """The classifier's class probabilities at each shift: smoothed for wrap-around, plain otherwise."""

    name = "exact"
    smoothers = ("additive",)
    methods = ("auto", "paper")
    priority = 2
    exact = True

    _answers: Counts
    _near_ties: np.ndarray
    _classes: int

    def applies(self) -> bool:
        if not only_shifts(self.smoother.threat, self.smoother.noise):
            return False
        if not self.smoother.noise.keys:  # padded shifts have no other certificate
            return True
        return self.options.method == "auto" and self.forecast() <= self.budget()

    def forecast(self) -> float:
        return len(self._shifts) + CHECK_PASSES

    def default_budget(self) -> int:
        return MAX_VOTES

    async def predict(self, voter: ModelVoter) -> tuple[int | None, np.ndarray]:
        self._answers, self._near_ties = await voter.answers_and_near_ties({self._key: self._shifts})
        self._classes = voter.classifier.classes
        shares = self.shares(0)
        second, first = np.sort(shares)[-2:]
        return int(shares.argmax()) if first > second + _MARGIN else None, shares

    async def prove(self, voter: Voter, counterexamples: CounterexampleTest, label: int) -> Finding:
        threat = self.smoother.threat
        wins = self._smoothed(self._answers == label)
        # Another back end, or the exported file, may decide a near tie the other way. So it counts as a loss.
        clear_wins = self._smoothed((self._answers == label) & ~self._near_ties)
        norms = np.sqrt((self._shifts**2).sum(axis=1))
        failing = ~(clear_wins > 0.5 + _MARGIN)
        radius = self._radius(norms, failing) if self.options.radius else None
        suspects = np.flatnonzero(failing & (norms <= threat[self._key]))
        if not len(suspects):
            return Finding(Verdict.CERTIFIED, radius=radius)
        for index in suspects[np.lexsort((norms[suspects], wins[suspects]))][:_SUSPECTS]:
            shares = self.shares(index)
            if shares.max() > shares[label] + _MARGIN:
                found = refuted(threat, {self._key: self._shifts[index : index + 1]}, int(shares.argmax()))
                return replace(found, radius=radius)
        win_rate = float(wins[suspects].min())
        return replace(NEAR_TIE if win_rate > 0.5 + _MARGIN else NO_MAJORITY, radius=radius, win_rate=win_rate)

    def shares(self, index: int) -> Floats:
        """After `predict`: each class's probability at one shift. The first is no shift."""
        if not self._chances:
            return (np.arange(self._classes) == self._answers[index]).astype(np.float64)
        rows, columns = self._chances
        row, column = divmod(int(index), len(columns))
        chances = np.outer(rows[row], columns[column]).ravel()
        return np.bincount(self._answers, chances, self._classes).astype(np.float64)

    def _smoothed(self, won: np.ndarray) -> Floats:
        """At each shift, the chance that the noise lands on a shift that is won."""
        wins = won.astype(np.float64)
        if not self._chances:
            return wins
        rows, columns = self._chances
        return (rows @ wins.reshape(len(rows), len(columns)) @ columns.T).ravel()

    @property
    def _key(self) -> str:
        return self.smoother.threat.keys[0]

    @cached_property
    def _shifts(self) -> Floats:
        if not self.smoother.noise.keys:
            return shifts_within(self.smoother.threat[self._key])
        size = np.array(self.image.shape[1:])
        places = np.indices(tuple(size)).reshape(2, -1).T
        return ((places + size // 2) % size - size // 2).astype(np.float64)  # the shortest way round

    @cached_property
    def _chances(self) -> list[Floats]:
        noise = self.smoother.noise
        return [landing_chances(noise.scale(key), side) for key in noise.keys for side in self.image.shape[1:]]

    def _radius(self, norms: Floats, failing: np.ndarray) -> float | None:
        """The longest shift that is shorter than every failing one, or the threat's own size if that holds."""
        first_failure = norms[failing].min(initial=math.inf)
        sizes = np.append(norms, self.smoother.threat[self._key])
        return float(sizes[sizes < first_failure].max()) if first_failure > 0 else None


def landing_chances(sigma: float, size: int) -> Floats:
    """[i, j]: the chance that rounded Gaussian noise takes a wrap-around shift from i to j. Rows lack under 1e-18."""
    reach = math.ceil(9 * sigma) + 1
    moves = np.arange(-reach, reach + 1)
    chances = np.bincount(moves % size, ndtr((moves + 0.5) / sigma) - ndtr((moves - 0.5) / sigma), size)
    return chances.astype(np.float64)[(np.arange(size) - np.arange(size)[:, None]) % size]
