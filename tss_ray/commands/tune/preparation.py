"""A study with its model and images opened and checked: all that can go wrong before the first trial."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tss_ray.certificates.plugin_checks import plugin_entry
from tss_ray.commands.certify.task import Certification
from tss_ray.commands.train import holdout_indexes, training_data
from tss_ray.commands.train.images import TrainingImages
from tss_ray.commands.train.start import open_starting_model, starting_spec
from tss_ray.commands.tune.trained import training_fingerprint, training_settings
from tss_ray.commands.tune.trial import TrialRunner
from tss_ray.commands.tune.validation import Validation, ValidationSelection
from tss_ray.config.job import Job
from tss_ray.config.tune_section import TuneSpec
from tss_ray.errors import InputError
from tss_ray.models import ModelCard, ModelSpec, read_card
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.execution.framing import for_geometry, with_frame
from tss_ray.runs.execution.plan import first_readable, prepare
from tss_ray.runs.execution.task import Plan
from tss_ray.storage import as_place, local_copy

_JOB_KEYS_IN_FINGERPRINT = (
    "threat",
    "noise",
    "alpha",
    "seed",
    "precision",
    "method",
    "max_samples",
    "anchors",
    "steps",
)
# Of the `tune` section. The first two may be changed later, and the images are known by their content.
_NOT_IN_FINGERPRINT = {"trials", "certify_winner", "data", "images"}


@dataclass(frozen=True)
class PreparedStudy:
    """A study that is ready for its first trial."""

    job: Job  # as it was given, but with its frame and view, if its geometry has them
    runner: TrialRunner
    fingerprint: dict[str, Any]
    caveat: str | None  # why the validation figures may be too high
    plan: Plan | None  # None where each trial trains its own model


def prepare_study(job: Job, spec: TuneSpec, observer: Observer) -> PreparedStudy:
    prepared = _for_training(job, spec, observer) if spec.train else _for_fixed_model(job, spec, observer)
    settings = prepared.job.as_json()
    fingerprint = prepared.fingerprint | {key: settings.get(key) for key in _JOB_KEYS_IN_FINGERPRINT}
    fingerprint |= plugin_entry(*job.smoothers)
    if job.threats:
        fingerprint["threats"] = settings["threats"]
    fingerprint["tune"] = spec.model_dump(mode="json", exclude=_NOT_IN_FINGERPRINT, exclude_none=True)
    fingerprint["validation"] = prepared.runner.validation.digest
    return replace(prepared, fingerprint=fingerprint)


def framed(job: Job, plan: Plan) -> Job:
    """Returns the job with the plan's frame and view. The plan's own job has other defaults filled in too."""
    return with_frame(job, plan.model.form, partial(first_readable, plan.source, plan.indexes))


def _for_fixed_model(job: Job, spec: TuneSpec, observer: Observer) -> PreparedStudy:
    """Prepares trials that share the job's model. So far, the fingerprint is only the model's."""
    plan = prepare(job, Certification())
    job = framed(job, plan)
    card = _card(job.model)
    selection = ValidationSelection.choose(job, spec, card.holdout if card else 0)
    validation = Validation.read(selection, job, plan.form, plan.model.class_names, plan.classes, observer)
    caveat = _training_overlap_caveat(job, validation, card, "the model")
    runner = TrialRunner(plan.job, validation, plan.model.digest)
    return PreparedStudy(job, runner, {"model": plan.model.digest}, caveat, plan)


def _for_training(job: Job, spec: TuneSpec, observer: Observer) -> PreparedStudy:
    """Prepares trials that each train a model. So far, the fingerprint is only the training's."""
    given_settings = training_settings(job, min_holdout=0)
    source_model = starting_spec(job, given_settings)
    selection = ValidationSelection.choose(job, spec, given_settings.holdout)
    settings = training_settings(job, min_holdout=0 if spec.data else len(selection.indexes))
    images = TrainingImages.open(settings, job.data, observer)
    start = open_starting_model(job, settings, images)
    job = start.job
    form = for_geometry(job, job.data.input_form(start.network.form))
    validation = Validation.read(selection, job, form, start.network.class_names, start.classes, observer)
    if spec.data:
        _refuse_training_images(validation, images)
    caveat = None
    if not settings.architecture:
        caveat = _training_overlap_caveat(job, validation, _card(source_model), "the model that trials start from")
    runner = TrialRunner(job.model_copy(update={"train": settings}), validation, model_digest=None)
    return PreparedStudy(job, runner, training_fingerprint(settings, start, images), caveat, plan=None)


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
    """Reads the card in the model's file, if `tss train` wrote one."""
    path = model.weights or (model.source if model.origin.kind == "file" else None)
    if not path:
        return None
    try:
        return read_card(local_copy(as_place(path)))
    except (InputError, FileNotFoundError):
        return None


def _training_overlap_caveat(job: Job, validation: Validation, card: ModelCard | None, subject: str) -> str | None:
    """Returns a warning, unless the validation images are from another split or are known to be held out."""
    data = validation.data
    training = training_data(job)
    is_training_split = data.split == "train" or (data.source, data.split) == (training.source, training.split)
    if job.tune and job.tune.data and not is_training_split:
        return None
    length = len(validation.source)
    if card and card.source_length == length and set(validation.labels) <= set(holdout_indexes(length, card.holdout)):
        return None
    return (
        f"{subject} may have been trained on the validation images, which come from a training split, so their "
        "figures may be too high; the winner's own run is not affected. Give tune.data, or train with train.holdout"
    )
