"""`engine: ray`: Ray Data spreads the images over a pool of actors, which grows and shrinks with the cluster.

An actor's rows leave as they finish, in no fixed order, so Ray must not run its block again: it would take the new
outputs for the old. What a dead worker leaves undone gets another pass. Once few images are left they are isolated,
one to a block, and then a death has one cause.
"""

import time
import warnings
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from typing import Any

import ray.data

from tss_ray.cluster.blocks import BLOCKS_AN_ACTOR, block_sizes, image_blocks
from tss_ray.cluster.capacity import waiting_note
from tss_ray.cluster.coordinator import Fault, PassStatus
from tss_ray.cluster.entry import ProcessImages
from tss_ray.cluster.metrics import Metrics
from tss_ray.cluster.stream import Stream
from tss_ray.cluster.workers import workers_for
from tss_ray.config.inputs import worker_places
from tss_ray.errors import RunError
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.execution.engine import Observer, RunningEngine, no_worker_left, retired_warning
from tss_ray.runs.execution.task import WorkerConfig
from tss_ray.runs.rows import Row
from tss_ray.storage import Place
from tss_ray.storage.upload import pack

_ISOLATED_A_WORKER = 32  # images in a pass that isolates them
_BRIEF_SECONDS = 0.5  # of votes in all; one actor may be done before a second could start, so the pool begins with it
_FILES_TRIED = 8
_JOIN_SECONDS = 300  # for another worker to start, once all that have are retired
_START_SECONDS = 15  # for Ray Data to start, and an actor to import torch


@contextmanager
def ray_engine(
    worker_config: WorkerConfig, labels: Mapping[int, int | None], observer: Observer
) -> Iterator[RunningEngine]:
    with workers_for(worker_config.job, worker_config.task.kind, len(labels), observer) as (workers, gpus, private):
        passes = _Passes(worker_config.split_among(len(labels), workers), dict(labels), workers, gpus, private)
        with closing(passes.new_rows(observer)) as new_rows:
            like_the_pilot = not (gpus and cuda_problem())
            yield RunningEngine(workers, new_rows, passes.in_progress, like_the_pilot, _START_SECONDS)


class _Passes:
    """The passes of Ray Data over the images that are left, until none is."""

    def __init__(
        self, worker_config: WorkerConfig, left: dict[int, int | None], workers: int, gpus: float, private: bool
    ):
        self._worker_config = worker_config
        self._left = left  # each image's label, by its index
        self._workers = workers
        self._gpus = gpus  # a worker's share
        # Actors that have no node yet wait, which is the autoscaler's cue. Others are added as room appears.
        self._most_actors = workers if private else worker_config.job.workers or len(left)
        self._name = f"{worker_config.task.kind}_{worker_config.job.out.name}"
        self._stream: Stream | None = None
        self._faults: list[Fault] = []
        self._warned: set[str] = set()
        self._worked_at = time.monotonic()

    def in_progress(self) -> list[int]:
        return [image for image in self._stream.status.in_progress if image in self._left] if self._stream else []

    def new_rows(self, observer: Observer) -> Generator[list[Row], None, None]:
        worker_config = self._worker_config
        left = self._left
        metrics = Metrics(self._name, len(left))
        places = worker_places(worker_config.job, worker_config.task.kind) | _one_image(worker_config)
        packed = pack((worker_config, places))
        isolating = False
        while left:
            left_before = len(left)
            were_checked = bool(self._faults)
            self._stream = Stream(packed, partial(self._dataset, isolating), self._faults)
            try:
                for arrived in self._stream.new_rows(observer.warn):
                    rows = self._take_new(arrived)
                    metrics.count(rows)
                    yield rows
                    self._follow_retirements(self._stream.status, bool(rows), observer)
                    if not left:
                        return
            finally:
                self._stream.close(lambda: not waiting_note(self._gpus), finished=not left)
            self._faults = self._stream.status.faults
            if self._faults and not were_checked:
                continue  # a bad worker may have taken all that is left, which says nothing about the images
            if isolating and len(left) == left_before:
                if self._faults:
                    raise no_worker_left(self._faults[-1].reason)
                raise RunError(f"Ray gave no row for {left_before:,} images; the same command goes on from here")
            isolating = len(left) == left_before or len(left) <= _ISOLATED_A_WORKER * self._workers

    def _take_new(self, arrived: list[Row]) -> list[Row]:
        """Strike these rows' images off, and return only the first row of each image."""
        rows = []
        for row in arrived:
            if row["index"] in self._left:
                del self._left[row["index"]]
                rows.append(row)
        return rows

    def _follow_retirements(self, status: PassStatus, has_rows: bool, observer: Observer) -> None:
        """Raise if no worker is left, and warn of those that failed.

        The warning waits for a row, so that a run with no good worker ends with one message.
        """
        if status.working or not status.retired:
            self._worked_at = time.monotonic()
        elif len(status.retired) >= self._workers or time.monotonic() - self._worked_at > _JOIN_SECONDS:
            raise no_worker_left(status.retired[0])
        if not has_rows:
            return
        for reason in [*(fault.reason for fault in status.faults), *status.retired]:
            gist = reason.partition(" (")[0]  # without the image, which differs each time that it fails
            if gist not in self._warned:
                self._warned.add(gist)
                observer.warn(retired_warning(reason))

    def _dataset(self, isolating: bool, coordinator_name: str) -> Any:
        """The data set of one pass, whose output is the rows."""
        worker_config = self._worker_config
        count = len(self._left)
        on_gpu = bool(self._gpus)
        seconds = worker_config.forecast.seconds if worker_config.forecast else _BRIEF_SECONDS
        if isolating:
            sizes = [1] * min(count, _ISOLATED_A_WORKER * self._workers)
        else:
            images_at_once = worker_config.images_at_once(on_gpu, worker_config.job.batch_size)
            sizes = block_sizes(count, self._workers, images_at_once, seconds)
        blocks_at_once = 1 if isolating else BLOCKS_AN_ACTOR
        blocks = image_blocks(self._left, sizes)
        blocks.context.max_errored_blocks = 0 if isolating else -1
        if self._faults:  # however few the images, the first actors may be the bad ones
            least_actors = self._workers
        else:
            least_actors = 1 if count * seconds < _BRIEF_SECONDS else min(self._workers, len(sizes))
        pool = ray.data.ActorPoolStrategy(
            min_size=least_actors,
            max_size=max(min(self._most_actors, len(sizes)), least_actors),
            max_tasks_in_flight_per_actor=blocks_at_once,
            max_concurrent_calls_per_actor=blocks_at_once,
            enable_true_multi_threading=True,
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # the retries have no other name yet
            rows = blocks.map_batches(
                ProcessImages,
                fn_constructor_args=(coordinator_name, "cuda" if on_gpu else "cpu", isolating),
                batch_size=1,
                batch_format="pyarrow",
                compute=pool,
                num_cpus=0 if on_gpu else 1,
                num_gpus=self._gpus,
                max_task_retries=-1 if isolating else 0,
            )
        rows.set_name(self._name + ("" if self._stream is None else "_again"))
        return rows


def _one_image(worker_config: WorkerConfig) -> dict[str, Place]:
    """One image file for the workers to look for: a table that they see may list images that they do not."""
    listed = next((path for path in islice(worker_config.source.files(), _FILES_TRIED) if path.is_file()), None)
    return {"data": listed} if listed else {}
