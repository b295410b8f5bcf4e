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
    """Flips and crops a batch, applies a random point of the threat to each copy, and adds the noise."""

    def __init__(self, job: Job, settings: TrainSpec) -> None:
        self._settings = settings
        self.copies = settings.copies or (2 if settings.consistency else 1)
        self.noise = Noise() if settings.augment == "none" else settings.noise or job.noise
        # The noise comes with the job's borders and mask, since those are what the model will see.
        self._smoother = smoother_for(job.threat, self.noise)
        self._threat_smoothers = [smoother_for(threat, self.noise) for threat in _training_threats(job, settings)]

    def __call__(self, images: torch.Tensor, seeds: np.random.SeedSequence) -> torch.Tensor:
        """Returns [copies × N, C, H, W]. The copies of an image share its flip and crop, and nothing else."""
        _, noisy = self.before_and_after_noise(images, seeds)
        return noisy

    def before_and_after_noise(
        self, images: torch.Tensor, seeds: np.random.SeedSequence
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the attacked copies, which a denoiser should restore, and the same with noise."""
        choice_seeds, noise_seeds = seeds.spawn(2)
        random = np.random.default_rng(choice_seeds)
        images = self._flip_and_crop(images, random).repeat(self.copies, 1, 1, 1)
        if self._settings.augment == "none":
            return images, images
        self._attack_in_place(images, random)
        return images, self._smoother.add_noise(images, len(images), NoiseStream(noise_seeds, images.device))

    def describe(self) -> dict[str, Any]:
        """Records what is really done to the images, so that jobs with different threats can share a model."""
        drawn = [smoother for smoother in self._threat_smoothers if self._drawn_keys(smoother.threat)]
        threats = [self._drawn_part(smoother.threat) for smoother in drawn]
        job_threat = self._smoother.threat
        borders = Borders(periodic=job_threat.borders.periodic)
        return plugin_entry(*drawn or [self._smoother]) | {
            "threat": threats if len(threats) > 1 else next(iter(threats), None),
            "noise": self.noise.model_dump(mode="json", exclude_none=True),
            "disk_mask": job_threat.masks and self._settings.augment != "none",
            "periodic_blur": any(
                transformation.within(borders) != transformation
                for transformation in self.noise.transformations.values()
            ),
            "copies": self.copies,
        }

    def _drawn_keys(self, threat: Threat) -> list[str]:
        """Lists the keys whose values are drawn. ℓ₂ is not, since a random ℓ₂ change is just more pixel noise."""
        if self._settings.augment != "all":
            return []
        return [key for key, domain in threat.domains.items() if type(domain) is not Ball]

    def _drawn_part(self, threat: Threat) -> dict[str, Any]:
        keys = {*self._drawn_keys(threat), "padding", "geometry"}
        return threat.model_dump(mode="json", include=keys, exclude_none=True)

    def _attack_in_place(self, images: torch.Tensor, random: np.random.Generator) -> None:
        """Gives each image one of the threats, and applies a uniformly drawn point of it."""
        count = len(self._threat_smoothers)
        choices = random.integers(count, size=len(images)) if count > 1 else np.zeros(len(images))
        for choice in np.unique(choices):
            threat = self._threat_smoothers[int(choice)].threat
            rows = to_device(np.flatnonzero(choices == choice), images.device)
            points = {
                key: threat.domains[key].sample(threat[key], random.random(len(rows)))
                for key in self._drawn_keys(threat)
            }
            images[rows] = threat.apply(images[rows], points)

    def _flip_and_crop(self, images: torch.Tensor, random: np.random.Generator) -> torch.Tensor:
        if self._settings.flip:
            flipped = torch.from_numpy(random.random(len(images)) < 0.5).to(images.device)
            images = torch.where(flipped.view(-1, 1, 1, 1), images.flip(3), images)
        if padding := self._settings.crop_padding:
            shifts = torch.from_numpy(random.integers(-padding, padding + 1, (len(images), 2)))
            images = Translation("black").apply(images, shifts)
        return images


def _training_threats(job: Job, settings: TrainSpec) -> list[Threat]:
    """Returns the job's threats, or else `train.threat`, which keeps the job's affine geometry."""
    job_threats = [smoother.threat for smoother in job.smoothers]
    if not settings.threat:
        return job_threats
    if any(threat.borders.affine for threat in job_threats) and not settings.threat.geometry:
        return [settings.threat.model_copy(update={"geometry": "affine"})]
    return [settings.threat]
