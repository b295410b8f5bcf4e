"""What every command's worker does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from tss_ray.errors import RunError, one_line
from tss_ray.models import LoadedModel
from tss_ray.models.devices import check_alive
from tss_ray.runs.pictures import thumbnail
from tss_ray.runs.rows import Row, error_row
from tss_ray.runs.task import Assignment
from tss_ray.sampling.loop import seconds_spent


class Decoded(NamedTuple):
    digest: str
    image: torch.Tensor
    eight_bit: bool


class Worker(ABC):
    """Turns an index into a row. Both engines run this, so both give the same rows."""

    def __init__(self, assignment: Assignment, device: str, model: LoadedModel | None = None) -> None:
        self.assignment, self.job, self.classifier = assignment, assignment.job, assignment.classifier(device, model)
        self.smoother = self.job.smoother  # only ballots with the same one share kernels

    @abstractmethod
    async def columns(self, index: int, image: torch.Tensor, label: int | None) -> Row: ...

    @property
    def lanes(self) -> int:
        return self.assignment.lanes(self.classifier.device.type != "cpu", self.classifier.batch_size)

    def decode(self, index: int) -> Decoded:
        source = self.assignment.source
        return Decoded(source.digest(index), *source.read_with_depth(index, self.assignment.form))

    async def row(self, index: int, label: int | None, ahead: Future[Decoded] | None = None) -> Row:
        """A failure is an error row, unless it is a RunError, such as a failed device or an S3 outage."""
        name, (started, _) = self.assignment.source.name(index), await seconds_spent()
        try:
            digest, image, eight_bit = ahead.result() if ahead else self.decode(index)
            columns = await self.columns(index, image, label)
        except RunError:
            raise
        except (Exception, SystemExit) as error:
            check_alive(self.classifier.device)
            return error_row(index, name, label, one_line(error))
        row = {"index": index, "name": name, "label": label, "digest": digest, "eight_bit": eight_bit}
        return row | columns | {"seconds": (await seconds_spent())[0] - started}

    def pictures(self, image: torch.Tensor, witness: dict[str, Any]) -> Row:
        attacked = self.smoother.threat.apply(image[None], self.job.threat.point(witness))[0]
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
