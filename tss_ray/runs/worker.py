"""What every command's worker does."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from tss_ray.errors import one_line
from tss_ray.models import LoadedModel
from tss_ray.models.devices import check_alive
from tss_ray.runs.pictures import thumbnail
from tss_ray.runs.rows import Row, error_row
from tss_ray.runs.task import Assignment


class Worker(ABC):
    """Turns an index into a row. Both engines run this, so both give the same rows."""

    def __init__(self, assignment: Assignment, device: str, model: LoadedModel | None = None) -> None:
        self.assignment, self.job, self.classifier = assignment, assignment.job, assignment.classifier(device, model)

    @abstractmethod
    async def columns(self, index: int, image: torch.Tensor, label: int | None) -> Row: ...

    async def row(self, index: int, label: int | None) -> Row:
        source, started = self.assignment.source, time.perf_counter()
        try:
            digest, image = source.digest(index), source.read(index, self.assignment.form)
            columns = await self.columns(index, image, label)
        except (Exception, SystemExit) as error:
            check_alive(self.classifier.device)
            return error_row(index, source.name(index), label, one_line(error))
        row = {"index": index, "name": source.name(index), "label": label, "digest": digest}
        return row | columns | {"seconds": time.perf_counter() - started}

    def pictures(self, image: torch.Tensor, witness: dict[str, Any]) -> Row:
        attacked = self.job.smoothing.attack(image[None], self.job.threat.point(witness))[0]
        return {"picture": thumbnail(image), "witness_picture": thumbnail(attacked)}


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """A worker has one core. More threads would also reorder sums, which can flip a close vote."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
