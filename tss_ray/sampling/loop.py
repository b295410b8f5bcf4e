"""The one loop that serves many images in lock-step, so that their votes share kernels and batches.

The work on an image is a coroutine. It awaits `request_votes`, `seconds_spent` and `pause`, and nothing else: there is
no event loop. `serve` resumes each work until it asks for votes, runs all the requests as one round, and repeats.
"""

import math
import time
import types
from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tss_ray.models.classifier import Classifier
from tss_ray.sampling.rounds import Round
from tss_ray.sampling.sample_requests import Answers, SampleRequest

T = TypeVar("T")
Work = Coroutine[Any, Any, T]


@types.coroutine
def request_votes(request: SampleRequest) -> Generator[SampleRequest, Answers, Answers]:
    """Wait for the model's answers. An error that they meet is raised here."""
    return (yield request)


@types.coroutine
def seconds_spent() -> Generator[None, tuple[float, float], tuple[float, float]]:
    """This work's seconds so far, and those of them inside the model. A shared round is split by votes."""
    return (yield None)


async def pause() -> None:
    """Give the loop a chance to stop a work that asks for no votes for a long time."""
    await seconds_spent()


def serve(
    classifier: Classifier, supply: Callable[[], Work[Any] | None], width: int, checkpoint: Callable[[], None]
) -> None:
    """Run up to `width` works at a time, until all are over and `supply` has no more. `checkpoint` may raise to stop.

    On a GPU the works form two halves, and one plans its next round while the device runs the other's.
    """
    overlaps = classifier.device.type != "cpu" and width > 1
    max_per_round = math.ceil(width / 2) if overlaps else width
    unfinished: set[Work[Any]] = set()

    def resume_all(answered: list[_Task], room: int) -> list[_Waiting]:
        """Resume the tasks that have a reply, and then start new ones, until `room` of them wait for votes."""
        waiting: list[_Waiting] = []
        answered_tasks = iter(answered)
        while True:
            task = next(answered_tasks, None)
            if task is None:
                work = supply() if len(waiting) < room else None
                if work is None:
                    return waiting
                unfinished.add(work)
                task = _Task(work)
            request = task.resume(checkpoint)
            if request is None:
                unfinished.remove(task.work)
            else:
                waiting.append((task, request))

    answered: list[_Task] = []
    pending: list[_PendingBatch] = []
    try:
        with classifier.evaluating():
            while True:
                checkpoint()
                on_device = sum(len(batch.tasks) for batch in pending)
                waiting = resume_all(answered, room=min(max_per_round, width - on_device))
                if not (waiting or pending):
                    return
                answered = _collect(pending)
                pending = _launch(classifier, waiting, checkpoint)
                if not overlaps:
                    answered = _collect(pending)
                    pending = []
    finally:
        for work in unfinished:
            work.close()


def lock_step(
    classifier: Classifier, works: Sequence[Work[T]], checkpoint: Callable[[], None] = lambda: None
) -> list[T]:
    """Serve these works all at once, and return their results."""
    results: list[Any] = [None] * len(works)

    async def keep_result(index: int) -> None:
        results[index] = await works[index]

    unstarted = map(keep_result, range(len(works)))
    try:
        serve(classifier, lambda: next(unstarted, None), len(works), checkpoint)
    finally:
        for work in works:
            work.close()
    return results


def run_alone(classifier: Classifier, work: Work[T]) -> T:
    """Serve one work, and return its result."""
    return lock_step(classifier, [work])[0]


@dataclass(slots=True)
class _Task:
    """A work that has been started, with the reply to its last request and the time that it has taken."""

    work: Work[Any]
    reply: Any = None
    seconds: float = 0.0
    model_seconds: float = 0.0

    def resume(self, checkpoint: Callable[[], None]) -> SampleRequest | None:
        """Run the work up to its next request. None at its end."""
        started = time.perf_counter()
        try:
            failed = isinstance(self.reply, BaseException)
            request = self.work.throw(self.reply) if failed else self.work.send(self.reply)
            while request is None:  # it awaits `seconds_spent`
                checkpoint()
                request = self.work.send((self.seconds + time.perf_counter() - started, self.model_seconds))
        except StopIteration:
            return None
        self.seconds += time.perf_counter() - started
        return request


_Waiting = tuple[_Task, SampleRequest]


class _PendingBatch:
    """A round on the device, and the tasks that wait for it."""

    def __init__(self, classifier: Classifier, waiting: list[_Waiting], checkpoint: Callable[[], None]) -> None:
        started = time.perf_counter()
        model_seconds_before = classifier.seconds
        self.tasks = [task for task, _ in waiting]
        self._requests = [request for _, request in waiting]
        self._round = Round(classifier, self._requests, checkpoint)
        self._launch_seconds = time.perf_counter() - started
        self._model_seconds = classifier.seconds - model_seconds_before

    def collect(self) -> list[_Task]:
        """Wait for the round, and give each task its reply and its share of the time."""
        started = time.perf_counter()
        replies = self._round.replies()
        seconds = self._launch_seconds + time.perf_counter() - started
        votes_by_task = [request.votes for request in self._requests]
        total = sum(votes_by_task)
        for task, reply, votes in zip(self.tasks, replies, votes_by_task, strict=True):
            task.reply = reply
            task.seconds += seconds * votes / total
            task.model_seconds += self._model_seconds * votes / total
        return self.tasks


def _launch(classifier: Classifier, waiting: list[_Waiting], checkpoint: Callable[[], None]) -> list[_PendingBatch]:
    """One round for each model, with or without its denoiser, and each shape of image."""
    groups: dict[tuple[Classifier, torch.Size], list[_Waiting]] = defaultdict(list)
    for task, request in waiting:
        model = classifier.plain if request.plain else classifier
        groups[model, request.image.shape].append((task, request))
    return [_PendingBatch(model, group, checkpoint) for (model, _), group in groups.items()]


def _collect(pending: list[_PendingBatch]) -> list[_Task]:
    return [task for batch in pending for task in batch.collect()]
