"""All that a certificate sees of the model."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from tss_ray.stats.lattice import Counts
from tss_ray.transformations.base import Points

AnchorValues = torch.Tensor | None  # one for each point, in a form that the certificate and its smoother agree on


@dataclass(frozen=True)
class Tally:
    """The outcome of one round of votes."""

    wins: Counts  # for the label, by point
    classes: Counts  # for each class, over all points


class Voter(Protocol):
    """A source of one image's votes. A vote is the model's answer on one noisy input, and wins if that is the label."""

    @property
    def remaining(self) -> int:
        """How many more votes the budget allows."""

    async def take(self, points: Points, repeats: Counts, label: int, anchors: AnchorValues = None) -> Tally:
        """`repeats[i]` votes on the image attacked with point i, each with fresh noise.

        With `anchors`, the smoother puts anchor i in the attacked image's place.
        """


@dataclass(frozen=True)
class ReservingVoter:
    """A voter that keeps some of another's budget back."""

    voter: Voter
    reserve: int

    @property
    def remaining(self) -> int:
        return max(self.voter.remaining - self.reserve, 0)

    async def take(self, points: Points, repeats: Counts, label: int, anchors: AnchorValues = None) -> Tally:
        return await self.voter.take(points, repeats, label, anchors)


async def votes_at(voter: Voter, point: Points, count: int, label: int) -> Tally:
    """That many votes at one point."""
    return await voter.take(point, np.array([count]), label)


async def wins_at(voter: Voter, point: Points, count: int, label: int) -> int:
    """The label's wins among that many votes at one point."""
    return int((await votes_at(voter, point, count, label)).wins[0])


def pick(points: Points, index: int) -> Points:
    """One of the points."""
    return {key: values[index : index + 1] for key, values in points.items()}


def size_of(points: Points) -> int:
    """The number of points. No keys at all are one point: the image as it is."""
    return next(map(len, points.values()), 1)
