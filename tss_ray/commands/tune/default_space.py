"""What a study tries where the job does not say: a grid around its noise, or around a first guess."""

import math

import torch

from tss_ray.commands.certify.noise_candidates import first_guess
from tss_ray.commands.certify.task import Certification
from tss_ray.commands.train.images import TrainingImages
from tss_ray.commands.train.start import open_start
from tss_ray.commands.tune.trained import training_settings
from tss_ray.config.job import Job
from tss_ray.config.tune_section import TuneSpec
from tss_ray.errors import InputError
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.execution.plan import first_readable, prepare
from tss_ray.smoothers.scales import rounded
from tss_ray.threats.noise import setting_keys
from tss_ray.wording import noise_phrase

_ALONE, _TOGETHER = (0.25, 0.5, 1, 2, 4), (0.5, 1, 2)  # factors on a key's scale
_LARGEST_GRID = 27
_LEAST_SCALE = 1e-4


def with_default_space(job: Job, observer: Observer) -> Job:
    """It depends on no vote, so a resumed study finds the same one."""
    spec = job.tune or TuneSpec.parse({})
    if job.wants_noise:
        job = job.with_noise(first_guess(job, _example(job, spec)))
    if not (keys := job.noise.scaled_keys):
        raise InputError(f"there is nothing to tune: padding: {job.threat.padding} is certified without noise")
    observer.note(
        f"Trying noises around {noise_phrase(job.as_json()['noise'], setting_keys())}; tune.noise can list others"
    )
    largest = {key: each.largest_noise for key, each in job.noise.transformations.items()}
    factors = _TOGETHER if keys[1:] else _ALONE
    scales = {
        key: [
            min(max(rounded(each * job.noise.scale(key)), _LEAST_SCALE), largest.get(key, math.inf)) for each in factors
        ]
        for key in keys
    }
    search = "optuna" if len(factors) ** len(keys) > _LARGEST_GRID else spec.search
    return job.model_copy(update={"tune": TuneSpec.parse(dict(spec) | {"noise": scales, "search": search}, "tune")})


def _example(job: Job, spec: TuneSpec) -> torch.Tensor:
    if not spec.train:
        plan = prepare(job, Certification())
        return first_readable(plan.source, plan.indexes, plan.form)
    settings = training_settings(job, 0)
    images = TrainingImages.open(settings, job.data, Observer())
    return images.examples(open_start(job, settings, images).network.form)[0]
