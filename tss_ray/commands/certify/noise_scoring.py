"""How well a model stands a noise, estimated from a few votes on a few of the job's images.

No label is read: a vote wins if it is the plain model's answer on the clean image. The votes have another seed than
the run's and reach no certificate, so whichever noise they favour, the certificates' level is still alpha.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from tss_ray.certificates.method import DEFAULT_VOTES
from tss_ray.certificates.witness_search import grid
from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier
from tss_ray.runs.execution.task import Plan
from tss_ray.sampling.loop import lock_step, run_alone
from tss_ray.sampling.model_voter import ModelVoter, plain_answer
from tss_ray.sampling.streams import NoiseStream, search_seed
from tss_ray.sampling.votes import pick, size_of, votes_at
from tss_ray.smoothers import Smoother
from tss_ray.transformations.base import Points

_SECONDS_PER_NOISE = 3  # the images and the votes are chosen to take about this long, within the limits below
_MIN_IMAGES = 12
_MAX_IMAGES = 48
_MIN_VOTES = 12  # for an image: once over all the corners, and once more at the worst
_MAX_VOTES = 48
_MAX_CORNERS = 12

Examined = TypeVar("Examined")


class Example(NamedTuple):
    image: torch.Tensor
    answer: int  # the plain model's


class NoiseScorer:
    """Votes on a fixed sample of the job's images, at the corners of the threat."""

    def __init__(self, plan: Plan, classifier: Classifier, seconds_per_vote: float) -> None:
        job = plan.job
        self._classifier = classifier
        self._seed = search_seed(job.seed)
        passes = _SECONDS_PER_NOISE / seconds_per_vote / len(job.smoothers)
        images = min(int(np.clip(passes / _MIN_VOTES, _MIN_IMAGES, _MAX_IMAGES)), len(plan.indexes))
        self._votes = int(np.clip(passes / images, _MIN_VOTES, _MAX_VOTES))
        self.examples = read_evenly(
            plan, images, lambda image: Example(image, run_alone(classifier, plain_answer(image, job.smoother)))
        )
        self.vote_errors: list[InputError] = []

    def typical_image(self) -> torch.Tensor:
        """Returns the image of median detail, since an image with more detail takes more votes."""
        images = [example.image for example in self.examples]
        images.sort(key=lambda image: float(image.diff(dim=2).norm()))
        return images[len(images) // 2]

    def worst_win_rates(self, smoother: Smoother) -> list[float]:
        """Estimates each image's win rate at the worst of the threat's corners."""
        return lock_step(self._classifier, [self._worst_win_rate(smoother, example) for example in self.examples])

    def robust_without_noise(self, smoother: Smoother) -> int:
        """Counts the images on which the plain model keeps its answer at all the threat's corners."""
        return sum(lock_step(self._classifier, [self._keeps_answer(smoother, example) for example in self.examples]))

    async def _worst_win_rate(self, smoother: Smoother, example: Example) -> float:
        voter = self._voter(smoother, example.image, smoothed=True)
        corners = _corners(smoother)
        votes_per_corner = self._votes // size_of(corners)
        try:
            counts = await voter.take(corners, np.full(size_of(corners), votes_per_corner), example.answer)
            fewest_wins = counts.wins.min()
            if fewest_wins == votes_per_corner:
                return 1.0
            worst_corner = pick(corners, int(counts.wins.argmin()))
            more = await votes_at(voter, worst_corner, self._votes, example.answer)
        except InputError as error:  # that image's own row will report it
            self.vote_errors.append(error)
            return 0.0
        return float((fewest_wins + more.wins[0]) / (votes_per_corner + self._votes))

    async def _keeps_answer(self, smoother: Smoother, example: Example) -> bool:
        voter = self._voter(smoother, example.image, smoothed=False)
        answers = await voter.answers(_corners(smoother))
        return bool((answers == example.answer).all())

    def _voter(self, smoother: Smoother, image: torch.Tensor, smoothed: bool) -> ModelVoter:
        stream = NoiseStream.for_image(image, self._seed, self._classifier.device, "noise")
        return ModelVoter(self._classifier, image, smoother, stream, DEFAULT_VOTES, smoothed)


def read_evenly(plan: Plan, count: int, examine: Callable[[torch.Tensor], Examined]) -> list[Examined]:
    """Reads and examines up to `count` evenly spaced images. Those that fail are left out, unless all do."""
    results = []
    errors = []
    for position in np.unique(np.linspace(0, len(plan.indexes) - 1, count).round().astype(int)).tolist():
        try:
            results.append(examine(plan.source.read(plan.indexes[position], plan.form)))
        except InputError as error:
            errors.append(error)
    if not results:
        raise errors[0]
    return results


def _corners(smoother: Smoother) -> Points:
    """Returns the threat's corners, or a fixed sample of them if there are many."""
    corners = grid(smoother.threat, levels=2)
    chosen = np.random.default_rng(0).permutation(size_of(corners))[:_MAX_CORNERS]
    return {key: values[chosen] for key, values in corners.items()}
