"""One round of one image's votes. A file repeats it, so its memory depends on neither the votes nor the batch."""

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

_MOST_VALUES, _MOST_VOTES = 2**21, 64  # in a round
_ALWAYS_COUNTED = 4096  # shifts


class Round(nn.Module, ABC):
    """The model sees batches of one fixed size, which more models can be exported for than for any size."""

    method: str
    normals = 0  # how many standard normal numbers a round takes

    def __init__(self, voter: Classifier, smoother: Smoother, shape: tuple[int, int, int], votes: int) -> None:
        super().__init__()
        self.model, self.dtype, self.smoother, self.votes = voter.module, voter.dtype, smoother, votes
        self.rounds = math.ceil(votes / min(max(_MOST_VALUES // math.prod(shape), 1), _MOST_VOTES))
        self.size = math.ceil(votes / self.rounds)

    def forward(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """For [1, C, H, W]: this round's part of each class's share; and to be checked, the inputs and logits."""
        inputs = self.inputs(image, number, normals)
        logits = logits_of(self.model(inputs.to(self.dtype, copy=True)))
        logits = logits if logits.dtype == torch.float64 else logits.float()
        return self.tally(image, inputs, logits, number), inputs, logits

    def tally(
        self, image: torch.Tensor, inputs: torch.Tensor, logits: torch.Tensor, number: torch.Tensor
    ) -> torch.Tensor:
        """NaN throughout if a vote means nothing. Tests are comparisons, since a runtime's maximum may skip NaN."""
        chosen = logits.argmax(dim=1, keepdim=True)
        shares = ((chosen == torch.arange(logits.shape[1])).double() * self._weights(number)[:, None]).sum(dim=0)
        tests = image.abs() < math.inf, inputs.abs() < math.inf, logits < math.inf, logits.gather(1, chosen) > -math.inf
        return torch.where(torch.stack([each.float().min() for each in tests]).min() > 0, shares, torch.nan)

    @abstractmethod
    def inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor: ...

    def own_inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        """By the code that was certified, where `inputs` is not that already."""
        return self.inputs(image, number, normals)

    def _places(self, number: torch.Tensor) -> torch.Tensor:
        """Among all the votes. The last round may run past them."""
        return number * self.size + torch.arange(self.size)

    def _weights(self, number: torch.Tensor) -> torch.Tensor:
        return (self._places(number) < self.votes).double() / torch.tensor(self.votes, dtype=torch.float64)


class Plain(Round):
    method = "plain"

    def inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        return image.clone()


class Sampled(Round):
    method = "sampled"

    def __init__(self, voter: Classifier, smoother: Smoother, shape: tuple[int, int, int], votes: int) -> None:
        super().__init__(voter, smoother, shape, votes)
        self._traceable = smoother.for_export(shape)
        smoother.add_noise(torch.zeros(1, *shape), self.size, counter := GivenDraws(None))
        self.normals = counter.used

    def inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        return self._traceable.add_noise(image, self.size, GivenDraws(normals))

    def own_inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        return self.smoother.add_noise(image, self.size, GivenDraws(normals))


class Counted(Round):
    """Each shift that the noise can make votes once, with its chance."""

    method = "counted"

    def __init__(self, voter: Classifier, smoother: Smoother, shape: tuple[int, int, int]) -> None:
        (key,) = smoother.noise.keys
        chances = np.outer(*(landing_chances(smoother.noise.scale(key), side)[0] for side in shape[1:]))
        super().__init__(voter, smoother, shape, int(np.count_nonzero(chances)))
        spare = self.rounds * self.size - self.votes
        self._shifts = torch.from_numpy(np.pad(np.argwhere(chances), ((0, spare), (0, 0)))).contiguous()
        self._chances = torch.from_numpy(np.pad(chances[chances.nonzero()], (0, spare)))
        self._translation = smoother.threat.placed[key]

    def inputs(self, image: torch.Tensor, number: torch.Tensor, normals: torch.Tensor) -> torch.Tensor:
        return self._translation.apply(image, self._shifts.index_select(0, self._places(number)))

    def _weights(self, number: torch.Tensor) -> torch.Tensor:
        return self._chances.index_select(0, self._places(number))


def voting_step_for(
    classifier: SmoothedClassifier, voter: Classifier, shape: tuple[int, int, int], votes: int
) -> Round:
    smoother = classifier.smoother
    if not smoother.noise.keys:
        return Plain(voter, smoother, shape, 1)
    if classifier.exact and (counted := Counted(voter, smoother, shape)).votes <= max(votes, _ALWAYS_COUNTED):
        return counted
    return Sampled(voter, smoother, shape, votes)
