"""All that a certificate sees of the model."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from tss_ray.stats.lattice import Counts
from tss_ray.transformations.base import Points

Anchors = torch.Tensor | None  # one for each point, in a form that the certificate and its smoother agree on


@dataclass(frozen=True)
class Tally:
    wins: Counts  # for the label, by point
    classes: Counts  # for each class, over all points


class Voter(Protocol):
    @property
    def remaining(self) -> int:
        """How many more votes the budget allows."""

    async def take(self, points: Points, repeats: Counts, label: int, anchors: Anchors = None) -> Tally:
        """`repeats[i]` votes on the image attacked with point i, each with fresh noise.

        With `anchors`, the smoother puts anchor i in the attacked image's place.
        """


@dataclass(frozen=True)
class Sparing:
    """A voter that keeps some of its budget back."""

    voter: Voter
    kept: int

    @property
    def remaining(self) -> int:
        return max(self.voter.remaining - self.kept, 0)

    async def take(self, points: Points, repeats: Counts, label: int, anchors: Anchors = None) -> Tally:
        return await self.voter.take(points, repeats, label, anchors)


async def votes_at(voter: Voter, point: Points, count: int, label: int) -> Tally:
    return await voter.take(point, np.array([count]), label)


def pick(points: Points, index: int) -> Points:
    return {key: values[index : index + 1] for key, values in points.items()}


def size_of(points: Points) -> int:
    """No keys at all are one point: the image as it is."""
    return next(map(len, points.values()), 1)
