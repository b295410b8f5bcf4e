"""The classifier under attack on one image: cheap looks that prove nothing, and the confirmation that does."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tss_ray.certificates.counterexample import CounterexampleTest, refuted
from tss_ray.certificates.prediction import predict
from tss_ray.certificates.result import Finding, Verdict
from tss_ray.sampling.model_voter import ModelVoter
from tss_ray.sampling.votes import size_of
from tss_ray.stats.lattice import Counts, Floats
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points


@dataclass(frozen=True)
class Looks:
    """Equally many votes at each of some points."""

    points: Points
    counts: Counts  # [points, classes]
    losses: Floats  # the mean cross-entropy
    label: int

    def __len__(self) -> int:
        return len(self.losses)

    @property
    def votes(self) -> int:
        return int(self.counts[0].sum())

    @property
    def leads(self) -> Counts:
        """The label's votes less its strongest rival's."""
        return self.counts[:, self.label] - np.delete(self.counts, self.label, axis=1).max(axis=1)

    def weakest(self, count: int) -> Self:
        kept = np.lexsort((-self.losses, self.leads))[:count]
        points = {key: values[kept] for key, values in self.points.items()}
        return type(self)(points, self.counts[kept], self.losses[kept], self.label)

    def beside(self, others: Self) -> Self:
        points = {key: np.concatenate([values, others.points[key]]) for key, values in self.points.items()}
        counts, losses = np.vstack([self.counts, others.counts]), np.append(self.losses, others.losses)
        return type(self)(points, counts, losses, self.label)

    def plus(self, more: Self) -> Self:
        """With more votes at the same points."""
        losses = np.average([self.losses, more.losses], axis=0, weights=[self.votes, more.votes])
        return type(self)(self.points, self.counts + more.counts, losses, self.label)


async def clean_answer(voter: ModelVoter, alpha: float) -> tuple[int | None, int]:
    """The answer on the image as it is, None for an abstention; and the class that leads."""
    if not voter.noisy:
        return (int((await voter.answers({}))[0]),) * 2
    answer, counts = await predict(voter, alpha)
    return answer, int(counts.argmax())


class Target:
    """An image's confirmations share one `CounterexampleTest`, so together they err at most alpha of the time."""

    def __init__(self, voter: ModelVoter, label: int, reach: Threat, alpha: float) -> None:
        """`reach` holds every point that will be tried."""
        self.voter, self.label, self._reach = voter, label, reach
        self.exact = not voter.noisy  # nothing is left to chance
        self._counterexamples = CounterexampleTest(voter, reach, label, alpha)

    async def look(self, points: Points, votes: int) -> Looks:
        size, votes = size_of(points), 1 if self.exact else votes
        answers, losses = await self.voter.measure(points, votes, self.label)
        counts = np.zeros((size, self.voter.classifier.classes), dtype=np.int64)
        np.add.at(counts, (np.arange(size).repeat(votes), answers), 1)
        return Looks(points, counts, losses.reshape(size, votes).mean(axis=1), self.label)

    async def confirm(self, point: Points) -> Finding | None:
        """A refutation if another class is shown to be the answer at the point. A lack of majority is not one."""
        if self.exact:
            answer = int((await self.voter.answers(point))[0])
            return None if answer == self.label else refuted(self._reach, point, answer)
        found = (await self._counterexamples.challenge(point)).finding
        return found if found and found.verdict == Verdict.REFUTED else None
