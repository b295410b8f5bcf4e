"""The images that trials are compared on, which are never the ones that the job certifies."""

import contextlib
import hashlib
from dataclasses import dataclass, replace
from typing import Self

import torch

from tss_ray.commands.train import holdout_indexes, training_data
from tss_ray.config.job import Job
from tss_ray.config.tune_section import TuneSpec
from tss_ray.data import DataSpec, Source, open_source
from tss_ray.errors import InputError
from tss_ray.models import InputForm
from tss_ray.runs.execution.engine import Observer

DEFAULT_IMAGES = 100
_HOLD_OUT_ONE_IN = 5  # by default, at most one training image in this many is held out


@dataclass(frozen=True)
class ValidationSelection:
    """The validation images, before any is read."""

    data: DataSpec
    source: Source
    indexes: list[int]  # in the order of every trial

    @classmethod
    def choose(cls, job: Job, spec: TuneSpec, known_holdout: int) -> Self:
        """Chooses from `tune.data`, or else from the training images. `known_holdout` of those are held out already."""
        data = spec.data or training_data(job)
        try:
            source = open_source(data)
            selected = data.select(len(source))
        except InputError as error:
            cause = str(error).removeprefix("data.")
            hint = "" if spec.data else " (it is not set, so validation images come from the training split)"
            raise InputError(f"tune.data{hint}: {cause}") from None
        if spec.data:
            # A folder is sorted by class, and ASHA would judge by its first class alone.
            order = sorted(selected, key=lambda index: hashlib.sha256(str(index).encode()).digest())
            available = len(order)
            count = spec.images or available
        else:
            available = len(source) - 1
            holdout = known_holdout or max(len(source) // _HOLD_OUT_ONE_IN, 1)
            count = spec.images or min(holdout, DEFAULT_IMAGES)
            order = holdout_indexes(len(source), min(count, available))
        if count > available:
            raise InputError(f"tune.images: {count:,} is more than the {available:,} that {data.source} can give")
        return cls(data, source, order[:count])


@dataclass(frozen=True)
class Validation:
    """The validation images that could be read and have a label."""

    data: DataSpec
    source: Source
    form: InputForm
    labels: dict[int, int]  # by index, in the order of every trial
    digest: str  # of the pixels that the model gets, and the labels

    @property
    def indexes(self) -> list[int]:
        return list(self.labels)

    @classmethod
    def read(
        cls,
        selection: ValidationSelection,
        job: Job,
        form: InputForm,
        names: tuple[str, ...] | None,
        classes: int,
        observer: Observer,
    ) -> Self:
        """Reads and checks the selected images. `form` is the one that the job's own images are read in."""
        data = selection.data
        source = selection.source
        validation_form = form
        if data.resize or data.crop:
            validation_form = replace(data.input_form(form), channels=form.channels)
        all_labels = dict(zip(selection.indexes, source.labels(selection.indexes, names, classes), strict=True))
        labels = {}
        contents = []  # for the digest
        index_by_pixels = {}  # as the job would read them
        problems = []
        for index in sorted(all_labels):  # some files only read forwards
            label = all_labels[index]
            try:
                if label is None:
                    raise InputError(f"{source.name(index)} has no label")
                pixels = _pixel_digest(source.read(index, validation_form))
                pixels_in_job_form = pixels if validation_form == form else _pixel_digest(source.read(index, form))
            except InputError as error:
                problems.append(error)
                continue
            labels[index] = label
            contents.append((index, label, pixels))
            index_by_pixels[pixels_in_job_form] = index
        if not labels:
            raise InputError(f"tune.data: no validation image can be used; the first: {problems[0]}")
        if problems:
            observer.warn(
                f"{len(problems):,} validation image(s) are left out of every trial; the first: {problems[0]}"
            )
        _refuse_overlap(job, form, source, index_by_pixels)
        in_trial_order = {index: labels[index] for index in selection.indexes if index in labels}
        digest = hashlib.sha256(repr((contents, list(in_trial_order))).encode()).hexdigest()
        return cls(data, source, validation_form, in_trial_order, digest)


def _refuse_overlap(job: Job, form: InputForm, source: Source, index_by_pixels: dict[bytes, int]) -> None:
    """Refuses validation images that the job also certifies.

    They are compared by pixels, so that a copy under another name or in another lossless format is found.
    """
    certified = open_source(job.data)
    shared = []
    for index in job.data.select(len(certified)):
        with contextlib.suppress(InputError):  # an image that cannot be read cannot be certified
            pixels = _pixel_digest(certified.read(index, form))
            if pixels in index_by_pixels:
                shared.append((index_by_pixels[pixels], index))
    if shared:
        twin, index = shared[0]
        raise InputError(
            f"tune.data: {len(shared):,} of the images that the job certifies are also validation images "
            f"({certified.name(index)} is {source.name(twin)}), which would overstate the accuracy. "
            "Give other images as tune.data; a source without splits ignores `split`"
        )


def _pixel_digest(image: torch.Tensor) -> bytes:
    levels = (image * 255).round().to(torch.uint8)  # as floats, equal pictures may differ in the last bit
    return hashlib.sha256(repr(tuple(image.shape)).encode() + levels.contiguous().numpy().tobytes()).digest()
