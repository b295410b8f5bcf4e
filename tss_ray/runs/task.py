"""What is done to each image of a job. The driver and the engines shard, store and resume any such task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from tss_ray.jobs.job import Job
from tss_ray.models.pace import Pace
from tss_ray.runs.rows import Row
from tss_ray.storage import Place

if TYPE_CHECKING:
    from tss_ray.runs.plan import Assignment, Plan


class Cancelled(BaseException):
    """The run is stopping. Not an Exception, so that it never becomes an error row."""


class RowMaker(Protocol):
    def row(self, index: int, label: int | None, checkpoint: Callable[[], None]) -> Row:
        """A failure is an error row, unless it is DeviceFailed. `checkpoint` is called between batches, and may raise
        Cancelled."""


@dataclass(frozen=True)
class Pilot:
    seconds_an_image: float  # on one worker like this machine's, for an easy image
    warnings: list[str]
    figures: dict[str, Any]
    pace: Pace | None = None


class Task(ABC):
    """It is pickled to the workers, so it stays small."""

    kind: str  # a key of `results.KINDS`
    schema: pa.Schema  # of its rows

    @abstractmethod
    def folder(self, job: Job) -> Place: ...

    @abstractmethod
    def settings(self, job: Job) -> dict[str, Any]:
        """As JSON, all that a row depends on beside the model, data, threat, noise, alpha, seed and precision."""

    @abstractmethod
    def pilot(self, plan: "Plan") -> Pilot: ...

    @abstractmethod
    def worker(self, assignment: "Assignment", device: str) -> RowMaker: ...

    def images_at_once(self, assignment: "Assignment", on_gpu: bool) -> int:
        """How many threads may make rows with one worker."""
        return 1
