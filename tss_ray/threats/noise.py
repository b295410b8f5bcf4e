"""The `noise` section: how the classifier is smoothed."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from tss_ray.spec import Number, Spec, at_key, suggest
from tss_ray.stats.laws import GAUSSIAN, ONLY_GAUSSIAN, Law
from tss_ray.threats.keyed import Keyed
from tss_ray.threats.stream import NoiseStream
from tss_ray.transformations import registry

PIXEL = "pixel"
# Below the lower limit, float32 pixels would round the noise away.
Scale = Annotated[Number, Field(ge=1e-4, le=10_000)]


class KeyNoise(Spec):
    distribution: str | None = None
    scale: Scale


BlurNoise = BrightnessNoise = KeyNoise  # as a classifier that release 0.1 saved names it


class Noise(Keyed):
    """A key holds its scale, or where it has a choice of laws, its `distribution` and `scale`."""

    @classmethod
    def read_keys(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        laws, read = {key: laws_of(key) for key in given}, {}
        for key in sorted(registry.in_order(given), key=lambda key: key == PIXEL):
            if given[key] is not None:
                read[key] = _read(key, given[key], laws[key])
        return read

    @property
    def pixel(self) -> float | None:
        return self[PIXEL] if PIXEL in self.keys else None

    def scale(self, key: str) -> float:
        return self[key]["scale"] if isinstance(self[key], dict) else self[key]

    def law(self, key: str) -> Law:
        named = isinstance(self[key], dict)
        return self.transformations[key].domain.laws[self[key]["distribution"]] if named else GAUSSIAN

    def times(self, factor: float) -> "Noise":
        scaled = {key: factor * self.scale(key) for key in self.keys}
        named = {key: self[key] | {"scale": scaled[key]} for key in self.keys if isinstance(self[key], dict)}
        return self.model_copy(update=scaled | named)

    def draw(self, stream: NoiseStream, count: int) -> dict[str, torch.Tensor]:
        """For each key but the pixels', one draw an image, as a coordinate."""
        members = self.transformations
        return {
            key: self.scale(key) * self.law(key).draw(stream, count, *np.shape(members[key].domain.identity))
            for key in sorted(members, key=lambda key: not isinstance(self[key], dict))  # the order that seeds rely on
        }


def laws_of(key: str) -> Mapping[str, Law]:
    """ValueError unless `key` is one of `noise`."""
    if key == PIXEL:
        return ONLY_GAUSSIAN
    if not (transformation := registry.find(key, [PIXEL])).composes:
        raise ValueError(f"{key} has no noise of its own; it is certified under noise.{PIXEL}")
    return transformation.domain.laws


def _read(key: str, given: Any, laws: Mapping[str, Law]) -> Any:
    with at_key(key):
        noise = KeyNoise.model_validate(given if isinstance(given, Mapping | KeyNoise) else {"scale": given})
        if key != PIXEL and noise.scale > (largest := registry.find(key).largest_noise):
            raise ValueError(f"should be at most {largest:g}, not {noise.scale:g}")
    with at_key(key, "distribution"):
        if (name := (noise.distribution or next(iter(laws))).lower()) not in laws:
            hint = suggest(name, laws) if len(laws) > 1 else "this noise is always Gaussian; give its σ as a number"
            raise ValueError(f"cannot be {name!r:.40}; {hint}")
    return {"distribution": name, "scale": noise.scale} if len(laws) > 1 else noise.scale
