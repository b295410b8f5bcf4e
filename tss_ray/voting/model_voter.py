"""One image's votes, from a real model."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from tss_kernels import sent
from tss_ray.models.classifier import Classifier, check_finite
from tss_ray.stats.lattice import Counts
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.stream import NoiseStream
from tss_ray.transformations.base import Points
from tss_ray.voting.loop import forward, read_back
from tss_ray.voting.votes import Tally, size_of

CHECK_PASSES = 2  # spent once or twice an image, on making sure that votes do not depend on their batch


class ModelVoter:
    def __init__(
        self,
        classifier: Classifier,
        image: torch.Tensor,
        smoothing: Smoothing,
        stream: NoiseStream,
        budget: int,
        smoothed: bool = True,
    ) -> None:
        self.classifier, self.smoothing, self.stream = classifier, smoothing, stream
        self.image = image.to(classifier.device)
        self.budget, self.samples = budget, 0
        self.noisy = smoothed and bool(smoothing.noise.keys)
        self._checked = self._checked_mixed = False
        # Noise is drawn in blocks that depend on the image alone, so the model's batch size cannot change a vote.
        # A power of two, so that they fill whole batches.
        self._block = 2 ** max((20 if classifier.device.type == "cpu" else 24) - (image.numel() - 1).bit_length(), 4)

    @property
    def remaining(self) -> int:
        return max(self.budget - self.samples - (0 if self._checked else CHECK_PASSES), 0)

    async def take(self, points: Points, repeats: Counts, label: int) -> Tally:
        wins = torch.zeros(len(repeats), dtype=torch.int64, device=self.image.device)
        classes, finite = None, wins.new_ones(1)
        can_check = repeats.sum() + CHECK_PASSES <= self.remaining
        for owners in self._blocks(repeats):
            # Copies of one image share their batch statistics, so the first batch of different ones is checked too.
            mixed = bool(can_check and owners[0] != owners[-1] and not self._checked_mixed)
            top, answers = (await self._logits(self._inputs(points, owners, self.noisy), mixed)).max(dim=1)
            if classes is None:
                classes = wins.new_zeros(self.classifier.classes)
            classes.index_add_(0, answers, torch.ones_like(answers))
            wins.index_add_(0, sent(owners, wins.device), (answers == label).long())
            finite *= top.isfinite().all()
        assert classes is not None  # _blocks refuses an empty round
        counted = await read_back(torch.cat([finite, wins, classes]))
        check_finite(counted[0])
        return Tally(counted[1 : 1 + len(repeats)], counted[1 + len(repeats) :])

    async def answers(self, points: Points) -> Counts:
        """The model's own answer at each point, with no noise."""
        return (await self.measure(points, 1, noisy=False))[0]

    async def measure(
        self, points: Points, votes: int, noisy: bool, *measures: Callable[[torch.Tensor], torch.Tensor]
    ) -> list[np.ndarray]:
        """For that many votes at each point: every answer, and each measure of its logits."""
        blocks = []
        for owners in self._blocks(np.full(size_of(points), votes)):
            logits = await self._logits(self._inputs(points, owners, noisy))
            blocks.append([_answers(logits), *(measure(logits) for measure in measures)])
        columns = [await read_back(torch.cat(column)) for column in zip(*blocks, strict=True)]
        check_finite(columns[0].min() >= 0)
        return columns

    def _inputs(self, points: Points, owners: Counts, noisy: bool) -> torch.Tensor:
        if noisy:
            return self.smoothing.vote_inputs(self.image, points, owners, self.stream)
        return self.smoothing.attack_each(self.image, points, owners).expand(len(owners), -1, -1, -1)

    def _blocks(self, repeats: Counts) -> Iterator[Counts]:
        """For each block, the point that each vote belongs to."""
        ends, total = np.cumsum(repeats), int(np.sum(repeats))
        if np.any(repeats < 0) or not 0 < total <= self.remaining:
            raise ValueError(f"a round of {total} votes does not fit the {self.remaining} that are left")
        for start in range(0, total, self._block):
            yield np.searchsorted(ends, np.arange(start, min(start + self._block, total)), side="right")

    async def _logits(self, inputs: torch.Tensor, mixed: bool = False) -> torch.Tensor:
        logits = await forward(inputs)
        self.samples += len(inputs)
        if (mixed or not self._checked) and len(inputs) > CHECK_PASSES:
            check_finite(logits.amax(dim=1).isfinite().all())
            self.classifier.check_repeats(inputs[[0, -1]], logits[[0, -1]])
            self.samples += CHECK_PASSES
            self._checked, self._checked_mixed = True, self._checked_mixed or mixed
        return logits


async def plain_answer(classifier: Classifier, image: torch.Tensor) -> int:
    answer = int((await read_back(_answers(await forward(image[None].to(classifier.device)))))[0])
    check_finite(answer >= 0)
    return answer


def _answers(logits: torch.Tensor) -> torch.Tensor:
    """−1 where the logits are not finite."""
    top, answers = logits.max(dim=1)
    return answers.where(top.isfinite(), -1)
