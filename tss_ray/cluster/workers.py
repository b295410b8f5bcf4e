"""A Ray whose nodes can do a job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from tss_ray.cluster.capacity import actor_shares, capacity, waiting_note
from tss_ray.cluster.startup import ray_session
from tss_ray.cluster.visibility import check_nodes, check_out
from tss_ray.config.inputs import worker_places
from tss_ray.config.job import Job
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.execution.placement import core_count, wants_gpu


def _cpus(job: Job) -> int | None:
    """The CPUs to give a private Ray. It finds a container's limit by itself, but not what `taskset` leaves."""
    if (job.workers or 0) > core_count():
        return job.workers
    return core_count() if core_count() < (os.cpu_count() or 1) else None


@contextmanager
def workers_for(job: Job, command: str, pieces: int, observer: Observer) -> Iterator[tuple[int, float, bool]]:
    """Connect to a Ray whose nodes can do the job, with a worker at most for each of its `pieces`: images or trials.

    Yields how many workers to ask for, each one's share of a GPU, and whether that Ray is private.
    """
    with ray_session(job.address, _cpus(job)) as session:
        if session.dashboard:
            token = f" (its token is in {session.token_file})" if session.token_file else ""
            observer.note(f"Ray dashboard: {session.dashboard}{token}")
        workers, gpus = actor_shares(job, capacity(job, session.private), pieces)
        if session.private and wants_gpu(job) and not gpus and ray.cluster_resources().get("GPU"):
            observer.note(f"Using the CPU, though Ray counts a GPU: {cuda_problem()}")
        if gpus or command != "train":  # without a GPU, the driver trains by itself
            workers_write = command == "train" or (command == "tune" and job.tune and job.tune.train)
            check_nodes(worker_places(job, command), gpus)
            check_out(job.out, gpus, None if workers_write else observer.warn)
            if note := waiting_note(gpus):
                observer.note(note)
        yield workers, gpus, session.private
