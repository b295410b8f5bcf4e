"""Two Ray actors against one, on the same images."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator

from tss_ray.bench.figures import Figure
from tss_ray.config.job import Job
from tss_ray.errors import RunError
from tss_ray.launch import run
from tss_ray.runs.execution.engine import Observer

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
    one, job = _votes_a_second(job, 1, images + _WARM_UP_IMAGES)
    two, _ = _votes_a_second(job, 2, images + _WARM_UP_IMAGES)
    yield Figure("two Ray actors, after start-up", "votes/s", [two], "one actor", [one])


def _votes_a_second(job: Job, workers: int, images: int) -> tuple[float, Job]:
    """Also the job with the pace that it ran at."""
    clock, limit = _Clock(), min(job.data.limit or images, images)
    with tempfile.TemporaryDirectory() as out:
        settings = job.as_json() | {"engine": "ray", "workers": workers, "out": out}
        done = run(settings, [f"data.limit={limit}"], observer=clock)
        votes, pace = done.table["samples"].fill_null(0).to_numpy(), done.manifest["pilot"]["pace"]
    if len(clock.marks) < 2:
        raise RunError("the job was done too soon to time its actors; raise --images, or give a larger job")
    first, last = min(clock.marks), max(clock.marks)
    rate = float(votes[first:].sum() / (clock.marks[last] - clock.marks[first]))
    return rate, job.model_copy(update={key: pace[key] for key in ("batch_size", "channels_last")})
