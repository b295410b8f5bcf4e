"""A threat with its noise. Together they fix the smoothed classifier that a certificate is about."""

from dataclasses import dataclass
from typing import Any, Self

import torch

from tss_ray.errors import InputError
from tss_ray.threats.base import Points
from tss_ray.threats.catalogue import TRANSFORMATIONS, apply_all
from tss_ray.threats.noise import Noise
from tss_ray.threats.rotation import disk_mask
from tss_ray.threats.stream import NoiseStream
from tss_ray.threats.threat import Threat

_BY_PIXEL_NOISE = ("rotation", "scaling", "l2")


@dataclass(frozen=True)
class Smoothing:
    threat: Threat
    noise: Noise

    @classmethod
    def parse(cls, threat: Any, noise: Any) -> Self:
        return cls(Threat.parse(threat, "threat"), Noise.parse({} if noise is None else noise, "noise"))

    def __post_init__(self) -> None:
        threat, noise = self.threat, self.noise
        if threat.padding != "wrap":
            if noise.keys:
                raise InputError(
                    f"noise: padding: {threat.padding} is certified on the unsmoothed model; give no noise"
                )
            return
        for key in threat.keys:
            needed = "pixel" if key in _BY_PIXEL_NOISE else key
            if needed not in noise.keys:
                raise InputError(f"noise.{needed} is missing: threat.{key} needs it")
        for key in threat.keys:
            if key in _BY_PIXEL_NOISE and (extra := set(noise.keys) - {"pixel", "brightness"}):
                raise InputError(
                    f"noise.{min(extra)}: threat.{key} has a certificate under pixel and brightness noise only"
                )
            needs_gaussian = key == "contrast" or (key in ("rotation", "scaling") and threat.brightness is not None)
            if needs_gaussian and noise.brightness and noise.brightness.distribution != "gaussian":
                raise InputError(f"noise.brightness must be Gaussian beside threat.{key}")

    def attack(self, images: torch.Tensor, points: Points) -> torch.Tensor:
        return apply_all(images, points, self.threat.borders)

    def add_noise(self, images: torch.Tensor, count: int, stream: NoiseStream) -> torch.Tensor:
        """What the model is fed: `count` noisy copies of one image [1, C, H, W], or one of each of `count` images."""
        draws = self.noise.draw(stream, count)
        images = apply_all(
            images, {key: TRANSFORMATIONS[key].from_noise(draws[key]) for key in draws}, self.threat.borders
        )
        if self.noise.pixel:
            images = torch.add(images, stream.pixels(count, *images.shape[1:]), alpha=self.noise.pixel)
        if self.threat.rotation is not None:
            images = images * disk_mask(*images.shape[2:], images.device)
        return images.expand(count, -1, -1, -1)
