"""`engine: ray`: Ray Data spreads the images over a pool of actors, which grows and shrinks with the cluster."""

import logging
import math
import os
import sys
import threading
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tss_ray.cluster.actor import ProcessImages
from tss_ray.cluster.capacity import actor_shares, capacity, waiting_note
from tss_ray.cluster.ledger import BLOCKS_AN_ACTOR, Ledger
from tss_ray.cluster.metrics import Metrics
from tss_ray.cluster.startup import ray_session
from tss_ray.cluster.visibility import check_nodes, check_out
from tss_ray.errors import InputError, RunError, one_line
from tss_ray.jobs.inputs import worker_places
from tss_ray.jobs.job import Job
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.engine import TICK, Observer, Started
from tss_ray.runs.local import core_count
from tss_ray.runs.rows import Row
from tss_ray.runs.task import Assignment
from tss_ray.storage import Place
from tss_ray.storage.upload import pack

_BLOCKS_A_WORKER, _MOST_BLOCKS = 128, 4096  # each costs about 14 ms
_DEATHS_WHILE_STARTING = 8  # in a row; a node may be lost just then
_LOOKS = 8
_IMAGES_A_LANE = 8
_STDERR = 2
_GRACE_SECONDS, _LAST_TICKETS_SECONDS, _WIND_DOWN_SECONDS = 5, 10, 30


def _cpus(job: Job) -> int | None:
    """For a private Ray. It finds a container's limit by itself, but not the cores that `taskset` leaves."""
    if (job.workers or 0) > core_count():
        return job.workers
    return core_count() if core_count() < (os.cpu_count() or 1) else None


@contextmanager
def workers_for(job: Job, command: str, pieces: int, observer: Observer) -> Iterator[tuple[int, float, bool]]:
    """A Ray whose nodes can do the job: how many workers to ask for, their share of a GPU, and if it is private."""
    with ray_session(job.address, _cpus(job)) as session:
        if session.dashboard:
            token = f" (its token is in {session.token_file})" if session.token_file else ""
            observer.note(f"Ray dashboard: {session.dashboard}{token}")
        workers, gpus = actor_shares(job, capacity(job, session.private), pieces)
        if session.private and job.device == "auto" and not gpus and ray.cluster_resources().get("GPU"):
            observer.note(f"Using the CPU, though Ray counts a GPU: {cuda_problem()}")
        if gpus or command != "train":  # without a GPU, the driver trains by itself
            workers_write = command == "train" or (command == "tune" and job.tune and job.tune.train)
            check_nodes(worker_places(job, command), gpus)
            check_out(job.out, gpus, None if workers_write else observer.warn)
            if note := waiting_note(gpus):
                observer.note(note)
        yield workers, gpus, session.private


@contextmanager
def ray_engine(assignment: Assignment, labels: Mapping[int, int | None], observer: Observer) -> Iterator[Started]:
    job, kind = assignment.job, assignment.task.kind
    with workers_for(job, kind, len(labels), observer) as (workers, gpus, private):
        lanes = assignment.lanes(bool(gpus))
        size = block_size(len(labels), workers, lanes)
        beside_driver = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        name = f"tss-ledger-{uuid.uuid4().hex}"
        # Without task events, or its calls would fill the dashboard's bar of finished tasks.
        ledger = ray.remote(num_cpus=0, name=name, scheduling_strategy=beside_driver, enable_task_events=False)(
            Ledger
        ).remote(pack((assignment, worker_places(job, kind) | _one_image(assignment))), dict(labels), size, lanes > 1)
        # Actors that have no node yet wait, which is the autoscaler's cue. Others are added as room appears.
        most = workers if private else min(job.workers or len(labels), len(labels))
        images = _tickets(len(labels), size).map_batches(
            ProcessImages,
            fn_constructor_args=(name, "cuda" if gpus else "cpu", lanes),
            batch_size=size,  # Ray refuses GPUs without one
            compute=ray.data.ActorPoolStrategy(
                min_size=workers, max_size=most, max_tasks_in_flight_per_actor=BLOCKS_AN_ACTOR
            ),
            num_cpus=0 if gpus else 1,
            num_gpus=gpus,
        )
        images.set_name(f"{kind}_{job.out.name}")
        _absorb_false_alarm()
        stopping: threading.Event = threading.Event()
        pulled: Future[None] = Future()
        threading.Thread(target=_pull, args=(images, stopping, pulled), name="tss-pull", daemon=True).start()
        try:
            in_hand: list[int] = []
            ticks = _ticks(ledger, pulled, len(labels), Metrics(images.name, len(labels)), in_hand, observer)
            yield Started(workers, ticks, in_hand.copy, like_the_pilot=not (gpus and cuda_problem()))
        finally:
            stopping.set()
            with suppress(ray.exceptions.RayError):  # the cluster may be what was lost
                _wind_down(ledger, pulled, has_nodes=not waiting_note(gpus))


