"""A study with its model and images opened and checked: all that can go wrong before the first trial."""

import contextlib
from dataclasses import dataclass
from typing import Any

from tss_ray.certificates.plugin_checks import plugin_entry
from tss_ray.commands.certify.task import Certification
from tss_ray.commands.train import holdout_indexes, training_data
from tss_ray.commands.train.images import TrainingImages
from tss_ray.commands.train.start import open_start, starting_spec
from tss_ray.commands.tune.trained import training_fingerprint, training_settings
from tss_ray.commands.tune.trial import TrialRunner
from tss_ray.commands.tune.validation import Candidates, Validation
from tss_ray.config.job import Job
from tss_ray.config.tune_section import TuneSpec
from tss_ray.errors import InputError
from tss_ray.models import ModelCard, ModelSpec, read_card
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.execution.plan import prepare
from tss_ray.runs.execution.task import Plan
from tss_ray.storage import as_place, local_copy

_OPTIONS = ("threat", "noise", "alpha", "seed", "precision", "method", "max_samples", "anchors", "steps")
# The first two may be changed later. The images are known by their content.
_NOT_IN_FINGERPRINT = {"trials", "certify_winner", "data", "images"}


@dataclass(frozen=True)
class Prepared:
    runner: TrialRunner
    fingerprint: dict[str, Any]
    caveat: str | None  # why the validation figures may be too high
    plan: Plan | None  # None where each trial trains its own model


def prepare_study(job: Job, spec: TuneSpec, observer: Observer) -> Prepared:
    plan = None if spec.train else prepare(job, Certification())
    runner, model, caveat = _for_fixed_model(plan, spec, observer) if plan else _for_training(job, spec, observer)
    settings = job.as_json()
    fingerprint = model | {key: settings.get(key) for key in _OPTIONS} | plugin_entry(*job.smoothers)
    fingerprint |= {"threats": settings["threats"]} if job.threats else {}
    fingerprint["tune"] = spec.model_dump(mode="json", exclude=_NOT_IN_FINGERPRINT, exclude_none=True)
    fingerprint["validation"] = runner.validation.digest
    return Prepared(runner, fingerprint, caveat, plan)


def _for_fixed_model(plan: Plan, spec: TuneSpec, observer: Observer) -> tuple[TrialRunner, dict[str, Any], str | None]:
    job = plan.job
    card = _card(job.model)
    chosen = Candidates.choose(job, spec, card.holdout if card else 0)
    validation = Validation.read(chosen, job, plan.form, plan.model.class_names, plan.classes, observer)
    caveat = _may_have_seen(job, validation, card, "the model")
    return TrialRunner(job, validation, plan.model.digest), {"model": plan.model.digest}, caveat


def _for_training(job: Job, spec: TuneSpec, observer: Observer) -> tuple[TrialRunner, dict[str, Any], str | None]:
    given = training_settings(job, 0)
    source_model = starting_spec(job, given)
    chosen = Candidates.choose(job, spec, given.holdout)
    settings = training_settings(job, 0 if spec.data else len(chosen.indexes))
    images = TrainingImages.open(settings, job.data, observer)
    start = open_start(job, settings, images)
    form, names = job.data.input_form(start.network.form), start.network.class_names
    validation = Validation.read(chosen, job, form, names, start.classes, observer)
    if spec.data:
        _refuse_training_images(validation, images)
    caveat = None
    if not settings.architecture:
        caveat = _may_have_seen(job, validation, _card(source_model), "the model that trials start from")
    runner = TrialRunner(job.model_copy(update={"train": settings}), validation, None)
    return runner, training_fingerprint(settings, start, images), caveat


def _refuse_training_images(validation: Validation, images: TrainingImages) -> None:
    if (validation.data.source, validation.data.split) == (images.spec.source, images.spec.split):
        shared = set(validation.labels) & set(images.indexes)
    else:
        trained_on = set(images.digests.values())
        shared = {index for index in validation.labels if validation.source.digest(index) in trained_on}
    if shared:
        raise InputError(
            f"tune.data: {len(shared):,} validation image(s), such as {validation.source.name(min(shared))}, would be "
            "trained on; narrow train.data, or remove tune.data to have images held out"
        )


def _card(model: ModelSpec) -> ModelCard | None:
    path = model.weights or (model.source if model.origin.kind == "file" else None)
    with contextlib.suppress(InputError, FileNotFoundError):
        return read_card(local_copy(as_place(path))) if path else None
    return None


def _may_have_seen(job: Job, validation: Validation, card: ModelCard | None, subject: str) -> str | None:
    data, training, count = validation.data, training_data(job), len(validation.source)
    given = bool(job.tune and job.tune.data)
    if given and data.split != "train" and (data.source, data.split) != (training.source, training.split):
        return None
    if card and card.source_length == count and set(validation.labels) <= set(holdout_indexes(count, card.holdout)):
        return None
    return (
        f"{subject} may have been trained on the validation images, which come from a training split, so their "
        "figures may be high; the winner's own run is not affected. Give tune.data, or train with train.holdout"
    )
