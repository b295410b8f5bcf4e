"""Running a training: check, resume, train, write the model file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tss_ray.commands.certify.noise_candidates import first_guess
from tss_ray.commands.train import storage
from tss_ray.commands.train.augmentation import Augmentation
from tss_ray.commands.train.batches import NO_LABEL, Batches
from tss_ray.commands.train.images import TrainingImages
from tss_ray.commands.train.learner import DenoiserLearner, Learner
from tss_ray.commands.train.loop import Loop
from tss_ray.commands.train.start import Start, open_start, starting_spec
from tss_ray.config.job import Job
from tss_ray.config.train_section import TrainSpec
from tss_ray.data import DataSpec
from tss_ray.errors import InputError
from tss_ray.models import ModelCard, ModelSpec, read_card
from tss_ray.models.denoiser import DenoiserCard
from tss_ray.models.devices import choose_device
from tss_ray.models.rebuilding import rebuild
from tss_ray.models.seeding import fixed_seeds
from tss_ray.models.trained import model_file_content
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.execution.interrupts import deferred_interrupts
from tss_ray.runs.folder import locked
from tss_ray.storage import Place, as_place, local_copy
from tss_ray.threats.noise import setting_keys
from tss_ray.wording import noise_phrase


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
    start = open_start(job, settings, images)
    network = start.network
    for warning in (*images.source.warnings, *network.warnings):
        observer.warn(warning)
    if job.wants_noise and not settings.noise and settings.augment != "none":
        job = job.with_noise(first_guess(job, images.examples(network.form)[0]))
        noise = noise_phrase(job.as_json()["noise"], setting_keys())
        observer.note(f"Noise: {noise}, a first guess that is cheap to certify; `tss tune` tries others")
    augmentation = Augmentation(job, settings)
    labels = images.source.labels(images.indexes, network.class_names, start.classes)
    fingerprint = _fingerprint(settings, start, augmentation, images.digest(labels))
    if storage.is_finished(output, fingerprint):
        observer.note(f"{output} is already trained with these settings")
        return output
    card = _card(settings, start, augmentation, images, fingerprint)
    where = choose_device(device or job.device, torch.device("cpu"))
    with locked(folder, "another training is using"), deferred_interrupts() as interrupted:

        def may_stop() -> None:
            if interrupted.is_set():
                raise KeyboardInterrupt
            checkpoint()

        storage.check_writable(output)
        if isinstance(card, ModelCard):
            _check_storable(start, card, observer)
            _warn_of_seen_holdout(starting_spec(job, settings), card, observer)
        by_index = dict(zip(images.indexes, (NO_LABEL if each is None else each for each in labels), strict=True))
        batches = Batches(images.source, by_index, network.form, settings.batch_size, settings.seed, observer.warn)
        learner = (DenoiserLearner if settings.denoiser else Learner)(network, settings, augmentation, where)
        loop = Loop(learner, batches, settings, folder, fingerprint)
        head = f", with a new last layer for {start.classes} classes" if start.new_head else ""
        subject = "a denoiser for " * settings.denoiser + network.architecture.name
        observer.note(f"Training {subject} on {len(by_index):,} images on {where}{head}")
        loop.run(observer, may_stop)
        storage.write_model(output, model_file_content(learner.trained, card), fingerprint)
        (folder / storage.STATE).unlink(missing_ok=True)
    return output


def training_data(job: Job) -> DataSpec:
    """The source that `job` trains on, which `holdout_indexes` counts in."""
    return _settings(job).data_beside(job.data)


def trained_model(job: Job, path: Place) -> ModelSpec:
    """A `model:` section for the file that `train(job)` returned, which trusts no more code than the job does."""
    card, start = read_card(local_copy(path)), starting_spec(job, _settings(job))
    if _settings(job).denoiser:
        return start.model_copy(update={"denoiser": ModelSpec(source=str(path))})
    if card is None or not card.blueprint.runs_code:
        return ModelSpec(source=str(path))
    if start.origin.kind == "python":
        return ModelSpec(source=start.source, args=start.args, weights=str(path), output=start.output)
    return ModelSpec(source=str(path), trust=start.trust, output=start.output)


def _settings(job: Job) -> TrainSpec:
    return job.train or TrainSpec.parse({})


def output_of(job: Job) -> Place:
    if job.train and job.train.output:
        return job.train.output
    if job.train and job.train.denoiser:
        named = job.model.denoiser
        return as_place(named.source) if named and named.names_trained_file else job.out / "denoiser.safetensors"
    return as_place(job.model.source) if job.model.names_trained_file else job.out / "model.safetensors"


def _card(
    settings: TrainSpec, start: Start, augmentation: Augmentation, images: TrainingImages, fingerprint: dict[str, Any]
) -> ModelCard | DenoiserCard:
    network = start.network
    if settings.denoiser:
        noise = augmentation.noise.model_dump(mode="json")
        return DenoiserCard(channels=network.form.channels or 3, noise=noise, training=fingerprint)
    return ModelCard(
        blueprint=network.architecture,
        form=network.form,
        classes=start.classes,
        class_names=network.class_names,
        mean=network.mean,
        std=network.std,
        channel_order=network.channel_order,
        noise=augmentation.noise,
        holdout=settings.holdout,
        source_length=len(images.source),
        training=fingerprint,
    )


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
