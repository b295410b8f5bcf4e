"""Turning an index into a row. Both engines run this, so both give the same rows."""

import json
import time
from collections.abc import Callable

from tss_ray.api import transform
from tss_ray.certificates.certifier import Certifier
from tss_ray.errors import one_line
from tss_ray.models import LoadedModel
from tss_ray.models.devices import check_alive
from tss_ray.runs.pictures import thumbnail
from tss_ray.runs.plan import Assignment
from tss_ray.runs.rows import Row, error_row
from tss_ray.runs.worker import one_torch_thread


class Worker:
    def __init__(
        self, assignment: Assignment, device: str, model: LoadedModel | None = None, shared: bool = False
    ) -> None:
        """Several threads may make rows at once with a worker that is `shared`."""
        job = assignment.job
        self.assignment = assignment
        self.certifier = Certifier(assignment.classifier(device, model, shared), job.smoothing, job)
        self._timed = self.certifier.classifier.device.type == "cpu" and not shared

    def compile_if_asked(self) -> None:
        if self.assignment.job.compile and self.assignment.shape:
            with one_torch_thread():  # compiled code is tied to the number of threads
                self.certifier.classifier.compile(self.assignment.shape)

    def row(self, index: int, label: int | None, checkpoint: Callable[[], None] = lambda: None) -> Row:
        source, classifier = self.assignment.source, self.certifier.classifier
        started, model_started = time.perf_counter(), classifier.seconds
        try:
            digest, image = source.digest(index), source.read(index, self.assignment.form)
            plain = classifier.answer(image)
            found = self.certifier.certify(image, label, checkpoint)
            attacked = transform(image, **found.witness) if found.witness else None
        except (Exception, SystemExit) as error:
            check_alive(classifier.device)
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
            "model_seconds": classifier.seconds - model_started if self._timed else None,
            "digest": digest,
            "size": list(image.shape[1:]),  # for the manifest; it is no column
            "win_rates": [each._asdict() for each in found.win_rates] or None,
            "picture": None if attacked is None else thumbnail(image),
            "witness_picture": None if attacked is None else thumbnail(attacked),
        }
