"""`engine: local`: the workers are threads of this process."""

import os
import queue
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

import torch

from tss_ray.errors import DeviceFailed, InputError, RunError
from tss_ray.jobs.job import Job
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.engine import TICK, Observer, Started
from tss_ray.runs.rows import Row
from tss_ray.runs.task import Assignment, Cancelled, RowMaker
from tss_ray.runs.worker import one_torch_thread
from tss_ray.voting.loop import lock_step


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def local_devices(job: Job) -> list[str]:
    """A device for each worker: by default one a GPU, else one a core."""
    problem = job.device != "cpu" and cuda_problem()
    if problem and job.device == "cuda":
        raise InputError(f"device: cuda, but {problem}")
    gpus = 0 if problem or job.device == "cpu" else torch.cuda.device_count()
    return [f"cuda:{n % gpus}" if gpus else "cpu" for n in range(job.workers or gpus or core_count())]


def pilot_device(job: Job) -> str:
    """On a cluster the driver may lack the GPU that the workers have."""
    return "cpu" if job.engine == "ray" and job.device != "cpu" and cuda_problem() else local_devices(job)[0]


@contextmanager
def local_engine(assignment: Assignment, labels: Mapping[int, int | None], observer: Observer) -> Iterator[Started]:
    todo: queue.SimpleQueue[int] = queue.SimpleQueue()
    done: queue.SimpleQueue[Row] = queue.SimpleQueue()
    stopping = threading.Event()
    failures: list[str] = []
    in_hand: set[int] = set()
    for index in labels:
        todo.put(index)

    def checkpoint() -> None:
        if stopping.is_set():
            raise Cancelled

    async def lane(worker: RowMaker) -> None:
        while not stopping.is_set():
            try:
                index = todo.get_nowait()
            except queue.Empty:
                return
            try:
                in_hand.add(index)
                done.put(await worker.row(index, labels[index]))
            except BaseException as error:
                todo.put(index)  # for the other devices
                if isinstance(error, DeviceFailed):
                    failures.append(f"{error} at {assignment.source.name(index)}")
                raise
            finally:
                in_hand.discard(index)

    def work(worker: RowMaker) -> None:
        torch.set_num_threads(1)  # OpenMP keeps this setting by thread
        lanes = assignment.lanes(on_gpu=devices[0] != "cpu")
        with suppress(DeviceFailed):
            lock_step(worker.classifier, [lane(worker) for _ in range(lanes)], checkpoint)

    def ticks() -> Iterator[list[Row]]:
        running = True
        while running:
            running = bool(wait(futures, timeout=TICK).not_done)
            yield [done.get() for _ in range(done.qsize())]
        for future in futures:
            future.result()
        if not todo.empty():
            raise RunError(f"{failures[0]}; the finished rows are kept, and the same command goes on from here")
        if failures:
            observer.warn(f"{failures[0]}; the other workers took its images")

    # Each has a model of its own: a user's module need not be thread-safe.
    devices = local_devices(assignment.job)[: len(labels)]
    if assignment.job.device == "auto" and devices[0] == "cpu" and torch.cuda.is_available():
        observer.note(f"Using the CPU: {cuda_problem()}")
    workers = [assignment.task.worker(assignment, device) for device in devices]
    with one_torch_thread(), ThreadPoolExecutor(len(workers), "tss-worker") as pool:
        try:
            futures = [pool.submit(work, worker) for worker in workers]
            yield Started(len(workers), ticks(), in_hand.copy)
        finally:
            stopping.set()
