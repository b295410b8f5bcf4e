"""The Ray Data actor: a block of indexes in, rows out through the ledger."""

import contextlib
import pickle
import time

import numpy as np
import ray
import torch

from tss_ray.errors import one_line
from tss_ray.runs.rows import error_row
from tss_ray.runs.task import Cancelled

NO_LABEL = -1
_ATTEMPTS = 2  # one death may be the node's fault
_STOP_CHECK_SECONDS = 1.0


class ProcessImages:
    def __init__(self, ledger_name: str, device: str) -> None:
        self._ledger = ledger = ray.get_actor(ledger_name)
        self._checked = 0.0
        try:
            self._assignment = pickle.loads(ray.get(ledger.assignment.remote()))
            self._worker = self._assignment.task.worker(self._assignment, device)
        except Exception as error:  # raising here would reach the user as a dead actor and a long trace
            ray.get(ledger.fail.remote(f"a worker on {ray.util.get_node_ip_address()} cannot start: {one_line(error)}"))

    def __call__(self, block: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        torch.set_num_threads(1)  # here, because this is not the thread that built the actor
        indexes, labels = block["index"].tolist(), block["label"].tolist()
        attempt = 0
        with contextlib.suppress(Cancelled):
            for index, stored_label, following in zip(indexes, labels, [*indexes[1:], None], strict=True):
                label = None if stored_label == NO_LABEL else stored_label
                if not (attempt := attempt or ray.get(self._ledger.claim.remote(index))):
                    continue
                if attempt > _ATTEMPTS:
                    reason = "its worker died twice on it: a crash in the model or a decoder, or too little memory"
                    row = error_row(index, self._assignment.source.name(index), label, reason)
                else:
                    row = self._worker.row(index, label, self._checkpoint)
                attempt = ray.get(self._ledger.finish.remote(row, following))
        return {"index": block["index"]}  # one output row an image, which is what Ray's dashboard counts

    def _checkpoint(self) -> None:
        if time.monotonic() - self._checked > _STOP_CHECK_SECONDS:
            self._checked = time.monotonic()
            if ray.get(self._ledger.stopping.remote()):
                raise Cancelled
