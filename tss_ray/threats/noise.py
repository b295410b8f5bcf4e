"""The `noise` section: how the classifier is smoothed."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, field_validator

from tss_ray.spec import Number, Spec
from tss_ray.stats import shifts
from tss_ray.threats.stream import NoiseStream

# Below the lower limit, float32 pixels would round the noise away.
Scale = Annotated[Number, Field(ge=1e-4, le=10_000)]


class BrightnessNoise(Spec):
    """Gaussian with deviation `scale`, Laplace with that scale, or uniform on ±`scale`."""

    distribution: Literal["gaussian", "laplace", "uniform"] = "gaussian"
    scale: Scale

    @property
    def family(self) -> shifts.Family:
        families = {"gaussian": shifts.GAUSSIAN, "laplace": shifts.LAPLACE, "uniform": shifts.UNIFORM_ABOUT_ZERO}
        return families[self.distribution]

    def draw(self, stream: NoiseStream, count: int) -> torch.Tensor:
        if self.distribution == "gaussian":
            return self.scale * stream.normal(count)
        if self.distribution == "laplace":
            return self.scale * (stream.exponential(count) - stream.exponential(count))
        return self.scale * (2 * stream.uniform(count) - 1)


class BlurNoise(Spec):
    """Exponential with mean `scale`, uniform on [0, `scale`], or the size of a Gaussian with that deviation."""

    distribution: Literal["exponential", "uniform", "folded_gaussian"] = "exponential"
    scale: Scale

    @property
    def family(self) -> shifts.Family:
        return {
            "exponential": shifts.EXPONENTIAL,
            "uniform": shifts.UNIFORM_FROM_ZERO,
            "folded_gaussian": shifts.FOLDED_GAUSSIAN,
        }[self.distribution]

    def draw(self, stream: NoiseStream, count: int) -> torch.Tensor:
        if self.distribution == "folded_gaussian":
            return self.scale * stream.normal(count).abs()
        return self.scale * (stream.exponential(count) if self.distribution == "exponential" else stream.uniform(count))


class Noise(Spec):
    blur: BlurNoise | None = None
    translation: Scale | None = None
    brightness: BrightnessNoise | None = None
    contrast: Annotated[Scale, Field(le=5)] | None = None
    pixel: Scale | None = None

    @field_validator("blur", "brightness", mode="before")
    @classmethod
    def _a_number_is_a_scale(cls, given: Any) -> Any:
        return given if given is None or isinstance(given, Mapping | Spec) else {"scale": given}

    @field_validator("translation", "contrast", "pixel", mode="before")
    @classmethod
    def _gaussian_only(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if {"distribution": "gaussian", **given} != {"distribution": "gaussian", "scale": given.get("scale")}:
            raise ValueError("this noise is always Gaussian; give its σ as a number")
        return given["scale"]

    @property
    def keys(self) -> list[str]:
        return [key for key in type(self).model_fields if getattr(self, key) is not None]

    def draw(self, stream: NoiseStream, count: int) -> dict[str, torch.Tensor]:
        """One draw an image of every noise but the pixels'."""
        draws = {key: each.draw(stream, count) for key in ("blur", "brightness") if (each := getattr(self, key))}
        if self.translation:
            draws["translation"] = self.translation * stream.normal(count, 2)
        if self.contrast:
            draws["contrast"] = self.contrast * stream.normal(count)
        return draws
