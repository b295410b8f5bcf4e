"""One batch of one image's votes, as a module that torch.export can trace.

An exported file repeats the step in a loop, so its memory depends on neither the votes nor the number of images.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import nn

from tss_ray.certificates.exact import landing_chances
from tss_ray.commands.export.draws import GivenDraws
from tss_ray.models.classifier import Classifier
from tss_ray.models.outputs import logits_of
from tss_ray.smoothed_classifier import SmoothedClassifier
from tss_ray.smoothers import Smoother

ImageShape = tuple[int, int, int]

_MAX_BATCH_VALUES = 2**21
_MAX_BATCH_SIZE = 64
_ALWAYS_ENUMERATED = 4096  # up to this many shifts are all tried, however few votes were asked for


class VotingStep(nn.Module, ABC):
    """Makes a batch of the model's inputs and counts their votes. A subclass says how the inputs are made.

    Every batch has the same size, because more models can be exported for one size than for any size.
    """

    method: str  # for the file's metadata
    normals_per_step = 0  # how many standard normal numbers a step takes

    def __init__(self, base: Classifier, smoother: Smoother, shape: ImageShape, votes: int) -> None:
        super().__init__()
        self.model = base.module
        self.dtype = base.dtype
        self.smoother = smoother
        self.votes = votes
        largest_batch = min(max(_MAX_BATCH_VALUES // math.prod(shape), 1), _MAX_BATCH_SIZE)
        self.steps = math.ceil(votes / largest_batch)
        self.batch_size = math.ceil(votes / self.steps)

    def forward(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Returns what step `number` adds to each class's share, for an image [1, C, H, W].

        The model's inputs and logits follow, so that they can be checked.
        """
        inputs = self.inputs(image, number, normals)
        logits = logits_of(self.model(inputs.to(self.dtype, copy=True)))
        if logits.dtype != torch.float64:
            logits = logits.float()
        return self.tally(image, inputs, logits, number), inputs, logits

    def tally(
        self, image: torch.Tensor, inputs: torch.Tensor, logits: torch.Tensor, number: torch.Tensor
    ) -> torch.Tensor:
        """Adds up the votes by class. The result is NaN throughout if any vote means nothing."""
        winners = logits.argmax(dim=1, keepdim=True)
        one_hot = (winners == torch.arange(logits.shape[1])).double()
        shares = (one_hot * self._vote_weights(number)[:, None]).sum(dim=0)
        # These are comparisons, which NaN always fails. A runtime's maximum may skip it.
        conditions = [
            image.abs() < math.inf,
            inputs.abs() < math.inf,
            logits < math.inf,
            logits.gather(1, winners) > -math.inf,
        ]
        is_valid = torch.stack([condition.float().min() for condition in conditions]).min() > 0
        return torch.where(is_valid, shares, torch.nan)

    @abstractmethod
    def inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        """Makes the batch that the model gets, in a way that can be traced."""

    def reference_inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        """Makes the same batch with the code that was certified. Define it if `inputs` is other code."""
        return self.inputs(image, number, normals)

    def _vote_indexes(self, number: torch.Tensor) -> torch.Tensor:
        """Numbers this step's votes among all the image's. Those of the last step may run past the end."""
        return number * self.batch_size + torch.arange(self.batch_size)

    def _vote_weights(self, number: torch.Tensor) -> torch.Tensor:
        return (self._vote_indexes(number) < self.votes).double() / torch.tensor(self.votes, dtype=torch.float64)


class PlainStep(VotingStep):
    """For a classifier without noise: the image itself is the only vote."""

    method = "plain"

    def inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        return image.clone()


class SampledStep(VotingStep):
    """Each vote is on a random input from the smoother."""

    method = "sampled"

    def __init__(self, base: Classifier, smoother: Smoother, shape: ImageShape, votes: int) -> None:
        super().__init__(base, smoother, shape, votes)
        self._traceable = smoother.for_export(shape)
        counter = GivenDraws(None)
        smoother.add_noise(torch.zeros(1, *shape), self.batch_size, counter)
        self.normals_per_step = counter.used

    def inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        return self._traceable.add_noise(image, self.batch_size, GivenDraws(normals))

    def reference_inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        return self.smoother.add_noise(image, self.batch_size, GivenDraws(normals))


class EnumeratedStep(VotingStep):
    """For translation alone: each shift that the noise can make votes once, weighted by its probability."""

    method = "counted"

    def __init__(self, base: Classifier, smoother: Smoother, shape: ImageShape) -> None:
        (key,) = smoother.noise.keys
        scale = smoother.noise.scale(key)
        _, height, width = shape
        probabilities = np.outer(landing_chances(scale, height)[0], landing_chances(scale, width)[0])
        shifts = np.argwhere(probabilities)
        super().__init__(base, smoother, shape, len(shifts))
        spare = self.steps * self.batch_size - self.votes  # the last batch is filled with votes of no weight
        self._shifts = torch.from_numpy(np.pad(shifts, ((0, spare), (0, 0)))).contiguous()
        self._probabilities = torch.from_numpy(np.pad(probabilities[probabilities.nonzero()], (0, spare)))
        self._translation = smoother.threat.placed[key]

    def inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        return self._translation.apply(image, self._shifts.index_select(0, self._vote_indexes(number)))

    def _vote_weights(self, number: torch.Tensor) -> torch.Tensor:
        return self._probabilities.index_select(0, self._vote_indexes(number))


def voting_step_for(classifier: SmoothedClassifier, base: Classifier, shape: ImageShape, votes: int) -> VotingStep:
    """Chooses the kind of step. `base` is the classifier's model, on the CPU."""
    smoother = classifier.smoother
    if not smoother.noise.keys:
        return PlainStep(base, smoother, shape, 1)
    if classifier.exact:
        enumerated = EnumeratedStep(base, smoother, shape)
        if enumerated.votes <= max(votes, _ALWAYS_ENUMERATED):
            return enumerated
    return SampledStep(base, smoother, shape, votes)
