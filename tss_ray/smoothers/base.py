"""What every smoother provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.threats.combinations import path_keys
from tss_ray.threats.noise import Draws, Noise, NoiseKey
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points

NoiseSettings = dict[str, Any]  # a `noise` section, as a user would write it
Shape = tuple[int, ...]  # of one image: channels, height and width


class VoteSites(NamedTuple):
    """Where votes are taken: `repeats[i]` of them on `images[sources[i]]`, attacked with point i."""

    images: torch.Tensor
    sources: np.ndarray
    points: Points
    repeats: np.ndarray
    # One for each point, from a certificate that votes at stand-ins for attacked images. Its smoother reads them.
    # The steered and camera certificates do. The anchor of `OneAnchor` is another thing: an ordinary point.
    anchors: torch.Tensor | None = None

    @classmethod
    def on(
        cls, image: torch.Tensor, points: Points, repeats: np.ndarray, anchors: torch.Tensor | None = None
    ) -> "VoteSites":
        """All on one image."""
        return cls(image[None], np.zeros(len(repeats), dtype=np.int64), points, repeats, anchors)

    @property
    def votes(self) -> int:
        return int(self.repeats.sum())

    def by_vote(self, values: Any) -> Any:
        """From one entry for each point to one for each vote. A tensor's lone entry is left to broadcast."""
        if isinstance(values, np.ndarray):
            return values.repeat(self.repeats, axis=0)
        if len(values) == 1 or (self.repeats == 1).all():
            return values
        return values.index_select(0, to_device(self.by_vote(np.arange(len(values))), values.device))

    def attacked(self, threat: Threat) -> torch.Tensor:
        """The attacked image of each vote, or one for all."""
        return self.by_vote(self.attacked_by_point(threat))

    def attacked_by_point(self, threat: Threat) -> torch.Tensor:
        """The attacked image of each point, or one for all."""
        images = self.images
        if len(images) > 1:
            images = images.index_select(0, to_device(self.sources, images.device))
        return threat.apply(images, self.points)


@dataclass(frozen=True)
class Smoother(ABC):
    """How a smoothed classifier randomises an image before the model votes on it.

    A subclass owns all that differs between smoothed classifiers, so that no other code asks which one it has. It must
    define `name`, `is_chosen_by`, `check_certifiable` and `add_noise`. Certifying, training, tuning, attacking and
    exporting all sample through `add_noise`, so they cannot disagree about the classifier. It is certified only by
    the certificates that name it in their `smoothers`.
    """

    threat: Threat
    noise: Noise

    name: ClassVar[str]
    geometries: ClassVar[tuple[str, ...]] = ("paper", "affine")  # of the threats that can choose it
    # The keys that it adds to `noise`, beside `pixel` and those of the transformations that compose. All smoothers
    # share these names, so a new one needs a key that no other's `is_chosen_by` claims, as the steered does `rotation`.
    noise_keys: ClassVar[Mapping[str, NoiseKey]] = {}
    # One sentence for the report, where the model sees other than a noisy copy. The report then shows an input too.
    description: ClassVar[str] = ""
    has_gradients: ClassVar[bool] = True  # whether they pass through `add_noise`, as the ℓ₂ attack needs

    @classmethod
    @abstractmethod
    def is_chosen_by(cls, threat: Threat, noise: Noise) -> bool:
        """Whether a job with these sections asks for this smoother. Of a geometry's, exactly one must say yes."""

    def check_noise(self) -> None:  # noqa: B027
        """InputError if it cannot sample from this noise."""

    @abstractmethod
    def check_certifiable(self) -> None:
        """InputError unless its certificates are sound for this threat under this noise."""

    @classmethod  # noqa: B027
    def check_shared(cls, threats: Mapping[str, Threat], noise: Noise) -> None:
        """InputError unless these named threats all get the same classifier. Define it if sampling reads the threat."""

    @abstractmethod
    def add_noise(self, images: torch.Tensor, count: int, draws: Draws) -> torch.Tensor:
        """What the model is fed: `count` random inputs for one image [1, C, H, W], or one for each of `count` images.

        All chance must come from `draws`, in arrays whose first axis is `count`. It must not write to `images`.
        """

    def vote_inputs(self, sites: VoteSites, draws: Draws) -> torch.Tensor:
        """The model's input for each vote. A subclass may do the same faster, or read the sites' anchors."""
        if sites.anchors is not None:
            raise ValueError(f"the {self.name} smoother takes no anchors")
        return self.add_noise(sites.attacked(self.threat), sites.votes, draws)

    def without_noise(self, images: torch.Tensor) -> torch.Tensor:
        """What the plain model is fed for each of these images."""
        return images

    def plain_inputs(self, sites: VoteSites) -> torch.Tensor:
        """The plain model's input for each vote."""
        return self.without_noise(sites.attacked(self.threat)).expand(sites.votes, -1, -1, -1)

    def input_shape(self, shape: Shape) -> Shape:
        """The shape of the model's input, for an image of this shape."""
        return shape

    def seen_size(self, shape: Shape) -> tuple[float, float] | None:
        """The height and width of the middle part of such an image that the model sees, or None if it sees all."""
        return None

    def for_export(self, shape: Shape) -> "Smoother":
        """The same smoother, with an `add_noise` that torch.export can trace and that ONNX can run.

        That rules out kernels, FFTs, complex numbers and caches that fill during the call.
        """
        return self

    def noise_for(self, shape: Shape) -> Noise:
        """The noise with the defaults that depend on the images filled in, as a run stores it."""
        return self.noise

    @classmethod
    def noises_to_try(cls, threats: Sequence[Threat]) -> list[list[NoiseSettings]]:
        """For `noise: auto`: sequences of noises, each from weak to strong. Uncertifiable ones are dropped later."""
        return []

    @classmethod  # noqa: B027
    def clear_caches(cls) -> None:
        """Drops the tensors that it keeps between calls, so that their device's memory can be freed."""

    @cached_property
    def paths(self) -> list[str]:
        """The threat's keys that move the image along a path, which must be measured on each image."""
        return path_keys(self.threat, self.noise.keys)
