"""`engine: local`: the workers are threads of this process."""

import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import torch

from tss_ray.config.job import Job
from tss_ray.errors import InputError, RunError
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.execution.engine import POLL_SECONDS, Observer, RunningEngine, no_worker_left, retired_warning
from tss_ray.runs.execution.health import reference_images
from tss_ray.runs.execution.image_queue import ImageQueue
from tss_ray.runs.execution.task import Cancelled, WorkerConfig
from tss_ray.runs.execution.worker import one_torch_thread
from tss_ray.runs.rows import Row

_MOST_WORKERS_A_GPU = 8  # each takes some of its memory


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_onnx(job: Job) -> bool:
    return job.model.origin.kind == "file" and job.model.source.lower().endswith(".onnx")


def wants_gpu(job: Job) -> bool:
    """An ONNX model runs on the CPU, so `auto` leaves a GPU alone unless there is a denoiser to put on it."""
    if job.device == "auto":
        return not _is_onnx(job) or job.model.denoiser is not None
    return job.device == "cuda"


def usual_workers(job: Job, gpus: int, cores: int) -> int:
    """One a GPU, else one a core. Each copy of an ONNX model needs a core, so its workers share the GPUs."""
    if gpus and _is_onnx(job):
        return max(gpus, min(cores, _MOST_WORKERS_A_GPU * gpus))
    return gpus or cores


def local_devices(job: Job) -> list[str]:
    """A device for each worker."""
    problem = wants_gpu(job) and cuda_problem()
    if problem and job.device == "cuda":
        raise InputError(f"device: cuda, but {problem}")
    gpus = torch.cuda.device_count() if wants_gpu(job) and not problem else 0
    return [f"cuda:{n % gpus}" if gpus else "cpu" for n in range(job.workers or usual_workers(job, gpus, core_count()))]


def pilot_device(job: Job) -> str:
    """On a cluster the driver may lack the GPU that the workers have."""
    return "cpu" if job.engine == "ray" and job.device != "cpu" and cuda_problem() else local_devices(job)[0]


@contextmanager
def local_engine(
    worker_config: WorkerConfig, labels: Mapping[int, int | None], observer: Observer
) -> Iterator[RunningEngine]:
    todo, done, stopping = deque(labels.items()), deque[Row](), threading.Event()
    retired: dict[ImageQueue, str] = {}  # with the reason

    def checkpoint() -> None:
        if stopping.is_set():
            raise Cancelled

    def work(own: ImageQueue) -> None:
        torch.set_num_threads(1)  # OpenMP keeps this setting by thread
        try:
            own.run(checkpoint)
        except RunError as error:
            where = "" if own.failed_at is None else f" at {worker_config.source.name(own.failed_at)}"
            retired[own] = f"{error}{where}"

    def new_rows() -> Iterator[list[Row]]:
        running, warned = True, 0
        while running:
            running = bool(wait(futures.values(), timeout=POLL_SECONDS).not_done)
            for own in [own for own, future in futures.items() if future.done()]:
                futures[own].result()
                if todo and own not in retired:  # it had run out of images before a retired worker gave some back
                    futures[own], running = pool.submit(work, own), True
            rows = [done.popleft() for _ in range(len(done))]
            if rows and len(retired) < len(lanes):
                for reason in list(retired.values())[warned:]:
                    observer.warn(retired_warning(reason))
                    warned += 1
            yield rows
        if todo:
            raise no_worker_left(next(iter(retired.values())))

    # Each has a model of its own: a user's module need not be thread-safe.
    devices = local_devices(worker_config.job)[: len(labels)]
    if wants_gpu(worker_config.job) and devices[0] == "cpu" and torch.cuda.is_available():
        observer.note(f"Using the CPU: {cuda_problem()}")
    workers = [
        worker_config.task.worker(worker_config.split_among(len(labels), len(devices)), device) for device in devices
    ]
    references = reference_images(worker_config)
    lanes = [ImageQueue(worker, todo, done.append, worker.images_at_once, references) for worker in workers]
    with one_torch_thread(), ThreadPoolExecutor(len(workers), "tss-worker") as pool:
        try:
            futures = {own: pool.submit(work, own) for own in lanes}
            yield RunningEngine(
                len(workers), new_rows(), lambda: [index for own in lanes for index in own.in_progress.copy()]
            )
        finally:
            stopping.set()
