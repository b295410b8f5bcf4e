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
_DEFAULT_SHARE = 5  # by default, at most one training image in this many is held out


@dataclass(frozen=True)
class Candidates:
    """The validation images, before any is read."""

    data: DataSpec
    source: Source
    indexes: list[int]  # in the order of every trial

    @classmethod
    def choose(cls, job: Job, spec: TuneSpec, known_holdout: int) -> Self:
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
            most, count = len(order), spec.images or len(order)
        else:
            most = len(source) - 1
            count = spec.images or min(known_holdout or max(len(source) // _DEFAULT_SHARE, 1), DEFAULT_IMAGES)
            order = holdout_indexes(len(source), min(count, most))
        if count > most:
            raise InputError(f"tune.images: {count:,} is more than the {most:,} that {data.source} can give")
        return cls(data, source, order[:count])


@dataclass(frozen=True)
class Validation:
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
        chosen: Candidates,
        job: Job,
        form: InputForm,
        names: tuple[str, ...] | None,
        classes: int,
        observer: Observer,
    ) -> Self:
        """`form` is the one that the job's own images are read in."""
        data, source = chosen.data, chosen.source
        own = replace(data.input_form(form), channels=form.channels) if data.resize or data.crop else form
        labels, pixels, alike, problems = {}, [], {}, []
        for index, label in sorted(zip(chosen.indexes, source.labels(chosen.indexes, names, classes), strict=True)):
            try:  # in ascending order, as some files only read forwards
                if label is None:
                    raise InputError(f"{source.name(index)} has no label")
                digest = _digest(source.read(index, own))
                alike[digest if own == form else _digest(source.read(index, form))] = index
            except InputError as error:
                problems.append(error)
                continue
            labels[index] = label
            pixels.append((index, label, digest))
        if not labels:
            raise InputError(f"tune.data: no validation image can be used; the first: {problems[0]}")
        if problems:
            observer.warn(
                f"{len(problems):,} validation image(s) are left out of every trial; the first: {problems[0]}"
            )
        _refuse_overlap(job, form, source, alike)
        ordered = {index: labels[index] for index in chosen.indexes if index in labels}
        return cls(data, source, own, ordered, hashlib.sha256(repr((pixels, list(ordered))).encode()).hexdigest())


def _refuse_overlap(job: Job, form: InputForm, source: Source, alike: dict[bytes, int]) -> None:
    """By pixels, so that a copy under another name or in another lossless format is found."""
    certified, shared = open_source(job.data), []
    for index in job.data.select(len(certified)):
        with contextlib.suppress(InputError):  # an image that cannot be read cannot be certified
            if (twin := alike.get(_digest(certified.read(index, form)))) is not None:
                shared.append((twin, index))
    if shared:
        twin, index = shared[0]
        raise InputError(
            f"tune.data: {len(shared):,} of the images that the job certifies are also validation images "
            f"({certified.name(index)} is {source.name(twin)}), so the search would flatter the result. "
            "Give other images as tune.data; a source without splits ignores `split`"
        )


def _digest(image: torch.Tensor) -> bytes:
    levels = (image * 255).round().to(torch.uint8)  # as floats, equal pictures may differ in the last bit
    return hashlib.sha256(repr(tuple(image.shape)).encode() + levels.contiguous().numpy().tobytes()).digest()
