"""Turning an index into a row. Both engines run this, so both give the same rows."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from tss_ray.certificates.certifier import Certifier
from tss_ray.errors import InputError, one_line
from tss_ray.models import LoadedModel, load_model
from tss_ray.models.classifier import Classifier
from tss_ray.runs.plan import Assignment
from tss_ray.runs.rows import Row, error_row


class Cancelled(BaseException):
    """The run is stopping. Not an Exception, so that it never becomes an error row."""


class Worker:
    def __init__(self, assignment: Assignment, device: str, model: LoadedModel | None = None) -> None:
        job = assignment.job
        model = model or load_model(job.model)
        if model.digest != assignment.model_digest:
            raise InputError("the model differs each time it is loaded, or its files changed during the run")
        module = model.module if job.precision == "float32" else model.module.to(getattr(torch, job.precision))
        self.assignment = assignment
        self.certifier = Certifier(Classifier(module, device, job.batch_size), job.smoothing, job)

    def row(self, index: int, label: int | None, checkpoint: Callable[[], None] = lambda: None) -> Row:
        source, classifier = self.assignment.source, self.certifier.classifier
        started, model_started = time.perf_counter(), classifier.seconds
        try:
            digest, image = source.digest(index), source.read(index, self.assignment.form)
            plain = classifier.answer(image)
            found = self.certifier.certify(image, label, checkpoint)
        except (Exception, SystemExit) as error:
            return error_row(index, source.name(index), label, one_line(error))
        return {
            "index": index,
            "name": source.name(index),
            "label": label,
            "prediction": found.prediction,
            "verdict": found.verdict.value,
            "reason": found.reason,
            "radius": found.radius,
            "witness": found.witness and json.dumps(found.witness, separators=(",", ":")),
            "samples": found.samples,
            "seconds": time.perf_counter() - started,
            "target": found.label,
            "plain_prediction": plain,
            "model_seconds": classifier.seconds - model_started if classifier.device.type == "cpu" else None,
            "digest": digest,
        }


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """A worker has one core. More threads would also reorder sums, which can flip a close vote."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
