"""A threat with its noise. Together they fix the smoothed classifier that a certificate is about."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from tss_kernels import noisy_warp, sent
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

    def attack_each(self, image: torch.Tensor, points: Points, owners: np.ndarray) -> torch.Tensor:
        """The image under `points[owners[n]]`, for ascending owners: one an owner, or one for all."""
        distinct, places = np.unique(owners, return_inverse=True)
        attacked = self.attack(image[None], {key: points[key][distinct] for key in points})
        return attacked[sent(places, attacked.device)] if 1 < len(distinct) < len(owners) else attacked

    def vote_inputs(self, image: torch.Tensor, points: Points, owners: np.ndarray, stream: NoiseStream) -> torch.Tensor:
        """`attack_each` and then `add_noise`. Along a path, one kernel does both."""
        warp, count, (channels, height, width) = self.threat.geometric, len(owners), image.shape
        on_path = warp is not None and warp.key in points and set(points) <= {warp.key, "brightness", "l2"}
        if warp is None or not on_path or not self.noise.pixel or np.any(points.get("l2", 0)):
            return self.add_noise(self.attack_each(image, points, owners), count, stream)
        shifts = torch.as_tensor(points["brightness"][owners] if "brightness" in points else np.zeros(count)).double()
        shifts = sent(shifts, image.device) if image.is_cuda else shifts  # other accelerators may lack float64
        if self.noise.brightness:
            shifts = shifts + self.noise.brightness.draw(stream, count)
        noise = stream.pixels(count, height, width, channels).permute(0, 3, 1, 2)
        poses = warp.poses(points[warp.key][owners], *warp.size(image))
        return noisy_warp(image, poses, shifts, noise, self.noise.pixel, warp.turning)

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
