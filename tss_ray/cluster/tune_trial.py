"""The Ray Tune actor. It certifies directly: Ray Data inside a trial would wait for the cores that trials hold."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import ray
import torch
from ray import tune

from tss_ray.commands.tune.rows import FAILED
from tss_ray.commands.tune.worker_check import worker_fault
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.execution.task import Cancelled
from tss_ray.runs.rows import Row
from tss_ray.storage.upload import unpack

_HEARTBEAT_SECONDS = 1.0


class NoiseTrial(tune.Trainable):
    """A step is one image, and the next begins only once that is judged, so a stopped trial wastes no vote.

    Tune can stop a trial only between steps. So the work is on a thread, and while a training or a hard image lasts,
    steps return with no report.

    A worker that would fail every trial is retired. It stays, so that Tune puts no other trial on its GPU or core.
    """

    _next: Future[Row | None] | None

    def setup(self, config: dict[str, Any], work: bytes = b"", device: str = "cpu") -> None:
        self._packed = work
        self._work = unpack(work)
        self._fault: str | None = None
        self._device = "cpu" if device == "cpu" or (self._work.job.device == "auto" and cuda_problem()) else device
        self._thread = ThreadPoolExecutor(1, "tss-trial", initializer=torch.set_num_threads, initargs=(1,))
        self._begin(config)

    def step(self) -> dict[str, Any]:
        if self._fault:
            time.sleep(_HEARTBEAT_SECONDS)
            return {"report": None, "retired": f"on the node {ray.util.get_node_ip_address()}, {self._fault}"}
        self._next = self._next or self._thread.submit(next, self._reports)
        if wait([self._next], timeout=_HEARTBEAT_SECONDS).not_done:
            return {"report": None}
        report = self._next.result()
        self._next = None
        return {"report": report}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """The process is kept for the next trial, which saves importing torch again."""
        self._stopping.set()
        self._begin(new_config)
        return True

    def cleanup(self) -> None:
        self._stopping.set()
        self._thread.shutdown()  # a training saves its state on the way out

    def _begin(self, config: dict[str, Any]) -> None:
        stopping = threading.Event()

        def checkpoint() -> None:
            if stopping.is_set():
                raise Cancelled

        self._stopping = stopping
        self._reports = self._checked(self._work.reports(config["row"], self._device, checkpoint))
        self._next = None

    def _checked(self, reports: Iterator[Row]) -> Iterator[Row | None]:
        """A trial's failure is reported only if the worker is sound."""
        for report in reports:
            if report["state"] == FAILED:
                self._work = unpack(self._packed)  # without its loaded model, which the failure may have spoilt
                self._fault = worker_fault(self._work, self._device)
            yield None if self._fault else report
