"""Which images to train on, what their classes are, and whether they are the ones to be certified."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch

from tss_ray.commands.train.holdout import holdout_indexes
from tss_ray.config.train_section import TrainSpec
from tss_ray.data import DataSpec, Source, open_source
from tss_ray.errors import InputError
from tss_ray.models import InputForm
from tss_ray.runs.execution.engine import Observer

_HASHED_IN_FULL = 100_000  # images; a larger set would be read twice before the first step
_HASHED_OF_MORE = 1_000
_EXAMPLES = 16
_CHANCE_DUPLICATES = 0.05  # public sets repeat a few training images among their test images
_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class TrainingImages:
    spec: DataSpec
    source: Source
    indexes: list[int]  # ascending and not held out; labelled, except for a denoiser
    digests: dict[int, str]  # of all of them, or of an even sample

    @classmethod
    def open(cls, settings: TrainSpec, certified: DataSpec, observer: Observer) -> Self:
        spec = settings.data_beside(certified)
        try:
            source = open_source(spec)
            selected = spec.select(len(source))
        except InputError as error:
            raise InputError(f"train.data: {str(error).removeprefix('data.')}") from None
        held = set(holdout_indexes(len(source), settings.holdout))
        chosen = [index for index in selected if index not in held]
        indexes = [index for index in chosen if settings.denoiser or source.stored_labels.values[index] is not None]
        if not indexes:
            raise InputError(f"train.data: {spec.source} has no labelled images to train on")
        if len(indexes) < len(chosen):
            observer.warn(f"{len(chosen) - len(indexes):,} training images have no label and are left out")
        images = cls(spec, source, indexes, _digests(source, indexes))
        if not settings.allow_overlap:
            images._refuse_overlap(certified, observer)
        return images

    def classes(self) -> tuple[tuple[str, ...] | None, int]:
        """The names, if there are any, and the number of the whole source's classes."""
        labels = self.source.stored_labels
        values = set(labels.spellings().values())
        numbers = [value for value in values if isinstance(value, int)]
        names = labels.names
        if names is None and len(numbers) < len(values):
            numbered = all(str(value).isdecimal() for value in values)
            names = tuple(sorted(map(str, values), key=int if numbered else str))
        count = len(names) if names else max(numbers) + 1
        if not 2 <= count <= _MOST_CLASSES:
            raise InputError(f"train.data: the labels make {count:,} class(es); 2 to {_MOST_CLASSES:,} are possible")
        return (None, labels.skipped + count) if labels.skipped else (names, count)

    def examples(self, form: InputForm) -> list[torch.Tensor]:
        """A few readable images from across the set."""
        found, errors = [], []
        for index in _spread(self.indexes, _EXAMPLES):
            try:
                found.append(self.source.read(index, form))
            except InputError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        return found

    def digest(self, labels: Sequence[int | None]) -> str:
        held = (len(self.source), self.indexes, list(labels), list(self.digests.values()))
        return hashlib.sha256(repr(held).encode()).hexdigest()

    def _refuse_overlap(self, certified: DataSpec, observer: Observer) -> None:
        source = open_source(certified)
        selected = certified.select(len(source))
        theirs = _digests(source, selected)
        ours = set(self.digests.values())
        if len(self.indexes) > _HASHED_IN_FULL:  # the sample would miss them
            names = set(map(source.name, theirs))
            ours |= set(_digests(self.source, [i for i in self.indexes if self.source.name(i) in names]).values())
        shared = [index for index, digest in theirs.items() if digest in ours]
        if not shared:
            return
        found = (
            f"{len(shared):,} of the {len(theirs):,} images to be certified, such as {source.name(shared[0])}, "
            "are among the training images"
        )
        if len(shared) > _CHANCE_DUPLICATES * len(theirs):
            raise InputError(
                f"train.data: {found}, which would flatter the result. A source without splits ignores `split`: "
                "give other images as train.data, or set train.allow_overlap: true"
            )
        observer.warn(found)


def _spread(indexes: Sequence[int], count: int) -> Sequence[int]:
    return indexes[:: max(len(indexes) // count, 1)]


def _digests(source: Source, indexes: Sequence[int]) -> dict[int, str]:
    digests = {}
    for index in indexes if len(indexes) <= _HASHED_IN_FULL else _spread(indexes, _HASHED_OF_MORE):
        with contextlib.suppress(InputError):  # reported when it is read
            digests[index] = source.digest(index)
    return digests
