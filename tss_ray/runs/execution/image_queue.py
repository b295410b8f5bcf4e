"""A worker at work: it takes images from a queue as its lanes fall free. Both engines run this."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tss_ray.errors import RunError
from tss_ray.runs.execution.health import Health
from tss_ray.runs.execution.task import RowMaker
from tss_ray.runs.rows import Row
from tss_ray.sampling.loop import Work, serve

Labelled = tuple[int, int | None]  # an image's index and label

_DECODERS = 4  # threads; decoders and S3 leave the GIL


class ImageQueue:
    """A GPU's images are decoded ahead. A CPU worker has no core to spare for that."""

    def __init__(
        self,
        worker: RowMaker,
        waiting: deque[Labelled],
        deliver: Callable[[Row], None],
        width: int,
        references: Sequence[int],
    ) -> None:
        """Other threads may add to `waiting` and take from it. `references` are images to check the worker with."""
        self._worker, self._waiting, self.width = worker, waiting, width
        self.health = Health(worker, references, deliver)
        self._ahead: deque[tuple[Labelled, Future[Any] | None]] = deque()
        self._decoders = ThreadPoolExecutor(_DECODERS, "tss-decode") if worker.classifier.device.type != "cpu" else None
        self.in_progress: dict[int, int | None] = {}
        self.begun_at = time.monotonic()  # of the latest image
        self.failed_at: int | None = None  # the image that met a RunError

    def run(self, checkpoint: Callable[[], None]) -> None:
        """Until the queue is empty and its own images are done. If it is stopped, they go back to the queue.

        So they do with a RunError, which says that this worker should take no more.
        """
        try:
            serve(self._worker.classifier, self._next, self.width, checkpoint)
            while self.health.held:
                self.health.check(checkpoint)
                serve(self._worker.classifier, self._next, self.width, checkpoint)
        finally:
            failed = [(row["index"], row["label"]) for row in self.health.held]
            self._waiting.extendleft(
                reversed([*failed, *self.in_progress.items(), *(image for image, _ in self._ahead)])
            )
            self.health.held.clear()
            self.in_progress.clear()
            self._ahead.clear()

    def _next(self) -> Work[None] | None:
        if self.health.in_doubt:
            return None
        while len(self._ahead) <= (self.width if self._decoders else 0) and (image := take(self._waiting)):
            decoding = self._decoders.submit(self._worker.decode, image[0]) if self._decoders else None
            self._ahead.append((image, decoding))
        if not self._ahead:
            return None
        (index, label), decoded = self._ahead.popleft()
        self.in_progress[index], self.begun_at = label, time.monotonic()
        return self._work(index, label, decoded)

    async def _work(self, index: int, label: int | None, decoded: Future[Any] | None) -> None:
        errors_before = self.health.errors
        try:
            row = await self._worker.row(index, label, decoded)
        except RunError:
            self.failed_at = index
            raise
        del self.in_progress[index]
        self.health.record(row, errors_before)


def take(waiting: deque[Labelled]) -> Labelled | None:
    try:
        return waiting.popleft()
    except IndexError:  # a look at its length would race with the other threads
        return None
