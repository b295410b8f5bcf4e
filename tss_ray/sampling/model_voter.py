"""One image's votes, from a real model."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.models.classifier import Classifier
from tss_ray.sampling.loop import request_votes
from tss_ray.sampling.sample_requests import Answers, Block, SampleRequest, block_size
from tss_ray.sampling.streams import NoiseStream
from tss_ray.sampling.votes import Anchors, Tally, size_of
from tss_ray.smoothers import Smoother
from tss_ray.stats.lattice import Counts, Floats
from tss_ray.transformations.base import Points

CHECK_PASSES = 2  # spent once or twice an image, on making sure that votes do not depend on their batch
_BLOCKS_PER_REQUEST = 16  # so that a long round neither fills the memory nor holds up the other images
_AS_IT_IS = (Block({}, np.ones(1, dtype=np.int64), 1),)


class ModelVoter:
    def __init__(
        self,
        classifier: Classifier,
        image: torch.Tensor,
        smoother: Smoother,
        stream: NoiseStream,
        budget: int,
        smoothed: bool = True,
    ) -> None:
        self.classifier = classifier if smoothed else classifier.plain
        self.smoother, self.stream, self._given, self._plain = smoother, stream, image, not smoothed
        self.shape = image.shape
        self.budget, self.samples = budget, 0
        self.votes = self.wins = 0  # of `take`
        self.noisy = smoothed and bool(smoother.noise.keys)
        self._checked = self._checked_mixed = False
        self._block = block_size(image, classifier.device)

    @cached_property
    def image(self) -> torch.Tensor:
        """On the device."""
        return to_device(self._given, self.classifier.device)

    @property
    def remaining(self) -> int:
        return max(self.budget - self.samples - (0 if self._checked else CHECK_PASSES), 0)

    async def take(self, points: Points, repeats: Counts, label: int, anchors: Anchors = None) -> Tally:
        ends, done = repeats.cumsum(), 0
        wins, classes = np.zeros(len(repeats), dtype=np.int64), np.zeros(1, dtype=np.int64)
        for request in self._requests(points, repeats, ends, self.noisy, check_mixed=True, anchors=anchors):
            answers = (await request_votes(request)).classes
            classes = classes + np.bincount(answers, minlength=self.classifier.classes)
            wins += np.bincount(ends.searchsorted(done + (answers == label).nonzero()[0], "right"), minlength=len(wins))
            done += len(answers)
        self.votes, self.wins = self.votes + done, self.wins + int(wins.sum())
        return Tally(wins, classes)

    async def answers(self, points: Points) -> Counts:
        """The model's own answer at each point, with no noise."""
        return np.concatenate([each.classes for each in await self._each_vote(points, 1, noisy=False)])

    async def answers_and_near_ties(self, points: Points) -> tuple[Counts, np.ndarray]:
        """The same, and where a difference that is tolerated between back ends could change the answer."""
        replies = await self._each_vote(points, 1, noisy=False, leaders=True)
        leaders = np.concatenate([np.asarray(each.leaders, dtype=np.float64) for each in replies])
        first, second, magnitudes = leaders.T
        second = np.maximum(second, np.finfo(np.float32).min)  # a masked class may be at −∞
        scale = magnitudes.max()
        least_first = first - self.classifier.tolerance(first, scale)
        most_second = second + self.classifier.tolerance(
            second, scale
        )  # it grows with the logit, so covers every rival
        return np.concatenate([each.classes for each in replies]), ~(least_first > most_second)

    async def measure(self, points: Points, votes: int, label: int) -> tuple[Counts, Floats]:
        """For that many votes at each point: every answer, and its cross-entropy."""
        replies = await self._each_vote(points, votes, self.noisy, label)
        return np.concatenate([each.classes for each in replies]), np.concatenate([each.losses for each in replies])

    async def _each_vote(
        self, points: Points, votes: int, noisy: bool, label: int | None = None, leaders: bool = False
    ) -> list[Answers]:
        repeats = np.full(size_of(points), votes)
        requests = self._requests(points, repeats, repeats.cumsum(), noisy, check_mixed=False)
        return [await request_votes(each._replace(label=label, leaders=leaders)) for each in requests]

    def _requests(
        self, points: Points, repeats: Counts, ends: Counts, noisy: bool, check_mixed: bool, anchors: Anchors = None
    ) -> Iterator[SampleRequest]:
        total, left = int(ends[-1]) if len(ends) else 0, self.remaining
        if not 0 < total <= left or repeats.min() < 0:
            raise ValueError(f"a round of {total} votes does not fit the {left} that are left")
        blocks = self._blocks(points, repeats, ends, check_mixed and total + CHECK_PASSES <= left, anchors)
        while some := list(islice(blocks, _BLOCKS_PER_REQUEST)):
            yield SampleRequest(self._given, some, self.smoother, self.stream if noisy else None, plain=self._plain)

    def _blocks(
        self, points: Points, repeats: Counts, ends: Counts, check_mixed: bool, anchors: Anchors
    ) -> Iterator[Block]:
        total = int(ends[-1])
        for start in range(0, total, self._block):
            size, own, counts = min(self._block, total - start), points, repeats
            own_anchors = anchors
            if size < total or not repeats.all():
                first, last = ends.searchsorted([start, start + size - 1], "right")
                stops = ends[first : last + 1]
                shares = np.minimum(stops, start + size) - np.maximum(stops - repeats[first : last + 1], start)
                kept = shares.nonzero()[0]
                own, counts = {key: values[first + kept] for key, values in points.items()}, shares[kept]
                own_anchors = None if anchors is None else anchors[first + kept]
            checked = self._checks(size, check_mixed and len(counts) > 1)
            self.samples += size + CHECK_PASSES * checked
            yield Block(own, counts, size, checked, own_anchors)

    def _checks(self, size: int, mixed: bool) -> bool:
        """Copies of one image share their batch statistics, so the first block of different ones is checked too."""
        if size <= CHECK_PASSES or (self._checked_mixed if mixed else self._checked):
            return False
        self._checked, self._checked_mixed = True, self._checked_mixed or mixed
        return True


async def plain_answer(image: torch.Tensor) -> int:
    return int((await request_votes(SampleRequest(image, _AS_IT_IS, plain=True))).classes[0])
