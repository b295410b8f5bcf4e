"""Turning an image into a row of a certification."""

import json

import torch

from tss_ray.certificates.certifier import Certifier
from tss_ray.runs.rows import Row
from tss_ray.runs.worker import Worker, one_torch_thread
from tss_ray.voting.model_voter import plain_answer


class CertifyingWorker(Worker):
    @property
    def certifier(self) -> Certifier:
        return Certifier(self.classifier, self.job.smoothing, self.job)

    def compile_if_asked(self) -> None:
        if self.job.compile and self.assignment.shape:
            with one_torch_thread():  # compiled code is tied to the number of threads
                self.classifier.compile(self.assignment.shape)

    async def columns(self, index: int, image: torch.Tensor, label: int | None) -> Row:
        model_started = self.classifier.seconds
        timed = self.classifier.device.type == "cpu" and self.assignment.lanes(on_gpu=False) == 1
        plain = await plain_answer(self.classifier, image)
        found = await self.certifier.certify(image, label)
        return {
            "prediction": found.prediction,
            "verdict": found.verdict.value,
            "reason": found.reason,
            "radius": found.radius,
            "witness": found.witness and json.dumps(found.witness, separators=(",", ":")),
            "samples": found.samples,
            "target": found.label,
            "plain_prediction": plain,
            "model_seconds": self.classifier.seconds - model_started if timed else None,
            "size": list(image.shape[1:]),  # for the manifest; it is no column
            "win_rates": [each._asdict() for each in found.win_rates] or None,
        } | (self.pictures(image, found.witness) if found.witness else {})
