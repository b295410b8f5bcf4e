"""The Ray Data actor: blocks of images in, rows out.

Each call only feeds the one thread that votes, and passes on its rows. Two calls overlap, so that the worker never
runs out of images at a block's end.

An actor whose worker has failed ends its process, and Ray starts another, which is checked first. One that fails the
check is retired: it never finishes starting, so it gets no block, and Ray puts no other actor on its GPU or core.
"""

import logging
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import ray
import torch

from tss_ray.cluster.coordinator import Fault
from tss_ray.cluster.visibility import first_unreachable
from tss_ray.errors import InputError, RunError, StorageError, one_line
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.execution.health import reference_images
from tss_ray.runs.execution.image_queue import ImageQueue, LabelledIndex
from tss_ray.runs.execution.task import Cancelled
from tss_ray.runs.rows import Row, error_row
from tss_ray.storage.upload import unpack

_DEATHS = 2  # of workers on one image, before the image is blamed; one may be chance
_REPORT_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0  # with no image begun, after which those that wait go to other actors


@dataclass(eq=False)
class _Call:
    """One call of `Actor.outputs`: how many of its images are left, and the rows that it has yet to pass on."""

    left: int = 0
    rows: list[Row] = field(default_factory=list)


class Actor:
    def __init__(self, coordinator_name: str, device: str, isolating: bool) -> None:
        """With `isolating`, images come one to a block, and Ray runs a block again if its worker dies."""
        context = ray.get_runtime_context()
        self._coordinator = ray.get_actor(coordinator_name)
        self._name = str(context.get_actor_id())
        self._isolating = isolating
        self._waiting: deque[LabelledIndex] = deque()
        self._calls: dict[int, _Call] = {}  # by image
        self._changed = threading.Condition()
        self._stopping = False
        self._alive_at = time.monotonic()  # when the voting thread last passed a checkpoint
        self._queue: ImageQueue | None = None
        try:
            handle = ray.put(context.current_actor)
            packed = ray.get(self._coordinator.register.remote(self._name, [handle]))
            if packed:
                self._start(packed, device)
        except Exception as error:  # raising here would reach the user as a dead actor and a long trace
            with suppress(ray.exceptions.RayError):  # the pass is over
                self._cannot_start(error)

    def outputs(self, block: pa.Table) -> Iterator[pa.Table]:
        images = list(zip(block["index"][0].as_py(), block["label"][0].as_py(), strict=True))
        first_index, first_label = images[0]
        if self._queue is None:
            yield _output([])
        elif self._isolating and self._kills_workers(first_index):
            reason = "its worker died twice on it: a crash in the model, a decoder or the GPU, or too little memory"
            yield _output([error_row(first_index, self._source.name(first_index), first_label, reason)])
        else:
            yield from map(_output, self._rows(self._queue, images))

    def _start(self, packed: bytes, device: str) -> None:
        worker_config, places = unpack(packed)
        if problem := first_unreachable(places):
            raise InputError(problem)
        if device == "cuda" and worker_config.job.device == "auto" and (problem := cuda_problem()):
            device = "cpu"
            note = f"A worker on {ray.util.get_node_ip_address()} uses its CPU: {problem}"
            ray.get(self._coordinator.note.remote(note))
        worker = worker_config.task.worker(worker_config, device)
        self._source = worker_config.source
        faults = ray.get(self._coordinator.faults.remote())
        blamed = {fault.image for fault in faults}
        references = sorted(reference_images(worker_config), key=lambda index: index in blamed)
        images_at_once = 1 if self._isolating else worker.images_at_once
        queue = ImageQueue(worker, self._waiting, self._deliver, images_at_once, references)
        checked = Future[None]()
        threading.Thread(target=self._vote, args=(queue, bool(faults), checked), name="tss-worker", daemon=True).start()
        checked.result()
        self._queue = queue

    def _cannot_start(self, error: Exception) -> None:
        """Where a worker has failed before, this one is retired. Otherwise the cause is one for the user to mend."""
        if isinstance(error, StorageError) or not ray.get(self._coordinator.faults.remote()):
            node = ray.util.get_node_ip_address()
            error_class = RunError if isinstance(error, RunError) else InputError
            ray.get(self._coordinator.fail.remote(error_class(f"a worker on {node} cannot start: {one_line(error)}")))
            return
        restarted = ray.get_runtime_context().was_current_actor_reconstructed
        ray.get(self._coordinator.retire.remote(self._name, _on_this_node(error), restarted))
        while not ray.get(self._coordinator.is_stopping.remote()):
            time.sleep(_REPORT_SECONDS)

    def _rows(self, queue: ImageQueue, images: list[LabelledIndex]) -> Iterator[list[Row]]:
        """Queue the images, and yield their rows as they finish.

        Then the call takes on what stalled actors have given up, and ends only when there is no more of that. A stalled
        call stays, so that Ray sends this actor no more blocks.
        """
        call = _Call()

        def is_free() -> bool:
            return not (call.left or self._is_stalled(queue))

        while True:
            with self._changed:
                self._calls |= {index: call for index, _ in images}
                self._waiting += images
                call.left += len(images)
                self._changed.notify_all()
                free = self._changed.wait_for(is_free, _REPORT_SECONDS)
                giving = self._take_back(call) if self._is_stalled(queue) and not self._isolating else []
                rows = call.rows
                call.rows = []
            if rows:
                yield rows
            in_progress = list(queue.in_progress.copy())
            images = ray.get(self._coordinator.exchange.remote(self._name, in_progress, giving, free))
            if images is None:
                self._stopping = True
                yield []  # the driver sees that it may stop only when something comes
            if images is None or (free and not images):
                return

    def _is_stalled(self, queue: ImageQueue) -> bool:
        """Whether the waiting images should go elsewhere: the worker is full and begins none, or does not vote."""
        is_full = len(queue.in_progress) >= queue.images_at_once
        since = queue.begun_at if is_full else self._alive_at
        return bool(queue.in_progress) and time.monotonic() - since > _PATIENCE_SECONDS

    def _take_back(self, call: _Call) -> list[LabelledIndex]:
        """Remove from the queue the call's images that have not begun, and return them."""
        taken = []
        for image in self._waiting.copy():
            index, _ = image
            if self._calls[index] is call:
                with suppress(ValueError, IndexError):  # the voting thread has just begun it, or is taking another
                    self._waiting.remove(image)
                    taken.append(image)
        call.left -= len(taken)
        return taken

    def _deliver(self, row: Row) -> None:
        with self._changed:
            call = self._calls.pop(row["index"])
            call.rows.append(row)
            call.left -= 1
            if not call.left:
                self._changed.notify_all()

    def _vote(self, queue: ImageQueue, check_first: bool, checked: Future[None]) -> None:
        """The voting thread. It first checks the worker if asked to, and sets `checked` to the outcome."""
        torch.set_num_threads(1)  # OpenMP keeps this setting by thread
        try:
            if check_first:
                queue.health.check(self._checkpoint)
        except Exception as error:
            checked.set_exception(error)
            return
        checked.set_result(None)
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting)
                queue.run(self._checkpoint)
        except Cancelled:
            pass
        except BaseException as error:  # only a new process mends a failed GPU: Ray starts one
            logging.getLogger("tss_ray").error("%s", one_line(error))
            with suppress(ray.exceptions.RayError):
                ray.get(self._coordinator.report_fault.remote(Fault(_on_this_node(error), queue.failed_at)))
            os._exit(1)

    def _checkpoint(self) -> None:
        self._alive_at = time.monotonic()
        if self._stopping:
            raise Cancelled

    def _kills_workers(self, image: int) -> bool:
        """Record an attempt at the image, and say whether enough workers have died on it to give it up."""
        node = ray.get_runtime_context().get_node_id()
        deaths = ray.get(self._coordinator.record_attempt.remote(image, node))
        return len(deaths) >= _DEATHS and on_living_nodes(deaths) >= _DEATHS


def on_living_nodes(deaths: list[str]) -> int:
    """Count the deaths on nodes that still live. A worker that went down with its node says nothing about the image."""
    living = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
    return sum(node in living for node in deaths)


def _on_this_node(error: BaseException) -> str:
    return f"on the node {ray.util.get_node_ip_address()}, {one_line(error)}"


def _output(rows: list[Row]) -> pa.Table:
    """The rows as one value. Ray Data passes a block on at once only if it is full, and would cut a fuller one up."""
    return pa.table({"rows": [pickle.dumps(rows)]})
