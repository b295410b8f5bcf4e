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
_BLOCKS_PER_WINDOW = 128
_MAX_THREADS = 16
_MAX_UNREADABLE_SHARE = 0.1

Positions = np.ndarray  # among the training images
Window = dict[int, np.ndarray]  # the images that are in memory, by position; unreadable ones are missing


class Batch(NamedTuple):
    """Labelled images. They stay as compact as they are in their window until `images` is read."""

    stored: list[np.ndarray]
    labels: torch.Tensor

    @property
    def images(self) -> torch.Tensor:
        return torch.from_numpy(np.stack([_as_floats(image) for image in self.stored]))

    def in_parts(self, max_values: int) -> Iterator["Batch"]:
        """Yields the batch in parts of at most that many pixel values, or else of one image."""
        step = max(max_values // self.stored[0].size, 1)
        for start in range(0, len(self.stored), step):
            yield Batch(self.stored[start : start + step], self.labels[start : start + step])


class Batches:
    """The batches of a training. A window is as many images as are held in memory at once.

    A set that fits one window is read once. A larger one is read a window at a time, each in ascending order.
    """

    def __init__(
        self,
        source: Source,
        labels: dict[int, int],
        form: InputForm,
        batch_size: int,
        seed: int,
        warn: Callable[[str], None],
    ) -> None:
        self._source = source
        self._form = form
        self._seed = seed
        self._warn = warn
        self._indexes = list(labels)
        self._labels = torch.tensor(list(labels.values()))
        self.steps_per_epoch = math.ceil(len(labels) / batch_size)
        values_per_image = (form.channels or 3) * math.prod(form.size or (1,))
        images_per_window = max(WINDOW_VALUES // values_per_image, 1)
        self._steps_per_window = max(images_per_window // batch_size, 1)
        self._fits_in_memory = self._steps_per_window >= self.steps_per_epoch
        # Files that only read forwards are shuffled in short blocks of neighbours.
        self._block_size = 1
        if isinstance(source, NpzImages | ParquetImages) and not self._fits_in_memory:
            self._block_size = max(images_per_window // _BLOCKS_PER_WINDOW, 1)
        reads_in_parallel = isinstance(source, ImageFiles | ParquetImages)
        self._threads = min(torch.get_num_threads(), _MAX_THREADS) if reads_in_parallel else 1
        self._unreadable: dict[int, InputError] = {}
        self._reported = 0  # of the unreadable images
        self._closed = threading.Event()

    def between(self, first: int, last: int, waiting: Callable[[], None]) -> Generator[Batch | None, None, None]:
        """Yields the batch of each step in the range, or None if it has no readable image.

        The next window is read while this one is in use. `waiting` is called during long reads.
        """
        windows = self._windows(first, last)
        with ThreadPoolExecutor(1) as reader:
            try:
                steps = next(windows, [])
                everything = [np.arange(len(self._indexes))]
                reading = reader.submit(self._read, everything if self._fits_in_memory else steps)
                while steps:
                    while not wait([reading], POLL_SECONDS).done:
                        waiting()
                    window = reading.result()
                    next_steps = next(windows, [])
                    if next_steps and not self._fits_in_memory:
                        reading = reader.submit(self._read, next_steps)
                    self._report_unreadable()
                    for positions in steps:
                        yield self._batch(window, positions)
                    steps = next_steps
            finally:
                self._closed.set()

    def _windows(self, first: int, last: int) -> Iterator[list[Positions]]:
        """Yields, for each window, the images of each of its steps that lie in the range."""
        for epoch in range(first // self.steps_per_epoch, math.ceil(last / self.steps_per_epoch)):
            random = np.random.default_rng([self._seed, 0, epoch])
            # The split is even, because batch norm fails on a last batch of one.
            steps = np.array_split(self._shuffled_blocks(random), self.steps_per_epoch)
            for start in range(0, self.steps_per_epoch, self._steps_per_window):
                window = steps[start : start + self._steps_per_window]
                reshuffled = np.array_split(random.permutation(np.concatenate(window)), len(window))
                numbered = enumerate(reshuffled, start=epoch * self.steps_per_epoch + start)
                if in_range := [positions for step, positions in numbered if first <= step < last]:
                    yield in_range

    def _shuffled_blocks(self, random: np.random.Generator) -> Positions:
        count = len(self._indexes)
        block_starts = random.permutation(math.ceil(count / self._block_size)) * self._block_size
        positions = (block_starts[:, None] + np.arange(self._block_size)).ravel()
        return positions[positions < count]

    def _read(self, steps: list[Positions]) -> Window:
        """Reads a window. The threads take neighbouring images: far apart, each would restart a forward reader."""
        positions = np.sort(np.concatenate(steps)).tolist()
        with ThreadPoolExecutor(self._threads) as pool:
            images = zip(positions, pool.map(self._read_image, positions), strict=True)
            return {position: image for position, image in images if image is not None}

    def _read_image(self, position: int) -> np.ndarray | None:
        if self._closed.is_set():
            return None
        try:
            image = self._source.read(self._indexes[position], self._form).numpy()
        except InputError as error:
            self._unreadable[position] = error
            return None
        as_bytes = (image * 255).round().astype(np.uint8)  # a quarter of the memory, where that loses nothing
        return as_bytes if np.array_equal(_as_floats(as_bytes), image) else image

    def _report_unreadable(self) -> None:
        """Warns of the images that have failed since the last call. InputError if too many have in all."""
        errors = list(self._unreadable.values())
        if len(errors) > max(_MAX_UNREADABLE_SHARE * len(self._indexes), 1):
            raise InputError(f"train.data: {len(errors):,} of the training images cannot be read; first, {errors[0]}")
        if new_errors := errors[self._reported :]:
            self._warn(f"{len(new_errors):,} unreadable training image(s) are left out; first, {new_errors[0]}")
        self._reported = len(errors)

    def _batch(self, window: Window, positions: Positions) -> Batch | None:
        readable = [position for position in positions.tolist() if position in window]
        if not readable:
            return None
        return Batch([window[position] for position in readable], self._labels[readable])


def _as_floats(image: np.ndarray) -> np.ndarray:
    return image.astype(np.float32) / 255 if image.dtype == np.uint8 else image
