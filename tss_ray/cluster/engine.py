"""`engine: ray`: Ray Data shards the images over a pool of actors."""

import logging
import math
import pickle
import threading
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

import ray
import ray.data
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tss_ray.cluster.actor import NO_LABEL, ProcessImages
from tss_ray.cluster.ledger import Ledger
from tss_ray.cluster.startup import ray_session
from tss_ray.errors import InputError, RunError, one_line
from tss_ray.runs.engine import TICK, Observer, Started
from tss_ray.runs.job import Job
from tss_ray.runs.local import core_count
from tss_ray.runs.plan import Assignment
from tss_ray.runs.rows import Row

_BLOCKS_A_WORKER = 128  # enough to even out hard images; each block costs about 14 ms
_WIND_DOWN_SECONDS = 30


@contextmanager
def ray_engine(assignment: Assignment, labels: Mapping[int, int | None], observer: Observer) -> Iterator[Started]:
    job = assignment.job
    with ray_session(job.address, job.workers if (job.workers or 0) > core_count() else None) as session:
        if session.dashboard:
            token = f" (its token is in {session.token_file})" if session.token_file else ""
            observer.note(f"Ray dashboard: {session.dashboard}{token}")
        workers, gpus = actor_shares(job, ray.cluster_resources(), len(labels))
        beside_driver = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        name = f"tss-ledger-{uuid.uuid4().hex}"
        ledger = ray.remote(num_cpus=0, name=name, scheduling_strategy=beside_driver)(Ledger).remote(
            pickle.dumps(assignment)
        )
        images = _indexes(labels, workers).map_batches(
            ProcessImages,
            fn_constructor_args=(name, "cuda" if gpus else "cpu"),  # kept small, or Ray cannot promise a restart
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2),
            num_cpus=0 if gpus else 1,
            num_gpus=gpus,
        )
        images.set_name(f"{assignment.task.kind}_{job.out.name}")
        stopping: threading.Event = threading.Event()
        pulled: Future[None] = Future()
        threading.Thread(target=_pull, args=(images, stopping, pulled), name="tss-pull", daemon=True).start()
        try:
            yield Started(workers, _ticks(ledger, pulled))
        finally:
            stopping.set()
            ledger.stop.remote()
            wait([pulled], timeout=_WIND_DOWN_SECONDS)
            ray.kill(ledger)


def actor_shares(job: Job, resources: Mapping[str, float], images: int) -> tuple[int, float]:
    """How many actors, and each one's share of a GPU. More workers than GPUs share them."""
    gpus, cpus = 0 if job.device == "cpu" else int(resources.get("GPU", 0)), int(resources.get("CPU", 0))
    if job.device == "cuda" and not gpus:
        raise InputError("device: cuda, but Ray has no GPU")
    if not (gpus or cpus):
        raise InputError("the Ray cluster has no CPU or GPU to give; is a worker node up?")
    workers = min(job.workers or gpus or cpus, images)
    if not gpus:
        return min(workers, cpus), 0
    return workers, math.floor(1e4 / math.ceil(workers / gpus)) / 1e4  # Ray counts in ten-thousandths


def _indexes(labels: Mapping[int, int | None], workers: int) -> Any:
    """Blocks that are already in the object store: a read task would compete with the actors for their cores."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    items = [{"index": index, "label": NO_LABEL if label is None else label} for index, label in labels.items()]
    dataset = ray.data.from_items(items, override_num_blocks=min(len(items), _BLOCKS_A_WORKER * workers))
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.execution_no_progress_timeout_s = -1  # a slow image is not a hang
    return dataset


def _pull(dataset: Any, stopping: threading.Event, pulled: Future[None]) -> None:
    """Ray Data works only while someone reads its output."""
    try:
        for _ in dataset.iter_batches(batch_size=None, prefetch_batches=0):
            if stopping.is_set():
                break
    except BaseException as error:
        pulled.set_exception(error)
    else:
        pulled.set_result(None)


def _ticks(ledger: Any, pulled: Future[None]) -> Iterator[list[Row]]:
    running = True
    while running:
        running = bool(wait([pulled], timeout=TICK).not_done)
        try:
            rows, failure = ray.get(ledger.drain.remote())
        except ray.exceptions.RayError as error:
            raise RunError(f"the Ray cluster was lost: {one_line(error, 200)}") from error
        yield rows
        if failure:
            raise InputError(failure)
    if stopped := pulled.exception():
        raise RunError(f"Ray stopped the run: {one_line(stopped, 200)}") from stopped
