"""`engine: local`: the workers are threads of this process."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

import torch

from tss_ray.errors import RunError
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.execution.engine import POLL_SECONDS, Observer, RunningEngine, no_worker_left, retired_warning
from tss_ray.runs.execution.health import reference_images
from tss_ray.runs.execution.image_queue import ImageQueue
from tss_ray.runs.execution.placement import local_devices, wants_gpu
from tss_ray.runs.execution.task import Cancelled, WorkerConfig
from tss_ray.runs.execution.worker import one_torch_thread
from tss_ray.runs.rows import Row


@contextmanager
def local_engine(
    worker_config: WorkerConfig, labels: Mapping[int, int | None], observer: Observer
) -> Iterator[RunningEngine]:
    job = worker_config.job
    devices = local_devices(job)[: len(labels)]
    if wants_gpu(job) and devices[0] == "cpu" and torch.cuda.is_available():
        observer.note(f"Using the CPU: {cuda_problem()}")
    threads = _WorkerThreads(worker_config.split_among(len(labels), len(devices)), labels, devices)
    with one_torch_thread():
        try:
            threads.start()
            yield RunningEngine(len(devices), threads.new_rows(observer), threads.in_progress)
        finally:
            threads.stop()


class _WorkerThreads:
    """A worker for each device, which all take their images from one queue."""

    def __init__(self, worker_config: WorkerConfig, labels: Mapping[int, int | None], devices: list[str]) -> None:
        self._source = worker_config.source
        self._waiting = deque(labels.items())
        self._finished = deque[Row]()
        self._stopping = threading.Event()
        # Each has a model of its own: a user's module need not be thread-safe.
        workers = [worker_config.task.worker(worker_config, device) for device in devices]
        references = reference_images(worker_config)
        self._queues = [
            ImageQueue(worker, self._waiting, self._finished.append, worker.images_at_once, references)
            for worker in workers
        ]
        # Each keeps to one thread, since a GPU library's state, and so its faults, belong to a thread.
        self._threads = {
            queue: ThreadPoolExecutor(1, f"tss-worker-{number}") for number, queue in enumerate(self._queues)
        }
        self._futures: dict[ImageQueue, Future[None]] = {}
        self._retired: dict[ImageQueue, str] = {}  # with the reason
        self._warnings_given = 0

    def start(self) -> None:
        for queue in self._queues:
            self._start(queue)

    def stop(self) -> None:
        """Returns when every thread has ended."""
        self._stopping.set()
        for thread in self._threads.values():
            thread.shutdown()

    def in_progress(self) -> list[int]:
        return [index for queue in self._queues for index in queue.in_progress.copy()]

    def new_rows(self, observer: Observer) -> Iterator[list[Row]]:
        running = True
        while running:
            running = bool(wait(self._futures.values(), timeout=POLL_SECONDS).not_done)
            for queue in [queue for queue, future in self._futures.items() if future.done()]:
                self._futures[queue].result()
                # It had run out of images before a retired worker gave some back.
                if self._waiting and queue not in self._retired:
                    self._start(queue)
                    running = True
            rows = [self._finished.popleft() for _ in range(len(self._finished))]
            if rows and len(self._retired) < len(self._queues):  # a run with no good worker ends with one message
                self._warn_of_retired(observer)
            yield rows
        if self._waiting:
            raise no_worker_left(next(iter(self._retired.values())))

    def _start(self, queue: ImageQueue) -> None:
        self._futures[queue] = self._threads[queue].submit(self._work, queue)

    def _warn_of_retired(self, observer: Observer) -> None:
        for reason in list(self._retired.values())[self._warnings_given :]:
            observer.warn(retired_warning(reason))
            self._warnings_given += 1

    def _work(self, queue: ImageQueue) -> None:
        torch.set_num_threads(1)  # OpenMP keeps this setting by thread
        try:
            queue.run(self._checkpoint)
        except RunError as error:
            where = "" if queue.failed_at is None else f" at {self._source.name(queue.failed_at)}"
            self._retired[queue] = f"{error}{where}"

    def _checkpoint(self) -> None:
        if self._stopping.is_set():
            raise Cancelled
