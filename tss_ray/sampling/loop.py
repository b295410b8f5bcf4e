"""The one loop that serves many images in lock-step.

The work on an image is a coroutine. It awaits `request_votes`, `seconds_spent` and `pause`, and nothing else: there is
no event loop.
"""

import time
import types
from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tss_ray.models.classifier import Classifier
from tss_ray.sampling.rounds import Round
from tss_ray.sampling.sample_requests import Answers, SampleRequest

T = TypeVar("T")
Work = Coroutine[Any, Any, T]


@dataclass(slots=True)
class _Lane:
    work: Work[Any]
    reply: Any = None
    seconds: float = 0.0
    model_seconds: float = 0.0


@types.coroutine
def request_votes(request: SampleRequest) -> Generator[SampleRequest, Answers, Answers]:
    return (yield request)


@types.coroutine
def seconds_spent() -> Generator[None, tuple[float, float], tuple[float, float]]:
    """This work's seconds so far, and those of them inside the model. A shared round is split by votes."""
    return (yield None)


async def pause() -> None:
    """Lets the loop stop a work that casts no ballot for a long time."""
    await seconds_spent()


def serve(
    classifier: Classifier, supply: Callable[[], Work[Any] | None], width: int, checkpoint: Callable[[], None]
) -> None:
    """Up to `width` works at a time, until all are over and `supply` has no more. `checkpoint` may raise to stop them.

    On a GPU they form two groups, and one plans its next round while the device works on the other's.
    """
    groups = 1 if classifier.device.type == "cpu" or width == 1 else 2
    ready, running = list[_Lane](), set[Work[Any]]()
    flights: list[_PendingBatch] = []
    try:
        with classifier.evaluating():
            while True:
                checkpoint()
                asked = defaultdict[Any, list[tuple[_Lane, SampleRequest]]](list)
                room = min(-(-width // groups), width - sum(len(each.asked) for each in flights))
                while ready or (room > 0 and (work := supply())):
                    running.add((lane := ready.pop() if ready else _Lane(work)).work)  # type: ignore[arg-type]
                    if request := _resume(lane, checkpoint):
                        asked[classifier.plain if request.plain else classifier, request.image.shape].append(
                            (lane, request)
                        )
                        room -= 1
                    else:
                        running.remove(lane.work)
                if not (asked or flights):
                    return
                ready = [lane for each in flights for lane in each.land()]
                flights = [_PendingBatch(voting, each, checkpoint) for (voting, _), each in asked.items()]
                if groups == 1:
                    ready, flights = [lane for each in flights for lane in each.land()], []
                ready.reverse()
    finally:
        for work in running:
            work.close()


def lock_step(
    classifier: Classifier, works: Sequence[Work[T]], checkpoint: Callable[[], None] = lambda: None
) -> list[T]:
    """The works' results, all served at once."""
    results: list[Any] = [None] * len(works)

    async def keep(number: int) -> None:
        results[number] = await works[number]

    waiting = map(keep, range(len(works)))
    try:
        serve(classifier, lambda: next(waiting, None), len(works), checkpoint)
    finally:
        for work in works:
            work.close()
    return results


def run_alone(classifier: Classifier, work: Work[T]) -> T:
    return lock_step(classifier, [work])[0]


def _resume(lane: _Lane, checkpoint: Callable[[], None]) -> SampleRequest | None:
    """The work's next ballot, or None at its end."""
    started = time.perf_counter()
    try:
        request = (lane.work.throw if isinstance(lane.reply, BaseException) else lane.work.send)(lane.reply)
        while request is None:
            checkpoint()
            request = lane.work.send((lane.seconds + time.perf_counter() - started, lane.model_seconds))
    except StopIteration:
        return None
    lane.seconds += time.perf_counter() - started
    return request


class _PendingBatch:
    """A round on the device, and the lanes that wait for it."""

    def __init__(
        self, classifier: Classifier, asked: list[tuple[_Lane, SampleRequest]], checkpoint: Callable[[], None]
    ):
        started, in_model = time.perf_counter(), classifier.seconds
        self.asked, self._round = asked, Round(classifier, [request for _, request in asked], checkpoint)
        self._seconds, self._model_seconds = time.perf_counter() - started, classifier.seconds - in_model

    def land(self) -> list[_Lane]:
        started, votes = time.perf_counter(), [sum(block.size for block in each.blocks) for _, each in self.asked]
        replies = self._round.replies()
        seconds, total = self._seconds + time.perf_counter() - started, sum(votes)
        for (lane, _), reply, own in zip(self.asked, replies, votes, strict=True):
            lane.reply = reply
            lane.seconds += seconds * own / total
            lane.model_seconds += self._model_seconds * own / total
        return [lane for lane, _ in self.asked]
