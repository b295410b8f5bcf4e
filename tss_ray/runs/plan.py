"""A job with its model and data opened and checked: all that can go wrong before the first vote."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from tss_ray.data import Source, open_source
from tss_ray.errors import InputError
from tss_ray.jobs.fetching import fetched
from tss_ray.jobs.job import Job
from tss_ray.models import InputForm, LoadedModel, load_model, probe_model
from tss_ray.models.behaviour import Behaviour
from tss_ray.models.classifier import Classifier, at_precision
from tss_ray.models.pace import Pace
from tss_ray.models.shared import SharedClassifier
from tss_ray.runs.task import Task
from tss_ray.storage import Place

_TRIES = 16


@dataclass(frozen=True)
class Assignment:
    """What a worker needs. It is small, and holds neither weights nor pixels."""

    task: Task
    job: Job
    source: Source
    form: InputForm
    model_digest: str
    shape: tuple[int, ...] | None = None  # of an example image
    pace: Pace | None = None
    behaviour: Behaviour | None = None

    @property
    def folder(self) -> Place:
        return self.task.folder(self.job)

    def classifier(self, device: str, model: LoadedModel | None = None, shared: bool = False) -> Classifier:
        """The job's model, loaded afresh unless it is given, at the job's precision."""
        behaviour = None if model else self.behaviour
        model = model or load_model(fetched(self.job.model))
        if model.digest != self.model_digest or (behaviour and not behaviour.fits(model.module)):
            raise InputError("the model differs each time it is loaded, or its files changed during the run")
        kind = SharedClassifier if shared else Classifier
        classifier = kind(at_precision(model.module, self.job.precision), device, self.job.batch_size)
        if self.pace:
            self.pace.apply(classifier)
        if self.job.channels_last is not None:
            classifier.channels_last = self.job.channels_last
        return classifier


@dataclass(frozen=True)
class Plan:
    assignment: Assignment
    model: LoadedModel
    classes: int
    indexes: range
    labels: dict[int, int | None]

    def at(self, pace: Pace | None) -> "Plan":
        return replace(self, assignment=replace(self.assignment, pace=pace))

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What a certificate depends on, apart from its own image and label, which each row records."""
        job, form = self.assignment.job.as_json(), asdict(self.assignment.form)
        keys = ("threat", "noise", "alpha", "seed", "precision")
        preprocessing = form | {"size": form["size"] and list(form["size"])}
        if depth := self.assignment.job.data.bit_depth:
            preprocessing["bit_depth"] = depth
        shared = {"model": self.model.digest, "preprocessing": preprocessing} | {key: job[key] for key in keys}
        return shared | self.assignment.task.settings(self.assignment.job)


def prepare(job: Job, task: Task) -> Plan:
    model, source = load_model(fetched(job.model)), open_source(job.data)
    indexes, form = job.data.select(len(source)), job.data.input_form(model.form)
    example = _first_readable(source, indexes, form)
    channels, classes = probe_model(model, (example.shape[1], example.shape[2]), prefer_channels=len(example))
    model = _with_stored_names(model, source, classes)
    labels = dict(zip(indexes, source.labels(indexes, model.class_names, classes), strict=True))
    form, shape = replace(form, channels=channels), (channels, *example.shape[1:])
    assignment = Assignment(task, job, source, form, model.digest, shape, behaviour=Behaviour.of(model.module, shape))
    return Plan(assignment, model, classes, indexes, labels)


def _with_stored_names(model: LoadedModel, source: Source, classes: int) -> LoadedModel:
    """A checkpoint's entry may mean something else, or spell the classes its own way. The job never asked for it."""
    if not (names := model.stored_names):
        return model
    try:
        if len(names) != classes:
            raise InputError(f"there are {len(names)} for {classes} outputs")
        source.labels((), names, classes)
    except InputError as error:
        return replace(model, notes=(*model.notes, f"The checkpoint's class names are NOT used: {error}"))
    return replace(model, class_names=names, notes=(*model.notes, "The order of the classes is the checkpoint's"))


def _first_readable(source: Source, indexes: range, form: InputForm) -> torch.Tensor:
    """One bad image costs one row. When all that are tried fail, the data as a whole is at fault."""
    errors = []
    for index in indexes[:: max(len(indexes) // _TRIES, 1)]:
        try:
            return source.read(index, form)
        except InputError as error:
            errors.append(error)
    raise errors[0]
