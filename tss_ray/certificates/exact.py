"""Translation, settled without chance by classifying every shift once (docs/methods.md, "Translation")."""

import math

import numpy as np

from tss_ray.certificates.options import Options
from tss_ray.certificates.result import NO_MAJORITY, Finding, Verdict
from tss_ray.certificates.votes import CHECK_PASSES, ModelVoter
from tss_ray.certificates.witness import refuted
from tss_ray.stats.spread import Counts, Floats
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.translation import landing_chances, shifts_within

_MARGIN = 1e-9  # far above the rounding of the sums, and the mass that `landing_chances` leaves out
_SUSPECTS = 256


def passes_needed(smoothing: Smoothing, options: Options, height: int, width: int) -> int | None:
    """The forward passes that the exact certificate takes, or None where it does not apply."""
    threat = smoothing.threat
    if threat.padding != "wrap":
        return len(shifts_within(threat.translation or 0)) + CHECK_PASSES
    applies = options.method == "auto" and threat.keys == smoothing.noise.keys == ["translation"]
    needed = height * width + CHECK_PASSES
    return needed if applies and needed <= (options.max_samples or needed) else None


class Shifts:
    """The classifier's exact class probabilities at each shift: smoothed for wrap-around, plain otherwise."""

    def __init__(self, voter: ModelVoter) -> None:
        self._threat, sigma = voter.smoothing.threat, voter.smoothing.noise.translation
        self._norm = self._threat.translation or 0.0
        size = np.array(voter.image.shape[1:])
        if sigma is None:
            self._shifts, self._chances = shifts_within(self._norm), None
        else:
            places = np.indices(tuple(size)).reshape(2, -1).T
            self._shifts = ((places + size // 2) % size - size // 2).astype(np.float64)  # the shortest way round
            self._chances = [landing_chances(sigma, int(side)) for side in size]
        self._answers: Counts = voter.answers({"translation": self._shifts})
        self._classes = voter.classifier.classes

    def predict(self) -> tuple[int | None, int]:
        """The clean image's class (None for a tie), and the class that leads."""
        shares = self.shares(0)
        second, first = np.sort(shares)[-2:]
        return int(shares.argmax()) if first > second + _MARGIN else None, int(shares.argmax())

    def prove(self, label: int, with_radius: bool) -> Finding:
        wins = (self._answers == label).astype(np.float64)
        if self._chances:
            rows, columns = self._chances
            wins = (rows @ wins.reshape(len(rows), len(columns)) @ columns.T).ravel()
        norms = np.sqrt((self._shifts**2).sum(axis=1))
        failing = ~(wins > 0.5 + _MARGIN)
        radius = self._radius(norms, failing) if with_radius else None
        suspects = np.flatnonzero(failing & (norms <= self._norm))
        if not len(suspects):
            return Finding(Verdict.CERTIFIED, radius=radius)
        for index in suspects[np.lexsort((norms[suspects], wins[suspects]))][:_SUSPECTS]:
            shares = self.shares(index)
            if shares.max() > shares[label] + _MARGIN:
                found = refuted(self._threat, {"translation": self._shifts[index : index + 1]}, int(shares.argmax()))
                return Finding(found.verdict, found.reason, found.witness, radius)
        return Finding(NO_MAJORITY.verdict, NO_MAJORITY.reason, radius=radius)

    def shares(self, index: int) -> Floats:
        """Each class's probability at one shift. The first is no shift."""
        if self._chances is None:
            return (np.arange(self._classes) == self._answers[index]).astype(np.float64)
        rows, columns = self._chances
        row, column = divmod(int(index), len(columns))
        return np.bincount(self._answers, np.outer(rows[row], columns[column]).ravel(), self._classes).astype(
            np.float64
        )

    def _radius(self, norms: Floats, failing: np.ndarray) -> float | None:
        """The longest shift that is shorter than every failing one, or the threat's own size if that holds."""
        first_failure = norms[failing].min(initial=math.inf)
        sizes = np.append(norms, self._norm)
        return float(sizes[sizes < first_failure].max()) if first_failure > 0 else None
