"""Taking votes: the one place where images, noise, batches and devices meet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from tss_kernels import sent
from tss_ray.models.classifier import Classifier, check_finite
from tss_ray.stats.spread import Counts
from tss_ray.threats.base import Points
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.stream import NoiseStream

CHECK_PASSES = 2  # spent once or twice an image, on making sure that votes do not depend on their batch


@dataclass(frozen=True)
class Tally:
    wins: Counts  # for the label, by point
    classes: Counts  # for each class, over all points


class Voter(Protocol):
    """All that a certificate sees of the model."""

    @property
    def remaining(self) -> int:
        """How many more votes the budget allows."""

    def take(self, points: Points, repeats: Counts, label: int) -> Tally:
        """`repeats[i]` votes on the image attacked with point i, each with fresh noise."""


class ModelVoter:
    def __init__(
        self,
        classifier: Classifier,
        image: torch.Tensor,
        smoothing: Smoothing,
        stream: NoiseStream,
        budget: int,
        checkpoint: Callable[[], None] = lambda: None,
    ) -> None:
        """`checkpoint` is called between batches, and may raise to stop the work."""
        self.classifier, self.smoothing, self.stream = classifier, smoothing, stream
        self.image = image.to(classifier.device)
        self.budget, self.samples = budget, 0
        self._checkpoint = checkpoint
        self._checked = self._checked_mixed = False
        # Noise is drawn in blocks that depend on the image alone, so the model's batch size cannot change a vote.
        # A power of two, so that they fill whole batches.
        self._block = 2 ** max((20 if classifier.device.type == "cpu" else 24) - (image.numel() - 1).bit_length(), 4)

    @property
    def remaining(self) -> int:
        return max(self.budget - self.samples - (0 if self._checked else CHECK_PASSES), 0)

    def take(self, points: Points, repeats: Counts, label: int) -> Tally:
        wins = torch.zeros(len(repeats), dtype=torch.int64, device=self.image.device)
        classes, finite = None, wins.new_ones(1)
        can_check = repeats.sum() + CHECK_PASSES <= self.remaining
        for owners in self._blocks(repeats):
            inputs = self.smoothing.vote_inputs(self.image, points, owners, self.stream)
            # Copies of one image share their batch statistics, so the first batch of different ones is checked too.
            mixed = bool(can_check and owners[0] != owners[-1] and not self._checked_mixed)
            top, answers = self._logits(inputs, mixed).max(dim=1)
            if classes is None:
                classes = wins.new_zeros(self.classifier.classes)
            classes.index_add_(0, answers, torch.ones_like(answers))
            wins.index_add_(0, sent(owners, wins.device), (answers == label).long())
            finite *= top.isfinite().all()
        assert classes is not None  # _blocks refuses an empty round
        counted = torch.cat([finite, wins, classes]).cpu().numpy()  # the round's one read-back
        check_finite(counted[0])
        return Tally(counted[1 : 1 + len(repeats)], counted[1 + len(repeats) :])

    def answers(self, points: Points) -> Counts:
        """The model's own answer at each point, with no noise."""
        once = np.ones(len(next(iter(points.values()))), dtype=np.int64)
        blocks = (self.smoothing.attack_each(self.image, points, owners) for owners in self._blocks(once))
        found = [self._logits(inputs).max(dim=1) for inputs in blocks]
        check_finite(torch.cat([each.values for each in found]).isfinite().all())
        return torch.cat([each.indices for each in found]).cpu().numpy()

    def _blocks(self, repeats: Counts) -> Iterator[Counts]:
        """For each block, the point that each vote belongs to."""
        ends, total = np.cumsum(repeats), int(np.sum(repeats))
        if np.any(repeats < 0) or not 0 < total <= self.remaining:
            raise ValueError(f"a round of {total} votes does not fit the {self.remaining} that are left")
        for start in range(0, total, self._block):
            self._checkpoint()
            yield np.searchsorted(ends, np.arange(start, min(start + self._block, total)), side="right")

    def _logits(self, inputs: torch.Tensor, mixed: bool = False) -> torch.Tensor:
        logits = self.classifier.logits(inputs)
        self.samples += len(inputs)
        if (mixed or not self._checked) and len(inputs) > CHECK_PASSES:
            check_finite(logits.amax(dim=1).isfinite().all())
            self.classifier.check_repeats(inputs[[0, -1]], logits[[0, -1]])
            self.samples += CHECK_PASSES
            self._checked, self._checked_mixed = True, self._checked_mixed or mixed
        return logits


def votes_at(voter: Voter, point: Points, count: int, label: int) -> Tally:
    return voter.take(point, np.array([count]), label)


def pick(points: Points, index: int) -> Points:
    return {key: values[index : index + 1] for key, values in points.items()}
