"""Two Ray actors against one, on the same images."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator

from tss_ray.bench.figures import Figure
from tss_ray.errors import RunError
from tss_ray.launch import run
from tss_ray.runs.engine import Observer
from tss_ray.runs.job import Job

_WARM_UP_IMAGES = 4  # by then each actor has loaded its model and kernels


class _Clock(Observer):
    def __init__(self) -> None:
        self.marks: dict[int, float] = {}  # when each count of finished images was first seen

    def warn(self, text: str) -> None:
        """The pilot's advice is about results, which a benchmark throws away."""

    def progress(self, verdicts: Counter[str], total: int) -> None:
        if verdicts.total() >= _WARM_UP_IMAGES:
            self.marks.setdefault(verdicts.total(), time.perf_counter())


def measure(job: Job, images: int) -> Iterator[Figure]:
    one, two = (_votes_a_second(job, workers, images + _WARM_UP_IMAGES) for workers in (1, 2))
    yield Figure("two Ray actors, after start-up", "votes/s", [two], "one actor", [one])


def _votes_a_second(job: Job, workers: int, images: int) -> float:
    clock, limit = _Clock(), min(job.data.limit or images, images)
    with tempfile.TemporaryDirectory() as out:
        settings = job.as_json() | {"engine": "ray", "workers": workers, "out": out}
        votes = run(settings, [f"data.limit={limit}"], observer=clock).table["samples"].fill_null(0).to_numpy()
    if len(clock.marks) < 2:
        raise RunError("the job was done too soon to time its actors; raise --images, or give a larger job")
    first, last = min(clock.marks), max(clock.marks)
    return float(votes[first:].sum() / (clock.marks[last] - clock.marks[first]))
