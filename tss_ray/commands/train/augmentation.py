"""From clean images to what the smoothed classifier will feed the model under attack."""

from typing import Any

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.certificates.plugin_checks import plugin_entry
from tss_ray.config.job import Job
from tss_ray.config.train_section import TrainSpec
from tss_ray.sampling.streams import NoiseStream
from tss_ray.smoothers import smoother_for
from tss_ray.threats.noise import Noise
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Borders
from tss_ray.transformations.domains import Ball
from tss_ray.transformations.translation import Translation


class Augmentation:
    def __init__(self, job: Job, settings: TrainSpec) -> None:
        self._settings = settings
        self.copies = settings.copies or (2 if settings.consistency else 1)
        noise = settings.noise or job.noise
        self.noise = Noise() if settings.augment == "none" else noise
        # The noise comes with the job's borders and mask, since those are what the model will see.
        self._noising = smoother_for(job.threat, self.noise)
        threats = [each.threat for each in job.smoothers]
        if wider := settings.threat:
            affine = any(each.borders.affine for each in threats) and not wider.geometry
            threats = [wider.model_copy(update={"geometry": "affine"}) if affine else wider]
        self._attacks = [smoother_for(each, self.noise) for each in threats]

    def _keys(self, threat: Threat) -> list[str]:
        """A random ℓ₂ change is just more pixel noise."""
        return [
            key for key, each in threat.domains.items() if type(each) is not Ball and self._settings.augment == "all"
        ]

    def describe(self) -> dict[str, Any]:
        """What is really done, so that jobs with different threats can share a model."""
        noising, drawn = self._noising.threat, [each for each in self._attacks if self._keys(each.threat)]
        threats = [
            each.threat.model_dump(
                mode="json", include={*self._keys(each.threat), "padding", "geometry"}, exclude_none=True
            )
            for each in drawn
        ]
        wrapping = Borders(periodic=noising.borders.periodic)
        return plugin_entry(*drawn or [self._noising]) | {
            "threat": threats if threats[1:] else next(iter(threats), None),
            "noise": self.noise.model_dump(mode="json", exclude_none=True),
            "disk_mask": noising.masks and self._settings.augment != "none",
            "periodic_blur": any(each.within(wrapping) != each for each in self.noise.transformations.values()),
            "copies": self.copies,
        }

    def __call__(self, images: torch.Tensor, seeds: np.random.SeedSequence) -> torch.Tensor:
        """[copies × N, C, H, W]. The copies of an image share its flip and crop, and nothing else."""
        return self.before_and_after_noise(images, seeds)[1]

    def before_and_after_noise(
        self, images: torch.Tensor, seeds: np.random.SeedSequence
    ) -> tuple[torch.Tensor, torch.Tensor]:
        choices, noise = seeds.spawn(2)
        random = np.random.default_rng(choices)
        images = self._flip_and_crop(images, random).repeat(self.copies, 1, 1, 1)
        if self._settings.augment == "none":
            return images, images
        # Each copy gets one of the threats.
        count = len(self._attacks)
        owners = random.integers(count, size=len(images)) if count > 1 else np.zeros(len(images))
        for number in np.unique(owners):
            own, attack = to_device(np.flatnonzero(owners == number), images.device), self._attacks[int(number)]
            threat = attack.threat
            points = {
                key: threat.domains[key].sample(threat[key], random.random(len(own))) for key in self._keys(threat)
            }
            images[own] = threat.apply(images[own], points)
        return images, self._noising.add_noise(images, len(images), NoiseStream(noise, images.device))

    def _flip_and_crop(self, images: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
        if self._settings.flip:
            flipped = torch.from_numpy(random.random(len(images)) < 0.5).to(images.device)
            images = torch.where(flipped.view(-1, 1, 1, 1), images.flip(3), images)
        if padding := self._settings.crop_padding:
            shifts = torch.from_numpy(random.integers(-padding, padding + 1, (len(images), 2)))
            images = Translation("black").apply(images, shifts)
        return images
