"""Shuffled batches from a set of any size. A step's batch depends only on the seed and the step's number."""

import math
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np
import torch

from tss_ray.data import Source
from tss_ray.data.folders import ImageFiles
from tss_ray.data.npz import NpzImages
from tss_ray.data.parquet import ParquetImages
from tss_ray.errors import InputError
from tss_ray.models import InputForm
from tss_ray.runs.execution.engine import POLL_SECONDS

NO_LABEL = -1
WINDOW_VALUES = 2**28  # pixel values held at a time, besides the window being read ahead
_RUNS_A_WINDOW = 128
_UNREADABLE_SHARE = 0.1

Window = dict[int, np.ndarray]  # the readable images, by their place among the training images


class Batch(NamedTuple):
    images: torch.Tensor
    labels: torch.Tensor


class Batches:
    """A set that fits one window is read once. A larger one is read a window at a time, each in ascending order."""

    def __init__(
        self, source: Source, labels: dict[int, int], form: InputForm, size: int, seed: int, warn: Callable[[str], None]
    ) -> None:
        self._source, self._form, self._seed, self._warn = source, form, seed, warn
        self._indexes, self._labels = list(labels), torch.tensor(list(labels.values()))
        self.steps_an_epoch = math.ceil(len(labels) / size)
        images = max(WINDOW_VALUES // ((form.channels or 3) * math.prod(form.size or (1,))), 1)
        self._steps_a_window = max(images // size, 1)
        self._fits = self._steps_a_window >= self.steps_an_epoch
        # Files that only read forwards are shuffled in short runs of neighbours.
        forwards = isinstance(source, NpzImages | ParquetImages) and not self._fits
        self._run = max(images // _RUNS_A_WINDOW, 1) if forwards else 1
        self._threads = min(torch.get_num_threads(), 16) if isinstance(source, ImageFiles | ParquetImages) else 1
        self._unreadable: dict[int, InputError] = {}
        self._closed = threading.Event()

    def between(self, first: int, last: int, waiting: Callable[[], None]) -> Generator[Batch | None, None, None]:
        """One for each step in the range; None if it has no readable image. `waiting` is called during long reads."""
        windows, warned = self._windows(first, last), 0
        with ThreadPoolExecutor(1) as ahead:
            try:
                steps = next(windows, [])
                coming = ahead.submit(self._read, [np.arange(len(self._indexes))] if self._fits else steps)
                while steps:
                    while not wait([coming], POLL_SECONDS).done:
                        waiting()
                    held, following = coming.result(), next(windows, [])
                    if following and not self._fits:
                        coming = ahead.submit(self._read, following)
                    warned = self._report_unreadable(warned)
                    yield from (self._batch(held, places) for places in steps)
                    steps = following
            finally:
                self._closed.set()

    def _windows(self, first: int, last: int) -> Iterator[list[np.ndarray]]:
        """For each window, the places of the images of each of its steps."""
        count, length = len(self._indexes), self.steps_an_epoch
        for epoch in range(first // length, math.ceil(last / length)):
            random = np.random.default_rng([self._seed, 0, epoch])
            order = (random.permutation(math.ceil(count / self._run))[:, None] * self._run + range(self._run)).ravel()
            steps = np.array_split(order[order < count], length)  # evenly: batch norm fails on a last batch of one
            for start in range(0, length, self._steps_a_window):
                window = steps[start : start + self._steps_a_window]
                mixed = np.array_split(random.permutation(np.concatenate(window)), len(window))
                if wanted := [each for step, each in enumerate(mixed, epoch * length + start) if first <= step < last]:
                    yield wanted

    def _read(self, steps: list[np.ndarray]) -> Window:
        """The threads take neighbouring images. Far apart, each would make a forward reader start again."""
        places = np.sort(np.concatenate(steps)).tolist()
        with ThreadPoolExecutor(self._threads) as pool:
            images = zip(places, pool.map(self._image, places), strict=True)
            return {place: image for place, image in images if image is not None}

    def _image(self, place: int) -> np.ndarray | None:
        if self._closed.is_set():
            return None
        try:
            image = self._source.read(self._indexes[place], self._form).numpy()
        except InputError as error:
            self._unreadable[place] = error
            return None
        small = (image * 255).round().astype(np.uint8)  # a quarter of the memory, where that loses nothing
        return small if np.array_equal(_floats(small), image) else image

    def _report_unreadable(self, warned: int) -> int:
        errors = list(self._unreadable.values())
        if len(errors) > max(_UNREADABLE_SHARE * len(self._indexes), 1):
            raise InputError(f"train.data: {len(errors):,} of the training images cannot be read; first, {errors[0]}")
        if len(errors) > warned:
            self._warn(f"{len(errors) - warned:,} unreadable training image(s) are left out; first, {errors[warned]}")
        return len(errors)

    def _batch(self, held: Window, places: np.ndarray) -> Batch | None:
        readable = [place for place in places.tolist() if place in held]
        if not readable:
            return None
        return Batch(torch.from_numpy(np.stack([_floats(held[place]) for place in readable])), self._labels[readable])


def _floats(image: np.ndarray) -> np.ndarray:
    return image.astype(np.float32) / 255 if image.dtype == np.uint8 else image
