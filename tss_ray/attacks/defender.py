"""The classifier under attack on one image: cheap looks that prove nothing, and the confirmation that does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from tss_ray.certificates.options import MAX_VOTES
from tss_ray.certificates.prediction import predict
from tss_ray.certificates.result import Finding, Verdict
from tss_ray.certificates.votes import ModelVoter
from tss_ray.certificates.witness import Challenger, refuted
from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier, check_finite
from tss_ray.stats.spread import Counts, Floats
from tss_ray.threats.base import Points
from tss_ray.threats.rotation import disk_mask
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.stream import NoiseStream
from tss_ray.threats.threat import Threat

_PREDICTION_VOTES = 256
_GRADIENT_COPIES = 32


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


class Subject(ModelVoter):
    """One image before the smoothed model or the plain one. `exact` where nothing is left to chance."""

    def __init__(
        self,
        classifier: Classifier,
        image: torch.Tensor,
        smoothing: Smoothing,
        seed: int,
        smoothed: bool,
        checkpoint: Callable[[], None] = lambda: None,
    ) -> None:
        stream = NoiseStream.for_image(image, seed, classifier.device, purpose="attack")
        super().__init__(classifier, image, smoothing, stream, MAX_VOTES, checkpoint)
        self.exact = not (smoothed and smoothing.noise.keys)

    def predict(self, alpha: float) -> tuple[int | None, int]:
        """The answer on the image as it is, None for an abstention; and the class that leads."""
        if self.exact:
            self.samples += 1
            return (self.classifier.answer(self.image),) * 2
        answer, counts = predict(self, alpha, _PREDICTION_VOTES)
        return answer, int(counts.argmax())

    def look(self, points: Points, votes: int, label: int) -> Looks:
        size, votes = len(next(iter(points.values()))), 1 if self.exact else votes
        answers, losses = [], []
        for owners in self._blocks(np.full(size, votes)):
            inputs = self.smoothing.attack_each(self.image, points, owners)
            logits = self._logits(self._fed(inputs, len(owners)))
            check_finite(logits.amax(dim=1).isfinite().all())
            answers.append(logits.argmax(dim=1))
            losses.append(_cross_entropy(logits, label))
        counts = np.zeros((size, self.classifier.classes), dtype=np.int64)
        np.add.at(counts, (np.arange(size).repeat(votes), torch.cat(answers).cpu().numpy()), 1)
        return Looks(points, counts, torch.cat(losses).view(size, votes).mean(dim=1).cpu().numpy(), label)

    def slope(self, point: Points, label: int) -> torch.Tensor | None:
        """The direction in pixels in which the mean cross-entropy rises fastest; None for a model without gradients."""
        self._checkpoint()
        copies = 1 if self.exact else _GRADIENT_COPIES
        self.samples += copies
        inputs = self._fed(self.smoothing.attack(self.image[None], point), copies)
        slopes, losses = [], []
        try:
            with torch.enable_grad():
                for part in inputs.split(self.classifier.batch_for(self.image.numel())):
                    fed = part.clone().requires_grad_()
                    loss = _cross_entropy(self.classifier.logits(fed), label)
                    # Through the logarithm, since a sure model's own gradient is too small for float32.
                    slopes.append(torch.autograd.grad(loss.log().sum(), fed)[0])
                    losses.append(loss.detach())
        except (InputError, RuntimeError):
            return None
        slope = torch.tensordot(torch.cat(losses).log().softmax(dim=0), torch.cat(slopes).double(), dims=1)
        if not self.exact and self.smoothing.threat.rotation is not None:
            slope = slope * disk_mask(*slope.shape[1:], slope.device)
        return slope / slope.norm() if 0 < slope.norm() < np.inf else None

    def _fed(self, inputs: torch.Tensor, count: int) -> torch.Tensor:
        return inputs if self.exact else self.smoothing.add_noise(inputs, count, self.stream)


class Defender:
    """All of an image's confirmations go through one `Challenger`, so together they err at most alpha of the time."""

    def __init__(self, subject: Subject, label: int, reach: Threat, alpha: float) -> None:
        """`reach` holds every point that will be tried."""
        self.subject, self.label, self._reach = subject, label, reach
        self._challenger = Challenger(subject, reach, label, alpha)

    def look(self, points: Points, votes: int) -> Looks:
        return self.subject.look(points, votes, self.label)

    def confirm(self, point: Points) -> Finding | None:
        """A refutation if another class is shown to be the answer at the point. A lack of majority is not one."""
        if self.subject.exact:
            answer = int(self.subject.answers(point)[0])
            return None if answer == self.label else refuted(self._reach, point, answer)
        found = self._challenger.challenge(point).finding
        return found if found and found.verdict == Verdict.REFUTED else None


def _cross_entropy(logits: torch.Tensor, label: int) -> torch.Tensor:
    """From the log-odds, so that it still ranks inputs on which the softmax rounds to 1."""
    scores = logits.double()
    rivals = torch.cat([scores[:, :label], scores[:, label + 1 :]], dim=1).logsumexp(dim=1)
    odds = (rivals - scores[:, label]).clamp(-700, 1e30)
    return torch.nn.functional.softplus(odds)
