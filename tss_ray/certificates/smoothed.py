"""The classifier that the certificates are about."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import nn

from tss_ray.certificates.options import MAX_VOTES
from tss_ray.certificates.prediction import predict
from tss_ray.certificates.votes import CHECK_PASSES, ModelVoter, votes_at
from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier
from tss_ray.models.devices import device_of
from tss_ray.pixels import as_pixels
from tss_ray.spec import Number, Spec, Whole
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.stream import NoiseStream

T = TypeVar("T")


class _Sampling(Spec):
    samples: Whole = Field(ge=1, le=MAX_VOTES)
    alpha: Number = Field(gt=0, lt=1)
    seed: Whole | None = Field(ge=0)


class SmoothedClassifier(nn.Module):
    """`model` under the noise, and the disk mask, that `certify` uses for this threat.

    With `seed=None` every call draws fresh noise, which an attacker cannot know. With a seed, an image's answer
    depends on that seed and its pixels alone. It runs on the model's device, always in eval mode.
    """

    def __init__(
        self,
        model: nn.Module,
        threat: Any,
        noise: Any = None,
        *,
        samples: int = 1000,
        alpha: float = 0.001,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        self.model = model
        self.smoothing = Smoothing.parse(threat, noise)
        self.sampling = _Sampling.parse({"samples": samples, "alpha": alpha, "seed": seed})

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """[B, classes]: each class's share of `samples` votes."""
        votes = self.sampling.samples if self.smoothing.noise.keys else 1
        counts = self._each(images, lambda voter: votes_at(voter, {}, votes, label=0).classes)
        return torch.from_numpy(np.stack(counts) / votes).float().to(device_of(self.model))

    def predict(self, images: torch.Tensor) -> list[int | None]:
        """Each image's class, or None to abstain. An answer is not the smoothed class with probability ≤ alpha."""
        if not self.smoothing.noise.keys:
            return self(images).argmax(dim=1).tolist()
        alpha, samples = self.sampling.alpha, self.sampling.samples
        if samples < (least := math.ceil(math.log2(2 / alpha)) + 1):
            raise InputError(
                f"samples: {samples} votes could never give an answer at alpha {alpha:g}; use {least} or more"
            )
        return self._each(images, lambda voter: predict(voter, alpha, samples)[0])

    def _each(self, images: torch.Tensor, ask: Callable[[ModelVoter], T]) -> list[T]:
        images = as_pixels(images, "images").detach().float()  # attacked images may leave [0, 1]
        if images.ndim != 4 or images.numel() == 0:
            raise InputError(f"images must have the shape [B, C, H, W], not {list(images.shape)}")
        classifier, budget = Classifier(self.model, device_of(self.model)), self.sampling.samples + CHECK_PASSES
        answers = []
        with classifier.evaluating():
            for image in images:
                stream = NoiseStream.for_image(image, self.sampling.seed, classifier.device, "predict")
                answers.append(ask(ModelVoter(classifier, image, self.smoothing, stream, budget)))
        return answers
