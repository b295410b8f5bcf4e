"""The classifier that the certificates are about."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import nn

from tss_ray.certificates.exact import Exact
from tss_ray.certificates.options import MAX_VOTES, Options
from tss_ray.certificates.prediction import predict
from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier
from tss_ray.models.devices import device_of
from tss_ray.pixels import as_pixels, as_tensor
from tss_ray.sampling.loop import Work, run_alone
from tss_ray.sampling.model_voter import CHECK_PASSES, ModelVoter
from tss_ray.sampling.streams import NoiseStream
from tss_ray.sampling.votes import votes_at
from tss_ray.smoothers import parse_smoother
from tss_ray.spec import Number, Spec, Whole
from tss_ray.threats.combinations import only_shifts

T = TypeVar("T")


class _Sampling(Spec):
    samples: Whole = Field(ge=1, le=MAX_VOTES)
    alpha: Number = Field(gt=0, lt=1)
    seed: Whole | None = Field(ge=0)


class SmoothedClassifier(nn.Module):
    """`model` under the noise, and the disk mask, that `certify` uses for this threat.

    It runs on the model's device, always in eval mode. It samples, so it may abstain on a certified image whose win
    rate is near a half.

    Args:
        model, threat, noise: As for `certify`.
        samples: The most votes an image.
        alpha: The most chance that `predict` gives another class than the smoothed one.
        seed: With None every call draws fresh noise, which an attacker cannot know. With a seed, an image's answer
            depends on that seed and its pixels alone.
        exact: Under translation and its noise alone, classify each of the H·W shifts once, as that certificate does.

    Example:
        >>> tss.SmoothedClassifier(model, {"rotation": 30}, {"pixel": 0.12}).predict(images)
    """

    exact = False
    preprocessor: Callable[[torch.Tensor], torch.Tensor] | None = (
        None  # from an image as it is given to what is smoothed
    )

    def __init__(
        self,
        model: nn.Module,
        threat: Any,
        noise: Any = None,
        *,
        samples: int = 1000,
        alpha: float = 0.001,
        seed: int | None = None,
        exact: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        self.model = model
        self.smoother = parse_smoother(threat, noise)
        self.sampling = _Sampling.parse({"samples": samples, "alpha": alpha, "seed": seed})
        self.exact = exact and only_shifts(self.smoother.threat, self.smoother.noise) and bool(self.smoother.noise.keys)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """From [B, C, H, W] to [B, classes]: each class's share of `samples` votes, or its exact probability."""
        return torch.from_numpy(np.stack(self._each(images, self._shares))).float().to(device_of(self.model))

    def predict(self, images: torch.Tensor) -> list[int | None]:
        """For [B, C, H, W]: each image's class, or None to abstain."""
        if not self.smoother.noise.keys:
            return self(images).argmax(dim=1).tolist()
        if self.exact:
            return [answer for answer, _ in self._each(images, lambda voter: self._counted(voter).predict(voter))]
        alpha, samples = self.sampling.alpha, self.sampling.samples
        if samples < (least := math.ceil(math.log2(2 / alpha)) + 1):
            raise InputError(
                f"samples: {samples} votes could never give an answer at alpha {alpha:g}; use {least} or more"
            )
        return [answer for answer, _ in self._each(images, lambda voter: predict(voter, alpha, samples))]

    def _counted(self, voter: ModelVoter) -> Exact:
        return Exact(voter.image, self.smoother, Options.parse({}))

    async def _shares(self, voter: ModelVoter) -> np.ndarray:
        if self.exact:
            await (counted := self._counted(voter)).predict(voter)
            return counted.shares(0)
        votes = self.sampling.samples if self.smoother.noise.keys else 1
        return (await votes_at(voter, {}, votes, label=0)).classes / votes

    def _each(self, images: torch.Tensor, ask: Callable[[ModelVoter], Work[T]]) -> list[T]:
        images = as_tensor(images, "images").detach()
        if images.ndim != 4 or images.numel() == 0:
            raise InputError(f"images must have the shape [B, C, H, W], not {list(images.shape)}")
        # Not `as_image`: attacked images may leave [0, 1].
        ready = [as_pixels(self.preprocessor(each) if self.preprocessor else each, "images").float() for each in images]
        classifier, answers = Classifier(self.model, device_of(self.model)), []
        for image in ready:
            budget = (image[0].numel() if self.exact else self.sampling.samples) + CHECK_PASSES
            stream = NoiseStream.for_image(image, self.sampling.seed, classifier.device, "predict")
            answers.append(run_alone(classifier, ask(ModelVoter(classifier, image, self.smoother, stream, budget))))
        return answers
