"""One trial: a noise, perhaps a model trained for it, and the validation images one by one."""

import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from tss_ray.certificates.registry import least_votes
from tss_ray.commands.certify.task import Certification
from tss_ray.commands.certify.worker import CertifyingWorker
from tss_ray.commands.tune.rows import FAILED, FINISHED, RUNNING, TOO_SMALL
from tss_ray.commands.tune.trained import train_for, with_trained_model
from tss_ray.commands.tune.validation import Validation
from tss_ray.config.fetching import fetched
from tss_ray.config.job import Job
from tss_ray.data.source import utf8_safe
from tss_ray.errors import InputError, one_line
from tss_ray.models import LoadedModel, load_model
from tss_ray.runs.execution.task import WorkerConfig
from tss_ray.runs.rows import ERROR, Row
from tss_ray.sampling.loop import lock_step
from tss_ray.sampling.streams import search_seed
from tss_ray.threats.noise import Noise
from tss_ray.transformations.registry import preferring


def job_at(job: Job, trial: Row) -> Job:
    with preferring(job.threat.plugins | job.noise.plugins):  # a worker has no others
        return job.model_copy(update={"noise": Noise.parse(json.loads(trial["noise"]))})


def ended(trial: Row, state: str, reason: str) -> Row:
    """A report that adds no image."""
    return trial | {"state": state, "reason": utf8_safe(reason), "image": None, "verdict": None}


async def certify_against_all(workers: list[CertifyingWorker], index: int, label: int | None) -> Row:
    """An image counts if it is certified against every one of the job's threats."""
    votes = 0
    for worker in workers:
        row = await worker.row(index, label)
        votes += row.get("samples") or 0
        if row["verdict"] != "certified":
            break
    return row | {"samples": votes}


@dataclass(frozen=True)
class TrialRunner:
    """What all trials of a study share. It is pickled to the workers, and holds neither weights nor pixels."""

    job: Job
    validation: Validation
    model_digest: str | None  # None where each trial trains its own

    def reports(self, trial: Row, device: str, checkpoint: Callable[[], None]) -> Iterator[Row]:
        """Go on from `trial`, its last stored row. The last report is the one whose state is not `running`."""
        try:
            if not trial["images"] and (reason := self._too_small(self._voting(job_at(self.job, trial)), checkpoint)):
                yield ended(trial, TOO_SMALL, reason)
                return
            worker = self._worker(trial, device, checkpoint)
            lanes, labels = worker.images_at_once, self.validation.labels
            members = [worker.for_threat(member) for member in worker.job.members().values()]
            while indexes := self.validation.indexes[trial["images"] :][:lanes]:
                started = time.monotonic()
                rows = lock_step(
                    worker.classifier,
                    [certify_against_all(members, index, labels[index]) for index in indexes],
                    checkpoint,
                )
                seconds = (time.monotonic() - started) / len(rows)
                for row in rows:
                    if row["verdict"] == ERROR:
                        raise InputError(f"{row['name']}: {row['reason']}")
                    trial = self._with_image(trial, row, seconds) | {"model": worker.worker_config.model_digest}
                    yield trial
        except (Exception, SystemExit) as error:
            yield ended(trial, FAILED, one_line(error))

    @cached_property
    def _fixed_model(self) -> LoadedModel:
        """Loaded once a process."""
        return load_model(fetched(self.job.model))

    def _voting(self, job: Job) -> Job:
        """A search compares verdicts, so it spends nothing on radii."""
        return job.model_copy(update={"seed": search_seed(job.seed), "radius": None})

    def _too_small(self, job: Job, checkpoint: Callable[[], None]) -> str | None:
        """Why no model could certify any of the images."""
        least = math.inf
        for index in self.validation.indexes:
            checkpoint()
            image = self.validation.source.read(index, self.validation.form)
            try:
                least = min(least, max(least_votes(image, each, job) for each in job.smoothers))
            except InputError:  # more cells than any budget could clear
                continue
            if math.isfinite(least) and least <= (job.max_samples or math.inf):
                return None
        if math.isinf(least):
            return "even a perfect model would need more votes than the budget"
        return f"even a perfect model would need about {least:,.0f} votes on the easiest image, over max_samples"

    def _worker(self, trial: Row, device: str, checkpoint: Callable[[], None]) -> CertifyingWorker:
        job = job_at(self.job, trial)
        if self.model_digest is None:
            if not trial["images"]:
                train_for(job, trial["trial"], device, checkpoint)
            job = with_trained_model(job, trial["trial"])
        model = self._fixed_model if self.model_digest else load_model(fetched(job.model))
        source, form = self.validation.source, self.validation.form
        digest = self.model_digest or trial["model"] or model.digest  # a resumed trial must not change its model
        shape = tuple(source.read(self.validation.indexes[0], form).shape)
        worker_config = WorkerConfig(Certification(), self._voting(job), source, form, digest, shape)
        worker = CertifyingWorker(worker_config, device, model)
        worker.get_ready()
        return worker

    def _with_image(self, trial: Row, row: Row, seconds: float) -> Row:
        images = trial["images"] + 1
        certified = trial["certified"] + (row["verdict"] == "certified")
        correct = trial["correct"] + (row["prediction"] == row["label"])
        return trial | {
            "state": FINISHED if images == len(self.validation.labels) else RUNNING,
            "reason": None,
            "images": images,
            "certified": certified,
            "correct": correct,
            "certified_accuracy": certified / images,
            "clean_accuracy": correct / images,
            "votes": trial["votes"] + row["samples"],
            "seconds": trial["seconds"] + seconds,
            "image": row["index"],
            "verdict": row["verdict"],
        }
