"""What every way of certifying provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch

from tss_ray.certificates.options import Options
from tss_ray.certificates.prediction import FIRST_LOOK, PREDICTION_VOTES, predict
from tss_ray.certificates.result import Finding
from tss_ray.certificates.witness import Challenger
from tss_ray.threats.smoothing import Smoothing
from tss_ray.voting.model_voter import ModelVoter
from tss_ray.voting.votes import Voter

DEFAULT_VOTES = 100_000


@dataclass
class Method(ABC):
    """One image's certificate. Nothing but `predict` and `prove` depends on the model."""

    image: torch.Tensor
    smoothing: Smoothing
    options: Options

    exact = False  # leaves nothing to chance

    @abstractmethod
    def applies(self) -> bool:
        """Whether it accounts for every key of the threat, and suits the options."""

    @abstractmethod
    def forecast(self) -> float:
        """Roughly its votes when all win; infinite where no budget would do."""

    def default_budget(self) -> int:
        return DEFAULT_VOTES

    def budget(self) -> int:
        return self.options.max_samples or self.default_budget()

    def most_votes(self) -> int:
        """What the hardest image can take."""
        return self.budget()

    async def predict(self, voter: ModelVoter) -> tuple[int | None, np.ndarray]:
        """The clean image's class or None, and each class's support. These votes are then thrown away."""
        return await predict(voter, self.options.alpha, min(PREDICTION_VOTES, max(voter.budget // 4, FIRST_LOOK)))

    @abstractmethod
    async def prove(self, voter: Voter, challenger: Challenger, label: int) -> Finding: ...