class _FalseAlarm:
    def __init__(self, argument: None) -> None: ...


def _absorb_false_alarm() -> None:
    """Ray's core prints an error for the first restartable actor of a process that has an argument in the object store.

    All of Ray Data's actors are such, and harmlessly, as it keeps their arguments alive. So one that is killed at once
    goes first, while the core's line, which bypasses Python's streams, has nowhere to go.
    """
    actor, argument = ray.remote(num_cpus=0, max_restarts=1, enable_task_events=False)(_FalseAlarm), ray.put(None)
    sys.stderr.flush()
    with Path(os.devnull).open("wb") as nowhere, os.fdopen(os.dup(_STDERR), "wb") as real:
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            ray.kill(actor.remote(argument))
        finally:
            os.dup2(real.fileno(), _STDERR)


def _wind_down(ledger: Any, pulled: Future[None], has_nodes: bool) -> None:
    """Ray Data's threads must be over before Ray is shut down, which they answer by ending the process."""
    ledger.stop.remote()
    if has_nodes and wait([pulled], timeout=_GRACE_SECONDS).not_done:
        for actor in ray.get(ledger.actors.remote(), timeout=_GRACE_SECONDS):
            ray.kill(actor)
        wait([pulled], timeout=_WIND_DOWN_SECONDS)
    ray.kill(ledger)


def block_size(images: int, workers: int, lanes: int = 1) -> int:
    """The dashboard's total is the blocks times their mean size so far, so a size that divides the images is best."""
    least = math.ceil(images / min(_BLOCKS_A_WORKER * workers, _MOST_BLOCKS))
    if lanes > 1:  # they stand idle at a block's end
        least = max(least, min(_IMAGES_A_LANE * lanes, math.ceil(images / workers)))
    return next((size for size in range(least, 2 * least) if images % size == 0), least)


def _one_image(assignment: Assignment) -> dict[str, Place]:
    """A table that workers see may list images that they do not."""
    listed = next((path for path in islice(assignment.source.files(), _LOOKS) if path.is_file()), None)
    return {"data": listed} if listed else {}


def _tickets(count: int, size: int) -> Any:
    """Blocks that are already in the object store: a read task would compete with the actors for their cores."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = ray.data.from_blocks(
        [pa.table({"ticket": range(start, min(start + size, count))}) for start in range(0, count, size)]
    )
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = -1  # a slow image is not a hang
    context.target_max_block_size = 1  # so that outputs are not merged
    context._max_num_blocks_in_streaming_gen_buffer = None  # or an actor would wait for the driver every two images
    context.max_consecutive_actor_init_deaths = _DEATHS_WHILE_STARTING
    context.autoscaling_config.actor_pool_util_upscaling_threshold = 1.0  # a busy pool doubles, where there is room
    return dataset


def _pull(dataset: Any, stopping: threading.Event, pulled: Future[None]) -> None:
    """Ray Data works only while someone reads its output."""
    try:
        for _ in dataset.iter_internal_ref_bundles():  # not the blocks themselves, which a lost node takes with it
            if stopping.is_set():
                break
    except BaseException as error:
        pulled.set_exception(error)
    else:
        pulled.set_result(None)


def _ticks(
    ledger: Any, pulled: Future[None], left: int, metrics: Metrics, in_hand: list[int], observer: Observer
) -> Iterator[list[Row]]:
    running = True
    while running:
        running = bool(wait([pulled], timeout=TICK).not_done)
        try:
            rows, notes, in_hand[:], failure = ray.get(ledger.drain.remote())
        except ray.exceptions.RayError as error:
            raise RunError(f"the Ray cluster was lost: {one_line(error, 200)}") from error
        for note in notes:
            observer.warn(note)
        metrics.count(rows)
        left -= len(rows)
        yield rows
        if failure:
            raise InputError(failure)
        if running and not left:  # the last tickets may be with an actor that has no node to restart on
            wait([pulled], timeout=_LAST_TICKETS_SECONDS)
            return
    if left and (stopped := pulled.exception()):
        raise RunError(f"Ray stopped the run: {one_line(stopped, 200)}") from stopped
