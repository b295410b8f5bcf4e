"""From clean images to what the smoothed classifier will feed the model under attack."""

from typing import Any

import numpy as np
import torch

from tss_ray.jobs.job import Job
from tss_ray.jobs.train_section import TrainSpec
from tss_ray.threats.declarations import plugin_entry
from tss_ray.threats.noise import Noise
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.stream import NoiseStream
from tss_ray.transformations.base import Borders, Transformation
from tss_ray.transformations.domains import Ball
from tss_ray.transformations.translation import Translation


class _ForTraining(Smoothing):
    def __post_init__(self) -> None:
        """Any noise may be trained on, whether or not it has a certificate."""
        self.check_steering()


class Augmentation:
    def __init__(self, job: Job, settings: TrainSpec) -> None:
        self._settings = settings
        self.copies = settings.copies or (2 if settings.consistency else 1)
        noise = settings.noise or job.noise
        self.noise = Noise() if settings.augment == "none" else noise
        # The noise comes with the job's borders and mask, since those are what the model will see.
        self._noising = _ForTraining(job.threat, self.noise)
        self._attacking = _ForTraining(settings.threat or job.threat, self.noise)
        threat = self._attacking.threat
        # A random ℓ₂ change is just more pixel noise.
        self._keys = [
            key for key, each in threat.domains.items() if type(each) is not Ball and settings.augment == "all"
        ]

    def describe(self) -> dict[str, Any]:
        """What is really done, so that jobs with different threats can share a model."""
        attacking, noising = self._attacking.threat, self._noising.threat
        drawn = attacking.model_dump(mode="json", include={*self._keys, "padding"}) if self._keys else None
        masked = any(type(each).mask is not Transformation.mask for each in noising.transformations.values())
        wrapping = Borders(periodic=noising.borders.periodic)
        return (plugin_entry(self._attacking) if self._keys else plugin_entry(self._noising)) | {
            "threat": drawn,
            "noise": self.noise.model_dump(mode="json", exclude_none=True),
            "disk_mask": masked and self._settings.augment != "none",
            "periodic_blur": any(each.within(wrapping) != each for each in self.noise.transformations.values()),
            "copies": self.copies,
        }

    def __call__(self, images: torch.Tensor, seeds: np.random.SeedSequence) -> torch.Tensor:
        """[copies × N, C, H, W]. The copies of an image share its flip and crop, and nothing else."""
        choices, noise = seeds.spawn(2)
        random = np.random.default_rng(choices)
        images = self._flip_and_crop(images, random).repeat(self.copies, 1, 1, 1)
        if self._settings.augment == "none":
            return images
        threat = self._attacking.threat
        points = {key: threat.domains[key].sample(threat[key], random.random(len(images))) for key in self._keys}
        attacked = self._attacking.attack(images, points)
        return self._noising.add_noise(attacked, len(images), NoiseStream(noise, images.device))

    def _flip_and_crop(self, images: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
        if self._settings.flip:
            flipped = torch.from_numpy(random.random(len(images)) < 0.5).to(images.device)
            images = torch.where(flipped.view(-1, 1, 1, 1), images.flip(3), images)
        if padding := self._settings.crop_padding:
            shifts = torch.from_numpy(random.integers(-padding, padding + 1, (len(images), 2)))
            images = Translation("black").apply(images, shifts)
        return images
