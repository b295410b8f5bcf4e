"""The Ray Data actor: a block of tickets in, rows out through the ledger."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator

import numpy as np
import ray
import torch

from tss_ray.cluster.ledger import Turn
from tss_ray.cluster.visibility import first_unseen
from tss_ray.errors import DeviceFailed, InputError, one_line
from tss_ray.memory import keep_freed_memory
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.rows import Row, error_row
from tss_ray.runs.task import Cancelled, RowMaker
from tss_ray.storage.upload import unpack
from tss_ray.voting.loop import lock_step

_DEATHS = 2  # one may be chance
_STOP_CHECK_SECONDS = 1.0


class ProcessImages:
    def __init__(self, ledger_name: str, device: str, lanes: int) -> None:
        keep_freed_memory()
        self._lanes = lanes
        self._worker: RowMaker | None = None
        self._ledger = ledger = ray.get_actor(ledger_name)
        self._node, self._checked = ray.get_runtime_context().get_node_id(), 0.0
        try:
            self._assignment, places = unpack(ray.get(ledger.enrol.remote(ray.get_runtime_context().current_actor)))
            if problem := first_unseen(places):
                raise InputError(problem)
            if device == "cuda" and self._assignment.job.device == "auto" and (problem := cuda_problem()):
                device = "cpu"
                ray.get(ledger.note.remote(f"A worker on {ray.util.get_node_ip_address()} uses its CPU: {problem}"))
            self._worker = self._assignment.task.worker(self._assignment, device)
        except Exception as error:  # raising here would reach the user as a dead actor and a long trace
            ray.get(ledger.fail.remote(f"a worker on {ray.util.get_node_ip_address()} cannot start: {one_line(error)}"))

    def __call__(self, block: dict[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        torch.set_num_threads(1)  # here, because this is not the thread that built the actor
        number, tickets = int(block["ticket"][0]), iter(block["ticket"])
        suspects: list[Turn] = []

        async def lane() -> None:
            for _ in tickets:
                await self._work(number, ray.get(self._ledger.draw.remote(number, self._node)), suspects)

        self._ledger.begin.remote(number)
        if self._worker:
            with contextlib.suppress(Cancelled):
                lock_step(self._worker.classifier, [lane() for _ in range(self._lanes)], self._checkpoint)
                for turn in suspects:
                    lock_step(self._worker.classifier, [self._work(number, turn, None)], self._checkpoint)
        for ticket in block["ticket"]:
            yield {"ticket": np.array([ticket])}  # one output block an image, which is what Ray's dashboard counts

    async def _work(self, block: int, turn: Turn | None, suspects: list[Turn] | None) -> None:
        """An image that a worker died on is put among the suspects, to run alone, so that another death tells."""
        while turn:
            if turn.deaths and suspects is not None:
                return suspects.append(turn)
            self._checked = time.monotonic()  # a turn means that it is not stopping
            turn = ray.get(self._ledger.finish.remote(block, self._node, await self._row(turn)))

    async def _row(self, turn: Turn) -> Row:
        assert self._worker
        if len(turn.deaths) >= _DEATHS and deaths_on_living_nodes(turn) >= _DEATHS:
            reason = "its worker died twice on it: a crash in the model, a decoder or the GPU, or too little memory"
            return error_row(turn.image, self._assignment.source.name(turn.image), turn.label, reason)
        if turn.deaths:
            ray.get(self._ledger.alone.remote(turn.image))
        try:
            return await self._worker.row(turn.image, turn.label)
        except DeviceFailed as error:  # only a new process mends it: Ray starts one, and the image is queued again
            logging.getLogger("tss_ray").error("%s", error)
            os._exit(1)

    def _checkpoint(self) -> None:
        if time.monotonic() - self._checked > _STOP_CHECK_SECONDS:
            self._checked = time.monotonic()
            if ray.get(self._ledger.stopping.remote()):
                raise Cancelled


def deaths_on_living_nodes(turn: Turn) -> int:
    """A worker that went down with its node says nothing about the image."""
    living = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
    return sum(node in living for node in turn.deaths)
