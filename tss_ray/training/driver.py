"""Running a training: check, resume, train, write the model file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tss_ray.data import DataSpec
from tss_ray.errors import InputError
from tss_ray.jobs.job import Job
from tss_ray.jobs.train_section import TrainSpec
from tss_ray.models import ModelCard, ModelSpec, read_card
from tss_ray.models.devices import choose_device
from tss_ray.models.rebuilding import rebuild
from tss_ray.models.seeding import fixed_seeds
from tss_ray.models.trained import model_file_content
from tss_ray.runs.engine import Observer
from tss_ray.runs.folder import locked
from tss_ray.runs.interrupts import deferred_interrupts
from tss_ray.storage import Place, as_place, local_copy
from tss_ray.training import storage
from tss_ray.training.augmentation import Augmentation
from tss_ray.training.batches import Batches
from tss_ray.training.images import TrainingImages
from tss_ray.training.learner import Learner
from tss_ray.training.loop import Loop
from tss_ray.training.start import Start, names_trained_file, open_start, starting_spec


def train(
    job: Job,
    *,
    folder: Place | None = None,
    output: Place | None = None,
    observer: Observer | None = None,
    checkpoint: Callable[[], None] = lambda: None,
    device: str | None = None,
) -> Place:
    """Train as `job.train` says, or finish doing so, and return the model file.

    `checkpoint` is called between steps. If it raises, or on Ctrl-C or SIGTERM, the state is saved in `folder` first.
    """
    job, observer = job.resolved(Path.cwd()), Observer() if observer is None else observer
    settings = _settings(job)
    folder, output = folder or job.out / "train", output or output_of(job)
    starting_spec(job, settings)  # before the data, which may be a download
    images = TrainingImages.open(settings, job.data, observer)
    start, augmentation = open_start(job, settings, images), Augmentation(job, settings)
    network = start.network
    labels = images.source.labels(images.indexes, network.class_names, start.classes)
    fingerprint = _fingerprint(settings, start, augmentation, images.digest(labels))
    if storage.is_finished(output, fingerprint):
        observer.note(f"{output} is already trained with these settings")
        return output
    card = ModelCard(
        blueprint=network.blueprint,
        form=network.form,
        classes=start.classes,
        class_names=network.class_names,
        mean=network.mean,
        std=network.std,
        noise=augmentation.noise,
        holdout=settings.holdout,
        source_length=len(images.source),
        training=fingerprint,
    )
    where = choose_device(device or job.device, torch.device("cpu"))
    with locked(folder, "another training is using"), deferred_interrupts() as interrupted:

        def may_stop() -> None:
            if interrupted.is_set():
                raise KeyboardInterrupt
            checkpoint()

        storage.check_writable(output)
        _check_storable(start, card, observer)
        _warn_of_seen_holdout(starting_spec(job, settings), card, observer)
        by_index = {index: label for index, label in zip(images.indexes, labels, strict=True) if label is not None}
        batches = Batches(images.source, by_index, network.form, settings.batch_size, settings.seed, observer.warn)
        loop = Loop(Learner(network, settings, augmentation, where), batches, settings, folder, fingerprint)
        head = f", with a new last layer for {start.classes} classes" if start.new_head else ""
        observer.note(f"Training {network.blueprint.name} on {len(by_index):,} images on {where}{head}")
        loop.run(observer, may_stop)
        storage.write_model(output, model_file_content(network.module, card), fingerprint)
        (folder / storage.STATE).unlink(missing_ok=True)
    return output


def training_data(job: Job) -> DataSpec:
    """The source that `job` trains on, which `holdout_indexes` counts in."""
    return _settings(job).data_beside(job.data)


def trained_model(job: Job, path: Place) -> ModelSpec:
    """A `model:` section for the file that `train(job)` returned, which trusts no more code than the job does."""
    card, start = read_card(local_copy(path)), starting_spec(job, _settings(job))
    if card is None or not card.blueprint.runs_code:
        return ModelSpec(source=str(path))
    if start.origin.kind == "python":
        return ModelSpec(source=start.source, weights=str(path), output=start.output)
    return ModelSpec(source=str(path), trust=start.trust, output=start.output)


def _settings(job: Job) -> TrainSpec:
    return job.train or TrainSpec.parse({})


def output_of(job: Job) -> Place:
    if job.train and job.train.output:
        return job.train.output
    return as_place(job.model.source) if names_trained_file(job.model) else job.out / "model.safetensors"


def _fingerprint(settings: TrainSpec, start: Start, augmentation: Augmentation, data: str) -> dict[str, Any]:
    held = start.fingerprint(settings)
    held |= {"data": data, "classes": start.network.class_names or start.classes}
    del held["train"]["augment"]  # what it comes to is recorded instead
    held["train"] |= augmentation.describe()
    return json.loads(json.dumps(held))


def _check_storable(start: Start, card: ModelCard, observer: Observer) -> None:
    """Now, rather than after hours of training."""
    model_file_content(start.network.module, card)
    if card.blueprint.kind != "python":
        return
    try:
        with fixed_seeds():
            rebuild(card.blueprint, card.form.channels or 3, card.classes)
    except InputError:
        observer.warn(
            f"{card.blueprint.name} needs more than the Python files beside it, so the model file cannot stand alone; "
            "give it as model.weights, with that function as model.source"
        )


def _warn_of_seen_holdout(start: ModelSpec, card: ModelCard, observer: Observer) -> None:
    path = as_place(start.weights or start.source)
    earlier = read_card(local_copy(path)) if card.holdout and path.suffix == ".safetensors" else None
    if earlier and earlier.source_length == card.source_length and earlier.holdout < card.holdout:
        observer.warn(f"train.holdout: {path} held out only {earlier.holdout:,} images, so it may have seen the rest")
