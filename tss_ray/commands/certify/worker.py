"""Turning an image into a row of a certification."""

import copy
import json
from functools import cached_property

import torch

from tss_ray.certificates.certifier import Certifier
from tss_ray.config.job import Job
from tss_ray.models.pace import find_pace
from tss_ray.runs.execution.worker import Worker, one_torch_thread
from tss_ray.runs.rows import Row
from tss_ray.sampling.loop import seconds_spent
from tss_ray.sampling.model_voter import plain_answer


class CertifyingWorker(Worker):
    @cached_property
    def certifier(self) -> Certifier:
        return Certifier(self.classifier, self.smoother, self.job)

    def for_threat(self, member: Job) -> "CertifyingWorker":
        """With the same model, for one of the job's threats."""
        own = copy.copy(self)
        own.job, own.smoother = member, member.smoother
        own.certifier = Certifier(self.classifier, own.smoother, member)
        return own

    def get_ready(self) -> None:
        """A GPU finds its own pace if the pilot had none. Compiled code is tied to that, and to the threads."""
        job, pace, shape, kind = (
            self.job,
            self.worker_config.pace,
            self.worker_config.shape,
            self.classifier.device.type,
        )
        with one_torch_thread():
            if shape and kind != "cpu" and pace and pace.device != kind:
                find_pace(self.classifier, shape, job.batch_size, job.channels_last)
            if shape and job.compile:
                self.classifier.compile(shape)

    async def columns(self, index: int, image: torch.Tensor, label: int | None) -> Row:
        _, model_started = await seconds_spent()
        plain = await plain_answer(image)
        found = await self.certifier.certify(image, label)
        timed = self.classifier.device.type == "cpu"
        return {
            "prediction": found.prediction,
            "verdict": found.verdict.value,
            "reason": found.reason,
            "radius": found.radius,
            "witness": found.witness and json.dumps(found.witness, separators=(",", ":")),
            "samples": found.samples,
            "target": found.label,
            "plain_prediction": plain,
            "model_seconds": (await seconds_spent())[1] - model_started if timed else None,
            "size": list(image.shape[1:]),  # for the manifest; it is no column
            "win_rate": found.win_rate,
            "clean_votes": found.clean_votes,
            "win_rates": found.win_rates or None,
        } | (self.pictures(image, found.witness) if found.witness else {})
