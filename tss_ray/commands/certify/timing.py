"""How long an image takes, from really certifying a few. Their votes have another seed, and their verdicts are lost."""

import contextlib
import math
import statistics
import time
import types
from collections.abc import Callable, Generator, Sequence
from typing import Any

from tss_ray.commands.certify.worker import CertifyingWorker
from tss_ray.runs.execution.task import Cancelled, Forecast, Plan
from tss_ray.sampling.loop import Work, seconds_spent, serve
from tss_ray.sampling.sample_requests import SampleRequest
from tss_ray.sampling.streams import search_seed

_SHARE = 0.1  # of the run's images, and of its time if all were easy
_LEAST_SECONDS, _MOST_SECONDS = 4.0, 60.0
_HARD, _HARD_SECONDS = 3, 1.0  # a hard image takes over that many times an easy one's votes, and over that long


def seconds_an_image(
    worker: CertifyingWorker,
    plan: Plan,
    indexes: Sequence[int],
    easy: Forecast,
    budget: int,
    note: Callable[[str], None],
) -> float:
    """A few hard images take much of a run, and one would take all of this trial. So theirs is extrapolated."""
    votes, seconds = easy
    total, cap = len(plan.indexes), votes * max(_HARD, _HARD_SECONDS / seconds)
    trial = worker.for_threat(worker.job.model_copy(update={"seed": search_seed(worker.job.seed)}))
    started, times = time.monotonic(), list[float]()
    allowed = min(max(_SHARE * seconds * total, _LEAST_SECONDS), _MOST_SECONDS)

    def checkpoint() -> None:
        if time.monotonic() - started > allowed:
            raise Cancelled

    async def timed(index: int) -> None:
        cast = await _up_to(cap, trial.row(index, plan.labels[index]))
        rest = 0 if cast is None else max(expected_votes(cap, budget) - cast, 0)
        times.append((await seconds_spent())[0] + rest * seconds / votes)

    if not (tried := indexes[: int(_SHARE * total)]):
        return seconds
    note(f"Pilot: timing a few certificates, for up to about {allowed:.0f} s")
    works = map(timed, tried)
    lanes = min(
        plan.with_pace(None, easy).worker_config.images_at_once(trial.classifier.device.type != "cpu"), len(tried)
    )
    with contextlib.suppress(Cancelled):
        serve(trial.classifier, lambda: next(works, None), lanes, checkpoint)
    return statistics.mean(times) if times else max(seconds, allowed / lanes)


def expected_votes(least: float, budget: int) -> float:
    """Of an image known to need `least`.

    A margin ε over the bar costs about 1/ε² votes, and small margins are evenly spread. So the share of such images
    that need over n votes is √(least / n), up to the budget.
    """
    return 2 * math.sqrt(least * budget) - least if least < budget else budget


@types.coroutine
def _up_to(cap: float, work: Work[Any]) -> Generator[SampleRequest | None, Any, int | None]:
    """None if the work ends within `cap` votes, or else the votes that it had cast when it was stopped."""
    cast, reply = 0, None
    with contextlib.closing(work), contextlib.suppress(StopIteration):
        while True:
            request = work.throw(reply) if isinstance(reply, Exception) else work.send(reply)
            asked = sum(block.size for block in request.blocks) if request else 0
            if cast + asked > cap:
                return cast
            cast += asked
            try:
                reply = yield request
            except Exception as error:
                reply = error
    return None
